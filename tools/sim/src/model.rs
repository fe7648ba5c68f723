// SPDX-License-Identifier: GPL-2.0

//! What a user of the verbs may expect of a scenario. It knows nothing of PSNs or ACKs.

use roce::{
    requester::Verb,
    responder::{
        Completion,
        Kind, //
    },
    AsyncEvent,
    Event,
    Status, //
};

use crate::{
    queues::{
        Received,
        BASE, //
    },
    scenario::{
        Flow,
        Harm,
        Message,
        Mistake,
        Path,
        REGION, //
    },
    Endpoint,
    Scenario, //
};

/// Checks what must hold at any moment: a request that succeeded has had its effect.
pub fn check_step(scenario: &Scenario, ends: &[Endpoint; 2]) {
    for (side, flow) in scenario.flows.iter().enumerate() {
        let done = &flow.messages[..successes(&ends[side].sends.completed)];
        let receiver = &ends[1 - side].receives;
        assert!(receiver.placed >= bytes(done), "completed before placed");
        let receives = done.iter().filter(|m| m.receive.is_some()).count();
        assert!(receiver.completed.len() >= receives, "not yet received");
    }
}

/// Checks a run in which nothing more will happen.
pub fn check_end(scenario: &Scenario, ends: &[Endpoint; 2]) {
    for (side, flow) in scenario.flows.iter().enumerate() {
        let (sender, receiver) = (&ends[side], &ends[1 - side]);
        check_sender(scenario, flow, sender);
        let executed = check_receiver(flow, receiver);
        assert!(successes(&sender.sends.completed) <= executed);
        if executed == flow.messages.len() {
            check_totals(flow, sender, receiver);
        }
    }
}

/// Counts the successes before the first error.
fn successes(statuses: &[Status]) -> usize {
    statuses
        .iter()
        .take_while(|&&s| s == Status::Success)
        .count()
}

fn bytes(messages: &[Message]) -> usize {
    messages.iter().map(|m| m.request.length as usize).sum()
}

/// Finds a flow's mistake, after the position of its message.
fn mistake(flow: &Flow) -> Option<(usize, Mistake)> {
    let mut messages = flow.messages.iter().enumerate();
    messages.find_map(|(i, message)| Some((i, message.mistake?)))
}

/// Checks that every request completed, and that a failure has a cause.
fn check_sender(scenario: &Scenario, flow: &Flow, sender: &Endpoint) {
    let statuses = &sender.sends.completed;
    assert_eq!(statuses.len(), flow.messages.len(), "requests are stuck");
    let good = successes(statuses);
    let failure = statuses.get(good).copied();
    assert!(statuses
        .iter()
        .skip(good + 1)
        .all(|&s| s == Status::Flushed));

    let Some((position, mistake)) = mistake(flow) else {
        // The other direction may have failed either QP.
        let excused = scenario.cut_at.is_some() || scenario.flows.iter().any(has_mistake);
        return match failure {
            None => {}
            Some(Status::RetryExceeded | Status::Flushed) if excused => {}
            Some(status) => panic!("request {good} failed with {status:?}"),
        };
    };

    let (status, remote) = match mistake {
        Mistake::BadRequest => (Status::LocalQpOperation, false),
        Mistake::BadLocalKey => (Status::LocalProtection, false),
        Mistake::BadRemoteKey => (Status::RemoteAccess, true),
        Mistake::ShortReceive => (Status::RemoteInvalidRequest, true),
        Mistake::BadReceiveKey => (Status::RemoteOperation, true),
    };
    // A failed responder sends its NAK once. It can be lost, or be overtaken by a time-out.
    let may_miss_nak = scenario.harm != Harm::default() && scenario.path != Path::Direct;
    if remote && may_miss_nak && failure == Some(Status::RetryExceeded) {
        assert!(good <= position);
    } else {
        assert_eq!((good, failure), (position, Some(status)), "{mistake:?}");
    }
}

fn has_mistake(flow: &Flow) -> bool {
    mistake(flow).is_some()
}

/// Checks that messages were executed whole, once and in order, and returns how many were.
fn check_receiver(flow: &Flow, receiver: &Endpoint) -> usize {
    let queue = &receiver.receives;
    let counted = queue.counters[Event::SendReceived] + queue.counters[Event::WriteReceived];
    let (done, undone) = flow.messages.split_at(counted as usize);
    assert!(done.iter().all(|m| m.mistake.is_none()));

    let mut memory = vec![0; REGION as usize];
    let mut completions = queue.completed.iter();
    let mut placed = 0;
    for message in done {
        placed += message.payload.len();
        write(&mut memory, message, message.payload.len());
        if message.receive.is_some() {
            let found = completions.next().expect("a receive is missing");
            let wanted = received(message, placed);
            assert_eq!(found.completion, wanted.completion);
            assert!(*found == wanted, "wrong bytes, or at the wrong time");
        }
    }

    // Only the next message can have been begun.
    let partial = queue.placed.checked_sub(placed).expect("bytes are missing");
    match undone.first() {
        Some(message) => write(&mut memory, message, partial),
        None => assert_eq!(partial, 0, "bytes were placed twice"),
    }
    assert!(queue.memory == memory, "the region has the wrong bytes");

    let mut errors: Vec<_> = completions.map(|r| r.completion.status).collect();
    let mut events = receiver.events.clone();
    match undone.first().and_then(|message| message.mistake) {
        Some(Mistake::BadRemoteKey) => assert_eq!(events.pop(), Some(AsyncEvent::AccessError)),
        Some(Mistake::ShortReceive) => assert_eq!(errors.remove(0), Status::LocalLength),
        Some(Mistake::BadReceiveKey) => assert_eq!(errors.remove(0), Status::LocalProtection),
        _ => {}
    }
    assert!(errors.iter().all(|&s| s == Status::Flushed), "{errors:?}");
    assert_eq!(events, []);
    if !errors.is_empty() {
        assert!(queue.posted.is_empty(), "receives are stuck");
    }
    done.len()
}

/// Applies the first `length` bytes of a message to the region.
fn write(memory: &mut [u8], message: &Message, length: usize) {
    assert!(length <= message.payload.len(), "bytes were placed twice");
    if let (Verb::Remote { address, .. }, 1..) = (message.request.verb, length) {
        memory[(address - BASE) as usize..][..length].copy_from_slice(&message.payload[..length]);
    }
}

/// Returns the receive that a message completes, with `placed` bytes placed by then.
fn received(message: &Message, placed: usize) -> Received {
    let (kind, data) = match message.request.verb {
        Verb::Send => (Kind::Send, message.payload.clone()),
        _ => (Kind::Write, Vec::new()),
    };
    Received {
        completion: Completion {
            status: Status::Success,
            kind,
            byte_len: message.request.length,
            immediate: message.request.immediate,
            invalidated: None,
            solicited: message.request.solicited,
        },
        data,
        placed,
    }
}

/// Checks the counters of a flow that arrived whole.
fn check_totals(flow: &Flow, sender: &Endpoint, receiver: &Endpoint) {
    let requests = || flow.messages.iter().map(|m| m.request);
    let writes = || requests().filter(|r| r.verb != Verb::Send);
    let counters = &receiver.receives.counters;
    assert_eq!(counters[Event::WriteReceived], writes().count() as u64);
    let with_immediate = writes().filter(|r| r.immediate.is_some()).count();
    assert_eq!(counters[Event::WriteImmReceived], with_immediate as u64);
    assert_eq!(receiver.first_requests, 1);

    let mtu = flow.config.mtu.bytes();
    let packets: u32 = requests().map(|r| r.length.div_ceil(mtu).max(1)).sum();
    let repeated = sender.sends.counters[Event::Retransmitted];
    assert_eq!(sender.packets_sent, u64::from(packets) + repeated);
}
