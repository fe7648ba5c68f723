// SPDX-License-Identifier: GPL-2.0

//! Reading the command line: commands in either case, and suggestions for those of other tools.

use crate::parse::normalized;
use clap::error::{ContextKind, ContextValue, ErrorKind};
use std::ffi::OsString;

/// What people type for a command, when that is no misspelling of its name.
const SYNONYMS: [(&str, &[&str]); 7] = [
    ("show", &["list", "ls", "status", "info", "devices", "link"]),
    ("add", &["create", "new"]),
    ("del", &["remove", "rm", "destroy"]),
    ("counters", &["stat", "stats", "statistic"]),
    ("set", &["add"]),
    ("list", &["show", "ls"]),
    ("clear", &["del", "delete", "remove", "rm"]),
];

pub fn parse<T: clap::Parser>(mut words: Vec<OsString>) -> Result<T, clap::Error> {
    let mut top = T::command();
    top.build();
    let mut command = &top;
    let mut meant = None;
    for word in words.iter_mut().skip(1) {
        let typed = normalized(&word.to_string_lossy());
        let Some(inner) = command.find_subcommand(&typed) else {
            meant = SYNONYMS.iter().find(|(name, synonyms)| {
                synonyms.contains(&typed.as_str()) && command.find_subcommand(name).is_some()
            });
            break;
        };
        (*word, command) = (typed.into(), inner);
    }

    T::try_parse_from(words).map_err(|mut error| {
        if let (ErrorKind::InvalidSubcommand, Some((name, _))) = (error.kind(), meant) {
            let name = ContextValue::String((*name).to_owned());
            error.insert(ContextKind::SuggestedSubcommand, name);
        }
        error
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::commands::Rox;

    fn refusal(line: &str) -> Option<String> {
        let words = line.split(' ').map(Into::into).collect();
        parse::<Rox>(words).err().map(|it| it.to_string())
    }

    #[test]
    fn case_does_not_matter() {
        for line in ["rox SHOW", "rox Fault LIST rox0", "rox top --sort RETX"] {
            assert_eq!(refusal(line), None, "{line}");
        }
    }

    #[test]
    fn another_tools_word_gets_ours() {
        for (line, ours) in [
            ("rox list", "'show'"),
            ("rox RM rox0", "'del'"),
            ("rox fault show", "'list'"),
            ("rox fault add rox0 drop", "'set'"),
            ("rox shwo", "'show'"),
        ] {
            let refusal = refusal(line).unwrap();
            assert!(refusal.contains(ours), "{line}: {refusal}");
        }
    }
}
