// SPDX-License-Identifier: GPL-2.0

//! The counters that a device lists, and choosing among them by name.

use crate::{
    kernel::{sys, verbs::ItemInfo},
    name::Name,
    parse,
};
use anyhow::{bail, Result};
use wildmatch::WildMatch;

/// The counters of rxe that rox calls otherwise, and the nearest in meaning.
const RXE_NAMES: [(&str, &str); 15] = [
    ("sent_pkts", "tx_pkts"),
    ("rcvd_pkts", "rx_pkts"),
    ("sent_bytes", "tx_bytes"),
    ("rcvd_bytes", "rx_bytes"),
    ("out_of_seq_request", "out_of_sequence"),
    ("rcvd_rnr_err", "rx_nak_rnr"),
    ("send_rnr_err", "tx_nak_rnr"),
    ("rcvd_seq_err", "packet_seq_err"),
    ("retry_exceeded_err", "req_transport_retries_exceeded"),
    ("retry_rnr_exceeded_err", "req_rnr_retries_exceeded"),
    ("completer_retry_err", "local_ack_timeout_err"),
    ("send_err", "tx_drop_stack"),
    ("rdma_sends", "latency_sends of a QP"),
    ("rdma_recvs", "rx_send_requests"),
    ("link_downed", "the port's counters/link_downed in sysfs"),
];

#[derive(Clone, Debug, PartialEq)]
pub struct Counter {
    pub number: u16,
    pub name: String,
    pub unit: &'static str,
}

impl Counter {
    /// Reading such a counter slows its QP down, so it is read only when asked for.
    pub fn is_latency(&self) -> bool {
        self.name.starts_with("latency_")
    }

    /// Such a value falls as well as rises, so it has no rate.
    pub fn is_gauge(&self) -> bool {
        (sys::ROXDV_GAUGE_FIRST..=sys::ROXDV_GAUGE_LAST).contains(&self.number.into())
    }

    fn matches(&self, pattern: &str) -> bool {
        if let Ok(number) = parse::number::<u16>(0..=u16::MAX.into())(pattern) {
            return number == self.number;
        }
        let pattern = if pattern == "all" { "*" } else { pattern };
        WildMatch::new(pattern).matches(&self.name)
            && (!self.is_latency() || !pattern.starts_with(['*', '?']))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    Port,
    Qp,
}

#[derive(Default)]
pub struct Catalog {
    pub port: Vec<Counter>,
    pub qp: Vec<Counter>,
}

/// Splits arguments at commas and spaces. No argument means all counters.
pub fn patterns(arguments: &[String]) -> Vec<String> {
    let words = (arguments.iter()).flat_map(|it| it.split(|c: char| c == ',' || c.is_whitespace()));
    let pattern = |word| parse::normalized(word).replace('-', "_");
    let patterns: Vec<_> = words.filter(|it| !it.is_empty()).map(pattern).collect();
    if patterns.is_empty() {
        vec!["all".to_owned()]
    } else {
        patterns
    }
}

impl Catalog {
    pub fn new(items: &[ItemInfo]) -> Self {
        let mut catalog = Self::default();
        for item in items {
            let name = item.name.iter().take_while(|it| **it != 0);
            let counter = Counter {
                number: item.counter,
                name: name.map(|it| char::from(*it as u8)).collect(),
                unit: match item.unit.into() {
                    sys::ROXDV_UNIT_PACKETS => "packets",
                    sys::ROXDV_UNIT_BYTES => "bytes",
                    sys::ROXDV_UNIT_MESSAGES => "messages",
                    sys::ROXDV_UNIT_EVENTS => "events",
                    sys::ROXDV_UNIT_NANOSECONDS => "nanoseconds",
                    _ => "unknown",
                },
            };
            match item.scope.into() {
                sys::ROXDV_SCOPE_PORT if item.port_num == 1 => catalog.port.push(counter),
                sys::ROXDV_SCOPE_QP => catalog.qp.push(counter),
                _ => {}
            }
        }
        catalog
    }

    pub fn of(&self, scope: Scope) -> &[Counter] {
        match scope {
            Scope::Port => &self.port,
            Scope::Qp => &self.qp,
        }
    }

    /// Returns the counters that match, in the order of the patterns, once each.
    pub fn select(&self, scope: Scope, patterns: &[impl AsRef<str>]) -> Result<Vec<Counter>> {
        let mut chosen = Vec::new();
        for pattern in patterns.iter().map(AsRef::as_ref) {
            if !self.of(scope).iter().any(|it| it.matches(pattern)) {
                return self.refuse(pattern);
            }
            for counter in self.of(scope).iter().filter(|it| it.matches(pattern)) {
                if !chosen.contains(counter) {
                    chosen.push(counter.clone());
                }
            }
        }
        Ok(chosen)
    }

    /// Returns the counters of both scopes that match, with latency among "all".
    pub fn list(&self, patterns: &[String]) -> Result<Vec<(Scope, Counter)>> {
        let every = [Scope::Port, Scope::Qp]
            .into_iter()
            .flat_map(|scope| self.of(scope).iter().map(move |it| (scope, it.clone())));
        let lists = |counter: &Counter, pattern: &str| {
            pattern == "all"
                || counter.matches(pattern)
                || WildMatch::new(pattern).matches(&counter.name)
        };
        if let Some(pattern) =
            (patterns.iter()).find(|it| !every.clone().any(|(_, c)| lists(&c, it)))
        {
            return self.refuse(pattern);
        }
        Ok((every.filter(|(_, counter)| patterns.iter().any(|it| lists(counter, it)))).collect())
    }

    fn refuse<T>(&self, pattern: &str) -> Result<T> {
        let shown = Name::from(pattern.as_bytes());
        if self.qp.iter().any(|it| it.matches(pattern)) {
            bail!("only QPs count {shown}; choose them with --qp");
        }
        if self.port.iter().any(|it| it.matches(pattern)) {
            bail!("only ports count {shown}; leave out --qp and --pid");
        }
        let list = "see \"rox counters --list\"";
        if let Some((_, ours)) = RXE_NAMES.iter().find(|(theirs, _)| *theirs == pattern) {
            bail!("{shown} is rxe's name; try {ours}, or {list}");
        }
        match &self.near(pattern)[..] {
            [] => bail!("there is no item \"{shown}\"; {list}"),
            near => bail!(
                "there is no item \"{shown}\"; try {}, or {list}",
                near.join(" or ")
            ),
        }
    }

    /// Returns a few names that have `typed` in them, or else one of which it is a misspelling.
    fn near(&self, typed: &str) -> Vec<&str> {
        let of_qps = self.qp.iter().filter(|it| !self.port.contains(it));
        let names = self.port.iter().chain(of_qps).map(|it| it.name.as_str());
        let stem = if typed == "retx" { "retrans" } else { typed };
        let containing: Vec<_> = names
            .clone()
            .filter(|it| it.contains(stem))
            .take(4)
            .collect();
        if !containing.is_empty() {
            return containing;
        }
        let nearest = names
            .map(|it| (strsim::damerau_levenshtein(typed, it), it))
            .min();
        Vec::from_iter(nearest.filter(|it| it.0 <= 3).map(|it| it.1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn select(scope: Scope, typed: &str) -> Result<Vec<u16>, String> {
        let names = ["tx_pkts", "rx_pkts", "tx_bytes", "latency_requests"];
        let counters = (0..).zip(names).map(|(number, name)| Counter {
            number,
            name: name.to_owned(),
            unit: "events",
        });
        let catalog = Catalog {
            port: counters.clone().take(3).collect(),
            qp: counters.skip(1).collect(),
        };
        let chosen = catalog.select(scope, &patterns(&[typed.to_owned()]));
        (chosen.map(|all| all.iter().map(|it| it.number).collect())).map_err(|it| it.to_string())
    }

    #[test]
    fn items_come_in_the_order_typed() {
        assert_eq!(select(Scope::Port, " TX-Bytes, 1 tx_*"), Ok(vec![2, 1, 0]));
    }

    #[test]
    fn latency_is_read_only_by_name() {
        for typed in ["", "ALL", "*", "*s"] {
            assert_eq!(select(Scope::Qp, typed), Ok(vec![1, 2]), "{typed}");
        }
        assert_eq!(select(Scope::Qp, "latency*"), Ok(vec![3]));
    }

    #[test]
    fn a_refusal_names_the_remedy() {
        let refusal = |scope, typed| select(scope, typed).unwrap_err();
        assert!(refusal(Scope::Port, "tx_byte").contains("try tx_bytes,"));
        assert!(refusal(Scope::Port, "pkts").contains("try tx_pkts or rx_pkts,"));
        assert!(refusal(Scope::Port, "sent_pkts").contains("rxe's name; try tx_pkts,"));
        assert!(refusal(Scope::Port, "latency_requests").contains("with --qp"));
        assert!(refusal(Scope::Qp, "tx_pkts").contains("leave out --qp"));
        assert!(refusal(Scope::Port, "\x1b[2J").contains(r#""\x1b[2j"; see"#));
    }
}
