//! How much CPU time the target really used, to hold the samples against.

use std::ops::Add;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::host::host;
use crate::procfs::{self, Stat};
use crate::scope::Scope;
use crate::units::Pid;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CpuTime {
    pub total: Duration,
    /// The kernel estimates this part from its ticks, so it is less exact.
    pub user: Duration,
}

impl Add for CpuTime {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { total: self.total + other.total, user: self.user + other.user }
    }
}

impl CpuTime {
    pub fn since(self, earlier: Self) -> Self {
        Self { total: self.total.saturating_sub(earlier.total), user: self.user.saturating_sub(earlier.user) }
    }
}

/// Errs low: time that it cannot be sure of would show as a shortfall that never was.
pub enum CpuMeter {
    Processes(ProcessMeter),
    Cgroup { directory: PathBuf, at_start: Option<CpuTime> },
    None,
}

impl CpuMeter {
    pub fn start(scope: &Scope) -> Self {
        match scope {
            Scope::Processes(set) => {
                Self::Processes(ProcessMeter::start(&set.members_now(), set.follow_children))
            }
            Scope::Cgroup(_, path) => Self::Cgroup { directory: path.clone(), at_start: cgroup_time(path) },
            Scope::Machine => Self::None,
        }
    }

    /// The time used since the start. `members` are the processes being profiled now.
    pub fn read(&self, members: impl Iterator<Item = Pid>) -> Option<CpuTime> {
        match self {
            Self::Processes(meter) => Some(meter.read(members)),
            Self::Cgroup { directory, at_start } => Some(cgroup_time(directory)?.since((*at_start)?)),
            Self::None => None,
        }
    }
}

pub struct ProcessMeter {
    at_start: FxHashMap<Pid, Usage>,
    /// Children that are not profiled. Once one is reaped, its time is mixed with the others'.
    left_out: Vec<Pid>,
    follows_children: bool,
}

#[derive(Clone, Copy, Default)]
struct Usage {
    own: CpuTime,
    reaped: CpuTime,
}

impl Usage {
    fn of(pid: Pid) -> Option<Self> {
        let stat = Stat::of_process(pid)?;
        Some(Self {
            own: CpuTime {
                total: host().cpu_time(pid).unwrap_or(stat.user_time + stat.system_time),
                user: stat.user_time,
            },
            reaped: CpuTime {
                total: stat.reaped_user_time + stat.reaped_system_time,
                user: stat.reaped_user_time,
            },
        })
    }
}

impl ProcessMeter {
    fn start(members: &[Pid], follows_children: bool) -> Self {
        let at_start = members.iter().filter_map(|&pid| Some((pid, Usage::of(pid)?))).collect();
        Self { at_start, left_out: procfs::descendants(members), follows_children }
    }

    fn read(&self, members: impl Iterator<Item = Pid>) -> CpuTime {
        let mut now: FxHashMap<Pid, Usage> = FxHashMap::default();
        // Parents first: a child that is reaped meanwhile is then missed, not counted twice.
        let mut later: Vec<Pid> = members.filter(|pid| !self.at_start.contains_key(pid)).collect();
        later.sort_unstable();
        now.extend(self.at_start.keys().chain(&later).filter_map(|&pid| Some((pid, Usage::of(pid)?))));
        let reaped_are_ours =
            self.follows_children && self.left_out.iter().all(|&pid| Stat::of_process(pid).is_some());
        let counted = |usage: &Usage| if reaped_are_ours { usage.own + usage.reaped } else { usage.own };
        let sum =
            |usages: &FxHashMap<Pid, Usage>| usages.values().map(counted).fold(CpuTime::default(), Add::add);
        sum(&now).since(sum(&self.at_start))
    }
}

fn cgroup_time(directory: &Path) -> Option<CpuTime> {
    let stat = host().read_text(directory.join("cpu.stat")).ok()?;
    let field = |key| procfs::number_after(&stat, key).map(Duration::from_micros);
    Some(CpuTime { total: field("usage_usec")?, user: field("user_usec")? })
}
