//! What PostgreSQL's waits are for. It waits for locks, timers and clients in the same event queue.

use super::Word::{Does, Is, Maps};
use super::{Verdict, Vocabulary, names};
use crate::profile::Frame;
use crate::profile::role::{Arena, Call, LockIdentity, LockKind, RuntimeWork, Trait};

pub static VOCABULARY: Vocabulary = Vocabulary {
    words: &[
        (
            Maps(&Arena {
                name: "[PostgreSQL contexts]",
                advice: "--alloc --allocator palloc:arg0 shows who asks for it",
            }),
            &["AllocSetAllocFromNewBlock"],
        ),
        (
            Is(Trait::Library),
            &[
                "WaitEventSet*",
                "WaitLatch*",
                "ProcSleep",
                "WaitOnLock",
                "LockAcquire*",
                "LWLock*",
                "PGSemaphore*",
                "s_lock",
                "perform_spin_delay",
                "pg_usleep",
                "SetLatch",
                "ProcWakeup",
                "ProcLockWakeup",
                "LockRelease*",
                "ProcReleaseLocks",
                "ResourceOwnerRelease*",
                "CleanUpLock",
                "WakeupWaiters",
            ],
        ),
        (Does(RuntimeWork::Committing), &["XLogFlush", "XLogBackgroundFlush"]),
        (Does(RuntimeWork::PollingAlone), &["WaitEventSetWait*"]),
    ],
    verdict,
    built_lock,
    ..Vocabulary::EMPTY
};

fn built_lock(frames: &[&Frame]) -> Option<LockKind> {
    let frames = names(frames);
    let kind = frames.iter().find_map(|&name| match name {
        "ProcSleep" => Some("PostgreSQL lock"),
        "LWLockAcquire" | "LWLockAcquireOrWait" | "LWLockWaitForVar" => Some("PostgreSQL LWLock"),
        "perform_spin_delay" => Some("PostgreSQL spinlock"),
        _ => None,
    })?;
    let is_for_a_transaction =
        frames.iter().any(|name| ["XactLockTableWait", "VirtualXactLock"].contains(name));
    Some(LockKind(kind, if is_for_a_transaction { LockIdentity::Transaction } else { LockIdentity::Taker }))
}

/// It exports its functions, so most have names even when it is stripped.
fn verdict(frames: &[&Frame], call: Option<Call>) -> Option<Verdict> {
    let frames = names(frames);
    let is_wrapper = |name: &&str| name.starts_with("WaitEventSetWait") || name.starts_with("WaitLatch");
    let is_server = |name: &&str| is_wrapper(name) || *name == "PostmasterMain";
    let first = frames.iter().position(is_server)?;
    if !matches!(call, Some(Call::EventQueue | Call::Poll)) {
        return Some(Verdict::Busy);
    }
    let asker =
        first + frames[first..].iter().position(|name| !is_wrapper(name) && !name.starts_with('['))?;
    let is_idle = match frames[asker] {
        // `COPY` reads from the client in the middle of a statement.
        "secure_read" => !frames.contains(&"PortalRun"),
        "PostmasterMain" => !frames.contains(&"PostgresMain"),
        "ServerLoop" | "StartAutoVacLauncher" | "SysLogger_Start" | "postmaster_child_launch" => true,
        "WalSndWait" | "pgarch_MainLoop" | "LogicalRepApplyLoop" => true,
        "PostgresMain" | "ParallelWorkerMain" => false,
        other => other.ends_with("Main"),
    };
    Some(if is_idle { Verdict::Idle { asker } } else { Verdict::Busy })
}
