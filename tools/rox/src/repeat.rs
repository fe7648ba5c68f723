// SPDX-License-Identifier: GPL-2.0

//! Doing something at intervals.

use crate::parse;
use anyhow::Result;
use std::{
    thread,
    time::{Duration, Instant},
};

const INTERVALS: std::ops::RangeInclusive<Duration> =
    Duration::from_millis(1)..=Duration::from_secs(24 * 3600);

#[derive(clap::Args)]
#[group(skip)]
pub struct Repeat {
    /// The time between reports, such as 250ms [default: 1s]
    #[arg(short, long, value_name = "TIME", value_parser = parse::duration(INTERVALS))]
    interval: Option<Duration>,

    /// Stop after this many reports
    #[arg(short, long, value_name = "N", value_parser = parse::number::<u64>(1..=u64::MAX))]
    pub count: Option<u64>,
}

impl Repeat {
    pub fn is_given(&self) -> bool {
        self.interval.is_some() || self.count.is_some()
    }

    pub fn interval(&self) -> Duration {
        self.interval.unwrap_or(Duration::from_secs(1))
    }

    /// Calls `report` now, and then at each interval.
    pub fn starting_now(&self, report: impl FnMut() -> Result<()>) -> Result<()> {
        self.run(Instant::now(), report)
    }

    /// Calls `report` at the end of each interval.
    pub fn after_each_interval(&self, report: impl FnMut() -> Result<()>) -> Result<()> {
        self.run(Instant::now() + self.interval(), report)
    }

    fn run(&self, mut due: Instant, mut report: impl FnMut() -> Result<()>) -> Result<()> {
        for _ in 0..self.count.unwrap_or(u64::MAX) {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            report()?;
            due += self.interval();
            // Reports that were missed are not made up for.
            if due < Instant::now() {
                due = Instant::now() + self.interval();
            }
        }
        Ok(())
    }
}
