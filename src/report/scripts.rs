//! What a recording found of script frames.

use super::line::{Figures, Kind, Line, Tone};
use crate::capture::{Backend, steps_to_bpf};
use crate::machine::rights;
use crate::profile::Unit;
use crate::runtime::{Activity, Gap, Language, LanguageId};
use crate::sink::GraphRecording;
use crate::stacks::Level;
use crate::text::percent;
use crate::units::Weight;

pub fn lines(recording: &GraphRecording) -> impl Iterator<Item = Line> {
    LanguageId::all().flat_map(|language| of_language(recording, language)).chain(unread(recording))
}

pub fn advice(recording: &GraphRecording) -> impl Iterator<Item = (f64, Line)> {
    /// The time is still that of the right caller.
    const INLINING_MATTERS: f64 = 0.01;
    let quality = &recording.measurement.quality;
    LanguageId::all().filter_map(|id| {
        let share = quality
            .scripts
            .get(&(id, Ok(Some(Activity::CompiledWithInlining))))?
            .share_of(quality.measured());
        let (name, remedy) = (id.language().name, id.language().for_inlined_leaves?);
        let advice = format!(
            "in {} of stacks, the leaf may be inlined in the {name} method that is shown; {remedy}",
            percent(share)
        );
        Some((share * INLINING_MATTERS, Line::hint(Kind::InlinedLeaves(id), advice)))
    })
}

/// Says which runtimes run, whose frames we do not read.
fn unread(recording: &GraphRecording) -> Vec<Line> {
    const LEAST_SHARE: f64 = 0.001;
    // A version of a language that we do read has a line of its own.
    let is_told = |name| {
        let mut outcomes = recording.measurement.quality.scripts.keys();
        outcomes.any(|(id, outcome)| id.language().name == name && *outcome == Err(Gap::UnknownVersion))
    };
    let mut lines = Vec::new();
    for &(unread, weight) in &recording.named.unread {
        let share = weight.share_of(recording.measurement.quality.measured()).min(1.0);
        let is_wanted =
            unread.runtime().is_none_or(|name| !is_told(name) && recording.level != Level::Native);
        if is_wanted && share >= LEAST_SHARE {
            let what = unread.describe();
            let text = format!("{} of stacks {what}", percent(share));
            lines.push(Line::warning(Kind::Other(what), Figures::Shares, text));
        }
    }
    lines
}

fn of_language(recording: &GraphRecording, language: LanguageId) -> Vec<Line> {
    let Language { name, known_versions, .. } = language.language();
    let all = recording
        .measurement
        .quality
        .scripts
        .iter()
        .filter(|&(&(found, _), &weight)| found == language && weight > Weight::ZERO);
    let share = |weight: Weight| percent(weight.share_of(recording.measurement.quality.measured()));
    let found: Vec<_> =
        all.clone().filter_map(|(&(_, outcome), &weight)| Some((outcome.ok()?, weight))).collect();
    let total: Weight = found.iter().map(|&(_, weight)| weight).sum();
    let split =
        found.iter().filter(|_| recording.metric.unit == Unit::Samples).filter_map(|&(activity, weight)| {
            let what = match activity? {
                Activity::Interpreted => "interpreted",
                Activity::Compiled => "compiled",
                Activity::CompiledWithInlining => "compiled with inlining",
                Activity::GarbageCollector => "GC",
                Activity::Compiler => "compiling",
                Activity::Native => "C",
            };
            Some(format!("{} {what}", percent(weight.share_of(total))))
        });
    let split = Some(Vec::from_iter(split).join(", "))
        .filter(|split| !split.is_empty())
        .map(|split| format!(": {split}"));
    let first = (total > Weight::ZERO).then(|| {
        let text = format!("{} of stacks have {name} frames{}", share(total), split.unwrap_or_default());
        Line::new(Tone::Fact, Kind::ScriptFrames(language), Figures::Shares, text)
    });
    // A thread that waits is missing only from a graph of waits.
    let is_of_waits = recording.metric.unit == Unit::Microseconds;
    let gaps = all.filter(|((_, outcome), _)| *outcome != Err(Gap::Parked) || is_of_waits).filter_map(|(&(_, outcome), &weight)| {
        let gap = outcome.err()?;
        let why = match gap {
            Gap::UnknownVersion => *known_versions,
            Gap::NotCopied if recording.measurement.capture.backend != Backend::Bpf => &format!(
                "script frames need assisted capture; {}",
                steps_to_bpf(recording.measurement.capture.allows_bpf)
            ),
            Gap::NotCopied => "the interpreter had only just been loaded",
            Gap::Unreadable if recording.is_short_of_files => "too many files were open to read the process",
            Gap::Unreadable => match rights::to_gain("CAP_SYS_PTRACE") {
                Some(remedy) => &format!("the process had ended, or its memory may not be read; {remedy}"),
                None => "the process had ended before it could be read",
            },
            Gap::Inconsistent => "the interpreter was between two states, or the stack was too deep",
            Gap::Parked => {
                "its M:N threads wait on no native thread, so their waits are not recorded; profile dump shows them"
            }
            Gap::Freed => "a function was freed, or its process ended, before its name was read",
        };
        let some = if gap == Gap::Freed { "some of " } else { "" };
        let text = format!(
            "{} ({}) lack {some}their {name} frames: {why}",
            recording.metric.amount(weight),
            share(weight)
        );
        Some(Line::warning(Kind::MissingScriptFrames(language, gap), Figures::Shares, text))
    });
    first.into_iter().chain(gaps).collect()
}
