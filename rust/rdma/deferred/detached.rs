// SPDX-License-Identifier: GPL-2.0

//! Work that may never end, so that its owner must not wait for it.
//!
//! A page fault is such work: a process can back its memory with a file that it serves itself.

use super::Handler;
use crate::bindings;
use core::ptr::NonNull;
use kernel::{
    module::{
        this_module,
        ModuleMetadata, //
    },
    prelude::*,
    sync::{
        Arc,
        SetOnce, //
    },
    workqueue::{
        self,
        impl_has_work,
        new_work,
        Work,
        WorkItem, //
    },
};

/// A workqueue for [`Detached`] work, which may wait for memory reclaim.
///
/// A module must drop this before it exits. That waits only for runs that are returning.
///
/// # Invariants
///
/// `raw` owns a workqueue.
pub struct DetachedQueue {
    raw: NonNull<bindings::workqueue_struct>,
    module: &'static ThisModule,
}

// SAFETY: A workqueue belongs to no thread.
unsafe impl Send for DetachedQueue {}

// SAFETY: A workqueue does its own locking.
unsafe impl Sync for DetachedQueue {}

impl DetachedQueue {
    /// Creates one for the work of module `M`, of which so many can run at once. May sleep.
    pub fn new<M: ModuleMetadata>(name: &CStr, workers: u16) -> Result<Self> {
        // SAFETY: `name` is a C string, which the workqueue copies.
        let queue =
            unsafe { bindings::alloc_unbound_workqueue(name.as_char_ptr(), false, workers.into()) };
        // INVARIANT: It was just allocated.
        Ok(Self {
            raw: NonNull::new(queue).ok_or(ENOMEM)?,
            module: this_module::<M>(),
        })
    }
}

impl Drop for DetachedQueue {
    fn drop(&mut self) {
        // SAFETY: This owns the workqueue, and nobody else can add to it any more.
        unsafe { bindings::destroy_workqueue(self.raw.as_ptr()) };
    }
}

/// # Invariants
///
/// Each time that `work` is pending or running, it has a reference to `module`.
#[pin_data]
struct Job<H: Handler> {
    #[pin]
    work: Work<Self>,
    module: &'static ThisModule,
    #[pin]
    handler: H,
}

impl_has_work! {
    impl{H: Handler} HasWork<Self> for Job<H> { self.work }
}

impl<H: Handler> WorkItem for Job<H> {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        let module = this.module;
        this.handler.run();
        drop(this);
        // SAFETY: Gives up the reference of the type invariant. The module then stays until this
        // has returned, because it destroys the queue first.
        unsafe { bindings::module_put(module.as_ptr().cast()) };
    }
}

/// A handler that runs soon after it is scheduled, even if this has been dropped by then.
///
/// Until a run has ended, the module is in use and cannot be unloaded. If this has the last
/// reference to its queue, dropping it waits for the queue's work, so the module should keep one.
pub struct Detached<H: Handler> {
    job: Arc<Job<H>>,
    /// The first that it was scheduled on. It keeps to that, because runs on two could overlap.
    queue: SetOnce<Arc<DetachedQueue>>,
}

impl<H: Handler> Detached<H> {
    /// Makes one for module `M`, charged to the current task's cgroup.
    pub fn new<M: ModuleMetadata>(handler: impl PinInit<H>) -> Result<Self> {
        let job = pin_init!(Job {
            work <- new_work!("Detached::work"),
            module: this_module::<M>(),
            handler <- handler,
        });
        Ok(Self {
            job: Arc::pin_init(job, GFP_KERNEL_ACCOUNT)?,
            queue: SetOnce::new(),
        })
    }

    /// Has the handler begin a run after this call, from any context, unless the module is exiting.
    ///
    /// The first call chooses the queue, and must not overlap another. One of another module is
    /// ignored.
    pub fn schedule(&self, queue: &Arc<DetachedQueue>) {
        if self.queue.as_ref().is_none() && queue.module.as_ptr() == self.job.module.as_ptr() {
            self.queue.populate(queue.clone());
        }
        let Some(queue) = self.queue.as_ref() else {
            return;
        };
        let module = self.job.module.as_ptr().cast();
        // SAFETY: The module is the running one, or null if that is built in.
        if !unsafe { bindings::try_module_get(module) } {
            return;
        }
        // SAFETY: The workqueue lives as long as `queue`, by its invariant.
        let queue = unsafe { workqueue::Queue::from_raw(queue.raw.as_ptr().cast()) };
        // INVARIANT: The reference goes with the work, unless that has one already.
        if queue.enqueue(self.job.clone()).is_err() {
            // SAFETY: Gives up the reference that was just taken.
            unsafe { bindings::module_put(module) };
        }
    }

    /// Returns the handler.
    #[inline]
    pub fn handler(&self) -> &H {
        &self.job.handler
    }
}
