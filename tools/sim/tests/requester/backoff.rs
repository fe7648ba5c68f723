// SPDX-License-Identifier: GPL-2.0

//! How a long path, and late answers to a device's other QPs, lengthen time-outs.

use super::*;

const PATIENT: Config = Config {
    retry_count: 7,
    timeout: AckTimeout::new(14).unwrap(),
    ..CONFIG
};

/// Returns a QP on a short path, whose peer has answered after this many time-outs.
fn answered_after(timeouts: u64) -> Qp {
    let mut qp = Qp::timed(PATIENT, ROUND_TRIP);
    qp.post(1);
    qp.send();
    while qp.count(Event::AckTimeout) < timeouts {
        qp.expire();
    }
    qp.answer(ACK, 1);
    assert_eq!(qp.statuses(), [Success; 2]);
    qp
}

/// Returns after how many times its `timeout` a QP gives up on a dead peer.
fn patience(mut qp: Qp, timeout: AckTimeout) -> u64 {
    let (start, timeouts) = (qp.queue.now, qp.count(Event::AckTimeout));
    let statuses = [qp.statuses(), &[RetryExceeded]].concat();
    qp.post(1);
    qp.send();
    while !qp.requester.is_failed() {
        qp.expire();
    }
    assert_eq!(qp.statuses(), statuses);
    assert_eq!(qp.count(Event::AckTimeout), timeouts + 7);
    (qp.queue.now - start) / timeout.nanoseconds().unwrap()
}

/// Returns that for a new QP of the same device as `other`, whose own path calls for no patience.
fn patience_beside(other: &Qp, pause: u64) -> u64 {
    let mut qp = Qp::timed(PATIENT, ROUND_TRIP);
    qp.queue.congested_until = other.queue.congested_until.clone();
    qp.queue.now = other.queue.now + pause;
    patience(qp, PATIENT.timeout)
}

/// Returns that for a QP with this `timeout`, whose path has this round trip if one was timed.
fn patience_alone(timeout: u8, round_trip: Option<u64>) -> u64 {
    let timeout = AckTimeout::new(timeout).unwrap();
    let mut qp = match round_trip {
        Some(round_trip) => Qp::timed(PATIENT, round_trip),
        None => Qp::posted(PATIENT, &[]),
    };
    qp.requester.reconfigure(Config { timeout, ..PATIENT });
    patience(qp, timeout)
}

#[test]
fn time_outs_on_a_short_path_are_exact() {
    assert_eq!(patience_alone(14, Some(100_000)), 8);
    assert_eq!(patience_alone(19, None), 8);
}

#[test]
fn time_outs_on_the_direct_path_stay_exact_after_a_late_answer() {
    let mut qp = Qp::posted(PATIENT, &[1]);
    qp.requester.set_path(Path::Direct);
    qp.send();
    qp.expire();
    qp.answer(ACK, 0);
    assert_eq!(qp.count(Event::AckTimeout), 1);
    assert_eq!(patience(qp, PATIENT.timeout), 8);
}

#[test]
fn time_outs_on_a_long_or_unknown_path_double_up_to_four_times() {
    assert_eq!(patience_alone(14, Some(1_000_000)), 12);
    assert_eq!(patience_alone(14, None), 20);
    assert_eq!(patience_alone(10, None), 1 + 2 + 6 * 4);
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
