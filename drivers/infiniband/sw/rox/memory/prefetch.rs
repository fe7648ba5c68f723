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
        Arc,
        Mutex, //
    },
};
use rdma::{
    deferred::{
        Detached,
        DetachedQueue,
        Handler, //
    },
    mr::{
        Access,
        Advice,
        Mirror, //
    },
    wr::Sge, //
};

/// The bytes that are fetched before looking whether to go on.
const STEP: usize = SZ_2M;

/// The most ranges that wait for one region's worker. More are ignored, as advice may be.
const BACKLOG: usize = 256;

/// Fetches `bytes` step by step, until that fails or the task is killed.
fn fetch(mirror: &Mirror, bytes: Range<usize>, advice: Advice) -> Result {
    bytes.clone().step_by(STEP).try_for_each(|start| {
        if rdma::mr::is_killed() {
            return Err(EINTR);
        }
        mirror.fetch(start..bytes.end.min(start.saturating_add(STEP)), advice)
    })
}

#[pin_data]
struct Prefetcher {
    mirror: Arc<Mirror>,
    #[pin]
    backlog: Mutex<KVec<(Range<usize>, Advice)>>,
}

impl Handler for Prefetcher {
    fn run(&self) {
        let backlog = core::mem::take(&mut *self.backlog.lock());
        for (bytes, advice) in backlog {
            // It was only advice, and nobody waits to hear.
            let _ = fetch(&self.mirror, bytes, advice);
        }
    }
}

/// The memory of a region that is paged on demand. Dropping it sleeps, but not for a page fault.
pub(super) struct Paged {
    prefetcher: Detached<Prefetcher>,
    /// Those of the user who registered it.
    pub(super) workers: Arc<DetachedQueue>,
}

impl Paged {
    pub(super) fn new(device: &Device, mirror: Mirror) -> Result<Self> {
        let mirror = Arc::new(mirror, GFP_KERNEL_ACCOUNT)?;
        let prefetcher = pin_init!(Prefetcher {
            mirror,
            backlog <- new_mutex!(KVec::new()),
        });
        let workers = device.common.paging.of_current_user()?;
        let prefetcher = Detached::new::<crate::LocalModule>(prefetcher)?;
        Ok(Self {
            prefetcher,
            workers,
        })
    }

    /// Whoever fetches pages does so through a clone, and lets go of the region first.
    #[inline]
    pub(super) fn mirror(&self) -> &Arc<Mirror> {
        &self.prefetcher.handler().mirror
    }

    /// Leaves `bytes` to the worker, unless that has too much to do.
    fn defer(&self, bytes: Range<usize>, advice: Advice) {
        let mut backlog = self.prefetcher.handler().backlog.lock();
        if backlog.len() < BACKLOG && backlog.push((bytes, advice), GFP_KERNEL_ACCOUNT).is_ok() {
            self.prefetcher.schedule(&self.workers);
        }
    }
}

impl Drop for Paged {
    fn drop(&mut self) {
        self.mirror().retire();
    }
}

/// Checks that `range` can take `advice`, and calls `then` with its memory and its bytes in that.
fn with_range<R>(
    device: &Device,
    pd: Pd,
    advice: Advice,
    range: &Sge,
    then: impl FnOnce(&Paged, Range<usize>) -> R,
) -> Result<R> {
    // The errors must not tell which keys other processes have.
    let found = Key::find(&device.regions, range.lkey)
        .filter(|it| it.pd().is_some_and(|other| other.is_beside(pd)))
        .ok_or(EFAULT)?;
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
    Ok(then(
        paged,
        start..start.saturating_add(range.length as usize),
    ))
}

/// Does what `ibv_advise_mr` asks, unless any of the ranges is wrong.
pub(super) fn advise(
    device: &Device,
    pd: Pd,
    advice: Advice,
    ranges: &[Sge],
    wait: bool,
) -> Result {
    for range in ranges {
        with_range(device, pd, advice, range, |_, _| ())?;
    }
    for range in ranges {
        if wait {
            let open = |paged: &Paged, bytes| (paged.mirror().clone(), bytes);
            let (mirror, bytes) = with_range(device, pd, advice, range, open)?;
            fetch(&mirror, bytes, advice)?;
        } else {
            let defer = |paged: &Paged, bytes| paged.defer(bytes, advice);
            with_range(device, pd, advice, range, defer)?;
        }
    }
    Ok(())
}
