// SPDX-License-Identifier: GPL-2.0

//! The ports of a device.

use super::{
    counters::{
        sets::{
            CounterPool,
            CounterSet,
            PortLink, //
        },
        totals::PortTotals,
        Counter, //
    },
    trace, //
};
use kernel::{
    prelude::*,
    sync::{
        aref::ARef,
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc, //
    },
};
use rdma::port::LinkState;
use roce::Mtu;
use support::net::NetDevice;

/// Identifies a port among those of all devices, for as long as it exists.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct PortId(usize);

/// The attributes of a port that can change.
struct PortState {
    /// An `enum ib_mtu`.
    mtu: Atomic<u32>,
    active: Atomic<bool>,
    link_downs: Atomic<u64>,
    /// The index of its GSI QP in the QP table, or zero if it has none.
    gsi: Atomic<u32>,
    device_index: Atomic<u32>,
}

/// A reference to a port: its number, its counters and its link state.
#[derive(Clone)]
pub(crate) struct Port {
    pub(crate) number: u8,
    pub(crate) counters: Arc<CounterSet>,
    /// The sum of what its QPs have counted while `rdma statistic` had them bound to other sets.
    pub(crate) bound_totals: Arc<CounterSet>,
    state: Arc<PortState>,
}

impl Port {
    /// Adds to a counter, in any context.
    #[inline]
    pub(crate) fn count(&self, counter: Counter, amount: u32) {
        self.counters.add(counter, amount);
    }

    /// Counts and traces dropped packets. `qpn` is zero if their QP is not known.
    pub(crate) fn count_drop(&self, qpn: u32, reason: Counter, packets: u32) {
        self.count(reason, packets);
        trace::drop(self, qpn, reason, packets);
    }

    /// Returns the port's position among its device's, counting from zero.
    pub(crate) fn index(&self) -> usize {
        usize::from(self.number).wrapping_sub(1)
    }

    /// Returns the index by which RDMA netlink knows the port's device.
    pub(crate) fn device_index(&self) -> u32 {
        self.state.device_index.load(Relaxed)
    }

    #[inline]
    pub(crate) fn id(&self) -> PortId {
        PortId(Arc::as_ptr(&self.state).addr())
    }

    /// Returns the active MTU.
    #[inline]
    pub(crate) fn mtu(&self) -> Mtu {
        Mtu::from_code(self.state.mtu.load(Relaxed)).unwrap_or(Mtu::B256)
    }

    /// Returns the index in the QP table of the port's QP 1.
    #[inline]
    pub(crate) fn gsi(&self) -> Option<u32> {
        Some(self.state.gsi.load(Relaxed)).filter(|index| *index != 0)
    }

    pub(crate) fn set_gsi(&self, index: Option<u32>) {
        self.state.gsi.store(index.unwrap_or(0), Relaxed);
    }

    pub(crate) fn has_link(&self) -> bool {
        self.state.active.load(Relaxed)
    }

    pub(crate) fn count_link_down(&self) {
        self.state.link_downs.fetch_add(1, Relaxed);
    }

    pub(crate) fn link_downs(&self) -> u64 {
        self.state.link_downs.load(Relaxed)
    }

    pub(crate) fn set_device_index(&self, index: u32) {
        self.state.device_index.store(index, Relaxed);
    }

    pub(crate) fn set_link(&self, link: LinkState) {
        self.state.mtu.store(link.mtu, Relaxed);
        if self.state.active.xchg(link.active, Relaxed) && !link.active {
            self.count_link_down();
        }
    }
}

/// The ports of one device, in the order of their numbers.
pub(crate) struct Ports(KVec<Port>);

impl Ports {
    /// Makes a port for each of `netdevs`, with a counter set from `pool`.
    pub(crate) fn new(pool: &Arc<CounterPool>, netdevs: &[ARef<NetDevice>]) -> Result<Self> {
        let mut ports = KVec::<Port>::with_capacity(netdevs.len(), GFP_KERNEL)?;
        for (number, netdev) in (1..=u8::MAX).zip(netdevs) {
            let first = netdevs.first().zip(ports.first());
            let link = PortLink {
                // That is the link layer of every RoCE port, whatever its interface is.
                ethernet: true,
                bonded_with: first
                    .filter(|(first, _)| netdev.shares_bond_with(first))
                    .map(|(_, port)| &port.counters),
            };
            let LinkState { active, mtu } = LinkState::of(netdev);
            let state = PortState {
                mtu: Atomic::new(mtu),
                active: Atomic::new(active),
                link_downs: Atomic::new(0),
                gsi: Atomic::new(0),
                device_index: Atomic::new(0),
            };
            let port = Port {
                number,
                counters: pool.set_for(link)?,
                bound_totals: CounterSet::unpooled()?,
                state: Arc::new(state, GFP_KERNEL)?,
            };
            ports.push(port, GFP_KERNEL)?;
        }
        Ok(Self(ports))
    }

    pub(crate) fn all(&self) -> &[Port] {
        &self.0
    }

    /// Finds a port by its number, which counts from one.
    pub(crate) fn get(&self, number: u32) -> Option<&Port> {
        self.0.get(number.checked_sub(1)? as usize)
    }

    /// Returns the totals of the port with this number.
    pub(crate) fn totals(&self, number: u32) -> Option<PortTotals<'_>> {
        Some(PortTotals::new(self.get(number)?, &self.0))
    }

    /// Returns whether `port` allocated its counter set. Of those that share one, the first did.
    pub(crate) fn owns_counter_set(&self, port: &Port) -> bool {
        let index = port.counters.index();
        let first = self.0.iter().find(|it| it.counters.index() == index);
        index != 0 && first.is_some_and(|it| it.number == port.number)
    }

    /// Returns whether `port` belongs to this device.
    #[inline]
    pub(crate) fn contains(&self, port: &Port) -> bool {
        (self.get(port.number.into())).is_some_and(|ours| ours.id() == port.id())
    }
}
