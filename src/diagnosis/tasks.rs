//! Which suspended tasks queue for a resource, judged from a few looks at them.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::activity::Activity;
use super::evidence::{ActivityTime, TaskQueues, Waiters};
use crate::profile::role::{Call, Meaning, Serving};
use crate::profile::{Frame, NodeId, Tree};
use crate::runtime::{Primitive, TaskList, TaskStack};
use crate::units::{Pid, Weight};
use crate::vocabulary;

/// What the looks at one process have seen of one kind of task.
#[derive(Default)]
pub struct Sightings {
    stacks: Tree<Frame>,
    places: FxHashMap<NodeId, StackSightings>,
    looks: usize,
    at_first_look: FxHashSet<String>,
}

/// The sightings in one stack, over all looks.
#[derive(Default)]
struct StackSightings {
    call: Option<Call>,
    count: usize,
    /// These waited on one object together with another task.
    together: usize,
    /// Those of `together` that did not exist at the first look.
    newcomers: usize,
    /// The source shows that these have a job in hand.
    with_a_job: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Purpose {
    Queued,
    InDoubt,
    Alone,
}

impl Sightings {
    pub fn add(&mut self, list: TaskList) {
        let sharers = Primitive::sharers(list.awaited.iter().flatten());
        for (task, awaited) in list.found.into_iter().zip(list.awaited) {
            let TaskStack::Named(frames) = task.stack else { continue };
            let frames =
                Vec::from_iter(frames.into_iter().rev().map(|frame| vocabulary::with_role(frame, None)));
            let place = self.places.entry(self.stacks.add(&frames, Weight::ONE)).or_default();
            place.count += 1;
            if let Some(awaited) = awaited {
                place.call = Some(awaited.kind);
                let is_together = sharers[&awaited.object] > 1;
                let is_new = self.looks > 0 && !self.at_first_look.contains(&task.id);
                place.together += usize::from(is_together);
                place.newcomers += usize::from(is_together && is_new);
                place.with_a_job += usize::from(awaited.errand.is_queueing(sharers[&awaited.object]));
            }
            if self.looks == 0 {
                self.at_first_look.insert(task.id);
            }
        }
        self.looks += 1;
    }

    pub fn add_to(&self, queues: &mut TaskQueues, pid: Pid, noun: &'static str) {
        let judged = Vec::from_iter(self.places.keys().filter_map(|&leaf| Some((leaf, self.judge(leaf)?))));
        for (wanted, all) in [
            (Purpose::Queued, &mut queues.queued),
            (Purpose::InDoubt, &mut queues.in_doubt),
            (Purpose::Alone, &mut queues.alone),
        ] {
            let mut waiters = Waiters { pid, noun, length: 0.0, stacks: Vec::new() };
            for &(leaf, (_, count)) in judged.iter().filter(|(_, (purpose, _))| *purpose == wanted) {
                let activity = Activity::of_wait(&self.frames(leaf));
                waiters.stacks.push(ActivityTime::of(Rc::new(activity), Weight(count as u64)));
                waiters.length += count as f64 / self.looks as f64;
            }
            all.extend(Some(waiters).filter(|waiters| waiters.length > 0.0));
        }
    }

    /// Returns the purpose of the waits in a stack, and the number of sightings that it holds for.
    fn judge(&self, leaf: NodeId) -> Option<(Purpose, usize)> {
        let StackSightings { call, count, together, newcomers, with_a_job } = self.places[&leaf];
        let frames = self.frames(leaf);
        let meanings = Vec::from_iter(frames.iter().map(|frame| frame.role.meaning));
        // A pool also opens connections, so the task has to be in its wait.
        let pool = meanings.iter().position(|&meaning| meaning == Some(Meaning::Pool));
        if pool.is_some_and(|depth| depth == 0 || call.is_some()) {
            return Some((Purpose::Queued, count));
        }
        let is_in_request = frames.iter().find_map(|frame| frame.role.serving) == Some(Serving::Request);
        let is_a_wait = |meaning: &&Option<Meaning>| matches!(meaning, Some(Meaning::Wraps(_)));
        let callers = meanings.iter().rev().take_while(|meaning| !is_a_wait(meaning)).count();
        if call == Some(Call::Semaphore) && together == 0 && count >= self.looks {
            return Some((Purpose::Alone, count));
        }
        // The program's own code awaits a bare future, which may be a permit, as Tornado's are.
        let is_own = frames
            .first()
            .and_then(|frame| frame.source.as_ref())
            .is_some_and(|source| !vocabulary::is_library(&source.file));
        if call.is_none() && is_in_request && is_own && count > 2 * self.looks {
            return Some((Purpose::InDoubt, count));
        }
        let purpose = match call.filter(|_| together > 0)? {
            Call::Semaphore => Purpose::Queued,
            // `wait_for` starts a task that has only the wait, and whose caller is unknown.
            Call::Queue | Call::Event if callers == 0 => return None,
            // A request that waits on a condition may be a subscriber to news.
            Call::Queue if is_in_request => Purpose::Queued,
            // Workers stay, while a task that is started for one job comes and goes.
            Call::Queue | Call::Event if newcomers > 1 || with_a_job > 0 => Purpose::Queued,
            Call::Queue | Call::Event if is_in_request || callers > 1 || self.has_busy_siblings(leaf) => {
                Purpose::InDoubt
            }
            _ => return None,
        };
        Some((purpose, together))
    }

    /// Returns them leaf first.
    fn frames(&self, leaf: NodeId) -> Vec<&Frame> {
        self.stacks.ancestry(leaf).map(|node| self.stacks.frame(node)).collect()
    }

    /// Tells whether one or more tasks that began in the same function are elsewhere, on average.
    fn has_busy_siblings(&self, leaf: NodeId) -> bool {
        // A task's frame has the line that it is at.
        let routine = |leaf| {
            self.frames(leaf)
                .pop()
                .map(|frame| frame.script_code().map(|code| (&code.function, &code.path)).ok_or(frame))
        };
        let own = routine(leaf);
        let others = self.places.iter().filter(|&(&other, _)| other != leaf && routine(other) == own);
        others.map(|(_, place)| place.count).sum::<usize>() >= self.looks
    }
}
