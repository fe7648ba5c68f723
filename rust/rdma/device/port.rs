// SPDX-License-Identifier: GPL-2.0

//! RoCEv2 ports. Their state, MTU, speed and GIDs are those of their netdevs.

mod speed;
mod totals;

pub use totals::{
    Totals,
    Volume, //
};

use crate::{
    bindings,
    device::{
        self,
        Driver, //
    },
};
use core::ops::Deref;
use kernel::{
    error::{
        from_err_ptr,
        from_result,
        VTABLE_DEFAULT_ERROR, //
    },
    prelude::*,
    sync::{
        aref::ARef,
        atomic::{
            Acquire,
            Atomic,
            Full, //
        },
        rcu, //
    },
    types::Opaque, //
};
use support::net::NetDevice;

/// The one entry of each port's P_Key table: full membership of the default partition.
pub const DEFAULT_PKEY: u16 = 0xffff;

/// The name of one file in a port's `hw_counters`.
#[repr(transparent)]
pub struct CounterName(bindings::rdma_stat_desc);

impl CounterName {
    /// Names a counter.
    pub const fn new(name: &'static CStr) -> Self {
        Self(bindings::rdma_stat_desc {
            name: kernel::str::as_char_ptr_in_const_context(name),
            flags: 0,
            priv_: core::ptr::null(),
        })
    }
}

/// The part of a port's state that comes from its netdev.
#[derive(Clone, Copy)]
pub struct LinkState {
    /// The netdev is up, and has a carrier.
    pub active: bool,
    /// The largest `enum ib_mtu` that fits in the netdev's MTU, or `IB_MTU_256` if none does.
    pub mtu: u32,
}

impl LinkState {
    /// Reads the current state of `netdev`.
    pub fn of(netdev: &NetDevice) -> Self {
        // SAFETY: `netdev` is a live reference.
        let state = unsafe { bindings::ib_get_curr_port_state(netdev.as_raw()) };
        // SAFETY: Has no preconditions.
        let mtu = unsafe { bindings::iboe_get_mtu(netdev.mtu() as c_int) };
        Self {
            active: state == bindings::IB_PORT_ACTIVE,
            mtu: mtu.max(bindings::IB_MTU_256),
        }
    }
}

/// An entry of a port's GID table.
#[repr(transparent)]
pub struct GidEntry(Opaque<bindings::ib_gid_attr>);

impl GidEntry {
    /// # Safety
    ///
    /// `raw` must be an entry of the core's table that is not freed during `'a`.
    pub(crate) unsafe fn from_raw<'a>(raw: *const bindings::ib_gid_attr) -> &'a Self {
        // SAFETY: By the safety requirements, and the type is transparent.
        unsafe { &*raw.cast() }
    }

    /// Returns the GID: an IPv6 address, or an IPv4-mapped one.
    pub fn gid(&self) -> [u8; 16] {
        // SAFETY: This field of an entry does not change, and any bytes are valid.
        unsafe { (*self.0.get()).gid.raw }
    }

    /// Returns the number of the entry's port.
    pub fn port(&self) -> u32 {
        // SAFETY: This field of an entry does not change.
        unsafe { (*self.0.get()).port_num }
    }

    /// Returns the entry's index in the GID table.
    pub fn index(&self) -> u16 {
        // SAFETY: This field of an entry does not change.
        unsafe { (*self.0.get()).index }
    }

    /// Returns the VLAN id that a completion must have for the core to find this entry.
    pub fn vlan_id(&self) -> Option<u16> {
        let mut id = 0;
        // SAFETY: `self` keeps the entry, and the MAC address is an optional output.
        let errno = unsafe {
            bindings::rdma_read_gid_l2_fields(self.0.get(), &mut id, core::ptr::null_mut())
        };
        (errno == 0 && u32::from(id) < bindings::VLAN_N_VID).then_some(id)
    }

    /// Returns whether the entry's netdev gets the port's original multicast frames, not copies.
    pub fn takes_frames(&self) -> bool {
        // SAFETY: A device outlives the entries of its GID tables.
        let port = unsafe { device::port_netdev((*self.0.get()).device, self.port()) };
        let rcu = rcu::read_lock();
        let netdevs = self.netdev_rcu(&rcu).zip(port.as_deref());
        netdevs.is_some_and(|(netdev, port)| netdev.takes_frames_of(port, &rcu))
    }

    /// Returns the netdev that has the address, or `None` once the address is removed.
    pub fn netdev(&self) -> Option<ARef<NetDevice>> {
        self.netdev_rcu(&rcu::read_lock()).map(ARef::from)
    }

    pub(crate) fn netdev_rcu<'a>(&self, _rcu: &'a rcu::Guard) -> Option<&'a NetDevice> {
        // SAFETY: The core clears the pointer a grace period before it drops its reference, and
        // `NetDevice` is transparent.
        unsafe { self.netdev_ptr().cast::<NetDevice>().as_ref() }
    }

    pub(crate) fn netdev_ptr(&self) -> *mut bindings::net_device {
        self.netdev_field().load(Acquire)
    }

    fn netdev_field(&self) -> &Atomic<*mut bindings::net_device> {
        // SAFETY: `self` keeps the entry, and the core changes this field by `rcu_assign_pointer`.
        unsafe { Atomic::from_ptr(&raw mut (*self.0.get()).ndev) }
    }

    /// Returns whether this is a default GID that has been deleted.
    pub(super) fn is_deleted_default(&self) -> bool {
        self.index() == 0 && self.netdev_ptr().is_null()
    }

    /// Returns whether the address has gone from an interface that the core ignores.
    fn is_stale(&self) -> bool {
        let rcu = rcu::read_lock();
        self.netdev_rcu(&rcu).is_some_and(|netdev| {
            !netdev.is_ethernet() && !netdev.may_have_address(self.gid().into(), &rcu)
        })
    }
}

/// A reference to an entry of a GID table.
///
/// # Invariants
///
/// The pointer holds a reference from `rdma_get_gid_attr`.
pub(crate) struct GidRef(*const bindings::ib_gid_attr);

impl GidRef {
    /// # Safety
    ///
    /// The port must have a GID table for as long as the result lives.
    pub(crate) unsafe fn get(
        device: *mut bindings::ib_device,
        port: u32,
        index: c_int,
    ) -> Option<Self> {
        // SAFETY: The table exists by the safety requirements, and the core checks `index`.
        let entry = unsafe { bindings::rdma_get_gid_attr(device, port, index) };
        // INVARIANT: Unless it failed, the core took a reference for us.
        from_err_ptr(entry.cast_mut()).ok().map(|_| Self(entry))
    }

    /// Deletes the entry if it is stale. Needs the RTNL.
    pub(super) fn delete_if_stale(&self) {
        if !self.is_stale() {
            return;
        }
        // A driver can only delete all GIDs of a netdev at once. Adding the others again would
        // change their indices while they are in use. So move this GID to `blackhole_netdev`, which
        // has no other, and delete that netdev's GIDs. The core keeps its reference to the real
        // netdev apart from this field.
        // SAFETY: `blackhole_netdev` is set once, at boot.
        let (old, blackhole) = (self.netdev_ptr(), unsafe { bindings::blackhole_netdev });
        if !old.is_null() && self.netdev_field().cmpxchg(old, blackhole, Full).is_ok() {
            // SAFETY: The entry is live by the type invariant, and so are its device and its table.
            unsafe { bindings::roce_del_all_netdev_gids((*self.0).device, self.port(), blackhole) };
        }
    }
}

impl Deref for GidRef {
    type Target = GidEntry;

    fn deref(&self) -> &GidEntry {
        // SAFETY: We hold a reference by the type invariant.
        unsafe { GidEntry::from_raw(self.0) }
    }
}

impl Drop for GidRef {
    fn drop(&mut self) {
        // SAFETY: Gives up the reference of the type invariant.
        unsafe { bindings::rdma_put_gid_attr(self.0) };
    }
}

/// The part of a driver's device that has to do with its ports and their netdevs.
#[vtable]
pub trait Ports {
    /// The data for an entry of a GID table.
    type Gid: Send + 'static;

    /// The longest message in bytes.
    const MAX_MESSAGE_SIZE: u32;
    /// The counters that each port has.
    const PORT_COUNTERS: &'static [CounterName] = &[];

    /// Returns the size of each port's GID table.
    fn gid_table_size(&self) -> u16;

    /// Is called when the device has its name but no users yet, and again if it moves to another
    /// namespace. An error removes the device.
    fn enable(&self, _name: &CStr, _registered: device::Device) -> Result {
        Ok(())
    }

    /// Is called when a port gains an address, possibly under the RTNL.
    fn add_gid(&self, _entry: &GidEntry) -> Result<Self::Gid> {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Is called when a port loses an address, possibly under the RTNL.
    fn del_gid(&self, _gid: Self::Gid) {}

    /// Is called under the RTNL whenever a port's netdev may have arrived in another namespace.
    fn link_placed(&self, _port: u32, _netdev: &NetDevice) {}

    /// Is called under the RTNL whenever the state of a port's link may have changed.
    fn link_changed(&self, _port: u32, _link: LinkState) {}

    /// Returns whether the port is to be reported as down, whatever the state of its netdev.
    fn is_held_down(&self, _port: u32) -> bool {
        false
    }

    /// Reads the standard port counters.
    fn port_totals(&self, _port: u32) -> Totals {
        Totals::default()
    }

    /// Reads the counter that has `index` in [`Self::PORT_COUNTERS`].
    fn port_counter(&self, _port: u32, _index: usize) -> u64 {
        0
    }
}

pub(crate) fn install<T: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.query_port = Some(query::<T>);
    ops.query_port_speed = Some(speed::query::<T>);
    ops.get_port_immutable = Some(immutable::<T>);
    ops.get_link_layer = Some(link_layer);
    ops.query_pkey = Some(query_pkey);
    ops.process_mad = T::HAS_PORT_TOTALS.then_some(totals::process_mad::<T>);
    ops.add_gid = T::HAS_ADD_GID.then_some(add_gid::<T>);
    ops.del_gid = T::HAS_ADD_GID.then_some(del_gid::<T>);
    if T::HAS_PORT_COUNTER && !T::PORT_COUNTERS.is_empty() {
        ops.alloc_hw_port_stats = Some(alloc_stats::<T>);
        ops.get_hw_stats = Some(read_stats::<T>);
    }
}

/// # Safety
///
/// Must be called as `ib_device_ops.query_port` of a device of `T`.
unsafe extern "C" fn query<T: Driver>(
    device: *mut bindings::ib_device,
    port: u32,
    attr: *mut bindings::ib_port_attr,
) -> c_int {
    // SAFETY: The core passes a zeroed `attr`, which only we access during the call.
    let attr = unsafe { &mut *attr };
    attr.max_mtu = bindings::IB_MTU_4096;
    // SAFETY: The core queries a port only while the device has its data.
    let data = unsafe { device::data::<T>(device) };
    attr.gid_tbl_len = data.gid_table_size().into();
    attr.pkey_tbl_len = 1;
    attr.max_vl_num = 1;
    attr.max_msg_sz = T::MAX_MESSAGE_SIZE;
    attr.port_cap_flags = bindings::IB_PORT_CM_SUP;
    attr.set_ip_gids(1);
    let totals = data.port_totals(port);
    attr.bad_pkey_cntr = totals.bad_pkeys.try_into().unwrap_or(u32::MAX);
    attr.qkey_viol_cntr = totals.bad_qkeys.try_into().unwrap_or(u32::MAX);

    // SAFETY: The core keeps the device during the call.
    let Some(netdev) = (unsafe { device::port_netdev(device, port) }) else {
        return ENODEV.to_errno();
    };
    let link = LinkState::of(&netdev);
    let is_running = netdev.is_running();
    let (state, phys_state) = match (link.active && !data.is_held_down(port), is_running) {
        (true, _) => (
            bindings::IB_PORT_ACTIVE,
            bindings::IB_PORT_PHYS_STATE_LINK_UP,
        ),
        (false, true) => (bindings::IB_PORT_DOWN, bindings::IB_PORT_PHYS_STATE_POLLING),
        (false, false) => (
            bindings::IB_PORT_DOWN,
            bindings::IB_PORT_PHYS_STATE_DISABLED,
        ),
    };
    attr.state = state;
    attr.phys_state = phys_state as u8;
    attr.phys_mtu = netdev.mtu();
    attr.active_mtu = link.mtu;

    // The core logs a line at each query of a netdev that has no speed.
    attr.active_speed = bindings::IB_SPEED_SDR as u16;
    attr.active_width = bindings::IB_WIDTH_1X as u8;
    if netdev.speed().is_none() {
        return 0;
    }
    // SAFETY: The core keeps the device during the call, and the outputs are references.
    unsafe {
        bindings::ib_get_eth_speed(device, port, &mut attr.active_speed, &mut attr.active_width)
    }
}

/// # Safety
///
/// Must be called as `ib_device_ops.get_port_immutable` of a device of `T`.
unsafe extern "C" fn immutable<T: Driver>(
    device: *mut bindings::ib_device,
    _port: u32,
    immutable: *mut bindings::ib_port_immutable,
) -> c_int {
    // SAFETY: The device is being registered, and the output is valid for writes.
    unsafe {
        immutable.write(bindings::ib_port_immutable {
            pkey_tbl_len: 1,
            gid_tbl_len: device::data::<T>(device).gid_table_size().into(),
            core_cap_flags: bindings::RDMA_CORE_PORT_IBA_ROCE_UDP_ENCAP,
            max_mad_size: bindings::IB_MGMT_MAD_SIZE,
        })
    };
    0
}

extern "C" fn link_layer(
    _device: *mut bindings::ib_device,
    _port: u32,
) -> bindings::rdma_link_layer {
    bindings::IB_LINK_LAYER_ETHERNET
}

/// # Safety
///
/// Must be called as `ib_device_ops.query_pkey` of a device of this crate.
unsafe extern "C" fn query_pkey(
    _device: *mut bindings::ib_device,
    _port: u32,
    index: u16,
    pkey: *mut u16,
) -> c_int {
    if index != 0 {
        return EINVAL.to_errno();
    }
    // SAFETY: The core passes an output that is valid for writes.
    unsafe { pkey.write(DEFAULT_PKEY) };
    0
}

/// # Safety
///
/// Must be called as `ib_device_ops.add_gid` of a device of `T`.
unsafe extern "C" fn add_gid<T: Driver>(
    entry: *const bindings::ib_gid_attr,
    context: *mut *mut c_void,
) -> c_int {
    // SAFETY: The entry is valid during the call. The GID table is emptied before the device's data
    // is dropped.
    let (device, entry) = unsafe {
        (
            device::data::<T>((*entry).device),
            GidEntry::from_raw(entry),
        )
    };
    from_result(|| {
        let room = KBox::new_uninit(GFP_KERNEL)?;
        let gid = KBox::write(room, device.add_gid(entry)?);
        // SAFETY: The entry's context is ours, and valid for writes.
        unsafe { context.write(KBox::into_raw(gid).cast()) };
        Ok(0)
    })
}

/// # Safety
///
/// Must be called as `ib_device_ops.del_gid` of a device of `T`.
unsafe extern "C" fn del_gid<T: Driver>(
    entry: *const bindings::ib_gid_attr,
    context: *mut *mut c_void,
) -> c_int {
    // SAFETY: The core deletes an entry once, and only if `add_gid` has set its context.
    let gid = unsafe { KBox::<T::Gid>::from_raw(context.read().cast()) };
    // SAFETY: The entry is valid during the call. The GID table is emptied before the device's data
    // is dropped.
    unsafe { device::data::<T>((*entry).device) }.del_gid(KBox::into_inner(gid));
    0
}

extern "C" fn alloc_stats<T: Driver>(
    _device: *mut bindings::ib_device,
    _port: u32,
) -> *mut bindings::rdma_hw_stats {
    new_stats::<T>()
}

/// # Safety
///
/// Must be called as `ib_device_ops.get_hw_stats` of a device of `T`.
unsafe extern "C" fn read_stats<T: Driver>(
    device: *mut bindings::ib_device,
    stats: *mut bindings::rdma_hw_stats,
    port: u32,
    _index: c_int,
) -> c_int {
    // SAFETY: The sysfs files and netlink commands that call this are disabled before the device's
    // data is dropped.
    let device = unsafe { device::data::<T>(device) };
    // SAFETY: `stats` comes from `alloc_stats`, and the core holds its lock.
    unsafe { fill_stats::<T>(stats, |index| device.port_counter(port, index)) };
    T::PORT_COUNTERS.len() as c_int
}

/// Allocates an `rdma_hw_stats` for a port's counters, or returns null. May sleep.
pub(crate) fn new_stats<T: Ports>() -> *mut bindings::rdma_hw_stats {
    // SAFETY: The names are static, and `CounterName` is transparent.
    unsafe {
        bindings::rdma_alloc_hw_stats_struct(
            T::PORT_COUNTERS.as_ptr().cast(),
            T::PORT_COUNTERS.len() as c_int,
            // A lifespan of zero: summing a software counter is cheap, so it needs no cache.
            0,
        )
    }
}

/// # Safety
///
/// `stats` must come from [`new_stats`] for `T`, and nobody else may write to it during the call.
pub(crate) unsafe fn fill_stats<T: Ports>(
    stats: *mut bindings::rdma_hw_stats,
    read: impl Fn(usize) -> u64,
) {
    // SAFETY: By the safety requirements `stats` is a valid allocation from `new_stats`.
    let values = unsafe { &raw mut (*stats).value }.cast::<u64>();
    for index in 0..T::PORT_COUNTERS.len() {
        // SAFETY: `new_stats` made room for this many values.
        unsafe { values.add(index).write_volatile(read(index)) };
    }
}
