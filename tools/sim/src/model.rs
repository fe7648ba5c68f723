// SPDX-License-Identifier: GPL-2.0

//! What a user of the verbs may expect of a scenario. It knows nothing of PSNs or ACKs.

mod memory;
mod reliable;
mod unreliable;

use std::net::{
    Ipv4Addr,
    Ipv6Addr, //
};

use roce::{
    requester::Verb,
    responder::{
        Completion,
        Kind, //
    },
    Event,
    Operation,
    Service,
    Status, //
};

pub(crate) use self::unreliable::check_arrival;
use crate::{
    foreign,
    queues::Receives,
    scenario::{
        Message,
        Mistake, //
    },
    Endpoint,
    Scenario, //
};

/// Returns a side's address.
pub(crate) fn gid(scenario: &Scenario, side: usize) -> Ipv6Addr {
    match scenario.ipv6 {
        true => Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1 + side as u16),
        false => Ipv4Addr::new(192, 0, 2, 1 + side as u8).to_ipv6_mapped(),
    }
}

/// Checks that a request may begin when that many have completed.
pub(crate) fn check_begin(scenario: &Scenario, side: usize, completed: usize, position: usize) {
    let flow = &scenario.flows[side];
    let (message, earlier) = (
        &flow.messages[position],
        &flow.messages[completed..position],
    );
    let responses_due = earlier.iter().filter(|m| m.has_response()).count();
    if message.has_response() {
        let depth = match scenario.foreign[side] {
            true => foreign::depth(flow.config.max_rd_atomic),
            false => flow.config.max_rd_atomic.into(),
        };
        assert!(responses_due < depth);
    }
    if message.request.fence {
        assert_eq!(responses_due, 0, "passed a fence");
        assert!(message.operation().is_some() || earlier.is_empty());
    }
}

/// Checks what must hold at any moment.
pub(crate) fn check_step(scenario: &Scenario, ends: &[Endpoint; 2]) {
    for (side, flow) in scenario.flows.iter().enumerate() {
        let done = successes(&ends[side].sends.completed);
        assert!(done <= ends[side].begun, "completed before begun");
        if scenario.service() == Service::Rc {
            reliable::check_done(&flow.messages[..done], &ends[1 - side].receives);
        }
    }
}

/// Checks a run in which nothing more will happen.
pub(crate) fn check_end(scenario: &Scenario, ends: &[Endpoint; 2]) {
    for (side, flow) in scenario.flows.iter().enumerate() {
        let (sender, receiver) = (&ends[side], &ends[1 - side]);
        let completed = sender.sends.completed.len();
        assert_eq!(completed, flow.messages.len(), "requests are stuck");
        match scenario.service() {
            Service::Rc => reliable::check_end(scenario, flow, sender, receiver),
            _ => unreliable::check_end(scenario, flow, sender, receiver),
        }
    }
}

/// Counts the successes before the first error.
pub(crate) fn successes(statuses: &[Status]) -> usize {
    let is_success = |status: &&Status| **status == Status::Success;
    statuses.iter().take_while(is_success).count()
}

/// Counts the messages that a responder says it has executed.
pub(crate) fn executed(receiver: &Receives) -> usize {
    let events = [
        Event::SendReceived,
        Event::WriteReceived,
        Event::ReadReceived,
        Event::AtomicReceived,
        Event::FlushReceived,
    ];
    events.iter().map(|&e| receiver.counters[e] as usize).sum()
}

/// Returns the status of a mistake that the sender finds by itself.
fn local_status(mistake: Mistake) -> Option<Status> {
    match mistake {
        Mistake::BadRequest => Some(Status::LocalQpOperation),
        Mistake::BadLocalKey(_) => Some(Status::LocalProtection),
        Mistake::BadBind => Some(Status::MemoryManagement),
        _ => None,
    }
}

/// Returns the completion of a message's receive, if that has no network header.
fn completion(message: &Message) -> Completion {
    let request = &message.request;
    Completion {
        status: Status::Success,
        kind: match message.operation() {
            Some(Operation::Send) => Kind::Send,
            _ => Kind::Write,
        },
        byte_len: request.length,
        immediate: request.immediate,
        invalidated: match request.verb {
            Verb::SendInvalidate(rkey) => Some(rkey),
            _ => None,
        },
        solicited: request.solicited,
    }
}
