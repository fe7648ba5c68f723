// SPDX-License-Identifier: GPL-2.0

//! Histograms of the time from a send request's doorbell to its completion.

use super::Qp;
use crate::base::abi;
use kernel::{
    new_spinlock,
    new_spinlock_irq,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc,
        SetOnce,
        SpinLock,
        SpinLockIrq, //
    }, //
};
use support::time;

const LAST_BUCKET: u32 = abi::ROX_LATENCY_BUCKETS - 1;

/// Returns the latency at which a bucket ends. The last has no limit.
pub(crate) fn bucket_limit_ns(bucket: u32) -> Option<u64> {
    let quarters = u64::from(4 | (bucket % 4));
    (bucket < LAST_BUCKET).then(|| quarters.wrapping_shl((bucket / 4).wrapping_add(6)))
}

fn bucket_of(ns: u64) -> u32 {
    let Some(octave) = (ns >> 8).checked_ilog2() else {
        return 0;
    };
    let quarter = ns.wrapping_shr(octave.wrapping_add(6)) as u32 % 4;
    (octave.wrapping_mul(4) | quarter)
        .wrapping_add(1)
        .min(LAST_BUCKET)
}

/// Returns the counter for the requests with this `enum rox_cqe_opcode`, if they have one.
fn kind_of(opcode: u32) -> Option<u32> {
    match opcode {
        abi::ROX_CQE_SEND | abi::ROX_CQE_SEND_IMM => Some(abi::ROX_LATENCY_SENDS),
        abi::ROX_CQE_WRITE | abi::ROX_CQE_WRITE_IMM => Some(abi::ROX_LATENCY_WRITES),
        abi::ROX_CQE_READ => Some(abi::ROX_LATENCY_READS),
        abi::ROX_CQE_COMPARE_SWAP | abi::ROX_CQE_FETCH_ADD | abi::ROX_CQE_ATOMIC_WRITE => {
            Some(abi::ROX_LATENCY_ATOMICS)
        }
        _ => None,
    }
}

/// The number of a device's counters objects that have read a histogram.
#[pin_data]
pub(crate) struct HistogramReaders {
    #[pin]
    count: SpinLock<usize>,
    /// The number of the current period, which ends when the last reader is destroyed. A histogram
    /// runs until the end of the period in which it was read.
    period: Atomic<u64>,
}

impl HistogramReaders {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let readers = pin_init!(Self {
            count <- new_spinlock!(0),
            period: Atomic::new(1),
        });
        Arc::pin_init(readers, GFP_KERNEL)
    }

    pub(crate) fn join(self: &Arc<Self>) -> HistogramReader {
        let mut count = self.count.lock();
        *count = count.wrapping_add(1);
        HistogramReader(self.clone())
    }
}

/// One count in [`HistogramReaders`].
pub(crate) struct HistogramReader(Arc<HistogramReaders>);

impl Drop for HistogramReader {
    fn drop(&mut self) {
        let mut count = self.0.count.lock();
        *count = count.wrapping_sub(1);
        if *count == 0 {
            self.0.period.add(1, Relaxed);
        }
    }
}

/// The time at which the WQEs from `start` up to `end` were first seen.
#[derive(Clone, Copy, Default)]
struct PostTime {
    start: u32,
    end: u32,
    ns: u64,
}

/// A ring of [`PostTime`]s. A process that lies about its index can spoil only its own figures.
struct PostTimes {
    /// It has as many entries as the send queue, which is a power of two.
    ring: KVVec<PostTime>,
    added: usize,
    removed: usize,
    /// The first request that has not been seen.
    unseen: u32,
}

fn is_before(index: u32, other: u32) -> bool {
    other.wrapping_sub(index) as i32 > 0
}

impl PostTimes {
    fn slot(&mut self, index: usize) -> Option<&mut PostTime> {
        let position = index & self.ring.len().wrapping_sub(1);
        self.ring.get_mut(position)
    }

    fn add(&mut self, end: u32, clock: impl FnOnce() -> u64) -> Option<()> {
        let start = self.unseen;
        if is_before(start, end) && self.added.wrapping_sub(self.removed) < self.ring.len() {
            let ns = clock();
            *self.slot(self.added)? = PostTime { start, end, ns };
            (self.added, self.unseen) = (self.added.wrapping_add(1), end);
        }
        Some(())
    }

    /// Returns when the oldest request was seen, if it has been.
    fn take(&mut self, index: u32) -> Option<u64> {
        while self.removed != self.added {
            let oldest = *self.slot(self.removed)?;
            // If so, its requests had completed by the time that the histogram started.
            let is_stale = !is_before(index, oldest.end);
            // Each pass removes or returns, whatever the process has claimed for `end`.
            if is_stale || index.wrapping_add(1) == oldest.end {
                self.removed = self.removed.wrapping_add(1);
            }
            if !is_stale {
                return (!is_before(index, oldest.start)).then_some(oldest.ns);
            }
        }
        None
    }
}

/// A QP's histogram, which it has from the first time that it is read.
pub(crate) struct Latency {
    /// The period in which the histogram was last read, or zero once the QP has seen that end.
    period: Atomic<u64>,
    histogram: SetOnce<Arc<Histogram>>,
}

impl Latency {
    pub(crate) fn new() -> Self {
        Self {
            period: Atomic::new(0),
            histogram: SetOnce::new(),
        }
    }

    /// Returns the histogram if it is running. One that has paused costs no more than none.
    #[inline(always)]
    fn running(&self, readers: &Arc<HistogramReaders>) -> Option<&Histogram> {
        match self.period.load(Relaxed) {
            0 => None,
            period => self.unless_ended(period, readers),
        }
    }

    #[cold]
    fn unless_ended(&self, period: u64, readers: &HistogramReaders) -> Option<&Histogram> {
        if period < readers.period.load(Relaxed) {
            // This fails if a reader has just started it again.
            _ = self.period.cmpxchg(period, 0, Relaxed);
            return None;
        }
        self.histogram.as_ref().map(|it| &**it)
    }

    /// Returns whether it has a histogram, running or not.
    fn has_histogram(&self) -> bool {
        self.histogram.as_ref().is_some()
    }

    /// Has the histogram run from request `next` until the period ends.
    ///
    /// If there is none yet, it takes `spare`. It neither allocates nor frees, so it never sleeps.
    fn start(
        &self,
        readers: &Arc<HistogramReaders>,
        spare: &mut Option<Arc<Histogram>>,
        next: impl FnOnce() -> u32,
    ) -> Option<()> {
        // Readers take turns: a second restart would discard what has been seen since the first.
        let _guard = readers.count.lock();
        if !self.has_histogram() {
            self.histogram.populate(spare.take()?);
        }
        let histogram = self.histogram.as_ref()?;
        if self.running(readers).is_none() {
            histogram.restart(next());
            self.period.store(readers.period.load(Relaxed), Relaxed);
        }
        Some(())
    }
}

impl Qp {
    /// Returns the QP's histogram, if that is running.
    #[inline(always)]
    pub(super) fn histogram(&self) -> Option<&Histogram> {
        self.latency.running(&self.device.histogram_readers)
    }

    /// Starts the clock for every send WQE that has been posted by now.
    #[inline(always)]
    pub(super) fn time_posts(&self) {
        if let Some(histogram) = self.histogram() {
            histogram.posted(self.sq.next_index());
        }
    }

    /// Returns the depth to make the QP's histogram for, unless it has one.
    pub(crate) fn histogram_depth(&self) -> Option<u32> {
        (!self.latency.has_histogram()).then(|| self.sq.depth())
    }

    /// Starts the QP's histogram, and returns it. It takes `spare` if it has none yet.
    pub(crate) fn start_histogram(
        &self,
        spare: &mut Option<Arc<Histogram>>,
    ) -> Option<Arc<Histogram>> {
        let (readers, next) = (&self.device.histogram_readers, || self.sq.next_index());
        if self.histogram().is_none() {
            self.latency.start(readers, spare, next)?;
        }
        self.latency.histogram.as_ref().cloned()
    }
}

#[pin_data]
pub(crate) struct Histogram {
    #[pin]
    post_times: SpinLockIrq<PostTimes>,
    requests: Atomic<u64>,
    /// The requests of each kind, from `ROX_LATENCY_SENDS` on.
    kinds: [Atomic<u64>; 4],
    sum_ns: Atomic<u64>,
    buckets: [Atomic<u64>; abi::ROX_LATENCY_BUCKETS as usize],
}

impl Histogram {
    /// Makes a histogram for a send queue of this depth, which takes 16 bytes a WQE. May sleep.
    pub(crate) fn new(depth: u32) -> Result<Arc<Self>> {
        let post_times = PostTimes {
            ring: KVVec::from_elem(PostTime::default(), depth as usize, GFP_KERNEL_ACCOUNT)?,
            added: 0,
            removed: 0,
            unseen: 0,
        };
        let histogram = pin_init!(Self {
            post_times <- new_spinlock_irq!(post_times),
            requests: Atomic::new(0),
            kinds: core::array::from_fn(|_| Atomic::new(0)),
            sum_ns: Atomic::new(0),
            buckets <- pin_init::init_array_from_fn(|_| Atomic::new(0)),
        });
        Arc::pin_init(histogram, GFP_KERNEL_ACCOUNT)
    }

    /// Times the requests from `next` on, and none before it.
    pub(crate) fn restart(&self, next: u32) {
        let mut post_times = self.post_times.lock();
        (post_times.removed, post_times.unseen) = (post_times.added, next);
    }

    /// Records that the requests before `end` have been posted, in any context.
    #[cold]
    pub(crate) fn posted(&self, end: u32) {
        self.post_times.lock().add(end, time::monotonic_ns);
    }

    /// Records that WQE `index`, the oldest, has ended with this `enum rox_cqe_opcode`.
    ///
    /// The caller holds the send half's lock.
    #[cold]
    pub(crate) fn completed(&self, index: u32, opcode: u32, succeeded: bool) {
        let posted_ns = self.post_times.lock().take(index);
        let Some(posted_ns) = posted_ns.filter(|_| succeeded) else {
            return;
        };
        let ns = time::monotonic_ns().saturating_sub(posted_ns);
        let add = |to: &Atomic<u64>, it| to.store(to.load(Relaxed).wrapping_add(it), Relaxed);
        if let Some(bucket) = self.buckets.get(bucket_of(ns) as usize) {
            add(bucket, 1);
        }
        if let Some(kind) = kind_of(opcode).and_then(|counter| self.value(counter)) {
            add(kind, 1);
        }
        add(&self.sum_ns, ns);
        add(&self.requests, 1);
    }

    /// Returns whether a histogram has the counter with this number.
    pub(crate) fn has(counter: u32) -> bool {
        (abi::ROX_LATENCY_SENDS..=abi::ROX_LATENCY_FIRST_BUCKET + LAST_BUCKET).contains(&counter)
    }

    fn value(&self, counter: u32) -> Option<&Atomic<u64>> {
        let from = |first| counter.checked_sub(first).map(|index| index as usize);
        match counter {
            ..abi::ROX_LATENCY_REQUESTS => self.kinds.get(from(abi::ROX_LATENCY_SENDS)?),
            abi::ROX_LATENCY_REQUESTS => Some(&self.requests),
            abi::ROX_LATENCY_SUM_NS => Some(&self.sum_ns),
            _ => self.buckets.get(from(abi::ROX_LATENCY_FIRST_BUCKET)?),
        }
    }

    pub(crate) fn read(&self, counter: u32) -> Option<u64> {
        Some(self.value(counter)?.load(Relaxed))
    }
}

#[cfg(CONFIG_RDMA_ROX_KUNIT_TEST)]
#[kunit_tests(rox_latency)]
mod tests {
    use super::*;

    #[test]
    fn each_limit_begins_the_next_bucket() {
        assert_eq!(
            (bucket_limit_ns(0), bucket_limit_ns(1)),
            (Some(256), Some(320))
        );
        assert_eq!(bucket_limit_ns(94), Some(3_221_225_472));
        for (bucket, next) in (0..LAST_BUCKET).zip(1..) {
            let limit = bucket_limit_ns(bucket).unwrap_or(0);
            assert_eq!(bucket_of(limit.wrapping_sub(1)), bucket);
            assert_eq!(bucket_of(limit), next);
        }
        assert_eq!((bucket_of(0), bucket_of(u64::MAX)), (0, LAST_BUCKET));
    }

    fn post_times_from(unseen: u32) -> Result<PostTimes> {
        Ok(PostTimes {
            ring: KVVec::from_elem(PostTime::default(), 4, GFP_KERNEL)?,
            added: 0,
            removed: 0,
            unseen,
        })
    }

    #[test]
    fn a_post_time_half_the_range_ahead_is_dropped() -> Result {
        let mut post_times = post_times_from(1)?;
        post_times.add(1 << 31, || 10);
        assert_eq!((post_times.take(0), post_times.removed), (None, 1));
        Ok(())
    }

    #[test]
    fn each_request_has_the_time_of_its_first_post_time() -> Result {
        let mut post_times = post_times_from(u32::MAX)?;
        for (end, ns) in [(1, 10), (1, 20), (0, 30), (2, 40)] {
            post_times.add(end, || ns);
        }
        let times = [u32::MAX - 1, u32::MAX, 0, 1, 2].map(|index| post_times.take(index));
        assert_eq!(times, [None, Some(10), Some(10), Some(40), None]);

        post_times.add(3, || 50);
        post_times.add(4, || 60);
        assert_eq!(post_times.take(3), Some(60));
        Ok(())
    }
}
