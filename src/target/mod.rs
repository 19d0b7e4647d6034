//! Finding, launching and reading about the processes to profile.

pub mod cpu_time;
pub mod launch;
pub mod machine;
pub mod maps;
pub mod procfs;
mod select;

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

pub use select::{Selection, Target};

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
    /// Whether the descendants that exist already belong to the set.
    pub with_descendants: bool,
    /// Whether child processes started later join it.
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
    pub fn processes(&self) -> Option<&ProcessSet> {
        match self {
            Self::Processes(set) => Some(set),
            Self::Cgroup(..) | Self::Machine => None,
        }
    }
}
