// SPDX-License-Identifier: GPL-2.0

//! Queue pairs.
//!
//! A QP has a send half and a receive half, each with one runner at a time. Whoever has work for a
//! half runs it there and then: a doorbell in the caller's context, a packet in softirq. Only what
//! exceeds a run's budget goes to the workqueue.
//!
//! # Lock order
//!
//! 1. [`Handle`]'s `control`.
//! 2. The send half.
//! 3. The receive half: the QP's own, or with a mere attempt, its peer's.
//! 4. One of `ends`, a work queue's, a CQ's, an upcall's or the address table's.

mod create;
mod half;
mod modify;
mod receive;
mod send;
mod verbs;

pub(crate) use self::{
    half::Arrival,
    verbs::Handle, //
};

use self::{
    half::Half,
    receive::Receiver,
    send::Sender, //
};
use crate::{
    abi,
    cq::Cq,
    device::{
        Device,
        Port, //
    },
    memory::{
        Keys,
        Owner,
        Pager,
        Pd, //
    },
    path::{
        Ends,
        Wire, //
    },
    queue::{
        Mode,
        Posted,
        RecvHeader,
        SendHeader, //
    },
    telemetry::Counter, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Full,
            Relaxed, //
        },
        barrier::smp_mb,
        Arc,
        SpinLock, //
    },
};
use rdma::{
    bh::{
        self,
        BhDisabled, //
    },
    deferred::{
        Handler,
        Timer,
        Work, //
    },
    qp::{
        Event,
        Events,
        State,
        Type, //
    },
    table::Table,
    wr::Completed, //
};

/// Runs a QP later. It finds the QP as a packet does, so it does nothing once that is unpublished.
#[derive(Clone)]
pub(crate) struct Runner {
    qps: Arc<Table<Qp>>,
    index: u32,
}

impl Handler for Runner {
    fn run(&self) {
        if let Some(qp) = self.qps.get(self.index) {
            bh::without(|bh| qp.run(bh));
        }
    }
}

/// What the data path uses of a QP.
#[pin_data]
pub(crate) struct Qp {
    #[pin]
    work: Work<Runner>,
    /// For posts of kernel users, who may have interrupts off.
    #[pin]
    bh_work: Work<Runner>,
    #[pin]
    timer: Timer<Runner>,
    #[pin]
    send_pager: Pager,
    #[pin]
    receive_pager: Pager,

    #[pin]
    send: Half<Sender>,
    #[pin]
    pub(crate) receive: Half<Receiver>,
    sq: Posted<SendHeader>,
    rq: Posted<RecvHeader>,
    /// A [`State`]. Changing it takes both halves, or either one to change it to ERR.
    state: Atomic<u32>,
    /// The connection's addresses, for those who find a half busy and so cannot ask it.
    #[pin]
    ends: SpinLock<Option<Ends>>,

    pub(crate) number: u32,
    pub(crate) kind: Type,
    pd: Pd,
    owner: Owner,
    signal_all: bool,
    send_cq: Arc<Cq>,
    recv_cq: Arc<Cq>,
    events: Events,
    pub(crate) device: Arc<Device>,
}

impl Qp {
    #[inline]
    fn state(&self) -> State {
        self.state.load(Relaxed).try_into().unwrap_or(State::Error)
    }

    /// Changes the state, and returns the one before.
    fn set_state(&self, state: State) -> u32 {
        let (sq, rq) = match state {
            State::Reset => (Mode::Closed, Mode::Closed),
            State::Init | State::Rtr => (Mode::Closed, Mode::Open),
            State::Error => (Mode::Flushing, Mode::Flushing),
            State::Rts | State::Sqd | State::Sqe => (Mode::Open, Mode::Open),
        };
        self.sq.set_mode(sq);
        self.rq.set_mode(rq);
        self.state.xchg(state as u32, Relaxed)
    }

    /// Moves the QP to ERR on behalf of a half's runner, and has both halves flushed.
    fn fail(&self, event: Option<Event>) {
        if self.state() != State::Error && self.set_state(State::Error) != State::Error as u32 {
            if let Some(event) = event {
                self.events.raise(event);
            }
            self.defer();
        }
    }

    #[inline]
    fn keys<'a>(&'a self, pager: &'a Pager, wire: &'a Wire) -> Keys<'a> {
        Keys::new(&self.device, self.pd, &self.owner, pager, &wire.port)
    }

    fn may_post(&self, header: &SendHeader) -> bool {
        self.kind == Type::Rc
            && header.verb.is_some()
            && (!header.is_write_imm() || self.device.qp_caps & abi::ROX_QP_CAP_WRITE_IMM != 0)
    }

    /// Adds what all of this QP's completions have to `cqe`, and publishes it.
    #[inline]
    fn complete(
        &self,
        cq: &Cq,
        wire: &Wire,
        cqe: abi::rox_cqe,
        token: Option<Completed>,
        solicited: bool,
    ) {
        let Port { number, .. } = wire.port;
        let cqe = abi::rox_cqe {
            qp_num: self.number,
            src_qp: wire.remote_qpn().unwrap_or(0),
            port_num: number,
            ..cqe
        };
        if cq.push(cqe, token, solicited).is_err() {
            wire.port.count(Counter::CqDropOverrun, 1);
            self.fail(Some(Event::Fatal));
        }
    }

    /// Has the workqueue run the QP.
    pub(crate) fn defer(&self) {
        self.work.schedule();
    }

    /// Does whatever either half has to do.
    fn run(&self, bh: &BhDisabled) {
        if self.state() == State::Error || self.receive.has_backlog() {
            self.run_receive(bh, None);
        }
        self.run_send(bh, None);
    }

    /// Does the work that others left while [`Half::lock`] kept them out.
    fn catch_up(&self, bh: &BhDisabled) {
        // Pairs with leaving a note: either they saw the half idle, or we see what they left.
        smp_mb(Full);
        self.run(bh);
    }

    /// Runs the send half, which takes acknowledgements.
    pub(crate) fn run_send(&self, bh: &BhDisabled, arrival: Option<Arrival<'_>>) {
        self.send.run(self, bh, arrival);
    }

    /// Runs the receive half, which takes requests.
    pub(crate) fn run_receive(&self, bh: &BhDisabled, arrival: Option<Arrival<'_>>) {
        self.receive.run(self, bh, arrival);
    }
}
