//! How much CPU and memory a target uses now.

use std::collections::VecDeque;
use std::time::Duration;

use super::cpu_time::CpuMeter;
use crate::host::host;
use crate::machine::Machine;
use crate::procfs::{self, Stat, Status};
use crate::scope::Scope;
use crate::units::{Bytes, Pid, Tid, Timestamp};

pub struct CpuLoad {
    meter: CpuMeter,
    /// These are the recent readings of its CPU time.
    readings: VecDeque<(Timestamp, Duration)>,
}

impl CpuLoad {
    /// A spike of twice this length always fills one.
    const WINDOW: Duration = Duration::from_millis(100);

    pub fn new(scope: &Scope) -> Self {
        Self { meter: CpuMeter::start(scope), readings: VecDeque::new() }
    }

    /// Returns the share of one CPU since a little while ago; for the whole machine, that of all its CPUs.
    pub fn read(&mut self, members: impl Iterator<Item = Pid>) -> Option<f64> {
        let (used, now) =
            (self.meter.read(members).map(|used| used.total).or_else(busy_time_of_machine)?, host().now());
        // A process that is reaped takes its time with it.
        let used = used.max(self.readings.back().map_or(used, |&(_, before)| before));
        self.readings.push_back((now, used));
        while self.readings.get(1).is_some_and(|&(time, _)| now.since(time) >= Self::WINDOW) {
            self.readings.pop_front();
        }
        let &(since, before) = self.readings.front().filter(|&&(time, _)| now.since(time) >= Self::WINDOW)?;
        Some((used - before).div_duration_f64(now.since(since)))
    }
}

/// This is the average over the CPUs.
fn busy_time_of_machine() -> Option<Duration> {
    const IDLE_COLUMNS: [usize; 3] = [3, 4, 7];
    let text = host().read_text("/proc/stat").ok()?;
    let columns = text.lines().next()?.split_whitespace().skip(1).take(8).enumerate();
    let busy = columns
        .filter(|(column, _)| !IDLE_COLUMNS.contains(column))
        .flat_map(|(_, ticks)| ticks.parse::<f64>());
    Some(Stat::tick().mul_f64(busy.sum::<f64>() / Machine::this().online_cpus().len().max(1) as f64))
}

/// Pages that several processes share count for each.
pub fn resident(scope: &Scope, members: impl Iterator<Item = Pid>) -> Bytes {
    let members = match scope {
        Scope::Processes(_) => members.collect(),
        Scope::Cgroup(..) => scope.processes_now(),
        Scope::Machine => procfs::all_processes(),
    };
    Bytes(members.into_iter().filter_map(|pid| Some(Status::read(Tid(pid.0)).ok()?.size("VmRSS")?.0)).sum())
}
