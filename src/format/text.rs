//! The heaviest functions and paths, for people.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::io::{self, Write};

use super::Style;
use super::blocking::up_to_blocking_calls;
use crate::profile::{
    Frame, FrameKind, FunctionWeight, NodeId, Profile, Tree, function_weights, with_marks_named,
};
use crate::text::{grouped, percent};
use crate::units::Weight;

pub fn write(profile: &Profile, style: &Style, out: &mut impl Write) -> io::Result<()> {
    let stacks = profile.stacks.map(|frame| label(frame, style.lines));
    if !profile.subtitle.is_empty() {
        writeln!(out, "{}", profile.subtitle)?;
    }
    writeln!(out, "{} {}\n\nBy self weight:", grouped(stacks.total().0), profile.unit.name())?;
    let calls = calls(profile, style);
    write_functions(&calls, |weight| weight.own, 30, out)?;
    writeln!(out, "\nBy total weight:")?;
    write_functions(&calls, |weight| weight.total, 30, out)?;
    writeln!(out, "\nHottest paths, leaf first:")?;
    write_paths(&stacks, 10, out)
}

pub fn write_hottest(profile: &Profile, style: &Style, count: usize, out: &mut impl Write) -> io::Result<()> {
    write_functions(&calls(profile, style), |weight| weight.own, count, out)
}

/// Returns the stacks whose leaves a table of functions lists. A wait counts for the call that blocked.
pub fn for_tables(stacks: &Tree<Frame>) -> Cow<'_, Tree<Frame>> {
    let calls = up_to_blocking_calls(stacks).map_or(Cow::Borrowed(stacks), Cow::Owned);
    with_marks_named(&calls).map_or(calls, Cow::Owned)
}

fn calls(profile: &Profile, style: &Style) -> Tree<String> {
    for_tables(&profile.stacks).map(|frame| label(frame, style.lines))
}

pub fn label(frame: &Frame, with_line: bool) -> String {
    frame.label(with_line) + if frame.kind() == FrameKind::Kernel { " [kernel]" } else { "" }
}

fn write_functions(
    stacks: &Tree<String>,
    rank: impl Fn(&FunctionWeight) -> Weight,
    count: usize,
    out: &mut impl Write,
) -> io::Result<()> {
    let whole = stacks.total();
    let mut functions: Vec<_> = function_weights(stacks).into_iter().zip(stacks.frames()).collect();
    functions.sort_by_key(|(weight, label)| (Reverse(rank(weight)), *label));
    writeln!(out, "{:>7} {:>7}  function", "self", "total")?;
    for (weight, label) in functions.iter().take(count).filter(|(weight, _)| rank(weight) > Weight::ZERO) {
        let [own, total] = [weight.own, weight.total].map(|weight| percent(weight.share_of(whole)));
        writeln!(out, "{own:>7} {total:>7}  {label}")?;
    }
    Ok(())
}

fn write_paths(stacks: &Tree<String>, count: usize, out: &mut impl Write) -> io::Result<()> {
    const MAX_FRAMES: usize = 40;
    let whole = stacks.total();
    let mut leaves: Vec<NodeId> = stacks.leaves().collect();
    leaves.sort_by_key(|&leaf| (Reverse(stacks.own(leaf).weight), stacks.frame(leaf)));
    for &leaf in leaves.iter().take(count) {
        let path: Vec<_> = stacks.ancestry(leaf).map(|node| stacks.frame(node)).collect();
        let (mut runs, mut share) =
            (path.chunk_by(|one, other| one == other), percent(stacks.own(leaf).weight.share_of(whole)));
        writeln!(out)?;
        for run in runs.by_ref().take(MAX_FRAMES) {
            let times =
                if run.len() > 1 { format!(" ({} times)", grouped(run.len() as u64)) } else { String::new() };
            writeln!(out, "{:>7}  {}{times}", std::mem::take(&mut share), run[0])?;
        }
        match runs.map(<[_]>::len).sum::<usize>() {
            0 => {}
            more => writeln!(out, "{:>7}  ... and {} more", "", grouped(more as u64))?,
        }
    }
    Ok(())
}
