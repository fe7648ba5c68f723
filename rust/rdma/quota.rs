// SPDX-License-Identifier: GPL-2.0

//! Bounds that many users share. They can be used in any context.

use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc, //
    },
};

/// A bound on a number of objects or bytes.
pub struct Quota {
    used: Atomic<usize>,
    limit: usize,
}

impl Quota {
    /// Makes one, of which nothing is used. May sleep.
    pub fn new(limit: usize) -> Result<Arc<Self>> {
        let used = Atomic::new(0);
        Ok(Arc::new(Self { used, limit }, GFP_KERNEL)?)
    }

    /// Uses `amount` in any case, and returns whether that was within the bound.
    pub(crate) fn charge(&self, amount: usize) -> bool {
        self.used.fetch_add(amount, Relaxed) + amount <= self.limit
    }

    pub(crate) fn refund(&self, amount: usize) {
        self.used.fetch_sub(amount, Relaxed);
    }
}

/// One unit of a quota, until this is dropped.
pub struct Ticket(Arc<Quota>);

impl Ticket {
    /// Fails with `ENOMEM` if the quota is used up.
    pub fn take(quota: &Arc<Quota>) -> Result<Self> {
        if !quota.charge(1) {
            quota.refund(1);
            return Err(ENOMEM);
        }
        Ok(Self(quota.clone()))
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.0.refund(1);
    }
}
