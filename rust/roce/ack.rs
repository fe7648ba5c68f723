// SPDX-License-Identifier: GPL-2.0

//! The responder's answers.

use crate::{
    Psn,
    RnrTimer, //
};

/// An acknowledge packet. Of any kind, it acknowledges every packet before `psn`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ack {
    /// The last packet executed, or for a NAK the first that was not.
    pub psn: Psn,
    /// What became of that packet.
    pub syndrome: Syndrome,
    /// How many messages the responder has completed, modulo 2^24.
    pub msn: u32,
}

/// The verdict in an [`Ack`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syndrome {
    /// The packet was executed. End-to-end credits are neither offered nor read.
    Ack,
    /// No receive was posted: send the packet again after this long.
    Rnr(RnrTimer),
    /// The packet was not executed.
    Nak(Nak),
}

/// The reason for a NAK. `as u8` gives its code on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Nak {
    /// A later packet came in its place. This alone is not fatal.
    Sequence = 0,
    /// Its opcode or length is wrong.
    InvalidRequest = 1,
    /// Its remote key does not allow the access.
    RemoteAccess = 2,
    /// The responder failed for a reason of its own.
    RemoteOperation = 3,
}
