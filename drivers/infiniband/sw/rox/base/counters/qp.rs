// SPDX-License-Identifier: GPL-2.0

//! A QP's counters. Each event is counted for the QP, and also for its port or its bound set.

use super::{
    bound::BoundSet,
    is_per_qp,
    Counter,
    COUNTERS, //
};
use crate::base::{
    abi,
    port::Port,
    trace, //
};
use core::cell::Cell;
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
use roce::requester::CongestionStats;

/// One of the two halves of a QP.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// The send half, which sends requests and datagrams, and receives ACKs, responses and CNPs.
    Requester,
    /// The receive half, which receives requests and datagrams, and sends ACKs and responses.
    Responder,
}

/// The first counters of the list, which most packets add to.
///
/// Each half has its own copy, which it updates without atomic operations.
#[repr(align(64))]
struct HotCounters([Atomic<u64>; HOT]);

const HOT: usize = 8;

/// A QP's own counters.
pub(crate) struct QpCounters {
    requester: HotCounters,
    responder: HotCounters,
    shared: [Atomic<u64>; COUNTERS],
    window_bytes: Atomic<u64>,
    round_trip_ns: Atomic<u64>,
}

impl QpCounters {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let zero = |_| Atomic::new(0);
        let counters = Self {
            requester: HotCounters(core::array::from_fn(zero)),
            responder: HotCounters(core::array::from_fn(zero)),
            shared: core::array::from_fn(zero),
            window_bytes: Atomic::new(0),
            round_trip_ns: Atomic::new(0),
        };
        Ok(Arc::new(counters, GFP_KERNEL_ACCOUNT)?)
    }

    /// Adds to a counter, in any context.
    #[inline]
    pub(crate) fn add(&self, counter: Counter, amount: u32) {
        if let Some(value) = self.shared.get(counter as usize) {
            value.add(u64::from(amount), Relaxed);
        }
    }

    #[inline]
    pub(crate) fn set_gauges(&self, gauges: CongestionStats) {
        self.window_bytes.store(gauges.window_bytes, Relaxed);
        self.round_trip_ns.store(gauges.round_trip_ns, Relaxed);
    }

    /// Reads the counter or the gauge with this number.
    pub(crate) fn read(&self, counter: usize) -> Option<u64> {
        match counter as u32 {
            abi::ROX_GAUGE_WINDOW_BYTES => return Some(self.window_bytes.load(Relaxed)),
            abi::ROX_GAUGE_ROUND_TRIP_NS => return Some(self.round_trip_ns.load(Relaxed)),
            _ => {}
        }
        let parts = [&self.requester.0[..], &self.responder.0, &self.shared];
        let values = parts.into_iter().filter_map(|part| part.get(counter));
        is_per_qp(counter).then(|| values.map(|it| it.load(Relaxed)).fold(0, u64::wrapping_add))
    }
}

/// The counters that one half of a QP adds to. The half must be locked to use them.
pub(crate) struct HalfStats {
    pub(crate) port: Port,
    pub(crate) qpn: u32,
    pub(crate) bound: Option<Arc<BoundSet>>,
    own: Arc<QpCounters>,
    /// The values of the half's [`HotCounters`], since loading an atomic takes a call.
    hot: KBox<[Cell<u64>; HOT]>,
    pub(crate) role: Role,
}

impl HalfStats {
    pub(crate) fn new(port: &Port, qpn: u32, own: &Arc<QpCounters>, role: Role) -> Result<Self> {
        Ok(Self {
            port: port.clone(),
            qpn,
            bound: None,
            own: own.clone(),
            hot: KBox::new(Default::default(), GFP_KERNEL_ACCOUNT)?,
            role,
        })
    }

    /// Adds to a counter, and traces the event if it is a drop.
    #[inline(always)]
    pub(crate) fn count(&self, counter: Counter, amount: u32) {
        self.count_untraced(counter, amount);
        if counter.is_drop() {
            trace::drop(&self.port, self.qpn, counter, amount);
        }
    }

    #[inline(always)]
    pub(crate) fn count_untraced(&self, counter: Counter, amount: u32) {
        let hot = match self.role {
            Role::Requester => &self.own.requester,
            Role::Responder => &self.own.responder,
        };
        match (self.hot.get(counter as usize)).zip(hot.0.get(counter as usize)) {
            Some((value, published)) => {
                value.set(value.get().wrapping_add(amount.into()));
                published.store(value.get(), Relaxed);
            }
            None => self.own.add(counter, amount),
        }
        match &self.bound {
            None => self.port.count(counter, amount),
            Some(bound) => bound.add(&self.port, counter, amount),
        }
    }
}
