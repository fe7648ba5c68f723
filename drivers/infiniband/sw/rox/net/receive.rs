// SPDX-License-Identifier: GPL-2.0

//! Parsing and checking the packets that arrive over UDP.
//!
//! GRO merges packets by address and port, not by QP. So each packet of a batch is checked by
//! itself, and consecutive packets of one message are then joined into a burst.

use super::{
    route::AddressPair,
    KernelCrc, //
};
use crate::{
    base::{
        Counter,
        Role, //
    },
    mr::Payload, //
};
use core::ops::Range;
use roce::{
    wire::{
        self,
        icrc,
        Body,
        Packet,
        ParseError,
        BTH_LEN,
        MAX_HEADER, //
    },
    Qpn, //
};
use support::{
    mm::span::{
        Span,
        SpanMut, //
    },
    net::Datagrams, //
};

/// Calls `each` for the contiguous parts of `bytes`, if they can all be read.
#[inline]
fn for_each_span(
    datagrams: &Datagrams,
    mut bytes: Range<usize>,
    mut each: impl FnMut(Span<'_>),
) -> Option<()> {
    while !bytes.is_empty() {
        let span = datagrams.span(bytes.start, bytes.len())?;
        bytes.start = bytes.start.wrapping_add(span.len());
        each(span);
    }
    Some(())
}

/// Copies the first `N` of `bytes`. If there are fewer, the rest of the copy means nothing.
#[inline(always)]
fn read<const N: usize>(datagrams: &Datagrams, bytes: &Range<usize>) -> Option<[u8; N]> {
    let mut copy = [0; N];
    let first = datagrams.span(bytes.start, N);
    if first.is_some_and(|it| it.len() == N && it.read(&mut copy) == N) {
        return Some(copy);
    }
    let mut room = SpanMut::from(&mut copy[..]);
    let end = bytes.end.min(bytes.start.wrapping_add(N));
    for_each_span(datagrams, bytes.start..end, |span| {
        room.write(span);
    })?;
    Some(copy)
}

/// Checks the ICRCs of a batch's packets.
struct IcrcCheck {
    /// The CRC of the IP and UDP headers, unless those are malformed.
    prefix: Option<icrc::Prefix>,
    /// The IPv4 id of the first packet.
    id: Option<u16>,
}

impl IcrcCheck {
    /// Checks packet number `index` of the batch, which lies at `bytes` and begins with `bth`.
    #[inline(always)]
    fn check(
        &mut self,
        datagrams: &Datagrams,
        (index, bytes): (u16, &Range<usize>),
        bth: &[u8; BTH_LEN],
    ) -> Result<(), Counter> {
        let prefix = self.prefix.as_mut().ok_or(Counter::RxDropMalformed)?;
        let head = *bth.first_chunk().ok_or(Counter::RxDropMalformed)?;
        let rest = bytes.start.wrapping_add(icrc::HEAD_LEN)..bytes.end;

        // The ICRC covers each packet's own IPv4 id, which a batch does not keep. GSO counts the
        // ids up, and GRO also merges packets whose id stays the same.
        let mut id = self.id.map_or(0, |first| first.wrapping_add(index));
        loop {
            let mut crc = prefix.begin::<KernelCrc>(id, bytes.len(), head);
            let read = for_each_span(datagrams, rest.clone(), |span| crc = span.crc32(crc));
            if read.is_some() && icrc::is_valid(crc) {
                return Ok(());
            }
            id = (self.id.filter(|first| *first != id)).ok_or(Counter::RxIcrcEncapsulated)?;
        }
    }
}

/// The payload of a received burst.
pub(crate) struct RxPayload<'a> {
    datagrams: &'a Datagrams,
    burst: &'a Packet,
    start: usize,
}

impl Payload for RxPayload<'_> {
    #[inline]
    fn span(&mut self, offset: usize, max: usize) -> Option<Span<'_>> {
        let (at, room) = self.burst.locate(offset.try_into().ok()?);
        (self.datagrams).span(self.start.checked_add(at)?, max.min(room))
    }
}

/// Returns the QP that `packet` is for, and which half of it.
#[inline]
fn recipient(packet: &Packet) -> (Qpn, Role) {
    let role = match packet.body {
        Body::Ack(_) | Body::Response(_) | Body::Cnp => Role::Requester,
        Body::Request(_) | Body::Datagram(..) => Role::Responder,
    };
    (packet.qpn, role)
}

/// A cursor over the packets of one skb, which checks each as it reaches it.
pub(crate) struct RxBatch<'a> {
    pub(crate) datagrams: &'a Datagrams,
    pub(crate) addresses: AddressPair,
    /// The bytes from the current packet to the end.
    rest: Range<usize>,
    /// How many packets precede the current one.
    index: u16,
    /// The BTH of the packet that was parsed last.
    bth: [u8; BTH_LEN],
    /// The current packet, or the counter for its drop. At the end there is none.
    current: Option<Result<Packet, Counter>>,
    /// There is none if the packets have been checked before, and are all for one half of one QP.
    icrc: Option<IcrcCheck>,
    /// Whether packets are joined into bursts.
    joins: bool,
}

impl<'a> RxBatch<'a> {
    /// Opens packets that come from the network stack.
    #[inline]
    pub(crate) fn new(datagrams: &'a Datagrams) -> Self {
        let icrc = IcrcCheck {
            prefix: icrc::Prefix::new(datagrams.ip_header(), datagrams.udp_header()),
            id: datagrams.id(),
        };
        Self::open(datagrams, datagrams.bytes(), Some(icrc), true)
    }

    /// Opens packets at `bytes` that have been checked, and are all for one half of one QP.
    pub(crate) fn checked(datagrams: &'a Datagrams, bytes: Range<usize>, joins: bool) -> Self {
        Self::open(datagrams, bytes, None, joins)
    }

    #[inline(always)]
    fn open(
        datagrams: &'a Datagrams,
        rest: Range<usize>,
        icrc: Option<IcrcCheck>,
        joins: bool,
    ) -> Self {
        let mut batch = Self {
            datagrams,
            addresses: AddressPair::of(datagrams),
            rest,
            index: 0,
            bth: [0; BTH_LEN],
            current: None,
            icrc,
            joins,
        };
        batch.parse();
        batch
    }

    /// Returns where the current packet lies.
    #[inline]
    pub(crate) fn current_bytes(&self) -> Range<usize> {
        let end = self.rest.start.wrapping_add(self.datagrams.segment_size());
        self.rest.start..self.rest.end.min(end)
    }

    /// Parses and checks the current packet.
    fn parse(&mut self) {
        let (datagrams, bytes) = (self.datagrams, self.current_bytes());
        let Some(head) = read::<MAX_HEADER>(datagrams, &bytes) else {
            return self.current = Some(Err(Counter::RxDropMalformed));
        };
        let parsed = wire::parse(&head, bytes.len()).map_err(|error| match error {
            ParseError::Malformed => Counter::RxDropMalformed,
            ParseError::Opcode => Counter::RxDropOpcode,
        });
        self.bth = head.first_chunk().copied().unwrap_or_default();
        if let (Ok(_), Some(icrc)) = (self.current.insert(parsed), &mut self.icrc) {
            if let Err(reason) = icrc.check(datagrams, (self.index, &bytes), &self.bth) {
                self.current = Some(Err(reason));
            }
        }
    }

    /// Moves on to the next packet.
    #[inline]
    pub(crate) fn advance(&mut self) {
        self.rest.start = self.current_bytes().end;
        if self.rest.is_empty() {
            return self.current = None;
        }
        self.index = self.index.wrapping_add(1);
        self.parse();
    }

    /// Moves to the next packet if it is valid, as long as the current one, and has this `bth`.
    ///
    /// It is not parsed, so [`Self::advance`] must follow.
    #[inline(always)]
    fn skip_predicted(&mut self, bth: &[u8; BTH_LEN]) -> bool {
        let (datagrams, size) = (self.datagrams, self.datagrams.segment_size());
        let (index, start) = (
            self.index.wrapping_add(1),
            self.rest.start.wrapping_add(size),
        );
        let bytes = start..start.wrapping_add(size);
        let is_next = bytes.end <= self.rest.end
            && read(datagrams, &bytes) == Some(*bth)
            && (self.icrc.as_mut())
                .is_none_or(|it| it.check(datagrams, (index, &bytes), bth).is_ok());
        if is_next {
            (self.index, self.rest.start) = (index, start);
        }
        is_next
    }

    /// Returns the current packet, if it is valid.
    #[inline]
    pub(crate) fn packet(&self) -> Option<&Packet> {
        self.current.as_ref()?.as_ref().ok()
    }

    /// Returns the QP and the half that the current packet is for, or the counter for its drop.
    #[inline]
    pub(crate) fn peek(&self) -> Option<Result<(Qpn, Role), Counter>> {
        Some(
            self.current
                .as_ref()?
                .as_ref()
                .map(recipient)
                .map_err(|reason| *reason),
        )
    }

    /// Returns a batch of only the current packet, which must be valid.
    pub(crate) fn current_only(&self) -> Self {
        Self {
            rest: self.current_bytes(),
            icrc: None,
            ..*self
        }
    }

    /// Passes over the valid packets that are for `half`, and returns where they end.
    fn skip_for(&mut self, half: Option<(Qpn, Role)>) -> usize {
        if self.icrc.is_none() {
            (self.rest.start, self.current) = (self.rest.end, None);
        }
        while self.packet().is_some_and(|it| Some(recipient(it)) == half) {
            self.advance();
        }
        self.rest.start
    }

    /// Passes over the current packet and those that follow it for the same half of the same QP.
    ///
    /// Returns where they lie.
    pub(crate) fn skip(&mut self) -> Range<usize> {
        self.rest.start..self.skip_for(self.packet().map(recipient))
    }

    /// Gives `take` the packets that [`Self::skip`] would pass over, joined into bursts.
    ///
    /// If `take` cannot finish a burst yet, it returns how many of its packets are done. This then
    /// passes over the rest, and returns where they lie.
    #[inline]
    pub(crate) fn for_each_burst(
        &mut self,
        mut take: impl FnMut(&Packet, &mut RxPayload<'_>) -> Option<u32>,
    ) -> Option<Range<usize>> {
        let half = recipient(self.packet()?);
        loop {
            let mut burst = *self.packet().filter(|it| recipient(it) == half)?;
            let start = self.rest.start;
            self.advance();
            while self.joins && burst.is_open() && self.packet().is_some_and(|it| burst.join(it)) {
                burst.join_predicted(self.bth, |bth| self.skip_predicted(bth));
                self.advance();
            }
            let mut payload = RxPayload {
                datagrams: self.datagrams,
                burst: &burst,
                start,
            };
            if let Some(done) = take(&burst, &mut payload) {
                return Some(start.wrapping_add(burst.len_before(done))..self.skip_for(Some(half)));
            }
        }
    }
}
