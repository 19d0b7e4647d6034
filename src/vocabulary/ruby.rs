//! What Ruby's waits and mappings are for.

use super::Word::{Does, Is, Maps, Means};
use super::{Verdict, Vocabulary, names};
use crate::profile::Frame;
use crate::profile::role::{Arena, Call, LockIdentity, LockKind, Meaning, RuntimeWork, Trait};

pub static HEAP: Arena = Arena { name: "[Ruby heap]", advice: "ObjectSpace.dump_all shows what is in it" };

pub static VOCABULARY: Vocabulary = Vocabulary {
    words: &[
        (Means(Meaning::Idle), &["timer_thread_func"]),
        (Means(Meaning::Closure), &["block in *", "block (* levels) in *", "<main> (*"]),
        (Means(Meaning::Plumbing), &["loop (<internal:*", "times (<internal:*", "synchronize (<internal:*"]),
        (Maps(&HEAP), &["heap_page_allocate*", "heap_page_body_allocate"]),
        (Is(Trait::Library), &["*/lib/ruby/*", "*/gems/*", "<internal:*"]),
        (Does(RuntimeWork::Collecting), &["gc_start", "gc_continue", "gc_marks*", "gc_sweep*"]),
        (Is(Trait::HasDeadline), &["timeout (*timeout.rb*"]),
    ],
    verdict,
    built_lock,
    relays,
    ..Vocabulary::EMPTY
};

pub const MUTEX: LockKind = LockKind("Ruby mutex", LockIdentity::Taker);

/// The interpreter's own functions may have no names. Between two instructions, a thread sleeps only for the GVL.
fn built_lock(frames: &[&Frame]) -> Option<LockKind> {
    let frames = names(frames);
    const GVL: LockKind = LockKind("GVL", LockIdentity::Interpreter);
    let script = frames.iter().position(|name| name.ends_with(" [C]") || name.ends_with(')'))?;
    let has = |starts: &[&str]| {
        frames[..script]
            .iter()
            .any(|name| starts.iter().any(|start| name.trim_start_matches('_').starts_with(start)))
    };
    frames
        .iter()
        .any(|name| ["[libruby", "rb_", "ruby_"].iter().any(|start| name.starts_with(start)))
        .then_some(())?;
    let is_on_a_condition = has(&["pthread_cond_"]);
    match built_in(frames[script]) {
        // Until 3.2, the main thread and the one that watches for signals sleep in `ppoll`, whatever they wait for.
        Some(method) if takes_a_mutex(method) && (is_on_a_condition || has(&["ppoll"])) => Some(MUTEX),
        _ if !is_on_a_condition => None,
        _ if has(&[
            "gvl_acquire",
            "thread_sched_to_running",
            "thread_sched_yield",
            "rb_threadptr_execute_interrupts",
        ]) =>
        {
            Some(GVL)
        }
        None => Some(GVL),
        _ => None,
    }
}

/// Ruby waits for everything in the same few ways, so only the method that waits can tell. A thread that is ready may
/// still have to wait for the global lock under any method, which shows only where the library has symbols.
fn verdict(frames: &[&Frame], call: Option<Call>) -> Option<Verdict> {
    let frames = names(frames);
    frames.iter().find(|name| ["[libruby", "rb_", "ruby_"].iter().any(|start| name.starts_with(start)))?;
    let method = frames.iter().position(|name| name.ends_with(" [C]") || name.ends_with(')'))?;
    let wraps = |call, method| Some(Verdict::Wraps { call, method });
    let is_for_condition = frames.get(method + 1).is_some_and(|caller| built_in(caller) == Some("wait"));
    match built_in(frames[method])? {
        _ if frames[..method].iter().any(|name| name.starts_with("gvl_acquire")) => Some(Verdict::Busy),
        name if takes_a_mutex(name) || name == "flock" => Some(Verdict::Busy),
        // An array has `pop` and `join` as well, and may wait for a page in them.
        _ if call.is_none() => None,
        "pop" | "shift" | "deq" => wraps(Call::Queue, method),
        "join" => wraps(Call::Join, method),
        "accept" => wraps(Call::Accept, method),
        "sleep" if is_for_condition => wraps(Call::Event, method + 1),
        "wait" if call == Some(Call::Condition) => wraps(Call::Event, method),
        "select" => wraps(call?, method),
        _ => None,
    }
}

/// In recent versions an unlock only puts the waiter in the GVL's queue, and whoever gives the GVL up then wakes it.
fn relays(kind: LockKind, waker: &[&Frame]) -> bool {
    let waker = names(waker);
    let script =
        waker.iter().position(|name| name.ends_with(" [C]") || name.ends_with(')')).unwrap_or(waker.len());
    let has = |function| waker[..script].contains(&function);
    // `synchronize` unlocks under `rb_ensure`, and waits for the mutex outside it.
    let ends_a_block =
        has("rb_ensure") && waker.get(script).and_then(|frame| built_in(frame)).is_some_and(takes_a_mutex);
    kind == MUTEX && !has("rb_mutex_unlock") && !ends_a_block
}

fn takes_a_mutex(method: &str) -> bool {
    ["synchronize", "lock", "enter", "mon_enter", "mon_synchronize"].contains(&method)
}

/// From 4.0 on, some built-in methods are written in Ruby.
fn built_in(frame: &str) -> Option<&str> {
    frame.strip_suffix(" [C]").or(frame.split_once(" (<internal:").map(|(name, _)| name))
}
