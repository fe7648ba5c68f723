// SPDX-License-Identifier: GPL-2.0

//! Memory regions (MRs) and memory windows (MWs).

mod blocks;
pub mod key_state;
#[cfg_attr(not(CONFIG_INFINIBAND_ON_DEMAND_PAGING), path = "mr/no_odp.rs")]
mod odp;
mod range;
pub(crate) mod window;

pub(crate) use self::blocks::Extent;
pub use self::{
    odp::{
        OdpMap,
        OdpView, //
    },
    range::{
        Remote,
        Sge, //
    },
    window::{
        MemoryWindow,
        WindowType, //
    },
};
pub use crate::kverbs::fast::{
    FastRegion,
    Mapping,
    Pages, //
};

use crate::{
    bindings,
    device::{
        self,
        Driver, //
    },
    kverbs::{
        fast,
        fast_keys::TakenKey, //
    },
    pd,
    udata,
    umem::Umem,
    Unsupported, //
};
use kernel::{
    error::{
        from_result,
        VTABLE_DEFAULT_ERROR, //
    },
    prelude::*,
    types::Opaque, //
};

/// The access flags of an MR, an MW or a QP.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Access(pub(crate) u32);

impl Access {
    /// The QP may read here. Every MR allows that.
    pub const LOCAL_READ: Self = Self(0);
    /// Receives and READ responses may be placed here.
    pub const LOCAL_WRITE: Self = Self(bindings::IB_ACCESS_LOCAL_WRITE);
    /// A peer may WRITE.
    pub const REMOTE_WRITE: Self = Self(bindings::IB_ACCESS_REMOTE_WRITE);
    /// A peer may READ.
    pub const REMOTE_READ: Self = Self(bindings::IB_ACCESS_REMOTE_READ);
    /// A peer may run atomics.
    pub const REMOTE_ATOMIC: Self = Self(bindings::IB_ACCESS_REMOTE_ATOMIC);
    /// MWs may be bound to the MR.
    pub const MW_BIND: Self = Self(bindings::IB_ACCESS_MW_BIND);
    /// Addresses count from the first byte.
    pub const ZERO_BASED: Self = Self(bindings::IB_ZERO_BASED);
    /// The MR uses on-demand paging (ODP).
    pub const ON_DEMAND: Self = Self(bindings::IB_ACCESS_ON_DEMAND);
    /// A peer may FLUSH for visibility.
    pub const FLUSH_GLOBAL: Self = Self(bindings::IB_ACCESS_FLUSH_GLOBAL);
    /// A peer may FLUSH for persistence.
    pub const FLUSH_PERSISTENT: Self = Self(bindings::IB_ACCESS_FLUSH_PERSISTENT);
    /// The MR consists of huge pages.
    pub const HUGETLB: Self = Self(bindings::IB_ACCESS_HUGETLB);
    /// The hints that a driver is free to ignore.
    pub const OPTIONAL: Self = Self(bindings::IB_ACCESS_OPTIONAL);

    /// Makes a set from `enum ib_access_flags`, keeping the bits that have no name.
    pub const fn from_bits(bits: u32) -> Self {
        Self(bits)
    }

    /// Returns the rights that are in either set.
    pub const fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// Returns whether this set has all of `other`.
    #[inline]
    pub const fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    /// Returns whether this set has any of `other`.
    #[inline]
    pub const fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

/// Which pages of an ODP MR to prefetch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Advice {
    /// All pages, for reading.
    Read,
    /// All pages, for reading and writing.
    Write,
    /// Only the pages that the process has present, so that nothing faults.
    Present,
}

/// The arguments with which a process last registered or reregistered an MR.
#[derive(Clone, Copy, Default)]
struct Request {
    address: u64,
    length: u64,
    iova: u64,
    access: Access,
    /// If there is one, `address` is an offset in the dma-buf that had this descriptor.
    dmabuf: Option<c_int>,
}

/// Memory that a process asks to register.
///
/// # Invariants
///
/// `device` is valid, and this exists only inside a system call that registers memory.
pub struct UserMemory {
    device: *mut bindings::ib_device,
    request: Request,
}

impl UserMemory {
    /// Returns the IOVA: the address by which work requests and peers name the first byte.
    pub fn iova(&self) -> u64 {
        if self.access().contains(Access::ZERO_BASED) {
            0
        } else {
            self.request.iova
        }
    }

    /// Returns the length in bytes.
    pub fn length(&self) -> u64 {
        self.request.length
    }

    /// Returns the requested access flags.
    pub fn access(&self) -> Access {
        self.request.access
    }

    /// Returns whether the access flags need writable memory.
    pub fn is_writable(&self) -> bool {
        // SAFETY: Has no preconditions.
        unsafe { bindings::ib_access_writable(self.access().0 as c_int) }
    }

    /// Pins the memory. Fails with `EOPNOTSUPP` for an ODP MR.
    pub fn pin(&self) -> Result<Umem> {
        let (address, length) = (self.request.address.try_into()?, self.length().try_into()?);
        if let Some(fd) = self.request.dmabuf {
            return Umem::map_dmabuf(fd, address, length, self.is_writable());
        }
        // SAFETY: The device has no DMA device, so it uses virtual DMA. By the type invariant the
        // current task is in a system call, and so has an address space.
        unsafe { Umem::pin(self.device, address, length, self.access().0 as c_int) }
    }

    /// Tracks the memory for ODP, without pinning it. Fails with `EOPNOTSUPP` for implicit ODP.
    pub fn odp_map(&self) -> Result<OdpMap> {
        if self.length() == u64::MAX {
            return Err(EOPNOTSUPP);
        }
        let (address, length) = (self.request.address.try_into()?, self.length().try_into()?);
        // SAFETY: A task in a system call has an address space.
        unsafe { OdpMap::new(address, length, self.is_writable()) }
    }
}

/// A driver's data for an MR.
#[vtable]
pub trait MemoryRegion<T: Driver>: Sized + Send + Sync {
    /// The most pages in a [`FastRegion`].
    const MAX_FAST_PAGES: u32 = 0;

    /// Whether [`Self::register`] also gets dma-bufs, which [`UserMemory::pin`] then maps.
    const TAKES_DMABUFS: bool = false;

    /// Registers memory of the current process.
    fn register(_device: &T, _pd: &T::Pd, _memory: &UserMemory) -> Result<Self> {
        Err(EOPNOTSUPP)
    }

    /// Changes a process's MR, but not its key. Unless `moved`, the address range is unchanged.
    fn reregister(
        &mut self,
        _device: &T,
        _pd: &T::Pd,
        _memory: &UserMemory,
        _moved: bool,
    ) -> Result {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Creates a DMA MR, under whose lkey a kernel user names any buffer by its address.
    ///
    /// A driver reaches that memory only through a [`wr::Slot`](crate::wr::Slot), so never for a
    /// peer.
    fn dma(_device: &T, _pd: &T::Pd, _access: Access) -> Result<Self> {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Creates an MR for a kernel user's fast registrations (`ib_alloc_mr`).
    ///
    /// The verb fails unless the upper 24 bits of the key differ from every other such MR's.
    fn fast(_device: &T, _pd: &T::Pd, _region: FastRegion) -> Result<Self> {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Returns the key, which serves as both lkey and rkey.
    fn key(&self) -> u32;

    /// Prepares the MR to be dropped, or fails because MWs are bound to it.
    ///
    /// When a process exits, this is called again after its MWs are freed, and must then succeed.
    fn retire(&self) -> Result {
        Ok(())
    }

    /// Prefetches pages of ODP MRs, before returning if `wait`.
    ///
    /// A driver that implements this advertises ODP for every operation.
    fn advise(_device: &T, _pd: &T::Pd, _advice: Advice, _ranges: &[Sge], _wait: bool) -> Result {
        build_error!(VTABLE_DEFAULT_ERROR)
    }
}

#[vtable]
impl<T: Driver> MemoryRegion<T> for Unsupported {
    type OwnerModule = <T as Driver>::OwnerModule;

    fn key(&self) -> u32 {
        match *self {}
    }
}

/// The part of an MR that does not depend on its driver.
#[repr(C)]
pub(crate) struct Head {
    raw: Opaque<bindings::ib_mr>,
    /// Dropped before the driver's data, whose drop lets the driver reuse the key.
    pub(crate) fast: Option<(FastRegion, TakenKey)>,
}

/// Unlike other objects, an MR is allocated by its driver.
#[repr(C)]
struct Raw<D> {
    head: Head,
    request: Request,
    data: D,
}

fn has_odp<T: Driver>() -> bool {
    cfg!(CONFIG_INFINIBAND_ON_DEMAND_PAGING) && T::Mr::HAS_ADVISE
}

pub(crate) fn install<T: Driver>(ops: &mut bindings::ib_device_ops) {
    // The ioctl that registers memory calls this without checking that it is there.
    ops.reg_user_mr = Some(register::<T>);
    ops.reg_user_mr_dmabuf = T::Mr::TAKES_DMABUFS.then_some(register_dmabuf::<T>);
    ops.rereg_user_mr = T::Mr::HAS_REREGISTER.then_some(reregister::<T>);
    ops.get_dma_mr = T::Mr::HAS_DMA.then_some(dma::<T>);
    if T::Mr::HAS_FAST {
        ops.alloc_mr = Some(alloc::<T>);
        ops.map_mr_sg = Some(fast::map);
    }
    ops.dereg_mr = Some(deregister::<T>);
    if has_odp::<T>() {
        ops.advise_mr = Some(advise::<T>);
    }
}

/// Adds the device's fast-registration and ODP capabilities to `attributes`.
pub(crate) fn describe<T: Driver>(attributes: &mut bindings::ib_device_attr) {
    if T::Mr::HAS_FAST {
        attributes.device_cap_flags |= bindings::IB_DEVICE_MEM_MGT_EXTENSIONS as u64;
    }
    attributes.page_size_cap = !(fast::MIN_PAGE_SIZE as u64 - 1);
    attributes.max_fast_reg_page_list_len = T::Mr::MAX_FAST_PAGES;

    if has_odp::<T>() {
        attributes.kernel_cap_flags |= u64::from(bindings::IBK_ON_DEMAND_PAGING);
        attributes.odp_caps.general_caps = bindings::IB_ODP_SUPPORT.into();
        let caps = &mut attributes.odp_caps.per_transport_caps;
        caps.ud_odp_caps = bindings::IB_ODP_SUPPORT_SEND
            | bindings::IB_ODP_SUPPORT_RECV
            | bindings::IB_ODP_SUPPORT_SRQ_RECV;
        caps.uc_odp_caps = caps.ud_odp_caps | bindings::IB_ODP_SUPPORT_WRITE;
        caps.rc_odp_caps = caps.uc_odp_caps
            | bindings::IB_ODP_SUPPORT_READ
            | bindings::IB_ODP_SUPPORT_ATOMIC
            | bindings::IB_ODP_SUPPORT_FLUSH
            | bindings::IB_ODP_SUPPORT_ATOMIC_WRITE;
    }
}

/// Returns the driver's data for the device of `pd`, and for `pd` itself.
///
/// # Safety
///
/// `pd` must be a PD on a device of `T`, and live during `'a`.
unsafe fn domain<'a, T: Driver>(pd: *mut bindings::ib_pd) -> (&'a T, &'a T::Pd) {
    // SAFETY: By the safety requirements, and a device outlives its objects.
    unsafe { (device::data::<T>((*pd).device), pd::Raw::<T>::data(pd)) }
}

/// Runs `create`, and returns the MR or an error pointer.
fn to_pointer<D>(create: impl FnOnce() -> Result<Raw<D>>) -> *mut bindings::ib_mr {
    // Allocate first, so that an MR that the driver has created always reaches `deregister`.
    let room = KBox::new_uninit(GFP_KERNEL_ACCOUNT).map_err(Error::from);
    let region = room.and_then(|room| Ok(KBox::write(room, create()?)));
    region.map_or_else(Error::to_ptr, |region| KBox::into_raw(region).cast())
}

impl<D> Raw<D> {
    fn new(key: u32, data: D, request: Request, fast: Option<(FastRegion, TakenKey)>) -> Self {
        let raw = Opaque::new(bindings::ib_mr {
            lkey: key,
            rkey: key,
            // Only one of the core's two registration paths sets these fields.
            iova: request.iova,
            length: request.length,
            ..Default::default()
        });
        Self {
            head: Head { raw, fast },
            request,
            data,
        }
    }
}

/// # Safety
///
/// Must be called as `ib_device_ops.reg_user_mr` of a device of `T`.
unsafe extern "C" fn register<T: Driver>(
    pd: *mut bindings::ib_pd,
    address: u64,
    length: u64,
    iova: u64,
    access: c_int,
    dmah: *mut bindings::ib_dmah,
    udata: *mut bindings::ib_udata,
) -> *mut bindings::ib_mr {
    to_pointer(|| {
        // Without udata the caller is a kernel user, which may have no address space.
        if !dmah.is_null() || udata.is_null() {
            return Err(EOPNOTSUPP);
        }
        // SAFETY: The core passes valid udata.
        unsafe { udata::expect_none(udata) }?;
        let request = Request {
            address,
            length,
            iova,
            access: Access(access as u32),
            dmabuf: None,
        };
        // SAFETY: This is a system call that registers memory, in which the core keeps the PD live.
        unsafe { create_user::<T>(pd, request) }
    })
}

/// # Safety
///
/// Must be called as `ib_device_ops.reg_user_mr_dmabuf` of a device of `T`.
unsafe extern "C" fn register_dmabuf<T: Driver>(
    pd: *mut bindings::ib_pd,
    offset: u64,
    length: u64,
    iova: u64,
    fd: c_int,
    access: c_int,
    dmah: *mut bindings::ib_dmah,
    attrs: *mut bindings::uverbs_attr_bundle,
) -> *mut bindings::ib_mr {
    to_pointer(|| {
        let access = Access(access as u32);
        if !dmah.is_null() || access.contains(Access::ON_DEMAND) {
            return Err(EOPNOTSUPP);
        }
        if length == 0 {
            return Err(EINVAL);
        }
        // SAFETY: The core passes a valid bundle.
        unsafe { udata::expect_none(bindings::bundle_udata(attrs)) }?;
        let request = Request {
            address: offset,
            length,
            iova,
            access,
            dmabuf: Some(fd),
        };
        // SAFETY: This is a system call that registers memory, in which the core keeps the PD live.
        unsafe { create_user::<T>(pd, request) }
    })
}

/// # Safety
///
/// The current system call must be one that registers memory, with `pd` of a device of `T`.
unsafe fn create_user<T: Driver>(pd: *mut bindings::ib_pd, request: Request) -> Result<Raw<T::Mr>> {
    // INVARIANT: The driver only borrows `memory`, so it does not outlive this system call.
    let memory = UserMemory {
        // SAFETY: The core keeps the PD live during the call.
        device: unsafe { (*pd).device },
        request,
    };
    // SAFETY: The PD is on a device of `T`, and the core keeps it live during the call.
    let (device, pd) = unsafe { domain::<T>(pd) };
    let data = T::Mr::register(device, pd, &memory)?;
    Ok(Raw::new(data.key(), data, request, None))
}

/// # Safety
///
/// Must be called as `ib_device_ops.rereg_user_mr` of a device of `T`.
unsafe extern "C" fn reregister<T: Driver>(
    mr: *mut bindings::ib_mr,
    flags: c_int,
    address: u64,
    length: u64,
    iova: u64,
    access: c_int,
    pd: *mut bindings::ib_pd,
    udata: *mut bindings::ib_udata,
) -> *mut bindings::ib_mr {
    let raw = mr.cast::<Raw<T::Mr>>();
    // SAFETY: The MR came from `register`, and the core has locked it for this system call.
    let (current, data) = unsafe { (&mut (*raw).request, &mut (*raw).data) };
    // Its descriptor may be another file's by now.
    if current.dmabuf.is_some() {
        return EOPNOTSUPP.to_ptr();
    }
    let moved = flags & bindings::IB_MR_REREG_TRANS as c_int != 0;
    let mut request = *current;
    if moved {
        (request.address, request.length, request.iova) = (address, length, iova);
    }
    if flags & bindings::IB_MR_REREG_ACCESS as c_int != 0 {
        request.access = Access(access as u32);
    }
    // INVARIANT: The driver only borrows `memory`, so it does not outlive this system call.
    let memory = UserMemory {
        // SAFETY: The core passes the PD that the MR is to have, and holds it.
        device: unsafe { (*pd).device },
        request,
    };
    // SAFETY: The PD is on a device of `T`, and the core keeps it live during the call.
    let (device, pd) = unsafe { domain::<T>(pd) };
    // SAFETY: The core passes valid udata.
    unsafe { udata::expect_none(udata) }
        .and_then(|()| data.reregister(device, pd, &memory, moved))
        .map_or_else(Error::to_ptr, |()| {
            *current = request;
            // This tells the core that the MR was changed in place.
            core::ptr::null_mut()
        })
}

/// # Safety
///
/// Must be called as `ib_device_ops.get_dma_mr` of a device of `T`.
unsafe extern "C" fn dma<T: Driver>(
    pd: *mut bindings::ib_pd,
    access: c_int,
) -> *mut bindings::ib_mr {
    to_pointer(|| {
        // SAFETY: The core keeps the PD live during the call.
        let (device, pd) = unsafe { domain::<T>(pd) };
        let data = T::Mr::dma(device, pd, Access(access as u32))?;
        Ok(Raw::new(data.key(), data, Request::default(), None))
    })
}

/// # Safety
///
/// Must be called as `ib_device_ops.alloc_mr` of a device of `T`.
unsafe extern "C" fn alloc<T: Driver>(
    raw_pd: *mut bindings::ib_pd,
    kind: bindings::ib_mr_type,
    max_pages: u32,
) -> *mut bindings::ib_mr {
    to_pointer(|| {
        if kind != bindings::IB_MR_TYPE_MEM_REG {
            return Err(EOPNOTSUPP);
        }
        if max_pages > T::Mr::MAX_FAST_PAGES {
            return Err(EINVAL);
        }
        // SAFETY: The core keeps the PD live during the call.
        let (device, pd) = unsafe { domain::<T>(raw_pd) };
        let fast = FastRegion::new(max_pages as usize)?;
        let data = T::Mr::fast(device, pd, fast.clone())?;
        // SAFETY: The PD is on a device of `T`, and the core keeps it live during the call.
        let (raw, keys) = unsafe { ((*raw_pd).device, device::fast_keys::<T>((*raw_pd).device)) };
        let key = data.key();
        let taken = keys.take(key)?;
        fast.name(raw, key);
        Ok(Raw::new(key, data, Request::default(), Some((fast, taken))))
    })
}

/// # Safety
///
/// Must be called as `ib_device_ops.dereg_mr` of a device of `T`.
unsafe extern "C" fn deregister<T: Driver>(
    mr: *mut bindings::ib_mr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    from_result(|| {
        // SAFETY: The core passes null or valid udata.
        unsafe { udata::expect_none(udata) }?;
        let raw = mr.cast::<Raw<T::Mr>>();
        // SAFETY: The MR came from `to_pointer`, and is live.
        match unsafe { (&(*raw).head.fast, &(*raw).data) } {
            // A kernel user frees the pages next even if this fails, so the driver cannot refuse.
            (Some((fast, _)), _) => fast.end(),
            (None, data) => data.retire()?,
        }
        // SAFETY: The MR is the `KBox` that `to_pointer` leaked, and the core is done with it.
        drop(unsafe { KBox::from_raw(raw) });
        Ok(0)
    })
}

/// # Safety
///
/// Must be called as `ib_device_ops.advise_mr` of a device of `T`.
unsafe extern "C" fn advise<T: Driver>(
    pd: *mut bindings::ib_pd,
    advice: bindings::ib_uverbs_advise_mr_advice,
    flags: u32,
    ranges: *mut bindings::ib_sge,
    count: u32,
    attrs: *mut bindings::uverbs_attr_bundle,
) -> c_int {
    from_result(|| {
        // SAFETY: The core passes a null or valid bundle.
        unsafe { udata::expect_none(bindings::bundle_udata(attrs)) }?;
        let advice = match advice {
            bindings::IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH => Advice::Read,
            bindings::IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH_WRITE => Advice::Write,
            bindings::IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT => Advice::Present,
            _ => return Err(EOPNOTSUPP),
        };
        // SAFETY: The core passes its own copy of at least one range, laid out as `Sge` is.
        let ranges = unsafe { core::slice::from_raw_parts(ranges.cast(), count as usize) };
        // SAFETY: The core keeps the PD live during the call.
        let (device, pd) = unsafe { domain::<T>(pd) };
        let wait = flags & bindings::IB_UVERBS_ADVISE_MR_FLAG_FLUSH != 0;
        T::Mr::advise(device, pd, advice, ranges, wait).map(|()| 0)
    })
}
