// SPDX-License-Identifier: GPL-2.0

//! A dma-buf, mapped for a device that accesses it with the CPU.
//!
//! The core's `ib_umem_dmabuf` gives addresses for DMA, which such a device cannot use.
//!
//! C header: [`include/linux/dma-buf.h`](srctree/include/linux/dma-buf.h)

use crate::bindings;
use kernel::{
    error::{
        from_err_ptr,
        to_result, //
    },
    prelude::*,
    types::ScopeGuard, //
};

const BOTH_WAYS: bindings::dma_data_direction = bindings::DMA_BIDIRECTIONAL;

/// The exporters whose buffers are ordinary pages that never move.
///
/// No call can ask an exporter that. A GPU's may map pages that it then frees, unless a device is
/// attached, and the core warns about one that fails to map.
const EXPORTERS: [&CStr; 2] = [c"udmabuf", c"system"];

/// A dma-buf in the kernel's address space. Dropping it may sleep.
///
/// # Invariants
///
/// `dmabuf` holds a reference and has begun CPU access, and `map` is its mapping in system memory.
/// Its exporter is one of [`EXPORTERS`].
pub(super) struct MappedDmaBuf {
    dmabuf: *mut bindings::dma_buf,
    map: bindings::iosys_map,
}

impl MappedDmaBuf {
    /// Maps the dma-buf that the current process has open as `fd`.
    ///
    /// Fails with `EOPNOTSUPP` unless it is known to be ordinary memory.
    pub(super) fn new(fd: c_int, writable: bool) -> Result<Self> {
        // SAFETY: Has no preconditions.
        let dmabuf = from_err_ptr(unsafe { bindings::dma_buf_get(fd) })?;
        // SAFETY: Gives up the reference that was just taken, after its last use.
        let reference = ScopeGuard::new(|| unsafe { bindings::dma_buf_put(dmabuf) });
        // SAFETY: We hold a reference, which keeps the exporter and so its name.
        let exporter = unsafe { CStr::from_char_ptr(bindings::dma_buf_exp_name(dmabuf)) };
        if !EXPORTERS.contains(&exporter) {
            return Err(EOPNOTSUPP);
        }
        // SAFETY: We hold a reference.
        if writable && !unsafe { bindings::dma_buf_is_writable(dmabuf) } {
            return Err(EACCES);
        }

        // This waits for devices that are still writing.
        // SAFETY: We hold a reference.
        to_result(unsafe { bindings::dma_buf_begin_cpu_access(dmabuf, BOTH_WAYS) })?;
        let access = ScopeGuard::new(|| {
            // SAFETY: Ends the access that has just begun. It is dropped before `reference`.
            unsafe { bindings::dma_buf_end_cpu_access(dmabuf, BOTH_WAYS) };
        });

        let mut map = bindings::iosys_map::default();
        // SAFETY: We hold a reference, and `map` is an output.
        to_result(unsafe { bindings::dma_buf_vmap_unlocked(dmabuf, &mut map) })?;
        access.dismiss();
        reference.dismiss();
        // INVARIANT: All of it was established above, and the guards no longer undo it.
        Ok(Self { dmabuf, map })
    }

    /// Returns the address of `len` bytes at `offset`, if the dma-buf has them.
    ///
    /// They stay mapped as long as `self` lives.
    pub(super) fn address_of(&self, offset: usize, len: usize) -> Option<usize> {
        // SAFETY: The dma-buf and its mapping are valid by the type invariant.
        let (start, size) = unsafe {
            (
                bindings::iosys_map_vaddr(&self.map),
                bindings::dma_buf_size(self.dmabuf),
            )
        };
        (offset.checked_add(len)? <= size).then(|| start as usize + offset)
    }
}

impl Drop for MappedDmaBuf {
    fn drop(&mut self) {
        // SAFETY: Undoes the three parts of the type invariant, the reference last.
        unsafe {
            bindings::dma_buf_vunmap_unlocked(self.dmabuf, &mut self.map);
            bindings::dma_buf_end_cpu_access(self.dmabuf, BOTH_WAYS);
            bindings::dma_buf_put(self.dmabuf);
        }
    }
}
