//! The text of `perf script`. Each sample is checked and put in one plain form, and inferno folds it.

use std::collections::BTreeSet;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Result, ensure};
use inferno::collapse::perf::{Folder, Options};
use regex::Regex;

use super::collapser::{Collapser, PADDING, SPACE, disguised};
use super::sink::check_depth;
use super::{LineParser, Sink};
use crate::profile::Unit;
use crate::text::printable;
use crate::units::Weight;

/// A name may hold spaces and numbers, so what follows it has to tell where it ends.
static EVENT_LINES: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    const TASK: &str = r"^ *(?<name>\S.*?) +-?[0-9]+(?:/-?[0-9]+)? +(?:\[[0-9]+\] +)?(?:[KUHGgMESp]+ +)?";
    const EVENT: &str = r"(?:(?<period>[0-9]+) +)?(?<event>[^ ;]*[^ ;0-9.][^ ;]*):(?: +(?<rest>.*))?$";
    [
        format!(r"{TASK}[0-9]+\.[0-9]+: +{EVENT}"),
        format!(r"{TASK}[0-9]+\.[0-9]+:(?: +(?<period>[0-9]+))?$"),
        format!("{TASK}{EVENT}"),
    ]
    .iter()
    .flat_map(|pattern| Regex::new(pattern))
    .collect()
});

fn event_line(line: &str) -> Option<regex::Captures<'_>> {
    const MAX_LENGTH: usize = 1 << 14;
    let line =
        Some(line).filter(|line| line.len() < MAX_LENGTH && !line.starts_with('\t') && line.contains(':'))?;
    EVENT_LINES.iter().find_map(|pattern| pattern.captures(line))
}

pub fn is_frame(line: &str) -> bool {
    line.ends_with(')')
        && frame_line(line).is_some_and(|(_, file)| line.starts_with('\t') || file.starts_with('/'))
}

pub fn is_event(line: &str) -> bool {
    event_line(line).is_some_and(|found| !found["name"].contains(';') || found.name("period").is_some())
}

/// `ADDRESS NAME+OFFSET (FILE)`, as its name and its file.
fn frame_line(line: &str) -> Option<(&str, &str)> {
    let line = line.trim_start();
    let (address, rest) = line.split_once(' ').unwrap_or((line, "[unknown]"));
    u64::from_str_radix(address, 16).ok()?;
    let rest = rest.trim_start();
    if let Some(file) = rest.strip_suffix(')').filter(|_| rest.starts_with("(/") || rest.starts_with("([")) {
        return Some(("[unknown]", &file[1..]));
    }
    let file_starts = [" (/", " ([", " (inlined)"].iter().filter_map(|start| rest.find(start)).min();
    let file_starts = file_starts.or_else(|| rest.rfind(" (")).filter(|_| rest.ends_with(')'));
    Some(file_starts.map_or((rest, "[unknown]"), |at| (&rest[..at], &rest[at + 2..rest.len() - 1])))
}

/// Without its modifiers, or the unit that counted it on a hybrid CPU.
fn plain_event(event: &str) -> &str {
    let event = event.strip_prefix("cpu_").and_then(|rest| rest.split('/').nth(1)).unwrap_or(event);
    let event = event.split('/').next().filter(|name| *name != "cpu").unwrap_or(event);
    match event.rsplit_once(':') {
        Some((name, modifiers)) if modifiers.chars().all(|c| "ukhIGHpPSDWeb".contains(c)) => name,
        _ => event,
    }
}

pub struct PerfScript {
    collapser: Collapser<Folder>,
    event: Option<String>,
    others: BTreeSet<String>,
    sample: Option<Sample>,
}

struct Sample {
    text: String,
    depth: usize,
    /// This is zero if it is of another event.
    weight: Weight,
}

impl PerfScript {
    pub fn new(event: Option<String>) -> Self {
        let mut options = Options::default();
        (options.annotate_kernel, options.annotate_jit, options.nthreads) = (true, true, 1);
        options.event_filter = Some("event".into());
        let event = event.map(|event| plain_event(&event).into());
        Self { collapser: Collapser::new(options.into()), event, others: BTreeSet::new(), sample: None }
    }

    fn start_sample(&mut self, found: &regex::Captures<'_>, sink: &mut Sink) {
        const MAX_OTHERS: usize = 10;
        let part = |name| found.name(name).map_or("", |part| part.as_str());
        let (event, period) = (plain_event(part("event")), part("period").parse::<u64>().ok());
        let is_wanted = self.event.get_or_insert_with(|| event.into()) == event;
        let is_a_clock = matches!(event, "cpu-clock" | "task-clock");
        let weight = match period {
            _ if !is_wanted => 0,
            Some(period) if !is_a_clock => period,
            _ => 1,
        };
        if !is_wanted && self.others.len() < MAX_OTHERS {
            self.others.insert(printable(event));
        } else if is_wanted && sink.unit == Unit::Unknown {
            sink.timing.period = period.filter(|_| is_a_clock).map(Duration::from_nanos);
            sink.unit = match period {
                _ if event.contains(':') => Unit::Events,
                Some(_) if !is_a_clock => Unit::Events,
                _ => Unit::Samples,
            };
            sink.quantity = (sink.unit == Unit::Events).then(|| printable(event));
            sink.description.clone_from(&sink.quantity);
        }
        *sink.samples.get_or_insert(0) += u64::from(is_wanted);
        let name = printable(part("name")).replace(';', ":").replace(' ', SPACE);
        let mut sample = Sample {
            text: format!("{PADDING}{name} 1 1.0: {weight} event:\n"),
            depth: 0,
            weight: Weight(weight),
        };
        // Without call graphs, the one frame is on this line.
        if let Some(frame) = frame_line(part("rest")).filter(|_| !event.contains(':')) {
            sample.push(frame);
        }
        self.sample = Some(sample);
    }

    fn end_sample(&mut self, sink: &mut Sink) -> Result<()> {
        let Some(mut sample) = self.sample.take().filter(|sample| sample.weight > Weight::ZERO) else {
            return Ok(());
        };
        if sample.depth == 0 {
            sample.push(("[no stack]", ""));
        }
        self.collapser.add(&sample.text, sample.weight, sink)
    }
}

impl Sample {
    fn push(&mut self, (name, file): (&str, &str)) {
        let mut name = disguised(name.trim());
        if name.is_empty() || name.starts_with('(') {
            name.insert_str(0, PADDING);
        }
        let file = printable(file.trim_end_matches(" (deleted)")).replace(' ', SPACE);
        if file == "inlined" {
            let end = name.rfind("+0x").unwrap_or(name.len());
            name.truncate(name.find('(').filter(|&start| start > 1).unwrap_or(end));
            name += "_[i]";
        }
        self.text.extend(["\t0 ", &name, " (", &file, ")\n"]);
        self.depth += 1;
    }
}

impl LineParser for PerfScript {
    fn line(&mut self, line: &str, sink: &mut Sink) -> Result<bool> {
        // These tell of processes and mappings, and not of samples.
        if line.contains(" PERF_RECORD_") {
            return self.end_sample(sink).map(|()| true);
        }
        if let Some(found) = event_line(line) {
            self.end_sample(sink)?;
            self.start_sample(&found, sink);
            return Ok(true);
        }
        // Without its indentation, a frame has to look like no damaged first line of a sample.
        let may_be_a_frame = line.starts_with(char::is_whitespace)
            || !line.contains(": ")
                && (line.ends_with(')') || line.contains("+0x") || line.split(' ').count() == 2);
        match (&mut self.sample, frame_line(line).filter(|_| may_be_a_frame)) {
            (Some(sample), Some(frame)) => {
                sample.push(frame);
                check_depth(sample.depth).map(|()| true)
            }
            // The frames after a damaged first line are not the last sample's.
            _ if !line.starts_with(char::is_whitespace) => self.end_sample(sink).map(|()| false),
            _ => Ok(false),
        }
    }

    fn finish(&mut self, sink: &mut Sink) -> Result<()> {
        self.end_sample(sink)?;
        self.collapser.flush(sink)?;
        if !self.others.is_empty() {
            let others = Vec::from_iter(std::mem::take(&mut self.others)).join(", ");
            let event = printable(self.event.take().unwrap_or_default());
            ensure!(sink.has_stacks(), "it has no event {event}\nChoose with --weight among: {others}");
            sink.note(format!("showing only {event}; --weight chooses another event: {others}"));
        }
        Ok(())
    }
}
