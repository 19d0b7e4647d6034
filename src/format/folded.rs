//! `process;root;...;leaf WEIGHT`, a line for each stack.

use std::io::{self, Write};

use super::Style;
use crate::profile::{Comparison, Frame, NodeId, Profile, Tree, Visit};
use crate::units::Weight;

pub fn write(profile: &Profile, style: &Style, out: &mut impl Write) -> io::Result<()> {
    let stacks = &profile.stacks;
    lines(
        stacks,
        style.lines,
        |node| stacks.own(node).weight > Weight::ZERO,
        |stack, nodes| writeln!(out, "{stack}{}", sum(stacks, nodes)),
    )
}

/// `stack BEFORE AFTER`.
pub fn write_comparison(both: &Comparison, out: &mut impl Write) -> io::Result<()> {
    let (before, after) = (&both.stacks.before, &both.stacks.after);
    let has_weight = |node| before.own(node).weight + after.own(node).weight > Weight::ZERO;
    lines(after, true, has_weight, |stack, nodes| {
        writeln!(out, "{stack}{} {}", both.scaled(sum(before, nodes)), sum(after, nodes))
    })
}

fn sum(stacks: &Tree<Frame>, lines: &[(String, NodeId)]) -> Weight {
    lines.iter().map(|&(_, node)| stacks.own(node).weight).sum()
}

/// Gives each distinct text, with the space after it and all the stacks that have it, in order.
fn lines(
    stacks: &Tree<Frame>,
    with_lines: bool,
    has_weight: impl Fn(NodeId) -> bool,
    mut each: impl FnMut(&str, &[(String, NodeId)]) -> io::Result<()>,
) -> io::Result<()> {
    let names: Vec<_> =
        stacks.frames().iter().map(|frame| one_frame(frame, with_lines) + frame.kind.suffix()).collect();
    let name = |node| names[stacks.frame_id(node).index()].as_str();
    let (mut lines, mut path) = (Vec::new(), String::new());
    stacks.walk(
        |_| true,
        |node| node,
        |visit| match visit {
            Visit::Enter(node) => {
                path.extend([name(node), ";"]);
                if has_weight(node) {
                    lines.push((unmistakable(&path[..path.len() - 1]) + " ", node));
                }
            }
            Visit::Leave(node) => path.truncate(path.len() - name(node).len() - 1),
        },
    );
    lines.sort_unstable();
    lines.chunk_by(|one, other| one.0 == other.0).try_for_each(|same| each(&same[0].0, same))
}

/// The format has no way to escape its separator, and its readers trim each line.
pub(super) fn one_frame(frame: &Frame, with_line: bool) -> String {
    match frame.label(with_line).trim() {
        "" => "[unnamed]".into(),
        label => label.replace(';', ":"),
    }
}

/// Readers take a line that starts with `# ` for a comment, and one that ends in two numbers for a
/// comparison.
fn unmistakable(stack: &str) -> String {
    let mut stack = not_a_comment(stack);
    let before_number = stack.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    if before_number.len() < stack.len() && before_number.ends_with(char::is_whitespace) {
        stack.replace_range(before_number.trim_end().len()..before_number.len(), "_");
    }
    stack
}

pub(super) fn not_a_comment(stack: &str) -> String {
    match stack.strip_prefix('#') {
        Some(rest) if rest.is_empty() || rest.starts_with(' ') => format!("#_{}", rest.trim_start()),
        _ => stack.into(),
    }
}
