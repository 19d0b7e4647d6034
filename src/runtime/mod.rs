//! All that is particular to a language: finding its interpreter, walking its frames and naming them.

mod cache;
mod functions;
pub mod go;
pub mod heap;
pub mod holders;
mod hotspot;
mod interpreters;
mod jit;
mod live_code;
mod loops;
pub mod lua;
pub mod nginx;
mod offsets;
pub mod perl;
pub mod php;
pub mod python;
mod recheck;
mod returns;
pub mod ruby;
mod tasks;
pub mod threads;
pub mod unread;
pub mod v8;

use std::sync::Arc;

use anyhow::Result;

pub use self::cache::Names;
use self::heap::Heap;
pub use self::interpreters::{Interpreters, Loaded, arena_of};
pub use self::recheck::Moment;
pub use self::tasks::{
    Awaited, Primitive, QueueEvidence, SuspendedTask, TaskList, TaskReader, TaskStack, Tasks,
};
use self::threads::ThreadLocal;
use crate::elf::Binary;
use crate::inferior::Inferior;
use crate::memory::ProcessMemory;
use crate::profile::LabelId;
use crate::profile::role::Arena;
use crate::sys::walker::{ScriptEntry, Walker, WalkerLayout, WalkerPlan};
use crate::units::{Address, Bytes, LoadBias, Task, Timestamp};
use crate::unwind::{InterpreterFrames, UserFrame, UserStack, WalkedFrames};

/// Pairs the name of each folder with its `LANGUAGE`. The name finds its walker, if the folder has one.
macro_rules! languages {
    ($($folder:ident),*) => { &[$((stringify!($folder), &$folder::LANGUAGE)),*] };
}

static LANGUAGES: &[(&str, &Language)] = languages![lua, python, perl, php, ruby, v8, hotspot, go];

/// Tells the user which runtimes have `Runtime::task_reader`.
pub const TASKS_READ: &str =
    "only goroutines, LuaJIT's coroutines, asyncio's tasks and greenlets can be read";
/// Tells the user which runtimes have `Runtime::queue_evidence`.
pub const TASKS_JUDGED: &str = "only goroutines, asyncio's tasks and greenlets are judged";

pub struct Language {
    pub name: &'static str,
    /// The names of the usual programs that run it start with these.
    pub programs: &'static [&'static str],
    /// This is what to tell the user of an interpreter whose layout is unknown.
    pub known_versions: &'static str,
    /// Native unwinding needs its walker's copy, even when script frames are not shown.
    pub has_native_frames: bool,
    /// This says how to get the frames that `Activity::CompiledWithInlining` lacks.
    pub for_inlined_leaves: Option<&'static str>,
    /// Tells an arena by its size, among the requests that the interpreter's own file makes.
    pub arena: fn(Request) -> Option<&'static Arena>,
    pub detect: fn(&Binary) -> Option<Loader>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    /// The mapping is private and anonymous.
    Mapping(Bytes),
    /// A block is reallocated to this size.
    Growth(Bytes),
}

/// Gives the interpreter of one file, for a process that has loaded it.
pub type Loader = Box<dyn Fn(LoadBias) -> Arc<dyn Runtime> + Send + Sync>;

/// A place in `LANGUAGES`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LanguageId(u8);

impl LanguageId {
    pub fn all() -> impl Iterator<Item = Self> {
        (0..LANGUAGES.len() as u8).map(Self)
    }

    pub fn language(self) -> &'static Language {
        LANGUAGES[usize::from(self.0)].1
    }

    fn walker(self) -> Option<Walker> {
        Walker::in_folder(LANGUAGES[usize::from(self.0)].0)
    }
}

/// Guesses the walkers that a command will need, from the programs that its text names.
pub fn walkers_named_in(command: &str, shows_scripts: bool) -> impl Iterator<Item = Walker> {
    let is_named = move |program: &&str| {
        command.split(|c: char| !c.is_alphanumeric()).any(|word| word.starts_with(program))
    };
    let is_needed = move |language: &Language| {
        (shows_scripts || language.has_native_frames) && language.programs.iter().any(is_named)
    };
    LanguageId::all().filter(move |id| is_needed(id.language())).filter_map(LanguageId::walker)
}

/// One language's runtime, as one process has loaded it. A fork shares it.
pub trait Runtime: Send + Sync {
    /// The frames of a language that is compiled ahead of time are native, so no sample is given to its runtime.
    fn has_script_frames(&self) -> bool {
        true
    }

    /// Returns `None` for a version that we do not know, and for a runtime that needs no walker.
    fn walker_layout(&self) -> Option<WalkerLayout>;

    fn is_a_known_version(&self, _: Moment<'_>) -> bool {
        self.walker_layout().is_some()
    }

    /// An interpreter has these if the unwind tables do not describe its code.
    fn native_frames<'a>(
        &'a self,
        _: &'a UserStack,
        _: Moment<'a>,
    ) -> Option<Box<dyn InterpreterFrames + 'a>> {
        None
    }

    /// Adds its calls, innermost first. Returns what it was doing, if it can tell.
    fn read(
        &self,
        sample: &ScriptSample<'_>,
        names: &mut Names,
        calls: &mut Calls,
    ) -> Result<Option<Activity>, Gap>;

    /// Returns the runtime's own lock that a thread waits for in this futex, if it is one.
    fn lock_at(&self, _: &dyn ProcessMemory, _futex: Address) -> Option<RuntimeLock> {
        None
    }

    /// Returns the waits of these threads for the locks that the language gives its programs.
    fn lock_waits(&self, _: &dyn ProcessMemory, _: &[holders::OsThread]) -> Vec<holders::LockWait> {
        Vec::new()
    }

    /// Returns those of these threads, each given with its stack pointer, whose code shows that they queue for a resource.
    fn queued_threads(&self, _: &dyn ProcessMemory, _: &[(Task, Address)]) -> Vec<Task> {
        Vec::new()
    }

    /// Returns `None` for a language whose tasks we do not read.
    fn task_reader<'a>(&'a self, _: &'a Inferior) -> Option<Result<Box<dyn TaskReader + 'a>>> {
        None
    }

    /// Returns `None` unless `diagnose` can tell which of its tasks queue for a resource.
    fn queue_evidence(&self) -> Option<QueueEvidence> {
        None
    }

    /// Returns the variable in which a thread keeps its task, if capture needs that to find the thread's second stack.
    fn task_slot(&self) -> Option<ThreadLocal> {
        None
    }

    /// Gives the threads of the language that are on no native thread.
    fn parked_threads(&self, _: &Inferior) -> Result<Vec<SuspendedTask>> {
        Ok(Vec::new())
    }

    /// Returns `None` for a language whose heap we do not read.
    fn heap(&self, _: &Inferior) -> Option<Result<Heap>> {
        None
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RuntimeLock {
    pub name: &'static str,
    /// This is what `pthread_self` returns in the thread that holds it.
    pub holder: Address,
}

/// One stack, as one language's `Runtime` is given it.
pub struct ScriptSample<'a> {
    pub stack: &'a UserStack,
    pub walked: &'a WalkedFrames,
    /// These are the native frames, leaf first, and whether they reach a root.
    pub frames: &'a [UserFrame],
    pub is_whole: bool,
    /// This is read later than the sample was taken, so it serves only for what does not change, such as names.
    pub memory: &'a dyn ProcessMemory,
    pub time: Timestamp,
    /// Each frame shows its current line, and not its function's first.
    pub lines: bool,
    pub language: LanguageId,
    pub plan: &'a WalkerPlan,
}

impl ScriptSample<'_> {
    /// Generated code stores its place only before a call, so the innermost frame then has no current line.
    fn is_in_generated_code(&self) -> bool {
        let is_in_its_callers_frame = self.walked.generated.first().is_some_and(|&(_, is_leaf)| is_leaf);
        is_in_its_callers_frame || matches!(self.frames.first(), Some(UserFrame::Jit(_)))
    }

    fn entries(&self) -> Result<&[ScriptEntry], Gap> {
        const COPIED: u32 = 0;
        let entries = self.stack.script.split_first().filter(|(first, _)| first.kind == COPIED);
        entries.map(|(_, rest)| rest).ok_or(Gap::NotCopied)
    }

    /// Reads the entry's code, whose address may be another's by now, and may be its own again a moment later. So the
    /// very bytes that were read have to give its fingerprint, and so do those that are there afterwards.
    fn read_code<T>(
        &self,
        entry: &ScriptEntry,
        read: impl FnOnce(&dyn ProcessMemory) -> Option<T>,
    ) -> Option<T> {
        let frozen = functions::Frozen::of(self.memory);
        let is_its = |memory| entry.fingerprint != 0 && self.fingerprint(memory, entry) == entry.fingerprint;
        is_its(&frozen).then(|| read(&frozen))?.filter(|_| is_its(self.memory))
    }

    fn fingerprint(&self, memory: &dyn ProcessMemory, entry: &ScriptEntry) -> u64 {
        let read = |address, buffer: &mut [u8]| memory.read(address, buffer);
        self.language.walker().map_or(0, |walker| self.plan.fingerprint(&read, walker, entry))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Activity {
    Interpreted,
    Compiled,
    /// The leaf may be any of the functions that are inlined in the one that is shown.
    CompiledWithInlining,
    GarbageCollector,
    Compiler,
    Native,
}

/// Why a sample lacks script frames, or a name among them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Gap {
    UnknownVersion,
    NotCopied,
    Unreadable,
    Inconsistent,
    /// The native thread runs none of the script's threads, which wait without one.
    Parked,
    Freed,
}

/// A function was freed, or its process ended, before it could be read.
pub struct Freed;

impl From<Freed> for Gap {
    fn from(_: Freed) -> Self {
        Self::Freed
    }
}

/// Script frames, innermost first, in runs that each stand for one native frame.
#[derive(Default)]
pub struct Calls {
    pub frames: Vec<LabelId>,
    /// An address within the native frame, and where its run ends.
    pub runs: Vec<(Address, usize)>,
    pub has_freed_function: bool,
    /// This run has no native frame of its own, since C is about to call it or has just done so.
    run_in_passing: Option<usize>,
}

impl Calls {
    /// A function that is gone keeps its place, so that it does not cost the others their names.
    fn add(&mut self, name: Result<Option<LabelId>, Freed>, names: &mut Names) {
        self.has_freed_function |= name.is_err();
        self.frames.extend(name.unwrap_or_else(|Freed| Some(names.remark("[freed function]"))));
    }

    fn end_run(&mut self, anchor: Address) {
        self.runs.push((anchor, self.frames.len()));
    }
}
