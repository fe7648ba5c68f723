// SPDX-License-Identifier: GPL-2.0

//! Which port has which address.
//!
//! Good packets never come here: they find their QP by number, and that checks their addresses.

use super::Ends;
use crate::{
    device::{
        Device,
        Port, //
    },
    telemetry::Counter, //
};
use core::net::{
    Ipv4Addr,
    Ipv6Addr, //
};
use kernel::{
    new_spinlock_irq,
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            Release, //
        },
        SpinLockIrq, //
    },
};
use rdma::{
    net::NamespaceId,
    port::GidEntry, //
};

/// One entry of one port's GID table.
struct Address {
    /// Only compared. A device's GIDs go before it does.
    device: usize,
    port: Port,
    index: u16,
    namespace: NamespaceId,
    gid: Ipv6Addr,
}

impl Address {
    fn is(&self, namespace: NamespaceId, address: Ipv4Addr) -> bool {
        self.namespace == namespace && self.gid == address.to_ipv6_mapped()
    }
}

fn identity(device: &Device) -> usize {
    core::ptr::from_ref(device).addr()
}

#[pin_data]
pub(crate) struct Addresses {
    #[pin]
    all: SpinLockIrq<KVec<Address>>,
    version: Atomic<u64>,
}

impl Addresses {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            all <- new_spinlock_irq!(KVec::new()),
            version: Atomic::new(0),
        })
    }

    pub(crate) fn add(&self, device: &Device, entry: &GidEntry) -> Result {
        let address = Address {
            device: identity(device),
            port: device.port(entry.port()).ok_or(EINVAL)?.clone(),
            index: entry.index(),
            namespace: entry.netdev().ok_or(ENODEV)?.namespace_id(),
            gid: entry.gid().into(),
        };
        loop {
            let mut all = self.all.lock();
            if all.len() < all.capacity() {
                self.version.fetch_add(1, Release);
                return all.push_within_capacity(address).map_err(|_| ENOMEM);
            }
            // Grow outside the lock, where allocating can wait for memory.
            let capacity = all.capacity().saturating_mul(2).max(16);
            drop(all);
            let mut larger = KVec::with_capacity(capacity, GFP_KERNEL)?;
            let mut all = self.all.lock();
            if all.capacity() < capacity {
                core::mem::swap(&mut *all, &mut larger);
                for address in larger.drain_all() {
                    let _ = all.push_within_capacity(address);
                }
            }
        }
    }

    pub(crate) fn remove(&self, device: &Device, entry: &GidEntry) {
        let removed = (identity(device), entry.port(), entry.index());
        (self.all.lock()).retain(|it| (it.device, it.port.number.into(), it.index) != removed);
        self.version.fetch_add(1, Release);
    }

    /// Returns a number that is different after every change.
    #[inline]
    pub(super) fn version(&self) -> u64 {
        self.version.load(Acquire)
    }

    /// Returns whether each of the two addresses is on a port of `device`.
    pub(super) fn has_both(&self, device: &Device, ends: Ends) -> bool {
        let all = self.all.lock();
        [ends.local, ends.remote].into_iter().all(|address| {
            (all.iter()).any(|it| it.device == identity(device) && it.is(ends.namespace, address))
        })
    }

    /// Counts dropped packets at the port that they were for, or else at any in their namespace.
    #[cold]
    pub(crate) fn count_drop(&self, ends: Ends, reason: Counter, packets: u32) {
        let all = self.all.lock();
        let owner = (all.iter().find(|it| it.is(ends.namespace, ends.local)))
            .or_else(|| all.iter().find(|it| it.namespace == ends.namespace));
        if let Some(owner) = owner {
            owner.port.count(reason, packets);
        }
    }
}
