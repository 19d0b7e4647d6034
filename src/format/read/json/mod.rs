//! The profiles that are JSON.

mod firefox;
mod speedscope;
mod v8;

use anyhow::{Context, Result, anyhow, bail};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::syntax::KNOWN;
use super::{ReadOptions, Sink};
use crate::profile::Frame;
use crate::text::{printable, shortened};
use crate::units::Bytes;

/// No line of stacks starts with an object's first key or with a list of objects, and none is JSON as far as it goes.
pub fn is_json(start: &str) -> bool {
    let mut marks = start.chars().filter(|c| !c.is_whitespace());
    match [marks.next(), marks.next(), marks.next()] {
        [Some('{'), Some('"'), _] | [Some('['), Some('{'), Some('"')] => true,
        [Some('{' | '['), ..] => {
            serde_json::from_str::<IgnoredAny>(start).err().is_none_or(|error| error.is_eof())
        }
        _ => false,
    }
}

/// The outermost keys, which tell the formats apart together with the keys within them.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Keys<'a> {
    #[serde(borrow)]
    profiles: Option<&'a RawValue>,
    shared: Option<&'a RawValue>,
    threads: Option<&'a RawValue>,
    meta: Option<&'a RawValue>,
    nodes: Option<&'a RawValue>,
    snapshot: Option<&'a RawValue>,
    head: Option<&'a RawValue>,
    trace_events: Option<&'a RawValue>,
    recording: Option<&'a RawValue>,
    frames: Option<&'a RawValue>,
}

pub fn read(text: &str, options: &ReadOptions, sink: &mut Sink) -> Result<()> {
    const BY_SPEEDSCOPE: &str = "Open it in speedscope, and export it from there.";
    const BY_JFRCONV: &str =
        "Convert the recording with async-profiler's jfrconv: jfrconv -o collapsed FILE.jfr out.collapsed";
    let unknown = || anyhow!("it is JSON, and not a profile that we know\n{KNOWN}");
    let has_key = |text: &str, key: &str| text.contains(&format!("\"{key}\""));
    if text.trim_start().starts_with('[') {
        if has_key(text, "ph") && has_key(text, "ts") {
            bail!("it is a trace in Chrome's format\n{BY_SPEEDSCOPE}");
        }
        return Err(unknown());
    }
    // A log has one value on each line, and is no damaged profile.
    let keys = Keys::deserialize(&mut serde_json::Deserializer::from_str(text))
        .map_err(|error| damaged("JSON", &error))?;
    let has = |value: Option<&RawValue>, key: &str| value.is_some_and(|value| has_key(value.get(), key));
    let (what, remedy) = match keys {
        Keys { profiles: Some(_), shared, .. } if has(shared, "frames") => {
            return speedscope::read(text, options.weight.as_deref(), sink);
        }
        Keys { threads: Some(_), meta: Some(_), .. } if has_key(text, "stackTable") => {
            return firefox::read(text, sink);
        }
        Keys { nodes, .. } if has(nodes, "callFrame") => return v8::read(text, sink),
        Keys { snapshot, .. } if has(snapshot, "node_fields") => {
            ("a heap snapshot of V8, which has objects and no stacks", "Open it in Chrome's DevTools.")
        }
        Keys { head, .. } if has(head, "selfSize") => ("a heap profile of V8", BY_SPEEDSCOPE),
        Keys { head, .. } if has(head, "functionName") => {
            ("a CPU profile in V8's oldest format", BY_SPEEDSCOPE)
        }
        Keys { trace_events: Some(_), .. } => ("a trace in Chrome's format", BY_SPEEDSCOPE),
        Keys { recording, .. }
            if has(recording, "sampleStackTraces") || has(recording, "instrumentTypes") =>
        {
            ("a timeline recording of Safari", BY_SPEEDSCOPE)
        }
        Keys { recording, .. } if has(recording, "events") => ("the JSON of jfr print", BY_JFRCONV),
        Keys { frames, .. } if has(frames, "total_samples") => {
            ("the JSON of Ruby's stackprof", BY_SPEEDSCOPE)
        }
        _ => return Err(unknown()),
    };
    bail!("it is {what}\n{remedy}")
}

fn damaged(what: &str, error: &serde_json::Error) -> anyhow::Error {
    let cause = shortened(&printable(error.to_string()), 160);
    anyhow!("it is {what} that is damaged or cut short: {cause}\nCopy or record it again.")
}

fn parse<'a, T: Deserialize<'a>>(text: &'a str, what: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|error| damaged(what, &error))
}

/// Counts what parsing will take against the limit, before it is taken.
fn reserve(text: &str, value_bytes: usize, object_bytes: usize, sink: &mut Sink) -> Result<()> {
    let count = |mark| memchr::memchr_iter(mark, text.as_bytes()).count();
    let needed = text.len() + value_bytes * count(b',') + 48 * count(b'[') + object_bytes * count(b'{');
    // All this is dropped before the stacks are drawn, so only a part of it counts against them.
    sink.hold(Bytes(needed as u64 / 2))
}

/// Looks up an index that the file gives.
fn entry<T>(table: &[T], index: u32) -> Result<&T> {
    table.get(index as usize).context("it is damaged: an index is beyond its table\nCopy or record it again.")
}

/// The frame of a process or a thread.
fn task(name: &str) -> Frame {
    Frame::new(printable(name), crate::profile::FrameKind::Task)
}
