// SPDX-License-Identifier: GPL-2.0

//! A peer that is not rox: as trusting and as strict as the kernel's rxe.
//!
//! It shares only the packet formats with the `roce` crate, and handles one packet at a time. Two
//! copies of one transport agree even where both are wrong, and this peer does not go along.
//!
//! Where rxe would break through no fault of the other side, this peer notes a [`Flaw`] and does
//! the right thing. A test can then say on which links rox must not lead it there.

mod requester;
mod responder;

use std::collections::BTreeSet;

use roce::Psn;

pub(crate) use self::{
    requester::{
        Action,
        Answer,
        Requester, //
    },
    responder::{
        Reply,
        Responder, //
    },
};

/// A point at which rxe goes wrong, also when its peer is rxe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Flaw {
    /// An old ACK came between two packets of a READ's response. rxe then takes the second for an
    /// error, and completes the READ with success and part of its data.
    AckInsideResponse,
    /// A duplicate of a READ came after its key had gone. rxe fails the QP.
    StaleReadRefused,
}

/// Both halves of its QP.
pub(crate) struct Qp {
    pub(crate) requester: Requester,
    pub(crate) responder: Responder,
}

impl Qp {
    pub(crate) fn flaws(&self) -> BTreeSet<Flaw> {
        &self.requester.flaws | &self.responder.flaws
    }
}

/// Returns the depth that rxe and mlx5 use for this `max_rd_atomic` or `max_dest_rd_atomic`.
pub(crate) fn depth(asked: u8) -> usize {
    usize::from(asked).next_power_of_two()
}

/// Tells whether `psn` comes before `other`.
fn precedes(psn: Psn, other: Psn) -> bool {
    psn.since(other) >= Psn::HALF
}
