// SPDX-License-Identifier: GPL-2.0

//! Counters objects, which read counters by item number.

use super::{
    latency::Watch,
    Histogram,
    COUNTERS, //
};
use crate::{
    abi,
    device::{
        Device,
        Rox, //
    },
    qp::Qp, //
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
    privilege::Caller,
    table::Hold,
    time, //
};
use roce::Qpn;

pub(crate) struct Items {
    device: Arc<Device>,
    /// What each port read when the object was created.
    baselines: KVec<[u64; COUNTERS]>,
    /// It has this once it has read a histogram.
    watch: SetOnce<Watch>,
}

impl Items {
    fn port_value(&self, index: usize, counter: usize) -> Option<u64> {
        let baseline = self.baselines.get(index)?.get(counter)?;
        let total = self.device.ports.get(index)?.total(counter);
        Some(total.wrapping_sub(*baseline))
    }

    fn find_qp(&self, object: u32) -> Option<Hold<'_, Qp>> {
        let port = (object >> abi::ROX_OBJECT_PORT_SHIFT).wrapping_add(1);
        let (number, index) = match object & Qpn::MULTICAST.get() {
            number if number == Qpn::GSI.get() => (number, self.device.port(port)?.gsi()?),
            _ => (object, object),
        };
        (self.device.common.qps.get(index))
            .filter(|qp| qp.number == number && Arc::ptr_eq(&qp.device, &self.device))
    }

    fn qp_value(&self, object: u32, counter: u16, caller: &Caller<'_>) -> Option<u64> {
        let qp = (self.find_qp(object)).filter(|qp| caller.may_inspect(qp.creator.as_ref()))?;
        if !Histogram::has(counter.into()) {
            return qp.counters.read(counter.into());
        }
        if self.watch.as_ref().is_none() {
            self.watch.populate(self.device.watchers.join());
        }
        match qp.start_timing().ok()? {
            Some(histogram) => histogram.read(counter.into()),
            None => Some(0),
        }
    }

    fn value(&self, item: u64, caller: &Caller<'_>) -> Option<u64> {
        let scope = item >> abi::ROX_ITEM_SCOPE_SHIFT;
        // This fails if a reserved bit is set.
        let object = (item ^ (scope << abi::ROX_ITEM_SCOPE_SHIFT)) >> abi::ROX_ITEM_OBJECT_SHIFT;
        let (object, counter) = (u32::try_from(object).ok()?, item as u16);
        match scope as u32 {
            abi::ROX_SCOPE_PORT => self.port_value(object as usize, counter.into()),
            abi::ROX_SCOPE_QP => self.qp_value(object, counter, caller),
            _ => None,
        }
    }
}

impl Counters<Rox> for Items {
    fn create(rox: &Rox) -> Result<Self> {
        let mut baselines = KVec::with_capacity(rox.device.ports.len(), GFP_KERNEL_ACCOUNT)?;
        for port in &rox.device.ports {
            let totals = core::array::from_fn(|counter| port.total(counter));
            baselines.push(totals, GFP_KERNEL_ACCOUNT)?;
        }
        Ok(Self {
            device: rox.device.clone(),
            baselines,
            watch: SetOnce::new(),
        })
    }

    /// Every sample is fresh: summing a counter costs no more than looking in a cache would.
    fn read(&self, item: u64, options: ReadOptions, caller: &Caller<'_>) -> Sample {
        self.value(item, caller)
            .map_or_else(Sample::default, |value| Sample {
                value,
                timestamp: if options.timestamps {
                    time::real_ns()
                } else {
                    0
                },
            })
    }
}
