// SPDX-License-Identifier: GPL-2.0

//! A port's speed as a number. Its attributes can give only the nearest of InfiniBand's.

use crate::{
    bindings,
    device::{
        self,
        Driver, //
    },
};
use kernel::{
    error::{
        from_result,
        to_result, //
    },
    prelude::*, //
};

/// The unit of the verb, and of the core's rates, in Mbit/s.
const UNIT: u32 = 100;

/// # Safety
///
/// Must be called as `ib_device_ops.query_port_speed` of a device of `T`.
pub(super) unsafe extern "C" fn query<T: Driver>(
    device: *mut bindings::ib_device,
    port: u32,
    speed: *mut u64,
) -> c_int {
    from_result(|| {
        let mut attr = bindings::ib_port_attr::default();
        let mut nominal = bindings::ib_port_speed_info::default();
        // SAFETY: The core keeps the device and has checked the port, as it does for `query_port`.
        // The outputs are references.
        let netdev = unsafe {
            to_result(super::query::<T>(device, port, &mut attr))?;
            to_result(bindings::ib_port_attr_to_speed_info(
                &mut attr,
                &mut nominal,
            ))?;
            device::port_netdev(device, port).ok_or(ENODEV)?
        };
        // `SPEED_UNKNOWN` is -1.
        let units = match netdev.speed().filter(|it| *it as i32 > 0) {
            _ if attr.state != bindings::IB_PORT_ACTIVE => 0,
            Some(mbps) => mbps.div_ceil(UNIT),
            None => nominal.rate as u32,
        };
        // SAFETY: The core passes an output that is valid for writes.
        unsafe { speed.write(units.into()) };
        Ok(0)
    })
}
