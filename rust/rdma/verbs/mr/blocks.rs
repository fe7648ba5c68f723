// SPDX-License-Identifier: GPL-2.0

//! Memory that is scattered over blocks of one size.

/// The position of a byte range within a list of blocks.
#[derive(Clone, Copy, Default)]
pub(crate) struct Extent {
    /// The base-2 logarithm of the block size.
    pub(crate) shift: u32,
    /// The offset of the first byte in the first block.
    pub(crate) first: usize,
    pub(crate) len: usize,
}

impl Extent {
    /// Finds the longest contiguous run at `offset`, of between one and `max` bytes.
    ///
    /// `blocks` has the kernel's address of each block. The run never leaves the extent.
    #[inline]
    pub(crate) fn run(
        &self,
        blocks: &[usize],
        offset: usize,
        max: usize,
    ) -> Option<(*mut u8, usize)> {
        let max = max.min(self.len.checked_sub(offset)?);
        let (position, size) = (self.first + offset, 1 << self.shift);
        let (block, following) = blocks.get(position >> self.shift..)?.split_first()?;
        let skipped = position & (size - 1);
        let start = block.wrapping_add(skipped);

        let (mut len, mut following) = (size - skipped, following.iter());
        while len < max && following.next() == Some(&start.wrapping_add(len)) {
            len += size;
        }
        (max != 0).then_some((start as *mut u8, len.min(max)))
    }
}
