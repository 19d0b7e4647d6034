//! Which processes a recording is of.

mod access;
mod target;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use self::target::{Selection, Target};
use crate::host::{FileKind, host};
use crate::procfs;
use crate::units::Pid;

/// The tasks that a capture admits.
#[derive(Clone, Debug)]
pub enum Scope {
    Processes(ProcessSet),
    Cgroup(Arc<File>, PathBuf),
    Machine,
}

#[derive(Clone, Debug)]
pub struct ProcessSet {
    pub roots: Vec<Pid>,
    /// This tells whether the descendants that exist already belong to the set.
    pub with_descendants: bool,
    /// This tells whether child processes started later join it.
    pub follow_children: bool,
    /// The root is a launched command that has yet to exec, and counts only from then on.
    pub from_exec: bool,
}

impl ProcessSet {
    pub fn members_now(&self) -> Vec<Pid> {
        let mut members = self.roots.clone();
        if self.with_descendants {
            members.extend(procfs::descendants(&self.roots));
        }
        members
    }
}

impl Scope {
    pub fn of_process(pid: Pid) -> Self {
        Self::Processes(ProcessSet {
            roots: vec![pid],
            with_descendants: false,
            follow_children: false,
            from_exec: false,
        })
    }

    pub fn processes_now(&self) -> Vec<Pid> {
        match self {
            Self::Processes(set) => set.members_now(),
            Self::Cgroup(_, directory) => processes_under(directory),
            Self::Machine => procfs::all_processes(),
        }
    }

    pub fn processes(&self) -> Option<&ProcessSet> {
        match self {
            Self::Processes(set) => Some(set),
            Self::Cgroup(..) | Self::Machine => None,
        }
    }
}

fn processes_under(cgroup: &Path) -> Vec<Pid> {
    let (mut found, mut pending) = (Vec::new(), vec![cgroup.to_owned()]);
    while let Some(directory) = pending.pop() {
        let members = host().read_text(directory.join("cgroup.procs")).unwrap_or_default();
        // Those outside our PID namespace are listed as zero.
        found.extend(members.lines().flat_map(str::parse).filter(|&pid| pid != 0).map(Pid));
        let entries = host().list(&directory).unwrap_or_default().into_iter();
        pending.extend(
            entries.filter(|(_, kind)| *kind == FileKind::Directory).map(|(name, _)| directory.join(name)),
        );
    }
    found
}
