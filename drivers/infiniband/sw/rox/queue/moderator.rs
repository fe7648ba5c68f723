// SPDX-License-Identifier: GPL-2.0

//! CQ moderation: one completion event for several CQEs. The CQEs themselves are never late.

use kernel::{
    new_spinlock_irq,
    prelude::*,
    sync::{
        Arc,
        SpinLockIrq, //
    },
};
use rdma::cq::Notifier;
use support::{
    time::{
        self,
        Timer, //
    },
    workqueue::Handler, //
};

#[derive(Default)]
struct State {
    count: u16,
    period_us: u16,
    /// The CQEs that the CQ was armed for, and that have had no event.
    waiting: u16,
}

#[pin_data]
struct Pending {
    #[pin]
    state: SpinLockIrq<State>,
    notifier: Arc<Notifier>,
}

/// Raises the event that CQEs are waiting for, if any are.
struct PeriodEnd(Arc<Pending>);

impl Handler for PeriodEnd {
    fn run(&self) {
        let waiting = core::mem::take(&mut self.0.state.lock().waiting);
        if waiting != 0 {
            self.0.notifier.completed(true);
        }
    }
}

#[pin_data]
pub(super) struct Moderator {
    #[pin]
    timer: Timer<PeriodEnd>,
    pending: Arc<Pending>,
}

impl Moderator {
    pub(super) fn new(notifier: Arc<Notifier>) -> Result<Pin<KBox<Self>>> {
        let pending = pin_init!(Pending {
            state <- new_spinlock_irq!(State::default()),
            notifier,
        });
        let pending = Arc::pin_init(pending, GFP_KERNEL_ACCOUNT)?;
        let moderator = pin_init!(Self {
            timer <- Timer::new(PeriodEnd(pending.clone())),
            pending,
        });
        KBox::pin_init(moderator, GFP_KERNEL_ACCOUNT)
    }

    /// A period that has begun keeps its length.
    pub(super) fn configure(&self, count: u16, period_us: u16) {
        let mut state = self.pending.state.lock();
        (state.count, state.period_us) = (count, period_us);
    }

    /// Does what [`Notifier::completed`] does, but perhaps later.
    #[inline(never)]
    pub(super) fn completed(&self, solicited: bool) {
        let notifier = &self.pending.notifier;
        if !notifier.is_armed_for(solicited) {
            return;
        }
        let mut state = self.pending.state.lock();
        state.waiting = state.waiting.saturating_add(1);
        // A count of zero sets no limit, and a period of zero turns moderation off.
        if state.period_us == 0 || (1..=state.waiting).contains(&state.count) {
            state.waiting = 0;
            drop(state);
            notifier.completed(true);
        } else if state.waiting == 1 {
            let period_ns = u64::from(state.period_us).saturating_mul(1000);
            (self.timer).start(time::monotonic_ns().saturating_add(period_ns));
        }
    }
}
