// SPDX-License-Identifier: GPL-2.0

//! Regions that are paged on demand, and making their pages present ahead of use.

use super::{
    keys::Key,
    region::Backing,
    workers::{
        Job,
        JobId,
        JobQueue,
        Membership,
        Priority, //
    },
    Pd, //
};
use crate::device::Device;
use core::ops::Range;
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNodeReservation, //
    },
    sizes::SZ_2M,
    sync::{
        Arc,
        Mutex, //
    },
};
use rdma::{
    mr::{
        Access,
        Advice,
        Mirror, //
    },
    wr::Sge, //
};

/// The bytes that are fetched before looking whether to go on.
const STEP: usize = SZ_2M;

/// Fetches `bytes` step by step, until that fails or the task is killed.
fn fetch(mirror: &Mirror, bytes: Range<usize>, advice: Advice) -> Result {
    bytes.clone().step_by(STEP).try_for_each(|start| {
        if rdma::mr::is_killed() {
            return Err(EINTR);
        }
        mirror.fetch(start..bytes.end.min(start.saturating_add(STEP)), advice)
    })
}

/// The advice that waits for one region's job. The process pays for it.
#[derive(Default)]
struct Backlog {
    /// In the order in which they were given.
    ranges: RBTree<u64, (Range<usize>, Advice)>,
    given: u64,
    /// The job is queued or running. It goes on until it finds no range.
    has_job: bool,
}

impl Backlog {
    /// Returns the next [`STEP`] of the oldest range, and the number of that range.
    fn take_step(&mut self) -> Option<(u64, Range<usize>, Advice)> {
        self.has_job = !self.ranges.is_empty();
        let mut oldest = self.ranges.cursor_front_mut()?;
        let (&number, (rest, advice)) = oldest.current_mut();
        let step = rest.start..rest.end.min(rest.start.saturating_add(STEP));
        let advice = *advice;
        rest.start = step.end;
        if rest.start == rest.end {
            oldest.remove_current();
        }
        Some((number, step, advice))
    }
}

#[pin_data]
struct Prefetcher {
    mirror: Arc<Mirror>,
    jobs: JobQueue,
    #[pin]
    backlog: Mutex<Backlog>,
}

impl Prefetcher {
    /// Leaves `bytes` to a worker.
    fn defer(this: &Arc<Self>, bytes: Range<usize>, advice: Advice) -> Result {
        let room = RBTreeNodeReservation::new(GFP_KERNEL_ACCOUNT)?;
        let mut backlog = this.backlog.lock();
        if !backlog.has_job {
            (this.jobs).submit(this.clone(), Priority::Advice, GFP_KERNEL_ACCOUNT)?;
            backlog.has_job = true;
        }
        backlog.given = backlog.given.wrapping_add(1);
        let node = room.into_node(backlog.given, (bytes, advice));
        backlog.ranges.insert(node);
        Ok(())
    }
}

impl Job for Prefetcher {
    /// Takes one step, so that each has its own deadline and requests' faults can come between.
    fn run(&self, _id: JobId) -> bool {
        let Some((number, step, advice)) = self.backlog.lock().take_step() else {
            return false;
        };
        // Nobody waits to hear of a failure, but it ends that range as it would in the verb.
        if self.mirror.fetch(step, advice).is_err() {
            self.backlog.lock().ranges.remove(&number);
        }
        true
    }
}

/// The memory of a region that is paged on demand.
///
/// Dropping it kills the region's page faults. That sleeps, but not until they have ended.
pub(super) struct Paged {
    prefetcher: Arc<Prefetcher>,
    membership: Membership,
}

impl Paged {
    pub(super) fn new(device: &Device, mirror: Mirror) -> Result<Self> {
        let mirror = Arc::new(mirror, GFP_KERNEL_ACCOUNT)?;
        let membership = device.common.paging.join()?;
        let jobs = membership.queue.clone();
        let prefetcher = pin_init!(Prefetcher {
            mirror,
            jobs,
            backlog <- new_mutex!(Backlog::default()),
        });
        Ok(Self {
            prefetcher: Arc::pin_init(prefetcher, GFP_KERNEL_ACCOUNT)?,
            membership,
        })
    }

    /// Whoever fetches pages does so through a clone, and lets go of the region first.
    #[inline]
    pub(super) fn mirror(&self) -> &Arc<Mirror> {
        &self.prefetcher.mirror
    }

    /// Returns where to queue the region's page faults.
    pub(super) fn jobs(&self) -> &JobQueue {
        &self.membership.queue
    }
}

impl Drop for Paged {
    fn drop(&mut self) {
        // Before `membership` kills the running jobs, so that the queued ones fail at once.
        self.mirror().retire();
    }
}

/// What one range of advice comes to: a region's prefetcher, and bytes in that region.
type Target = (Arc<Prefetcher>, Range<usize>);

/// Checks that `range` can take `advice`. A region of no length has nothing to fetch.
fn resolve(device: &Device, pd: Pd, advice: Advice, range: &Sge) -> Result<Option<Target>> {
    // The errors must not tell which keys other processes have.
    let found = Key::find(&device.regions, range.lkey)
        .filter(|it| it.pd().is_some_and(|other| other.is_beside(pd)))
        .ok_or(EFAULT)?;
    if matches!(*found, Key::Window(_)) {
        return Err(EINVAL);
    }
    let region = found.region(range.lkey).ok_or(EFAULT)?;
    let access = region.grant.access;
    if region.pd != pd || (advice == Advice::Write && !access.contains(Access::LOCAL_WRITE)) {
        return Err(EPERM);
    }
    if !access.contains(Access::ON_DEMAND) {
        return Err(EINVAL);
    }
    let start = region.grant.offset(range.addr, range.length.into());
    let start = start.ok_or(EFAULT)?;
    let Backing::Paged(paged) = &region.backing else {
        return Ok(None);
    };
    let bytes = start..start.saturating_add(range.length as usize);
    Ok(Some((paged.prefetcher.clone(), bytes)))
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
        resolve(device, pd, advice, range)?;
    }
    for range in ranges {
        match resolve(device, pd, advice, range)? {
            Some((prefetcher, bytes)) if wait => fetch(&prefetcher.mirror, bytes, advice)?,
            Some((prefetcher, bytes)) => Prefetcher::defer(&prefetcher, bytes, advice)?,
            None => {}
        }
    }
    Ok(())
}
