// SPDX-License-Identifier: GPL-2.0

//! The table from which a process learns every counter's name and unit.

use crate::{
    base::{
        abi,
        is_per_qp,
        NAMES_AND_UNITS, //
    },
    qp::bucket_limit_ns, //
};
use kernel::{
    fmt::Arguments,
    prelude::*,
    str::CString,
    sync::Arc, //
};
use support::mm::shared::SharedMemory;

pub(crate) struct Catalogue {
    pub(crate) memory: Arc<SharedMemory>,
    pub(crate) entries: u32,
}

fn describe() -> Result<KVVec<abi::rox_counter_desc>> {
    let mut entries = KVVec::new();
    let mut add = |scope: u32, counter: u32, unit: u32, name: Arguments<'_>| -> Result {
        let mut entry = abi::rox_counter_desc {
            counter: counter.try_into()?,
            scope: scope.try_into()?,
            unit: unit.try_into()?,
            reserved: 0,
            name: [0; _],
        };
        let name = CString::try_from_fmt(name)?;
        let name = name.to_bytes_with_nul();
        let room = entry.name.get_mut(..name.len()).ok_or(ENAMETOOLONG)?;
        room.copy_from_slice(name);
        Ok(entries.push(entry, GFP_KERNEL)?)
    };

    for scope in [abi::ROX_SCOPE_PORT, abi::ROX_SCOPE_QP] {
        for (counter, (name, unit)) in (0..).zip(NAMES_AND_UNITS) {
            if scope == abi::ROX_SCOPE_PORT || is_per_qp(counter as usize) {
                add(scope, counter, *unit, fmt!("{}", *name))?;
            }
        }
    }
    let (qp, messages) = (abi::ROX_SCOPE_QP, abi::ROX_UNIT_MESSAGES);
    let (window, round_trip) = (abi::ROX_GAUGE_WINDOW_BYTES, abi::ROX_GAUGE_ROUND_TRIP_NS);
    add(qp, window, abi::ROX_UNIT_BYTES, fmt!("window_bytes"))?;
    add(
        qp,
        round_trip,
        abi::ROX_UNIT_NANOSECONDS,
        fmt!("round_trip_ns"),
    )?;
    let (requests, sum) = (abi::ROX_LATENCY_REQUESTS, abi::ROX_LATENCY_SUM_NS);
    add(qp, requests, messages, fmt!("latency_requests"))?;
    add(qp, sum, abi::ROX_UNIT_NANOSECONDS, fmt!("latency_sum_ns"))?;
    for (counter, bucket) in (abi::ROX_LATENCY_FIRST_BUCKET..).zip(0..abi::ROX_LATENCY_BUCKETS) {
        match bucket_limit_ns(bucket) {
            Some(limit) => add(qp, counter, messages, fmt!("latency_below_{limit}ns"))?,
            None => add(qp, counter, messages, fmt!("latency_longer"))?,
        }
    }
    for (counter, kind) in (abi::ROX_LATENCY_SENDS..).zip(["sends", "writes", "reads", "atomics"]) {
        add(qp, counter, messages, fmt!("latency_{kind}"))?;
    }
    Ok(entries)
}

impl Catalogue {
    pub(crate) fn new() -> Result<Self> {
        const SIZE: usize = size_of::<abi::rox_counter_desc>();

        let entries = describe()?;
        let memory = SharedMemory::new(size_of_val(&*entries))?;
        for (offset, entry) in (0..).step_by(SIZE).zip(&entries) {
            memory.write(offset, entry)?;
        }
        Ok(Self {
            memory,
            entries: entries.len().try_into()?,
        })
    }
}
