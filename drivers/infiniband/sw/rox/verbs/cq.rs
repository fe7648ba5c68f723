// SPDX-License-Identifier: GPL-2.0

//! The verbs of CQs.

use super::device::Rox;
use crate::queue::Cq;
use kernel::{
    prelude::*,
    sync::Arc, //
};
use rdma::{
    cq::{
        CompletionQueue,
        Init,
        Polled, //
    },
    udata::Udata, //
};

/// The core's reference to a CQ. Its QPs have others.
pub(crate) struct CqHandle(pub(super) Arc<Cq>);

#[vtable]
impl CompletionQueue<Rox> for CqHandle {
    fn create(rox: &Rox, init: Init, udata: Option<&mut Udata<'_>>) -> Result<Self> {
        Cq::new(init, rox.clock, udata).map(Self)
    }

    fn capacity(&self) -> u32 {
        self.0.capacity()
    }

    fn resize(&self, entries: u32, udata: &mut Udata<'_>) -> Result {
        self.0.resize(entries, udata)
    }

    fn moderate(&self, count: u16, period_us: u16) -> Result {
        self.0.moderate(count, period_us)
    }

    fn poll(&self, polled: &mut Polled<'_>) -> Result {
        self.0.poll(polled)
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
