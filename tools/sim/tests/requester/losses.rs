// SPDX-License-Identifier: GPL-2.0

//! The probes that follow a loss, and time-outs on a slow path.

use super::*;

/// A QP that has lost a packet, has timed its repair, and waits for packets 4 and 5.
fn after_a_loss() -> Qp {
    let mut qp = Qp::waiting(CONFIG, &[4]);
    qp.answer(SEQUENCE, 1);
    qp.send();
    assert_eq!(qp.timer_after(0), Wake::At(TIMEOUT));
    qp.answer_later(ACK, 3);
    qp.post(2);
    qp.send();
    qp
}

#[test]
fn a_link_that_has_lost_nothing_gets_no_probes() {
    let mut qp = Qp::timed(CONFIG, ROUND_TRIP);
    qp.post(1);
    qp.send();
    assert_eq!(qp.timer_after(0), Wake::At(ROUND_TRIP + TIMEOUT));
}

#[test]
fn a_probe_finds_a_lost_tail_without_a_time_out() {
    let mut qp = after_a_loss();
    assert_eq!(qp.expire(), [(4, 1, true)]);
    assert!(qp.queue.now < 7 * ROUND_TRIP, "{}", qp.queue.now);
    qp.answer_later(ACK, 4);
    assert_eq!(qp.send_paced(), [(5, 1, true)]);
    assert_eq!(qp.count(Event::AckTimeout), 0);
}

#[test]
fn probes_back_off_and_do_not_move_the_time_out() {
    let mut qp = after_a_loss();
    let mut waited = 0;
    while qp.timer_after(0) != Wake::At(ROUND_TRIP + TIMEOUT) {
        assert_eq!(qp.expire(), [(4, 1, true)]);
        let before = std::mem::replace(&mut waited, qp.queue.now - ROUND_TRIP);
        assert!((2 * before..TIMEOUT).contains(&waited));
    }
    assert_eq!(qp.count(Event::AckTimeout), 0);
    assert_eq!(qp.expire(), [(4, 1, true)]);
    assert_eq!(qp.count(Event::AckTimeout), 1);
    assert!(qp.count(Event::Probe) >= 3);
}

#[test]
fn a_round_trip_beyond_the_time_out_is_waited_for() {
    let mut qp = Qp::timed(CONFIG, ROUND_TRIP);
    let mut round_trip = ROUND_TRIP;
    for packet in 1..60 {
        round_trip += round_trip / 8;
        qp.post(1);
        qp.send_paced();
        assert!(matches!(qp.timer_after(round_trip), Wake::At(_)));
        qp.answer(ACK, packet);
    }
    assert!(round_trip > 10 * TIMEOUT);
    assert_eq!(qp.count(Event::Retransmitted), 0);
}

#[test]
fn packets_that_this_host_refused_are_probed_for() {
    let mut qp = after_a_loss();
    qp.queue.egress = Egress::Congested;
    for _ in 0..40 {
        assert_eq!(qp.expire(), [(4, 1, true)]);
    }
    assert_eq!(qp.count(Event::AckTimeout), 0);
}

#[test]
fn a_probe_that_stays_in_this_host_does_not_excuse_the_peer() {
    for egress in [Egress::Queued, Egress::Congested] {
        let mut qp = after_a_loss();
        qp.expire();
        qp.queue.egress = egress;
        let _ = qp.timer_after(TIMEOUT);
        assert_eq!(qp.count(Event::AckTimeout), 1);

        // The next wait starts afresh.
        for _ in 0..20 {
            let _ = qp.timer_after(TIMEOUT);
            qp.send();
        }
        assert_eq!(qp.count(Event::AckTimeout), 1);
    }
}

#[test]
fn packets_that_wait_in_this_host_are_not_probed_for() {
    let mut qp = after_a_loss();
    qp.queue.egress = Egress::Queued;
    for _ in 0..10 {
        assert_eq!(qp.expire(), []);
    }
    assert!(qp.queue.now > TIMEOUT);
}
