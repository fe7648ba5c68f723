// SPDX-License-Identifier: GPL-2.0

//! What telemetry and injected faults need of a QP.

use super::Qp;
use crate::{
    device::Port,
    inject::{
        Opcode,
        Site,
        Sites, //
    },
    path::{
        Ends,
        Summary, //
    },
    telemetry::{
        Counter,
        Histogram,
        Meter, //
    },
};
use kernel::{
    prelude::*,
    sync::atomic::Relaxed, //
};
use rdma::{
    bh,
    qp::{
        State,
        Type, //
    },
};
use roce::Burst;

impl Qp {
    /// Returns its port, for those who have neither half.
    pub(crate) fn port(&self) -> Option<&Port> {
        self.device.port(self.port_number.load(Relaxed))
    }

    /// Counts packets that it has not accepted, for itself and for the port that they came to.
    #[cold]
    pub(crate) fn count_drop(&self, ends: Ends, reason: Counter, packets: u32) {
        self.counters.add(reason, packets);
        (self.device.common.addresses).count_drop(ends, self.number, reason, packets);
    }

    /// Is like [`Self::count_drop`], for one who knows the port.
    #[cold]
    pub(crate) fn count_drop_at(&self, port: &Port, reason: Counter, packets: u32) {
        self.counters.add(reason, packets);
        port.count_drop(self.number, reason, packets);
    }

    /// Returns its histogram, if that is running.
    #[inline(always)]
    pub(super) fn timing(&self) -> Option<&Histogram> {
        self.timing.running(&self.device.watchers)
    }

    /// Starts the clock for every send request that has been posted by now.
    #[inline(always)]
    pub(super) fn time_posts(&self) {
        if let Some(histogram) = self.timing() {
            histogram.posted(self.sq.next_index());
        }
    }

    /// Returns the depth that its histogram must be made for, unless it has one.
    pub(crate) fn histogram_depth(&self) -> Option<u32> {
        (!self.timing.has_histogram()).then(|| self.sq.depth())
    }

    /// Has its histogram run, and returns that. It takes `spare` if it has none yet.
    pub(crate) fn start_timing(
        &self,
        spare: &mut Option<Pin<KBox<Histogram>>>,
    ) -> Option<&Histogram> {
        let next = || self.sq.next_index();
        (self.timing()).or_else(|| self.timing.start(&self.device.watchers, spare, next))
    }

    #[inline(always)]
    pub(crate) fn may_meet_fault(&self, site: Site) -> bool {
        (self.device.injector).threatens(self.number, &self.exposure, Sites::of(site))
    }

    #[inline(always)]
    pub(super) fn may_lose_packets(&self) -> bool {
        (self.device.injector).threatens(self.number, &self.exposure, Sites::PACKETS)
    }

    /// Returns whether a fault denies the QP what it needs at `site`, perhaps for `request`.
    #[inline(always)]
    pub(super) fn is_refused(&self, site: Site, meter: &Meter, request: Option<&Burst>) -> bool {
        self.may_meet_fault(site) && self.judge(site, meter, request)
    }

    #[cold]
    fn judge(&self, site: Site, meter: &Meter, request: Option<&Burst>) -> bool {
        let opcode = request.map(|it| Opcode::Kind(Summary::from(it).kind));
        let effect =
            (self.device.injector).judge(site, self.number, &meter.port, opcode.as_slice());
        effect
            .inspect(|_| meter.count(Counter::FaultEvents, 1))
            .is_some()
    }

    /// Moves it to ERR, as the failure of its device would. Nobody would restart a QP 1.
    pub(crate) fn abort(&self) {
        bh::without(|bh| {
            let sender = self.send.lock(bh);
            if self.state() != State::Reset && self.kind != Type::Gsi {
                self.fail(None);
            }
            drop(sender);
            self.catch_up(bh);
        });
    }
}
