// SPDX-License-Identifier: GPL-2.0

//! What is known of each QP that a program has made.

use super::monitor::{BrokenRule, Letter, Message};
use crate::{
    device::Device,
    items::Counter,
    kernel::{
        netlink,
        verbs::{self, Counters},
    },
    latency::{Histogram, Layout},
    meter::Meter,
    name::Name,
};
use std::{collections::HashMap, net::IpAddr};

/// A QP's last counters.
pub struct Totals {
    pub nonzero: Vec<(String, u64)>,
    pub latency: Option<Histogram>,
}

impl Totals {
    fn read(object: &Counters, qp: u32, counters: &[Counter]) -> Option<Self> {
        let item = |counter: &Counter| verbs::kept_qp_item(qp, counter.number);
        let samples = object
            .read(&Vec::from_iter(counters.iter().map(item)))
            .ok()?;
        samples
            .iter()
            .all(|(_, timestamp)| *timestamp != 0)
            .then_some(())?;
        let values = counters.iter().zip(samples.iter().map(|it| it.0));
        Some(Self {
            nonzero: (values.filter(|(_, value)| *value != 0))
                .map(|(counter, value)| (counter.name.clone(), value))
                .collect(),
            latency: Layout::of(counters).map(|it| it.histogram(|position| samples[position].0)),
        })
    }

    pub fn get(&self, name: &str) -> u64 {
        let found = self.nonzero.iter().find(|it| it.0 == name);
        found.map_or(0, |it| it.1)
    }
}

pub struct QpRecord {
    pub device: Option<Name>,
    pub number: u32,
    pub kind: &'static str,
    pub pid: Option<u32>,
    pub process: Option<Name>,
    pub port: Option<u32>,
    pub peer: Option<(IpAddr, u32)>,
    /// There are none if this user may not read them, or if the device went before the QP.
    pub totals: Option<Totals>,
}

pub struct Finding {
    pub device: Option<Name>,
    pub qp: u32,
    pub pid: Option<u32>,
    pub process: Option<Name>,
    pub broken: BrokenRule,
}

/// A QP that has not been seen to go.
struct Live {
    /// Its position among the records.
    record: usize,
    /// The counters object that keeps its counters, even if its process is killed.
    keeper: Option<Counters>,
}

#[derive(Default)]
pub struct Ledger {
    meters: HashMap<u32, Option<Meter>>,
    records: Vec<QpRecord>,
    /// By device and number.
    live: HashMap<(u32, u32), Live>,
    findings: Vec<Finding>,
}

impl Ledger {
    fn meter(&mut self, index: u32) -> Option<&Meter> {
        let open = || Device::with_index(index).and_then(Meter::open).ok();
        self.meters.entry(index).or_insert_with(open).as_ref()
    }

    fn create(&mut self, letter: &Letter, kind: &'static str) {
        let meter = self.meter(letter.device);
        let device = meter.map(|it| it.device.name.clone());
        // The first reading makes the object keep the QP, and starts its histogram.
        let keeper = meter.and_then(|meter| {
            let keeper = Counters::new(&meter.context).ok()?;
            let item = verbs::kept_qp_item(letter.qp, 0);
            keeper
                .read(&[item])
                .ok()
                .filter(|it| it[0].1 != 0)
                .and(Some(keeper))
        });
        // A process that has exited has left its QP's number to this one.
        self.retire((letter.device, letter.qp));
        let live = Live {
            record: self.records.len(),
            keeper,
        };
        self.live.insert((letter.device, letter.qp), live);
        self.records.push(QpRecord {
            device,
            number: letter.qp,
            kind,
            pid: letter.pid,
            process: letter.pid.and_then(netlink::process_name),
            port: None,
            peer: None,
            totals: None,
        });
    }

    fn retire(&mut self, key @ (device, number): (u32, u32)) -> Option<()> {
        let live = self.live.remove(&key)?;
        let counters = &self.meters.get(&device)?.as_ref()?.catalog.qp;
        self.records[live.record].totals = Totals::read(&live.keeper?, number, counters);
        Some(())
    }

    pub fn enter(&mut self, letter: &Letter) {
        let key = (letter.device, letter.qp);
        let record = self.live.get(&key).map(|it| &mut self.records[it.record]);
        match (&letter.message, record) {
            (Message::Create { kind }, _) => self.create(letter, kind),
            (Message::Destroy, _) => _ = self.retire(key),
            (Message::Port(port), Some(record)) => record.port = Some(*port),
            (Message::Peer { address, qp }, Some(record)) => record.peer = Some((*address, *qp)),
            (Message::Broken(broken), record) => self.findings.push(Finding {
                device: record.and_then(|it| it.device.clone()),
                qp: letter.qp,
                pid: letter.pid,
                process: letter.pid.and_then(netlink::process_name),
                broken: broken.clone(),
            }),
            (_, None) => {}
        }
    }

    /// Returns the QPs in the order of their creation, and the findings.
    pub fn close(mut self, with_hints: bool) -> (Vec<QpRecord>, Vec<Finding>) {
        for key in Vec::from_iter(self.live.keys().copied()) {
            self.retire(key);
        }
        self.findings.retain(|it| with_hints || !it.broken.is_hint);
        (self.records, self.findings)
    }
}
