// SPDX-License-Identifier: GPL-2.0

//! The IPv4 and UDP headers in front of a packet.

use zerocopy::{
    byteorder::network_endian::U16,
    transmute, //
};
use zerocopy_derive::{
    FromBytes,
    Immutable,
    IntoBytes,
    KnownLayout, //
};

use super::{
    IPV4_LEN,
    UDP_LEN,
    UDP_PORT, //
};

pub(super) const PROTOCOL_UDP: u8 = 17;

/// An IPv4 header, up to its options.
#[derive(FromBytes, Immutable, IntoBytes, KnownLayout)]
#[repr(C)]
pub(super) struct Ipv4Header {
    pub(super) version_ihl: u8,
    pub(super) tos: u8,
    pub(super) total_length: U16,
    pub(super) id: U16,
    pub(super) fragment: U16,
    pub(super) ttl: u8,
    pub(super) protocol: u8,
    pub(super) checksum: U16,
    pub(super) source: [u8; 4],
    pub(super) destination: [u8; 4],
}

/// A UDP header.
#[derive(FromBytes, Immutable, IntoBytes, KnownLayout)]
#[repr(C)]
pub(super) struct UdpHeader {
    pub(super) source_port: U16,
    pub(super) destination_port: U16,
    pub(super) length: U16,
    pub(super) checksum: U16,
}

/// Returns a length field for `header` bytes and a payload. One that is too long saturates.
#[inline]
pub(super) fn length_field(header: usize, payload: usize) -> U16 {
    U16::new(u16::try_from(header.saturating_add(payload)).unwrap_or(u16::MAX))
}

/// The fields of the IPv4 and UDP headers that a QP's packets share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ipv4Udp {
    /// The sender's address.
    pub source: [u8; 4],
    /// The receiver's address.
    pub destination: [u8; 4],
    /// The traffic class.
    pub tos: u8,
    /// The hop limit.
    pub ttl: u8,
    /// The UDP source port, which names the flow.
    pub source_port: u16,
}

impl Ipv4Udp {
    /// Returns the IPv4 and the UDP header for `len` bytes of UDP payload: a packet or a batch.
    ///
    /// "Don't fragment" is set, the IPv4 checksum is valid and the UDP checksum is zero.
    #[inline]
    pub fn emit(&self, id: u16, len: usize) -> ([u8; IPV4_LEN], [u8; UDP_LEN]) {
        const VERSION_4_NO_OPTIONS: u8 = 0x45;
        const DONT_FRAGMENT: u16 = 0x4000;

        let header = |checksum| Ipv4Header {
            version_ihl: VERSION_4_NO_OPTIONS,
            tos: self.tos,
            total_length: length_field(IPV4_LEN + UDP_LEN, len),
            id: U16::new(id),
            fragment: U16::new(DONT_FRAGMENT),
            ttl: self.ttl,
            protocol: PROTOCOL_UDP,
            checksum: U16::new(checksum),
            source: self.source,
            destination: self.destination,
        };
        let words: [U16; IPV4_LEN / 2] = transmute!(header(0));
        let sum = words.iter().fold(0u16, |sum, word| {
            let (sum, carry) = sum.overflowing_add(word.get());
            sum.wrapping_add(carry.into())
        });
        let udp = UdpHeader {
            source_port: U16::new(self.source_port),
            destination_port: U16::new(UDP_PORT),
            length: length_field(UDP_LEN, len),
            checksum: U16::ZERO,
        };
        (transmute!(header(!sum)), transmute!(udp))
    }
}
