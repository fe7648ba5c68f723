// SPDX-License-Identifier: GPL-2.0

//! The program that is run, and the signals that are meant for it.

use super::Event;
use rustix::process::{kill_process, Pid, Signal};
use signal_hook::{
    consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2},
    iterator::{exfiltrator::WithRawSiginfo, SignalsInfo},
};
use std::{
    fs, io,
    os::unix::process::ExitStatusExt,
    process::{self, Command},
    sync::mpsc::Sender,
    thread,
};

const PASSED_ON: [i32; 6] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];

/// Returns the mask of the signals that this process ignores, as under `nohup`.
fn ignored_signals() -> Option<u64> {
    let status = fs::read("/proc/self/status").ok()?;
    let status = String::from_utf8_lossy(&status);
    let mask = status.lines().find_map(|it| it.strip_prefix("SigIgn:"))?;
    u64::from_str_radix(mask.trim(), 16).ok()
}

/// Returns the status that a shell has for a program that it cannot start.
pub fn status_of_failure(error: &io::Error) -> u8 {
    match error.kind() {
        io::ErrorKind::NotFound => 127,
        _ => 126,
    }
}

/// A signal that this process has caught.
pub struct Caught {
    number: i32,
    /// A terminal's keys signal the whole process group, so the program has those already.
    is_from_keys: bool,
}

impl From<libc::siginfo_t> for Caught {
    fn from(info: libc::siginfo_t) -> Self {
        Self {
            number: info.si_signo,
            is_from_keys: info.si_code == libc::SI_KERNEL && info.si_signo != SIGHUP,
        }
    }
}

pub struct Child(process::Child);

impl Child {
    pub fn spawn(command: &mut Command, events: Sender<Event>) -> io::Result<Self> {
        // The program inherits a signal as ignored only if it has no handler here.
        let ignored = ignored_signals().unwrap_or(0);
        let caught = PASSED_ON
            .into_iter()
            .filter(|it| (ignored >> (it - 1)) & 1 == 0);
        let mut signals = SignalsInfo::<WithRawSiginfo>::new(caught.chain([SIGCHLD]))?;
        thread::spawn(move || {
            (signals.forever())
                .try_for_each(|it| events.send(Event::Signal(it.into())))
                .is_ok()
        });
        command.spawn().map(Self)
    }

    /// Acts on a signal, and returns the program's status once it has ended, as a shell would.
    pub fn handle(&mut self, signal: &Caught) -> io::Result<Option<u8>> {
        if let Some(status) = self.0.try_wait()? {
            let code = status.code().or(status.signal().map(|it| 128 + it));
            return Ok(code.map(|it| it as u8));
        }
        if signal.number != SIGCHLD && !signal.is_from_keys {
            if let Some(signal) = Signal::from_named_raw(signal.number) {
                // A program that has become another user's cannot be signalled, and runs on.
                let _ = kill_process(Pid::from_child(&self.0), signal);
            }
        }
        Ok(None)
    }
}
