// SPDX-License-Identifier: GPL-2.0

//! The same-device path: one copy from region to region, with no skb and no CRC.
//!
//! The sender borrows the destination's receive half, and has its answer when the call returns. So
//! no burst that refers to memory is ever queued.

use super::{
    Outbound,
    Unreadable,
    Wire,
    PKEY, //
};
use crate::{
    memory::Payload,
    qp::Qp,
    telemetry::Counter, //
};
use kernel::sync::{
    atomic::Relaxed,
    Arc, //
};
use rdma::{
    bh::BhDisabled,
    qp::Type, //
};
use roce::{
    Ack,
    Burst, //
};

/// What became of a burst.
pub(crate) enum Direct {
    /// It has to go by UDP.
    NotTaken,
    /// Somebody else has the destination for a moment. Nothing was sent.
    Busy,
    /// It was sent, and this is the answer.
    Done(Result<Option<Ack>, Unreadable>),
}

/// Counts packets as if they had been on a wire.
#[inline]
fn count_sent(wire: &Wire, packets: u32, bytes: u32) {
    wire.count_sent(packets, bytes);
    wire.port.count(Counter::TxSameDevicePkts, packets);
}

#[inline]
pub(crate) fn send_direct(
    qp: &Qp,
    wire: &Wire,
    bh: &BhDisabled,
    burst: &Burst,
    payload: &mut impl Payload,
) -> Direct {
    let device = &qp.device;
    let Some(connection) = (wire.peer())
        .filter(|it| device.switches.same_device.load(Relaxed) && wire.is_local(device, it.ends))
    else {
        return Direct::NotTaken;
    };
    let (ends, packets) = (connection.ends, burst.packet_count());

    let peer = device.common.qps.get(connection.qpn.get());
    let Some(peer) = peer.filter(|peer| peer.kind == Type::Rc) else {
        count_sent(wire, packets, burst.length);
        (device.common.addresses).count_drop(ends.reversed(), Counter::RxDropUnknownQp, packets);
        return Direct::Done(Ok(None));
    };
    if !Arc::ptr_eq(&peer.device, device) {
        return Direct::NotTaken;
    }

    let answer = peer.receive.try_with(&peer, bh, |receiver| {
        count_sent(wire, packets, burst.length);
        let executed = receiver.execute(&peer, ends.reversed(), PKEY, burst, payload);
        let mut ack = receiver.take_ack();
        if receiver.wire.remote_qpn() != Some(qp.number) {
            // The peer is connected to some other QP, which is where its answers go.
            if let Some(ack) = ack.take() {
                Outbound::send_ack(device, &receiver.wire, bh, &ack);
            }
        }
        if ack.is_some() {
            count_sent(&receiver.wire, 1, 0);
            wire.port.count(Counter::RxPkts, 1);
        }
        executed.map(|()| ack)
    });
    answer.map_or(Direct::Busy, Direct::Done)
}
