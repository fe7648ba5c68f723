// SPDX-License-Identifier: GPL-2.0

//! Sorting request packets by PSN: expected, early or duplicate.

use super::{
    execute::ExecuteError,
    Outcome,
    Resource,
    Responder,
    Sink,
    MAX_EARLY, //
};
use crate::{
    Burst,
    Event,
    Operation,
    Psn,
    Service, //
};
use core::ops::DerefMut;

/// For how many PSNs after a duplicate request responses are copied. See [`super::PayloadSource`].
const COPIED_PACKETS: u64 = 1 << 16;

impl<S: DerefMut<Target = [Resource]>> Responder<S> {
    /// Handles a burst of this QP's service, with exactly the effect of its packets one at a time.
    ///
    /// On UD, the sink's payload begins with the GRH, of [`super::GRH_LEN`] bytes.
    pub fn receive(&mut self, sink: &mut impl Sink, burst: &Burst) -> Outcome {
        let mut outcome = Outcome::default();
        let total = burst.packet_count();
        let mut done = 0;
        // Packets with the same outcome are handled together. After a fatal error they are retried
        // one at a time, to find the PSN to NAK.
        let mut most = total;

        while done < total && self.is_running() {
            if self.config.service != Service::Rc && burst.first && done == 0 {
                // UC and UD accept a first packet with any PSN. An unfinished WQE is reused.
                (self.config.psn, self.message) = (burst.psn, None);
            }
            let part;
            let piece = match self.piece_len(burst, done).min(most) {
                count if done == 0 && count >= total && burst.last => burst,
                count => {
                    part = burst.slice(done, count);
                    &part
                }
            };
            let mut packets = piece.packet_count();
            let ahead = piece.psn.since(self.config.psn);
            if self.config.service != Service::Rc {
                if ahead != 0 || (self.message.is_none() && !piece.first) {
                    sink.count(Event::OutOfSequence, packets);
                    self.message = None;
                    done = done.wrapping_add(packets);
                    continue;
                }
            } else if ahead != 0 {
                self.out_of_order(sink, piece, ahead, burst.mtu.span(done));
                done = done.wrapping_add(packets);
                continue;
            }

            match self.execute(sink, piece, burst.mtu.span(done)) {
                Ok(()) => {}
                Err(ExecuteError::Rnr) => {
                    packets = 1;
                    sink.count(Event::OutOfBuffer, 1);
                    match self.config.service {
                        Service::Rc => {
                            self.pending_ack.rnr(self.config.min_rnr_timer);
                            self.keeps_early = false;
                        }
                        _ => self.message = None,
                    }
                }
                Err(ExecuteError::Later) => {
                    outcome.stalled = Some(done);
                    break;
                }
                Err(ExecuteError::Source) => {
                    outcome.source_fault = true;
                    break;
                }
                Err(ExecuteError::Fatal { .. }) if packets > 1 => {
                    most = 1;
                    continue;
                }
                Err(ExecuteError::Fatal {
                    error,
                    uses_receive,
                }) => outcome.event = self.reject(sink, piece.operation, error, uses_receive),
            }
            done = done.wrapping_add(packets);
        }

        outcome.first_request = done != 0 && !self.established;
        self.established |= outcome.first_request;
        outcome
    }

    /// Returns how many packets from packet `start` on would be all duplicate, all early or all in
    /// order.
    #[inline]
    fn piece_len(&self, burst: &Burst, start: u32) -> u32 {
        let psn = burst.psn.plus(start);
        let rest = burst.packet_count().wrapping_sub(start);
        // Split off a last packet that consumes a receive WQE for a WRITE or invalidates an rkey,
        // because it can fail or stall when the others do not.
        let last_differs = match burst.operation {
            Operation::Write => burst.immediate.is_some(),
            _ => burst.invalidate.is_some(),
        };
        match psn.since(self.config.psn) {
            0 if last_differs && burst.last => rest.wrapping_sub(1).max(1),
            0 => rest,
            ahead @ ..Psn::HALF => Psn::HALF.wrapping_sub(ahead),
            _ => self.config.psn.since(psn),
        }
    }

    /// Handles early or duplicate RC packets, whose payload is at `offset` in the sink.
    ///
    /// `ahead` is their distance from the expected PSN, modulo 2^24.
    fn out_of_order(&mut self, sink: &mut impl Sink, piece: &Burst, ahead: u32, offset: u32) {
        if ahead < Psn::HALF {
            let (most, mut kept) = (if self.keeps_early { MAX_EARLY } else { 0 }, 0u32);
            for (ahead, (from, packet)) in (ahead..most).zip(piece.packets()) {
                // Force an ACK when a kept SEND or WRITE packet is executed, so that the requester
                // learns how far its retransmission has advanced the expected PSN.
                let ack_request = packet.ack_request || !packet.operation.has_response();
                let packet = Burst {
                    ack_request,
                    ..packet
                };
                let position = self.executed.wrapping_add(ahead.into());
                let is_kept = sink.keep(position, &packet, offset.wrapping_add(from));
                kept = kept.wrapping_add(is_kept.into());
            }
            let dropped = piece.packet_count().wrapping_sub(kept);
            for (event, packets) in [(Event::Kept, kept), (Event::OutOfSequence, dropped)] {
                if packets != 0 {
                    sink.count(event, packets);
                }
            }
            let reach = ahead.wrapping_add(piece.psn_count(self.config.mtu));
            return self.pending_ack.out_of_sequence(reach);
        }
        sink.count(Event::DuplicateRequest, piece.packet_count());
        if piece.operation.has_response() {
            if self.config.rights.allow(piece.operation) {
                self.resources.replay(piece, self.config.mtu);
                if self.peer_has_window {
                    self.resources.copy_until = self.executed.wrapping_add(COPIED_PACKETS);
                }
            }
            return;
        }
        // ACK the latest PSN, unless a READ, an atomic or a FLUSH came after the duplicate.
        let psn = piece.end().minus(1);
        let executed_since = self.config.psn.since(psn);
        match self.last_response {
            Some(it) if it.since(psn) < executed_since => {
                self.pending_ack.acknowledge_duplicate(psn);
                self.replace_ack_of_duplicate(psn);
            }
            _ => self.pending_ack.owe_ack(),
        }
    }

    /// Replaces the ACK of a duplicate with a response packet later than `after`, if rxe needs
    /// that.
    ///
    /// rxe mistakes an old ACK that arrives within a READ's response for the end of that response,
    /// and completes the READ with partial data at the next packet. A response acknowledges the
    /// duplicate just as well, and every requester drops an old response.
    #[cold]
    pub(super) fn replace_ack_of_duplicate(&mut self, after: Psn) {
        let Some(duplicate) = self
            .pending_ack
            .duplicate()
            .filter(|_| self.config.rights.read)
        else {
            return;
        };
        let latest = self.config.psn.minus(1);
        let later_psns = latest.since(duplicate).min(latest.since(after));
        let position = self.executed.saturating_sub(later_psns.into());
        self.resources.replay_first_packet(position);
    }
}
