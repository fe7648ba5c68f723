// SPDX-License-Identifier: GPL-2.0

//! UC and UD: what arrives is whole and right, and without loss everything arrives.

use roce::{
    responder::Completion,
    Operation,
    Service,
    Status, //
};

use super::{
    completion,
    gid,
    local_status,
    successes, //
};
use crate::{
    queues::Receives,
    scenario::{
        initial_memory,
        Flow,
        Path, //
    },
    Endpoint,
    Scenario, //
};

/// Checks a receiver that says it has just got the message that `sender` has at `position`.
pub(crate) fn check_arrival(scenario: &Scenario, sender: usize, position: usize, queue: &Receives) {
    let message = &scenario.flows[sender].messages[position];
    let payload = &message.payload[..];
    assert_eq!(message.mistake, None);
    if message.operation() == Some(Operation::Write) && !payload.is_empty() {
        let found = &queue.memory[message.offset()..][..payload.len()];
        assert!(found == payload, "a WRITE is not whole");
    }
    if message.receive.is_none() {
        return;
    }

    let found = queue.completed.last().expect("a receive is missing");
    let header_len = if scenario.service() == Service::Ud {
        40
    } else {
        0
    };
    let wanted = Completion {
        byte_len: message.request.length + header_len as u32,
        ..completion(message)
    };
    assert_eq!(found.completion, wanted);
    if message.operation() == Some(Operation::Send) {
        // Beyond that, there may be some of a message that was lost.
        let (header, data) = found.data[..wanted.byte_len as usize].split_at(header_len);
        assert!(data == payload, "a receive has the wrong bytes");
        if !header.is_empty() {
            // Both versions of the IP header end with the two addresses.
            let skip = if scenario.ipv6 { 0 } else { 12 };
            let address = |side| gid(scenario, side).octets()[skip..].to_vec();
            assert!(header.ends_with(&[address(sender), address(1 - sender)].concat()));
        }
    }
}

pub(super) fn check_end(scenario: &Scenario, flow: &Flow, sender: &Endpoint, receiver: &Endpoint) {
    let statuses = &sender.sends.completed;
    check_sender(flow, statuses);
    check_memory(flow, &receiver.receives.memory);
    assert_eq!(receiver.events, []);

    let arrivals = &receiver.arrivals;
    let received = arrivals
        .iter()
        .filter(|&&i| flow.messages[i].receive.is_some());
    let received = vec![Status::Success; received.count()];
    assert_eq!(receiver.receives.statuses(), received);

    let harm = scenario.harm;
    if harm.duplication + harm.reordering + harm.delay == 0 && scenario.path != Path::Mixed {
        assert!(arrivals.is_sorted_by(|a, b| a < b), "{arrivals:?}");
    }
    let is_late = |i: usize| flow.messages[i].receive.is_some_and(|(at, _)| at != 0);
    if scenario.is_orderly() && !(0..statuses.len()).any(is_late) {
        let is_good = |&i: &usize| {
            let message = &flow.messages[i];
            statuses[i] == Status::Success
                && message.mistake.is_none()
                && message.operation().is_some()
        };
        let sent: Vec<_> = (0..statuses.len()).filter(is_good).collect();
        assert_eq!(*arrivals, sent);
    }
}

/// Only the sender's own mistake fails a request. That flushes some, and then the QP recovers.
fn check_sender(flow: &Flow, statuses: &[Status]) {
    let mut rest = statuses;
    if let Some((position, Some(status))) = flow.mistake().map(|(i, m)| (i, local_status(m))) {
        assert_eq!(
            (successes(statuses), statuses[position]),
            (position, status)
        );
        rest = &statuses[position + 1..];
        while let [Status::Flushed, later @ ..] = rest {
            rest = later;
        }
    }
    assert_eq!(successes(rest), rest.len(), "{statuses:?}");
}

/// Checks that each byte of the region is as it was, or as some WRITE would have it.
fn check_memory(flow: &Flow, memory: &[u8]) {
    let mut explained = initial_memory();
    for message in &flow.messages {
        if message.operation() == Some(Operation::Write) && !message.payload.is_empty() {
            for (at, &byte) in (message.offset()..).zip(&message.payload) {
                if memory[at] == byte {
                    explained[at] = byte;
                }
            }
        }
    }
    assert!(
        memory == explained,
        "the region has bytes that nobody wrote"
    );
}
