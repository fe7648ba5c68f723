// SPDX-License-Identifier: GPL-2.0

//! Waiting on behalf of a QP, which cannot: for absent pages, and for a key's last holder.

use super::{
    keys::Key,
    region::Backing,
    Fault, //
};
use crate::{
    device::{
        Device,
        Port, //
    },
    qp::Runner,
    telemetry::Counter, //
};
use core::ops::Range;
use kernel::{
    new_spinlock,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc,
        SpinLock, //
    },
};
use rdma::{
    bh,
    deferred::{
        Handler,
        Work, //
    },
    mr::{
        Advice,
        Mirror, //
    },
    table::Table, //
};

/// Bytes of a region that are wanted, the first of which is absent.
#[derive(Clone)]
pub(super) struct Miss {
    pub(super) key: u32,
    pub(super) bytes: Range<usize>,
    pub(super) write: bool,
}

impl Miss {
    /// Makes the pages present, or returns the bytes of the first that cannot be.
    fn serve(&self, mirror: &Mirror) -> Option<Range<usize>> {
        let advice = if self.write {
            Advice::Write
        } else {
            Advice::Read
        };
        // If the mappings did not hold still, the retry will just miss again.
        let fails = |bytes| mirror.fetch(bytes, advice).is_err_and(|it| it != EBUSY);
        if !fails(self.bytes.clone()) {
            return None;
        }
        let mut start = self.bytes.start;
        while start < self.bytes.end {
            let next = mirror.next_page(start);
            if fails(start..next.min(self.bytes.end)) {
                return Some(start..next);
            }
            start = next;
        }
        None
    }

    /// Returns whether `miss` is bound to fail if this did.
    fn dooms(&self, miss: &Miss) -> bool {
        self.key == miss.key && self.bytes.contains(&miss.bytes.start) && miss.write >= self.write
    }
}

#[derive(Default)]
struct Misses {
    /// The one that is being served. The wake that follows it brings any others back.
    pending: Option<Miss>,
    /// The page that the last one failed at.
    failed: Option<Miss>,
}

#[pin_data]
struct Faults {
    table: Arc<Table<Key>>,
    wake: Runner,
    #[pin]
    misses: SpinLock<Misses>,
}

impl Faults {
    fn serve(&self, miss: Miss) -> Option<Miss> {
        // If the region has gone or changed, the retry finds that out for itself.
        let found = Key::find(&self.table, miss.key)?;
        let Backing::Paged(paged) = &found.region(miss.key)?.backing else {
            return None;
        };
        let bytes = miss.serve(paged.mirror())?;
        Some(Miss { bytes, ..miss })
    }
}

impl Handler for Faults {
    fn run(&self) {
        let pending = bh::without(|_| self.misses.lock().pending.clone());
        let failed = pending.and_then(|miss| self.serve(miss));
        bh::without(|_| {
            let mut misses = self.misses.lock();
            // It may have been forgotten meanwhile.
            misses.failed = misses.pending.take().and(failed);
        });
        self.wake.run();
    }
}

struct Holders {
    table: Arc<Table<Key>>,
    wake: Runner,
    key: Atomic<u32>,
}

impl Handler for Holders {
    fn run(&self) {
        if let Some(found) = Key::find(&self.table, self.key.load(Relaxed)) {
            found.wait();
        }
        self.wake.run();
    }
}

/// Wakes one half of a QP when what it was told to do later can be done. Dropping it sleeps.
#[pin_data]
pub(crate) struct Pager {
    #[pin]
    faults: Work<Faults>,
    /// On the QPs' own queue, since storage invalidates keys in order to free memory. A holder is
    /// running on another CPU, so the wait is short.
    #[pin]
    holders: Work<Holders>,
}

impl Pager {
    pub(crate) fn new(device: &Device, wake: Runner) -> impl PinInit<Self> {
        let holders = Holders {
            table: device.regions.clone(),
            wake: wake.clone(),
            key: Atomic::new(0),
        };
        let table = device.regions.clone();
        let faults = pin_init!(Faults {
            table,
            wake,
            misses <- new_spinlock!(Misses::default()),
        });
        let faults = Work::on(device.common.paging.clone(), faults);
        let holders = Work::on(device.common.workqueue.clone(), holders);
        pin_init!(Self {
            faults <- faults,
            holders <- holders,
        })
    }

    /// Forgets which page could not be had, for a QP that starts afresh.
    pub(crate) fn reset(&self) {
        bh::without(|_| *self.faults.handler().misses.lock() = Misses::default());
    }

    /// Has the pages of `miss` made present, and returns whether it is worth waiting for that.
    pub(super) fn fetch(&self, miss: Miss, port: &Port) -> Fault {
        let mut misses = self.faults.handler().misses.lock();
        let doomed = misses.failed.as_ref().is_some_and(|it| it.dooms(&miss));
        // Even then: an unreliable QP carries on, and the process may have mapped the page since.
        if misses.pending.is_none() {
            misses.pending = Some(miss);
            self.faults.schedule();
            port.count(Counter::PageFaults, u32::from(!doomed));
        }
        if doomed {
            Fault::Denied
        } else {
            Fault::Later
        }
    }

    /// Has the QP woken when `key`, which is being revoked, has no holder.
    pub(super) fn wait_for(&self, key: u32) -> Fault {
        self.holders.handler().key.store(key, Relaxed);
        self.holders.schedule();
        Fault::Later
    }
}
