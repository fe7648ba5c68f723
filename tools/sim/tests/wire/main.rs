// SPDX-License-Identifier: GPL-2.0

//! Wire formats and the ICRC, against datagrams from an independent encoder.

mod joining;
mod operations;

use std::cell::Cell;

use roce::{
    wire::{
        icrc,
        parse,
        Batch,
        Body,
        Crc32,
        Ipv4Udp,
        ParseError,
        MAX_HEADER, //
    },
    Ack,
    Burst,
    Mtu,
    Nak,
    Operation,
    Pkey,
    Psn,
    Qpn,
    Reth,
    RnrTimer,
    Service,
    Syndrome, //
};
use sim::{
    codec::{
        decode,
        encode,
        TableCrc, //
    },
    for_each_seed, //
};

const FLOW: Ipv4Udp = Ipv4Udp {
    source: [192, 0, 2, 1],
    destination: [198, 51, 100, 2],
    tos: 0x68,
    ttl: 63,
    source_port: 0xc0de,
};
const ID: u16 = 0x1234;
const QPN: Qpn = Qpn::new(0xab_cdef).unwrap();
const PSN: Psn = Psn::new(0xfe_dcba);

/// The bytes of the IPv4 and UDP headers.
const NETWORK: usize = 28;

fn vector(name: &str) -> Vec<u8> {
    let mut lines = include_str!("vectors.txt").lines();
    let hex = lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
    let hex = hex.expect(name);
    let byte = |i| u8::from_str_radix(&hex[i..i + 2], 16).unwrap();
    (0..hex.len()).step_by(2).map(byte).collect()
}

/// Parses a vector's UDP payload after changing it, as if it were `len` bytes long.
fn parse_changed(name: &str, len: usize, change: &[(usize, u8)]) -> Result<Body, ParseError> {
    let mut head = vector(name).split_off(NETWORK);
    head.resize(MAX_HEADER, 0);
    for &(at, value) in change {
        head[at] = value;
    }
    parse(&head, len).map(|packet| packet.body)
}

#[test]
fn every_request_opcode_matches_its_vector() {
    // First, last, with an immediate, and the payload's length.
    let places = [
        (true, false, false, 8),
        (false, false, false, 4),
        (false, true, false, 5),
        (false, true, true, 6),
        (true, true, false, 7),
        (true, true, true, 0),
    ];
    let reth = Reth {
        address: 0x0102_0304_0506_0708,
        rkey: 0x0a0b_0c0d,
        length: 0x1122_3344,
    };
    for opcode in 0..12 {
        let (first, last, immediate, length) = places[opcode % 6];
        let operation = [Operation::Send, Operation::Write][opcode / 6];
        let has_reth = first && operation == Operation::Write;
        let burst = Burst {
            service: Service::Rc,
            operation,
            psn: PSN,
            length,
            mtu: Mtu::MAX,
            first,
            last,
            solicited: immediate,
            ack_request: last,
            reth: if has_reth { reth } else { Reth::default() },
            immediate: immediate.then_some([0xde, 0xad, 0xbe, 0xef]),
            invalidate: None,
        };
        let payload = &b"rox rocks"[..length as usize];
        let bytes = vector(&format!("request-{opcode}"));

        let headers = burst.emit(QPN, Pkey::DEFAULT);
        assert_eq!(encode(&FLOW, ID, &headers, payload), bytes, "{opcode}");
        let (packet, found) = decode(&bytes).unwrap();
        assert_eq!((packet.qpn, packet.pkey), (QPN, Pkey::DEFAULT));
        assert_eq!((packet.body, found), (Body::Request(burst), payload));
    }
}

#[test]
fn every_syndrome_matches_its_vector() {
    for (name, syndrome) in [
        ("ack-1f", Syndrome::Ack),
        ("ack-2e", Syndrome::Rnr(RnrTimer::new(14).unwrap())),
        ("ack-60", Syndrome::Nak(Nak::Sequence)),
        ("ack-61", Syndrome::Nak(Nak::InvalidRequest)),
        ("ack-62", Syndrome::Nak(Nak::RemoteAccess)),
        ("ack-63", Syndrome::Nak(Nak::RemoteOperation)),
    ] {
        let ack = Ack {
            psn: PSN,
            syndrome,
            msn: 0x12_3456,
        };
        let bytes = vector(name);
        assert_eq!(encode(&FLOW, ID, &ack.emit(QPN, Pkey::DEFAULT), &[]), bytes);
        assert_eq!(decode(&bytes).unwrap().0.body, Body::Ack(ack));
    }
}

/// This one has an IP option, ECN, a UDP checksum, FECN, BECN, reserved bits and no MigReq.
#[test]
fn a_foreign_packet_is_accepted() {
    let bytes = vector("foreign");
    let (packet, payload) = decode(&bytes).unwrap();
    assert_eq!((packet.qpn, packet.pkey), (QPN, Pkey(0x7fff)));
    assert_eq!(payload, b"ping");
    assert!(matches!(packet.body, Body::Request(b) if b.psn == PSN && !b.ack_request));
}

#[test]
fn the_icrc_covers_all_but_the_variant_fields() {
    // TOS, TTL, the two checksums, and the BTH's fifth byte.
    let variant = [1, 8, 10, 11, 26, 27, NETWORK + 4];
    // The ICRC takes these two lengths from the packet's size.
    let lengths = [2, 3, 24, 25];
    let good = vector("request-9");
    for at in (0..good.len()).filter(|at| !lengths.contains(at)) {
        for bit in 0..8 {
            let mut bytes = good.clone();
            bytes[at] ^= 1 << bit;
            assert_eq!(decode(&bytes).is_ok(), variant.contains(&at), "byte {at}");
        }
    }
}

#[test]
fn one_prefix_serves_a_batch_and_most_packets_need_no_update() {
    thread_local!(static CALLS: Cell<u32> = const { Cell::new(0) });
    struct Counting;
    impl Crc32 for Counting {
        fn update(crc: u32, bytes: &[u8]) -> u32 {
            CALLS.set(CALLS.get() + 1);
            TableCrc::update(crc, bytes)
        }
    }

    let (ip, udp) = FLOW.emit(ID - 3, 9000);
    let mut prefix = icrc::Prefix::new(&ip, &udp).unwrap();
    for name in ["request-11", "request-1", "request-1", "request-6", "long"] {
        let bytes = vector(name).split_off(NETWORK);
        let (covered, wanted) = bytes.split_at(bytes.len() - 4);
        let (head, rest) = covered.split_first_chunk().unwrap();
        let crc = TableCrc::update(prefix.begin::<Counting>(ID, bytes.len(), *head), rest);
        assert_eq!(icrc::finish(crc), wanted);
    }

    CALLS.take();
    for id in 0..64 {
        prefix.begin::<Counting>(id, 1040, [1; 8]);
    }
    // The first packet, the first of each of four steps, and the ids 16, 32 and 48.
    assert_eq!(CALLS.take(), 1 + 4 + 3);
}

#[test]
fn a_prefix_gives_what_a_new_one_would() {
    sim::for_each_seed(2_000, |rng| {
        let (first, ip_len) = [(0x45, 20), (0x47, 28), (0x60, 40)][rng.range(0..=2) as usize];
        let new = || icrc::Prefix::new(&vec![first; ip_len], &[3; 8]).unwrap();
        let (mut prefix, mut id) = (new(), (rng.range(0..=200) as u16).wrapping_sub(100));
        for _ in 0..100 {
            let mut seldom = || u8::from(rng.range(0..=9) == 0);
            id = id.wrapping_add((1 + seldom() - seldom()).into());
            let (len, head) = (1040 + 4 * usize::from(seldom()), [seldom(); 8]);
            assert_eq!(
                prefix.begin::<TableCrc>(id, len, head),
                new().begin::<TableCrc>(id, len, head)
            );
        }
    });
}

#[test]
fn a_prefix_needs_a_whole_ip_header() {
    for (first, len, good) in [
        (0x45, 20, true),
        (0x4f, 60, true),
        (0x46, 20, false),
        (0x45, 24, false),
        (0x44, 16, false),
        (0x65, 20, false),
        (0x60, 40, true),
        (0x60, 48, false),
        (0x55, 20, false),
        (0x45, 0, false),
    ] {
        let prefix = icrc::Prefix::new(&vec![first; len], &[0; 8]);
        assert_eq!(prefix.is_some(), good, "{first:#x} in {len} bytes");
    }
}

#[test]
fn opcodes_that_we_lack_are_requests_or_drops() {
    for opcode in 0..=0xff {
        // With its unknown headers it is longer than any payload, and still one packet.
        let found = parse_changed("read", 12 + 4 + 4096 + 4, &[(0, opcode)]);
        match opcode {
            0x15 | 0x18..=0x1b | 0x1d..=0x1f => {
                let Ok(Body::Request(burst)) = found else {
                    panic!("{opcode:#x} gave {found:?}");
                };
                assert_eq!(burst.operation, Operation::Unsupported(opcode));
                assert_eq!(burst.packet_count(), 1);
            }
            0x00..=0x2b | 0x64 | 0x65 | 0x81 => assert_ne!(found, Err(ParseError::Opcode)),
            _ => assert_eq!(found, Err(ParseError::Opcode), "{opcode:#x}"),
        }
    }
}

#[test]
fn impossible_packets_are_malformed() {
    let malformed = Err(ParseError::Malformed);
    // Whatever its opcode, an overlong packet is not worth a pass of the CRC.
    assert_eq!(parse_changed("read", 8192, &[]), malformed);
    for len in 0..36 {
        assert_eq!(parse_changed("request-11", len, &[]), malformed, "{len}");
    }
    for (why, name, len, change) in [
        ("version", "request-1", 20, &[(1, 0x41)][..]),
        ("pad with no payload", "request-1", 16, &[(1, 0x70)]),
        ("odd length", "request-1", 21, &[]),
        ("over any MTU", "request-1", 16 + 4100, &[]),
        ("ACK with payload", "ack-1f", 24, &[]),
        ("ACK with no AETH", "ack-1f", 16, &[]),
        ("reserved kind", "ack-1f", 20, &[(12, 0x40)]),
        ("reserved NAK", "ack-1f", 20, &[(12, 0x64)]),
    ] {
        assert_eq!(parse_changed(name, len, change), malformed, "{why}");
    }
    assert!(parse_changed("request-1", 16 + 4096, &[]).is_ok());
}

#[test]
fn any_credit_count_is_an_ack() {
    for credits in 0..32 {
        let found = parse_changed("ack-1f", 20, &[(12, credits)]);
        assert!(matches!(found, Ok(Body::Ack(ack)) if ack.syndrome == Syndrome::Ack));
    }
}

#[test]
fn whatever_parses_adds_up_to_its_length() {
    for_each_seed(50_000, |rng| {
        let mut head = rng.bytes(MAX_HEADER);
        head[0] &= rng.pick(&[0x1f, 0xff]);
        head[1] &= rng.pick(&[0xf0, 0xf0, 0xff]);
        let lengths = [rng.range(0..=64), rng.range(0..=5000), u32::MAX - 3];
        let len = rng.pick(&lengths) as usize;
        if let Ok(packet) = parse(&head, len) {
            assert!(packet.header_len <= MAX_HEADER);
            assert_eq!(packet.header_len + packet.payload_len + packet.pad + 4, len);
        }
    });
}

#[test]
fn a_batch_takes_equal_packets_and_one_shorter() {
    // The limit, the packets offered, and how many of them join.
    for (limit, sizes, joined) in [
        (64, &[1040, 1040, 1040][..], 3),
        (64, &[1040, 1040, 20, 20], 3),
        (64, &[1056, 1040, 1040], 2),
        (64, &[1040, 1040, 1044], 2),
        (64, &[1040, 0], 1),
        (100, &[272; 70], 64),
        (64, &[1040; 70], 62),
        (64, &[4112; 70], 15),
        (1, &[1040, 1040], 1),
        (0, &[1040, 1040], 1),
    ] {
        let mut batch = Batch::new(limit);
        let taken = sizes.iter().take_while(|&&len| batch.push(len)).count();
        assert_eq!((taken, batch.segments()), (joined, joined), "{sizes:?}");
        assert_eq!(batch.segment_size(), sizes[0]);
        assert_eq!(batch.bytes(), sizes[..joined].iter().sum());
    }
}
