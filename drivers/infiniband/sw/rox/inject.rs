// SPDX-License-Identifier: GPL-2.0

//! Faults on demand.
//!
//! While a device has none, each site costs one load. While it has some, a QP that no rule covers
//! pays a second, and takes no lock.

mod rule;

pub(crate) use self::rule::{
    Effect,
    Opcode,
    Rule,
    Site,
    Standing,
    WHOLE, //
};

use crate::{
    device::Port,
    limits, //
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
use rdma::{
    bh,
    quota::Quota, //
};

/// A set of [`Site`]s.
#[derive(Clone, Copy, Default)]
pub(crate) struct Sites(u8);

impl Sites {
    pub(crate) const PACKETS: Self = Self::of(Site::Tx).and(Site::Rx);

    pub(crate) const fn of(site: Site) -> Self {
        Self(0).and(site)
    }

    const fn and(self, site: Site) -> Self {
        Self(self.0 | 1u8.wrapping_shl(site as u32))
    }
}

/// A QP's note of where it can meet faults: a version of the rules, above the [`Sites`].
pub(crate) struct Exposure(Atomic<u64>);

impl Exposure {
    pub(crate) fn new() -> Self {
        Self(Atomic::new(0))
    }
}

/// What has been asked for.
pub(crate) struct Plan {
    /// It has room for [`limits::FAULT_RULES`].
    rules: KVec<Standing>,
    last_id: u64,
    /// For each port that is flapping, when that ends.
    pub(crate) flaps: [Option<u64>; limits::PORTS],
    changes: u64,
}

impl Plan {
    pub(crate) fn rules(&self) -> &[Standing] {
        &self.rules
    }

    pub(crate) fn add(&mut self, rule: Rule) -> Result {
        if self.rules.len() == limits::FAULT_RULES {
            return Err(ENOSPC);
        }
        self.last_id = self.last_id.wrapping_add(1);
        let standing = Standing {
            id: self.last_id,
            rule,
            seen: 0,
            chosen: 0,
            hits: 0,
        };
        self.rules.push_within_capacity(standing).or(Err(ENOSPC))
    }

    pub(crate) fn remove(&mut self, id: u64) -> Result {
        let position = self.rules.iter().position(|it| it.id == id);
        self.rules.remove(position.ok_or(ENOENT)?)?;
        Ok(())
    }

    pub(crate) fn remove_all(&mut self) {
        self.rules.clear();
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
    /// Is different after each change, and zero while there are no faults.
    version: Atomic<u64>,
    #[pin]
    plan: SpinLock<Plan>,
    /// For the packets that are being delayed.
    pub(crate) delayed: Arc<Quota>,
    /// For those that are going from one of the device's QPs to another.
    pub(crate) looped: Arc<Quota>,
    /// Those two are bound enough. This keeps their memory out of the quota that all QPs need.
    pub(crate) kept_bytes: Arc<Quota>,
}

impl Injector {
    pub(crate) fn new() -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            version: Atomic::new(0),
            plan <- new_spinlock!(Plan {
                rules: KVec::with_capacity(limits::FAULT_RULES, GFP_KERNEL)?,
                last_id: 0,
                flaps: [None; _],
                changes: 0,
            }),
            delayed: Quota::new(limits::HELD_PACKETS)?,
            looped: Quota::new(limits::HELD_PACKETS)?,
            kept_bytes: Quota::new(usize::MAX)?,
        })
    }

    /// Lets `look` see the plan. It must not sleep.
    pub(crate) fn inspect<R>(&self, look: impl FnOnce(&Plan) -> R) -> R {
        bh::without(|_| look(&self.plan.lock()))
    }

    /// Lets `change` edit the plan. It must not sleep.
    pub(crate) fn update<R>(&self, change: impl FnOnce(&mut Plan) -> R) -> R {
        bh::without(|_| {
            let plan = &mut *self.plan.lock();
            let result = change(plan);
            plan.changes = plan.changes.wrapping_add(1);
            let is_armed = !plan.rules.is_empty() || plan.has_flaps();
            let version = if is_armed { plan.changes } else { 0 };
            self.version.store(version, Relaxed);
            result
        })
    }

    #[inline(always)]
    pub(crate) fn is_armed(&self) -> bool {
        self.version.load(Relaxed) != 0
    }

    pub(crate) fn is_flapping(&self, port: &Port) -> bool {
        self.inspect(|plan| plan.is_flapping(port))
    }

    /// Returns whether QP `qpn` can meet a fault at any of `sites`.
    #[inline(always)]
    pub(crate) fn threatens(&self, qpn: u32, exposure: &Exposure, sites: Sites) -> bool {
        let version = self.version.load(Relaxed);
        version != 0 && {
            let noted = exposure.0.load(Relaxed);
            let exposed = if noted >> u8::BITS == version {
                noted as u8
            } else {
                self.survey(qpn, exposure).0
            };
            exposed & sites.0 != 0
        }
    }

    #[cold]
    fn survey(&self, qpn: u32, exposure: &Exposure) -> Sites {
        self.inspect(|plan| {
            let flaps = plan.has_flaps().then_some(Sites::PACKETS);
            let sites = (plan.rules.iter().filter(|it| it.rule.covers(qpn)))
                .fold(flaps.unwrap_or_default(), |sites, it| {
                    sites.and(it.rule.site)
                });
            let noted = (plan.changes << u8::BITS) | u64::from(sites.0);
            exposure.0.store(noted, Relaxed);
            sites
        })
    }

    /// Shows an event to every rule, and returns the effect of the oldest that strikes it.
    #[cold]
    pub(crate) fn judge(
        &self,
        site: Site,
        qpn: u32,
        port: &Port,
        opcodes: &[Opcode],
    ) -> Option<Effect> {
        bh::without(|_| {
            let plan = &mut *self.plan.lock();
            if matches!(site, Site::Tx | Site::Rx) && plan.is_flapping(port) {
                return Some(Effect::Refuse);
            }
            let mut effect = None;
            for standing in &mut plan.rules {
                let matches = standing.rule.matches(site, qpn, port.number, opcodes);
                if matches && standing.see() && effect.is_none() {
                    standing.hits = standing.hits.saturating_add(1);
                    effect = Some(standing.rule.effect);
                }
            }
            effect
        })
    }
}
