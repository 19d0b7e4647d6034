//! Telling which tool wrote a text, and what is only its chatter.

use anyhow::{Result, ensure};

use super::backtraces::Tool;
use super::{Amount, folded, perf_script};
use crate::profile::Unit;

pub const KNOWN: &str =
    "Give folded stacks, pprof, or the text of perf script, SystemTap, DTrace, bpftrace or bcc.";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    Folded {
        has_two_counts: bool,
    },
    PerfScript,
    Bpftrace,
    /// A frame a line, leaf first, and then a weight.
    Backtraces(Tool),
}

impl Syntax {
    pub fn of(start: &str) -> Result<Self> {
        let is_a_picture =
            ["<?xml", "<svg", "{\"", "{\n"].iter().any(|mark| start.trim_start().starts_with(mark));
        ensure!(!is_a_picture, "it is an SVG or JSON file, which cannot be read back\n{KNOWN}");
        let lines =
            start.lines().map(str::trim_end).filter(|line| !line.is_empty() && banner(line).is_none());
        let lines: Vec<_> = lines.collect();
        let count = |is_wanted: &dyn Fn(&str) -> bool| lines.iter().filter(|line| is_wanted(line)).count();
        let stacks = count(&|line| {
            !line.starts_with([' ', '\t']) && line.contains(';') && folded::split(line).is_some()
        });
        let is_a_weight = |line: &str| Amount::parse(line.trim_start()).is_some();
        let evidence = [
            (
                count(&|line| {
                    line.starts_with('@')
                        && (line.contains("]: ")
                            || line.trim_end_matches([',', ' ']).ends_with('[')
                            || line.ends_with(','))
                }),
                Self::Bpftrace,
            ),
            (count(&perf_script::is_event), Self::PerfScript),
            (count(&is_a_weight), Self::Backtraces(Tool::of(&lines))),
        ];
        let best =
            evidence.into_iter().rev().max_by_key(|&(count, _)| count).filter(|&(count, _)| count > stacks);
        ensure!(
            best.is_some() || count(&perf_script::is_frame) <= stacks,
            "it seems to be from perf script, without the fields that start a sample\nRun that without -F, or with comm, tid and time."
        );
        Ok(best.map_or_else(
            || {
                let has_two =
                    |line: &str| folded::split(line).is_some_and(|(rest, _)| folded::split(rest).is_some());
                let counted = count(&|line| folded::split(line).is_some());
                Self::Folded { has_two_counts: counted > 1 && count(&has_two) == counted }
            },
            |(_, syntax)| syntax,
        ))
    }
}

/// For a comment, or a line that a tool prints around its stacks: the unit that it tells of, if any.
pub fn banner(line: &str) -> Option<Unit> {
    const STARTS: [&str; 16] = [
        "# ",
        "WARNING: ",
        "Tracing ",
        "Start tracing ",
        "Sampling at ",
        "Sampling every ",
        "Attaching ",
        "Attached ",
        "Please wait ",
        "Time's up",
        "Exiting...",
        "Detaching...",
        "Hit Ctrl-C",
        "dtrace: ",
        "CPU     ID ",
        "[ perf ",
    ];
    let line = line.trim_start_matches("^C");
    let is_chatter = matches!(line, "" | "#") || STARTS.iter().any(|start| line.starts_with(start));
    // A process may have any name.
    let is_data = || {
        !line.starts_with('#')
            && (line.contains(';') && folded::split(line).is_some() || perf_script::is_event(line))
    };
    (is_chatter && !is_data()).then(|| match line {
        _ if line.starts_with("Sampling at ") => Unit::Samples,
        _ if line.starts_with("Tracing off-CPU time (us)") => Unit::Microseconds,
        _ => Unit::Unknown,
    })
}
