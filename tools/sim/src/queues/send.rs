// SPDX-License-Identifier: GPL-2.0

//! The requester's side: work requests, their buffers and the clock.

use std::{
    cell::Cell,
    collections::BTreeMap,
    rc::Rc, //
};

use roce::{
    requester::{
        Deferred,
        Egress,
        Request,
        ResponseSink,
        SendQueue, //
    },
    Event,
    PlaceError,
    Requester,
    Response,
    Status, //
};

use super::{
    Counters,
    Stall, //
};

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
    /// What the QPs of one device share.
    pub congested_until: Rc<Cell<u64>>,
    /// What responses have put in the buffer of each request, by its place in `posted`.
    pub results: BTreeMap<usize, Vec<u8>>,
    /// The bytes before an SGE with a bad key, of each buffer that has one.
    pub writable: BTreeMap<usize, usize>,
    /// When a buffer is not ready.
    pub stall: Stall,
    /// The response packets that came early, by position.
    pub kept: BTreeMap<u64, (Response, Vec<u8>)>,
    /// How many of those there is room for, if there is a limit.
    pub room: Option<usize>,
    /// The bytes that the requester has reported as delivered.
    pub delivered: u64,
}

impl Sends {
    /// Turns a free-running index into a place in `posted`.
    pub fn position(&self, index: u32) -> usize {
        index.wrapping_sub(self.base) as usize
    }

    /// Returns what responses have put in a request's buffer.
    pub fn result(&self, position: usize) -> &[u8] {
        self.results.get(&position).map_or(&[], Vec::as_slice)
    }

    /// Joins the queue with a response's payload. Bytes beyond `payload` are unreadable.
    pub fn sink<'a>(&'a mut self, payload: &'a [u8]) -> impl ResponseSink + 'a {
        Delivery {
            queue: self,
            payload,
        }
    }

    /// Passes on the kept responses whose turn has come, up to one that has to wait.
    pub fn release_kept(&mut self, requester: &mut Requester) -> Result<(), Deferred> {
        while let Some(entry) = self.kept.first_entry() {
            if *entry.key() > requester.position() {
                break;
            }
            let (position, (response, payload)) = entry.remove_entry();
            if position == requester.position() {
                let result = requester.handle_response(&mut self.sink(&payload), &response);
                result.inspect_err(|_| drop(self.kept.insert(position, (response, payload))))?;
            }
        }
        Ok(())
    }

    /// Adds to the buffer of the oldest request.
    fn fill(&mut self, to: usize, bytes: &[u8]) -> Result<(), PlaceError> {
        let position = self.completed.len();
        let request = self.posted[position].expect("a bad request");
        let end = to + bytes.len();
        assert!(end <= request.length as usize, "beyond the buffer");
        assert_eq!(to, self.result(position).len(), "not placed once, in order");

        self.stall.access()?;
        let writable = self.writable.get(&position).copied().unwrap_or(end);
        let good = &bytes[..writable.clamp(to, end) - to];
        self.results.entry(position).or_default().extend(good);
        (end <= writable)
            .then_some(())
            .ok_or(PlaceError::Destination)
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

    fn delivered(&mut self, bytes: u32) {
        self.delivered += u64::from(bytes);
    }

    fn is_kept(&mut self, position: u64) -> bool {
        self.kept.contains_key(&position)
    }

    fn drop_kept_from(&mut self, position: u64) {
        self.kept.split_off(&position);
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

    fn congested_until(&self) -> u64 {
        self.congested_until.get()
    }

    fn set_congested_until(&mut self, time: u64) {
        self.congested_until.set(time);
    }
}

struct Delivery<'a> {
    queue: &'a mut Sends,
    payload: &'a [u8],
}

impl SendQueue for Delivery<'_> {
    fn request(&mut self, index: u32) -> Option<Result<Request, Status>> {
        self.queue.request(index)
    }

    fn complete(&mut self, status: Status) {
        self.queue.complete(status);
    }

    fn delivered(&mut self, bytes: u32) {
        self.queue.delivered(bytes);
    }

    fn is_kept(&mut self, position: u64) -> bool {
        self.queue.is_kept(position)
    }

    fn drop_kept_from(&mut self, position: u64) {
        self.queue.drop_kept_from(position);
    }

    fn count(&mut self, event: Event, n: u32) {
        self.queue.count(event, n);
    }

    fn now(&mut self) -> u64 {
        self.queue.now()
    }

    fn egress(&mut self) -> Egress {
        self.queue.egress()
    }

    fn congested_until(&self) -> u64 {
        self.queue.congested_until()
    }

    fn set_congested_until(&mut self, time: u64) {
        self.queue.set_congested_until(time);
    }
}

impl ResponseSink for Delivery<'_> {
    fn place(&mut self, from: u32, length: u32, to: u32) -> Result<(), PlaceError> {
        assert_ne!(length, 0, "nothing to place");
        let source = self.payload.get(from as usize..(from + length) as usize);
        self.queue
            .fill(to as usize, source.ok_or(PlaceError::Source)?)
    }

    fn place_original(&mut self, original: u64) -> Result<(), PlaceError> {
        self.queue.fill(0, &original.to_le_bytes())
    }

    fn keep(&mut self, position: u64, packet: &Response, from: u32) -> bool {
        assert_eq!(packet.packet_count(), 1);
        let Sends { kept, room, .. } = self.queue;
        let payload = (self.payload).get(from as usize..(from + packet.length) as usize);
        let Some(payload) = payload.filter(|_| room.is_none_or(|it| kept.len() < it)) else {
            return false;
        };
        let old = kept.insert(position, (*packet, payload.to_vec()));
        assert!(old.is_none(), "kept twice");
        true
    }
}
