//! Noticing CPUs that come online during a recording.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::machine::Machine;
use crate::text::duration;
use crate::units::{Cpu, Inode};
use crate::warning::Warning;

const PAUSE: Duration = Duration::from_millis(100);

pub struct Hotplug {
    machine: Machine,
    last_look: Instant,
    device_changes: Option<u64>,
    online: Vec<(Cpu, Option<Inode>)>,
}

impl Hotplug {
    /// Also returns the CPUs that are online now.
    pub fn start(machine: &Machine) -> (Self, Vec<Cpu>) {
        let mut hotplug = Self {
            machine: machine.clone(),
            last_look: Instant::now(),
            device_changes: None,
            online: Vec::new(),
        };
        let online = hotplug.look();
        (hotplug, online)
    }

    /// Among them are those that went offline and came back, which ends a CPU's events for good.
    pub fn newly_online(&mut self) -> Vec<Cpu> {
        if self.last_look.elapsed() < PAUSE {
            return Vec::new();
        }
        self.last_look = Instant::now();
        let has_changed =
            self.machine.device_changes().is_some_and(|count| Some(count) != self.device_changes);
        if has_changed { self.look() } else { Vec::new() }
    }

    fn look(&mut self) -> Vec<Cpu> {
        self.device_changes = self.machine.device_changes();
        let now = self.machine.online_cpus().into_iter().map(|cpu| (cpu, self.machine.cpu_incarnation(cpu)));
        let before = std::mem::replace(&mut self.online, now.collect());
        self.online.iter().filter(|online| !before.contains(online)).map(|&(cpu, _)| cpu).collect()
    }

    /// `outcome` is that of opening its events.
    pub fn note(cpu: Cpu, outcome: Result<()>) -> Warning {
        Warning::new(match outcome {
            Ok(()) => {
                format!("CPU {cpu} came online, and its first {} or so were not watched", duration(PAUSE))
            }
            Err(error) => format!("CPU {cpu} came online, and is not watched: {error:#}"),
        })
    }
}
