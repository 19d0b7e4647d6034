//! JSON that is written as it is made, and that is safe to show on a terminal.

use std::io::{self, Write};

use serde::{Serialize, Serializer};
use serde_json::ser::Formatter;

use crate::text::is_unprintable;

/// A list whose items are made as they are written, since all of them together may not fit in memory.
pub struct Lazy<Items>(pub Items);

impl<Items: Iterator<Item: Serialize> + Clone> Serialize for Lazy<Items> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.clone())
    }
}

pub fn write_json_line(value: &impl Serialize, out: &mut impl Write) -> io::Result<()> {
    value.serialize(&mut serde_json::Serializer::with_formatter(&mut *out, TerminalSafe))?;
    out.write_all(b"\n")
}

pub fn json_line(value: &serde_json::Value) -> String {
    let mut line = Vec::new();
    // A `Value` is always valid JSON, and a vector takes all that is written.
    let _ = write_json_line(value, &mut line);
    String::from_utf8(line).unwrap_or_default()
}

/// serde_json escapes only some of the characters that a terminal acts on.
struct TerminalSafe;

impl Formatter for TerminalSafe {
    fn write_string_fragment<W: Write + ?Sized>(&mut self, out: &mut W, fragment: &str) -> io::Result<()> {
        let mut rest = fragment;
        while let Some((at, special)) = rest.char_indices().find(|&(_, c)| is_unprintable(c)) {
            write!(out, "{}\\u{:04x}", &rest[..at], u32::from(special))?;
            rest = &rest[at + special.len_utf8()..];
        }
        out.write_all(rest.as_bytes())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn what_a_terminal_acts_on_is_escaped_in_keys_and_values() {
        let line = super::json_line(&serde_json::json!({"\u{9b}": "é\u{7f}\n\u{202e}\"x"}));
        assert_eq!(line, "{\"\\u009b\":\"é\\u007f\\n\\u202e\\\"x\"}\n");
    }
}
