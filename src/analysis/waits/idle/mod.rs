//! Telling a thread that waits for work from one whose work waits. A wait in doubt is never idle.
//! `docs/reference/off-cpu.md` states the rule.

mod siblings;
mod stack;

use std::time::Duration;

use indexmap::{IndexMap, IndexSet};
use rustc_hash::{FxHashMap, FxHashSet};

use self::siblings::Siblings;
use self::stack::{Evidence, Position, Site, Wait};
use crate::profile::role::{Call, Trait};
use crate::profile::{Frame, FrameId, Tree};
use crate::rows::{Purpose, RowId, Rows};
use crate::units::Task;

/// More than one thread waits, on average.
const CROWD: f64 = 1.5;

/// Returns the rows whose waits have a known purpose. Their weights are microseconds, in a recording of that length.
/// `queued` are the threads that their runtime has shown to queue at the end. `rowless` is the most time that threads
/// can have lived outside the rows, where that is known.
pub fn purposes(
    rows: &Rows,
    queued: &[Task],
    length: Duration,
    rowless: Option<Duration>,
) -> FxHashMap<RowId, Purpose> {
    if rows.waits.is_empty() {
        return FxHashMap::default();
    }
    // The answer must not depend on whether frames have their lines.
    let (functions, moved) = rows.stacks.map_with_nodes(Frame::function);
    let (mut processes, mut positions) = (IndexSet::new(), IndexMap::<RowId, Position>::new());
    let mut siblings = FxHashMap::<Option<FrameId>, Siblings>::default();
    let mut by_thread = FxHashMap::<Task, Vec<(Site, Wait)>>::default();
    let queued = FxHashSet::from_iter(queued);
    for &(task, id) in &rows.waits {
        let position = positions.entry(id).or_insert_with(|| {
            let (row, process) = (rows.row(id), processes.insert_full(rows.row(id).process()).0);
            let waker = row.waker.as_ref().map(|waker| moved(waker.stack));
            Position::of(&functions, Site { process, node: moved(row.stack) }, waker, &row.tags)
        });
        siblings.entry(position.routine).or_default().add_thread(task, position, queued.contains(&task));
        let wait = position.wait.filter(|wait| wait.may_be_for_work());
        by_thread.entry(task).or_default().extend(position.place.zip(wait));
    }
    let in_threads = |time: Duration| time.div_duration_f64(length.max(Duration::from_millis(1)));
    for (&id, position) in &positions {
        let threads = in_threads(Duration::from_micros(rows.weight(id).0));
        siblings.entry(position.routine).or_default().add_time(position, threads);
    }
    for one in siblings.values_mut() {
        one.rowless = rowless.map(in_threads);
    }
    let in_turns = during_turns(&functions, &by_thread);
    let judge = |Position { routine, place, wait, .. }| {
        let (place, Wait { call, asker, evidence, .. }) = (place?, wait?);
        let siblings = &siblings[&routine];
        let may_be_held = || routine.is_some() && siblings.may_hold_a_pool();
        let is_held = || routine.is_some() && siblings.hold_a_pool();
        let line = siblings.line_at(place);
        // All the routines of a stripped program look alike.
        let goes_round =
            || line.is_fed_by_siblings() && is_held() && !is_nameless(functions.frame(asker.node));
        let (is_idle, is_queued) = match evidence {
            _ if in_turns.contains(&place) => (false, false),
            Evidence::KnownIdle | Evidence::IdleCall => (true, false),
            Evidence::KnownPool | Evidence::InRequest => (false, true),
            _ if goes_round() => (false, true),
            // A function's wait for a job and its wait for a resource have the same stack.
            _ if siblings.queued_at(place) > 0.0 => (false, siblings.queued_at(place) > line.length / 2.0),
            // A lock lets one thread through at a time too, and so explains a whole number.
            Evidence::InRoutine if siblings.contend_for_a_lock() => (true, false),
            // In a stripped program, a sibling has to have been seen here.
            Evidence::InRoutine
                if is_nameless(functions.frame(asker.node)) && !siblings.take_turns_at(place) =>
            {
                (true, false)
            }
            Evidence::InRoutine | Evidence::NearRoutine => (!may_be_held(), false),
            Evidence::Deep => (false, is_held() && siblings.take_turns_at(place) && !line.is_fed_by_others()),
            Evidence::InTask => (false, is_held() && !line.is_fed_by_others()),
            // One producer that waits for room is a stage of a pipeline.
            Evidence::PermitInTask => (false, is_held() || line.length >= CROWD),
        };
        if is_idle {
            let mut frames = functions.ancestry(asker.node).map(|node| functions.frame(node));
            let named = frames.find(|frame| !is_nameless(frame) || frame.role.has(Trait::UnnamedInLibrary));
            let process = || processes[place.process].cloned();
            return Some(Purpose::Idle(
                named.map(|frame| frame.name.clone()).or_else(process).unwrap_or_default(),
            ));
        }
        let is_in_doubt = call != Some(Call::Poll) && line.length >= CROWD && !line.is_fed_by_others();
        is_queued.then_some(Purpose::Queued).or(is_in_doubt.then_some(Purpose::InDoubt))
    };
    positions.into_iter().filter_map(|(id, position)| Some((id, judge(position)?))).collect()
}

fn is_nameless(frame: &Frame) -> bool {
    frame.role.has(Trait::Nameless)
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
fn during_turns(stacks: &Tree<Frame>, by_thread: &FxHashMap<Task, Vec<(Site, Wait)>>) -> FxHashSet<Site> {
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
                    && stacks
                        .ancestry(wait.asker.node)
                        .skip(1)
                        .any(|node| loops.contains(&Site { node, ..wait.asker }))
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
