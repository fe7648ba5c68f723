// SPDX-License-Identifier: GPL-2.0

//! What a request has besides its buffer.

use crate::abi;
use rdma::{
    shared::SharedMemory,
    wr, //
};
use roce::{
    requester::Verb,
    Immediate, //
};

/// What follows a request's header in a ring.
pub(crate) enum Trailer {
    Sges(u32),
    Inline(u32),
}

/// The header of a send or a receive request.
pub(crate) trait Header: Copy + Default + Send + Unpin {
    /// How many such requests can be in progress. A power of two.
    const WINDOW: u32;

    /// The header's size in a ring.
    const SIZE: usize;

    /// Copies one from a ring, with its request's id. A malformed request has no trailer.
    fn read(memory: &SharedMemory, offset: usize) -> Option<(Self, u64, Option<Trailer>)>;
}

#[derive(Clone, Copy, Default)]
pub(crate) struct SendHeader {
    /// None if it is not one that rox has.
    pub(crate) verb: Option<Verb>,
    pub(crate) immediate: Option<Immediate>,
    pub(crate) signaled: bool,
    pub(crate) solicited: bool,
}

impl SendHeader {
    pub(crate) fn is_write_imm(&self) -> bool {
        matches!(self.verb, Some(Verb::Remote { .. })) && self.immediate.is_some()
    }

    /// Returns the `enum rox_cqe_opcode` of its completion.
    pub(crate) fn cqe_opcode(&self) -> u32 {
        match (self.verb, self.immediate) {
            (Some(Verb::Remote { .. }), None) => abi::ROX_CQE_WRITE,
            (Some(Verb::Remote { .. }), Some(_)) => abi::ROX_CQE_WRITE_IMM,
            (_, None) => abi::ROX_CQE_SEND,
            (_, Some(_)) => abi::ROX_CQE_SEND_IMM,
        }
    }
}

impl From<wr::Header> for SendHeader {
    fn from(header: wr::Header) -> Self {
        let (verb, immediate) = match header.operation {
            wr::Operation::Send { immediate } => (Some(Verb::Send), immediate),
            wr::Operation::Write {
                remote_addr: address,
                rkey,
                immediate,
            } => (
                Some(Verb::Remote {
                    operation: roce::Operation::Write,
                    address,
                    rkey,
                }),
                immediate,
            ),
            wr::Operation::Other => (None, None),
        };
        Self {
            verb,
            immediate: immediate.map(u32::to_ne_bytes),
            signaled: header.signaled,
            solicited: header.solicited,
        }
    }
}

impl Header for SendHeader {
    const WINDOW: u32 = 128;
    const SIZE: usize = size_of::<abi::rox_send_wqe>();

    #[inline]
    fn read(memory: &SharedMemory, offset: usize) -> Option<(Self, u64, Option<Trailer>)> {
        // A fence waits only for READs and atomics, so there is nothing for it to do.
        const KNOWN_FLAGS: u32 = abi::ROX_SEND_FENCE
            | abi::ROX_SEND_SIGNALED
            | abi::ROX_SEND_SOLICITED
            | abi::ROX_SEND_INLINE;

        let wqe: abi::rox_send_wqe = memory.read(offset)?;
        let flags = u32::from(wqe.flags);
        let write = Verb::Remote {
            operation: roce::Operation::Write,
            address: wqe.remote_addr,
            rkey: wqe.rkey,
        };
        let immediate = Some(wqe.imm_data.to_ne_bytes());
        let (verb, immediate) = match wqe.opcode.into() {
            abi::IB_UVERBS_WR_SEND => (Some(Verb::Send), None),
            abi::IB_UVERBS_WR_SEND_WITH_IMM => (Some(Verb::Send), immediate),
            abi::IB_UVERBS_WR_RDMA_WRITE => (Some(write), None),
            abi::IB_UVERBS_WR_RDMA_WRITE_WITH_IMM => (Some(write), immediate),
            _ => (None, None),
        };
        let header = Self {
            verb,
            immediate,
            signaled: flags & abi::ROX_SEND_SIGNALED != 0,
            solicited: flags & abi::ROX_SEND_SOLICITED != 0,
        };

        let trailer = if flags & !KNOWN_FLAGS != 0 || wqe.reserved != 0 {
            None
        } else if flags & abi::ROX_SEND_INLINE != 0 {
            Some(Trailer::Inline(wqe.count.into()))
        } else {
            Some(Trailer::Sges(wqe.count.into()))
        };
        Some((header, wqe.wr_id, trailer))
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct RecvHeader;

impl Header for RecvHeader {
    const WINDOW: u32 = 1;
    const SIZE: usize = size_of::<abi::rox_recv_wqe>();

    #[inline]
    fn read(memory: &SharedMemory, offset: usize) -> Option<(Self, u64, Option<Trailer>)> {
        let wqe: abi::rox_recv_wqe = memory.read(offset)?;
        let trailer = (wqe.reserved == 0).then_some(Trailer::Sges(wqe.num_sge));
        Some((Self, wqe.wr_id, trailer))
    }
}
