//! Telling a thread that waits for work from one whose work waits. A wait in doubt is never idle.
//! `docs/reference/off-cpu.md` states the rule.

mod siblings;
mod stack;

use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use self::siblings::Siblings;
use self::stack::{Classifier, Evidence, Position, Wait};
use crate::profile::{Frame, FrameId, NodeId, Tree};
use crate::runtime::vocabulary::Call;
use crate::units::Task;

/// More than one thread waits, on average.
const CROWD: f64 = 1.5;

/// The stacks whose waits have a known purpose.
#[derive(Default)]
pub struct Purposes {
    /// These wait for work. Each has the name of the function that waits.
    pub idle: FxHashMap<NodeId, String>,
    /// These queue for a resource, such as a pooled connection, in the middle of their work.
    pub queued: FxHashSet<NodeId>,
    /// These may do either.
    pub in_doubt: FxHashSet<NodeId>,
}

impl Purposes {
    /// `waits` tells which threads waited in which stacks, during a recording of that length. `queued` are the
    /// threads that their runtime has shown to queue at the end.
    pub fn of_recording(
        stacks: &Tree<Frame>,
        waits: &[(Task, NodeId)],
        queued: &[Task],
        length: Duration,
    ) -> Self {
        let length = length.max(Duration::from_millis(1));
        let times = stacks.leaves().map(|leaf| (leaf, Duration::from_micros(stacks.own(leaf).waiting.0)));
        Self::of(stacks, waits, queued, times.map(|(leaf, time)| (leaf, time.div_duration_f64(length))))
    }

    /// `threads` has one stack for each thread.
    pub fn of_moment(stacks: &Tree<Frame>, threads: &[(Task, NodeId)], queued: &[Task]) -> Self {
        Self::of(stacks, threads, queued, threads.iter().map(|&(_, leaf)| (leaf, 1.0)))
    }

    /// `times` has the mean number of threads that wait in each stack.
    fn of(
        stacks: &Tree<Frame>,
        waits: &[(Task, NodeId)],
        queued: &[Task],
        times: impl Iterator<Item = (NodeId, f64)>,
    ) -> Self {
        let mut purposes = Self::default();
        if waits.is_empty() {
            return purposes;
        }
        // The answer must not depend on whether frames have their lines.
        let (functions, moved) = stacks.map_with_nodes(Frame::function);
        let (mut classifier, mut positions) = (Classifier::new(&functions), FxHashMap::default());
        let mut siblings = FxHashMap::<Option<FrameId>, Siblings>::default();
        let mut by_thread = FxHashMap::<Task, Vec<(NodeId, Wait)>>::default();
        let queued = FxHashSet::from_iter(queued);
        for &(task, leaf) in waits {
            let leaf = moved(leaf);
            let position: &Position = positions.entry(leaf).or_insert_with(|| classifier.position(leaf));
            siblings.entry(position.routine).or_default().add_thread(task, position, queued.contains(&task));
            let wait = position.wait.filter(|wait| wait.may_be_for_work());
            by_thread.entry(task).or_default().extend(wait.map(|wait| (leaf, wait)));
        }
        for (position, time) in times.filter_map(|(leaf, time)| Some((positions.get(&moved(leaf))?, time))) {
            siblings.entry(position.routine).or_default().add_time(position, time);
        }
        let in_turns = during_turns(&functions, &by_thread);
        for leaf in FxHashSet::from_iter(waits.iter().map(|&(_, leaf)| leaf)) {
            let Position { routine, place, wait, .. } = positions[&moved(leaf)];
            let (Some(place), Some(Wait { call, asker, evidence, .. })) = (place, wait) else { continue };
            let siblings = &siblings[&routine];
            let may_be_held = || routine.is_some() && siblings.may_hold_a_pool();
            let is_held = || routine.is_some() && siblings.hold_a_pool();
            let line = siblings.line_at(place);
            // All the routines of a stripped program look alike.
            let goes_round =
                || line.is_fed_by_siblings() && is_held() && !is_nameless(functions.frame(asker));
            let (is_idle, is_queued) = match evidence {
                _ if in_turns.contains(&moved(leaf)) => (false, false),
                Evidence::KnownIdle | Evidence::IdleCall => (true, false),
                Evidence::KnownPool | Evidence::InRequest => (false, true),
                _ if goes_round() => (false, true),
                // A function's wait for a job and its wait for a resource have the same stack.
                _ if siblings.queued_at(place) > 0.0 => {
                    (false, siblings.queued_at(place) > line.length / 2.0)
                }
                // A lock lets one thread through at a time too, and so explains a whole number.
                Evidence::InRoutine if siblings.contend_for_a_lock() => (true, false),
                // In a stripped program, a sibling has to have been seen here.
                Evidence::InRoutine
                    if is_nameless(functions.frame(asker)) && !siblings.take_turns_at(place) =>
                {
                    (true, false)
                }
                Evidence::InRoutine | Evidence::NearRoutine => (!may_be_held(), false),
                Evidence::Deep => {
                    (false, is_held() && siblings.take_turns_at(place) && !line.is_fed_by_others())
                }
                Evidence::InTask => (false, is_held() && !line.is_fed_by_others()),
                // One producer that waits for room is a stage of a pipeline.
                Evidence::PermitInTask => (false, is_held() || line.length >= CROWD),
            };
            if is_idle {
                let mut frames = functions.ancestry(asker).map(|node| functions.frame(node));
                let named = frames.find(|frame| !is_nameless(frame) || frame.name.starts_with("[lib"));
                purposes.idle.insert(leaf, named.map(|frame| frame.name.to_string()).unwrap_or_default());
            } else if is_queued {
                purposes.queued.insert(leaf);
            } else if call != Some(Call::Poll) && line.length >= CROWD && !line.is_fed_by_others() {
                purposes.in_doubt.insert(leaf);
            }
        }
        purposes
    }
}

fn is_nameless(frame: &Frame) -> bool {
    frame.name.starts_with('[')
}

impl Wait {
    fn may_be_for_work(self) -> bool {
        matches!(
            self.evidence,
            Evidence::KnownIdle | Evidence::IdleCall | Evidence::InRoutine | Evidence::NearRoutine
        )
    }

    fn is_a_loop(self) -> bool {
        !matches!(self.call, None | Some(Call::Join | Call::Signal))
    }

    /// Tells whether this wait, in the same thread, shows that `other` happens during a turn of the loop.
    fn encloses(self, other: Self) -> bool {
        let is_shallower = self.depth.zip(other.depth).is_some_and(|(depth, others)| depth < others);
        match (self.call, other.call) {
            (Some(Call::EventQueue), Some(Call::EventQueue)) => is_shallower,
            (Some(Call::EventQueue), _) => true,
            (_, Some(Call::EventQueue)) => false,
            _ => is_shallower,
        }
    }
}

/// Returns the stacks that look like waits for work, but happen during a turn of a loop that waits elsewhere.
fn during_turns(stacks: &Tree<Frame>, by_thread: &FxHashMap<Task, Vec<(NodeId, Wait)>>) -> FxHashSet<NodeId> {
    let all = by_thread.values().flatten().map(|&(_, wait)| wait);
    let whole_loops = all.filter(|wait| wait.is_a_loop() && wait.depth.is_some());
    let loops = FxHashSet::from_iter(whole_loops.map(|wait| wait.asker));
    let mut found = FxHashSet::default();
    for waits in by_thread.values() {
        let outermost = [true, false].map(|is_event_queue| {
            let own = waits.iter().map(|&(_, wait)| wait).filter(|wait| wait.is_a_loop());
            let of_kind = own.filter(|wait| (wait.call == Some(Call::EventQueue)) == is_event_queue);
            of_kind.min_by_key(|wait| (wait.depth.is_none(), wait.depth))
        });
        for &(leaf, wait) in waits.iter().filter(|(_, wait)| wait.evidence != Evidence::KnownIdle) {
            // A thread that is stuck in a handler never shows its loop, but its siblings do.
            let is_under_a_loop = || {
                wait.call != Some(Call::EventQueue)
                    && stacks.ancestry(wait.asker).skip(1).any(|node| loops.contains(&node))
            };
            if outermost.iter().flatten().any(|outer| outer.encloses(wait)) || is_under_a_loop() {
                found.insert(leaf);
            }
        }
    }
    found
}

#[cfg(test)]
mod tests;
