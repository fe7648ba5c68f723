// SPDX-License-Identifier: GPL-2.0

//! The small types and their encodings.

use roce::{
    AckTimeout,
    Mtu,
    Pkey,
    Psn,
    Qpn,
    RnrTimer,
    Status, //
};

#[test]
fn psns_and_qpns_have_24_bits() {
    let top = Psn::new(u32::MAX);
    assert_eq!(top.get(), 0xff_ffff);
    assert_eq!(top.plus(3), Psn::new(2));
    assert_eq!(Psn::new(2).minus(3), top);
    assert_eq!(Psn::new(2).since(top), 3);
    assert_eq!(top.since(Psn::new(2)), 0xff_fffd);
    assert_eq!(Qpn::new(0xff_ffff).map(Qpn::get), Some(0xff_ffff));
    assert_eq!(Qpn::new(1 << 24), None);
}

#[test]
fn mtus_divide_messages() {
    for (code, bytes) in [(1, 256), (2, 512), (3, 1024), (4, 2048), (5, 4096)] {
        let mtu = Mtu::from_code(code).unwrap();
        assert_eq!((mtu as u32, mtu.bytes()), (code, bytes));
        for length in [0, 1, bytes, bytes + 1, 1 << 31, u32::MAX] {
            assert_eq!(mtu.packets(length), length.div_ceil(bytes).max(1));
        }
        for packets in [0, 3, u32::MAX / bytes, u32::MAX / bytes + 1, u32::MAX] {
            assert_eq!(mtu.span(packets), packets.saturating_mul(bytes));
        }
    }
    assert_eq!((Mtu::from_code(0), Mtu::from_code(6)), (None, None));
}

#[test]
fn partitions_need_one_full_member() {
    for (a, b, matches) in [
        (0xffff, 0xffff, true),
        (0xffff, 0x7fff, true),
        (0x7fff, 0x7fff, false),
        (0xffff, 0xfffe, false),
        (0x8000, 0x8000, false),
    ] {
        assert_eq!(Pkey(a).matches(Pkey(b)), matches, "{a:#x} {b:#x}");
        assert_eq!(Pkey(b).matches(Pkey(a)), matches, "{b:#x} {a:#x}");
    }
}

#[test]
fn timers_decode_as_specified() {
    let microseconds = [
        655_360, 10, 20, 30, 40, 60, 80, 120, 160, 240, 320, 480, 640, 960, 1_280, 1_920, 2_560,
        3_840, 5_120, 7_680, 10_240, 15_360, 20_480, 30_720, 40_960, 61_440, 81_920, 122_880,
        163_840, 245_760, 327_680, 491_520,
    ];
    for (code, wait) in (0..).zip(microseconds) {
        assert_eq!(RnrTimer::new(code).unwrap().nanoseconds(), wait * 1000);
    }
    for (code, wait) in [
        (0, None),
        (1, Some(8_192)),
        (14, Some(67_108_864)),
        (31, Some(8_796_093_022_208)),
    ] {
        let timeout = AckTimeout::new(code).unwrap();
        assert_eq!((timeout.code(), timeout.nanoseconds()), (code, wait));
    }
    assert_eq!((RnrTimer::new(32), AckTimeout::new(32)), (None, None));
}

#[test]
fn statuses_have_the_numbers_of_ib_wc_status() {
    let statuses = [
        Status::Success,
        Status::LocalLength,
        Status::LocalQpOperation,
        Status::LocalProtection,
        Status::Flushed,
        Status::LocalAccess,
        Status::RemoteInvalidRequest,
        Status::RemoteAccess,
        Status::RemoteOperation,
        Status::RetryExceeded,
        Status::RnrRetryExceeded,
    ];
    let numbers = statuses.map(|status| status as u8);
    assert_eq!(numbers, [0, 1, 2, 4, 5, 8, 9, 10, 11, 12, 13]);
}
