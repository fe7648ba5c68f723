// SPDX-License-Identifier: GPL-2.0

//! Creating a QP and its work queues.

use super::{
    comp_cntr::CompCntrs,
    device::Device,
    half::Half,
    inject::QpFaults,
    latency::Latency,
    requester::SendHalf,
    responder::RecvHalf,
    strict::Strict,
    Qp,
    Sources, //
};
use crate::{
    base::{
        abi,
        limits,
        HalfStats,
        QpCounters,
        Role,
        Waker, //
    },
    mr::{
        Pd,
        QpId, //
    },
    net::Endpoint,
    queue::{
        self,
        Cq,
        KernelQueue,
        RecvHeader,
        Ring,
        SendHeader,
        Srq,
        UserQueue,
        WorkQueue,
        WqShape,
        WqeCache, //
    },
};
use kernel::{
    new_spinlock,
    prelude::*,
    sync::{
        atomic::Atomic,
        Arc, //
    },
};
use rdma::{
    qp::{
        Capacity,
        Events,
        State,
        Type, //
    },
    udata::{
        Protection,
        Udata, //
    },
    wr::Adopter, //
};
use support::{
    mm::shared::SharedMemory,
    workqueue::Work,
    xarray::Entry, //
};

const CACHE_LINE: u32 = 64;

/// What a QP is created with.
pub(crate) struct QpInit {
    pub(crate) kind: Type,
    pub(crate) pd: Pd,
    pub(crate) send_cq: Arc<Cq>,
    pub(crate) recv_cq: Arc<Cq>,
    pub(crate) srq: Option<Arc<Srq>>,
    /// A kernel user's right to take work requests from the SRQ.
    pub(crate) adopter: Option<Adopter>,
    /// The result of [`round_capacity`].
    pub(crate) capacity: Capacity,
    pub(crate) signal_all: bool,
    /// The QP is on this port until `modify_qp` gives it another.
    pub(crate) port: u32,
    pub(crate) events: Events,
}

/// Checks the sizes that a user asks for, and rounds them up to what it gets.
pub(crate) fn round_capacity(
    mut asked: Capacity,
    has_srq: bool,
    is_user: bool,
) -> Result<Capacity> {
    if has_srq {
        (asked.recv_wrs, asked.recv_sges) = (0, 0);
    }
    if asked.send_wrs.max(asked.recv_wrs) > limits::QP_REQUESTS
        || asked.send_sges.max(asked.recv_sges) > limits::SGES
        || asked.inline > limits::INLINE_BYTES
    {
        return Err(EINVAL);
    }
    let send_sges = asked.send_sges.max(1);
    // In a ring, inline data takes the place of the SGEs, and a WQE is whole cache lines.
    let room = (asked
        .inline
        .max(send_sges.saturating_mul(WqShape::SGE_SIZE)))
    .next_multiple_of(CACHE_LINE);
    let own = |size| if has_srq { 0 } else { size };
    Ok(Capacity {
        send_wrs: asked.send_wrs.next_power_of_two(),
        recv_wrs: own(asked.recv_wrs.next_power_of_two()),
        send_sges,
        recv_sges: own(asked.recv_sges.max(1)),
        inline: if is_user { room } else { asked.inline },
    })
}

/// Makes a process's send ring, and its receive ring if it has no SRQ.
fn user_queues(
    device: &Device,
    send: WqShape,
    recv: Option<WqShape>,
    udata: &mut Udata<'_>,
) -> Result<(WorkQueue<SendHeader>, Option<WorkQueue<RecvHeader>>)> {
    let sq = send.layout::<SendHeader>(0);
    let rq = recv.map(|recv| recv.layout::<RecvHeader>(sq.end()));
    let memory = SharedMemory::new(rq.unwrap_or(sq).end())?;
    let response = abi::rox_create_qp_resp {
        mapping: queue::share(udata, &memory, Protection::ReadWrite)?,
        sq: sq.describe(),
        rq: rq.map(|rq| rq.describe()).unwrap_or_default(),
        caps: device.qp_caps,
        ..Default::default()
    };
    udata.respond(&response)?;
    let queue = |layout, shape| UserQueue::new(Ring::new(memory.clone(), layout), shape);
    let rq = rq.zip(recv).map(|(layout, shape)| queue(layout, shape));
    Ok((
        WorkQueue::User(queue(sq, send)?),
        rq.transpose()?.map(WorkQueue::User),
    ))
}

fn kernel_queues(
    send: WqShape,
    recv: Option<WqShape>,
) -> Result<(WorkQueue<SendHeader>, Option<WorkQueue<RecvHeader>>)> {
    let rq = recv.map(KernelQueue::new).transpose()?;
    Ok((
        WorkQueue::Kernel(KernelQueue::new(send)?),
        rq.map(WorkQueue::Kernel),
    ))
}

fn read_options(udata: Option<&mut Udata<'_>>) -> Result<abi::rox_create_qp> {
    let options = udata.map(|udata| udata.request(0)).transpose()?;
    let options: abi::rox_create_qp = options.unwrap_or_default();
    if options.reserved != 0 || options.flags & !abi::ROX_CREATE_QP_STRICT != 0 {
        return Err(EOPNOTSUPP);
    }
    Ok(options)
}

/// Creates a QP in RESET, and adds it to the QP table.
///
/// Dropping the result removes it, waits until no CPU uses it, and cancels its timers and work.
pub(crate) fn create_qp(
    device: &Arc<Device>,
    init: QpInit,
    mut udata: Option<&mut Udata<'_>>,
) -> Result<Entry<Qp>> {
    let options = read_options(udata.as_deref_mut())?;
    let (is_user, capacity) = (udata.is_some(), init.capacity);
    let creator = udata.as_deref().map(Udata::creator);
    if init.send_cq.is_user != is_user
        || init.recv_cq.is_user != is_user
        || init.srq.as_ref().is_some_and(|srq| srq.is_user != is_user)
    {
        return Err(EINVAL);
    }
    let port = device.ports().get(init.port).ok_or(EINVAL)?;

    let send_shape = WqShape {
        depth: capacity.send_wrs,
        sges: capacity.send_sges,
        inline: capacity.inline,
        datagrams: matches!(init.kind, Type::Ud | Type::Gsi),
    };
    let own_shape = init.srq.is_none().then_some(WqShape {
        depth: capacity.recv_wrs,
        sges: capacity.recv_sges,
        inline: 0,
        datagrams: false,
    });
    let (sq, rq) = match udata {
        Some(udata) => user_queues(device, send_shape, own_shape, udata)?,
        None => kernel_queues(send_shape, own_shape)?,
    };
    let (recv_shape, rq) = match init.srq {
        Some(srq) => (srq.shape, WorkQueue::Shared(srq, init.adopter)),
        None => own_shape.zip(rq).ok_or(EINVAL)?,
    };
    let sends = WqeCache::new(&sq, send_shape)?;
    let receives = WqeCache::new(&rq, recv_shape)?;
    let counters = QpCounters::new()?;

    let qps = &device.demux.qps;
    qps.insert(move |index| {
        let waker = Waker::new(qps.clone(), index);
        let number = if init.kind == Type::Gsi { 1 } else { index };
        let endpoint = move |role, counters: &Arc<QpCounters>| {
            let has_window = init.kind == Type::Rc && role == Role::Requester;
            HalfStats::new(port, number, counters, role).map(|it| Endpoint::new(it, has_window))
        };
        let strict = Strict::new(&options, &waker);
        try_pin_init!(Qp {
            work <- Work::on(device.workqueue.clone(), waker.clone()),
            bh_work <- Work::in_bh(waker.clone()),
            // Each half is made only here, so that the two never take up the stack together.
            send <- {
                let half = SendHalf::new(sends, endpoint(Role::Requester, &counters)?);
                Half::new(new_spinlock!(half, "rox_send_half"), device, waker.clone())?
            },
            recv <- {
                let half = RecvHalf::new(receives, endpoint(Role::Responder, &counters)?);
                Half::new(new_spinlock!(half, "rox_receive_half"), device, waker)?
            },
            sq,
            rq,
            state: Atomic::new(State::Reset as u32),
            failing: Atomic::new(0),
            sources <- new_spinlock!(Sources::None),
            port_number: Atomic::new(port.number.into()),
            cnp_pending: Atomic::new(false),
            number,
            index,
            kind: init.kind,
            id: QpId::new(),
            pd: init.pd,
            signal_all: init.signal_all,
            send_cq: init.send_cq,
            recv_cq: init.recv_cq,
            events: init.events,
            counters,
            creator,
            comp_cntrs: CompCntrs::default(),
            latency: Latency::new(),
            faults <- QpFaults::new(options.fault_tag),
            strict: strict?,
            device: device.clone(),
        })
    })
}
