// SPDX-License-Identifier: GPL-2.0

//! Completion counters, whose values a process reads from a page that it maps.

use crate::{
    base::abi,
    queue, //
};
use core::mem::offset_of;
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            Release, //
        },
        Arc,
        SetOnce, //
    },
};
use rdma::{
    comp_cntr::{
        Entry,
        Operation,
        Operations, //
    },
    udata::{
        Protection,
        Udata, //
    },
};
use roce::Status;
use support::mm::shared::SharedMemory;

#[derive(Clone)]
pub(crate) struct CompCntr {
    memory: Arc<SharedMemory>,
    counts_bytes: bool,
}

impl CompCntr {
    /// Creates a counter, and lets the calling process map its page.
    pub(crate) fn new(udata: &mut Udata<'_>) -> Result<Self> {
        let request: abi::rox_create_comp_cntr = udata.request(0)?;
        if request.comp_mask != 0 || request.reserved != 0 {
            return Err(EOPNOTSUPP);
        }
        let counts_bytes = match request.unit {
            abi::ROX_COMP_CNTR_REQUESTS => false,
            abi::ROX_COMP_CNTR_BYTES => true,
            _ => return Err(EOPNOTSUPP),
        };
        let memory = SharedMemory::new(size_of::<abi::rox_comp_cntr_values>())?;
        let response = abi::rox_create_comp_cntr_resp {
            mapping: queue::share(udata, &memory, Protection::ReadOnly)?,
            ..Default::default()
        };
        udata.respond(&response)?;
        Ok(Self {
            memory,
            counts_bytes,
        })
    }

    pub(crate) fn read(&self, entry: Entry) -> u64 {
        self.value(entry).map_or(0, |value| value.load(Acquire))
    }

    pub(crate) fn set(&self, entry: Entry, to: u64) {
        if let Some(value) = self.value(entry) {
            value.store(to, Release);
        }
    }

    /// Tells the process, through the page, that the counter has been destroyed.
    pub(crate) fn mark_gone(&self) {
        if let Some(flags) = self
            .memory
            .word(offset_of!(abi::rox_comp_cntr_values, flags))
        {
            flags.store(abi::ROX_COMP_CNTR_GONE, Release);
        }
    }

    fn value(&self, entry: Entry) -> Option<&Atomic<u64>> {
        self.memory.double_word(match entry {
            Entry::Completions => offset_of!(abi::rox_comp_cntr_values, completions),
            Entry::Errors => offset_of!(abi::rox_comp_cntr_values, errors),
        })
    }

    pub(crate) fn add(&self, entry: Entry, amount: u64) {
        if let Some(value) = self.value(entry) {
            // Whoever sees the sum also sees the data, and the room in the work queue.
            value.fetch_add(amount, Release);
        }
    }

    fn count(&self, bytes: Option<u32>) {
        match bytes {
            Some(bytes) if self.counts_bytes => self.add(Entry::Completions, bytes.into()),
            Some(_) => self.add(Entry::Completions, 1),
            None => self.add(Entry::Errors, 1),
        }
    }
}

type Slots = [SetOnce<CompCntr>; Operation::COUNT];

/// A QP's completion counters. Until it has one, counting costs a single branch.
#[derive(Default)]
pub(crate) struct CompCntrs(SetOnce<KBox<Slots>>);

impl CompCntrs {
    /// Has `counter` count these `operations`. Calls must not overlap.
    pub(crate) fn attach(&self, counter: &CompCntr, operations: Operations) -> Result {
        if self.0.as_ref().is_none() {
            (self.0).populate(KBox::new(Slots::default(), GFP_KERNEL_ACCOUNT)?);
        }
        let slots = self.0.as_ref().ok_or(EINVAL)?;
        for slot in operations.numbers().filter_map(|number| slots.get(number)) {
            slot.populate(counter.clone());
        }
        Ok(())
    }

    pub(super) fn is_used(&self) -> bool {
        self.0.as_ref().is_some()
    }

    /// Counts an operation that has placed `bytes`, or with `None` one that has failed.
    #[inline]
    pub(crate) fn count(&self, operation: Operation, bytes: Option<u32>) {
        if let Some(slots) = self.0.as_ref() {
            count_in(slots, operation, bytes);
        }
    }

    /// Counts a completed WQE. `describe` gives its `enum rox_cqe_opcode` and its length.
    #[inline]
    pub(crate) fn count_request(&self, status: Status, describe: impl FnOnce() -> (u32, u32)) {
        if let Some(slots) = self.0.as_ref() {
            let (opcode, length) = describe();
            count_request_in(slots, status, opcode, length);
        }
    }
}

#[inline(never)]
fn count_in(slots: &Slots, operation: Operation, bytes: Option<u32>) {
    if let Some(counter) = slots.get(operation as usize).and_then(SetOnce::as_ref) {
        counter.count(bytes);
    }
}

#[inline(never)]
fn count_request_in(slots: &Slots, status: Status, opcode: u32, length: u32) {
    let (operation, bytes) = match opcode {
        abi::ROX_CQE_SEND | abi::ROX_CQE_SEND_IMM => (Operation::Send, length),
        abi::ROX_CQE_WRITE | abi::ROX_CQE_WRITE_IMM => (Operation::Write, length),
        abi::ROX_CQE_READ => (Operation::Read, length),
        abi::ROX_CQE_RECV | abi::ROX_CQE_RECV_IMM | abi::ROX_CQE_RECV_INV => {
            (Operation::Receive, length)
        }
        // Its bytes are those of the peer's WRITE, and one counter may have both.
        abi::ROX_CQE_RECV_WRITE_IMM => (Operation::Receive, 0),
        _ => return,
    };
    count_in(
        slots,
        operation,
        (status == Status::Success).then_some(bytes),
    );
}
