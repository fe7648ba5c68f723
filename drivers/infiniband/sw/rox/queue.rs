// SPDX-License-Identifier: GPL-2.0

//! Work queues.
//!
//! Requests wait where they were [`Posted`]: in a process's ring, or in slots that a kernel user
//! filled. The half of the QP that executes them moves each, once, into its private [`Window`].

mod header;
mod kernel_queue;
mod send_header;
mod shared;
mod user_queue;

pub(crate) use self::{
    header::{
        Header,
        RecvHeader, //
    },
    kernel_queue::KernelQueue,
    send_header::{
        Action,
        SendHeader, //
    },
    shared::{
        Srq,
        SrqHandle, //
    },
    user_queue::UserQueue, //
};

use self::user_queue::UserRequest;
use crate::{
    abi,
    memory::Buffer,
    ring::Layout, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use rdma::wr::{
    Adopter,
    Completed,
    Slot, //
};
use roce::Status;

/// What the QP's state means for posting.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Closed,
    Open,
    /// Every request is taken, and completes as flushed.
    Flushing,
}

/// The sizes of a work queue.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    /// A power of two.
    pub(crate) depth: u32,
    pub(crate) sges: u32,
    pub(crate) inline: u32,
    /// Its SENDs name their destinations.
    pub(crate) datagrams: bool,
}

impl Shape {
    pub(crate) const SGE_SIZE: u32 = size_of::<abi::rox_sge>() as u32;

    /// Places a ring for such a queue at `start`.
    pub(crate) fn layout<H: Header>(&self, start: usize) -> Layout {
        let trailer = self.inline.max(self.sges.saturating_mul(Self::SGE_SIZE));
        Layout::new(start, self.depth, trailer.saturating_add(H::SIZE as u32))
    }
}

/// Where a queue's requests are posted.
pub(crate) enum Posted<H> {
    User(Pin<KBox<UserQueue>>),
    Kernel(Pin<KBox<KernelQueue<H>>>),
    /// A kernel user's QP has the right to take them.
    Shared(Arc<Srq>, Option<Adopter>),
}

impl<H: Header> Posted<H> {
    pub(crate) fn set_mode(&self, mode: Mode) {
        match self {
            Self::User(queue) => queue.set_mode(mode),
            Self::Kernel(queue) => queue.set_mode(mode),
            Self::Shared(..) => {}
        }
    }

    /// Returns the index that the next request to a queue of the QP's own will have.
    pub(crate) fn next_index(&self) -> u32 {
        match self {
            Self::User(queue) => queue.next_index(),
            Self::Kernel(queue) => queue.lock().next_index(),
            Self::Shared(..) => 0,
        }
    }

    pub(crate) fn depth(&self) -> u32 {
        match self {
            Self::User(queue) => queue.depth(),
            Self::Kernel(queue) => queue.lock().capacity(),
            Self::Shared(srq, _) => srq.shape.depth,
        }
    }
}

enum Body {
    User(UserRequest),
    Kernel(Slot),
}

/// The kernel's own copy of a request.
pub(crate) struct Entry<H> {
    pub(crate) header: H,
    pub(crate) length: u32,
    /// Why it cannot be executed.
    pub(crate) fault: Option<Status>,
    body: Body,
}

impl<H> Entry<H> {
    #[inline]
    pub(crate) fn buffer<'a>(&'a self, posted: &'a Posted<H>) -> Buffer<'a> {
        match (&self.body, posted) {
            (Body::User(request), Posted::User(queue)) => queue.buffer(request),
            (Body::Kernel(slot), _) if !slot.sges().is_empty() => Buffer::Kernel(slot),
            (Body::Kernel(slot), _) => Buffer::Inline(slot.inline().into()),
            (Body::User(request), _) => Buffer::Keyed(request.pieces()),
        }
    }

    /// Returns a process's id for the request, or zero.
    pub(crate) fn wr_id(&self) -> u64 {
        match &self.body {
            Body::User(request) => request.wr_id,
            Body::Kernel(_) => 0,
        }
    }

    /// Returns a kernel user's request.
    pub(crate) fn slot(&mut self) -> Option<&mut Slot> {
        match &mut self.body {
            Body::Kernel(slot) => Some(slot),
            Body::User(_) => None,
        }
    }
}

/// What a completion needs of its request.
pub(crate) struct Retired<H> {
    pub(crate) header: H,
    pub(crate) length: u32,
    /// A process's id for the request.
    pub(crate) wr_id: u64,
    /// A kernel user's.
    pub(crate) token: Option<Completed>,
}

/// The requests that have been fetched and have not completed. Its indices run free.
pub(crate) struct Window<H> {
    /// As many as a power of two.
    entries: KVVec<Entry<H>>,
    fetched: u32,
    completed: u32,
    /// How many requests have ended without a completion.
    unreported: u32,
    /// Where the requests come from, if that outlives the QP.
    srq: Option<Arc<Srq>>,
    /// A fetch has found nothing posted since the last [`Self::rest`].
    starved: bool,
    wants_doorbell: bool,
}

impl<H: Header> Window<H> {
    pub(crate) fn new(posted: &Posted<H>, shape: Shape) -> Result<Self> {
        let size = shape.depth.min(H::WINDOW);
        let mut entries = KVVec::with_capacity(size as usize, GFP_KERNEL_ACCOUNT)?;
        for _ in 0..size {
            let entry = Entry {
                header: H::default(),
                length: 0,
                fault: None,
                body: match posted {
                    Posted::User(_) | Posted::Shared(_, None) => {
                        Body::User(UserRequest::new(shape)?)
                    }
                    Posted::Kernel(_) | Posted::Shared(..) => {
                        Body::Kernel(kernel_queue::slot(shape)?)
                    }
                },
            };
            entries.push(entry, GFP_KERNEL_ACCOUNT)?;
        }
        Ok(Self {
            entries,
            fetched: 0,
            completed: 0,
            unreported: 0,
            srq: match posted {
                Posted::Shared(srq, _) => Some(srq.clone()),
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

    /// Returns the index of the oldest request, fetched or not.
    #[inline]
    pub(crate) fn oldest(&self) -> u32 {
        self.completed
    }

    /// Returns the index of the next request to be fetched.
    #[inline]
    pub(crate) fn fetched(&self) -> u32 {
        self.fetched
    }

    /// Returns the length of the request that was fetched last, even if that has completed.
    #[inline]
    pub(crate) fn last_length(&self) -> u32 {
        let last = self
            .entries
            .get(self.position(self.fetched.wrapping_sub(1)));
        last.map_or(0, |entry| entry.length)
    }

    /// Returns a request that has been fetched.
    #[inline]
    pub(crate) fn get(&self, index: u32) -> Option<&Entry<H>> {
        let fetched =
            index.wrapping_sub(self.completed) < self.fetched.wrapping_sub(self.completed);
        self.entries.get(self.position(index)).filter(|_| fetched)
    }

    pub(crate) fn get_mut(&mut self, index: u32) -> Option<&mut Entry<H>> {
        self.get(index)?;
        let position = self.position(index);
        self.entries.get_mut(position)
    }

    /// Copies the next request in, if there is one and it has room.
    #[inline]
    pub(crate) fn fetch(&mut self, posted: &Posted<H>) -> Option<&mut Entry<H>> {
        if self.fetched.wrapping_sub(self.completed) as usize == self.entries.len() {
            return None;
        }
        let position = self.position(self.fetched);
        let entry = self.entries.get_mut(position)?;
        let found = match (&mut entry.body, posted) {
            (Body::User(request), Posted::User(queue)) => queue.fetch(self.fetched, request),
            (Body::Kernel(slot), Posted::Kernel(queue)) => {
                queue.lock().fetch(slot).map(|it| (it, true))
            }
            (Body::User(request), Posted::Shared(srq, _)) => {
                srq.fetch_user(request).map(|good| (H::default(), good))
            }
            (Body::Kernel(slot), Posted::Shared(srq, Some(adopter))) => srq
                .fetch_kernel(slot, adopter)
                .map(|()| (H::default(), true)),
            _ => None,
        };
        let Some((header, well_formed)) = found else {
            self.starved = true;
            return None;
        };
        self.fetched = self.fetched.wrapping_add(1);
        entry.header = header;
        entry.fault = (!well_formed).then_some(Status::LocalQpOperation);
        entry.length = entry.buffer(posted).length();
        Some(entry)
    }

    /// Ends the oldest request, and frees its place before the completion can be seen.
    #[inline]
    pub(crate) fn retire(&mut self, posted: &Posted<H>) -> Option<Retired<H>> {
        self.get(self.completed)?;
        let position = self.position(self.completed);
        let entry = self.entries.get_mut(position)?;
        self.completed = self.completed.wrapping_add(1);
        if let Posted::User(queue) = posted {
            queue.release(self.completed);
        }
        let (wr_id, token) = match &mut entry.body {
            Body::User(request) => (request.wr_id, None),
            Body::Kernel(slot) => (0, slot.complete()),
        };
        Some(Retired {
            header: entry.header,
            length: entry.length,
            wr_id,
            token,
        })
    }

    /// Tells a process that the oldest request will have no completion to poll.
    ///
    /// This comes before [`Self::retire`], so that whoever sees the free place can use it.
    #[inline]
    pub(crate) fn omit_completion(&mut self, posted: &Posted<H>) {
        self.add_unreported(posted, 1);
    }

    #[inline]
    fn add_unreported(&mut self, posted: &Posted<H>, count: u32) {
        if let Posted::User(queue) = posted {
            self.unreported = self.unreported.wrapping_add(count);
            queue.set_unreported(self.unreported);
        }
    }

    /// Ends a run of a send half, and returns whether a request slipped in unannounced.
    ///
    /// A run that did not reach the end of the queue was held up by something that will cause
    /// another, so until then the process need not ring the doorbell.
    #[inline]
    pub(crate) fn rest(&mut self, posted: &Posted<H>) -> bool {
        let starved = core::mem::take(&mut self.starved);
        match posted {
            Posted::User(queue) if starved != self.wants_doorbell => {
                self.wants_doorbell = starved;
                queue.ask_for_doorbell(starved);
                starved && queue.has(self.fetched)
            }
            _ => false,
        }
    }

    /// Returns whether a process is posting without ringing the doorbell.
    #[inline]
    pub(crate) fn is_doorbell_off(&self, posted: &Posted<H>) -> bool {
        matches!(posted, Posted::User(_)) && !self.wants_doorbell
    }

    /// Lets the process post without ringing the doorbell, since a run is certain to follow.
    pub(crate) fn promise_run(&mut self, posted: &Posted<H>) {
        if let (Posted::User(queue), true) = (posted, core::mem::take(&mut self.wants_doorbell)) {
            queue.ask_for_doorbell(false);
        }
    }

    /// Forgets every request, fetched or not, without a completion.
    pub(crate) fn discard(&mut self, posted: &Posted<H>) {
        for entry in &mut self.entries {
            if let Body::Kernel(slot) = &mut entry.body {
                slot.clear();
            }
        }
        match posted {
            Posted::User(queue) => self.fetched = queue.discard(),
            Posted::Kernel(queue) => self.fetched = queue.discard(),
            Posted::Shared(..) => self.abandon_shared(),
        }
        self.add_unreported(posted, self.fetched.wrapping_sub(self.completed));
        self.completed = self.fetched;
    }
}

impl<H> Window<H> {
    /// Tells the SRQ, if any, that what has been taken from it will not complete.
    fn abandon_shared(&self) {
        if let (Some(srq), count @ 1..) = (&self.srq, self.fetched.wrapping_sub(self.completed)) {
            srq.add_unreported(count);
        }
    }
}

impl<H> Drop for Window<H> {
    fn drop(&mut self) {
        self.abandon_shared();
    }
}
