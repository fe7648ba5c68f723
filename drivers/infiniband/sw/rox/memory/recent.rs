// SPDX-License-Identifier: GPL-2.0

//! The pinned region that a run used first, and is likely to use again.

use super::{
    keys::Key,
    region::Region, //
};
use core::cell::OnceCell;
use rdma::table::Hold;

/// Saves a run from looking one key up for every request and packet.
///
/// Deregistration waits for it, so it must be [cleared](Self::clear) when the run ends.
#[derive(Default)]
pub(crate) struct Recent(OnceCell<Hold<'static, Key>>);

impl Recent {
    #[inline]
    pub(super) fn get(&self, key: u32) -> Option<&Region> {
        self.0.get()?.region(key)
    }

    /// Keeps `found` if there is room, and otherwise gives it back.
    #[inline]
    pub(super) fn keep<'a>(&self, found: Hold<'a, Key>) -> Result<(), Hold<'a, Key>> {
        self.0.set(found.detach())
    }

    #[inline]
    pub(crate) fn clear(&mut self) {
        self.0.take();
    }
}
