// SPDX-License-Identifier: GPL-2.0

//! Who owns an object, and whose objects a process may inspect.

use crate::bindings;
use core::{
    cell::OnceCell,
    marker::PhantomData,
    num::NonZero, //
};
use kernel::{
    bindings::{
        ns_capable_noaudit,
        CAP_NET_ADMIN, //
    },
    ffi::c_int,
    sync::rcu,
    task::Kuid, //
};
use support::task::Process;

/// Identifies a user context among those that exist. No object outlives its context.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ContextId(NonZero<usize>);

impl ContextId {
    pub(crate) fn of(context: *mut bindings::ib_ucontext) -> Self {
        Self(NonZero::new(context.addr()).unwrap_or(NonZero::<usize>::MAX))
    }
}

/// The process and the user that created an object, and the object's context.
pub struct Creator {
    process: Process,
    user: Kuid,
    context: ContextId,
}

impl Creator {
    pub(crate) fn current(context: *mut bindings::ib_ucontext) -> Self {
        Self {
            process: Process::current(),
            user: Kuid::current_euid(),
            context: ContextId::of(context),
        }
    }
}

/// The current task, during a system call on a device.
///
/// # Invariants
///
/// `device` is valid during `'a`.
pub struct Caller<'a> {
    device: *mut bindings::ib_device,
    identity: Creator,
    is_admin: OnceCell<bool>,
    _call: PhantomData<&'a ()>,
}

impl Caller<'_> {
    /// # Safety
    ///
    /// `context` must be that of the current system call, for as long as the result lives.
    pub(crate) unsafe fn new(context: *mut bindings::ib_ucontext) -> Self {
        // INVARIANT: A device outlives the calls on it.
        Self {
            // SAFETY: By the safety requirements `context` is valid.
            device: unsafe { (*context).device },
            identity: Creator::current(context),
            is_admin: OnceCell::new(),
            _call: PhantomData,
        }
    }

    /// Returns whether the caller has `CAP_NET_ADMIN`, or owns the object with this `creator`.
    ///
    /// The caller owns an object that its process created, or that is in the caller's context. It
    /// also owns one that its user created, in a process that its PID namespace can see.
    pub fn may_inspect(&self, creator: Option<&Creator>) -> bool {
        let us = &self.identity;
        let is_ours = |it: &Creator| {
            it.process.is_same_group(&us.process)
                || it.context == us.context
                || (it.user == us.user && it.process.is_visible())
        };
        creator.is_some_and(is_ours)
            || *self.is_admin.get_or_init(|| {
                // The device can change namespace meanwhile, and the old one can be freed.
                let _rcu = rcu::read_lock();
                // SAFETY: The device is valid by the type invariant, and RCU keeps its namespace.
                unsafe {
                    ns_capable_noaudit(
                        bindings::ib_device_user_ns(self.device),
                        CAP_NET_ADMIN as c_int,
                    )
                }
            })
    }
}
