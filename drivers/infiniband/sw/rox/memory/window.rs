// SPDX-License-Identifier: GPL-2.0

//! Memory windows, of types 1 and 2B.

use super::{
    keys::{
        Grant,
        Key, //
    },
    may_grant,
    Pd, //
};
use crate::device::Rox;
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Full,
            Relaxed, //
        },
        Arc, //
    },
};
use rdma::{
    mr::{
        lease::{
            Lease,
            Loan,
            Refusal, //
        },
        Access,
        MemoryWindow,
        WindowType, //
    },
    table::{
        Entry,
        Table, //
    },
};

/// A QP's identity, which unlike its number is never used again.
///
/// So a window of type 2 that outlives its QP stays bound, and no peer can reach it.
pub(crate) struct Owner(u64);

impl Owner {
    pub(crate) fn new() -> Self {
        static NEXT: Atomic<u64> = Atomic::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

/// A request to bind a window.
#[derive(Clone, Copy)]
pub(crate) struct Bind {
    /// The window's new key.
    pub(crate) rkey: u32,
    /// The region's key.
    pub(crate) lkey: u32,
    /// Where the window begins, in the addresses of the region.
    pub(crate) address: u64,
    pub(crate) length: u64,
    pub(crate) access: Access,
}

/// How many windows are bound to a region, or that none can be.
pub(super) struct Windows(Atomic<u32>);

impl Windows {
    const BARRED: u32 = u32::MAX;

    pub(super) fn new() -> Result<Arc<Self>> {
        Ok(Arc::new(Self(Atomic::new(0)), GFP_KERNEL_ACCOUNT)?)
    }

    /// Keeps windows off the region, or fails with `EBUSY` if it has some.
    pub(super) fn bar(&self) -> Result {
        let barred = self.0.cmpxchg(0, Self::BARRED, Full);
        barred.map(drop).map_err(|_| EBUSY)
    }
}

/// One window's count in its region's [`Windows`], which keeps the region as it is.
struct Anchor {
    key: u32,
    windows: Arc<Windows>,
}

impl Anchor {
    fn new(key: u32, windows: &Arc<Windows>) -> Option<Self> {
        let mut count = windows.0.load(Relaxed);
        // One more than `BARRED` overflows.
        while let Err(changed) = windows.0.cmpxchg(count, count.checked_add(1)?, Full) {
            count = changed;
        }
        let windows = windows.clone();
        Some(Self { key, windows })
    }
}

impl Drop for Anchor {
    fn drop(&mut self) {
        self.windows.0.fetch_sub(1, Full);
    }
}

/// What a window was last bound to.
#[derive(Default)]
pub(super) struct Binding {
    region: Option<Anchor>,
    pub(super) grant: Grant,
    /// How far into the region the window begins.
    pub(super) start: usize,
    qp: Option<u64>,
}

impl Binding {
    /// Checks a request against the region that it names.
    fn new(table: &Table<Key>, pd: Pd, qp: &Owner, bind: &Bind) -> Result<Self, Refusal> {
        let found = Key::find(table, bind.lkey).ok_or(Refusal::Denied)?;
        let region = found.region(bind.lkey).filter(|region| {
            let rights = region.grant.access;
            region.pd == pd
                && !rights.contains(Access::ZERO_BASED)
                && may_grant(rights, bind.access)
                && region.backing.can_give(bind.access)
        });
        let region = region.ok_or(Refusal::Denied)?;
        let start = region.grant.offset(bind.address, bind.length);
        let (start, windows) = start.zip(region.windows.as_ref()).ok_or(Refusal::Denied)?;
        // A barred region is about to be replaced or removed, which the retry will see.
        let anchor = Anchor::new(bind.lkey, windows).ok_or(Refusal::Held)?;
        let zero_based = bind.access.contains(Access::ZERO_BASED);
        Ok(Self {
            start,
            region: Some(anchor),
            grant: Grant {
                iova: if zero_based { 0 } else { bind.address },
                length: bind.length,
                access: bind.access,
            },
            qp: Some(qp.0),
        })
    }

    /// Returns the region's key.
    pub(super) fn region(&self) -> Option<u32> {
        self.region.as_ref().map(|anchor| anchor.key)
    }
}

/// A window as the data path knows it. Dropping it sleeps.
pub(crate) struct Window {
    pub(super) pd: Pd,
    kind: WindowType,
    pub(super) binding: Arc<Lease<Binding>>,
}

impl Window {
    /// Lends the binding, if a request that arrives at `qp` with `key` may use it.
    pub(super) fn lend(&self, key: u32, pd: Pd, qp: &Owner) -> Option<Loan<Binding>> {
        (pd == self.pd)
            .then(|| Lease::lend(&self.binding, key))?
            .filter(|binding| self.kind == WindowType::One || binding.qp == Some(qp.0))
    }

    pub(super) fn bind(
        &self,
        table: &Table<Key>,
        pd: Pd,
        qp: &Owner,
        bind: &Bind,
    ) -> Result<(), Refusal> {
        let allowed = match self.kind {
            WindowType::One => !bind.access.contains(Access::ZERO_BASED),
            WindowType::Two => bind.length != 0,
        };
        if !allowed || pd != self.pd {
            return Err(Refusal::Denied);
        }
        let new = match bind.length {
            0 => Binding::default(),
            _ => Binding::new(table, pd, qp, bind)?,
        };
        let replaces = self.kind == WindowType::One;
        let mut binding = self.binding.revoke(|_, bound, _| replaces || !bound)?;
        *binding = new;
        binding.rekey(bind.rkey, bind.length != 0);
        Ok(())
    }

    /// Unbinds a window of type 2, for any QP of `pd`, or for the peer of the one that bound it.
    pub(super) fn invalidate(
        &self,
        key: u32,
        pd: Pd,
        by_peer_of: Option<&Owner>,
    ) -> Result<(), Refusal> {
        if self.kind != WindowType::Two || pd != self.pd {
            return Err(Refusal::Denied);
        }
        let mut binding = self.binding.revoke(|current, _, binding| {
            current == key && by_peer_of.is_none_or(|qp| binding.qp == Some(qp.0))
        })?;
        binding.region = None;
        Ok(())
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        // A loan that has just ended may outlive this, and must not keep the region busy.
        self.binding.end().region = None;
    }
}

/// A window as the RDMA core knows it.
pub(crate) struct Mw {
    key: u32,
    _entry: Entry<Key>,
}

impl MemoryWindow<Rox> for Mw {
    fn create(rox: &Rox, pd: &Pd, kind: WindowType) -> Result<Self> {
        let (key, _entry) = Key::insert(&rox.device, |key| {
            Ok(Key::Window(Window {
                pd: *pd,
                kind,
                binding: Arc::new(Lease::new(key, Binding::default()), GFP_KERNEL_ACCOUNT)?,
            }))
        })?;
        Ok(Self { key, _entry })
    }

    fn key(&self) -> u32 {
        self.key
    }
}
