// SPDX-License-Identifier: GPL-2.0

//! How long the requester waits for a peer that does not answer.
//!
//! A dead peer must fail the QP after `retry_cnt` + 1 time-outs. But with enough QPs on a slow
//! link, retries at a fixed rate overload it, and some QPs lose them all.
//!
//! So the path's retransmission time-out doubles with each retry, as TCP's does, and the QP waits
//! that long if it exceeds `timeout`. On a short path, with a usual `timeout`, it does not.
//!
//! A QP whose answers have stopped cannot tell congestion from a dead peer. Its neighbours can,
//! since some are answered after a long silence. So a device also remembers the longest recent
//! silence that ended in an answer, and its QPs let their time-outs double until they are twice as
//! long as that. Without this, they fail behind a queue that takes longer to drain than they wait.
//!
//! That memory is one time, [`SendQueue::congested_until`]. What remains of it gives the silence,
//! which therefore fades by itself.

use super::{
    Requester,
    SendQueue, //
};

/// The retransmission time-out of a path that has not been timed.
const INITIAL_RTO_NS: u64 = 16_000_000;

/// A time-out may take up to this many times `timeout`. `srp_compute_rq_tmo` allows for as much.
const MAX_STRETCH: u64 = 4;

/// A silence fades in this many times its own length.
const FADE: u64 = 8;

/// A longer silence counts as this long, which bounds how long it is remembered.
const MAX_SILENCE_NS: u64 = 2_000_000_000;

/// The most times that congestion doubles a QP's `timeout`.
const MAX_DOUBLINGS: u8 = 3;

/// A series of probes and time-outs without any answer.
#[derive(Clone, Copy, Debug)]
pub(super) struct Backoff {
    pub(super) since: u64,
    /// How many probes and time-outs there have been.
    pub(super) attempts: u8,
}

impl Requester {
    pub(super) fn retries_used(&self) -> u8 {
        self.config.retry_count.saturating_sub(self.retries_left)
    }

    /// Learns from an answer that has ended `backoff`.
    #[cold]
    pub(super) fn note_late_answer(&mut self, queue: &mut impl SendQueue, backoff: Backoff) {
        let now = queue.now();
        let silence = now.saturating_sub(backoff.since);
        let timeout = self.config.timeout.nanoseconds().unwrap_or(0);

        // The answer may be to the original packet, so the RTT may be as long as the whole silence.
        // After probes alone a loss is likelier, so the estimate then only doubles.
        let most = match self.flow.round_trip.rto_ns() {
            0 => timeout << MAX_DOUBLINGS,
            rto if silence >= timeout => (timeout << MAX_DOUBLINGS).max(rto << 1),
            rto => rto << 1,
        };
        self.flow.round_trip.set_upper_bound(silence.min(most));

        // One time-out is usual after the first loss on a link.
        let until = now.saturating_add(silence.min(MAX_SILENCE_NS).wrapping_mul(FADE));
        if self.retries_used() > 1 && until > queue.congested_until() {
            queue.set_congested_until(until);
        }
    }

    /// Returns how long to wait for the answer to a retry.
    #[cold]
    pub(super) fn retry_timeout(&self, queue: &impl SendQueue, now: u64, timeout: u64) -> u64 {
        let retries = self.retries_used();
        let rto = match self.flow.round_trip.rto_ns() {
            _ if !self.has_window() => 0,
            0 => INITIAL_RTO_NS,
            rto => rto,
        };
        let for_path = (rto << retries).min(timeout.wrapping_mul(MAX_STRETCH));
        let silence = queue.congested_until().saturating_sub(now) / FADE;
        let doubled = timeout << retries.min(MAX_DOUBLINGS);
        for_path.max(silence << 1).min(doubled).max(timeout)
    }
}
