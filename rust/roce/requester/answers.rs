// SPDX-License-Identifier: GPL-2.0

//! Handling ACKs, NAKs and responses, and completing the WQEs that they cover.

use super::{
    Path,
    Probe,
    Request,
    Requester,
    SendQueue,
    State,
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
    Service,
    Status,
    Syndrome, //
};

/// A [`SendQueue`] together with one response's payload.
pub trait ResponseSink: SendQueue {
    /// Copies `length` bytes, never zero, from offset `from` in the payload to offset `to` in the
    /// oldest WQE's buffer. A failure may leave a partial copy.
    fn place(&mut self, from: u32, length: u32, to: u32) -> Result<(), PlaceError>;

    /// Writes an atomic's result to the oldest WQE's buffer.
    fn place_original(&mut self, original: u64) -> Result<(), PlaceError>;

    /// Buffers an early packet, whose payload is at offset `from`. Returns whether there was room.
    ///
    /// The packet must stay until [`Requester::position`] reaches `position`, or the requester
    /// fails.
    fn keep(&mut self, position: u64, packet: &Response, from: u32) -> bool;
}

/// Why a response was not consumed. The earlier WQEs that it acknowledges have still completed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deferred {
    /// Placing failed with [`PlaceError::Source`].
    Source,
    /// Placing failed with [`PlaceError::Later`].
    Later,
}

impl Requester {
    /// Returns the position of `psn`, if that packet has been sent and is not before `acked`.
    #[inline]
    fn outstanding(&self, psn: Psn) -> Option<u64> {
        let acked = self.acked.position;
        let position = acked.wrapping_add(psn.since(self.psn_at(acked)).into());
        (self.state == State::Running && position < self.sent_end).then_some(position)
    }

    /// Tells whether `ack` is a fatal NAK for a PSN of the oldest READ whose data is already
    /// placed.
    ///
    /// A responder that cannot finish a READ may NAK the request's PSN, or a PSN that it is
    /// resending.
    #[cold]
    fn is_nak_of_partial_read(&self, queue: &mut impl SendQueue, ack: &Ack) -> bool {
        let is_read = |request: Request| request.operation() == Some(Operation::Read);
        self.state == State::Running
            && matches!(ack.syndrome, Syndrome::Nak(nak) if nak != Nak::Sequence)
            && (1..=self.acked.packet).contains(&self.psn_at(self.acked.position).since(ack.psn))
            && queue
                .request(self.acked.index)
                .is_some_and(|it| it.is_ok_and(is_read))
    }

    /// Handles an ACK or a NAK, and completes the WQEs that it acknowledges.
    pub fn handle_ack(&mut self, queue: &mut impl SendQueue, ack: &Ack) {
        let (position, acked) = (self.outstanding(ack.psn), self.acked.position);
        let Some(position) =
            position.or_else(|| self.is_nak_of_partial_read(queue, ack).then_some(acked))
        else {
            return queue.count(Event::UnexpectedAck, 1);
        };
        let status = match ack.syndrome {
            Syndrome::Nak(Nak::InvalidRequest) => Status::RemoteInvalidRequest,
            Syndrome::Nak(Nak::RemoteAccess) => Status::RemoteAccess,
            Syndrome::Nak(Nak::RemoteOperation) => Status::RemoteOperation,
            syndrome => return self.handle_nonfatal_ack(queue, syndrome, position),
        };
        // Remember the NAK: it can overtake responses, and a failed responder does not repeat it.
        self.fatal_nak = Some((position, status));
        self.advance_executed(queue, position);
        self.fail_on_fatal_nak(queue);
        self.look_for_hole(queue);
    }

    /// Handles an ACK, or a NAK that is not fatal, of the packet at `position`.
    #[inline]
    fn handle_nonfatal_ack(
        &mut self,
        queue: &mut impl SendQueue,
        syndrome: Syndrome,
        position: u64,
    ) {
        let executed = position.wrapping_add((syndrome == Syndrome::Ack).into());
        let is_progress = executed > self.executed;
        let is_old = executed < self.executed;
        self.advance_executed(queue, executed);
        self.look_for_hole(queue);
        if self.state != State::Running {
            return;
        }
        // While a probe is due, a NAK without progress answers an earlier transmission. Ignore it.
        let is_waiting = self.probe == Probe::Due && !is_progress;
        match syndrome {
            Syndrome::Ack if is_progress => {}
            Syndrome::Rnr(wait) if !is_old && !is_waiting => self.handle_rnr_nak(queue, wait),
            Syndrome::Nak(_) if !is_old && !is_waiting => self.handle_sequence_nak(queue),
            _ => queue.count(Event::UnexpectedAck, 1),
        }
    }

    /// Fails the requester for the recorded fatal NAK, once the WQE that it names is the oldest.
    #[cold]
    fn fail_on_fatal_nak(&mut self, queue: &mut impl SendQueue) {
        self.fatal_nak = (self.fatal_nak).filter(|(position, _)| *position >= self.acked.position);
        let Some((position, status)) = self.fatal_nak.filter(|_| self.state == State::Running)
        else {
            return;
        };
        let distance = position.wrapping_sub(self.acked.position) as u32;
        let packet = self.acked.packet.wrapping_add(distance);
        if (self.oldest(queue)).is_some_and(|it| packet < it.psn_count(self.config.mtu)) {
            self.state = State::Failed(status);
        }
    }

    /// Handles response packets. Only they can complete a READ, an atomic or a FLUSH.
    pub fn handle_response(
        &mut self,
        sink: &mut impl ResponseSink,
        response: &Response,
    ) -> Result<(), Deferred> {
        let total = response.packet_count();
        let old = match self.psn_at(self.acked.position).since(response.psn) {
            old if old < total => old,
            _ => 0,
        };
        let from = response.mtu.span(old);
        let response = match old {
            0 => *response,
            _ => response.slice(old, total),
        };

        let Some(position) = self.outstanding(response.psn) else {
            sink.count(Event::UnexpectedAck, total);
            return Ok(());
        };
        if position != self.acked.position {
            self.advance_executed(sink, position);
        }
        if self.state != State::Running {
            return Ok(());
        }
        self.track_peer_copies(sink, &response);
        if position != self.acked.position {
            self.keep(sink, &response, position);
        } else if let Some(request) = self.oldest(sink) {
            match self.place(sink, &request, &response, from)? {
                Status::Success => self.take_response(sink, &request, response.packet_count()),
                status => self.state = State::Failed(status),
            }
        }
        if old != 0 {
            sink.count(Event::UnexpectedAck, old);
        }
        Ok(())
    }

    /// Has the driver buffer the early response packets at `position`, unless they are outdated.
    #[cold]
    fn keep(&mut self, sink: &mut impl ResponseSink, response: &Response, position: u64) {
        let end = (self.next.position).min(position.wrapping_add(response.packet_count().into()));
        let mut kept = 0;
        let current = position..end.min(self.outdated_from(sink));
        for (position, (from, packet)) in current.zip(response.packets()) {
            if !sink.is_kept(position) && sink.keep(position, &packet, from) {
                kept = u32::wrapping_add(kept, 1);
            }
        }
        if let unexpected @ 1.. = response.packet_count().wrapping_sub(kept) {
            sink.count(Event::UnexpectedAck, unexpected);
        }
        self.advance_executed(sink, end);
        self.look_for_hole(sink);
    }

    /// Validates the expected response to `request`, and places its payload from offset `from`.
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
        // `first` is not checked: responders differ in the opcode with which they resume a READ.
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
        // A response ends where its part of the READ does, or sooner if it only fills a hole.
        let position = self.acked.position;
        let part = self.read_cuts.rest_of_part(position, mtu.packets(left));
        let ends_well = match response.last {
            true => packets == part || (packets < part && self.was_retransmitted(position)),
            false => packets < part,
        };
        if !ends_well {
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

    /// Advances `acked` over `packets` response packets that have been placed.
    #[inline]
    fn take_response(&mut self, queue: &mut impl SendQueue, request: &Request, packets: u32) {
        let ended = self.advance_acked(queue, request, packets);
        let answered = self
            .read_cuts
            .remove_through(self.acked.position)
            .wrapping_add(ended.into());
        self.responses_due = self.responses_due.saturating_sub(answered);
        if self.executed > self.acked.position {
            self.retire(queue);
        } else {
            self.note_executed(queue, self.acked.position);
        }
        self.note_progress(queue);
        if self.fatal_nak.is_some() {
            self.fail_on_fatal_nak(queue);
        }
    }

    /// Records that every packet before `position` was executed, and completes the WQEs that it
    /// can.
    #[inline]
    fn advance_executed(&mut self, queue: &mut impl SendQueue, position: u64) {
        if position <= self.executed {
            return;
        }
        self.note_executed(queue, position);
        if self.retire(queue) {
            self.note_progress(queue);
        } else {
            self.note_answer(queue);
            self.review_repairs(queue);
        }
    }

    #[inline(always)]
    fn note_executed(&mut self, queue: &mut impl SendQueue, position: u64) {
        let from = core::mem::replace(&mut self.executed, position);
        if self.path == Path::Network {
            self.flow.delivered(from, position, || queue.now());
            self.detect_peer_keeps();
        }
    }

    /// Returns the oldest WQE, which has been sent.
    #[inline(always)]
    fn oldest(&mut self, queue: &mut impl SendQueue) -> Option<Request> {
        let request = queue.request(self.acked.index).and_then(Result::ok);
        if request.is_none() {
            // The WQE was valid when it was sent, so the queue has broken its contract.
            self.state = State::Failed(Status::LocalQpOperation);
        }
        request
    }

    /// Advances `acked` towards `executed`, up to a missing response. Returns whether it moved.
    #[inline]
    pub(super) fn retire(&mut self, queue: &mut impl SendQueue) -> bool {
        let from = self.acked.position;
        while self.acked.position < self.executed && self.state == State::Running {
            let Some(request) = self.oldest(queue) else {
                break;
            };
            if request.operation().is_none_or(|it| it.has_response()) {
                break;
            }
            let executed = self.executed.wrapping_sub(self.acked.position);
            self.advance_acked(queue, &request, executed as u32);
        }
        self.acked.position != from
    }

    /// Advances `acked` by up to `most` packets of the oldest WQE. Returns whether the WQE
    /// completed.
    #[inline(always)]
    fn advance_acked(&mut self, queue: &mut impl SendQueue, request: &Request, most: u32) -> bool {
        let mtu = self.config.mtu;
        let rest = request.psn_count(mtu).saturating_sub(self.acked.packet);
        let (packets, ends) = (most.min(rest), most >= rest);
        if self.config.service == Service::Rc {
            let left = request
                .payload()
                .saturating_sub(mtu.span(self.acked.packet));
            queue.delivered(left.min(mtu.span(packets)));
        }
        self.acked.advance(packets, ends);
        if ends {
            queue.complete(Status::Success);
            self.retire_local(queue);
        }
        ends
    }

    /// Completes the executed local WQEs that have become the oldest.
    #[inline(always)]
    pub(super) fn retire_local(&mut self, queue: &mut impl SendQueue) {
        while self.acked.index != self.first_unstarted
            && matches!(queue.request(self.acked.index), Some(Ok(it)) if it.verb == Verb::Local)
        {
            self.acked.advance(0, true);
            queue.complete(Status::Success);
        }
        self.fail_if_at_fault();
    }

    /// Resets the timer and the retry counts and reviews retransmissions, after `acked` has
    /// advanced.
    #[inline]
    fn note_progress(&mut self, queue: &mut impl SendQueue) {
        self.note_answer(queue);
        self.rnr_retries_left = self.config.rnr_retry;
        self.retry_charged = false;
        self.review_repairs(queue);
    }
}
