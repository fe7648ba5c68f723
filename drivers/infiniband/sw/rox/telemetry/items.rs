// SPDX-License-Identifier: GPL-2.0

//! Counters objects, which read counters by item number.

use super::{
    CounterSet,
    COUNTERS, //
};
use crate::{
    abi,
    device::Rox, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use rdma::{
    counters::{
        Counters,
        ReadOptions,
        Sample, //
    },
    time, //
};

/// A port's set, and what it read when the object was created.
struct Baseline {
    set: Arc<CounterSet>,
    values: [u64; COUNTERS],
}

pub(crate) struct Items {
    ports: KVec<Baseline>,
}

impl Items {
    fn value(&self, item: u64) -> Option<u64> {
        // Any other scope or reserved bit then names a port that is not there.
        static_assert!(abi::ROX_SCOPE_PORT == 0);
        let port = self
            .ports
            .get((item >> abi::ROX_ITEM_OBJECT_SHIFT) as usize)?;
        let counter = usize::from(item as u16);
        Some((port.set.read(counter)?).wrapping_sub(*port.values.get(counter)?))
    }
}

impl Counters<Rox> for Items {
    fn create(rox: &Rox) -> Result<Self> {
        let mut ports = KVec::with_capacity(rox.device.ports.len(), GFP_KERNEL_ACCOUNT)?;
        for port in &rox.device.ports {
            let baseline = Baseline {
                set: port.counters.clone(),
                values: core::array::from_fn(|counter| port.counters.read(counter).unwrap_or(0)),
            };
            ports.push(baseline, GFP_KERNEL_ACCOUNT)?;
        }
        Ok(Self { ports })
    }

    /// Every sample is fresh: summing a counter costs no more than looking in a cache would.
    fn read(&self, item: u64, options: ReadOptions) -> Sample {
        self.value(item)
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
