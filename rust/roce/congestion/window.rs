// SPDX-License-Identifier: GPL-2.0

//! The congestion window of an RC requester.
//!
//! Without PFC, a QP must share switch queues fairly with TCP, so the window follows CUBIC (RFC
//! 9438). It doubles every round trip in *slow start*, which a loss, an ECN mark or a long queueing
//! delay ends. Congestion causes a *cut*, at most one for each window of packets. The window then
//! grows along a cubic curve, whose *plateau* is about its size before the cut.
//!
//! It differs from TCP's CUBIC in two ways:
//!
//! - An isolated loss while the RTT shows no queue is attributed to the link. It causes only a
//!   *minor cut*, of a thirty-second or one packet, so that random loss costs little throughput.
//! - The window can fall below one packet, so that hundreds of QPs can share a short queue. The
//!   pacer then sends less than one packet per round trip.

use super::RoundTrip;
use core::ops::Range;

/// Windows are in fixed point. This is one packet.
const PACKET: u64 = 1 << 16;

const MIN: u64 = PACKET / 256;

/// The percentage of the window that remains after a cut, unless loss is heavy: CUBIC's beta.
const BETA_PERCENT: u64 = 75;

/// A window below this is small, for slow start and for pacing.
const SMALL: u64 = 16 * PACKET;

/// A window below [`GENTLE`] grows by at most this for each packet, which is less than CUBIC's.
const GENTLE_GAIN: u64 = PACKET / 28;

/// The two gains are equal here. With a step between them, a flow that passed it would stay ahead.
const GENTLE: u64 = RENO_GROWTH * PACKET / GENTLE_GAIN;

/// While less than one packet in [`LIGHT_LOSS`] is lost, a cut leaves a window below [`GENTLE`] up
/// to this many percent more.
const GENTLE_EXTRA_PERCENT: u64 = 7;
const LIGHT_LOSS: u64 = 32;

/// Losses without a sign of a queue do not take the window below this.
const MIN_WITHOUT_QUEUE: u64 = 4 * PACKET;

/// CUBIC's least growth per round trip, and its constant C, per second cubed.
///
/// Both are scaled up from TCP's, since a TCP segment holds 1.41 packets of 1024 bytes.
const RENO_GROWTH: u64 = PACKET * 7 / 8;
const CUBIC_GROWTH: u64 = PACKET * 9 / 16;

/// CUBIC's time is counted in units of 2^20 ns, so that a second cubed is about 2^30.
const TICK_SHIFT: u32 = 20;
const MAX_TICKS: u64 = 1 << 15;

/// The range of the queueing delay that ends the first slow start. Linux's TCP uses 4 to 16 ms, but
/// starts with a larger window.
const STARTUP_QUEUEING_NS: (u64, u64) = (8_000_000, 16_000_000);

/// When delay ends slow start, how many packets the window may keep above the size that caused it.
const STARTUP_OVERSHOOT: u32 = 128;

/// The loss rate is averaged over about this many packets.
const LOSS_HORIZON: u64 = 256 * PACKET;

/// A cut assumes that this many more packets have arrived. Otherwise a flow that loses its first
/// packets would see 100% loss, and be left with a window that takes seconds to regrow.
const ASSUMED_ARRIVED: u64 = 4 * PACKET;

/// More than one loss per this many delivered packets is heavy loss, and not put down to the link.
const HEAVY_LOSS: u64 = 7;

/// A queue that has always been full looks like propagation delay, and a minimum RTT above this may
/// hide one. Heavy loss may then cut the window to [`MIN_WITH_HEAVY_LOSS`], so that the queue
/// drains and shows in the RTT.
const HIDDEN_QUEUE_NS: u64 = 500_000;
const MIN_WITH_HEAVY_LOSS: u64 = PACKET / 8;

/// After this many packets without a loss, the path no longer counts as lossy.
const CLEAN_PACKETS: u32 = 1 << 16;

/// The duration of a burst. It is longer on a short path that has shown no congestion, where the
/// cost per burst on the host limits throughput.
const FIRST_QUANTUM_NS: u64 = 1_000_000;
const QUANTUM_NS: u64 = 250_000;

/// The least pacing quantum, in packets, until the first cut.
const MIN_STARTUP_QUANTUM: u64 = 4;

/// The longest pause between packets.
const MAX_INTERVAL_NS: u64 = 250_000_000;

/// The window's size, and its growth curve since the last cut.
#[derive(Clone, Copy, Debug)]
struct Curve {
    size: u64,
    /// The slow start threshold. It is `None` until the first cut.
    ssthresh: Option<u64>,
    /// The size at which CUBIC levels off, and after how many ticks.
    plateau: (u64, u64),
    /// For how long the window has been in full use since the last cut.
    busy_ns: u64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct CongestionWindow {
    curve: Curve,
    /// The size before the first cut, for [`Self::undo`]. A second cut clears it.
    before_cut: Option<u64>,
    has_undone: bool,
    initial: u64,
    max: u64,
    /// How much the window grows in this round trip, outside slow start.
    growth: u64,
    in_slow_start: bool,
    /// Packets come in longer bursts than pacing would make, as the parts of a READ may.
    pub(crate) is_bursty: bool,
    /// The packets before this position were sent before the last cut. Their loss causes no new
    /// cut.
    recovery_end: u64,
    /// The last cut was a minor one, so congestion in the same window still causes a full cut.
    was_minor_cut: bool,
    /// The RTT showed a queue at the last loss.
    saw_queue: bool,
    /// How many packets have lately arrived, and been lost, in fixed point.
    arrived: u64,
    lost: u64,
    /// How many more packets must arrive before the path no longer counts as lossy.
    until_clean: u32,
}

/// Returns the greatest number below [`MAX_TICKS`] whose cube is at most `value`.
fn cube_root(value: u64) -> u64 {
    (0..MAX_TICKS.ilog2()).rev().fold(0, |root, bit| {
        let more: u64 = root | (1 << bit);
        if more.wrapping_pow(3) <= value {
            more
        } else {
            root
        }
    })
}

fn percent(size: u64, percent: u64) -> u64 {
    size.wrapping_mul(percent) / 100
}

impl CongestionWindow {
    /// This many consecutive losses are attributed to a queue overflow.
    pub(crate) const OVERFLOW: u32 = 3;

    pub(crate) fn new(initial_packets: u32, max_packets: u32) -> Self {
        let max = u64::from(max_packets).wrapping_mul(PACKET);
        let initial = u64::from(initial_packets.max(1))
            .wrapping_mul(PACKET)
            .min(max);
        Self {
            curve: Curve {
                size: initial,
                ssthresh: None,
                plateau: (0, 0),
                busy_ns: 0,
            },
            before_cut: None,
            has_undone: false,
            initial,
            max,
            growth: RENO_GROWTH,
            in_slow_start: true,
            is_bursty: false,
            recovery_end: 0,
            was_minor_cut: false,
            saw_queue: false,
            arrived: 0,
            lost: 0,
            until_clean: 0,
        }
    }

    /// Returns how many packets may be in flight, rounded up. The pacer enforces a fractional
    /// window.
    #[inline]
    pub(crate) fn packets(&self) -> u32 {
        self.curve.size.div_ceil(PACKET) as u32
    }

    #[inline]
    pub(crate) fn bytes(&self, packet_bytes: u32) -> u64 {
        self.curve.size.wrapping_mul(packet_bytes.into()) / PACKET
    }

    #[inline]
    pub(crate) fn has_lost_lately(&self) -> bool {
        self.until_clean != 0
    }

    /// Marks the path as lossy, which enables tail loss probes, without changing the window.
    pub(crate) fn mark_lossy(&mut self) {
        self.until_clean = CLEAN_PACKETS;
    }

    /// Returns the interval between packets and the quantum, for a [`super::Pacer`].
    #[inline]
    pub(crate) fn rate(&self, round_trip: &RoundTrip) -> (u64, u32) {
        let size = self.curve.size;
        // Pace a little faster than one window per RTT, so that the window stays the limit. Much
        // faster would overflow a short queue when a repair opens the whole window at once.
        //
        // But a packet that an ACK releases tends to find the room that the acknowledged one left.
        // In a short, full queue, a few flows would lock the others out. So the pacer limits those.
        let rate = match self.in_slow_start {
            true => size << 1,
            false if size < MIN_WITHOUT_QUEUE || (size < SMALL && self.saw_queue) => size,
            false => size.wrapping_add(size / 8),
        };
        let interval_ns = (round_trip.mean_ns().wrapping_mul(PACKET)).checked_div(rate);
        let interval_ns = interval_ns.unwrap_or(0).min(MAX_INTERVAL_NS);
        let (span_ns, least, most) = match self.curve.ssthresh {
            None if round_trip.min_ns() > 2 * FIRST_QUANTUM_NS => {
                (QUANTUM_NS, MIN_STARTUP_QUANTUM, size)
            }
            None => (
                FIRST_QUANTUM_NS,
                MIN_STARTUP_QUANTUM,
                (size / 2).max(self.initial),
            ),
            Some(_) => (QUANTUM_NS, 0, (size / 4).min((size / 8).max(SMALL / 2))),
        };
        let quantum = span_ns.checked_div(interval_ns).unwrap_or(u64::MAX);
        (interval_ns, quantum.min(most / PACKET).max(least) as u32)
    }

    /// Notes that the packets at `positions` have arrived. Only a window that `is_full` grows.
    #[inline]
    pub(crate) fn delivered(&mut self, positions: Range<u64>, is_full: bool) {
        let packets = positions.end.wrapping_sub(positions.start);
        self.until_clean = self.until_clean.saturating_sub(packets as u32);
        self.arrived = self.arrived.wrapping_add(packets.wrapping_mul(PACKET));
        if self.arrived > LOSS_HORIZON {
            (self.arrived, self.lost) = (LOSS_HORIZON / 2, self.lost / 2);
        }
        if is_full {
            // Packets that were sent before a full cut do not show that the new size is safe.
            self.grow(match self.was_minor_cut {
                true => packets,
                false => packets.min(positions.end.saturating_sub(self.recovery_end)),
            });
        }
    }

    fn grow(&mut self, packets: u64) {
        let size = self.curve.size;
        let (each, limit) = if self.in_slow_start {
            // The initial window is smaller than TCP's, so quadruple it at first to catch up.
            let is_first = size < SMALL && !self.has_lost_lately() && self.curve.ssthresh.is_none();
            let each = if is_first { 3 * PACKET } else { PACKET };
            (each, self.curve.ssthresh.unwrap_or(self.max))
        } else {
            // At CUBIC's pace, many flows with small windows would lose a third of their packets.
            // From half a packet up, the gain per packet is the same for all. If it rose with the
            // window, a flow that lost a little less than the others would take most of the link.
            let each = self.growth.wrapping_mul(PACKET).checked_div(size);
            let most = match size < GENTLE && !self.was_minor_cut {
                true => (size / 16).min(GENTLE_GAIN),
                false => PACKET / 4,
            };
            (each.unwrap_or(0).min(most), self.max)
        };
        self.curve.size = (size.wrapping_add(each.wrapping_mul(packets))).min(limit.max(size));
        self.in_slow_start &= self.curve.ssthresh.is_none_or(|it| self.curve.size < it);
    }

    /// Updates the growth after a round trip with a full window.
    ///
    /// `packets` is the window when the timed packet was sent. Returns whether the queueing delay
    /// is long enough to end slow start.
    pub(crate) fn end_round(&mut self, round_trip: &RoundTrip, packets: u32) -> bool {
        let (least, most) = STARTUP_QUEUEING_NS;
        let is_long = round_trip.queueing_ns() > (round_trip.min_ns() / 8).clamp(least, most);
        let curve = &mut self.curve;
        if curve.ssthresh.is_none() {
            if is_long && self.in_slow_start {
                // The window has doubled since it caused this delay. Keep some excess, as TCP
                // would.
                let packets = packets.saturating_add(packets.min(STARTUP_OVERSHOOT));
                curve.size = curve.size.min(u64::from(packets).wrapping_mul(PACKET));
                (curve.plateau, curve.busy_ns) = ((curve.size, 0), 0);
            }
            self.in_slow_start = !is_long;
        }

        curve.busy_ns = curve.busy_ns.saturating_add(round_trip.mean_ns());
        let (plateau, reached_at) = curve.plateau;
        let ticks = curve.busy_ns.saturating_add(round_trip.mean_ns()) >> TICK_SHIFT;
        let distance = ticks.abs_diff(reached_at).min(MAX_TICKS);
        let offset = distance.wrapping_pow(3).wrapping_mul(CUBIC_GROWTH) >> 30;
        let target = match ticks < reached_at {
            true => plateau.saturating_sub(offset),
            false => plateau.wrapping_add(offset),
        };
        // Bursts find a shared queue full more often than TCP's packets do, so grow twice as fast.
        let has_queue = round_trip.queueing_ns() > round_trip.min_ns() / 8;
        let least = RENO_GROWTH << u8::from(core::mem::take(&mut self.is_bursty) && has_queue);
        self.growth = target.saturating_sub(curve.size).max(least);
        is_long
    }

    fn cut_to(&mut self, size: u64, next: u64) {
        let old = self.curve.size;
        let size = size.clamp(MIN, old.max(MIN));
        // CUBIC's fast convergence: a shrinking flow lowers its plateau, to make room for new
        // flows.
        let plateau = match old < self.curve.plateau.0 {
            true => old.wrapping_add(size) / 2,
            false => old,
        };
        let reached_at = cube_root((plateau.saturating_sub(size) / CUBIC_GROWTH) << 30);
        self.curve = Curve {
            size,
            ssthresh: Some(size),
            plateau: (plateau, reached_at),
            busy_ns: 0,
        };
        (self.growth, self.in_slow_start, self.recovery_end) = (RENO_GROWTH, false, next);
    }

    /// Cuts the window for congestion. `next` is the position of the next new packet.
    fn cut(&mut self, next: u64) {
        // Slow start overshoots, so halve the window then. Heavy loss, as among very many flows,
        // cuts it further, down to 30%.
        let most = if self.in_slow_start || self.curve.ssthresh.is_none() {
            50
        } else if self.lost > self.arrived / LIGHT_LOSS {
            BETA_PERCENT
        } else {
            // Small windows grow in proportion to their size, and a queue that seldom overflows
            // cuts them all at once. Only a lighter cut for the smaller ones evens them out.
            let shortfall = GENTLE.saturating_sub(self.curve.size);
            BETA_PERCENT.wrapping_add(shortfall.wrapping_mul(GENTLE_EXTRA_PERCENT) / GENTLE)
        };
        let arrived = self.arrived.wrapping_add(ASSUMED_ARRIVED);
        let all = arrived.saturating_add(self.lost);
        let keep =
            (arrived.wrapping_mul(90).checked_div(all)).map_or(most, |it| it.clamp(30, most));
        self.cut_to(percent(self.curve.size, keep), next);
        self.was_minor_cut = false;
    }

    /// Cuts the window for an ECN mark, unless packets from before the last full cut are in flight.
    pub(crate) fn handle_ce(&mut self, arrived: u64, next: u64) {
        if arrived >= self.recovery_end || self.was_minor_cut {
            self.before_cut = None;
            self.cut(next);
        }
    }

    /// Tells whether the RTT shows more queueing than this flow's own bursts explain.
    fn sees_queue(&self, round_trip: &RoundTrip) -> bool {
        let (interval_ns, quantum) = self.rate(round_trip);
        let own_ns = interval_ns.wrapping_mul(quantum.saturating_sub(1).into());
        let noise_ns = own_ns.wrapping_add(round_trip.min_ns() / 32);
        round_trip.standing_queue_ns() > noise_ns
    }

    /// Records `in_a_row` losses at `position`, and cuts the window at most once per window of
    /// packets.
    ///
    /// Returns whether the loss looks like congestion.
    pub(crate) fn lost(
        &mut self,
        round_trip: &RoundTrip,
        position: u64,
        in_a_row: u32,
        next: u64,
    ) -> bool {
        self.mark_lossy();
        self.lost = self.lost.saturating_add(PACKET);
        let (size, sees_queue) = (self.curve.size, self.sees_queue(round_trip));
        let has_queue = core::mem::replace(&mut self.saw_queue, sees_queue) | sees_queue;
        let is_heavy = in_a_row >= Self::OVERFLOW || self.lost > self.arrived / HEAVY_LOSS;
        let floor = match has_queue {
            true => MIN,
            false if is_heavy && round_trip.min_ns() > HIDDEN_QUEUE_NS => MIN_WITH_HEAVY_LOSS,
            false => MIN_WITHOUT_QUEUE,
        };
        let is_congestion =
            size > floor && (has_queue || is_heavy || self.curve.ssthresh.is_none());
        if position >= self.recovery_end || (is_congestion && self.was_minor_cut) {
            self.before_cut = (self.curve.ssthresh.is_none() && !self.has_undone).then_some(size);
            if is_congestion {
                self.cut(next);
            } else {
                let minor = size.saturating_sub((size / 32).max(PACKET));
                self.cut_to(minor.max(floor), next);
                self.was_minor_cut = floor == MIN_WITHOUT_QUEUE;
            }
        }
        is_congestion
    }

    /// Collapses the window after an unanswered probe or a time-out.
    pub(crate) fn stalled(&mut self, next: u64) {
        self.mark_lossy();
        self.lost = self.lost.saturating_add(PACKET);
        if self.recovery_end != next || self.was_minor_cut || self.curve.size <= MIN_WITHOUT_QUEUE {
            self.cut(next);
        }
        self.before_cut = None;
        self.curve.size = self.curve.size.min(MIN_WITHOUT_QUEUE);
        self.in_slow_start = self.curve.ssthresh > Some(MIN_WITHOUT_QUEUE);
    }

    /// Resumes slow start if the first cut was for a packet that was only late. This works only
    /// once.
    pub(crate) fn undo(&mut self) {
        if let Some(size) = self.before_cut.take() {
            (self.curve.size, self.curve.ssthresh) = (size, None);
            (self.in_slow_start, self.has_undone) = (true, true);
        }
    }

    /// Returns to the initial window after an idle period, since other flows may now fill the path.
    pub(crate) fn restart(&mut self) {
        self.curve.size = self.curve.size.min(self.initial);
        self.in_slow_start = self.curve.ssthresh.is_none_or(|it| self.curve.size < it);
    }
}
