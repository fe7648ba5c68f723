// SPDX-License-Identifier: GPL-2.0

//! RDMA netlink: the lists of devices, interfaces and QPs.

use super::sys;
use crate::name::Name;
use netlink_packet_core::{
    parse_u32, parse_u64, parse_u8, DefaultMessage, DefaultNla, Emitable, NetlinkHeader,
    NetlinkMessage, NetlinkPayload, Nla, NlasIterator, NLM_F_ACK, NLM_F_DUMP, NLM_F_REQUEST,
};
use netlink_sys::{protocols::NETLINK_RDMA, Socket};
use std::{collections::HashMap, fs, io};

/// The most that the kernel puts in a datagram of a dump. A smaller buffer gets smaller ones.
const DATAGRAM_SIZE: usize = 32 * 1024;

#[derive(Clone, Copy)]
struct Attributes<'a>(&'a [u8]);

impl<'a> Attributes<'a> {
    fn all(self, kind: u32) -> impl Iterator<Item = Attributes<'a>> {
        (NlasIterator::new(self.0).into_iter().flatten())
            .filter(move |it| u32::from(it.kind_bare()) == kind)
            .map(|it| Attributes(it.value()))
    }

    fn get(self, kind: u32) -> Option<&'a [u8]> {
        Some(self.all(kind).next()?.0)
    }

    fn u8(self, kind: u32) -> Option<u32> {
        parse_u8(self.get(kind)?).ok().map(u32::from)
    }

    fn u32(self, kind: u32) -> Option<u32> {
        parse_u32(self.get(kind)?).ok()
    }

    fn names(self, kind: u32) -> impl Iterator<Item = Name> + use<'a> {
        (self.all(kind)).map(|it| it.0.strip_suffix(b"\0").unwrap_or(it.0).into())
    }
}

/// Sends a command, about one device or all, and returns the attributes of each reply.
fn request(command: u32, flags: u16, device: Option<u32>) -> io::Result<Vec<Vec<u8>>> {
    let mut attributes = Vec::new();
    if let Some(index) = device {
        let kind = sys::RDMA_NLDEV_ATTR_DEV_INDEX as u16;
        let attribute = DefaultNla::new(kind, index.to_ne_bytes().into());
        Nla::emit(&attribute, &mut attributes).map_err(io::Error::other)?;
    }
    // RDMA_NL_GET_TYPE()
    let kind = ((sys::RDMA_NL_NLDEV << 10) + command) as u16;
    let mut header = NetlinkHeader::default();
    header.flags = NLM_F_REQUEST | flags;
    let payload = NetlinkPayload::InnerMessage(DefaultMessage::new(kind, attributes));
    let mut datagram = Vec::with_capacity(DATAGRAM_SIZE);
    (NetlinkMessage::new(header, payload).emit(&mut datagram)).map_err(io::Error::other)?;

    let socket = Socket::new(NETLINK_RDMA)?;
    socket.send(&datagram, 0)?;
    let mut replies = Vec::new();
    loop {
        datagram.clear();
        socket.recv(&mut datagram, 0)?;
        let mut rest = &datagram[..];
        while !rest.is_empty() {
            let message =
                NetlinkMessage::<DefaultMessage>::deserialize(rest).map_err(io::Error::other)?;
            let length = (message.header.length as usize).next_multiple_of(4);
            rest = rest.get(length..).unwrap_or_default();
            let code = match message.payload {
                NetlinkPayload::InnerMessage(reply) => {
                    replies.push(reply.payload().to_vec());
                    continue;
                }
                NetlinkPayload::Done(done) => done.code.unwrap_or(0),
                NetlinkPayload::Error(error) => error.code,
                _ => continue,
            };
            return match code {
                0.. => Ok(replies),
                _ => Err(io::Error::from_raw_os_error(-code)),
            };
        }
    }
}

fn dump<T>(
    command: u32,
    device: Option<u32>,
    parse: impl Fn(Attributes<'_>) -> Option<T>,
) -> io::Result<Vec<T>> {
    let replies = request(command, NLM_F_DUMP, device)?;
    Ok((replies.iter().filter_map(|it| parse(Attributes(it)))).collect())
}

/// An RDMA device of any driver.
#[derive(Clone)]
pub struct Link {
    pub index: u32,
    pub name: Name,
    pub port_count: u32,
    pub guid: u64,
}

pub fn links() -> io::Result<Vec<Link>> {
    dump(sys::RDMA_NLDEV_CMD_GET, None, |device| {
        Some(Link {
            index: device.u32(sys::RDMA_NLDEV_ATTR_DEV_INDEX)?,
            name: device.names(sys::RDMA_NLDEV_ATTR_DEV_NAME).next()?,
            port_count: device.u32(sys::RDMA_NLDEV_ATTR_PORT_INDEX)?,
            guid: parse_u64(device.get(sys::RDMA_NLDEV_ATTR_NODE_GUID)?).ok()?,
        })
    })
}

pub fn delete_link(device: u32) -> io::Result<()> {
    request(sys::RDMA_NLDEV_CMD_DELLINK, NLM_F_ACK, Some(device)).map(drop)
}

/// Returns the interfaces of those ports that have theirs in the caller's namespace.
pub fn interfaces(device: u32) -> io::Result<Vec<(u32, Name)>> {
    dump(sys::RDMA_NLDEV_CMD_PORT_GET, Some(device), |port| {
        let number = port.u32(sys::RDMA_NLDEV_ATTR_PORT_INDEX)?;
        Some((number, port.names(sys::RDMA_NLDEV_ATTR_NDEV_NAME).next()?))
    })
}

#[derive(Clone)]
pub struct Qp {
    pub number: u32,
    /// A QP has none until it is initialised.
    pub port: Option<u32>,
    pub kind: &'static str,
    pub state: &'static str,
    pub pid: Option<u32>,
    /// The process's name, or a kernel module's in brackets.
    pub process: Option<Name>,
    pub local: Option<Name>,
    pub peer: Option<Name>,
    pub peer_qp: Option<u32>,
}

impl Qp {
    /// Each port has a QP with this number.
    pub const GSI: u32 = 1;

    pub fn type_name(qp_type: u32) -> &'static str {
        const IB_QPT_GSI: u32 = 1;

        match qp_type {
            IB_QPT_GSI => "GSI",
            sys::IBV_QPT_RC => "RC",
            sys::IBV_QPT_UC => "UC",
            sys::IBV_QPT_UD => "UD",
            _ => "UNKNOWN",
        }
    }

    fn parse(entry: Attributes<'_>) -> Option<Self> {
        let details: Vec<Name> = (entry.all(sys::RDMA_NLDEV_ATTR_DRIVER))
            .flat_map(|table| table.names(sys::RDMA_NLDEV_ATTR_DRIVER_STRING))
            .collect();
        let detail = |key: &[u8]| {
            let pair = details.windows(2).find(|it| it[0].as_bytes() == key)?;
            Some(pair[1].clone())
        };
        let module = entry.names(sys::RDMA_NLDEV_ATTR_RES_KERN_NAME).next();
        Some(Self {
            number: entry.u32(sys::RDMA_NLDEV_ATTR_RES_LQPN)?,
            port: entry.u32(sys::RDMA_NLDEV_ATTR_PORT_INDEX),
            kind: Self::type_name(entry.u8(sys::RDMA_NLDEV_ATTR_RES_TYPE)?),
            state: match entry.u8(sys::RDMA_NLDEV_ATTR_RES_STATE)? {
                sys::IBV_QPS_RESET => "RESET",
                sys::IBV_QPS_INIT => "INIT",
                sys::IBV_QPS_RTR => "RTR",
                sys::IBV_QPS_RTS => "RTS",
                sys::IBV_QPS_SQD => "SQD",
                sys::IBV_QPS_SQE => "SQE",
                sys::IBV_QPS_ERR => "ERR",
                _ => "UNKNOWN",
            },
            pid: entry.u32(sys::RDMA_NLDEV_ATTR_RES_PID),
            process: module.map(|it| [b"[", it.as_bytes(), b"]"].concat()[..].into()),
            local: detail(b"local"),
            peer: detail(b"peer"),
            peer_qp: entry
                .u32(sys::RDMA_NLDEV_ATTR_RES_RQPN)
                .filter(|it| *it != 0),
        })
    }
}

pub fn process_name(pid: u32) -> Option<Name> {
    let line = fs::read(format!("/proc/{pid}/comm")).ok()?;
    line.strip_suffix(b"\n").map(Name::from)
}

/// Returns a device's QPs, in the order of their numbers.
pub fn qps(device: u32) -> io::Result<Vec<Qp>> {
    let tables = dump(sys::RDMA_NLDEV_CMD_RES_QP_GET, Some(device), |reply| {
        let table = reply.all(sys::RDMA_NLDEV_ATTR_RES_QP).next()?;
        let entries = table.all(sys::RDMA_NLDEV_ATTR_RES_QP_ENTRY);
        Some(entries.filter_map(Qp::parse).collect::<Vec<_>>())
    })?;
    let mut qps = tables.concat();
    // The dump resumes by position, and so repeats a QP if one is added meanwhile.
    qps.sort_by_key(|qp| (qp.number, qp.port));
    qps.dedup_by_key(|qp| (qp.number, qp.port));

    let mut names = HashMap::new();
    for qp in &mut qps {
        if let Some(pid) = qp.pid {
            qp.process = (names.entry(pid).or_insert_with(|| process_name(pid))).clone();
        }
    }
    Ok(qps)
}
