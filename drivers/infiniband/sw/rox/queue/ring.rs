// SPDX-License-Identifier: GPL-2.0

//! Rings in memory that a process maps.
//!
//! The process can rewrite any of it at any time. So the kernel keeps its own index, takes the
//! other as a hint, and copies an entry before it looks at it.

use crate::base::abi;
use core::mem::offset_of;
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Full,
            Release, //
        },
        barrier::smp_mb,
        Arc, //
    },
};
use rdma::udata::{
    Protection,
    Udata, //
};
use support::mm::shared::SharedMemory;

/// Lets the calling process map `memory`, and tells it how.
pub(crate) fn share(
    udata: &mut Udata<'_>,
    memory: &Arc<SharedMemory>,
    protection: Protection,
) -> Result<abi::rox_mapping> {
    Ok(abi::rox_mapping {
        offset: udata.share(memory.clone(), protection)?,
        length: memory.size() as u64,
    })
}

/// Where a ring lies in its memory: a header, and then the entries.
#[derive(Clone, Copy)]
pub(crate) struct RingLayout {
    start: usize,
    count: u32,
    entry_size: u32,
}

impl RingLayout {
    /// Places a ring at `start`. `count` must be a power of two.
    pub(crate) fn new(start: usize, count: u32, entry_size: u32) -> Self {
        Self {
            start,
            count,
            entry_size,
        }
    }

    fn slot(&self, slot: u32) -> usize {
        (slot as usize)
            .wrapping_mul(self.entry_size as usize)
            .wrapping_add(self.start)
            .wrapping_add(size_of::<abi::rox_ring_header>())
    }

    #[inline]
    fn entry(&self, index: u32) -> usize {
        self.slot(index & self.count.wrapping_sub(1))
    }

    /// Returns the offset after the last entry.
    pub(crate) fn end(&self) -> usize {
        self.slot(self.count)
    }

    pub(crate) fn describe(&self) -> abi::rox_ring_desc {
        abi::rox_ring_desc {
            header_offset: self.start as u64,
            entries_offset: self.slot(0) as u64,
            entry_count: self.count,
            entry_size: self.entry_size,
        }
    }
}

/// The entries of a ring, for copying them without the lock that the ring is under.
pub(crate) struct Entries {
    memory: Arc<SharedMemory>,
    layout: RingLayout,
}

/// The kernel's end of a ring. When it is dropped, the process sees that the ring has gone.
pub(crate) struct Ring {
    memory: Arc<SharedMemory>,
    layout: RingLayout,
}

impl Ring {
    pub(crate) fn new(memory: Arc<SharedMemory>, layout: RingLayout) -> Self {
        Self { memory, layout }
    }

    /// Makes a ring that is alone in its memory, and lets the calling process map that.
    pub(crate) fn shared(
        layout: RingLayout,
        udata: &mut Udata<'_>,
    ) -> Result<(Self, abi::rox_mapping)> {
        let memory = SharedMemory::new(layout.end())?;
        let mapping = share(udata, &memory, Protection::ReadWrite)?;
        Ok((Self::new(memory, layout), mapping))
    }

    pub(crate) fn entries(&self) -> Entries {
        Entries {
            memory: self.memory.clone(),
            layout: self.layout,
        }
    }

    /// Copies `count` entries from index `first` on to the same indices here.
    pub(crate) fn copy_from(&self, old: &Entries, first: u32, count: u32) -> Result {
        let size = self.layout.entry_size as usize;
        (0..count)
            .map(|i| first.wrapping_add(i))
            .try_for_each(|index| {
                let entry = old.memory.span(old.layout.entry(index), size);
                self.memory.copy(self.entry(index), entry.ok_or(EFAULT)?)
            })
    }

    #[inline]
    pub(crate) fn memory(&self) -> &SharedMemory {
        &self.memory
    }

    /// Returns how many entries the ring holds.
    #[inline]
    pub(crate) fn capacity(&self) -> u32 {
        self.layout.count
    }

    /// Returns where in the memory the entry with this free-running index is.
    #[inline]
    pub(crate) fn entry(&self, index: u32) -> usize {
        self.layout.entry(index)
    }

    #[inline]
    fn load(&self, field: usize) -> u32 {
        let word = self.memory.word(self.layout.start.wrapping_add(field));
        word.map_or(0, |word| word.load(Acquire))
    }

    #[inline]
    fn store(&self, field: usize, value: u32) {
        if let Some(word) = self.memory.word(self.layout.start.wrapping_add(field)) {
            word.store(value, Release);
        }
    }

    #[inline]
    pub(crate) fn producer(&self) -> u32 {
        self.load(offset_of!(abi::rox_ring_header, producer))
    }

    /// Counts the entries from `index` on that a process has added. An impossible count is none.
    #[inline]
    pub(crate) fn posted_from(&self, index: u32) -> u32 {
        let count = self.producer().wrapping_sub(index);
        if count <= self.capacity() {
            count
        } else {
            0
        }
    }

    #[inline]
    pub(crate) fn consumer(&self) -> u32 {
        self.load(offset_of!(abi::rox_ring_header, consumer))
    }

    #[inline]
    pub(crate) fn set_producer(&self, index: u32) {
        self.store(offset_of!(abi::rox_ring_header, producer), index);
    }

    #[inline]
    pub(crate) fn set_consumer(&self, index: u32) {
        self.store(offset_of!(abi::rox_ring_header, consumer), index);
    }

    /// Publishes how many of a work queue's requests have ended without a completion.
    #[inline]
    pub(crate) fn set_unreported(&self, count: u32) {
        self.store(offset_of!(abi::rox_ring_header, unreported), count);
    }

    /// Returns whether the process has asked to arm the CQ, and clears the request.
    ///
    /// A request that comes in between is lost, but the caller is about to arm the CQ anyway. An
    /// atomic exchange would let the process hold up a CPU that has to retry it.
    #[inline]
    pub(crate) fn take_arm_request(&self, solicited_only: bool) -> bool {
        let field = match solicited_only {
            true => offset_of!(abi::rox_ring_header, arm_solicited),
            false => offset_of!(abi::rox_ring_header, arm_any),
        };
        let is_requested = self.load(field) != 0;
        if is_requested {
            self.store(field, 0);
            // This must not undo a request that follows the event.
            smp_mb(Full);
        }
        is_requested
    }

    /// Replaces the `enum rox_ring_flags`.
    pub(crate) fn set_flags(&self, flags: u32) {
        self.store(offset_of!(abi::rox_ring_header, flags), flags);
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        self.set_flags(abi::ROX_RING_GONE);
    }
}
