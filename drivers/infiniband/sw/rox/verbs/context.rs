// SPDX-License-Identifier: GPL-2.0

//! A process's open device.

use super::device::Rox;
use crate::{
    base::{
        abi,
        limits,
        ClockPageUser,
        Port,
        Ports, //
    },
    queue, //
};
use kernel::prelude::*;
use rdma::udata::{
    Protection,
    Query,
    Udata, //
};
use support::time;

pub(crate) struct Context {
    _clock_page: ClockPageUser,
}

#[vtable]
impl rdma::context::Context<Rox> for Context {
    fn create(rox: &Rox, udata: &mut Udata<'_>) -> Result<Self> {
        let (device, catalogue) = (&rox.device, &rox.shared.catalogue);
        let clock_page = rox.clock_page.open()?;

        let response = abi::rox_alloc_ucontext_resp {
            clock: queue::share(udata, &clock_page.memory, Protection::ReadOnly)?,
            counters: queue::share(udata, &catalogue.memory, Protection::ReadOnly)?,
            raw_offset_ns: time::namespace_offset_ns() as u64,
            counter_count: catalogue.entries,
            counter_desc_size: size_of::<abi::rox_counter_desc>() as u32,
            qp_caps: device.qp_caps,
            ..Default::default()
        };
        udata.respond(&response)?;
        Ok(Self {
            _clock_page: clock_page,
        })
    }

    fn query_device(rox: &Rox, query: &mut Query<'_>) -> Result {
        // The provider makes this call when it finds that the page has drifted.
        rox.clock_page.wall_clock.correct_page();
        query.respond(&abi::rox_query_device_resp {
            comp_mask: (abi::ROX_QUERY_DEVICE_RAW_OFFSET
                | abi::ROX_QUERY_DEVICE_PORTS
                | abi::ROX_QUERY_DEVICE_RING_ARM
                | abi::ROX_QUERY_DEVICE_UNREPORTED
                | abi::ROX_QUERY_DEVICE_ECE)
                .into(),
            raw_offset_ns: time::namespace_offset_ns() as u64,
            ports: describe_ports(rox.device.ports()),
        })
    }
}

fn describe_ports(ports: &Ports) -> [abi::rox_port_desc; limits::PORTS] {
    let describe = |port: &Port| abi::rox_port_desc {
        counter_set: port.counters.index(),
        flags: match ports.owns_counter_set(port) {
            true => abi::ROX_PORT_OWNS_COUNTER_SET as u16,
            false => 0,
        },
    };
    core::array::from_fn(|index| ports.all().get(index).map(describe).unwrap_or_default())
}
