//! The one place that knows what the names of functions mean. It gives each frame its role, and answers the few
//! questions that take a whole stack.

pub mod go;
mod interpreters;
mod java;
mod kernel;
mod lexicon;
pub mod lock_users;
pub mod native;
pub mod own_code;
mod perl;
pub mod php;
mod pools;
mod postgres;
pub mod python;
pub mod ruby;
mod rust;
pub mod v8;

use std::sync::{LazyLock, Mutex, PoisonError};

use rustc_hash::FxHashSet;

pub use self::interpreters::language_with;
pub use self::kernel::{is_scheduler, puts_to_sleep, system_call_of, takes_a_descriptor};
use self::lexicon::Lexicon;
pub use self::native::is_inside_c_library;
use crate::profile::Frame;
use crate::profile::role::{
    Arena, Author, Call, LockKind, Meaning, Role, RuntimeWork, Serving, SyncPrimitive, Trait,
};

/// Where several say the same kind of thing about a name, the first decides.
static VOCABULARIES: &[&Vocabulary] = &[
    &pools::VOCABULARY,
    &java::VOCABULARY,
    &python::VOCABULARY,
    &go::VOCABULARY,
    &postgres::VOCABULARY,
    &rust::VOCABULARY,
    &perl::VOCABULARY,
    &php::VOCABULARY,
    &ruby::VOCABULARY,
    &v8::VOCABULARY,
    &native::VOCABULARY,
    &interpreters::VOCABULARY,
];

/// These match whole names, and `*` stands for any text.
type Patterns = &'static [&'static str];

/// What one runtime's or library's names say.
pub struct Vocabulary {
    words: &'static [(Word, Patterns)],
    /// Judges a wait by all its user frames, leaf first, and by the call that it is in.
    verdict: fn(&[&Frame], Option<Call>) -> Option<Verdict>,
    /// Finds, among user frames that are leaf first, a lock that is built on other waits.
    built_lock: fn(&[&Frame]) -> Option<LockKind>,
    /// Tells whether a waker, with these frames, passes on a wake-up for a lock that some earlier code has let go.
    relays: fn(LockKind, &[&Frame]) -> bool,
    /// Its native functions do a runtime's work only in a file whose path has this. Any program may have a namesake.
    home: &'static str,
}

impl Vocabulary {
    const EMPTY: Self =
        Self { words: &[], verdict: |_, _| None, built_lock: |_| None, relays: |_, _| false, home: "" };
}

/// Each gives one field of a `Role`.
#[derive(Clone, Copy)]
pub enum Word {
    Means(Meaning),
    Serves(Serving),
    Does(RuntimeWork),
    Takes(LockKind),
    WaitsOn(SyncPrimitive),
    Maps(&'static Arena),
    Interprets(&'static str),
    HidesWaits(&'static str),
    /// The patterns of `Trait::Library` are for the paths of scripts too.
    Is(Trait),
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

/// Each word comes with the home of its vocabulary.
type Words = Lexicon<(Word, &'static str)>;

fn index(all: impl Iterator<Item = (&'static [(Word, Patterns)], &'static str)>) -> Words {
    let with_home =
        all.flat_map(|(words, home)| words.iter().map(move |&(word, patterns)| (word, patterns, home)));
    Lexicon::of(
        with_home
            .flat_map(|(word, patterns, home)| patterns.iter().map(move |&pattern| (pattern, (word, home)))),
    )
}

static USER_WORDS: LazyLock<Words> =
    LazyLock::new(|| index(VOCABULARIES.iter().map(|one| (one.words, one.home))));
static KERNEL_WORDS: LazyLock<Words> = LazyLock::new(|| index([(kernel::WORDS, "")].into_iter()));

/// `object` is the path of the file that has a native frame's code.
pub fn role(frame: &Frame, object: Option<&str>) -> Role {
    let mut role = Role::NONE;
    let words = if frame.is_in_kernel() { &KERNEL_WORDS } else { &USER_WORDS };
    for &(word, home) in words.matches(&frame.name) {
        match word {
            Word::Means(meaning) => _ = role.meaning.get_or_insert(meaning),
            Word::Serves(serving) => _ = role.serving.get_or_insert(serving),
            Word::Does(work) if object.is_none_or(|path| path.contains(home)) => {
                _ = role.work.get_or_insert(work)
            }
            Word::Does(_) => {}
            Word::Takes(lock) => _ = role.lock.get_or_insert(lock),
            Word::WaitsOn(primitive) => _ = role.primitive.get_or_insert(primitive),
            Word::Maps(arena) => _ = role.arena.get_or_insert(arena),
            Word::Interprets(language) => _ = role.interprets.get_or_insert(language),
            Word::HidesWaits(remark) => _ = role.unseen_waits.get_or_insert(remark),
            Word::Is(new) => role.add(new),
        }
    }
    role.author = match role.work {
        _ if !frame.is_user_code() => Author::Library,
        Some(RuntimeWork::Collecting) => Author::Collector,
        None if is_the_users(frame, &role, object) => Author::User,
        _ => Author::Library,
    };
    role
}

/// Gives a frame its role. There are few distinct roles, so each is kept for good.
pub fn with_role(frame: Frame, object: Option<&str>) -> Frame {
    static ROLES: LazyLock<Mutex<FxHashSet<&'static Role>>> = LazyLock::new(Mutex::default);
    let (new, mut roles) = (role(&frame, object), ROLES.lock().unwrap_or_else(PoisonError::into_inner));
    let role = roles.get(&new).copied().unwrap_or_else(|| Box::leak(Box::new(new)));
    roles.insert(role);
    Frame { role, ..frame }
}

fn is_the_users(frame: &Frame, role: &Role, object: Option<&str>) -> bool {
    // C keeps such names for its library, but in a script they are the likes of `__init__`.
    let is_special_method = frame.is_script() && frame.name.starts_with("__");
    // A standard library's templates are compiled into the program, and GCC names some of them without their `std::`.
    let is_a_library_source = |path: &str| match frame.is_script() {
        true => is_library(path),
        false => path.starts_with("/usr/include/") || path.contains("/include/c++/"),
    };
    (is_special_method || matches!(role.meaning, None | Some(Meaning::StartUp | Meaning::Closure)))
        && !role.has(Trait::Library)
        && (!role.has(Trait::Nameless) || frame.is_script())
        && !object.is_some_and(is_of_the_system)
        && !frame.source.as_ref().is_some_and(|source| is_a_library_source(&source.file))
}

fn is_of_the_system(path: &str) -> bool {
    path.starts_with('[')
        || path.contains(".so") && (path.starts_with("/lib") || path.starts_with("/usr/lib"))
        || ["/libjvm.so", "/libc.so", "/libpthread.so", "/ld-musl", "/libstdc++.so"]
            .iter()
            .any(|name| path.contains(name))
}

/// Tells whether a script's file is a library's.
pub fn is_library(path: &str) -> bool {
    USER_WORDS.matches(path).any(|(word, _)| matches!(word, Word::Is(Trait::Library)))
}

pub fn verdict(frames: &[&Frame], call: Option<Call>) -> Option<Verdict> {
    VOCABULARIES.iter().find_map(|one| (one.verdict)(frames, call))
}

pub fn built_lock(frames: &[&Frame]) -> Option<LockKind> {
    VOCABULARIES.iter().find_map(|one| (one.built_lock)(frames))
}

pub fn relays(kind: LockKind, waker: &[&Frame]) -> bool {
    VOCABULARIES.iter().any(|one| (one.relays)(kind, waker))
}

fn names<'a>(frames: &[&'a Frame]) -> Vec<&'a str> {
    frames.iter().map(|frame| &*frame.name).collect()
}

/// For a frame that has no role yet.
pub fn is_nameless(frame: &Frame) -> bool {
    frame.name.starts_with('[')
}

/// Makes the frames of a folded stack, as a recording would have them.
#[cfg(test)]
pub fn recorded(folded: &str) -> Vec<Frame> {
    folded.split(';').map(|text| with_role(Frame::from_text(text), None)).collect()
}
