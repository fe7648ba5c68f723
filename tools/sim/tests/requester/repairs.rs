// SPDX-License-Identifier: GPL-2.0

//! Sending again only what was lost, whatever the responder does with early packets.

use super::*;

/// A QP that has packets 1 to 60 in flight.
fn streaming(config: Config) -> Qp {
    let mut qp = Qp::timed(config, ROUND_TRIP);
    qp.post(60);
    assert_eq!(packets(&qp.send_paced()), 60);
    qp
}

/// Has the peer report a gap at `packet`, and returns what is sent for that.
fn lose(qp: &mut Qp, packet: u32) -> Vec<(u32, u32, bool)> {
    qp.answer_later(SEQUENCE, packet);
    qp.send_paced()
}

#[test]
fn a_peer_that_keeps_early_packets_gets_only_the_missing_ones() {
    let mut qp = streaming(CONFIG);
    assert_eq!(lose(&mut qp, 10), [(10, 1, true)]);
    // That the ACK stops short shows the next gap.
    qp.answer_later(ACK, 39);
    assert_eq!(qp.send_paced(), [(40, 1, true)]);
    qp.answer_later(ACK, 60);
    assert_eq!(qp.statuses(), [Success; 2]);
    assert_eq!(qp.count(Event::Retransmitted), 2);
}

#[test]
fn a_long_gap_takes_few_round_trips() {
    let peer = Ece {
        keeps_early_packets: true,
        ..Ece::default()
    };
    let mut qp = streaming(Config { peer, ..CONFIG });
    let (mut next, mut sent) = (10, lose(&mut qp, 10));
    for size in [1, 4, 16] {
        assert_eq!((sent[0].0, packets(&sent)), (next, size));
        next += size;
        qp.answer_later(ACK, next - 1);
        sent = qp.send_paced();
    }
}

#[test]
fn a_peer_that_discards_them_is_found_out_once() {
    let mut qp = streaming(CONFIG);
    let (mut next, mut sent, mut round_trips) = (10, lose(&mut qp, 10), 0);
    while next <= 60 {
        (next, round_trips) = (next + packets(&sent), round_trips + 1);
        qp.answer_later(ACK, next - 1);
        sent = qp.send_paced();
    }
    assert_eq!((round_trips, qp.count(Event::Retransmitted)), (3, 51));

    qp.post(20);
    qp.send_paced();
    qp.answer_later(SEQUENCE, 65);
    // Nor is there a wait for packets that are only late.
    assert_eq!(qp.peek(1).unwrap().burst.psn, START.plus(65));
    assert_eq!(packets(&qp.send_paced()), 16);
}

#[test]
fn a_packet_that_is_a_little_late_is_not_sent_again() {
    let mut qp = streaming(CONFIG);
    let window = qp.requester.gauges().window_bytes;
    qp.answer_later(SEQUENCE, 10);
    assert_eq!(qp.send(), []);
    let due = Wake::Promptly(qp.queue.now + ROUND_TRIP / 4);
    assert_eq!(qp.timer_after(0), due);
    qp.answer(ACK, 60);
    assert_eq!(qp.timer_after(ROUND_TRIP), Wake::Never);
    assert_eq!(qp.queue.counters, Default::default());
    assert!(qp.requester.gauges().window_bytes >= window);
}

#[test]
fn a_needless_repair_lengthens_the_wait_and_gives_the_window_back() {
    let mut qp = streaming(CONFIG);
    assert_eq!(lose(&mut qp, 10), [(10, 1, true)]);
    qp.queue.now += ROUND_TRIP / 4;
    qp.answer(ACK, 20);
    assert_eq!(qp.send_paced(), []);
    assert_eq!(qp.requester.gauges().window_bytes, 256 * 256);

    qp.answer(SEQUENCE, 30);
    let due = Wake::Promptly(qp.queue.now + ROUND_TRIP * 3 / 4);
    assert_eq!(qp.timer_after(0), due);
}

/// Sends what is offered, and returns the first packet and the packets that each READ asks for.
fn reads(qp: &mut Qp) -> Vec<(u32, u32, bool)> {
    let next = || {
        let transmit = qp.peek(1)?;
        qp.requester.sent(&mut qp.queue, &transmit);
        let (burst, reth) = (transmit.burst, transmit.burst.reth);
        let packet = burst.psn.since(START);
        assert_eq!(reth.address, 0x1000 + 256 * u64::from(packet));
        Some((packet, reth.length / 256, burst.ack_request))
    };
    std::iter::from_fn(next).collect()
}

/// A QP that reads 64 packets, with a window of 16.
fn reading(max_rd_atomic: u8) -> Qp {
    let config = Config {
        max_rd_atomic,
        initial_window: 16,
        window: 16,
        ..CONFIG
    };
    Qp::with(config, &[read_of(64 * 256)])
}

#[test]
fn a_long_read_is_asked_for_in_parts_of_which_only_the_last_asks_for_an_ack() {
    for (depth, size) in [(1, 16), (2, 8), (16, 4)] {
        let mut qp = reading(depth);
        let mut parts = reads(&mut qp);
        let first: Vec<_> = (0..16)
            .step_by(size)
            .map(|it| (it, size as u32, false))
            .collect();
        assert_eq!(parts, first);
        let mut answered = 0;
        while let Some(&(packet, length, asks)) = parts.get(answered) {
            assert_eq!(asks, packet + length == 64);
            qp.respond(response(packet, length * 256));
            parts.extend(reads(&mut qp));
            answered += 1;
        }
        assert_eq!(qp.statuses(), [Success]);
        assert!(qp.queue.result(0).chunks(256).map(|it| it[0]).eq(0..64));
    }
}

#[test]
fn holes_are_asked_for_within_their_parts_once_those_have_ended() {
    let mut qp = reading(2);
    reads(&mut qp);
    let parts = [response(0, 2048), response(8, 2048)];
    for n in [0, 1, 3, 5, 6] {
        qp.respond(nth(parts[0], n));
    }
    assert_eq!(reads(&mut qp), []);
    for n in [1, 2, 3, 4, 5, 6, 7] {
        qp.respond(nth(parts[1], n));
    }
    assert_eq!(reads(&mut qp), [(2, 6, false), (8, 1, false)]);
    qp.respond(response(8, 256));
    qp.respond(response(2, 6 * 256));
    assert!(qp.queue.result(0).chunks(256).map(|it| it[0]).eq(0..16));
}

#[test]
fn a_write_behind_a_hole_completes_without_being_sent_again() {
    let mut qp = Qp::with(CONFIG, &[read_of(256), send_of(1), read_of(256)]);
    qp.send();
    qp.respond(response(2, 256));
    assert_eq!(qp.send(), [(0, 1, true), (2, 1, true)]);
    assert_eq!(qp.statuses(), []);
    qp.respond(response(0, 256));
    assert_eq!(qp.statuses(), [Success; 2]);
}

#[test]
fn a_read_returns_nothing_that_was_read_before_an_earlier_one_was() {
    let config = Config {
        max_rd_atomic: 3,
        ..CONFIG
    };
    let mut qp = Qp::with(config, &[read_of(256); 3]);
    qp.send();
    // The first response to the second READ is kept, and that to the third is still on its way.
    qp.respond(response(1, 256));
    assert_eq!(qp.send(), [(0, 1, true), (1, 1, true), (2, 1, true)]);
    qp.respond(response(2, 256));
    for packet in 0..3 {
        assert_eq!(qp.statuses().len(), packet as usize);
        qp.respond(response(packet, 256));
    }
    assert_eq!(qp.statuses(), [Success; 3]);
}

#[test]
fn a_probe_before_two_reads_outdates_the_second() {
    let mut qp = Qp::with(CONFIG, &[send_of(1), read_of(256), read_of(256)]);
    qp.send();
    assert_eq!(qp.expire(), [(0, 1, true)]);
    qp.respond(response(2, 256));
    // This is what the duplicate SEND draws.
    qp.respond(response(1, 256));
    assert_eq!(qp.statuses(), [Success; 2]);
}

#[test]
fn a_long_part_that_is_asked_for_again_leaves_no_debt() {
    let config = Config {
        max_rd_atomic: 1,
        ..CONFIG
    };
    let mut qp = Qp::timed(config, ROUND_TRIP);
    qp.queue
        .posted
        .extend([Ok(read_of(256 * 256)), Ok(send_of(1))]);
    assert_eq!(qp.send_paced(), [(1, 1, true)]);
    assert_eq!(qp.expire(), [(1, 1, true)]);
    let asked = qp.queue.now;
    qp.respond(response(1, 256 * 256));
    assert_eq!(qp.send_paced(), [(257, 1, true)]);
    assert!(qp.queue.now - asked <= 2 * ROUND_TRIP);
}
