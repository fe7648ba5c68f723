// SPDX-License-Identifier: GPL-2.0

//! The receive half: the responder, between either path and memory.

use super::{
    half::{
        Arrival,
        Budget,
        Job, //
    },
    Qp, //
};
use crate::{
    abi,
    memory::{
        self,
        Buffer,
        Cursor,
        Payload, //
    },
    path::{
        self,
        Ends,
        Outbound,
        Unreadable,
        Wire, //
    },
    queue::{
        RecvHeader,
        Window, //
    },
    telemetry::Counter, //
};
use kernel::prelude::*;
use rdma::{
    bh::BhDisabled,
    mr::Access,
    qp::{
        Event,
        State, //
    },
    wr::Sge, //
};
use roce::{
    responder::{
        Completion,
        Kind,
        ReceiveQueue,
        Resource,
        Right,
        Sink,
        Target, //
    },
    wire::Body,
    Ack,
    AsyncEvent,
    Burst,
    Pkey,
    PlaceError,
    Responder,
    Reth,
    Status, //
};

pub(crate) struct Receiver {
    pub(super) responder: Responder<KVec<Resource>>,
    pub(super) window: Window<RecvHeader>,
    pub(crate) wire: Wire,
}

/// The receive queue and the QP's memory as the responder sees them, with a burst's payload.
struct Queue<'a, P> {
    qp: &'a Qp,
    wire: &'a Wire,
    window: &'a mut Window<RecvHeader>,
    payload: P,
}

impl<P> Queue<'_, P> {
    fn count_error(&self, status: Status) {
        let port = &self.wire.port;
        port.count(Counter::RespCqeError, 1);
        match status {
            Status::Flushed => port.count(Counter::RespCqeFlushError, 1),
            Status::LocalLength => port.count(Counter::RespLocalLengthError, 1),
            _ => {}
        }
    }
}

impl<P> ReceiveQueue for Queue<'_, P> {
    #[inline]
    fn take_receive(&mut self) -> Option<Result<u32, Status>> {
        let entry = self.window.fetch(&self.qp.rq)?;
        Some(entry.fault.map_or(Ok(entry.length), Err))
    }

    #[inline]
    fn complete(&mut self, completion: &Completion) {
        let qp = self.qp;
        let Some(request) = self.window.retire(&qp.rq) else {
            return;
        };
        if completion.status != Status::Success {
            self.count_error(completion.status);
        }
        let opcode = match (completion.kind, completion.immediate) {
            (Kind::Send, None) => abi::ROX_CQE_RECV,
            (Kind::Send, Some(_)) => abi::ROX_CQE_RECV_IMM,
            (Kind::Write, _) => abi::ROX_CQE_RECV_WRITE_IMM,
        };
        let cqe = abi::rox_cqe {
            wr_id: request.wr_id,
            opcode: opcode as u8,
            status: completion.status as u8,
            byte_len: completion.byte_len,
            ex: completion.immediate.map_or(0, u32::from_ne_bytes),
            ..Default::default()
        };
        let solicited = completion.solicited;
        qp.complete(&qp.recv_cq, self.wire, cqe, request.token, solicited);
    }

    #[inline]
    fn count(&mut self, event: roce::Event, amount: u32) {
        self.wire.port.count(event.into(), amount);
    }
}

impl<P: Payload> Sink for Queue<'_, &mut P> {
    #[inline]
    fn atomic(&mut self, _reth: &Reth, _atomic: roce::Atomic) -> Result<u64, PlaceError> {
        Err(PlaceError::Device)
    }

    fn invalidate(&mut self, _rkey: u32) -> Result<(), PlaceError> {
        Err(PlaceError::Destination)
    }

    fn check(&mut self, reth: &Reth, right: Right) -> bool {
        let range = Sge {
            addr: reth.address,
            length: reth.length,
            lkey: reth.rkey,
        };
        let keys = self.qp.keys(&self.qp.receive_pager, self.wire);
        right == Right::Write && keys.allow(&range, Access::REMOTE_WRITE)
    }

    #[inline]
    fn place(&mut self, from: u32, length: u32, target: Target) -> Result<(), PlaceError> {
        let range;
        let (buffer, access, offset) = match target {
            Target::Receive { offset } => {
                let entry = self.window.get(self.window.oldest());
                let buffer = entry.ok_or(PlaceError::Device)?.buffer(&self.qp.rq);
                (buffer, Access::LOCAL_WRITE, offset)
            }
            Target::Memory { address, rkey } => {
                range = [Sge {
                    addr: address,
                    length,
                    lkey: rkey,
                }];
                (Buffer::Keyed(&range), Access::REMOTE_WRITE, 0)
            }
        };
        let keys = self.qp.keys(&self.qp.receive_pager, self.wire);
        let destination = Cursor::new(buffer, keys, access, offset, length);
        memory::copy(destination, self.payload, from)
    }
}

impl Receiver {
    pub(super) fn new(window: Window<RecvHeader>, wire: Wire) -> Self {
        Self {
            responder: Responder::new(KVec::new()),
            window,
            wire,
        }
    }

    #[inline]
    fn split<'a, P>(
        &'a mut self,
        qp: &'a Qp,
        payload: P,
    ) -> (&'a mut Responder<KVec<Resource>>, Queue<'a, P>) {
        let queue = Queue {
            qp,
            wire: &self.wire,
            window: &mut self.window,
            payload,
        };
        (&mut self.responder, queue)
    }

    /// Checks, counts and executes a burst, whichever path it came by.
    #[inline]
    pub(crate) fn execute(
        &mut self,
        qp: &Qp,
        ends: Ends,
        pkey: Pkey,
        burst: &Burst,
        payload: &mut impl Payload,
    ) -> Result<(), Unreadable> {
        let state = qp.state();
        let ready = matches!(state, State::Rtr | State::Rts);
        if !(self.wire).admit(qp, ready, ends, pkey, burst.packet_count()) {
            return Ok(());
        }
        self.wire.count_received(burst.packet_count(), burst.length);

        let (responder, mut queue) = self.split(qp, payload);
        let outcome = responder.receive(&mut queue, burst);
        if outcome.first_request && state == State::Rtr {
            qp.events.raise(Event::Established);
        }
        if responder.is_failed() {
            qp.fail(outcome.event.map(|event| match event {
                AsyncEvent::Fatal => Event::Fatal,
                AsyncEvent::InvalidRequest => Event::RequestError,
                AsyncEvent::AccessError => Event::AccessError,
            }));
        }
        if outcome.source_fault {
            return Err(Unreadable { sent: 0 });
        }
        Ok(())
    }

    /// Takes the one answer to the bursts since the last call, if they need any.
    #[inline]
    pub(crate) fn take_ack(&mut self) -> Option<Ack> {
        self.responder.take_ack()
    }
}

impl Job for Receiver {
    fn take(&mut self, qp: &Qp, bh: &BhDisabled, arrival: &Arrival<'_>) {
        let ends = Ends::of(arrival.datagrams);
        for (packet, mut payload) in path::packets(arrival) {
            if let Body::Request(burst) = &packet.body {
                // The ICRC has read these bytes already. If they fail now, they never arrived.
                let _ = self.execute(qp, ends, packet.pkey, burst, &mut payload);
            }
        }
        if let Some(ack) = self.take_ack() {
            Outbound::send_ack(&qp.device, &self.wire, bh, &ack);
        }
    }

    fn advance(&mut self, qp: &Qp, _bh: &BhDisabled, budget: &mut Budget) -> bool {
        if qp.state() != State::Error {
            return false;
        }
        let (responder, mut queue) = self.split(qp, ());
        responder.fail();
        responder.flush(&mut queue, budget.take_steps())
    }
}
