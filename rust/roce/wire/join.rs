// SPDX-License-Identifier: GPL-2.0

//! Joining the packets of a received batch into bursts, which are checked and placed at one go.

use zerocopy::{
    byteorder::network_endian::U32,
    transmute,
    transmute_ref, //
};

use super::{
    format::Bth,
    Body,
    Packet,
    BTH_LEN,
    ICRC_LEN, //
};
use crate::{
    number::MASK_24,
    Burst,
    Mtu,
    Response, //
};

impl Packet {
    /// Returns the payload size of every packet but the last, and the number of packets.
    #[inline]
    fn layout(&self) -> (Mtu, u32) {
        match &self.body {
            Body::Request(burst) => (burst.mtu, burst.packet_count()),
            Body::Response(response) => (response.mtu, response.packet_count()),
            Body::Datagram(..) | Body::Ack(_) | Body::Cnp => (Mtu::MAX, 1),
        }
    }

    /// Counts the packets that have been joined in this one.
    #[inline]
    pub fn packet_count(&self) -> u32 {
        self.layout().1
    }

    /// Returns the bytes of the headers and ICRCs of `count` packets.
    #[inline]
    fn framing(&self, count: u32) -> usize {
        (self.header_len.wrapping_add(ICRC_LEN)).wrapping_mul(count as usize)
    }

    /// Returns the bytes of the first `count` packets, which must leave out the last.
    #[inline]
    pub fn len_before(&self, count: u32) -> usize {
        (self.framing(count)).wrapping_add(self.layout().0.span(count) as usize)
    }

    /// Returns the bytes of all the packets, from the first BTH to the last ICRC.
    #[inline]
    pub fn wire_len(&self) -> usize {
        self.framing(self.packet_count())
            .wrapping_add(self.payload_len)
            .wrapping_add(self.pad)
    }

    /// Returns the distance from the first BTH to payload byte `offset`, and the most payload that
    /// its packet can hold from there on.
    #[inline]
    pub fn locate(&self, offset: u32) -> (usize, usize) {
        let mtu = self.layout().0;
        let (before, within) = mtu.divide(offset);
        let framing = self.framing(before).wrapping_add(self.header_len);
        let room = mtu.bytes().wrapping_sub(within);
        (framing.wrapping_add(offset as usize), room as usize)
    }

    /// Tells whether another packet could join. A last packet, AckReq or a solicited event ends a
    /// burst.
    #[inline]
    pub fn is_open(&self) -> bool {
        match &self.body {
            Body::Request(burst) => !(burst.last || burst.ack_request || burst.solicited),
            Body::Response(response) => !response.last,
            Body::Datagram(..) | Body::Ack(_) | Body::Cnp => false,
        }
    }

    /// Appends `next`, the following packet in the buffer, and returns whether it could.
    ///
    /// `next` must continue the same message, and have headers of the same length.
    #[inline]
    #[must_use]
    pub fn join(&mut self, next: &Self) -> bool {
        let (mtu, count) = self.layout();
        let mtu = match count {
            1 => Mtu::from_bytes(self.payload_len),
            _ => Some(mtu),
        };
        let Some(mtu) = mtu.filter(|mtu| {
            self.is_open()
                && (next.qpn, next.pkey, next.header_len) == (self.qpn, self.pkey, self.header_len)
                && self.payload_len == mtu.span(count) as usize
                && (1..=mtu.bytes() as usize).contains(&next.payload_len)
        }) else {
            return false;
        };
        let Some(length) = mtu.span(count).checked_add(next.payload_len as u32) else {
            return false;
        };

        match (&mut self.body, &next.body) {
            (Body::Request(burst), Body::Request(next))
                if !next.first
                    && next.psn == burst.psn.plus(count)
                    && (next.service, next.operation) == (burst.service, burst.operation) =>
            {
                *burst = Burst {
                    psn: burst.psn,
                    first: burst.first,
                    reth: burst.reth,
                    length,
                    mtu,
                    ..*next
                }
            }
            (Body::Response(response), Body::Response(next))
                if !next.first
                    && next.psn == response.psn.plus(count)
                    && next.is_from_copy == response.is_from_copy =>
            {
                *response = Response {
                    psn: response.psn,
                    first: response.first,
                    length,
                    mtu,
                    ..*next
                }
            }
            _ => return false,
        }
        (self.payload_len, self.pad) = (length as usize, next.pad);
        true
    }

    /// Appends middle packets without parsing them, like TCP's header prediction.
    ///
    /// `last` is the BTH of the packet that was joined last. `is_next` is given the BTH that the
    /// following packet should have. It must tell whether it has that, and the same length.
    #[inline]
    pub fn join_predicted(
        &mut self,
        last: [u8; BTH_LEN],
        mut is_next: impl FnMut(&[u8; BTH_LEN]) -> bool,
    ) {
        let (mtu, count) = self.layout();
        let is_middle = count > 1 && self.is_open() && self.header_len == BTH_LEN;
        if !is_middle || self.payload_len != mtu.span(count) as usize {
            return;
        }
        let (Body::Request(Burst { length, .. }) | Body::Response(Response { length, .. })) =
            &mut self.body
        else {
            return;
        };
        let mut bth: Bth = transmute!(last);
        while let Some(longer) = length.checked_add(mtu.bytes()) {
            let word = bth.psn.get();
            bth.psn = U32::new((word & !MASK_24) | (word.wrapping_add(1) & MASK_24));
            if !is_next(transmute_ref!(&bth)) {
                break;
            }
            *length = longer;
        }
        self.payload_len = *length as usize;
    }
}
