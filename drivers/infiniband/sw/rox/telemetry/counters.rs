// SPDX-License-Identifier: GPL-2.0

//! The list of counters. `Documentation/infiniband/rox/counters.rst` says what each one means.

use crate::abi;
use kernel::{
    c_str,
    macros::paste,
    prelude::*,
    sync::Arc, //
};
use rdma::{
    port::CounterName,
    shared::SharedMemory, //
};
use roce::Event;

macro_rules! counters {
    ($($variant:ident: $name:ident in $unit:ident,)*) => {
        /// A counter. `as usize` gives its index in a set, and its number in the ABI.
        #[derive(Clone, Copy)]
        pub(crate) enum Counter {
            $($variant,)*
        }

        /// The names in sysfs.
        pub(crate) const COUNTER_NAMES: &[CounterName] =
            &[$(CounterName::new(c_str!(stringify!($name))),)*];

        paste! {
            const NAMES_AND_UNITS: &[(&str, u32)] =
                &[$((stringify!($name), abi::[<ROX_UNIT_ $unit>]),)*];

            $(static_assert!(Counter::$variant as u32 == abi::[<ROX_COUNTER_ $name:upper>]);)*
        }
    };
}

counters! {
    TxPkts: tx_pkts in PACKETS,
    RxPkts: rx_pkts in PACKETS,
    TxBytes: tx_bytes in BYTES,
    RxBytes: rx_bytes in BYTES,
    RxWriteImmRequests: rx_write_imm_requests in MESSAGES,
    RxWriteRequests: rx_write_requests in MESSAGES,
    RxSendRequests: rx_send_requests in MESSAGES,
    TxSameDevicePkts: tx_same_device_pkts in PACKETS,
    TxRetransmittedPkts: tx_retransmitted_pkts in PACKETS,
    DuplicateRequest: duplicate_request in PACKETS,
    OutOfSequence: out_of_sequence in PACKETS,
    OutOfBuffer: out_of_buffer in PACKETS,
    PacketSeqErr: packet_seq_err in PACKETS,
    RnrNakRetryErr: rnr_nak_retry_err in PACKETS,
    LocalAckTimeoutErr: local_ack_timeout_err in EVENTS,
    ReqCqeError: req_cqe_error in EVENTS,
    ReqCqeFlushError: req_cqe_flush_error in EVENTS,
    ReqRemoteAccessErrors: req_remote_access_errors in EVENTS,
    ReqRemoteInvalidRequest: req_remote_invalid_request in EVENTS,
    ReqTransportRetriesExceeded: req_transport_retries_exceeded in EVENTS,
    ReqRnrRetriesExceeded: req_rnr_retries_exceeded in EVENTS,
    RespCqeError: resp_cqe_error in EVENTS,
    RespCqeFlushError: resp_cqe_flush_error in EVENTS,
    RespRemoteAccessErrors: resp_remote_access_errors in EVENTS,
    RespLocalLengthError: resp_local_length_error in EVENTS,
    RxIcrcEncapsulated: rx_icrc_encapsulated in PACKETS,
    RxDropMalformed: rx_drop_malformed in PACKETS,
    RxDropUnknownQp: rx_drop_unknown_qp in PACKETS,
    RxDropQpState: rx_drop_qp_state in PACKETS,
    RxDropAddress: rx_drop_address in PACKETS,
    RxDropPkey: rx_drop_pkey in PACKETS,
    RxDropOpcode: rx_drop_opcode in PACKETS,
    RxDropUnexpectedAck: rx_drop_unexpected_ack in PACKETS,
    RxDropBacklog: rx_drop_backlog in PACKETS,
    TxDropNoRoute: tx_drop_no_route in PACKETS,
    TxDropNoMemory: tx_drop_no_memory in PACKETS,
    TxDropStack: tx_drop_stack in PACKETS,
    CqDropOverrun: cq_drop_overrun in EVENTS,
    RxReadRequests: rx_read_requests in MESSAGES,
    RxAtomicRequests: rx_atomic_requests in MESSAGES,
    RxFlushRequests: rx_flush_requests in MESSAGES,
    ImpliedNakSeqErr: implied_nak_seq_err in EVENTS,
    TxMulticastPkts: tx_multicast_pkts in PACKETS,
    RxMulticastPkts: rx_multicast_pkts in PACKETS,
    RxDropQkey: rx_drop_qkey in PACKETS,
    RxDropInvalidRequest: rx_drop_invalid_request in PACKETS,
    PageFaults: page_faults in EVENTS,
    RoceAdpRetrans: roce_adp_retrans in EVENTS,
}

/// How many counters a set has.
pub(crate) const COUNTERS: usize = COUNTER_NAMES.len();

impl From<Event> for Counter {
    #[inline]
    fn from(event: Event) -> Self {
        match event {
            Event::SendReceived => Self::RxSendRequests,
            Event::WriteReceived => Self::RxWriteRequests,
            Event::WriteImmReceived => Self::RxWriteImmRequests,
            Event::ReadReceived => Self::RxReadRequests,
            Event::AtomicReceived => Self::RxAtomicRequests,
            Event::FlushReceived => Self::RxFlushRequests,
            Event::ImpliedNak => Self::ImpliedNakSeqErr,
            Event::InvalidDropped => Self::RxDropInvalidRequest,
            Event::Probe => Self::RoceAdpRetrans,
            Event::Retransmitted => Self::TxRetransmittedPkts,
            Event::DuplicateRequest => Self::DuplicateRequest,
            Event::OutOfSequence => Self::OutOfSequence,
            Event::OutOfBuffer => Self::OutOfBuffer,
            Event::SequenceNak => Self::PacketSeqErr,
            Event::RnrNak => Self::RnrNakRetryErr,
            Event::AckTimeout => Self::LocalAckTimeoutErr,
            Event::UnexpectedAck => Self::RxDropUnexpectedAck,
            Event::AccessDenied => Self::RespRemoteAccessErrors,
        }
    }
}

/// Makes the table from which a process learns every counter's name and unit.
pub(crate) fn counter_table() -> Result<Arc<SharedMemory>> {
    const SIZE: usize = size_of::<abi::rox_counter_desc>();

    let table = SharedMemory::new(COUNTERS * SIZE)?;
    for (index, (name, unit)) in NAMES_AND_UNITS.iter().enumerate() {
        let mut desc = abi::rox_counter_desc {
            counter: index as u16,
            scope: abi::ROX_SCOPE_PORT as u8,
            unit: *unit as u8,
            reserved: 0,
            name: [0; _],
        };
        let room = desc.name.get_mut(..name.len()).ok_or(ENAMETOOLONG)?;
        room.copy_from_slice(name.as_bytes());
        table.write(index.saturating_mul(SIZE), &desc)?;
    }
    Ok(table)
}
