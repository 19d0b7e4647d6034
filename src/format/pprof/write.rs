//! A profile as gzipped pprof.

use std::io::{self, BufWriter, Write};
use std::time::{Duration, UNIX_EPOCH};

use flate2::write::GzEncoder;
use prost::Message;
use rustc_hash::FxHashMap;

use super::messages::{self, Function, Label, Line, Location, Mapping, Sample, ValueType};
use super::{GRAIN, JIT_MAPPING, KERNEL_MAPPING, TASK_MAPPING, TITLE, UNKNOWN_TYPE, WAITING};
use crate::profile::{Frame, FrameId, FrameKind, NodeId, Profile, Timing, Tree, Unit};
use crate::units::Weight;

/// What the numbers of a profile mean. Each type is a quantity and its unit.
pub struct Scheme<'a> {
    /// Each value of a sample is its weight times a scale.
    pub values: Vec<((&'a str, &'a str), u64)>,
    pub period_type: (&'a str, &'a str),
    pub period: u64,
}

impl<'a> Scheme<'a> {
    pub fn of(profile: &'a Profile) -> Self {
        let own = (value_type(profile), 1);
        let period = profile.timing.period.filter(|_| profile.unit == Unit::Samples);
        let time = period.map(|period| (("cpu", "nanoseconds"), nanos(period)));
        let (period_type, period) = time.unwrap_or(own);
        Self { values: [own].into_iter().chain(time).collect(), period_type, period }
    }
}

pub fn write(profile: &Profile, out: &mut impl Write) -> io::Result<()> {
    let title = (profile.title != Profile::UNTITLED).then(|| format!("{TITLE}{}", profile.title));
    let subtitle = Some(profile.subtitle.clone()).filter(|subtitle| !subtitle.is_empty());
    let grain = (!profile.grain.is_fine())
        .then(|| format!("{GRAIN}{} {}", profile.grain.total, profile.grain.typical));
    let (comments, stacks) =
        (Vec::from_iter([subtitle, title, grain].into_iter().flatten()), &profile.stacks);
    let mut packer = BufWriter::new(GzEncoder::new(out, flate2::Compression::default()));
    encode(stacks, stacks.leaves(), &Scheme::of(profile), profile.timing, &comments, &mut packer)?;
    packer.into_inner()?.finish().map(drop)
}

/// Writes the stacks that end at `leaves`, unpacked.
pub fn encode(
    stacks: &Tree<Frame>,
    leaves: impl Iterator<Item = NodeId>,
    scheme: &Scheme<'_>,
    timing: Timing,
    comments: &[String],
    out: &mut impl Write,
) -> io::Result<()> {
    let mut tables = Tables::new(stacks);
    let sample_types = scheme.values.iter().map(|&(kind, _)| tables.value_type(kind)).collect();
    // Messages that follow each other read as one, so the samples need not all be held.
    let mut append = |part: messages::Profile| out.write_all(&part.encode_to_vec());
    append(messages::Profile { sample_types, ..Default::default() })?;
    for leaf in leaves {
        let own = stacks.own(leaf);
        for (weight, is_waiting) in [(own.weight.saturating_sub(own.waiting), false), (own.waiting, true)] {
            if weight > Weight::ZERO {
                let values = scheme.values.iter().map(|&(_, scale)| weight.0.saturating_mul(scale));
                let sample = Sample {
                    locations: tables.locations(leaf),
                    values: values.map(|value| i64::try_from(value).unwrap_or(i64::MAX)).collect(),
                    labels: Vec::from_iter(
                        is_waiting
                            .then(|| Label { key: tables.text(WAITING.0), text: tables.text(WAITING.1) }),
                    ),
                };
                append(messages::Profile { samples: vec![sample], ..Default::default() })?;
            }
        }
    }
    let comments = Vec::from_iter(comments.iter().map(|comment| tables.text(comment)));
    let period_type = Some(tables.value_type(scheme.period_type));
    append(tables.message)?;
    // The names may be most of the memory, so they are not copied again.
    let mut texts = Vec::from_iter(tables.texts);
    texts.sort_unstable_by_key(|&(_, index)| index);
    for (text, _) in texts {
        append(messages::Profile { strings: vec![text], ..Default::default() })?;
    }
    append(messages::Profile {
        period_type,
        period: scheme.period,
        time_nanos: timing.start.and_then(|start| start.duration_since(UNIX_EPOCH).ok()).map_or(0, nanos),
        duration_nanos: timing.length.map_or(0, nanos),
        comments,
        ..Default::default()
    })
}

fn nanos(length: Duration) -> u64 {
    length.as_nanos() as u64
}

/// What is measured, and its unit.
fn value_type(profile: &Profile) -> (&str, &str) {
    let (kind, unit) = match &profile.unit {
        Unit::Unknown => (UNKNOWN_TYPE, "count"),
        Unit::Nanoseconds | Unit::Microseconds => ("time", profile.unit.name()),
        Unit::Bytes => ("space", "bytes"),
        Unit::Samples | Unit::Events => (profile.unit.name(), "count"),
        Unit::Other(name) => (UNKNOWN_TYPE, name.as_str()),
    };
    (profile.quantity.as_deref().unwrap_or(kind), unit)
}

/// Gives each text, function, place and file its number, once.
struct Tables<'a> {
    stacks: &'a Tree<Frame>,
    message: messages::Profile,
    texts: FxHashMap<String, u64>,
    functions: FxHashMap<(u64, u64), u64>,
    locations: FxHashMap<Vec<FrameId>, u64>,
    mappings: FxHashMap<(u64, u64), u64>,
}

impl<'a> Tables<'a> {
    fn new(stacks: &'a Tree<Frame>) -> Self {
        let mut tables = Self {
            stacks,
            message: Default::default(),
            texts: Default::default(),
            functions: Default::default(),
            locations: Default::default(),
            mappings: Default::default(),
        };
        tables.text("");
        // Readers take the first mapping for the program, and a stack starts in that.
        let is_program =
            |frame: &&Frame| frame.place().is_some_and(|(object, _)| !object.path.contains(".so"));
        match stacks.frames().iter().find(is_program) {
            Some(frame) => _ = tables.mapping(frame),
            None => {
                tables.message.mappings.push(Mapping { id: 1, has_functions: true, ..Mapping::default() })
            }
        }
        tables
    }

    fn text(&mut self, text: &str) -> u64 {
        self.texts.get(text).copied().unwrap_or_else(|| {
            let index = self.texts.len() as u64;
            self.texts.insert(text.into(), index);
            index
        })
    }

    fn value_type(&mut self, (kind, unit): (&str, &str)) -> ValueType {
        ValueType { kind: self.text(kind), unit: self.text(unit) }
    }

    /// A location is a real frame with those that are inlined in it.
    fn locations(&mut self, leaf: NodeId) -> Vec<u64> {
        let stacks = self.stacks;
        let path: Vec<_> = stacks.ancestry(leaf).map(|node| stacks.frame_id(node)).collect();
        let groups = path.split_inclusive(|id| stacks.frames()[id.index()].kind() != FrameKind::Inlined);
        groups
            .map(|group| self.locations.get(group).copied().unwrap_or_else(|| self.add_location(group)))
            .collect()
    }

    fn add_location(&mut self, group: &[FrameId]) -> u64 {
        let frames: Vec<_> = group.iter().map(|id| &self.stacks.frames()[id.index()]).collect();
        let (mapping, address) = frames.last().map_or((0, 0), |outermost| self.mapping(outermost));
        let lines = frames.into_iter().map(|frame| self.line(frame)).collect();
        let id = self.message.locations.len() as u64 + 1;
        self.message.locations.push(Location { id, mapping, address, lines });
        self.locations.insert(group.into(), id);
        id
    }

    fn line(&mut self, frame: &Frame) -> Line {
        let name = self.text(&frame.name);
        let (file, line) =
            frame.source.as_ref().map_or((0, 0), |source| (self.text(&source.file), source.line));
        let function = *self.functions.entry((name, file)).or_insert_with(|| {
            let id = self.message.functions.len() as u64 + 1;
            // With a system name, pprof would cut the name at its parentheses.
            self.message.functions.push(Function { id, name, system_name: 0, file });
            id
        });
        Line { function, line: line.into() }
    }

    /// Processes load a file at different addresses, so each is given as if it were loaded at zero.
    fn mapping(&mut self, frame: &Frame) -> (u64, u64) {
        let (path, build_id, address) = match (frame.place(), frame.kind()) {
            (Some((object, offset)), _) => (object.path.as_str(), object.build_id.as_str(), offset.0),
            (None, FrameKind::Kernel) => (KERNEL_MAPPING, "", 0),
            (None, FrameKind::Jit) => (JIT_MAPPING, "", 0),
            (None, FrameKind::Task) => (TASK_MAPPING, "", 0),
            (None, _) => return (0, 0),
        };
        let (file, build_id) = (self.text(path), self.text(build_id));
        let id = *self.mappings.entry((file, build_id)).or_insert_with(|| {
            let id = self.message.mappings.len() as u64 + 1;
            self.message.mappings.push(Mapping {
                id,
                file,
                build_id,
                has_functions: true,
                ..Mapping::default()
            });
            id
        });
        let mapping = &mut self.message.mappings[id as usize - 1];
        mapping.limit = mapping.limit.max(address.saturating_add(1));
        if frame.source.is_some() {
            (mapping.has_files, mapping.has_lines, mapping.has_inlined_frames) = (true, true, true);
        }
        (id, address)
    }
}
