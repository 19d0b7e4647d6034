//! What the waits and mappings of Go's runtime are for.

use super::Word::{Does, HidesWaits, Is, Maps, Takes};
use super::{Verdict, Vocabulary, names};
use crate::profile::Frame;
use crate::profile::role::{Arena, Call, LockIdentity, LockKind, RuntimeWork, Trait};

const SCHEDULER: &[&str] = &[
    "runtime.stopm",
    "runtime.stoplockedm",
    "runtime.netpoll",
    "runtime.sysmon",
    "runtime.templateThread",
    "runtime.notetsleepg",
];

pub static VOCABULARY: Vocabulary = Vocabulary {
    words: &[
        (
            Maps(&Arena {
                name: "[Go heap]",
                advice: "profile render draws what is in it from the program's /debug/pprof/heap",
            }),
            &["runtime.sysMap*", "runtime.sysAlloc*"],
        ),
        (
            HidesWaits(
                "goroutines' waits are not threads' waits: one that waits for a mutex, a channel or the network is not seen \
         here; profile render draws them from the program's /debug/pprof/goroutine, mutex or block",
            ),
            SCHEDULER,
        ),
        (Takes(LockKind("Go runtime lock", LockIdentity::Taker)), &["runtime.lock2"]),
        (
            Is(Trait::Library),
            &[
                "runtime.*",
                "runtime/*",
                "internal/*",
                "syscall.*",
                "sync.*",
                "sync/*",
                "os.*",
                "net.*",
                "net/*",
                "database/sql.*",
                "golang.org/x/*",
                "time.*",
                "bufio.*",
                "io.*",
                "fmt.*",
            ],
        ),
        (
            Does(RuntimeWork::Collecting),
            &[
                "runtime.gcBgMarkWorker*",
                "runtime.gcAssistAlloc*",
                "runtime.gcStart*",
                "runtime.gcMark*",
                "runtime.gcDrain*",
                "runtime.bgsweep",
            ],
        ),
        (Does(RuntimeWork::Allocating), &["runtime.mallocgc*"]),
        (Does(RuntimeWork::Spawning), &["syscall.forkExec"]),
        (Does(RuntimeWork::PollingAlone), &["runtime.netpoll"]),
    ],
    verdict,
    ..Vocabulary::EMPTY
};

fn verdict(frames: &[&Frame], _: Option<Call>) -> Option<Verdict> {
    let frames = names(frames);
    let mut own = frames.iter().take_while(|name| name.contains("runtime") || name.contains("syscall"));
    let nearest =
        own.position(|name| SCHEDULER.contains(name) || ["runtime.lock2", "runtime.gcstopm"].contains(name))?;
    let is_stopped = frames.get(nearest + 1) == Some(&"runtime.gcstopm");
    Some(if SCHEDULER.contains(&frames[nearest]) && !is_stopped {
        Verdict::Idle { asker: nearest }
    } else {
        Verdict::Busy
    })
}

/// What the stack of a goroutine says about its wait.
pub struct GoWait {
    pub is_on_a_mutex: bool,
    pub is_in_a_pool: bool,
    pub is_in_a_request: bool,
}

impl GoWait {
    /// `frames` are leaf first. Returns `None` if all are the runtime's own.
    pub fn of(frames: &[&Frame]) -> Option<Self> {
        const POOLS: [&str; 2] =
            ["database/sql.(*DB).conn", "golang.org/x/sync/semaphore.(*Weighted).Acquire"];
        /// All that an HTTP server does for a request is under this function.
        const HANDLER: &str = "net/http.serverHandler.ServeHTTP";
        let names = names(frames);
        let asker = names.iter().position(|name| package(name).is_some())?;
        Some(Self {
            is_on_a_mutex: names[..asker].iter().any(|name| name.contains("Mutex).")),
            is_in_a_pool: POOLS.contains(&names[asker]),
            is_in_a_request: names.contains(&HANDLER),
        })
    }
}

/// Returns a function's package, unless that is one of those that implement waiting.
fn package(function: &str) -> Option<&str> {
    // The arguments of a generic function have packages of their own.
    let plain = function.split('[').next()?;
    let last_part = plain.rfind('/').unwrap_or(0);
    let name = &plain[..last_part + plain[last_part..].find('.')?];
    (!["runtime", "sync", "internal/sync"].contains(&name)).then_some(name)
}
