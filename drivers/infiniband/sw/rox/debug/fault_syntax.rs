// SPDX-License-Identifier: GPL-2.0

//! The lines of a device's `faults` file.

use super::parse::{
    self,
    escaped, //
};
use crate::{
    base::{
        limits,
        PacketKind, //
    },
    qp::{
        ActiveRule,
        Effect,
        Lifetime,
        Opcode,
        Rule,
        Site,
        WHOLE, //
    },
};
use kernel::{
    prelude::*,
    seq_file::SeqFile,
    seq_print, //
};
use support::{
    debugfs::OpenFile,
    time::monotonic_ns, //
};

const NS_PER_S: u64 = 1_000_000_000;
const LONGEST_DELAY_S: u64 = 10;
const LONGEST_FLAP_S: u64 = 3600;
const LONGEST_LIFETIME_S: u64 = 24 * 3600;

/// The units of time, and how many decimals of each a nanosecond is.
const UNITS: [(&str, u32); 4] = [("ns", 0), ("us", 3), ("ms", 6), ("s", 9)];

/// The faults that rules have, with the site that they strike unless they are told otherwise.
const FAULTS: [(&str, Site, Effect); 7] = [
    ("drop", Site::Tx, Effect::Refuse),
    ("duplicate", Site::Tx, Effect::Duplicate),
    ("delay", Site::Tx, Effect::Delay { ns: 0 }),
    ("corrupt", Site::Tx, Effect::Corrupt),
    ("rnr", Site::Receive, Effect::Refuse),
    ("access", Site::Access, Effect::Refuse),
    ("overrun", Site::Completion, Effect::Refuse),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Command {
    Add(Rule),
    Remove(u64),
    Clear,
    Flap { port: u8, ns: u64 },
    Fatal,
}

/// Logs why a line is refused. Only root can write one.
macro_rules! refuse {
    ($error:expr, $($reason:tt)*) => {{
        pr_err!("faults: {}\n", fmt!($($reason)*));
        $error
    }};
}

/// The keys and values of a line that have not been used yet.
struct Pairs<'a>(KVec<(&'a str, &'a str)>);

impl<'a> Pairs<'a> {
    fn new(mut words: impl Iterator<Item = &'a str>) -> Result<Self> {
        let mut pairs = KVec::new();
        while let Some(key) = words.next() {
            let missing = || refuse!(EINVAL, "\"{}\" has no value", escaped(key));
            pairs.push((key, words.next().ok_or_else(missing)?), GFP_KERNEL)?;
        }
        Ok(Self(pairs))
    }

    fn take(&mut self, key: &str) -> Option<&'a str> {
        let position = self.0.iter().position(|it| it.0 == key)?;
        Some(self.0.remove(position).ok()?.1)
    }

    fn number<T>(&mut self, key: &str, least: T, most: T) -> Result<Option<T>>
    where
        T: Copy + PartialOrd + TryFrom<u64> + Into<u64>,
    {
        let number = |text: &str| parse::number(key, text.as_bytes(), least..=most);
        self.take(key).map(number).transpose()
    }

    fn time(&mut self, key: &str, most_s: u64) -> Result<Option<u64>> {
        (self.take(key).map(|text| time(key, text, most_s))).transpose()
    }

    fn lifetime(&mut self, file: OpenFile) -> Result<Lifetime> {
        Ok(match self.take("for") {
            None => Lifetime::Endless,
            Some("open") => Lifetime::WhileOpen(file),
            Some(text) => Lifetime::Until {
                ns: monotonic_ns().saturating_add(time("for", text, LONGEST_LIFETIME_S)?),
            },
        })
    }

    fn share(&mut self) -> Result<Option<u64>> {
        let Some(text) = self.take("share") else {
            return Ok(None);
        };
        match text.strip_suffix('%').and_then(|it| decimal(it, 4)) {
            Some(share @ ..=WHOLE) => Ok(Some(share)),
            Some(_) => Err(refuse!(ERANGE, "share is at most 100%")),
            None => Err(refuse!(
                EINVAL,
                "\"{}\" is no share, such as 2.5%",
                escaped(text)
            )),
        }
    }

    fn opcode(&mut self, site: Site) -> Result<Option<Opcode>> {
        let Some(text) = self.take("opcode") else {
            return Ok(None);
        };
        let mut names = PacketKind::NAMES.iter();
        let opcode = match names.find(|it| it.1.to_bytes() == text.as_bytes()) {
            Some((kind, _)) => Some(Opcode::Kind(*kind)),
            None if text.starts_with(char::is_numeric) => Some(Opcode::Bth(parse::number(
                "opcode",
                text.as_bytes(),
                0..=u8::MAX,
            )?)),
            None => None,
        };
        match (site, opcode) {
            (Site::Tx | Site::Rx, Some(_))
            | (Site::Receive, Some(Opcode::Kind(PacketKind::Send | PacketKind::Write)))
            | (Site::Access, Some(Opcode::Kind(PacketKind::Write | PacketKind::Read)))
            | (Site::Access, Some(Opcode::Kind(PacketKind::Atomic | PacketKind::Flush))) => {
                Ok(opcode)
            }
            _ => Err(refuse!(
                EINVAL,
                "this fault has no opcode \"{}\"",
                escaped(text)
            )),
        }
    }

    fn finish(self) -> Result {
        match self.0.first() {
            Some((key, _)) => Err(refuse!(
                EINVAL,
                "\"{}\" is repeated, or is no key of this fault",
                escaped(key)
            )),
            None => Ok(()),
        }
    }
}

/// Reads the time that `key` has, in nanoseconds.
fn time(key: &str, text: &str, most_s: u64) -> Result<u64> {
    let ns = (UNITS.iter())
        .find_map(|(unit, decimals)| decimal(text.strip_suffix(unit)?, *decimals))
        .ok_or_else(|| refuse!(EINVAL, "\"{}\" is no time, such as 1.5ms", escaped(text)))?;
    if ns > most_s.saturating_mul(NS_PER_S) {
        return Err(refuse!(ERANGE, "{key} is at most {most_s}s"));
    }
    Ok(ns)
}

/// Reads a number with at most so many `decimals`, in units of the last of them.
fn decimal(text: &str, decimals: u32) -> Option<u64> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let missing = decimals.checked_sub(fraction.len().try_into().ok()?)?;
    let mut digits = [whole, fraction]
        .into_iter()
        .flat_map(str::chars)
        .peekable();
    digits.peek()?;
    let number = digits.try_fold(0u64, |number, digit| {
        Some(
            number
                .saturating_mul(10)
                .saturating_add(digit.to_digit(10)?.into()),
        )
    })?;
    Some(number.saturating_mul(10u64.checked_pow(missing)?))
}

fn rule(
    mut site: Site,
    mut effect: Effect,
    pairs: &mut Pairs<'_>,
    ports: u8,
    file: OpenFile,
) -> Result<Rule> {
    if site == Site::Tx {
        site = match pairs.take("direction") {
            None | Some("tx") => Site::Tx,
            Some("rx") => Site::Rx,
            Some(_) => return Err(refuse!(EINVAL, "direction is tx or rx")),
        };
    }
    let mut jitter_ns = 0;
    if let Effect::Delay { ns } = &mut effect {
        let time = pairs.time("time", LONGEST_DELAY_S)?;
        *ns = time.ok_or_else(|| refuse!(EINVAL, "a delay needs a time"))?;
        jitter_ns = pairs.time("jitter", LONGEST_DELAY_S)?.unwrap_or(0);
        if jitter_ns > *ns {
            return Err(refuse!(ERANGE, "jitter is at most the delay's time"));
        }
    }
    let (nth, share) = (pairs.number("nth", 1, u64::MAX)?, pairs.share()?);
    let just_one = (nth.is_some() && share.is_none()).then_some(1);
    Ok(Rule {
        site,
        effect,
        qp: pairs.number("qp", 1, *limits::QP_NUMBERS.end())?,
        tag: pairs.number("tag", 1, u64::MAX)?,
        port: pairs.number("port", 1, ports)?,
        opcode: pairs.opcode(site)?,
        nth: nth.unwrap_or(1),
        share: share.unwrap_or(WHOLE),
        seed: pairs.number("seed", 0, u64::MAX)?.unwrap_or(0),
        count: pairs.number("count", 1, u64::MAX)?.or(just_one),
        jitter_ns,
        lifetime: pairs.lifetime(file)?,
    })
}

/// Reads a line in lower case, unless it is blank.
fn command(line: &str, ports: u8, file: OpenFile) -> Result<Option<Command>> {
    let mut words =
        (line.split(|c: char| c == '=' || c.is_whitespace())).filter(|it| !it.is_empty());
    let Some(name) = words.next() else {
        return Ok(None);
    };
    let id = (name == "clear").then(|| words.next()).flatten();
    let mut pairs = Pairs::new(words)?;
    let command = match (name, id) {
        (_, Some(id)) => Command::Remove(parse::number("clear", id.as_bytes(), 1..=u64::MAX)?),
        ("clear", _) => Command::Clear,
        ("fatal", _) => Command::Fatal,
        ("flap", _) => Command::Flap {
            port: pairs.number("port", 1, ports)?.unwrap_or(1),
            ns: pairs.time("time", LONGEST_FLAP_S)?.unwrap_or(NS_PER_S),
        },
        _ => {
            let unknown = || refuse!(EINVAL, "\"{}\" is no fault", escaped(name));
            let (_, site, effect) = FAULTS.iter().find(|it| it.0 == name).ok_or_else(unknown)?;
            Command::Add(rule(*site, *effect, &mut pairs, ports, file)?)
        }
    };
    pairs.finish().map(|()| Some(command))
}

/// Reads every line that was written to `file`, for a device with so many `ports`.
pub(super) fn commands(text: &[u8], ports: u8, file: OpenFile) -> Result<KVec<Command>> {
    let mut lower = KVec::new();
    lower.extend_from_slice(text, GFP_KERNEL)?;
    lower.make_ascii_lowercase();

    let mut commands = KVec::new();
    for line in parse::utf8("faults", &lower)?.lines() {
        if let Some(command) = command(line, ports, file)? {
            commands.push(command, GFP_KERNEL)?;
        }
    }
    Ok(commands)
}

/// Prints the line that lists a rule.
pub(super) fn print(file: &SeqFile, active: &ActiveRule) {
    let rule = &active.rule;
    let site = if rule.site == Site::Rx {
        Site::Tx
    } else {
        rule.site
    };
    let kind = core::mem::discriminant(&rule.effect);
    let fault = (FAULTS.iter()).find(|it| it.1 == site && core::mem::discriminant(&it.2) == kind);
    seq_print!(
        file,
        "id={} fault={}",
        active.id,
        fault.map_or("", |it| it.0)
    );

    match rule.site {
        Site::Tx => seq_print!(file, " direction=tx"),
        Site::Rx => seq_print!(file, " direction=rx"),
        _ => {}
    }
    if let Some(qp) = rule.qp {
        seq_print!(file, " qp={}", qp);
    }
    if let Some(tag) = rule.tag {
        seq_print!(file, " tag={}", tag);
    }
    if let Some(port) = rule.port {
        seq_print!(file, " port={}", port);
    }
    match rule.opcode {
        Some(Opcode::Kind(kind)) => seq_print!(file, " opcode={}", kind.name()),
        Some(Opcode::Bth(code)) => seq_print!(file, " opcode={}", code),
        None => {}
    }
    if rule.nth != 1 {
        seq_print!(file, " nth={}", rule.nth);
    }
    if rule.share != WHOLE {
        const PERCENT: u64 = WHOLE / 100;
        let (whole, fraction) = (rule.share / PERCENT, rule.share % PERCENT);
        seq_print!(file, " share={}.{:04}%", whole, fraction);
    }
    if rule.share != WHOLE || rule.jitter_ns != 0 {
        seq_print!(file, " seed={}", rule.seed);
    }
    if let Some(count) = rule.count {
        seq_print!(file, " count={}", count);
    }
    if let Effect::Delay { ns } = rule.effect {
        seq_print!(file, " time={}ns", ns);
    }
    if rule.jitter_ns != 0 {
        seq_print!(file, " jitter={}ns", rule.jitter_ns);
    }
    match rule.lifetime {
        Lifetime::Endless => {}
        Lifetime::Until { ns } => seq_print!(file, " left={}ns", time_until(ns)),
        Lifetime::WhileOpen(_) => seq_print!(file, " for=open"),
    }
    seq_print!(file, " seen={} hits={}\n", active.seen, active.hits);
}

/// Prints the line that lists the flap of a port.
pub(super) fn print_flap(file: &SeqFile, port: u8, end_ns: u64) {
    seq_print!(
        file,
        "fault=flap port={} left={}ns\n",
        port,
        time_until(end_ns)
    );
}

fn time_until(end_ns: u64) -> u64 {
    end_ns.saturating_sub(monotonic_ns())
}
