// SPDX-License-Identifier: GPL-2.0

//! The invariant CRC, which covers all of a packet that routers leave alone.
//!
//! Make a [`Prefix`] for each buffer. For each packet in it, call [`Prefix::begin`], and continue
//! the CRC over all that follows the first [`HEAD_LEN`] bytes. A sender passes the result to
//! [`finish`]. A receiver includes the ICRC itself, and passes the result to [`is_valid`].

use core::num::NonZeroU32;
use zerocopy::{
    byteorder::network_endian::U16,
    FromBytes, //
};

use super::{
    grh::Ipv6Header,
    ipv4::{
        length_field,
        Ipv4Header,
        UdpHeader, //
    },
    ICRC_LEN,
    IPV4_LEN,
    IPV6_LEN,
    UDP_LEN, //
};

/// The CRC after the eight bytes of ones that stand for InfiniBand's local route header.
const SEED: u32 = 0xdebb_20e3;

/// The CRC after any bytes and their ICRC.
const RESIDUE: u32 = 0xdebb_20e3;

/// The bytes of the BTH that [`Prefix::begin`] covers: all before AckReq and the PSN.
pub const HEAD_LEN: usize = 8;

/// The bytes of an IPv4 header with the most options.
pub const MAX_IPV4_LEN: usize = 60;

/// The byte of the BTH that holds FECN and BECN, which switches set.
const BTH_VARIANT_BYTE: usize = 4;

/// The CRC-32 of IEEE 802.3.
pub trait Crc32 {
    /// Continues `crc` over `bytes` with no inversion before or after, as `crc32_le()` does.
    fn update(crc: u32, bytes: &[u8]) -> u32;
}

/// The arguments and the result of a call to [`Prefix::begin`].
#[derive(Clone, Copy)]
struct Begun {
    id: u16,
    len: usize,
    head: [u8; HEAD_LEN],
    crc: u32,
}

/// The IP and UDP headers of a packet or a batch, with their variant fields masked.
pub struct Prefix {
    /// Those headers, then room for the head of the BTH, so that one call covers them all.
    bytes: [u8; MAX_IPV4_LEN + UDP_LEN + HEAD_LEN],
    ip_len: usize,
    is_ipv6: bool,
    last: Option<Begun>,
    /// How the CRC changes when the id counts up, by the number of carries, once that was seen.
    ///
    /// A CRC is linear, so this depends only on which bits of the id flip.
    steps: [Option<NonZeroU32>; 4],
}

impl Prefix {
    /// Takes an IP header and a UDP header.
    ///
    /// Returns `None` unless `ip` is IPv4 and just as long as it says, or IPv6 with no extension.
    #[inline]
    pub fn new(ip: &[u8], udp: &[u8; UDP_LEN]) -> Option<Self> {
        let first = *ip.first()?;
        let (ip_len, is_ipv6) = match first >> 4 {
            4 => (usize::from(first & 0xf) << 2, false),
            6 => (IPV6_LEN, true),
            _ => return None,
        };
        if ip_len != ip.len() || ip_len < IPV4_LEN {
            return None;
        }

        let mut prefix = Self {
            bytes: [0; MAX_IPV4_LEN + UDP_LEN + HEAD_LEN],
            ip_len,
            is_ipv6,
            last: None,
            steps: [None; 4],
        };
        let (ip_room, rest) = prefix.bytes.split_at_mut_checked(ip_len)?;
        ip_room.copy_from_slice(ip);
        *rest.first_chunk_mut()? = *udp;

        if is_ipv6 {
            let (ip, _) = Ipv6Header::mut_from_prefix(ip_room).ok()?;
            ip.flow |= Ipv6Header::CLASS_AND_LABEL;
            ip.hop_limit = u8::MAX;
        } else {
            let (ip, _options) = Ipv4Header::mut_from_prefix(ip_room).ok()?;
            ip.tos = u8::MAX;
            ip.ttl = u8::MAX;
            ip.checksum = U16::MAX_VALUE;
        }
        UdpHeader::mut_from_prefix(rest).ok()?.0.checksum = U16::MAX_VALUE;
        Some(prefix)
    }

    /// Returns the running CRC of one packet, up to the end of `head`, with which its BTH begins.
    ///
    /// `id` is the packet's own IPv4 id, if it has one, and `len` its own UDP payload's length,
    /// ICRC included: in a batch, neither is what the buffer's headers say.
    ///
    /// Most packets of a batch differ from the one before only in the id. They need no call to
    /// [`Crc32::update`], which may have to save the FPU's state.
    #[inline]
    pub fn begin<C: Crc32>(&mut self, id: u16, len: usize, head: [u8; HEAD_LEN]) -> u32 {
        let mut unseen_step = None;
        if let Some(last) = (self.last.as_mut()).filter(|it| it.len == len && it.head == head) {
            if self.is_ipv6 {
                return last.crc;
            }
            if last.id.wrapping_add(1) == id {
                let carries = last.id.trailing_ones() as usize;
                if let Some(Some(step)) = self.steps.get(carries) {
                    (last.id, last.crc) = (id, last.crc ^ step.get());
                    return last.crc;
                }
                unseen_step = Some((last.crc, carries));
            }
        }
        let crc = C::update(SEED, self.fill(id, len, head).unwrap_or_default());
        if let Some((before, carries)) = unseen_step {
            if let Some(step) = self.steps.get_mut(carries) {
                *step = NonZeroU32::new(before ^ crc);
            }
        }
        self.last = Some(Begun { id, len, head, crc });
        crc
    }

    /// Writes one packet's fields and returns the bytes to cover.
    fn fill(&mut self, id: u16, len: usize, head: [u8; HEAD_LEN]) -> Option<&[u8]> {
        let network_len = self.ip_len.wrapping_add(UDP_LEN);
        let (ip, rest) = self.bytes.split_at_mut_checked(self.ip_len)?;
        if self.is_ipv6 {
            Ipv6Header::mut_from_prefix(ip).ok()?.0.payload_length = length_field(UDP_LEN, len);
        } else {
            let (ip, _options) = Ipv4Header::mut_from_prefix(ip).ok()?;
            ip.id = U16::new(id);
            ip.total_length = length_field(network_len, len);
        }
        let (udp, transport) = UdpHeader::mut_from_prefix(rest).ok()?;
        udp.length = length_field(UDP_LEN, len);
        *transport.first_chunk_mut()? = head;
        *transport.get_mut(BTH_VARIANT_BYTE)? = u8::MAX;
        self.bytes.get(..network_len.wrapping_add(HEAD_LEN))
    }
}

/// Turns the running CRC at the end of the pad into the packet's last bytes.
#[inline]
pub const fn finish(crc: u32) -> [u8; ICRC_LEN] {
    (!crc).to_le_bytes()
}

/// Tells whether the running CRC at the end of a packet shows that its ICRC is right.
#[inline]
pub const fn is_valid(crc: u32) -> bool {
    crc == RESIDUE
}
