//! Who holds the locks on files, from `/proc/locks`.

use std::io;

use rustc_hash::FxHashMap;

use super::owner::Owner;
use crate::capture::snapshot::{Call, ThreadSnapshot};
use crate::host::{Links, host};
use crate::procfs::{self, Stat};
use crate::units::{Inode, Pid};

#[derive(Default)]
pub struct FileLocks(Vec<Blocked>);

/// A lock of an open file, and not of a process, has no PID.
#[derive(Debug, PartialEq, Eq)]
struct Blocked {
    waiter: Option<Pid>,
    holder: Option<Pid>,
    inode: Inode,
}

impl FileLocks {
    pub fn is_waited_for_by(call: &Call) -> bool {
        let command = call.arguments[1].unwrap_or_default() as i32;
        call.name == "flock"
            || call.name == "fcntl" && [libc::F_SETLKW, libc::F_OFD_SETLKW].contains(&command)
    }

    /// Reading the list holds up every lock on the machine, so it is read only if it is needed.
    pub fn read_for(threads: &[ThreadSnapshot]) -> Self {
        let is_needed = threads
            .iter()
            .flat_map(|thread| &thread.call)
            .any(|call| call.file.is_some() && Self::is_waited_for_by(call));
        let mut locks = Self::parse(
            &is_needed.then(|| host().read_text("/proc/locks").ok()).flatten().unwrap_or_default(),
        );
        let mut checked = FxHashMap::default();
        for Blocked { holder, inode, .. } in &mut locks.0 {
            *holder = holder
                .filter(|&pid| *checked.entry((pid, *inode)).or_insert_with(|| may_still_hold(pid, *inode)));
        }
        locks
    }

    /// Each lock has a line, and the lines of its waiters follow with an arrow.
    fn parse(text: &str) -> Self {
        let (mut blocked, mut holder) = (Vec::new(), None);
        for line in text.lines() {
            let fields = Vec::from_iter(line.split_whitespace().skip(1).filter(|&field| field != "->"));
            let [_, _, _, pid, file, ..] = fields[..] else { continue };
            let (pid, inode) = (
                pid.parse().ok().filter(|&pid| pid > 0).map(Pid),
                file.rsplit(':').next().and_then(|inode| inode.parse().ok()),
            );
            match line.contains("->") {
                true => {
                    blocked.extend(inode.map(|inode| Blocked { waiter: pid, holder, inode: Inode(inode) }))
                }
                false => holder = pid,
            }
        }
        Self(blocked)
    }

    pub fn owner(&self, thread: &ThreadSnapshot, call: &Call) -> Owner {
        let (own, descriptor) = (thread.task.pid, call.arguments[0].unwrap_or_default() as i32);
        let inode = host()
            .status(&procfs::thread_path(thread.task, &format!("fd/{descriptor}")), Links::Followed)
            .map(|file| file.key.inode)
            .ok();
        let mut ours = self
            .0
            .iter()
            .filter(|lock| Some(lock.inode) == inode && lock.waiter.is_none_or(|waiter| waiter == own));
        let Some(pid) = ours
            .next()
            .and_then(|first| first.holder)
            .filter(|&pid| ours.all(|other| other.holder == Some(pid)))
        else {
            return Owner::Unknown;
        };
        // Any other thread could let a lock go, and a process that has ended may have left one to its child.
        let is_alone = |pid: &Pid| Stat::of_process(*pid).is_some_and(|stat| stat.threads == 1);
        let next = |&waiter: &Pid| self.0.iter().find(|lock| lock.waiter == Some(waiter))?.holder;
        let mut chain = std::iter::successors(Some(pid), next).take(self.0.len()).take_while(is_alone);
        Owner::Process { pid, waits_for_us: chain.any(|pid| pid == own) }
    }
}

/// The list names the process that called `flock`, which may since have left the lock to a child.
fn may_still_hold(pid: Pid, inode: Inode) -> bool {
    let directory = procfs::path(pid.main_thread().tid, "fdinfo");
    let descriptors = match host().list(&directory) {
        Ok(descriptors) => descriptors,
        Err(error) => return error.kind() == io::ErrorKind::PermissionDenied,
    };
    let file = format!(":{} ", inode.0);
    let has_it = |text: String| text.lines().any(|line| line.starts_with("lock:") && line.contains(&file));
    descriptors.iter().flat_map(|(name, _)| host().read_text(directory.join(name))).any(has_it)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_waiter_belongs_to_the_lock_above_it() {
        let text = "1: FLOCK  ADVISORY  WRITE 7 fe:00:41 0 EOF\n1: -> FLOCK  ADVISORY  WRITE 8 fe:00:41 0 EOF\n\
                    2: OFDLCK ADVISORY  READ -1 00:05:42 0 9\n2:  -> POSIX  ADVISORY  WRITE 7 00:05:42 0 EOF\n3:";
        let expected = [
            Blocked { waiter: Some(Pid(8)), holder: Some(Pid(7)), inode: Inode(41) },
            Blocked { waiter: Some(Pid(7)), holder: None, inode: Inode(42) },
        ];
        assert_eq!(FileLocks::parse(text).0, expected);
    }
}
