// SPDX-License-Identifier: GPL-2.0

//! Checking a fault, and putting it as the driver takes it.
//!
//! The driver checks too, but gives its reasons only to the kernel's log.

use crate::parse::{self, word_for};
use anyhow::{ensure, Context, Result};
use clap::{Args, FromArgMatches, ValueEnum};
use std::time::Duration;

const LONGEST_DELAY: Duration = Duration::from_secs(10);
const LONGEST_FLAP: Duration = Duration::from_secs(3600);
const LONGEST_LIFETIME: Duration = Duration::from_secs(24 * 3600);

const OPCODES: [&str; 9] = [
    "send", "write", "read", "atomic", "flush", "response", "ack", "nak", "cnp",
];

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Kind {
    /// Lose packets
    Drop,
    /// Repeat packets
    Duplicate,
    /// Hold packets back for --time, so that others overtake them
    Delay,
    /// Spoil packets, so that their ICRC is wrong
    Corrupt,
    /// Answer requests with an RNR NAK
    Rnr,
    /// Answer requests with a remote access error
    Access,
    /// Overrun the CQ at a QP's completion
    Overrun,
    /// Take a port down now, for --time
    Flap,
    /// Raise a fatal device event now, which fails the QPs
    Fatal,
}

impl Kind {
    /// The others happen at once, and are not listed.
    pub fn is_rule(self) -> bool {
        !matches!(self, Self::Flap | Self::Fatal)
    }

    /// Returns the opcodes that it can strike, unless that is any.
    fn opcodes(self) -> Option<&'static [&'static str]> {
        match self {
            Self::Rnr => Some(&["send", "write"]),
            Self::Access => Some(&["write", "read", "atomic", "flush"]),
            _ => None,
        }
    }

    fn takes(self, key: &str) -> bool {
        let is_of_packets = matches!(
            self,
            Self::Drop | Self::Duplicate | Self::Delay | Self::Corrupt
        );
        match key {
            "direction" => is_of_packets,
            "opcode" => is_of_packets || self.opcodes().is_some(),
            "time" => matches!(self, Self::Delay | Self::Flap),
            "jitter" => self == Self::Delay,
            "port" => self != Self::Fatal,
            _ => self.is_rule(),
        }
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum Direction {
    Tx,
    Rx,
}

fn opcode(text: &str) -> Result<String, String> {
    let word = parse::normalized(text);
    if OPCODES.contains(&word.as_str()) {
        return Ok(word);
    }
    (parse::number::<u8>(0..=255)(&word).map(|it| it.to_string()))
        .map_err(|_| format!("give {}, or a number up to 255", OPCODES.join(", ")))
}

/// The sign is required, as 0.5 could mean a half.
fn share(text: &str) -> Result<String, String> {
    let percent = (text.trim().strip_suffix('%')).and_then(|it| it.trim().parse::<f64>().ok());
    let is_valid =
        |it: &f64| it.is_sign_positive() && *it <= 100.0 && (it * 1e4).round() / 1e4 == *it;
    match percent.filter(is_valid) {
        Some(percent) => Ok(format!("{percent}%")),
        None => Err("give 0% to 100%, with the sign and up to four decimals".to_owned()),
    }
}

#[derive(Clone, clap::Args)]
pub struct Rule {
    /// What goes wrong
    #[arg(value_parser = parse::word::<Kind>())]
    pub kind: Kind,

    /// Whether it strikes packets that are sent or received [default: tx]
    #[arg(short, long, value_parser = parse::word::<Direction>())]
    direction: Option<Direction>,

    /// Only this QP of the device
    #[arg(short, long, value_name = "N", value_parser = parse::qp_number)]
    qp: Option<u32>,

    /// Only this port. A flap's default is 1
    #[arg(short, long, value_name = "N", value_parser = parse::positive::<u32>())]
    pub port: Option<u32>,

    /// Only send, write, read, atomic, flush, response, ack, nak or cnp, or a BTH opcode's number
    #[arg(long, value_parser = opcode)]
    opcode: Option<String>,

    /// Begin at this match. Without --count or --share, strike only that one
    #[arg(long, value_name = "N", value_parser = parse::number::<u64>(1..=u64::MAX))]
    nth: Option<u64>,

    /// Strike this share of the matches, such as 0.5%
    #[arg(short, long, value_name = "PERCENT", value_parser = share)]
    share: Option<String>,

    /// The same seed picks the same share and jitter [default: 0]
    #[arg(long, value_name = "N")]
    #[arg(value_parser = parse::number::<u64>(0..=u64::MAX))]
    seed: Option<u64>,

    /// Stop after this many hits
    #[arg(short, long, value_name = "N", value_parser = parse::number::<u64>(1..=u64::MAX))]
    count: Option<u64>,

    /// How long a delay or a flap lasts, such as 5ms. A flap's default is 1s
    #[arg(short, long, value_parser = parse::duration(Duration::from_nanos(1)..=LONGEST_FLAP))]
    time: Option<Duration>,

    /// Make each delay longer or shorter by up to this much
    #[arg(long, value_name = "TIME")]
    #[arg(value_parser = parse::duration(Duration::ZERO..=LONGEST_DELAY))]
    jitter: Option<Duration>,

    /// Remove the rule after this long
    #[arg(long = "for", value_name = "TIME")]
    #[arg(value_parser = parse::duration(Duration::from_nanos(1)..=LONGEST_LIFETIME))]
    pub lifetime: Option<Duration>,
}

impl Rule {
    /// Reads a rule that is one argument, whose options may also be `key=value`.
    pub fn parse(text: &str) -> Result<Self, String> {
        let option = |word: &str| match word.contains('=') && !word.starts_with('-') {
            true => format!("--{word}"),
            false => word.to_owned(),
        };
        let text = parse::normalized(text);
        let command = clap::Command::new("RULE").no_binary_name(true);
        let matches = Self::augment_args(command.disable_help_flag(true))
            .try_get_matches_from(text.split_whitespace().map(option));
        let rule = matches.and_then(|it| Self::from_arg_matches(&it));
        let rule = rule.map_err(|error| {
            let text = error.render().to_string();
            let cause = text.split("\n\nUsage").next().unwrap_or_default();
            cause.trim_start_matches("error: ").trim().to_owned()
        })?;
        rule.to_line().map_err(|it| it.to_string())?;
        Ok(rule)
    }

    pub fn to_line(&self) -> Result<String> {
        let kind = word_for(&self.kind);
        if self.kind == Kind::Delay {
            let time = self.time.context("a delay needs a length; give a --time")?;
            ensure!(
                time <= LONGEST_DELAY,
                "a delay lasts at most {LONGEST_DELAY:?}; give a shorter --time"
            );
            ensure!(
                self.jitter.is_none_or(|it| it <= time),
                "--jitter can be at most the delay's --time"
            );
        }
        ensure!(
            self.seed.is_none() || self.share.is_some() || self.jitter.is_some(),
            "--seed has nothing to pick; give a --share or a --jitter"
        );
        if let (Some(opcodes), Some(opcode)) = (self.kind.opcodes(), &self.opcode) {
            ensure!(
                opcodes.contains(&opcode.as_str()),
                "{kind} cannot strike that; give an --opcode out of {}",
                opcodes.join(", ")
            );
        }

        let nanoseconds = |time: Duration| format!("{}ns", time.as_nanos());
        let keys = [
            ("direction", self.direction.as_ref().map(word_for)),
            ("qp", self.qp.map(|it| it.to_string())),
            ("port", self.port.map(|it| it.to_string())),
            ("opcode", self.opcode.clone()),
            ("nth", self.nth.map(|it| it.to_string())),
            ("share", self.share.clone()),
            ("seed", self.seed.map(|it| it.to_string())),
            ("count", self.count.map(|it| it.to_string())),
            ("time", self.time.map(nanoseconds)),
            ("jitter", self.jitter.map(nanoseconds)),
            ("for", self.lifetime.map(nanoseconds)),
        ];
        let mut line = kind.clone();
        for (key, value) in keys {
            let Some(value) = value else { continue };
            ensure!(
                self.kind.takes(key),
                "--{key} means nothing to {kind}; leave it out"
            );
            line += &format!(" {key}={value}");
        }
        Ok(line)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(arguments: &str) -> Result<String, String> {
        Rule::parse(arguments).map(|it| it.to_line().unwrap())
    }

    #[test]
    fn options_become_keys() {
        assert_eq!(
            line("Delay -d RX -q 0x11 --opcode Write -s .0001% --seed 7 -t 1.5ms").unwrap(),
            "delay direction=rx qp=17 opcode=write share=0.0001% seed=7 time=1500000ns"
        );
        assert_eq!(
            line(" delay Time=2ms  jitter=1ms --for 3 seed=1 ").unwrap(),
            "delay seed=1 time=2000000ns jitter=1000000ns for=3000000000ns"
        );
    }

    #[test]
    fn what_the_driver_would_refuse_is_explained() {
        for (arguments, reason) in [
            ("delay", "needs a length"),
            ("delay -t 11s", "lasts at most 10s"),
            ("delay -t 1s --jitter 2s", "at most the delay's --time"),
            ("drop --jitter 1s", "--jitter means nothing to drop"),
            ("flap --for 1s", "--for means nothing to flap"),
            ("drip", "drop"),
            ("drop -t 1s", "--time means nothing to drop"),
            ("drop -s 0.5", "with the sign"),
            ("drop -s 1.00001%", "four decimals"),
            ("drop --seed 1", "--share"),
            ("rnr --opcode read", "out of send, write"),
            ("rnr -d rx", "--direction means nothing"),
            ("overrun --opcode send", "--opcode means nothing"),
            ("flap -q 2", "--qp means nothing"),
            ("fatal -p 1", "--port means nothing"),
        ] {
            let error = line(arguments).unwrap_err();
            assert!(error.contains(reason), "{arguments}: {error}");
        }
    }
}
