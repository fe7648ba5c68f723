// SPDX-License-Identifier: GPL-2.0

//! A work queue that a kernel user posts to, from any context.

use super::{
    Header,
    Mode,
    Shape, //
};
use kernel::{
    alloc::flags::__GFP_NOWARN,
    new_spinlock_irq,
    prelude::*,
    sync::{
        lock::spinlock::SpinLockIrqGuard,
        SpinLockIrq, //
    },
};
use rdma::wr::{
    Request,
    Slot, //
};

pub(super) fn slot(shape: Shape) -> Result<Slot> {
    Slot::new(shape.sges as usize, shape.inline as usize)
}

/// A ring of slots, whose indices run free.
pub(crate) struct Slots<H> {
    /// As many as a power of two.
    slots: KVVec<(H, Slot)>,
    posted: usize,
    fetched: usize,
    mode: Mode,
}

impl<H: Header> Slots<H> {
    fn get(&mut self, index: usize) -> Option<&mut (H, Slot)> {
        let position = index & self.slots.len().wrapping_sub(1);
        self.slots.get_mut(position)
    }

    pub(crate) fn mode(&self) -> Mode {
        self.mode
    }

    pub(crate) fn push<W>(&mut self, header: H, request: Request<'_, '_, W>) -> Result {
        if self.mode == Mode::Closed {
            return Err(EINVAL);
        }
        if self.posted.wrapping_sub(self.fetched) == self.slots.len() {
            return Err(ENOMEM);
        }
        let entry = self.get(self.posted).ok_or(ENOMEM)?;
        entry.1.accept(request)?;
        entry.0 = header;
        self.posted = self.posted.wrapping_add(1);
        Ok(())
    }
}

#[pin_data]
pub(crate) struct KernelQueue<H> {
    #[pin]
    slots: SpinLockIrq<Slots<H>>,
}

impl<H: Header> KernelQueue<H> {
    pub(crate) fn new(shape: Shape) -> Result<Pin<KBox<Self>>> {
        let mut slots = KVVec::with_capacity(shape.depth as usize, GFP_KERNEL | __GFP_NOWARN)?;
        for _ in 0..shape.depth {
            slots.push((H::default(), slot(shape)?), GFP_KERNEL)?;
        }
        let queue = pin_init!(Self {
            slots <- new_spinlock_irq!(Slots {
                slots,
                posted: 0,
                fetched: 0,
                mode: Mode::Closed,
            }),
        });
        KBox::pin_init(queue, GFP_KERNEL)
    }

    /// Keeps other posts out, so that the requests of a list stay together.
    pub(crate) fn lock(&self) -> SpinLockIrqGuard<'_, Slots<H>> {
        self.slots.lock()
    }

    pub(super) fn set_mode(&self, mode: Mode) {
        self.lock().mode = mode;
    }

    /// Exchanges `empty` for the slot of the oldest request, and returns that request's header.
    pub(super) fn fetch(&self, empty: &mut Slot) -> Option<H> {
        let slots = &mut *self.lock();
        if slots.fetched == slots.posted {
            return None;
        }
        let index = slots.fetched;
        slots.fetched = index.wrapping_add(1);
        let (header, slot) = slots.get(index)?;
        core::mem::swap(slot, empty);
        Some(*header)
    }

    pub(super) fn discard(&self) {
        let slots = &mut *self.lock();
        while slots.fetched != slots.posted {
            if let Some((_, slot)) = slots.get(slots.fetched) {
                slot.clear();
            }
            slots.fetched = slots.fetched.wrapping_add(1);
        }
    }
}
