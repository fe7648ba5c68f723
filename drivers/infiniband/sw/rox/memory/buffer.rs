// SPDX-License-Identifier: GPL-2.0

//! The bytes of a message, wherever they lie.

use super::{
    Held,
    Keys, //
};
use core::ops::Range;
use rdma::{
    mr::Access,
    span::{
        Span,
        SpanMut, //
    },
    wr::{
        Sge,
        Slot, //
    },
};
use roce::PlaceError;

/// Bytes that can be copied from.
pub(crate) trait Payload {
    /// Views between one and `max` bytes at `offset`, if they can be read.
    fn span(&mut self, offset: usize, max: usize) -> Option<Span<'_>>;
}

/// No bytes at all.
impl Payload for () {
    fn span(&mut self, _offset: usize, _max: usize) -> Option<Span<'_>> {
        None
    }
}

/// The memory of one request.
#[derive(Clone, Copy)]
pub(crate) enum Buffer<'a> {
    /// Pieces of registered regions.
    Keyed(&'a [Sge]),
    /// Pieces of a kernel user's memory.
    Kernel(&'a Slot),
    /// A payload that came with its request.
    Inline(Span<'a>),
}

impl<'a> Buffer<'a> {
    pub(crate) const EMPTY: Self = Self::Keyed(&[]);

    fn pieces(&self) -> &'a [Sge] {
        match self {
            Self::Keyed(pieces) => pieces,
            Self::Kernel(slot) => slot.sges(),
            Self::Inline(_) => &[],
        }
    }

    /// Returns the length in bytes, or `u32::MAX` if it is longer.
    pub(crate) fn length(&self) -> u32 {
        match self {
            Self::Inline(span) => span.len() as u32,
            _ => (self.pieces().iter()).fold(0, |sum, piece| piece.length.saturating_add(sum)),
        }
    }

    /// Returns whether all of it can be read. The key of an empty piece does not matter.
    pub(crate) fn is_readable(&self, keys: Keys<'_>) -> bool {
        let mut pieces = self.pieces().iter().enumerate();
        pieces.all(|(index, piece)| match self {
            _ if piece.length == 0 => true,
            Self::Kernel(slot) => slot.span(index, 0, 0).is_some(),
            _ => keys.allow(piece, Access::default()),
        })
    }
}

/// Walks a [`Buffer`], and holds the key of one piece at a time. It is for one bounded copy.
pub(crate) struct Cursor<'a> {
    buffer: Buffer<'a>,
    keys: Keys<'a>,
    access: Access,
    /// The bytes that may be touched, and that keys must therefore cover.
    window: Range<usize>,
    /// The current piece, and the bytes of the buffer before it.
    index: usize,
    start: usize,
    held: Option<Held<'a>>,
}

impl<'a> Cursor<'a> {
    /// Opens `length` bytes at `offset`, which offsets given to the cursor then count from.
    #[inline]
    pub(crate) fn new(
        buffer: Buffer<'a>,
        keys: Keys<'a>,
        access: Access,
        offset: u32,
        length: u32,
    ) -> Self {
        Self {
            buffer,
            keys,
            access,
            window: offset as usize..offset.saturating_add(length) as usize,
            index: 0,
            start: 0,
            held: None,
        }
    }

    /// Moves to the piece that has `offset`, and returns the offset in that and what fits of `max`.
    #[inline]
    fn seek(&mut self, offset: usize, max: usize) -> Option<(usize, usize)> {
        let position = self.window.start.checked_add(offset)?;
        if position < self.start {
            (self.index, self.start, self.held) = (0, 0, None);
        }
        loop {
            let piece = self.buffer.pieces().get(self.index)?;
            let end = self.start.checked_add(piece.length as usize)?;
            if position < end {
                let available = end.min(self.window.end).checked_sub(position)?;
                let (offset, max) = (position.checked_sub(self.start)?, available.min(max));
                return (max != 0).then_some((offset, max));
            }
            (self.index, self.start, self.held) = (self.index.checked_add(1)?, end, None);
        }
    }

    /// Holds the current piece's key, and returns the memory and where `offset` of the piece is.
    #[inline]
    fn locate(&mut self, offset: usize) -> Option<(&rdma::umem::Umem, usize)> {
        if self.held.is_none() {
            let piece = self.buffer.pieces().get(self.index)?;
            // A receive may claim more than its region has, as long as the message does not.
            let touched = self.window.end.checked_sub(self.start)?;
            let range = Sge {
                length: piece.length.min(touched.try_into().ok()?),
                ..*piece
            };
            self.held = self.keys.hold(&range, self.access);
        }
        let held = self.held.as_ref()?;
        Some((
            held.region.memory.as_ref()?,
            held.offset.checked_add(offset)?,
        ))
    }

    #[inline]
    fn span_mut(&mut self, offset: usize, max: usize) -> Option<SpanMut<'_>> {
        let (offset, max) = self.seek(offset, max)?;
        if let Buffer::Kernel(slot) = self.buffer {
            return slot.span_mut(self.index, offset, max);
        }
        let (memory, offset) = self.locate(offset)?;
        memory.span_mut(offset, max)
    }
}

impl Payload for Cursor<'_> {
    #[inline]
    fn span(&mut self, offset: usize, max: usize) -> Option<Span<'_>> {
        if let Buffer::Inline(span) = self.buffer {
            let span = span.skip(self.window.start.checked_add(offset)?).take(max);
            return (!span.is_empty()).then_some(span);
        }
        let (offset, max) = self.seek(offset, max)?;
        if let Buffer::Kernel(slot) = self.buffer {
            return slot.span(self.index, offset, max);
        }
        let (memory, offset) = self.locate(offset)?;
        memory.span(offset, max)
    }
}

/// Fills the whole window of `destination` from `offset` in `source`.
#[inline]
pub(crate) fn copy(
    mut destination: Cursor<'_>,
    source: &mut impl Payload,
    offset: u32,
) -> Result<(), PlaceError> {
    let length = destination.window.len();
    let mut done = 0;
    while done < length {
        let mut room = destination
            .span_mut(done, length.wrapping_sub(done))
            .ok_or(PlaceError::Destination)?;
        while !room.is_empty() {
            let bytes = source
                .span(done.wrapping_add(offset as usize), room.len())
                .ok_or(PlaceError::Source)?;
            done = done.wrapping_add(room.write(bytes));
        }
    }
    Ok(())
}
