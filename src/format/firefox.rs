//! The Firefox Profiler's processed format.

use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use fxprof_processed_profile::{
    self as firefox, CategoryColor, CategoryHandle, CpuDelta, FrameFlags, FrameInfo, MarkerFieldFlags,
    MarkerFieldFormat, MarkerTiming, StackHandle, StaticSchemaMarker, StaticSchemaMarkerField, StringHandle,
    ThreadHandle, WeightType,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Style;
use crate::profile::timeline::{Bin, Entry, Lane};
use crate::profile::{FrameId, FrameKind, MemoryLimit, NodeId, Profile, Timeline, Unit};
use crate::units::Bytes;

/// A wait is cut into samples, so that a range has its share. No lane gets more than this many from its waits.
const MAX_PIECES: u32 = 2000;

// The library holds the whole file before it writes any, and each thread has tables of its own. These are the bytes that it
// and we take for each entry, with the room that tables need to grow.
const STACK_BYTES: usize = 200;
const SAMPLE_BYTES: usize = 160;
const FRAME_BYTES: usize = 500;
const THREAD_BYTES: usize = 4096;
const COPIES_OF_A_NAME: usize = 5;

/// Counts memory against the limit before it is taken.
struct Budget {
    limit: MemoryLimit,
    used: Bytes,
}

impl Budget {
    fn take(&mut self, bytes: usize) -> io::Result<()> {
        self.used.0 += bytes as u64;
        self.limit.check(self.used)
    }
}

pub fn write(profile: &Profile, style: &Style, out: &mut impl Write) -> io::Result<()> {
    let mut budget = Budget { limit: style.memory.part(0.85), used: profile.stacks.bytes() };
    budget.take(profile.stacks.frames().iter().map(|frame| frame.name.len()).sum())?;
    // Most input that is too large is known to be so before any work is done.
    let boxes = profile.stacks.totals().iter().filter(|total| total.0 > 0).count();
    budget.limit.check(Bytes(budget.used.0 + (boxes * STACK_BYTES) as u64))?;
    let timeline = profile.timeline_or_one_slot();
    budget.take(timeline.lanes.iter().map(|lane| THREAD_BYTES + lane.entries.bytes().len()).sum())?;
    let (start, interval) = (profile.timing.start, profile.timing.period.unwrap_or(timeline.resolution));
    let product = if profile.about.target.is_empty() { &profile.title } else { &profile.about.target };
    let mut file =
        firefox::Profile::new(product, start.unwrap_or(SystemTime::UNIX_EPOCH).into(), interval.into());
    file.set_symbolicated(true);
    let categories = [
        ("Native", CategoryColor::Yellow),
        ("Script", CategoryColor::Green),
        ("Kernel", CategoryColor::Orange),
        ("Waiting", CategoryColor::Blue),
    ];
    let categories = categories.map(|(name, colour)| file.add_category(name, colour));
    let processes = Vec::from_iter(timeline.processes.iter().map(|process| {
        let handle = file.add_process(&process.name, process.pid.0, at(process.start.unwrap_or_default()));
        process.end.into_iter().for_each(|end| file.set_process_end_time(handle, at(end)));
        handle
    }));
    let mut writer = Writer { file, profile, timeline: &timeline, style, categories, budget };
    let mut threads = Vec::new();
    for lane in &timeline.lanes {
        let process = &timeline.processes[lane.process.0];
        let (start, is_main) = (at(process.start.unwrap_or_default()), lane.tid.0 == process.pid.0);
        let thread = writer.file.add_thread(processes[lane.process.0], lane.tid.0, start, is_main);
        writer.file.set_thread_name(thread, &lane.name);
        writer.add_samples(thread, lane)?;
        threads.push((lane.tid, thread));
    }
    for marker in &timeline.markers {
        let own = threads.iter().find(|(tid, _)| marker.task.is_some_and(|task| task.tid == *tid));
        if let Some(&(_, thread)) = own.or(threads.first()) {
            let name = Span(writer.file.intern_string(&marker.name));
            writer.file.add_marker(
                thread,
                MarkerTiming::Interval(at(marker.during.start), at(marker.during.end)),
                name,
            );
        }
    }
    Ok(serde_json::to_writer(out, &writer.file)?)
}

fn at(time: Duration) -> firefox::Timestamp {
    firefox::Timestamp::from_nanos_since_reference(time.as_nanos() as u64)
}

struct Writer<'a> {
    file: firefox::Profile,
    profile: &'a Profile,
    timeline: &'a Timeline,
    style: &'a Style,
    categories: [CategoryHandle; 4],
    budget: Budget,
}

/// What one thread's tables have so far.
#[derive(Default)]
struct Known {
    /// A leaf that waits is a stack of its own.
    stacks: FxHashMap<(NodeId, bool), Option<StackHandle>>,
    frames: FxHashSet<FrameId>,
}

impl Writer<'_> {
    fn add_samples(&mut self, thread: ThreadHandle, lane: &Lane) -> io::Result<()> {
        // The format's only unit of time is a whole millisecond, so each stack carries its remainder on.
        let (kind, per_unit) = match self.profile.unit {
            Unit::Microseconds => (WeightType::TracingMs, 1000),
            Unit::Nanoseconds => (WeightType::TracingMs, 1_000_000),
            Unit::Bytes => (WeightType::Bytes, 1),
            _ => (WeightType::Samples, 1),
        };
        self.file.set_thread_samples_weight_type(thread, kind);
        let step = (self.timeline.length / MAX_PIECES).max(self.timeline.resolution).max(Timeline::PROMISED);
        let cut = |entry: Entry| {
            let starts =
                std::iter::successors(Some(entry.during.start), move |start| start.checked_add(step));
            let last = entry.during.end.min(self.timeline.length).saturating_sub(step);
            let parts = starts
                .take_while(move |&start| start <= last.max(entry.during.start))
                .take(MAX_PIECES as usize + 1);
            let starts = Vec::from_iter(parts);
            let ends = Vec::from_iter(starts.iter().skip(1).copied().chain([Duration::MAX]));
            starts.into_iter().zip(ends).filter_map(move |(start, end)| entry.within(&(start..end)))
        };
        let mut pieces = Vec::new();
        for piece in lane.entries.iter().flat_map(cut) {
            self.budget.take(SAMPLE_BYTES)?;
            pieces.push(piece);
        }
        pieces.sort_by_key(|piece| piece.during.start);
        let (mut known, mut remainders) = (Known::default(), FxHashMap::<Bin, u64>::default());
        for Entry { during, bin, weight } in pieces {
            let Some(node) = self.timeline.stack_of(bin) else { continue };
            let (stack, remainder) =
                (self.stack(thread, node, bin, &mut known)?, remainders.entry(bin).or_insert(per_unit / 2));
            let mut units = (weight.0 + *remainder) / per_unit;
            *remainder = (weight.0 + *remainder) % per_unit;
            let cpu = match (self.profile.timing.period, bin.is_waiting()) {
                (Some(period), _) => period.saturating_mul(units.try_into().unwrap_or(u32::MAX)),
                (None, false) if per_unit > 1 => Duration::from_millis(units),
                _ => Duration::ZERO,
            };
            // A weight has 31 bits. One that would need thousands of samples is not a real one.
            let samples = units.div_ceil(i32::MAX as u64).min(MAX_PIECES.into()) as usize;
            self.budget.take(samples.saturating_sub(1) * SAMPLE_BYTES)?;
            for _ in 0..samples {
                let part = units.min(i32::MAX as u64);
                self.file.add_sample(thread, at(during.start), stack, CpuDelta::from(cpu), part as i32);
                units -= part;
            }
        }
        Ok(())
    }

    /// The format has its own place for a process and a thread, so their frames are left out.
    fn stack(
        &mut self,
        thread: ThreadHandle,
        leaf: NodeId,
        bin: Bin,
        Known { stacks: known, frames }: &mut Known,
    ) -> io::Result<Option<StackHandle>> {
        let (stacks, key) = (&self.profile.stacks, |node| (node, bin.is_waiting() && node == leaf));
        let new = Vec::from_iter(stacks.ancestry(leaf).take_while(|&node| !known.contains_key(&key(node))));
        let outer = new.last().map_or(leaf, |&outermost| stacks.caller(outermost));
        for &node in &new {
            let is_new_frame = frames.insert(stacks.frame_id(node));
            let name =
                if is_new_frame { FRAME_BYTES + COPIES_OF_A_NAME * stacks.frame(node).name.len() } else { 0 };
            self.budget.take(STACK_BYTES + name)?;
        }
        Ok(new.into_iter().rfold(known.get(&key(outer)).copied().flatten(), |caller, node| {
            let [native, script, kernel, waiting] = self.categories;
            let frame = stacks.frame(node);
            let (category, flags) = match frame.kind() {
                FrameKind::Task if caller.is_none() && node != leaf => {
                    return *known.entry(key(node)).or_insert(None);
                }
                _ if key(node).1 => (waiting, FrameFlags::empty()),
                FrameKind::Jit => (script, FrameFlags::IS_JS),
                FrameKind::Kernel => (kernel, FrameFlags::empty()),
                _ => (native, FrameFlags::empty()),
            };
            let name = firefox::Frame::Label(self.file.intern_string(&frame.label(self.style.lines)));
            let frame = self
                .file
                .intern_frame(thread, FrameInfo { frame: name, category_pair: category.into(), flags });
            *known.entry(key(node)).or_insert(Some(self.file.intern_stack(thread, caller, frame)))
        }))
    }
}

struct Span(StringHandle);

impl StaticSchemaMarker for Span {
    const UNIQUE_MARKER_TYPE_NAME: &'static str = "Span";
    const FIELDS: &'static [StaticSchemaMarkerField] = &[StaticSchemaMarkerField {
        key: "name",
        label: "Name",
        format: MarkerFieldFormat::String,
        flags: MarkerFieldFlags::SEARCHABLE,
    }];

    fn name(&self, _: &mut firefox::Profile) -> StringHandle {
        self.0
    }

    fn category(&self, _: &mut firefox::Profile) -> CategoryHandle {
        CategoryHandle::OTHER
    }

    fn string_field_value(&self, _: u32) -> StringHandle {
        self.0
    }

    fn number_field_value(&self, _: u32) -> f64 {
        0.0
    }
}
