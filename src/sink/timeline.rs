//! Keeping each sample's time and thread, in bounded memory.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::analysis::{Sample, SlowSpan};
use crate::profile::Timeline;
use crate::profile::timeline::{Bin, Entries, Entry, Lane, Marker, Process, ProcessIndex};
use crate::rows::RowId;
use crate::units::{Pid, Task, Tid, Timestamp};

/// Past this many entries, time is only as fine as is promised.
const MAX_FINE_ENTRIES: usize = 500_000;
/// Past this many, which take about 40 MB, each slot becomes twice as long.
const MAX_ENTRIES: usize = 10_000_000;
/// Later threads and processes share one lane.
const MAX_LANES: usize = 20_000;
const MAX_MARKERS: usize = 10_000;

/// What the table of processes can tell of a task.
pub trait TaskNames {
    fn thread_name(&mut self, task: Task) -> Option<Arc<str>>;

    fn arguments(&self, pid: Pid) -> String;
}

pub struct TimelineSink {
    origin: Timestamp,
    timeline: Timeline<RowId>,
    /// These are the programs that each process has run, in order.
    programs: FxHashMap<Pid, Vec<ProcessIndex>>,
    lanes: FxHashMap<(ProcessIndex, Tid), usize>,
    /// These were forked, and have run no program of their own.
    copies: Vec<ProcessIndex>,
    entries: usize,
    max_entries: usize,
    /// The lanes before this one are at the timeline's resolution.
    next_to_coarsen: usize,
}

impl TimelineSink {
    const OTHERS: (ProcessIndex, usize) = (ProcessIndex(0), 0);

    pub fn new(origin: Timestamp) -> Self {
        const NAME: &str = "[other threads]";
        let (mut timeline, entries) =
            (Timeline::empty(Duration::ZERO, Timeline::FINEST), Entries::new(Timeline::FINEST));
        timeline.processes.push(Process::none(NAME));
        timeline.lanes.push(Lane { process: Self::OTHERS.0, tid: Tid(0), name: NAME.into(), entries });
        Self {
            origin,
            timeline,
            programs: FxHashMap::default(),
            lanes: FxHashMap::default(),
            copies: Vec::new(),
            entries: 0,
            max_entries: MAX_FINE_ENTRIES,
            next_to_coarsen: usize::MAX,
        }
    }

    /// `parent` is given for a fork, and absent for an exec.
    pub fn began(&mut self, pid: Pid, parent: Option<Pid>, time: Timestamp, names: &mut impl TaskNames) {
        let before =
            self.programs.get(&pid).and_then(|all| all.last()).map(|last| &self.timeline.processes[last.0]);
        let (start, is_copy) = (Some(time.since(self.origin)), parent.is_some());
        let parent = parent.or(before.and_then(|before| before.parent));
        self.ended(pid, time);
        let name = names.thread_name(pid.main_thread()).as_deref().unwrap_or_default().into();
        let arguments = if is_copy { String::new() } else { names.arguments(pid) };
        let added = self.add_process(Process { pid, parent, name, arguments, start, end: None });
        self.copies.extend(added.filter(|_| is_copy));
    }

    pub fn ended(&mut self, pid: Pid, time: Timestamp) {
        if let Some(last) = self.programs.get(&pid).and_then(|all| all.last()) {
            self.timeline.processes[last.0].end.get_or_insert(time.since(self.origin));
        }
    }

    pub fn renamed(&mut self, task: Task, time: Timestamp, name: &str) {
        if let Some(&lane) =
            self.process_at(task.pid, time).and_then(|process| self.lanes.get(&(process, task.tid)))
        {
            self.timeline.lanes[lane].name = name.into();
        }
    }

    pub fn mark(&mut self, SlowSpan { name, task, start, length }: &SlowSpan) {
        if self.timeline.markers.len() < MAX_MARKERS {
            let during = start.since(self.origin)..(*start + *length).since(self.origin);
            self.timeline.markers.push(Marker { name: name.to_string(), task: Some(*task), during });
        }
    }

    fn add_process(&mut self, process: Process) -> Option<ProcessIndex> {
        let index =
            Some(ProcessIndex(self.timeline.processes.len())).filter(|index| index.0 < 2 * MAX_LANES)?;
        self.programs.entry(process.pid).or_default().push(index);
        self.timeline.processes.push(process);
        Some(index)
    }

    fn process_at(&self, pid: Pid, time: Timestamp) -> Option<ProcessIndex> {
        let (all, time) = (self.programs.get(&pid)?, Some(time.since(self.origin)));
        all.iter().rfind(|index| self.timeline.processes[index.0].start <= time).or(all.first()).copied()
    }

    /// Makes lanes for samples while their threads can still be named. Their stacks may be known only later.
    pub fn expect(&mut self, samples: &[Sample], names: &mut impl TaskNames) {
        for Sample { task, time, .. } in samples {
            let Task { pid, tid } = task.id;
            let process = self.process_at(pid, *time).or_else(|| {
                let name = names.thread_name(pid.main_thread()).unwrap_or(task.process.clone());
                self.add_process(Process { pid, arguments: names.arguments(pid), ..Process::none(&name) })
            });
            let is_new = |process: &ProcessIndex| !self.lanes.contains_key(&(*process, tid));
            if let Some(process) = process.filter(|process| is_new(process) && self.lanes.len() < MAX_LANES) {
                let name = names.thread_name(task.id).unwrap_or(task.process.clone()).to_string();
                self.lanes.insert((process, tid), self.timeline.lanes.len());
                self.timeline.lanes.push(Lane {
                    process,
                    tid,
                    name,
                    entries: Entries::new(self.timeline.resolution),
                });
            }
        }
    }

    pub fn add(&mut self, Sample { task, time, duration, weight, .. }: &Sample, bin: Bin) {
        let lane =
            self.process_at(task.id.pid, *time).and_then(|process| self.lanes.get(&(process, task.id.tid)));
        let entries = &mut self.timeline.lanes[lane.copied().unwrap_or(Self::OTHERS.1)].entries;
        let (before, end) = (entries.count(), time.since(self.origin));
        entries.push(Entry { during: end.saturating_sub(*duration)..end, bin, weight: *weight });
        self.entries = self.entries + entries.count() - before;
    }

    /// Does a little of the work at a time, since the rings fill meanwhile.
    pub fn stay_within_bounds(&mut self) {
        const ENTRIES_AT_ONCE: usize = 200_000;
        let Timeline { resolution, lanes, .. } = &mut self.timeline;
        if self.next_to_coarsen >= lanes.len() && self.entries > self.max_entries {
            *resolution = if *resolution < Timeline::PROMISED {
                Timeline::PROMISED
            } else {
                resolution.saturating_mul(2)
            };
            self.next_to_coarsen = 0;
        }
        let mut done = 0;
        while let Some(Lane { entries, .. }) =
            lanes.get_mut(self.next_to_coarsen).filter(|_| done < ENTRIES_AT_ONCE)
        {
            let before = entries.count();
            *entries = entries.sorted(*resolution);
            (done, self.entries) = (done + before, self.entries + entries.count() - before);
            self.next_to_coarsen += 1;
            // Where all stacks differ, longer slots save nothing, and are not tried again at once.
            self.max_entries = MAX_ENTRIES.max(self.entries + self.entries / 8);
        }
        if self.next_to_coarsen >= lanes.len() {
            self.next_to_coarsen = usize::MAX;
        }
    }

    /// `rows` has the row for each pair of bins.
    pub fn finish(self, length: Duration, rows: &[RowId]) -> Timeline<RowId> {
        let Self { mut timeline, copies, .. } = self;
        timeline.length = length;
        timeline.stacks = rows.iter().flat_map(|&row| [Some(row); 2]).collect();
        timeline.lanes.retain(|lane| lane.entries.count() > 0);
        timeline.sort();
        // Most forks are only a step on the way to an exec.
        let mut is_kept = vec![true; timeline.processes.len()];
        copies.into_iter().chain([Self::OTHERS.0]).for_each(|copy| is_kept[copy.0] = false);
        timeline.lanes.iter().for_each(|lane| is_kept[lane.process.0] = true);
        let mut kept = 0..;
        let places = Vec::from_iter(is_kept.iter().map(|&is_kept| is_kept.then(|| kept.next()).flatten()));
        timeline.lanes.iter_mut().for_each(|lane| lane.process.0 = places[lane.process.0].unwrap_or(0));
        let mut is_kept = is_kept.into_iter();
        timeline.processes.retain(|_| is_kept.next() == Some(true));
        timeline
    }
}
