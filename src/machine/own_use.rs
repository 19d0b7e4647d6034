//! What the profiler has used, with its helpers. The kernel's own sums for children would include a launched target.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::host::host;
use crate::procfs::Status;
use crate::units::{Bytes, Pid};

#[derive(Clone, Copy)]
pub struct OwnUse {
    pub cpu: Duration,
    /// This is the sum of the peaks of processes that were alive together.
    pub memory: Bytes,
}

struct Helpers {
    living: Vec<Pid>,
    ended_cpu: Duration,
    most_memory: Bytes,
}

fn helpers() -> MutexGuard<'static, Helpers> {
    static HELPERS: Mutex<Helpers> =
        Mutex::new(Helpers { living: Vec::new(), ended_cpu: Duration::ZERO, most_memory: Bytes(0) });
    HELPERS.lock().unwrap_or_else(PoisonError::into_inner)
}

impl OwnUse {
    pub fn so_far() -> Self {
        let mut helpers = helpers();
        let all = [&helpers.living[..], &[host().own_pid()]].concat();
        let peak = |pid: &Pid| Status::read(pid.main_thread().tid).ok()?.size("VmHWM");
        let memory = Bytes(all.iter().filter_map(peak).map(|size| size.0).sum());
        helpers.most_memory = helpers.most_memory.max(memory);
        Self {
            cpu: helpers.ended_cpu + all.into_iter().filter_map(|pid| host().cpu_time(pid)).sum(),
            memory: helpers.most_memory,
        }
    }

    pub fn helper_started(pid: Pid) {
        helpers().living.push(pid);
    }

    pub fn helper_is_ending(pid: Pid) {
        Self::so_far();
        let mut helpers = helpers();
        helpers.living.retain(|&other| other != pid);
        helpers.ended_cpu += host().cpu_time(pid).unwrap_or_default();
    }
}
