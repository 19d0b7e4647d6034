//! Reading pprof, one entry at a time, so that a small file cannot swell in memory.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, bail, ensure};
use prost::Message;
use rustc_hash::FxHashMap;

use super::messages::{Function, Location, Mapping, Sample, ValueType};
use super::{GRAIN, JIT_MAPPING, TASK_MAPPING, TITLE, UNKNOWN_TYPE, WAITING};
use crate::format::read::{MAX_DEPTH, Sink, Weights, unnamed};
use crate::profile::{CodePlace, Frame, FrameId, FrameKind, Grain, Object, SourceLine, Unit};
use crate::text::printable;
use crate::units::{Bytes, FileOffset, Weight};

const SAMPLE_TYPE: u64 = 1;
const SAMPLE: u64 = 2;
const MAPPING: u64 = 3;
const LOCATION: u64 = 4;
const FUNCTION: u64 = 5;
const STRING: u64 = 6;
const TIME: u64 = 9;
const DURATION: u64 = 10;
const PERIOD_TYPE: u64 = 11;
const PERIOD: u64 = 12;
const COMMENT: u64 = 13;
const DEFAULT_SAMPLE_TYPE: u64 = 14;

const DAMAGED: &str = "it is a pprof file that is damaged or cut short\nCopy or record it again.";

enum Field<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

/// The outermost fields, with their tags. `None` where the bytes end within one, or make no sense.
fn fields(mut rest: &[u8]) -> impl Iterator<Item = Option<(u64, Field<'_>)>> {
    fn next<'a>(rest: &mut &'a [u8]) -> Option<(u64, Field<'a>)> {
        let number = |rest: &mut &[u8]| prost::decode_length_delimiter(rest).ok();
        let key = number(rest)? as u64;
        let field = match (key & 7, number(rest)?) {
            (0, value) => Field::Number(value as u64),
            (2, length) => Field::Bytes(rest.split_off(..length)?),
            _ => return None,
        };
        Some((key >> 3, field))
    }
    std::iter::from_fn(move || {
        let field = (!rest.is_empty()).then(|| next(&mut rest))?;
        rest = if field.is_some() { rest } else { &[] };
        Some(field)
    })
}

/// The format has no mark, but no text starts with several fields whose contents are sound.
pub fn is_pprof(start: &[u8]) -> bool {
    let is_sound = |(tag, field): (u64, Field<'_>)| match (tag, field) {
        (SAMPLE_TYPE | PERIOD_TYPE, Field::Bytes(bytes)) => {
            bytes.first().is_none_or(|key| matches!(key, 8 | 16))
        }
        (SAMPLE..=FUNCTION, Field::Bytes(bytes)) => bytes.first().is_some_and(|&key| key <= 18),
        (STRING | COMMENT, Field::Bytes(_)) | (7..=15, Field::Number(_)) => true,
        _ => false,
    };
    let first: Vec<_> = fields(start).take(4).map_while(|field| field.map(is_sound)).collect();
    first.len() >= 2 && first.iter().all(|&is_sound| is_sound) && start.iter().take(256).any(|&byte| byte < 9)
}

#[derive(Default)]
struct Tables<'a> {
    strings: Vec<&'a [u8]>,
    types: Vec<ValueType>,
    mappings: FxHashMap<u64, Mapping>,
    locations: FxHashMap<u64, &'a [u8]>,
    functions: FxHashMap<u64, Function>,
    period_type: ValueType,
    numbers: FxHashMap<u64, u64>,
    comments: Vec<u64>,
    texts: FxHashMap<u64, Arc<str>>,
    objects: FxHashMap<u64, Arc<Object>>,
}

/// `wanted` names the sample type to read, where there are several.
pub fn read(bytes: &[u8], wanted: Option<&str>, sink: &mut Sink) -> Result<()> {
    /// A table's entry, in a hash table that may be less than half full.
    const ENTRY_BYTES: usize = 64;
    let entries = fields(bytes).flatten().filter(|(tag, _)| *tag != SAMPLE).count();
    // The file is dropped before the stacks are drawn, so only a part of it counts against them.
    sink.hold(Bytes(((bytes.len() + entries * ENTRY_BYTES) / 2) as u64))?;
    let mut tables = Tables::read(bytes).context(DAMAGED)?;
    let mut weights = tables.weights(wanted, sink)?;
    let column = weights.index();
    tables.describe(weights.chosen(), sink);
    let (mut locations, mut stack) = (FxHashMap::<u64, Vec<FrameId>>::default(), Vec::new());
    // A location can stand for many frames, so a small file could take for ever.
    let mut budget = 20 * MAX_DEPTH + 16 * bytes.len();
    for field in fields(bytes).flatten() {
        let (SAMPLE, Field::Bytes(bytes)) = field else { continue };
        ensure!(bytes.len() <= 16 * MAX_DEPTH, "a stack is deeper than the limit of {MAX_DEPTH} frames");
        let sample = Sample::decode(bytes).ok().context(DAMAGED)?;
        let Ok(weight) = u64::try_from(*sample.values.get(column).context(DAMAGED)?).map(Weight) else {
            bail!("it has negative weights, as a difference has\nGive the two profiles to profile diff.");
        };
        weights.take(sample.values.iter().map(|&value| value.max(0) as u64));
        stack.clear();
        for id in sample.locations.iter().rev() {
            if !locations.contains_key(id) {
                let frames = tables.frames(*id).context(DAMAGED)?;
                locations.insert(*id, frames.iter().map(|frame| sink.intern(frame)).collect());
            }
            stack.extend(&locations[id]);
            ensure!(stack.len() <= MAX_DEPTH, "a stack is deeper than the limit of {MAX_DEPTH} frames");
        }
        budget = budget
            .checked_sub(stack.len())
            .context("its stacks expand beyond the limit of 16 frames a byte")?;
        let is = |index: u64, text: &str| tables.strings.get(index as usize) == Some(&text.as_bytes());
        let is_waiting =
            sample.labels.iter().any(|label| is(label.key, WAITING.0) && is(label.text, WAITING.1));
        sink.add(&stack, weight.into(), is_waiting)?;
    }
    sink.why_weightless = weights.why_weightless();
    Ok(())
}

impl<'a> Tables<'a> {
    fn read(bytes: &'a [u8]) -> Option<Self> {
        const MAX_TYPES: usize = 256;
        const MAX_COMMENTS: usize = 16;
        let mut tables = Self::default();
        for field in fields(bytes) {
            match field? {
                (SAMPLE_TYPE, Field::Bytes(bytes)) if tables.types.len() < MAX_TYPES => {
                    tables.types.push(ValueType::decode(bytes).ok()?)
                }
                (PERIOD_TYPE, Field::Bytes(bytes)) => tables.period_type = ValueType::decode(bytes).ok()?,
                (MAPPING, Field::Bytes(bytes)) => {
                    let mapping = Mapping::decode(bytes).ok()?;
                    tables.mappings.insert(mapping.id, mapping);
                }
                (LOCATION, Field::Bytes(bytes)) => {
                    let location =
                        Location::decode(Some(bytes).filter(|bytes| bytes.len() <= MAX_DEPTH)?).ok()?;
                    tables.locations.insert(location.id, bytes);
                }
                (FUNCTION, Field::Bytes(bytes)) => {
                    let function = Function::decode(bytes).ok()?;
                    tables.functions.insert(function.id, function);
                }
                (STRING, Field::Bytes(bytes)) => tables.strings.push(bytes),
                (COMMENT, Field::Bytes(mut packed)) => {
                    let indexes = std::iter::from_fn(|| prost::decode_length_delimiter(&mut packed).ok());
                    tables.comments.extend(indexes.take(MAX_COMMENTS).map(|index| index as u64));
                    tables.comments.truncate(MAX_COMMENTS);
                }
                (COMMENT, Field::Number(index)) if tables.comments.len() < MAX_COMMENTS => {
                    tables.comments.push(index)
                }
                (tag @ TIME..=DEFAULT_SAMPLE_TYPE, Field::Number(value)) => {
                    _ = tables.numbers.insert(tag, value)
                }
                _ => {}
            }
        }
        (!tables.types.is_empty() && tables.strings.first() == Some(&&[][..])).then_some(tables)
    }

    fn text(&mut self, index: u64) -> Option<Arc<str>> {
        let bytes = self.strings.get(index as usize)?;
        Some(self.texts.entry(index).or_insert_with(|| printable(bytes).into()).clone())
    }

    fn number(&self, tag: u64) -> Option<u64> {
        self.numbers.get(&tag).copied().filter(|&number| number > 0)
    }

    /// A CPU profile is read in samples, so that it merges with others and its noise is known.
    fn weights(&mut self, wanted: Option<&str>, sink: &mut Sink) -> Result<Weights> {
        let types = self.types.clone();
        let describe = |ValueType { kind, unit }| {
            let (kind, unit) = (self.text(kind)?, self.text(unit).unwrap_or_default());
            let unit = match (&*kind, &*unit) {
                (UNKNOWN_TYPE, "count") => Unit::Unknown,
                ("samples", "count" | "") => Unit::Samples,
                (_, "count" | "") => Unit::Events,
                (_, unit) => Unit::named(unit),
            };
            Some((kind.to_string(), unit))
        };
        let all: Vec<_> = types.into_iter().map(describe).collect::<Option<_>>().context(DAMAGED)?;
        let has = |wanted| all.iter().any(|(kind, _)| kind == wanted);
        let wanted = wanted.or((all.len() == 2 && has("samples") && has("cpu")).then_some("samples"));
        let default = self.number(DEFAULT_SAMPLE_TYPE).and_then(|index| self.text(index));
        Weights::choose(all, wanted, default.as_deref(), sink)
    }

    fn describe(&mut self, (kind, unit): &(String, Unit), sink: &mut Sink) {
        sink.unit = unit.clone();
        sink.quantity = (![UNKNOWN_TYPE, "samples", "events", "time", "space", ""].contains(&&**kind))
            .then(|| kind.clone());
        for comment in
            std::mem::take(&mut self.comments).into_iter().rev().filter_map(|index| self.text(index))
        {
            if let Some(title) = comment.strip_prefix(TITLE) {
                sink.title = Some(title.into());
            } else if let Some(weights) = comment.strip_prefix(GRAIN) {
                sink.grain = grain_in(weights).filter(|_| unit.is_a_count()).unwrap_or_default();
            } else {
                sink.description = Some(comment.to_string()).filter(|comment| !comment.is_empty());
            }
        }
        let period_unit = self.text(self.period_type.unit).unwrap_or_default();
        sink.timing.start =
            self.number(TIME).and_then(|nanos| UNIX_EPOCH.checked_add(Duration::from_nanos(nanos)));
        sink.timing.length = self.number(DURATION).map(Duration::from_nanos);
        sink.timing.period =
            self.number(PERIOD).filter(|_| &*period_unit == "nanoseconds").map(Duration::from_nanos);
    }

    /// The outermost comes first.
    fn frames(&mut self, id: u64) -> Option<Vec<Frame>> {
        let location = Location::decode(*self.locations.get(&id)?).ok()?;
        let (kind, code) = self.origin(&location)?;
        let mut frames = Vec::new();
        for line in location.lines.iter().rev() {
            let &Function { name, system_name, file, .. } = self.functions.get(&line.function)?;
            let (name, file) = (self.text(if name == 0 { system_name } else { name })?, self.text(file)?);
            let plain = match kind {
                _ if !frames.is_empty() => Frame::new(name, FrameKind::Inlined),
                FrameKind::Native => Frame::from_text(&name),
                kind => Frame::new(name, kind),
            };
            let line = u32::try_from(line.line).unwrap_or(0);
            let source = (!file.is_empty() && line > 0).then(|| SourceLine { file, line }.into());
            frames.push(Frame { source, ..plain }.with_native_code(code.clone(), None));
        }
        if frames.is_empty() {
            let file = code.as_ref().map(|(object, _)| &*object.path);
            let name =
                unnamed(file.or((kind == FrameKind::Kernel).then_some("kernel")), Some(location.address));
            frames.push(Frame::new(name, kind).with_native_code(code.clone(), None));
        }
        Some(frames)
    }

    fn origin(&mut self, location: &Location) -> Option<(FrameKind, Option<CodePlace>)> {
        let Some(&Mapping { id, start, file_offset, file, build_id, .. }) =
            self.mappings.get(&location.mapping)
        else {
            return Some((FrameKind::Native, None));
        };
        let (path, build_id) = (self.text(file)?, self.text(build_id)?);
        Some(match &*path {
            "" => (FrameKind::Native, None),
            JIT_MAPPING => (FrameKind::Jit, None),
            TASK_MAPPING => (FrameKind::Task, None),
            _ if path.starts_with("[kernel") => (FrameKind::Kernel, None),
            _ => {
                let new = || Arc::new(Object { path: path.to_string(), build_id: build_id.to_string() });
                let offset = FileOffset(location.address.wrapping_sub(start).wrapping_add(file_offset));
                (FrameKind::Native, Some((self.objects.entry(id).or_insert_with(new).clone(), offset)))
            }
        })
    }
}

fn grain_in(weights: &str) -> Option<Grain> {
    let (total, typical) = weights.split_once(' ')?;
    Some(Grain { total: Weight(total.parse().ok()?), typical: Weight(typical.parse().ok()?) })
}
