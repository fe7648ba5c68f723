// SPDX-License-Identifier: GPL-2.0

//! Waiting for answers and for receives, and sending again.

use super::{
    Requester,
    SendQueue,
    State, //
};
use crate::{
    Event,
    RnrTimer,
    Status, //
};

/// The `rnr_retry` that never runs out.
const RNR_RETRY_FOR_EVER: u8 = 7;

/// How far unacknowledged packets have got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Egress {
    /// They have left this host, or it has no way to send them.
    #[default]
    Gone,
    /// Some still wait in one of its queues.
    Queued,
    /// A queue of this host had no room for some, and is busy sending others.
    Congested,
}

/// When the timer needs the next run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Wake {
    /// It needs none. A run that comes anyway is harmless.
    Never,
    /// At once: it has expired, and there is something to send again or to flush.
    Now,
    /// At this time, or soon after.
    At(u64),
}

/// The one timer. Only [`Requester::poll_timer`] reads the clock, so it is what sets deadlines.
#[derive(Clone, Copy, Debug)]
pub(super) enum Timer {
    Stopped,
    /// An acknowledgment is due by then.
    Ack(u64),
    /// An RNR wait is about to start.
    RnrStart(RnrTimer),
    /// Nothing may be sent until then.
    Rnr(u64),
}

impl Requester {
    /// Sends everything again from the oldest unacknowledged packet.
    fn go_back(&mut self, timer: Timer) {
        self.next = self.acked;
        self.asked = self.acked.psn;
        self.responses_due = 0;
        self.timer = timer;
    }

    /// Goes back at the cost of a retry, or fails if none is left.
    pub(super) fn retry(&mut self, queue: &mut impl SendQueue, cause: Event) {
        let Some(left) = self.retries_left.checked_sub(1) else {
            self.state = State::Failed(Status::RetryExceeded);
            return;
        };
        self.retries_left = left;
        queue.count(cause, 1);
        self.losses.lost();
        self.go_back(Timer::Stopped);
    }

    /// Obeys an RNR NAK.
    pub(super) fn wait_for_receive(&mut self, queue: &mut impl SendQueue, wait: RnrTimer) {
        if self.config.rnr_retry != RNR_RETRY_FOR_EVER {
            let Some(left) = self.rnr_retries_left.checked_sub(1) else {
                self.state = State::Failed(Status::RnrRetryExceeded);
                return;
            };
            self.rnr_retries_left = left;
        }
        // The peer is alive. Without this, rare losses would add up during a long wait.
        self.retries_left = self.config.retry_count;
        queue.count(Event::RnrNak, 1);
        self.probing = true;
        self.go_back(Timer::RnrStart(wait));
    }

    /// Starts the timer or handles its expiry. Call this at the end of every run.
    ///
    /// The timer runs during an RNR wait, and while an acknowledgment has been asked for and has
    /// not come. At any other time this reads no clock, but once to time a wait after a loss.
    #[inline]
    pub fn poll_timer(&mut self, queue: &mut impl SendQueue) -> Wake {
        if self.state != State::Running {
            return Wake::Never;
        }
        self.losses.end_wait(|| queue.now());
        match (self.timer, self.config.timeout.nanoseconds()) {
            (Timer::RnrStart(wait), _) => {
                let deadline = queue.now().saturating_add(wait.nanoseconds());
                self.timer = Timer::Rnr(deadline);
                Wake::At(deadline)
            }
            (Timer::Rnr(deadline), _) if queue.now() < deadline => Wake::At(deadline),
            (Timer::Rnr(_), _) => {
                self.timer = Timer::Stopped;
                Wake::Now
            }
            (_, Some(timeout)) if self.asked != self.acked.psn => self.await_ack(queue, timeout),
            _ => Wake::Never,
        }
    }

    /// Runs the timer for an acknowledgment.
    fn await_ack(&mut self, queue: &mut impl SendQueue, timeout: u64) -> Wake {
        let now = queue.now();
        if let Timer::Ack(deadline) = self.timer {
            if now < deadline {
                return self.probe(queue, now, deadline);
            }
            // A packet that has not left this host says nothing about the peer, and uses no retry.
            // Once it has left, what this host still holds or refuses is only a probe.
            match (queue.egress(), self.losses.has_left) {
                (Egress::Queued, false) => {}
                (Egress::Congested, false) => {
                    self.probing = true;
                    self.go_back(Timer::Stopped);
                    return Wake::Now;
                }
                _ => {
                    self.retry(queue, Event::AckTimeout);
                    return Wake::Now;
                }
            }
        }
        let deadline = now.saturating_add(timeout);
        self.timer = Timer::Ack(deadline);
        self.losses.begin_wait(now);
        self.probe(queue, now, deadline)
    }

    /// Sends the oldest packet again if a probe is due, and returns when the timer must next run.
    #[inline]
    fn probe(&mut self, queue: &mut impl SendQueue, now: u64, deadline: u64) -> Wake {
        if self.losses.probe_time().is_some_and(|due| due <= now) {
            self.losses.back_off(now);
            let egress = queue.egress();
            self.losses.has_left |= egress == Egress::Gone;
            // A refusal is told only once. Unless that draws a packet, the time-out would miss it.
            if egress != Egress::Queued {
                queue.count(Event::Probe, 1);
                self.probing = true;
                self.go_back(self.timer);
                return Wake::Now;
            }
        }
        Wake::At(
            self.losses
                .probe_time()
                .map_or(deadline, |due| due.min(deadline)),
        )
    }
}
