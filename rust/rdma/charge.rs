// SPDX-License-Identifier: GPL-2.0

//! Charging a process for the memory that the RDMA core allocates on its behalf.

use kernel::prelude::*;

/// A charge to the memory cgroup of the task that makes it, until it is dropped.
///
/// An older core charges nobody for a process's objects, and a driver cannot charge memory that
/// another has allocated. So there, this is an allocation of the same size that is charged.
pub struct Charge {
    #[cfg(NO_ACCOUNTED_OBJECTS)]
    _stand_in: KVec<u8>,
}

impl Charge {
    /// Charges for `bytes`, unless the core has. May sleep.
    pub fn new(
        #[cfg_attr(not(NO_ACCOUNTED_OBJECTS), expect(unused))] bytes: usize,
    ) -> Result<Self> {
        Ok(Self {
            #[cfg(NO_ACCOUNTED_OBJECTS)]
            _stand_in: KVec::with_capacity(bytes, GFP_KERNEL_ACCOUNT)?,
        })
    }
}
