//! What the waits of Rust's library, Tokio and Rayon are for.

use super::vocabulary::{Call, Identity, LockKind, Meaning, Verdict, Vocabulary};

pub static VOCABULARY: Vocabulary = Vocabulary {
    frames: &[
        (
            Meaning::Busy,
            &[
                "*Mutex*::lock*",
                "*RwLock*::read*",
                "*RwLock*::write*",
                "*RawRwLock*::lock*",
                "*::Barrier*::wait*",
            ],
        ),
        (
            Meaning::Calls(Call::Condition),
            &["*Condvar::wait*", "*Condvar>::wait*", "std::thread::*park*", "*std::*Parker*::park*"],
        ),
        (Meaning::Busy, &["*std::sync::mp*::send*", "*crossbeam_channel::*::send*"]),
        (Meaning::Wraps(Call::Queue), &["*std::sync::mp*::recv*", "*crossbeam_channel::*::recv*"]),
        (
            Meaning::Plumbing,
            &[
                "<std::*",
                "core::*",
                "<core::*",
                "alloc::*",
                "<alloc::*",
                "*crossbeam_*",
                "*parking_lot*",
                "mio::*",
                "<mio::*",
            ],
        ),
        (Meaning::Closure, &["*{{closure}}", "*{closure#*"]),
    ],
    verdict,
    locks: &[
        (LockKind("mutex", Identity::Futex(0)), &["*std::sys*Mutex*::lock*"]),
        (LockKind("read-write lock", Identity::Futex(4)), &["*std::sys*RwLock*::write*"]),
        (LockKind("read-write lock", Identity::Futex(0)), &["*std::sys*RwLock*::read*"]),
        (LockKind("mutex", Identity::Taker), &["*RawMutex*::lock*", "*tokio::*Mutex*::blocking_lock*"]),
        (
            LockKind("read-write lock", Identity::Taker),
            &["*RawRwLock*::lock*", "*RawRwLock*::wait_for_readers"],
        ),
    ],
    library: &["*lock_api::*", "tokio::*", "<tokio::*", "rayon*", "hashbrown::*", "rust_*", "rdl_*"],
    ..Vocabulary::EMPTY
};

/// A scheduler parks its own threads. Code that blocks inside a task parks in the same way, further from the root.
fn verdict(frames: &[&str], call: Option<Call>) -> Option<Verdict> {
    let is_library = |name: &&str| super::vocabulary::meaning(name).is_some();
    let first = frames.iter().position(|name| !is_library(name))?;
    let (outer, idle) = (&frames[first..], Some(Verdict::Idle { asker: first }));
    let has = |part| outer.iter().any(|name| name.contains(part));
    if !matches!(call?, Call::Condition | Call::EventQueue) {
        return None;
    }
    if outer[0].contains("rayon_core::") {
        return if has("rayon_core::job::") || !has("rayon_core::registry::") || has("in_worker_cold") {
            None
        } else {
            idle
        };
    }
    let own = Vec::from_iter(outer.iter().take_while(|name| name.contains("tokio::") || is_library(name)));
    let nearest = |parts: &[&str]| own.iter().position(|name| parts.iter().any(|part| name.contains(part)));
    let scheduler = nearest(&["multi_thread::worker::", "current_thread::Context", "blocking::pool::Inner"]);
    match (scheduler, nearest(&["::blocking_", "runtime::task::", "future::block_on"])) {
        (Some(scheduler), task) if task.is_none_or(|task| scheduler < task) => idle,
        (_, Some(_)) => Some(Verdict::Busy),
        // The main thread has nothing to do but to wait for the tasks.
        _ if nearest(&["runtime::park::"]).is_some() => {
            idle.filter(|_| has("::lang_start")).or(Some(Verdict::Busy))
        }
        _ => None,
    }
}
