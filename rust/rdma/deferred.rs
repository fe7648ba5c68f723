// SPDX-License-Identifier: GPL-2.0

//! Calls that happen later: work items and timers that their owner cancels by dropping them.
//!
//! Those in `kernel` keep their owner alive while pending and cannot be cancelled, so nothing could
//! wait for them before an object, or the module, goes away. Dropping any type here may sleep.

mod thread;

pub use self::thread::{
    Killer,
    Thread,
    Threads, //
};

use crate::bindings;
use core::ptr::NonNull;
use kernel::{
    bindings::{
        hrtimer,
        hrtimer_mode_HRTIMER_MODE_ABS_SOFT as ABS_SOFT,
        hrtimer_restart, //
    },
    prelude::*,
    sync::Arc,
    types::Opaque, //
};

/// What is called.
pub trait Handler: Send + Sync + 'static {
    /// Does the deferred job. Calls from one work item or timer never overlap.
    fn run(&self);
}

/// A workqueue that runs on any CPU, and makes progress during memory reclaim.
///
/// # Invariants
///
/// `raw` owns a workqueue.
pub struct Queue {
    raw: NonNull<bindings::workqueue_struct>,
}

// SAFETY: A workqueue belongs to no thread.
unsafe impl Send for Queue {}

// SAFETY: A workqueue does its own locking.
unsafe impl Sync for Queue {}

impl Queue {
    /// Creates one. May sleep.
    pub fn new(name: &CStr) -> Result<Arc<Self>> {
        // SAFETY: `name` is a C string, which the workqueue copies.
        let queue = unsafe { bindings::alloc_unbound_workqueue(name.as_char_ptr()) };
        let raw = NonNull::new(queue).ok_or(ENOMEM)?;
        // INVARIANT: It was just allocated.
        Ok(Arc::new(Self { raw }, GFP_KERNEL)?)
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: This owns the workqueue, and each work item keeps it alive until disabled.
        unsafe { bindings::destroy_workqueue(self.raw.as_ptr()) };
    }
}

/// A handler that runs soon after it is scheduled.
///
/// # Invariants
///
/// `work` is initialised, calls `Self::call`, and is disabled before `handler` is dropped.
#[repr(C)]
#[pin_data(PinnedDrop)]
pub struct Work<H: Handler> {
    #[pin]
    work: Opaque<bindings::work_struct>,
    /// `None` stands for the system's queue of bottom halves.
    queue: Option<Arc<Queue>>,
    #[pin]
    handler: H,
}

// SAFETY: A work item belongs to no thread, and `H` is `Send`.
unsafe impl<H: Handler> Send for Work<H> {}

// SAFETY: The workqueue code does its own locking, and `H` is `Sync`.
unsafe impl<H: Handler> Sync for Work<H> {}

impl<H: Handler> Work<H> {
    /// Makes one that runs in a thread of `queue`.
    pub fn on(queue: Arc<Queue>, handler: impl PinInit<H>) -> impl PinInit<Self> {
        pin_init!(Self {
            // SAFETY: `slot` is valid for writes, and pinned.
            work <- Opaque::ffi_init(|slot| unsafe {
                bindings::init_work(slot, Some(Self::call))
            }),
            queue: Some(queue),
            handler <- handler,
        })
    }

    /// Makes one that runs in softirq context, on the CPU that schedules it.
    pub fn in_bh(handler: impl PinInit<H>) -> impl PinInit<Self> {
        pin_init!(Self {
            // SAFETY: `slot` is valid for writes, and pinned.
            work <- Opaque::ffi_init(|slot| unsafe {
                bindings::init_bh_work(slot, Some(Self::call))
            }),
            queue: None,
            handler <- handler,
        })
    }

    /// Has the handler begin a run after this call, from any context.
    #[inline]
    pub fn schedule(&self) {
        let queue = match &self.queue {
            Some(queue) => queue.raw.as_ptr(),
            // SAFETY: It is set once, before any module or driver starts.
            None => unsafe { bindings::system_bh_wq },
        };
        // SAFETY: The queue is alive, and `work` is initialised by the type invariant.
        unsafe { bindings::queue_work(queue, self.work.get()) };
    }

    /// Waits for a run that has begun, and prevents all later ones. May sleep.
    pub fn disable(&self) {
        // SAFETY: `work` is initialised by the type invariant.
        unsafe { bindings::disable_work_sync(self.work.get()) };
    }

    /// Returns the handler.
    #[inline]
    pub fn handler(&self) -> &H {
        &self.handler
    }

    /// # Safety
    ///
    /// `work` must be the first field of a `Self`.
    unsafe extern "C" fn call(work: *mut bindings::work_struct) {
        // SAFETY: By the type invariant the handler outlives every call.
        unsafe { &(*work.cast::<Self>()).handler }.run();
    }
}

#[pinned_drop]
impl<H: Handler> PinnedDrop for Work<H> {
    fn drop(self: Pin<&mut Self>) {
        self.disable();
    }
}

/// A handler that runs in softirq context at a time of `CLOCK_MONOTONIC`.
///
/// # Invariants
///
/// `timer` is initialised, calls `Self::call`, and is cancelled before `handler` is dropped.
#[repr(C)]
#[pin_data(PinnedDrop)]
pub struct Timer<H: Handler> {
    #[pin]
    timer: Opaque<hrtimer>,
    handler: H,
}

// SAFETY: A timer belongs to no thread, and `H` is `Send`.
unsafe impl<H: Handler> Send for Timer<H> {}

// SAFETY: The timer code does its own locking, and `H` is `Sync`.
unsafe impl<H: Handler> Sync for Timer<H> {}

impl<H: Handler> Timer<H> {
    /// Makes one that is not yet started.
    pub fn new(handler: H) -> impl PinInit<Self> {
        const CLOCK: i32 = kernel::bindings::CLOCK_MONOTONIC as i32;
        pin_init!(Self {
            // SAFETY: `slot` is valid for writes, and pinned.
            timer <- Opaque::ffi_init(|slot| unsafe {
                kernel::bindings::hrtimer_setup(slot, Some(Self::call), CLOCK, ABS_SOFT)
            }),
            handler,
        })
    }

    /// Has the handler run at `deadline_ns`, in place of any time set before.
    pub fn start(&self, deadline_ns: u64) {
        let deadline = i64::try_from(deadline_ns).unwrap_or(i64::MAX);
        // SAFETY: `timer` is initialised by the type invariant, with this mode.
        unsafe {
            kernel::bindings::hrtimer_start_range_ns(self.timer.get(), deadline, 0, ABS_SOFT)
        };
    }

    /// # Safety
    ///
    /// `timer` must be the first field of a `Self`.
    unsafe extern "C" fn call(timer: *mut hrtimer) -> hrtimer_restart {
        // SAFETY: By the type invariant the handler outlives every call.
        unsafe { &(*timer.cast::<Self>()).handler }.run();
        hrtimer_restart::HRTIMER_NORESTART
    }
}

#[pinned_drop]
impl<H: Handler> PinnedDrop for Timer<H> {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: `timer` is initialised, and nobody has a reference to start it again with.
        unsafe { kernel::bindings::hrtimer_cancel(self.timer.get()) };
    }
}
