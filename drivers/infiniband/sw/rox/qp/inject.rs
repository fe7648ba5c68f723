// SPDX-License-Identifier: GPL-2.0

//! Fault injection: the rules of a device, and the functions that the data path calls.
//!
//! While a device has no rule, each call costs one load. While it has some, a QP that no rule
//! covers pays a second load, and takes no lock.

mod delay;
pub(super) mod receive;
pub(super) mod rule;
pub(super) mod transmit;

use self::{
    delay::DelayLine,
    rule::{
        ActiveRule,
        Effect,
        Lifetime,
        Opcode,
        Rule,
        Site, //
    },
};
use super::Qp;
use crate::{
    base::{
        limits,
        Counter,
        HalfStats,
        PacketSummary,
        Port, //
    },
    net::{
        AddressPair,
        Destination,
        Transmitter, //
    },
};
use kernel::{
    new_spinlock,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc,
        SpinLock, //
    },
};
use rdma::qp::{
    State,
    Type, //
};
use roce::Burst;
use support::{
    sync::{
        bh,
        quota::Quota, //
    },
    time::monotonic_ns, //
};

/// A set of [`Site`]s.
#[derive(Clone, Copy, Default)]
struct Sites(u8);

impl Sites {
    const PACKETS: Self = Self::of(Site::Tx).and(Site::Rx);

    const fn of(site: Site) -> Self {
        Self(0).and(site)
    }

    const fn and(self, site: Site) -> Self {
        Self(self.0 | 1u8.wrapping_shl(site as u32))
    }
}

/// A QP's state for fault injection.
#[pin_data]
pub(super) struct QpFaults {
    /// The tag that the QP was created with, or zero.
    tag: u64,
    /// The [`Sites`] at which a rule covers the QP, in the low byte. The other bits are the version
    /// of the rules that gave them.
    sites: Atomic<u64>,
    /// It is allocated when the first packet is delayed.
    #[pin]
    delayed: SpinLock<Option<DelayLine>>,
}

impl QpFaults {
    pub(super) fn new(tag: u64) -> impl PinInit<Self> {
        pin_init!(Self {
            tag,
            sites: Atomic::new(0),
            delayed <- new_spinlock!(None),
        })
    }
}

/// A device's rules, and its ports that are held down.
pub(crate) struct RuleSet {
    /// It is allocated with room for [`limits::FAULT_RULES`].
    rules: KVec<ActiveRule>,
    last_id: u64,
    /// For each port that is held down, when that ends.
    pub(crate) flaps: [Option<u64>; limits::PORTS],
    changes: u64,
}

impl RuleSet {
    pub(crate) fn rules(&self) -> &[ActiveRule] {
        &self.rules
    }

    pub(crate) fn add(&mut self, rule: Rule) -> Result {
        if self.rules.len() == limits::FAULT_RULES {
            return Err(ENOSPC);
        }
        self.last_id = self.last_id.wrapping_add(1);
        let active = ActiveRule {
            id: self.last_id,
            rule,
            seen: 0,
            chosen: 0,
            hits: 0,
        };
        self.rules.push_within_capacity(active).or(Err(ENOSPC))
    }

    pub(crate) fn remove(&mut self, id: u64) -> Result {
        let position = self.rules.iter().position(|it| it.id == id);
        self.rules.remove(position.ok_or(ENOENT)?)?;
        Ok(())
    }

    pub(crate) fn remove_all(&mut self) {
        self.rules.clear();
    }

    /// Removes the rules whose lifetime `has_ended`, and returns whether there were any.
    pub(crate) fn remove_if(&mut self, has_ended: impl Fn(Lifetime) -> bool) -> bool {
        let before = self.rules.len();
        self.rules.retain(|it| !has_ended(it.rule.lifetime));
        self.rules.len() != before
    }

    fn has_flaps(&self) -> bool {
        self.flaps.iter().any(Option::is_some)
    }

    fn is_flapping(&self, port: &Port) -> bool {
        matches!(self.flaps.get(port.index()), Some(Some(_)))
    }
}

/// The faults of one device. Its methods need interrupts on.
#[pin_data]
pub(crate) struct Injector {
    /// It is different after each change, and zero while there are no faults.
    version: Atomic<u64>,
    #[pin]
    set: SpinLock<RuleSet>,
    /// Limits the packets that are being delayed.
    delayed: Arc<Quota>,
    /// Limits the packets that are on their way from one of the device's QPs to another.
    looped: Arc<Quota>,
    /// An unlimited quota for the skbs of both, which keeps them out of the quota that all QPs
    /// need.
    skb_quota: Arc<Quota>,
}

impl Injector {
    pub(crate) fn new() -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            version: Atomic::new(0),
            set <- new_spinlock!(RuleSet {
                rules: KVec::with_capacity(limits::FAULT_RULES, GFP_KERNEL)?,
                last_id: 0,
                flaps: [None; _],
                changes: 0,
            }),
            delayed: Quota::new(limits::DELAYED_PACKETS)?,
            looped: Quota::new(limits::DELAYED_PACKETS)?,
            skb_quota: Quota::new(usize::MAX)?,
        })
    }

    /// Calls `f` with the rules that are in force. Bottom halves are off meanwhile.
    ///
    /// A rule needs no timer: whatever would notice it comes through here, and ends it.
    fn with_rules<R>(&self, f: impl FnOnce(&mut RuleSet) -> R) -> R {
        bh::disabled(|_| {
            let set = &mut *self.set.lock();
            if set.remove_if(|it| matches!(it, Lifetime::Until { ns } if ns <= monotonic_ns())) {
                self.publish(set);
            }
            f(set)
        })
    }

    /// Has every QP look at the rules again.
    fn publish(&self, set: &mut RuleSet) {
        set.changes = set.changes.wrapping_add(1);
        let is_armed = !set.rules.is_empty() || set.has_flaps();
        let version = if is_armed { set.changes } else { 0 };
        self.version.store(version, Relaxed);
    }

    /// Calls `look` with the rules. It must not sleep.
    pub(crate) fn inspect<R>(&self, look: impl FnOnce(&RuleSet) -> R) -> R {
        self.with_rules(|set| look(set))
    }

    /// Lets `change` edit the rules. It must not sleep.
    pub(crate) fn update<R>(&self, change: impl FnOnce(&mut RuleSet) -> R) -> R {
        self.with_rules(|set| {
            let result = change(set);
            self.publish(set);
            result
        })
    }

    #[inline(always)]
    fn is_armed(&self) -> bool {
        self.version.load(Relaxed) != 0
    }

    pub(crate) fn is_flapping(&self, port: &Port) -> bool {
        self.inspect(|set| set.is_flapping(port))
    }

    /// Returns whether a rule covers `qp` at any of `sites`.
    #[inline(always)]
    fn covers(&self, qp: &Qp, sites: Sites) -> bool {
        let version = self.version.load(Relaxed);
        version != 0 && {
            let cached = qp.faults.sites.load(Relaxed);
            let covered = if cached >> u8::BITS == version {
                cached as u8
            } else {
                self.find_sites(qp).0
            };
            covered & sites.0 != 0
        }
    }

    #[cold]
    fn find_sites(&self, qp: &Qp) -> Sites {
        self.inspect(|set| {
            let flaps = set.has_flaps().then_some(Sites::PACKETS);
            let sites = (set.rules.iter().filter(|it| it.rule.covers(qp)))
                .fold(flaps.unwrap_or_default(), |sites, it| {
                    sites.and(it.rule.site)
                });
            let cached = (set.changes << u8::BITS) | u64::from(sites.0);
            qp.faults.sites.store(cached, Relaxed);
            sites
        })
    }

    /// Counts an event in every rule that matches, and returns the effect of the oldest that fires.
    #[cold]
    fn evaluate(&self, site: Site, qp: &Qp, port: &Port, opcodes: &[Opcode]) -> Option<Effect> {
        self.with_rules(|set| {
            if matches!(site, Site::Tx | Site::Rx) && set.is_flapping(port) {
                return Some(Effect::Refuse);
            }
            let mut effect = None;
            for active in &mut set.rules {
                let matches = active.rule.matches(site, qp, port.number, opcodes);
                if matches && active.see() && effect.is_none() {
                    effect = Some(active.fire());
                }
            }
            effect
        })
    }
}

/// Returns whether a rule could act on the packets of `qp`, which the same-device path never makes.
#[inline(always)]
pub(super) fn needs_packets(qp: &Qp) -> bool {
    qp.device.injector.covers(qp, Sites::PACKETS)
}

/// Returns whether a packet that `qp` sends must go through [`transmit::transmit`].
#[inline(always)]
pub(super) fn intercepts_tx(qp: &Qp, tx: &Transmitter<'_>, destination: &Destination) -> bool {
    let injector = &qp.device.injector;
    injector.is_armed() && (injector.covers(qp, Sites::of(Site::Tx)) || tx.is_local(destination))
}

/// Returns whether packets that reach `qp` must go through [`receive::receive`].
#[inline(always)]
pub(super) fn intercepts_rx(qp: &Qp, addresses: AddressPair) -> bool {
    // Packets from other sources must not use a rule up.
    qp.device.injector.covers(qp, Sites::of(Site::Rx)) && qp.check_source(addresses).is_ok()
}

/// Returns whether a rule denies `qp` what it needs at `site`, perhaps for `request`.
#[inline(always)]
pub(super) fn denies(qp: &Qp, site: Site, stats: &HalfStats, request: Option<&Burst>) -> bool {
    #[cold]
    fn evaluate(qp: &Qp, site: Site, stats: &HalfStats, request: Option<&Burst>) -> bool {
        let opcode = request.map(|it| Opcode::Kind(PacketSummary::from(it).kind));
        let effect = (qp.device.injector).evaluate(site, qp, &stats.port, opcode.as_slice());
        (effect.inspect(|_| stats.count(Counter::FaultEvents, 1))).is_some()
    }

    qp.device.injector.covers(qp, Sites::of(site)) && evaluate(qp, site, stats, request)
}

impl Qp {
    /// Moves the QP to ERR, as the failure of its device would. Nothing would restart a GSI QP.
    pub(crate) fn abort(&self) {
        bh::disabled(|bh| {
            let send = self.send.lock(bh);
            if self.state() != State::Reset && self.kind != Type::Gsi {
                self.fail(None);
            }
            drop(send);
            self.run_pending(bh);
        });
    }
}
