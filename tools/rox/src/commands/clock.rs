// SPDX-License-Identifier: GPL-2.0

//! `rox clock`.

use crate::{
    device::Device,
    kernel::{
        failure,
        verbs::{ClockPage, Context},
    },
    meter::now_ns,
    name::Name,
    output::{self, column, Column, Format, Output, Value},
    repeat::Repeat,
};
use anyhow::{anyhow, Result};
use rustix::time::{clock_gettime_dynamic, DynamicClockId};
use std::{fs::File, io, os::fd::AsFd};

/// Of this many comparisons of two clocks, the quickest is kept.
const TRIES: usize = 16;

/// Show the clock page, and the core clock's offset from the system and PTP clocks
///
/// The core clock is converted to wall-clock time as completion timestamps are. An offset is that
/// time less the other clock's, and is right to within its uncertainty.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  rox clock rox0
  rox clock rox0 --watch --format csv
  rox clock rox0 --ptp /dev/ptp0")]
pub struct Clock {
    /// The devices [default: all]
    #[arg(value_name = "DEVICE")]
    devices: Vec<Name>,

    /// Compare with this PTP clock, such as a network card's, and not the device's own
    #[arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    ptp: Option<Name>,

    /// Report at each interval. --interval and --count imply this
    #[arg(short, long)]
    watch: bool,

    #[command(flatten)]
    repeat: Repeat,

    #[command(flatten)]
    output: Output,
}

#[derive(Clone, Copy)]
struct Offset {
    ns: i128,
    uncertainty_ns: i128,
}

/// Reads the other clock between two readings of ours.
fn compare(
    ours: impl Fn() -> io::Result<u64>,
    other: impl Fn() -> io::Result<i128>,
) -> io::Result<Offset> {
    let compare_once = |_| {
        let (before, other, after) = (i128::from(ours()?), other()?, i128::from(ours()?));
        Ok(Offset {
            ns: (before + after) / 2 - other,
            uncertainty_ns: ((after - before).abs() + 1) / 2,
        })
    };
    let offsets: Vec<_> = (0..TRIES).map(compare_once).collect::<io::Result<_>>()?;
    let best = offsets.into_iter().min_by_key(|it| it.uncertainty_ns);
    Ok(best.expect("there was a try"))
}

fn ptp_time_ns(clock: &File) -> io::Result<i128> {
    let time = clock_gettime_dynamic(DynamicClockId::Dynamic(clock.as_fd()))?;
    Ok(i128::from(time.tv_sec) * 1_000_000_000 + i128::from(time.tv_nsec))
}

fn open_ptp(path: &Name) -> Result<File> {
    let file =
        File::open(path.as_os_str()).map_err(|it| failure(format_args!("read {path}"), it))?;
    ptp_time_ns(&file)
        .map_err(|_| anyhow!("{path} is no PTP clock; name one such as /dev/ptp0"))?;
    Ok(file)
}

struct Source {
    device: Device,
    context: Context,
    ptp_path: Option<Name>,
    ptp: Option<File>,
}

struct Reading {
    device: Name,
    page: ClockPage,
    ticks: u64,
    system: Offset,
    ptp_path: Option<Name>,
    ptp: Option<Offset>,
}

impl Source {
    fn open(device: Device, chosen_ptp: Option<&Name>) -> Result<Self> {
        let ptp_path = chosen_ptp.cloned().or_else(|| device.ptp_clock());
        let ptp = match &ptp_path {
            Some(path) if chosen_ptp.is_some() => Some(open_ptp(path)?),
            Some(path) => open_ptp(path).map_err(crate::note).ok(),
            None => {
                crate::note(format_args!(
                    "{} has no PTP clock; that needs a kernel with PTP_1588_CLOCK",
                    device.name
                ));
                None
            }
        };
        Ok(Self {
            context: device.open()?,
            device,
            ptp_path,
            ptp,
        })
    }

    fn read(&self) -> io::Result<Reading> {
        let page = self.context.clock_page()?;
        let ours = || Ok(page.ticks_to_ns(self.context.ticks()?));
        let ptp = self
            .ptp
            .as_ref()
            .map(|it| compare(ours, || ptp_time_ns(it)));
        Ok(Reading {
            device: self.device.name.clone(),
            ticks: self.context.ticks()?,
            system: compare(ours, || Ok(now_ns().into()))?,
            ptp_path: self.ptp_path.clone(),
            ptp: ptp.transpose()?,
            page,
        })
    }

    fn explain(&self, error: io::Error) -> anyhow::Error {
        if self.device.is_gone() {
            return anyhow!("{} has been removed", self.device.name);
        }
        failure(
            format_args!("read the clock of {}", self.device.name),
            error,
        )
    }
}

impl Reading {
    fn wraps_in_ns(&self) -> i128 {
        (i128::from(self.page.mask - self.ticks) + 1) * 1_000_000 / i128::from(self.page.khz)
    }
}

const COLUMNS: &[Column<Reading>] = &[
    column("device", "DEVICE", |it| (&it.device).into()),
    column("khz", "KHZ", |it| it.page.khz.into()),
    column("bits", "BITS", |it| it.page.bits().into()),
    column("ticks", "TICKS", |it| it.ticks.into()),
    column("wraps_in_ns", "WRAPS IN", |it| {
        Value::Nanoseconds(it.wraps_in_ns())
    }),
    column("time_ns", "TIME", |it| {
        Value::Time(it.page.ticks_to_ns(it.ticks))
    }),
    column("system_offset_ns", "SYSTEM OFFSET", |it| {
        Value::Nanoseconds(it.system.ns)
    }),
    column("system_uncertainty_ns", "SYSTEM UNCERTAINTY", |it| {
        Value::Nanoseconds(it.system.uncertainty_ns)
    }),
    column("ptp_clock", "PTP CLOCK", |it| it.ptp_path.as_ref().into()),
    column("ptp_offset_ns", "PTP OFFSET", |it| {
        it.ptp.map(|it| Value::Nanoseconds(it.ns)).into()
    }),
    column("ptp_uncertainty_ns", "PTP UNCERTAINTY", |it| {
        it.ptp
            .map(|it| Value::Nanoseconds(it.uncertainty_ns))
            .into()
    }),
    column("page_cycles", "PAGE CYCLES", |it| it.page.cycles.into()),
    column("page_nsec", "PAGE NSEC", |it| it.page.nsec.into()),
    column("page_frac", "PAGE FRAC", |it| it.page.frac.into()),
    column("page_mult", "PAGE MULT", |it| it.page.mult.into()),
    column("page_shift", "PAGE SHIFT", |it| it.page.shift.into()),
    column("page_mask", "PAGE MASK", |it| it.page.mask.into()),
    column("page_start", "PAGE START", |it| it.page.start.into()),
    column("page_base_ns", "PAGE BASE_NS", |it| it.page.base_ns.into()),
];

/// What a table has room for on one line.
const WATCHED: [&str; 5] = [
    "device",
    "ticks",
    "time_ns",
    "system_offset_ns",
    "ptp_offset_ns",
];

impl Clock {
    pub fn run(self) -> Result<()> {
        let open = |device| Source::open(device, self.ptp.as_ref());
        let devices = Device::select_some(&self.devices)?;
        let sources: Vec<_> = devices.into_iter().map(open).collect::<Result<_>>()?;
        let read = || -> Result<Vec<_>> {
            (sources
                .iter()
                .map(|it| it.read().map_err(|error| it.explain(error))))
            .collect()
        };

        let mut printer = self.output.printer();
        if self.watch || self.repeat.is_given() {
            let keys = COLUMNS.iter().map(|it| it.key);
            printer
                .hidden
                .extend(keys.filter(|it| !WATCHED.contains(it)));
            return (self.repeat).starting_now(|| printer.print("clocks", COLUMNS, &read()?));
        }
        if printer.format != Format::Table {
            return printer.print("clocks", COLUMNS, &read()?);
        }
        let block = |reading| output::align(output::fields(COLUMNS, reading, ""), |_| false);
        output::print(read()?.iter().map(block).collect::<Vec<_>>().join("\n"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::cell::Cell;

    #[test]
    fn the_quickest_comparison_gives_the_offset() {
        // The other clock is 500 behind, and is slow to answer but for once.
        let (now, calls) = (Cell::new(10_000), Cell::new(0));
        let other = || {
            let answer = i128::from(now.get()) + 10 - 500;
            now.set(
                now.get()
                    + if calls.replace(calls.get() + 1) == 5 {
                        20
                    } else {
                        900
                    },
            );
            Ok(answer)
        };
        let offset = compare(|| Ok(now.get()), other).unwrap();
        assert_eq!((offset.ns, offset.uncertainty_ns), (500, 10));
    }
}
