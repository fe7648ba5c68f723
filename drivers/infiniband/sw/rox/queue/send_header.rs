// SPDX-License-Identifier: GPL-2.0

//! The header of a send WQE, decoded from a process's ring or from a kernel user's work request.

use super::{
    av,
    header::{
        Trailer,
        WqeHeader, //
    },
};
use crate::{
    base::abi,
    mr::Bind, //
};
use rdma::{
    mr::{
        Access,
        Remote, //
    },
    wr::{
        self,
        Datagram, //
    },
};
use roce::{
    requester::Verb,
    Atomic,
    Flush,
    Immediate,
    Operation,
    ATOMIC_LEN, //
};
use support::mm::shared::SharedMemory;
use zerocopy::transmute;

#[derive(Clone, Copy, Default)]
pub(crate) enum Action {
    /// An operation whose data comes from the WQE's buffer, or goes there.
    Transfer(Verb),
    /// An operation of a connected QP that has no local buffer, with the length of its remote
    /// range.
    Bufferless(Verb, u32),
    Datagram(Datagram),
    Bind(Bind),
    Invalidate(u32),
    Register,
    /// The WQE is malformed, or not for this type of QP.
    #[default]
    Invalid,
}

fn remote(operation: Operation, Remote { address, rkey }: Remote) -> Verb {
    Verb::Remote {
        operation,
        address,
        rkey,
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct SendHeader {
    pub(crate) action: Action,
    pub(crate) immediate: Option<Immediate>,
    pub(crate) signaled: bool,
    pub(crate) solicited: bool,
    pub(crate) fence: bool,
}

impl SendHeader {
    /// Returns the RDMA, atomic or FLUSH operation, if the WQE is one.
    #[inline]
    fn operation(&self) -> Option<Operation> {
        match self.action {
            Action::Transfer(Verb::Remote { operation, .. })
            | Action::Bufferless(Verb::Remote { operation, .. }, _) => Some(operation),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn is_write_imm(&self) -> bool {
        self.immediate.is_some() && self.operation().is_some()
    }

    /// Returns the access that the lkeys of its buffer must allow, if it has a buffer.
    #[inline]
    pub(crate) fn buffer_access(&self) -> Option<Access> {
        match self.action {
            Action::Transfer(Verb::Remote { operation, .. }) if operation.has_response() => {
                Some(Access::LOCAL_WRITE)
            }
            Action::Transfer(_) | Action::Datagram(_) => Some(Access::LOCAL_READ),
            _ => None,
        }
    }

    /// Returns the `enum rox_cqe_opcode` of its completion.
    pub(crate) fn cqe_opcode(&self) -> u32 {
        match (self.operation(), self.action, self.immediate) {
            (Some(Operation::Write), _, None) => abi::ROX_CQE_WRITE,
            (Some(Operation::Write), _, Some(_)) => abi::ROX_CQE_WRITE_IMM,
            (Some(Operation::Read), ..) => abi::ROX_CQE_READ,
            (Some(Operation::Atomic(Atomic::CompareSwap { .. })), ..) => abi::ROX_CQE_COMPARE_SWAP,
            (Some(Operation::Atomic(Atomic::FetchAdd(_))), ..) => abi::ROX_CQE_FETCH_ADD,
            (Some(Operation::Atomic(Atomic::Write(_))), ..) => abi::ROX_CQE_ATOMIC_WRITE,
            (Some(Operation::Flush(_)), ..) => abi::ROX_CQE_FLUSH,
            (_, Action::Bind(_), _) => abi::ROX_CQE_BIND_MW,
            (_, Action::Invalidate(_), _) => abi::ROX_CQE_LOCAL_INV,
            (_, Action::Register, _) => abi::ROX_CQE_REG_MR,
            (.., None) => abi::ROX_CQE_SEND,
            (.., Some(_)) => abi::ROX_CQE_SEND_IMM,
        }
    }
}

impl From<wr::Header> for SendHeader {
    fn from(header: wr::Header) -> Self {
        let on = |memory, operation| Action::Transfer(remote(operation, memory));
        let action = match header.operation {
            wr::Operation::Send => Action::Transfer(Verb::Send),
            wr::Operation::SendInvalidate(rkey) => Action::Transfer(Verb::SendInvalidate(rkey)),
            wr::Operation::Datagram(datagram) => Action::Datagram(datagram),
            wr::Operation::Write(memory) => on(memory, Operation::Write),
            wr::Operation::Read(memory) => on(memory, Operation::Read),
            wr::Operation::CompareSwap {
                remote,
                compare,
                swap,
            } => on(
                remote,
                Operation::Atomic(Atomic::CompareSwap { compare, swap }),
            ),
            wr::Operation::FetchAdd(memory, add) => {
                on(memory, Operation::Atomic(Atomic::FetchAdd(add)))
            }
            wr::Operation::Invalidate(key) => Action::Invalidate(key),
            wr::Operation::Register => Action::Register,
            wr::Operation::Invalid | wr::Operation::Other => Action::Invalid,
        };
        Self {
            action,
            immediate: header.immediate.map(u32::to_ne_bytes),
            signaled: header.signaled,
            solicited: header.solicited,
            fence: header.fence,
        }
    }
}

fn datagram(args: abi::rox_datagram_args) -> Action {
    Action::Datagram(Datagram {
        av: av::decode(&args.av),
        qpn: args.remote_qpn,
        qkey: args.remote_qkey,
    })
}

fn atomic(opcode: u32, memory: Remote, args: abi::rox_atomic_args) -> Option<Action> {
    let verb = |atomic| remote(Operation::Atomic(atomic), memory);
    let action = match opcode {
        abi::IB_UVERBS_WR_ATOMIC_CMP_AND_SWP => Action::Transfer(verb(Atomic::CompareSwap {
            compare: args.compare_add,
            swap: args.swap,
        })),
        abi::IB_UVERBS_WR_ATOMIC_FETCH_AND_ADD => {
            Action::Transfer(verb(Atomic::FetchAdd(args.compare_add)))
        }
        _ => Action::Bufferless(verb(Atomic::Write(args.swap.to_ne_bytes())), ATOMIC_LEN),
    };
    (args.reserved == [0; 2]).then_some(action)
}

fn flush(memory: Remote, args: abi::rox_flush_args) -> Option<Action> {
    // `enum ibv_placement_type` and `enum ibv_selectivity_level`, which no uAPI header has.
    const GLOBAL: u32 = 1 << 0;
    const PERSISTENT: u32 = 1 << 1;
    const WHOLE_REGION: u32 = 1;

    let flush = Flush {
        global: args.placement & GLOBAL != 0,
        persistent: args.placement & PERSISTENT != 0,
        whole_region: args.selectivity == WHOLE_REGION,
    };
    let length = match flush.whole_region {
        true => 0,
        false => args.length.try_into().unwrap_or(u32::MAX),
    };
    let valid = (GLOBAL..=GLOBAL | PERSISTENT).contains(&args.placement)
        && args.selectivity <= WHOLE_REGION
        && args.reserved == [0; 2];
    valid.then(|| Action::Bufferless(remote(Operation::Flush(flush), memory), length))
}

fn bind(window: Remote, args: abi::rox_bind_args) -> Option<Action> {
    (args.reserved == [0; 2]).then_some(Action::Bind(Bind {
        rkey: window.rkey,
        lkey: args.lkey,
        address: window.address,
        length: args.length,
        access: Access::from_bits(args.access),
    }))
}

#[inline(always)]
fn action(wqe: &abi::rox_send_wqe, datagrams: bool) -> Option<Action> {
    let memory = Remote {
        address: wqe.remote_addr,
        rkey: wqe.rkey,
    };
    let plain = |action| matches!(wqe.args, [0, 0, 0, 0]).then_some(action);
    match wqe.opcode.into() {
        abi::IB_UVERBS_WR_SEND | abi::IB_UVERBS_WR_SEND_WITH_IMM if datagrams => {
            Some(datagram(transmute!(wqe.args)))
        }
        abi::IB_UVERBS_WR_SEND | abi::IB_UVERBS_WR_SEND_WITH_IMM => {
            plain(Action::Transfer(Verb::Send))
        }
        abi::IB_UVERBS_WR_SEND_WITH_INV => plain(Action::Transfer(Verb::SendInvalidate(wqe.rkey))),
        abi::IB_UVERBS_WR_RDMA_WRITE | abi::IB_UVERBS_WR_RDMA_WRITE_WITH_IMM => {
            plain(Action::Transfer(remote(Operation::Write, memory)))
        }
        abi::IB_UVERBS_WR_RDMA_READ => plain(Action::Transfer(remote(Operation::Read, memory))),
        opcode @ (abi::IB_UVERBS_WR_ATOMIC_CMP_AND_SWP
        | abi::IB_UVERBS_WR_ATOMIC_FETCH_AND_ADD
        | abi::IB_UVERBS_WR_ATOMIC_WRITE) => atomic(opcode, memory, transmute!(wqe.args)),
        abi::IB_UVERBS_WR_FLUSH => flush(memory, transmute!(wqe.args)),
        abi::IB_UVERBS_WR_BIND_MW => bind(memory, transmute!(wqe.args)),
        abi::IB_UVERBS_WR_LOCAL_INV => plain(Action::Invalidate(wqe.rkey)),
        _ => None,
    }
}

impl WqeHeader for SendHeader {
    const CACHED: u32 = 128;
    const SIZE: usize = size_of::<abi::rox_send_wqe>();

    #[inline]
    fn read(
        memory: &SharedMemory,
        offset: usize,
        datagrams: bool,
    ) -> Option<(Self, u64, Option<Trailer>)> {
        const KNOWN_FLAGS: u32 = abi::ROX_SEND_FENCE
            | abi::ROX_SEND_SIGNALED
            | abi::ROX_SEND_SOLICITED
            | abi::ROX_SEND_INLINE;

        let wqe: abi::rox_send_wqe = memory.read(offset)?;
        let flags = u32::from(wqe.flags);
        let has_immediate = matches!(
            wqe.opcode.into(),
            abi::IB_UVERBS_WR_SEND_WITH_IMM | abi::IB_UVERBS_WR_RDMA_WRITE_WITH_IMM
        );
        let header = Self {
            action: action(&wqe, datagrams).unwrap_or_default(),
            immediate: has_immediate.then_some(wqe.imm_data.to_ne_bytes()),
            signaled: flags & abi::ROX_SEND_SIGNALED != 0,
            solicited: flags & abi::ROX_SEND_SOLICITED != 0,
            fence: flags & abi::ROX_SEND_FENCE != 0,
        };

        let trailer = if flags & !KNOWN_FLAGS != 0 || wqe.reserved != 0 {
            None
        } else if flags & abi::ROX_SEND_INLINE != 0 {
            let is_source = header.buffer_access() == Some(Access::LOCAL_READ);
            is_source.then_some(Trailer::Inline(wqe.count.into()))
        } else {
            Some(Trailer::Sges(wqe.count.into()))
        };
        Some((header, wqe.wr_id, trailer))
    }
}
