// SPDX-License-Identifier: GPL-2.0

//! Memory regions, and the verbs that make and change them.

use super::{
    keys::{
        Grant,
        Key, //
    },
    prefetch::{
        self,
        Paged, //
    },
    window::{
        Mw,
        Windows, //
    },
    Pd,
    KNOWN_ACCESS, //
};
use crate::{
    device::Rox,
    limits, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use rdma::{
    mr::{
        Access,
        Advice,
        FastRegion,
        MemoryRegion,
        UserMemory, //
    },
    table::Entry,
    umem::Umem,
    wr::Sge, //
};

/// How a region's pages are reached. A re-registration that keeps them shares this.
#[derive(Clone)]
pub(super) enum Backing {
    /// The region has no length, so its address does not matter.
    Empty,
    Pinned(Arc<Umem>),
    Paged(Arc<Paged>),
}

impl Backing {
    fn new(rox: &Rox, memory: &UserMemory) -> Result<Self> {
        Ok(if memory.length() == 0 {
            Self::Empty
        } else if memory.access().contains(Access::ON_DEMAND) {
            let paged = Paged::new(&rox.device, memory.mirror()?)?;
            Self::Paged(Arc::new(paged, GFP_KERNEL_ACCOUNT)?)
        } else {
            Self::Pinned(Arc::new(memory.pin()?, GFP_KERNEL_ACCOUNT)?)
        })
    }

    /// Returns whether it can give `access`. Pinned memory that is volatile cannot persist.
    ///
    /// What is paged on demand can change, so each FLUSH checks that for itself.
    pub(super) fn can_give(&self, access: Access) -> bool {
        let is_volatile = matches!(self, Self::Pinned(pinned) if !pinned.is_persistent());
        !(is_volatile && access.contains(Access::FLUSH_PERSISTENT))
    }

    /// Returns whether it will do for the same addresses with the rights of `memory`.
    fn serves(&self, memory: &UserMemory) -> bool {
        let (on_demand, writable) = match self {
            Self::Empty => return true,
            Self::Pinned(pinned) => (false, pinned.is_writable()),
            Self::Paged(paged) => (true, paged.mirror().is_writable()),
        };
        on_demand == memory.access().contains(Access::ON_DEMAND)
            && (writable || !memory.is_writable())
    }
}

/// A process's memory.
pub(crate) struct Region {
    pub(super) key: u32,
    pub(super) pd: Pd,
    pub(super) grant: Grant,
    pub(super) backing: Backing,
    /// There is none unless windows may be bound to the region.
    pub(super) windows: Option<Arc<Windows>>,
}

impl Region {
    /// Checks what a process asks for, and makes a region that has no key yet.
    ///
    /// It takes over `old`, the backing of the same addresses, if that will do.
    fn new(rox: &Rox, pd: Pd, memory: &UserMemory, old: Option<&Backing>) -> Result<Self> {
        let grant = Grant {
            iova: memory.iova(),
            length: memory.length(),
            access: memory.access(),
        };
        if !KNOWN_ACCESS.contains(grant.access) {
            return Err(EOPNOTSUPP);
        }
        let last = grant.length.saturating_sub(1);
        grant.iova.checked_add(last).ok_or(EINVAL)?;
        let backing = match old.filter(|old| old.serves(memory)) {
            Some(old) => old.clone(),
            None => Backing::new(rox, memory)?,
        };
        if !backing.can_give(grant.access) {
            return Err(EINVAL);
        }
        let windows = grant.access.contains(Access::MW_BIND).then(Windows::new);
        Ok(Self {
            key: 0,
            pd,
            grant,
            backing,
            windows: windows.transpose()?,
        })
    }

    #[inline]
    pub(super) fn pinned(&self) -> Option<&Umem> {
        match &self.backing {
            Backing::Pinned(memory) => Some(memory),
            Backing::Empty | Backing::Paged(_) => None,
        }
    }
}

/// Keeps windows off a process's region, or fails with `EBUSY` if it has some.
fn bar_windows(key: &Key) -> Result {
    match key {
        Key::Region(Region {
            windows: Some(windows),
            ..
        }) => windows.bar(),
        _ => Ok(()),
    }
}

/// A region as the RDMA core knows it.
pub(crate) struct Mr {
    key: u32,
    entry: Entry<Key>,
}

impl Mr {
    fn insert(rox: &Rox, make: impl FnOnce(u32) -> Key) -> Result<Self> {
        let (key, entry) = Key::insert(&rox.device, |key| Ok(make(key)))?;
        Ok(Self { key, entry })
    }
}

impl MemoryRegion<Rox> for Mr {
    type Window = Mw;

    const MAX_WINDOWS: u32 = limits::count(&limits::KEY_INDICES);
    /// A GiB of small pages. A region's lists take 16 bytes for each page that it was made for.
    const MAX_FAST_PAGES: u32 = 1 << 18;

    fn register(rox: &Rox, pd: &Pd, memory: &UserMemory) -> Result<Self> {
        let region = Region::new(rox, *pd, memory, None)?;
        Self::insert(rox, |key| Key::Region(Region { key, ..region }))
    }

    fn reregister(&mut self, rox: &Rox, pd: &Pd, memory: &UserMemory, moved: bool) -> Result {
        let key = self.key;
        let old = self.entry.region(key).ok_or(EINVAL)?;
        let region = Region::new(rox, *pd, memory, (!moved).then_some(&old.backing))?;
        (self.entry).replace(Key::Region(Region { key, ..region }), bar_windows)
    }

    fn dma(rox: &Rox, _pd: &Pd, access: Access) -> Result<Self> {
        // Its rkey would open all of the kernel's memory to the network.
        if !Access::LOCAL_WRITE.contains(access) {
            return Err(EOPNOTSUPP);
        }
        Self::insert(rox, |_| Key::Dma)
    }

    fn fast(rox: &Rox, pd: &Pd, region: FastRegion) -> Result<Self> {
        Self::insert(rox, |_| Key::Fast(*pd, region))
    }

    fn key(&self) -> u32 {
        self.key
    }

    fn retire(&self) -> Result {
        bar_windows(&self.entry)
    }

    fn advise(rox: &Rox, pd: &Pd, advice: Advice, ranges: &[Sge], wait: bool) -> Result {
        prefetch::advise(&rox.device, *pd, advice, ranges, wait)
    }
}
