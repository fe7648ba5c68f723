// SPDX-License-Identifier: GPL-2.0

//! Socket buffers.
//!
//! C header: [`include/linux/skbuff.h`](srctree/include/linux/skbuff.h)

use super::InterfaceIndex;
use crate::bindings;
use core::{
    mem::ManuallyDrop,
    ptr::{
        self,
        NonNull, //
    }, //
};
use kernel::{
    error::to_result,
    page::PAGE_SIZE,
    prelude::*,
    sizes::SZ_32K, //
};

/// A run of an skb's bytes that is contiguous in the kernel's address space.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    pub(super) start: *mut u8,
    pub(super) len: usize,
}

impl Extent {
    pub(super) const EMPTY: Self = Self {
        start: ptr::null_mut(),
        len: 0,
    };

    /// Drops the first `count` bytes, which must be at most `len`.
    #[inline]
    pub(super) fn skip(self, count: usize) -> Self {
        Self {
            start: self.start.wrapping_add(count),
            len: self.len - count,
        }
    }
}

/// An [`Extent`] that is a whole head or fragment, and its place in the skb.
#[derive(Clone, Copy)]
pub(super) struct Piece {
    /// Its offset in the skb's data.
    offset: usize,
    extent: Extent,
    /// The readable fragments that come next, up to the end of their array.
    following: *const [bindings::skb_frag_t],
}

impl Piece {
    pub(super) const EMPTY: Self = Self {
        offset: 0,
        extent: Extent::EMPTY,
        following: &[],
    };

    /// Returns the rest of the piece from `offset` in the skb's data, if it has that byte.
    #[inline]
    pub(super) fn at(&self, offset: usize) -> Option<Extent> {
        let within = offset.wrapping_sub(self.offset);
        (within < self.extent.len).then(|| self.extent.skip(within))
    }

    /// Becomes the following fragment that has `offset`, and returns whether there is one.
    ///
    /// # Safety
    ///
    /// The skb that the piece came from must be valid, and must not have been changed since.
    #[inline]
    pub(super) unsafe fn seek(&mut self, offset: usize) -> bool {
        let mut start = self.offset + self.extent.len;
        // SAFETY: By the safety requirements the fragments are still there.
        let mut fragments = unsafe { &*self.following }.iter();
        while let Some(fragment) = fragments.next().filter(|_| offset >= start) {
            let len = fragment.len as usize;
            if offset - start < len {
                // SAFETY: The fragment is readable, and a 64-bit kernel has no high memory.
                let address = unsafe { bindings::skb_frag_address(fragment) };
                *self = Self {
                    offset: start,
                    extent: Extent {
                        start: address.cast(),
                        len,
                    },
                    following: fragments.as_slice(),
                };
                return true;
            }
            start += len;
        }
        false
    }
}

/// An skb. Its data may be shared with clones.
///
/// # Invariants
///
/// The pointer owns a valid skb, which is on no list.
pub(super) struct SkBuff(NonNull<bindings::sk_buff>);

impl SkBuff {
    /// Allocates an empty skb with `headroom`, and `size` bytes of linear room. Does not sleep.
    #[inline]
    pub(super) fn new(headroom: usize, size: usize) -> Result<Self> {
        let total = c_int::try_from(headroom + size)?;
        // SAFETY: Has no preconditions.
        let raw = unsafe { bindings::alloc_skb(total as c_uint, bindings::SUPP_GFP_SKB) };
        // INVARIANT: The skb is new.
        let skb = Self(NonNull::new(raw).ok_or(ENOMEM)?);
        // SAFETY: The skb is empty, and has room for that much.
        unsafe { bindings::skb_reserve(raw, headroom as c_int) };
        Ok(skb)
    }

    /// # Safety
    ///
    /// The caller must give up `raw`, a valid skb that is on no list.
    #[inline]
    pub(super) unsafe fn from_raw(raw: *mut bindings::sk_buff) -> Self {
        // INVARIANT: By the safety requirements.
        // SAFETY: A valid skb is not null.
        Self(unsafe { NonNull::new_unchecked(raw) })
    }

    #[inline]
    pub(super) fn as_raw(&self) -> *mut bindings::sk_buff {
        self.0.as_ptr()
    }

    #[inline]
    pub(super) fn into_raw(self) -> *mut bindings::sk_buff {
        ManuallyDrop::new(self).as_raw()
    }

    #[inline]
    pub(super) fn data(&self) -> *mut u8 {
        // SAFETY: The skb is valid by the type invariant.
        unsafe { (*self.as_raw()).data }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        // SAFETY: The skb is valid by the type invariant.
        unsafe { (*self.as_raw()).len as usize }
    }

    /// Returns the memory that the skb takes, which is the same for a clone.
    pub(super) fn truesize(&self) -> usize {
        // SAFETY: The skb is valid by the type invariant.
        unsafe { (*self.as_raw()).truesize as usize }
    }

    #[inline]
    pub(super) fn shinfo(&self) -> *mut bindings::skb_shared_info {
        // SAFETY: The skb is valid by the type invariant.
        unsafe { bindings::skb_shinfo(self.as_raw()) }
    }

    /// Returns the size of each datagram, if the skb is a batch of them.
    #[inline]
    pub(super) fn udp_gso_size(&self) -> Option<usize> {
        let shinfo = self.shinfo();
        // SAFETY: The skb keeps its shared information, and nobody writes it while it is shared.
        let (size, kind) = unsafe { ((*shinfo).gso_size, (*shinfo).gso_type) };
        (size != 0 && kind & bindings::SKB_GSO_UDP_L4 as c_uint != 0).then_some(size.into())
    }

    /// Returns the interface that the skb came in by, not its VRF.
    ///
    /// # Safety
    ///
    /// The skb must be as a UDP receive handler got it.
    #[inline]
    pub(super) unsafe fn ingress(&self) -> InterfaceIndex {
        const IPV6: u16 = (bindings::ETH_P_IPV6 as u16).to_be();
        let skb = self.as_raw();
        // SAFETY: By the safety requirements the skb has its route, and IP's control block.
        InterfaceIndex(unsafe {
            match bindings::skb_get_protocol(skb) {
                IPV6 => bindings::inet6_iif(skb),
                _ => bindings::inet_iif(skb),
            }
        })
    }

    /// Makes a clone that can outlive the RCU section in which the skb was received.
    pub(super) fn clone_for_queue(&self) -> Result<Self> {
        // SAFETY: The skb is valid by the type invariant.
        let raw = unsafe { bindings::skb_clone(self.as_raw(), bindings::SUPP_GFP_SKB) };
        // INVARIANT: The clone is new.
        let mut clone = Self(NonNull::new(raw).ok_or(ENOMEM)?);
        clone.drop_route();
        // SAFETY: The clone is ours, and has no reference to its netdev.
        unsafe { bindings::skb_clear_dev(raw) };
        Ok(clone)
    }

    pub(super) fn drop_route(&mut self) {
        // SAFETY: The skb is ours by the type invariant.
        unsafe { bindings::skb_dst_drop(self.as_raw()) };
    }

    /// Finds the piece that has the byte at `offset` in the data.
    pub(super) fn piece(&self, offset: usize) -> Option<Piece> {
        let (mut skb, mut start) = (self.as_raw(), 0);
        loop {
            // SAFETY: `skb` is ours, or on a `frag_list` that ours keeps. Nobody writes its
            // fragments while it is shared.
            let (mut piece, mut part) = unsafe {
                let shinfo = bindings::skb_shinfo(skb);
                let first = (&raw const (*shinfo).frags).cast::<bindings::skb_frag_t>();
                let (count, part) = match (*skb).data_len != 0 && bindings::skb_frags_readable(skb)
                {
                    true => ((*shinfo).nr_frags.into(), (*shinfo).frag_list),
                    false => (0, ptr::null_mut()),
                };
                let head = Piece {
                    offset: start,
                    extent: Extent {
                        start: (*skb).data,
                        len: ((*skb).len - (*skb).data_len) as usize,
                    },
                    following: ptr::slice_from_raw_parts(first, count),
                };
                (head, part)
            };
            // SAFETY: The piece has just come from `skb`.
            if piece.at(offset).is_some() || unsafe { piece.seek(offset) } {
                return Some(piece);
            }

            // SAFETY: As above.
            let fragments = unsafe { &*piece.following }.iter();
            start += piece.extent.len + fragments.map(|it| it.len as usize).sum::<usize>();
            skb = loop {
                let this = NonNull::new(part)?.as_ptr();
                // SAFETY: The parts of a `frag_list` live as long as the skb that has it.
                let (len, next) = unsafe { ((*this).len as usize, bindings::skb_next(this)) };
                if offset - start < len {
                    break this;
                }
                start += len;
                part = next;
            };
        }
    }

    /// Appends uninitialised bytes to the data: `hint` of them, if possible.
    ///
    /// # Safety
    ///
    /// The skb must have no clone. The new bytes must be written or trimmed before it is read.
    pub(super) unsafe fn grow(&mut self, hint: usize) -> Result<Extent> {
        let skb = self.as_raw();
        // SAFETY: The skb is valid by the type invariant.
        let room = unsafe { bindings::skb_tailroom(skb) } as c_uint;
        if room != 0 {
            // SAFETY: The skb is ours alone, and has that much linear room.
            let start = unsafe { bindings::skb_put(skb, room) }.cast();
            return Ok(Extent {
                start,
                len: room as usize,
            });
        }

        // SAFETY: The skb keeps its shared information.
        let index = unsafe { (*self.shinfo()).nr_frags };
        if u32::from(index) == bindings::SUPP_MAX_SKB_FRAGS {
            return Err(ENOMEM);
        }
        let allocate = |flags, order: u32| {
            // SAFETY: Has no preconditions.
            let page = NonNull::new(unsafe { kernel::bindings::alloc_pages(flags, order) })?;
            Some((page.as_ptr().cast(), PAGE_SIZE << order))
        };
        // A batch is under 64 KiB, and its socket is charged for whole pages.
        let order = hint
            .min(SZ_32K)
            .div_ceil(PAGE_SIZE)
            .next_power_of_two()
            .trailing_zeros();
        let (page, len) = (order != 0)
            .then(|| allocate(bindings::SUPP_GFP_COMPOUND, order))
            .flatten()
            .or_else(|| allocate(bindings::SUPP_GFP_SKB, 0))
            .ok_or(ENOMEM)?;
        // SAFETY: The skb is ours alone, has a free fragment at `index`, and takes over the page.
        let start = unsafe {
            bindings::skb_add_rx_frag(skb, index.into(), page, 0, len as c_int, len as c_uint);
            bindings::page_address(page).cast()
        };
        Ok(Extent { start, len })
    }

    /// Cuts the data to at most `len` bytes. This moves the head only if the skb has a clone.
    #[inline]
    pub(super) fn trim(&mut self, len: u16) -> Result {
        // SAFETY: The skb is ours by the type invariant.
        to_result(unsafe { bindings::pskb_trim(self.as_raw(), len.into()) })
    }

    /// Frees the skb as a dropped packet, which drop monitors see.
    pub(super) fn discard(self, reason: bindings::skb_drop_reason) {
        // SAFETY: This gives up the skb of the type invariant.
        unsafe { bindings::kfree_skb_reason(self.into_raw(), reason) };
    }
}

impl Drop for SkBuff {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: This owns the skb by the type invariant.
        unsafe { bindings::consume_skb(self.as_raw()) };
    }
}
