// SPDX-License-Identifier: GPL-2.0

//! The sets that `rdma statistic qp` binds QPs to.

use super::{
    Counter,
    CounterSet, //
};
use crate::{
    device::{
        Port,
        Rox, //
    },
    qp, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use rdma::{
    statistic::Statistic,
    table::Entry, //
};

pub(crate) struct BoundSet {
    own: Arc<CounterSet>,
    /// The one whose totals the core adds it to.
    port: Port,
}

impl BoundSet {
    #[inline(never)]
    pub(super) fn add(&self, port: &Port, counter: Counter, amount: u32) {
        // A QP stays bound when it moves to another port.
        if port.id() != self.port.id() {
            return port.count(counter, amount);
        }
        self.own.add(counter, amount);
        port.bound_totals.add(counter, amount);
    }
}

/// Such a set as the RDMA core knows it.
pub(crate) struct BoundHandle {
    set: Arc<BoundSet>,
    id: Entry<u32>,
}

impl Statistic<Rox> for BoundHandle {
    fn create(rox: &Rox, port: u32) -> Result<Self> {
        let set = BoundSet {
            own: CounterSet::unpooled()?,
            port: rox.device.port(port).ok_or(EINVAL)?.clone(),
        };
        Ok(Self {
            set: Arc::new(set, GFP_KERNEL_ACCOUNT)?,
            id: rox.device.bound_ids.insert(Ok::<_, Error>)?,
        })
    }

    fn id(&self) -> u32 {
        *self.id
    }

    fn read(&self, index: usize) -> u64 {
        self.set.own.read(index).unwrap_or(0)
    }

    fn bind(&self, qp: &qp::Handle) {
        qp.count_in(Some(&self.set));
    }

    fn unbind(qp: &qp::Handle) {
        qp.count_in(None);
    }
}
