// SPDX-License-Identifier: GPL-2.0

//! The state that the QPs of one device share.

use super::{
    demux::Demux,
    inject::Injector,
    latency::HistogramReaders, //
};
use crate::{
    base::{
        abi,
        limits,
        Ports,
        Settings, //
    },
    mr::KeyTable,
    net::Network,
    queue::SendHeader, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::Atomic,
        Arc, //
    }, //
};
use support::{
    sync::quota::Quota,
    workqueue, //
};

/// A device, as its QPs use it.
#[pin_data]
pub(crate) struct Device {
    pub(crate) network: Arc<Network>,
    pub(crate) demux: Demux,
    pub(crate) keys: KeyTable,
    pub(super) workqueue: Arc<workqueue::Queue>,
    /// Limits the memory of packets that wait for a busy half.
    pub(super) backlog_quota: Arc<Quota>,
    /// Limits the memory of the halves' [`PacketStore`]s.
    ///
    /// [`PacketStore`]: super::store::PacketStore
    pub(super) store_quota: Arc<Quota>,
    /// See [`roce::requester::SendQueue::congested_until`].
    pub(super) congested_until: Atomic<u64>,
    /// The `enum rox_qp_caps` of its QPs.
    pub(crate) qp_caps: u32,
    pub(crate) histogram_readers: Arc<HistogramReaders>,
    #[pin]
    pub(crate) injector: Injector,
}

impl Device {
    pub(crate) fn new(
        network: Arc<Network>,
        demux: Demux,
        keys: KeyTable,
        workqueue: Arc<workqueue::Queue>,
        settings: &Settings,
    ) -> Result<Arc<Self>> {
        let device = try_pin_init!(Self {
            network,
            demux,
            keys,
            workqueue,
            backlog_quota: Quota::new(limits::BACKLOG_BYTES)?,
            store_quota: Quota::new(limits::STORED_BYTES)?,
            congested_until: Atomic::new(0),
            qp_caps: if settings.write_imm {
                abi::ROX_QP_CAP_WRITE_IMM
            } else {
                0
            },
            histogram_readers: HistogramReaders::new()?,
            injector <- Injector::new(),
        });
        Arc::try_pin_init(device, GFP_KERNEL)
    }

    #[inline]
    pub(crate) fn ports(&self) -> &Ports {
        &self.network.ports
    }

    /// Returns whether the device's settings allow this WQE.
    #[inline]
    pub(super) fn allows(&self, header: &SendHeader) -> bool {
        !header.is_write_imm() || self.qp_caps & abi::ROX_QP_CAP_WRITE_IMM != 0
    }
}
