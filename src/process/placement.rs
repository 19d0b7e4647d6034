//! Where on the machine a process runs: its cgroup, which tells what service it is part of.

use std::sync::Arc;

use crate::host::host;
use crate::procfs::{self, Stat};
use crate::text::printable;
use crate::units::Pid;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Placement {
    pub cgroup: Arc<str>,
    pub program: Arc<str>,
}

impl Placement {
    /// Without a cgroup that can be read, it is in the root.
    pub fn of_process(pid: Pid, name: &Arc<str>) -> Self {
        let mut membership = Membership::default();
        membership.refresh(pid);
        membership.placement(name).unwrap_or(Self { cgroup: "".into(), program: name.clone() })
    }
}

/// A process changes cgroups without any event, so this is read again now and then.
#[derive(Clone, Default)]
pub struct Membership {
    cgroup: Option<Arc<str>>,
    is_kernel_thread: bool,
    is_fresh: bool,
}

impl Membership {
    /// Returns what holds until it is next read. That is all there is for a process that ends first.
    pub fn stale(&self) -> Self {
        Self { is_fresh: false, ..self.clone() }
    }

    /// Returns whether it has changed.
    pub fn refresh(&mut self, pid: Pid) -> bool {
        if std::mem::replace(&mut self.is_fresh, true) {
            return false;
        }
        let Ok(lines) = host().read(&procfs::path(pid.main_thread().tid, "cgroup")) else { return false };
        let cgroup = chosen(&String::from_utf8_lossy(&lines)).map(printable).unwrap_or_default();
        let mut is_kernel_thread = false;
        if cgroup.split('/').all(|part| matches!(part, "" | "..")) {
            // The first version of cgroups shows every process that is ending in the root.
            let Some(stat) = Stat::of_thread(pid.main_thread()).filter(|stat| !stat.is_exiting) else {
                return false;
            };
            is_kernel_thread = stat.is_kernel_thread;
        }
        let has_changed =
            (self.cgroup.as_deref(), self.is_kernel_thread) != (Some(&cgroup), is_kernel_thread);
        (self.cgroup, self.is_kernel_thread) = (Some(cgroup.into()), is_kernel_thread);
        has_changed
    }

    /// Returns `None` if the process and its parent were both gone before they could be read.
    pub fn placement(&self, name: &Arc<str>) -> Option<Placement> {
        let program = if self.is_kernel_thread { "kernel".into() } else { name.clone() };
        Some(Placement { cgroup: self.cgroup.clone()?, program })
    }
}

/// Of the hierarchies in `/proc/PID/cgroup`, takes the first that service managers use and that has put it somewhere.
fn chosen(lines: &str) -> Option<&str> {
    let path_in = |hierarchy: &str| {
        let mut entries = lines.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
        let (_, path) =
            entries.find(|(controllers, _)| controllers.split(',').any(|one| one == hierarchy))?;
        Some(path.trim_end_matches(" (deleted)")).filter(|&path| path != "/")
    };
    ["", "name=systemd", "perf_event"].into_iter().find_map(path_in)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hierarchy_that_has_placed_the_process_is_chosen() {
        assert_eq!(chosen("0::/system.slice/a:b.service (deleted)\n"), Some("/system.slice/a:b.service"));
        assert_eq!(chosen("4:memory:/x\n1:name=systemd:/docker/1\n0::/\n"), Some("/docker/1"));
        assert_eq!(chosen("4:memory:/x\n0::/\n"), None);
    }
}
