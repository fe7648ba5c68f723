// SPDX-License-Identifier: GPL-2.0

//! Values as people type them: in either case, and with spaces around them.

use clap::{
    builder::{BoolishValueParser, EnumValueParser, PossibleValue, TypedValueParser},
    ValueEnum,
};
use std::{ffi::OsStr, num::IntErrorKind, ops::RangeInclusive, time::Duration};

pub fn normalized(text: &str) -> String {
    text.trim().to_ascii_lowercase()
}

/// One of clap's parsers, given normalized text.
#[derive(Clone)]
struct Lenient<P>(P);

impl<P: TypedValueParser> TypedValueParser for Lenient<P> {
    type Value = P::Value;

    fn parse_ref(
        &self,
        command: &clap::Command,
        argument: Option<&clap::Arg>,
        value: &OsStr,
    ) -> Result<P::Value, clap::Error> {
        let value = normalized(&value.to_string_lossy());
        self.0.parse_ref(command, argument, value.as_ref())
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        self.0.possible_values()
    }
}

pub fn word<E: ValueEnum + Send + Sync + 'static>() -> impl TypedValueParser<Value = E> {
    Lenient(EnumValueParser::new())
}

/// Returns the word for which [`word`] gives `value`.
pub fn word_for(value: &impl ValueEnum) -> String {
    let word = value.to_possible_value().expect("no variant is skipped");
    word.get_name().to_owned()
}

pub fn switch() -> impl TypedValueParser<Value = bool> {
    Lenient(BoolishValueParser::new())
}

/// Takes decimal, or hexadecimal after "0x".
pub fn number<T: TryFrom<u64>>(
    range: RangeInclusive<u64>,
) -> impl Fn(&str) -> Result<T, String> + Clone {
    move |text| {
        let text = normalized(text);
        let parsed = match text.strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16),
            None => text.parse(),
        };
        match parsed {
            Err(error) if *error.kind() != IntErrorKind::PosOverflow => {
                Err("give a whole number".to_owned())
            }
            parsed => (parsed.ok().filter(|it| range.contains(it)))
                .and_then(|it| it.try_into().ok())
                .ok_or_else(|| format!("give {} to {}", range.start(), range.end())),
        }
    }
}

pub fn positive<T: TryFrom<u64>>() -> impl Fn(&str) -> Result<T, String> + Clone {
    number(1..=u32::MAX.into())
}

pub fn qp_number(text: &str) -> Result<u32, String> {
    number(1..=0xff_ffff)(text)
}

/// Takes a time with a unit, or a number of seconds.
pub fn duration(
    range: RangeInclusive<Duration>,
) -> impl Fn(&str) -> Result<Duration, String> + Clone {
    move |text| {
        let text = normalized(text);
        let duration = match text.parse() {
            Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
            Err(_) => humantime::parse_duration(&text).ok(),
        };
        let [least, most] = [*range.start(), *range.end()].map(humantime::format_duration);
        (duration.filter(|it| range.contains(it)))
            .ok_or_else(|| format!("give a time from {least} to {most}, such as 250ms or 2s"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_decimal_or_hexadecimal() {
        let parse = number::<u8>(1..=200);
        assert_eq!(parse(" 010 "), Ok(10));
        assert_eq!(parse("0X1f"), Ok(31));
        assert_eq!(parse("201"), Err("give 1 to 200".into()));
        assert_eq!(parse("99999999999999999999"), Err("give 1 to 200".into()));
        assert_eq!(parse("1.5"), Err("give a whole number".into()));
    }

    #[test]
    fn times_have_a_unit_or_are_seconds() {
        let parse = duration(Duration::from_millis(1)..=Duration::from_secs(60));
        for text in ["0.25", " 250 MS ", "0.25s", "250000us"] {
            assert_eq!(parse(text), Ok(Duration::from_millis(250)), "{text}");
        }
        for text in ["0", "-1", "nan", "inf", "2m", "soon", ""] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
