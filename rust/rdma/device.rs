// SPDX-License-Identifier: GPL-2.0

//! RDMA devices.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use crate::{
    bindings,
    context,
    counters,
    cq,
    mr,
    net::NetDevice,
    pd,
    port,
    qp,
    udata, //
};
use kernel::{
    error::{
        from_result,
        to_result, //
    },
    module::ModuleMetadata,
    page::PAGE_SIZE,
    prelude::*,
    sync::aref::ARef,
    types::{
        Opaque,
        ScopeGuard, //
    },
};

/// A device's identity and limits.
pub struct Attributes {
    /// The vendor's OUI.
    pub vendor_id: u32,
    /// The vendor's number for the model.
    pub vendor_part_id: u32,
    /// QPs.
    pub max_qp: u32,
    /// Requests in one work queue.
    pub max_qp_wr: u32,
    /// Pieces in one request.
    pub max_sge: u32,
    /// READs and atomics in flight on one QP, in each direction.
    pub max_rd_atomic: u32,
    /// CQs.
    pub max_cq: u32,
    /// Completions in one CQ.
    pub max_cqe: u32,
    /// Memory regions.
    pub max_mr: u32,
    /// Bytes in one region.
    pub max_mr_size: u64,
    /// Protection domains.
    pub max_pd: u32,
    /// The longest time before an ACK is sent, encoded as a QP's time-out is.
    pub ack_delay: u8,
    /// The rate of the clock that stamps completions, in kHz.
    pub core_clock_khz: u64,
    /// The bits that this clock has.
    pub timestamp_mask: u64,
}

/// A driver's data for one device, which also names the types of all that the device makes.
///
/// The data is dropped when the device has been removed, after all its objects.
pub trait Driver: Sized + Send + Sync + 'static {
    /// The module that the driver is in.
    type Module: ModuleMetadata;
    /// The data for a context.
    type Context: context::Context<Self>;
    /// The data for a protection domain.
    type Pd: pd::ProtectionDomain<Self>;
    /// The data for a CQ.
    type Cq: cq::CompletionQueue<Self>;
    /// The data for a QP.
    type Qp: qp::QueuePair<Self>;
    /// The data for a memory region.
    type Mr: mr::MemoryRegion<Self>;
    /// The data for a counters object.
    type Counters: counters::Counters<Self>;

    /// The driver's own `enum rdma_driver_id`.
    const ID: u32;
    /// The version of its user ABI.
    const ABI_VERSION: u32;
    /// The node description of its devices.
    const DESCRIPTION: &'static CStr;
    /// The size of each port's GID table.
    const GIDS_PER_PORT: u16;
    /// The longest message in bytes.
    const MAX_MESSAGE_SIZE: u32;
    /// The counters that each port has.
    const PORT_COUNTERS: &'static [port::CounterName];

    /// Returns the device's identity and limits.
    fn attributes(&self) -> Attributes;

    /// Is called when the device has its name, before it has users, and again if it moves to
    /// another namespace. An error removes the device.
    fn enable(&self, name: &CStr) -> Result;

    /// Is called when a port gains an address, possibly under the RTNL.
    fn add_gid(&self, entry: &port::GidEntry) -> Result;

    /// Is called when a port loses an address, possibly under the RTNL.
    fn del_gid(&self, entry: &port::GidEntry);

    /// Reads the counter that has `index` in [`Self::PORT_COUNTERS`].
    fn port_counter(&self, port: u32, index: usize) -> u64;
}

#[repr(C)]
struct Raw<T> {
    raw: Opaque<bindings::ib_device>,
    data: T,
}

/// Returns a device's data.
///
/// # Safety
///
/// `device` must come from [`Device::register`] for `T`, and not be deallocated during `'a`.
pub(crate) unsafe fn data<'a, T: Driver>(device: *mut bindings::ib_device) -> &'a T {
    // SAFETY: The data is initialised from before registration until `dealloc_driver`.
    unsafe { &(*device.cast::<Raw<T>>()).data }
}

/// Returns the `struct device` whose reference count keeps the memory of `device`.
///
/// # Safety
///
/// `device` must not have been freed.
pub(crate) unsafe fn base(device: *mut bindings::ib_device) -> *mut kernel::bindings::device {
    // SAFETY: By the safety requirements. Both members of the union begin with that structure.
    unsafe { &raw mut (*device).__bindgen_anon_1 }.cast()
}

/// A device that was registered. Others can remove it at any time; dropping this does not.
///
/// # Invariants
///
/// The pointer holds a reference to the memory of a device that has `dealloc_driver`.
pub struct Device(*mut bindings::ib_device);

// SAFETY: Any thread may remove a device or drop a reference to it.
unsafe impl Send for Device {}

// SAFETY: The core serialises removals itself.
unsafe impl Sync for Device {}

impl Device {
    /// Registers a device with a port for each of `netdevs`.
    ///
    /// # Safety
    ///
    /// The device must be removed before the module of `T` goes.
    pub(crate) unsafe fn register<T: Driver>(
        name: &CStr,
        netdevs: &[ARef<NetDevice>],
        data: T,
    ) -> Result<Self> {
        let first = netdevs.first().ok_or(EINVAL)?;
        // The core uses the name as a format string, and would cut a long one short.
        let bytes = name.to_bytes();
        if bytes.is_empty() || bytes.contains(&b'%') {
            return Err(EINVAL);
        }
        if bytes.len() >= bindings::IB_DEVICE_NAME_MAX as usize {
            return Err(ENAMETOOLONG);
        }
        let ports = netdevs.len().try_into()?;
        let ops = operations::<T>()?;
        let net = first.namespace()?;

        // SAFETY: The size covers an `ib_device`, and we hold a reference to the namespace.
        let raw = unsafe { bindings::_ib_alloc_device(size_of::<Raw<T>>(), net.as_raw()) };
        if raw.is_null() {
            return Err(ENOMEM);
        }
        // SAFETY: The zeroed allocation is ours alone, and large enough for the data.
        unsafe {
            (&raw mut (*raw.cast::<Raw<T>>()).data).write(data);
            bindings::ib_set_device_ops(raw, &*ops);
            describe::<T>(raw, ports, first);
            kernel::bindings::get_device(base(raw));
        }
        // INVARIANT: The reference was just taken.
        let this = Self(raw);
        // SAFETY: Until registration succeeds, the device is ours to free. This drops the data.
        let unregistered = ScopeGuard::new(|| unsafe { bindings::ib_dealloc_device(raw) });

        for (port, netdev) in (1..).zip(netdevs) {
            // SAFETY: Both devices are valid, and the core takes its own reference to the netdev.
            to_result(unsafe { bindings::ib_device_set_netdev(raw, netdev.as_raw(), port) })?;
        }
        // SAFETY: The device is complete. Without a DMA device it uses virtual DMA.
        to_result(unsafe {
            bindings::ib_register_device(raw, name.as_char_ptr(), core::ptr::null_mut())
        })?;
        unregistered.dismiss();
        Ok(this)
    }

    /// Returns whether the device has not been removed yet.
    pub fn is_registered(&self) -> bool {
        // SAFETY: The memory is valid by the type invariant.
        let registered = unsafe { bindings::ib_device_try_get(self.0) };
        if registered {
            // SAFETY: Gives up the reference taken above.
            unsafe { bindings::ib_device_put(self.0) };
        }
        registered
    }

    /// Removes the device, or waits until whoever began to has finished. May sleep.
    pub fn remove(self) {
        // SAFETY: The memory is valid by the type invariant, and removal is fenced.
        unsafe { bindings::ib_unregister_device(self.0) };
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        // SAFETY: Gives up the reference of the type invariant.
        unsafe { kernel::bindings::put_device(base(self.0)) };
    }
}

fn operations<T: Driver>() -> Result<KBox<bindings::ib_device_ops>> {
    let mut ops = KBox::new(bindings::ib_device_ops::default(), GFP_KERNEL)?;
    ops.owner = kernel::module::this_module::<T::Module>().as_ptr().cast();
    ops.driver_id = T::ID;
    ops.uverbs_abi_ver = T::ABI_VERSION;
    ops.set_uverbs_robust_udata(1);
    ops.query_device = Some(query::<T>);
    ops.enable_driver = Some(enable::<T>);
    ops.dealloc_driver = Some(dealloc::<T>);
    port::install::<T>(&mut ops);
    context::install::<T>(&mut ops);
    pd::install::<T>(&mut ops);
    cq::install::<T>(&mut ops);
    qp::install::<T>(&mut ops);
    mr::install::<T>(&mut ops);
    counters::install::<T>(&mut ops);
    Ok(ops)
}

/// Fills in the fields that a driver sets before registration.
///
/// # Safety
///
/// `raw` must be a newly allocated device that nobody else can see.
unsafe fn describe<T: Driver>(raw: *mut bindings::ib_device, ports: u32, netdev: &NetDevice) {
    // SAFETY: By the safety requirements.
    let device = unsafe { &mut *raw };
    device.node_type = bindings::RDMA_NODE_IB_CA as u8;
    device.phys_port_cnt = ports;
    device.num_comp_vectors = kernel::cpu::nr_cpu_ids() as c_int;
    // SAFETY: The netdev is valid.
    device.node_guid = unsafe { bindings::netdev_guid(netdev.as_raw()) };
    device.uverbs_cmd_mask |= (1 << bindings::IB_USER_VERBS_CMD_POST_SEND)
        | (1 << bindings::IB_USER_VERBS_CMD_REQ_NOTIFY_CQ);
    for (to, from) in device.node_desc.iter_mut().zip(T::DESCRIPTION.to_bytes()) {
        *to = *from;
    }
    // SAFETY: The device is valid. This keeps udev from renaming it.
    unsafe { bindings::ib_mark_name_assigned_by_user(device) };
}

/// # Safety
///
/// Must be called by the core, as installed.
unsafe extern "C" fn query<T: Driver>(
    device: *mut bindings::ib_device,
    attr: *mut bindings::ib_device_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    from_result(|| {
        // SAFETY: The core passes null or valid udata.
        unsafe { udata::expect_none(udata) }?;
        // SAFETY: The device is registered or being registered, and its GUID does not change.
        let (ours, guid) = unsafe { (data::<T>(device).attributes(), (*device).node_guid) };
        let attributes = bindings::ib_device_attr {
            sys_image_guid: guid,
            vendor_id: ours.vendor_id,
            vendor_part_id: ours.vendor_part_id,
            device_cap_flags: (bindings::IB_DEVICE_RC_RNR_NAK_GEN
                | bindings::IB_DEVICE_SYS_IMAGE_GUID
                | bindings::IB_DEVICE_PORT_ACTIVE_EVENT) as u64,
            kernel_cap_flags: bindings::IBK_ALLOW_USER_UNREG.into(),
            page_size_cap: !(PAGE_SIZE as u64 - 1),
            max_qp: ours.max_qp,
            max_qp_wr: ours.max_qp_wr,
            max_send_sge: ours.max_sge,
            max_recv_sge: ours.max_sge,
            max_sge_rd: ours.max_sge,
            max_qp_rd_atom: ours.max_rd_atomic,
            max_qp_init_rd_atom: ours.max_rd_atomic,
            max_res_rd_atom: ours
                .max_rd_atomic
                .saturating_mul(ours.max_qp)
                .min(i32::MAX as u32),
            max_cq: ours.max_cq,
            max_cqe: ours.max_cqe,
            max_mr: ours.max_mr,
            max_mr_size: ours.max_mr_size,
            max_pd: ours.max_pd,
            max_pkeys: 1,
            local_ca_ack_delay: ours.ack_delay,
            hca_core_clock: ours.core_clock_khz,
            timestamp_mask: ours.timestamp_mask,
            ..Default::default()
        };
        // SAFETY: The output is valid for writes.
        unsafe { attr.write(attributes) };
        Ok(0)
    })
}

/// # Safety
///
/// Must be called by the core, as installed.
unsafe extern "C" fn enable<T: Driver>(device: *mut bindings::ib_device) -> c_int {
    // SAFETY: The device is registered, and the core holds the lock that renaming takes.
    let (device, name) = unsafe { (data::<T>(device), (*device).name) };
    from_result(|| {
        let name = CStr::from_bytes_until_nul(&name).map_err(|_| EINVAL)?;
        device.enable(name).map(|()| 0)
    })
}

/// # Safety
///
/// Must be called by the core, as installed.
unsafe extern "C" fn dealloc<T: Driver>(device: *mut bindings::ib_device) {
    // SAFETY: The core calls this once, after every other callback.
    unsafe { (&raw mut (*device.cast::<Raw<T>>()).data).drop_in_place() };
}
