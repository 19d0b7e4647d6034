//! From the user's choice of target to the processes that it means.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::access::{Refusal, refusal};
use super::{ProcessSet, Scope};
use crate::host::host;
use crate::procfs::{self, Stat, Status};
use crate::text::{counted, printable, printable_path};
use crate::units::{Pid, Tid};
use crate::warning::Warning;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selection {
    Pids(Vec<Pid>),
    Name(String),
    Cgroup(PathBuf),
    Machine,
}

pub struct Target {
    pub scope: Scope,
    /// What to call it in a subtitle.
    pub description: String,
    /// What the user should know before the recording starts.
    pub warnings: Vec<Warning>,
    /// The roots not yet seen to end, each with its start time, since PIDs are reused.
    living: Vec<(Pid, Duration)>,
    /// Becomes readable when the last of those ends, and is much cheaper to ask than `/proc`.
    watch: Option<OwnedFd>,
}

impl Target {
    pub fn select(selection: &Selection, with_descendants: bool, follow_children: bool) -> Result<Self> {
        let whole = |scope, description| Self {
            scope,
            description,
            warnings: Vec::new(),
            living: Vec::new(),
            watch: None,
        };
        ensure!(
            host()
                .read_link(Path::new("/proc/self"))
                .is_ok_and(|own| own == Path::new(&host().own_pid().to_string())),
            "/proc is missing, or shows another PID namespace than the profiler's\n\
             Mount it for this one: mount -t proc proc /proc"
        );
        let mut warnings = Vec::new();
        let mut roots = match selection {
            Selection::Machine => return Ok(whole(Scope::Machine, "all processes".into())),
            Selection::Cgroup(path) => {
                return Ok(whole(open_cgroup(path)?, format!("cgroup {}", printable_path(path))));
            }
            Selection::Pids(pids) => {
                pids.iter().map(|&pid| process_of(pid, &mut warnings)).collect::<Result<_>>()?
            }
            Selection::Name(name) => processes_named(name, &mut warnings)?,
        };
        roots.sort_unstable();
        roots.dedup();
        if !with_descendants {
            warnings.extend(note_on_children(&roots).map(Warning::new));
        }
        Ok(Self {
            description: describe(&roots, with_descendants),
            living: roots.iter().filter_map(|&pid| Some((pid, Stat::of_process(pid)?.started))).collect(),
            scope: Scope::Processes(ProcessSet {
                roots,
                with_descendants,
                follow_children,
                from_exec: false,
            }),
            warnings,
            watch: None,
        })
    }

    pub fn launched(pid: Pid, description: String, follow_children: bool) -> Self {
        let set = ProcessSet { roots: vec![pid], with_descendants: false, follow_children, from_exec: true };
        let living = Vec::from_iter(Stat::of_process(pid).map(|stat| (pid, stat.started)));
        Self { scope: Scope::Processes(set), description, warnings: Vec::new(), living, watch: None }
    }

    pub fn has_ended(&mut self) -> bool {
        if let Some(watch) = &self.watch
            && !host().wait(&[watch.as_fd()], Duration::ZERO)
        {
            return false;
        }
        let watched = self.living.last().copied();
        self.watch = watched.and_then(|(pid, _)| host().exit_alarm(pid));
        // The main thread's own file is cheap, where the process's adds up all of its threads.
        let has_ended = |&mut (pid, started): &mut (Pid, Duration)| {
            Stat::of_thread(pid.main_thread())
                .is_none_or(|stat| stat.is_dead_process() || stat.started != started)
        };
        while self.living.pop_if(has_ended).is_some() {
            self.watch = None;
        }
        self.scope.processes().is_some() && self.living.is_empty()
    }
}

fn describe(roots: &[Pid], with_descendants: bool) -> String {
    const LISTED: usize = 3;
    let name =
        |pid: &Pid| format!("{} (PID {pid})", procfs::thread_name(pid.main_thread()).unwrap_or_default());
    let mut text = roots.iter().take(LISTED).map(name).collect::<Vec<_>>().join(", ");
    if roots.len() > LISTED {
        text += &format!(" and {} more", roots.len() - LISTED);
    }
    if with_descendants {
        text += " with children";
    }
    text
}

fn note_on_children(roots: &[Pid]) -> Option<String> {
    let is_alive = |&pid: &Pid| Stat::of_process(pid).is_some_and(|stat| !stat.is_dead_process());
    match procfs::descendants(roots).into_iter().filter(is_alive).count() {
        0 => None,
        1 => Some("the target has 1 child process that is left out; add --children to include it".into()),
        count => Some(format!(
            "the target has {count} child processes that are left out; add --children to include them"
        )),
    }
}

/// Checks that `id` can be profiled, and returns its process if it names a thread.
fn process_of(id: Pid, warnings: &mut Vec<Warning>) -> Result<Pid> {
    let missing =
        || anyhow!("no such process: {id}\nFind its PID with ps or pgrep, or select it with --name.");
    let pid =
        Status::read(Tid(id.0)).ok().and_then(|status| status.last("Tgid")).map(Pid).ok_or_else(missing)?;
    let stat = Stat::of_process(pid).ok_or_else(missing)?;
    ensure!(
        !stat.is_dead_process(),
        "process {pid} has exited and is a zombie\nChoose a running process, such as its parent: -p {}",
        stat.parent
    );
    if let Some(Refusal { cause, remedy }) = refusal(pid) {
        bail!("permission denied: process {pid} {cause}\n{remedy}");
    }
    if pid != id {
        warnings.push(Warning::new(format!(
            "{id} is a thread of process {pid}, so all of that is profiled; --threads tells them apart"
        )));
    }
    Ok(pid)
}

fn processes_named(name: &str, warnings: &mut Vec<Warning>) -> Result<Vec<Pid>> {
    let is_match = |&pid: &Pid| {
        pid != host().own_pid()
            && is_named(pid, name)
            && Stat::of_process(pid).is_some_and(|stat| !stat.is_dead_process())
    };
    let (allowed, refused): (Vec<_>, Vec<_>) =
        procfs::all_processes().into_iter().filter(is_match).partition(|&pid| refusal(pid).is_none());
    let name = printable(name);
    match (allowed.len(), refused.len()) {
        (0, 0) => bail!("no process is named '{name}'\nThe name must be exact; ps -e lists them."),
        (0, _) => {
            let Refusal { cause, remedy } = refusal(refused[0]).context("the process has ended")?;
            bail!("permission denied: process {}, which is named '{name}', {cause}\n{remedy}", refused[0])
        }
        (_, 0) => {}
        (_, count) => {
            let foreign = counted(count as u64, "process", "processes");
            warnings.push(Warning::new(format!("{foreign} named '{name}' cannot be profiled without sudo")))
        }
    }
    Ok(allowed)
}

fn is_named(pid: Pid, name: &str) -> bool {
    /// The kernel keeps this much of a name, so the program's file has to confirm a longer one.
    const KEPT_BYTES: usize = 15;
    let Some(kept) = procfs::thread_name(pid.main_thread()) else { return false };
    let is_file_named = |path: &Path| path.file_name().is_some_and(|file| file == name);
    kept == name
        || host().read_link(&procfs::path(Tid(pid.0), "exe")).is_ok_and(|program| is_file_named(&program))
        || name.get(..KEPT_BYTES) == Some(&kept)
            && procfs::command_line(Tid(pid.0)).iter().take(2).any(|word| is_file_named(Path::new(word)))
}

/// `path` is a directory of a cgroup file system, or a cgroup as `/proc/PID/cgroup` names it.
fn open_cgroup(path: &Path) -> Result<Scope> {
    const MOUNTS: [&str; 3] = ["/sys/fs/cgroup", "/sys/fs/cgroup/perf_event", "/sys/fs/cgroup/unified"];
    let relative = path.strip_prefix("/").unwrap_or(path);
    let candidates = [path.to_owned()].into_iter().chain(MOUNTS.map(|mount| Path::new(mount).join(relative)));
    let mut opened = candidates.map(|path| (host().open_cgroup(&path), path));
    let is_there = |outcome: &io::Result<File>| {
        !outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound)
    };
    let (directory, found) = opened.find(|(outcome, _)| is_there(outcome)).with_context(|| {
        format!(
            "no such cgroup: {}\nGive a directory under /sys/fs/cgroup; /proc/PID/cgroup shows a process's.",
            printable_path(path)
        )
    })?;
    let directory = directory.with_context(|| format!("cannot open {}", printable_path(&found)))?;
    Ok(Scope::Cgroup(Arc::new(directory), found))
}
