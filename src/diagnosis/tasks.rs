//! Which suspended tasks queue for a resource, judged from a few looks at them.

use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::activity::Reader;
use super::evidence::{Spent, TaskQueues, Waiters};
use crate::analysis::waits::idle::Purposes;
use crate::profile::{Frame, FrameKind, NodeId, Tree};
use crate::runtime::vocabulary::{self, Call, Meaning, Serving};
use crate::runtime::{Primitive, TaskList, TaskStack};
use crate::units::{Pid, Weight};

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
            let TaskStack::Named(mut frames) = task.stack else { continue };
            // A recording's stacks have their process at the root.
            frames.push(Frame::new("", FrameKind::Task));
            frames.reverse();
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
        let mut reader = Reader::default();
        let judged = Vec::from_iter(self.places.keys().filter_map(|&leaf| Some((leaf, self.judge(leaf)?))));
        for (wanted, all) in [
            (Purpose::Queued, &mut queues.queued),
            (Purpose::InDoubt, &mut queues.in_doubt),
            (Purpose::Alone, &mut queues.alone),
        ] {
            let mut waiters = Waiters { pid, noun, length: 0.0, stacks: Vec::new() };
            for &(leaf, (_, count)) in judged.iter().filter(|(_, (purpose, _))| *purpose == wanted) {
                let activity = reader.read(&self.stacks, leaf, true, &Purposes::default());
                waiters.stacks.push(Spent::of(Rc::new(activity), Weight(count as u64)));
                waiters.length += count as f64 / self.looks as f64;
            }
            all.extend(Some(waiters).filter(|waiters| waiters.length > 0.0));
        }
    }

    /// Returns the purpose of the waits in a stack, and the number of sightings that it holds for.
    fn judge(&self, leaf: NodeId) -> Option<(Purpose, usize)> {
        let StackSightings { call, count, together, newcomers, with_a_job } = self.places[&leaf];
        let names = self.names(leaf);
        let meanings = Vec::from_iter(names.iter().map(|name| vocabulary::meaning(name)));
        // A pool also opens connections, so the task has to be in its wait.
        let pool = meanings.iter().position(|&meaning| meaning == Some(Meaning::Pool));
        if pool.is_some_and(|depth| depth == 0 || call.is_some()) {
            return Some((Purpose::Queued, count));
        }
        let is_in_request = names.iter().find_map(|name| vocabulary::serving(name)) == Some(Serving::Request);
        let is_a_wait = |meaning: &&Option<Meaning>| matches!(meaning, Some(Meaning::Wraps(_)));
        let callers = meanings.iter().rev().take_while(|meaning| !is_a_wait(meaning)).count();
        if call == Some(Call::Semaphore) && together == 0 && count >= self.looks {
            return Some((Purpose::Alone, count));
        }
        // The program's own code awaits a bare future, which may be a permit, as Tornado's are.
        let is_own = self
            .stacks
            .frame(leaf)
            .source
            .as_ref()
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
    fn names(&self, leaf: NodeId) -> Vec<&Arc<str>> {
        let frames = self.stacks.ancestry(leaf).map(|node| self.stacks.frame(node));
        frames.filter(|frame| frame.kind != FrameKind::Task).map(|frame| &frame.name).collect()
    }

    /// Tells whether one or more tasks that began in the same function are elsewhere, on average.
    fn has_busy_siblings(&self, leaf: NodeId) -> bool {
        // The name of a task's frame has the line that it is at.
        let routine = |leaf| {
            self.names(leaf).pop().map(|name| name.rsplit_once(':').map_or(&**name, |(start, _)| start))
        };
        let own = routine(leaf);
        let others = self.places.iter().filter(|&(&other, _)| other != leaf && routine(other) == own);
        others.map(|(_, place)| place.count).sum::<usize>() >= self.looks
    }
}
