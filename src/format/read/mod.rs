//! Reading stacks from files, in whichever format they turn out to be.

mod backtraces;
mod bpftrace;
mod collapser;
pub mod comparable;
mod folded;
mod foreign;
mod go_text;
mod input;
mod json;
mod kernel_stack;
mod memleak;
mod perf_script;
mod sink;
mod syntax;
mod weights;

use std::io::Read;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, bail, ensure};

use self::input::{Input, Lines};
pub use self::sink::{Amount, MAX_DEPTH, Sink};
pub(super) use self::sink::{NO_TIME, unnamed};
use self::syntax::Syntax;
pub(super) use self::weights::Weights;
use super::{html, pprof};
use crate::profile::MemoryLimit;
use crate::text::{grouped, printable, shortened};

#[derive(Clone, Debug, Default)]
pub struct ReadOptions {
    /// Which perf event, sample type, bpftrace map or speedscope profile, in a file that has several.
    pub weight: Option<String>,
    /// This tells whether a folded line has a second count, if the user has said.
    pub has_two_counts: Option<bool>,
    pub keeps_order: bool,
    pub memory: MemoryLimit,
    /// Only this part of a report is read.
    pub range: Option<Range<Duration>>,
}

/// A file with nothing in it, as `--every` writes for an idle period.
#[derive(Debug)]
pub struct Empty;

impl std::fmt::Display for Empty {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("it is empty\nCheck the command that wrote it.")
    }
}

impl std::error::Error for Empty {}

/// One of the text formats. Its lines come trimmed at the end, and none is blank.
trait LineParser {
    /// Returns whether the line made sense.
    fn line(&mut self, line: &str, sink: &mut Sink) -> Result<bool>;

    fn finish(&mut self, sink: &mut Sink) -> Result<()>;
}

pub fn read(bytes: impl Read, options: &ReadOptions) -> Result<Sink> {
    let mut sink = Sink::new(options.keeps_order, options.memory);
    match Input::open(bytes)? {
        Input::Report(page) => html::read(&page, options.range.as_ref(), &mut sink)?,
        _ if options.range.is_some() => bail!(NO_TIME),
        Input::Pprof(bytes) => pprof::read(&bytes, options.weight.as_deref(), &mut sink)?,
        Input::Json(text) => json::read(&text, options, &mut sink)?,
        Input::Text(start, lines) => read_text(&start, lines, options, &mut sink)?,
    }
    Ok(sink)
}

fn read_text(start: &str, mut lines: Lines<'_>, options: &ReadOptions, sink: &mut Sink) -> Result<()> {
    let wanted = options.weight.clone();
    let mut reader: Box<dyn LineParser> = match Syntax::of(start, options.has_two_counts.is_some())? {
        Syntax::Folded { has_two_counts } => {
            Box::new(folded::Folded::new(options.has_two_counts.unwrap_or(has_two_counts)))
        }
        Syntax::PerfScript => Box::new(perf_script::PerfScript::new(wanted)),
        Syntax::Bpftrace => Box::new(bpftrace::Bpftrace::new(wanted)),
        Syntax::Backtraces { tool, is_indented } => Box::new(backtraces::Backtraces::new(tool, is_indented)),
        Syntax::Memleak => Box::new(memleak::Memleak::default()),
        Syntax::Go(kind) => Box::new(go_text::GoText::new(kind, wanted.as_deref(), sink)?),
    };
    let (mut understood, mut unreadable, mut first_unreadable) = (0u64, 0u64, None);
    while let Some((number, line)) = lines.next()? {
        if let Some(unit) = syntax::banner(&line) {
            sink.unit = sink.unit.shared_with(&unit).unwrap_or(unit);
        } else if reader.line(&line, sink).map_err(|error| error.context(format!("line {number}")))? {
            understood += 1;
        } else {
            unreadable += 1;
            first_unreadable
                .get_or_insert_with(|| format!("line {number}: {}", shortened(&printable(line.trim()), 80)));
        }
    }
    reader.finish(sink)?;
    let Some(first) = first_unreadable else {
        ensure!(
            sink.has_stacks(),
            "it has no stacks\nCheck that the tool which wrote it recorded something."
        );
        return Ok(());
    };
    // Any long text has some lines that end in a number.
    if !sink.has_frames() || unreadable > understood && !sink.has_callers() {
        bail!("it has no stacks that can be read; see {first}\n{}", syntax::KNOWN);
    }
    sink.note(match unreadable {
        1 => format!("skipped 1 line that cannot be read: {first}"),
        count => format!("skipped {} lines that cannot be read; the first is {first}", grouped(count)),
    });
    Ok(())
}
