//! The values of flags.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use inferno::flamegraph::color::{BackgroundColor, Palette};
use regex::Regex;

use crate::analysis::io::IoKind;
use crate::capture::Reason;
use crate::capture::plain::MAX_STACK_SIZE;
use crate::format::{Format, NarrowestBox};
use crate::periods::trigger::Trigger;
use crate::probe::spec::Watch;
use crate::profile::MemoryLimit;
use crate::stacks::Level;
use crate::units::{Bytes, Hertz, Pid};
use crate::unwind::CallGraph;

type Parsed<T> = Result<T, String>;

/// Each choice is a name, its value and its help.
fn one_of<T: Copy + Send + Sync>(choices: &'static [(&str, T, &str)]) -> impl TypedValueParser<Value = T> {
    let describe = |&(name, _, help): &(&'static str, T, &'static str)| PossibleValue::new(name).help(help);
    PossibleValuesParser::new(choices.iter().map(describe)).try_map(|name| {
        choices.iter().find(|choice| choice.0 == name).map(|choice| choice.1).ok_or("no such choice")
    })
}

pub fn format() -> impl TypedValueParser<Value = Format> {
    one_of(&[
        ("svg", Format::Svg, "An interactive flame graph"),
        ("folded", Format::Folded, "A line for each stack, for other tools"),
        ("pprof", Format::Pprof, "For go tool pprof, Pyroscope and Parca"),
        ("speedscope", Format::Speedscope, "For speedscope"),
        ("text", Format::Text, "The heaviest functions and paths"),
        ("html", Format::Html, "A report with a timeline, which render reads back"),
        ("firefox", Format::Firefox, "For the Firefox Profiler"),
    ])
}

pub fn call_graph() -> impl TypedValueParser<Value = CallGraph> {
    one_of(&[
        ("auto", CallGraph::Auto, "Unwind tables, and frame pointers for code that has none"),
        ("dwarf", CallGraph::Dwarf, "Unwind tables only"),
        ("fp", CallGraph::Fp, "Frame pointers only"),
    ])
}

pub fn level() -> impl TypedValueParser<Value = Level> {
    one_of(&[
        ("both", Level::Both, "A script's functions among the native ones"),
        ("native", Level::Native, "An interpreter's own functions, and not the script's"),
        ("script", Level::Script, "Only the functions of scripts and of generated code"),
    ])
}

pub fn reason() -> impl TypedValueParser<Value = Reason> {
    one_of(&[
        ("sleep", Reason::Sleep, "Waiting for an event, a lock or a timer"),
        ("disk", Reason::Disk, "Uninterruptible, mostly for storage"),
        ("runnable", Reason::Runnable, "Preempted, and waiting for a CPU"),
    ])
}

pub fn io_kind() -> impl TypedValueParser<Value = IoKind> {
    one_of(&[
        ("file", IoKind::File, "Regular files and block devices"),
        ("socket", IoKind::Socket, "Sockets"),
        ("all", IoKind::All, "Also pipes, terminals and other devices"),
    ])
}

pub fn pid(text: &str) -> Parsed<Pid> {
    let number = text.trim().parse::<i32>().ok().filter(|&number| number > 0);
    number.map(|number| Pid(number as u32)).ok_or("give a process id, such as 1234, or use --name".into())
}

pub fn rate(text: &str) -> Parsed<Hertz> {
    text.parse()
        .ok()
        .filter(|&rate| rate > 0)
        .map(Hertz::new)
        .ok_or("give a whole number of samples a second, such as 999".into())
}

pub fn recording_time(text: &str) -> Parsed<Duration> {
    duration(text, "s")
        .filter(|time| !time.is_zero())
        .ok_or("give a time above zero, such as 5, 2.5, 500ms or 2m".into())
}

pub fn period(text: &str) -> Parsed<Duration> {
    duration(text, "s")
        .filter(|time| *time >= Duration::from_millis(100))
        .ok_or("give a time of at least 100ms, such as 10s or 1m".into())
}

pub fn time_in_recording(text: &str) -> Parsed<Duration> {
    duration(text, "s").ok_or("give a time from the start of the recording, such as 2.1s or 250ms".into())
}

pub fn trigger(text: &str) -> Parsed<Trigger> {
    const FORMS: &str =
        "give cpu>80%, rss>2G, SPAN>200ms or SIGUSR1, in quotes so that the shell leaves > alone";
    let Some((subject, limit)) = text.rsplit_once('>').map(|(subject, limit)| (subject.trim(), limit.trim()))
    else {
        return match text.trim().to_ascii_uppercase().trim_start_matches("SIG") {
            "USR1" => Ok(Trigger::Signal),
            _ => Err(FORMS.into()),
        };
    };
    match &*subject.to_ascii_lowercase() {
        "cpu" => percent(limit).map(|percent| Trigger::Cpu(percent / 100.0)),
        "rss" => {
            let (number, unit) = split_unit(limit);
            let bytes = number.parse::<f64>().ok().zip(size(&format!("1{unit}")));
            bytes
                .map(|(number, unit)| Trigger::Resident(Bytes((number * unit.0 as f64) as u64)))
                .ok_or("give a size, such as rss>2G or rss>500M".into())
        }
        _ => Ok(Trigger::Span(Watch::parse_span(subject)?, span_length(limit)?)),
    }
}

pub fn pattern(text: &str) -> Parsed<Regex> {
    Regex::new(text)
        .map_err(|error| format!("{error}\nPut a backslash before a character that is meant literally."))
}

pub fn percent(text: &str) -> Parsed<f64> {
    let number =
        text.trim_end_matches('%').parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0);
    number.ok_or("give a percentage, such as 5 or 0.5".into())
}

pub fn factor(text: &str) -> Parsed<f64> {
    text.parse()
        .ok()
        .filter(|number| (1e-12..=1e12).contains(number))
        .ok_or("give a number above zero".into())
}

pub fn narrowest_box(text: &str) -> Parsed<NarrowestBox> {
    let unit = if text.ends_with('%') { NarrowestBox::Percent } else { NarrowestBox::Pixels };
    percent(text).map(unit).map_err(|_| "give pixels, such as 0.1, or a share, such as 0.5%".into())
}

pub fn palette(text: &str) -> Parsed<Palette> {
    // flamegraph.pl's chain is for sleepers and their wakers.
    let name = if text == "chain" { "wakeup" } else { text };
    name.parse().map_err(|_| format!("give one of {}", Palette::VARIANTS.join(", ")))
}

pub fn background(text: &str) -> Parsed<BackgroundColor> {
    text.parse().map_err(|_| "give yellow, blue, green, grey or #rrggbb".into())
}

pub fn span_length(text: &str) -> Parsed<Duration> {
    duration(text, if text == "0" { "s" } else { "" })
        .ok_or("give a time with its unit, such as 50ms or 200us".into())
}

pub fn wait_length(text: &str) -> Parsed<Duration> {
    duration(text, "us").ok_or("give microseconds, or a time with its unit, such as 100 or 5ms".into())
}

fn split_unit(text: &str) -> (&str, &str) {
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    (number, unit.trim())
}

fn duration(text: &str, default_unit: &str) -> Option<Duration> {
    let (number, unit) = split_unit(text);
    let nanos = match if unit.is_empty() { default_unit } else { unit } {
        "ns" => 1.0,
        "us" | "µs" => 1e3,
        "ms" => 1e6,
        "s" => 1e9,
        "m" | "min" => 60e9,
        "h" => 3600e9,
        _ => return None,
    };
    let nanos = (number.parse::<f64>().ok()? * nanos).round();
    (nanos < i64::MAX as f64).then(|| Duration::from_nanos(nanos as u64))
}

fn size(text: &str) -> Option<Bytes> {
    let (number, unit) = split_unit(text);
    let scale = match unit.to_ascii_lowercase().as_str() {
        "" | "b" => 1,
        "k" | "kb" | "kib" => 1 << 10,
        "m" | "mb" | "mib" => 1 << 20,
        "g" | "gb" | "gib" => 1 << 30,
        _ => return None,
    };
    number.parse::<u64>().ok()?.checked_mul(scale).map(Bytes)
}

pub fn memory_limit(text: &str) -> Parsed<MemoryLimit> {
    // A tree numbers its boxes with 32 bits.
    let size = size(text).filter(|size| (Bytes::mib(16)..=Bytes::mib(64 << 10)).contains(size));
    size.map(MemoryLimit::of).ok_or("give a size from 16m to 64g".into())
}

pub fn stack_size(text: &str) -> Parsed<Bytes> {
    let size = size(text).filter(|size| (Bytes(8)..=Bytes::kib(64)).contains(size));
    size.map(|size| size.min(MAX_STACK_SIZE)).ok_or(
        "give a size from 8 to 64k, the most that the kernel copies; assisted capture goes deeper".into(),
    )
}

pub fn directory(text: &str) -> Parsed<PathBuf> {
    std::fs::canonicalize(text).ok().filter(|path| path.is_dir()).ok_or("give a directory that exists".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_time_is_in_seconds() {
        let millis = |text| recording_time(text).ok().map(|time| time.as_millis());
        assert_eq!(
            ["5", "2.5", "500ms", "2m", "1h"].map(millis),
            [5000, 2500, 500, 120_000, 3_600_000].map(Some)
        );
        assert_eq!(["0", "-1", "", "5x", "nan", "1e9", "99999999999999999999"].map(millis), [None; 7]);
    }
}
