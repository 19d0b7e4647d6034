//! Facts about processes and threads, from `/proc`.

pub mod maps;
pub mod sockets;

use std::io;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::host::host;
use crate::text::printable;
use crate::units::{Bytes, Pid, Task, Tid};

/// A process's files as one of its threads sees them. This works for any thread, which matters
/// once the main one has exited.
pub fn path(tid: Tid, file: &str) -> PathBuf {
    format!("/proc/{tid}/{file}").into()
}

/// A file about one thread alone.
pub fn thread_path(task: Task, file: &str) -> PathBuf {
    format!("/proc/{}/task/{}/{file}", task.pid, task.tid).into()
}

fn numbered_entries(directory: &Path) -> Vec<u32> {
    host().names_in(directory).flat_map(|name| name.parse()).collect()
}

pub fn all_processes() -> Vec<Pid> {
    numbered_entries(Path::new("/proc")).into_iter().map(Pid).collect()
}

pub fn threads(pid: Pid) -> Vec<Task> {
    let tids = numbered_entries(&path(Tid(pid.0), "task"));
    tids.into_iter().map(|tid| Task::new(pid.0, tid)).collect()
}

pub fn thread_name(task: Task) -> Option<String> {
    let name = host().read(&thread_path(task, "comm")).ok()?;
    Some(printable(name.strip_suffix(b"\n").unwrap_or(&name)))
}

pub fn open_file(task: Task, descriptor: u32) -> Option<PathBuf> {
    host().read_link(&thread_path(task, &format!("fd/{descriptor}"))).ok()
}

pub fn holds_lock(task: Task, descriptor: u32) -> bool {
    host()
        .read_text(thread_path(task, &format!("fdinfo/{descriptor}")))
        .is_ok_and(|info| info.contains("\nlock:"))
}

/// Reads one of the lines that are a key and a number, as in `io` and a cgroup's `cpu.stat`.
pub fn number_after(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(key)?.trim().parse().ok())
}

/// The program's name as it was started, then its arguments.
pub fn command_line(tid: Tid) -> Vec<String> {
    let bytes = host().read(&path(tid, "cmdline")).unwrap_or_default();
    bytes.split(|&byte| byte == 0).filter(|word| !word.is_empty()).map(printable).collect()
}

/// Tells whether `text` is in its command line or its environment.
pub fn was_started_with(pid: Pid, text: &str) -> Option<bool> {
    let has = |file| {
        host()
            .read(&path(Tid(pid.0), file))
            .ok()
            .filter(|bytes| !bytes.is_empty())
            .map(|bytes| String::from_utf8_lossy(&bytes).contains(text))
    };
    Some(has("cmdline")? || has("environ").unwrap_or(false))
}

/// Children, grandchildren and so on, without the roots, and without the profiler.
pub fn descendants(roots: &[Pid]) -> Vec<Pid> {
    let children = Children::new();
    let mut seen: FxHashSet<Pid> = roots.iter().copied().chain([host().own_pid()]).collect();
    let (mut found, mut pending) = (Vec::new(), roots.to_vec());
    while let Some(parent) = pending.pop() {
        for child in children.of(parent) {
            if seen.insert(child) {
                found.push(child);
                pending.push(child);
            }
        }
    }
    found
}

/// Lists the children of processes, by a scan of all of them where the kernel keeps no lists.
struct Children(Option<FxHashMap<Pid, Vec<Pid>>>);

impl Children {
    fn new() -> Self {
        if host().exists("/proc/thread-self/children") {
            return Self(None);
        }
        let mut by_parent = FxHashMap::<Pid, Vec<Pid>>::default();
        for pid in all_processes() {
            if let Some(stat) = Stat::of_process(pid) {
                by_parent.entry(stat.parent).or_default().push(pid);
            }
        }
        Self(Some(by_parent))
    }

    fn of(&self, parent: Pid) -> Vec<Pid> {
        if let Some(by_parent) = &self.0 {
            return by_parent.get(&parent).cloned().unwrap_or_default();
        }
        let lists =
            threads(parent).into_iter().flat_map(|task| host().read_text(thread_path(task, "children")));
        lists
            .flat_map(|list| list.split_whitespace().flat_map(str::parse).map(Pid).collect::<Vec<_>>())
            .collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stat {
    pub state: u8,
    pub parent: Pid,
    pub is_exiting: bool,
    pub is_kernel_thread: bool,
    pub major_faults: u64,
    pub user_time: Duration,
    pub system_time: Duration,
    pub reaped_user_time: Duration,
    pub reaped_system_time: Duration,
    pub threads: u64,
    /// Since boot. With the PID, it names a process for good.
    pub started: Duration,
}

impl Stat {
    pub fn of_process(pid: Pid) -> Option<Self> {
        Self::parse(&host().read(&path(Tid(pid.0), "stat")).ok()?)
    }

    pub fn of_thread(task: Task) -> Option<Self> {
        Self::parse(&host().read(&thread_path(task, "stat")).ok()?)
    }

    /// The resolution of the times.
    pub fn tick() -> Duration {
        Duration::from_secs(1) / rustix::param::clock_ticks_per_second().max(1) as u32
    }

    pub fn parse(line: &[u8]) -> Option<Self> {
        // The name may hold anything, parentheses too.
        let after_name = line.rsplit(|&byte| byte == b')').next()?;
        let fields: Vec<&str> = str::from_utf8(after_name).ok()?.split_whitespace().collect();
        let number = |field: usize| fields.get(field - 3)?.parse::<u64>().ok();
        let time =
            |field| Some(Duration::from_nanos(number(field)?.checked_mul(Self::tick().as_nanos() as u64)?));
        Some(Self {
            state: fields.first()?.bytes().next()?,
            parent: Pid(number(4)?.try_into().ok()?),
            is_exiting: number(9)? & libc::PF_EXITING as u64 != 0,
            is_kernel_thread: number(9)? & libc::PF_KTHREAD as u64 != 0,
            major_faults: number(12)?,
            user_time: time(14)?,
            system_time: time(15)?,
            reaped_user_time: time(16)?,
            reaped_system_time: time(17)?,
            threads: number(20)?,
            started: time(22)?,
        })
    }

    pub fn is_dead_thread(&self) -> bool {
        matches!(self.state, b'Z' | b'X')
    }

    /// A main thread that has exited is a zombie too, while the others work on.
    pub fn is_dead_process(&self) -> bool {
        self.is_dead_thread() && self.threads <= 1
    }
}

/// The `Key: value` lines of a task's `status` file.
pub struct Status(String);

impl Status {
    pub fn read(tid: Tid) -> io::Result<Self> {
        host().read_text(path(tid, "status")).map(Self)
    }

    pub fn of_thread(task: Task) -> io::Result<Self> {
        host().read_text(thread_path(task, "status")).map(Self)
    }

    pub fn own() -> io::Result<Self> {
        host().read_text("/proc/self/status").map(Self)
    }

    /// The last word of a line: of several ids, the innermost or the one that owns new files.
    pub fn last<T: FromStr>(&self, key: &str) -> Option<T> {
        self.line(key)?.split_whitespace().last()?.parse().ok()
    }

    pub fn all<T: FromStr>(&self, key: &str) -> Vec<T> {
        self.line(key).unwrap_or_default().split_whitespace().flat_map(str::parse).collect()
    }

    /// Tells whether a set such as `SigIgn` has a signal.
    pub fn has_signal(&self, set: &str, signal: i32) -> bool {
        let mask = self.line(set).and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
        mask.is_some_and(|mask| mask >> (signal - 1) & 1 != 0)
    }

    pub fn size(&self, key: &str) -> Option<Bytes> {
        self.line(key)?.strip_suffix("kB")?.trim().parse().ok().map(Bytes::kib)
    }

    fn line(&self, key: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_with_parentheses_does_not_shift_the_fields() {
        let stat =
            Stat::parse(b"7 (a) Z 9 (\xff) S 3 7 7 0 -1 0 1 2 3 4 50 6 70 8 20 0 4 0 900 1 2").unwrap();
        assert_eq!((stat.state, stat.parent, stat.threads), (b'S', Pid(3), 4));
        assert_eq!((stat.user_time, stat.reaped_user_time), (Stat::tick() * 50, Stat::tick() * 70));
        assert_eq!(stat.started, Stat::tick() * 900);
    }
}
