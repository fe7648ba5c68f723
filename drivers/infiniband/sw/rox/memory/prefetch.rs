// SPDX-License-Identifier: GPL-2.0

//! Regions that are paged on demand, and making their pages present ahead of use.

use super::{
    keys::Key,
    region::Backing,
    Pd, //
};
use crate::device::Device;
use core::ops::Range;
use kernel::{
    new_mutex,
    prelude::*,
    sizes::SZ_2M,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Mutex, //
    },
};
use rdma::{
    deferred::{
        Handler,
        Work, //
    },
    mr::{
        Access,
        Advice,
        Mirror, //
    },
    table::Table,
    wr::Sge, //
};

/// The bytes that are fetched before looking whether to go on.
const STEP: usize = SZ_2M;

/// The most ranges that wait for one region's worker. Whoever has more fetches them itself.
const BACKLOG: usize = 256;

/// Fetches `bytes` step by step, until that fails or `stop` says so.
fn fetch(mirror: &Mirror, bytes: Range<usize>, advice: Advice, stop: impl Fn() -> bool) -> Result {
    bytes.clone().step_by(STEP).try_for_each(|start| {
        if stop() {
            return Err(EINTR);
        }
        mirror.fetch(start..bytes.end.min(start.saturating_add(STEP)), advice)
    })
}

#[pin_data]
struct Prefetcher {
    mirror: Mirror,
    #[pin]
    backlog: Mutex<KVec<(Range<usize>, Advice)>>,
    stopping: Atomic<bool>,
}

impl Handler for Prefetcher {
    fn run(&self) {
        let backlog = core::mem::take(&mut *self.backlog.lock());
        for (bytes, advice) in backlog {
            // It was only advice, and nobody waits to hear.
            let _ = fetch(&self.mirror, bytes, advice, || self.stopping.load(Relaxed));
        }
    }
}

/// The memory of a region that is paged on demand. Dropping it sleeps.
pub(super) struct Paged(Pin<KBox<Work<Prefetcher>>>);

impl Paged {
    pub(super) fn new(device: &Device, mirror: Mirror) -> Result<Self> {
        let prefetcher = pin_init!(Prefetcher {
            mirror,
            backlog <- new_mutex!(KVec::new()),
            stopping: Atomic::new(false),
        });
        let work = Work::on(device.common.paging.clone(), prefetcher);
        KBox::pin_init(work, GFP_KERNEL_ACCOUNT).map(Self)
    }

    #[inline]
    pub(super) fn mirror(&self) -> &Mirror {
        &self.0.handler().mirror
    }

    /// Leaves `bytes` to the worker, unless that has too much to do.
    fn defer(&self, bytes: Range<usize>, advice: Advice) -> bool {
        let mut backlog = self.0.handler().backlog.lock();
        let taken =
            backlog.len() < BACKLOG && backlog.push((bytes, advice), GFP_KERNEL_ACCOUNT).is_ok();
        self.0.schedule();
        taken
    }
}

impl Drop for Paged {
    fn drop(&mut self) {
        self.0.handler().stopping.store(true, Relaxed);
    }
}

/// Checks that `range` can take `advice`, and calls `then` with its memory and its bytes in that.
fn with_range(
    table: &Table<Key>,
    pd: Pd,
    advice: Advice,
    range: &Sge,
    then: impl FnOnce(&Paged, Range<usize>) -> Result,
) -> Result {
    let found = Key::find(table, range.lkey).ok_or(EFAULT)?;
    if matches!(*found, Key::Window(_)) {
        return Err(EINVAL);
    }
    let region = found.region(range.lkey).ok_or(EFAULT)?;
    let writable = region.grant.access.contains(Access::LOCAL_WRITE);
    if region.pd != pd || (advice == Advice::Write && !writable) {
        return Err(EPERM);
    }
    let Backing::Paged(paged) = &region.backing else {
        return Err(EINVAL);
    };
    let start = region.grant.offset(range.addr, range.length.into());
    let start = start.ok_or(EFAULT)?;
    then(paged, start..start.saturating_add(range.length as usize))
}

/// Does what `ibv_advise_mr` asks, unless any of the ranges is wrong.
pub(super) fn advise(
    table: &Table<Key>,
    pd: Pd,
    advice: Advice,
    ranges: &[Sge],
    wait: bool,
) -> Result {
    for range in ranges {
        with_range(table, pd, advice, range, |_, _| Ok(()))?;
    }
    ranges.iter().try_for_each(|range| {
        with_range(table, pd, advice, range, |paged, bytes| {
            if !wait && paged.defer(bytes.clone(), advice) {
                return Ok(());
            }
            let fetched = fetch(paged.mirror(), bytes, advice, rdma::mr::is_killed);
            if wait {
                fetched
            } else {
                Ok(())
            }
        })
    })
}
