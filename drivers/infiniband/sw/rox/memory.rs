// SPDX-License-Identifier: GPL-2.0

//! Protection domains, regions and their keys.
//!
//! A key is held for one bounded copy and looked up again for the next. Deregistration waits for
//! the holders, so once it returns, nothing touches that memory.

mod buffer;

pub(crate) use buffer::{
    copy,
    Buffer,
    Cursor,
    Payload, //
};

use crate::device::Rox;
use kernel::{
    prelude::*,
    sync::atomic::{
        Atomic,
        Relaxed, //
    },
};
use rdma::{
    mr::{
        Access,
        MemoryRegion,
        UserMemory, //
    },
    pd::ProtectionDomain,
    random,
    table::{
        Entry,
        Hold,
        Table, //
    },
    udata::Udata,
    umem::Umem,
    wr::Sge, //
};

/// The rights that a region or a QP can be given.
pub(crate) const KNOWN_ACCESS: Access = Access::LOCAL_WRITE
    .union(Access::REMOTE_WRITE)
    .union(Access::REMOTE_READ)
    .union(Access::REMOTE_ATOMIC)
    .union(Access::MW_BIND)
    .union(Access::HUGETLB)
    .union(Access::OPTIONAL);

/// A key is its region's index in the table, and then this many random bits.
const KEY_TAG_BITS: u32 = 8;

/// A protection domain is a number that is never used again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Pd(u64);

impl ProtectionDomain<Rox> for Pd {
    fn create(_rox: &Rox, _udata: Option<&mut Udata<'_>>) -> Result<Self> {
        static NEXT: Atomic<u64> = Atomic::new(0);
        Ok(Self(NEXT.fetch_add(1, Relaxed)))
    }
}

/// What a key stands for.
pub(crate) struct Region {
    key: u32,
    pd: Pd,
    access: Access,
    iova: u64,
    length: u64,
    /// A DMA region has none: a kernel user's requests carry the right to their own buffers.
    memory: Option<Umem>,
}

/// A region that is in use, and where in it a checked range begins.
struct Held<'a> {
    region: Hold<'a, Region>,
    offset: usize,
}

/// The keys that one QP may use.
#[derive(Clone, Copy)]
pub(crate) struct Keys<'a> {
    pub(crate) regions: &'a Table<Region>,
    pub(crate) pd: Pd,
}

impl<'a> Keys<'a> {
    /// Finds the region, if its key gives `access` to the whole range.
    #[inline]
    fn hold(&self, range: &Sge, access: Access) -> Option<Held<'a>> {
        let region = self.regions.get(range.lkey >> KEY_TAG_BITS)?;
        let offset = range.addr.checked_sub(region.iova)?;
        let allowed = region.key == range.lkey
            && region.pd == self.pd
            && region.access.contains(access)
            && offset.checked_add(range.length.into())? <= region.length;
        allowed.then_some(Held {
            region,
            offset: offset as usize,
        })
    }

    /// Returns whether the key in `range` gives `access` to all of it.
    #[inline]
    pub(crate) fn allow(&self, range: &Sge, access: Access) -> bool {
        self.hold(range, access).is_some()
    }
}

/// A region as the RDMA core knows it.
pub(crate) struct Mr(Entry<Region>);

impl Mr {
    fn insert(rox: &Rox, region: Region) -> Result<Self> {
        let tag = random::u32() >> (u32::BITS - KEY_TAG_BITS);
        let entry = rox.device.regions.insert(|index| {
            Ok(Region {
                key: (index << KEY_TAG_BITS) | tag,
                ..region
            })
        });
        entry.map(Self)
    }
}

impl MemoryRegion<Rox> for Mr {
    fn register(rox: &Rox, pd: &Pd, memory: &UserMemory) -> Result<Self> {
        if !KNOWN_ACCESS.contains(memory.access()) {
            return Err(EOPNOTSUPP);
        }
        let last = memory.length().saturating_sub(1);
        memory.iova().checked_add(last).ok_or(EINVAL)?;
        let region = Region {
            key: 0,
            pd: *pd,
            access: memory.access(),
            iova: memory.iova(),
            length: memory.length(),
            memory: Some(memory.pin()?),
        };
        Self::insert(rox, region)
    }

    fn dma(rox: &Rox, pd: &Pd, access: Access) -> Result<Self> {
        // Its rkey would open all of the kernel's memory to the network.
        if !Access::LOCAL_WRITE.contains(access) {
            return Err(EOPNOTSUPP);
        }
        let region = Region {
            key: 0,
            pd: *pd,
            access,
            iova: 0,
            length: 0,
            memory: None,
        };
        Self::insert(rox, region)
    }

    fn key(&self) -> u32 {
        self.0.key
    }
}
