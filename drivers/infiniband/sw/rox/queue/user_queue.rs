// SPDX-License-Identifier: GPL-2.0

//! A work queue that a process posts to, in a shared ring.

use super::{
    header::{
        Header,
        Trailer, //
    },
    Mode,
    Shape, //
};
use crate::{
    abi,
    memory::Buffer,
    ring::Ring, //
};
use kernel::{
    new_spinlock_irq,
    prelude::*,
    sync::{
        barrier::{
            smp_mb,
            Full, //
        },
        SpinLockIrq, //
    },
};
use rdma::wr::Sge;

static_assert!(size_of::<Sge>() == size_of::<abi::rox_sge>());

/// The private copy of a request's id and pieces.
pub(super) struct UserRequest {
    pub(super) wr_id: u64,
    /// Room for the most that a request can have.
    sges: KVec<Sge>,
    trailer: Trailer,
    /// Where the trailer is in the ring's memory. Inline data stays there until it has been sent.
    offset: usize,
}

impl UserRequest {
    pub(super) fn new(shape: Shape) -> Result<Self> {
        Ok(Self {
            wr_id: 0,
            sges: KVec::from_elem(Sge::default(), shape.sges as usize, GFP_KERNEL_ACCOUNT)?,
            trailer: Trailer::Sges(0),
            offset: 0,
        })
    }

    /// Copies request `index`, and returns its header and whether it is well formed.
    #[inline]
    pub(super) fn read<H: Header>(
        &mut self,
        ring: &Ring,
        index: u32,
        shape: &Shape,
    ) -> Option<(H, bool)> {
        let memory = ring.memory();
        let entry = ring.entry(index);
        let (header, wr_id, trailer) = H::read(memory, entry, shape.datagrams)?;
        self.wr_id = wr_id;
        self.offset = entry.wrapping_add(H::SIZE);

        let trailer = trailer.filter(|trailer| match *trailer {
            Trailer::Inline(length) => length <= shape.inline,
            Trailer::Sges(count) => self.sges.get_mut(..count as usize).is_some_and(|sges| {
                let bytes = sges.as_mut_bytes();
                let source = memory.span(self.offset, bytes.len());
                source.map(|source| source.read(bytes)).is_some()
            }),
        });
        let well_formed = trailer.is_some();
        self.trailer = trailer.unwrap_or(Trailer::Sges(0));
        Some((header, well_formed))
    }

    /// Returns the pieces of a request that is not inline.
    #[inline]
    pub(super) fn pieces(&self) -> &[Sge] {
        match self.trailer {
            Trailer::Sges(count) => self.sges.get(..count as usize).unwrap_or_default(),
            Trailer::Inline(_) => &[],
        }
    }
}

/// What the ring's flags are made from.
struct Flags {
    mode: Mode,
    doorbell: bool,
}

#[pin_data]
pub(crate) struct UserQueue {
    ring: Ring,
    shape: Shape,
    #[pin]
    flags: SpinLockIrq<Flags>,
}

impl UserQueue {
    pub(crate) fn new(ring: Ring, shape: Shape) -> Result<Pin<KBox<Self>>> {
        ring.set_flags(abi::ROX_RING_CLOSED);
        let queue = pin_init!(Self {
            ring,
            shape,
            flags <- new_spinlock_irq!(Flags {
                mode: Mode::Closed,
                doorbell: false,
            }),
        });
        KBox::pin_init(queue, GFP_KERNEL_ACCOUNT)
    }

    fn update_flags(&self, update: impl FnOnce(&mut Flags)) {
        let mut flags = self.flags.lock();
        update(&mut flags);
        self.ring.set_flags(match (flags.mode, flags.doorbell) {
            (Mode::Closed, _) => abi::ROX_RING_CLOSED,
            (Mode::Open, false) => 0,
            (Mode::Open, true) | (Mode::Flushing, _) => abi::ROX_RING_NEED_DOORBELL,
        });
        // Pairs with the provider's fence: either it sees the flag, or we then see its index.
        smp_mb(Full);
    }

    pub(super) fn set_mode(&self, mode: Mode) {
        self.update_flags(|flags| flags.mode = mode);
    }

    pub(super) fn ask_for_doorbell(&self, ask: bool) {
        self.update_flags(|flags| flags.doorbell = ask);
    }

    pub(super) fn depth(&self) -> u32 {
        self.shape.depth
    }

    pub(super) fn next_index(&self) -> u32 {
        self.ring.producer()
    }

    /// Returns whether request `index` has been posted.
    #[inline]
    pub(super) fn has(&self, index: u32) -> bool {
        self.ring.posted_from(index) != 0
    }

    /// Reads request `index`, if it has been posted.
    #[inline]
    pub(super) fn fetch<H: Header>(&self, index: u32, into: &mut UserRequest) -> Option<(H, bool)> {
        if !self.has(index) {
            return None;
        }
        into.read(&self.ring, index, &self.shape)
    }

    #[inline]
    pub(super) fn buffer<'a>(&'a self, request: &'a UserRequest) -> Buffer<'a> {
        match request.trailer {
            Trailer::Sges(_) => Buffer::Keyed(request.pieces()),
            Trailer::Inline(length) => (self.ring.memory())
                .span(request.offset, length as usize)
                .map_or(Buffer::EMPTY, Buffer::Inline),
        }
    }

    /// Lets the process reuse the entries before `index`.
    #[inline]
    pub(super) fn release(&self, index: u32) {
        self.ring.set_consumer(index);
    }

    #[inline]
    pub(super) fn set_unreported(&self, count: u32) {
        self.ring.set_unreported(count);
    }

    /// Releases all that has been posted, and returns the index that comes next.
    pub(super) fn discard(&self) -> u32 {
        let next = self.ring.producer();
        self.release(next);
        next
    }
}
