//! Resolving a loss of a fraction of a percent on a noisy machine: one run of the target is cut into many short
//! windows, and each that has the profiler is set against its neighbour that has not.

use std::fmt;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use flame_profile::procfs;
use flame_profile::sys::perf_event::PerfEvent;
use flame_profile::units::Pid;
use rustix::process::{PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

/// A share of the target's speed, with half the width of its 95% interval.
pub struct Loss {
    mean: f64,
    margin: f64,
    pairs: usize,
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [mean, least, most] = [0.0, -1.0, 1.0].map(|side| 100.0 * (self.mean + side * self.margin));
        write!(f, "{mean:6.2}% lost ({least:.2} to {most:.2}), in {} pairs", self.pairs)
    }
}

/// The target's writes stand for its work, since the kernel counts them anyway.
pub struct Work(File);

impl Work {
    pub fn of(pid: Pid) -> Self {
        Self(File::open(procfs::path(pid.main_thread().tid, "io")).unwrap())
    }

    fn so_far(&self) -> (Instant, f64) {
        let mut bytes = [0; 512];
        let length = self.0.read_at(&mut bytes, 0).unwrap();
        let mut lines = std::str::from_utf8(&bytes[..length]).unwrap().lines();
        (Instant::now(), lines.find_map(|line| line.strip_prefix("syscw: ")).unwrap().parse().unwrap())
    }

    fn speed(&self, window: Duration) -> f64 {
        let (start, before) = self.so_far();
        std::thread::sleep(window);
        let (end, after) = self.so_far();
        (after - before).max(1.0) / (end - start).as_secs_f64()
    }

    /// `switch` turns the profiler on or off. Which window of a pair comes first is random.
    pub fn loss(&self, window: Duration, length: Duration, mut switch: impl FnMut(bool)) -> Loss {
        let (start, mut ratios) = (Instant::now(), Vec::new());
        while start.elapsed() < length {
            let (first, mut speeds) = (fastrand::bool(), [0.0; 2]);
            for is_on in [first, !first] {
                switch(is_on);
                speeds[usize::from(is_on)] = self.speed(window);
            }
            ratios.push((speeds[1] / speeds[0]).ln());
        }
        trimmed(ratios)
    }
}

/// Leaves out a fifth at each end, which are windows that something else fell on. The interval is Yuen's.
fn trimmed(mut logarithms: Vec<f64>) -> Loss {
    let mean = |values: &[f64]| values.iter().sum::<f64>() / values.len() as f64;
    logarithms.sort_by(f64::total_cmp);
    let (pairs, cut) = (logarithms.len(), logarithms.len() / 5);
    let kept = &logarithms[cut..pairs - cut];
    let winsorized =
        Vec::from_iter(logarithms.iter().map(|value| value.clamp(kept[0], kept[kept.len() - 1])));
    let centre = mean(&winsorized);
    let squares: f64 = winsorized.iter().map(|value| (value - centre).powi(2)).sum();
    let (error, kept_share) = ((squares / (kept.len() * (kept.len() - 1)) as f64).sqrt(), mean(kept).exp());
    Loss { mean: 1.0 - kept_share, margin: 1.96 * error * kept_share, pairs }
}

/// Returns copies of the descriptors of a tool's perf events, by which it can be paused at once.
pub fn events_of(tool: Pid) -> Vec<PerfEvent> {
    let mut events = Vec::new();
    for pid in [tool].into_iter().chain(procfs::descendants(&[tool])) {
        let process =
            pidfd_open(rustix::process::Pid::from_raw(pid.0 as i32).unwrap(), PidfdFlags::empty()).unwrap();
        for entry in fs::read_dir(procfs::path(pid.main_thread().tid, "fd")).unwrap().flatten() {
            if fs::read_link(entry.path()).is_ok_and(|name| name.as_os_str() == "anon_inode:[perf_event]") {
                let number = entry.file_name().to_str().unwrap().parse().unwrap();
                events.push(pidfd_getfd(&process, number, PidfdGetfdFlags::empty()).unwrap().into());
            }
        }
    }
    assert!(!events.is_empty(), "the tool has no perf events");
    events
}
