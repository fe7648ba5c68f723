// SPDX-License-Identifier: GPL-2.0

//! A process's memory, pinned for a device that reaches it with the CPU.
//!
//! C header: [`include/rdma/ib_umem.h`](srctree/include/rdma/ib_umem.h)

use crate::{
    bindings,
    span::{
        Span,
        SpanMut, //
    },
};
use kernel::{
    alloc::flags::__GFP_NOWARN,
    error::from_err_ptr,
    page::{
        PAGE_SHIFT,
        PAGE_SIZE, //
    },
    prelude::*,
};

/// Pinned pages. Dropping this unpins them, and may sleep.
///
/// # Invariants
///
/// - `umem` owns the pins, and holds a reference to `device`.
/// - `pages` has the kernel's addresses of pinned pages, which may be written if `writable`.
pub struct Umem {
    umem: *mut bindings::ib_umem,
    device: *mut bindings::ib_device,
    pages: KVVec<*mut u8>,
    /// Where in the first page the memory begins.
    first: usize,
    len: usize,
    writable: bool,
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
        // SAFETY: By the safety requirements.
        let umem = from_err_ptr(unsafe { bindings::ib_umem_get_va(device, address, len, access) })?;
        // SAFETY: `device` is valid. Releasing the pins looks at it, whenever that happens.
        unsafe { kernel::bindings::get_device(crate::device::base(device)) };

        // INVARIANT: Both references were just taken, and `pages` is empty.
        let mut this = Self {
            umem,
            device,
            pages: KVVec::new(),
            first: address % PAGE_SIZE,
            len,
            // SAFETY: `umem` is valid.
            writable: unsafe { bindings::umem_writable(umem) },
        };
        // SAFETY: `umem` is valid.
        let count = unsafe { bindings::ib_umem_num_pages(umem) };
        // `kvmalloc` warns of anything larger.
        if count > i32::MAX as usize / size_of::<*mut u8>() {
            return Err(ENOMEM);
        }
        this.pages = KVVec::with_capacity(count, GFP_KERNEL_ACCOUNT | __GFP_NOWARN)?;
        // INVARIANT: Virtual DMA rules out high memory, so every page has an address.
        // SAFETY: There is room for `count` addresses, and the helper says how many it stored.
        unsafe {
            let stored = bindings::umem_page_addresses(umem, this.pages.as_mut_ptr(), count);
            this.pages.inc_len(stored);
        }
        Ok(this)
    }

    /// Finds the longest contiguous run at `offset`, of at most `max` bytes.
    #[inline]
    fn run(&self, offset: usize, max: usize) -> Option<(*mut u8, usize)> {
        let max = max.min(self.len.checked_sub(offset)?);
        let position = self.first + offset;
        let (page, following) = self.pages.get(position >> PAGE_SHIFT..)?.split_first()?;
        let start = page.wrapping_add(position % PAGE_SIZE);

        let mut len = PAGE_SIZE - position % PAGE_SIZE;
        for next in following {
            if len >= max || *next != start.wrapping_add(len) {
                break;
            }
            len += PAGE_SIZE;
        }
        (max != 0).then_some((start, len.min(max)))
    }

    /// Views between one and `max` bytes at `offset`, unless that is past the end.
    #[inline]
    pub fn span(&self, offset: usize, max: usize) -> Option<Span<'_>> {
        let (start, len) = self.run(offset, max)?;
        // SAFETY: The run is within pages that stay pinned as long as `self` lives.
        Some(unsafe { Span::from_raw(start, len) })
    }

    /// Is like [`Self::span`], if the memory was pinned for writing.
    #[inline]
    pub fn span_mut(&self, offset: usize, max: usize) -> Option<SpanMut<'_>> {
        let (start, len) = self.run(offset, max).filter(|_| self.writable)?;
        // SAFETY: The run is within pages that stay pinned for writing as long as `self` lives.
        Some(unsafe { SpanMut::from_raw(start, len) })
    }
}

impl Drop for Umem {
    fn drop(&mut self) {
        // SAFETY: Gives up the two references of the type invariant.
        unsafe {
            bindings::ib_umem_release(self.umem);
            kernel::bindings::put_device(crate::device::base(self.device));
        }
    }
}
