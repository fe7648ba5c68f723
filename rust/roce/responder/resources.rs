// SPDX-License-Identifier: GPL-2.0

//! Responder resources: the state of the latest READs, atomics and FLUSHes.
//!
//! A response may have to wait for its turn to be sent, and the requester repeats the request if
//! the response is lost. So each of these requests takes a [`Resource`], in a ring whose size
//! follows from `max_dest_rd_atomic`.
//!
//! A resource *owes* a response while it has packets to send. Responses are sent oldest first.
//! Afterwards the resource stays in the ring until a new request needs its slot, so that a
//! duplicate request can *replay* the response. An atomic is replayed from its saved result, and
//! never executed twice. A READ is replayed from memory, or from a copy as [`PayloadSource`]
//! describes. A duplicate that matches no resource is dropped.

use crate::{
    Atomic,
    Burst,
    Mtu,
    Operation,
    Psn,
    Response,
    Reth, //
};
use core::ops::DerefMut;

/// What a response carries.
#[derive(Clone, Copy, Debug, Default)]
pub(super) enum Content {
    #[default]
    Empty,
    /// The unsent range of a READ. Memory is read when a packet is sent, not when the request
    /// arrives.
    Memory(Reth),
    /// An atomic's result, kept so that a duplicate is not executed.
    Original(u64),
}

/// What a responder remembers of one request that has a response.
#[derive(Clone, Copy, Debug, Default)]
pub struct Resource {
    psn: Psn,
    /// The request's position. Its PSN alone is ambiguous once PSNs have wrapped.
    position: u64,
    packets: u32,
    content: Content,
    /// The RETH of the original READ request.
    whole_read: Reth,
    /// The MSN after the request. A later MSN would cover requests that are not yet answered.
    msn: u32,
    /// The PSN of the next packet to send, or `None` if no response is owed.
    owed: Option<Psn>,
    /// No packet has been sent since the request or its latest duplicate, so the next is a first.
    is_first: bool,
    /// Only the first packet is owed, in place of an ACK.
    first_only: bool,
    /// The whole response has been sent once, so the request may have completed.
    answered: bool,
    /// If this is a READ's last part: the whole READ's length, to report once the response is sent.
    report: Option<u32>,
}

impl Resource {
    /// Returns how many resources a responder needs for this `max_dest_rd_atomic`.
    ///
    /// rxe and mlx5 round `max_rd_atomic` up to a power of two, and can retransmit that many
    /// requests.
    pub fn count_for(max_dest_rd_atomic: u8) -> usize {
        match usize::from(max_dest_rd_atomic) {
            0 => 0,
            depth => depth.next_power_of_two(),
        }
    }
}

/// Response packets to send, and where their payload is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ResponseBurst {
    /// The packets.
    pub response: Response,
    /// The range to read. Unless it is empty, the driver must check that the rkey allows remote
    /// reads.
    pub source: Reth,
    /// The position of the first packet.
    pub position: u64,
    /// Whether a copy of the payload is wanted.
    pub reading: PayloadSource,
}

/// Where the driver gets a response's payload.
///
/// If a lost packet is read from memory again, the requester must repeat all later READs to keep
/// them in order. Replaying it from a copy avoids that. Packets that are sent from a copy have
/// [`Response::is_from_copy`] set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PayloadSource {
    /// From memory.
    Memory,
    /// From a copy that is made now, if there is room.
    NewCopy,
    /// From the earlier copy. Without one, from memory, and all later copies must then be dropped.
    Copy,
}

/// A ring of resources, in the order of their requests.
#[derive(Clone, Debug)]
pub(super) struct Resources<S> {
    slots: S,
    /// The slot of the oldest resource.
    start: usize,
    len: usize,
    /// How many of the oldest resources owe no response. The next, if there is one, owes a
    /// response.
    first_owed: usize,
    /// No packet from this position on has been sent.
    sent_until: u64,
    /// The driver should copy the response packets before this position.
    pub(super) copy_until: u64,
}

impl<S: DerefMut<Target = [Resource]>> Resources<S> {
    pub(super) fn new(slots: S) -> Self {
        Self {
            slots,
            start: 0,
            len: 0,
            first_owed: 0,
            sent_until: 0,
            copy_until: 0,
        }
    }

    /// Returns the slot that lies `age` after the oldest, which must be at most once round.
    #[inline]
    fn slot(&self, age: usize) -> usize {
        let slot = self.start.wrapping_add(age);
        slot.checked_sub(self.slots.len()).unwrap_or(slot)
    }

    /// Returns the resource that has `age` older ones.
    #[inline]
    fn get(&mut self, age: usize) -> Option<&mut Resource> {
        if age >= self.len {
            return None;
        }
        let slot = self.slot(age);
        self.slots.get_mut(slot)
    }

    pub(super) fn clear(&mut self) {
        (self.len, self.first_owed) = (0, 0);
    }

    /// Moves to new storage, and keeps the latest resources that fit.
    pub(super) fn move_to(&mut self, slots: S) {
        let mut old = core::mem::replace(self, Self::new(slots));
        self.sent_until = old.sent_until;
        let forgotten = old.len.saturating_sub(self.slots.len());
        self.len = old.len.wrapping_sub(forgotten);
        for (slot, age) in self.slots.iter_mut().zip(forgotten..old.len) {
            *slot = old.get(age).copied().unwrap_or_default();
        }
        self.skip_answered();
    }

    /// Returns the position of the oldest response that could be asked for again.
    pub(super) fn oldest_position(&mut self) -> u64 {
        self.get(0).map_or(u64::MAX, |it| it.position)
    }

    #[inline]
    pub(super) fn owes(&self) -> bool {
        self.first_owed != self.len
    }

    /// Advances `first_owed` past the resources that owe no response.
    #[inline]
    fn skip_answered(&mut self) {
        while self
            .get(self.first_owed)
            .is_some_and(|it| it.owed.is_none())
        {
            self.first_owed = self.first_owed.wrapping_add(1);
        }
    }

    /// Tells whether a request can be added now. Returns `None` if the ring has no slots at all.
    #[inline]
    pub(super) fn has_room(&self) -> Option<bool> {
        (!self.slots.is_empty()).then_some(self.len < self.slots.len() || self.first_owed != 0)
    }

    /// Adds a request for which there is room, perhaps in place of the oldest.
    #[inline]
    pub(super) fn push(
        &mut self,
        psn: Psn,
        position: u64,
        packets: u32,
        content: Content,
        msn: u32,
    ) {
        if self.len < self.slots.len() {
            self.len = self.len.wrapping_add(1);
        } else {
            self.start = self.slot(1);
            self.first_owed = self.first_owed.saturating_sub(1);
        }
        if let Some(newest) = self.get(self.len.wrapping_sub(1)) {
            *newest = Resource {
                psn,
                position,
                packets,
                content,
                whole_read: match content {
                    Content::Memory(reth) => reth,
                    _ => Reth::default(),
                },
                msn,
                owed: Some(psn),
                is_first: true,
                first_only: false,
                answered: false,
                report: None,
            };
        }
    }

    /// Marks the latest request as the last part of a READ of `length` bytes.
    ///
    /// Returns `false` if its response has already been sent, so that the caller must report the
    /// READ.
    #[inline]
    pub(super) fn report_latest(&mut self, length: u32) -> bool {
        let latest = self.get(self.len.wrapping_sub(1));
        (latest.filter(|it| !it.answered))
            .map(|it| it.report = Some(length))
            .is_some()
    }

    /// Replays the response for a duplicate request, if its PSNs lie within one resource of its
    /// kind.
    pub(super) fn replay(&mut self, duplicate: &Burst, mtu: Mtu) {
        for age in (0..self.len).rev() {
            let Some(resource) = self.get(age) else {
                return;
            };
            let skipped = duplicate.psn.since(resource.psn);
            if skipped >= resource.packets {
                continue;
            }
            if duplicate.psn_count(mtu) > resource.packets.wrapping_sub(skipped) {
                return;
            }
            match (&mut resource.content, duplicate.operation) {
                (Content::Memory(rest), Operation::Read) => *rest = duplicate.reth,
                (Content::Empty, Operation::Flush(_) | Operation::Atomic(Atomic::Write(_))) => {}
                (
                    Content::Original(_),
                    Operation::Atomic(Atomic::CompareSwap { .. } | Atomic::FetchAdd(_)),
                ) => {}
                _ => return,
            }
            (resource.owed, resource.is_first) = (Some(duplicate.psn), true);
            resource.first_only = false;
            self.first_owed = self.first_owed.min(age);
            return;
        }
    }

    /// Replays one packet of the first response from `position` on, in place of an ACK.
    ///
    /// Does nothing unless that response or a later one has several packets.
    pub(super) fn replay_first_packet(&mut self, position: u64) {
        let (mut first, mut has_several) = (self.len, false);
        for age in (0..self.len).rev() {
            let Some(resource) = self.get(age).filter(|it| it.position >= position) else {
                break;
            };
            has_several |= resource.packets > 1;
            first = age;
        }
        // A response that is owed anyway serves as well.
        let Some(resource) = (self.get(first)).filter(|it| has_several && it.owed.is_none()) else {
            return;
        };
        if let Content::Memory(rest) = &mut resource.content {
            *rest = resource.whole_read;
        }
        resource.owed = Some(resource.psn);
        (resource.is_first, resource.first_only) = (true, true);
        self.first_owed = self.first_owed.min(first);
    }

    /// Returns up to `limit` packets of the oldest response that is owed.
    #[inline]
    pub(super) fn peek(&mut self, mtu: Mtu, limit: u32) -> Option<ResponseBurst> {
        let (sent_until, copy_until) = (self.sent_until, self.copy_until);
        let resource = self.get(self.first_owed)?;
        let (rest, original) = match resource.content {
            Content::Empty => (Reth::default(), None),
            Content::Memory(rest) => (rest, None),
            Content::Original(original) => (Reth::default(), Some(original)),
        };
        let whole = Response {
            psn: resource.owed?,
            length: rest.length,
            mtu,
            first: resource.is_first,
            last: true,
            msn: resource.msn,
            original,
            is_from_copy: false,
        };
        let response = whole.slice(0, if resource.first_only { 1 } else { limit });
        let length = response.length;
        let position = (resource.position).wrapping_add(whole.psn.since(resource.psn).into());
        Some(ResponseBurst {
            response,
            source: Reth { length, ..rest },
            position,
            reading: match position {
                _ if position >= copy_until || length == 0 => PayloadSource::Memory,
                _ if rest.rkey != resource.whole_read.rkey => PayloadSource::Memory,
                _ if position >= sent_until => PayloadSource::NewCopy,
                _ => PayloadSource::Copy,
            },
        })
    }

    /// Records that `answer` was sent. If it finishes a READ for the first time, returns that
    /// length.
    #[inline]
    pub(super) fn sent(&mut self, answer: &ResponseBurst) -> Option<u32> {
        let response = &answer.response;
        let end = answer.position.wrapping_add(response.packet_count().into());
        self.sent_until = self.sent_until.max(end);
        let oldest = self.get(self.first_owed);
        let resource = oldest.filter(|it| it.owed == Some(response.psn))?;
        let mut served = None;
        if let Content::Memory(rest) = &mut resource.content {
            served = resource.report.take_if(|_| response.last);
            rest.address = rest.address.wrapping_add(response.length.into());
            rest.length = rest.length.saturating_sub(response.length);
        }
        let is_done = response.last || resource.first_only;
        resource.owed = (!is_done).then(|| response.psn.plus(response.packet_count()));
        resource.is_first = false;
        resource.answered |= response.last;
        self.skip_answered();
        served
    }

    /// Abandons the response that is due if it is a replay, and returns whether it was one.
    pub(super) fn abandon_replay(&mut self) -> bool {
        let Some(resource) = self.get(self.first_owed).filter(|it| it.answered) else {
            return false;
        };
        resource.owed = None;
        self.skip_answered();
        true
    }
}
