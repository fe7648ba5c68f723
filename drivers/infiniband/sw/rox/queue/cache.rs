// SPDX-License-Identifier: GPL-2.0

//! The kernel's own copies of the WQEs that a QP is executing.

use super::{
    header::WqeHeader,
    kernel_queue::new_slot,
    srq::Srq,
    user_queue::UserWqe,
    work_queue::{
        WorkQueue,
        WqShape, //
    },
};
use crate::mr::Buffer;
use kernel::{
    prelude::*,
    sync::Arc, //
};
use rdma::wr::{
    Completed,
    Slot, //
};
use roce::Status;

enum Body {
    User(UserWqe),
    /// Boxed, so that a process's WQEs take only half the memory.
    Kernel(KBox<Slot>),
}

/// The kernel's own copy of a WQE.
pub(crate) struct Wqe<H> {
    pub(crate) header: H,
    pub(crate) length: u32,
    /// The status to complete it with, if it cannot be executed.
    pub(crate) error: Option<Status>,
    body: Body,
}

impl<H> Wqe<H> {
    #[inline]
    pub(crate) fn buffer<'a>(&'a self, wq: &'a WorkQueue<H>) -> Buffer<'a> {
        match (&self.body, wq) {
            (Body::User(request), WorkQueue::User(queue)) => queue.buffer(request),
            (Body::Kernel(slot), _) if !slot.sges().is_empty() => Buffer::Kernel(slot),
            (Body::Kernel(slot), _) => Buffer::Inline(slot.inline().into()),
            (Body::User(request), _) => Buffer::Keyed(request.sges()),
        }
    }

    /// Returns the `wr_id` of a process's WQE, or zero.
    pub(crate) fn wr_id(&self) -> u64 {
        match &self.body {
            Body::User(request) => request.wr_id,
            Body::Kernel(_) => 0,
        }
    }

    /// Returns the work request, if it is a kernel user's.
    pub(crate) fn slot(&mut self) -> Option<&mut Slot> {
        match &mut self.body {
            Body::Kernel(slot) => Some(slot),
            Body::User(_) => None,
        }
    }
}

/// The parts of a finished WQE that its CQE needs.
pub(crate) struct RetiredWqe<H> {
    pub(crate) header: H,
    pub(crate) length: u32,
    /// The `wr_id`, if the WQE is a process's.
    pub(crate) wr_id: u64,
    /// The right to complete it, if it is a kernel user's.
    pub(crate) token: Option<Completed>,
}

/// The WQEs that have been fetched and have not completed. Indices wrap only at `u32::MAX`.
pub(crate) struct WqeCache<H> {
    /// Their number is a power of two.
    entries: KVVec<Wqe<H>>,
    fetched: u32,
    completed: u32,
    /// How many WQEs have ended without a CQE.
    unreported: u32,
    /// The SRQ that the WQEs come from, if any. It outlives the QP.
    srq: Option<Arc<Srq>>,
    /// A fetch has found the queue empty since the last [`Self::update_doorbell`].
    starved: bool,
    wants_doorbell: bool,
}

impl<H: WqeHeader> WqeCache<H> {
    pub(crate) fn new(wq: &WorkQueue<H>, shape: WqShape) -> Result<Self> {
        let size = shape.depth.min(H::CACHED);
        let mut entries = KVVec::with_capacity(size as usize, GFP_KERNEL_ACCOUNT)?;
        for _ in 0..size {
            let wqe = Wqe {
                header: H::default(),
                length: 0,
                error: None,
                body: match wq {
                    WorkQueue::User(_) | WorkQueue::Shared(_, None) => {
                        Body::User(UserWqe::new(shape)?)
                    }
                    WorkQueue::Kernel(_) | WorkQueue::Shared(..) => {
                        Body::Kernel(KBox::new(new_slot(shape)?, GFP_KERNEL)?)
                    }
                },
            };
            entries.push(wqe, GFP_KERNEL_ACCOUNT)?;
        }
        Ok(Self {
            entries,
            fetched: 0,
            completed: 0,
            unreported: 0,
            srq: match wq {
                WorkQueue::Shared(srq, _) => Some(srq.clone()),
                _ => None,
            },
            starved: false,
            wants_doorbell: false,
        })
    }

    #[inline]
    fn position(&self, index: u32) -> usize {
        index as usize & self.entries.len().wrapping_sub(1)
    }

    /// Returns the index of the oldest WQE that has not completed, fetched or not.
    #[inline]
    pub(crate) fn oldest(&self) -> u32 {
        self.completed
    }

    /// Returns the index of the next WQE to be fetched.
    #[inline]
    pub(crate) fn fetched(&self) -> u32 {
        self.fetched
    }

    /// Returns the length of the WQE that was fetched last, even if that has completed.
    #[inline]
    pub(crate) fn last_length(&self) -> u32 {
        let last = self
            .entries
            .get(self.position(self.fetched.wrapping_sub(1)));
        last.map_or(0, |wqe| wqe.length)
    }

    /// Returns a WQE that has been fetched.
    #[inline]
    pub(crate) fn get(&self, index: u32) -> Option<&Wqe<H>> {
        let fetched =
            index.wrapping_sub(self.completed) < self.fetched.wrapping_sub(self.completed);
        self.entries.get(self.position(index)).filter(|_| fetched)
    }

    pub(crate) fn get_mut(&mut self, index: u32) -> Option<&mut Wqe<H>> {
        self.get(index)?;
        let position = self.position(index);
        self.entries.get_mut(position)
    }

    /// Copies the next WQE from `wq`, if there is one and the cache has room.
    #[inline]
    pub(crate) fn fetch(&mut self, wq: &WorkQueue<H>) -> Option<&mut Wqe<H>> {
        if self.fetched.wrapping_sub(self.completed) as usize == self.entries.len() {
            return None;
        }
        let position = self.position(self.fetched);
        let wqe = self.entries.get_mut(position)?;
        let found = match (&mut wqe.body, wq) {
            (Body::User(request), WorkQueue::User(queue)) => queue.fetch(self.fetched, request),
            (Body::Kernel(slot), WorkQueue::Kernel(queue)) => {
                queue.lock().fetch(slot).map(|it| (it, true))
            }
            (Body::User(request), WorkQueue::Shared(srq, _)) => {
                srq.fetch_user(request).map(|good| (H::default(), good))
            }
            (Body::Kernel(slot), WorkQueue::Shared(srq, Some(adopter))) => srq
                .fetch_kernel(slot, adopter)
                .map(|()| (H::default(), true)),
            _ => None,
        };
        let Some((header, well_formed)) = found else {
            self.starved = true;
            return None;
        };
        self.fetched = self.fetched.wrapping_add(1);
        wqe.header = header;
        wqe.error = (!well_formed).then_some(Status::LocalQpOperation);
        wqe.length = wqe.buffer(wq).length();
        Some(wqe)
    }

    /// Ends the oldest WQE, and frees its place in `wq` before its CQE can be seen.
    #[inline]
    pub(crate) fn retire(&mut self, wq: &WorkQueue<H>) -> Option<RetiredWqe<H>> {
        self.get(self.completed)?;
        let position = self.position(self.completed);
        let wqe = self.entries.get_mut(position)?;
        self.completed = self.completed.wrapping_add(1);
        if let WorkQueue::User(queue) = wq {
            queue.release(self.completed);
        }
        let (wr_id, token) = match &mut wqe.body {
            Body::User(request) => (request.wr_id, None),
            Body::Kernel(slot) => (0, slot.complete()),
        };
        Some(RetiredWqe {
            header: wqe.header,
            length: wqe.length,
            wr_id,
            token,
        })
    }

    /// Tells a process that the oldest WQE will have no CQE.
    ///
    /// Call this before [`Self::retire`], so that a process that sees the free place can use it.
    #[inline]
    pub(crate) fn omit_completion(&mut self, wq: &WorkQueue<H>) {
        self.add_unreported(wq, 1);
    }

    #[inline]
    fn add_unreported(&mut self, wq: &WorkQueue<H>, count: u32) {
        if let WorkQueue::User(queue) = wq {
            self.unreported = self.unreported.wrapping_add(count);
            queue.set_unreported(self.unreported);
        }
    }

    /// Tells the process, as a run ends, whether to ring the doorbell for its next WQE. Returns
    /// whether it has posted one without.
    ///
    /// A run that did not reach the end of the queue was stopped by something that will cause
    /// another run. Until then the process need not ring the doorbell.
    #[inline]
    pub(crate) fn update_doorbell(&mut self, wq: &WorkQueue<H>) -> bool {
        let starved = core::mem::take(&mut self.starved);
        match wq {
            WorkQueue::User(queue) if starved != self.wants_doorbell => {
                self.wants_doorbell = starved;
                queue.ask_for_doorbell(starved);
                starved && queue.has(self.fetched)
            }
            _ => false,
        }
    }

    /// Returns whether a process is posting without ringing the doorbell.
    #[inline]
    pub(crate) fn is_doorbell_off(&self, wq: &WorkQueue<H>) -> bool {
        matches!(wq, WorkQueue::User(_)) && !self.wants_doorbell
    }

    /// Lets the process post without ringing the doorbell, since a run is certain to follow.
    pub(crate) fn promise_run(&mut self, wq: &WorkQueue<H>) {
        if let (WorkQueue::User(queue), true) = (wq, core::mem::take(&mut self.wants_doorbell)) {
            queue.ask_for_doorbell(false);
        }
    }

    /// Discards every WQE, fetched or not, without a CQE.
    pub(crate) fn discard(&mut self, wq: &WorkQueue<H>) {
        for wqe in &mut self.entries {
            if let Body::Kernel(slot) = &mut wqe.body {
                slot.clear();
            }
        }
        match wq {
            WorkQueue::User(queue) => self.fetched = queue.discard(),
            WorkQueue::Kernel(queue) => self.fetched = queue.discard(),
            WorkQueue::Shared(..) => self.abandon_shared(),
        }
        self.add_unreported(wq, self.fetched.wrapping_sub(self.completed));
        self.completed = self.fetched;
    }
}

impl<H> WqeCache<H> {
    /// Tells the SRQ, if any, that what has been taken from it will not complete.
    fn abandon_shared(&self) {
        if let (Some(srq), count @ 1..) = (&self.srq, self.fetched.wrapping_sub(self.completed)) {
            srq.add_unreported(count);
        }
    }
}

impl<H> Drop for WqeCache<H> {
    fn drop(&mut self) {
        self.abandon_shared();
    }
}
