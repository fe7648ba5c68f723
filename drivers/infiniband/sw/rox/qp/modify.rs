// SPDX-License-Identifier: GPL-2.0

//! A QP's attributes, and the transitions between its states.

use super::{
    half::Senders,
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
    memory::KNOWN_ACCESS,
    path::{
        Connection,
        Ends, //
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
    bh,
    mr::Access,
    qp::{
        Attributes,
        Changes,
        State, //
    },
};
use roce::{
    requester,
    responder::{
        self,
        Resource,
        Rights, //
    },
    AckTimeout,
    Mtu,
    Psn,
    RnrTimer,
    Service, //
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
    /// A QP has these from RTR on, until it fails.
    transport: Option<(requester::Config, responder::Config)>,
    /// Room for a new `max_dest_rd_atomic`.
    resources: Option<KVec<Resource>>,
}

fn rights(access: Access) -> Rights {
    Rights {
        write: access.contains(Access::REMOTE_WRITE),
        read: access.contains(Access::REMOTE_READ),
        atomic: access.contains(Access::REMOTE_ATOMIC),
        flush_global: access.contains(Access::FLUSH_GLOBAL),
        flush_persistent: access.contains(Access::FLUSH_PERSISTENT),
    }
}

/// Returns how many READs and atomics the responder remembers.
///
/// rxe and mlx5 round `max_rd_atomic` up to a power of two, and can ask again for any of those.
fn responder_depth(max_dest_rd_atomic: u8) -> usize {
    match usize::from(max_dest_rd_atomic) {
        0 => 0,
        depth => depth.next_power_of_two(),
    }
}

impl<'a> Plan<'a> {
    fn new(qp: &'a Qp, old: &Attributes, new: &Attributes) -> Result<Self> {
        if !KNOWN_ACCESS.contains(new.access) {
            return Err(EOPNOTSUPP);
        }
        if new.pkey_index != 0
            || new.retry_count.max(new.rnr_retry) > MAX_RETRIES
            || new.max_rd_atomic.max(new.max_dest_rd_atomic) > limits::RD_ATOMICS
        {
            return Err(EINVAL);
        }
        let min_rnr_timer = RnrTimer::new(new.min_rnr_timer).ok_or(EINVAL)?;

        let mut transport = None;
        if matches!(new.state, State::Rtr | State::Rts | State::Sqd) {
            let service = qp.service();
            let mtu = match service {
                // Each datagram is held to its port's MTU at the time.
                Service::Ud => Mtu::MAX,
                _ => Mtu::from_code(new.path_mtu).ok_or(EINVAL)?,
            };
            let requester = requester::Config {
                service,
                psn: Psn::new(new.sq_psn),
                mtu,
                timeout: AckTimeout::new(new.timeout).ok_or(EINVAL)?,
                retry_count: new.retry_count,
                rnr_retry: new.rnr_retry,
                max_rd_atomic: new.max_rd_atomic,
                window: PSN_WINDOW,
            };
            let responder = responder::Config {
                service,
                psn: Psn::new(new.rq_psn),
                mtu,
                min_rnr_timer,
                rights: rights(new.access),
            };
            transport = Some((requester, responder));
        }
        let depth = responder_depth(new.max_dest_rd_atomic);
        let resources = (depth != responder_depth(old.max_dest_rd_atomic))
            .then(|| KVec::from_elem(Resource::default(), depth, GFP_KERNEL_ACCOUNT));
        Ok(Self {
            port: qp.device.port(new.port).ok_or(EINVAL)?,
            transport,
            resources: resources.transpose()?,
        })
    }

    fn carry_out(self, qp: &Qp, new: &Attributes, sender: &mut Sender, receiver: &mut Receiver) {
        let old = qp.state();
        // First, so that no post comes in behind a reset.
        qp.set_state(new.state);
        if new.state == State::Reset {
            sender.reset(qp);
            receiver.reset(qp);
        }
        (sender.qkey, receiver.qkey) = (new.qkey, new.qkey);
        if old != new.state {
            sender.notify_drained = new.state == State::Sqd && new.notify_drained;
        }
        if let Some(resources) = self.resources {
            receiver.responder.set_resources(resources);
        }
        let Some((requester, responder)) = self.transport else {
            return;
        };
        receiver.responder.configure(responder);
        match old {
            State::Rtr if new.state == State::Rts => sender.requester.start(requester),
            State::Sqd => sender.requester.reconfigure(requester),
            State::Sqe => {
                qp.send_pager.reset();
                sender.requester.recover();
            }
            _ => {}
        }
        sender.requester.set_draining(new.state == State::Sqd);
    }
}

/// Completes what was posted in SQE, which would otherwise be sent after it.
fn finish_flushing(qp: &Qp) {
    const STEP: u32 = 256;

    // The bound is for a user who goes on posting.
    for _ in 0..=limits::QP_REQUESTS / STEP {
        if !bh::without(|bh| qp.send.lock(bh).flush(qp, STEP)) {
            return;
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

    pub(super) fn port(&self) -> u32 {
        self.attributes.port
    }

    pub(super) fn ends(&self) -> Option<Ends> {
        self.connection.as_ref()?.ends()
    }

    /// Returns the connection that the QP will have with these attributes.
    fn connect(
        &self,
        qp: &Qp,
        new: &Attributes,
        changes: &Changes<'_>,
    ) -> Result<Option<Arc<Connection>>> {
        match (changes.source_gid(), &self.connection) {
            _ if new.state == State::Reset => Ok(None),
            (Some(gid), _) => Connection::open(qp, new, gid).map(Some),
            (None, None) if new.state == State::Rtr && qp.service() == Service::Ud => {
                Connection::for_datagrams().map(Some)
            }
            // In SQD a connection can move to another port, but only to an address of that port.
            (None, Some(_)) if new.port != self.attributes.port => Err(EINVAL),
            (None, connection) => Ok(connection.clone()),
        }
    }

    /// Makes all of the changes, or none.
    pub(super) fn modify(&mut self, qp: &Qp, changes: &Changes<'_>) -> Result {
        self.attributes.state = qp.state();
        let mut new = changes.apply(&self.attributes)?;
        if new.state == State::Reset {
            new = Self::new(new.port).attributes;
        }
        let plan = Plan::new(qp, &self.attributes, &new)?;
        let connection = self.connect(qp, &new, changes)?;
        if (self.attributes.state, new.state) == (State::Sqe, State::Rts) {
            finish_flushing(qp);
        }

        bh::without(|bh| {
            let mut sender = qp.send.lock(bh);
            let mut receiver = qp.receive.lock(bh);
            // The QP may have failed since we looked. Only RESET and ERR can follow that.
            let allowed = qp.state() == self.attributes.state
                || matches!(new.state, State::Reset | State::Error);
            if allowed {
                sender.wire.attach(plan.port, connection.clone());
                receiver.wire.attach(plan.port, connection.clone());
                qp.port_number.store(new.port, Relaxed);
                *qp.senders.lock() = match &connection {
                    Some(connection) => connection.ends().map_or(Senders::Anybody, Senders::Peer),
                    None => Senders::Nobody,
                };
                plan.carry_out(qp, &new, &mut sender, &mut receiver);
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
        if self.connection.is_none() {
            return attributes;
        }
        bh::without(|bh| {
            let sender = qp.send.lock(bh);
            attributes.sq_psn = sender.requester.next_psn().get();
            attributes.draining = attributes.state == State::Sqd && !sender.requester.is_drained();
            drop(sender);
            attributes.rq_psn = qp.receive.lock(bh).responder.expected_psn().get();
            qp.catch_up(bh);
        });
        attributes
    }
}
