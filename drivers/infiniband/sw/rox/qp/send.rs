// SPDX-License-Identifier: GPL-2.0

//! The send half: the requester, between the send queue and either path.

use super::{
    half::{
        Arrival,
        Budget,
        Job, //
    },
    Qp, //
};
use crate::{
    abi,
    memory::{
        Buffer,
        Cursor, //
    },
    path::{
        self,
        Direct,
        Ends,
        Outbound,
        Traffic,
        Wire, //
    },
    queue::{
        Entry,
        SendHeader,
        Window, //
    },
    telemetry::Counter, //
};
use rdma::{
    bh::BhDisabled,
    mr::Access,
    qp::State,
    time, //
};
use roce::{
    requester::{
        Egress,
        Request,
        SendQueue,
        Wake,
        ACK_INTERVAL, //
    },
    wire::Body,
    Event,
    Requester,
    Status, //
};

/// The most packets that a QP has unacknowledged.
pub(super) const PSN_WINDOW: u32 = 256;

pub(crate) struct Sender {
    pub(super) requester: Requester,
    pub(super) window: Window<SendHeader>,
    pub(super) wire: Wire,
    /// When the QP's timer was last set for.
    timer_ns: u64,
}

/// The send queue as the requester sees it.
struct Queue<'a> {
    qp: &'a Qp,
    wire: &'a Wire,
    window: &'a mut Window<SendHeader>,
    /// What the clock last read.
    now_ns: u64,
}

fn describe(entry: &Entry<SendHeader>) -> Result<Request, Status> {
    if let Some(status) = entry.fault {
        return Err(status);
    }
    Ok(Request {
        verb: entry.header.verb.ok_or(Status::LocalQpOperation)?,
        length: entry.length,
        immediate: entry.header.immediate,
        solicited: entry.header.solicited,
        fence: false,
    })
}

impl Queue<'_> {
    fn count_error(&self, status: Status) {
        let port = &self.wire.port;
        port.count(Counter::ReqCqeError, 1);
        let cause = match status {
            Status::Flushed => Counter::ReqCqeFlushError,
            Status::RemoteAccess => Counter::ReqRemoteAccessErrors,
            Status::RemoteInvalidRequest => Counter::ReqRemoteInvalidRequest,
            Status::RetryExceeded => Counter::ReqTransportRetriesExceeded,
            Status::RnrRetryExceeded => Counter::ReqRnrRetriesExceeded,
            _ => return,
        };
        port.count(cause, 1);
    }
}

impl SendQueue for Queue<'_> {
    #[inline]
    fn request(&mut self, index: u32) -> Option<Result<Request, Status>> {
        if let Some(entry) = self.window.get(index) {
            return Some(describe(entry));
        }
        let qp = self.qp;
        let keys = qp.keys(&qp.send_pager, self.wire);
        let entry = self.window.fetch(&qp.sq)?;
        if !qp.may_post(&entry.header) {
            entry.fault = Some(Status::LocalQpOperation);
        } else if entry.length <= roce::MAX_MESSAGE
            && !entry.buffer(&qp.sq).allows(keys, Access::default())
        {
            // Found now, so that no part of the message leaves.
            entry.fault = Some(Status::LocalProtection);
        }
        Some(describe(entry))
    }

    #[inline]
    fn complete(&mut self, status: Status) {
        let qp = self.qp;
        let Some(request) = self.window.retire(&qp.sq) else {
            return;
        };
        if status != Status::Success {
            self.count_error(status);
        } else if !request.header.signaled && !qp.signal_all {
            return;
        }
        let cqe = abi::rox_cqe {
            wr_id: request.wr_id,
            opcode: request.header.cqe_opcode() as u8,
            status: status as u8,
            byte_len: request.length,
            ..Default::default()
        };
        qp.complete(&qp.send_cq, self.wire, cqe, request.token, false);
    }

    fn count(&mut self, event: Event, amount: u32) {
        self.wire.port.count(event.into(), amount);
    }

    fn now(&mut self) -> u64 {
        self.now_ns = time::monotonic_ns();
        self.now_ns
    }

    fn egress(&mut self) -> Egress {
        self.wire.egress()
    }
}

impl Sender {
    pub(super) fn new(window: Window<SendHeader>, wire: Wire) -> Self {
        Self {
            requester: Requester::new(window.oldest()),
            window,
            wire,
            timer_ns: 0,
        }
    }

    #[inline]
    fn split<'a>(&'a mut self, qp: &'a Qp) -> (&'a mut Requester, Queue<'a>) {
        let queue = Queue {
            qp,
            wire: &self.wire,
            window: &mut self.window,
            now_ns: 0,
        };
        (&mut self.requester, queue)
    }

    /// Sends what the requester offers, and returns whether it stopped before that ran out.
    fn transmit(&mut self, qp: &Qp, bh: &BhDisabled, budget: &mut Budget) -> bool {
        let (requester, mut queue) = self.split(qp);
        let wire = queue.wire;
        let mut udp = Outbound::new(&qp.device, wire, bh, Traffic::Requests);

        while let Some(transmit) = requester.peek(&mut queue, ACK_INTERVAL) {
            // A completion that overflowed its CQ can have failed the QP meanwhile.
            if budget.is_spent() || qp.state() == State::Error {
                return true;
            }
            let burst = &transmit.burst;
            budget.spend(burst.length);

            let entry = queue.window.get(transmit.index);
            let buffer = entry.map_or(Buffer::EMPTY, |entry| entry.buffer(&qp.sq));
            let (keys, access) = (qp.keys(&qp.send_pager, wire), Access::default());
            let mut payload = Cursor::new(buffer, keys, access, transmit.offset, burst.length);
            let answer = match path::send_direct(qp, wire, bh, burst, &mut payload) {
                Direct::Done(answer) => answer,
                Direct::NotTaken => udp.send_burst(burst, &mut payload).map(|()| None),
                Direct::Busy => {
                    budget.take_steps();
                    return true;
                }
            };
            drop(payload);

            match answer {
                Ok(ack) => {
                    requester.sent(&mut queue, &transmit);
                    if let Some(ack) = ack {
                        requester.acknowledge(&mut queue, &ack);
                    }
                }
                Err(path::Unreadable { .. }) => requester.fault(&transmit, Status::LocalProtection),
            }
        }
        false
    }

    /// Lets the requester's timer run, and returns whether it has expired.
    fn keep_time(&mut self, qp: &Qp) -> bool {
        let (requester, mut queue) = self.split(qp);
        let wake = requester.poll_timer(&mut queue);
        let now_ns = queue.now_ns;
        // Deadlines mostly move later. An early run is cheaper than resetting the timer each time.
        if let Wake::At(deadline) = wake {
            if self.timer_ns <= now_ns || deadline < self.timer_ns {
                self.timer_ns = deadline;
                qp.timer.start(deadline);
            }
        }
        wake == Wake::Now
    }
}

impl Job for Sender {
    fn take(&mut self, qp: &Qp, _bh: &BhDisabled, arrival: &Arrival<'_>) {
        let ends = Ends::of(arrival.datagrams);
        let (requester, mut queue) = self.split(qp);
        for (packet, _) in path::packets(arrival) {
            let Body::Ack(ack) = packet.body else {
                continue;
            };
            let ready = qp.state() == State::Rts;
            if queue.wire.admit(qp, ready, ends, packet.pkey, 1) {
                queue.wire.count_received(1, 0);
                requester.acknowledge(&mut queue, &ack);
            }
        }
    }

    fn advance(&mut self, qp: &Qp, bh: &BhDisabled, budget: &mut Budget) -> bool {
        let mut unfinished = false;
        if qp.state() == State::Error {
            self.requester.fail();
        } else {
            unfinished = self.transmit(qp, bh, budget) | self.keep_time(qp);
        }
        if self.requester.is_failed() {
            qp.fail(None);
            let (requester, mut queue) = self.split(qp);
            unfinished = requester.flush(&mut queue, budget.take_steps());
        }
        self.window.rest(&qp.sq) || unfinished
    }
}
