//! speedscope's JSON, as one sampled profile.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::json;

use super::Style;
use super::json::Lazy;
use crate::profile::{Frame, Profile, SourceLine, Unit};

/// Our version follows this.
pub const EXPORTER: &str = "profile ";

#[derive(Serialize)]
struct File<'a, Frames, Samples> {
    #[serde(rename = "$schema")]
    schema: &'a str,
    exporter: &'a str,
    name: &'a str,
    shared: Shared<Frames>,
    profiles: [Sampled<'a, Samples>; 1],
}

#[derive(Serialize)]
struct Shared<Frames> {
    frames: Frames,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "sampled", rename_all = "camelCase")]
struct Sampled<'a, Samples> {
    name: String,
    unit: &'a str,
    start_value: u64,
    end_value: u64,
    /// Root first.
    samples: Samples,
    weights: Vec<u64>,
}

pub fn write(profile: &Profile, style: &Style, out: &mut impl Write) -> io::Result<()> {
    // speedscope splits a function whose frames differ in their lines.
    let stacks = profile
        .stacks
        .map(|frame| Frame { source: frame.source.clone().filter(|_| style.lines), ..frame.function() });
    let describe = |frame: &Frame| {
        let name = frame.label(style.lines) + frame.kind().suffix();
        match frame.source.as_deref() {
            Some(SourceLine { file, line }) => json!({ "name": name, "file": &**file, "line": line }),
            None => json!({ "name": name }),
        }
    };
    let sample = |&leaf| {
        let mut path: Vec<_> =
            stacks.ancestry(leaf).map(|node| stacks.frame_id(node).index() as u32).collect();
        path.reverse();
        path
    };
    let leaves = stacks.leaves_in_order(|frame| frame.name.clone());
    let sampled = Sampled {
        name: format!("{} ({})", profile.subtitle, profile.unit.name()).trim().into(),
        unit: match profile.unit {
            Unit::Nanoseconds | Unit::Microseconds | Unit::Bytes => profile.unit.name(),
            _ => "none",
        },
        start_value: 0,
        end_value: stacks.total().0,
        samples: Lazy(leaves.iter().map(sample)),
        weights: leaves.iter().map(|&leaf| stacks.own(leaf).weight.0).collect(),
    };
    let file = File {
        schema: "https://www.speedscope.app/file-format-schema.json",
        exporter: &format!("{EXPORTER}{}", env!("CARGO_PKG_VERSION")),
        name: &profile.title,
        shared: Shared { frames: Lazy(stacks.frames().iter().map(describe)) },
        profiles: [sampled],
    };
    serde_json::to_writer(&mut *out, &file)?;
    writeln!(out)
}
