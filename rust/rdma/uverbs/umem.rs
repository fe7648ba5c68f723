// SPDX-License-Identifier: GPL-2.0

//! A process's memory, pinned for a device that accesses it with the CPU.
//!
//! C header: [`include/rdma/ib_umem.h`](srctree/include/rdma/ib_umem.h)

use super::{
    dmabuf::MappedDmaBuf,
    pmem, //
};
use crate::{
    bindings,
    mr::Extent, //
};
use kernel::{
    alloc::flags::__GFP_NOWARN,
    error::from_err_ptr,
    page::PAGE_SIZE,
    prelude::*,
    sizes::SZ_2G, //
};
use support::mm::span::{
    Span,
    SpanMut, //
};

/// The mask of the block sizes to choose from: each power of two from a page to 1 GiB.
const BLOCK_SIZES: usize = SZ_2G - PAGE_SIZE;

/// Pins on pages.
///
/// # Invariants
///
/// `umem` owns the pins, and holds a reference to `device`.
struct Pins {
    umem: *mut bindings::ib_umem,
    device: *mut bindings::ib_device,
}

/// What keeps memory in place, until it is dropped.
#[expect(dead_code, reason = "each is only dropped")]
enum Anchor {
    Pins(Pins),
    DmaBuf(MappedDmaBuf),
}

/// Pinned pages. Dropping this unpins them, and may sleep.
///
/// # Invariants
///
/// `extent` of `blocks` is memory that `_anchor` keeps in place. It may be written if `writable`.
pub struct Umem {
    _anchor: Anchor,
    /// The address of each block. Blocks are as large as possible, so a huge page takes one entry.
    blocks: KVVec<usize>,
    extent: Extent,
    writable: bool,
    any_persistent: bool,
    all_persistent: bool,
}

// SAFETY: Any thread may release the pins.
unsafe impl Send for Umem {}

// SAFETY: Shared access gives only spans, which assume that others write at the same time.
unsafe impl Sync for Umem {}

impl Umem {
    /// Pins memory of the current process.
    ///
    /// # Safety
    ///
    /// `device` must be valid and use virtual DMA, and the current task must have an address space.
    pub(crate) unsafe fn pin(
        device: *mut bindings::ib_device,
        address: usize,
        len: usize,
        access: c_int,
    ) -> Result<Self> {
        // SAFETY: By the safety requirements `device` is valid, and the task has an address space.
        let umem = from_err_ptr(unsafe { bindings::ib_umem_get_va(device, address, len, access) })?;
        // SAFETY: `device` is valid. `ib_umem_release` uses it, possibly after its removal.
        unsafe { kernel::bindings::get_device(crate::device::base(device)) };
        // SAFETY: We own the `ib_umem`, and the core does not change it until we release it.
        let pinned = unsafe { &*umem };

        // INVARIANT: Both references were just taken, and `blocks` is empty.
        let mut this = Self {
            _anchor: Anchor::Pins(Pins { umem, device }),
            blocks: KVVec::new(),
            extent: Extent::default(),
            writable: pinned.writable() != 0,
            any_persistent: false,
            all_persistent: true,
        };
        this.find_persistence(pinned);
        // SAFETY: We own the `ib_umem`.
        let size = unsafe { bindings::ib_umem_find_best_pgsz(umem, BLOCK_SIZES, pinned.address) };
        this.extent = Extent {
            shift: size.checked_ilog2().ok_or(EINVAL)?,
            first: address % size,
            len,
        };
        let count = (this.extent.first + len).div_ceil(size);
        // `kvmalloc` warns of anything larger.
        if count > i32::MAX as usize / size_of::<usize>() {
            return Err(ENOMEM);
        }
        this.blocks = KVVec::with_capacity(count, GFP_KERNEL_ACCOUNT | __GFP_NOWARN)?;
        let mut iter = bindings::ib_block_iter::default();
        // SAFETY: We own the `ib_umem`, and `size` is from `ib_umem_find_best_pgsz`.
        unsafe { bindings::umem_block_iter_start(&mut iter, umem, size) };
        // SAFETY: `iter` has been started, and the `ib_umem` outlives it.
        while this.blocks.len() < count && unsafe { bindings::umem_block_iter_next(&mut iter) } {
            // SAFETY: `iter` has just advanced to a block.
            let block = unsafe { bindings::rdma_block_iter_dma_address(&mut iter) };
            // INVARIANT: With virtual DMA a block's address is a pointer. `size` was chosen so that
            // a byte's offset in its block is its user address modulo `size`.
            this.blocks
                .push_within_capacity(block as usize)
                .map_err(|_| EINVAL)?;
        }
        Ok(this)
    }

    /// Maps `len` bytes at `offset` in the dma-buf that the current process has open as `fd`.
    pub(crate) fn map_dmabuf(fd: c_int, offset: usize, len: usize, writable: bool) -> Result<Self> {
        let dmabuf = MappedDmaBuf::new(fd, writable)?;
        let start = dmabuf.address_of(offset, len).ok_or(EINVAL)?;
        // INVARIANT: The bytes are contiguous, so one block of the largest size has them all.
        Ok(Self {
            _anchor: Anchor::DmaBuf(dmabuf),
            blocks: KVVec::from_elem(start, 1, GFP_KERNEL_ACCOUNT)?,
            extent: Extent {
                shift: usize::BITS - 1,
                first: 0,
                len,
            },
            writable,
            any_persistent: false,
            all_persistent: false,
        })
    }

    /// Finds out whether any of the memory is persistent, and whether all of it is.
    fn find_persistence(&mut self, pinned: &bindings::ib_umem) {
        let table = &pinned.sgt_append.sgt;
        let mut entry = table.sgl;
        for _ in 0..table.orig_nents {
            // An SG entry never spans two devices, so its first page tells.
            // SAFETY: `entry` is one of the table's `orig_nents` entries, whose pages are pinned.
            let persistent = unsafe { pmem::is_persistent(bindings::sg_page(entry)) };
            self.any_persistent |= persistent;
            self.all_persistent &= persistent;
            // SAFETY: `entry` is one of the table's entries.
            entry = unsafe { kernel::bindings::sg_next(entry.cast()) }.cast();
            // SAFETY: The task may sleep, since it has just pinned the memory.
            unsafe { bindings::cond_resched() };
        }
    }

    /// Returns whether the memory was pinned for writing.
    pub fn is_writable(&self) -> bool {
        self.writable
    }

    /// Returns whether all of the memory is persistent.
    pub fn is_persistent(&self) -> bool {
        self.all_persistent
    }

    /// Returns a span of 1 to `max` bytes at `offset`, unless `offset` is past the end.
    #[inline]
    pub fn span(&self, offset: usize, max: usize) -> Option<Span<'_>> {
        let (start, len) = self.extent.run(&self.blocks, offset, max)?;
        // SAFETY: The run is within pages that stay pinned as long as `self` lives.
        Some(unsafe { Span::from_raw(start, len) })
    }

    /// Returns a writable [`Self::span`], if the memory was pinned for writing.
    #[inline]
    pub fn span_mut(&self, offset: usize, max: usize) -> Option<SpanMut<'_>> {
        let run = self.extent.run(&self.blocks, offset, max);
        let (start, len) = run.filter(|_| self.writable)?;
        // SAFETY: The run is within pages that stay pinned for writing as long as `self` lives.
        Some(unsafe { SpanMut::from_raw(start, len) }.persistent(self.any_persistent))
    }
}

impl Drop for Pins {
    fn drop(&mut self) {
        // SAFETY: Gives up the two references of the type invariant.
        unsafe {
            bindings::ib_umem_release(self.umem);
            kernel::bindings::put_device(crate::device::base(self.device));
        }
    }
}
