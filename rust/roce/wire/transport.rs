// SPDX-License-Identifier: GPL-2.0

//! The InfiniBand transport headers: the BTH and its extensions.

use zerocopy::{
    byteorder::network_endian::{
        U16,
        U32,
        U64, //
    },
    FromBytes,
    Immutable,
    IntoBytes, //
};
use zerocopy_derive::{
    FromBytes,
    Immutable,
    IntoBytes, //
};

use super::{
    ICRC_LEN,
    MAX_HEADER, //
};
use crate::{
    number::MASK_24,
    Ack,
    Burst,
    Immediate,
    Mtu,
    Nak,
    Operation,
    Pkey,
    Psn,
    Qpn,
    Reth,
    RnrTimer,
    Syndrome, //
};

/// The opcodes of the reliable connection.
mod opcode {
    /// The first of six: add the packet's place in its message.
    pub(super) const SEND: u8 = 0x00;
    /// Likewise.
    pub(super) const WRITE: u8 = 0x06;
    pub(super) const READ_REQUEST: u8 = 0x0c;
    /// The first response.
    pub(super) const READ_RESPONSE_FIRST: u8 = 0x0d;
    pub(super) const ACKNOWLEDGE: u8 = 0x11;
    /// The last response.
    pub(super) const ATOMIC_ACKNOWLEDGE: u8 = 0x12;
    /// The first opcode that is not RC's.
    pub(super) const END: u8 = 0x20;
}

/// A packet's place in a SEND or a WRITE, as an offset from the operation's first opcode.
mod place {
    pub(super) const FIRST: u8 = 0;
    pub(super) const MIDDLE: u8 = 1;
    pub(super) const LAST: u8 = 2;
    pub(super) const LAST_IMMEDIATE: u8 = 3;
    pub(super) const ONLY: u8 = 4;
    pub(super) const ONLY_IMMEDIATE: u8 = 5;
}

/// The base transport header.
#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct Bth {
    opcode: u8,
    /// Solicited event, MigReq, the pad count and the version.
    flags: u8,
    pkey: U16,
    /// FECN, BECN and reserved bits, then the destination QP.
    qpn: U32,
    /// The acknowledge request and reserved bits, then the PSN.
    psn: U32,
}

impl Bth {
    const SOLICITED: u8 = 0x80;
    /// Always set by a QP that has no alternate path.
    const MIGRATED: u8 = 0x40;
    const PAD_SHIFT: u8 = 4;
    const PAD_MASK: u8 = 3;
    const VERSION_MASK: u8 = 0x0f;
    const ACK_REQUEST: u32 = 1 << 31;
}

/// The RDMA extended transport header.
#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct RawReth {
    address: U64,
    rkey: U32,
    length: U32,
}

/// The ACK extended transport header is one word: the syndrome, then the MSN.
mod aeth {
    pub(super) const SYNDROME_SHIFT: u32 = 24;
    pub(super) const KIND_MASK: u8 = 0x60;
    pub(super) const VALUE_MASK: u8 = 0x1f;
    pub(super) const ACK: u8 = 0x00;
    pub(super) const RNR: u8 = 0x20;
    pub(super) const NAK: u8 = 0x60;
    /// The credit count of a responder that does no end-to-end flow control.
    pub(super) const NO_CREDITS: u8 = 0x1f;
}

/// The transport headers of a packet to send, and the sizes of what follows them.
#[derive(Clone, Copy, Debug)]
pub struct Headers {
    bytes: [u8; MAX_HEADER],
    len: usize,
    payload_len: usize,
}

impl Headers {
    /// Starts with the BTH.
    #[inline]
    fn new(bth: &Bth, payload_len: usize) -> Self {
        let mut headers = Self {
            bytes: [0; MAX_HEADER],
            len: 0,
            payload_len,
        };
        headers.push(bth);
        headers
    }

    /// Appends a header. [`MAX_HEADER`] has room for the most that an opcode has.
    #[inline]
    fn push<T: Immutable + IntoBytes>(&mut self, header: &T) {
        let header = header.as_bytes();
        let end = self.len.wrapping_add(header.len());
        if let Some(room) = self.bytes.get_mut(self.len..end) {
            room.copy_from_slice(header);
            self.len = end;
        }
    }

    /// Returns the headers.
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        self.bytes.get(..self.len).unwrap_or_default()
    }

    /// Counts the zero bytes that follow the payload.
    #[inline]
    pub const fn pad(&self) -> usize {
        self.payload_len.wrapping_neg() & 3
    }

    /// Returns the UDP payload's length: headers, payload, pad and ICRC.
    #[inline]
    pub const fn packet_len(&self) -> usize {
        self.len
            .wrapping_add(self.payload_len)
            .wrapping_add(self.pad())
            .wrapping_add(ICRC_LEN)
    }
}

impl Burst {
    /// Returns the headers of the first packet, for QP `qpn`. See [`Burst::packets`] for the rest.
    #[inline]
    pub fn emit(&self, qpn: Qpn, pkey: Pkey) -> Headers {
        let packet = self.slice(0, 1);
        let place = match (packet.first, packet.last, packet.immediate) {
            (true, false, _) => place::FIRST,
            (false, false, _) => place::MIDDLE,
            (false, true, None) => place::LAST,
            (false, true, Some(_)) => place::LAST_IMMEDIATE,
            (true, true, None) => place::ONLY,
            (true, true, Some(_)) => place::ONLY_IMMEDIATE,
        };
        let pad = packet.length.wrapping_neg() as u8 & Bth::PAD_MASK;
        let solicited = if packet.solicited { Bth::SOLICITED } else { 0 };
        let ack_request = if packet.ack_request {
            Bth::ACK_REQUEST
        } else {
            0
        };
        let bth = Bth {
            opcode: match packet.operation {
                Operation::Send => opcode::SEND.wrapping_add(place),
                Operation::Write => opcode::WRITE.wrapping_add(place),
                Operation::Unsupported(opcode) => opcode,
            },
            flags: solicited | Bth::MIGRATED | (pad << Bth::PAD_SHIFT),
            pkey: U16::new(pkey.0),
            qpn: U32::new(qpn.get()),
            psn: U32::new(ack_request | packet.psn.get()),
        };

        let mut headers = Headers::new(&bth, packet.length as usize);
        if packet.first && packet.operation == Operation::Write {
            headers.push(&RawReth {
                address: U64::new(packet.reth.address),
                rkey: U32::new(packet.reth.rkey),
                length: U32::new(packet.reth.length),
            });
        }
        if let Some(immediate) = &packet.immediate {
            headers.push(immediate);
        }
        headers
    }
}

impl Ack {
    /// Returns the packet's headers, for QP `qpn`. It has no payload.
    #[inline]
    pub fn emit(&self, qpn: Qpn, pkey: Pkey) -> Headers {
        let bth = Bth {
            opcode: opcode::ACKNOWLEDGE,
            flags: Bth::MIGRATED,
            pkey: U16::new(pkey.0),
            qpn: U32::new(qpn.get()),
            psn: U32::new(self.psn.get()),
        };
        let syndrome = match self.syndrome {
            Syndrome::Ack => aeth::ACK | aeth::NO_CREDITS,
            Syndrome::Rnr(timer) => aeth::RNR | timer.code(),
            Syndrome::Nak(nak) => aeth::NAK | nak as u8,
        };
        let aeth = (u32::from(syndrome) << aeth::SYNDROME_SHIFT) | (self.msn & MASK_24);

        let mut headers = Headers::new(&bth, 0);
        headers.push(&U32::new(aeth));
        headers
    }
}

/// A received packet whose headers make sense. Its ICRC is still to be checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packet {
    /// The destination QP.
    pub qpn: Qpn,
    /// The sender's partition key.
    pub pkey: Pkey,
    /// The bytes of transport headers, at most [`MAX_HEADER`].
    pub header_len: usize,
    /// The bytes of payload after them. Of an unsupported request, all but the BTH counts here.
    pub payload_len: usize,
    /// The bytes between the payload and the ICRC.
    pub pad: usize,
    /// What the headers say.
    pub body: Body,
}

/// The two kinds of packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body {
    /// A burst of one, for the responder.
    Request(Burst),
    /// An answer, for the requester.
    Ack(Ack),
}

/// Why a packet is dropped unread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParseError {
    /// Its length, version or syndrome is impossible.
    Malformed,
    /// It is of another transport, a congestion notification, or a READ or atomic response.
    Opcode,
}

/// Takes a header from the front of `bytes`.
#[inline]
fn take<T: FromBytes>(bytes: &mut &[u8]) -> Result<T, ParseError> {
    let (header, rest) = T::read_from_prefix(bytes).map_err(|_| ParseError::Malformed)?;
    *bytes = rest;
    Ok(header)
}

/// Parses a UDP payload of `len` bytes, of which `head` has the first [`MAX_HEADER`] or all.
///
/// Whatever `head` holds beyond `len` does not matter. MigReq, FECN, BECN and reserved bits are
/// ignored.
#[inline]
pub fn parse(head: &[u8], len: usize) -> Result<Packet, ParseError> {
    let head = head.get(..len).unwrap_or(head);
    let mut rest = head;
    let bth: Bth = take(&mut rest)?;
    if bth.flags & Bth::VERSION_MASK != 0 || len & 3 != 0 {
        return Err(ParseError::Malformed);
    }

    let mut body = match bth.opcode {
        opcode::ACKNOWLEDGE => Body::Ack(parse_ack(&bth, &mut rest)?),
        opcode::READ_RESPONSE_FIRST..=opcode::ATOMIC_ACKNOWLEDGE | opcode::END.. => {
            return Err(ParseError::Opcode)
        }
        _ => Body::Request(parse_request(&bth, &mut rest)?),
    };

    let header_len = head.len().wrapping_sub(rest.len());
    let pad = usize::from((bth.flags >> Bth::PAD_SHIFT) & Bth::PAD_MASK);
    let payload_len = len
        .checked_sub(header_len.wrapping_add(pad).wrapping_add(ICRC_LEN))
        .ok_or(ParseError::Malformed)?;
    match &mut body {
        // The length of its extension headers is unknown, and so is its payload's.
        Body::Request(burst)
            if matches!(burst.operation, Operation::Unsupported(_))
                && payload_len.saturating_sub(MAX_HEADER) <= Mtu::MAX.bytes() as usize => {}
        Body::Request(burst) if payload_len <= Mtu::MAX.bytes() as usize => {
            burst.length = payload_len as u32;
        }
        Body::Ack(_) if payload_len == 0 => {}
        _ => return Err(ParseError::Malformed),
    }

    Ok(Packet {
        qpn: Qpn(bth.qpn.get() & MASK_24),
        pkey: Pkey(bth.pkey.get()),
        header_len,
        payload_len,
        pad,
        body,
    })
}

/// Reads a request's extension headers. The burst's length is left at zero.
#[inline]
fn parse_request(bth: &Bth, rest: &mut &[u8]) -> Result<Burst, ParseError> {
    let (operation, place) = match bth.opcode {
        code @ opcode::SEND..opcode::WRITE => (Operation::Send, code),
        code @ opcode::WRITE..opcode::READ_REQUEST => {
            (Operation::Write, code.wrapping_sub(opcode::WRITE))
        }
        code => (Operation::Unsupported(code), place::ONLY),
    };
    let first = matches!(place, place::FIRST | place::ONLY | place::ONLY_IMMEDIATE);
    let reth = if first && operation == Operation::Write {
        let raw: RawReth = take(rest)?;
        Reth {
            address: raw.address.get(),
            rkey: raw.rkey.get(),
            length: raw.length.get(),
        }
    } else {
        Reth::default()
    };
    let immediate = match place {
        place::LAST_IMMEDIATE | place::ONLY_IMMEDIATE => Some(take::<Immediate>(rest)?),
        _ => None,
    };

    Ok(Burst {
        operation,
        psn: Psn::new(bth.psn.get()),
        length: 0,
        mtu: Mtu::MAX,
        first,
        last: !matches!(place, place::FIRST | place::MIDDLE),
        solicited: bth.flags & Bth::SOLICITED != 0,
        ack_request: bth.psn.get() & Bth::ACK_REQUEST != 0,
        reth,
        immediate,
    })
}

/// Reads an acknowledgement's AETH.
#[inline]
fn parse_ack(bth: &Bth, rest: &mut &[u8]) -> Result<Ack, ParseError> {
    let word = take::<U32>(rest)?.get();
    let code = (word >> aeth::SYNDROME_SHIFT) as u8;
    let syndrome = match (code & aeth::KIND_MASK, code & aeth::VALUE_MASK) {
        (aeth::ACK, _) => Syndrome::Ack,
        (aeth::RNR, _) => Syndrome::Rnr(RnrTimer::from_syndrome(code)),
        (aeth::NAK, 0) => Syndrome::Nak(Nak::Sequence),
        (aeth::NAK, 1) => Syndrome::Nak(Nak::InvalidRequest),
        (aeth::NAK, 2) => Syndrome::Nak(Nak::RemoteAccess),
        (aeth::NAK, 3) => Syndrome::Nak(Nak::RemoteOperation),
        _ => return Err(ParseError::Malformed),
    };
    Ok(Ack {
        psn: Psn::new(bth.psn.get()),
        syndrome,
        msn: word & MASK_24,
    })
}
