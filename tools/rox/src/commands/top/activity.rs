// SPDX-License-Identifier: GPL-2.0

//! What each QP did in the last interval.

use crate::{
    commands::filter::Filter,
    items::{Counter, Scope},
    kernel::netlink::Qp,
    latency::{Histogram, Layout},
    meter::{self, Change, Meters, Object, Sample},
    name::Name,
    output::{column, Column, Value},
};
use anyhow::Result;
use std::{cmp::Ordering, collections::HashMap};

/// The counters that are read, in the order of [`Read`], and then those of latency.
const PATTERNS: [&str; 9] = [
    "tx_bytes",
    "rx_bytes",
    "tx_pkts",
    "rx_pkts",
    "tx_retransmitted_pkts",
    "delivered_bytes",
    "window_bytes",
    "round_trip_ns",
    "latency_*",
];

#[derive(Clone, Copy)]
enum Read {
    TxBytes,
    RxBytes,
    TxPackets,
    RxPackets,
    Retransmits,
    Delivered,
    Window,
    RoundTrip,
}

/// Tells a QP from the others, and from another process's that later has its number.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Identity {
    device: u32,
    object: Object,
    pid: Option<u32>,
}

pub struct Activity {
    pub identity: Identity,
    pub device: Name,
    pub qp: Qp,
    retransmits: Sample,
    /// Only an RC QP that has sent into a network has these.
    window_bytes: Option<u64>,
    round_trip_ns: Option<u64>,
    /// A QP has none until it has been sampled twice.
    changes: Option<Vec<Change>>,
    latency: Option<Histogram>,
}

impl Activity {
    fn rate(&self, read: Read) -> Option<f64> {
        Some(self.changes.as_ref()?[read as usize].per_second())
    }

    fn rate_value(&self, read: Read) -> Value {
        self.rate(read).map(Value::PerSecond).into()
    }

    /// Returns the bytes sent, the bytes received and the packets resent, each per second.
    pub fn main_rates(&self) -> [f64; 3] {
        [Read::TxBytes, Read::RxBytes, Read::Retransmits].map(|it| self.rate(it).unwrap_or(0.0))
    }

    fn percentile_ns(&self, percent: f64) -> Option<u64> {
        self.latency.as_ref()?.percentile_ns(percent)
    }
}

fn nanoseconds(time: Option<u64>) -> Value {
    time.map(|it| Value::Nanoseconds(it.into())).into()
}

pub const COLUMNS: &[Column<Activity>] = &[
    column("device", "DEVICE", |it| (&it.device).into()),
    column("port", "PORT", |it| it.qp.port.into()),
    column("qp", "QP", |it| it.qp.number.into()),
    column("type", "TYPE", |it| it.qp.kind.into()),
    column("state", "STATE", |it| it.qp.state.into()),
    column("pid", "PID", |it| it.qp.pid.into()),
    column("process", "PROCESS", |it| it.qp.process.as_ref().into()),
    column("local", "", |it| it.qp.local.as_ref().into()),
    column("peer", "PEER", |it| it.qp.peer.as_ref().into()),
    column("peer_qp", "PEER-QP", |it| it.qp.peer_qp.into()),
    column("tx_bytes_per_second", "TX-B/s", |it| {
        it.rate_value(Read::TxBytes)
    }),
    column("rx_bytes_per_second", "RX-B/s", |it| {
        it.rate_value(Read::RxBytes)
    }),
    column("tx_pkts_per_second", "", |it| {
        it.rate_value(Read::TxPackets)
    }),
    column("rx_pkts_per_second", "", |it| {
        it.rate_value(Read::RxPackets)
    }),
    column("retransmits_per_second", "RETX/s", |it| {
        it.rate_value(Read::Retransmits)
    }),
    column("retransmits", "RETX", |it| it.retransmits.value.into()),
    column("latency_requests", "", |it| {
        it.latency.as_ref().map(Histogram::count).into()
    }),
    column("latency_mean_ns", "", |it| {
        nanoseconds(it.latency.as_ref().and_then(Histogram::mean_ns))
    }),
    column("latency_p50_ns", "P50", |it| {
        nanoseconds(it.percentile_ns(50.0))
    }),
    column("latency_p90_ns", "", |it| {
        nanoseconds(it.percentile_ns(90.0))
    }),
    column("latency_p99_ns", "P99", |it| {
        nanoseconds(it.percentile_ns(99.0))
    }),
    column("latency_p999_ns", "P99.9", |it| {
        nanoseconds(it.percentile_ns(99.9))
    }),
    column("timestamp_ns", "", |it| {
        Value::Time(it.retransmits.timestamp_ns)
    }),
    column("interval_ns", "", |it| {
        (it.changes
            .as_ref()
            .map(|all| all[Read::Retransmits as usize].interval_ns))
        .into()
    }),
    column("delivered_bytes_per_second", "DLVD-B/s", |it| {
        it.rate_value(Read::Delivered)
    }),
    column("window_bytes", "WINDOW", |it| it.window_bytes.into()),
    column("round_trip_ns", "RTT", |it| nanoseconds(it.round_trip_ns)),
];

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum SortKey {
    /// Device and number
    Qp,
    /// Name and PID
    #[value(alias = "pid")]
    Process,
    /// Address
    Peer,
    /// Bytes sent and received, most first
    Rate,
    /// Packets resent in the interval and then in all, most first
    #[value(aliases = ["retx", "retx/s", "retrans"])]
    Retransmits,
    /// The 99th percentile, longest first
    #[value(alias = "p99")]
    Latency,
}

#[derive(Clone, Copy)]
pub struct Order {
    pub key: SortKey,
    pub is_reversed: bool,
    pub hides_idle: bool,
}

impl Order {
    pub fn shows(&self, row: &Activity) -> bool {
        let is_active = |read| row.rate(read).is_some_and(|it| it > 0.0);
        !self.hides_idle || is_active(Read::TxPackets) || is_active(Read::RxPackets)
    }

    fn compare(&self, a: &Activity, b: &Activity) -> Ordering {
        let ([a_tx, a_rx, a_resent], [b_tx, b_rx, b_resent]) = (a.main_rates(), b.main_rates());
        let by_key = match self.key {
            SortKey::Qp => Ordering::Equal,
            SortKey::Process => (&a.qp.process, a.qp.pid).cmp(&(&b.qp.process, b.qp.pid)),
            SortKey::Peer => {
                (a.qp.peer.is_none(), &a.qp.peer).cmp(&(b.qp.peer.is_none(), &b.qp.peer))
            }
            SortKey::Rate => (b_tx + b_rx).total_cmp(&(a_tx + a_rx)),
            SortKey::Retransmits => {
                (b_resent.total_cmp(&a_resent)).then(b.retransmits.value.cmp(&a.retransmits.value))
            }
            SortKey::Latency => b.percentile_ns(99.0).cmp(&a.percentile_ns(99.0)),
        };
        by_key.then_with(|| {
            (&a.device, a.qp.number, a.qp.port).cmp(&(&b.device, b.qp.number, b.qp.port))
        })
    }

    pub fn sort(&self, rows: &mut [Activity]) {
        rows.sort_by(|a, b| self.compare(a, b));
        if self.is_reversed {
            rows.reverse();
        }
    }
}

pub struct Watcher {
    meters: Meters,
    filter: Filter,
    patterns: &'static [&'static str],
    earlier: HashMap<Identity, Vec<Sample>>,
}

impl Watcher {
    pub fn new(meters: Meters, filter: Filter, with_latency: bool) -> Self {
        Self {
            meters,
            filter,
            patterns: &PATTERNS[..PATTERNS.len() - usize::from(!with_latency)],
            earlier: HashMap::new(),
        }
    }

    pub fn sample(&mut self) -> Result<Vec<Activity>> {
        let earlier = std::mem::take(&mut self.earlier);
        let devices = self.meters.visit(|meter| {
            let counters = meter.catalog.select(Scope::Qp, self.patterns)?;
            let layout = Layout::of(&counters);
            let mut qps = meter.qps()?;
            qps.retain(|it| self.filter.has_qp(it));
            let readings = meter.read(qps.iter().map(Object::from), &counters)?;

            let mut rows = Vec::new();
            for (qp, samples) in qps.into_iter().zip(readings) {
                let Some(samples) = samples else { continue };
                let identity = Identity {
                    device: meter.device.index,
                    object: (&qp).into(),
                    pid: qp.pid,
                };
                let changes = earlier
                    .get(&identity)
                    .and_then(|it| meter::changes(&counters, it, &samples));
                let gauge = |read: Read| Some(samples[read as usize].value).filter(|it| *it != 0);
                let round_trip_ns = gauge(Read::RoundTrip);
                rows.push(Activity {
                    window_bytes: round_trip_ns.and(gauge(Read::Window)),
                    round_trip_ns,
                    identity,
                    device: meter.device.name.clone(),
                    qp,
                    retransmits: samples[Read::Retransmits as usize],
                    latency: (layout.as_ref().zip(changes.as_ref()))
                        .map(|(layout, changes)| layout.histogram(|it| changes[it].amount)),
                    changes,
                });
                self.earlier.insert(identity, samples);
            }
            Ok(rows)
        })?;
        Ok(devices.into_iter().flatten().collect())
    }

    /// Returns those of a QP's totals that are not zero, or none if it has gone.
    pub fn totals(&mut self, qp: Identity) -> Option<Vec<(Counter, u64)>> {
        let meter = self.meters.find(qp.device)?;
        let counters = meter.catalog.select(Scope::Qp, &["all"]).ok()?;
        let samples = meter.read([qp.object], &counters).ok()?.pop()??;
        let totals = counters.into_iter().zip(samples.iter().map(|it| it.value));
        Some(totals.filter(|(_, value)| *value != 0).collect())
    }
}
