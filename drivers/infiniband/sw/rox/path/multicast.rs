// SPDX-License-Identifier: GPL-2.0

//! Multicast groups, and the QPs that have joined them.

use super::{
    addresses::Address,
    is_multicast, //
};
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
    deferred::Handler,
    multimap::{
        self,
        MultiMap,
        Reading, //
    },
    net::{
        Interface,
        Subscription, //
    },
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
    subscriptions: KVec<Subscription>,
}

/// Returns the interfaces on which a port joins its groups. Its own is first, if it has a GID.
///
/// A macvlan is among them only if no other is on its VLAN, or each packet would arrive twice.
fn interfaces_of(device: &Device, port: &Port) -> Result<KVec<Arc<Interface>>> {
    let addresses = &device.common.addresses;
    let mut interfaces = KVec::<Arc<Interface>>::new();
    let mut vlan_ids = KVec::new();
    loop {
        let is_new = |it: &&Address| {
            let name = |it: &Interface| (it.namespace_id(), it.index());
            (interfaces.iter()).all(|known| name(known) != name(&it.interface))
        };
        let rcu = rcu::read_lock();
        let others = || addresses.of_port(port, &rcu).filter(is_new);
        let address = (addresses.at(port, 0, &rcu).filter(is_new))
            .or_else(|| others().find(|it| it.takes_frames))
            .or_else(|| others().find(|it| !vlan_ids.contains(&it.vlan_id)));
        let Some((interface, vlan_id)) = address.map(|it| (it.interface.clone(), it.vlan_id))
        else {
            return Ok(interfaces);
        };
        drop(rcu);

        interfaces.push(interface, GFP_KERNEL)?;
        vlan_ids.push(vlan_id, GFP_KERNEL)?;
    }
}

impl Group {
    /// Has the stack take the group's packets on these interfaces, and on no other.
    fn subscribe(&mut self, device: &Device, interfaces: &[Arc<Interface>]) -> Result {
        let subscriptions = &mut self.subscriptions;
        subscriptions.retain(|it| interfaces.iter().any(|interface| it.is_on(interface)));
        let mut result = Ok(());
        for (position, interface) in interfaces.iter().enumerate() {
            if subscriptions.iter().any(|it| it.is_on(interface)) {
                continue;
            }
            match device.common.multicast.join(interface, self.name.1) {
                Ok(subscription) => subscriptions.push(subscription, GFP_KERNEL_ACCOUNT)?,
                // One above the port may be on its way out, or lack this version of IP.
                Err(error) if position != 0 && error != ENOMEM => {}
                Err(error) => result = Err(error),
            }
        }
        result
    }
}

/// Runs when a device has gained an address, whose interface may be new or in a new namespace.
pub(crate) struct Rejoin(pub(crate) Arc<Device>);

impl Handler for Rejoin {
    fn run(&self) {
        let device = &self.0;
        let mut joined = device.groups.joined.lock();
        for groups in joined.chunk_by_mut(|one, next| one.name.0 == next.name.0) {
            let port = groups.first().and_then(|it| device.port(it.name.0.into()));
            // Nobody can be told of a failure. The next address brings another try.
            if let Some(Ok(interfaces)) = port.map(|port| interfaces_of(device, port)) {
                for group in groups {
                    let _ = group.subscribe(device, &interfaces);
                }
            }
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
                let mut group = Group {
                    name,
                    members: 1,
                    subscriptions: KVec::new(),
                };
                group.subscribe(device, &interfaces_of(device, port)?)?;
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
