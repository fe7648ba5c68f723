// SPDX-License-Identifier: GPL-2.0

//! Network interfaces.
//!
//! C header: [`include/linux/netdevice.h`](srctree/include/linux/netdevice.h)

use super::{
    InterfaceIndex,
    Namespace,
    NamespaceId, //
};
use crate::bindings;
use core::{
    iter,
    mem::MaybeUninit,
    ptr::{
        self,
        NonNull, //
    },
};
use kernel::{
    prelude::*,
    sync::{
        aref::{
            ARef,
            AlwaysRefCounted, //
        },
        rcu, //
    },
    types::Opaque, //
};

/// A network interface. Its deletion waits for every reference to it.
#[repr(transparent)]
pub struct NetDevice(Opaque<bindings::net_device>);

// SAFETY: Any thread may drop a reference.
unsafe impl Send for NetDevice {}

// SAFETY: All methods are safe to call at the same time as anything else.
unsafe impl Sync for NetDevice {}

// SAFETY: A netdev is not freed while it has references.
unsafe impl AlwaysRefCounted for NetDevice {
    fn inc_ref(&self) {
        // SAFETY: The netdev is valid.
        unsafe { bindings::dev_hold(self.as_raw()) };
    }

    unsafe fn dec_ref(this: NonNull<Self>) {
        // SAFETY: The caller gives up a reference.
        unsafe { bindings::dev_put(this.as_ptr().cast()) };
    }
}

impl NetDevice {
    /// # Safety
    ///
    /// `raw` must stay valid during `'a`.
    pub unsafe fn from_raw<'a>(raw: *mut bindings::net_device) -> &'a Self {
        // SAFETY: By the safety requirements, and the type is transparent.
        unsafe { &*raw.cast() }
    }

    /// Returns the C structure.
    pub fn as_raw(&self) -> *mut bindings::net_device {
        self.0.get()
    }

    /// Finds an interface in the namespace of the current task.
    pub fn by_name(name: &CStr) -> Option<ARef<Self>> {
        let net = Namespace::current()?;
        // SAFETY: We hold the namespace, and `name` is a C string.
        let raw = unsafe { bindings::dev_get_by_name(net.as_raw(), name.as_char_ptr()) };
        // SAFETY: `dev_get_by_name` took a reference for us.
        NonNull::new(raw).map(|raw| unsafe { ARef::from_raw(raw.cast()) })
    }

    /// Returns the MTU in bytes.
    pub fn mtu(&self) -> u32 {
        // SAFETY: The netdev is valid.
        unsafe { bindings::netdev_mtu(self.as_raw()) }
    }

    /// Returns whether the netdev has been brought up, with or without a carrier.
    pub fn is_running(&self) -> bool {
        // SAFETY: The netdev is valid.
        unsafe { bindings::netif_running(self.as_raw()) }
    }

    /// Returns the speed that the netdev reports in Mbit/s, which can be `SPEED_UNKNOWN`.
    ///
    /// Takes the RTNL.
    pub fn speed(&self) -> Option<u32> {
        let mut settings = MaybeUninit::uninit();
        let (netdev, settings) = (self.as_raw(), settings.as_mut_ptr());
        // SAFETY: We hold the RTNL, the netdev is registered, and `settings` is an output.
        let ask = || unsafe { bindings::__ethtool_get_link_ksettings(netdev, settings) == 0 };
        let is_reported = super::with_rtnl(|| self.is_registered() && ask());
        // SAFETY: The call has filled `settings` in.
        is_reported.then(|| unsafe { bindings::link_ksettings_speed(settings) })
    }

    /// Returns the EUI-64 of the netdev's MAC address, or of a random one if it has none.
    pub fn eui64(&self) -> u64 {
        const ETH_ALEN: usize = 6;

        let (netdev, mut address, mut eui) = (self.as_raw(), [0; ETH_ALEN], [0; 8]);
        // SAFETY: The netdev is valid.
        if usize::from(unsafe { bindings::netdev_addr_len(netdev) }) == ETH_ALEN {
            // SAFETY: The address has `ETH_ALEN` bytes, lives as long as the netdev, and may change.
            address = unsafe {
                bindings::netdev_dev_addr(netdev)
                    .cast::<[u8; ETH_ALEN]>()
                    .read_volatile()
            };
        }
        if address == [0; ETH_ALEN] {
            // SAFETY: `address` has room for a MAC address.
            unsafe { bindings::eth_random_addr(address.as_mut_ptr()) };
        }
        // SAFETY: `address` is a MAC address, and `eui` has room for eight bytes.
        unsafe { bindings::addrconf_addr_eui48(eui.as_mut_ptr(), address.as_ptr()) };
        u64::from_be_bytes(eui)
    }

    /// Returns whether the netdev carries Ethernet frames.
    pub fn is_ethernet(&self) -> bool {
        // SAFETY: The netdev is valid.
        unsafe { bindings::netdev_is_ethernet(self.as_raw()) }
    }

    /// Returns whether the netdev is an 802.1Q VLAN.
    pub fn is_vlan(&self) -> bool {
        // SAFETY: The netdev is valid.
        unsafe { bindings::is_vlan_dev(self.as_raw()) }
    }

    /// Returns whether the netdev is its namespace's `lo`.
    pub(super) fn is_loopback(&self) -> bool {
        let rcu = rcu::read_lock();
        // SAFETY: RCU keeps the netdev's namespace allocated.
        unsafe { bindings::net_loopback(self.raw_net(&rcu)) == self.as_raw() }
    }

    /// Returns whether both interfaces have the same bond as their master.
    pub fn shares_bond_with(&self, other: &Self) -> bool {
        let _rcu = rcu::read_lock();
        // SAFETY: Both netdevs are valid, and we hold the RCU read lock.
        let master = |it: &Self| unsafe { bindings::netdev_master_upper_dev_get_rcu(it.as_raw()) };
        let ours = master(self);
        // SAFETY: RCU keeps the master valid.
        !ours.is_null() && unsafe { bindings::netif_is_bond_master(ours) } && ours == master(other)
    }

    /// Returns whether the netdev has not been deleted. The answer is stable only under the RTNL.
    pub fn is_registered(&self) -> bool {
        // SAFETY: The netdev is valid.
        unsafe { bindings::netdev_is_registered(self.as_raw()) }
    }

    /// Returns whether any packets wait in the netdev's qdiscs.
    pub(super) fn has_queued_packets(&self) -> bool {
        // SAFETY: The netdev is valid.
        !unsafe { bindings::qdisc_all_tx_empty(self.as_raw()) }
    }

    /// Returns the netdev's index in its current namespace.
    pub(super) fn index(&self) -> InterfaceIndex {
        // SAFETY: The netdev is valid.
        InterfaceIndex(unsafe { bindings::netdev_index(self.as_raw()) })
    }

    /// Returns the VRF that the netdev is currently in, or the netdev itself if it is a VRF.
    pub(super) fn vrf(&self) -> Option<InterfaceIndex> {
        // SAFETY: The netdev is valid.
        let index = unsafe { bindings::l3mdev_master_ifindex(self.as_raw()) };
        (index != 0).then_some(InterfaceIndex(index))
    }

    /// Returns whether the netdev is stacked on another.
    pub(super) fn has_lower(&self) -> bool {
        // SAFETY: The netdev is valid.
        unsafe { bindings::netdev_has_lower(self.as_raw()) }
    }

    /// Tests this interface and then all those beneath it, until `test` holds for one.
    pub(super) fn any_in_stack<'a, F>(&'a self, _rcu: &'a rcu::Guard, mut test: F) -> bool
    where
        F: FnMut(&'a Self) -> bool,
    {
        /// # Safety
        ///
        /// `netdev` must be valid during `'a`, and the data of `walk` must be the caller's `F`.
        unsafe extern "C" fn visit<'a, F: FnMut(&'a NetDevice) -> bool>(
            netdev: *mut bindings::net_device,
            walk: *mut bindings::netdev_nested_priv,
        ) -> c_int {
            // SAFETY: By the safety requirements.
            let (test, netdev) =
                unsafe { (&mut *(*walk).data.cast::<F>(), NetDevice::from_raw(netdev)) };
            test(netdev).into()
        }

        test(self) || {
            let mut walk = bindings::netdev_nested_priv {
                flags: 0,
                data: ptr::from_mut(&mut test).cast(),
            };
            // SAFETY: RCU keeps the lower netdevs valid during `'a`, and `walk` points to `test`.
            unsafe {
                bindings::netdev_walk_all_lower_dev_rcu(self.as_raw(), Some(visit::<F>), &mut walk)
                    != 0
            }
        }
    }

    /// Returns whether the netdev receives the original multicast frames of `lower`, or is that.
    ///
    /// A macvlan or an ipvlan gets only copies, as does every interface above those. The stack
    /// limits the recursion to `MAX_NEST_DEV`.
    pub fn takes_frames_of(&self, lower: &Self, _rcu: &rcu::Guard) -> bool {
        if ptr::eq(self, lower) {
            return true;
        }
        let raw = self.as_raw();
        // SAFETY: The netdev is valid.
        let is_master = unsafe {
            bindings::netif_is_lag_master(raw)
                || bindings::netif_is_bridge_master(raw)
                || bindings::netif_is_ovs_master(raw)
        };
        if !is_master && !self.is_vlan() {
            return false;
        }
        // SAFETY: The netdev is valid.
        let mut cursor = unsafe { bindings::netdev_lower_list(raw) };
        // SAFETY: The RCU read lock keeps the list that the cursor points into, and the netdevs on it.
        let next = || unsafe {
            bindings::netdev_next_lower_dev_rcu(raw, &mut cursor)
                .cast::<Self>()
                .as_ref()
        };
        iter::from_fn(next).any(|it| it.takes_frames_of(lower, _rcu))
    }

    pub(super) fn raw_net(&self, _rcu: &rcu::Guard) -> *mut bindings::net {
        // SAFETY: The netdev is valid, and we hold the RCU read lock.
        unsafe { bindings::dev_net_rcu(self.as_raw()) }
    }

    /// Returns the id of the netdev's current namespace.
    pub fn namespace_id(&self) -> NamespaceId {
        let rcu = rcu::read_lock();
        // SAFETY: RCU keeps the netdev's namespace allocated.
        unsafe { NamespaceId::of(self.raw_net(&rcu)) }
    }

    /// Returns the netdev's namespace. Fails with `ENODEV` if that is being destroyed.
    pub fn namespace(&self) -> Result<Namespace> {
        let rcu = rcu::read_lock();
        // SAFETY: RCU keeps the netdev's namespace allocated.
        unsafe { Namespace::try_get(self.raw_net(&rcu)) }.ok_or(ENODEV)
    }
}
