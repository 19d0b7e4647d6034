//! What a runtime's or a library's function names say about a wait or a mapping.

mod pools;

use std::sync::LazyLock;

use wildmatch::WildMatch;

use super::{go, hotspot, native, perl, php, postgres, python, ruby, rust, v8};
use crate::profile::{Frame, FrameKind};

/// The first that knows a name decides.
static VOCABULARIES: [&Vocabulary; 11] = [
    &pools::VOCABULARY,
    &hotspot::VOCABULARY,
    &python::VOCABULARY,
    &go::VOCABULARY,
    &postgres::VOCABULARY,
    &rust::VOCABULARY,
    &perl::VOCABULARY,
    &php::VOCABULARY,
    &ruby::VOCABULARY,
    &v8::VOCABULARY,
    &native::VOCABULARY,
];

/// These match whole names, and `*` stands for any text.
type Patterns = &'static [&'static str];

pub struct Vocabulary {
    pub frames: &'static [(Meaning, Patterns)],
    /// Judges a wait by all its user frames, leaf first, and by the call that it is in.
    pub verdict: fn(&[&str], Option<Call>) -> Option<Verdict>,
    /// Memory that is asked for under one of these functions is an arena's.
    pub arenas: &'static [(&'static Arena, Patterns)],
    /// If threads wait in one of these functions, this is what the graph cannot show.
    pub unseen_waits: Option<(Patterns, &'static str)>,
    /// A sleep in one of these functions is a wait for such a lock. The nearest to the leaf decides.
    pub locks: &'static [(LockKind, Patterns)],
    /// Finds, among user frames that are leaf first, a lock that is built on other waits.
    pub built_lock: fn(&[&str]) -> Option<LockKind>,
    /// Tells whether a waker, with these frames, passes on a wake-up for a lock that some earlier code has let go.
    pub relays: fn(LockKind, &[&str]) -> bool,
    /// These functions, and those of scripts whose paths match, are not the user's own.
    pub library: Patterns,
    pub chores: &'static [(Chore, Patterns)],
    /// Its native chores are all in a file whose path has this. Any program may have a function of the same name.
    pub home: &'static str,
}

/// What goes on under a function, where that is none of the program's own work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Chore {
    Collecting,
    Allocating,
    Spinning,
    Spawning,
    /// A database has to wait for its disk here.
    Committing,
    /// Its thread waits in an event queue, but serves no other work that a long turn would hold up.
    PollingAlone,
    /// All under it is in a turn of an event loop.
    Dispatching,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LockKind(pub &'static str, pub Identity);

/// What tells a lock from others of its kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Identity {
    /// Its futex is this many bytes into it.
    Futex(u8),
    PthreadMutex,
    PthreadRwLock,
    Descriptor,
    /// Each thread sleeps on a futex of its own, so only the function that takes the lock is known.
    Taker,
    /// As for `Taker`, but the lock is one transaction's own, and is never passed on.
    Transaction,
    /// A process has only one.
    Nothing,
}

impl Vocabulary {
    pub const EMPTY: Self = Self {
        frames: &[],
        verdict: |_, _| None,
        arenas: &[],
        unseen_waits: None,
        locks: &[],
        built_lock: |_| None,
        relays: |_, _| false,
        library: &[],
        chores: &[],
        home: "",
    };
}

/// A way to wait, in which a thread may be waiting for work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    /// Hardly anything but an event loop uses these.
    EventQueue,
    Accept,
    Signal,
    Join,
    /// A loop may wait here, and so may one of its handlers.
    Poll,
    /// Locks are built on these three as often as queues are.
    Condition,
    Semaphore,
    Futex,
    /// A script's library has these three. An event is its kind of condition.
    Event,
    Queue,
    /// A latch lets all its waiters go at once, and so hands nothing out.
    Latch,
}

/// What a server does under a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Serving {
    Request,
    /// A response that is sent piece by piece may wait for news for as long as its client stays.
    Stream,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meaning {
    /// Work is held up here, as by a lock.
    Busy,
    /// If it is what makes the call, the thread waits for work. What else it calls is a task.
    Idle,
    /// A pool of threads runs one task under it.
    RunsTask,
    /// A wait under it is in a queue for a resource, such as a connection.
    Pool,
    Calls(Call),
    /// It makes another kind of wait out of the one below it.
    Wraps(Call),
    /// It passes a call on, and says nothing of its purpose.
    Plumbing,
    /// It only leads to a thread's own function.
    StartUp,
    /// A function without a name of its own, which may hold a thread's loop or only lead to it.
    Closure,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Busy,
    /// `asker` is the depth of the frame that says what the thread is idle for.
    Idle {
        asker: usize,
    },
    /// The built-in method at this depth makes such a wait, and its callers tell what for.
    Wraps {
        call: Call,
        method: usize,
    },
}

/// Memory that an allocator takes in bulk, and hands out to whoever asks next.
#[derive(Debug, PartialEq, Eq)]
pub struct Arena {
    pub name: &'static str,
    /// This says what can tell more.
    pub advice: &'static str,
}

/// Patterns that are ready to match, each with what it stands for.
struct Lexicon<T>(Vec<(WildMatch, T)>);

impl<T: Copy> Lexicon<T> {
    fn of(entries: impl Iterator<Item = (T, Patterns)>) -> Self {
        Self(
            entries
                .flat_map(|(value, all)| all.iter().map(move |one| (WildMatch::new(one), value)))
                .collect(),
        )
    }

    /// C libraries have several names for each function.
    fn find(&self, name: &str) -> Option<T> {
        let plain = ["GI_", "libc_"]
            .iter()
            .fold(name, |name, prefix| name.trim_start_matches('_').trim_start_matches(prefix));
        let plain = plain.trim_start_matches('_').trim_end_matches("64");
        let is_match = |pattern: &WildMatch| pattern.matches(name) || plain != name && pattern.matches(plain);
        self.0.iter().find(|(pattern, _)| is_match(pattern)).map(|&(_, value)| value)
    }
}

pub fn meaning(name: &str) -> Option<Meaning> {
    static ALL: LazyLock<Lexicon<Meaning>> =
        LazyLock::new(|| Lexicon::of(VOCABULARIES.iter().flat_map(|one| one.frames.iter().copied())));
    ALL.find(name)
}

pub fn serving(name: &str) -> Option<Serving> {
    static ALL: LazyLock<Lexicon<Serving>> = LazyLock::new(|| Lexicon::of(pools::SERVING.into_iter()));
    ALL.find(name)
}

pub fn verdict(frames: &[&str], call: Option<Call>) -> Option<Verdict> {
    VOCABULARIES.iter().find_map(|one| (one.verdict)(frames, call))
}

pub fn lock(name: &str) -> Option<LockKind> {
    static ALL: LazyLock<Lexicon<LockKind>> =
        LazyLock::new(|| Lexicon::of(VOCABULARIES.iter().flat_map(|one| one.locks.iter().copied())));
    ALL.find(name)
}

pub fn relays(kind: LockKind, waker: &[&str]) -> bool {
    VOCABULARIES.iter().any(|one| (one.relays)(kind, waker))
}

pub fn built_lock(frames: &[&str]) -> Option<LockKind> {
    VOCABULARIES.iter().find_map(|one| (one.built_lock)(frames))
}

pub fn is_library(name_or_path: &str) -> bool {
    static ALL: LazyLock<Lexicon<()>> =
        LazyLock::new(|| Lexicon::of(VOCABULARIES.iter().map(|one| ((), one.library))));
    ALL.find(name_or_path).is_some()
}

pub fn chore(frame: &Frame) -> Option<Chore> {
    static ALL: LazyLock<Lexicon<(Chore, &str)>> = LazyLock::new(|| {
        let at_home =
            |one: &'static Vocabulary| one.chores.iter().map(|&(chore, all)| ((chore, one.home), all));
        Lexicon::of(VOCABULARIES.into_iter().flat_map(at_home))
    });
    let (chore, home) = ALL.find(&frame.name)?;
    (frame.kind == FrameKind::Jit || frame.code.as_ref().is_none_or(|code| code.0.path.contains(home)))
        .then_some(chore)
}

pub fn arena(name: &str) -> Option<&'static Arena> {
    static ALL: LazyLock<Lexicon<&Arena>> =
        LazyLock::new(|| Lexicon::of(VOCABULARIES.iter().flat_map(|one| one.arenas.iter().copied())));
    ALL.find(name)
}

pub fn unseen_waits(name: &str) -> Option<&'static str> {
    static ALL: LazyLock<Lexicon<&str>> = LazyLock::new(|| {
        Lexicon::of(VOCABULARIES.iter().filter_map(|one| one.unseen_waits).map(|(all, remark)| (remark, all)))
    });
    ALL.find(name)
}
