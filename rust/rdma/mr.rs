// SPDX-License-Identifier: GPL-2.0

//! Memory regions.

use crate::{
    bindings,
    device::{
        self,
        Driver, //
    },
    pd,
    udata,
    umem::Umem, //
};
use kernel::{
    error::from_result,
    prelude::*,
    types::Opaque, //
};

/// A set of access rights, of a region or a QP.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Access(pub(crate) u32);

impl Access {
    /// Receives and READ responses may be placed here.
    pub const LOCAL_WRITE: Self = Self(bindings::IB_ACCESS_LOCAL_WRITE);
    /// A peer may WRITE.
    pub const REMOTE_WRITE: Self = Self(bindings::IB_ACCESS_REMOTE_WRITE);
    /// A peer may READ.
    pub const REMOTE_READ: Self = Self(bindings::IB_ACCESS_REMOTE_READ);
    /// A peer may run atomics.
    pub const REMOTE_ATOMIC: Self = Self(bindings::IB_ACCESS_REMOTE_ATOMIC);
    /// Memory windows may be bound to the region.
    pub const MW_BIND: Self = Self(bindings::IB_ACCESS_MW_BIND);
    /// The region consists of huge pages.
    pub const HUGETLB: Self = Self(bindings::IB_ACCESS_HUGETLB);
    /// The hints that a driver is free to ignore.
    pub const OPTIONAL: Self = Self(bindings::IB_ACCESS_OPTIONAL);

    /// Returns the rights that are in either set.
    pub const fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// Returns whether this set has all of `other`.
    #[inline]
    pub const fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

/// Memory that a process asks to register.
///
/// # Invariants
///
/// `device` is valid, and this exists only inside `reg_user_mr`.
pub struct UserMemory {
    device: *mut bindings::ib_device,
    address: u64,
    length: u64,
    iova: u64,
    access: Access,
}

impl UserMemory {
    /// Returns the address by which work requests and peers name the first byte.
    pub fn iova(&self) -> u64 {
        self.iova
    }

    /// Returns the length in bytes.
    pub fn length(&self) -> u64 {
        self.length
    }

    /// Returns the rights asked for.
    pub fn access(&self) -> Access {
        self.access
    }

    /// Pins the memory, for writing if the rights call for that.
    pub fn pin(&self) -> Result<Umem> {
        let (address, length) = (self.address.try_into()?, self.length.try_into()?);
        // SAFETY: The device has no DMA device, and `reg_user_mr` runs in the memory's process.
        unsafe { Umem::pin(self.device, address, length, self.access.0 as c_int) }
    }
}

/// A driver's data for a memory region.
pub trait MemoryRegion<T: Driver>: Sized + Send + Sync {
    /// Registers memory of the current process.
    fn register(device: &T, pd: &T::Pd, memory: &UserMemory) -> Result<Self>;

    /// Makes the region under whose key a kernel user names any buffer by its address.
    ///
    /// The memory itself is reached through [`wr::Slot`](crate::wr::Slot), so only locally.
    fn dma(device: &T, pd: &T::Pd, access: Access) -> Result<Self>;

    /// Returns the key, which serves as both lkey and rkey.
    fn key(&self) -> u32;
}

/// Unlike other objects, a region is allocated by its driver.
#[repr(C)]
struct Raw<D> {
    raw: Opaque<bindings::ib_mr>,
    data: D,
}

pub(crate) fn install<T: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.reg_user_mr = Some(register::<T>);
    ops.get_dma_mr = Some(dma::<T>);
    ops.dereg_mr = Some(deregister::<T>);
}

/// Boxes the region that `create` makes, or returns an error pointer.
///
/// # Safety
///
/// `pd` must be a live protection domain on a device of `T`.
unsafe fn create<T: Driver>(
    pd: *mut bindings::ib_pd,
    create: impl FnOnce(&T, &T::Pd) -> Result<T::Mr>,
) -> *mut bindings::ib_mr {
    // SAFETY: By the safety requirements.
    let (device, pd) = unsafe { (device::data::<T>((*pd).device), pd::Raw::<T>::data(pd)) };
    let region = create(device, pd).and_then(|data| {
        let raw = Opaque::new(bindings::ib_mr {
            lkey: data.key(),
            rkey: data.key(),
            ..Default::default()
        });
        Ok(KBox::new(Raw { raw, data }, GFP_KERNEL_ACCOUNT)?)
    });
    region.map_or_else(Error::to_ptr, |region| KBox::into_raw(region).cast())
}

/// # Safety
///
/// Must be called by the core, as installed.
unsafe extern "C" fn register<T: Driver>(
    pd: *mut bindings::ib_pd,
    address: u64,
    length: u64,
    iova: u64,
    access: c_int,
    dmah: *mut bindings::ib_dmah,
    udata: *mut bindings::ib_udata,
) -> *mut bindings::ib_mr {
    // Without udata the caller is a kernel user, which may have no address space.
    if !dmah.is_null() || udata.is_null() {
        return EOPNOTSUPP.to_ptr();
    }
    // SAFETY: The core passes valid udata.
    if let Err(error) = unsafe { udata::expect_none(udata) } {
        return error.to_ptr();
    }
    // INVARIANT: The driver only borrows this.
    let memory = UserMemory {
        // SAFETY: The core keeps the protection domain live during the call.
        device: unsafe { (*pd).device },
        address,
        length,
        iova,
        access: Access(access as u32),
    };
    // SAFETY: As above.
    unsafe { create::<T>(pd, |device, pd| T::Mr::register(device, pd, &memory)) }
}

/// # Safety
///
/// Must be called by the core, as installed.
unsafe extern "C" fn dma<T: Driver>(
    pd: *mut bindings::ib_pd,
    access: c_int,
) -> *mut bindings::ib_mr {
    let access = Access(access as u32);
    // SAFETY: The core keeps the protection domain live during the call.
    unsafe { create::<T>(pd, |device, pd| T::Mr::dma(device, pd, access)) }
}

/// # Safety
///
/// Must be called by the core, as installed.
unsafe extern "C" fn deregister<T: Driver>(
    mr: *mut bindings::ib_mr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    from_result(|| {
        // SAFETY: The core passes null or valid udata.
        unsafe { udata::expect_none(udata) }?;
        // SAFETY: The region came from `create`, and the core is done with it.
        drop(unsafe { KBox::from_raw(mr.cast::<Raw<T::Mr>>()) });
        Ok(0)
    })
}
