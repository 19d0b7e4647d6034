//! What one stack, taken by itself, says about the work that its thread is in the middle of.

use crate::locks;
use crate::profile::role::{Call, Meaning, Serving, Trait};
use crate::profile::{Frame, FrameId, FrameKind, FrameOrigin, NodeId, Tree};
use crate::rows::{Tag, Tags, find_tag};
use crate::vocabulary::{self, Verdict};

#[derive(Clone, Copy, Default)]
pub struct Position {
    /// The thread's own function, or that of the task that it runs. Threads that agree in it are siblings.
    pub routine: Option<FrameId>,
    /// The innermost user frame of a thread that sleeps.
    pub place: Option<Site>,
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
    pub asker: Site,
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

/// A stack in one process.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Site {
    pub process: usize,
    pub node: NodeId,
}

struct Step<'a> {
    site: Site,
    frame: &'a Frame,
    meaning: Option<Meaning>,
}

/// A sleeper's user frames, leaf first.
#[derive(Default)]
struct UserFrames<'a> {
    steps: Vec<Step<'a>>,
    is_in_futex: bool,
    /// Under a script, the native frames are the interpreter's, or those of a library that the script uses.
    is_in_script: bool,
}

impl Step<'_> {
    fn is_script(&self) -> bool {
        self.frame.kind() == FrameKind::Jit
    }

    fn runs_tasks(&self) -> bool {
        matches!(self.meaning, Some(Meaning::Idle | Meaning::RunsTask))
    }
}

impl Position {
    pub fn of(stacks: &Tree<Frame>, leaf: Site, waker: Option<NodeId>, tags: &Tags) -> Self {
        let routine_of =
            |frames: &UserFrames<'_>| frames.routine().map(|step| stacks.frame_id(step.site.node));
        let sleeper = UserFrames::of(stacks, leaf);
        if tags.has(&Tag::Runnable) {
            return Self { routine: routine_of(&sleeper), ..Self::default() };
        }
        let frames = Vec::from_iter(sleeper.steps.iter().map(|step| step.frame));
        let has_a_lock = find_tag!(tags, Lock).is_some();
        Self {
            routine: routine_of(&sleeper),
            place: sleeper.steps.first().map(|step| step.site),
            is_for_a_lock: has_a_lock || locks::kind_awaited(&frames, None).is_some(),
            wait: sleeper.wait(&frames).filter(|_| !has_a_lock),
            waker: waker.and_then(|node| routine_of(&UserFrames::of(stacks, Site { node, ..leaf }))),
        }
    }
}

impl<'a> UserFrames<'a> {
    fn of(stacks: &'a Tree<Frame>, leaf: Site) -> Self {
        let mut found = Self::default();
        for (node, frame) in stacks.ancestry(leaf.node).map(|node| (node, stacks.frame(node))) {
            if frame.is_in_kernel() {
                found.is_in_futex |= frame.role.has(Trait::Futex);
            } else {
                found.steps.push(Step { site: Site { node, ..leaf }, frame, meaning: frame.role.meaning });
                found.is_in_script |= frame.kind() == FrameKind::Jit;
            }
        }
        found
    }

    /// Tells whether a step is a function of the program, and not one that starts threads or passes calls on.
    fn is_a_function(&self, step: &Step<'_>) -> bool {
        matches!(step.meaning, None | Some(Meaning::Closure))
            && step.frame.kind() != FrameKind::Marker
            && step.is_script() == self.is_in_script
            && step.frame.origin != FrameOrigin::BuiltIn
    }

    fn routine(&self) -> Option<&Step<'a>> {
        self.steps.iter().take_while(|step| !step.runs_tasks()).filter(|step| self.is_a_function(step)).last()
    }

    fn has(&self, meaning: Meaning) -> bool {
        self.steps.iter().any(|step| step.meaning == Some(meaning))
    }

    fn wait(&self, frames: &[&Frame]) -> Option<Wait> {
        if self.has(Meaning::Busy) {
            return None;
        }
        let mut inside = self.steps.iter().map_while(|step| step.meaning);
        let named =
            inside.find_map(|meaning| if let Meaning::Calls(call) = meaning { Some(call) } else { None });
        let call = named.or(self.is_in_futex.then_some(Call::Futex));
        let (call, asker, evidence) = match vocabulary::verdict(frames, call) {
            Some(Verdict::Busy) => return None,
            Some(Verdict::Idle { asker }) => (call, asker, Evidence::KnownIdle),
            Some(Verdict::Wraps { call, method }) => self.by_asker(method + 1, Some(call), true)?,
            None => self.by_asker(0, call, false)?,
        };
        let callers = self.steps.get(asker..)?;
        let inlined = callers.iter().filter(|step| step.frame.kind() == FrameKind::Inlined).count();
        let depth = is_whole(callers).then_some((callers.len() - inlined, inlined));
        Some(Wait { call, asker: callers.first()?.site, depth, evidence })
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
        let is_in_request = callers.iter().find_map(|step| step.frame.role.serving) == Some(Serving::Request);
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
    steps.iter().all(|step| step.frame.kind() != FrameKind::Marker)
}
