// SPDX-License-Identifier: GPL-2.0

//! Calls from a driver to the handlers that the user of a CQ, a QP or an SRQ installed.
//!
//! A kernel user's handlers may call verbs, so they run later, from a bottom half. A process's
//! handlers only queue an event, so they run at once. Either way they never overlap for one object.

use crate::{
    bindings,
    deferred::{
        Handler,
        Work, //
    },
};
use kernel::{
    new_spinlock_irq,
    prelude::*,
    sync::SpinLockIrq, //
};

/// The object whose handlers are called.
#[derive(Clone, Copy)]
pub(crate) enum Target {
    Cq(*mut bindings::ib_cq),
    Qp(*mut bindings::ib_qp),
    Srq(*mut bindings::ib_srq),
}

// SAFETY: The core's objects belong to no thread.
unsafe impl Send for Target {}

/// In a set of calls, the one to the completion handler. Bit *n* is `ib_event_type` *n*.
const COMPLETION: u64 = 1 << 63;

impl Target {
    /// # Safety
    ///
    /// The object must be live, and no other call for it in progress.
    unsafe fn call(self, calls: u64) {
        if let (Self::Cq(cq), true) = (self, calls & COMPLETION != 0) {
            // SAFETY: The CQ is live. Its handler is read now, as the core sets it after creation.
            unsafe {
                if let Some(handler) = (*cq).comp_handler {
                    handler(cq, (*cq).cq_context);
                }
            }
        }

        let mut events = calls & !COMPLETION;
        while events != 0 {
            let mut event = bindings::ib_event {
                event: events.trailing_zeros(),
                ..Default::default()
            };
            events &= events - 1;
            // SAFETY: The object is live, and these fields do not change.
            let (handler, context) = unsafe {
                match self {
                    Self::Cq(cq) => {
                        (event.device, event.element.cq) = ((*cq).device, cq);
                        ((*cq).event_handler, (*cq).cq_context)
                    }
                    Self::Qp(qp) => {
                        (event.device, event.element.qp) = ((*qp).device, qp);
                        ((*qp).event_handler, (*qp).qp_context)
                    }
                    Self::Srq(srq) => {
                        (event.device, event.element.srq) = ((*srq).device, srq);
                        ((*srq).event_handler, (*srq).srq_context)
                    }
                }
            };
            if let Some(handler) = handler {
                // SAFETY: The event names the live object that this handler belongs to.
                unsafe { handler(&mut event, context) };
            }
        }
    }
}

struct State {
    target: Option<Target>,
    pending: u64,
}

#[pin_data]
struct Delivery {
    #[pin]
    state: SpinLockIrq<State>,
}

impl Handler for Delivery {
    fn run(&self) {
        let (target, calls) = {
            let mut state = self.state.lock();
            (state.target, core::mem::take(&mut state.pending))
        };
        if let Some(target) = target {
            // SAFETY: `Upcall::close` waits for this work, which alone calls a kernel's handlers.
            unsafe { target.call(calls) };
        }
    }
}

/// The way to one object's handlers. Dropping it may sleep.
///
/// # Invariants
///
/// The target, while there is one, is live.
#[pin_data]
pub(crate) struct Upcall {
    #[pin]
    work: Work<Delivery>,
    user: bool,
}

impl Upcall {
    /// Makes one that leads nowhere yet.
    pub(crate) fn new(user: bool) -> impl PinInit<Self> {
        pin_init!(Self {
            work <- Work::in_bh(pin_init!(Delivery {
                state <- new_spinlock_irq!(State {
                    target: None,
                    pending: 0,
                }),
            })),
            user,
        })
    }

    /// Lets calls through.
    ///
    /// # Safety
    ///
    /// `target` must stay live until [`Self::close`] has returned.
    pub(crate) unsafe fn open(&self, target: Target) {
        // INVARIANT: By the safety requirements.
        self.work.handler().state.lock().target = Some(target);
    }

    /// Waits for a call in progress, and stops all later ones. May sleep.
    pub(crate) fn close(&self) {
        self.work.handler().state.lock().target = None;
        self.work.disable();
    }

    pub(crate) fn completion(&self) {
        self.raise(COMPLETION);
    }

    pub(crate) fn event(&self, event: bindings::ib_event_type) {
        self.raise(1 << event);
    }

    fn raise(&self, calls: u64) {
        let mut state = self.work.handler().state.lock();
        match state.target {
            // SAFETY: The lock keeps the target live, and other calls out.
            Some(target) if self.user => unsafe { target.call(calls) },
            Some(_) => {
                state.pending |= calls;
                self.work.schedule();
            }
            None => {}
        }
    }
}
