// SPDX-License-Identifier: GPL-2.0

//! Creating a QP and its work queues.

use super::{
    half::Half,
    receive::Receiver,
    send::Sender,
    Qp,
    Runner, //
};
use crate::{
    abi,
    device::{
        Device,
        Rox, //
    },
    limits,
    memory::{
        Owner,
        Pager, //
    },
    path::Wire,
    queue::{
        Header,
        KernelQueue,
        Posted,
        RecvHeader,
        SendHeader,
        Shape,
        UserQueue,
        Window, //
    },
    ring::{
        self,
        Layout,
        Ring, //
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
    deferred::{
        Timer,
        Work, //
    },
    qp::{
        Capacity,
        Init,
        State,
        Type, //
    },
    shared::SharedMemory,
    table::Entry,
    udata::{
        Protection,
        Udata, //
    },
};

const CACHE_LINE: u32 = 64;
const SGE_SIZE: u32 = size_of::<abi::rox_sge>() as u32;

/// Checks the sizes that a user asks for, and rounds them up to what it gets.
pub(super) fn capacity(asked: Capacity, is_user: bool) -> Result<Capacity> {
    if asked.send_wrs.max(asked.recv_wrs) > limits::QP_REQUESTS
        || asked.send_sges.max(asked.recv_sges) > limits::SGES
        || asked.inline > limits::INLINE_BYTES
    {
        return Err(EINVAL);
    }
    let send_sges = asked.send_sges.max(1);
    // In a ring, inline data takes the place of the pieces, and an entry is whole cache lines.
    let room = (asked.inline.max(send_sges.saturating_mul(SGE_SIZE))).next_multiple_of(CACHE_LINE);
    Ok(Capacity {
        send_wrs: asked.send_wrs.next_power_of_two(),
        recv_wrs: asked.recv_wrs.next_power_of_two(),
        send_sges,
        recv_sges: asked.recv_sges.max(1),
        inline: if is_user { room } else { asked.inline },
    })
}

fn layout<H: Header>(start: usize, shape: Shape) -> Layout {
    let trailer = shape.inline.max(shape.sges.saturating_mul(SGE_SIZE));
    Layout::new(start, shape.depth, trailer.saturating_add(H::SIZE as u32))
}

fn user_queues(
    device: &Device,
    send: Shape,
    recv: Shape,
    udata: &mut Udata<'_>,
) -> Result<(Posted<SendHeader>, Posted<RecvHeader>)> {
    let sq = layout::<SendHeader>(0, send);
    let rq = layout::<RecvHeader>(sq.end(), recv);
    let memory = SharedMemory::new(rq.end())?;
    let response = abi::rox_create_qp_resp {
        mapping: ring::share(udata, &memory, Protection::ReadWrite)?,
        sq: sq.describe(),
        rq: rq.describe(),
        caps: device.qp_caps,
        ..Default::default()
    };
    udata.respond(&response)?;
    Ok((
        Posted::User(UserQueue::new(Ring::new(memory.clone(), sq), send)?),
        Posted::User(UserQueue::new(Ring::new(memory, rq), recv)?),
    ))
}

/// Creates a QP in RESET, on `port` until it is given another, and publishes it.
pub(super) fn create(
    device: &Arc<Device>,
    init: Init<'_, Rox>,
    capacity: Capacity,
    port: u32,
    udata: Option<&mut Udata<'_>>,
) -> Result<Entry<Qp>> {
    let is_user = udata.is_some();
    if init.send_cq.0.is_user != is_user || init.recv_cq.0.is_user != is_user {
        return Err(EINVAL);
    }
    let port = device.port(port).ok_or(EINVAL)?;

    let send = Shape {
        depth: capacity.send_wrs,
        sges: capacity.send_sges,
        inline: capacity.inline,
    };
    let recv = Shape {
        depth: capacity.recv_wrs,
        sges: capacity.recv_sges,
        inline: 0,
    };
    let (sq, rq) = match udata {
        Some(udata) => user_queues(device, send, recv, udata)?,
        None => (
            Posted::Kernel(KernelQueue::new(send)?),
            Posted::Kernel(KernelQueue::new(recv)?),
        ),
    };
    let sender = Sender::new(Window::new(&sq, send)?, Wire::new(port));
    let receiver = Receiver::new(Window::new(&rq, recv)?, Wire::new(port));

    let common = &device.common;
    common.qps.insert(move |index| {
        let runner = Runner {
            qps: common.qps.clone(),
            index,
        };
        try_pin_init!(Qp {
            work <- Work::on(common.workqueue.clone(), runner.clone()),
            bh_work <- Work::in_bh(runner.clone()),
            send_pager <- Pager::new(device, runner.clone()),
            receive_pager <- Pager::new(device, runner.clone()),
            timer <- Timer::new(runner),
            send <- Half::new(new_spinlock!(sender, "rox_send_half")),
            receive <- Half::new(new_spinlock!(receiver, "rox_receive_half")),
            sq,
            rq,
            state: Atomic::new(State::Reset as u32),
            ends <- new_spinlock!(None),
            number: if init.kind == Type::Gsi { 1 } else { index },
            kind: init.kind,
            pd: *init.pd,
            owner: Owner::new(),
            signal_all: init.signal_all,
            send_cq: init.send_cq.0.clone(),
            recv_cq: init.recv_cq.0.clone(),
            events: init.events,
            device: device.clone(),
        })
    })
}
