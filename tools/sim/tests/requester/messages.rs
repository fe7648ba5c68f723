// SPDX-License-Identifier: GPL-2.0

//! SENDs and WRITEs: bursts, ACKs, NAKs, retries and failure.

use super::*;

#[test]
fn a_burst_is_offered_until_it_is_sent_and_counts_once() {
    let mut qp = Qp::posted(CONFIG, &[3, 0]);
    assert_eq!(qp.peek(0), None);
    let transmit = qp.peek(9).unwrap();
    assert_eq!(qp.peek(9), Some(transmit));
    qp.requester.sent(&mut qp.queue, &transmit);
    qp.requester.sent(&mut qp.queue, &transmit);
    qp.requester.fault(&transmit, LocalProtection);
    assert_eq!(qp.send(), [(3, 1, true)]);
    assert_eq!(qp.requester.next_psn(), START.plus(4));
}

#[test]
fn ack_requests_do_not_depend_on_the_cuts() {
    for limit in [1, 5, 63, 64, 65, 1000] {
        let mut qp = Qp::posted(CONFIG, &[3, 130]);
        let bursts = std::iter::from_fn(|| qp.send_one(limit));
        let asking = bursts.filter(|b| b.2).map(|(first, n, _)| first + n);
        assert_eq!(asking.collect::<Vec<_>>(), [3, 67, 131, 133], "{limit}");
    }
}

#[test]
fn only_what_takes_a_receive_is_solicited() {
    let write = Verb::Remote {
        operation: Operation::Write,
        address: 0,
        rkey: 0,
    };
    for (verb, immediate, solicited) in [
        (Verb::Send, None, true),
        (write, Some([1; 4]), true),
        (write, None, false),
    ] {
        let mut qp = Qp::posted(CONFIG, &[]);
        qp.queue.posted.push(Ok(Request {
            verb,
            immediate,
            solicited: true,
            ..send_of(300)
        }));
        assert!(!qp.peek(1).unwrap().burst.solicited);
        assert_eq!(qp.peek(2).unwrap().burst.solicited, solicited);
    }
}

#[test]
fn the_packet_that_closes_the_window_asks_for_an_ack() {
    for (window, size) in [(10, 10), (0, 1)] {
        let mut qp = Qp::posted(Config { window, ..CONFIG }, &[25]);
        assert_eq!(qp.send(), [(0, size, true)]);
        qp.answer(ACK, size - 1);
        assert_eq!(qp.send(), [(size, size, true)]);
    }
}

#[test]
fn a_full_window_does_not_wear_bursts_down() {
    let mut qp = Qp::posted(CONFIG, &[65; 100]);
    let mut bursts = qp.send();
    let mut acked = 0;
    while let Some(&(first, packets, _)) = bursts.get(acked) {
        let sent = qp.requester.next_psn().since(START);
        assert!(sent - first <= CONFIG.window);
        qp.answer(ACK, first + packets - 1);
        bursts.extend(qp.send());
        acked += 1;
    }
    assert_eq!(bursts.len(), 200);
    assert_eq!(qp.statuses(), [Success; 100]);
}

#[test]
fn the_longest_message_fills_half_of_the_psn_space() {
    let window = u32::MAX;
    let mut qp = Qp::posted(Config { window, ..CONFIG }, &[MAX_MESSAGE / 256, 1]);
    qp.requester.set_path(Path::Direct);
    qp.queue.posted.push(Ok(send_of(MAX_MESSAGE + 1)));
    assert_eq!(qp.send().last(), Some(&(Psn::HALF - 64, 64, true)));
    qp.answer(SEQUENCE, Psn::HALF - 1);
    let tail = qp.peek(9).unwrap();
    assert_eq!((tail.offset, tail.burst.last), (MAX_MESSAGE - 256, true));
    assert_eq!(qp.statuses(), []);
    qp.send();
    qp.answer(ACK, Psn::HALF);
    assert_eq!(qp.statuses(), [Success, Success, LocalLength]);
}

#[test]
fn an_ack_completes_every_message_that_it_covers() {
    let mut qp = Qp::waiting(CONFIG, &[1, 2, 3]);
    qp.answer(ACK, 4);
    assert_eq!(qp.statuses(), [Success; 2]);
    qp.answer(ACK, 5);
    assert_eq!(qp.statuses(), [Success; 3]);
    assert_eq!(qp.timer_after(TIMEOUT), Wake::Never);
}

#[test]
fn stale_and_ghost_answers_are_counted_drops() {
    let mut qp = Qp::waiting(CONFIG, &[1, 2]);
    qp.answer(ACK, 0);
    qp.post(1);
    for syndrome in [ACK, SEQUENCE, RNR, Syndrome::Nak(Nak::RemoteAccess)] {
        for packet in [0, 3, Psn::HALF] {
            qp.answer(syndrome, packet);
        }
    }
    assert_eq!(qp.count(Event::UnexpectedAck), 12);
    assert_eq!(qp.send(), [(3, 1, true)]);
    assert_eq!(qp.statuses(), [Success]);
}

#[test]
fn a_sequence_nak_is_obeyed_once_however_often_it_comes() {
    let retry_count = 1;
    let mut qp = Qp::waiting(
        Config {
            retry_count,
            ..CONFIG
        },
        &[1, 3, 1],
    );
    qp.answer(SEQUENCE, 2);
    qp.answer(SEQUENCE, 2);
    assert_eq!(qp.send(), [(2, 1, true)]);
    qp.answer(SEQUENCE, 2);
    assert_eq!(qp.send(), []);
    qp.answer(SEQUENCE, 4);
    assert_eq!(qp.send(), [(4, 1, true)]);
    assert_eq!(qp.statuses(), [Success; 2]);
    assert_eq!(qp.count(Event::SequenceNak), 2);
    assert_eq!(qp.count(Event::UnexpectedAck), 2);
    assert_eq!(qp.count(Event::Retransmitted), 2);
}

#[test]
fn a_sequence_nak_costs_a_retry() {
    let retry_count = 0;
    let mut qp = Qp::waiting(
        Config {
            retry_count,
            ..CONFIG
        },
        &[1, 1, 1],
    );
    qp.answer(SEQUENCE, 1);
    assert_eq!(qp.statuses(), [Success, RetryExceeded, Flushed]);
    assert_eq!(qp.count(Event::SequenceNak), 0);
}

#[test]
fn an_ack_counts_after_going_back() {
    let mut qp = Qp::waiting(CONFIG, &[2, 4]);
    assert_eq!(qp.timer_after(TIMEOUT), Wake::Now);
    qp.send_one(1);
    qp.answer(ACK, 3);
    assert_eq!(qp.statuses(), [Success]);
    assert_eq!(qp.timer_after(0), Wake::Never);
    assert_eq!(qp.peek(9).unwrap().offset, 512);
    assert_eq!(qp.send(), [(4, 2, true)]);
}

#[test]
fn a_silent_peer_uses_up_the_retries_even_seven() {
    // This is long enough for any path, so the time-outs do not double.
    let timeout = AckTimeout::new(19).unwrap();
    for retry_count in [0, 1, 7] {
        let mut qp = Qp::waiting(
            Config {
                retry_count,
                timeout,
                ..CONFIG
            },
            &[2, 1],
        );
        let mut attempts = 0;
        while !qp.requester.is_failed() {
            let sent = qp.expire();
            assert!(sent.is_empty() || sent == [(0, 1, true)]);
            attempts += sent.len();
        }
        // The last time-outs of seven have probes between them.
        let probes = qp.count(Event::Probe) as usize;
        assert_eq!(
            (attempts - probes, probes > 5),
            (retry_count.into(), retry_count == 7)
        );
        assert_eq!(qp.queue.now, (4096 << 19) * (u64::from(retry_count) + 1));
        assert_eq!(qp.statuses(), [RetryExceeded, Flushed]);
        assert_eq!(qp.count(Event::AckTimeout), retry_count.into());
        assert_eq!(qp.timer_after(TIMEOUT), Wake::Never);
    }
}

#[test]
fn progress_restores_the_retries() {
    let mut qp = Qp::waiting(CONFIG, &[4]);
    // This path has no probes, so each expiry is a time-out.
    qp.requester.set_path(Path::Direct);
    for packet in 0..4 {
        for _ in 0..2 {
            qp.answer(RNR, packet);
            qp.expire();
        }
        qp.expire();
        qp.expire();
        qp.answer(ACK, packet);
        if packet < 3 {
            qp.send();
            qp.expire();
        }
    }
    assert_eq!(qp.statuses(), [Success]);
}

#[test]
fn progress_restarts_the_timer_and_sending_does_not() {
    let mut qp = Qp::waiting(CONFIG, &[1]);
    qp.post(1);
    qp.send();
    assert_eq!(qp.timer_after(1000), Wake::At(TIMEOUT));
    qp.answer(ACK, 0);
    assert_eq!(qp.timer_after(0), Wake::At(TIMEOUT + 1000));
}

#[test]
fn no_timer_runs_unless_an_ack_is_due_in_finite_time() {
    let mut qp = Qp::posted(CONFIG, &[5]);
    qp.send_one(2);
    assert_eq!(qp.timer_after(0), Wake::Never);
    qp.send();
    qp.answer(ACK, 4);
    assert_eq!((qp.timer_after(0), qp.queue.clock_reads), (Wake::Never, 0));

    let timeout = AckTimeout::new(0).unwrap();
    let mut qp = Qp::waiting(Config { timeout, ..CONFIG }, &[1]);
    assert_eq!(qp.timer_after(0), Wake::Never);
    qp.answer(RNR, 0);
    assert_eq!(qp.expire(), [(0, 1, true)]);
}

#[test]
fn a_backlog_postpones_the_time_out() {
    let retry_count = 0;
    let mut qp = Qp::waiting(
        Config {
            retry_count,
            ..CONFIG
        },
        &[1],
    );
    qp.queue.egress = Egress::Queued;
    for round in 2..20 {
        assert_eq!(qp.timer_after(TIMEOUT), Wake::At(round * TIMEOUT));
        assert_eq!(qp.send(), []);
    }
    qp.queue.egress = Egress::Gone;
    qp.expire();
    assert_eq!(qp.statuses(), [RetryExceeded]);
}

#[test]
fn the_cause_of_a_failure_can_be_completed_alone() {
    let mut qp = Qp::waiting(CONFIG, &[1, 1, 1]);
    qp.answer(Syndrome::Nak(Nak::RemoteAccess), 1);
    for _ in 0..2 {
        qp.requester.complete_failed_wqe(&mut qp.queue);
        assert_eq!(qp.queue.completed, [Success, RemoteAccess]);
    }
    assert_eq!(qp.statuses(), [Success, RemoteAccess, Flushed]);
}

#[test]
fn congestion_uses_no_retry_and_resends_one_packet() {
    let mut qp = Qp::waiting(CONFIG, &[3, 1]);
    qp.queue.egress = Egress::Congested;
    for _ in 0..20 {
        assert_eq!(qp.expire(), [(0, 1, true)]);
    }
    assert_eq!(qp.count(Event::AckTimeout), 0);
    qp.answer(ACK, 0);
    assert_eq!(qp.send()[0].0, 1);
}

#[test]
fn an_answer_to_part_of_a_faulty_burst_completes_what_came_before() {
    let mut qp = Qp::posted(CONFIG, &[1, 4]);
    qp.send_one(1);
    let transmit = qp.peek(4).unwrap();
    qp.requester.fault(&transmit, LocalProtection);
    qp.answer(ACK, 2);
    assert_eq!(qp.statuses(), [Success, LocalProtection]);
}

#[test]
fn an_rnr_nak_stops_sending_for_as_long_as_it_says() {
    let mut qp = Qp::waiting(CONFIG, &[1, 2]);
    qp.answer(RNR, 1);
    assert_eq!(qp.send(), []);
    assert_eq!(qp.timer_after(0), Wake::At(RNR_WAIT));
    qp.answer(RNR, 1);
    qp.answer(SEQUENCE, 1);
    assert_eq!(qp.timer_after(RNR_WAIT - 1), Wake::At(RNR_WAIT));
    assert_eq!(qp.send(), []);
    assert_eq!(qp.timer_after(1), Wake::Now);
    // One packet asks whether there is a receive now. The rest wait for its answer.
    assert_eq!(qp.send(), [(1, 1, true)]);
    qp.answer(ACK, 1);
    assert_eq!(qp.send(), [(2, 1, true)]);
    assert_eq!(qp.statuses(), [Success]);
    assert_eq!(qp.count(Event::RnrNak), 1);
    assert_eq!(qp.count(Event::UnexpectedAck), 2);
}

#[test]
fn an_ack_ends_an_rnr_wait() {
    let mut qp = Qp::waiting(CONFIG, &[1, 1]);
    qp.answer(RNR, 0);
    qp.answer(ACK, 0);
    assert_eq!(qp.send(), [(1, 1, true)]);
}

#[test]
fn rnr_retries_run_out() {
    for rnr_retry in [0, 1, 6] {
        let mut qp = Qp::waiting(
            Config {
                rnr_retry,
                ..CONFIG
            },
            &[1, 1],
        );
        for _ in 0..rnr_retry {
            qp.answer(RNR, 0);
            qp.expire();
        }
        qp.answer(RNR, 0);
        assert_eq!(qp.statuses(), [RnrRetryExceeded, Flushed]);
        assert_eq!(qp.count(Event::RnrNak), rnr_retry.into());
    }
}

#[test]
fn seven_rnr_retries_are_for_ever_even_with_some_loss() {
    let rnr_retry = 7;
    let mut qp = Qp::waiting(
        Config {
            rnr_retry,
            ..CONFIG
        },
        &[1],
    );
    for _ in 0..300 {
        qp.answer(RNR, 0);
        qp.expire();
        assert_eq!(qp.expire(), [(0, 1, true)]);
    }
}

#[test]
fn a_fatal_nak_fails_its_own_request() {
    for (nak, status) in [
        (Nak::InvalidRequest, RemoteInvalidRequest),
        (Nak::RemoteAccess, RemoteAccess),
        (Nak::RemoteOperation, RemoteOperation),
    ] {
        let mut qp = Qp::waiting(CONFIG, &[1, 3, 1]);
        qp.answer(Syndrome::Nak(nak), 2);
        assert_eq!(qp.queue.completed, [Success], "only a flush reports errors");
        qp.answer(ACK, 4);
        qp.requester.fail();
        assert_eq!(qp.statuses(), [Success, status, Flushed]);
        qp.post(1);
        assert_eq!(qp.send(), []);
        assert_eq!(qp.statuses(), [Success, status, Flushed, Flushed]);
    }
}

#[test]
fn a_bad_request_waits_for_those_before_it() {
    let mut qp = Qp::posted(CONFIG, &[2]);
    qp.queue.posted.push(Err(LocalQpOperation));
    qp.post(1);
    assert_eq!(qp.send(), [(0, 2, true)]);
    assert_eq!(qp.expire(), [(0, 1, true)]);
    assert!(!qp.requester.is_failed());
    qp.answer(ACK, 1);
    assert_eq!(qp.statuses(), [Success, LocalQpOperation, Flushed]);
}

#[test]
fn a_fault_on_retransmission_outlasts_a_late_answer() {
    for late in [ACK, Syndrome::Nak(Nak::RemoteAccess)] {
        let mut qp = Qp::waiting(CONFIG, &[1, 1, 1]);
        qp.answer(SEQUENCE, 0);
        qp.send_one(1);
        let transmit = qp.peek(1).unwrap();
        qp.requester.fault(&transmit, LocalProtection);
        assert_eq!(qp.send(), []);
        qp.answer(late, 2);
        assert_eq!(qp.statuses(), [Success, LocalProtection, Flushed]);
    }
}

#[test]
fn a_qp_that_never_started_flushes_in_steps() {
    let mut qp = Qp::reset();
    (0..5).for_each(|_| qp.post(1));
    assert_eq!(qp.send(), []);
    assert_eq!(qp.statuses(), []);
    qp.requester.fail();
    qp.requester.start(CONFIG);
    for (more, done) in [(true, 2), (true, 4), (false, 5)] {
        assert_eq!(qp.requester.flush(&mut qp.queue, 2), more);
        assert_eq!(qp.queue.completed, vec![Flushed; done]);
    }
}
