// SPDX-License-Identifier: GPL-2.0

//! Checking and executing the packets that are in sequence.

use super::{
    resources::Content,
    Completion,
    Kind,
    QpAccess,
    ReceiveQueue,
    RemoteAccessKind,
    Resource,
    Responder,
    Sink,
    Target,
    Transfer,
    GRH_LEN, //
};
use crate::{
    number::MASK_24,
    AsyncEvent,
    Atomic,
    Burst,
    Event,
    Nak,
    Operation,
    PlaceError,
    Reth,
    Service,
    Status,
    ATOMIC_LEN,
    MAX_MESSAGE, //
};
use core::ops::DerefMut;

/// A SEND or a WRITE in progress.
#[derive(Clone, Copy, Debug)]
pub(super) struct Message {
    /// The RETH of a WRITE, or `None` for a SEND.
    reth: Option<Reth>,
    /// The bytes placed so far.
    placed: u32,
}

/// The errors that fail an RC responder.
#[derive(Clone, Copy, Debug)]
pub(super) enum RequestError {
    /// An opcode that is unsupported, out of sequence, or forbidden by the QP's access flags.
    Opcode,
    /// A wrong length or alignment, or a request that needs a resource with `max_dest_rd_atomic` 0.
    Invalid,
    /// A SEND that is longer than its receive WQE's buffer.
    TooLong,
    /// An access that the rkey does not allow.
    Access,
    /// A key that the peer may not invalidate.
    Invalidate,
    /// A local failure, such as a malformed receive WQE.
    Local(Status),
}

impl RequestError {
    /// Returns the NAK code, the CQE status if a receive WQE is in use, and the event if none is.
    pub(super) fn effects(self) -> (Nak, Status, AsyncEvent) {
        let invalid = |status, event| (Nak::InvalidRequest, status, event);
        let denied = |status| (Nak::RemoteAccess, status, AsyncEvent::AccessError);
        match self {
            Self::Opcode => invalid(Status::RemoteInvalidRequest, AsyncEvent::InvalidRequest),
            Self::Invalid => invalid(Status::RemoteInvalidRequest, AsyncEvent::AccessError),
            Self::TooLong => invalid(Status::LocalLength, AsyncEvent::InvalidRequest),
            Self::Access => denied(Status::LocalAccess),
            Self::Invalidate => denied(Status::MemoryManagement),
            Self::Local(status) => (Nak::RemoteOperation, status, AsyncEvent::Fatal),
        }
    }
}

/// Why packets that were in sequence were not executed.
#[derive(Clone, Copy, Debug)]
pub(super) enum ExecuteError {
    /// No receive WQE is posted.
    Rnr,
    /// The driver must offer the packets again. See [`super::Outcome::stalled`].
    Later,
    /// See [`PlaceError::Source`].
    Source,
    /// The request is rejected. If it `uses_receive`, that WQE's CQE reports the error.
    Fatal {
        error: RequestError,
        uses_receive: bool,
    },
}

impl ExecuteError {
    /// Converts an error of the sink. [`PlaceError::Destination`] becomes `bad_key`.
    fn of(error: PlaceError, bad_key: RequestError, uses_receive: bool) -> Self {
        let error = match error {
            PlaceError::Source => return Self::Source,
            PlaceError::Later => return Self::Later,
            PlaceError::Destination => bad_key,
            PlaceError::Device => RequestError::Local(Status::LocalQpOperation),
        };
        Self::Fatal {
            error,
            uses_receive,
        }
    }
}

impl QpAccess {
    #[inline]
    pub(super) fn allow(&self, operation: Operation) -> bool {
        match operation {
            Operation::Send => true,
            Operation::Write | Operation::Atomic(Atomic::Write(_)) => self.write,
            Operation::Read => self.read,
            Operation::Atomic(_) => self.atomic,
            Operation::Flush(flush) => {
                (self.flush_global || !flush.global) && (self.flush_persistent || !flush.persistent)
            }
            Operation::Unsupported(_) => false,
        }
    }
}

/// Tells whether any packet of `burst` needs a receive.
#[inline]
fn needs_receive(burst: &Burst) -> bool {
    burst.operation == Operation::Send || (burst.last && burst.immediate.is_some())
}

/// Tells whether `burst` asks for the next part of a READ.
fn continues(so_far: &Reth, burst: &Burst) -> bool {
    burst.operation == Operation::Read
        && (burst.reth.address, burst.reth.rkey) == (so_far.address, so_far.rkey)
        && so_far.length.saturating_add(burst.reth.length) <= MAX_MESSAGE
}

impl<S: DerefMut<Target = [Resource]>> Responder<S> {
    /// Reports a READ as finished although its last request had AckReq clear.
    ///
    /// That is how rox announces another part, but other requesters may never set the bit.
    #[cold]
    fn end_read(&mut self, queue: &mut impl ReceiveQueue) {
        if let Some(read) = self.read_so_far.take() {
            if !self.resources.report_latest(read.length) {
                queue.served(Transfer::Read, Some(read.length));
            }
        }
    }

    /// Accounts for a READ request. If it is a READ's last part, returns the length of the whole
    /// READ.
    ///
    /// Another part is expected if AckReq is clear and the length is a multiple of the MTU.
    #[inline]
    fn join_read(&mut self, queue: &mut impl ReceiveQueue, part: &Burst) -> Option<u32> {
        let before = self.read_so_far.take().map(|it| it.length);
        match before {
            None => queue.count(Event::ReadReceived, 1),
            Some(_) => self.peer_has_window = true,
        }
        let reth = &part.reth;
        let length = before.unwrap_or(0).wrapping_add(reth.length);
        let is_whole_packets = reth.length != 0 && self.config.mtu.divide(reth.length).1 == 0;
        if part.ack_request || !is_whole_packets {
            return Some(length);
        }
        self.read_so_far = Some(Reth {
            address: reth.address.wrapping_add(reth.length.into()),
            rkey: reth.rkey,
            length,
        });
        None
    }

    /// Executes packets at the expected PSN, whose payload is at `offset` in the sink.
    ///
    /// An error leaves the expected PSN and the message in progress unchanged. But a receive WQE
    /// may have become the current one, and an invalidation may have begun.
    #[inline]
    pub(super) fn execute(
        &mut self,
        sink: &mut impl Sink,
        piece: &Burst,
        offset: u32,
    ) -> Result<(), ExecuteError> {
        let message = self.validate(piece).map_err(|error| ExecuteError::Fatal {
            error,
            uses_receive: self.message.is_some_and(|it| it.reth.is_none()),
        })?;
        let msn = self.msn.wrapping_add(piece.last.into()) & MASK_24;
        if self.read_so_far.is_some_and(|it| !continues(&it, piece)) {
            self.end_read(sink);
        }
        if piece.operation.has_response() {
            self.execute_rd_atomic(sink, piece, msn)?;
        } else {
            self.place(sink, piece, offset, message)?;
        }

        let psns = piece.psn_count(self.config.mtu);
        self.config.psn = piece.psn.plus(psns);
        self.executed = self.executed.wrapping_add(psns.into());
        self.pending_ack.executed(psns);
        (self.msn, self.keeps_early) = (msn, true);
        if piece.operation.has_response() {
            self.last_response = Some(self.config.psn.minus(1));
            self.pending_ack.responded();
        } else if piece.ack_request && self.config.service == Service::Rc {
            self.pending_ack.owe_ack();
        }
        Ok(())
    }

    /// Returns the message that `piece` begins or continues, if its opcodes and lengths are valid.
    #[inline(always)]
    fn validate(&self, piece: &Burst) -> Result<Message, RequestError> {
        let is_send = piece.operation == Operation::Send;
        let message = match self.message {
            None if piece.first => Message {
                reth: (!is_send).then_some(piece.reth),
                placed: 0,
            },
            Some(message) if !piece.first && message.reth.is_none() == is_send => message,
            _ => return Err(RequestError::Opcode),
        };
        if !self.config.rights.allow(piece.operation) {
            return Err(RequestError::Opcode);
        }

        let mtu = self.config.mtu;
        let full_packets = piece.packet_count().wrapping_sub(1);
        let tail = piece.length.wrapping_sub(piece.mtu.span(full_packets));
        let tail_fits = if piece.last {
            tail <= mtu.bytes() && (tail != 0 || piece.first)
        } else {
            tail == mtu.bytes()
        };
        let packets_fit = tail_fits && (full_packets == 0 || piece.mtu == mtu);

        let reth = message.reth.unwrap_or_default();
        let end = message.placed.saturating_add(piece.length);
        let adds_up = match piece.operation {
            Operation::Write if piece.last => end == reth.length,
            Operation::Write => end < reth.length,
            Operation::Atomic(_) => {
                reth.length == ATOMIC_LEN && reth.address.checked_rem(ATOMIC_LEN.into()) == Some(0)
            }
            _ => true,
        };
        let valid = packets_fit && adds_up && reth.length <= MAX_MESSAGE;
        valid.then_some(message).ok_or(RequestError::Invalid)
    }

    /// Executes a READ, an atomic or a FLUSH, and queues its response.
    fn execute_rd_atomic(
        &mut self,
        sink: &mut impl Sink,
        piece: &Burst,
        msn: u32,
    ) -> Result<(), ExecuteError> {
        let fatal = |error| ExecuteError::Fatal {
            error,
            uses_receive: false,
        };
        let begins_read = matches!(piece.operation, Operation::Read) && self.read_so_far.is_none();
        match self.resources.has_room() {
            _ if begins_read && !sink.may_begin_read() => return Err(fatal(RequestError::Invalid)),
            None => return Err(fatal(RequestError::Invalid)),
            Some(false) => return Err(ExecuteError::Later),
            Some(true) if begins_read => sink.begin_read(),
            Some(true) => {}
        }

        let reth = &piece.reth;
        let right_to_read = match self.read_so_far {
            Some(_) => RemoteAccessKind::ReadNextPart,
            None => RemoteAccessKind::Read,
        };
        let (content, report) = match piece.operation {
            Operation::Atomic(atomic) => {
                let original = (sink.atomic(reth, atomic))
                    .map_err(|error| ExecuteError::of(error, RequestError::Access, false))?;
                sink.count(Event::AtomicReceived, 1);
                match atomic {
                    Atomic::Write(_) => (Content::Empty, None),
                    _ => (Content::Original(original), None),
                }
            }
            Operation::Flush(flush) => {
                (sink.flush(reth, flush))
                    .map_err(|error| ExecuteError::of(error, RequestError::Access, false))?;
                sink.count(Event::FlushReceived, 1);
                (Content::Empty, None)
            }
            Operation::Read if reth.length == 0 || sink.check(reth, right_to_read) => {
                (Content::Memory(*reth), self.join_read(sink, piece))
            }
            _ => return Err(fatal(RequestError::Access)),
        };
        let packets = piece.psn_count(self.config.mtu);
        (self.resources).push(piece.psn, self.executed, packets, content, msn);
        if let Some(length) = report {
            self.resources.report_latest(length);
        }
        Ok(())
    }

    /// Executes packets of a SEND or a WRITE.
    #[inline]
    fn place(
        &mut self,
        sink: &mut impl Sink,
        piece: &Burst,
        offset: u32,
        mut message: Message,
    ) -> Result<(), ExecuteError> {
        let uses_receive = needs_receive(piece);
        let fatal = |error| ExecuteError::Fatal {
            error,
            uses_receive,
        };
        let capacity = if uses_receive {
            self.receive = self.receive.or_else(|| sink.take_receive());
            let receive = self.receive.ok_or(ExecuteError::Rnr)?;
            receive.map_err(|status| fatal(RequestError::Local(status)))?
        } else {
            0
        };

        let length = match self.config.service {
            Service::Ud => piece.length.wrapping_add(GRH_LEN),
            _ => piece.length,
        };
        let end = message.placed.saturating_add(length);
        let (target, bad_key) = if let Some(reth) = &message.reth {
            if piece.first && reth.length != 0 && !sink.check(reth, RemoteAccessKind::Write) {
                return Err(fatal(RequestError::Access));
            }
            let address = reth.address.wrapping_add(message.placed.into());
            let rkey = reth.rkey;
            (Target::Memory { address, rkey }, RequestError::Access)
        } else {
            if end > capacity.min(MAX_MESSAGE) {
                return Err(fatal(RequestError::TooLong));
            }
            let offset = message.placed;
            (
                Target::Receive { offset },
                RequestError::Local(Status::LocalProtection),
            )
        };
        let completion = Completion {
            status: Status::Success,
            kind: match piece.operation {
                Operation::Send => Kind::Send,
                _ => Kind::Write,
            },
            byte_len: end,
            immediate: piece.immediate,
            invalidated: piece.invalidate,
            solicited: piece.solicited,
        };
        // A packet that stalled on its invalidation is already placed. Placing it again could fail,
        // because the receive buffer may be in the MR that is being invalidated.
        let is_placed = self.invalidating.take().is_some_and(|it| it == completion);
        if length != 0 && !is_placed {
            (sink.place(offset, length, target))
                .map_err(|error| ExecuteError::of(error, bad_key, uses_receive))?;
        }
        if let Some(rkey) = piece.invalidate {
            let result = sink.invalidate(rkey);
            self.invalidating = (result == Err(PlaceError::Later)).then_some(completion);
            result.map_err(|error| ExecuteError::of(error, RequestError::Invalidate, true))?;
        }

        message.placed = end;
        self.message = (!piece.last).then_some(message);
        if piece.last {
            self.finish(sink, &completion);
        }
        Ok(())
    }

    /// Counts a SEND or a WRITE that has ended, and completes its receive if it has one.
    #[inline]
    pub(super) fn finish(&mut self, queue: &mut impl ReceiveQueue, completion: &Completion) {
        if completion.kind == Kind::Send {
            queue.count(Event::SendReceived, 1);
        } else {
            queue.count(Event::WriteReceived, 1);
            queue.served(Transfer::Write, Some(completion.byte_len));
            if completion.immediate.is_none() {
                return;
            }
            queue.count(Event::WriteImmReceived, 1);
        }
        self.receive = None;
        queue.complete(completion);
    }
}
