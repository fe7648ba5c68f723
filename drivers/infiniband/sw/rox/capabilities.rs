// SPDX-License-Identifier: GPL-2.0

//! What a device tells the RDMA core that it can make.

use crate::{
    abi,
    address,
    comp_cntr,
    context::Context,
    cq,
    device::Rox,
    limits,
    memory,
    path,
    qp,
    queue::SrqHandle,
    telemetry, //
};
use kernel::prelude::*;
use rdma::{
    device::Attributes,
    qp::AddressVector,
    udata::Udata, //
};

impl rdma::device::Driver for Rox {
    type Module = crate::LocalModule;
    type Context = Context;
    type Pd = memory::Pd;
    type Cq = cq::Handle;
    type Qp = qp::Handle;
    type Srq = SrqHandle;
    type Mr = memory::Mr;
    type Counters = telemetry::Items;
    type Statistic = telemetry::BoundHandle;
    type CompletionCounter = comp_cntr::Handle;
    type Clock = telemetry::WallClock;

    const ID: u32 = abi::ROX_DRIVER_ID;
    const ABI_VERSION: u32 = abi::ROX_ABI_VERSION;
    const DESCRIPTION: &'static CStr = c"rox";

    fn attributes(&self) -> Attributes {
        Attributes {
            // The OUI that stands for none.
            vendor_id: 0xff_ffff,
            vendor_part_id: 0,
            firmware_version: [abi::ROX_ABI_VERSION as u16, 0, 0],
            max_qp: limits::count(&limits::QP_NUMBERS),
            max_qp_wr: limits::QP_REQUESTS,
            max_sge: limits::SGES,
            max_rd_atomic: limits::RD_ATOMICS.into(),
            max_srq: limits::OBJECTS,
            max_ah: limits::OBJECTS,
            max_groups: path::MAX_GROUPS,
            max_group_members: path::MAX_GROUP_MEMBERS,
            max_cq: limits::OBJECTS,
            max_cqe: limits::CQ_ENTRIES,
            max_comp_cntr: limits::COMP_CNTRS,
            max_mr: limits::count(&limits::KEY_INDICES),
            max_mr_size: u64::MAX,
            max_pd: limits::OBJECTS,
            // 134 ms: an ACK waits for whatever else the host is doing.
            ack_delay: 15,
            core_clock_khz: self.device.clock.settings().khz.into(),
            timestamp_mask: self.device.clock.settings().mask(),
        }
    }

    fn clock(&self) -> Self::Clock {
        self.device.clock_page.wall_clock.clone()
    }

    fn admit_address(&self, av: &AddressVector, udata: Option<&mut Udata<'_>>) -> Result {
        address::admit(av, udata)
    }
}
