// SPDX-License-Identifier: GPL-2.0

//! Doorbell moderation: deciding whether the send half runs at once or a moment later.
//!
//! Running at once gives the least latency. But the send queue is then empty whenever the process
//! posts, so one that streams pays a system call, a packet and an ACK for every WQE. A short delay
//! lets it post many. Nothing tells the two kinds of process apart, so now and then the moderator
//! tries the delay, and keeps it for as long as it makes each WQE cheaper.

/// A delay is as long as this many requests took without one, to repay the cost of its timer.
const DELAY_IN_REQUESTS: u64 = 4;

/// The longest delay.
const MAX_DELAY_NS: u64 = 50_000;

/// How many doorbells are answered at once before a trial. That doubles with each that fails.
const FIRST_TRIAL: u32 = 32;
const RAREST_TRIAL: u32 = 4096;

/// How many doorbells before a trial are timed, to learn the cost without a delay.
const SAMPLE: u32 = 8;

/// After this many delays in a row, the cost without them is measured again.
const LONGEST_STREAK: u32 = 256;

/// A time, and how many requests had been taken by then.
#[derive(Clone, Copy, Default)]
struct Mark {
    ns: u64,
    requests: u32,
}

impl Mark {
    /// Returns how many requests there have been since `earlier`, and the time for each.
    fn since(self, earlier: Self) -> (u32, u64) {
        let requests = self.requests.wrapping_sub(earlier.requests);
        let elapsed = self.ns.saturating_sub(earlier.ns);
        (requests, elapsed.checked_div(requests.into()).unwrap_or(0))
    }
}

pub(super) struct DoorbellModerator {
    /// Doorbells until the next trial, or during one, until it ends in any case.
    left: u32,
    interval: u32,
    mark: Mark,
    /// During a trial, the time for each request without the delay.
    cost_ns: Option<u64>,
}

impl DoorbellModerator {
    pub(super) fn new() -> Self {
        Self {
            left: FIRST_TRIAL,
            interval: FIRST_TRIAL,
            mark: Mark::default(),
            cost_ns: None,
        }
    }

    /// Takes a doorbell that follows so many `requests`, and returns when to answer, if not now.
    #[inline]
    pub(super) fn ring(&mut self, requests: u32, clock: impl FnOnce() -> u64) -> Option<u64> {
        self.left = self.left.saturating_sub(1);
        if self.cost_ns.is_none() && self.left != SAMPLE && self.left != 0 {
            return None;
        }
        let now = Mark {
            ns: clock(),
            requests,
        };
        let (gathered, cost_ns) = now.since(core::mem::replace(&mut self.mark, now));
        match self.cost_ns {
            None if self.left == SAMPLE => {}
            None => (self.cost_ns, self.left) = (Some(cost_ns), LONGEST_STREAK),
            Some(_) if self.left == 0 => (self.cost_ns, self.left) = (None, SAMPLE + 1),
            Some(before) if gathered > 1 && cost_ns < before => self.interval = FIRST_TRIAL / 2,
            Some(_) => {
                self.interval = self.interval.saturating_mul(2).min(RAREST_TRIAL);
                (self.cost_ns, self.left) = (None, self.interval);
            }
        }
        let delay_ns = self.cost_ns?.saturating_mul(DELAY_IN_REQUESTS);
        Some(now.ns.saturating_add(delay_ns.min(MAX_DELAY_NS)))
    }
}

#[cfg(CONFIG_RDMA_ROX_KUNIT_TEST)]
#[kernel::macros::kunit_tests(rox_doorbell)]
mod tests {
    use super::*;

    /// Returns how many of 10,000 doorbells are delayed, and how many requests they bring.
    ///
    /// A run takes 100 µs. The process posts up to `depth` requests, one a microsecond, and waits.
    #[expect(clippy::arithmetic_side_effects)]
    fn simulate(depth: u64) -> (u32, u32) {
        let mut moderator = DoorbellModerator::new();
        let (mut now, mut requests, mut delayed) = (0, 0, 0);
        for _ in 0..10_000 {
            let delay = moderator.ring(requests, || now).map(|answer| answer - now);
            assert!(delay.unwrap_or(0) <= MAX_DELAY_NS);
            delayed += u32::from(delay.is_some());
            requests += delay.map_or(1, |delay| depth.min(delay / 1000)) as u32;
            now += delay.unwrap_or(0) + 100_000;
        }
        (delayed, requests)
    }

    #[test]
    fn a_process_that_waits_is_seldom_delayed() {
        assert_eq!(simulate(1), (8, 10_000));
    }

    #[test]
    fn a_process_that_streams_is_nearly_always_delayed() {
        let (delayed, requests) = simulate(128);
        assert!(delayed > 9_500 && requests > 475_000);
    }
}
