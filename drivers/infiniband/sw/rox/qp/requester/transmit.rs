// SPDX-License-Identifier: GPL-2.0

//! Sending the requester's bursts, over UDP or by the same-device path.

use super::{
    sq::SqView,
    Pause, //
};
use crate::{
    base::{
        trace,
        Counter, //
    },
    mr::{
        AccessError,
        Buffer,
        BufferCursor, //
    },
    net::{
        AddressPair,
        Route,
        PKEY, //
    },
    qp::{
        half::Budget,
        inject,
        local::{
            LocalPeer,
            LocalResponder, //
        },
        packets::{
            BurstError,
            PacketWriter, //
        },
        responder::execute::Delivery,
        Qp, //
    },
    queue::Action, //
};
use kernel::sync::atomic::Relaxed;
use rdma::{
    mr::Access,
    qp::{
        State,
        Type, //
    },
    wr::Datagram, //
};
use roce::{
    requester::{
        Path,
        Transmit,
        ACK_INTERVAL, //
    },
    Deth,
    Qpn,
    Requester,
    Service,
    Status, //
};
use support::sync::bh::BhDisabled;

/// In a request's Q_Key, this stands for the QP's own.
const CONTROLLED_QKEY: u32 = 1 << 31;

/// Where a burst goes.
struct Recipient {
    addresses: AddressPair,
    qpn: Qpn,
    is_local: bool,
    datagram: Option<(Route, Deth)>,
}

/// What the send half needs in order to send, for one run.
pub(super) struct TxContext<'a> {
    pub(super) qp: &'a Qp,
    pub(super) bh: &'a BhDisabled,
    pub(super) requester: &'a mut Requester,
    pub(super) queue: SqView<'a, ()>,
    pub(super) writer: PacketWriter<'a>,
    pub(super) qkey: u32,
    pub(super) fetching: &'a mut bool,
}

impl TxContext<'_> {
    /// Sends what the requester offers, until that runs out or something stops it.
    #[inline]
    pub(super) fn send_bursts(&mut self, budget: &mut Budget) -> Result<(), Pause> {
        if *self.fetching {
            self.fetch(budget)?;
        }
        loop {
            let limit = self.queue.endpoint.burst_limit();
            let transmit = self.requester.peek(&mut self.queue, limit);
            let local = self.requester.local_request();
            if transmit.is_none() && local.is_none() {
                return Ok(());
            }
            if self.must_stop(budget) {
                return Err(Pause::Budget);
            }
            if let Some(transmit) = &transmit {
                self.send(transmit, budget)?;
            } else if let Some(index) = local {
                budget.spend_step();
                self.queue.execute(self.requester, index)?;
            }
        }
    }

    #[inline]
    fn must_stop(&self, budget: &Budget) -> bool {
        // A CQE that overran its CQ can have failed the QP meanwhile.
        budget.is_spent() || self.qp.state() == State::Error
    }

    /// Finds where WQE `index` goes. A datagram may have no route.
    #[inline]
    fn destination(&self, index: u32) -> Option<Recipient> {
        let (network, endpoint) = (&*self.qp.device.network, self.queue.endpoint);
        let direct = network.switches.same_device.load(Relaxed);
        if let Some((addresses, qpn)) = endpoint.addresses().zip(endpoint.remote_qpn()) {
            return Some(Recipient {
                addresses,
                qpn,
                is_local: direct && endpoint.is_local(network),
                datagram: None,
            });
        }
        let Action::Datagram(Datagram { av, qpn, qkey }) =
            self.queue.wqes.get(index)?.header.action
        else {
            return None;
        };
        let route = endpoint.route(network, &av)?;
        let deth = Deth {
            qkey: if qkey & CONTROLLED_QKEY == 0 {
                qkey
            } else {
                self.qkey
            },
            source: Qpn::new(self.qp.number)?,
        };
        Some(Recipient {
            addresses: route.addresses(),
            qpn: Qpn::new(qpn & Qpn::MULTICAST.get())?,
            is_local: direct && network.is_local(route.addresses()),
            datagram: Some((route, deth)),
        })
    }

    /// Opens the part of a WQE's buffer that a burst carries.
    #[inline(always)]
    fn payload<'a>(queue: &'a SqView<'_, ()>, transmit: &Transmit) -> BufferCursor<'a> {
        let (offset, length) = (transmit.offset, transmit.burst.length);
        let wqe = (length != 0)
            .then(|| queue.wqes.get(transmit.index))
            .flatten();
        let buffer = wqe.map_or(Buffer::EMPTY, |wqe| wqe.buffer(&queue.qp.sq));
        BufferCursor::new(buffer, queue.keys(), Access::LOCAL_READ, offset, length)
    }

    /// Sends one burst: by a direct copy if its QP is on this device, and otherwise by UDP.
    #[inline]
    fn send(&mut self, transmit: &Transmit, budget: &mut Budget) -> Result<(), Pause> {
        let (qp, endpoint, burst) = (self.qp, self.queue.endpoint, &transmit.burst);
        let Some(to) = self.destination(transmit.index) else {
            budget.spend_step();
            // A dropped burst counts as sent, so that RC's timer retries it.
            endpoint.count(Counter::TxDropNoRoute, burst.packet_count());
            return self.record(transmit, Ok(()));
        };
        let peer = (to.is_local).then(|| LocalPeer::find(qp, self.bh, to.addresses, to.qpn));
        let peer = peer.filter(|peer| match peer {
            LocalPeer::Here(peer) => !inject::needs_packets(qp) && !inject::needs_packets(peer),
            LocalPeer::Missing => true,
            LocalPeer::Elsewhere => false,
        });
        let path = match peer {
            Some(_) => Path::Direct,
            None => Path::Network,
        };
        if self.requester.set_path(path) {
            // The requester sized this burst for the other path, so ask it again.
            budget.spend_step();
            return Ok(());
        }
        budget.spend(burst.length);
        match peer {
            Some(LocalPeer::Here(peer)) => match self.send_local(&peer, &to, transmit, budget) {
                // One receiver's absent page must not hold up the datagrams for others.
                Err(Pause::Pace) if to.datagram.is_some() => self.send_udp(&to, transmit, budget),
                result => result,
            },
            Some(LocalPeer::Missing) => {
                let (addresses, packets) = (to.addresses.reversed(), burst.packet_count());
                let reason = Counter::RxDropUnknownQp;
                trace::transmit(&endpoint.stats, || burst.into());
                endpoint.count_sent_locally(packets, burst.length);
                (qp.device.network.gids).count_drop(addresses, to.qpn.get(), reason, packets);
                self.record(transmit, Ok(()))
            }
            Some(LocalPeer::Elsewhere) | None => self.send_udp(&to, transmit, budget),
        }
    }

    #[inline]
    fn send_udp(
        &mut self,
        to: &Recipient,
        transmit: &Transmit,
        budget: &mut Budget,
    ) -> Result<(), Pause> {
        let burst = &transmit.burst;
        // Only RC has a congestion window to hold it back.
        if burst.service != Service::Rc {
            if self.writer.tx.is_full() {
                return Err(Pause::Pace);
            }
            if burst.packet_count() > self.queue.endpoint.burst_limit() {
                // Sending the last batch has just lowered the limit, so ask the requester again.
                return Ok(());
            }
        }
        self.writer.tx.set_ecn(self.requester.ecn());
        let sent = {
            let payload = &mut Self::payload(&self.queue, transmit);
            match &to.datagram {
                Some((route, deth)) => (self.writer).datagram(route, to.qpn, *deth, burst, payload),
                None => self.writer.burst(burst, payload),
            }
        };
        budget.has_sent |= BurstError::progress(&sent, burst).0 != 0;
        self.record(transmit, sent)
    }

    /// Sends a burst to a QP of this device, and on a connection, as many more as can follow it.
    #[inline]
    fn send_local(
        &mut self,
        peer_qp: &Qp,
        to: &Recipient,
        first: &Transmit,
        budget: &mut Budget,
    ) -> Result<(), Pause> {
        let done = LocalResponder::with(peer_qp, self.bh, |peer| {
            let mut transmit = *first;
            let mut owed_responses;
            let is_stalled = loop {
                owed_responses = peer.owes_responses();
                if self.deliver(peer, to, &transmit).is_err() {
                    break true;
                }
                // As on the wire, the bursts of one run share an ACK.
                if !peer.can_delay_answer() {
                    self.take_responses(peer, budget)?;
                }
                if to.datagram.is_some() || self.must_stop(budget) {
                    break false;
                }
                match self.requester.peek(&mut self.queue, ACK_INTERVAL) {
                    Some(next) => transmit = next,
                    None => break false,
                }
                budget.spend(transmit.burst.length);
            };
            self.take_responses(peer, budget)?;
            match is_stalled {
                false => Ok(()),
                // Fetching the peer's responses has freed the resource that the request waits for.
                true if owed_responses && !peer.owes_responses() => Err(Pause::Budget),
                true => Err(Pause::Pace),
            }
        });
        done.unwrap_or_else(|| Self::yield_to_holder(budget))
    }

    #[inline]
    fn deliver(
        &mut self,
        peer: &mut LocalResponder<'_>,
        to: &Recipient,
        transmit: &Transmit,
    ) -> Result<(), Pause> {
        let delivery = Delivery {
            addresses: to.addresses.reversed(),
            pkey: PKEY,
            burst: &transmit.burst,
            datagram: (to.datagram.as_ref()).map(|(route, deth)| (route.grh(), *deth)),
        };
        let delivered = peer.deliver(
            self.queue.endpoint,
            &delivery,
            &mut Self::payload(&self.queue, transmit),
        );
        self.record(transmit, delivered)
    }

    /// Leaves the rest to the workqueue, because another CPU holds the peer's receive half.
    fn yield_to_holder(budget: &mut Budget) -> Result<(), Pause> {
        budget.give_up();
        Err(Pause::Budget)
    }

    #[inline]
    fn take_responses(
        &mut self,
        peer: &mut LocalResponder<'_>,
        budget: &mut Budget,
    ) -> Result<(), Pause> {
        if self.qp.kind != Type::Rc {
            return Ok(());
        }
        let pause = peer.fetch_responses(self.requester, &mut self.queue, budget);
        *self.fetching = pause.is_some();
        pause.map_or(Ok(()), Err)
    }

    /// Fetches the READ responses that the last run left with a peer on this device.
    fn fetch(&mut self, budget: &mut Budget) -> Result<(), Pause> {
        let endpoint = self.queue.endpoint;
        let peer = (endpoint.addresses().zip(endpoint.remote_qpn()))
            .map(|(addresses, qpn)| LocalPeer::find(self.qp, self.bh, addresses, qpn));
        let Some(LocalPeer::Here(peer)) = peer else {
            *self.fetching = false;
            return Ok(());
        };
        LocalResponder::with(&peer, self.bh, |peer| self.take_responses(peer, budget))
            .unwrap_or_else(|| Self::yield_to_holder(budget))
    }

    #[inline(always)]
    fn sent(&mut self, transmit: &Transmit) {
        self.requester.sent(&mut self.queue, transmit);
        if let packets @ 1.. = core::mem::take(&mut self.queue.resent) {
            let burst = &transmit.burst;
            trace::retransmit(&self.queue.endpoint.stats, || {
                (&burst.slice(0, packets)).into()
            });
        }
    }

    /// Tells the requester how much of a burst has been sent.
    #[inline(always)]
    fn record(&mut self, transmit: &Transmit, result: Result<(), BurstError>) -> Result<(), Pause> {
        match result {
            Ok(()) => self.sent(transmit),
            Err(error) if error.cause == AccessError::Retry => {
                if error.done != 0 {
                    let burst = transmit.burst.slice(0, error.done);
                    self.sent(&Transmit { burst, ..*transmit });
                }
                return Err(Pause::Memory);
            }
            Err(_) => self.requester.fault(transmit, Status::LocalProtection),
        }
        Ok(())
    }
}
