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

/// How a region's pages are reached.
pub(super) enum Backing {
    Pinned(Umem),
    Paged(Paged),
}

impl Backing {
    fn new(rox: &Rox, memory: &UserMemory) -> Result<Self> {
        if memory.access().contains(Access::ON_DEMAND) {
            Paged::new(&rox.device, memory.mirror()?).map(Self::Paged)
        } else {
            memory.pin().map(Self::Pinned)
        }
    }

    /// Refuses a promise of persistence for pinned memory that has none.
    fn check(&self, access: Access) -> Result {
        let is_volatile = matches!(self, Self::Pinned(pinned) if !pinned.is_persistent());
        if is_volatile && access.contains(Access::FLUSH_PERSISTENT) {
            return Err(EINVAL);
        }
        Ok(())
    }

    /// Returns whether it will do for the same addresses with the rights of `memory`.
    fn serves(&self, memory: &UserMemory) -> bool {
        let (on_demand, writable) = match self {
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
    #[inline]
    pub(super) fn pinned(&self) -> Option<&Umem> {
        match &self.backing {
            Backing::Pinned(memory) => Some(memory),
            Backing::Paged(_) => None,
        }
    }
}

/// Checks what a process asks for, and makes the parts of a region that follow from its rights.
fn terms(memory: &UserMemory) -> Result<(Grant, Option<Arc<Windows>>)> {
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
    let windows = grant.access.contains(Access::MW_BIND).then(Windows::new);
    Ok((grant, windows.transpose()?))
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
    /// Such a list takes 4 KiB.
    const MAX_FAST_PAGES: u32 = 512;

    fn register(rox: &Rox, pd: &Pd, memory: &UserMemory) -> Result<Self> {
        let (grant, windows) = terms(memory)?;
        let backing = Backing::new(rox, memory)?;
        backing.check(grant.access)?;
        Self::insert(rox, |key| {
            Key::Region(Region {
                key,
                pd: *pd,
                grant,
                backing,
                windows,
            })
        })
    }

    fn reregister(&mut self, rox: &Rox, pd: &Pd, memory: &UserMemory, moved: bool) -> Result {
        let (grant, windows) = terms(memory)?;
        let region = self.entry.region(self.key).ok_or(EINVAL)?;
        let stays = !moved && region.backing.serves(memory);
        let backing = (!stays).then(|| Backing::new(rox, memory)).transpose()?;
        (backing.as_ref().unwrap_or(&region.backing)).check(grant.access)?;
        self.retire()?;

        // The old pages are released afterwards, so that the key is out of use only briefly.
        let _old = self.entry.update(|key| {
            let Key::Region(region) = key else {
                return None;
            };
            (region.pd, region.grant, region.windows) = (*pd, grant, windows);
            backing.map(|new| core::mem::replace(&mut region.backing, new))
        });
        Ok(())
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
        let region = self.entry.region(self.key);
        let windows = region.and_then(|region| region.windows.as_ref());
        windows.map_or(Ok(()), |windows| windows.bar())
    }

    fn advise(rox: &Rox, pd: &Pd, advice: Advice, ranges: &[Sge], wait: bool) -> Result {
        prefetch::advise(&rox.device, *pd, advice, ranges, wait)
    }
}
