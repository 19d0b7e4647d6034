//! What the waits of Rust's library, Tokio and Rayon are for.

use super::Word::{Is, Means, Takes};
use super::{Verdict, Vocabulary};
use crate::profile::Frame;
use crate::profile::role::{Call, LockIdentity, LockKind, Meaning, Trait};

pub static VOCABULARY: Vocabulary = Vocabulary {
    words: &[
        (
            Means(Meaning::Busy),
            &[
                "*Mutex*::lock*",
                "*RwLock*::read*",
                "*RwLock*::write*",
                "*RawRwLock*::lock*",
                "*::Barrier*::wait*",
            ],
        ),
        (
            Means(Meaning::Calls(Call::Condition)),
            &["*Condvar::wait*", "*Condvar>::wait*", "std::thread::*park*", "*std::*Parker*::park*"],
        ),
        (Means(Meaning::Busy), &["*std::sync::mp*::send*", "*crossbeam_channel::*::send*"]),
        (Means(Meaning::Wraps(Call::Queue)), &["*std::sync::mp*::recv*", "*crossbeam_channel::*::recv*"]),
        (
            Means(Meaning::Plumbing),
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
        (Means(Meaning::Closure), &["*{{closure}}", "*{closure#*"]),
        (Takes(LockKind("mutex", LockIdentity::Futex(0))), &["*std::sys*Mutex*::lock*"]),
        (Takes(LockKind("read-write lock", LockIdentity::Futex(4))), &["*std::sys*RwLock*::write*"]),
        (Takes(LockKind("read-write lock", LockIdentity::Futex(0))), &["*std::sys*RwLock*::read*"]),
        (
            Takes(LockKind("mutex", LockIdentity::Taker)),
            &["*RawMutex*::lock*", "*tokio::*Mutex*::blocking_lock*"],
        ),
        (
            Takes(LockKind("read-write lock", LockIdentity::Taker)),
            &["*RawRwLock*::lock*", "*RawRwLock*::wait_for_readers"],
        ),
        (
            Is(Trait::Library),
            &["*lock_api::*", "tokio::*", "<tokio::*", "rayon*", "hashbrown::*", "rust_*", "rdl_*"],
        ),
        (Is(Trait::ReceivesAlone), &["*std::sync::mp*::recv*"]),
        (Is(Trait::LocksMutex), &["*Mutex*::lock*"]),
    ],
    verdict,
    ..Vocabulary::EMPTY
};

/// A scheduler parks its own threads. Code that blocks inside a task parks in the same way, further from the root.
fn verdict(frames: &[&Frame], call: Option<Call>) -> Option<Verdict> {
    let is_library = |frame: &Frame| frame.role.meaning.is_some();
    let first = frames.iter().position(|frame| !is_library(frame))?;
    let (outer, idle) = (&frames[first..], Some(Verdict::Idle { asker: first }));
    let has = |part| outer.iter().any(|frame| frame.name.contains(part));
    if !matches!(call?, Call::Condition | Call::EventQueue) {
        return None;
    }
    if outer[0].name.contains("rayon_core::") {
        return if has("rayon_core::job::") || !has("rayon_core::registry::") || has("in_worker_cold") {
            None
        } else {
            idle
        };
    }
    let own =
        Vec::from_iter(outer.iter().take_while(|frame| frame.name.contains("tokio::") || is_library(frame)));
    let nearest =
        |parts: &[&str]| own.iter().position(|frame| parts.iter().any(|part| frame.name.contains(part)));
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
