// SPDX-License-Identifier: GPL-2.0

//! The rules that say which events a fault is injected into.

use crate::{
    base::PacketKind,
    qp::Qp, //
};
use support::{
    debugfs::OpenFile,
    random, //
};

/// A share of 100%.
pub(crate) const WHOLE: u64 = 1_000_000;

/// A point at which a QP can meet a fault.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Site {
    /// A packet leaves.
    Tx,
    /// A packet arrives.
    Rx,
    /// A request needs a receive.
    Receive,
    /// A request needs access to memory.
    Access,
    /// A completion is added to its CQ.
    Completion,
}

/// What a rule does to a packet. At the other sites the only effect is `Refuse`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Effect {
    /// The packet is dropped, or the receive WQE, the access or the CQ entry is denied.
    Refuse,
    Duplicate,
    Delay {
        ns: u64,
    },
    Corrupt,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Opcode {
    Kind(PacketKind),
    Bth(u8),
}

/// How long a rule lasts, unless it is cleared.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lifetime {
    Endless,
    Until {
        ns: u64,
    },
    /// A program that is killed closes its files too, and so leaves no rule behind.
    WhileOpen(OpenFile),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Rule {
    pub(crate) site: Site,
    pub(crate) effect: Effect,
    pub(crate) qp: Option<u32>,
    /// It covers only the QPs that were created with this tag.
    pub(crate) tag: Option<u64>,
    pub(crate) port: Option<u8>,
    pub(crate) opcode: Option<Opcode>,
    /// The first matching event that it can fire on, counting from one.
    pub(crate) nth: u64,
    /// The share of events that it fires on, out of [`WHOLE`].
    pub(crate) share: u64,
    pub(crate) seed: u64,
    /// How often it fires at most.
    pub(crate) count: Option<u64>,
    /// The most by which a delay differs from its time, either way.
    pub(crate) jitter_ns: u64,
    pub(crate) lifetime: Lifetime,
}

/// A rule that has been added to a device, with its counts.
#[derive(Clone, Copy)]
pub(crate) struct ActiveRule {
    pub(crate) id: u64,
    pub(crate) rule: Rule,
    pub(crate) seen: u64,
    /// The events that it would have fired on, had no older rule come first.
    pub(super) chosen: u64,
    pub(crate) hits: u64,
}

impl Rule {
    pub(super) fn covers(&self, qp: &Qp) -> bool {
        self.qp.is_none_or(|it| it == qp.number) && self.tag.is_none_or(|it| it == qp.faults.tag)
    }

    /// Returns whether the rule applies to an event, which `opcodes` describe.
    pub(super) fn matches(&self, site: Site, qp: &Qp, port: u8, opcodes: &[Opcode]) -> bool {
        self.site == site
            && self.covers(qp)
            && self.port.is_none_or(|it| it == port)
            && self.opcode.is_none_or(|it| opcodes.contains(&it))
    }
}

impl ActiveRule {
    /// Counts an event that matches, and returns whether the rule fires on it.
    pub(super) fn see(&mut self) -> bool {
        let rule = &self.rule;
        self.seen = self.seen.saturating_add(1);
        let is_chosen = self.seen >= rule.nth
            && rule.count.is_none_or(|count| self.chosen < count)
            && random::seeded(rule.seed, self.seen) % WHOLE < rule.share;
        self.chosen = self.chosen.saturating_add(is_chosen.into());
        is_chosen
    }

    /// Counts a hit on the event that was seen last, and returns its effect.
    pub(super) fn fire(&mut self) -> Effect {
        self.hits = self.hits.saturating_add(1);
        let Effect::Delay { ns } = self.rule.effect else {
            return self.rule.effect;
        };
        let (jitter, draw) = (
            self.rule.jitter_ns,
            random::seeded(!self.rule.seed, self.seen),
        );
        let extra = draw.checked_rem(jitter.saturating_mul(2)).unwrap_or(0);
        Effect::Delay {
            ns: ns.saturating_sub(jitter).saturating_add(extra),
        }
    }
}
