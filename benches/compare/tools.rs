//! Starting and stopping each profiler, and measuring what it uses.

use std::time::{Duration, Instant};

use flame_profile::procfs::{self, Status};
use flame_profile::units::{Pid, Tid};
use inferno::collapse::Collapse;
use rustix::process::Signal;

use crate::support::{Finished, Lab, Running, installed};

/// Makes this program perf's collapser.
pub const COLLAPSE: &str = "collapse";

pub fn collapse() {
    let mut options = inferno::collapse::perf::Options::default();
    options.annotate_kernel = true;
    inferno::collapse::perf::Folder::from(options)
        .collapse(std::io::stdin().lock(), std::io::stdout().lock())
        .unwrap();
}

/// Each with its flags. Those for `perf script` come after a bar.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tool {
    Profile(&'static str),
    /// The profiler, on a process that only sleeps.
    Elsewhere(&'static str),
    Perf(&'static str),
    Samply,
    PySpy,
}

pub const OURS: Tool = Tool::Profile("");
pub const PERF: Tool = Tool::Perf("--call-graph dwarf");

pub const SAMPLY: Tool = Tool::Samply;

pub struct Attached {
    process: Running,
    pub time_to_start: Duration,
}

pub struct Usage {
    pub cpu: Duration,
    pub time_to_start: Duration,
    pub time_to_output: Duration,
    /// The most that its processes held at one time, in megabytes.
    pub memory: f64,
    /// This leaves out mapped files, which are the kernel's cache, and rings.
    pub heap: f64,
}

impl Tool {
    pub fn name(self) -> String {
        match self {
            Self::Profile(flags) => format!("profile {flags}"),
            Self::Elsewhere(flags) => format!("profile {flags} of another process"),
            Self::Perf(flags) => format!("perf {flags}"),
            Self::Samply => "samply".into(),
            Self::PySpy => "py-spy --nonblocking".into(),
        }
    }

    /// `pids` are parted by commas. With `to_the_end`, perf's data is also turned into folded stacks.
    pub fn attach(self, lab: &Lab, pids: &str, rate: u32, to_the_end: bool) -> Attached {
        let collapser = std::env::current_exe().unwrap();
        let line = match self {
            Self::Profile(flags) => format!("$PROFILE -F {rate} -p {pids} {flags} -o out.svg -o out.folded"),
            // With nothing to draw, it fails.
            Self::Elsewhere(flags) => {
                format!("$PROFILE -F {rate} {flags} -o out.folded -- sleep 3600 || true")
            }
            // It refuses even root unless perf_event_paranoid is low, so it alone is shown a file that says so.
            Self::Samply => format!(
                "echo 1 > low; unshare -m sh -c 'mount --bind low /proc/sys/kernel/perf_event_paranoid; \
                 exec {} record -r {rate} -p {pids} --save-only -o out.json.gz'",
                installed("samply/bin/samply").unwrap()
            ),
            Self::PySpy => format!(
                "echo recording >&2; {} record --nonblocking -r {rate} -p {pids} -o out.svg >&2",
                installed("bin/py-spy").unwrap()
            ),
            Self::Perf(flags) => {
                let (flags, script_flags) = flags.split_once(" | ").unwrap_or((flags, ""));
                let pace = if flags.contains("-c ") { String::new() } else { format!("-F {rate}") };
                let report = if to_the_end {
                    format!(
                        "perf script -i perf.data {script_flags} | {} {COLLAPSE} > out.folded",
                        collapser.display()
                    )
                } else {
                    "true".into()
                };
                format!(
                    "perf record -o perf.data -N {pace} -p {pids} {flags} -- sh -c 'echo recording >&2; exec sleep 600' || true; {report}; rm perf.data"
                )
            }
        };
        let start = Instant::now();
        let process = Running::until_recording(&mut lab.shell(&format!("trap : INT; {line}; times")));
        Attached { process, time_to_start: start.elapsed() }
    }

    pub fn measure(self, lab: &Lab, pids: &str, rate: u32, length: Duration) -> Usage {
        let attached = self.attach(lab, pids, rate, true);
        let (root, time_to_start) = (attached.pid(), attached.time_to_start);
        std::thread::scope(|scope| {
            let memory = scope.spawn(|| peak_memory(root));
            std::thread::sleep(length);
            let stopped = Instant::now();
            let output = attached.stop();
            let time_to_output = stopped.elapsed();
            // The last line of `times` is the children's, as `0m1.234s 0m0.100s`.
            let seconds = |text: &str| {
                text.trim_end_matches('s')
                    .split('m')
                    .fold(0.0, |sum, part| sum * 60.0 + part.parse::<f64>().unwrap())
            };
            let cpu =
                Duration::from_secs_f64(output.stdout.lines().last().unwrap().split(' ').map(seconds).sum());
            let [memory, heap] = memory.join().unwrap();
            Usage { cpu, time_to_start, time_to_output, memory, heap }
        })
    }
}

impl Attached {
    pub fn pid(&self) -> Pid {
        Pid(self.process.pid())
    }

    pub fn stop(self) -> Finished {
        self.process.signal_group(Signal::INT);
        let output = self.process.finish();
        output.assert_success();
        output
    }
}

/// Adds up the peaks of the processes that are alive together.
fn peak_memory(root: Pid) -> [f64; 2] {
    let mut most = [0.0f64; 2];
    while procfs::Stat::of_process(root).is_some() {
        let mut all =
            Vec::from_iter(procfs::descendants(&[root]).into_iter().flat_map(|pid| Status::read(Tid(pid.0))));
        all.retain(|status| status.last::<String>("Name").is_some_and(|name| name != "sleep"));
        for (most, key) in most.iter_mut().zip(["VmHWM", "RssAnon"]) {
            *most = most
                .max(all.iter().filter_map(|status| status.size(key)).map(|size| size.0 as f64 / 1e6).sum());
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    most
}
