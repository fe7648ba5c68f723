// SPDX-License-Identifier: GPL-2.0

//! The verbs of PDs, MRs and MWs.

use super::device::Rox;
use crate::mr::{
    OwnedKey,
    Pd, //
};
use kernel::prelude::*;
use rdma::{
    mr::{
        Access,
        Advice,
        FastRegion,
        MemoryRegion,
        MemoryWindow,
        Sge, //
        UserMemory,
        WindowType,
    },
    pd::ProtectionDomain,
    udata::Udata, //
};

impl ProtectionDomain<Rox> for Pd {
    fn create(_rox: &Rox, udata: Option<&mut Udata<'_>>) -> Result<Self> {
        Ok(Self::new(udata.map(|udata| udata.context_id())))
    }
}

pub(crate) struct MrHandle(OwnedKey);

#[vtable]
impl MemoryRegion<Rox> for MrHandle {
    /// A GiB of small pages. An MR's lists take 16 bytes for each page that it was made for.
    const MAX_FAST_PAGES: u32 = 1 << 18;
    const TAKES_DMABUFS: bool = true;

    fn register(rox: &Rox, pd: &Pd, memory: &UserMemory) -> Result<Self> {
        rox.device.keys.add_user_mr(*pd, memory).map(Self)
    }

    fn reregister(&mut self, rox: &Rox, pd: &Pd, memory: &UserMemory, moved: bool) -> Result {
        rox.device.keys.reregister(&mut self.0, *pd, memory, moved)
    }

    fn dma(rox: &Rox, _pd: &Pd, access: Access) -> Result<Self> {
        rox.device.keys.add_dma_mr(access).map(Self)
    }

    fn fast(rox: &Rox, pd: &Pd, region: FastRegion) -> Result<Self> {
        rox.device.keys.add_fast_mr(*pd, region).map(Self)
    }

    fn key(&self) -> u32 {
        self.0.key
    }

    fn retire(&self) -> Result {
        self.0.retire()
    }

    fn advise(rox: &Rox, pd: &Pd, advice: Advice, ranges: &[Sge], wait: bool) -> Result {
        rox.device.keys.advise(*pd, advice, ranges, wait)
    }
}

pub(crate) struct MwHandle(OwnedKey);

impl MemoryWindow<Rox> for MwHandle {
    fn create(rox: &Rox, pd: &Pd, kind: WindowType) -> Result<Self> {
        rox.device.keys.add_mw(*pd, kind).map(Self)
    }

    fn key(&self) -> u32 {
        self.0.key
    }
}
