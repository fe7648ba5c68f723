// SPDX-License-Identifier: GPL-2.0

//! The two ways from one QP to another: UDP, and a plain copy within one device.
//!
//! They differ only in how a burst travels. Checks, order, errors and counts are the same code.

mod addresses;
mod direct;
mod inbound;
mod outbound;

pub(crate) use self::{
    addresses::Addresses,
    direct::{
        send_direct,
        Direct, //
    },
    inbound::{
        packets,
        Inbound, //
    },
    outbound::Outbound, //
};

use crate::{
    device::Port,
    qp::Qp,
    telemetry::Counter, //
};
use core::{
    cell::Cell,
    net::{
        Ipv4Addr,
        Ipv6Addr,
        SocketAddrV4, //
    },
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use rdma::{
    net::{
        Datagrams,
        Flow,
        FlowAddress,
        NamespaceId, //
    },
    port::{
        GidEntry,
        DEFAULT_PKEY, //
    },
    qp::Attributes,
    span::Span, //
};
use roce::{
    requester::Egress,
    wire::{
        self,
        icrc, //
    },
    Pkey,
    Qpn, //
};

/// The only entry of each port's table, and so every QP's.
const PKEY: Pkey = Pkey(DEFAULT_PKEY);

/// A burst's payload could not be read, because its key has gone.
pub(crate) struct Unreadable;

struct KernelCrc;

impl icrc::Crc32 for KernelCrc {
    #[inline]
    fn update(crc: u32, bytes: &[u8]) -> u32 {
        Span::from(bytes).crc32(crc)
    }
}

/// The addresses of a connection or a packet, as one side sees them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Ends {
    namespace: NamespaceId,
    local: Ipv4Addr,
    remote: Ipv4Addr,
}

impl Ends {
    #[inline]
    pub(crate) fn of(datagrams: &Datagrams) -> Self {
        let (remote, local) = datagrams.addresses();
        Self {
            namespace: datagrams.namespace_id(),
            local,
            remote,
        }
    }

    fn reversed(self) -> Self {
        Self {
            local: self.remote,
            remote: self.local,
            ..self
        }
    }
}

/// Where a connected QP's packets go. Dropping it may sleep.
pub(crate) struct Connection {
    flow: Flow,
    pub(crate) ends: Ends,
    remote_qpn: Qpn,
}

impl Connection {
    pub(crate) fn open(qp: &Qp, attributes: &Attributes, source: &GidEntry) -> Result<Arc<Self>> {
        let av = &attributes.av;
        let ipv4 = |gid| Ipv6Addr::from(gid).to_ipv4_mapped().ok_or(EOPNOTSUPP);
        let (local, remote) = (ipv4(source.gid())?, ipv4(av.dgid)?);
        if source.port() != attributes.port
            || remote.is_unspecified()
            || remote.is_multicast()
            || remote.is_broadcast()
        {
            return Err(EINVAL);
        }
        let remote_qpn = Qpn::new(attributes.dest_qpn).ok_or(EINVAL)?;

        let address = FlowAddress {
            source: SocketAddrV4::new(local, av.udp_source_port(qp.number, remote_qpn.get())),
            destination: SocketAddrV4::new(remote, wire::UDP_PORT),
            tos: av.traffic_class,
            ttl: av.hop_limit,
        };
        let flow = Flow::open(&*source.netdev().ok_or(ENODEV)?, address)?;
        let connection = Self {
            ends: Ends {
                namespace: flow.namespace_id(),
                local,
                remote,
            },
            flow,
            remote_qpn,
        };
        Ok(Arc::new(connection, GFP_KERNEL_ACCOUNT)?)
    }
}

/// One half's attachment to the network.
pub(crate) struct Wire {
    pub(crate) port: Port,
    connection: Option<Arc<Connection>>,
    /// The IPv4 id of the next packet.
    next_id: Cell<u16>,
    /// How many packets the last batch was allowed, to size the next one by.
    batch_limit: Cell<usize>,
    /// Whether both ends are addresses of this device, as of that version of the address table.
    local: Cell<Option<(u64, bool)>>,
    /// A full queue has refused a batch.
    refused: Cell<bool>,
}

impl Wire {
    pub(crate) fn new(port: &Port) -> Self {
        Self {
            port: port.clone(),
            connection: None,
            next_id: Cell::new(0),
            batch_limit: Cell::new(wire::Batch::MAX_SEGMENTS),
            local: Cell::new(None),
            refused: Cell::new(false),
        }
    }

    /// Somebody else must hold the old connection, so that it is not closed here.
    pub(crate) fn attach(&mut self, port: &Port, connection: Option<Arc<Connection>>) {
        self.port = port.clone();
        self.connection = connection;
        self.local.set(None);
    }

    #[inline]
    pub(crate) fn remote_qpn(&self) -> Option<u32> {
        Some(self.connection.as_ref()?.remote_qpn.get())
    }

    /// Returns what has become of the requests sent since the last time-out.
    pub(crate) fn egress(&self) -> Egress {
        match self.connection.as_ref().map(|connection| &connection.flow) {
            Some(flow) if flow.is_backlogged() => Egress::Queued,
            // An interface that refuses packets while it has none to send is broken, not busy.
            Some(flow) if self.refused.take() && flow.is_congested() => Egress::Congested,
            _ => Egress::Gone,
        }
    }

    #[inline]
    fn count_sent(&self, packets: u32, bytes: u32) {
        self.port.count(Counter::TxPkts, packets);
        if bytes != 0 {
            self.port.count(Counter::TxBytes, bytes);
        }
    }

    /// Decides whether `qp` takes packets with this payload, and counts them either way.
    #[inline]
    pub(crate) fn admit(
        &self,
        qp: &Qp,
        ready: bool,
        ends: Ends,
        pkey: Pkey,
        packets: u32,
        bytes: u32,
    ) -> bool {
        let reason = match self.connection.as_ref().filter(|_| ready) {
            None => Counter::RxDropQpState,
            Some(connection) if connection.ends != ends => Counter::RxDropAddress,
            Some(_) if !PKEY.matches(pkey) => Counter::RxDropPkey,
            Some(_) => {
                self.port.count(Counter::RxPkts, packets);
                if bytes != 0 {
                    self.port.count(Counter::RxBytes, bytes);
                }
                return true;
            }
        };
        qp.device.common.addresses.count_drop(ends, reason, packets);
        false
    }
}
