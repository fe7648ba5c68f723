// SPDX-License-Identifier: GPL-2.0

//! Waiting on behalf of a QP, which cannot: for absent pages, and for a key's last holder.

use super::{
    keys::Key,
    region::Backing,
    Fault, //
};
use crate::{
    device::Device,
    qp::Runner,
    telemetry::{
        Counter,
        Meter, //
    },
};
use core::ops::Range;
use kernel::{
    new_spinlock,
    page::PAGE_SIZE,
    prelude::*,
    sizes::SZ_2M,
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
        Detached,
        DetachedQueue,
        Handler,
        Timer,
        Work, //
    },
    mr::{
        Advice,
        Mirror, //
    },
    table::Table,
    time, //
};

/// The most that is fetched beyond what a miss wants.
const MAX_AHEAD: usize = SZ_2M;

/// A page that has not come after this long counts as one that cannot be had.
const PATIENCE_NS: u64 = 10_000_000_000;

/// Bytes of a region that are wanted, the first of which is absent.
#[derive(Clone)]
pub(super) struct Miss {
    pub(super) key: u32,
    pub(super) bytes: Range<usize>,
    pub(super) write: bool,
}

impl Miss {
    fn advice(&self) -> Advice {
        if self.write {
            Advice::Write
        } else {
            Advice::Read
        }
    }

    /// Makes the pages present, or returns the bytes of the first that cannot be.
    fn serve(&self, mirror: &Mirror) -> Option<Range<usize>> {
        let advice = self.advice();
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
    /// When to stop waiting for that.
    deadline_ns: u64,
    /// The QP has been reset since that was queued.
    outdated: bool,
    /// The page that the last one failed at.
    failed: Option<Miss>,
    /// The bytes that consecutive misses have fetched, for reading and for writing.
    streaks: [Range<usize>; 2],
}

impl Misses {
    /// Notes a miss that was served, and returns the bytes that are likely to be wanted next.
    ///
    /// A miss knows only its own burst, and each costs a peer a round trip. So what is fetched
    /// ahead doubles for as long as each miss begins where the last fetch ended.
    fn predict(&mut self, miss: &Miss) -> Range<usize> {
        let [reads, writes] = &mut self.streaks;
        let streak = if miss.write { writes } else { reads };
        let Range { start, end } = miss.bytes;
        if start < streak.end || start.abs_diff(streak.end) >= PAGE_SIZE {
            *streak = start..start;
        }
        streak.end = end.saturating_add(streak.len().min(MAX_AHEAD));
        end..streak.end
    }
}

#[pin_data]
struct Faults {
    table: Arc<Table<Key>>,
    wake: Runner,
    #[pin]
    misses: SpinLock<Misses>,
}

impl Faults {
    fn with<R>(&self, f: impl FnOnce(&mut Misses) -> R) -> R {
        bh::without(|_| f(&mut self.misses.lock()))
    }

    /// Returns the memory and the length of the region that has `key`, without holding that.
    fn mirror(&self, key: u32) -> Option<(Arc<Mirror>, usize)> {
        let found = Key::find(&self.table, key)?;
        let region = found.region(key)?;
        let Backing::Paged(paged) = &region.backing else {
            return None;
        };
        Some((paged.mirror().clone(), region.grant.length as usize))
    }

    /// Returns the page that could not be had, if any.
    fn serve(&self, miss: Miss) -> Option<Miss> {
        // If the region has gone or changed, the retry finds that out for itself.
        let (mirror, length) = self.mirror(miss.key)?;
        if let Some(bytes) = miss.serve(&mirror) {
            // The key may stand for other memory by now.
            let (current, _) = self.mirror(miss.key)?;
            return Arc::ptr_eq(&current, &mirror).then_some(Miss { bytes, ..miss });
        }
        let Range { start, end } = self.with(|misses| misses.predict(&miss));
        let ahead = start..end.min(length);
        // Nobody has asked for these yet.
        let _ = mirror.fetch(ahead, miss.advice());
        None
    }
}

impl Handler for Faults {
    fn run(&self) {
        let pending = self.with(|misses| misses.pending.clone());
        let failed = pending.and_then(|miss| self.serve(miss));
        self.with(|misses| {
            misses.failed = failed.filter(|_| !misses.outdated);
            (misses.pending, misses.outdated) = (None, false);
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

/// Wakes one half of a QP when what it was told to do later can be done.
///
/// Dropping it sleeps, but not for a page fault.
#[pin_data]
pub(crate) struct Pager {
    faults: Detached<Faults>,
    #[pin]
    deadline: Timer<Runner>,
    /// On the QPs' own queue, since storage invalidates keys in order to free memory. A holder is
    /// running on another CPU, so the wait is short.
    #[pin]
    holders: Work<Holders>,
}

impl Pager {
    pub(crate) fn new(device: &Device, wake: Runner) -> Result<impl PinInit<Self>> {
        let holders = Holders {
            table: device.regions.clone(),
            wake: wake.clone(),
            key: Atomic::new(0),
        };
        let (table, deadline) = (device.regions.clone(), Timer::new(wake.clone()));
        let faults = pin_init!(Faults {
            table,
            wake,
            misses <- new_spinlock!(Misses::default()),
        });
        let faults = Detached::new::<crate::LocalModule>(faults)?;
        let holders = Work::on(device.common.workqueue.clone(), holders);
        Ok(pin_init!(Self {
            faults,
            deadline <- deadline,
            holders <- holders,
        }))
    }

    /// Forgets which page could not be had, for a QP that starts afresh.
    pub(crate) fn reset(&self) {
        self.faults.handler().with(|misses| {
            (misses.failed, misses.outdated) = (None, misses.pending.is_some());
        });
    }

    /// Has the pages of `miss` made present, and returns whether it is worth waiting for that.
    pub(super) fn fetch(&self, miss: Miss, workers: &Arc<DetachedQueue>, meter: &Meter) -> Fault {
        let now_ns = time::monotonic_ns();
        let mut misses = self.faults.handler().misses.lock();
        let doomed = misses.failed.as_ref().is_some_and(|it| it.dooms(&miss));
        // Even then: an unreliable QP carries on, and the process may have mapped the page since.
        if misses.pending.is_none() {
            misses.pending = Some(miss);
            misses.deadline_ns = now_ns.saturating_add(PATIENCE_NS);
            self.deadline.start(misses.deadline_ns);
            self.faults.schedule(workers);
            meter.count(Counter::PageFaults, u32::from(!doomed));
        }
        if doomed || now_ns >= misses.deadline_ns {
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
