//! speedscope's JSON: ours, py-spy's, rbspy's and dotnet-trace's among others.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::{entry, parse, reserve, task};
use crate::format::read::sink::check_depth;
use crate::format::read::{Amount, Sink};
use crate::format::speedscope::EXPORTER;
use crate::profile::{Frame, FrameId, FrameKind, NodeId, SourceLine, Unit};
use crate::text::printable;

const DAMAGED: &str =
    "it is a speedscope file whose weights or events do not fit its stacks\nWrite it again.";

#[derive(Deserialize)]
struct File {
    exporter: Option<String>,
    name: Option<String>,
    shared: Shared,
    profiles: Vec<Profile>,
}

#[derive(Deserialize)]
struct Shared {
    frames: Vec<Function>,
}

#[derive(Deserialize)]
struct Function {
    name: String,
    file: Option<String>,
    line: Option<i64>,
}

/// It has either samples with their weights, or events.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Profile {
    #[serde(default)]
    name: String,
    unit: String,
    /// Each is root first.
    #[serde(default)]
    samples: Vec<Box<[u32]>>,
    #[serde(default)]
    weights: Vec<serde_json::Number>,
    #[serde(default)]
    events: Vec<Event>,
    end_value: Option<f64>,
}

#[derive(Deserialize)]
struct Event {
    #[serde(rename = "type")]
    change: Change,
    at: f64,
    frame: u32,
}

#[derive(Deserialize)]
enum Change {
    #[serde(rename = "O")]
    Open,
    #[serde(rename = "C")]
    Close,
}

impl Function {
    fn frame(&self) -> Frame {
        let frame = Frame::from_text(&printable(&self.name));
        let line = self.line.and_then(|line| u32::try_from(line).ok()).filter(|&line| line > 0);
        // A name that has its line already must not get it twice.
        let line =
            line.filter(|line| frame.kind() == FrameKind::Jit || !frame.name.ends_with(&format!(":{line})")));
        let source = self
            .file
            .as_ref()
            .zip(line)
            .map(|(file, line)| SourceLine { file: printable(file).into(), line });
        Frame { source: source.map(Into::into), ..frame }
    }
}

impl Profile {
    /// Gives the unit that it is read in, and how many of those make one of its own.
    fn unit(&self) -> (Unit, f64) {
        match self.unit.as_str() {
            "seconds" => (Unit::Microseconds, 1e6),
            "milliseconds" => (Unit::Microseconds, 1e3),
            "none" => (Unit::Unknown, 1.0),
            other => (Unit::named(&printable(other)), 1.0),
        }
    }

    fn add(&self, frames: &[FrameId], root: NodeId, sink: &mut Sink) -> Result<()> {
        let (_, scale) = self.unit();
        // Converting a time leaves a fraction that the file never had.
        let amount = |value: f64| {
            let value = Some(value * scale).filter(|value| *value >= 0.0).context(DAMAGED)?;
            anyhow::Ok(Amount::of(if scale > 1.0 { (value * 1e3).round() / 1e3 } else { value }))
        };
        ensure!(self.samples.len() == self.weights.len(), DAMAGED);
        for (sample, weight) in self.samples.iter().zip(&self.weights) {
            check_depth(sample.len())?;
            let stack =
                sample.iter().try_fold(root, |caller, &index| sink.callee(caller, *entry(frames, index)?))?;
            let weight = match weight.as_u64().filter(|_| scale == 1.0) {
                Some(whole) => crate::units::Weight(whole).into(),
                None => amount(weight.as_f64().context(DAMAGED)?)?,
            };
            sink.add_at(stack, weight, false)?;
        }
        let (mut open, mut since) = (Vec::<(u32, NodeId)>::new(), 0.0);
        for &Event { ref change, at, frame } in &self.events {
            let stack = open.last().map(|&(_, stack)| stack);
            if let Some(stack) = stack.filter(|_| at != since) {
                sink.add_at(stack, amount(at - since)?, false)?;
            }
            since = at;
            match change {
                Change::Open => {
                    open.push((frame, sink.callee(stack.unwrap_or(root), *entry(frames, frame)?)?))
                }
                Change::Close => ensure!(open.pop().is_some_and(|(opened, _)| opened == frame), DAMAGED),
            }
            check_depth(open.len())?;
        }
        // A call that is never closed lasts to the end.
        if let Some((&(_, stack), end)) = open.last().zip(self.end_value.filter(|&end| end > since)) {
            sink.add_at(stack, amount(end - since)?, false)?;
        }
        Ok(())
    }
}

/// `wanted` is the name or the unit of the profiles to read.
pub fn read(text: &str, wanted: Option<&str>, sink: &mut Sink) -> Result<()> {
    reserve(text, 6, 64, sink)?;
    let file: File = parse(text, "a speedscope file")?;
    let all =
        Vec::from_iter(file.profiles.iter().filter(|one| !one.samples.is_empty() || !one.events.is_empty()));
    let Some(first) = all.first() else { return Ok(()) };
    let (chosen, others): (Vec<&Profile>, Vec<_>) = all.iter().partition(|profile| match wanted {
        Some(wanted) => profile.name == wanted || profile.unit == wanted,
        None => profile.unit() == first.unit(),
    });
    let mut units = Vec::from_iter(others.iter().map(|profile| printable(&profile.unit)));
    units.sort();
    units.dedup();
    let units = crate::text::shortened(&units.join(", "), 200);
    let first = chosen.first().with_context(|| {
        format!(
            "it has no profile {}\nChoose with --weight among: {units}",
            printable(wanted.unwrap_or_default())
        )
    })?;
    if wanted.is_none() && !others.is_empty() {
        sink.note(format!("showing only {}; --weight chooses another unit: {units}", printable(&first.unit)));
    }
    sink.unit = first.unit().0;
    let frames = Vec::from_iter(file.shared.frames.iter().map(|function| sink.intern(&function.frame())));
    for profile in chosen.iter().filter(|profile| profile.unit().0 == first.unit().0) {
        let thread = (chosen.len() > 1).then(|| sink.intern(&task(&profile.name)));
        let root = thread.map_or(Ok(NodeId::ROOT), |thread| sink.callee(NodeId::ROOT, thread))?;
        profile.add(&frames, root, sink)?;
    }
    if file.exporter.is_some_and(|exporter| exporter.starts_with(EXPORTER)) {
        describe_our_own(file.name, &first.name, sink);
    }
    Ok(())
}

/// We name a profile `SUBTITLE (UNIT)`, since the format knows only a few units.
fn describe_our_own(title: Option<String>, name: &str, sink: &mut Sink) {
    sink.title = title.map(printable);
    let Some((subtitle, unit)) = name.strip_suffix(')').and_then(|name| name.rsplit_once('(')) else {
        return;
    };
    sink.description = Some(printable(subtitle.trim_end())).filter(|subtitle| !subtitle.is_empty());
    // Folded text has no unit, and is written as samples.
    if sink.unit == Unit::Unknown && (unit != Unit::Unknown.name() || sink.description.is_some()) {
        sink.unit = Unit::named(&printable(unit));
    }
}
