// SPDX-License-Identifier: GPL-2.0

//! Counters and the core clock.

mod clock;
mod clock_page;
mod counters;
mod items;
mod sets;

pub(crate) use self::{
    clock::{
        ClockSettings,
        CoreClock, //
    },
    clock_page::ClockPage,
    counters::{
        counter_table,
        Counter,
        COUNTERS,
        COUNTER_NAMES, //
    },
    items::Items,
    sets::{
        CounterSet,
        Link,
        Pool, //
    },
};
