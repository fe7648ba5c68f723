// SPDX-License-Identifier: GPL-2.0

//! The requester's view of the send queue and its memory.

use super::Pause;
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
        store::PacketStore,
        Qp, //
    },
    queue::{
        Action,
        CqeInfo,
        KernelCqe,
        SendHeader,
        Wqe,
        WqeCache, //
    },
};
use kernel::sync::atomic::Relaxed;
use rdma::mr::Access;
use roce::{
    requester::{
        Egress,
        Request,
        ResponseSink,
        SendQueue,
        Verb, //
    },
    Ack,
    Event,
    Operation,
    PlaceError,
    Qpn,
    Requester,
    Response,
    Status,
    ATOMIC_LEN, //
};
use support::{
    mm::span::Span,
    time, //
};

/// Where the next CQE's timestamp comes from. The CQEs that one ACK adds share one clock read.
#[derive(Clone, Copy, PartialEq)]
enum Timestamp {
    /// The clock, since no ACK is being handled.
    Own,
    /// The clock, since this is the ACK's first CQE.
    FirstOfAck,
    /// The CQE before it.
    Shared,
}

/// What the requester calls to fetch WQEs, complete them and place the payload `P` of a response.
pub(crate) struct SqView<'a, P> {
    pub(crate) qp: &'a Qp,
    pub(crate) endpoint: &'a Endpoint,
    pub(super) wqes: &'a mut WqeCache<SendHeader>,
    early: &'a mut PacketStore<Response>,
    mr_cache: &'a MrCache,
    /// The time that the requester last asked for.
    pub(super) now_ns: u64,
    timestamp: Timestamp,
    /// How many packets of the last burst were retransmissions.
    pub(super) resent: u32,
    /// The payload of the response that is being handled.
    payload: P,
}

/// Returns a WQE as the requester takes it, or the status that it fails with.
#[inline]
fn describe(wqe: &Wqe<SendHeader>) -> Result<Request, Status> {
    if let Some(status) = wqe.error {
        return Err(status);
    }
    let (verb, length) = match wqe.header.action {
        Action::Transfer(verb) => (verb, wqe.length),
        Action::Bufferless(verb, length) => (verb, length),
        Action::Datagram(_) => (Verb::Send, wqe.length),
        Action::Bind(_) | Action::Invalidate(_) | Action::Register => (Verb::Local, 0),
        Action::Invalid => return Err(Status::LocalQpOperation),
    };
    Ok(Request {
        verb,
        length,
        immediate: wqe.header.immediate,
        solicited: wqe.header.solicited,
        // An earlier WQE may still need the key for a retransmission.
        fence: wqe.header.fence || matches!(wqe.header.action, Action::Invalidate(_)),
    })
}

/// Checks a new WQE before any part of it is sent, and returns the status that it fails with.
#[inline(always)]
fn check(
    qp: &Qp,
    endpoint: &Endpoint,
    keys: KeyScope<'_>,
    wqe: &Wqe<SendHeader>,
) -> Option<Status> {
    let most = match wqe.header.action {
        Action::Datagram(to) if to.av.port != endpoint.port().number.into() => {
            return Some(Status::LocalQpOperation)
        }
        Action::Datagram(_) => endpoint.port().mtu().bytes(),
        _ => roce::MAX_MESSAGE,
    };
    if !qp.device.allows(&wqe.header) {
        return Some(Status::LocalQpOperation);
    }
    let access = wqe.header.buffer_access()?;
    if wqe.length > most {
        return Some(Status::LocalLength);
    }
    // The buffer of a READ or an atomic is checked as its response is placed, so that an error of
    // the responder's comes first.
    let is_source = !access.contains(Access::LOCAL_WRITE);
    (is_source && !wqe.buffer(&qp.sq).allows(keys, access)).then_some(Status::LocalProtection)
}

impl<'a> SqView<'a, ()> {
    #[inline]
    pub(super) fn new(
        qp: &'a Qp,
        endpoint: &'a Endpoint,
        wqes: &'a mut WqeCache<SendHeader>,
        early: &'a mut PacketStore<Response>,
        mr_cache: &'a MrCache,
    ) -> Self {
        Self {
            qp,
            endpoint,
            wqes,
            early,
            mr_cache,
            now_ns: 0,
            timestamp: Timestamp::Own,
            resent: 0,
            payload: (),
        }
    }
}

impl<'a, P> SqView<'a, P> {
    #[inline]
    pub(super) fn keys(&self) -> KeyScope<'a> {
        (self.qp).keys(&self.qp.send.waiter, self.mr_cache, &self.endpoint.stats)
    }

    /// Returns the same view with the payload of a response.
    #[inline]
    pub(crate) fn with<Q>(&mut self, payload: Q) -> SqView<'_, Q> {
        SqView {
            qp: self.qp,
            endpoint: self.endpoint,
            wqes: self.wqes,
            early: self.early,
            mr_cache: self.mr_cache,
            now_ns: 0,
            timestamp: Timestamp::Own,
            resent: 0,
            payload,
        }
    }

    /// Gives `requester` an ACK or a NAK. All the CQEs that this adds get one timestamp.
    #[inline]
    pub(crate) fn handle_ack(&mut self, requester: &mut Requester, ack: &Ack) {
        if let Some((_, received)) = Counter::of_nak(ack.syndrome) {
            self.endpoint.count(received, 1);
        }
        self.timestamp = Timestamp::FirstOfAck;
        requester.handle_ack(self, ack);
        self.timestamp = Timestamp::Own;
    }

    /// Executes WQE `index`, which is a local operation on a key, and gives `requester` the result.
    pub(super) fn execute(&mut self, requester: &mut Requester, index: u32) -> Result<(), Pause> {
        let result = self.change_key(index);
        if result == Err(AccessError::Retry) {
            requester.local_stalled();
            return Err(Pause::Memory);
        }
        requester.local_done(self, result.map_err(|_| Status::MemoryManagement));
        Ok(())
    }

    fn change_key(&mut self, index: u32) -> Result<(), AccessError> {
        let keys = self.keys();
        let wqe = self.wqes.get_mut(index).ok_or(AccessError::Denied)?;
        match wqe.header.action {
            Action::Bind(bind) => keys.bind(&bind),
            Action::Invalidate(key) => keys.invalidate(key, false, wqe.slot()),
            _ => keys.register(wqe.slot().ok_or(AccessError::Denied)?),
        }
    }

    /// Returns the buffer of the oldest WQE, for its response.
    #[inline]
    fn destination<'w>(
        qp: &'w Qp,
        wqes: &'w WqeCache<SendHeader>,
    ) -> Result<Buffer<'w>, PlaceError> {
        let wqe = wqes.get(wqes.oldest()).ok_or(PlaceError::Device)?;
        Ok(wqe.buffer(&qp.sq))
    }

    fn count_error(&self, status: Status) {
        self.endpoint.count(Counter::ReqCqeError, 1);
        let cause = match status {
            Status::Flushed => Counter::ReqCqeFlushError,
            Status::RemoteAccess => Counter::ReqRemoteAccessErrors,
            Status::RemoteInvalidRequest => Counter::ReqRemoteInvalidRequest,
            Status::RetryExceeded => Counter::ReqTransportRetriesExceeded,
            Status::RnrRetryExceeded => Counter::ReqRnrRetriesExceeded,
            _ => return,
        };
        self.endpoint.count(cause, 1);
    }
}

impl<P> SendQueue for SqView<'_, P> {
    #[inline(always)]
    fn request(&mut self, index: u32) -> Option<Result<Request, Status>> {
        if let Some(wqe) = self.wqes.get(index) {
            return Some(describe(wqe));
        }
        let keys = self.keys();
        let wqe = self.wqes.fetch(&self.qp.sq)?;
        self.qp.time_posts();
        trace::post(&self.endpoint.stats, || {
            (wqe.wr_id(), wqe.header.cqe_opcode(), wqe.length)
        });
        wqe.error = (wqe.error).or_else(|| check(self.qp, self.endpoint, keys, wqe));
        Some(describe(wqe))
    }

    #[inline(always)]
    fn complete(&mut self, status: Status) {
        let qp = self.qp;
        let Some(oldest) = self.wqes.get(self.wqes.oldest()) else {
            return;
        };
        if let Some(histogram) = qp.histogram() {
            let opcode = oldest.header.cqe_opcode();
            histogram.completed(self.wqes.oldest(), opcode, status == Status::Success);
        }
        let is_reported = status != Status::Success || oldest.header.signaled || qp.signal_all;
        if !is_reported {
            self.wqes.omit_completion(&qp.sq);
        }
        let Some(request) = self.wqes.retire(&qp.sq) else {
            return;
        };
        let moved = match request.header.action {
            // An atomic's buffer may be longer than its result.
            Action::Transfer(Verb::Remote {
                operation: Operation::Atomic(_),
                ..
            }) => request.length.min(ATOMIC_LEN),
            _ => request.length,
        };
        (qp.comp_cntrs).count_request(status, || (request.header.cqe_opcode(), moved));
        if status != Status::Success {
            self.count_error(status);
        } else if !is_reported {
            return;
        }
        let cqe = abi::rox_cqe {
            wr_id: request.wr_id,
            opcode: request.header.cqe_opcode() as u8,
            status: status as u8,
            byte_len: match request.header.action {
                Action::Bufferless(_, length) => length,
                _ => moved,
            },
            src_qp: self.endpoint.remote_qpn().map_or(0, Qpn::get),
            ..Default::default()
        };
        let kernel = request.token.map(|token| KernelCqe {
            token,
            network: None,
        });
        let info = CqeInfo {
            solicited: false,
            reuses_timestamp: self.timestamp == Timestamp::Shared,
        };
        if self.timestamp == Timestamp::FirstOfAck {
            self.timestamp = Timestamp::Shared;
        }
        qp.complete(&qp.send_cq, &self.endpoint.stats, cqe, kernel, info);
    }

    #[inline]
    fn delivered(&mut self, bytes: u32) {
        self.endpoint.count(Counter::DeliveredBytes, bytes);
    }

    fn is_kept(&mut self, position: u64) -> bool {
        self.early.has(position)
    }

    fn drop_kept_from(&mut self, position: u64) {
        self.early.drop_from(position);
    }

    fn count(&mut self, event: Event, amount: u32) {
        if event == Event::Retransmitted {
            self.resent = amount;
        }
        self.endpoint.count(event.into(), amount);
    }

    fn now(&mut self) -> u64 {
        self.now_ns = time::monotonic_ns();
        self.now_ns
    }

    fn egress(&mut self) -> Egress {
        self.endpoint.egress()
    }

    fn congested_until(&self) -> u64 {
        self.qp.device.congested_until.load(Relaxed)
    }

    fn set_congested_until(&mut self, time: u64) {
        self.qp.device.congested_until.store(time, Relaxed);
    }
}

impl<P: Payload> ResponseSink for SqView<'_, &mut P> {
    #[inline]
    fn place(&mut self, from: u32, length: u32, to: u32) -> Result<(), PlaceError> {
        let (keys, buffer) = (self.keys(), Self::destination(self.qp, self.wqes)?);
        if let Some(strict) = &self.qp.strict {
            return strict.place_response((keys, buffer), (self.payload, from), to, length);
        }
        let destination = BufferCursor::new(buffer, keys, Access::LOCAL_WRITE, to, length);
        mr::copy(destination, self.payload, from)
    }

    fn place_original(&mut self, original: u64) -> Result<(), PlaceError> {
        let (keys, buffer) = (self.keys(), Self::destination(self.qp, self.wqes)?);
        let destination = BufferCursor::new(buffer, keys, Access::LOCAL_WRITE, 0, ATOMIC_LEN);
        mr::copy(destination, &mut Span::from(&original.to_ne_bytes()[..]), 0)
    }

    fn keep(&mut self, position: u64, packet: &Response, from: u32) -> bool {
        let bytes = from as usize..from.wrapping_add(packet.length) as usize;
        let quota = &self.qp.device.store_quota;
        (self
            .early
            .add(quota, position, *packet, (self.payload, bytes)))
        .is_ok()
    }
}
