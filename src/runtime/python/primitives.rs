//! Which queue, semaphore or event a thread or a task waits on, and whether it has a job in hand meanwhile.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::code::Code;
use super::frames::{frames, kept_slots, object_in, receiver_in, slots};
use super::objects::Objects;
use super::source::Sources;
use super::turns::Turn;
use crate::profile::role::{Call, Meaning};
use crate::runtime::tasks::{Errand, Primitive};
use crate::units::{Address, Task};
use crate::vocabulary;

/// gevent compiles these modules, so their methods have no frames.
const COMPILED: [(&str, Call); 4] = [
    ("gevent._gevent_cqueue.", Call::Queue),
    ("gevent._gevent_c_semaphore.", Call::Semaphore),
    ("gevent._gevent_cevent.", Call::Latch),
    ("gevent._gevent_cgreenlet.", Call::Join),
];

/// Remembers what it has read of each code object.
#[derive(Default)]
pub struct Primitives {
    meanings: FxHashMap<u64, Option<Meaning>>,
    /// These go by code object and instruction.
    turns: FxHashMap<[u64; 2], Option<Rc<Turn>>>,
    sources: Sources,
}

/// Returns the threads that queue for a resource. Each comes with its stack pointer.
pub fn queued_threads(objects: &Objects<'_>, threads: &[(Task, Address)]) -> Vec<Task> {
    let (layout, memory) = (objects.layout, objects.memory);
    let (states, mut primitives) = (Vec::from_iter(layout.thread_states(memory)), Primitives::default());
    let wait_of = |&state: &u64| {
        let mut frames = frames(objects, state);
        frames.reverse();
        let primitive = primitives.awaited(objects, &frames)?;
        // The main thread is the oldest. The C library keeps any other's descriptor at the top of its stack.
        let descriptor = Address(memory.word(state, layout.frames.thread_id));
        let &(task, _) = match states.last() == Some(&state) {
            true => threads.iter().find(|(task, _)| task.is_main_thread())?,
            false => threads.iter().filter(|&&(_, sp)| sp < descriptor).max_by_key(|&&(_, sp)| sp)?,
        };
        Some((task, primitive, Vec::from_iter(frames.iter().map(|&frame| objects.code_of(frame)))))
    };
    // Threads form a line if they have come to one object through the same functions.
    let mut lines = FxHashMap::<_, Vec<(Task, Errand)>>::default();
    for (task, primitive, codes) in states.iter().filter_map(wait_of) {
        lines.entry((primitive.object, codes)).or_default().push((task, primitive.errand));
    }
    let queued =
        lines.values().flat_map(|line| line.iter().filter(|(_, errand)| errand.is_queueing(line.len())));
    queued.map(|&(task, _)| task).collect()
}

impl Primitives {
    /// `frames` are outermost first. One primitive may be built on another, and the outer is the one that is shared.
    pub fn awaited(&mut self, objects: &Objects<'_>, frames: &[u64]) -> Option<Primitive> {
        let wrapper =
            frames.iter().enumerate().find_map(|(depth, &frame)| match self.meaning(objects, frame)? {
                Meaning::Wraps(kind) => Some((depth, kind)),
                _ => None,
            });
        let (callers, (kind, object)) = match wrapper {
            Some((depth, kind)) => {
                (&frames[..depth], (kind, object_in(objects, objects.first_local(frames[depth])?)))
            }
            None => (frames, compiled_receiver(objects, *frames.last()?)?),
        };
        let hands_out = matches!(kind, Call::Queue | Call::Semaphore);
        let errand = hands_out.then(|| self.errand(objects, callers, object)).flatten();
        Some(Primitive { kind, object: Address(object), errand: errand.unwrap_or(Errand::Unknown) })
    }

    fn meaning(&mut self, objects: &Objects<'_>, frame: u64) -> Option<Meaning> {
        let code = objects.code_of(frame);
        let look_up = || {
            vocabulary::role(&Code::read(objects.layout, objects.memory, code)?.frame(None)?, None).meaning
        };
        *self.meanings.entry(code).or_insert_with(look_up)
    }

    /// Goes outward from the wait to the function in which the thread or the task began.
    fn errand(&mut self, objects: &Objects<'_>, callers: &[u64], awaited: u64) -> Option<Errand> {
        let (mut errand, mut has_met_a_loop) = (None, false);
        for &frame in callers.iter().rev() {
            if matches!(
                self.meaning(objects, frame),
                Some(Meaning::Idle | Meaning::RunsTask | Meaning::StartUp)
            ) {
                break;
            }
            let turn = self.turn(objects, frame)?;
            // What comes before a loop only sets it up.
            let takes = turn.takes.iter().filter(|_| turn.loops > 0 || !has_met_a_loop);
            let mut earlier =
                takes.filter_map(|path| objects.value_at(frame, path)).take_while(|&one| one != awaited);
            if earlier.any(|source| is_a_source_of_jobs(objects, source)) {
                // An inner loop may take the parts of its job from a queue of its own.
                return Some(if turn.loops > 1 || has_met_a_loop {
                    Errand::OneJob
                } else {
                    Errand::HasTakenAJob
                });
            }
            has_met_a_loop |= turn.may_loop;
            errand = Some(Errand::OneJob);
        }
        errand.filter(|_| !has_met_a_loop)
    }

    fn turn(&mut self, objects: &Objects<'_>, frame: u64) -> Option<Rc<Turn>> {
        let (address, instruction) =
            (objects.code_of(frame), objects.memory.word(frame, objects.layout.frames.instruction));
        let read = || Some(Rc::new(Turn::of(&self.sources.of(objects, frame)?.so_far)));
        self.turns.entry([address, instruction]).or_insert_with(read).clone()
    }
}

/// Sockets and queues are, while a dict also has a `get`. The queues that are written in Python all have a bound.
fn is_a_source_of_jobs(objects: &Objects<'_>, object: u64) -> bool {
    const IN_C: [&str; 3] = ["_socket.socket", "_queue.SimpleQueue", COMPILED[0].0];
    objects.type_of(object).is_some_and(|class| IN_C.iter().any(|name| class.built_on.starts_with(name)))
        || ["maxsize", "_maxsize"].iter().any(|name| objects.attribute(object, name).is_some())
}

/// Finds the object whose method a frame is calling. It follows what the frame's `with` statements keep.
fn compiled_receiver(objects: &Objects<'_>, frame: u64) -> Option<(Call, u64)> {
    /// The slots are those of a loop's iterator, a method and its object. Any further ones may be stale.
    const OF_A_CALL: u64 = 3;
    let kept = kept_slots(objects, frame).unwrap_or(0);
    slots(objects, frame, kept + OF_A_CALL)?.skip(kept as usize).find_map(|slot| {
        let object = receiver_in(objects, slot)?;
        let class = objects.type_of(object)?;
        let &(_, kind) = COMPILED.iter().find(|(module, _)| class.built_on.starts_with(module))?;
        Some((kind, object))
    })
}
