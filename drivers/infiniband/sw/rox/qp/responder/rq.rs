// SPDX-License-Identifier: GPL-2.0

//! The responder's view of the receive queue and the QP's memory.

use super::Responder;
use crate::{
    base::{
        abi,
        trace,
        Counter, //
    },
    mr::{
        self,
        AccessError,
        Buffer,
        BufferCursor,
        KeyScope,
        MrCache,
        Payload, //
    },
    net::Endpoint,
    qp::{
        inject::{
            self,
            rule::Site, //
        },
        store::PacketStore,
        Qp, //
    },
    queue::{
        CqeInfo,
        KernelCqe,
        RecvHeader,
        WorkQueue,
        Wqe,
        WqeCache, //
    },
};
use kernel::sync::barrier::{
    smp_mb,
    Write, //
};
use rdma::{
    comp_cntr::Operation,
    cq::Network,
    mr::{
        Access,
        Sge, //
    },
    qp::State, //
};
use roce::{
    responder::{
        Completion,
        Kind,
        Outcome,
        ReceiveQueue,
        RemoteAccessKind,
        Sink,
        Target,
        Transfer, //
    },
    Atomic,
    Burst,
    Flush,
    PlaceError,
    Qpn,
    Reth,
    Status, //
};

/// What the responder calls to fetch and complete receive WQEs, and to access memory.
pub(super) struct RqView<'a, P> {
    pub(super) qp: &'a Qp,
    pub(super) endpoint: &'a Endpoint,
    pub(super) wqes: &'a mut WqeCache<RecvHeader>,
    pub(super) early: &'a mut PacketStore<Burst>,
    pub(super) mr_cache: &'a MrCache,
    /// The burst that is being executed.
    pub(super) request: Option<&'a Burst>,
    /// The payload of that burst.
    pub(super) payload: P,
    /// If the burst is a datagram, its source QP and the network that it came from.
    pub(super) origin: Option<(u32, Network)>,
    /// An injected fault has denied the burst access. The responder checks again to find which
    /// packet fails, and must get the same answer.
    pub(super) denied: bool,
}

/// Returns the range that a RETH names. An MR has one key, so its rkey serves as the lkey.
#[inline]
pub(super) fn reth_range(reth: &Reth) -> Sge {
    Sge {
        addr: reth.address,
        length: reth.length,
        lkey: reth.rkey,
    }
}

fn place_error(error: AccessError) -> PlaceError {
    match error {
        AccessError::Denied => PlaceError::Destination,
        AccessError::Retry => PlaceError::Later,
    }
}

impl<'a, P> RqView<'a, P> {
    /// Returns the keys of the QP's PD.
    #[inline]
    pub(super) fn keys(&self) -> KeyScope<'a> {
        self.qp
            .keys(&self.qp.recv.waiter, self.mr_cache, &self.endpoint.stats)
    }

    /// Returns the keys that a receive WQE can use, which for an SRQ are those of its own PD.
    #[inline]
    pub(super) fn receive_keys(&self) -> KeyScope<'a> {
        let pd = match &self.qp.rq {
            WorkQueue::Shared(srq, _) => srq.pd,
            _ => self.qp.pd,
        };
        KeyScope { pd, ..self.keys() }
    }

    #[inline]
    fn is_injected(&self, site: Site) -> bool {
        self.request.is_some() && inject::denies(self.qp, site, &self.endpoint.stats, self.request)
    }

    #[inline]
    fn is_denied(&mut self) -> bool {
        self.denied = self.denied || self.is_injected(Site::Access);
        self.denied
    }

    /// Invalidates a key for the SEND that has the current receive.
    pub(super) fn invalidate_key(&mut self, rkey: u32) -> Result<(), AccessError> {
        let keys = self.keys();
        let receive = self.wqes.get_mut(self.wqes.oldest());
        keys.invalidate(rkey, true, receive.and_then(Wqe::slot))
    }

    fn count_error(&self, status: Status) {
        self.endpoint.count(Counter::RespCqeError, 1);
        match status {
            Status::Flushed => self.endpoint.count(Counter::RespCqeFlushError, 1),
            Status::LocalLength => self.endpoint.count(Counter::RespLocalLengthError, 1),
            _ => {}
        }
    }
}

impl<'a, P: Payload> RqView<'a, &mut P> {
    /// Has `responder` handle the burst that the payload belongs to.
    #[inline]
    pub(super) fn receive(&mut self, responder: &mut Responder, burst: &'a Burst) -> Outcome {
        trace::receive(&self.endpoint.stats, || burst.into());
        self.execute(responder, burst)
    }

    /// Has `responder` handle a burst that was traced when it arrived.
    #[inline]
    pub(super) fn execute(&mut self, responder: &mut Responder, burst: &'a Burst) -> Outcome {
        self.request = Some(burst);
        responder.receive(self, burst)
    }

    /// Copies `length` bytes from `from` in the payload to `target`.
    #[inline]
    pub(super) fn copy(
        &mut self,
        from: u32,
        length: u32,
        target: Target,
    ) -> Result<(), PlaceError> {
        let qp = self.qp;
        let sge;
        let destination = match target {
            Target::Receive { offset } => {
                let keys = self.receive_keys();
                let wqe = self.wqes.get(self.wqes.oldest());
                let buffer = wqe.ok_or(PlaceError::Device)?.buffer(&qp.rq);
                BufferCursor::new(buffer, keys, Access::LOCAL_WRITE, offset, length)
            }
            Target::Memory { address, rkey } => {
                sge = [Sge {
                    addr: address,
                    length,
                    lkey: rkey,
                }];
                BufferCursor::new(
                    Buffer::Keyed(&sge),
                    self.keys(),
                    Access::REMOTE_WRITE,
                    0,
                    length,
                )
            }
        };
        // The target may poll for this message, and then read what earlier ones wrote.
        smp_mb(Write);
        mr::copy(destination, self.payload, from)
    }
}

impl<P> ReceiveQueue for RqView<'_, P> {
    #[inline]
    fn take_receive(&mut self) -> Option<Result<u32, Status>> {
        let qp = self.qp;
        // What is still in an SRQ is not this QP's to flush.
        if self.is_shared() && qp.state() == State::Error {
            return None;
        }
        if self.is_injected(Site::Receive) {
            return None;
        }
        let wqe = self.wqes.fetch(&qp.rq)?;
        Some(wqe.error.map_or(Ok(wqe.length), Err))
    }

    #[inline]
    fn is_shared(&self) -> bool {
        matches!(self.qp.rq, WorkQueue::Shared(..))
    }

    #[inline]
    fn complete(&mut self, completion: &Completion) {
        let qp = self.qp;
        let Some(request) = self.wqes.retire(&qp.rq) else {
            return;
        };
        if completion.status != Status::Success {
            self.count_error(completion.status);
        }
        let immediate = completion.immediate.map(u32::from_ne_bytes);
        let opcode = match (completion.kind, immediate, completion.invalidated) {
            (Kind::Write, ..) => abi::ROX_CQE_RECV_WRITE_IMM,
            (Kind::Send, Some(_), _) => abi::ROX_CQE_RECV_IMM,
            (Kind::Send, None, Some(_)) => abi::ROX_CQE_RECV_INV,
            (Kind::Send, None, None) => abi::ROX_CQE_RECV,
        };
        (qp.comp_cntrs).count_request(completion.status, || (opcode, completion.byte_len));
        let (source, network) = self.origin.unzip();
        let is_ipv4 = (network.map(|network| network.is_ipv4))
            .or_else(|| Some(self.endpoint.addresses()?.local.to_ipv4_mapped().is_some()));
        let packet_type = match (completion.status, is_ipv4) {
            (Status::Success, Some(true)) => abi::ROX_PACKET_IPV4,
            (Status::Success, Some(false)) => abi::ROX_PACKET_IPV6,
            _ => abi::ROX_PACKET_NONE,
        };
        let cqe = abi::rox_cqe {
            wr_id: request.wr_id,
            opcode: opcode as u8,
            status: completion.status as u8,
            flags: network.map_or(0, |_| abi::ROX_CQE_WITH_GRH as u8),
            packet_type: packet_type as u8,
            byte_len: completion.byte_len,
            ex: immediate.or(completion.invalidated).unwrap_or(0),
            src_qp: source
                .or(self.endpoint.remote_qpn().map(Qpn::get))
                .unwrap_or(0),
            ..Default::default()
        };
        let cqe = qp
            .strict
            .as_ref()
            .map_or(cqe, |strict| strict.complete(cqe));
        let kernel = request.token.map(|token| KernelCqe { token, network });
        let info = CqeInfo {
            solicited: completion.solicited,
            reuses_timestamp: false,
        };
        qp.complete(&qp.recv_cq, &self.endpoint.stats, cqe, kernel, info);
    }

    #[inline]
    fn served(&mut self, transfer: Transfer, bytes: Option<u32>) {
        let operation = match transfer {
            Transfer::Write => Operation::RemoteWrite,
            Transfer::Read => Operation::RemoteRead,
        };
        self.qp.comp_cntrs.count(operation, bytes);
        if let (Some(strict), Transfer::Read) = (&self.qp.strict, transfer) {
            strict.end_read();
        }
    }

    #[inline]
    fn count(&mut self, event: roce::Event, amount: u32) {
        match event {
            // Its counter is traced as a drop, and this packet is not dropped.
            roce::Event::Kept => self.endpoint.stats.count_untraced(event.into(), amount),
            _ => self.endpoint.count(event.into(), amount),
        }
    }
}

impl<P: Payload> Sink for RqView<'_, &mut P> {
    #[inline(always)]
    fn check(&mut self, reth: &Reth, right: RemoteAccessKind) -> bool {
        match right {
            RemoteAccessKind::Write | RemoteAccessKind::Read if self.is_denied() => false,
            RemoteAccessKind::Write => self.keys().allow(&reth_range(reth), Access::REMOTE_WRITE),
            RemoteAccessKind::Read | RemoteAccessKind::ReadNextPart => {
                self.keys().allow(&reth_range(reth), Access::REMOTE_READ)
            }
        }
    }

    #[inline]
    fn place(&mut self, from: u32, length: u32, target: Target) -> Result<(), PlaceError> {
        if let Some(strict) = &self.qp.strict {
            return self.place_strictly(strict, from, length, target);
        }
        self.copy(from, length, target)
    }

    #[inline]
    fn may_begin_read(&self) -> bool {
        (self.qp.strict.as_ref()).is_none_or(|strict| strict.may_begin_read())
    }

    #[inline]
    fn begin_read(&mut self) {
        if let Some(strict) = &self.qp.strict {
            strict.begin_read();
        }
    }

    fn atomic(&mut self, reth: &Reth, atomic: Atomic) -> Result<u64, PlaceError> {
        if self.is_denied() {
            return Err(PlaceError::Destination);
        }
        self.keys().atomic(reth, atomic).map_err(place_error)
    }

    fn keep(&mut self, position: u64, packet: &Burst, offset: u32) -> bool {
        let bytes = offset as usize..offset.wrapping_add(packet.length) as usize;
        let quota = &self.qp.device.store_quota;
        (self
            .early
            .add(quota, position, *packet, (self.payload, bytes)))
        .is_ok()
    }

    fn flush(&mut self, reth: &Reth, flush: Flush) -> Result<(), PlaceError> {
        if self.is_denied() {
            return Err(PlaceError::Destination);
        }
        self.keys().flush(reth, flush).map_err(place_error)
    }

    fn invalidate(&mut self, rkey: u32) -> Result<(), PlaceError> {
        // On the same-device path, the payload may come from that very key.
        self.payload.release();
        self.invalidate_key(rkey).map_err(place_error)
    }
}
