// SPDX-License-Identifier: GPL-2.0

//! How much the requester may send, and when: its use of [`crate::congestion`].
//!
//! On RC over a network, two limits apply. The congestion window bounds the packets in flight,
//! which include the READ response packets that have been requested. The pacer spreads the window
//! over one round-trip time (RTT), in bursts of at most a *quantum* of packets.
//!
//! One packet at a time is timed to sample the RTT. The window grows only while the flow is
//! *limited*, which means that the window or the pacer has held packets back. Losses, CNPs and ECN
//! marks on responses shrink it.
//!
//! UC has no ACKs to drive a window, so it has only a rate limit, the [`Throttle`]. The direct path
//! has no congestion control.

use super::{
    Config,
    Path,
    ReadCuts,
    Requester,
    SendQueue, //
};
use crate::{
    congestion::{
        CongestionWindow, //
        EcnProbe,
        Pacer,
        RoundTrip,
        Throttle,
    },
    Ecn,
    Service, //
};

/// After this much idle time, the window returns to its initial size.
const IDLE_NS: u64 = 1_000_000_000;

/// The congestion state of a requester, for monitoring.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CongestionStats {
    /// The congestion window, in bytes of payload.
    pub window_bytes: u64,
    /// The mean round-trip time, or zero if none has been timed.
    pub round_trip_ns: u64,
}

/// The packet whose round trip is being timed.
#[derive(Clone, Copy, Debug)]
struct RttSample {
    position: u64,
    /// When the packet was sent. [`Flow::stamp_sample`] sets it, to save a clock read per burst.
    sent_ns: Option<u64>,
    /// The congestion window when the packet was sent.
    packets: u32,
    /// The packet is a retransmission, so a quick answer may be to the original.
    is_repair: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Flow {
    pub(super) window: CongestionWindow,
    pub(super) round_trip: RoundTrip,
    /// Holds the pacer. RC sets the pacer's rate from the window, and UC lets the throttle set it.
    throttle: Throttle,
    pub(super) ecn: EcnProbe,
    rtt_sample: Option<RttSample>,
    /// The packets before this position were sent while congestion control limited the flow.
    limited_until: u64,
}

impl Flow {
    pub(super) fn new(config: &Config) -> Self {
        let mut throttle = Throttle::new(config.mtu);
        if config.service == Service::Rc {
            // A short first burst does not inflate the first RTT sample, and is cheap to
            // retransmit.
            throttle.pacer.set_rate(0, config.initial_window / 4);
        }
        Self {
            window: CongestionWindow::new(config.initial_window, config.window),
            round_trip: RoundTrip::default(),
            throttle,
            ecn: match config.peer.answers_marks && config.service == Service::Rc {
                true => EcnProbe::Answered,
                false => EcnProbe::Untested,
            },
            rtt_sample: None,
            limited_until: 0,
        }
    }

    #[inline]
    pub(super) fn pacer(&mut self) -> &mut Pacer {
        &mut self.throttle.pacer
    }

    /// Sets the pacing rate from the current window and RTT.
    #[inline]
    pub(super) fn update_rate(&mut self) {
        if self.round_trip.mean_ns() != 0 {
            let (interval_ns, quantum) = self.window.rate(&self.round_trip);
            self.pacer().set_rate(interval_ns, quantum);
        }
    }

    /// Starts an RTT sample for the packet at `position`, unless a sample is in progress.
    #[inline]
    pub(super) fn start_rtt_sample(&mut self, position: u64, is_repair: bool) {
        self.rtt_sample.get_or_insert(RttSample {
            position,
            sent_ns: None,
            packets: self.window.packets(),
            is_repair,
        });
    }

    /// Abandons the RTT sample, which would include the time that a retransmission takes.
    pub(super) fn cancel_rtt_sample(&mut self) {
        self.rtt_sample = None;
    }

    /// Timestamps the RTT sample at the end of a run, and restarts the window after an idle period.
    #[inline]
    pub(super) fn stamp_sample(&mut self, now: u64) {
        let idle_ns = self.pacer().tick(now);
        if let Some(rtt_sample @ RttSample { sent_ns: None, .. }) = &mut self.rtt_sample {
            rtt_sample.sent_ns = Some(now);
            if idle_ns > IDLE_NS && self.round_trip.mean_ns() != 0 {
                self.window.restart();
                self.update_rate();
            }
        }
    }

    /// Updates the window and the RTT, as the responder has executed the packets in `from..to`.
    #[inline]
    pub(super) fn delivered(&mut self, from: u64, to: u64, clock: impl FnOnce() -> u64) {
        let was_limited = from < self.limited_until;
        self.window.delivered(from..to, was_limited);
        let rtt_sample = self.rtt_sample.take_if(|it| it.position < to);
        if let Some((rtt_sample, sent_ns)) = rtt_sample.and_then(|it| Some((it, it.sent_ns?))) {
            let ns = clock().saturating_sub(sent_ns);
            if !rtt_sample.is_repair || ns >= self.round_trip.min_ns() {
                self.round_trip.sample(ns);
            }
            if was_limited && self.window.end_round(&self.round_trip, rtt_sample.packets) {
                self.ecn.congested();
            }
        } else if !was_limited {
            return;
        }
        self.update_rate();
    }
}

impl Requester {
    /// Tells whether packets count against a congestion window.
    #[inline]
    pub(super) fn has_window(&self) -> bool {
        self.path == Path::Network && self.config.service == Service::Rc
    }

    /// Returns how many packets may be in the network.
    #[inline]
    pub(super) fn window(&self) -> u32 {
        match self.has_window() {
            true => self.flow.window.packets(),
            false => self.config.window,
        }
    }

    /// Returns the most packets in one burst, for a message that has `left` packets to go.
    #[inline]
    pub(super) fn quantum(&self, left: u32) -> u32 {
        let is_short = left <= self.config.initial_window;
        match self.path {
            Path::Network if is_short && self.flow.round_trip.mean_ns() == 0 => left,
            Path::Network => self.flow.throttle.pacer.quantum(),
            Path::Direct => u32::MAX,
        }
    }

    /// Returns the packets in the next part of a READ whose response has `left` packets to go.
    #[inline]
    pub(super) fn read_part(&self, left: u32) -> u32 {
        // `max_rd_atomic` parts must be able to fill the window, with a few to spare while the
        // oldest is being repaired.
        let parts = self.config.max_rd_atomic.clamp(1, ReadCuts::CAPACITY);
        let parts = parts.wrapping_sub(parts / 16);
        let window = self.window();
        let share = (window.saturating_sub(1).checked_div(parts.into())).unwrap_or(0);
        (share.wrapping_add(1).max(self.quantum(left))).min(window.min(left))
    }

    /// Records that congestion control limits the flow, so that ACKs may grow the window.
    #[inline]
    pub(super) fn note_limited(&mut self, packets: u32) {
        self.flow.limited_until = self.next.position.wrapping_add(packets.into());
    }

    /// Tells whether the pacer allows `packets` to be sent now.
    #[inline]
    pub(super) fn pacer_admits(&mut self, queue: &mut impl SendQueue, packets: u32) -> bool {
        self.path == Path::Direct || self.flow.pacer().admits(packets, || queue.now())
    }

    /// Charges the pacer for packets that were sent, or that a READ has requested.
    #[inline(always)]
    pub(super) fn charge(&mut self, packets: u32) {
        if self.has_window() {
            // A retransmitted part of a READ keeps its size, which can exceed a shrunken window.
            let packets = packets.min(self.window());
            self.flow.pacer().sent(packets);
            self.flow.ecn.sent();
        } else if self.path == Path::Network {
            self.flow.throttle.sent(packets);
        }
    }

    /// Records `in_a_row` losses at `position`, and returns whether they look like congestion.
    pub(super) fn note_loss(&mut self, position: u64, in_a_row: u32) -> bool {
        let (flow, next) = (&mut self.flow, self.next.position);
        let is_congestion = (flow.window).lost(&flow.round_trip, position, in_a_row, next);
        if is_congestion {
            flow.ecn.congested();
        }
        flow.update_rate();
        is_congestion
    }

    /// Records a tail loss, which only the lack of an answer has revealed.
    pub(super) fn note_lost_tail(&mut self) {
        // With one READ outstanding, a whole window of responses comes in one burst. The loss of
        // its tail means that the burst overflowed a queue.
        let is_burst = self.responses_due != 0 && self.config.max_rd_atomic <= 1;
        let position = self.executed.min(self.next.position.wrapping_sub(1));
        self.note_loss(
            position,
            if is_burst {
                CongestionWindow::OVERFLOW
            } else {
                1
            },
        );
    }

    /// Slows down for a CNP.
    pub fn handle_cnp(&mut self) {
        if self.config.service == Service::Rc {
            self.flow.ecn = EcnProbe::Answered;
            self.handle_ce();
        } else {
            self.flow.throttle.cut();
        }
    }

    /// Slows a UC or UD QP down, because a transmit queue of this host has overflowed.
    pub fn handle_tx_drop(&mut self) {
        if self.config.service != Service::Rc {
            self.flow.throttle.handle_tx_drop();
        }
    }

    /// Shrinks the window because responses have arrived with an ECN CE mark.
    pub fn handle_ce(&mut self) {
        // A CNP may be meant for this QP's responder, so an idle requester ignores it.
        if self.executed != self.next.position || self.executed < self.flow.limited_until {
            self.flow
                .window
                .handle_ce(self.executed, self.next.position);
            self.flow.update_rate();
        }
    }

    /// Returns the ECN field for the next burst, or `None` to use that of the QP's traffic class.
    #[inline]
    pub fn ecn(&self) -> Option<Ecn> {
        self.flow.ecn.field()
    }

    /// Returns the window and the RTT. They are zero except for RC over a network.
    #[inline]
    pub fn gauges(&self) -> CongestionStats {
        match self.has_window() {
            true => CongestionStats {
                window_bytes: self.flow.window.bytes(self.config.mtu.bytes()),
                round_trip_ns: self.flow.round_trip.mean_ns(),
            },
            false => CongestionStats::default(),
        }
    }
}
