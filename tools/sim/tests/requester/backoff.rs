// SPDX-License-Identifier: GPL-2.0

//! Time-outs on a device whose peers have answered after a long silence.

use super::*;

const PATIENT: Config = Config {
    retry_count: 7,
    ..CONFIG
};

/// Returns a QP whose peer has answered after this many time-outs.
fn answered_after(timeouts: u64) -> Qp {
    let mut qp = Qp::waiting(PATIENT, &[1]);
    while qp.count(Event::AckTimeout) < timeouts {
        qp.expire();
    }
    qp.answer(ACK, 0);
    assert_eq!(qp.statuses(), [Success]);
    qp
}

/// Returns after how many times its `timeout` a new QP of the same device gives up on a dead peer.
fn patience_beside(other: &Qp, pause: u64) -> u64 {
    let mut qp = Qp::posted(PATIENT, &[1]);
    let start = other.queue.now + pause;
    qp.queue.congested_until = other.queue.congested_until.clone();
    qp.queue.now = start;
    qp.send();
    while !qp.requester.is_failed() {
        qp.expire();
    }
    assert_eq!(qp.statuses(), [RetryExceeded]);
    assert_eq!(qp.count(Event::AckTimeout), 7);
    (qp.queue.now - start) / TIMEOUT
}

#[test]
fn one_time_out_is_no_sign_of_congestion() {
    assert_eq!(patience_beside(&answered_after(1), 0), 8);
}

#[test]
fn a_longer_silence_makes_other_qps_wait_longer() {
    let patience = [2, 4, 7].map(|timeouts| patience_beside(&answered_after(timeouts), 0));
    assert!(8 < patience[0] && patience[0] < patience[1] && patience[1] < patience[2]);
}

#[test]
fn a_silence_is_forgotten() {
    let other = answered_after(7);
    assert_eq!(patience_beside(&other, 8 * other.queue.now), 8);
}

#[test]
fn a_dead_peer_is_found_however_late_others_answer() {
    let timeout = AckTimeout::new(31).unwrap();
    let mut other = Qp::waiting(Config { timeout, ..PATIENT }, &[1]);
    other.expire();
    other.expire();
    other.answer(ACK, 0);
    assert_eq!(patience_beside(&other, 0), 1 + 2 + 4 + 5 * 8);
    assert_eq!(patience_beside(&other, 16_000_000_000), 8);
}
