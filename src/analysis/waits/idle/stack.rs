//! What one stack, taken by itself, says about the work that its thread is in the middle of.

use rustc_hash::FxHashMap;

use crate::profile::{Frame, FrameId, FrameKind, NodeId, Tree};
use crate::runtime::vocabulary::{self, Call, Meaning, Serving, Verdict};

#[derive(Clone, Copy, Default)]
pub struct Position {
    /// The thread's own function, or that of the task that it runs. Threads that agree in it are siblings.
    pub routine: Option<FrameId>,
    /// The innermost user frame of a thread that sleeps.
    pub place: Option<NodeId>,
    pub is_for_a_lock: bool,
    pub wait: Option<Wait>,
    /// The routine of the thread that ended the wait, where the stack has that thread's too.
    pub waker: Option<FrameId>,
}

/// A wait of a kind in which threads wait for work, or queue for a resource.
#[derive(Clone, Copy)]
pub struct Wait {
    pub call: Option<Call>,
    /// The function for which the call is made.
    pub asker: NodeId,
    /// The asker's real frames, then its inlined ones. A truncated stack has no depth.
    pub depth: Option<(usize, usize)>,
    pub evidence: Evidence,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evidence {
    /// The runtime or the server is known to wait for work here.
    KnownIdle,
    /// The call takes in new work or ends a thread's life, as `accept` and `pthread_join` do.
    IdleCall,
    /// The thread's own function makes the call, so no request is on the stack.
    InRoutine,
    /// One function lies between, which may be a queue's or a pool's.
    NearRoutine,
    /// More functions lie between, or their number is not known.
    Deep,
    /// A pool of threads is running a task, or the call counts out permits.
    InTask,
    /// Both of those are so.
    PermitInTask,
    /// A known server is handling a request.
    InRequest,
    /// The library is known to hand out resources here.
    KnownPool,
}

pub struct Classifier<'a> {
    stacks: &'a Tree<Frame>,
    meanings: FxHashMap<FrameId, (Option<Meaning>, Option<Serving>, bool)>,
}

struct Step<'a> {
    node: NodeId,
    frame: &'a Frame,
    meaning: Option<Meaning>,
    serving: Option<Serving>,
    takes_a_lock: bool,
}

/// A sleeper's user frames, leaf first.
#[derive(Default)]
struct UserFrames<'a> {
    steps: Vec<Step<'a>>,
    is_in_futex: bool,
    is_runnable: bool,
    /// Under a script, the native frames are the interpreter's, or those of a library that the script uses.
    is_in_script: bool,
    waker: Option<FrameId>,
}

impl Step<'_> {
    fn is_script(&self) -> bool {
        self.frame.kind == FrameKind::Jit
    }

    fn runs_tasks(&self) -> bool {
        matches!(self.meaning, Some(Meaning::Idle | Meaning::RunsTask))
    }
}

impl<'a> Classifier<'a> {
    pub fn new(stacks: &'a Tree<Frame>) -> Self {
        Self { stacks, meanings: FxHashMap::default() }
    }

    pub fn position(&mut self, leaf: NodeId) -> Position {
        let frames = self.user_frames(leaf);
        let routine = frames.routine().map(|step| self.stacks.frame_id(step.node));
        if frames.is_runnable {
            return Position { routine, ..Position::default() };
        }
        let names = Vec::from_iter(frames.steps.iter().map(|step| &*step.frame.name));
        Position {
            routine,
            place: frames.steps.first().map(|step| step.node),
            is_for_a_lock: frames.steps.iter().any(|step| step.takes_a_lock)
                || vocabulary::built_lock(&names).is_some(),
            wait: frames.wait(&names),
            waker: frames.waker,
        }
    }

    fn user_frames(&mut self, leaf: NodeId) -> UserFrames<'a> {
        let (stacks, mut found) = (self.stacks, UserFrames::default());
        for node in stacks.ancestry(leaf) {
            let frame = stacks.frame(node);
            match frame.kind {
                _ if &*frame.name == Frame::WAKER_FOLLOWS => {
                    // A waker's stack is upside down.
                    found.steps.reverse();
                    let waker = found.routine().map(|step| stacks.frame_id(step.node));
                    found = UserFrames { waker, ..UserFrames::default() };
                }
                FrameKind::Runnable => found.is_runnable = true,
                FrameKind::Kernel => found.is_in_futex |= frame.name.contains("futex"),
                FrameKind::Task => {}
                _ => {
                    let name = &frame.name;
                    let look_up = || {
                        (
                            vocabulary::meaning(name),
                            vocabulary::serving(name),
                            vocabulary::lock(name).is_some(),
                        )
                    };
                    let (meaning, serving, takes_a_lock) =
                        *self.meanings.entry(stacks.frame_id(node)).or_insert_with(look_up);
                    found.steps.push(Step { node, frame, meaning, serving, takes_a_lock });
                    found.is_in_script |= frame.kind == FrameKind::Jit;
                }
            }
        }
        found
    }
}

impl<'a> UserFrames<'a> {
    /// Tells whether a step is a function of the program, and not one that starts threads or passes calls on.
    fn is_a_function(&self, step: &Step<'_>) -> bool {
        matches!(step.meaning, None | Some(Meaning::Closure))
            && step.frame.kind != FrameKind::Marker
            && step.is_script() == self.is_in_script
            && !step.frame.name.ends_with(" [C]")
    }

    fn routine(&self) -> Option<&Step<'a>> {
        self.steps.iter().take_while(|step| !step.runs_tasks()).filter(|step| self.is_a_function(step)).last()
    }

    fn has(&self, meaning: Meaning) -> bool {
        self.steps.iter().any(|step| step.meaning == Some(meaning))
    }

    fn wait(&self, names: &[&str]) -> Option<Wait> {
        if self.has(Meaning::Busy) {
            return None;
        }
        let mut inside = self.steps.iter().map_while(|step| step.meaning);
        let named =
            inside.find_map(|meaning| if let Meaning::Calls(call) = meaning { Some(call) } else { None });
        let call = named.or(self.is_in_futex.then_some(Call::Futex));
        let (call, asker, evidence) = match vocabulary::verdict(names, call) {
            Some(Verdict::Busy) => return None,
            Some(Verdict::Idle { asker }) => (call, asker, Evidence::KnownIdle),
            Some(Verdict::Wraps { call, method }) => self.by_asker(method + 1, Some(call), true)?,
            None => self.by_asker(0, call, false)?,
        };
        let callers = self.steps.get(asker..)?;
        let inlined = callers.iter().filter(|step| step.frame.kind == FrameKind::Inlined).count();
        let depth = is_whole(callers).then_some((callers.len() - inlined, inlined));
        Some(Wait { call, asker: callers.first()?.node, depth, evidence })
    }

    /// Goes outward from `first` to the function for which the call is made. Returns the kind of wait, and that
    /// function's place. `is_wrapped` says that a script's library has told what the native call is for.
    fn by_asker(
        &self,
        first: usize,
        mut call: Option<Call>,
        mut is_wrapped: bool,
    ) -> Option<(Option<Call>, usize, Evidence)> {
        for (place, step) in self.steps.iter().enumerate().skip(first) {
            match step.meaning {
                Some(Meaning::Idle) => return call.map(|_| (call, place, Evidence::KnownIdle)),
                Some(Meaning::Calls(kind)) if step.is_script() => call = call.or(Some(kind)),
                Some(Meaning::Wraps(kind)) => (call, is_wrapped) = (call.and(Some(kind)), true),
                Some(Meaning::Calls(_) | Meaning::Plumbing) => {}
                _ if self.is_in_script && !step.is_script() => {}
                _ => return Some((call, place, self.evidence(place, call?, is_wrapped)?)),
            }
        }
        None
    }

    fn evidence(&self, asker: usize, call: Call, is_wrapped: bool) -> Option<Evidence> {
        let callers = &self.steps[asker..];
        let is_in_task = callers.iter().any(Step::runs_tasks);
        let is_in_request = callers.iter().find_map(|step| step.serving) == Some(Serving::Request);
        let functions = Vec::from_iter(callers.iter().filter(|step| self.is_a_function(step)));
        let named = functions.iter().filter(|step| step.meaning.is_none()).count();
        // A script's library brings the queue, while a native program has a function of its own for that.
        let is_near = named <= if self.is_in_script { 1 } else { 2 };
        Some(match call {
            Call::Signal => Evidence::KnownIdle,
            Call::Join if is_in_task => return None,
            Call::EventQueue | Call::Join if is_in_request => return None,
            Call::EventQueue | Call::Accept | Call::Join => Evidence::IdleCall,
            _ if self.is_in_script && !is_wrapped => return None,
            Call::Futex => return None,
            // A function that a thread's loop calls may poll for an answer.
            Call::Poll if functions.len() > 1 || is_in_task || !is_whole(callers) => return None,
            _ if self.has(Meaning::Pool) => Evidence::KnownPool,
            _ if is_in_request && call != Call::Latch => Evidence::InRequest,
            Call::Semaphore if is_in_task => Evidence::PermitInTask,
            _ if is_in_task || call == Call::Semaphore => Evidence::InTask,
            _ if !is_whole(callers) || !is_near => Evidence::Deep,
            _ if functions.len() > 1 => Evidence::NearRoutine,
            _ => Evidence::InRoutine,
        })
    }
}

fn is_whole(steps: &[Step<'_>]) -> bool {
    steps.iter().all(|step| step.frame.kind != FrameKind::Marker)
}
