// SPDX-License-Identifier: GPL-2.0

//! Counters objects, which read counters by item number.

use super::device::Rox;
use crate::{
    base::{
        abi,
        PortTotals,
        QpCounters,
        COUNTERS, //
    },
    qp::{
        Device,
        Histogram,
        HistogramReader,
        Qp, //
    },
};
use kernel::{
    prelude::*,
    sync::{
        Arc,
        SetOnce, //
    },
};
use rdma::{
    counters::{
        Counters,
        ReadOptions,
        Sample, //
    },
    privilege::Caller, //
};
use roce::Qpn;
use support::{
    time,
    xarray::Hold, //
};

/// Adjacent items of one port or QP. They share one lookup, and one reading of the clock.
struct ItemGroup<'a> {
    items: &'a [u64],
    samples: &'a mut [Sample],
    options: ReadOptions,
}

impl<'a> ItemGroup<'a> {
    fn counters(&self) -> impl Iterator<Item = u16> + use<'a> {
        self.items.iter().map(|&item| item as u16)
    }

    #[inline]
    fn sample(self, value_of: impl Fn(u16) -> Option<u64>) {
        const PENDING: u64 = u64::MAX;

        for (counter, sample) in self.counters().zip(&mut *self.samples) {
            if let Some(value) = value_of(counter) {
                (sample.value, sample.timestamp) = (value, PENDING);
            }
        }
        // The clock is read last, so that no value counts what happened after its timestamp.
        let now = self.options.timestamps.then(time::real_ns).unwrap_or(0);
        for sample in self.samples.iter_mut().filter(|it| it.timestamp == PENDING) {
            sample.timestamp = now;
        }
    }
}

/// A QP's counters and its histogram, which can outlive it.
struct TimedQp {
    counters: Arc<QpCounters>,
    histogram: Option<Arc<Histogram>>,
}

impl TimedQp {
    fn sample(&self, group: ItemGroup<'_>) {
        group.sample(|counter| match Histogram::has(counter.into()) {
            true => self.histogram.as_ref()?.read(counter.into()),
            false => self.counters.read(counter.into()),
        });
    }
}

pub(crate) struct ItemCounters {
    device: Arc<Device>,
    /// The values of each port's counters when the object was created.
    baselines: KVec<[u64; COUNTERS]>,
    /// It keeps histograms running, once the object has read one.
    reader: SetOnce<HistogramReader>,
    /// The first QP that was read in `ROX_SCOPE_KEPT_QP`, and the object that named it.
    kept: SetOnce<(u32, TimedQp)>,
}

impl ItemCounters {
    fn port_value(&self, index: usize, counter: usize) -> Option<u64> {
        let baseline = self.baselines.get(index)?.get(counter)?;
        let ports = self.device.ports().all();
        let total = PortTotals::new(ports.get(index)?, ports).read(counter);
        Some(total.wrapping_sub(*baseline))
    }

    fn find_qp(&self, object: u32) -> Option<Hold<'_, Qp>> {
        let port = (object >> abi::ROX_OBJECT_PORT_SHIFT).wrapping_add(1);
        let (number, index) = match object & Qpn::MULTICAST.get() {
            number if number == Qpn::GSI.get() => (number, self.device.ports().get(port)?.gsi()?),
            _ => (object, object),
        };
        (self.device.demux.qps.get(index))
            .filter(|qp| qp.number == number && Arc::ptr_eq(&qp.device, &self.device))
    }

    /// Starts the histogram of a QP, and returns all that it counts.
    fn time_qp(&self, object: u32, caller: &Caller<'_>) -> Option<TimedQp> {
        let find = || (self.find_qp(object)).filter(|qp| caller.may_inspect(qp.creator.as_ref()));
        // This is declared before `qp`, so that it is freed after the QP has been released.
        let mut spare = None;
        let mut qp = find()?;
        if let Some(depth) = qp.histogram_depth() {
            // The allocation may wait for reclaim, and that for a disk whose reset destroys the QP.
            drop(qp);
            spare = Histogram::new(depth).ok();
            // By now the number may be another QP's.
            qp = find().filter(|qp| qp.histogram_depth().is_none_or(|it| it == depth))?;
        }
        if self.reader.as_ref().is_none() {
            self.reader.populate(self.device.histogram_readers.join());
        }
        Some(TimedQp {
            counters: qp.counters.clone(),
            histogram: qp.start_histogram(&mut spare),
        })
    }

    fn sample_qp(&self, object: u32, group: ItemGroup<'_>, caller: &Caller<'_>) -> Option<()> {
        if group.counters().any(|it| Histogram::has(it.into())) {
            return self.time_qp(object, caller).map(|qp| qp.sample(group));
        }
        let qp = (self.find_qp(object)).filter(|qp| caller.may_inspect(qp.creator.as_ref()))?;
        group.sample(|counter| qp.counters.read(counter.into()));
        Some(())
    }

    fn sample_kept(&self, object: u32, group: ItemGroup<'_>, caller: &Caller<'_>) -> Option<()> {
        if self.kept.as_ref().is_none() {
            self.kept.populate((object, self.time_qp(object, caller)?));
        }
        let (kept, qp) = self.kept.as_ref()?;
        (*kept == object).then(|| qp.sample(group))
    }

    fn sample(&self, group: ItemGroup<'_>, caller: &Caller<'_>) -> Option<()> {
        let item = group.items.first()?;
        let scope = item >> abi::ROX_ITEM_SCOPE_SHIFT;
        // This fails if a reserved bit is set.
        let object = (item ^ (scope << abi::ROX_ITEM_SCOPE_SHIFT)) >> abi::ROX_ITEM_OBJECT_SHIFT;
        let object = u32::try_from(object).ok()?;
        match scope as u32 {
            abi::ROX_SCOPE_PORT => group.sample(|it| self.port_value(object as usize, it.into())),
            abi::ROX_SCOPE_QP => self.sample_qp(object, group, caller)?,
            abi::ROX_SCOPE_KEPT_QP => self.sample_kept(object, group, caller)?,
            _ => {}
        }
        Some(())
    }
}

impl Counters<Rox> for ItemCounters {
    fn create(rox: &Rox) -> Result<Self> {
        let ports = rox.device.ports().all();
        let mut baselines = KVec::with_capacity(ports.len(), GFP_KERNEL_ACCOUNT)?;
        for port in ports {
            let totals = PortTotals::new(port, ports);
            let totals = core::array::from_fn(|counter| totals.read(counter));
            baselines.push(totals, GFP_KERNEL_ACCOUNT)?;
        }
        Ok(Self {
            device: rox.device.clone(),
            baselines,
            reader: SetOnce::new(),
            kept: SetOnce::new(),
        })
    }

    /// Every sample is fresh: summing a counter costs no more than looking in a cache would.
    fn read(&self, items: &[u64], mut rest: &mut [Sample], options: ReadOptions, by: &Caller<'_>) {
        for items in items.chunk_by(|a, b| (a ^ b) >> abi::ROX_ITEM_OBJECT_SHIFT == 0) {
            let Some((samples, after)) = rest.split_at_mut_checked(items.len()) else {
                return;
            };
            rest = after;
            let group = ItemGroup {
                items,
                samples,
                options,
            };
            self.sample(group, by);
        }
    }
}
