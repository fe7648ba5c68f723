// SPDX-License-Identifier: GPL-2.0

//! Strict QPs, which place and answer in the least forgiving order that the verbs allow.
//!
//! A program that counts on more than the verbs promise then fails its own checks:
//!
//! - The last word of a WRITE or a READ lands first, and the rest a while later.
//! - The first bytes of a SEND travel in its CQE, and reach the buffer only when that is polled.
//! - A READ is answered a while later, and requests that have no fence overtake it.
//! - A READ beyond `max_dest_rd_atomic` is refused.
//!
//! The provider does all that can be done before the device sees a request.

use crate::{
    base::{
        abi,
        Role,
        Waker, //
    },
    mr::{
        self,
        Buffer,
        BufferCursor,
        KeyScope,
        Payload, //
    },
};
use core::ops::Range;
use kernel::{
    new_spinlock,
    prelude::*,
    sync::SpinLock, //
};
use rdma::mr::{
    Access,
    Sge, //
};
use roce::{
    responder::ResponseBurst,
    PlaceError, //
};
use support::{
    random,
    time::{
        monotonic_ns,
        Timer, //
    },
};

/// How long a message is held up. A thread that polls memory must get to run meanwhile, and the
/// peer's retries must not run out.
const HOLD_NS: u64 = 2_000_000;

/// Of each kind of message, the first so many are all held up.
const ALWAYS_HELD: u64 = 64;

/// After those, the seed chooses one in so many, so that a long transfer still ends.
const LATER_HELD: u64 = 32;

/// Programs wait on a flag of up to this many bytes.
const WORD: u32 = 8;

/// Copies a range of the bytes that are being placed.
pub(super) type Copier<'a> = &'a mut dyn FnMut(Range<u32>) -> Result<(), PlaceError>;

/// Bytes of a WRITE or of a READ's response that are to be placed.
pub(super) struct Piece {
    /// The address of the first, or its offset in the READ.
    pub(super) start: u64,
    pub(super) length: u32,
    pub(super) ends_message: bool,
}

/// Chooses which messages of one kind are held up.
#[derive(Default)]
struct Lottery {
    draws: u64,
}

impl Lottery {
    /// Returns until when to hold the next message up, if at all.
    fn draw(&mut self, seed: u64) -> Option<u64> {
        self.draws = self.draws.wrapping_add(1);
        (self.draws <= ALWAYS_HELD || random::seeded(seed, self.draws) % LATER_HELD == 0)
            .then(|| monotonic_ns().saturating_add(HOLD_NS))
    }
}

/// The last word of a message, which has been placed before the rest of its piece.
#[derive(Clone, Copy)]
struct Tail {
    start: u64,
    /// The length of that rest, which ends at `start`, and when it may be placed.
    rest: u32,
    rest_due_ns: u64,
}

impl Tail {
    /// Returns whether `piece` is of that message. A peer that has failed may send another.
    fn belongs_to(&self, piece: &Piece) -> bool {
        let whole = u64::from(self.rest).wrapping_add(WORD.into());
        let offset = (piece.start.wrapping_sub(self.start)).wrapping_add(self.rest.into());
        let end = offset.saturating_add(piece.length.into());
        end <= whole && piece.ends_message == (end == whole)
    }
}

/// What one half is placing.
#[derive(Default)]
struct Placement {
    lottery: Lottery,
    tail: Option<Tail>,
}

/// The first bytes of the SEND that is arriving, and where they belong.
struct Scatter {
    to: Sge,
    data: [u8; 12],
}

#[derive(Default)]
struct Progress {
    writes: Placement,
    reads: Placement,
    scatter: Option<Scatter>,
    responses: Lottery,
    /// The position of the latest response that has had its draw, and until when it is held up.
    response: Option<(u64, u64)>,
    /// The peer's READs that have begun, and whose responses have not all been sent.
    open_reads: u8,
    max_dest_rd_atomic: u8,
}

impl Progress {
    fn placement(&mut self, role: Role) -> &mut Placement {
        match role {
            Role::Requester => &mut self.reads,
            Role::Responder => &mut self.writes,
        }
    }
}

/// The state of a strict QP. Its methods need the lock of the half that they concern.
#[pin_data]
pub(super) struct Strict {
    seed: u64,
    #[pin]
    timer: Timer<Waker>,
    #[pin]
    progress: SpinLock<Progress>,
}

impl Strict {
    /// Returns the state of a new QP, if that is to be strict.
    pub(super) fn new(
        options: &abi::rox_create_qp,
        waker: &Waker,
    ) -> Result<Option<Pin<KBox<Self>>>> {
        if options.flags & abi::ROX_CREATE_QP_STRICT == 0 {
            return Ok(None);
        }
        let strict = pin_init!(Self {
            seed: options.seed,
            timer <- Timer::new(waker.clone()),
            progress <- new_spinlock!(Progress::default()),
        });
        KBox::pin_init(strict, GFP_KERNEL_ACCOUNT).map(Some)
    }

    /// Takes a QP's new attributes.
    ///
    /// A QP that `resets` forgets the messages in progress, and a responder that `restarts` forgets
    /// a READ that might have had further parts.
    pub(super) fn modify(&self, resets: bool, restarts: bool, max_dest_rd_atomic: u8) {
        let mut progress = self.progress.lock();
        if resets {
            *progress = Progress::default();
        }
        if restarts {
            progress.open_reads = 0;
        }
        progress.max_dest_rd_atomic = max_dest_rd_atomic;
    }

    /// Returns whether `due_ns` is still to come. If so, the QP will be run again.
    fn waits_for(&self, due_ns: u64) -> bool {
        let waits = monotonic_ns() < due_ns;
        // Setting a timer that is queued could put another wait's run off for ever.
        if waits && !self.timer.is_queued() {
            self.timer.start(due_ns);
        }
        waits
    }

    /// Places a piece of an RC message. Of its last piece, only the last word may be placed yet.
    ///
    /// The transport then offers the same bytes again, perhaps in smaller pieces. The word is not
    /// written twice, since the program may have cleared it.
    #[cold]
    pub(super) fn place_tail_first(
        &self,
        role: Role,
        piece: Piece,
        copy: Copier<'_>,
    ) -> Result<(), PlaceError> {
        let placed = self.progress.lock().placement(role).tail.take();
        let tail = match placed.filter(|tail| tail.belongs_to(&piece)) {
            Some(tail) => tail,
            None => {
                let rest = piece.length.saturating_sub(WORD);
                let draw = || self.progress.lock().placement(role).lottery.draw(self.seed);
                let Some(rest_due_ns) = (piece.ends_message && rest != 0).then(draw).flatten()
                else {
                    return copy(0..piece.length);
                };
                copy(rest..piece.length)?;
                Tail {
                    start: piece.start.wrapping_add(rest.into()),
                    rest,
                    rest_due_ns,
                }
            }
        };
        let before_tail = tail.start.saturating_sub(piece.start);
        let result = match self.waits_for(tail.rest_due_ns) {
            true => Err(PlaceError::Later),
            false => copy(0..before_tail.min(piece.length.into()) as u32),
        };
        if result == Err(PlaceError::Later) || (result.is_ok() && !piece.ends_message) {
            self.progress.lock().placement(role).tail = Some(tail);
        }
        result
    }

    /// Places `length` bytes of a READ's response, from `from` in `payload` at `to` in `buffer`.
    #[cold]
    pub(super) fn place_response(
        &self,
        (keys, buffer): (KeyScope<'_>, Buffer<'_>),
        (payload, from): (&mut impl Payload, u32),
        to: u32,
        length: u32,
    ) -> Result<(), PlaceError> {
        let piece = Piece {
            start: to.into(),
            length,
            ends_message: to.wrapping_add(length) == buffer.length(),
        };
        self.place_tail_first(Role::Requester, piece, &mut |part| {
            let (to, length) = (to.wrapping_add(part.start), part.len() as u32);
            let destination = BufferCursor::new(buffer, keys, Access::LOCAL_WRITE, to, length);
            mr::copy(destination, payload, from.wrapping_add(part.start))
        })
    }

    /// Keeps the first few of a SEND's `bytes` for its CQE, and returns which it has kept.
    ///
    /// `payload` has the message at `from`. Bytes that `sges` do not allow are left to fail.
    #[cold]
    pub(super) fn withhold(
        &self,
        (keys, sges): (KeyScope<'_>, &[Sge]),
        (payload, from): (&mut impl Payload, u32),
        bytes: Range<u32>,
    ) -> Range<u32> {
        let mut find = || {
            let mut to = locate(sges, bytes.start)?;
            let mut data = [0; 12];
            let most = (bytes.len().min(to.length as usize)).min(data.len());
            let span = payload.span(from.checked_add(bytes.start)? as usize, most)?;
            to.length = span.read(&mut data) as u32;
            keys.allow(&to, Access::LOCAL_WRITE)
                .then_some(Scatter { to, data })
        };
        let scatter = (!bytes.is_empty()).then(&mut find).flatten();
        let length = scatter.as_ref().map_or(0, |it| it.to.length);
        self.progress.lock().scatter = scatter;
        bytes.start..bytes.start.wrapping_add(length)
    }

    /// Adds what [`Self::withhold`] kept to the CQE of a receive.
    #[cold]
    pub(super) fn complete(&self, cqe: abi::rox_cqe) -> abi::rox_cqe {
        // A UC message that broke off can have left its bytes here.
        let has_message = cqe.status == roce::Status::Success as u8
            && u32::from(cqe.opcode) != abi::ROX_CQE_RECV_WRITE_IMM
            && cqe.byte_len != 0;
        match self.progress.lock().scatter.take() {
            Some(Scatter { to, data }) if has_message => abi::rox_cqe {
                scatter_length: to.length as u8,
                scatter_addr: to.addr,
                scatter_lkey: to.lkey,
                scatter_data: data,
                ..cqe
            },
            _ => cqe,
        }
    }

    /// Returns whether a response has to wait, so that later requests can overtake its READ.
    #[cold]
    pub(super) fn holds_up(&self, answer: &ResponseBurst) -> bool {
        if answer.source.length == 0 || !answer.response.first {
            return false;
        }
        let mut progress = self.progress.lock();
        if progress
            .response
            .is_none_or(|(latest, _)| latest < answer.position)
        {
            let due_ns = progress.responses.draw(self.seed).unwrap_or(0);
            progress.response = Some((answer.position, due_ns));
        }
        let latest = progress.response;
        drop(progress);
        latest.is_some_and(|(_, due_ns)| self.waits_for(due_ns))
    }

    #[cold]
    pub(super) fn may_begin_read(&self) -> bool {
        let progress = self.progress.lock();
        progress.open_reads < progress.max_dest_rd_atomic
    }

    #[cold]
    pub(super) fn begin_read(&self) {
        let mut progress = self.progress.lock();
        progress.open_reads = progress.open_reads.saturating_add(1);
    }

    #[cold]
    pub(super) fn end_read(&self) {
        let mut progress = self.progress.lock();
        progress.open_reads = progress.open_reads.saturating_sub(1);
    }
}

/// Returns the rest of the SGE that has `offset`.
fn locate(sges: &[Sge], mut offset: u32) -> Option<Sge> {
    for sge in sges {
        if offset < sge.length {
            return Some(Sge {
                addr: sge.addr.wrapping_add(offset.into()),
                length: sge.length.wrapping_sub(offset),
                lkey: sge.lkey,
            });
        }
        offset = offset.wrapping_sub(sge.length);
    }
    None
}
