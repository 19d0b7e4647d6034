//! The most recent part of a recording that goes on.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use crate::profile::{About, Profile, Timeline, Timing, Tree};
use crate::text::{duration, shortened};
use crate::units::Timestamp;

/// It holds whole periods, so what they have learnt of stacks and names goes with them.
pub struct Window {
    length: Duration,
    /// Each has the time at which it began.
    periods: VecDeque<(Timestamp, Profile)>,
}

fn end_of((start, period): &(Timestamp, Profile)) -> Timestamp {
    *start + period.timing.length.unwrap_or_default()
}

impl Window {
    pub fn new(length: Duration) -> Self {
        Self { length, periods: VecDeque::new() }
    }

    pub fn add(&mut self, start: Timestamp, period: Profile) {
        // A window can end at any time in the newest period.
        self.periods.retain(|old| start.since(end_of(old)) < self.length);
        self.periods.push_back((start, period));
    }

    pub fn end(&self) -> Timestamp {
        self.periods.back().map(end_of).unwrap_or_default()
    }

    /// Returns what is known of `length` before `end`, with the time at which that starts.
    pub fn before(&self, end: Timestamp, length: Duration) -> Option<(Timestamp, Profile)> {
        let (end, first) = (end.min(self.end()), self.periods.front()?.0);
        let range = first + end.since(first).saturating_sub(length)..end;
        let overlap =
            |period: &(Timestamp, Profile)| end_of(period).min(range.end).since(period.0.max(range.start));
        let parts = Vec::from_iter(self.periods.iter().filter(|period| !overlap(period).is_zero()));
        let (origin, main) = parts.iter().max_by_key(|period| overlap(period))?;
        let (stacks, timeline) = joined(&parts, &range);
        let mut about = About { summary: Vec::new(), warnings: Vec::new(), ..main.about.clone() };
        // The same warning comes in each period, with other figures.
        let kind = |warning: &str| String::from_iter(warning.chars().filter(|letter| letter.is_alphabetic()));
        for warning in
            main.about.warnings.iter().chain(parts.iter().flat_map(|(_, part)| &part.about.warnings))
        {
            if about.warnings.iter().all(|known| kind(known) != kind(warning)) {
                about.warnings.push(warning.clone());
            }
        }
        about
            .summary
            .extend(main.about.summary.get(1).map(|quality| format!("in its longest period: {quality}")));
        let start = main.timing.start.and_then(|start| {
            start.checked_add(range.start.since(*origin))?.checked_sub(origin.since(range.start))
        });
        let profile = Profile {
            title: main.title.clone(),
            subtitle: format!(
                "{}, {}, the last {}",
                shortened(&about.target, 70),
                about.events,
                duration(timeline.length)
            ),
            quantity: main.quantity.clone(),
            timing: Timing { start, length: Some(timeline.length), period: main.timing.period },
            grain: parts
                .iter()
                .map(|(_, part)| part.grain)
                .reduce(|sum, grain| sum + grain)
                .unwrap_or_default(),
            about,
            timeline: Some(timeline),
            ..Profile::new(main.unit.clone(), stacks)
        };
        Some((range.start, profile))
    }
}

fn joined(
    parts: &[&(Timestamp, Profile)],
    range: &Range<Timestamp>,
) -> (Tree<crate::profile::Frame>, Timeline) {
    let timelines = parts.iter().filter_map(|(origin, part)| Some((*origin, part, part.timeline.as_ref()?)));
    let resolution =
        timelines.clone().map(|(.., timeline)| timeline.resolution).max().unwrap_or(Timeline::FINEST);
    let (mut stacks, mut whole) =
        (Tree::default(), Timeline::empty(range.end.since(range.start), resolution));
    for (origin, part, timeline) in timelines {
        let frames = Vec::from_iter(part.stacks.frames().iter().map(|frame| stacks.intern(frame)));
        let nodes =
            stacks.graft(&part.stacks, |stacks, caller, frame| stacks.callee(caller, frames[frame.index()]));
        let wanted = timeline.snapped(range.start.since(origin)..range.end.since(origin));
        whole.add(timeline, &wanted, origin.since(range.start), |node| nodes[node.index()]);
    }
    whole.sort();
    (whole.weigh(&stacks), whole)
}
