// SPDX-License-Identifier: GPL-2.0

//! A QP's attributes, and the transitions between its states.

use super::{
    can_receive,
    requester::SendHalf,
    responder::RecvHalf,
    Qp,
    Sources, //
};
use crate::{
    base::{
        limits,
        Port, //
    },
    net::{
        AddressPair,
        Connection, //
    },
};
use kernel::{
    prelude::*,
    sync::{
        atomic::Relaxed,
        Arc, //
    },
};
use rdma::{
    mr::Access,
    qp::{
        Attributes,
        Changes,
        State,
        Type, //
    },
};
use roce::{
    responder::{
        QpAccess, //
        Resource,
    },
    AckTimeout,
    Ece,
    Mtu,
    Psn,
    Qpn,
    RnrTimer,
    Service,
    MAX_TIMER_CODE, //
};
use support::sync::bh;

/// The largest `retry_cnt` and `rnr_retry`.
const MAX_RETRIES: u8 = 7;

/// The part of a QP that only `modify_qp` and `query_qp` use. Its owner keeps it under a mutex.
pub(crate) struct Control {
    /// The `state` in these is not kept up to date: the data path can change a QP's state.
    attributes: Attributes,
    /// The halves have it too, but closing it may sleep, so this reference goes last.
    connection: Option<Arc<Connection>>,
}

/// Attributes that have been checked, in the form that the halves need.
struct Transition<'a> {
    port: &'a Port,
    resets: bool,
    /// The halves' settings. A QP has these from RTR on, until it fails.
    transport: Option<(roce::requester::Config, roce::responder::Config)>,
    /// The responder resources for a new `max_dest_rd_atomic`.
    resources: Option<KVec<Resource>>,
    sets_sq_psn: bool,
    sets_rq_psn: bool,
    changes_mtu: bool,
    lowers_depth: bool,
}

/// Gives each value that is out of range the nearest meaning, since rxe or mlx5 accepts it.
fn normalize(attributes: &mut Attributes, port: &Port) {
    attributes.retry_count = attributes.retry_count.min(MAX_RETRIES);
    attributes.rnr_retry = attributes.rnr_retry.min(MAX_RETRIES);
    attributes.timeout = attributes.timeout.min(MAX_TIMER_CODE);
    // rxe and mlx5 keep only the bits that the wire has for these two.
    attributes.min_rnr_timer &= MAX_TIMER_CODE;
    attributes.dest_qpn &= Qpn::MULTICAST.get();
    if attributes.path_mtu == 0 {
        attributes.path_mtu = port.mtu() as u32;
    }
}

fn rights(access: Access) -> QpAccess {
    QpAccess {
        write: access.contains(Access::REMOTE_WRITE),
        read: access.contains(Access::REMOTE_READ),
        atomic: access.contains(Access::REMOTE_ATOMIC),
        flush_global: access.contains(Access::FLUSH_GLOBAL),
        flush_persistent: access.contains(Access::FLUSH_PERSISTENT),
    }
}

impl<'a> Transition<'a> {
    fn new(
        qp: &Qp,
        port: &'a Port,
        (old, new): (&Attributes, &Attributes),
        changes: &Changes<'_>,
        peer: Ece,
    ) -> Result<Self> {
        if new.max_rd_atomic > limits::RD_ATOMICS {
            return Err(EINVAL);
        }
        let path_mtu = Mtu::from_code(new.path_mtu).ok_or(EINVAL)?;
        let min_rnr_timer = RnrTimer::new(new.min_rnr_timer).ok_or(EINVAL)?;

        let mut transport = None;
        if can_receive(new.state) {
            let service = qp.service();
            let mtu = match service {
                // Each datagram is held to its port's MTU at the time.
                Service::Ud => Mtu::MAX,
                _ => path_mtu,
            };
            let requester = roce::requester::Config {
                service,
                psn: Psn::new(new.sq_psn),
                mtu,
                timeout: AckTimeout::new(new.timeout).ok_or(EINVAL)?,
                retry_count: new.retry_count,
                rnr_retry: new.rnr_retry,
                max_rd_atomic: new.max_rd_atomic,
                window: roce::requester::MAX_WINDOW,
                initial_window: roce::requester::INITIAL_WINDOW,
                peer,
            };
            let responder = roce::responder::Config {
                service,
                psn: Psn::new(new.rq_psn),
                mtu,
                min_rnr_timer,
                rights: rights(new.access),
            };
            transport = Some((requester, responder));
        }
        let depth = Resource::count_for(new.max_dest_rd_atomic);
        let old_depth = Resource::count_for(old.max_dest_rd_atomic);
        let resources = (depth != old_depth)
            .then(|| KVec::from_elem(Resource::default(), depth, GFP_KERNEL_ACCOUNT));
        Ok(Self {
            port,
            resets: changes.state() == Some(State::Reset),
            transport,
            resources: resources.transpose()?,
            sets_sq_psn: changes.sets_sq_psn(),
            sets_rq_psn: changes.sets_rq_psn(),
            changes_mtu: new.path_mtu != old.path_mtu,
            lowers_depth: depth < old_depth,
        })
    }

    /// Returns whether the packets of a QP that is in state `old` are to be numbered anew.
    fn restarts_requester(&self, old: State) -> bool {
        (self.sets_sq_psn || self.changes_mtu)
            && self.transport.is_some()
            && matches!(old, State::Rts | State::Sqd | State::Sqe)
    }

    /// Returns whether a half would forget requests that are still under way.
    fn loses_requests(&self, old: State, send: &SendHalf, recv: &RecvHalf) -> bool {
        let responder_forgets = self.sets_rq_psn || self.changes_mtu || self.lowers_depth;
        (self.restarts_requester(old) && !send.requester.is_drained())
            || (responder_forgets && self.transport.is_some() && !recv.responder.is_drained())
    }

    fn apply(self, qp: &Qp, new: &Attributes, send: &mut SendHalf, recv: &mut RecvHalf) {
        let old = qp.state();
        let restarts_requester = self.restarts_requester(old);
        // First, so that no post comes in behind a reset.
        qp.set_state(new.state);
        if self.resets {
            send.reset(qp);
            recv.reset(qp);
        }
        if let Some(strict) = &qp.strict {
            let restarts = self.sets_rq_psn || self.changes_mtu;
            strict.modify(self.resets, restarts, new.max_dest_rd_atomic);
        }
        (send.qkey, recv.qkey) = (new.qkey, new.qkey);
        if old != new.state {
            send.notify_drained = new.state == State::Sqd && new.notify_drained;
        }
        if let Some(resources) = self.resources {
            recv.responder.set_resources(resources);
        }
        let Some((mut requester, responder)) = self.transport else {
            return;
        };

        recv.responder.configure(responder);
        if self.sets_rq_psn {
            recv.responder.restart(responder.psn, responder.mtu);
        } else if self.changes_mtu {
            let psn = recv.responder.expected_psn();
            recv.responder.restart(psn, responder.mtu);
        }

        match (old, new.state) {
            (State::Rtr, State::Rts) => send.requester.start(requester),
            (State::Sqe, State::Rts) => {
                qp.send.waiter.reset();
                send.requester.recover();
            }
            _ if restarts_requester => {
                if !self.sets_sq_psn {
                    requester.psn = send.requester.next_psn();
                }
                send.restart(requester);
            }
            _ => send.requester.reconfigure(requester),
        }
        send.requester.set_draining(new.state == State::Sqd);
    }
}

/// Completes what was posted in SQE, which would otherwise be sent after it.
fn finish_flushing(qp: &Qp) {
    const STEP: u32 = 256;

    // The bound is for a user who goes on posting.
    for _ in 0..=limits::QP_REQUESTS / STEP {
        if !bh::disabled(|bh| qp.send.lock(bh).flush(qp, STEP)) {
            return;
        }
    }
}

impl Control {
    pub(crate) fn new(port: u32) -> Self {
        Self {
            attributes: Attributes {
                port,
                ..Default::default()
            },
            connection: None,
        }
    }

    pub(crate) fn port(&self) -> u32 {
        self.attributes.port
    }

    pub(crate) fn addresses(&self) -> Option<AddressPair> {
        self.connection.as_ref()?.addresses()
    }

    /// Returns the connection that the QP will have with these attributes.
    fn connect(
        &self,
        qp: &Qp,
        new: &Attributes,
        changes: &Changes<'_>,
    ) -> Result<Option<Arc<Connection>>> {
        let old = &self.attributes;
        let changes_path =
            changes.sets_path() || (new.port, new.dest_qpn) != (old.port, old.dest_qpn);
        match (new.state, qp.service(), &self.connection) {
            (State::Reset | State::Init, ..) => Ok(None),
            (State::Error, _, connection) | (_, Service::Ud, connection @ Some(_)) => {
                Ok(connection.clone())
            }
            (_, Service::Ud, None) => Connection::for_datagrams().map(Some),
            _ if changes_path => Connection::open(&qp.device.network, qp.number, new).map(Some),
            (.., connection) => Ok(connection.clone()),
        }
    }

    /// Makes all of the changes, or none. `peer` is the ECE data, which counts on the way to RTS.
    pub(crate) fn modify(&mut self, qp: &Qp, changes: &Changes<'_>, peer: Ece) -> Result {
        self.attributes.state = qp.state();
        let mut new = changes.apply(&self.attributes)?;
        if changes.state() == Some(State::Reset) {
            new = Self::new(new.port).attributes;
        }
        let port = (qp.device.ports().get(new.port))
            .filter(|_| qp.kind != Type::Gsi || new.port == self.attributes.port)
            .ok_or(EINVAL)?;
        normalize(&mut new, port);
        let transition = Transition::new(qp, port, (&self.attributes, &new), changes, peer)?;
        let connection = self.connect(qp, &new, changes)?;
        if (self.attributes.state, new.state) == (State::Sqe, State::Rts) {
            finish_flushing(qp);
        }

        bh::disabled(|bh| {
            let mut send = qp.send.lock(bh);
            let mut recv = qp.recv.lock(bh);
            let result = if qp.state() != self.attributes.state
                && !matches!(new.state, State::Reset | State::Error)
            {
                // The QP has failed since its state was read. Only RESET and ERR can follow that.
                Err(EINVAL)
            } else if transition.loses_requests(qp.state(), &send, &recv) {
                Err(EBUSY)
            } else {
                Ok(())
            };
            if result.is_ok() {
                send.endpoint.attach(transition.port, connection.clone());
                recv.endpoint.attach(transition.port, connection.clone());
                qp.port_number.store(new.port, Relaxed);
                *qp.sources.lock() = match &connection {
                    Some(connection) => connection.addresses().map_or(Sources::Any, Sources::Peer),
                    None => Sources::None,
                };
                transition.apply(qp, &new, &mut send, &mut recv);
            }
            drop((recv, send));
            qp.run_pending(bh);
            result
        })?;
        self.attributes = new;
        self.connection = connection;
        Ok(())
    }

    pub(crate) fn query(&self, qp: &Qp) -> Attributes {
        let mut attributes = self.attributes;
        attributes.state = qp.state();
        if self.connection.is_none() {
            return attributes;
        }
        bh::disabled(|bh| {
            qp.send.with(qp, bh, |half| {
                attributes.sq_psn = half.requester.next_psn().get();
                attributes.draining =
                    attributes.state == State::Sqd && !half.requester.is_drained();
            });
            attributes.rq_psn = (qp.recv).with(qp, bh, |half| half.responder.expected_psn().get());
        });
        attributes
    }
}
