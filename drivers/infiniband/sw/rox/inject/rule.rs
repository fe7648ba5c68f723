// SPDX-License-Identifier: GPL-2.0

//! Which events a fault strikes.

use crate::path::Kind;
use rdma::random;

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

/// What happens to a packet. At the other sites, there is only one thing that can.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Effect {
    /// The packet is lost, or what was needed is not to be had.
    Refuse,
    Duplicate,
    Delay {
        ns: u64,
    },
    Corrupt,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Opcode {
    Kind(Kind),
    Bth(u8),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Rule {
    pub(crate) site: Site,
    pub(crate) effect: Effect,
    pub(crate) qp: Option<u32>,
    pub(crate) port: Option<u8>,
    pub(crate) opcode: Option<Opcode>,
    /// The first event that it can strike, counting from one.
    pub(crate) nth: u64,
    /// Of [`WHOLE`].
    pub(crate) share: u64,
    pub(crate) seed: u64,
    /// How often it strikes at most.
    pub(crate) count: Option<u64>,
}

/// A rule that stands.
#[derive(Clone, Copy)]
pub(crate) struct Standing {
    pub(crate) id: u64,
    pub(crate) rule: Rule,
    pub(crate) seen: u64,
    /// Those that it would have struck, had no older rule come first.
    pub(super) chosen: u64,
    pub(crate) hits: u64,
}

impl Rule {
    pub(super) fn covers(&self, qpn: u32) -> bool {
        self.qp.is_none_or(|it| it == qpn)
    }

    /// `opcodes` are those that describe the event.
    pub(super) fn matches(&self, site: Site, qpn: u32, port: u8, opcodes: &[Opcode]) -> bool {
        self.site == site
            && self.covers(qpn)
            && self.port.is_none_or(|it| it == port)
            && self.opcode.is_none_or(|it| opcodes.contains(&it))
    }
}

impl Standing {
    /// Takes note of an event that matches, and returns whether it is one to strike.
    pub(super) fn see(&mut self) -> bool {
        let rule = &self.rule;
        self.seen = self.seen.saturating_add(1);
        let is_chosen = self.seen >= rule.nth
            && rule.count.is_none_or(|count| self.chosen < count)
            && random::seeded(rule.seed, self.seen) % WHOLE < rule.share;
        self.chosen = self.chosen.saturating_add(is_chosen.into());
        is_chosen
    }
}
