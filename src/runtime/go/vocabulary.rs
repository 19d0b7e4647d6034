//! What the waits and mappings of Go's runtime are for.

use crate::runtime::vocabulary::{Arena, Call, Chore, Identity, LockKind, Verdict, Vocabulary};

const SCHEDULER: &[&str] = &[
    "runtime.stopm",
    "runtime.stoplockedm",
    "runtime.netpoll",
    "runtime.sysmon",
    "runtime.templateThread",
    "runtime.notetsleepg",
];

pub static VOCABULARY: Vocabulary = Vocabulary {
    verdict,
    arenas: &[(
        &Arena {
            name: "[Go heap]",
            advice: "profile render draws what is in it from the program's /debug/pprof/heap",
        },
        &["runtime.sysMap*", "runtime.sysAlloc*"],
    )],
    unseen_waits: Some((
        SCHEDULER,
        "goroutines' waits are not threads' waits: one that waits for a mutex, a channel or the network is not seen \
         here; profile render draws them from the program's /debug/pprof/goroutine, mutex or block",
    )),
    locks: &[(LockKind("Go runtime lock", Identity::Taker), &["runtime.lock2"])],
    library: &[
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
    chores: &[
        (
            Chore::Collecting,
            &[
                "runtime.gcBgMarkWorker*",
                "runtime.gcAssistAlloc*",
                "runtime.gcStart*",
                "runtime.gcMark*",
                "runtime.gcDrain*",
                "runtime.bgsweep",
            ],
        ),
        (Chore::Allocating, &["runtime.mallocgc*"]),
        (Chore::Spawning, &["syscall.forkExec"]),
        (Chore::PollingAlone, &["runtime.netpoll"]),
    ],
    ..Vocabulary::EMPTY
};

fn verdict(frames: &[&str], _: Option<Call>) -> Option<Verdict> {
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
