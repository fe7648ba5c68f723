// SPDX-License-Identifier: GPL-2.0

//! Joining received packets loses nothing that any of them said.

use std::sync::atomic::{
    AtomicU32,
    Ordering::Relaxed, //
};

use roce::{
    wire::{
        parse,
        Body,
        Headers,
        Packet,
        ICRC_LEN, //
    },
    Burst,
    Mtu,
    Operation,
    Pkey,
    Psn,
    Qpn,
    Response,
    Reth,
    Service, //
};
use sim::{
    for_each_seed,
    Rng, //
};

use crate::QPN;

fn request(operation: Operation, psn: Psn, length: u32, mtu: Mtu) -> Burst {
    Burst {
        service: Service::Rc,
        operation,
        psn,
        length,
        mtu,
        first: true,
        last: true,
        solicited: false,
        ack_request: true,
        reth: Reth {
            address: 0x1000,
            rkey: 7,
            length,
        },
        immediate: None,
        invalidate: None,
    }
}

fn response(psn: Psn, length: u32, mtu: Mtu) -> Response {
    Response {
        psn,
        length,
        mtu,
        first: true,
        last: true,
        msn: 5,
        original: None,
        is_from_copy: false,
    }
}

/// Returns the headers of each of the packets that `body` stands for.
fn split(body: &Body, qpn: Qpn, pkey: Pkey) -> Vec<Headers> {
    match body {
        Body::Request(it) => it.packets().map(|(_, it)| it.emit(qpn, pkey)).collect(),
        Body::Response(it) => it.packets().map(|(_, it)| it.emit(qpn, pkey)).collect(),
        _ => panic!("{body:?} has no packets to join"),
    }
}

fn parsed(headers: &Headers) -> Packet {
    parse(headers.as_bytes(), headers.packet_len()).unwrap()
}

fn join_all(packets: &[Headers]) -> Vec<Packet> {
    let mut bursts: Vec<Packet> = Vec::new();
    for packet in packets.iter().map(parsed) {
        if !bursts.last_mut().is_some_and(|it| it.join(&packet)) {
            bursts.push(packet);
        }
    }
    bursts
}

#[test]
fn a_message_joins_as_far_as_its_headers_are_of_one_length() {
    let (psn, length) = (Psn::new(0).minus(3), 9 * 1024 + 1);
    let message = |operation| request(operation, psn, length, Mtu::B1024);
    let with_immediate = Burst {
        immediate: Some([1, 2, 3, 4]),
        ..message(Operation::Send)
    };
    for (body, counts) in [
        (Body::Request(message(Operation::Send)), &[10][..]),
        (Body::Request(with_immediate), &[9, 1]),
        (Body::Request(message(Operation::Write)), &[1, 9]),
        (
            Body::Response(response(psn, length, Mtu::B1024)),
            &[1, 8, 1],
        ),
        (Body::Response(response(psn, 8192, Mtu::B4096)), &[2]),
    ] {
        let bursts = join_all(&split(&body, QPN, Pkey::DEFAULT));
        let found: Vec<_> = bursts.iter().map(Packet::packet_count).collect();
        assert_eq!(found, counts, "{body:?}");
    }
}

/// Makes the middle of a message, of which now and then a packet differs in something.
fn nearly_consecutive(rng: &mut Rng) -> Vec<Headers> {
    let (start, size) = (Psn::new(0).minus(4), rng.pick(&[256, 256, 1024, 128, 260]));
    let (is_response, operation) = (
        rng.percent(40),
        rng.pick(&[Operation::Send, Operation::Write]),
    );
    let packet = |index| {
        let sizes = [0, 1, size - 1, size + 4, size / 2, size * 2];
        let (other_size, other_psn) = (rng.pick(&sizes), start.plus(rng.range(0..=9)));
        let mut odd = || rng.percent(4);
        let psn = if odd() { other_psn } else { start.plus(index) };
        let length = if odd() { other_size } else { size };
        let qpn = if odd() { Qpn::GSI } else { QPN };
        let pkey = if odd() { Pkey(0x7fff) } else { Pkey::DEFAULT };
        let (first, last) = (odd(), odd());
        if is_response != odd() {
            let whole = response(psn, length, Mtu::MAX);
            return Response {
                first,
                last,
                ..whole
            }
            .emit(qpn, pkey);
        }
        Burst {
            service: if odd() { Service::Uc } else { Service::Rc },
            operation: if odd() { Operation::Send } else { operation },
            first,
            last,
            solicited: odd(),
            ack_request: odd(),
            immediate: odd().then_some([1, 2, 3, 4]),
            ..request(operation, psn, length, Mtu::MAX)
        }
        .emit(qpn, pkey)
    };
    (0..8).map(packet).collect()
}

#[test]
fn a_burst_splits_into_the_packets_that_joined_it() {
    for_each_seed(20_000, |rng| {
        let sent = nearly_consecutive(rng);
        let bursts = join_all(&sent);
        let again = bursts
            .iter()
            .flat_map(|it| split(&it.body, it.qpn, it.pkey));
        assert_eq!(
            again.map(|it| parsed(&it)).collect::<Vec<_>>(),
            sent.iter().map(parsed).collect::<Vec<_>>()
        );
    });
}

#[test]
fn prediction_joins_what_parsing_would() {
    let predicted = AtomicU32::new(0);
    for_each_seed(20_000, |rng| {
        let sent = nearly_consecutive(rng);
        let (mut bursts, mut packets) = (Vec::<Packet>::new(), sent.iter().peekable());
        while let Some(last) = packets.next() {
            if !bursts.last_mut().is_some_and(|it| it.join(&parsed(last))) {
                bursts.push(parsed(last));
            }
            let bth = |it: &Headers| *it.as_bytes().first_chunk().unwrap();
            bursts
                .last_mut()
                .unwrap()
                .join_predicted(bth(last), |next| {
                    let found = packets
                        .next_if(|it| bth(it) == *next && it.packet_len() == last.packet_len());
                    predicted.fetch_add(found.is_some().into(), Relaxed);
                    found.is_some()
                });
        }
        assert_eq!(bursts, join_all(&sent));
    });
    assert!(predicted.into_inner() > 1000);
}

#[test]
fn a_burst_knows_where_its_packets_and_their_payloads_lie() {
    for_each_seed(2_000, |rng| {
        let sent = nearly_consecutive(rng);
        let mut packets = sent.iter().map(parsed);
        for burst in join_all(&sent) {
            let (mut start, mut offset) = (0, 0);
            for (index, packet) in (0..burst.packet_count()).zip(&mut packets) {
                assert_eq!(burst.len_before(index), start);
                let is_last = index + 1 == burst.packet_count();
                for byte in 0..packet.payload_len {
                    let (at, room) = burst.locate((offset + byte) as u32);
                    let left = packet.payload_len - byte;
                    assert_eq!(at, start + packet.header_len + byte);
                    assert!(room == left || (is_last && room > left));
                }
                start += packet.header_len + packet.payload_len + packet.pad + ICRC_LEN;
                offset += packet.payload_len;
            }
            assert_eq!((burst.wire_len(), burst.payload_len), (start, offset));
        }
    });
}
