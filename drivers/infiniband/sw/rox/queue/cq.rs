// SPDX-License-Identifier: GPL-2.0

//! Completion queues.

use super::{
    moderator::Moderator,
    ring::{
        Ring,
        RingLayout, //
    },
};
use crate::base::{
    abi,
    limits,
    CoreClock, //
};
use kernel::{
    new_spinlock_irq,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Full,
            Relaxed, //
        },
        barrier::smp_mb,
        lock::spinlock::SpinLockIrqGuard,
        Arc,
        SetOnce,
        SpinLockIrq, //
    },
};
use rdma::{
    cq::{
        Completion,
        Extra,
        Init,
        Network,
        Notifier,
        Opcode,
        Polled, //
    },
    udata::Udata,
    wr::{
        Backlog,
        Completed, //
    },
};

/// A CQE did not fit, and the CQ takes no more.
pub(crate) struct Overrun;

/// What a kernel user's CQE has besides the fields that a process would get.
pub(crate) struct KernelCqe {
    pub(crate) token: Completed,
    pub(crate) network: Option<Network>,
}

/// What a CQ needs to know about a new CQE, besides its contents.
#[derive(Clone, Copy)]
pub(crate) struct CqeInfo {
    pub(crate) solicited: bool,
    /// The same ACK has just added another CQE to this CQ, so both get the same timestamp.
    pub(crate) reuses_timestamp: bool,
}

enum Store {
    User(Ring),
    Kernel {
        entries: KVVec<Option<(KernelCqe, abi::rox_cqe)>>,
        consumer: u32,
    },
}

struct State {
    store: Store,
    /// The number of entries, a power of two.
    capacity: u32,
    producer: u32,
    overrun: bool,
    /// The latest timestamp.
    stamp: u64,
    /// What `producer` was when the process last armed the CQ in its ring.
    armed_at: Option<u32>,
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
    /// The clock, if completions are stamped.
    clock: Option<CoreClock>,
    notifier: Arc<Notifier>,
    /// It is allocated when the CQ is first moderated.
    moderator: SetOnce<Pin<KBox<Moderator>>>,
    pub(crate) is_user: bool,
    /// The sum of the depths of the work queues that complete here.
    reserved: Atomic<u64>,
    /// The free entries of a kernel user's CQ, for posts to read without its lock.
    free: Atomic<u32>,
    /// The capacity that it was created with. Only a process's CQ is ever resized.
    size: u32,
}

fn slot(index: u32, capacity: u32) -> usize {
    (index & capacity.wrapping_sub(1)) as usize
}

impl Cq {
    /// Records that a work queue completes here, until [`Self::unreserve`].
    pub(crate) fn reserve(&self, depth: u32) {
        self.reserved.fetch_add(depth.into(), Relaxed);
    }

    pub(crate) fn unreserve(&self, depth: u32) {
        self.reserved.fetch_sub(depth.into(), Relaxed);
    }

    /// Fails with `ENOMEM` if a kernel user's next request to a queue might overrun the CQ.
    ///
    /// That is never so where hardware would take the request. The provider decides for a process.
    #[inline]
    pub(crate) fn admit(&self, depth: u32, backlog: Backlog) -> Result {
        let depth = u64::from(depth);
        if backlog.unpolled < depth {
            return Ok(());
        }
        let free = self.free.load(Relaxed);
        // The new request, and one that may be on its way from the queue to the CQ.
        let own = backlog.incomplete.saturating_add(2);
        let others = self.reserved.load(Relaxed).saturating_sub(depth);
        // A user who never signals has nothing to poll, and must get on even with a small CQ.
        let within_depth = free == self.size && own <= depth.max(2);
        (within_depth || own.saturating_add(others) <= free.into())
            .then_some(())
            .ok_or(ENOMEM)
    }

    #[inline]
    fn publish_free(&self, state: &State) {
        let used = state.producer.wrapping_sub(state.consumer());
        self.free.store(self.size.saturating_sub(used), Relaxed);
    }

    /// Puts the CQ into the overrun state, and raises the event the first time.
    #[cold]
    pub(crate) fn overrun(&self) {
        self.overrun_locked(self.state.lock());
    }

    #[cold]
    fn overrun_locked(&self, mut state: SpinLockIrqGuard<'_, State>) -> Overrun {
        if !core::mem::replace(&mut state.overrun, true) {
            if let Store::User(ring) = &state.store {
                ring.set_flags(abi::ROX_RING_OVERRUN);
            }
            drop(state);
            self.notifier.overrun();
        }
        Overrun
    }

    /// Adds a CQE, with its timestamp, and raises the completion event if the CQ is armed.
    pub(crate) fn push(
        &self,
        mut cqe: abi::rox_cqe,
        kernel: Option<KernelCqe>,
        info: CqeInfo,
    ) -> Result<(), Overrun> {
        let mut guard = self.state.lock();
        let state = &mut *guard;
        let index = state.producer;
        if state.overrun || index.wrapping_sub(state.consumer()) >= state.capacity {
            return Err(self.overrun_locked(guard));
        }

        // Under the lock, so that the stamps are in the order of the entries.
        if let (Some(clock), false) = (&self.clock, info.reuses_timestamp) {
            state.stamp = clock.now();
        }
        cqe.timestamp = state.stamp;
        state.producer = index.wrapping_add(1);
        match &mut state.store {
            Store::User(ring) => {
                ring.memory()
                    .write(ring.entry(index), &cqe)
                    .map_err(|_| Overrun)?;
                ring.set_producer(state.producer);
            }
            Store::Kernel { entries, .. } => {
                *entries
                    .get_mut(slot(index, state.capacity))
                    .ok_or(Overrun)? = kernel.map(|it| (it, cqe));
                self.publish_free(state);
            }
        }
        // Pairs with the fence after arming: either we see that, or the next poll sees the CQE.
        smp_mb(Full);
        self.take_arm_requests(state);
        drop(guard);

        let failed = cqe.status != roce::Status::Success as u8;
        match self.moderator.as_ref() {
            None => self.notifier.completed(info.solicited || failed),
            Some(moderator) => moderator.completed(info.solicited || failed),
        }
        Ok(())
    }

    /// Arms the CQ if its process has asked for that in the ring, which saves it a system call.
    #[inline]
    fn take_arm_requests(&self, state: &mut State) {
        let Store::User(ring) = &state.store else {
            return;
        };
        for solicited_only in [false, true] {
            if ring.take_arm_request(solicited_only) {
                self.notifier.arm(solicited_only);
                state.armed_at = Some(state.producer);
            }
        }
    }

    /// Returns whether its process waits for events: it has lately armed the CQ in its ring.
    pub(crate) fn is_waited_for(&self) -> bool {
        /// A process that polls more CQEs than this without arming has probably stopped sleeping.
        const LATELY: u32 = 256;

        let state = self.state.lock();
        (state.armed_at).is_some_and(|it| state.producer.wrapping_sub(it) <= LATELY)
    }

    /// Moves a process's completions to `new`, unless there are more than `limit` of them.
    fn move_to(&self, new: Ring, limit: u32) -> Result {
        /// How many entries may be copied with interrupts off.
        const LAST_STEP: u32 = 256;

        let consumer = self.state.lock().consumer();
        let mut copied = consumer;
        loop {
            let mut state = self.state.lock();
            let Store::User(old) = &state.store else {
                return Err(EINVAL);
            };
            let (old, producer) = (old.entries(), state.producer);
            if state.overrun || producer.wrapping_sub(consumer) > limit.min(state.capacity) {
                return Err(EINVAL);
            }
            let count = producer.wrapping_sub(copied);
            if count > LAST_STEP {
                drop(state);
                new.copy_from(&old, copied, count)?;
                copied = producer;
                continue;
            }
            new.copy_from(&old, copied, count)?;
            self.take_arm_requests(&mut state);
            new.set_consumer(consumer);
            new.set_producer(producer);
            state.capacity = new.capacity();
            let old = core::mem::replace(&mut state.store, Store::User(new));
            // Freeing the old ring may sleep.
            drop((state, old));
            return Ok(());
        }
    }
}

/// Decodes an entry as the provider does.
fn decode(cqe: &abi::rox_cqe, network: Option<Network>) -> Result<Completion> {
    let (opcode, extra) = match cqe.opcode.into() {
        abi::ROX_CQE_SEND | abi::ROX_CQE_SEND_IMM => (Opcode::Send, Extra::None),
        abi::ROX_CQE_WRITE | abi::ROX_CQE_WRITE_IMM => (Opcode::RdmaWrite, Extra::None),
        abi::ROX_CQE_READ => (Opcode::RdmaRead, Extra::None),
        abi::ROX_CQE_COMPARE_SWAP => (Opcode::CompareSwap, Extra::None),
        abi::ROX_CQE_FETCH_ADD => (Opcode::FetchAdd, Extra::None),
        abi::ROX_CQE_LOCAL_INV => (Opcode::LocalInvalidate, Extra::None),
        abi::ROX_CQE_REG_MR => (Opcode::Register, Extra::None),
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
        network,
    })
}

/// Checks the size that a user asks for, and rounds it up to what it gets.
fn capacity(entries: u32) -> Result<u32> {
    let valid = (1..=limits::CQ_ENTRIES).contains(&entries);
    valid.then(|| entries.next_power_of_two()).ok_or(EINVAL)
}

fn user_ring(capacity: u32, udata: &mut Udata<'_>) -> Result<Ring> {
    udata.expect_no_request()?;
    let layout = RingLayout::new(0, capacity, size_of::<abi::rox_cqe>() as u32);
    let (ring, mapping) = Ring::shared(layout, udata)?;
    udata.respond(&abi::rox_create_cq_resp {
        comp_mask: 0,
        mapping,
        ring: layout.describe(),
    })?;
    Ok(ring)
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

impl Cq {
    /// Creates a CQ: a process's if there is `udata`, and otherwise a kernel user's.
    pub(crate) fn new(
        init: Init,
        clock: CoreClock,
        udata: Option<&mut Udata<'_>>,
    ) -> Result<Arc<Self>> {
        let capacity = capacity(init.entries)?;
        let is_user = udata.is_some();
        let store = match udata {
            Some(udata) => Store::User(user_ring(capacity, udata)?),
            None => kernel_store(capacity)?,
        };
        let cq = pin_init!(Self {
            state <- new_spinlock_irq!(State {
                store,
                capacity,
                producer: 0,
                overrun: false,
                stamp: 0,
                armed_at: None,
            }),
            clock: init.timestamps.then_some(clock),
            notifier: init.notifier,
            moderator: SetOnce::new(),
            is_user,
            reserved: Atomic::new(0),
            free: Atomic::new(capacity),
            size: capacity,
        });
        Arc::pin_init(cq, GFP_KERNEL_ACCOUNT)
    }

    pub(crate) fn capacity(&self) -> u32 {
        self.state.lock().capacity
    }

    pub(crate) fn resize(&self, entries: u32, udata: &mut Udata<'_>) -> Result {
        self.move_to(user_ring(capacity(entries)?, udata)?, entries)
    }

    pub(crate) fn moderate(&self, count: u16, period_us: u16) -> Result {
        if self.moderator.as_ref().is_none() {
            (self.moderator).populate(Moderator::new(self.notifier.clone())?);
        }
        // Another thread can be in the middle of populating it.
        self.moderator
            .as_ref()
            .ok_or(EBUSY)?
            .configure(count, period_us);
        Ok(())
    }

    /// Moves the CQEs of a kernel user to `polled`.
    pub(crate) fn poll(&self, polled: &mut Polled<'_>) -> Result {
        let state = &mut *self.state.lock();
        let Store::Kernel { entries, consumer } = &mut state.store else {
            return Err(EINVAL);
        };
        while *consumer != state.producer && !polled.is_full() {
            let entry = entries
                .get_mut(slot(*consumer, state.capacity))
                .ok_or(EINVAL)?;
            let completion = entry.as_ref().map(|(part, cqe)| decode(cqe, part.network));
            let completion = completion.transpose()?;
            if let Some(((part, _), completion)) = entry.take().zip(completion) {
                polled.push(part.token, &completion);
            }
            *consumer = consumer.wrapping_add(1);
        }
        self.publish_free(state);
        Ok(())
    }

    pub(crate) fn is_empty(&self) -> bool {
        let state = self.state.lock();
        state.producer == state.consumer()
    }
}

#[cfg(CONFIG_RDMA_ROX_KUNIT_TEST)]
#[kunit_tests(rox_cq)]
mod tests {
    use super::*;

    fn decoded(opcode: u32) -> Result<(Opcode, Extra)> {
        let cqe = abi::rox_cqe {
            opcode: opcode as u8,
            ex: 7,
            ..Default::default()
        };
        decode(&cqe, None).map(|completion| (completion.opcode, completion.extra))
    }

    #[test]
    fn every_opcode_decodes() {
        for (opcode, expected) in [
            (abi::ROX_CQE_SEND, (Opcode::Send, Extra::None)),
            (abi::ROX_CQE_SEND_IMM, (Opcode::Send, Extra::None)),
            (abi::ROX_CQE_WRITE, (Opcode::RdmaWrite, Extra::None)),
            (abi::ROX_CQE_WRITE_IMM, (Opcode::RdmaWrite, Extra::None)),
            (abi::ROX_CQE_READ, (Opcode::RdmaRead, Extra::None)),
            (
                abi::ROX_CQE_COMPARE_SWAP,
                (Opcode::CompareSwap, Extra::None),
            ),
            (abi::ROX_CQE_FETCH_ADD, (Opcode::FetchAdd, Extra::None)),
            (
                abi::ROX_CQE_LOCAL_INV,
                (Opcode::LocalInvalidate, Extra::None),
            ),
            (abi::ROX_CQE_REG_MR, (Opcode::Register, Extra::None)),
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
