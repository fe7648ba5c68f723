// SPDX-License-Identifier: GPL-2.0

//! Completion queues.

use crate::{
    abi,
    device::Rox,
    limits,
    ring::{
        self,
        Layout,
        Ring, //
    },
    telemetry::CoreClock, //
};
use kernel::{
    alloc::flags::__GFP_NOWARN,
    new_spinlock_irq,
    prelude::*,
    sync::{
        Arc,
        SpinLockIrq, //
    },
};
use rdma::{
    cq::{
        Completion,
        CompletionQueue,
        Extra,
        Init,
        Notifier,
        Opcode,
        Polled, //
    },
    shared::SharedMemory,
    udata::{
        Protection,
        Udata, //
    },
    wr::Completed, //
};

/// A completion did not fit, and the CQ takes no more.
pub(crate) struct Overrun;

enum Store {
    User(Ring),
    Kernel {
        entries: KVVec<Option<(Completed, abi::rox_cqe)>>,
        consumer: u32,
    },
}

struct State {
    store: Store,
    producer: u32,
    overrun: bool,
}

impl State {
    fn consumer(&self) -> u32 {
        match &self.store {
            Store::User(ring) => ring.consumer(),
            Store::Kernel { consumer, .. } => *consumer,
        }
    }
}

#[pin_data]
pub(crate) struct Cq {
    #[pin]
    state: SpinLockIrq<State>,
    /// A power of two.
    capacity: u32,
    /// The clock, if completions are stamped.
    clock: Option<CoreClock>,
    notifier: Arc<Notifier>,
    pub(crate) is_user: bool,
}

impl Cq {
    fn slot(&self, index: u32) -> usize {
        (index & self.capacity.wrapping_sub(1)) as usize
    }

    /// Adds a completion, which for a kernel user's request comes with its `token`.
    pub(crate) fn push(
        &self,
        mut cqe: abi::rox_cqe,
        token: Option<Completed>,
        solicited: bool,
    ) -> Result<(), Overrun> {
        let mut guard = self.state.lock();
        let state = &mut *guard;
        if state.overrun {
            return Err(Overrun);
        }
        let index = state.producer;
        if index.wrapping_sub(state.consumer()) >= self.capacity {
            state.overrun = true;
            if let Store::User(ring) = &state.store {
                ring.set_flags(abi::ROX_RING_OVERRUN);
            }
            drop(guard);
            self.notifier.overrun();
            return Err(Overrun);
        }

        // Under the lock, so that the stamps are in the order of the entries.
        if let Some(clock) = &self.clock {
            cqe.timestamp = clock.now();
        }
        state.producer = index.wrapping_add(1);
        match &mut state.store {
            Store::User(ring) => {
                ring.memory()
                    .write(ring.entry(index), &cqe)
                    .map_err(|_| Overrun)?;
                ring.set_producer(state.producer);
            }
            Store::Kernel { entries, .. } => {
                *entries.get_mut(self.slot(index)).ok_or(Overrun)? = token.map(|it| (it, cqe));
            }
        }
        drop(guard);

        let failed = cqe.status != roce::Status::Success as u8;
        self.notifier.completed(solicited || failed);
        Ok(())
    }
}

/// Decodes an entry as the provider does.
fn decode(cqe: &abi::rox_cqe) -> Result<Completion> {
    let (opcode, extra) = match cqe.opcode.into() {
        abi::ROX_CQE_SEND | abi::ROX_CQE_SEND_IMM => (Opcode::Send, Extra::None),
        abi::ROX_CQE_WRITE | abi::ROX_CQE_WRITE_IMM => (Opcode::RdmaWrite, Extra::None),
        abi::ROX_CQE_RECV => (Opcode::Recv, Extra::None),
        abi::ROX_CQE_RECV_IMM => (Opcode::Recv, Extra::Immediate(cqe.ex)),
        abi::ROX_CQE_RECV_INV => (Opcode::Recv, Extra::Invalidated(cqe.ex)),
        abi::ROX_CQE_RECV_WRITE_IMM => (Opcode::RecvRdmaWithImm, Extra::Immediate(cqe.ex)),
        _ => return Err(EINVAL),
    };
    Ok(Completion {
        status: cqe.status,
        opcode,
        extra,
        byte_len: cqe.byte_len,
        src_qp: cqe.src_qp,
        port: cqe.port_num,
    })
}

fn user_store(capacity: u32, udata: &mut Udata<'_>) -> Result<Store> {
    let layout = Layout::new(0, capacity, size_of::<abi::rox_cqe>() as u32);
    let memory = SharedMemory::new(layout.end())?;
    let response = abi::rox_create_cq_resp {
        comp_mask: 0,
        mapping: ring::share(udata, &memory, Protection::ReadWrite)?,
        ring: layout.describe(),
    };
    udata.respond(&response)?;
    Ok(Store::User(Ring::new(memory, layout)))
}

fn kernel_store(capacity: u32) -> Result<Store> {
    let mut entries = KVVec::with_capacity(capacity as usize, GFP_KERNEL | __GFP_NOWARN)?;
    for _ in 0..capacity {
        entries.push(None, GFP_KERNEL)?;
    }
    Ok(Store::Kernel {
        entries,
        consumer: 0,
    })
}

/// A CQ as the RDMA core knows it. Its QPs keep the rest.
pub(crate) struct Handle(pub(crate) Arc<Cq>);

impl CompletionQueue<Rox> for Handle {
    fn create(rox: &Rox, init: Init, udata: Option<&mut Udata<'_>>) -> Result<Self> {
        if !(1..=limits::CQ_ENTRIES).contains(&init.entries) {
            return Err(EINVAL);
        }
        let capacity = init.entries.next_power_of_two();
        let is_user = udata.is_some();
        let store = match udata {
            Some(udata) => user_store(capacity, udata)?,
            None => kernel_store(capacity)?,
        };
        let cq = pin_init!(Cq {
            state <- new_spinlock_irq!(State {
                store,
                producer: 0,
                overrun: false,
            }),
            capacity,
            clock: init.timestamps.then_some(rox.device.clock),
            notifier: init.notifier,
            is_user,
        });
        Ok(Self(Arc::pin_init(cq, GFP_KERNEL_ACCOUNT)?))
    }

    fn capacity(&self) -> u32 {
        self.0.capacity
    }

    fn poll(&self, polled: &mut Polled<'_>) -> Result {
        let state = &mut *self.0.state.lock();
        let Store::Kernel { entries, consumer } = &mut state.store else {
            return Err(EINVAL);
        };
        while *consumer != state.producer && !polled.is_full() {
            let entry = entries.get_mut(self.0.slot(*consumer)).ok_or(EINVAL)?;
            let completion = entry.as_ref().map(|(_, cqe)| decode(cqe)).transpose()?;
            if let Some(((token, _), completion)) = entry.take().zip(completion) {
                polled.push(token, &completion);
            }
            *consumer = consumer.wrapping_add(1);
        }
        Ok(())
    }

    fn is_empty(&self) -> bool {
        let state = self.0.state.lock();
        state.producer == state.consumer()
    }
}

#[kunit_tests(rox_cq)]
mod tests {
    use super::*;

    fn decoded(opcode: u32) -> Result<(Opcode, Extra)> {
        let cqe = abi::rox_cqe {
            opcode: opcode as u8,
            ex: 7,
            ..Default::default()
        };
        decode(&cqe).map(|completion| (completion.opcode, completion.extra))
    }

    #[test]
    fn every_opcode_decodes() {
        for (opcode, expected) in [
            (abi::ROX_CQE_SEND, (Opcode::Send, Extra::None)),
            (abi::ROX_CQE_SEND_IMM, (Opcode::Send, Extra::None)),
            (abi::ROX_CQE_WRITE, (Opcode::RdmaWrite, Extra::None)),
            (abi::ROX_CQE_WRITE_IMM, (Opcode::RdmaWrite, Extra::None)),
            (abi::ROX_CQE_RECV, (Opcode::Recv, Extra::None)),
            (abi::ROX_CQE_RECV_IMM, (Opcode::Recv, Extra::Immediate(7))),
            (abi::ROX_CQE_RECV_INV, (Opcode::Recv, Extra::Invalidated(7))),
            (
                abi::ROX_CQE_RECV_WRITE_IMM,
                (Opcode::RecvRdmaWithImm, Extra::Immediate(7)),
            ),
        ] {
            assert_eq!(decoded(opcode), Ok(expected));
        }
    }

    #[test]
    fn unknown_opcode_is_einval() {
        for opcode in [0, 127, 255] {
            assert_eq!(decoded(opcode), Err(EINVAL));
        }
    }
}
