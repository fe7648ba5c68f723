// SPDX-License-Identifier: GPL-2.0

//! Reading transport headers.

use zerocopy::{
    byteorder::network_endian::{
        U32,
        U64, //
    },
    FromBytes, //
};

use super::{
    format::{
        aeth,
        feth,
        opcode,
        place,
        AtomicEth,
        Bth,
        CnpReserved,
        RawDeth,
        RawReth, //
    },
    ICRC_LEN,
    MAX_HEADER, //
};
use crate::{
    number::MASK_24,
    Ack,
    Atomic,
    Burst,
    Deth,
    Flush,
    Mtu,
    Nak,
    Operation,
    Pkey,
    Psn,
    Qpn,
    Response,
    Reth,
    RnrTimer,
    Service,
    Syndrome,
    ATOMIC_LEN, //
};

/// A received packet whose headers make sense. Its ICRC is still to be checked.
///
/// After [`Packet::join`], it stands for several packets, and `payload_len` and `body` cover them
/// all.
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

/// The kinds of packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body {
    /// A burst, for the responder of a connected QP.
    Request(Burst),
    /// A single packet, for the responder of a UD QP.
    Datagram(Burst, Deth),
    /// An acknowledgment, for the requester.
    Ack(Ack),
    /// Packets of a response, for the requester.
    Response(Response),
    /// A CNP: the peer has seen an ECN mark on a request or a response of this QP.
    Cnp,
}

/// Why a packet is dropped unread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParseError {
    /// Its length, version or syndrome is impossible.
    Malformed,
    /// The opcode is not for RC, UC or UD, or is one that UC or UD does not support.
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
#[inline(always)]
pub fn parse(head: &[u8], len: usize) -> Result<Packet, ParseError> {
    let head = head.get(..len).unwrap_or(head);
    let mut rest = head;
    let bth: Bth = take(&mut rest)?;
    if bth.flags & Bth::VERSION_MASK != 0 || len & 3 != 0 {
        return Err(ParseError::Malformed);
    }
    let pad = usize::from((bth.flags >> Bth::PAD_SHIFT) & Bth::PAD_MASK);
    let trailer = pad.wrapping_add(ICRC_LEN);

    let code = bth.opcode & !opcode::SERVICE_MASK;
    let mut body = match (bth.opcode & opcode::SERVICE_MASK, code) {
        (opcode::RC, opcode::ACKNOWLEDGE) => Body::Ack(parse_ack(&bth, &mut rest)?),
        (opcode::RC, opcode::READ_RESPONSE_FIRST..=opcode::ATOMIC_ACKNOWLEDGE) => {
            Body::Response(parse_response(&bth, &mut rest)?)
        }
        (opcode::RC, _) => Body::Request(request(&bth, Service::Rc)),
        (opcode::UC, ..opcode::READ_REQUEST) => Body::Request(request(&bth, Service::Uc)),
        (opcode::UD, place::ONLY | place::ONLY_IMMEDIATE) => {
            let raw: RawDeth = take(&mut rest)?;
            let deth = Deth {
                qkey: raw.qkey.get(),
                source: Qpn(raw.source.get() & MASK_24),
            };
            Body::Datagram(request(&bth, Service::Ud), deth)
        }
        _ if bth.opcode == opcode::CNP => take::<CnpReserved>(&mut rest).map(|_| Body::Cnp)?,
        _ => return Err(ParseError::Opcode),
    };
    if let Body::Request(burst) | Body::Datagram(burst, _) = &mut body {
        if code != opcode::ATOMIC_WRITE || (len == ATOMIC_WRITE_LEN && pad == 0) {
            parse_request(burst, code, &mut rest)?;
        }
    }

    let header_len = head.len().wrapping_sub(rest.len());
    let payload_len = len
        .checked_sub(header_len.wrapping_add(trailer))
        .ok_or(ParseError::Malformed)?;
    let fits = |len| len <= Mtu::MAX.bytes() as usize;
    match &mut body {
        // The length of its extension headers is unknown, and so is its payload's.
        Body::Request(burst)
            if matches!(burst.operation, Operation::Unsupported(_))
                && fits(payload_len.saturating_sub(MAX_HEADER)) => {}
        Body::Request(burst) | Body::Datagram(burst, _)
            if !burst.operation.has_response() && fits(payload_len) =>
        {
            burst.length = payload_len as u32
        }
        Body::Response(response) if response.original.is_none() && fits(payload_len) => {
            response.length = payload_len as u32
        }
        _ if payload_len == 0 => {}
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

/// The only length that an atomic WRITE can have.
const ATOMIC_WRITE_LEN: usize =
    size_of::<Bth>() + size_of::<RawReth>() + ATOMIC_LEN as usize + ICRC_LEN;

/// Returns a single-packet request, with only the fields that do not depend on its opcode.
#[inline]
fn request(bth: &Bth, service: Service) -> Burst {
    Burst {
        service,
        operation: Operation::Unsupported(bth.opcode & !opcode::SERVICE_MASK),
        psn: Psn::new(bth.psn.get()),
        length: 0,
        mtu: Mtu::MAX,
        first: true,
        last: true,
        solicited: bth.flags & Bth::SOLICITED != 0,
        ack_request: bth.psn.get() & Bth::ACK_REQUEST != 0,
        reth: Reth::default(),
        immediate: None,
        invalidate: None,
    }
}

#[inline]
fn take_reth(rest: &mut &[u8]) -> Result<Reth, ParseError> {
    let raw: RawReth = take(rest)?;
    Ok(Reth {
        address: raw.address.get(),
        rkey: raw.rkey.get(),
        length: raw.length.get(),
    })
}

/// Adds to `burst` what its opcode `code` and its extension headers say.
#[inline(always)]
fn parse_request(burst: &mut Burst, code: u8, rest: &mut &[u8]) -> Result<(), ParseError> {
    match code {
        ..opcode::READ_REQUEST => {
            let place;
            (burst.operation, place) = match code.checked_sub(opcode::WRITE) {
                Some(place) => (Operation::Write, place),
                None => (Operation::Send, code),
            };
            burst.first = matches!(place, place::FIRST | place::ONLY | place::ONLY_IMMEDIATE);
            burst.last = !matches!(place, place::FIRST | place::MIDDLE);
            if burst.first && burst.operation == Operation::Write {
                burst.reth = take_reth(rest)?;
            }
            if matches!(place, place::LAST_IMMEDIATE | place::ONLY_IMMEDIATE) {
                burst.immediate = Some(take(rest)?);
            }
        }
        opcode::SEND_LAST_INVALIDATE | opcode::SEND_ONLY_INVALIDATE => {
            burst.operation = Operation::Send;
            burst.first = code == opcode::SEND_ONLY_INVALIDATE;
            burst.invalidate = Some(take::<U32>(rest)?.get());
        }
        opcode::READ_REQUEST => (burst.operation, burst.reth) = (Operation::Read, take_reth(rest)?),
        opcode::COMPARE_SWAP | opcode::FETCH_ADD => {
            let raw: AtomicEth = take(rest)?;
            burst.operation = Operation::Atomic(match code {
                opcode::FETCH_ADD => Atomic::FetchAdd(raw.swap_add.get()),
                _ => Atomic::CompareSwap {
                    compare: raw.compare.get(),
                    swap: raw.swap_add.get(),
                },
            });
            burst.reth = Reth {
                address: raw.address.get(),
                rkey: raw.rkey.get(),
                length: ATOMIC_LEN,
            };
        }
        opcode::ATOMIC_WRITE => {
            burst.reth = take_reth(rest)?;
            burst.operation = Operation::Atomic(Atomic::Write(take(rest)?));
        }
        opcode::FLUSH => {
            let word = take::<U32>(rest)?.get() & feth::MASK;
            burst.reth = take_reth(rest)?;
            if word & !(feth::GLOBAL | feth::PERSISTENT | feth::WHOLE_REGION) == 0 {
                burst.operation = Operation::Flush(Flush {
                    global: word & feth::GLOBAL != 0,
                    persistent: word & feth::PERSISTENT != 0,
                    whole_region: word & feth::WHOLE_REGION != 0,
                });
            }
        }
        _ => {}
    }
    Ok(())
}

/// Reads a response's extension headers. Its length is left at zero.
#[inline(always)]
fn parse_response(bth: &Bth, rest: &mut &[u8]) -> Result<Response, ParseError> {
    let code = bth.opcode;
    let mut response = Response {
        psn: Psn::new(bth.psn.get()),
        length: 0,
        mtu: Mtu::MAX,
        first: !matches!(
            code,
            opcode::READ_RESPONSE_MIDDLE | opcode::READ_RESPONSE_LAST
        ),
        last: !matches!(
            code,
            opcode::READ_RESPONSE_FIRST | opcode::READ_RESPONSE_MIDDLE
        ),
        msn: 0,
        original: None,
        is_from_copy: bth.psn.get() & Bth::ACK_REQUEST != 0,
    };
    if code != opcode::READ_RESPONSE_MIDDLE {
        let ack = parse_ack(bth, rest)?;
        if ack.syndrome != Syndrome::Ack {
            return Err(ParseError::Malformed);
        }
        response.msn = ack.msn;
    }
    if code == opcode::ATOMIC_ACKNOWLEDGE {
        response.original = Some(take::<U64>(rest)?.get());
    }
    Ok(response)
}

/// Reads an acknowledgment's AETH.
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
