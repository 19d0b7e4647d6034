//! Keeping the records of one cgroup, from events that watch the whole machine.

use rustc_hash::FxHashSet;

use crate::capture::{Event, EventKind};
use crate::scope::Scope;
use crate::units::Pid;

/// For a cgroup that has no perf_event controller, to which the kernel cannot tie an event.
#[derive(Default)]
pub struct CgroupMembers(FxHashSet<Pid>);

impl CgroupMembers {
    /// Drops the `changes` of other processes. `sampled` are from the BPF programs, which know the cgroup.
    pub fn filter(&mut self, scope: &Scope, sampled: &[Event], changes: &mut Vec<Event>) {
        self.0.extend(sampled.iter().map(|event| event.task.pid));
        if changes.is_empty() {
            return;
        }
        let listed = FxHashSet::from_iter(scope.processes_now());
        self.0.extend(&listed);
        changes.sort_by_key(|event| event.time);
        changes.retain(|event| {
            match event.kind {
                EventKind::Fork { parent } if self.0.contains(&parent.pid) => {
                    _ = self.0.insert(event.task.pid)
                }
                // Its PID may have been a member's.
                EventKind::Fork { .. } if !listed.contains(&event.task.pid) => {
                    _ = self.0.remove(&event.task.pid)
                }
                _ => {}
            }
            event.kind == EventKind::Gap || self.0.contains(&event.task.pid)
        });
    }
}
