// SPDX-License-Identifier: GPL-2.0

//! Queues and memory for the state machines, which panic if a trait's contract is broken.

use std::{
    collections::VecDeque,
    ops::Index, //
};

use roce::{
    requester::{
        Egress,
        Request,
        SendQueue, //
    },
    responder::{
        Completion,
        PlaceError,
        ReceiveQueue,
        Sink,
        Target, //
    },
    Event,
    Reth,
    Status, //
};

/// The address of the one memory region.
pub const BASE: u64 = 0x7f00_ffff_f000;

/// That region's key.
pub const RKEY: u32 = 0x1234_5678;

/// A count for each [`Event`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Counters([u64; 32]);

impl Counters {
    fn add(&mut self, event: Event, n: u32) {
        assert_ne!(n, 0, "{event:?} counted for nothing");
        self.0[event as usize] += u64::from(n);
    }
}

impl Index<Event> for Counters {
    type Output = u64;

    fn index(&self, event: Event) -> &u64 {
        &self.0[event as usize]
    }
}

/// A send queue, and the clock.
#[derive(Clone, Debug, Default)]
pub struct Sends {
    /// The first request's index.
    pub base: u32,
    /// Every request ever posted.
    pub posted: Vec<Result<Request, Status>>,
    /// How many uncompleted requests can be read at once, if there is a limit.
    pub copies: Option<usize>,
    /// The status of each completed request.
    pub completed: Vec<Status>,
    /// What the requester counted.
    pub counters: Counters,
    /// The time.
    pub now: u64,
    /// How often the requester read the time.
    pub clock_reads: u64,
    /// What the host says of the packets in flight.
    pub egress: Egress,
}

impl Sends {
    /// Turns a free-running index into a place in `posted`.
    pub fn position(&self, index: u32) -> usize {
        index.wrapping_sub(self.base) as usize
    }
}

impl SendQueue for Sends {
    fn request(&mut self, index: u32) -> Option<Result<Request, Status>> {
        let position = self.position(index);
        let depth = position.checked_sub(self.completed.len());
        let depth = depth.expect("a completed request was read");
        let readable = self.copies.is_none_or(|copies| depth < copies);
        self.posted.get(position).copied().filter(|_| readable)
    }

    fn complete(&mut self, status: Status) {
        assert!(self.completed.len() < self.posted.len(), "none to complete");
        self.completed.push(status);
    }

    fn count(&mut self, event: Event, n: u32) {
        self.counters.add(event, n);
    }

    fn now(&mut self) -> u64 {
        self.clock_reads += 1;
        self.now
    }

    fn egress(&mut self) -> Egress {
        self.egress
    }
}

/// A receive work request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receive {
    /// Its size, or what is wrong with it.
    pub capacity: Result<u32, Status>,
    /// The bytes before an SGE with a bad key.
    pub writable: usize,
}

impl Receive {
    /// Makes a good receive.
    pub fn new(capacity: u32) -> Self {
        Self {
            capacity: Ok(capacity),
            writable: usize::MAX,
        }
    }
}

/// A completed receive.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Received {
    /// Its completion.
    pub completion: Completion,
    /// What was written to its buffer.
    pub data: Vec<u8>,
    /// The value of [`Receives::placed`] at the time.
    pub placed: usize,
}

/// A receive queue, and a memory region at [`BASE`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Receives {
    /// The receives not yet taken.
    pub posted: VecDeque<Receive>,
    current: Option<(Receive, Vec<u8>)>,
    /// The completed receives.
    pub completed: Vec<Received>,
    /// The region.
    pub memory: Vec<u8>,
    /// From this offset on, placing in the region fails so.
    pub hole: Option<(usize, PlaceError)>,
    /// The bytes of all the placements that succeeded.
    pub placed: usize,
    /// What the responder counted.
    pub counters: Counters,
}

impl Receives {
    /// Makes an empty queue, and a region of that many zeroes.
    pub fn new(region: usize) -> Self {
        Self {
            memory: vec![0; region],
            ..Self::default()
        }
    }

    /// Lists the status of each completed receive.
    pub fn statuses(&self) -> Vec<Status> {
        self.completed.iter().map(|r| r.completion.status).collect()
    }

    /// Joins the queue with a burst's payload. Bytes beyond `payload` are unreadable.
    pub fn sink<'a>(&'a mut self, payload: &'a [u8]) -> impl Sink + 'a {
        Delivery {
            queue: self,
            payload,
        }
    }
}

impl ReceiveQueue for Receives {
    fn take_receive(&mut self) -> Option<Result<u32, Status>> {
        assert!(self.current.is_none(), "a receive was abandoned");
        let receive = self.posted.pop_front()?;
        self.current = Some((receive, Vec::new()));
        Some(receive.capacity)
    }

    fn complete(&mut self, completion: &Completion) {
        let (_, data) = self.current.take().expect("no receive to complete");
        self.completed.push(Received {
            completion: *completion,
            data,
            placed: self.placed,
        });
    }

    fn count(&mut self, event: Event, n: u32) {
        self.counters.add(event, n);
    }
}

struct Delivery<'a> {
    queue: &'a mut Receives,
    payload: &'a [u8],
}

impl ReceiveQueue for Delivery<'_> {
    fn take_receive(&mut self) -> Option<Result<u32, Status>> {
        self.queue.take_receive()
    }

    fn complete(&mut self, completion: &Completion) {
        self.queue.complete(completion);
    }

    fn count(&mut self, event: Event, n: u32) {
        self.queue.count(event, n);
    }
}

impl Sink for Delivery<'_> {
    fn check_write(&mut self, reth: &Reth) -> bool {
        assert_ne!(reth.length, 0, "an empty WRITE needs no key");
        let start = reth.address.checked_sub(BASE);
        let end = start.and_then(|start| start.checked_add(reth.length.into()));
        reth.rkey == RKEY && end.is_some_and(|end| end <= self.queue.memory.len() as u64)
    }

    fn place(&mut self, offset: u32, length: u32, target: Target) -> Result<(), PlaceError> {
        assert_ne!(length, 0, "nothing to place");
        let (offset, length) = (offset as usize, length as usize);
        let source = self.payload.get(offset..offset + length);
        let source = source.ok_or(PlaceError::Source)?;

        let (memory, start, (limit, error)) = match target {
            Target::Receive { offset } => {
                let (receive, data) = self.queue.current.as_mut().expect("no receive to fill");
                let end = offset as usize + length;
                assert!(end <= receive.capacity.expect("a bad receive") as usize);
                data.resize(data.len().max(end.min(receive.writable)), 0);
                let hole = (receive.writable, PlaceError::Destination);
                (data, offset as usize, hole)
            }
            Target::Memory { address, rkey } => {
                assert_eq!(rkey, RKEY, "the key was not checked");
                let hole = self.queue.hole.unwrap_or((usize::MAX, PlaceError::Device));
                (&mut self.queue.memory, (address - BASE) as usize, hole)
            }
        };

        // Like a scatter list, it is filled up to the part that fails.
        let good = limit.saturating_sub(start).min(length);
        if good != 0 {
            memory[start..start + good].copy_from_slice(&source[..good]);
        }
        if good < length {
            return Err(error);
        }
        self.queue.placed += length;
        Ok(())
    }
}
