// SPDX-License-Identifier: GPL-2.0

//! One field of a report, in each format.

use crate::name::Name;
use serde::{Serialize, Serializer};
use std::{
    fmt,
    time::{Duration, UNIX_EPOCH},
};

pub type Record = Vec<(&'static str, Value)>;

/// `Display` gives the form for people, which may round.
#[derive(Clone)]
pub enum Value {
    Missing,
    Name(Name),
    Text(String),
    Number(i128),
    Switch(bool),
    PerSecond(f64),
    Percent(f64),
    Nanoseconds(i128),
    /// Nanoseconds since the epoch.
    Time(u64),
    /// This and `Records` are only for JSON.
    Record(Record),
    Records(Vec<Record>),
}

impl Value {
    pub fn is_numeric(&self) -> bool {
        matches!(
            self,
            Self::Number(_) | Self::PerSecond(_) | Self::Percent(_) | Self::Nanoseconds(_)
        )
    }

    pub fn to_csv(&self) -> String {
        match self {
            Self::Missing => String::new(),
            Self::Switch(on) => on.to_string(),
            Self::PerSecond(number) | Self::Percent(number) => number.to_string(),
            Self::Number(number) | Self::Nanoseconds(number) => number.to_string(),
            Self::Time(time) => time.to_string(),
            _ => {
                // A spreadsheet would take these for formulas, even in quotes.
                let text = self.to_string();
                if text.trim_start().starts_with(['=', '+', '-', '@', '\'']) {
                    format!("'{text}")
                } else {
                    text
                }
            }
        }
    }
}

/// Writes three digits, in the largest of `units` that the number reaches. Each is 1000 of the last.
fn scaled(out: &mut fmt::Formatter<'_>, mut number: f64, units: &[&str]) -> fmt::Result {
    let mut unit = 0;
    while number.abs() >= 999.5 && unit + 1 < units.len() {
        number /= 1000.0;
        unit += 1;
    }
    let decimals = match number.abs() {
        size if size >= 99.95 || (unit == 0 && size.fract() == 0.0) => 0,
        size if size >= 9.995 => 1,
        _ => 2,
    };
    write!(out, "{number:.decimals$}{}", units[unit])
}

impl fmt::Display for Value {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing | Self::Record(_) | Self::Records(_) => out.write_str("-"),
            Self::Name(name) => name.fmt(out),
            Self::Text(text) => out.write_str(text),
            Self::Number(number) => number.fmt(out),
            Self::Switch(on) => out.write_str(if *on { "on" } else { "off" }),
            Self::PerSecond(rate) => scaled(out, *rate, &["", "k", "M", "G", "T"]),
            Self::Percent(percent) => write!(out, "{percent}%"),
            Self::Nanoseconds(time) => match u64::try_from(time / 1_000_000_000) {
                Ok(seconds @ 1000..) => {
                    let whole = humantime::format_duration(Duration::from_secs(seconds));
                    let whole = whole.to_string();
                    out.write_str(&whole.split(' ').take(2).collect::<Vec<_>>().join(" "))
                }
                _ => scaled(out, *time as f64, &["ns", "us", "ms", "s"]),
            },
            Self::Time(time) => {
                humantime::format_rfc3339_nanos(UNIX_EPOCH + Duration::from_nanos(*time)).fmt(out)
            }
        }
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Missing => out.serialize_none(),
            Self::Name(name) => match name.as_os_str().to_str() {
                Some(text) => out.serialize_str(text),
                None => out.collect_str(name),
            },
            Self::Text(text) => out.serialize_str(text),
            Self::Number(number) | Self::Nanoseconds(number) => out.serialize_i128(*number),
            Self::Switch(on) => out.serialize_bool(*on),
            Self::PerSecond(number) | Self::Percent(number) => out.serialize_f64(*number),
            Self::Time(time) => out.serialize_u64(*time),
            Self::Record(fields) => out.collect_map(fields.iter().map(|(key, it)| (key, it))),
            Self::Records(records) => out.collect_seq(records.iter().cloned().map(Self::Record)),
        }
    }
}

macro_rules! convert {
    ($($type:ty => $variant:ident,)*) => {$(
        impl From<$type> for Value {
            fn from(value: $type) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

convert! {
    u16 => Number,
    u32 => Number,
    u64 => Number,
    bool => Switch,
    &str => Text,
    String => Text,
}

impl From<&Name> for Value {
    fn from(name: &Name) -> Self {
        Self::Name(name.clone())
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Missing, Into::into)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn people_get_three_digits() {
        for (rate, text) in [
            (0.0, "0"),
            (2.5, "2.50"),
            (999.7, "1.00k"),
            (12.34e6, "12.3M"),
        ] {
            assert_eq!(Value::PerSecond(rate).to_string(), text);
        }
        for (time, text) in [(7, "7ns"), (-1500, "-1.50us"), (3_723_000_000_000, "1h 2m")] {
            assert_eq!(Value::Nanoseconds(time).to_string(), text);
        }
    }

    #[test]
    fn a_name_is_no_formula_but_a_number_may_be_negative() {
        let cell = |name: &str| Value::Name(name.as_bytes().into()).to_csv();
        for name in ["=1+1", "+1", "-1", "@a", " =1", "'a"] {
            assert_eq!(cell(name), format!("'{name}"));
        }
        assert_eq!(cell("\t=1"), r"\x09=1");
        assert_eq!(Value::Nanoseconds(-1500).to_csv(), "-1500");
    }
}
