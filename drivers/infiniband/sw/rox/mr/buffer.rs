// SPDX-License-Identifier: GPL-2.0

//! Reading and writing the buffers of work requests.

use super::{
    scope::{
        KeyScope,
        MrRange, //
    },
    AccessError, //
};
use core::ops::Range;
use kernel::prelude::*;
use rdma::{
    mr::{
        Access,
        Sge, //
    },
    umem::Umem,
    wr::Slot, //
};
use roce::PlaceError;
use support::mm::span::{
    Span,
    SpanMut, //
};

/// A source of payload: a buffer, a received packet, or a copy of one.
pub(crate) trait Payload {
    /// Maps between one and `max` bytes at `offset`, if they can be read.
    fn span(&mut self, offset: usize, max: usize) -> Option<Span<'_>>;

    /// Returns why the last span could not be read.
    fn error(&self) -> AccessError {
        AccessError::Denied
    }

    /// Releases any key that it holds, until the next span.
    fn release(&mut self) {}
}

impl Payload for Span<'_> {
    #[inline]
    fn span(&mut self, offset: usize, max: usize) -> Option<Span<'_>> {
        Some(self.skip(offset).take(max)).filter(|span| !span.is_empty())
    }
}

/// An empty payload.
impl Payload for () {
    fn span(&mut self, _offset: usize, _max: usize) -> Option<Span<'_>> {
        None
    }
}

/// Copies some `bytes` of a payload to the heap, without sleeping. `EFAULT` if they are unreadable.
pub(crate) fn copy_out(payload: &mut impl Payload, bytes: Range<usize>) -> Result<KVec<u8>> {
    let mut copy = KVec::from_elem(0, bytes.len(), GFP_ATOMIC | __GFP_NOWARN)?;
    let mut done = 0;
    while let Some(room @ [_, ..]) = copy.get_mut(done..) {
        let span = payload.span(bytes.start.wrapping_add(done), room.len());
        done = done.wrapping_add(span.ok_or(EFAULT)?.read(room));
    }
    Ok(copy)
}

/// The buffer of one work request.
#[derive(Clone, Copy)]
pub(crate) enum Buffer<'a> {
    /// SGEs that name MRs.
    Keyed(&'a [Sge]),
    /// The SGEs of a kernel user, which may also be plain addresses.
    Kernel(&'a Slot),
    /// Inline data.
    Inline(Span<'a>),
}

impl<'a> Buffer<'a> {
    pub(crate) const EMPTY: Self = Self::Keyed(&[]);

    fn sges(&self) -> &'a [Sge] {
        match self {
            Self::Keyed(sges) => sges,
            Self::Kernel(slot) => slot.sges(),
            Self::Inline(_) => &[],
        }
    }

    /// Returns the length in bytes, or `u32::MAX` if it is longer.
    pub(crate) fn length(&self) -> u32 {
        match self {
            Self::Inline(span) => span.len() as u32,
            _ => (self.sges().iter()).fold(0, |sum, sge| sge.length.saturating_add(sum)),
        }
    }

    /// Returns whether its keys give `access` to all of it, present or not.
    ///
    /// The key of an empty SGE is not checked, and inline data can only be read.
    pub(crate) fn allows(&self, keys: KeyScope<'_>, access: Access) -> bool {
        let writes = access.contains(Access::LOCAL_WRITE);
        let is_raw = |index| match self {
            Self::Kernel(slot) if writes => slot.span_mut(index, 0, 0).is_some(),
            Self::Kernel(slot) => slot.span(index, 0, 0).is_some(),
            _ => false,
        };
        match self {
            Self::Inline(span) => !writes || span.is_empty(),
            _ => (self.sges().iter().enumerate())
                .all(|(index, sge)| sge.length == 0 || is_raw(index) || keys.allow(sge, access)),
        }
    }
}

/// Walks a [`Buffer`] for one bounded copy. It holds the key of one SGE at a time.
pub(crate) struct BufferCursor<'a> {
    buffer: Buffer<'a>,
    keys: KeyScope<'a>,
    access: Access,
    /// The bytes that may be touched, and that keys must therefore cover.
    range: Range<usize>,
    /// The current SGE, and its offset in the buffer.
    index: usize,
    start: usize,
    held: Option<MrRange<'a>>,
    /// Why the last span could not be read.
    error: AccessError,
    /// The cached MR and the offset of `range` in it, if that MR has all of it. No walk is needed
    /// then.
    cached: Option<(&'a Umem, usize)>,
}

impl<'a> BufferCursor<'a> {
    /// Opens `length` bytes at `offset`. Offsets given to the cursor count from there.
    #[inline]
    pub(crate) fn new(
        buffer: Buffer<'a>,
        keys: KeyScope<'a>,
        access: Access,
        offset: u32,
        length: u32,
    ) -> Self {
        let mut cursor = Self {
            cached: None,
            buffer,
            keys,
            access,
            range: offset as usize..offset.saturating_add(length) as usize,
            index: 0,
            start: 0,
            held: None,
            error: AccessError::Denied,
        };
        cursor.cached = cursor.find_cached();
        cursor
    }

    #[inline(always)]
    fn find_cached(&self) -> Option<(&'a Umem, usize)> {
        let Buffer::Keyed([first, ..]) = self.buffer else {
            return None;
        };
        let length = Some(self.range.end as u32).filter(|end| *end <= first.length)?;
        let (memory, start) = self.keys.cached(&Sge { length, ..*first }, self.access)?;
        Some((memory, start.wrapping_add(self.range.start)))
    }

    /// Moves to the SGE that has `offset`, and returns the offset in that SGE and how much of `max`
    /// fits.
    #[inline]
    fn seek(&mut self, offset: usize, max: usize) -> Option<(usize, usize)> {
        let position = self.range.start.checked_add(offset)?;
        if position < self.start {
            (self.index, self.start, self.held) = (0, 0, None);
        }
        loop {
            let sge = self.buffer.sges().get(self.index)?;
            let end = self.start.checked_add(sge.length as usize)?;
            if position < end {
                let available = end.min(self.range.end).checked_sub(position)?;
                let (offset, max) = (position.checked_sub(self.start)?, available.min(max));
                return (max != 0).then_some((offset, max));
            }
            (self.index, self.start, self.held) = (self.index.checked_add(1)?, end, None);
        }
    }

    /// Holds the current SGE's key, if that allows the access.
    #[inline]
    fn hold(&mut self) {
        if let (None, Some(sge)) = (&self.held, self.buffer.sges().get(self.index)) {
            // A receive may claim more than its MR has, as long as the message does not.
            let needed = self.range.end.saturating_sub(self.start);
            let used = Sge {
                length: sge.length.min(needed as u32),
                ..*sge
            };
            self.held = self.keys.hold(&used, self.access);
            // The lookup may have put the MR into the cache.
            self.cached = self.find_cached();
        }
    }

    fn walk_to(&mut self, offset: usize, max: usize) -> Option<Span<'_>> {
        self.error = AccessError::Denied;
        if let Buffer::Inline(span) = self.buffer {
            let span = span.skip(self.range.start.checked_add(offset)?).take(max);
            return (!span.is_empty()).then_some(span);
        }
        let (offset, max) = self.seek(offset, max)?;
        if let Buffer::Kernel(slot) = self.buffer {
            if let Some(span) = slot.span(self.index, offset, max) {
                return Some(span);
            }
        }
        self.hold();
        let span = self.held.as_mut()?.span(&self.keys, offset, max);
        span.inspect_err(|error| self.error = *error).ok()
    }

    /// Returns the cached MR, the offset in it and how much of `max` fits, if that MR is in use.
    #[inline(always)]
    fn in_cached(&self, offset: usize, max: usize) -> Option<(&'a Umem, usize, usize)> {
        let (memory, start) = self.cached?;
        let max = max.min(self.range.len().saturating_sub(offset));
        Some((memory, start.wrapping_add(offset), max))
    }

    #[inline(always)]
    fn span_mut(&mut self, offset: usize, max: usize) -> Result<SpanMut<'_>, AccessError> {
        match self.in_cached(offset, max) {
            Some((memory, at, max)) => memory.span_mut(at, max).ok_or(AccessError::Denied),
            None => self.walk_to_mut(offset, max),
        }
    }

    fn walk_to_mut(&mut self, offset: usize, max: usize) -> Result<SpanMut<'_>, AccessError> {
        let (offset, max) = self.seek(offset, max).ok_or(AccessError::Denied)?;
        if let Buffer::Kernel(slot) = self.buffer {
            if let Some(span) = slot.span_mut(self.index, offset, max) {
                return Ok(span);
            }
        }
        self.hold();
        let held = self.held.as_mut().ok_or(AccessError::Denied)?;
        held.span_mut(&self.keys, offset, max)
    }
}

impl Payload for BufferCursor<'_> {
    #[inline(always)]
    fn span(&mut self, offset: usize, max: usize) -> Option<Span<'_>> {
        match self.in_cached(offset, max) {
            Some((memory, at, max)) => memory.span(at, max),
            None => self.walk_to(offset, max),
        }
    }

    fn error(&self) -> AccessError {
        self.error
    }

    #[inline]
    fn release(&mut self) {
        self.held = None;
    }
}

/// Fills the whole range of `destination` from `offset` in `source`.
#[inline(always)]
pub(crate) fn copy(
    mut destination: BufferCursor<'_>,
    source: &mut impl Payload,
    offset: u32,
) -> Result<(), PlaceError> {
    let blame = |error, side| match error {
        AccessError::Denied => side,
        AccessError::Retry => PlaceError::Later,
    };
    let length = destination.range.len();
    let mut done = 0;
    while done < length {
        let mut room = destination
            .span_mut(done, length.wrapping_sub(done))
            .map_err(|error| blame(error, PlaceError::Destination))?;
        while !room.is_empty() {
            let Some(bytes) = source.span(done.wrapping_add(offset as usize), room.len()) else {
                return Err(blame(source.error(), PlaceError::Source));
            };
            done = done.wrapping_add(room.write(bytes));
        }
    }
    Ok(())
}
