// SPDX-License-Identifier: GPL-2.0

//! A device's `faults` file, and the faults that happen as soon as they are written to it.

use super::fault_syntax::{
    self,
    Command, //
};
use crate::{
    base::{
        limits,
        Counter,
        Port, //
    },
    qp::{
        Device,
        Lifetime,
        RuleSet, //
    },
};
use kernel::{
    prelude::*,
    seq_file::SeqFile,
    sync::Arc,
    task::might_sleep, //
};
use rdma::device::Event;
use support::{
    debugfs::{
        OpenFile,
        Value, //
    },
    time::{
        self,
        Timer, //
    },
    workqueue::Handler, //
};

/// A device, and the handle through which its asynchronous events are raised.
struct Target {
    device: Arc<Device>,
    registered: rdma::device::Device,
}

impl Target {
    /// Sets when the flap of `port` ends, or ends it, and tells the users what that changes.
    fn set_flap(&self, set: &mut RuleSet, port: &Port, end_ns: Option<u64>) {
        let Some(flap) = set.flaps.get_mut(port.index()) else {
            return;
        };
        match (core::mem::replace(flap, end_ns), end_ns) {
            _ if !port.has_link() => {}
            (None, Some(_)) => {
                port.count_link_down();
                self.registered.raise(Event::PortDown(port.number.into()));
            }
            (Some(_), None) => self.registered.raise(Event::PortActive(port.number.into())),
            _ => {}
        }
    }

    fn fail(&self) {
        let device = &self.device;
        for port in device.ports().all() {
            port.count(Counter::FaultEvents, 1);
        }
        self.registered.raise(Event::Fatal);
        for qp in device.demux.qps.values() {
            if Arc::ptr_eq(&qp.device, device) {
                qp.abort();
            }
            drop(qp);
            might_sleep();
        }
    }
}

/// Ends the flap of a port when it is time.
struct FlapEnd(Arc<Target>, Port);

impl Handler for FlapEnd {
    fn run(&self) {
        let Self(target, port) = self;
        target.device.injector.update(|set| {
            // A new flap may have begun since the timer expired.
            let end_ns = set.flaps.get(port.index()).copied().flatten();
            let end_ns = end_ns.filter(|end_ns| *end_ns > time::monotonic_ns());
            target.set_flap(set, port, end_ns);
        });
    }
}

pub(super) struct Faults {
    target: Arc<Target>,
    /// One for each port.
    timers: KVec<Pin<KBox<Timer<FlapEnd>>>>,
}

impl Faults {
    pub(super) fn new(device: &Arc<Device>, registered: rdma::device::Device) -> Result<Self> {
        let target = Target {
            device: device.clone(),
            registered,
        };
        let target = Arc::new(target, GFP_KERNEL)?;
        let mut timers = KVec::new();
        for port in device.ports().all() {
            let timer = Timer::new(FlapEnd(target.clone(), port.clone()));
            timers.push(KBox::pin_init(timer, GFP_KERNEL)?, GFP_KERNEL)?;
        }
        Ok(Self { target, timers })
    }

    fn carry_out(&self, command: Command) -> Result {
        let (target, device) = (&self.target, &self.target.device);
        let injector = &device.injector;
        match command {
            Command::Add(rule) => (injector.update(|set| set.add(rule))).inspect_err(|_| {
                pr_err!(
                    "faults: a device has at most {} rules\n",
                    limits::FAULT_RULES
                );
            })?,
            Command::Remove(id) => (injector.update(|set| set.remove(id)))
                .inspect_err(|_| pr_err!("faults: there is no rule {id}\n"))?,
            Command::Clear => injector.update(|set| {
                set.remove_all();
                for port in device.ports().all() {
                    target.set_flap(set, port, None);
                }
            }),
            Command::Flap { port, ns } => {
                let port = device.ports().get(port.into()).ok_or(EINVAL)?;
                let timer = self.timers.get(port.index()).ok_or(EINVAL)?;
                port.count(Counter::FaultEvents, 1);
                injector.update(|set| {
                    let end_ns = time::monotonic_ns().saturating_add(ns);
                    target.set_flap(set, port, Some(end_ns));
                    timer.start(end_ns);
                });
            }
            Command::Fatal => target.fail(),
        }
        Ok(())
    }
}

#[vtable]
impl Value for Faults {
    fn show(&self, file: &SeqFile) {
        self.target.device.injector.inspect(|set| {
            for active in set.rules() {
                fault_syntax::print(file, active);
            }
            for (port, end_ns) in (1..=u8::MAX).zip(set.flaps) {
                if let Some(end_ns) = end_ns {
                    fault_syntax::print_flap(file, port, end_ns);
                }
            }
        });
    }

    fn write(&self, from: OpenFile, text: &[u8]) -> Result {
        let commands = fault_syntax::commands(text, self.timers.len() as u8, from)?;
        commands.iter().try_for_each(|it| self.carry_out(*it))
    }

    fn close(&self, file: OpenFile) {
        let injector = &self.target.device.injector;
        injector.update(|set| set.remove_if(|it| it == Lifetime::WhileOpen(file)));
    }
}
