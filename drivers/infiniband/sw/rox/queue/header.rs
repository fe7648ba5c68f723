// SPDX-License-Identifier: GPL-2.0

//! What a request has besides its buffer.

use crate::abi;
use rdma::shared::SharedMemory;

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
    fn read(
        memory: &SharedMemory,
        offset: usize,
        datagrams: bool,
    ) -> Option<(Self, u64, Option<Trailer>)>;
}

#[derive(Clone, Copy, Default)]
pub(crate) struct RecvHeader;

impl Header for RecvHeader {
    const WINDOW: u32 = 1;
    const SIZE: usize = size_of::<abi::rox_recv_wqe>();

    #[inline]
    fn read(
        memory: &SharedMemory,
        offset: usize,
        _datagrams: bool,
    ) -> Option<(Self, u64, Option<Trailer>)> {
        let wqe: abi::rox_recv_wqe = memory.read(offset)?;
        let trailer = (wqe.reserved == 0).then_some(Trailer::Sges(wqe.num_sge));
        Some((Self, wqe.wr_id, trailer))
    }
}
