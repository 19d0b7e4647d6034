//! Deadlocks on locks that record no holder. Threads that have long waited for such locks are deadlocked if every thread
//! that could be a holder is one of them.

use rustc_hash::FxHashSet;

use super::dump::{Dump, Role, Thread};
use super::waits::{Owner, Wait};
use crate::analysis::own_code::OwnCode;
use crate::profile::{Frame, FrameKind};
use crate::runtime::ruby;
use crate::units::{Pid, Tid};

/// `waiters` have been in their present waits for locks throughout a recording.
pub fn is_for_good(dump: &Dump, pid: Pid, waiters: &[Tid]) -> bool {
    let (stuck, others): (Vec<_>, Vec<_>) =
        dump.threads.iter().partition(|thread| waiters.contains(&thread.tid));
    let waits = Vec::from_iter(stuck.iter().filter_map(|thread| thread.wait.as_ref()));
    if waits.iter().any(|wait| matches!(wait.owner, Owner::Gone(_)) && wait.is_private) {
        return true;
    }
    let is_in_doubt = |wait: &&Wait| match wait.owner {
        Owner::Thread(holder) => waiters.contains(&holder),
        _ => wait.is_private,
    };
    waits.iter().all(is_in_doubt)
        && (only_waiters_hold(dump, &stuck) || nobody_is_left(dump, pid, &stuck, &others))
}

fn frames<'a>(dump: &'a Dump, thread: &Thread) -> Vec<&'a Frame> {
    let all = dump.stacks.ancestry(thread.stack).map(|node| dump.stacks.frame(node));
    all.filter(|frame| frame.kind != FrameKind::Kernel).collect()
}

/// A Ruby thread's stack shows whether it is inside a block that holds a mutex.
fn only_waiters_hold(dump: &Dump, stuck: &[&Thread]) -> bool {
    let mutexes = |thread| ruby::Mutexes::of(&frames(dump, thread));
    let may_let_go = |thread| matches!(mutexes(thread), ruby::Mutexes { holds_one: true, awaits_one: false });
    stuck.iter().any(|thread| mutexes(thread).holds_one)
        && !dump.threads.iter().any(|thread| thread.role != Role::Idle && may_let_go(thread))
}

/// A thread that waits for work holds no lock. Libraries also park their idle threads on locks, and so may a program
/// that uses one as a signal, so that takes two waiters in the program's own code, or a process with no other thread.
fn nobody_is_left(dump: &Dump, pid: Pid, stuck: &[&Thread], others: &[&Thread]) -> bool {
    let mut own_code = OwnCode::default();
    let takes_it_itself = |thread: &&&Thread| {
        let frames = frames(dump, thread);
        let script = frames.iter().position(|frame| frame.is_script() && !frame.name.ends_with(" [C]"));
        own_code.innermost(&frames).is_some_and(|own| script.is_none_or(|script| script == own))
    };
    let takers = Vec::from_iter(stuck.iter().filter(takes_it_itself));
    let locks = FxHashSet::from_iter(takers.iter().filter_map(|thread| thread.wait.as_ref()?.lock_address));
    let mut holds_nothing = |thread: &&Thread| {
        // Many a main function starts the other threads and sleeps. It may hold one lock meanwhile, but hardly two.
        const START_UP_FUNCTIONS: usize = 2;
        let only_sleeps = thread.tid == pid.main_thread().tid
            && thread.wait.as_ref().is_some_and(Wait::is_a_sleep)
            && own_code.stack(&frames(dump, thread)).len() <= START_UP_FUNCTIONS;
        thread.role == Role::Idle || only_sleeps && locks.len() > 1
    };
    match others {
        [] => !takers.is_empty(),
        _ => takers.len() > 1 && locks.len() != 1 && others.iter().all(&mut holds_nothing),
    }
}
