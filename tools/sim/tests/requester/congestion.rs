// SPDX-License-Identifier: GPL-2.0

//! The window, pacing and ECN. `tests/network.rs` shows what they achieve.

use roce::{
    requester::INITIAL_WINDOW,
    Ecn, //
};

use super::*;

fn window(qp: &Qp) -> u64 {
    qp.requester.gauges().window_bytes / 256
}

/// Sends a window and has all of it acknowledged. Returns how many packets that was.
fn round(qp: &mut Qp) -> u32 {
    let sent = qp.send_paced();
    let (first, size, _) = *sent.last().unwrap();
    qp.answer_later(ACK, first + size - 1);
    packets(&sent)
}

fn starting() -> Qp {
    let initial_window = INITIAL_WINDOW;
    let config = Config {
        initial_window,
        ..CONFIG
    };
    Qp::posted(config, &[100_000])
}

#[test]
fn it_starts_gently_and_again_after_a_pause() {
    let mut qp = starting();
    let mut grow = || {
        let before = window(&qp);
        (before, u64::from(round(&mut qp)), window(&qp))
    };
    assert_eq!([grow(), grow()], [(4, 4, 16), (16, 16, 32)]);
    for (before, sent, after) in [(); 4].map(|()| grow()) {
        assert!((before / 2 + 1..=before).contains(&sent));
        assert_eq!(after, (before + sent).min(256));
    }
    assert_eq!(window(&qp), 256);
    qp.queue.now += 2_000_000_000;
    qp.send_one(64);
    let _ = qp.timer_after(0);
    assert_eq!(window(&qp), 4);
}

#[test]
fn a_window_that_is_not_used_does_not_grow() {
    let mut qp = starting();
    qp.queue.posted.clear();
    for _ in 0..100 {
        qp.post(1);
        round(&mut qp);
    }
    assert_eq!(window(&qp), 4);
}

#[test]
fn packets_are_spread_over_a_long_round_trip() {
    const LONG: u64 = 3_000_000;
    let mut qp = Qp::waiting(CONFIG, &[1]);
    qp.queue.now += LONG;
    qp.answer(ACK, 0);
    qp.post(1000);
    assert!(packets(&qp.send()) < 200);
    qp.send_paced();
    assert!((LONG / 8..LONG / 2).contains(&(qp.queue.now - LONG)));
}

#[test]
fn the_direct_path_has_no_window_and_reads_no_clock() {
    let mut qp = starting();
    assert!(qp.requester.set_path(Path::Direct));
    assert_eq!(packets(&qp.send()), 256);
    qp.answer(ACK, 255);
    assert_eq!((qp.timer_after(0), qp.queue.clock_reads), (Wake::Never, 0));
    assert_eq!(qp.requester.gauges(), Default::default());
}

#[test]
fn cnps_cut_once_a_window_and_to_less_than_a_packet() {
    let mut qp = Qp::timed(CONFIG, ROUND_TRIP);
    qp.requester.handle_cnp();
    assert_eq!(window(&qp), 256, "the CNP was for the responder");
    qp.post(100_000);
    qp.send_paced();
    (0..10).for_each(|_| qp.requester.handle_cnp());
    assert_eq!(window(&qp), 128);

    for _ in 0..30 {
        let latest = qp.requester.next_psn().minus(1).since(START);
        qp.answer_later(ACK, latest);
        qp.send_paced();
        qp.requester.handle_cnp();
    }
    assert!(qp.requester.gauges().window_bytes < 256 / 4);
}

#[test]
fn packets_may_be_marked_only_once_the_peer_has_answered_a_mark() {
    let mut qp = starting();
    round(&mut qp);
    assert_eq!(qp.requester.ecn(), None);
    qp.send_paced();
    qp.answer_later(SEQUENCE, 6);
    while qp.peek(1).is_none() {
        let _ = qp.timer_after(1000);
    }
    assert_eq!(qp.requester.ecn(), Some(Ecn::Ce));
    qp.send_one(1);
    assert_eq!(qp.requester.ecn(), Some(Ecn::NotEct));
    qp.requester.handle_cnp();
    assert_eq!(qp.requester.ecn(), Some(Ecn::Ect0));

    let peer = Ece {
        answers_marks: true,
        ..Ece::default()
    };
    let qp = Qp::posted(Config { peer, ..CONFIG }, &[]);
    assert_eq!(qp.requester.ecn(), Some(Ecn::Ect0));
}

#[test]
fn cnps_slow_an_unreliable_qp_until_they_stop() {
    let service = Service::Uc;
    let mut qp = Qp::posted(Config { service, ..CONFIG }, &[1_000_000]);
    let time_for = |qp: &mut Qp, packets, are_marked| {
        let start = qp.queue.now;
        for _ in 0..packets {
            while qp.send_one(1).is_none() {
                let Wake::Promptly(time) = qp.timer_after(0) else {
                    panic!("it waits for nothing");
                };
                qp.queue.now = time;
            }
            if are_marked {
                qp.requester.handle_cnp();
            }
        }
        qp.queue.now - start
    };
    assert_eq!(time_for(&mut qp, 1000, false), 0);
    assert!(time_for(&mut qp, 1000, true) > 10_000_000);
    time_for(&mut qp, 10_000, false);
    assert_eq!(time_for(&mut qp, 1000, false), 0);
}
