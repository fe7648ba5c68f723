// SPDX-License-Identifier: GPL-2.0

//! The smaller window and the probes that follow a loss.

use super::*;

const ROUND_TRIP: u64 = 80_000;
const PROBE: u64 = 3 * ROUND_TRIP + 100_000;

fn packets(bursts: &[(u32, u32, bool)]) -> u32 {
    bursts.iter().map(|burst| burst.1).sum()
}

/// A QP that has lost a packet, has timed one round trip since, and waits for packets 4 and 5.
fn after_a_loss() -> Qp {
    let mut qp = Qp::waiting(CONFIG, &[4]);
    qp.answer(SEQUENCE, 1);
    qp.send();
    assert_eq!(qp.timer_after(0), Wake::At(TIMEOUT));
    qp.answer(ACK, 3);
    assert_eq!(qp.timer_after(ROUND_TRIP), Wake::Never);
    qp.post(2);
    qp.send();
    qp
}

#[test]
fn each_loss_halves_the_window_down_to_sixteen() {
    let mut qp = Qp::waiting(CONFIG, &[1000]);
    for (lost, window) in (1..).zip([128, 64, 32, 16, 16]) {
        qp.answer(SEQUENCE, lost);
        let sent = qp.send();
        // A burst is not cut short while an ACK is due.
        let whole_bursts = if window > 64 {
            window - lost
        } else {
            window.min(64 - lost)
        };
        assert_eq!((sent[0].0, packets(&sent)), (lost, whole_bursts));
    }
}

#[test]
fn the_window_grows_back() {
    let mut qp = Qp::waiting(CONFIG, &[1; 20_000]);
    qp.answer(SEQUENCE, 0);
    let mut acked = 0;
    for window in (128..256).step_by(4).chain([256, 256]) {
        assert_eq!(packets(&qp.send()), window);
        acked += window;
        qp.answer(ACK, acked - 1);
    }
}

#[test]
fn a_probe_finds_a_lost_tail_without_a_time_out() {
    let mut qp = after_a_loss();
    assert_eq!(qp.expire(), [(4, 1, true)]);
    assert_eq!(qp.queue.now, ROUND_TRIP + PROBE);
    qp.answer(ACK, 4);
    assert_eq!(qp.send(), [(5, 1, true)]);
    assert_eq!(
        (qp.count(Event::Probe), qp.count(Event::AckTimeout)),
        (1, 0)
    );
}

#[test]
fn probes_back_off_and_do_not_move_the_time_out() {
    let mut qp = after_a_loss();
    for wait in [PROBE, 2 * PROBE, 4 * PROBE, 8 * PROBE, TIMEOUT] {
        assert_eq!(qp.count(Event::AckTimeout), 0);
        assert_eq!(qp.expire(), [(4, 1, true)]);
        assert_eq!(qp.queue.now, ROUND_TRIP + wait);
    }
    assert_eq!(
        (qp.count(Event::Probe), qp.count(Event::AckTimeout)),
        (4, 1)
    );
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
        for _ in 0..4 {
            qp.expire();
        }
        qp.queue.egress = egress;
        qp.expire();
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
    assert_eq!(qp.timer_after(0), Wake::At(ROUND_TRIP + PROBE));
    assert_eq!(qp.timer_after(PROBE), Wake::At(ROUND_TRIP + 2 * PROBE));
    assert_eq!(qp.send(), []);
}
