// SPDX-License-Identifier: GPL-2.0

//! A data race in Rust, in a module whose name makes it count as rox's.

use core::hint::black_box;
use kernel::{
    prelude::*,
    time::{
        Instant,
        Monotonic, //
    },
    workqueue, //
};

module! {
    type: Race,
    name: "rox_race",
    description: "A data race for testing the rox test bed",
    license: "GPL",
}

struct Race;

fn count_without_lock() {
    static mut COUNT: u64 = 0;

    let start = Instant::<Monotonic>::now();
    while start.elapsed().as_millis() < 1000 {
        // SAFETY: None. This is the race, and nothing uses its result.
        unsafe { *black_box(&raw mut COUNT) += 1 };
    }
}

impl kernel::Module for Race {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        // Nothing waits for this work, so the module must not be unloaded.
        workqueue::system_dfl().try_spawn(GFP_KERNEL, count_without_lock)?;
        count_without_lock();
        Ok(Self)
    }
}
