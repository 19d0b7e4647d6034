//! The most recent part of a recording that goes on.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use crate::presenter::Presenter;
use crate::profile::{About, Frame, Profile, Timeline, Timing, Tree};
use crate::report::summary::Summary;
use crate::report::window::{is_a_level, summarise};
use crate::sink::GraphRecording;
use crate::units::{Timestamp, Weight};

/// It holds whole periods, so what they have learnt of stacks and names goes with them.
pub struct Window {
    length: Duration,
    /// This holds for all periods.
    about: About,
    periods: VecDeque<Period>,
}

struct Period {
    start: Timestamp,
    profile: Profile,
    summary: Summary,
}

impl Period {
    fn end(&self) -> Timestamp {
        self.start + self.profile.timing.length.unwrap_or_default()
    }
}

/// A stretch of a window, as one profile.
pub struct Excerpt {
    pub start: Timestamp,
    pub profile: Profile,
    pub summary: Summary,
}

impl Window {
    pub fn new(length: Duration, about: About) -> Self {
        Self { length, about, periods: VecDeque::new() }
    }

    pub fn add(&mut self, recording: GraphRecording, presenter: &Presenter) {
        let (start, summary) = (recording.origin, Summary::of(&recording));
        let profile = presenter.recording(recording, &self.about);
        // A window can end at any time in the newest period.
        let adds_up = !is_a_level(profile.quantity.as_deref());
        self.periods.retain(|old| adds_up && start.since(old.end()) < self.length);
        self.periods.push_back(Period { start, profile, summary });
    }

    pub fn end(&self) -> Timestamp {
        self.periods.back().map(Period::end).unwrap_or_default()
    }

    /// Returns what is known of `length` before `end`. Of a level, such as the memory that is held, that is the
    /// newest period.
    pub fn before(&self, end: Timestamp, length: Duration) -> Option<Excerpt> {
        let (end, first) = (end.min(self.end()), self.periods.front()?);
        if is_a_level(first.profile.quantity.as_deref()) {
            let (profile, summary) = (first.profile.clone(), first.summary.clone());
            return Some(Excerpt { start: first.start, profile, summary });
        }
        let range = first.start + end.since(first.start).saturating_sub(length)..end;
        let overlaps = |period: &&Period| period.end().min(range.end) > period.start.max(range.start);
        let parts = Vec::from_iter(self.periods.iter().filter(overlaps));
        let Period { start: origin, profile: main, .. } = parts.first()?;
        let (stacks, timeline, weights) = joined(&parts, &range);
        let start = main.timing.start.and_then(|start| {
            start.checked_add(range.start.since(*origin))?.checked_sub(origin.since(range.start))
        });
        let mut profile = Profile {
            title: main.title.clone(),
            quantity: main.quantity.clone(),
            timing: Timing { start, length: Some(timeline.length), period: main.timing.period },
            grain: parts
                .iter()
                .map(|part| part.profile.grain)
                .reduce(|sum, grain| sum + grain)
                .unwrap_or_default(),
            timeline: Some(timeline),
            ..Profile::new(main.unit.clone(), stacks)
        };
        let summary = summarise(&profile, parts.iter().map(|part| &part.summary).zip(weights).collect())?;
        profile.subtitle = summary.subtitle(&self.about.target);
        profile.about = summary.added_to(&self.about);
        Some(Excerpt { start: range.start, profile, summary })
    }
}

/// Also returns the weight that each part has in the range.
fn joined(parts: &[&Period], range: &Range<Timestamp>) -> (Tree<Frame>, Timeline, Vec<Weight>) {
    let timelines =
        parts.iter().filter_map(|part| Some((part.start, &part.profile, part.profile.timeline.as_ref()?)));
    let resolution =
        timelines.clone().map(|(.., timeline)| timeline.resolution).max().unwrap_or(Timeline::FINEST);
    let (mut stacks, mut whole) =
        (Tree::default(), Timeline::empty(range.end.since(range.start), resolution));
    let mut weights = Vec::new();
    for (origin, part, timeline) in timelines {
        let frames = Vec::from_iter(part.stacks.frames().iter().map(|frame| stacks.intern(frame)));
        let nodes =
            stacks.graft(&part.stacks, |stacks, caller, frame| stacks.callee(caller, frames[frame.index()]));
        let wanted = timeline.snapped(range.start.since(origin)..range.end.since(origin));
        let entries = timeline.lanes.iter().flat_map(|lane| lane.entries.iter());
        weights.push(entries.filter_map(|entry| entry.within(&wanted)).map(|entry| entry.weight).sum());
        whole.add(timeline, &wanted, origin.since(range.start), |node| nodes[node.index()]);
    }
    whole.sort();
    (whole.weigh(&stacks), whole, weights)
}
