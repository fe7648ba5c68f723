// SPDX-License-Identifier: GPL-2.0

//! What a datagram puts into a receive: its network header, and then its payload.

use crate::memory::{
    Fault,
    Payload, //
};
use rdma::span::Span;
use roce::{
    responder::GRH_LEN,
    wire::Grh,
    Burst,
    Deth,
    Pkey,
    Qpn, //
};

pub(super) struct WithGrh<'a, P> {
    grh: [u8; GRH_LEN as usize],
    payload: &'a mut P,
}

impl<'a, P> WithGrh<'a, P> {
    pub(super) fn new(grh: &Grh, deth: Deth, burst: &Burst, payload: &'a mut P) -> Self {
        // The header has the packet's length, which neither path has kept.
        let headers = burst.emit_datagram(Qpn::default(), Pkey::DEFAULT, deth);
        Self {
            grh: grh.emit(headers.packet_len()),
            payload,
        }
    }
}

impl<P: Payload> Payload for WithGrh<'_, P> {
    #[inline]
    fn span(&mut self, offset: usize, max: usize) -> Option<Span<'_>> {
        match offset.checked_sub(self.grh.len()) {
            Some(offset) => self.payload.span(offset, max),
            None => Some(Span::from(&self.grh[..]).skip(offset).take(max)),
        }
    }

    fn fault(&self) -> Fault {
        self.payload.fault()
    }
}
