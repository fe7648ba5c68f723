// SPDX-License-Identifier: GPL-2.0

//! Injected faults in what a QP receives.

use super::{
    is_answer,
    parse, //
};
use crate::{
    inject::{
        Effect,
        Opcode,
        Site, //
    },
    path::Summary,
    qp::{
        Arrival,
        Held,
        Qp, //
    },
    telemetry::Counter, //
};
use rdma::bh::BhDisabled;

/// Gives the QP each of the packets as the rules would have it.
#[cold]
pub(super) fn deliver(qp: &Qp, bh: &BhDisabled, arrival: &Arrival<'_>) {
    let (datagrams, Some(port)) = (arrival.datagrams, qp.port()) else {
        return;
    };
    let count = |counter| {
        qp.counters.add(counter, 1);
        port.count(counter, 1);
    };
    for bytes in datagrams.split(arrival.bytes.clone()) {
        let Ok((packet, [opcode, ..])) = parse(datagrams, &bytes) else {
            continue;
        };
        let is_answer = is_answer(&packet);
        let pass = || {
            let one = Arrival {
                bytes: bytes.clone(),
                first: Some(&packet),
                ..*arrival
            };
            qp.take(bh, is_answer, one);
        };
        let kind = Summary::from(&packet.body).kind;
        let opcodes = [Opcode::Kind(kind), Opcode::Bth(opcode)];
        match (qp.device.injector).judge(Site::Rx, qp.number, port, &opcodes) {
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
                let held = Held::keep(qp, datagrams, bytes);
                match held.and_then(|packet| qp.hold(Held::Incoming { packet, is_answer }, ns)) {
                    Ok(()) => count(Counter::FaultDelayedPkts),
                    Err(_) => qp.count_drop_at(port, Counter::RxDropFault, 1),
                }
            }
        }
    }
}
