// SPDX-License-Identifier: GPL-2.0

//! Processes, their users, and kernel threads.

pub mod kthread;

use crate::bindings;
use core::ptr::NonNull;
use kernel::{
    sync::rcu,
    task::{
        Kuid,
        Task, //
    }, //
};

/// Returns whether the current task has a fatal signal.
pub fn is_killed() -> bool {
    // SAFETY: Has no preconditions.
    unsafe { bindings::current_is_killed() }
}

/// Returns the user to whom the current task's resources are charged.
///
/// That is the effective user, unless the task is in a user namespace that a user other than root
/// created. Then it is the owner of the outermost such namespace.
pub fn current_user() -> Kuid {
    let mut user = Kuid::current_euid();
    // SAFETY: The task's credentials keep its user namespace, and each namespace keeps its parent.
    unsafe {
        let mut namespace = kernel::bindings::current_user_ns().cast();
        while let Some(parent) = NonNull::new(bindings::user_ns_parent(namespace)) {
            let val = bindings::user_ns_owner(namespace).val;
            if val != 0 {
                user = Kuid::from_raw(kernel::bindings::kuid_t { val });
            }
            namespace = parent.as_ptr();
        }
    }
    user
}

/// A process, until it exits or executes another program. It can be dropped in any context.
///
/// # Invariants
///
/// `pid` holds a reference.
pub struct Process {
    pid: *mut bindings::pid,
    mm: *const bindings::mm_struct,
}

// SAFETY: Any thread may use or drop a reference to a pid, and `mm` is only compared.
unsafe impl Send for Process {}

// SAFETY: Shared access only reads `pid` under RCU, and compares `mm`.
unsafe impl Sync for Process {}

/// Identifies a [`Process`] among those whose `mm_struct` has not been freed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProcessId(usize, usize);

impl Process {
    /// Returns the process of the current task.
    pub fn current() -> Self {
        // INVARIANT: `current_process_get` takes a reference.
        let task = Task::current_raw().cast();
        // SAFETY: The current task is valid.
        let (pid, mm) = unsafe { (bindings::current_process_get(), bindings::task_mm(task)) };
        Self { pid, mm }
    }

    /// Returns the process's id.
    pub fn id(&self) -> ProcessId {
        ProcessId(self.pid.addr(), self.mm.addr())
    }

    /// Returns whether any thread of the process still uses its original address space.
    pub fn is_alive(&self) -> bool {
        let _rcu = rcu::read_lock();
        // SAFETY: `pid` is valid by the type invariant, and RCU keeps the threads of its process.
        unsafe {
            let mut thread = bindings::pid_task(self.pid, bindings::PIDTYPE_TGID);
            while !thread.is_null() && !core::ptr::eq(bindings::task_mm(thread), self.mm) {
                thread = bindings::next_thread(thread);
            }
            !thread.is_null()
        }
    }

    /// Returns whether the process has a number in the current task's PID namespace.
    pub fn is_visible(&self) -> bool {
        // SAFETY: `pid` is valid by the type invariant.
        unsafe { bindings::pid_vnr(self.pid) != 0 }
    }

    /// Returns whether both are one thread group, even if that has executed another program since.
    pub fn is_same_group(&self, other: &Self) -> bool {
        self.pid == other.pid
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // SAFETY: Gives up the reference of the type invariant.
        unsafe { bindings::put_pid(self.pid) };
    }
}
