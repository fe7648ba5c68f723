// SPDX-License-Identifier: GPL-2.0

//! Choosing the next burst to send, and recording that it was sent.

use super::{
    repair::Resend,
    timer::Timer,
    Cursor,
    Path,
    Probe,
    Request,
    Requester,
    SendQueue,
    State,
    Transmit,
    Verb,
    ACK_INTERVAL, //
};
use crate::{
    Burst,
    Psn,
    Service, //
};

/// How many congestion windows of packets can be unacknowledged while losses are being repaired.
const MAX_WINDOWS_AHEAD: u32 = 6;

impl Requester {
    /// Returns the next burst, of at most `limit` packets, if one may be sent now.
    ///
    /// Retransmissions precede new packets. The burst is offered again until [`Requester::sent`] or
    /// [`Requester::fault`] is called. Finding a malformed WQE may fail the requester.
    #[inline(always)]
    pub fn peek(&mut self, queue: &mut impl SendQueue, limit: u32) -> Option<Transmit> {
        self.local_due = false;
        if self.state != State::Running
            || matches!(self.timer, Timer::RnrStart(_) | Timer::Rnr(_))
            || self.probe == Probe::Sent
            || limit == 0
        {
            return None;
        }
        if self.repair.is_pending() {
            match self.resend(queue, limit) {
                Resend::Now(transmit) => return Some(transmit),
                Resend::Later => return None,
                Resend::Nothing => {}
            }
        }
        let request = self.next_request(queue)?;
        let next = self.next;
        if request.fence && next.packet == 0 && self.responses_due != 0 {
            return None;
        }
        let outstanding = next.position.wrapping_sub(self.acked.position) as u32;
        // A NAK reveals only the first gap, so limit how far new packets run ahead of the repairs.
        let window = self.window();
        let most = (window.saturating_mul(MAX_WINDOWS_AHEAD)).min(self.config.window);
        let room = (window.saturating_sub(self.in_flight())).min(most.saturating_sub(outstanding));
        if !request.has_response() {
            return self.payload_burst(queue, &request, next, (u32::MAX, room), limit);
        }

        let rest = (request.psn_count(self.config.mtu)).saturating_sub(next.packet);
        let has_resource = self.responses_due < self.config.max_rd_atomic.max(1);
        if self.path == Path::Direct {
            let fits = room != 0 && rest <= Psn::HALF.wrapping_sub(outstanding);
            return self
                .rd_atomic_request(&request, next, rest)
                .filter(|_| fits && has_resource);
        }
        let part = self.read_part(rest);
        let may_send = has_resource
            && part <= room
            && (part == rest || !self.read_cuts.is_full())
            && self.pacer_admits(queue, part);
        if part < rest || (has_resource && !may_send) {
            self.flow.window.is_bursty |= part > self.quantum(rest).max(3);
            self.note_limited(part);
        }
        self.rd_atomic_request(&request, next, part)
            .filter(|_| may_send)
    }

    /// Builds a READ, atomic or FLUSH request for `packets` response packets from `cursor` on.
    #[inline(always)]
    pub(super) fn rd_atomic_request(
        &self,
        request: &Request,
        cursor: Cursor,
        packets: u32,
    ) -> Option<Transmit> {
        let psn = self.psn_at(cursor.position);
        let mut burst = request.rest(&self.config, psn, cursor.packet)?;
        let rest = burst.psn_count(burst.mtu);
        if packets < rest {
            burst.reth.length = burst.mtu.span(packets);
            // AckReq has no other use in a READ request, so a clear bit tells a rox responder that
            // more parts follow. A retransmission sets it if it lies in the last part.
            burst.ack_request = match cursor.position < self.next.position {
                true => self.read_cuts.rest_of_part(cursor.position, rest) == rest,
                false => false,
            };
        }
        Some(Transmit {
            index: cursor.index,
            offset: self.config.mtu.span(cursor.packet),
            burst,
        })
    }

    /// Builds a burst of a SEND or a WRITE at `cursor`, if the window and the pacer allow one.
    ///
    /// Its packets are limited by how many are `wanted`, by the window's `room` and by the driver's
    /// `limit`.
    #[inline]
    pub(super) fn payload_burst(
        &mut self,
        queue: &mut impl SendQueue,
        request: &Request,
        cursor: Cursor,
        (wanted, room): (u32, u32),
        limit: u32,
    ) -> Option<Transmit> {
        let rest = request.rest(&self.config, self.psn_at(cursor.position), cursor.packet)?;
        let to_ack = ACK_INTERVAL.wrapping_sub(cursor.packet % ACK_INTERVAL);
        let whole = to_ack.min(rest.packet_count()).min(wanted);
        let mut packets = match self.probe {
            Probe::None => whole.min(self.quantum(whole)),
            _ => 1,
        };
        // Avoid silly window syndrome: the ACK of a shortened burst opens the window by as little,
        // until every burst is one packet. So if an ACK is due, wait for room. With the whole
        // window free, the packets that asked for one were lost.
        let is_ack_due = self.answer_due_until > self.executed && room < self.window();
        if !is_ack_due {
            packets = packets.min(room.max(1));
        }
        let may_send =
            (packets <= room || !is_ack_due) && self.pacer_admits(queue, packets.min(limit));
        if packets < whole || !may_send {
            self.note_limited(packets);
        }
        may_send.then(|| Transmit {
            index: cursor.index,
            offset: self.config.mtu.span(cursor.packet),
            burst: Burst {
                ack_request: rest.ack_request && packets <= limit,
                ..rest.slice(0, packets.min(limit))
            },
        })
    }

    /// Returns the WQE at `next`, if it is valid, may start and has packets to send.
    #[inline(always)]
    fn next_request(&mut self, queue: &mut impl SendQueue) -> Option<Request> {
        let index = self.next.index;
        if self.fault.is_some()
            || (self.draining && index == self.first_unstarted && !self.local_stalled)
        {
            return None;
        }
        match queue.request(index)?.and_then(|it| it.check(&self.config)) {
            Err(status) => self.stop_at(index, status),
            Ok(request) if request.verb != Verb::Local => return Some(request),
            Ok(request) => self.local_due = !request.fence || index == self.acked.index,
        }
        None
    }

    /// Tells whether `transmit` still starts at the next new packet.
    #[inline]
    pub(super) fn is_next(&self, transmit: &Transmit) -> bool {
        transmit.burst.psn == self.psn_at(self.next.position)
    }

    /// Records that the burst from the last [`Requester::peek`], or a prefix of it, was sent.
    ///
    /// Call this also for a burst that was dropped for lack of a route or of memory: the timer then
    /// retransmits it until the retries run out. On UC and UD, a WQE completes when its last packet
    /// is recorded here.
    #[inline(always)]
    pub fn sent(&mut self, queue: &mut impl SendQueue, transmit: &Transmit) {
        let burst = &transmit.burst;
        let psns = burst.psn_count(self.config.mtu);
        let is_new = self.is_next(transmit);
        if self.state != State::Running || !(is_new || self.is_resend(transmit)) {
            return;
        }
        self.charge(psns);
        let end = match is_new {
            true => self.sent_new(transmit, psns),
            false => self.resent(queue, transmit),
        };
        if burst.ack_request || burst.operation.has_response() {
            self.answer_due_until = self.answer_due_until.max(end);
            if self.probe == Probe::Due {
                self.probe = Probe::Sent;
            }
        }
        if self.config.service != Service::Rc {
            self.executed = end;
            self.retire(queue);
        }
    }

    /// Records the first transmission of `psns` PSNs, and returns the position after them.
    #[inline(always)]
    fn sent_new(&mut self, transmit: &Transmit, psns: u32) -> u64 {
        let burst = &transmit.burst;
        if transmit.index == self.first_unstarted {
            self.first_unstarted = self.first_unstarted.wrapping_add(1);
        }
        let is_part = burst.operation.has_response() && !burst.ack_request;
        self.next.advance(psns, burst.last && !is_part);
        self.sent_end = self.next.position;
        if burst.operation.has_response() {
            self.responses_due = self.responses_due.wrapping_add(1);
            self.read_order.requested_until = self.sent_end;
        }
        if is_part {
            self.read_cuts.push(self.sent_end);
        }
        self.start_rtt_sample(burst, self.sent_end, false);
        self.sent_end
    }

    /// Starts an RTT sample for a burst that ends at position `end`, if it will be answered.
    #[inline]
    pub(super) fn start_rtt_sample(&mut self, burst: &Burst, end: u64, is_repair: bool) {
        if !self.has_window() {
            return;
        }
        if burst.operation.has_response() {
            let psns = burst.psn_count(self.config.mtu);
            self.flow
                .start_rtt_sample(end.wrapping_sub(psns.into()), is_repair);
        } else if burst.ack_request {
            self.flow.start_rtt_sample(end.wrapping_sub(1), is_repair);
        }
    }
}
