// SPDX-License-Identifier: GPL-2.0

//! Queue pairs.
//!
//! A QP has two halves. The send half runs the requester, and the receive half the responder. Each
//! runs on one CPU at a time, in the context that has work for it: a doorbell in the caller's, a
//! packet in softirq. Only what exceeds a run's budget is deferred.
//!
//! # Lock order
//!
//! 1. The mutex around [`Control`].
//! 2. The send half.
//! 3. The receive half: the QP's own, or its peer's, which is only ever tried.
//! 4. One of: `sources`, a work queue's, a CQ's, an upcall's, the GID table's, the injector's or
//!    the delay line's.
//! 5. The histogram's.
//!
//! A strict QP's own lock is taken under a half's, and nothing is taken under it.

mod comp_cntr;
mod create;
mod demux;
mod device;
mod half;
mod inject;
mod latency;
mod local;
mod modify;
mod packets;
mod post;
mod requester;
mod responder;
mod store;
mod strict;

pub(crate) use self::{
    comp_cntr::CompCntr,
    create::{
        create_qp,
        round_capacity,
        QpInit, //
    },
    demux::Demux,
    device::Device,
    inject::{
        rule::{
            ActiveRule,
            Effect,
            Lifetime,
            Opcode,
            Rule,
            Site,
            WHOLE, //
        },
        RuleSet, //
    },
    latency::{
        bucket_limit_ns,
        Histogram,
        HistogramReader, //
    },
    modify::Control, //
};

use self::{
    comp_cntr::CompCntrs,
    half::Half,
    inject::QpFaults,
    latency::Latency,
    requester::SendHalf,
    responder::RecvHalf,
    strict::Strict, //
};
use crate::{
    base::{
        abi,
        trace,
        BoundSet,
        Counter,
        HalfStats,
        Port,
        QpCounters,
        Role,
        Waker, //
    },
    mr::{
        KeyScope,
        MrCache,
        MrWaiter,
        Pd,
        QpId, //
    },
    net::{
        AddressPair,
        Endpoint,
        RxBatch, //
    },
    queue::{
        Cq,
        CqeInfo,
        KernelCqe,
        PostMode,
        RecvHeader,
        SendHeader,
        WorkQueue, //
    },
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            Full,
            Relaxed,
            Release, //
        },
        barrier::{
            smp_mb,
            Read, //
        },
        Arc,
        SpinLock, //
    },
};
use rdma::{
    privilege::Creator,
    qp::{
        Event,
        Events,
        State,
        Type, //
    },
};
use roce::{
    Pkey,
    Service, //
};
use support::{
    sync::bh::{
        self,
        BhDisabled, //
    },
    workqueue::Work, //
};

/// How soon to look again at a full qdisc, or at a page that a peer on this device waits for.
const PACE_NS: u64 = 200_000;

/// Returns whether a QP in `state` takes packets.
#[inline]
fn can_receive(state: State) -> bool {
    matches!(state, State::Rtr | State::Rts | State::Sqd | State::Sqe)
}

/// The addresses from which a QP accepts packets.
#[derive(Clone, Copy)]
enum Sources {
    None,
    Peer(AddressPair),
    Any,
}

/// A queue pair, as the data path uses it.
#[pin_data]
pub(crate) struct Qp {
    /// Runs the QP on the workqueue.
    #[pin]
    work: Work<Waker>,
    /// Runs it in a bottom half on this CPU: for kernel users, who may post with interrupts off,
    /// and to keep packets in order.
    #[pin]
    bh_work: Work<Waker>,
    #[pin]
    send: Half<SendHalf>,
    #[pin]
    recv: Half<RecvHalf>,
    sq: WorkQueue<SendHeader>,
    rq: WorkQueue<RecvHeader>,

    /// A [`State`]. Changing it takes both halves' locks, or either one's to record a failure.
    state: Atomic<u32>,
    /// How many CPUs are moving the QP to ERR, and have yet to add the CQE for the cause.
    failing: Atomic<u32>,
    /// A copy of the peer's address, so that it can be checked while another CPU holds a half.
    #[pin]
    sources: SpinLock<Sources>,
    /// A copy of the port's number, for the same reason.
    port_number: Atomic<u32>,
    /// The send half has received a CNP, and the responder has yet to slow down for it.
    cnp_pending: Atomic<bool>,

    pub(crate) number: u32,
    /// Its index in the QP table. That is its number, unless it is a GSI QP.
    pub(crate) index: u32,
    pub(crate) kind: Type,
    id: QpId,
    pd: Pd,
    signal_all: bool,
    pub(crate) send_cq: Arc<Cq>,
    pub(crate) recv_cq: Arc<Cq>,
    events: Events,
    pub(crate) counters: Arc<QpCounters>,
    /// The process that created it, unless a kernel user did.
    pub(crate) creator: Option<Creator>,

    // Each optional feature has one field, and allocates the rest when it is first used.
    pub(crate) comp_cntrs: CompCntrs,
    latency: Latency,
    #[pin]
    faults: QpFaults,
    strict: Option<Pin<KBox<Strict>>>,

    pub(crate) device: Arc<Device>,
}

impl Qp {
    #[inline]
    pub(crate) fn state(&self) -> State {
        self.state.load(Relaxed).try_into().unwrap_or(State::Error)
    }

    #[inline]
    fn service(&self) -> Service {
        match self.kind {
            Type::Rc => Service::Rc,
            Type::Uc => Service::Uc,
            Type::Ud | Type::Gsi => Service::Ud,
        }
    }

    /// Returns the QP's port, without needing either half's lock.
    fn port(&self) -> Option<&Port> {
        self.device.ports().get(self.port_number.load(Relaxed))
    }

    /// Changes the state, and returns the one before.
    fn set_state(&self, state: State) -> u32 {
        let (sq, rq) = match state {
            State::Reset => (PostMode::Closed, PostMode::Closed),
            State::Init | State::Rtr => (PostMode::Closed, PostMode::Open),
            State::Error => (PostMode::Flushing, PostMode::Flushing),
            State::Rts | State::Sqd => (PostMode::Open, PostMode::Open),
            State::Sqe => (PostMode::Flushing, PostMode::Open),
        };
        self.sq.set_mode(sq);
        self.rq.set_mode(rq);
        self.state.xchg(state as u32, Relaxed)
    }

    /// Moves the QP to ERR, and has both halves flushed. The caller holds one half's lock.
    fn fail(&self, event: Option<Event>) {
        self.fail_with(event, || {});
    }

    /// Does what [`Self::fail`] does, and lets `complete_failed_wqe` add a CQE before any is
    /// flushed.
    fn fail_with(&self, event: Option<Event>, complete_failed_wqe: impl FnOnce()) {
        if self.state() == State::Error {
            return;
        }
        self.failing.fetch_add(1, Full);
        let is_first = self.set_state(State::Error) != State::Error as u32;
        if let Some(event) = event.filter(|_| is_first) {
            self.events.raise(event);
        }
        complete_failed_wqe();
        self.failing.fetch_sub(1, Release);
        self.defer();
    }

    /// Returns whether a half that has seen ERR may flush. If not, the QP will be run again.
    fn may_flush(&self) -> bool {
        // Pairs with `fail_with`: a CPU that has seen ERR also sees the count.
        smp_mb(Read);
        self.failing.load(Acquire) == 0
    }

    /// Records that the requester has failed. A UC or UD QP moves to SQE, and goes on receiving.
    fn fail_sending(&self, complete_failed_wqe: impl FnOnce()) {
        if self.kind == Type::Rc {
            return self.fail_with(None, complete_failed_wqe);
        }
        let state = self.state();
        if matches!(state, State::Rts | State::Sqd) {
            self.sq.set_mode(PostMode::Flushing);
            // If the receive half has failed meanwhile, ERR stands.
            let _ = (self.state).cmpxchg(state as u32, State::Sqe as u32, Relaxed);
        }
    }

    /// Returns the keys of the QP's PD, for the half that has `waiter`, `cache` and `stats`.
    #[inline]
    fn keys<'a>(
        &'a self,
        waiter: &'a MrWaiter,
        cache: &'a MrCache,
        stats: &'a HalfStats,
    ) -> KeyScope<'a> {
        KeyScope {
            table: &self.device.keys,
            pd: self.pd,
            qp: &self.id,
            waiter,
            cache,
            stats,
        }
    }

    /// Fills in the QP's number and port, and adds `cqe` to `cq`. An overrun fails the QP.
    #[inline]
    fn complete(
        &self,
        cq: &Cq,
        stats: &HalfStats,
        cqe: abi::rox_cqe,
        kernel: Option<KernelCqe>,
        info: CqeInfo,
    ) {
        let cqe = abi::rox_cqe {
            qp_num: self.number,
            port_num: stats.port.number,
            ..cqe
        };
        trace::complete(stats, &cqe);
        if inject::denies(self, Site::Completion, stats, None) {
            cq.overrun();
        }
        if cq.push(cqe, kernel, info).is_err() {
            stats.count(Counter::CqDropOverrun, 1);
            self.fail(Some(Event::Fatal));
        }
    }

    /// Checks the source of packets without either half's lock. An error names the drop's counter.
    fn check_source(&self, addresses: AddressPair) -> Result<(), Counter> {
        match *self.sources.lock() {
            Sources::None => Err(Counter::RxDropQpState),
            Sources::Peer(expected) if expected != addresses => Err(Counter::RxDropAddress),
            _ => Ok(()),
        }
    }

    /// Returns whether a half of a connected QP accepts `packets`, and counts them if not.
    #[inline]
    fn admit(
        &self,
        endpoint: &Endpoint,
        is_ready: bool,
        (addresses, pkey): (AddressPair, Pkey),
        packets: u32,
    ) -> bool {
        let checked = match is_ready {
            true => endpoint.check_source(addresses, pkey),
            false => Err(Counter::RxDropQpState),
        };
        (checked.inspect_err(|reason| self.count_drop(addresses, *reason, packets))).is_ok()
    }

    /// Counts dropped packets for the QP, and for the port that has their destination address.
    #[cold]
    fn count_drop(&self, addresses: AddressPair, reason: Counter, packets: u32) {
        self.counters.add(reason, packets);
        (self.device.network.gids).count_drop(addresses, self.number, reason, packets);
    }

    /// Counts dropped packets for the QP and for `port`.
    #[cold]
    fn count_drop_at(&self, port: &Port, reason: Counter, packets: u32) {
        self.counters.add(reason, packets);
        port.count_drop(self.number, reason, packets);
    }

    /// Has the QP count in `set`, or with `None` in its port's set.
    pub(crate) fn count_in(&self, set: Option<&Arc<BoundSet>>) {
        bh::disabled(|bh| {
            (self.send).with(self, bh, |half| half.endpoint.stats.bound = set.cloned());
            (self.recv).with(self, bh, |half| half.endpoint.stats.bound = set.cloned());
        });
    }

    /// Has the workqueue run the QP.
    fn defer(&self) {
        self.work.schedule();
    }

    /// Does whatever either half has to do.
    fn run(&self, bh: &BhDisabled) {
        self.recv.run(self, bh);
        self.send.run(self, bh);
    }

    /// Does the work that other CPUs left pending while [`Half::lock`] kept them out.
    fn run_pending(&self, bh: &BhDisabled) {
        // Pairs with setting `pending`: either they saw the half idle, or this sees their work.
        smp_mb(Full);
        self.run(bh);
    }

    /// Gives the half with `role` the packets that `batch` has next for it.
    fn receive(&self, bh: &BhDisabled, role: Role, batch: &mut RxBatch<'_>) {
        match role {
            Role::Requester => self.send.receive(self, bh, batch),
            Role::Responder => self.recv.receive(self, bh, batch),
        }
    }

    /// Drops the packets that wait for either half, because the QP is being destroyed.
    pub(crate) fn discard_packets(&self) {
        self.send.discard(self);
        self.recv.discard(self);
    }
}
