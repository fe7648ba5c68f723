// SPDX-License-Identifier: GPL-2.0

//! Multicast groups, and the QPs that have joined them.

use super::is_multicast;
use crate::device::{
    Device,
    Port,
    PortId, //
};
use core::net::Ipv6Addr;
use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        rcu,
        Arc,
        Mutex, //
    },
};
use rdma::{
    multimap::{
        self,
        MultiMap,
        Reading, //
    },
    net::Subscription, //
};

/// The groups of one device. A group counts once for each port that is in it.
pub(crate) const MAX_GROUPS: u32 = 8192;

/// The QPs in one group.
pub(crate) const MAX_GROUP_MEMBERS: u32 = 64;

/// A QP in a group. It has no destructor, so leaving waits for no grace period.
#[derive(Clone, Copy)]
pub(super) struct Member {
    pub(super) port: PortId,
    pub(super) qp_index: u32,
}

/// The members of all groups, as packets find them.
pub(crate) struct Members(Arc<MultiMap<Ipv6Addr, Member>>);

impl Members {
    pub(crate) fn new() -> Result<Self> {
        MultiMap::new(13).map(Self)
    }

    #[inline]
    pub(super) fn of<'a>(
        &'a self,
        group: Ipv6Addr,
        reading: &'a impl Reading,
    ) -> impl Iterator<Item = &'a Member> {
        self.0.get(group, reading)
    }
}

/// A port's number and a group's address.
type GroupName = (u8, Ipv6Addr);

struct Group {
    name: GroupName,
    members: u32,
    _subscriptions: KVec<Subscription>,
}

/// Has the stack take a group's packets: on the port's own interface, and on each of its VLANs.
///
/// One interface is enough for each VLAN. With more, every packet would arrive more than once.
fn subscribe(device: &Device, port: &Port, group: Ipv6Addr) -> Result<KVec<Subscription>> {
    let addresses = &device.common.addresses;
    let mut subscriptions = KVec::new();
    let mut vlan_ids = KVec::new();
    loop {
        let is_own = vlan_ids.is_empty();
        let rcu = rcu::read_lock();
        let address = (addresses.at(port, 0, &rcu).filter(|_| is_own))
            .or_else(|| (addresses.of_port(port, &rcu)).find(|it| !vlan_ids.contains(&it.vlan_id)));
        let Some((interface, vlan_id)) = address.map(|it| (it.interface.clone(), it.vlan_id))
        else {
            return Ok(subscriptions);
        };
        drop(rcu);

        vlan_ids.push(vlan_id, GFP_KERNEL)?;
        match Subscription::new(interface, group) {
            Ok(subscription) => subscriptions.push(subscription, GFP_KERNEL_ACCOUNT)?,
            // A VLAN may be on its way out, or lack this version of IP.
            Err(error) if !is_own && error != ENOMEM => {}
            Err(error) => return Err(error),
        }
    }
}

/// The groups that a device is in.
#[pin_data]
pub(crate) struct Groups {
    /// Sorted by name. The RTNL nests inside this lock.
    #[pin]
    joined: Mutex<KVVec<Group>>,
}

impl Groups {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let groups = pin_init!(Self {
            joined <- new_mutex!(KVVec::new()),
        });
        Arc::pin_init(groups, GFP_KERNEL)
    }

    fn add_member(&self, device: &Device, port: &Port, address: Ipv6Addr) -> Result<GroupName> {
        let name = (port.number, address);
        let mut joined = self.joined.lock();
        match joined.binary_search_by_key(&name, |group| group.name) {
            Ok(index) => {
                let group = (joined.get_mut(index))
                    .filter(|group| group.members < MAX_GROUP_MEMBERS)
                    .ok_or(ENOMEM)?;
                group.members = group.members.saturating_add(1);
            }
            Err(_) if joined.len() >= MAX_GROUPS as usize => return Err(ENOMEM),
            Err(index) => {
                joined.reserve(1, GFP_KERNEL)?;
                let group = Group {
                    name,
                    members: 1,
                    _subscriptions: subscribe(device, port, address)?,
                };
                (joined.insert_within_capacity(index, group)).map_err(|_| ENOMEM)?;
            }
        }
        Ok(name)
    }

    fn remove_member(&self, name: GroupName) {
        let mut joined = self.joined.lock();
        let Ok(index) = joined.binary_search_by_key(&name, |group| group.name) else {
            return;
        };
        match joined.get_mut(index) {
            Some(group) if group.members > 1 => group.members = group.members.saturating_sub(1),
            _ => drop(joined.remove(index)),
        }
    }
}

/// Keeps a QP in a group. Dropping it sleeps, and may take the RTNL.
pub(crate) struct Membership {
    groups: Arc<Groups>,
    name: GroupName,
    member: Option<multimap::Entry<Ipv6Addr, Member, 1>>,
}

impl Membership {
    /// Has the group's packets delivered to the QP with that index, once for each call.
    pub(crate) fn join(device: &Device, port: &Port, qp_index: u32, gid: [u8; 16]) -> Result<Self> {
        let address = Ipv6Addr::from(gid);
        if !is_multicast(address) {
            return Err(EINVAL);
        }
        let mut this = Self {
            name: device.groups.add_member(device, port, address)?,
            groups: device.groups.clone(),
            member: None,
        };
        let member = Member {
            port: port.id(),
            qp_index,
        };
        this.member = Some(device.common.members.0.insert([address], member)?);
        Ok(this)
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.groups.remove_member(self.name);
    }
}
