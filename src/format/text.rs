//! The heaviest functions, for people.

use std::cmp::Reverse;
use std::io::{self, Write};

use crate::profile::{Frame, FrameKind, Profile, Visit};
use crate::text::{grouped, percent};
use crate::units::Weight;

struct Function {
    label: String,
    own: Weight,
    /// With its callees, counted once however often it recurs.
    total: Weight,
}

pub fn write(profile: &Profile, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "{}\n{} {}\n", profile.subtitle, grouped(profile.stacks.total().0), profile.unit.name())?;
    write_hottest(profile, 30, out)
}

pub fn write_hottest(profile: &Profile, count: usize, out: &mut impl Write) -> io::Result<()> {
    let whole = profile.stacks.total();
    let mut functions = functions(profile);
    functions.sort_by(|one, other| (Reverse(one.own), &one.label).cmp(&(Reverse(other.own), &other.label)));
    writeln!(out, "{:>7} {:>7}  function", "self", "total")?;
    functions.iter().take(count).filter(|function| function.own > Weight::ZERO).try_for_each(|function| {
        writeln!(
            out,
            "{:>7} {:>7}  {}",
            percent(function.own.share_of(whole)),
            percent(function.total.share_of(whole)),
            function.label
        )
    })
}

fn functions(profile: &Profile) -> Vec<Function> {
    let label =
        |frame: &Frame| frame.label() + if frame.kind == FrameKind::Kernel { " [kernel]" } else { "" };
    let stacks = profile.stacks.map(label);
    let totals = stacks.totals();
    let new = |label: &String| Function { label: label.clone(), own: Weight::ZERO, total: Weight::ZERO };
    let mut functions: Vec<_> = stacks.frames().iter().map(new).collect();
    let mut times_open = vec![0u32; functions.len()];
    stacks.walk(
        |_| true,
        |node| node,
        |visit| match visit {
            Visit::Enter(node) => {
                let index = stacks.frame_id(node).index();
                functions[index].own += stacks.own(node).weight;
                if times_open[index] == 0 {
                    functions[index].total += totals[node.index()].weight;
                }
                times_open[index] += 1;
            }
            Visit::Leave(node) => times_open[stacks.frame_id(node).index()] -= 1,
        },
    );
    functions
}
