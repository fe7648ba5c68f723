// SPDX-License-Identifier: GPL-2.0

//! Counters, histograms and the core clock.

mod bound;
mod catalogue;
mod clock;
mod clock_page;
mod counters;
mod items;
mod latency;
mod meter;
mod sets;
mod totals;
mod wall_clock;

pub(crate) use self::{
    bound::{
        BoundHandle,
        BoundSet, //
    },
    catalogue::Catalogue,
    clock::{
        ClockSettings,
        CoreClock, //
    },
    clock_page::ClockPage,
    counters::{
        Counter,
        COUNTERS,
        COUNTER_NAMES, //
    },
    items::Items,
    latency::{
        Histogram,
        Timing,
        Watchers, //
    },
    meter::{
        Meter,
        QpCounters, //
    },
    sets::{
        CounterSet,
        Link,
        Pool, //
    },
    totals::PortTotals,
    wall_clock::WallClock,
};
