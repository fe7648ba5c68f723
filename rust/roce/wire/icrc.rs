// SPDX-License-Identifier: GPL-2.0

//! The invariant CRC, which covers all of a packet that routers leave alone.
//!
//! Make a [`Prefix`] for each buffer. For each packet in it, call [`Prefix::begin`], continue the
//! CRC over the payload and the pad, and pass the result to [`finish`].

use zerocopy::{
    byteorder::network_endian::U16,
    FromBytes, //
};

use super::{
    ipv4::{
        length_field,
        Ipv4Header,
        UdpHeader, //
    },
    ICRC_LEN,
    IPV4_LEN,
    MAX_HEADER,
    UDP_LEN, //
};

/// The CRC after the eight bytes of ones that stand for InfiniBand's local route header.
const SEED: u32 = 0xdebb_20e3;

/// The bytes of an IPv4 header with the most options.
pub const MAX_IPV4_LEN: usize = 60;

/// The byte of the BTH that holds FECN and BECN, which switches set.
const BTH_VARIANT_BYTE: usize = 4;

/// The CRC-32 of IEEE 802.3.
pub trait Crc32 {
    /// Continues `crc` over `bytes` with no inversion before or after, as `crc32_le()` does.
    fn update(crc: u32, bytes: &[u8]) -> u32;
}

/// The IP and UDP headers of a packet or a batch, with their variant fields masked.
pub struct Prefix {
    /// Those headers, then room for the transport's, so that one call covers them all.
    bytes: [u8; MAX_IPV4_LEN + UDP_LEN + MAX_HEADER],
    ip_len: usize,
}

impl Prefix {
    /// Takes an IPv4 header with its options, and a UDP header.
    ///
    /// Returns `None` unless `ip` is IPv4 and exactly as long as it says.
    #[inline]
    pub fn ipv4(ip: &[u8], udp: &[u8; UDP_LEN]) -> Option<Self> {
        let version_ihl = *ip.first()?;
        let ip_len = usize::from(version_ihl & 0xf) << 2;
        if version_ihl >> 4 != 4 || ip_len != ip.len() || ip_len < IPV4_LEN {
            return None;
        }

        let mut prefix = Self {
            bytes: [0; MAX_IPV4_LEN + UDP_LEN + MAX_HEADER],
            ip_len,
        };
        let (ip_room, rest) = prefix.bytes.split_at_mut_checked(ip_len)?;
        ip_room.copy_from_slice(ip);
        *rest.first_chunk_mut()? = *udp;

        let (ip, udp, _) = prefix.parts()?;
        ip.tos = u8::MAX;
        ip.ttl = u8::MAX;
        ip.checksum = U16::MAX_VALUE;
        udp.checksum = U16::MAX_VALUE;
        Some(prefix)
    }

    /// Returns the running CRC of one packet, up to the end of its transport `headers`.
    ///
    /// `id` is the packet's own IPv4 id and `len` its own UDP payload's length, ICRC included: in
    /// a batch, neither is what the buffer's headers say. With up to [`MAX_HEADER`] bytes of
    /// `headers`, this calls [`Crc32::update`] once.
    #[inline]
    pub fn begin<C: Crc32>(&mut self, id: u16, len: usize, headers: &[u8]) -> u32 {
        let (headers, excess) = headers
            .split_at_checked(MAX_HEADER)
            .unwrap_or((headers, &[]));
        let crc = C::update(SEED, self.fill(id, len, headers).unwrap_or_default());
        if excess.is_empty() {
            crc
        } else {
            C::update(crc, excess)
        }
    }

    /// Writes one packet's fields and returns the bytes to cover. `headers` must fit.
    #[inline]
    fn fill(&mut self, id: u16, len: usize, headers: &[u8]) -> Option<&[u8]> {
        let network_len = self.ip_len.wrapping_add(UDP_LEN);
        let (ip, udp, transport) = self.parts()?;
        ip.id = U16::new(id);
        ip.total_length = length_field(network_len, len);
        udp.length = length_field(UDP_LEN, len);
        transport.get_mut(..headers.len())?.copy_from_slice(headers);
        *transport.get_mut(BTH_VARIANT_BYTE)? = u8::MAX;
        self.bytes.get(..network_len.wrapping_add(headers.len()))
    }

    /// Splits the bytes into the two headers and the room after them.
    #[inline]
    fn parts(&mut self) -> Option<(&mut Ipv4Header, &mut UdpHeader, &mut [u8])> {
        let (ip, rest) = self.bytes.split_at_mut_checked(self.ip_len)?;
        let (ip, _options) = Ipv4Header::mut_from_prefix(ip).ok()?;
        let (udp, transport) = UdpHeader::mut_from_prefix(rest).ok()?;
        Some((ip, udp, transport))
    }
}

/// Turns the running CRC at the end of the pad into the packet's last bytes.
#[inline]
pub const fn finish(crc: u32) -> [u8; ICRC_LEN] {
    (!crc).to_le_bytes()
}
