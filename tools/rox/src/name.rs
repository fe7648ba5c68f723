// SPDX-License-Identifier: GPL-2.0

//! Names that other people choose, and that may hold any bytes.

use std::{
    ffi::{OsStr, OsString},
    fmt::{self, Write},
    os::unix::ffi::{OsStrExt, OsStringExt},
};

/// The name of a device, an interface or a process.
///
/// It displays with `\xNN` for each byte that a terminal would not show as text, and no two
/// names display alike.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name(Vec<u8>);

/// Whether a terminal would act on this character, hide it or reorder text around it.
pub fn is_hidden(character: char) -> bool {
    character.is_control()
        || matches!(character,
            '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}'
            | '\u{2060}'..='\u{2069}' | '\u{feff}')
}

impl Name {
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn as_os_str(&self) -> &OsStr {
        OsStr::from_bytes(&self.0)
    }

    pub fn trimmed(&self) -> Self {
        self.0.trim_ascii().into()
    }

    /// Finds what a user means by this name, which may be as displayed, or have spaces around it.
    pub fn find_in<'a, T>(&self, things: &'a [T], name: impl Fn(&T) -> &Name) -> Option<&'a T> {
        let find = |typed: &Name| {
            let exact = things.iter().find(|it| name(it) == typed);
            exact.or_else(|| (things.iter()).find(|it| name(it).to_string().as_bytes() == typed.0))
        };
        find(self).or_else(|| find(&self.trimmed()))
    }
}

impl From<&[u8]> for Name {
    fn from(bytes: &[u8]) -> Self {
        Self(bytes.to_vec())
    }
}

impl From<OsString> for Name {
    fn from(name: OsString) -> Self {
        Self(name.into_vec())
    }
}

impl fmt::Display for Name {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn escape(out: &mut fmt::Formatter<'_>, bytes: &[u8]) -> fmt::Result {
            bytes.iter().try_for_each(|it| write!(out, "\\x{it:02x}"))
        }

        for chunk in self.0.utf8_chunks() {
            let text = chunk.valid();
            for (index, character) in text.char_indices() {
                if is_hidden(character) || text[index..].starts_with("\\x") {
                    escape(out, &text.as_bytes()[index..][..character.len_utf8()])?;
                } else {
                    out.write_char(character)?;
                }
            }
            escape(out, chunk.invalid())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(bytes: &[u8]) -> String {
        Name::from(bytes).to_string()
    }

    #[test]
    fn text_is_left_alone() {
        assert_eq!(
            shown("größe \"a\\b\" 日本".as_bytes()),
            "größe \"a\\b\" 日本"
        );
    }

    #[test]
    fn what_a_terminal_would_act_on_is_escaped() {
        assert_eq!(shown(b"\x1b[2J\n\x7f"), r"\x1b[2J\x0a\x7f");
        assert_eq!(shown("\u{9b}\u{202e}".as_bytes()), r"\xc2\x9b\xe2\x80\xae");
    }

    #[test]
    fn a_stray_byte_differs_from_its_escape() {
        assert_eq!(shown(b"a\xff"), r"a\xff");
        assert_eq!(shown(br"a\xff"), r"a\x5cxff");
    }

    #[test]
    fn the_exact_name_is_found_first() {
        let names = [&b"a"[..], b" a", b"\xff"].map(Name::from);
        let find = |typed: &[u8]| Name::from(typed).find_in(&names, |it| it);
        assert_eq!(find(b" a"), Some(&names[1]));
        assert_eq!(find(b"a "), Some(&names[0]));
        assert_eq!(find(br"\xff"), Some(&names[2]));
        assert_eq!(find(b"b"), None);
    }
}
