// SPDX-License-Identifier: GPL-2.0

//! The system's clocks, in nanoseconds.

use crate::bindings;

/// Reads `CLOCK_MONOTONIC`.
#[inline]
pub fn monotonic_ns() -> u64 {
    // SAFETY: Has no preconditions.
    unsafe { bindings::ktime_get() as u64 }
}

/// Reads `CLOCK_MONOTONIC_RAW`, outside any time namespace.
#[inline]
pub fn raw_ns() -> u64 {
    // SAFETY: Has no preconditions.
    unsafe { bindings::ktime_get_raw() as u64 }
}

/// Reads `CLOCK_REALTIME`.
#[inline]
pub fn real_ns() -> u64 {
    // SAFETY: This offset is one of the timekeeper's.
    unsafe { bindings::ktime_get_with_offset(bindings::TK_OFFS_REAL) as u64 }
}

/// Returns what the current task's time namespace adds to the monotonic clocks.
///
/// Taking a system call's [`Udata`](crate::udata::Udata) shows that the task has namespaces.
pub fn namespace_offset_ns(_call: &crate::udata::Udata<'_>) -> i64 {
    // SAFETY: A task that is in a system call has not yet left its namespaces.
    unsafe { bindings::timens_monotonic_offset() }
}

/// `CLOCK_MONOTONIC_RAW` and another clock, read at the same instant.
#[derive(Clone, Copy)]
pub struct Snapshot {
    /// `CLOCK_MONOTONIC_RAW`.
    pub raw_ns: u64,
    /// The other.
    pub ns: u64,
}

/// Neither may be called while timekeeping is suspended.
impl Snapshot {
    /// Reads `CLOCK_REALTIME`.
    pub fn real() -> Self {
        Self::of(kernel::bindings::CLOCK_REALTIME)
    }

    /// Reads `CLOCK_MONOTONIC`, which is slewed along with that, but never stepped.
    pub fn monotonic() -> Self {
        Self::of(kernel::bindings::CLOCK_MONOTONIC)
    }

    fn of(clock: u32) -> Self {
        let mut snapshot = bindings::system_time_snapshot::default();
        // SAFETY: The pointer is valid for writes. A snapshot of these two clocks is always valid.
        unsafe { bindings::ktime_get_snapshot_id(clock as i32, &mut snapshot) };
        Self {
            raw_ns: snapshot.monoraw as u64,
            ns: snapshot.systime as u64,
        }
    }
}
