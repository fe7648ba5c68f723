// SPDX-License-Identifier: GPL-2.0

//! `rox top`.

mod activity;
mod screen;
mod terminal;

use super::filter::Filter;
use crate::{device::Device, meter::Meters, name::Name, output::Output, parse, repeat::Repeat};
use activity::{Order, SortKey, Watcher, COLUMNS};
use anyhow::Result;
use std::io::{stdin, stdout, IsTerminal};

/// Watch QPs, with their processes, peers, rates, retransmissions and latency
///
/// Rates and latency are those of the last interval. Latency is the time from a send request's
/// doorbell to its completion. Without CAP_NET_ADMIN, it shows only your own QPs.
///
/// Up and Down choose a QP, and Enter shows its counters. Left and Right choose what to sort by,
/// r reverses the order, i hides idle QPs, Space pauses and q quits.
///
/// With --count or --format, or without a terminal, it prints a report at each interval instead.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  rox top
  rox top rox0 --sort retransmits
  rox top --pid 1234 --count 1 --json")]
pub struct Top {
    /// The devices [default: all]
    #[arg(value_name = "DEVICE")]
    devices: Vec<Name>,

    #[command(flatten)]
    filter: Filter,

    /// What to sort by
    #[arg(short, long, value_name = "KEY", default_value = "rate")]
    #[arg(value_parser = parse::word::<SortKey>())]
    sort: SortKey,

    /// Reverse the order
    #[arg(short, long)]
    reverse: bool,

    /// Leave out QPs that neither sent nor received in the interval
    #[arg(short, long)]
    active: bool,

    /// Do not measure latency, which costs each QP a few percent
    #[arg(long)]
    no_latency: bool,

    #[command(flatten)]
    repeat: Repeat,

    #[command(flatten)]
    output: Output,
}

impl Top {
    pub fn run(self) -> Result<()> {
        self.filter.require_ports(&Device::select(&self.devices)?)?;
        let mut watcher = Watcher::new(Meters::new(&self.devices)?, self.filter, !self.no_latency);
        let first = watcher.sample()?;
        let order = Order {
            key: self.sort,
            is_reversed: self.reverse,
            hides_idle: self.active,
        };

        let wants_reports = self.repeat.count.is_some() || self.output.chosen().is_some();
        if !wants_reports && stdin().is_terminal() && stdout().is_terminal() {
            let screen = screen::Screen::new(first, order, self.repeat.interval());
            return terminal::run(watcher, screen);
        }
        let mut printer = self.output.printer();
        self.repeat.after_each_interval(|| {
            let mut rows = watcher.sample()?;
            rows.retain(|it| order.shows(it));
            order.sort(&mut rows);
            printer.print("qps", COLUMNS, &rows)
        })
    }
}
