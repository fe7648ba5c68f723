// SPDX-License-Identifier: GPL-2.0

//! The workers that serve page faults.
//!
//! A process can keep its faults from ending, and so occupy all of a workqueue. Each user therefore
//! has one to itself.

use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        Arc,
        Mutex, //
    },
    task::Kuid,
};
use rdma::{
    deferred::DetachedQueue,
    privilege, //
};

/// Users after so many share the last queue. No cgroup pays for a worker, so they need a bound.
const QUEUES: usize = 64;

/// The workers of one queue.
const WORKERS: u16 = 256;

#[pin_data]
pub(crate) struct Workers {
    #[pin]
    queues: Mutex<KVec<(Kuid, Arc<DetachedQueue>)>>,
}

impl Workers {
    pub(crate) fn new() -> Result<Pin<KBox<Self>>> {
        let workers = pin_init!(Self {
            queues <- new_mutex!(KVec::new()),
        });
        KBox::pin_init(workers, GFP_KERNEL)
    }

    /// Returns the queue of the current task's user, which lasts as long as `self`. May sleep.
    pub(super) fn of_current_user(&self) -> Result<Arc<DetachedQueue>> {
        let user = privilege::current_user();
        let mut queues = self.queues.lock();
        let own = queues.iter().find(|(owner, _)| *owner == user);
        if let Some((_, queue)) = own.or(queues.get(QUEUES - 1)) {
            return Ok(queue.clone());
        }
        let queue = DetachedQueue::new::<crate::LocalModule>(c"rox_paging", WORKERS)?;
        let queue = Arc::new(queue, GFP_KERNEL)?;
        queues.push((user, queue.clone()), GFP_KERNEL)?;
        Ok(queue)
    }
}
