// SPDX-License-Identifier: GPL-2.0

//! A QP's attributes, and the transitions between its states.

use super::{
    receive::Receiver,
    send::{
        Sender,
        PSN_WINDOW, //
    },
    Qp, //
};
use crate::{
    device::Port,
    limits,
    memory::QP_ACCESS,
    path::Connection, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use rdma::{
    bh,
    mr::Access,
    qp::{
        Attributes,
        Changes,
        State,
        Type, //
    },
};
use roce::{
    requester,
    responder,
    AckTimeout,
    Mtu,
    Psn,
    Requester,
    Responder,
    RnrTimer, //
};

/// The largest `retry_cnt` and `rnr_retry`.
const MAX_RETRIES: u8 = 7;

/// What only `modify_qp` and `query_qp` use.
pub(super) struct Control {
    /// Its state is not kept up to date.
    attributes: Attributes,
    /// The halves have it too, but closing it may sleep, so this reference goes last.
    connection: Option<Arc<Connection>>,
}

/// Attributes that have been checked, in the form that the halves need.
struct Plan<'a> {
    port: &'a Port,
    /// An RC QP has these from RTR on.
    transport: Option<(requester::Config, responder::Config)>,
}

impl<'a> Plan<'a> {
    fn new(qp: &'a Qp, new: &Attributes) -> Result<Self> {
        if matches!(new.state, State::Sqd | State::Sqe) || !QP_ACCESS.contains(new.access) {
            return Err(EOPNOTSUPP);
        }
        if new.pkey_index != 0
            || new.retry_count.max(new.rnr_retry) > MAX_RETRIES
            || new.max_rd_atomic.max(new.max_dest_rd_atomic) > limits::RD_ATOMICS
        {
            return Err(EINVAL);
        }
        let min_rnr_timer = RnrTimer::new(new.min_rnr_timer).ok_or(EINVAL)?;
        let remote_write = new.access.contains(Access::REMOTE_WRITE);

        let mut transport = None;
        if qp.kind == Type::Rc && matches!(new.state, State::Rtr | State::Rts) {
            let mtu = Mtu::from_code(new.path_mtu).ok_or(EINVAL)?;
            let requester = requester::Config {
                service: roce::Service::Rc,
                psn: Psn::new(new.sq_psn),
                mtu,
                timeout: AckTimeout::new(new.timeout).ok_or(EINVAL)?,
                retry_count: new.retry_count,
                rnr_retry: new.rnr_retry,
                max_rd_atomic: 0,
                window: PSN_WINDOW,
            };
            let responder = responder::Config {
                service: roce::Service::Rc,
                psn: Psn::new(new.rq_psn),
                mtu,
                min_rnr_timer,
                rights: responder::Rights {
                    write: remote_write,
                    ..Default::default()
                },
            };
            transport = Some((requester, responder));
        }
        Ok(Self {
            port: qp.device.port(new.port).ok_or(EINVAL)?,
            transport,
        })
    }

    fn carry_out(&self, qp: &Qp, state: State, sender: &mut Sender, receiver: &mut Receiver) {
        // First, so that no post comes in behind a reset.
        qp.set_state(state);
        if state == State::Reset {
            sender.window.discard(&qp.sq);
            sender.requester = Requester::new(sender.window.oldest());
            receiver.window.discard(&qp.rq);
            receiver.responder = Responder::new(KVec::new());
            qp.send_pager.reset();
            qp.receive_pager.reset();
        }
        if let Some((requester, responder)) = self.transport {
            receiver.responder.configure(responder);
            if state == State::Rts {
                sender.requester.start(requester);
            }
        }
    }
}

impl Control {
    pub(super) fn new(port: u32) -> Self {
        Self {
            attributes: Attributes {
                port,
                ..Default::default()
            },
            connection: None,
        }
    }

    /// Makes all of the changes, or none.
    pub(super) fn modify(&mut self, qp: &Qp, changes: &Changes<'_>) -> Result {
        self.attributes.state = qp.state();
        let mut new = changes.apply(&self.attributes)?;
        if new.state == State::Reset {
            new = Self::new(new.port).attributes;
        }
        let plan = Plan::new(qp, &new)?;
        let connection = match changes.source_gid() {
            Some(gid) => Some(Connection::open(qp, &new, gid)?),
            None => self
                .connection
                .clone()
                .filter(|_| new.state != State::Reset),
        };

        bh::without(|bh| {
            let mut sender = qp.send.lock(bh);
            let mut receiver = qp.receive.lock(bh);
            // The QP may have failed since we looked. Only RESET and ERR can follow that.
            let allowed = qp.state() == self.attributes.state
                || matches!(new.state, State::Reset | State::Error);
            if allowed {
                sender.wire.attach(plan.port, connection.clone());
                receiver.wire.attach(plan.port, connection.clone());
                *qp.ends.lock() = connection.as_ref().and_then(|it| it.ends());
                plan.carry_out(qp, new.state, &mut sender, &mut receiver);
            }
            drop((receiver, sender));
            qp.catch_up(bh);
            allowed.then_some(()).ok_or(EINVAL)
        })?;
        self.attributes = new;
        self.connection = connection;
        Ok(())
    }

    pub(super) fn query(&self, qp: &Qp) -> Attributes {
        let mut attributes = self.attributes;
        attributes.state = qp.state();
        if self.connection.is_some() {
            bh::without(|bh| {
                attributes.sq_psn = qp.send.lock(bh).requester.next_psn().get();
                attributes.rq_psn = qp.receive.lock(bh).responder.expected_psn().get();
                qp.catch_up(bh);
            });
        }
        attributes
    }
}
