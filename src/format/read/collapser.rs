//! inferno's collapsers, given only what they are known to get right.

use anyhow::Result;
use inferno::collapse::Collapse;

use super::{Sink, folded};
use crate::units::Weight;

/// inferno takes these for inlining, or for the start of parameters. They pass through it as control
/// characters, which no name has by then.
const DISGUISES: [(&str, &str); 4] =
    [("->", "\u{1}"), ("operator()", "\u{2}"), ("(anonymous namespace)", "\u{3}"), ("operator<", "\u{4}")];

/// Stands for a space, where inferno would split a line at one.
pub const SPACE: &str = "\u{5}";
/// Keeps inferno from taking a name for a number or a comment, or from dropping it.
pub const PADDING: &str = "\u{6}";

/// Goes around the number of a character that is not ASCII, within which inferno would cut a name.
const NUMBER: char = '\u{7}';

pub fn disguised(name: &str) -> String {
    let mut name = crate::text::printable(name);
    if !name.is_ascii() {
        let ascii =
            |c: char| if c.is_ascii() { c.into() } else { format!("{NUMBER}{}{NUMBER}", u32::from(c)) };
        name = name.chars().map(ascii).collect();
    }
    DISGUISES
        .iter()
        .fold(name, |name, (text, mask)| if name.contains(text) { name.replace(text, mask) } else { name })
}

pub fn undisguised(line: &str) -> String {
    let character = |number: &str| number.parse().ok().and_then(char::from_u32).unwrap_or('?').into();
    let parts = line.split(NUMBER).enumerate();
    let line: String =
        parts.map(|(index, part)| if index % 2 == 0 { part.to_owned() } else { character(part) }).collect();
    DISGUISES
        .iter()
        .fold(line.replace(SPACE, " ").replace(PADDING, ""), |line, (text, mask)| line.replace(mask, text))
}

/// Collapses a few stacks at a time, so that memory does not grow with the file.
pub struct Collapser<Folder> {
    folder: Folder,
    text: String,
    /// inferno's sum must not overflow.
    weight: Weight,
}

impl<Folder: Collapse> Collapser<Folder> {
    pub fn new(folder: Folder) -> Self {
        Self { folder, text: "\n".into(), weight: Weight::ZERO }
    }

    pub fn add(&mut self, stack: &str, weight: Weight, sink: &mut Sink) -> Result<()> {
        const BATCH_BYTES: usize = 1 << 20;
        if self.weight.0.checked_add(weight.0).is_none()
            || self.text.len() > BATCH_BYTES
            || sink.keeps_order()
        {
            self.flush(sink)?;
        }
        self.text.extend([stack, "\n"]);
        self.weight += weight;
        Ok(())
    }

    pub fn flush(&mut self, sink: &mut Sink) -> Result<()> {
        if self.text.trim().is_empty() {
            return Ok(());
        }
        let mut lines = Vec::new();
        self.folder.collapse(self.text.as_bytes(), &mut lines)?;
        // The DTrace collapser skips all that comes before an empty line.
        (self.text, self.weight) = ("\n".into(), Weight::ZERO);
        let lines = String::from_utf8_lossy(&lines);
        let mut stacks = lines.lines().filter_map(folded::split);
        stacks.try_for_each(|(stack, amount)| sink.add_texts(undisguised(stack).split(';'), amount))
    }
}
