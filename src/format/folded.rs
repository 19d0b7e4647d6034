//! `process;root;...;leaf WEIGHT`, a line for each stack.

use std::io::{self, Write};

use crate::profile::{Frame, FrameKind, Profile, Visit};
use crate::units::Weight;

pub fn write(profile: &Profile, out: &mut impl Write) -> io::Result<()> {
    let stacks = profile.stacks.map(|frame| one_frame(frame) + suffix(frame.kind));
    let (mut lines, mut path) = (Vec::new(), String::new());
    stacks.walk(
        |_| true,
        |node| node,
        |visit| match visit {
            Visit::Enter(node) => {
                path.extend([stacks.frame(node), ";"]);
                let weight = stacks.own(node).weight;
                if weight > Weight::ZERO {
                    lines.push((unmistakable(&path[..path.len() - 1]) + " ", weight));
                }
            }
            Visit::Leave(node) => path.truncate(path.len() - stacks.frame(node).len() - 1),
        },
    );
    lines.sort_unstable();
    lines.chunk_by(|one, other| one.0 == other.0).try_for_each(|same| {
        writeln!(out, "{}{}", same[0].0, same.iter().map(|(_, weight)| *weight).sum::<Weight>())
    })
}

/// The format has no way to escape its separator, and its readers trim each line.
pub(super) fn one_frame(frame: &Frame) -> String {
    match frame.label().trim() {
        "" => "[unnamed]".into(),
        label => label.replace(';', ":"),
    }
}

fn suffix(kind: FrameKind) -> &'static str {
    match kind {
        FrameKind::Kernel => "_[k]",
        FrameKind::Inlined => "_[i]",
        FrameKind::Jit => "_[j]",
        _ => "",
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
    stack.strip_prefix("# ").map_or_else(|| stack.into(), |rest| format!("#_{rest}"))
}
