// SPDX-License-Identifier: GPL-2.0

//! What keys stand for, and what a QP can do with them.

use super::{
    may_grant,
    pager::{
        Miss,
        Need,
        Pager, //
    },
    prefetch::Paged,
    recent::Recent,
    region::{
        Backing,
        Region, //
    },
    window::{
        Bind,
        Binding,
        Owner,
        Window, //
    },
    Fault,
    Pd,
    REMOTE_ACCESS, //
};
use crate::{
    device::Device,
    telemetry::Meter, //
};
use core::ops::Range;
use kernel::{
    prelude::*,
    sync::{
        atomic::Full,
        barrier::smp_mb, //
    },
};
use rdma::{
    mr::{
        lease::{
            Loan,
            Refusal, //
        },
        Access,
        FastRegion,
        Mapping,
        View, //
    },
    random,
    span::{
        Span,
        SpanMut, //
    },
    table::{
        Entry,
        Hold,
        Table, //
    },
    umem::Umem,
    wr::{
        Sge,
        Slot, //
    },
};
use roce::{
    Atomic,
    Flush,
    Reth, //
};

/// A key is its index in the table, and then this many bits that a bind or registration can change.
const TAG_BITS: u32 = 8;

/// What the index of a key stands for.
pub(crate) enum Key {
    /// A process's memory.
    Region(Region),
    /// A kernel user's pages.
    Fast(Pd, FastRegion),
    /// A part of a region, for peers.
    Window(Window),
    /// Nothing: a kernel user's requests carry the right to their own buffers.
    Dma,
}

impl Key {
    pub(super) fn pd(&self) -> Option<Pd> {
        match self {
            Self::Region(region) => Some(region.pd),
            Self::Fast(pd, _) => Some(*pd),
            Self::Window(window) => Some(window.pd),
            Self::Dma => None,
        }
    }

    /// Adds what `make` makes for a random key, and returns that key too.
    pub(super) fn insert(
        device: &Device,
        make: impl FnOnce(u32) -> Result<Self>,
    ) -> Result<(u32, Entry<Self>)> {
        let mut key = random::u32() >> (u32::BITS - TAG_BITS);
        let entry = device.regions.insert(|index| {
            key |= index << TAG_BITS;
            make(key)
        })?;
        Ok((key, entry))
    }

    /// Finds what has the index of `key`, whatever its tag.
    #[inline]
    pub(super) fn find(table: &Table<Self>, key: u32) -> Option<Hold<'_, Self>> {
        table.get(key >> TAG_BITS)
    }

    /// Returns the region, if `key` is that of one.
    #[inline]
    pub(super) fn region(&self, key: u32) -> Option<&Region> {
        match self {
            Self::Region(region) if region.key == key => Some(region),
            _ => None,
        }
    }

    /// Sleeps until what caused a [`Refusal::Held`] is over. It lets go of the key first.
    pub(super) fn wait(found: Hold<'_, Self>) {
        match &*found {
            Self::Fast(_, region) => {
                let region = region.clone();
                drop(found);
                region.wait();
            }
            Self::Window(window) => {
                let binding = window.binding.clone();
                drop(found);
                binding.wait();
            }
            Self::Region(_) | Self::Dma => {}
        }
    }
}

/// The addresses that a key covers, and what it allows there.
#[derive(Clone, Copy, Default)]
pub(super) struct Grant {
    pub(super) iova: u64,
    pub(super) length: u64,
    pub(super) access: Access,
}

impl Grant {
    /// Returns how far in a range begins, if all of it is covered.
    #[inline]
    pub(super) fn offset(&self, address: u64, length: u64) -> Option<usize> {
        let offset = address.checked_sub(self.iova)?;
        (offset.checked_add(length)? <= self.length).then_some(offset as usize)
    }

    /// Is like [`Self::offset`], if it also gives `access`.
    #[inline]
    fn admit(&self, range: &Sge, access: Access) -> Option<usize> {
        (self.offset(range.addr, range.length.into())).filter(|_| self.access.contains(access))
    }
}

enum Memory<'a> {
    /// The run's recent region, which that holds.
    Recent(&'a Umem),
    /// With the window that it was reached through, and its pages if they come on demand.
    Region {
        region: Hold<'a, Key>,
        view: Option<View>,
        _window: Option<Loan<Binding>>,
    },
    Fast(Loan<Mapping>),
}

/// Memory that is in use, and the range of it that was checked.
pub(super) struct Held<'a> {
    memory: Memory<'a>,
    start: usize,
    length: u32,
}

impl Held<'_> {
    /// Views bytes at `offset` in the range with whichever function suits the memory.
    #[inline]
    fn reach<'s, S>(
        &'s mut self,
        keys: &Keys<'_>,
        offset: usize,
        write: bool,
        pinned: impl FnOnce(&'s Umem, usize) -> Option<S>,
        fast: impl FnOnce(&'s Mapping, usize) -> Option<S>,
        paged: impl FnOnce(&'s View, usize) -> Option<S>,
    ) -> Result<S, Fault> {
        let offset = self.start.checked_add(offset).ok_or(Fault::Denied)?;
        let (region, view) = match &mut self.memory {
            Memory::Recent(memory) => return pinned(memory, offset).ok_or(Fault::Denied),
            Memory::Fast(mapping) => return fast(&*mapping, offset).ok_or(Fault::Denied),
            Memory::Region { region, view, .. } => (&**region, view),
        };
        let Key::Region(region) = region else {
            return Err(Fault::Denied);
        };
        match &region.backing {
            Backing::Empty => Err(Fault::Denied),
            Backing::Pinned(memory) => pinned(memory, offset).ok_or(Fault::Denied),
            Backing::Paged(memory) => {
                let view = view.get_or_insert_with(|| memory.mirror().view());
                paged(view, offset).ok_or_else(|| {
                    let bytes = offset..self.start.saturating_add(self.length as usize);
                    let need = if write { Need::Write } else { Need::Read };
                    let asked = keys.ask(region.key, memory, bytes, need);
                    asked.err().unwrap_or(Fault::Later)
                })
            }
        }
    }

    /// Views between one and `max` bytes at `offset` in the range.
    #[inline]
    pub(super) fn span(
        &mut self,
        keys: &Keys<'_>,
        offset: usize,
        max: usize,
    ) -> Result<Span<'_>, Fault> {
        self.reach(
            keys,
            offset,
            false,
            |memory, at| memory.span(at, max),
            |memory, at| memory.span(at, max),
            |memory, at| memory.span(at, max),
        )
    }

    /// Is like [`Self::span`], for writing.
    #[inline]
    pub(super) fn span_mut(
        &mut self,
        keys: &Keys<'_>,
        offset: usize,
        max: usize,
    ) -> Result<SpanMut<'_>, Fault> {
        self.reach(
            keys,
            offset,
            true,
            |memory, at| memory.span_mut(at, max),
            |memory, at| memory.span_mut(at, max),
            |memory, at| memory.span_mut(at, max),
        )
    }
}

/// The keys that one QP may use. Nothing here sleeps, or waits for a key's holder.
#[derive(Clone, Copy)]
pub(crate) struct Keys<'a> {
    device: &'a Device,
    pd: Pd,
    qp: &'a Owner,
    pager: &'a Pager,
    recent: &'a Recent,
    meter: &'a Meter,
}

impl<'a> Keys<'a> {
    /// After each [`Fault::Later`], `pager` wakes its QP. Page faults are counted on `meter`.
    #[inline]
    pub(crate) fn new(
        device: &'a Device,
        pd: Pd,
        qp: &'a Owner,
        pager: &'a Pager,
        recent: &'a Recent,
        meter: &'a Meter,
    ) -> Self {
        Self {
            device,
            pd,
            qp,
            pager,
            recent,
            meter,
        }
    }

    /// Leaves `bytes` of the region `key` to a worker, or returns what the worker has found.
    #[cold]
    fn ask(&self, key: u32, memory: &Paged, bytes: Range<usize>, need: Need) -> Result<(), Fault> {
        let miss = Miss {
            key,
            bytes,
            need,
            version: memory.mirror().version(),
        };
        (self.pager).ask(miss, memory.jobs(), self.recent, self.meter)
    }

    /// Finds the memory of a key, what it grants, and where that begins. Windows are for peers.
    #[inline]
    fn open(&self, key: u32, by_peer: bool) -> Option<(Memory<'a>, Grant, usize)> {
        let found = Key::find(&self.device.regions, key)?;
        let region = |region, window| Memory::Region {
            region,
            view: None,
            _window: window,
        };
        Some(match &*found {
            Key::Region(ours) if ours.key == key && ours.pd == self.pd => {
                let grant = ours.grant;
                let kept = match ours.backing {
                    Backing::Pinned(_) => self.recent.keep(found),
                    Backing::Empty | Backing::Paged(_) => Err(found),
                };
                match kept {
                    Ok(()) => (Memory::Recent(self.recent.get(key)?.pinned()?), grant, 0),
                    Err(found) => (region(found, None), grant, 0),
                }
            }
            Key::Fast(pd, fast) if *pd == self.pd => {
                let mapping = fast.lend(key)?;
                let grant = Grant {
                    iova: mapping.iova(),
                    length: mapping.length(),
                    access: mapping.access(),
                };
                (Memory::Fast(mapping), grant, 0)
            }
            Key::Window(window) if by_peer => {
                let binding = window.lend(key, self.pd, self.qp)?;
                let (found, grant, start) = (binding.region()?, binding.grant, binding.start);
                (
                    region(Key::find(&self.device.regions, found)?, Some(binding)),
                    grant,
                    start,
                )
            }
            _ => return None,
        })
    }

    /// Is like [`Self::hold`] for the run's recent region alone. Returns where the range begins.
    #[inline]
    pub(super) fn recent(&self, range: &Sge, access: Access) -> Option<(&'a Umem, usize)> {
        let region = self.recent.get(range.lkey).filter(|it| it.pd == self.pd)?;
        Some((region.pinned()?, region.grant.admit(range, access)?))
    }

    /// Finds the memory, if its key gives `access` to the whole range.
    #[inline]
    pub(super) fn hold(&self, range: &Sge, access: Access) -> Option<Held<'a>> {
        let (memory, grant, start) = self.open(range.lkey, access.intersects(REMOTE_ACCESS))?;
        Some(Held {
            memory,
            start: start.checked_add(grant.admit(range, access)?)?,
            length: range.length,
        })
    }

    /// Returns whether the key in `range` gives `access` to all of it, present or not.
    ///
    /// The key is an rkey if `access` is a peer's, and otherwise an lkey.
    #[inline]
    pub(crate) fn allow(&self, range: &Sge, access: Access) -> bool {
        self.recent(range, access).is_some() || self.hold(range, access).is_some()
    }

    /// Executes a FLUSH, if the key allows it.
    pub(crate) fn flush(&self, reth: &Reth, flush: Flush) -> Result<(), Fault> {
        let access = match (flush.global, flush.persistent) {
            (true, true) => Access::FLUSH_GLOBAL.union(Access::FLUSH_PERSISTENT),
            (false, true) => Access::FLUSH_PERSISTENT,
            (_, false) => Access::FLUSH_GLOBAL,
        };
        let opened = self.open(reth.rkey, true);
        let (memory, grant, start) =
            (opened.filter(|(_, grant, _)| grant.access.contains(access))).ok_or(Fault::Denied)?;
        let (address, length) = if flush.whole_region {
            (grant.iova, grant.length)
        } else {
            (reth.address, reth.length.into())
        };
        let offset = grant.offset(address, length).ok_or(Fault::Denied)?;
        if flush.persistent {
            let start = start.saturating_add(offset);
            self.check_persistence(&memory, start..start.saturating_add(length as usize))?;
        }
        // The writes were the CPU's own, and any to persistent memory have been written back.
        smp_mb(Full);
        Ok(())
    }

    /// Checks that `bytes` of a region are persistent memory, if the region is paged on demand.
    ///
    /// Other memory was checked when its key was given the right.
    fn check_persistence(&self, memory: &Memory<'_>, bytes: Range<usize>) -> Result<(), Fault> {
        let Memory::Region { region, .. } = memory else {
            return Ok(());
        };
        match &**region {
            Key::Region(Region {
                key,
                backing: Backing::Paged(paged),
                ..
            }) if !bytes.is_empty() && !paged.mirror().is_known_persistent() => {
                self.ask(*key, paged, bytes, Need::Persistence)
            }
            _ => Ok(()),
        }
    }

    /// Changes a word, and returns what it held.
    pub(crate) fn atomic(&self, reth: &Reth, atomic: Atomic) -> Result<u64, Fault> {
        const SIZE: usize = size_of::<u64>();
        let range = Sge {
            addr: reth.address,
            length: SIZE as u32,
            lkey: reth.rkey,
        };
        let access = match atomic {
            Atomic::Write(_) => Access::REMOTE_WRITE,
            _ => Access::REMOTE_ATOMIC,
        };
        let mut held = self.hold(&range, access).ok_or(Fault::Denied)?;
        let word = held.span_mut(self, 0, SIZE)?.word().ok_or(Fault::Denied)?;
        Ok(match atomic {
            Atomic::CompareSwap { compare, swap } => word.compare_swap(compare, swap),
            Atomic::FetchAdd(amount) => word.fetch_add(amount),
            Atomic::Write(bytes) => word.swap(u64::from_ne_bytes(bytes)),
        })
    }

    /// Lets `change` at what has the index of `key`, and arranges for a retry if that is held.
    fn change(
        &self,
        key: u32,
        change: impl FnOnce(&Key) -> Result<(), Refusal>,
    ) -> Result<(), Fault> {
        let found = Key::find(&self.device.regions, key).ok_or(Fault::Denied)?;
        change(&found).map_err(|refusal| match refusal {
            Refusal::Denied => Fault::Denied,
            Refusal::Held => self.pager.wait_for(key),
        })
    }

    /// Binds a window, or with no length unbinds one of type 1.
    pub(crate) fn bind(&self, bind: &Bind) -> Result<(), Fault> {
        self.change(bind.rkey, |found| match found {
            Key::Window(window) => window.bind(&self.device.regions, self.pd, self.qp, bind),
            _ => Err(Refusal::Denied),
        })
    }

    /// Frees the key of a fast region or a window of type 2, even if it is free already.
    ///
    /// `slot` is the request that reports it, if that is a kernel user's.
    pub(crate) fn invalidate(
        &self,
        key: u32,
        by_peer: bool,
        slot: Option<&mut Slot>,
    ) -> Result<(), Fault> {
        self.change(key, |found| match found {
            Key::Fast(pd, region) if *pd == self.pd => region.invalidate(key, slot, |access| {
                !by_peer || access.intersects(REMOTE_ACCESS)
            }),
            Key::Window(window) => window.invalidate(key, self.pd, by_peer.then_some(self.qp)),
            _ => Err(Refusal::Denied),
        })
    }

    /// Registers a fast region that is free.
    pub(crate) fn register(&self, request: &mut Slot) -> Result<(), Fault> {
        let pages = request.pages().ok_or(Fault::Denied)?;
        let (key, access) = (pages.key(), pages.access());
        // Nothing says whether a kernel user's pages are persistent.
        let allowed = may_grant(access, access) && !access.contains(Access::FLUSH_PERSISTENT);
        self.change(key, |found| match found {
            Key::Fast(pd, region) if *pd == self.pd && allowed => region.register(request),
            _ => Err(Refusal::Denied),
        })
    }
}
