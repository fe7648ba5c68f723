// SPDX-License-Identifier: GPL-2.0

//! Waiting on behalf of a QP, which cannot: for absent pages, and for a key's last holder.

use super::{
    keys::Key,
    recent::Recent,
    region::Backing,
    workers::{
        Job,
        JobId,
        JobQueue,
        Priority,
        Ticket,
        PATIENCE_NS, //
    },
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

/// How soon to try again when there was no memory to queue a job with.
const RETRY_NS: u64 = 1_000_000;

/// What a request needs of some bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Need {
    /// Their pages, of which the first is absent.
    Read,
    /// Likewise, for writing.
    Write,
    /// That they are persistent memory. Only the process's mappings tell, and reading those sleeps.
    Persistence,
}

/// Bytes of a region that a request cannot use without a worker's help.
#[derive(Clone)]
pub(super) struct Miss {
    pub(super) key: u32,
    pub(super) bytes: Range<usize>,
    pub(super) need: Need,
    /// The region's [`Mirror::version`] at the time. A verdict holds only while that is the same.
    pub(super) version: u64,
}

impl Miss {
    fn advice(&self) -> Advice {
        match self.need {
            Need::Write => Advice::Write,
            Need::Read | Need::Persistence => Advice::Read,
        }
    }

    /// Makes the pages present, or returns the bytes of the first that cannot be.
    fn fetch(&self, mirror: &Mirror) -> Option<Range<usize>> {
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
}

/// What a worker has found that a retry could not see for itself: a page that cannot be had, or
/// whether bytes are persistent.
pub(super) struct Verdict {
    miss: Miss,
    result: Result<(), Fault>,
}

impl Verdict {
    fn denial(miss: Miss) -> Self {
        let result = Err(Fault::Denied);
        Self { miss, result }
    }

    /// Returns whether it holds for `miss`.
    fn answers(&self, miss: &Miss) -> bool {
        let ours = &self.miss;
        (ours.key, ours.version) == (miss.key, miss.version)
            && match (ours.need, miss.need) {
                (Need::Persistence, Need::Persistence) => ours.bytes == miss.bytes,
                (Need::Read, Need::Read | Need::Write) | (Need::Write, Need::Write) => {
                    ours.bytes.contains(&miss.bytes.start)
                }
                _ => false,
            }
    }
}

/// A miss that has been left to a worker.
struct Pending {
    miss: Miss,
    ticket: Ticket,
    /// When to stop waiting for it.
    deadline_ns: u64,
}

#[derive(Default)]
struct Misses {
    /// One is served at a time. The wake that follows it brings any others back.
    pending: Option<Pending>,
    /// For the next run that has the same miss.
    verdict: Option<Verdict>,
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
        let streak = match miss.need {
            Need::Write => writes,
            Need::Read | Need::Persistence => reads,
        };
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

    fn reset(&self) {
        self.with(|misses| {
            misses.verdict = None;
            if let Some(pending) = misses.pending.take() {
                pending.ticket.cancel();
            }
        });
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

    fn serve(&self, miss: Miss) -> Option<Verdict> {
        // If the region has gone or changed, the retry finds that out for itself.
        let (mirror, length) = self.mirror(miss.key)?;
        if miss.need == Need::Persistence {
            let is_persistent = mirror.is_persistent(miss.bytes.clone());
            let result = is_persistent.then_some(()).ok_or(Fault::Denied);
            return Some(Verdict { miss, result });
        }
        if let Some(bytes) = miss.fetch(&mirror) {
            return Some(Verdict::denial(Miss { bytes, ..miss }));
        }
        let Range { start, end } = self.with(|misses| misses.predict(&miss));
        // Nobody has asked for these yet.
        let _ = mirror.fetch(start..end.min(length), miss.advice());
        None
    }

    /// Wakes the QP with the outcome of job `id`, unless it has stopped waiting for that.
    fn finish(&self, id: JobId, verdict: Option<Verdict>) {
        let was_pending = self.with(|misses| {
            let pending = misses.pending.take_if(|it| it.ticket.id == id);
            pending.map(|_| misses.verdict = verdict).is_some()
        });
        if was_pending {
            self.wake.run();
        }
    }
}

impl Job for Faults {
    fn run(&self, id: JobId) -> bool {
        let miss = self.with(|misses| {
            let pending = misses.pending.as_ref().filter(|it| it.ticket.id == id);
            pending.map(|it| it.miss.clone())
        });
        self.finish(id, miss.and_then(|miss| self.serve(miss)));
        false
    }

    fn abandon(&self, id: JobId) {
        self.finish(id, None);
    }
}

/// The pager's reference, as against its jobs'. Dropping it cancels the pending miss.
struct OwnFaults(Arc<Faults>);

impl Drop for OwnFaults {
    fn drop(&mut self) {
        self.0.reset();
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
            Key::wait(found);
        }
        self.wake.run();
    }
}

/// Wakes one half of a QP when what it was told to do later can be done.
///
/// Dropping it sleeps, but not for a page fault.
#[pin_data]
pub(crate) struct Pager {
    faults: OwnFaults,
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
        let faults = OwnFaults(Arc::pin_init(faults, GFP_KERNEL_ACCOUNT)?);
        let holders = Work::on(device.common.workqueue.clone(), holders);
        Ok(pin_init!(Self {
            faults,
            deadline <- deadline,
            holders <- holders,
        }))
    }

    /// Cancels the pending miss and forgets the last verdict, for a QP that starts afresh.
    pub(crate) fn reset(&self) {
        self.faults.0.reset();
    }

    /// Returns the verdict on `miss` if there is one, and otherwise leaves it to `jobs`.
    pub(super) fn ask(
        &self,
        miss: Miss,
        jobs: &JobQueue,
        recent: &Recent,
        meter: &Meter,
    ) -> Result<(), Fault> {
        let now_ns = time::monotonic_ns();
        let mut misses = self.faults.0.misses.lock();
        if let Some(late) = misses.pending.take_if(|it| now_ns >= it.deadline_ns) {
            late.ticket.cancel();
            // However the mappings have changed meanwhile, the request has waited long enough.
            let denial = Verdict::denial(Miss {
                version: miss.version,
                ..late.miss
            });
            misses.verdict = Some(denial).filter(|it| it.answers(&miss));
        }
        let verdict = misses.verdict.take_if(|it| it.answers(&miss));
        let verdict = verdict.or_else(|| recent.verdict.take());
        let answer = verdict.as_ref().filter(|it| it.answers(&miss));
        let result = answer.map(|it| it.result);
        recent.verdict.set(verdict);
        if let Some(result) = result {
            return result;
        }
        if misses.pending.is_some() {
            return Err(Fault::Later);
        }

        match jobs.submit(self.faults.0.clone(), Priority::Request, GFP_NOWAIT) {
            Ok(ticket) => {
                let is_fault = miss.need != Need::Persistence;
                meter.count(Counter::PageFaults, is_fault.into());
                let deadline_ns = now_ns.saturating_add(PATIENCE_NS);
                self.deadline.start(deadline_ns);
                misses.pending = Some(Pending {
                    miss,
                    ticket,
                    deadline_ns,
                });
            }
            Err(error) if error == ENOMEM => self.deadline.start(now_ns.saturating_add(RETRY_NS)),
            Err(_) => return Err(Fault::Denied),
        }
        Err(Fault::Later)
    }

    /// Has the QP woken when `key`, which is being revoked, has no holder.
    pub(super) fn wait_for(&self, key: u32) -> Fault {
        self.holders.handler().key.store(key, Relaxed);
        self.holders.schedule();
        Fault::Later
    }
}
