// SPDX-License-Identifier: GPL-2.0

//! The receiving half of a reliable connection.
//!
//! One run of the receive half goes like this:
//!
//! 1. Pass each burst to [`Responder::receive`], and raise the events in its [`Outcome`].
//! 2. If [`Responder::is_failed`], move the QP to ERR and then call [`Responder::flush`].
//! 3. Send what [`Responder::take_ack`] returns, even after a failure.
//!
//! Only `flush` completes a receive in error, so whoever polls one finds the QP in ERR.

mod reply;

use self::reply::Reply;
use crate::{
    number::MASK_24,
    Ack,
    AsyncEvent,
    Burst,
    Event,
    Immediate,
    Mtu,
    Nak,
    Operation,
    Psn,
    Reth,
    RnrTimer,
    Status,
    MAX_MESSAGE, //
};

/// The driver's side of a [`Responder`], apart from memory.
pub trait ReceiveQueue {
    /// Makes the next receive the current one, and returns its capacity or the status of a bad one.
    ///
    /// `None` means that none is posted. This is never called while there is a current receive.
    fn take_receive(&mut self) -> Option<Result<u32, Status>>;

    /// Completes the current receive.
    fn complete(&mut self, completion: &Completion);

    /// Adds `n` to a counter.
    fn count(&mut self, event: Event, n: u32);
}

/// A [`ReceiveQueue`] together with one burst's payload, and the memory that it may go to.
pub trait Sink: ReceiveQueue {
    /// Tells whether the key allows a remote write to the whole range, which is not empty.
    fn check_write(&mut self, reth: &Reth) -> bool;

    /// Copies `length` bytes, never zero, from `offset` in the burst's payload to `target`.
    ///
    /// It may have copied some when it fails. Unless the source was at fault, the same bytes are
    /// then offered again a packet at a time, to find the packet that fails.
    fn place(&mut self, offset: u32, length: u32, target: Target) -> Result<(), PlaceError>;
}

/// Where payload goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// Into the current receive, within its capacity.
    Receive {
        /// The bytes of the receive before it.
        offset: u32,
    },
    /// Into a range that [`Sink::check_write`] allowed. The key may have gone since.
    Memory {
        /// The first byte's address.
        address: u64,
        /// The remote key.
        rkey: u32,
    },
}

/// Why payload was not placed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PlaceError {
    /// The sender's memory cannot be read. Only a burst that came by no wire can have this.
    Source,
    /// The target's key does not allow it.
    Destination,
    /// The device could not do it, through no fault of either key.
    Device,
}

/// The end of a receive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Completion {
    /// How it ended. After an error, the other fields are those of an empty SEND.
    pub status: Status,
    /// What consumed it.
    pub kind: Kind,
    /// The message's length.
    pub byte_len: u32,
    /// The message's immediate.
    pub immediate: Option<Immediate>,
    /// The sender asked for a solicited event.
    pub solicited: bool,
}

/// The messages that consume a receive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A SEND, with or without an immediate.
    Send,
    /// A WRITE with immediate.
    Write,
}

/// The attributes of a QP in RTR.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Config {
    /// The first PSN to expect.
    pub psn: Psn,
    /// The path MTU.
    pub mtu: Mtu,
    /// The wait that an RNR NAK asks for.
    pub min_rnr_timer: RnrTimer,
    /// The QP's access flags allow remote writes.
    pub remote_write: bool,
}

/// What the driver must act on after a burst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Outcome {
    /// This was the first request to arrive. A QP in RTR raises `IB_EVENT_COMM_EST`.
    pub first_request: bool,
    /// Placing failed with [`PlaceError::Source`]. Those packets and the rest never arrived.
    pub source_fault: bool,
    /// The burst failed the responder, and no completion will say so.
    pub event: Option<AsyncEvent>,
}

/// A message in progress.
#[derive(Clone, Copy, Debug)]
struct Message {
    operation: Operation,
    reth: Reth,
    /// The bytes placed so far.
    placed: u32,
}

/// The errors that fail a responder.
#[derive(Clone, Copy, Debug)]
enum Error {
    /// An opcode or a length that is not allowed.
    Invalid,
    /// A SEND that is longer than its receive.
    TooLong,
    /// A WRITE that its key does not allow.
    Access,
    /// A failure of this side's own.
    Local(Status),
}

impl Error {
    /// Returns the NAK, the status of a receive that is in use, and the event if none is.
    fn effects(self) -> (Nak, Status, AsyncEvent) {
        let invalid = |status| (Nak::InvalidRequest, status, AsyncEvent::InvalidRequest);
        match self {
            Self::Invalid => invalid(Status::RemoteInvalidRequest),
            Self::TooLong => invalid(Status::LocalLength),
            Self::Access => (
                Nak::RemoteAccess,
                Status::LocalAccess,
                AsyncEvent::AccessError,
            ),
            Self::Local(status) => (Nak::RemoteOperation, status, AsyncEvent::Fatal),
        }
    }
}

/// Why packets that were in sequence were not executed.
#[derive(Clone, Copy, Debug)]
enum Refusal {
    NotReady,
    Source,
    Fatal { error: Error, uses_receive: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    /// The QP has not reached RTR.
    Idle,
    Running,
    /// The next receive to complete gets this status.
    Failed(Status),
}

/// The state of a QP's receive half.
#[derive(Clone, Debug)]
pub struct Responder {
    state: State,
    /// Its `psn` is the one expected next.
    config: Config,
    msn: u32,
    message: Option<Message>,
    /// What [`ReceiveQueue::take_receive`] said of the current receive.
    receive: Option<Result<u32, Status>>,
    reply: Reply,
    /// A request has arrived.
    established: bool,
}

impl Default for Responder {
    fn default() -> Self {
        Self::new()
    }
}

impl Responder {
    /// Makes the responder of a QP in RESET.
    pub fn new() -> Self {
        Self {
            state: State::Idle,
            config: Config {
                psn: Psn::default(),
                mtu: Mtu::MAX,
                min_rnr_timer: RnrTimer::default(),
                remote_write: false,
            },
            msn: 0,
            message: None,
            receive: None,
            reply: Reply::default(),
            established: false,
        }
    }

    /// Enters RTR. Does nothing if the responder has started or failed before.
    pub fn start(&mut self, config: Config) {
        if self.state == State::Idle {
            self.state = State::Running;
            self.config = config;
        }
    }

    /// Changes the wait that later RNR NAKs ask for.
    pub fn set_min_rnr_timer(&mut self, timer: RnrTimer) {
        self.config.min_rnr_timer = timer;
    }

    /// Allows or forbids remote writes, from the next packet on.
    pub fn set_remote_write(&mut self, allowed: bool) {
        self.config.remote_write = allowed;
    }

    /// Returns the PSN that is expected next.
    #[inline]
    pub fn expected_psn(&self) -> Psn {
        self.config.psn
    }

    /// Tells whether the responder has started and has not failed. If not, it ignores bursts.
    #[inline]
    pub fn is_running(&self) -> bool {
        self.state == State::Running
    }

    /// Handles a burst, with exactly the effect of its packets one at a time.
    pub fn receive(&mut self, sink: &mut impl Sink, burst: &Burst) -> Outcome {
        let mut outcome = Outcome::default();
        let total = burst.packet_count();
        let mut done = 0;
        // Packets that share a fate are handled together. Only a fatal error makes us go singly.
        let mut most = total;

        while done < total && self.is_running() {
            let piece = self.next_piece(burst, done, most);
            let mut packets = piece.packet_count();
            let ahead = piece.psn.since(self.config.psn);
            if ahead >= Psn::HALF {
                sink.count(Event::DuplicateRequest, packets);
                self.reply.acknowledge();
            } else if ahead != 0 {
                sink.count(Event::OutOfSequence, packets);
                self.reply.out_of_sequence(ahead.wrapping_add(packets));
            } else {
                match self.execute(sink, &piece, burst.mtu.span(done)) {
                    Ok(()) => {}
                    Err(Refusal::NotReady) => {
                        packets = 1;
                        sink.count(Event::OutOfBuffer, 1);
                        self.reply.not_ready(self.config.min_rnr_timer);
                    }
                    Err(Refusal::Source) => {
                        outcome.source_fault = true;
                        break;
                    }
                    Err(Refusal::Fatal { .. }) if packets > 1 => {
                        most = 1;
                        continue;
                    }
                    Err(Refusal::Fatal {
                        error,
                        uses_receive,
                    }) => outcome.event = self.reject(sink, error, uses_receive),
                }
            }
            done = done.wrapping_add(packets);
        }

        outcome.first_request = done != 0 && !self.established;
        self.established |= outcome.first_request;
        outcome
    }

    /// Cuts from packet `start` on at most `most` packets: all old, all early or all in sequence.
    #[inline]
    fn next_piece(&self, burst: &Burst, start: u32, most: u32) -> Burst {
        let psn = burst.psn.plus(start);
        let rest = burst.packet_count().wrapping_sub(start);
        let count = match psn.since(self.config.psn) {
            // Only the last packet of a WRITE with immediate needs the receive.
            0 if burst.operation == Operation::Write && needs_receive(burst) => {
                rest.wrapping_sub(1).max(1)
            }
            0 => rest,
            ahead @ ..Psn::HALF => Psn::HALF.wrapping_sub(ahead),
            _ => self.config.psn.since(psn),
        };
        burst.slice(start, count.min(most))
    }

    /// Executes packets that are in sequence, whose payload is at `offset` in the sink's.
    ///
    /// A refusal changes nothing here, except that a receive may have become the current one.
    #[inline]
    fn execute(&mut self, sink: &mut impl Sink, piece: &Burst, offset: u32) -> Result<(), Refusal> {
        let mut message = self.admit(piece).ok_or(Refusal::Fatal {
            error: Error::Invalid,
            uses_receive: self.message.is_some_and(|m| m.operation == Operation::Send),
        })?;
        let uses_receive = needs_receive(piece);
        let fatal = |error| Refusal::Fatal {
            error,
            uses_receive,
        };

        let capacity = if uses_receive {
            self.receive = self.receive.or_else(|| sink.take_receive());
            let receive = self.receive.ok_or(Refusal::NotReady)?;
            receive.map_err(|status| fatal(Error::Local(status)))?
        } else {
            0
        };

        let end = message.placed.saturating_add(piece.length);
        let (target, bad_key) = if piece.operation == Operation::Send {
            if end > capacity.min(MAX_MESSAGE) {
                return Err(fatal(Error::TooLong));
            }
            let offset = message.placed;
            (
                Target::Receive { offset },
                Error::Local(Status::LocalProtection),
            )
        } else {
            let reth = &message.reth;
            if piece.first && reth.length != 0 && !sink.check_write(reth) {
                return Err(fatal(Error::Access));
            }
            let address = reth.address.wrapping_add(message.placed.into());
            let rkey = reth.rkey;
            (Target::Memory { address, rkey }, Error::Access)
        };
        if piece.length != 0 {
            sink.place(offset, piece.length, target)
                .map_err(|error| match error {
                    PlaceError::Source => Refusal::Source,
                    PlaceError::Destination => fatal(bad_key),
                    PlaceError::Device => fatal(Error::Local(Status::LocalQpOperation)),
                })?;
        }

        message.placed = end;
        self.message = (!piece.last).then_some(message);
        self.config.psn = piece.end();
        self.reply.executed(piece.packet_count());
        if piece.ack_request {
            self.reply.acknowledge();
        }
        if piece.last {
            self.finish(sink, piece, end);
        }
        Ok(())
    }

    /// Returns the message that `piece` begins or continues, if its opcodes and lengths are valid.
    #[inline]
    fn admit(&self, piece: &Burst) -> Option<Message> {
        let message = match self.message {
            None if piece.first => Message {
                operation: piece.operation,
                reth: piece.reth,
                placed: 0,
            },
            Some(message) if !piece.first && message.operation == piece.operation => message,
            _ => return None,
        };

        let mtu = self.config.mtu;
        let full_packets = piece.packet_count().wrapping_sub(1);
        let tail = piece.length.wrapping_sub(piece.mtu.span(full_packets));
        let tail_fits = if piece.last {
            tail <= mtu.bytes() && (tail != 0 || piece.first)
        } else {
            tail == mtu.bytes()
        };
        let packets_fit = tail_fits && (full_packets == 0 || piece.mtu == mtu);

        let allowed = match piece.operation {
            Operation::Send => true,
            Operation::Write => {
                let length = message.reth.length;
                let end = message.placed.saturating_add(piece.length);
                let adds_up = if piece.last {
                    end == length
                } else {
                    end < length
                };
                self.config.remote_write && length <= MAX_MESSAGE && adds_up
            }
            Operation::Unsupported(_) => false,
        };
        (packets_fit && allowed).then_some(message)
    }

    /// Counts and completes the message of `byte_len` bytes that `piece` has ended.
    #[inline]
    fn finish(&mut self, queue: &mut impl ReceiveQueue, piece: &Burst, byte_len: u32) {
        self.msn = self.msn.wrapping_add(1) & MASK_24;
        let kind = if piece.operation == Operation::Send {
            queue.count(Event::SendReceived, 1);
            Kind::Send
        } else {
            queue.count(Event::WriteReceived, 1);
            if piece.immediate.is_none() {
                return;
            }
            queue.count(Event::WriteImmReceived, 1);
            Kind::Write
        };
        self.receive = None;
        queue.complete(&Completion {
            status: Status::Success,
            kind,
            byte_len,
            immediate: piece.immediate,
            solicited: piece.solicited,
        });
    }

    /// Fails on the expected packet, and returns the event to raise if no receive reports it.
    #[cold]
    fn reject(
        &mut self,
        queue: &mut impl ReceiveQueue,
        error: Error,
        uses_receive: bool,
    ) -> Option<AsyncEvent> {
        let (nak, status, event) = error.effects();
        if nak == Nak::RemoteAccess {
            queue.count(Event::AccessDenied, 1);
        }
        self.reply.fatal(nak);
        self.state = State::Failed(if uses_receive {
            status
        } else {
            Status::Flushed
        });
        (!uses_receive).then_some(event)
    }

    /// Takes the one answer to all the bursts since the last call, if they need any.
    #[inline]
    pub fn take_ack(&mut self) -> Option<Ack> {
        self.reply.take(self.config.psn, self.msn)
    }

    /// Fails the responder from outside, in any state. An earlier failure keeps its status.
    pub fn fail(&mut self) {
        if !self.is_failed() {
            self.state = State::Failed(Status::Flushed);
        }
    }

    /// Tells whether the responder has failed. All that is left then is [`Responder::flush`].
    #[inline]
    pub fn is_failed(&self) -> bool {
        matches!(self.state, State::Failed(_))
    }

    /// Completes up to `limit` receives of a failed responder, and tells whether more may remain.
    ///
    /// A receive that the failing request used gets its status, and the rest [`Status::Flushed`].
    #[must_use]
    pub fn flush(&mut self, queue: &mut impl ReceiveQueue, limit: u32) -> bool {
        let State::Failed(status) = &mut self.state else {
            return false;
        };
        for _ in 0..limit {
            if self.receive.take().is_none() && queue.take_receive().is_none() {
                return false;
            }
            queue.complete(&Completion {
                status: core::mem::replace(status, Status::Flushed),
                kind: Kind::Send,
                byte_len: 0,
                immediate: None,
                solicited: false,
            });
        }
        true
    }
}

/// Tells whether any packet of `burst` needs a receive.
#[inline]
fn needs_receive(burst: &Burst) -> bool {
    burst.operation == Operation::Send || (burst.last && burst.immediate.is_some())
}
