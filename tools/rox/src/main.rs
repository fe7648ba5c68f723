// SPDX-License-Identifier: GPL-2.0

//! The `rox` command. `Documentation/infiniband/rox/command.rst` is its manual.

mod arguments;
mod commands;
mod device;
mod items;
mod kernel;
mod latency;
mod meter;
mod name;
mod output;
mod parse;
mod repeat;

use std::{fmt::Display, io, io::Write, process::ExitCode};

/// Tells the user something that is no part of a command's output.
fn note(message: impl Display) {
    // There is nowhere else to report that this failed.
    let _ = writeln!(io::stderr(), "rox: {message}");
}

fn main() -> ExitCode {
    let command = arguments::parse::<commands::Rox>(std::env::args_os().collect());
    let error = match command.unwrap_or_else(|usage| usage.exit()).run() {
        Ok(status) => return status,
        Err(error) => error,
    };
    // A reader such as `head` has had enough.
    if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    note(format_args!("{error:#}"));
    ExitCode::FAILURE
}
