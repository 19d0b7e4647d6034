//! When, and on which thread, each part of a profile's weight fell.

mod entries;

use std::hash::Hash;
use std::ops::Range;
use std::time::Duration;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

pub use self::entries::{Bin, Entries, Entry};
use super::{Frame, NodeId, Tally, Tree};
use crate::units::{Pid, Task, Tid, Weight};

/// All times count from the start of the recording.
#[derive(Clone, Debug)]
pub struct Timeline<Stack = NodeId> {
    pub length: Duration,
    pub resolution: Duration,
    pub processes: Vec<Process>,
    /// Each has its entries sorted, at the timeline's resolution.
    pub lanes: Vec<Lane>,
    /// These are by bin. The weight of a bin without one has been left out.
    pub stacks: Vec<Option<Stack>>,
    pub markers: Vec<Marker>,
}

/// One program that one process ran.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    pub pid: Pid,
    pub parent: Option<Pid>,
    pub name: String,
    pub arguments: String,
    /// These are absent if they were outside the recording.
    pub start: Option<Duration>,
    pub end: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ProcessIndex(pub usize);

#[derive(Clone, Debug)]
pub struct Lane {
    pub process: ProcessIndex,
    pub tid: Tid,
    pub name: String,
    pub entries: Entries,
}

/// A slow span, or the moment of a trigger.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Marker {
    pub name: String,
    pub task: Option<Task>,
    pub during: Range<Duration>,
}

impl Process {
    /// Stands for weight that is of no process in particular.
    pub fn none(name: &str) -> Self {
        Self {
            pid: Pid(0),
            parent: None,
            name: name.into(),
            arguments: String::new(),
            start: None,
            end: None,
        }
    }
}

impl<Stack: Copy + Eq + Hash> Timeline<Stack> {
    pub fn empty(length: Duration, resolution: Duration) -> Self {
        Self {
            length,
            resolution,
            processes: Vec::new(),
            lanes: Vec::new(),
            stacks: Vec::new(),
            markers: Vec::new(),
        }
    }

    pub fn stack_of(&self, bin: Bin) -> Option<Stack> {
        self.stacks.get(bin.index()).copied().flatten()
    }

    /// The weight of a stack that goes nowhere is left out.
    pub fn map<Other>(self, to: impl Fn(Stack) -> Option<Other>) -> Timeline<Other> {
        let Self { length, resolution, processes, lanes, stacks, markers } = self;
        let stacks = stacks.into_iter().map(|stack| stack.and_then(&to)).collect();
        Timeline { length, resolution, processes, lanes, stacks, markers }
    }

    pub fn move_stacks(&mut self, to: impl Fn(Stack, Bin) -> Option<Stack>) {
        for (stack, bin) in self.stacks.iter_mut().zip(0..) {
            *stack = stack.and_then(|node| to(node, Bin(bin)));
        }
    }

    fn add_bin(&mut self, node: Stack, is_waiting: bool) -> Bin {
        let bin = Bin::new(self.stacks.len().div_ceil(2), is_waiting);
        self.stacks.resize(bin.index(), None);
        self.stacks.push(Some(node));
        bin
    }

    /// Divides each entry of some stacks among others, in the proportions of those parts' weights.
    pub fn divide_waits(&mut self, divisions: &FxHashMap<Stack, Vec<(Stack, Weight)>>) {
        // Each part has its bin and the weight that it has yet to get, so that no rounding is left over at the end.
        let mut due = FxHashMap::default();
        for (&whole, parts) in divisions {
            due.insert(
                whole,
                Vec::from_iter(parts.iter().map(|&(node, weight)| (self.add_bin(node, true), weight))),
            );
        }
        let mut lanes = std::mem::take(&mut self.lanes);
        for lane in &mut lanes {
            let mut entries = Entries::new(self.resolution);
            for entry in lane.entries.iter() {
                let Some(parts) = self.stack_of(entry.bin).and_then(|whole| due.get_mut(&whole)) else {
                    entries.push(entry);
                    continue;
                };
                let (mut rest, mut all_due) =
                    (entry.weight, parts.iter().map(|&(_, due)| due).sum::<Weight>());
                for (bin, due) in parts {
                    let weight = Weight((rest.0 as f64 * due.share_of(all_due)).round() as u64).min(*due);
                    all_due = all_due.saturating_sub(*due);
                    rest = rest.saturating_sub(weight);
                    *due = due.saturating_sub(weight);
                    if weight > Weight::ZERO {
                        entries.push(Entry { during: entry.during.clone(), bin: *bin, weight });
                    }
                }
            }
            lane.entries = entries.sorted(self.resolution);
        }
        self.lanes = lanes;
    }

    /// Gives the weight of each bin that has any, in some of the lanes.
    pub fn tallies<'a>(&self, lanes: impl IntoIterator<Item = &'a Lane>) -> Vec<(Stack, Tally)> {
        let mut weights = vec![Weight::ZERO; self.stacks.len()];
        for entry in lanes.into_iter().flat_map(|lane| lane.entries.iter()) {
            weights.get_mut(entry.bin.index()).into_iter().for_each(|weight| *weight += entry.weight);
        }
        let tally = |(weight, bin): (Weight, u32)| {
            let waiting = if Bin(bin).is_waiting() { weight } else { Weight::ZERO };
            Some((self.stack_of(Bin(bin))?, Tally { weight, waiting })).filter(|_| weight > Weight::ZERO)
        };
        weights.into_iter().zip(0..).filter_map(tally).collect()
    }

    /// Returns the weight in each of some ranges, which have to be in order.
    pub fn weights_within(&self, ranges: &[Range<Duration>]) -> Vec<Weight> {
        let mut weights = vec![Weight::ZERO; ranges.len()];
        for entry in self.lanes.iter().flat_map(|lane| lane.entries.iter()) {
            let first = ranges.partition_point(|range| range.end <= entry.during.start);
            let met = ranges.iter().zip(&mut weights).skip(first);
            for (range, weight) in met.take_while(|(range, _)| range.start < entry.during.end) {
                *weight += entry.within(range).map_or(Weight::ZERO, |part| part.weight);
            }
        }
        weights
    }

    /// Returns the nearest range that starts and ends between two slots, and has at least one.
    pub fn snapped(&self, range: Range<Duration>) -> Range<Duration> {
        let slot = |time: Duration| time.div_duration_f64(self.resolution).round() as u32;
        let (first, after) =
            (slot(range.start), if range.end < self.length { slot(range.end) } else { u32::MAX });
        self.resolution.saturating_mul(first)
            ..self.resolution.saturating_mul(after.max(first.saturating_add(1)))
    }

    pub fn sort(&mut self) {
        self.lanes.iter_mut().for_each(|lane| lane.entries = lane.entries.sorted(self.resolution));
    }
}

impl Timeline {
    pub const FINEST: Duration = Duration::from_millis(1);

    /// Only a recording that would otherwise take too much memory is coarser than this.
    pub const PROMISED: Duration = Duration::from_millis(10);

    /// Returns the same stacks, with the weights that the timeline gives them.
    pub fn weigh(&self, stacks: &Tree<Frame>) -> Tree<Frame> {
        let mut weighed = stacks.without_weights();
        self.tallies(&self.lanes).into_iter().for_each(|(node, tally)| weighed.add_at(node, tally));
        weighed
    }

    /// Adds a lane for the weight that has no time or thread. `likelihoods` says in what proportions that fell in some
    /// ranges, and is only asked if there is any. Without them, it is spread over the whole length.
    pub fn account_for(
        &mut self,
        stacks: &Tree<Frame>,
        name: &str,
        likelihoods: impl Fn(&Self) -> Vec<(Range<Duration>, f64)>,
    ) {
        let (placed, mut entries) = (self.weigh(stacks), Entries::new(self.resolution));
        for node in stacks.leaves() {
            let (all, placed) = (stacks.own(node), placed.own(node));
            let waiting = all.waiting.saturating_sub(placed.waiting);
            let running = all.weight.saturating_sub(placed.weight).saturating_sub(waiting);
            let parts =
                [(running, false), (waiting, true)].into_iter().filter(|(weight, _)| *weight > Weight::ZERO);
            for (weight, is_waiting) in parts {
                let bin = self.add_bin(node, is_waiting);
                let mut ranges = likelihoods(self);
                ranges.retain(|&(_, likelihood)| likelihood > 0.0);
                if ranges.is_empty() {
                    ranges.push((Duration::ZERO..self.length, 1.0));
                }
                let all: f64 = ranges.iter().map(|(_, likelihood)| likelihood).sum();
                let (mut passed, mut given) = (0.0, Weight::ZERO);
                for (during, likelihood) in ranges {
                    passed += likelihood;
                    let due = Weight((weight.0 as f64 * (passed / all)).round() as u64).min(weight);
                    let part = due.saturating_sub(std::mem::replace(&mut given, due));
                    (part > Weight::ZERO).then(|| entries.push(Entry { during, bin, weight: part }));
                }
            }
        }
        if entries.count() > 0 {
            let (process, entries) = (ProcessIndex(self.processes.len()), entries.sorted(self.resolution));
            self.processes.push(Process::none(name));
            self.lanes.push(Lane { process, tid: Tid(0), name: name.into(), entries });
        }
    }

    /// Adds a range of another timeline, from `at` on. `nodes` has the stack here for each stack there. Once all
    /// have been added, `sort` has to be called.
    pub fn add(
        &mut self,
        other: &Self,
        range: &Range<Duration>,
        at: Duration,
        nodes: impl Fn(NodeId) -> NodeId,
    ) {
        let moved = |time: Duration| time.saturating_sub(range.start).saturating_add(at);
        let first_bin = self.stacks.len().next_multiple_of(2);
        self.stacks.resize(first_bin, None);
        self.stacks.extend(other.stacks.iter().map(|stack| stack.map(&nodes)));
        let (known_processes, known_lanes) = (self.processes.len(), self.lanes.len());
        let mut place = |process: &Process| {
            if process.start.is_some_and(|start| start >= range.end)
                || process.end.is_some_and(|end| end < range.start)
            {
                return None;
            }
            let [start, end] =
                [process.start, process.end].map(|time| time.filter(|time| range.contains(time)).map(moved));
            let goes_on =
                |known: &Process| known.pid == process.pid && known.end.is_none() && process.start.is_none();
            let index = self.processes[..known_processes].iter().rposition(goes_on).unwrap_or_else(|| {
                self.processes.push(Process { start, ..process.clone() });
                self.processes.len() - 1
            });
            self.processes[index].end = end;
            Some(ProcessIndex(index))
        };
        let mut places = Vec::from_iter(other.processes.iter().map(&mut place));
        for lane in &other.lanes {
            let mut entries = lane.entries.iter().filter_map(|entry| entry.within(range)).peekable();
            let Some(place) = places.get_mut(lane.process.0).filter(|_| entries.peek().is_some()) else {
                continue;
            };
            // A process is still sampled for a while after it is said to have ended.
            let process = *place.get_or_insert_with(|| {
                self.processes.push(Process {
                    start: None,
                    end: Some(at),
                    ..other.processes[lane.process.0].clone()
                });
                ProcessIndex(self.processes.len() - 1)
            });
            let known = self.lanes[..known_lanes]
                .iter()
                .position(|known| (known.process, known.tid) == (process, lane.tid));
            let index = known.unwrap_or_else(|| {
                let entries = Entries::new(self.resolution);
                self.lanes.push(Lane { process, tid: lane.tid, name: lane.name.clone(), entries });
                self.lanes.len() - 1
            });
            for Entry { during, bin, weight } in entries {
                let (during, bin) =
                    (moved(during.start)..moved(during.end), Bin(bin.0.saturating_add(first_bin as u32)));
                self.lanes[index].entries.push(Entry { during, bin, weight });
            }
        }
        let within = other
            .markers
            .iter()
            .filter(|marker| marker.during.start < range.end && marker.during.end >= range.start);
        self.markers.extend(within.map(|marker| Marker {
            during: moved(marker.during.start)..moved(marker.during.end.min(range.end)),
            ..marker.clone()
        }));
    }

    pub fn cut(&self, range: &Range<Duration>) -> Self {
        let mut part = Self::empty(range.end.min(self.length).saturating_sub(range.start), self.resolution);
        part.add(self, range, Duration::ZERO, |node| node);
        part.sort();
        part
    }
}
