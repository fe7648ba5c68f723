// SPDX-License-Identifier: GPL-2.0

//! `rox counters`.

use super::filter::Filter;
use crate::{
    device::Device,
    items::{self, Counter, Scope},
    kernel::netlink::Qp,
    meter::{self, Change, Meter, Object, Sample},
    name::Name,
    output::{column, Column, Output, Value},
    repeat::Repeat,
};
use anyhow::{ensure, Result};
use std::collections::HashMap;

/// List counters, read them, or watch their rates
///
/// A value is the total since the port or the QP was made. A rate comes from the times at which
/// the driver took two samples. Reading the counters of another user's QP needs CAP_NET_ADMIN.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  rox counters --list
  rox counters rox0 --nonzero
  rox counters rox0 'rx_drop_*' --port 2 --json
  rox counters rox0 tx_retransmitted_pkts --qp all
  rox counters rox0 tx_bytes rx_bytes --watch --interval 250ms --format csv")]
pub struct Counters {
    /// The device [default: all]
    device: Option<Name>,

    /// Names in either case, patterns with * and ?, or numbers [default: all]
    ///
    /// A QP's latency is measured only while it is being read, which costs the QP a few percent.
    /// So "all" leaves the latency_ items out, and they are of use only with --watch.
    #[arg(value_name = "ITEM")]
    items: Vec<String>,

    /// List the items, and read none
    #[arg(short, long)]
    #[arg(conflicts_with_all = ["port", "qp", "pid", "nonzero", "watch", "interval", "count"])]
    list: bool,

    #[command(flatten)]
    filter: Filter,

    /// Leave out what is zero or, when watching, unchanged
    #[arg(short = 'z', long)]
    nonzero: bool,

    /// Report rates at each interval. --interval and --count imply this
    #[arg(short, long)]
    watch: bool,

    #[command(flatten)]
    repeat: Repeat,

    #[command(flatten)]
    output: Output,
}

const LIST: &[Column<(Scope, Counter)>] = &[
    column("scope", "SCOPE", |(scope, _)| match scope {
        Scope::Port => "port".into(),
        Scope::Qp => "qp".into(),
    }),
    column("number", "NUMBER", |(_, it)| it.number.into()),
    column("name", "NAME", |(_, it)| it.name.as_str().into()),
    column("unit", "UNIT", |(_, it)| it.unit.into()),
];

struct Row {
    device: Name,
    port: Option<u32>,
    qp: Option<Qp>,
    counter: Counter,
    sample: Sample,
    change: Option<Change>,
}

const READINGS: &[Column<Row>] = &[
    column("device", "DEVICE", |it| (&it.device).into()),
    column("port", "PORT", |it| it.port.into()),
    column("qp", "QP", |it| it.qp.as_ref().map(|qp| qp.number).into()),
    column("pid", "PID", |it| {
        it.qp.as_ref().and_then(|qp| qp.pid).into()
    }),
    column("process", "PROCESS", |it| {
        it.qp.as_ref().and_then(|qp| qp.process.as_ref()).into()
    }),
    column("name", "NAME", |it| it.counter.name.as_str().into()),
    column("value", "VALUE", |it| it.sample.value.into()),
    column("unit", "UNIT", |it| it.counter.unit.into()),
    column("timestamp_ns", "", |it| Value::Time(it.sample.timestamp_ns)),
    column("change", "CHANGE", |it| {
        it.change.map(|it| it.amount).into()
    }),
    column("interval_ns", "", |it| {
        it.change.map(|it| it.interval_ns).into()
    }),
    column("rate", "PER SECOND", |it| {
        it.change.map(|it| Value::PerSecond(it.per_second())).into()
    }),
];

/// Reads the chosen counters of one device, again and again.
struct Reader {
    meter: Meter,
    counters: Vec<Counter>,
    earlier: HashMap<Object, Vec<Sample>>,
}

impl Reader {
    fn row(&self, port: Option<u32>, counter: &Counter, sample: Sample) -> Row {
        Row {
            device: self.meter.device.name.clone(),
            port,
            qp: None,
            counter: counter.clone(),
            sample,
            change: None,
        }
    }

    fn ports<'a>(&self, filter: &'a Filter) -> impl Iterator<Item = u32> + 'a {
        self.meter.device.ports().filter(|it| filter.has_port(*it))
    }

    /// This needs no items, and so works on any kernel.
    fn port_totals(&self, filter: &Filter) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        for port in self.ports(filter) {
            for counter in &self.counters {
                let sample = Sample {
                    value: self.meter.port_total(port, counter)?,
                    timestamp_ns: meter::now_ns(),
                };
                rows.push(self.row(Some(port), counter, sample));
            }
        }
        Ok(rows)
    }

    fn samples(&mut self, filter: &Filter) -> Result<Vec<Row>> {
        self.meter.device.follow_renaming()?;
        let subjects: Vec<(Object, Option<u32>, Option<Qp>)> = if filter.names_qps() {
            let qps = self.meter.qps()?.into_iter().filter(|it| filter.has_qp(it));
            qps.map(|qp| ((&qp).into(), qp.port, Some(qp))).collect()
        } else {
            (self
                .ports(filter)
                .map(|it| (Object::Port(it), Some(it), None)))
            .collect()
        };
        let readings = (self.meter).read(subjects.iter().map(|it| it.0), &self.counters)?;

        let earlier = std::mem::take(&mut self.earlier);
        let mut rows = Vec::new();
        for ((object, port, qp), samples) in subjects.into_iter().zip(readings) {
            let Some(samples) = samples else { continue };
            let changes = earlier
                .get(&object)
                .and_then(|it| meter::changes(&self.counters, it, &samples));
            for (position, counter) in self.counters.iter().enumerate() {
                let mut row = self.row(port, counter, samples[position]);
                row.qp.clone_from(&qp);
                row.change =
                    (changes.as_ref().map(|it| it[position])).filter(|_| !counter.is_gauge());
                if let Object::Port(port) = object {
                    row.sample.value = self.meter.port_total(port, counter)?;
                }
                rows.push(row);
            }
            self.earlier.insert(object, samples);
        }
        Ok(rows)
    }
}

/// Reads from each device that is still there. It is an error if none is.
fn read_each(
    readers: &mut Vec<Reader>,
    mut read: impl FnMut(&mut Reader) -> Result<Vec<Row>>,
) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for mut reader in std::mem::take(readers) {
        match read(&mut reader) {
            Err(_) if reader.meter.device.is_gone() => {}
            more => {
                rows.extend(more?);
                readers.push(reader);
            }
        }
    }
    ensure!(!readers.is_empty(), "the device has been removed");
    Ok(rows)
}

impl Counters {
    /// The first argument is a device if there is one of that name, and otherwise an item.
    fn devices_and_patterns(&self) -> Result<(Vec<Device>, Vec<String>)> {
        let unknown = match Device::select_some(self.device.as_slice()) {
            Ok(devices) => return Ok((devices, items::patterns(&self.items))),
            Err(error) => error,
        };
        let first = self.device.iter().map(|it| it.trimmed().to_string());
        let words: Vec<_> = first.chain(self.items.iter().cloned()).collect();
        let Ok(devices) = Device::select_some(&[]) else {
            return Err(unknown);
        };
        let catalog = Meter::open(devices[0].clone())?.catalog;
        match words.first() {
            Some(word)
                if !word.is_empty() && catalog.list(&items::patterns(&words[..1])).is_ok() =>
            {
                Ok((devices, items::patterns(&words)))
            }
            _ => Err(unknown),
        }
    }

    pub fn run(self) -> Result<()> {
        let (devices, patterns) = self.devices_and_patterns()?;
        let mut printer = self.output.printer();
        if self.list {
            // Every device has the module's one table.
            let catalog = Meter::open(devices[0].clone())?.catalog;
            return printer.print("items", LIST, &catalog.list(&patterns)?);
        }

        self.filter.require_ports(&devices)?;
        let scope = if self.filter.names_qps() {
            Scope::Qp
        } else {
            printer.hidden.extend(["qp", "pid", "process"]);
            Scope::Port
        };
        let mut readers = Vec::new();
        for device in &devices {
            let meter = Meter::open(device.clone())?;
            readers.push(Reader {
                counters: meter.catalog.select(scope, &patterns)?,
                meter,
                earlier: HashMap::new(),
            });
        }

        let is_watching = self.watch || self.repeat.is_given();
        let mut rows = read_each(&mut readers, |reader| match scope {
            Scope::Port if !is_watching => reader.port_totals(&self.filter),
            _ => reader.samples(&self.filter),
        })?;
        let qps: Vec<_> = rows.iter().filter_map(|it| it.qp.as_ref()).collect();
        if let Err(missing) = self.filter.require_qps(&devices, &qps) {
            // It may be there, and be another user's.
            for reader in &mut readers {
                if (reader.meter.qps()?.iter()).any(|it| self.filter.has_qp(it)) {
                    reader.meter.require_qp_access()?;
                }
            }
            return Err(missing);
        }

        if !is_watching {
            printer.hidden.extend(["change", "rate"]);
            rows.retain(|it| !self.nonzero || it.sample.value != 0);
            return printer.print("counters", READINGS, &rows);
        }
        self.repeat.after_each_interval(|| {
            let mut rows = read_each(&mut readers, |reader| reader.samples(&self.filter))?;
            rows.retain(|row| !self.nonzero || row.change.is_some_and(|it| it.amount != 0));
            printer.print("counters", READINGS, &rows)
        })
    }
}
