//! What this machine has and allows, from `/sys` and `/proc/sys`.

mod own_use;
pub mod priority;
pub mod rights;

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::OnceLock;
use std::time::Duration;
use std::{fs, io};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub use self::own_use::OwnUse;
use crate::host::{Links, host};
use crate::procfs::Status;
use crate::units::{Bytes, Cpu, Hertz, Inode};

#[derive(Clone)]
pub struct Machine {
    /// Where `sys` and `proc` are; tests have their own.
    root: PathBuf,
}

/// The performance unit of one type of core.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CoreType {
    /// Its number for `perf_event_open`, on a CPU that has several types.
    pub pmu: Option<u32>,
    pub cpus: Vec<Cpu>,
}

/// The facts that decide why the kernel refuses a perf event.
#[derive(Clone, Copy, Debug)]
pub struct Permissions {
    pub paranoid: Option<i32>,
    pub has_perfmon: bool,
    pub has_sys_admin: bool,
    pub under_seccomp: bool,
}

impl Machine {
    pub fn this() -> Self {
        Self::at(Path::new("/"))
    }

    pub fn at(root: &Path) -> Self {
        Self { root: root.to_owned() }
    }

    fn read<T: FromStr>(&self, path: &str) -> Option<T> {
        host().read_text(self.root.join(path)).ok()?.trim().parse().ok()
    }

    fn cpu_list(&self, path: &str) -> Option<Vec<Cpu>> {
        let mut cpus = Vec::new();
        for part in self.read::<String>(path)?.split(',') {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            cpus.extend((first.parse::<u16>().ok()?..=last.parse().ok()?).map(|cpu| Cpu(cpu.into())));
        }
        Some(cpus)
    }

    /// All of them, whichever the profiler itself may run on.
    pub fn online_cpus(&self) -> Vec<Cpu> {
        self.cpu_list("sys/devices/system/cpu/online").unwrap_or_else(|| {
            let stat = self.read::<String>("proc/stat").unwrap_or_default();
            let names = stat.lines().filter_map(|line| line.split(' ').next()?.strip_prefix("cpu"));
            names.flat_map(str::parse).map(Cpu).collect()
        })
    }

    /// One more than the highest number that a CPU can ever have.
    pub fn cpu_numbers(&self) -> u32 {
        let possible = self.cpu_list("sys/devices/system/cpu/possible").unwrap_or_else(|| self.online_cpus());
        possible.iter().map(|cpu| cpu.0 + 1).max().unwrap_or(1)
    }

    /// Changes whenever any device does, such as a CPU.
    pub fn device_changes(&self) -> Option<u64> {
        self.read("sys/kernel/uevent_seqnum")
    }

    /// The kernel makes this directory anew each time that the CPU comes online.
    pub fn cpu_incarnation(&self, cpu: Cpu) -> Option<Inode> {
        let topology = self.root.join(format!("sys/devices/system/cpu/cpu{cpu}/topology"));
        Some(host().status(&topology, Links::Followed).ok()?.key.inode)
    }

    pub fn core_types(&self) -> Vec<CoreType> {
        let online = self.online_cpus();
        let units = host().names_in(self.root.join("sys/bus/event_source/devices"));
        // Only the units of cores list their CPUs under this name.
        let hybrid = units.filter_map(|name| {
            let mut cpus = self.cpu_list(&format!("sys/bus/event_source/devices/{name}/cpus"))?;
            cpus.retain(|cpu| online.contains(cpu));
            Some(CoreType { pmu: Some(self.event_source(&name)?), cpus })
        });
        let hybrid: Vec<_> = hybrid.filter(|core| !core.cpus.is_empty()).collect();
        if hybrid.iter().all(|core| core.cpus == online) {
            vec![CoreType { pmu: None, cpus: online }]
        } else {
            hybrid
        }
    }

    /// The number by which `perf_event_open` knows a source of events, such as `uprobe`.
    pub fn event_source(&self, name: &str) -> Option<u32> {
        self.read(&format!("sys/bus/event_source/devices/{name}/type"))
    }

    pub fn max_sample_rate(&self) -> Option<Hertz> {
        self.read("proc/sys/kernel/perf_event_max_sample_rate").map(Hertz::new)
    }

    /// If hardware interrupts take longer than this on average, the kernel lowers its limit on the rate.
    pub fn time_allowed_for_a_sample(&self) -> Duration {
        const BY_DEFAULT: Duration = Duration::from_nanos(2500);
        match (self.read("proc/sys/kernel/perf_cpu_time_max_percent"), self.max_sample_rate()) {
            // These turn the check off.
            (Some(0 | 100), _) => Duration::from_secs(1),
            (Some(percent @ 1..100), Some(rate)) => rate.interval() * percent / 100,
            _ => BY_DEFAULT,
        }
    }

    /// Counts those of all users and namespaces.
    pub fn threads(&self) -> u32 {
        let load = self.read::<String>("proc/loadavg").unwrap_or_default();
        load.split([' ', '/']).nth(4).and_then(|count| count.parse().ok()).unwrap_or(0)
    }

    /// Only a guest of KVM on x86 has that clock.
    pub fn may_get_async_page_faults(&self) -> bool {
        let lists = |path, wanted| {
            self.read::<String>(path).is_some_and(|line| line.split(' ').any(|word| word == wanted))
        };
        lists("sys/devices/system/clocksource/clocksource0/available_clocksource", "kvm-clock")
            && !lists("proc/cmdline", "no-kvmapf")
    }

    /// Tells whether they are hidden even from root.
    pub fn hides_kernel_addresses(&self) -> bool {
        self.read("proc/sys/kernel/kptr_restrict") == Some(2)
    }

    /// Lists those of our capabilities that matter to profiling.
    pub fn capabilities(&self) -> Vec<&'static str> {
        const BITS: [(u32, &str); 6] = [
            (21, "CAP_SYS_ADMIN"),
            (38, "CAP_PERFMON"),
            (39, "CAP_BPF"),
            (19, "CAP_SYS_PTRACE"),
            (34, "CAP_SYSLOG"),
            (14, "CAP_IPC_LOCK"),
        ];
        let ours = own_status("CapEff").and_then(|hex| u64::from_str_radix(&hex, 16).ok()).unwrap_or(0);
        BITS.into_iter().filter(|(bit, _)| ours >> bit & 1 == 1).map(|(_, name)| name).collect()
    }

    pub fn permissions(&self) -> Permissions {
        let capabilities = self.capabilities();
        Permissions {
            paranoid: self.read("proc/sys/kernel/perf_event_paranoid"),
            has_perfmon: capabilities.contains(&"CAP_PERFMON"),
            has_sys_admin: capabilities.contains(&"CAP_SYS_ADMIN"),
            under_seccomp: own_status("Seccomp").is_some_and(|mode| mode != "0"),
        }
    }
}

fn own_status(key: &str) -> Option<String> {
    Status::own().ok()?.last(key)
}

/// Raises the soft limit on open files to the hard one, and returns the limit that we were given.
pub fn raise_open_file_limit() -> Rlimit {
    static GIVEN: OnceLock<Rlimit> = OnceLock::new();
    *GIVEN.get_or_init(|| {
        let given = getrlimit(Resource::Nofile);
        // If this fails, running out of files is reported where it happens.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: given.maximum, ..given });
        given
    })
}

pub fn page_size() -> Bytes {
    Bytes(rustix::param::page_size() as u64)
}

pub const MORE_FILES: &str = "raise the hard limit on open files (ulimit -Hn), or narrow the target";

/// Tells whether so few descriptors are left that opening a program's files, or starting a helper, may have failed.
pub fn is_short_of_files() -> bool {
    const FOR_A_HELPER: usize = 12;
    let spare: io::Result<Vec<_>> = (0..FOR_A_HELPER).map(|_| fs::File::open("/")).collect();
    spare.is_err_and(|error| matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)))
}

pub fn kernel_functions() -> impl Iterator<Item = String> {
    let lines = host().kernel_symbols().into_iter().flat_map(io::BufRead::lines);
    lines.map_while(Result::ok).filter_map(|line| {
        let mut words = line.split_ascii_whitespace().skip(1);
        let (kind, name) = (words.next()?, words.next()?);
        (matches!(kind, "t" | "T") && !name.starts_with("__pfx_") && !name.contains(".cold"))
            .then(|| name.into())
    })
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn fake(files: &[(&str, &str)]) -> (tempfile::TempDir, Machine) {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        let machine = Machine::at(root.path());
        (root, machine)
    }

    #[test]
    fn offline_cpus_are_left_out() {
        let (_root, machine) = fake(&[("sys/devices/system/cpu/online", "0-1,3")]);
        assert_eq!(machine.online_cpus(), [Cpu(0), Cpu(1), Cpu(3)]);
    }

    #[test]
    fn cpus_are_found_without_sysfs() {
        let (_root, machine) = fake(&[("proc/stat", "cpu  1 2\ncpu0 1 2\ncpu2 0 0\nintr 5")]);
        assert_eq!(machine.online_cpus(), [Cpu(0), Cpu(2)]);
    }
}
