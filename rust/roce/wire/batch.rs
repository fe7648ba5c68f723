// SPDX-License-Identifier: GPL-2.0

//! The rule for which packets can share a UDP GSO buffer.

/// The sizes of the packets gathered for one GSO buffer.
///
/// Segmentation cuts at equal intervals, so all must be of one size but for a shorter last one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Batch {
    segment_size: usize,
    segments: usize,
    bytes: usize,
    /// How many more packets may join.
    room: usize,
}

impl Batch {
    /// The most packets in a batch.
    pub const MAX_SEGMENTS: usize = 64;

    /// The most bytes in a batch. With link, IP and UDP headers it stays under 64 KiB.
    pub const MAX_BYTES: usize = 65536 - 128;

    /// Starts an empty batch of at most `limit` packets. A limit of one means no GSO.
    #[inline]
    pub fn new(limit: usize) -> Self {
        Self {
            segment_size: 0,
            segments: 0,
            bytes: 0,
            room: limit.clamp(1, Self::MAX_SEGMENTS),
        }
    }

    /// Adds a packet whose UDP payload is `len` bytes, and tells whether it could join.
    ///
    /// An empty batch takes any RoCEv2 packet.
    #[inline]
    #[must_use]
    pub fn push(&mut self, len: usize) -> bool {
        let size = if self.segments == 0 {
            len
        } else {
            self.segment_size
        };
        let bytes = self.bytes.saturating_add(len);
        if self.room == 0 || len == 0 || len > size || bytes > Self::MAX_BYTES {
            return false;
        }
        *self = Self {
            segment_size: size,
            segments: self.segments.wrapping_add(1),
            bytes,
            room: if len < size {
                0
            } else {
                self.room.wrapping_sub(1)
            },
        };
        true
    }

    /// Returns the first packet's size: the buffer's `gso_size`.
    #[inline]
    pub const fn segment_size(&self) -> usize {
        self.segment_size
    }

    /// Counts the packets. A batch of one must not be sent as GSO.
    #[inline]
    pub const fn segments(&self) -> usize {
        self.segments
    }

    /// Returns the sum of the packets' sizes.
    #[inline]
    pub const fn bytes(&self) -> usize {
        self.bytes
    }
}
