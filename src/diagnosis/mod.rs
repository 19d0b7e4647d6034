//! From one wall-clock recording and a few counters to the likely causes. `docs/reference/diagnose.md` states the rules.

pub mod activity;
pub mod evidence;
mod receivers;
mod rules;
pub mod tasks;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use syscalls::Sysno;

use self::evidence::Program;
pub use self::rules::doubts;
use crate::units::Pid;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Deadlock,
    Lock,
    Queue,
    Cpu,
    Gc,
    Disk,
    Network,
    Stall,
    Throttled,
    Starved,
    MemoryGrowth,
    Paging,
    Syscalls,
    Churn,
}

impl Kind {
    pub fn name(self) -> &'static str {
        [
            "deadlock",
            "lock",
            "queue",
            "cpu",
            "gc",
            "disk",
            "network",
            "stall",
            "throttled",
            "starved",
            "memory-growth",
            "paging",
            "syscalls",
            "churn",
        ][self as usize]
    }
}

#[derive(Clone, Debug)]
pub struct Finding {
    pub kind: Kind,
    pub summary: String,
    /// This is root first, and ends in the function that is blamed.
    pub stack: Vec<Arc<str>>,
    /// This is about the number of threads that the trouble keeps from useful work.
    pub importance: f64,
    pub look: Look,
    /// The heaviest comes first.
    pub processes: Vec<Pid>,
    pub during: Option<Range<Duration>>,
}

/// What would show more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Look {
    Dump,
    Tasks,
    Locks,
    Cpu,
    Waits,
    Runnable,
    EventLoop,
    PageFaults,
    MajorFaults,
    SystemCall(Option<Sysno>),
    Timeline,
}

/// The most important comes first.
pub fn findings(programs: &[Program]) -> Vec<Finding> {
    const MAX_FINDINGS: usize = 5;
    let mut all = Vec::new();
    for program in programs {
        let mut found = Vec::from_iter(rules::ALL.iter().filter_map(|rule| rule(program)));
        let others = found.clone();
        found.retain(|one| !others.iter().any(|other| explains(other, one)));
        all.append(&mut found);
    }
    all.sort_by(|one, other| other.importance.total_cmp(&one.importance));
    all.truncate(MAX_FINDINGS);
    all
}

/// A symptom is left out beside its cause.
fn explains(cause: &Finding, symptom: &Finding) -> bool {
    let is_in_same_function = cause.stack.last() == symptom.stack.last();
    match (cause.kind, symptom.kind) {
        (Kind::Deadlock, Kind::Lock) => symptom.importance <= cause.importance,
        (Kind::Throttled, Kind::Starved | Kind::Cpu)
        | (Kind::Starved | Kind::Gc, Kind::Cpu)
        | (Kind::Churn, Kind::Syscalls | Kind::Cpu) => true,
        (Kind::Stall | Kind::Syscalls | Kind::Paging | Kind::Disk, Kind::Cpu)
        | (Kind::Disk | Kind::Network, Kind::Stall | Kind::Syscalls) => is_in_same_function,
        _ => false,
    }
}
