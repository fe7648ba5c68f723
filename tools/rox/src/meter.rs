// SPDX-License-Identifier: GPL-2.0

//! Sampling the counters of devices that come and go.

use crate::{
    device::Device,
    items::{Catalog, Counter, Scope},
    kernel::{
        debugfs::read_number,
        failure,
        netlink::{self, Qp},
        verbs::{self, Context, Counters},
    },
    name::Name,
};
use anyhow::{ensure, Result};
use std::{fmt, io, rc::Rc, time::SystemTime};

/// What counts.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Object {
    Port(u32),
    Qp(u32),
    /// The QP 1 of a port.
    Gsi(u32),
}

impl From<&Qp> for Object {
    fn from(qp: &Qp) -> Self {
        match (qp.number, qp.port) {
            (Qp::GSI, Some(port)) => Self::Gsi(port),
            (number, _) => Self::Qp(number),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Sample {
    pub value: u64,
    pub timestamp_ns: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Change {
    pub amount: u64,
    pub interval_ns: u64,
}

impl Change {
    pub fn per_second(self) -> f64 {
        self.amount as f64 * 1e9 / self.interval_ns as f64
    }
}

/// Compares two readings of one object's counters. There is no answer if the system's clock has
/// stepped back, or if a new QP has taken the number.
///
/// A gauge never counts as having changed.
pub fn changes(counters: &[Counter], earlier: &[Sample], later: &[Sample]) -> Option<Vec<Change>> {
    let change = |((earlier, later), counter): ((&Sample, &Sample), &Counter)| {
        Some(Change {
            amount: match counter.is_gauge() {
                true => 0,
                false => later.value.checked_sub(earlier.value)?,
            },
            interval_ns: (later.timestamp_ns.checked_sub(earlier.timestamp_ns))
                .filter(|it| *it != 0)?,
        })
    };
    earlier
        .iter()
        .zip(later)
        .zip(counters)
        .map(change)
        .collect()
}

pub fn now_ns() -> u64 {
    (SystemTime::UNIX_EPOCH.elapsed()).map_or(0, |it| it.as_nanos() as u64)
}

/// An open device. A QP's latency is measured for as long as a meter that has read it lasts.
pub struct Meter {
    pub device: Device,
    pub context: Rc<Context>,
    pub catalog: Catalog,
    counters: Option<Counters>,
}

impl Meter {
    pub fn open(device: Device) -> Result<Self> {
        let context = Rc::new(device.open()?);
        Ok(Self {
            catalog: Catalog::new(&context.items()?),
            device,
            context,
            counters: None,
        })
    }

    pub fn qps(&self) -> Result<Vec<Qp>> {
        netlink::qps(self.device.index)
            .map_err(|error| failure(format_args!("list the QPs of {}", self.device.name), error))
    }

    /// Fails unless the counters of other users' QPs can be read. The driver would just give no
    /// samples, as for a QP that has gone, so this tries one that lasts as long as the device.
    pub fn require_qp_access(&mut self) -> Result<()> {
        let counter = self.catalog.select(Scope::Qp, &["tx_pkts"])?;
        let samples = self.read([Object::Gsi(1)], &counter)?;
        ensure!(samples.iter().all(Option::is_some), Unprivileged);
        Ok(())
    }

    /// Returns a port's total, where its item would give the count since this meter's first read.
    pub fn port_total(&self, port: u32, counter: &Counter) -> Result<u64> {
        let file = format!("ports/{port}/hw_counters/{}", counter.name);
        read_number(self.device.sysfs(&file))
            .map_err(|error| failure(format_args!("read {file} of {}", self.device.name), error))
    }

    fn read_items(&mut self, items: &[u64]) -> io::Result<Vec<(u64, u64)>> {
        match &self.counters {
            Some(counters) => counters.read(items),
            None => (self.counters.insert(Counters::new(&self.context)?)).read(items),
        }
    }

    /// Samples each of `counters` of each object, unless the object has gone or may not be read.
    pub fn read(
        &mut self,
        objects: impl IntoIterator<Item = Object>,
        counters: &[Counter],
    ) -> Result<Vec<Option<Vec<Sample>>>> {
        let items = objects.into_iter().flat_map(|object| {
            counters.iter().map(move |counter| match object {
                Object::Port(port) => verbs::port_item(port, counter.number),
                Object::Gsi(port) => verbs::gsi_item(port, counter.number),
                Object::Qp(qp) => verbs::qp_item(qp, counter.number),
            })
        });
        let samples = (self.read_items(&items.collect::<Vec<_>>())).map_err(|error| {
            let action = format!("read the counters of {}", self.device.name);
            failure(action, error)
        })?;
        let sample = |&(value, timestamp_ns): &(u64, u64)| {
            (timestamp_ns != 0).then_some(Sample {
                value,
                timestamp_ns,
            })
        };
        let of_objects = samples.chunks(counters.len().max(1));
        Ok(of_objects
            .map(|it| it.iter().map(sample).collect())
            .collect())
    }
}

/// Only the totals of ports can be read.
#[derive(Debug)]
pub struct Unprivileged;

impl fmt::Display for Unprivileged {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(
            "reading the counters of other users' QPs needs CAP_NET_ADMIN; run this as root",
        )
    }
}

/// The meters of the devices that have certain names, or of all.
pub struct Meters {
    names: Vec<Name>,
    open: Vec<Meter>,
}

impl Meters {
    /// Each name must be a device's now. Later, it stands for whichever device has it.
    pub fn new(names: &[Name]) -> Result<Self> {
        let devices = Device::select(names)?.into_iter().take(names.len());
        Ok(Self {
            names: devices.map(|it| it.name).collect(),
            open: Vec::new(),
        })
    }

    pub fn find(&mut self, index: u32) -> Option<&mut Meter> {
        self.open.iter_mut().find(|it| it.device.index == index)
    }

    /// Calls `visit` for each device that there is now, and passes over any that goes meanwhile.
    pub fn visit<T>(&mut self, mut visit: impl FnMut(&mut Meter) -> Result<T>) -> Result<Vec<T>> {
        let mut devices = Device::all()?;
        devices.retain(|it| self.names.is_empty() || self.names.contains(&it.name));
        (self.open).retain(|meter| devices.iter().any(|it| it.index == meter.device.index));

        let mut results = Vec::new();
        for device in devices {
            match self.meter_for(&device).and_then(&mut visit) {
                Ok(result) => results.push(result),
                Err(_) if device.is_gone() => {}
                Err(error) => return Err(error),
            }
        }
        Ok(results)
    }

    fn meter_for(&mut self, device: &Device) -> Result<&mut Meter> {
        if self.find(device.index).is_none() {
            self.open.push(Meter::open(device.clone())?);
        }
        let meter = self.find(device.index).expect("it is open");
        // It may have been renamed.
        meter.device = device.clone();
        Ok(meter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Reading = [(u64, u64); 2];

    fn rates(earlier: Reading, later: Reading) -> Option<Vec<f64>> {
        rates_with(1, earlier, later)
    }

    /// `second` is the number of the second counter.
    fn rates_with(second: u16, earlier: Reading, later: Reading) -> Option<Vec<f64>> {
        let sample = |(value, timestamp_ns)| Sample {
            value,
            timestamp_ns,
        };
        let counter = |number| Counter {
            number,
            name: String::new(),
            unit: "bytes",
        };
        let changes = changes(
            &[0, second].map(counter),
            &earlier.map(sample),
            &later.map(sample),
        )?;
        Some(changes.into_iter().map(Change::per_second).collect())
    }

    #[test]
    fn each_rate_has_its_own_interval() {
        let later = [(15, 500_000_001), (15, 250_000_001)];
        assert_eq!(rates([(5, 1), (5, 1)], later), Some(vec![20.0, 40.0]));
    }

    #[test]
    fn a_gauge_that_falls_leaves_the_counters_their_rates() {
        let window = crate::kernel::sys::ROXDV_GAUGE_WINDOW_BYTES as u16;
        let later = [(15, 500_000_001), (4, 500_000_001)];
        assert_eq!(
            rates_with(window, [(5, 1); 2], later),
            Some(vec![20.0, 0.0])
        );
    }

    #[test]
    fn there_is_no_rate_if_a_count_or_the_clock_goes_back() {
        assert_eq!(rates([(5, 1), (5, 1)], [(9, 2), (4, 2)]), None);
        assert_eq!(rates([(5, 2), (5, 2)], [(9, 1), (9, 1)]), None);
        assert_eq!(rates([(5, 2), (5, 2)], [(9, 2), (9, 2)]), None);
    }
}
