// SPDX-License-Identifier: GPL-2.0

//! Checking the keys that a QP uses, and accessing their memory.

use super::{
    cache::MrCache,
    may_grant,
    odp::{
        pager::{
            Need,
            PageFault, //
        },
        OdpMemory, //
    },
    region::{
        Backing,
        Mr, //
    },
    table::{
        Grant,
        KeyEntry,
        KeyTable, //
    },
    waiter::MrWaiter,
    window::{
        Bind,
        MwBinding,
        QpId, //
    },
    AccessError,
    Pd,
    REMOTE_ACCESS, //
};
use crate::base::HalfStats;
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
        key_state::{
            KeyError, //
            KeyGuard,
        },
        Access,
        Mapping,
        OdpView,
        Sge, //
    },
    umem::Umem,
    wr::Slot, //
};
use roce::{
    Atomic,
    Flush,
    Reth, //
};
use support::{
    mm::span::{
        Span,
        SpanMut, //
    },
    xarray::Hold, //
};

/// The memory that a key has led to.
enum Memory<'a> {
    /// The MR in the [`MrCache`], which holds its key.
    Cached(&'a Umem),
    /// Any other MR of a process, with its ODP pages and the MW that led to it, if it has them.
    Mr {
        region: Hold<'a, KeyEntry>,
        view: Option<OdpView>,
        _window: Option<KeyGuard<MwBinding>>,
    },
    Fast(KeyGuard<Mapping>),
}

/// A range of memory whose key has been checked, and is held.
pub(super) struct MrRange<'a> {
    memory: Memory<'a>,
    start: usize,
    length: u32,
}

impl MrRange<'_> {
    /// Maps bytes at `offset` in the range, with whichever function suits the kind of memory.
    #[inline]
    fn reach<'s, S>(
        &'s mut self,
        keys: &KeyScope<'_>,
        offset: usize,
        write: bool,
        pinned: impl FnOnce(&'s Umem, usize) -> Option<S>,
        fast: impl FnOnce(&'s Mapping, usize) -> Option<S>,
        paged: impl FnOnce(&'s OdpView, usize) -> Option<S>,
    ) -> Result<S, AccessError> {
        let offset = self.start.checked_add(offset).ok_or(AccessError::Denied)?;
        let (region, view) = match &mut self.memory {
            Memory::Cached(memory) => return pinned(memory, offset).ok_or(AccessError::Denied),
            Memory::Fast(mapping) => return fast(&*mapping, offset).ok_or(AccessError::Denied),
            Memory::Mr { region, view, .. } => (&**region, view),
        };
        let KeyEntry::Mr(region) = region else {
            return Err(AccessError::Denied);
        };
        match &region.backing {
            Backing::Empty => Err(AccessError::Denied),
            Backing::Pinned(memory) => pinned(memory, offset).ok_or(AccessError::Denied),
            Backing::Odp(memory) => {
                let view = view.get_or_insert_with(|| memory.odp_map().view());
                paged(view, offset).ok_or_else(|| {
                    let bytes = offset..self.start.saturating_add(self.length as usize);
                    let need = if write { Need::Write } else { Need::Read };
                    let result = keys.page_fault(region.key, memory, bytes, need);
                    result.err().unwrap_or(AccessError::Retry)
                })
            }
        }
    }

    /// Maps between one and `max` bytes at `offset` in the range, for reading.
    #[inline]
    pub(super) fn span(
        &mut self,
        keys: &KeyScope<'_>,
        offset: usize,
        max: usize,
    ) -> Result<Span<'_>, AccessError> {
        self.reach(
            keys,
            offset,
            false,
            |memory, at| memory.span(at, max),
            |memory, at| memory.span(at, max),
            |memory, at| memory.span(at, max),
        )
    }

    /// Maps between one and `max` bytes at `offset` in the range, for writing.
    #[inline]
    pub(super) fn span_mut(
        &mut self,
        keys: &KeyScope<'_>,
        offset: usize,
        max: usize,
    ) -> Result<SpanMut<'_>, AccessError> {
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

/// The keys that one half of a QP may use. No method sleeps, or waits for another CPU.
#[derive(Clone, Copy)]
pub(crate) struct KeyScope<'a> {
    pub(crate) table: &'a KeyTable,
    pub(crate) pd: Pd,
    pub(crate) qp: &'a QpId,
    /// Wakes the QP after each [`AccessError::Retry`].
    pub(crate) waiter: &'a MrWaiter,
    pub(crate) cache: &'a MrCache,
    /// Page faults are counted here.
    pub(crate) stats: &'a HalfStats,
}

impl<'a> KeyScope<'a> {
    /// Hands a page fault in the MR `key` to a worker, or returns the outcome of an earlier one.
    #[cold]
    fn page_fault(
        &self,
        key: u32,
        memory: &OdpMemory,
        bytes: Range<usize>,
        need: Need,
    ) -> Result<(), AccessError> {
        let fault = PageFault {
            key,
            bytes,
            need,
            version: memory.odp_map().version(),
        };
        (self.waiter.pager).resolve(fault, memory.jobs(), self.cache, self.stats)
    }

    /// Looks `key` up, and returns its memory, its grant, and where that begins in the memory.
    ///
    /// An MW's key is valid only if the access is `by_peer`.
    #[inline]
    fn open(&self, key: u32, by_peer: bool) -> Option<(Memory<'a>, Grant, usize)> {
        let found = KeyEntry::find(&self.table.entries, key)?;
        let region = |region, window| Memory::Mr {
            region,
            view: None,
            _window: window,
        };
        Some(match &*found {
            KeyEntry::Mr(ours) if ours.key == key && ours.pd == self.pd => {
                let grant = ours.grant;
                let kept = match ours.backing {
                    Backing::Pinned(_) => self.cache.insert(found),
                    Backing::Empty | Backing::Odp(_) => Err(found),
                };
                match kept {
                    Ok(()) => (Memory::Cached(self.cache.get(key)?.pinned()?), grant, 0),
                    Err(found) => (region(found, None), grant, 0),
                }
            }
            KeyEntry::Fast(pd, fast) if *pd == self.pd => {
                let mapping = fast.lend(key)?;
                let grant = Grant {
                    iova: mapping.iova(),
                    length: mapping.length(),
                    access: mapping.access(),
                };
                (Memory::Fast(mapping), grant, 0)
            }
            KeyEntry::Mw(window) if by_peer => {
                let binding = window.lend(key, self.pd, self.qp)?;
                let (found, grant, start) = (binding.region()?, binding.grant, binding.start);
                (
                    region(KeyEntry::find(&self.table.entries, found)?, Some(binding)),
                    grant,
                    start,
                )
            }
            _ => return None,
        })
    }

    /// Checks `range` against the cached MR alone, and returns its offset there.
    #[inline]
    pub(super) fn cached(&self, range: &Sge, access: Access) -> Option<(&'a Umem, usize)> {
        let region = self.cache.get(range.lkey).filter(|it| it.pd == self.pd)?;
        Some((region.pinned()?, region.grant.admit(range, access)?))
    }

    /// Holds the key of `range`, if that gives `access` to all of the range.
    #[inline]
    pub(super) fn hold(&self, range: &Sge, access: Access) -> Option<MrRange<'a>> {
        let (memory, grant, start) = self.open(range.lkey, access.intersects(REMOTE_ACCESS))?;
        Some(MrRange {
            memory,
            start: start.checked_add(grant.admit(range, access)?)?,
            length: range.length,
        })
    }

    /// Returns whether the key in `range` gives `access` to all of it, present or not.
    ///
    /// The key is an rkey if `access` is a peer's, and otherwise an lkey.
    #[inline(always)]
    pub(crate) fn allow(&self, range: &Sge, access: Access) -> bool {
        self.cached(range, access).is_some() || self.hold(range, access).is_some()
    }

    /// Executes a FLUSH, if the key allows it.
    pub(crate) fn flush(&self, reth: &Reth, flush: Flush) -> Result<(), AccessError> {
        let access = match (flush.global, flush.persistent) {
            (true, true) => Access::FLUSH_GLOBAL.union(Access::FLUSH_PERSISTENT),
            (false, true) => Access::FLUSH_PERSISTENT,
            (_, false) => Access::FLUSH_GLOBAL,
        };
        let opened = self.open(reth.rkey, true);
        let (memory, grant, start) = (opened.filter(|(_, grant, _)| grant.access.contains(access)))
            .ok_or(AccessError::Denied)?;
        let (address, length) = if flush.whole_region {
            (grant.iova, grant.length)
        } else {
            (reth.address, reth.length.into())
        };
        let offset = grant.offset(address, length).ok_or(AccessError::Denied)?;
        if flush.persistent {
            let start = start.saturating_add(offset);
            self.check_persistence(&memory, start..start.saturating_add(length as usize))?;
        }
        // The writes were the CPU's own, and any to persistent memory have been written back.
        smp_mb(Full);
        Ok(())
    }

    /// Checks that `bytes` of an MR are persistent memory, if the MR is paged on demand.
    ///
    /// Other memory was checked when its key was given the right.
    fn check_persistence(
        &self,
        memory: &Memory<'_>,
        bytes: Range<usize>,
    ) -> Result<(), AccessError> {
        let Memory::Mr { region, .. } = memory else {
            return Ok(());
        };
        match &**region {
            KeyEntry::Mr(Mr {
                key,
                backing: Backing::Odp(paged),
                ..
            }) if !bytes.is_empty() && !paged.odp_map().is_known_persistent() => {
                self.page_fault(*key, paged, bytes, Need::Persistence)
            }
            _ => Ok(()),
        }
    }

    /// Executes an atomic operation, and returns the original value.
    pub(crate) fn atomic(&self, reth: &Reth, atomic: Atomic) -> Result<u64, AccessError> {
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
        let mut held = self.hold(&range, access).ok_or(AccessError::Denied)?;
        let word = held
            .span_mut(self, 0, SIZE)?
            .word()
            .ok_or(AccessError::Denied)?;
        Ok(match atomic {
            Atomic::CompareSwap { compare, swap } => word.compare_swap(compare, swap),
            Atomic::FetchAdd(amount) => word.fetch_add(amount),
            Atomic::Write(bytes) => word.swap(u64::from_ne_bytes(bytes)),
        })
    }

    /// Calls `change` on the entry of `key`, and arranges for a retry if another CPU holds that.
    fn change(
        &self,
        key: u32,
        change: impl FnOnce(&KeyEntry) -> Result<(), KeyError>,
    ) -> Result<(), AccessError> {
        let found = KeyEntry::find(&self.table.entries, key).ok_or(AccessError::Denied)?;
        change(&found).map_err(|error| match error {
            KeyError::Denied => AccessError::Denied,
            KeyError::Held => self.waiter.wait_for(key),
        })
    }

    /// Binds an MW, or with no length unbinds one of type 1.
    pub(crate) fn bind(&self, bind: &Bind) -> Result<(), AccessError> {
        self.change(bind.rkey, |found| match found {
            KeyEntry::Mw(window) => window.bind(&self.table.entries, self.pd, self.qp, bind),
            _ => Err(KeyError::Denied),
        })
    }

    /// Invalidates a fast-registration MR or an MW of type 2, even if it is invalid already.
    ///
    /// `slot` is the work request that reports the invalidation, if that is a kernel user's.
    pub(crate) fn invalidate(
        &self,
        key: u32,
        by_peer: bool,
        slot: Option<&mut Slot>,
    ) -> Result<(), AccessError> {
        self.change(key, |found| match found {
            KeyEntry::Fast(pd, region) if *pd == self.pd => {
                region.invalidate(key, slot, |access| {
                    !by_peer || access.intersects(REMOTE_ACCESS)
                })
            }
            KeyEntry::Mw(window) => window.invalidate(key, self.pd, by_peer.then_some(self.qp)),
            _ => Err(KeyError::Denied),
        })
    }

    /// Executes a fast registration. The MR must be invalid.
    pub(crate) fn register(&self, request: &mut Slot) -> Result<(), AccessError> {
        let pages = request.pages().ok_or(AccessError::Denied)?;
        let (key, access) = (pages.key(), pages.access());
        // Nothing says whether a kernel user's pages are persistent.
        let allowed = may_grant(access, access) && !access.contains(Access::FLUSH_PERSISTENT);
        self.change(key, |found| match found {
            KeyEntry::Fast(pd, region) if *pd == self.pd && allowed => region.register(request),
            _ => Err(KeyError::Denied),
        })
    }
}
