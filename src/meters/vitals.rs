//! The counts that the kernel keeps of a process anyway, read now and then during a recording.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::host::{CpuStopwatch, host};
use crate::procfs::{self, Stat, Status, number_after};
use crate::units::{Bytes, Pid, Tid};

#[derive(Clone, Copy, Debug, Default)]
pub struct Reading {
    pub time: Duration,
    /// This is what no file backs, whether it is resident or in swap.
    pub private_memory: Bytes,
    pub major_faults: u64,
    /// These two are of reads and writes.
    pub calls: u64,
    pub moved: Bytes,
}

#[derive(Clone, Debug, Default)]
pub struct Vitals {
    pub readings: Vec<Reading>,
    pub allowed_cpus: u32,
    pub throttling: Option<Throttling>,
}

/// What a cgroup's quota did during the recording.
#[derive(Clone, Debug)]
pub struct Throttling {
    pub cgroup: PathBuf,
    pub periods: u64,
    pub throttled_periods: u64,
}

#[derive(Default)]
pub struct VitalsMeter {
    processes: BTreeMap<Pid, (Vitals, Vec<PathBuf>)>,
    /// These are as they were when first seen.
    cgroups: BTreeMap<PathBuf, Option<Throttling>>,
    next_reading: Duration,
}

impl Reading {
    fn of(pid: Pid, time: Duration) -> Option<Self> {
        let (status, io) = (
            Status::read(Tid(pid.0)).ok()?,
            host().read_text(procfs::path(Tid(pid.0), "io")).unwrap_or_default(),
        );
        let sum = |keys: [&str; 2]| keys.iter().filter_map(|key| number_after(&io, key)).sum();
        Some(Self {
            time,
            private_memory: Bytes(status.size("RssAnon")?.0 + status.size("VmSwap").unwrap_or_default().0),
            major_faults: Stat::of_process(pid)?.major_faults,
            calls: sum(["syscr:", "syscw:"]),
            moved: Bytes(sum(["rchar:", "wchar:"])),
        })
    }
}

impl Throttling {
    fn of(cgroup: &Path) -> Option<Self> {
        let stat = host().read_text(cgroup.join("cpu.stat")).ok()?;
        Some(Self {
            cgroup: cgroup.into(),
            periods: number_after(&stat, "nr_periods")?,
            throttled_periods: number_after(&stat, "nr_throttled")?,
        })
    }
}

/// A quota may be on any cgroup above the process's own, in either version of the hierarchy.
fn cgroups_of(pid: Pid) -> Vec<PathBuf> {
    let list = host().read_text(procfs::path(Tid(pid.0), "cgroup")).unwrap_or_default();
    let own = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
        let mount = if controllers.is_empty() {
            "/sys/fs/cgroup"
        } else {
            controllers.split(',').any(|one| one == "cpu").then_some("/sys/fs/cgroup/cpu")?
        };
        Some(Vec::from_iter(Path::new(path).ancestors().map(|above| Path::new(mount).join(above))))
    };
    list.lines().filter_map(own).flatten().collect()
}

impl VitalsMeter {
    pub fn read_if_due(&mut self, time: Duration, living: impl Iterator<Item = Pid>) {
        const USUAL_PAUSE: Duration = Duration::from_millis(200);
        const MAX_PROCESSES: usize = 4096;
        if time < self.next_reading {
            return;
        }
        let cost = CpuStopwatch::start();
        for pid in living {
            let has_room = self.processes.len() < MAX_PROCESSES || self.processes.contains_key(&pid);
            let Some(reading) = has_room.then(|| Reading::of(pid, time)).flatten() else { continue };
            let (vitals, _) = self.processes.entry(pid).or_insert_with(|| {
                let cgroups = cgroups_of(pid);
                cgroups.iter().for_each(|cgroup| {
                    _ = self.cgroups.entry(cgroup.clone()).or_insert_with(|| Throttling::of(cgroup))
                });
                let allowed = host().allowed_cpus(pid);
                (Vitals { allowed_cpus: allowed.unwrap_or(0), ..Vitals::default() }, cgroups)
            });
            vitals.readings.push(reading);
        }
        // With thousands of processes, or in a long recording, readings are fewer.
        self.next_reading = time + USUAL_PAUSE.max(cost.elapsed() * 100).max(time / 50);
    }

    pub fn finish(self) -> BTreeMap<Pid, Vitals> {
        let since = |before: Throttling| {
            let now = Throttling::of(&before.cgroup)?;
            Some(Throttling {
                periods: now.periods.saturating_sub(before.periods),
                throttled_periods: now.throttled_periods.saturating_sub(before.throttled_periods),
                ..now
            })
        };
        let cgroups = BTreeMap::from_iter(
            self.cgroups.into_iter().filter_map(|(path, before)| Some((path, since(before?)?))),
        );
        let worst = |own: Vec<PathBuf>| {
            own.iter().filter_map(|path| cgroups.get(path)).max_by_key(|one| one.throttled_periods).cloned()
        };
        self.processes
            .into_iter()
            .map(|(pid, (vitals, own))| (pid, Vitals { throttling: worst(own), ..vitals }))
            .collect()
    }
}
