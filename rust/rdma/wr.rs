// SPDX-License-Identifier: GPL-2.0

//! Work requests of kernel users.
//!
//! Such a request names its buffers by raw address, and its id is usually a pointer that the user
//! calls through. Both are valid only until the request completes. So accepting a request puts a
//! token into a [`Slot`]: copies borrow it, and completion turns it into a [`Completed`], the only
//! thing that a poll can report. Neither can be forged or duplicated. Resetting or destroying a QP
//! waits until its slots are empty.

use crate::{
    bindings,
    cq::{
        Completion,
        Opcode, //
    },
    span::{
        Span,
        SpanMut, //
    },
};
use core::marker::PhantomData;
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            Full,
            Relaxed,
            Release, //
        },
        Arc, //
    },
    time::{
        delay::fsleep,
        Delta, //
    },
};

/// One piece of a request's buffer, laid out as `struct ib_sge`.
#[repr(C)]
#[derive(Clone, Copy, Default, FromBytes, IntoBytes)]
pub struct Sge {
    /// Where it begins, in the addresses of the region.
    pub addr: u64,
    /// Its length in bytes.
    pub length: u32,
    /// The region's key.
    pub lkey: u32,
}

static_assert!(size_of::<Sge>() == size_of::<bindings::ib_sge>());

/// The record of one work queue's tokens.
///
/// # Invariants
///
/// `qp` is live while `reportable` is below `issued`.
pub(crate) struct Ledger {
    qp: *mut bindings::ib_qp,
    cq: *mut bindings::ib_cq,
    /// The key under which an address is a pointer.
    dma_lkey: u32,
    receives: bool,
    issued: Atomic<u64>,
    returned: Atomic<u64>,
    /// The oldest token that was not returned in its turn. A completion tells the user that all
    /// earlier requests are done too, so only this one may complete.
    turn: Atomic<u64>,
    /// The oldest request that can still be reported. The user may have freed any before it.
    reportable: Atomic<u64>,
}

// SAFETY: The pointers are only compared, or handed back to the QP's user.
unsafe impl Send for Ledger {}

// SAFETY: As above, and all else that changes is atomic.
unsafe impl Sync for Ledger {}

impl Ledger {
    /// Makes the record for the send or receive queue of `qp`.
    ///
    /// # Safety
    ///
    /// `qp` must be a kernel user's, valid, and [`Self::settle`] must be called before it is freed.
    pub(crate) unsafe fn new(qp: *mut bindings::ib_qp, receives: bool) -> Result<Arc<Self>> {
        // SAFETY: The core has set these fields of the valid QP.
        let (pd, send_cq, recv_cq) = unsafe { ((*qp).pd, (*qp).send_cq, (*qp).recv_cq) };
        // INVARIANT: By the safety requirements.
        let ledger = Self {
            qp,
            cq: if receives { recv_cq } else { send_cq },
            // SAFETY: A protection domain outlives its QPs.
            dma_lkey: unsafe { (*pd).local_dma_lkey },
            receives,
            issued: Atomic::new(0),
            returned: Atomic::new(0),
            turn: Atomic::new(0),
            reportable: Atomic::new(0),
        };
        Ok(Arc::new(ledger, GFP_KERNEL)?)
    }

    /// Waits until no slot holds a token, and voids the completions that have not been polled.
    pub(crate) fn settle(&self) {
        // A driver empties its slots before it returns from a reset, so this does not loop.
        while self.returned.load(Acquire) != self.issued.load(Relaxed) {
            fsleep(Delta::from_millis(1));
        }
        let next = self.issued.load(Relaxed);
        self.turn.store(next, Relaxed);
        self.reportable.xchg(next, Full);
    }
}

/// The right to a request's buffers.
struct Token {
    ledger: Arc<Ledger>,
    wr_id: u64,
    number: u64,
}

impl Token {
    fn end_turn(&self) -> bool {
        let next = self.number + 1;
        self.ledger.turn.cmpxchg(self.number, next, Full).is_ok()
    }
}

impl Drop for Token {
    fn drop(&mut self) {
        self.end_turn();
        self.ledger.returned.fetch_add(1, Release);
    }
}

/// The right to report one request as complete. It can be dropped in any context.
pub struct Completed {
    ledger: Arc<Ledger>,
    wr_id: u64,
    number: u64,
    /// The size of its buffer.
    room: u64,
}

impl Completed {
    /// Returns the request's QP and id, if they are still valid and its user can trust `completion`
    /// on `cq` to be about them.
    pub(crate) fn redeem(
        self,
        cq: *mut bindings::ib_cq,
        completion: &Completion,
    ) -> Option<(*mut bindings::ib_qp, u64)> {
        let ledger = &self.ledger;
        let fits = match completion.opcode {
            Opcode::Send | Opcode::RdmaWrite => !ledger.receives,
            Opcode::Recv => ledger.receives && u64::from(completion.byte_len) <= self.room,
            Opcode::RecvRdmaWithImm => ledger.receives,
        };
        if !fits || ledger.cq != cq {
            return None;
        }
        let mut oldest = ledger.reportable.load(Relaxed);
        while oldest <= self.number {
            match ledger.reportable.cmpxchg(oldest, self.number + 1, Full) {
                Ok(_) => return Some((ledger.qp, self.wr_id)),
                Err(changed) => oldest = changed,
            }
        }
        None
    }
}

/// Room for one request, allocated ahead because posting cannot sleep.
///
/// # Invariants
///
/// While there is a token, `sges` are its request's own.
pub struct Slot {
    token: Option<Token>,
    sges: KVec<Sge>,
    inline: KVec<u8>,
}

impl Slot {
    /// Allocates an empty slot for requests of up to these sizes.
    pub fn new(max_sges: usize, max_inline: usize) -> Result<Self> {
        Ok(Self {
            token: None,
            sges: KVec::with_capacity(max_sges, GFP_KERNEL)?,
            inline: KVec::with_capacity(max_inline, GFP_KERNEL)?,
        })
    }

    /// Takes a request in place of what the slot held. Fails with `EINVAL` if it does not fit.
    pub fn accept<W>(&mut self, request: Request<'_, '_, W>) -> Result {
        self.clear();
        if request.inline {
            for sge in request.sges {
                // SAFETY: The buffers of an inline request are readable while it is being posted.
                let data = unsafe { Span::from_raw(sge.addr as *const u8, sge.length as usize) };
                let start = self.inline.len();
                if data.len() > self.inline.capacity() - start {
                    return Err(EINVAL);
                }
                self.inline.extend_with(data.len(), 0, GFP_ATOMIC)?;
                data.read(&mut self.inline[start..]);
            }
        } else if request.sges.len() <= self.sges.capacity() {
            self.sges.extend_from_slice(request.sges, GFP_ATOMIC)?;
        } else {
            return Err(EINVAL);
        }

        let ledger = request.list.ledger.clone();
        // INVARIANT: The SGEs were just copied, and the list now reports the request as posted.
        self.token = Some(Token {
            number: ledger.issued.fetch_add(1, Relaxed),
            ledger,
            wr_id: request.wr_id,
        });
        request.list.next = request.following;
        Ok(())
    }

    /// Forgets the request without a completion.
    pub fn clear(&mut self) {
        self.token = None;
        self.sges.clear();
        self.inline.clear();
    }

    /// Ends the request. Requests must end in the order in which they were posted.
    pub fn complete(&mut self) -> Option<Completed> {
        let token = self.token.take().filter(Token::end_turn)?;
        Some(Completed {
            ledger: token.ledger.clone(),
            wr_id: token.wr_id,
            number: token.number,
            room: self.sges.iter().map(|sge| u64::from(sge.length)).sum(),
        })
    }

    /// Returns the payload of an inline request. Any other has none here.
    pub fn inline(&self) -> &[u8] {
        &self.inline
    }

    /// Returns the buffer's pieces. An inline request has none.
    pub fn sges(&self) -> &[Sge] {
        &self.sges
    }

    fn raw_piece(&self, index: usize, offset: usize, max: usize) -> Option<(*mut u8, usize)> {
        let (token, sge) = (self.token.as_ref()?, self.sges.get(index)?);
        let len = (sge.length as usize).checked_sub(offset)?.min(max);
        (sge.lkey == token.ledger.dma_lkey)
            .then(|| ((sge.addr as *mut u8).wrapping_add(offset), len))
    }

    /// Views up to `max` bytes at `offset` in a piece, if that has its PD's `local_dma_lkey`.
    pub fn span(&self, index: usize, offset: usize, max: usize) -> Option<Span<'_>> {
        let (start, len) = self.raw_piece(index, offset, max)?;
        // SAFETY: With virtual DMA such an address is a pointer, valid while the token exists.
        Some(unsafe { Span::from_raw(start, len) })
    }

    /// Is like [`Self::span`], if the request is a receive.
    pub fn span_mut(&self, index: usize, offset: usize, max: usize) -> Option<SpanMut<'_>> {
        self.token.as_ref().filter(|token| token.ledger.receives)?;
        let (start, len) = self.raw_piece(index, offset, max)?;
        // SAFETY: As in `span`, and a receive's buffer is the device's to write.
        Some(unsafe { SpanMut::from_raw(start, len) })
    }
}

/// The requests of one post that no slot has accepted yet.
///
/// # Invariants
///
/// `next` is null or begins a list that is valid during `'a`, posted to the queue of `ledger`.
pub struct List<'a, W> {
    ledger: &'a Arc<Ledger>,
    next: *const W,
    /// Invariant, so that the lists of two posts cannot be swapped.
    _post: PhantomData<fn(&'a ()) -> &'a ()>,
}

/// Requests for a send queue.
pub type SendList<'a> = List<'a, bindings::ib_send_wr>;

/// Requests for a receive queue.
pub type RecvList<'a> = List<'a, bindings::ib_recv_wr>;

impl<'a, W> List<'a, W> {
    /// Lets `post` accept requests, and tells the user which was the first that it did not.
    ///
    /// # Safety
    ///
    /// `first` and `bad` must be the arguments of a post to the queue of `ledger`.
    pub(crate) unsafe fn post(
        ledger: &'a Arc<Ledger>,
        first: *const W,
        bad: *mut *const W,
        post: impl FnOnce(&mut Self) -> Result,
    ) -> c_int {
        // INVARIANT: By the safety requirements.
        let mut list = Self {
            ledger,
            next: first,
            _post: PhantomData,
        };
        let result = post(&mut list);
        // The user frees what we refuse, so what counts is the tokens, not what the driver says.
        if list.next.is_null() {
            return 0;
        }
        // SAFETY: The core always passes a place for this.
        unsafe { bad.write(list.next) };
        result.err().unwrap_or(EINVAL).to_errno()
    }
}

/// A request that is being posted.
pub struct Request<'list, 'a, W> {
    list: &'list mut List<'a, W>,
    following: *const W,
    wr_id: u64,
    sges: &'a [Sge],
    inline: bool,
}

impl<W> Request<'_, '_, W> {
    /// Returns the buffer's pieces.
    pub fn sges(&self) -> &[Sge] {
        self.sges
    }
}

/// # Safety
///
/// If `count` is positive, `list` must have that many entries, unchanged during `'a`.
unsafe fn sges<'a>(list: *const bindings::ib_sge, count: c_int) -> &'a [Sge] {
    match usize::try_from(count) {
        // SAFETY: By the safety requirements, and the two types have the same layout.
        Ok(count @ 1..) => unsafe { core::slice::from_raw_parts(list.cast(), count) },
        _ => &[],
    }
}

/// What a send request does.
#[derive(Clone, Copy)]
pub enum Operation {
    /// A SEND.
    Send {
        /// The immediate, in network byte order.
        immediate: Option<u32>,
    },
    /// A WRITE.
    Write {
        /// Where the payload goes.
        remote_addr: u64,
        /// The key of that region.
        rkey: u32,
        /// The immediate, in network byte order.
        immediate: Option<u32>,
    },
    /// Anything else.
    Other,
}

/// What a send request has besides its buffer.
#[derive(Clone, Copy)]
pub struct Header {
    /// What it does.
    pub operation: Operation,
    /// Whether the user wants a completion even if it succeeds.
    pub signaled: bool,
    /// Whether the peer should be notified.
    pub solicited: bool,
    /// Whether the payload is copied when the request is accepted.
    pub inline: bool,
}

impl<'a> SendList<'a> {
    /// Returns the first request. It stays the first until a slot accepts it.
    pub fn first(&mut self) -> Option<(Header, Request<'_, 'a, bindings::ib_send_wr>)> {
        // SAFETY: The list is valid by the type invariant.
        let wr = unsafe { self.next.as_ref() }?;
        // SAFETY: Both members of the union are plain integers of one size.
        let immediate = Some(unsafe { wr.ex.imm_data });
        let operation = match wr.opcode {
            bindings::IB_WR_SEND => Operation::Send { immediate: None },
            bindings::IB_WR_SEND_WITH_IMM => Operation::Send { immediate },
            bindings::IB_WR_RDMA_WRITE | bindings::IB_WR_RDMA_WRITE_WITH_IMM => {
                // SAFETY: A request with such an opcode begins an `ib_rdma_wr`.
                let rdma = unsafe { &*self.next.cast::<bindings::ib_rdma_wr>() };
                Operation::Write {
                    remote_addr: rdma.remote_addr,
                    rkey: rdma.rkey,
                    immediate: immediate.filter(|_| wr.opcode != bindings::IB_WR_RDMA_WRITE),
                }
            }
            _ => Operation::Other,
        };
        let has = |flag| wr.send_flags & flag as c_int != 0;
        let header = Header {
            operation,
            signaled: has(bindings::IB_SEND_SIGNALED),
            solicited: has(bindings::IB_SEND_SOLICITED),
            inline: has(bindings::IB_SEND_INLINE),
        };
        let request = Request {
            following: wr.next,
            // SAFETY: The other member of the union is a pointer, whose bytes we only hand back.
            wr_id: unsafe { wr.__bindgen_anon_1.wr_id },
            // SAFETY: These fields of a valid request describe its array.
            sges: unsafe { sges(wr.sg_list, wr.num_sge) },
            inline: header.inline,
            list: self,
        };
        Some((header, request))
    }
}

impl<'a> RecvList<'a> {
    /// Returns the first request. It stays the first until a slot accepts it.
    pub fn first(&mut self) -> Option<Request<'_, 'a, bindings::ib_recv_wr>> {
        // SAFETY: The list is valid by the type invariant.
        let wr = unsafe { self.next.as_ref() }?;
        Some(Request {
            following: wr.next,
            // SAFETY: The other member of the union is a pointer, whose bytes we only hand back.
            wr_id: unsafe { wr.__bindgen_anon_1.wr_id },
            // SAFETY: These fields of a valid request describe its array.
            sges: unsafe { sges(wr.sg_list, wr.num_sge) },
            inline: false,
            list: self,
        })
    }
}
