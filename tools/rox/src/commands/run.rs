// SPDX-License-Identifier: GPL-2.0

//! `rox run`.

mod child;
mod faults;
mod ledger;
mod monitor;
mod report;

use super::fault::Rule;
use crate::{kernel, name::Name, note, output::Output, parse};
use anyhow::{Context, Result};
use child::Child;
use faults::AimedFaults;
use ledger::Ledger;
use monitor::{Letter, Monitor};
use report::Report;
use std::{
    ffi::OsString,
    fs::File,
    io::{self, Write},
    path::PathBuf,
    process::{Command, ExitCode},
    sync::mpsc,
};

/// Run a program, find its bugs, and sum up its QPs
///
/// The summary has each QP that the program and its children made, and goes to standard error.
/// The exit status is the program's, or 1 if that is 0 and --strict has a finding.
///
/// With --strict, rox is for this program the least forgiving card that the verbs allow. It
/// reports the bugs that it can see, and orders data so that the program's own checks find others.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  rox run -- ib_write_bw -d rox0 192.0.2.2
  rox run --strict -- make check
  rox run --strict --seed 7 --json --report qps.json -- ./program
  rox run --fault 'drop --share 1%' -- ./program")]
pub struct Run {
    /// Forgive nothing that the verbs forbid
    #[arg(short, long)]
    strict: bool,

    /// The same seed makes the same choices
    #[arg(long, value_name = "N", requires = "strict", default_value = "0")]
    #[arg(value_parser = parse::number::<u64>(0..=u64::MAX))]
    seed: u64,

    /// A rule as for "rox fault set", in one argument, for this program's QPs alone. It needs root
    #[arg(short, long = "fault", value_name = "RULE", value_parser = faults::parse)]
    faults: Vec<Rule>,

    /// Write the summary to this file, or with - to standard output
    #[arg(short, long, value_name = "FILE")]
    report: Option<PathBuf>,

    #[command(flatten)]
    output: Output,

    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    #[arg(value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

/// What the threads that wait tell the one that keeps the ledger.
enum Event {
    Letter(Letter),
    Signal(child::Caught),
}

/// Returns a number that others cannot guess. It is not zero, and JSON's readers keep it exact.
fn secret() -> io::Result<u64> {
    let mut bytes = [0; 8];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
    Ok((u64::from_ne_bytes(bytes) >> 11) | 1)
}

impl Run {
    /// This comes first, so that a bad path does not waste a long run.
    fn open_report(&self) -> Result<Box<dyn Write>> {
        Ok(match &self.report {
            None => Box::new(io::stderr()),
            Some(path) if path.as_os_str() == "-" => Box::new(io::stdout()),
            Some(path) => Box::new(File::create(path).with_context(|| {
                format!("cannot write {}", Name::from(path.as_os_str().to_owned()))
            })?),
        })
    }

    pub fn run(self) -> Result<ExitCode> {
        let mut faults = AimedFaults::new(&self.faults, secret()?)?;
        let mut out = self.open_report()?;
        let (events, inbox) = mpsc::channel();
        let monitor = Monitor::start(events.clone()).context("cannot listen to the program")?;

        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]).envs(monitor.environment());
        command.envs(faults.environment());
        command.envs(
            self.strict
                .then(|| ("ROX_STRICT_SEED", self.seed.to_string())),
        );
        let mut child = match Child::spawn(&mut command, events) {
            Ok(child) => child,
            Err(error) => {
                let program = Name::from(self.command[0].clone());
                note(format_args!("cannot run {program}: {error}"));
                return Ok(child::status_of_failure(&error).into());
            }
        };

        let mut ledger = Ledger::default();
        let status = loop {
            match inbox.recv()? {
                Event::Letter(letter) => {
                    if letter.is_creation() {
                        faults.aim_at(letter.device);
                    }
                    ledger.enter(&letter);
                    letter.answer();
                }
                Event::Signal(signal) => {
                    if let Some(status) = child.handle(&signal)? {
                        break status;
                    }
                }
            }
        };
        drop((monitor, inbox));

        let (qps, findings) = ledger.close(status != 0);
        let (rules, all_were_set) = faults.finish();
        let report = Report {
            status,
            seed: self.strict.then_some(self.seed),
            qps,
            findings,
            rules,
        };
        let format = self.output.chosen().unwrap_or_default();
        let written = out
            .write_all(&report.render(format)?)
            .and_then(|()| out.flush());
        if let Err(error) = &written {
            note(format_args!("cannot write the summary: {error}"));
        }
        report.remark(self.report.is_some(), format, kernel::has_module());

        let has_failed = !report.findings.is_empty() || !all_were_set || written.is_err();
        Ok(if status == 0 {
            has_failed.into()
        } else {
            status
        }
        .into())
    }
}
