// SPDX-License-Identifier: GPL-2.0

//! Injecting faults into the packets that a QP receives.

use super::{
    delay::{
        clone_skb,
        delay,
        DelayedPacket, //
    },
    rule::{
        Effect,
        Opcode,
        Site, //
    },
};
use crate::{
    base::{
        Counter,
        PacketSummary,
        Role, //
    },
    net::RxBatch,
    qp::Qp, //
};
use support::sync::bh::BhDisabled;

/// Applies the rules to the current packet of `batch`, which is for the half of `qp` with `role`.
#[cold]
pub(crate) fn receive(qp: &Qp, bh: &BhDisabled, role: Role, batch: &mut RxBatch<'_>) {
    if let Some((packet, port)) = batch.packet().zip(qp.port()) {
        let count = |counter| {
            qp.counters.add(counter, 1);
            port.count(counter, 1);
        };
        let pass = || qp.receive(bh, role, &mut batch.current_only());
        let (bytes, mut opcode) = (batch.current_bytes(), [0]);
        if let Some(bth) = batch.datagrams.span(bytes.start, 1) {
            bth.read(&mut opcode);
        }
        let opcodes = [
            Opcode::Kind(PacketSummary::from(&packet.body).kind),
            Opcode::Bth(u8::from_be_bytes(opcode)),
        ];
        match (qp.device.injector).evaluate(Site::Rx, qp, port, &opcodes) {
            None => pass(),
            Some(Effect::Refuse) => qp.count_drop_at(port, Counter::RxDropFault, 1),
            Some(Effect::Corrupt) => {
                count(Counter::FaultCorruptedPkts);
                port.count_drop(0, Counter::RxIcrcEncapsulated, 1);
            }
            Some(Effect::Duplicate) => {
                count(Counter::FaultDuplicatedPkts);
                pass();
                pass();
            }
            Some(Effect::Delay { ns }) => {
                let skb = clone_skb(qp, batch.datagrams, bytes);
                match skb.and_then(|skb| delay(qp, DelayedPacket::Incoming(skb, role), ns)) {
                    Ok(()) => count(Counter::FaultDelayedPkts),
                    Err(_) => qp.count_drop_at(port, Counter::RxDropFault, 1),
                }
            }
        }
    }
    batch.advance();
}
