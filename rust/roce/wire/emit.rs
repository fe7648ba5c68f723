// SPDX-License-Identifier: GPL-2.0

//! Writing transport headers.

use zerocopy::{
    byteorder::network_endian::{
        U16,
        U32,
        U64, //
    },
    Immutable,
    IntoBytes, //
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
    Operation,
    Pkey,
    Psn,
    Qpn,
    Response,
    Service,
    Syndrome, //
};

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

    /// Returns the headers of a CNP for QP `qpn`. It has no payload.
    pub fn cnp(qpn: Qpn, pkey: Pkey) -> Self {
        let mut bth = bth(opcode::CNP, qpn, pkey, Psn::default(), 0);
        bth.flags = 0;
        bth.qpn |= Bth::BECN;
        let mut headers = Self::new(&bth, 0);
        headers.push(&CnpReserved::default());
        headers
    }

    /// Returns the headers.
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        self.bytes.get(..self.len).unwrap_or_default()
    }

    /// Returns the headers with zeros after them, which is cheaper to copy than a slice.
    #[inline]
    pub const fn as_array(&self) -> &[u8; MAX_HEADER] {
        &self.bytes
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

/// Returns a BTH with the solicited event and AckReq bits clear.
#[inline]
fn bth(opcode: u8, qpn: Qpn, pkey: Pkey, psn: Psn, payload_len: u32) -> Bth {
    let pad = payload_len.wrapping_neg() as u8 & Bth::PAD_MASK;
    Bth {
        opcode,
        flags: Bth::MIGRATED | (pad << Bth::PAD_SHIFT),
        pkey: U16::new(pkey.0),
        qpn: U32::new(qpn.get()),
        psn: U32::new(psn.get()),
    }
}

#[inline]
fn aeth(syndrome: Syndrome, msn: u32) -> U32 {
    let code = match syndrome {
        Syndrome::Ack => aeth::ACK | aeth::NO_CREDITS,
        Syndrome::Rnr(timer) => aeth::RNR | timer.code(),
        Syndrome::Nak(nak) => aeth::NAK | nak as u8,
    };
    U32::new((u32::from(code) << aeth::SYNDROME_SHIFT) | (msn & MASK_24))
}

impl Burst {
    /// Returns the opcode of a burst of one.
    #[inline]
    fn opcode(&self) -> u8 {
        let place = match (self.first, self.last, self.immediate) {
            (true, false, _) => place::FIRST,
            (false, false, _) => place::MIDDLE,
            (false, true, None) => place::LAST,
            (false, true, Some(_)) => place::LAST_IMMEDIATE,
            (true, true, None) => place::ONLY,
            (true, true, Some(_)) => place::ONLY_IMMEDIATE,
        };
        let code = match self.operation {
            Operation::Send if self.invalidate.is_none() => opcode::SEND.wrapping_add(place),
            Operation::Send if self.first => opcode::SEND_ONLY_INVALIDATE,
            Operation::Send => opcode::SEND_LAST_INVALIDATE,
            Operation::Write => opcode::WRITE.wrapping_add(place),
            Operation::Read => opcode::READ_REQUEST,
            Operation::Atomic(Atomic::CompareSwap { .. }) => opcode::COMPARE_SWAP,
            Operation::Atomic(Atomic::FetchAdd(_)) => opcode::FETCH_ADD,
            Operation::Atomic(Atomic::Write(_)) => opcode::ATOMIC_WRITE,
            Operation::Flush(_) => opcode::FLUSH,
            Operation::Unsupported(code) => code,
        };
        code | match self.service {
            Service::Rc => opcode::RC,
            Service::Uc => opcode::UC,
            Service::Ud => opcode::UD,
        }
    }

    /// Starts the headers of a burst of one.
    #[inline]
    fn emit_bth(&self, qpn: Qpn, pkey: Pkey) -> Headers {
        let mut bth = bth(self.opcode(), qpn, pkey, self.psn, self.length);
        if self.solicited {
            bth.flags |= Bth::SOLICITED;
        }
        if self.ack_request {
            bth.psn |= Bth::ACK_REQUEST;
        }
        Headers::new(&bth, self.length as usize)
    }

    /// Returns the headers of a datagram, for QP `qpn`.
    #[inline]
    pub fn emit_datagram(&self, qpn: Qpn, pkey: Pkey, deth: Deth) -> Headers {
        let mut headers = self.emit_bth(qpn, pkey);
        headers.push(&RawDeth {
            qkey: U32::new(deth.qkey),
            source: U32::new(deth.source.get()),
        });
        if let Some(immediate) = &self.immediate {
            headers.push(immediate);
        }
        headers
    }

    /// Returns the headers of the first packet, for QP `qpn`. See [`Burst::packets`] for the rest.
    ///
    /// The eight bytes of an atomic WRITE count as a header.
    #[inline]
    pub fn emit(&self, qpn: Qpn, pkey: Pkey) -> Headers {
        let packet = self.slice(0, 1);
        let mut headers = packet.emit_bth(qpn, pkey);
        let (address, rkey) = (U64::new(packet.reth.address), U32::new(packet.reth.rkey));
        let reth = RawReth {
            address,
            rkey,
            length: U32::new(packet.reth.length),
        };
        let atomic = |swap_add, compare| AtomicEth {
            address,
            rkey,
            swap_add: U64::new(swap_add),
            compare: U64::new(compare),
        };
        match packet.operation {
            Operation::Write | Operation::Read if packet.first => headers.push(&reth),
            Operation::Atomic(Atomic::CompareSwap { compare, swap }) => {
                headers.push(&atomic(swap, compare))
            }
            Operation::Atomic(Atomic::FetchAdd(add)) => headers.push(&atomic(add, 0)),
            Operation::Atomic(Atomic::Write(bytes)) => {
                headers.push(&reth);
                headers.push(&bytes);
            }
            Operation::Flush(flush) => {
                let bit = |set, bit| if set { bit } else { 0 };
                headers.push(&U32::new(
                    bit(flush.global, feth::GLOBAL)
                        | bit(flush.persistent, feth::PERSISTENT)
                        | bit(flush.whole_region, feth::WHOLE_REGION),
                ));
                headers.push(&reth);
            }
            _ => {}
        }
        if let Some(rkey) = packet.invalidate {
            headers.push(&U32::new(rkey));
        } else if let Some(immediate) = &packet.immediate {
            headers.push(immediate);
        }
        headers
    }
}

impl Ack {
    /// Returns the packet's headers, for QP `qpn`. It has no payload.
    #[inline]
    pub fn emit(&self, qpn: Qpn, pkey: Pkey) -> Headers {
        let mut headers = Headers::new(&bth(opcode::ACKNOWLEDGE, qpn, pkey, self.psn, 0), 0);
        headers.push(&aeth(self.syndrome, self.msn));
        headers
    }
}

impl Response {
    /// Returns the headers of the first packet, for QP `qpn`. See [`Response::packets`].
    #[inline]
    pub fn emit(&self, qpn: Qpn, pkey: Pkey) -> Headers {
        let packet = self.slice(0, 1);
        let opcode = match (packet.original, packet.first, packet.last) {
            (Some(_), ..) => opcode::ATOMIC_ACKNOWLEDGE,
            (None, true, false) => opcode::READ_RESPONSE_FIRST,
            (None, false, false) => opcode::READ_RESPONSE_MIDDLE,
            (None, false, true) => opcode::READ_RESPONSE_LAST,
            (None, true, true) => opcode::READ_RESPONSE_ONLY,
        };
        let mut bth = bth(opcode, qpn, pkey, packet.psn, packet.length);
        if packet.is_from_copy {
            bth.psn |= Bth::ACK_REQUEST;
        }
        let mut headers = Headers::new(&bth, packet.length as usize);
        if opcode != opcode::READ_RESPONSE_MIDDLE {
            headers.push(&aeth(Syndrome::Ack, packet.msn));
        }
        if let Some(original) = packet.original {
            headers.push(&U64::new(original));
        }
        headers
    }
}
