// SPDX-License-Identifier: GPL-2.0

//! RoCEv2 packets as bytes.
//!
//! A packet is a UDP payload: transport headers, payload, zeroes that pad it to a multiple of four
//! bytes, and the ICRC. Only headers pass through here; the driver moves the payload.

mod batch;
mod emit;
mod format;
mod grh;
pub mod icrc;
mod ipv4;
mod join;
mod parse;

pub use self::{
    batch::Batch,
    emit::Headers,
    grh::Grh,
    icrc::Crc32,
    ipv4::Ipv4Udp,
    parse::{
        parse,
        Body,
        Packet,
        ParseError, //
    }, //
};

/// The UDP destination port of RoCEv2.
pub const UDP_PORT: u16 = 4791;

/// The most bytes of transport headers that [`parse()`] reads and [`Headers`] holds.
pub const MAX_HEADER: usize = 40;

/// The bytes of the BTH.
pub const BTH_LEN: usize = size_of::<format::Bth>();

/// The bytes of the ICRC.
pub const ICRC_LEN: usize = 4;

/// The bytes of an IPv4 header without options.
pub const IPV4_LEN: usize = 20;

/// The bytes of an IPv6 header.
pub const IPV6_LEN: usize = 40;

/// The bytes of a UDP header.
pub const UDP_LEN: usize = 8;
