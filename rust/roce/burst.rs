// SPDX-License-Identifier: GPL-2.0

//! Runs of request packets, described without their payload.

use crate::{
    Mtu,
    Psn, //
};

/// The longest message, in bytes.
pub const MAX_MESSAGE: u32 = 1 << 31;

/// Immediate data, in the order of the wire: the bytes of a `__be32`.
pub type Immediate = [u8; 4];

/// What a message asks of the responder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Fill the next receive.
    Send,
    /// Write to the memory that a [`Reth`] names.
    Write,
    /// An RC request with this opcode, which is reserved or not implemented.
    Unsupported(u8),
}

/// The remote memory of a whole message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reth {
    /// Its first byte's address.
    pub address: u64,
    /// The key that grants access.
    pub rkey: u32,
    /// The message's length.
    pub length: u32,
}

/// One or more consecutive packets of one message.
///
/// Every packet but the last carries `mtu` bytes, so `length` says how many there are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Burst {
    /// What the message does.
    pub operation: Operation,
    /// The first packet's PSN.
    pub psn: Psn,
    /// The bytes of payload in all the packets.
    pub length: u32,
    /// The sender's path MTU. A packet does not carry that, so a parsed one has [`Mtu::MAX`].
    pub mtu: Mtu,
    /// The first packet begins the message.
    pub first: bool,
    /// The last packet ends the message.
    pub last: bool,
    /// The last packet asks for a solicited event.
    pub solicited: bool,
    /// The last packet asks for an acknowledgement.
    pub ack_request: bool,
    /// Where a WRITE goes. Ignored unless `first`.
    pub reth: Reth,
    /// The message's immediate. Ignored unless `last`.
    pub immediate: Option<Immediate>,
}

impl Burst {
    /// Counts the packets.
    #[inline]
    pub const fn packet_count(&self) -> u32 {
        self.mtu.packets(self.length)
    }

    /// Returns the PSN after the last packet's.
    #[inline]
    pub const fn end(&self) -> Psn {
        self.psn.plus(self.packet_count())
    }

    /// Yields each packet as a burst of one, after the offset of its payload in this burst's.
    #[inline]
    pub fn packets(&self) -> impl Iterator<Item = (u32, Burst)> + '_ {
        (0..self.packet_count()).map(|i| (self.mtu.span(i), self.slice(i, 1)))
    }

    /// Returns at most `count` packets from packet `start` on. That must be at least one.
    #[inline]
    pub(crate) fn slice(&self, start: u32, count: u32) -> Self {
        let rest = self.length.saturating_sub(self.mtu.span(start));
        let length = rest.min(self.mtu.span(count));
        let to_end = length == rest;
        let last = self.last && to_end;
        Self {
            psn: self.psn.plus(start),
            length,
            first: self.first && start == 0,
            last,
            solicited: self.solicited && to_end,
            ack_request: self.ack_request && to_end,
            immediate: self.immediate.filter(|_| last),
            ..*self
        }
    }
}
