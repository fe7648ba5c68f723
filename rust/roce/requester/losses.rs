// SPDX-License-Identifier: GPL-2.0

//! Keeping up speed on a link that loses packets.
//!
//! All that follows a lost packet is sent again, so after a loss the window shrinks. And when the
//! last packet or its answer is lost, nothing shows it but the time-out, which is often thousands
//! of round trips. So until the window has grown back, the oldest packet is sent again early, as a
//! probe. That uses no retry, and leaves the time-out where it was.

/// The smallest window that losses lead to.
const MIN_WINDOW: u32 = 16;

/// By how much the window grows for each one that is acknowledged.
const GROWTH: u32 = 4;

/// A probe waits for this many round trips, and this much more.
const PROBE_ROUND_TRIPS: u64 = 3;
const PROBE_MARGIN_NS: u64 = 100_000;

#[derive(Clone, Copy, Debug)]
pub(super) struct Losses {
    window: u32,
    max_window: u32,
    /// The packets acknowledged since the window last grew.
    credit: u32,
    /// The mean wait for an answer, once one has been timed.
    round_trip_ns: Option<u64>,
    /// When the wait that is being timed began.
    waiting_since: Option<u64>,
    /// An answer has ended that wait.
    answered: bool,
    /// How long after that beginning the next probe is due.
    probe_after_ns: Option<u64>,
    /// A probe of this wait has found that the oldest packet has left this host.
    pub(super) has_left: bool,
}

impl Losses {
    pub(super) fn new(max_window: u32) -> Self {
        Self {
            window: max_window,
            max_window,
            credit: 0,
            round_trip_ns: None,
            waiting_since: None,
            answered: false,
            probe_after_ns: None,
            has_left: false,
        }
    }

    #[inline]
    pub(super) fn window(&self) -> u32 {
        self.window
    }

    #[inline]
    fn are_recent(&self) -> bool {
        self.window != self.max_window
    }

    pub(super) fn lost(&mut self) {
        self.window = (self.window / 2).max(MIN_WINDOW).min(self.max_window);
        self.credit = 0;
    }

    #[inline]
    pub(super) fn acknowledged(&mut self, packets: u32) {
        self.answered = true;
        if self.are_recent() {
            self.credit = self.credit.saturating_add(packets);
            if self.credit >= self.window {
                self.window = self.window.saturating_add(GROWTH).min(self.max_window);
                self.credit = 0;
            }
        }
    }

    /// Times the wait that an answer has ended, if that was being timed.
    #[inline]
    pub(super) fn end_wait(&mut self, clock: impl FnOnce() -> u64) {
        let answered = core::mem::take(&mut self.answered);
        if let Some(since) = self.waiting_since.take_if(|_| answered) {
            let sample = clock().saturating_sub(since);
            let mean = self.round_trip_ns.unwrap_or(sample);
            self.round_trip_ns = Some((mean.wrapping_sub(mean / 8)).saturating_add(sample / 8));
        }
    }

    #[inline]
    pub(super) fn begin_wait(&mut self, now: u64) {
        self.has_left = false;
        self.waiting_since = self.are_recent().then_some(now);
        let round_trips = |it: u64| it.saturating_mul(PROBE_ROUND_TRIPS);
        self.probe_after_ns =
            (self.round_trip_ns.map(round_trips)).map(|wait| wait.saturating_add(PROBE_MARGIN_NS));
    }

    /// Returns when the next probe of this wait is due, if any is.
    #[inline]
    pub(super) fn probe_time(&self) -> Option<u64> {
        Some(self.waiting_since?.saturating_add(self.probe_after_ns?))
    }

    /// Puts the next probe off until the wait has lasted twice as long as it has by `now`.
    pub(super) fn back_off(&mut self, now: u64) {
        let waited = self.waiting_since.map(|since| now.saturating_sub(since));
        self.probe_after_ns = waited.map(|waited| waited.saturating_mul(2));
    }
}
