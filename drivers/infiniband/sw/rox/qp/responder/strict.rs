// SPDX-License-Identifier: GPL-2.0

//! Placing the requests that reach a strict QP.

use super::rq::RqView;
use crate::{
    base::Role,
    mr::{
        Buffer,
        Payload, //
    },
    qp::strict::{
        Piece,
        Strict, //
    },
};
use core::ops::Range;
use rdma::qp::Type;
use roce::{
    responder::{
        Target,
        GRH_LEN, //
    },
    PlaceError, //
};

impl<P: Payload> RqView<'_, &mut P> {
    #[cold]
    pub(super) fn place_strictly(
        &mut self,
        strict: &Strict,
        from: u32,
        length: u32,
        target: Target,
    ) -> Result<(), PlaceError> {
        match target {
            // Only RC is sure to offer a message that was held up again.
            Target::Memory { address, .. } if self.qp.kind == Type::Rc => {
                let piece = Piece {
                    start: address,
                    length,
                    ends_message: (self.request)
                        .is_some_and(|it| it.last && it.length == from.wrapping_add(length)),
                };
                let copy = &mut |part| self.copy_part(from, part, target);
                strict.place_tail_first(Role::Responder, piece, copy)
            }
            // A program that waits on a completion counter may never poll the CQE.
            Target::Receive { offset: 0 } if !self.qp.comp_cntrs.is_used() => {
                let keys = self.receive_keys();
                let wqe = self.wqes.get(self.wqes.oldest());
                let sges = match wqe.map(|wqe| wqe.buffer(&self.qp.rq)) {
                    Some(Buffer::Keyed(sges)) => sges,
                    _ => &[],
                };
                let message = self.origin.map_or(0, |_| GRH_LEN)..length;
                let kept = strict.withhold((keys, sges), (self.payload, from), message);
                self.copy_part(from, 0..kept.start, target)?;
                self.copy_part(from, kept.end..length, target)
            }
            _ => self.copy_part(from, 0..length, target),
        }
    }

    fn copy_part(&mut self, from: u32, part: Range<u32>, target: Target) -> Result<(), PlaceError> {
        let target = match target {
            Target::Receive { offset } => Target::Receive {
                offset: offset.wrapping_add(part.start),
            },
            Target::Memory { address, rkey } => Target::Memory {
                address: address.wrapping_add(part.start.into()),
                rkey,
            },
        };
        self.copy(from.wrapping_add(part.start), part.len() as u32, target)
    }
}
