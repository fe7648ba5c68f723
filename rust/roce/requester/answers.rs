// SPDX-License-Identifier: GPL-2.0

//! Taking the responder's answers, and completing the requests that they cover.

use super::{
    Request,
    Requester,
    SendQueue,
    State,
    Timer,
    Verb, //
};
use crate::{
    Ack,
    Atomic,
    Event,
    Nak,
    Operation,
    PlaceError,
    Psn,
    Response,
    Status,
    Syndrome, //
};

/// A [`SendQueue`] together with one response's payload.
pub trait ResponseSink: SendQueue {
    /// Copies `length` bytes, never zero, from `from` in the payload to `to` in the buffer of the
    /// oldest request. It may have copied some when it fails.
    fn place(&mut self, from: u32, length: u32, to: u32) -> Result<(), PlaceError>;

    /// Writes an atomic's result to the buffer of the oldest request.
    fn place_original(&mut self, original: u64) -> Result<(), PlaceError>;
}

/// Why a response was left alone, as if it had not come. What it acknowledged has completed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deferred {
    /// Placing failed with [`PlaceError::Source`].
    Source,
    /// Placing failed with [`PlaceError::Later`].
    Later,
}

impl Requester {
    /// Counts the packets before `psn` that are unacknowledged, if `psn` is too.
    #[inline]
    fn outstanding_before(&self, psn: Psn) -> Option<u32> {
        let before = psn.since(self.acked.psn);
        let outstanding = self.frontier.since(self.acked.psn);
        (self.state == State::Running && before < outstanding).then_some(before)
    }

    /// Tells whether `ack` is a fatal NAK for the part of the oldest READ that has been answered.
    ///
    /// A responder that cannot finish a READ may name the request's PSN, or one that it repeats.
    #[cold]
    fn refuses_begun_read(&self, queue: &mut impl SendQueue, ack: &Ack) -> bool {
        let is_read = |request: Request| request.operation() == Some(Operation::Read);
        self.state == State::Running
            && matches!(ack.syndrome, Syndrome::Nak(nak) if nak != Nak::Sequence)
            && (1..=self.acked.packet).contains(&self.acked.psn.since(ack.psn))
            && queue
                .request(self.acked.index)
                .is_some_and(|it| it.is_ok_and(is_read))
    }

    /// Handles an ACK or a NAK, and completes the requests that it acknowledges.
    pub fn acknowledge(&mut self, queue: &mut impl SendQueue, ack: &Ack) {
        let before = self.outstanding_before(ack.psn);
        let Some(before) = before.or_else(|| self.refuses_begun_read(queue, ack).then_some(0))
        else {
            return queue.count(Event::UnexpectedAck, 1);
        };
        let status = match ack.syndrome {
            Syndrome::Nak(Nak::InvalidRequest) => Status::RemoteInvalidRequest,
            Syndrome::Nak(Nak::RemoteAccess) => Status::RemoteAccess,
            Syndrome::Nak(Nak::RemoteOperation) => Status::RemoteOperation,
            syndrome => return self.carry_on(queue, syndrome, before),
        };
        // The NAK can overtake responses, and a failed responder does not repeat it.
        self.refusal = Some((self.acked.psn.plus(before), status));
        self.fail_if_refused(queue);
        if self.state == State::Running {
            self.repair(queue, Event::ImpliedNak, 1);
        }
    }

    /// Handles an ACK, or a NAK that is not fatal, with so many unacknowledged packets `before` it.
    #[inline]
    fn carry_on(&mut self, queue: &mut impl SendQueue, syndrome: Syndrome, before: u32) {
        let executed = before.wrapping_add((syndrome == Syndrome::Ack).into());
        if !self.catch_up(queue, executed, 1) {
            return;
        }

        // Such a NAK answers a packet from before going back, so it has been obeyed already.
        let stale = executed == 0 && self.next.psn == self.acked.psn;
        match syndrome {
            Syndrome::Ack => {}
            _ if stale => queue.count(Event::UnexpectedAck, 1),
            Syndrome::Rnr(wait) => self.wait_for_receive(queue, wait),
            Syndrome::Nak(_) => self.repair(queue, Event::SequenceNak, 1),
        }
    }

    /// Retires what the fatal NAK acknowledged, and fails unless an earlier response is missing.
    #[cold]
    fn fail_if_refused(&mut self, queue: &mut impl SendQueue) {
        self.refusal = (self.refusal).filter(|(psn, _)| self.outstanding_before(*psn).is_some());
        let Some((psn, status)) = self.refusal else {
            return;
        };
        self.retire(queue, psn.since(self.acked.psn));
        if self.state != State::Running {
            return;
        }
        let packet = self.acked.packet.wrapping_add(psn.since(self.acked.psn));
        if (self.oldest(queue)).is_some_and(|it| packet < it.psn_count(self.config.mtu)) {
            self.state = State::Failed(status);
        }
    }

    /// Handles response packets. Only they can complete a READ, an atomic or a FLUSH.
    pub fn respond(
        &mut self,
        sink: &mut impl ResponseSink,
        response: &Response,
    ) -> Result<(), Deferred> {
        let total = response.packet_count();
        let old = match self.acked.psn.since(response.psn) {
            old if old < total => old,
            _ => 0,
        };
        let from = response.mtu.span(old);
        let response = response.slice(old, total);
        let packets = response.packet_count();

        let Some(before) = self.outstanding_before(response.psn) else {
            sink.count(Event::UnexpectedAck, total);
            return Ok(());
        };
        if self.catch_up(sink, before, packets) {
            if let Some(request) = self.oldest(sink) {
                match self.place(sink, &request, &response, from)? {
                    Status::Success => self.take_response(sink, &request, packets),
                    status => self.state = State::Failed(status),
                }
            }
        }
        if old != 0 {
            sink.count(Event::UnexpectedAck, old);
        }
        Ok(())
    }

    /// Checks the response that is due for `request`, and places it from `from` in the payload.
    #[inline]
    fn place(
        &self,
        sink: &mut impl ResponseSink,
        request: &Request,
        response: &Response,
        from: u32,
    ) -> Result<Status, Deferred> {
        let mtu = self.config.mtu;
        let packets = response.packet_count();
        let to = mtu.span(self.acked.packet);
        // Responders differ in which packet they call the first when a READ is resumed.
        let left = match (request.operation(), response.original) {
            (Some(Operation::Read), None) => request.length.saturating_sub(to),
            (Some(Operation::Flush(_) | Operation::Atomic(Atomic::Write(_))), None) => 0,
            (Some(Operation::Atomic(Atomic::Write(_))), Some(_)) => return Ok(Status::BadResponse),
            (Some(Operation::Atomic(_)), Some(_)) => 0,
            _ => return Ok(Status::BadResponse),
        };
        if response.length != left.min(mtu.span(packets)) || (packets > 1 && response.mtu != mtu) {
            return Ok(Status::LocalLength);
        }
        if response.last != (response.length == left) {
            return Ok(Status::BadResponse);
        }

        let placed = match response.original {
            Some(original) => sink.place_original(original),
            None if response.length == 0 => Ok(()),
            None => sink.place(from, response.length, to),
        };
        match placed {
            Ok(()) => Ok(Status::Success),
            Err(PlaceError::Destination) => Ok(Status::LocalProtection),
            Err(PlaceError::Device) => Ok(Status::LocalQpOperation),
            Err(PlaceError::Source) => Err(Deferred::Source),
            Err(PlaceError::Later) => Err(Deferred::Later),
        }
    }

    #[inline]
    fn take_response(&mut self, queue: &mut impl SendQueue, request: &Request, packets: u32) {
        let from = self.acked.psn;
        let (_, ended) = self.step(queue, request, packets);
        if ended {
            self.responses_due = self.responses_due.saturating_sub(1);
        }
        self.note_progress(from);
        if ended && self.refusal.is_some() {
            self.fail_if_refused(queue);
        }
    }

    /// Retires the packets that an answer of `size` packets acknowledges, and tells whether the
    /// rest of that answer still matters.
    #[inline]
    fn catch_up(&mut self, queue: &mut impl SendQueue, executed: u32, size: u32) -> bool {
        let all = executed == 0 || self.retire(queue, executed);
        if !all && self.state == State::Running {
            self.repair(queue, Event::ImpliedNak, size);
        }
        all && self.state == State::Running
    }

    /// Goes back after an answer of `size` packets has shown a loss, unless that was known.
    fn repair(&mut self, queue: &mut impl SendQueue, cause: Event, size: u32) {
        let known = core::mem::replace(&mut self.went_back, true);
        if !known {
            self.retry(queue, cause);
        }
        let unexpected = size.wrapping_sub((!known).into());
        if unexpected != 0 {
            queue.count(Event::UnexpectedAck, unexpected);
        }
    }

    /// Returns the oldest request, which has been sent.
    #[inline]
    fn oldest(&mut self, queue: &mut impl SendQueue) -> Option<Request> {
        let request = queue.request(self.acked.index).and_then(Result::ok);
        if request.is_none() {
            // The queue has changed its answer.
            self.state = State::Failed(Status::LocalQpOperation);
        }
        request
    }

    /// Moves `acked` on by so many sent packets, and tells whether no missing response stopped it.
    pub(super) fn retire(&mut self, queue: &mut impl SendQueue, packets: u32) -> bool {
        let from = self.acked.psn;
        let mut left = packets;
        while left != 0 && self.state == State::Running {
            let Some(request) = self.oldest(queue) else {
                break;
            };
            if request.operation().is_none_or(|it| it.has_response()) {
                break;
            }
            left = left.wrapping_sub(self.step(queue, &request, left).0);
        }
        if left != packets {
            self.note_progress(from);
        }
        left == 0
    }

    /// Moves `acked` on within the oldest request, and returns how far and whether that ended it.
    #[inline]
    fn step(&mut self, queue: &mut impl SendQueue, request: &Request, most: u32) -> (u32, bool) {
        let rest = (request.psn_count(self.config.mtu)).saturating_sub(self.acked.packet);
        let (packets, ends) = (most.min(rest), most >= rest);
        self.acked.advance(packets, ends);
        if ends {
            queue.complete(Status::Success);
            self.retire_local(queue);
        }
        (packets, ends)
    }

    /// Completes the local requests that had been waiting for those before them.
    #[inline]
    pub(super) fn retire_local(&mut self, queue: &mut impl SendQueue) {
        while self.acked.index != self.fresh
            && matches!(queue.request(self.acked.index), Some(Ok(it)) if it.verb == Verb::Local)
        {
            self.acked.advance(0, true);
            queue.complete(Status::Success);
        }
        self.fail_if_at_fault();
    }

    /// Brings all else in line with `acked`, which has moved on from `from`.
    #[inline]
    fn note_progress(&mut self, from: Psn) {
        let packets = self.acked.psn.since(from);
        // After going back, an answer can overtake what has been sent again.
        if self.next.psn.since(from) <= packets {
            self.next = self.acked;
            self.responses_due = 0;
        }
        if self.asked.since(from) < packets {
            self.asked = self.acked.psn;
        }
        self.timer = Timer::Stopped;
        self.losses.acknowledged(packets);
        self.retries_left = self.config.retry_count;
        self.rnr_retries_left = self.config.rnr_retry;
        self.went_back = false;
        self.probing = false;
    }
}
