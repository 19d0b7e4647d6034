//! `process;root;...;leaf WEIGHT`, a line for each stack.

use std::borrow::Cow;
use std::io::{self, Write};

use super::Style;
use crate::profile::{Comparison, Frame, NodeId, Profile, Tree};
use crate::units::Weight;

pub fn write(profile: &Profile, style: &Style, out: &mut impl Write) -> io::Result<()> {
    let stacks = labelled(&profile.stacks, style.lines);
    lines(&stacks, |node| [stacks.own(node).weight], |stack, [weight]| writeln!(out, "{stack}{weight}"))
}

/// `stack BEFORE AFTER`.
pub fn write_comparison(both: &Comparison, out: &mut impl Write) -> io::Result<()> {
    let stacks = both.stacks.as_ref().map(|stacks| labelled(stacks, true));
    lines(
        &stacks.after,
        |node| [stacks.before.own(node).weight, stacks.after.own(node).weight],
        |stack, [before, after]| writeln!(out, "{stack}{} {after}", both.scaled(before)),
    )
}

fn labelled(stacks: &Tree<Frame>, with_lines: bool) -> Tree<String> {
    stacks.map(|frame| one_frame(frame, with_lines) + frame.kind().suffix())
}

/// A frame's text, and what follows it: the space before a weight, or the semicolon before a callee.
struct Piece<'a> {
    text: Cow<'a, str>,
    end: u8,
    node: NodeId,
    /// Where it goes in the line.
    start: usize,
}

impl Piece<'_> {
    fn bytes(&self) -> impl Iterator<Item = u8> {
        self.text.bytes().chain([self.end])
    }
}

/// Gives each distinct line up to its weights, in the order of their bytes. Only one line is held at a time: no name
/// has a semicolon, so sorting the pieces under each frame sorts the lines.
fn lines<const COLUMNS: usize>(
    stacks: &Tree<String>,
    weights_of: impl Fn(NodeId) -> [Weight; COLUMNS],
    mut each: impl FnMut(&str, [Weight; COLUMNS]) -> io::Result<()>,
) -> io::Result<()> {
    let (callees_of, mut callees, mut line) = (stacks.callees(), Vec::new(), String::new());
    let mut pending = vec![Piece { text: "".into(), end: b';', node: NodeId::ROOT, start: 0 }];
    while let Some(piece) = pending.pop() {
        line.truncate(piece.start);
        if piece.node != NodeId::ROOT {
            line += &piece.text;
            line.push(piece.end.into());
        }
        // Names that were changed to be unmistakable may have become the same.
        let is_same = |other: &mut Piece<'_>| {
            (other.start, other.end, &other.text) == (piece.start, piece.end, &piece.text)
        };
        let nodes = [piece.node]
            .into_iter()
            .chain(std::iter::from_fn(|| pending.pop_if(is_same)).map(|same| same.node));
        if piece.end == b' ' {
            let add = |sum: [Weight; COLUMNS], more: [Weight; COLUMNS]| {
                std::array::from_fn(|column| sum[column] + more[column])
            };
            each(&line, nodes.map(&weights_of).fold([Weight::ZERO; COLUMNS], add))?;
            continue;
        }
        nodes.for_each(|node| callees_of(node, &mut callees));
        let (first, start) = (pending.len(), line.len());
        for node in callees.drain(..) {
            let name = stacks.frame(node).as_str();
            if weights_of(node) != [Weight::ZERO; COLUMNS] {
                let text = not_a_count(if start == 0 { not_a_comment(name).into() } else { name.into() });
                pending.push(Piece { text, end: b' ', node, start });
            }
            let text = if start == 0 && name != "#" { not_a_comment(name).into() } else { name.into() };
            pending.push(Piece { text, end: b';', node, start });
        }
        pending[first..].sort_unstable_by(|one, other| other.bytes().cmp(one.bytes()));
    }
    Ok(())
}

/// The format has no way to escape its separator, and its readers trim each line.
pub(super) fn one_frame(frame: &Frame, with_line: bool) -> String {
    match frame.label(with_line).trim() {
        "" => "[unnamed]".into(),
        label => label.replace(';', ":"),
    }
}

/// Readers take a line that ends in two numbers for a comparison.
fn not_a_count(leaf: Cow<'_, str>) -> Cow<'_, str> {
    let before_number = leaf.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    if before_number.len() < leaf.len() && before_number.ends_with(char::is_whitespace) {
        return format!("{}_{}", before_number.trim_end(), &leaf[before_number.len()..]).into();
    }
    leaf
}

/// Readers take a line that starts with `# ` for a comment.
pub(super) fn not_a_comment(stack: &str) -> String {
    match stack.strip_prefix('#') {
        Some(rest) if rest.is_empty() || rest.starts_with(' ') => format!("#_{}", rest.trim_start()),
        _ => stack.into(),
    }
}
