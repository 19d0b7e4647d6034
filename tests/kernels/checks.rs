//! What is run in each guest, and what has to come of it.

use crate::guest::{Kernel, Machine};
use crate::support::{Finished, Stacks, bounds, pages};

/// How far the weight that is drawn, with that which is drawn as missing, may be from the fixture's own count.
const CONSERVED: f64 = 0.02;

/// Rows of the manual's table.
pub const CPU: &str = "on-CPU";
pub const WAITS: &str = "`--off-cpu`, `--wall`";
const WAKERS: &str = "`--wakers`";
pub const COUNTERS: &str = "`-e` with a counter";
pub const SCRIPTS: &str = "script frames";
pub const MEMORY: &str = "`--alloc`, `--leaks`";
const IO: &str = "`--io`, `--io-time`";
pub const TRACEPOINTS: &str = "tracepoints, system calls, `kprobe:`";
pub const USER_PROBES: &str = "`uprobe:`, `usdt:`";
pub const SPANS: &str = "`--during`, `latency`";
pub const INSPECTION: &str = "`dump`, `print`, `heap`, `shdict`";
pub const WHOLE_MACHINE: &str = "`-a`, `--cgroup`";

/// These are of the kernels with assisted capture.
const OLDEST_AND_NEWEST: &[&str] = &["6.1", "7"];
/// A verifier sees only the code that a recording needs, so each series has to meet every walker and every kind of event.
pub const WITH_ASSISTED_CAPTURE: &[&str] = &["6.1", "6.12", "6.18", "7"];
const DEFAULT_PREEMPTION: &[&str] = &crate::SERIES;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Offer {
    Whole,
    WithoutBpf,
    Refused,
}

#[derive(Clone)]
pub struct Check {
    pub name: String,
    pub feature: &'static str,
    pub line: String,
    truth: Truth,
    /// This is empty for all of x86-64. A slow check of something that does not depend on the kernel needs only a few.
    only_on: &'static [&'static str],
}

#[derive(Clone, Copy)]
enum Truth {
    /// The weight under these frames, or all of it if there are none, is a figure that the fixture reports, times a factor.
    Conserved {
        frames: &'static str,
        figure: &'static str,
        factor: f64,
    },
    Custom(fn(&Finished)),
}

impl Check {
    pub fn new(name: &str, feature: &'static str, line: &str, verify: fn(&Finished)) -> Self {
        Self { name: name.into(), feature, line: line.into(), truth: Truth::Custom(verify), only_on: &[] }
    }

    pub fn only_on(self, only_on: &'static [&'static str]) -> Self {
        Self { only_on, ..self }
    }

    pub fn runs_on(&self, kernel: Kernel) -> bool {
        self.only_on.is_empty() && matches!(kernel.machine, Machine::X86 { .. })
            || self.only_on.contains(&&*kernel.name())
            || crate::arm64::shares_check(&kernel.name(), &self.name)
    }

    pub fn verify(&self, said: &Finished, offer: Offer) {
        if offer == Offer::Refused {
            // Script frames are no mode of their own, so the recording goes on without them.
            assert_eq!(said.status.success(), self.feature == SCRIPTS, "{}", said.stderr);
            return said.assert_says("Linux 5.15");
        }
        said.assert_success();
        let has_fallen_back = said.stderr.contains("using plain capture");
        assert_eq!(
            has_fallen_back,
            offer == Offer::WithoutBpf && !self.line.starts_with("profile -f --no-bpf"),
            "{}",
            said.stderr
        );
        match self.truth {
            Truth::Custom(verify) => verify(said),
            Truth::Conserved { frames, figure, factor } => assert_conserved(
                &said.stacks(),
                frames,
                said.measured(figure) * factor + lost_but_freed(said),
            ),
        }
    }
}

/// Nothing tells whether a block that was lost has leaked, so `--leaks` gives its bytes in the summary, and draws no
/// `[lost]`. The fixture leaks every second block.
fn lost_but_freed(said: &Finished) -> f64 {
    let Some((before, _)) = said.stderr.split_once(" bytes that were asked for are not followed") else {
        return 0.0;
    };
    before.rsplit(' ').next().unwrap().replace(',', "").parse::<f64>().unwrap() / 2.0
}

#[track_caller]
fn assert_conserved(stacks: &Stacks, frames: &str, truth: f64) {
    let is_counted = |stack: &str| {
        let is_missing = stack.ends_with(";[lost];") || stack.ends_with(";[unsampled];");
        // With a frame for each thread, what is missing from the main one is not the workers'.
        frames.is_empty()
            || stack.contains(&format!(";{frames};"))
            || is_missing && !stack.starts_with(";crowd;crowd;")
    };
    assert_near(stacks.weight_where(is_counted), truth, CONSERVED, stacks);
}

/// Checks a total that is counted or timed, and so has no error of sampling.
#[track_caller]
pub fn assert_near(found: f64, truth: f64, allowance: f64, context: impl std::fmt::Debug) {
    bounds::measured(found, truth)
        .allowing(allowance, "the emulator's delays")
        .assert(2.0 * allowance, context);
}

pub fn all() -> Vec<Check> {
    conservation()
        .chain(shares())
        .chain(overload())
        .chain(surroundings())
        .chain(crate::harm::all())
        .chain(crate::inspection::all())
        .chain([crate::service::check(), crate::hardware::check()])
        .chain(crate::arm64::all())
        .collect()
}

pub fn assert_32_bit_is_refused(said: &Finished) {
    said.assert_says("32-bit programs are not supported");
    said.stacks().assert_at_least("[truncated];[busy32]", 0.5);
    assert!(!said.stderr.contains("busy32 lacks symbols"), "{}", said.stderr);
}

fn conservation() -> impl Iterator<Item = Check> {
    const SAMPLES_A_MICROSECOND: f64 = 499e-6;
    let modes = [
        ("cpu", CPU, "-F 499", "compute", "", "cpu", SAMPLES_A_MICROSECOND),
        ("off-cpu", WAITS, "--off-cpu --threads", "nap", "worker", "waiting", 1.0),
        ("wall", WAITS, "--wall -F 199 --threads", "nap", "worker", "lifetime", 1.0),
        ("faults", COUNTERS, "-e page-faults", "touch", "touch", "counted", 1.0),
        ("alloc", MEMORY, "--alloc", "allocate", "allocate", "counted", 1.0),
        ("leaks", MEMORY, "--leaks", "leak", "leak", "counted", 1.0),
        ("io", IO, "--io", "fetch", "fetch", "counted", 100.0),
        ("io-time", IO, "--io-time --io-kind all", "await", "await", "counted", 1.0),
        ("syscall", TRACEPOINTS, "-e syscall:pread64", "fetch", "fetch", "counted", 1.0),
        ("tracepoint", TRACEPOINTS, "-e task:task_rename", "retitle", "retitle", "counted", 1.0),
        ("kprobe", TRACEPOINTS, "-e kprobe:vfs_read", "fetch", "fetch", "counted", 1.0),
        ("uprobe", USER_PROBES, "-e uprobe:probed", "call", "call;probed", "counted", 1.0),
        ("usdt", USER_PROBES, "-e usdt:crowd:probed", "call", "call;probed", "counted", 1.0),
        ("during", SPANS, "--during slow -F 199", "linger", "linger", "counted", 1.0),
    ];
    modes.into_iter().flat_map(|(name, feature, flags, job, frames, figure, factor)| {
        // The kernel steps through probed instructions in a page that it keeps rewriting. If two emulated CPUs do so at
        // once, QEMU can run a slot's previous instruction. Only this mode has several instructions stepped so often.
        let setting = if name == "leaks" { "ON_ONE_CPU=1 " } else { "" };
        [2, 64].map(|threads| Check {
            name: format!("{name}-{threads}"),
            feature,
            line: format!("{setting}profile -f -u {flags} -- crowd {job} {threads}"),
            truth: Truth::Conserved { frames, figure, factor },
            only_on: &[],
        })
    })
}

fn shares() -> Vec<Check> {
    let attached =
        "crowd compute 4 100000 > /dev/null & sleep 1; profile -p $! -t 2 > out.svg; status=$?; kill $!
                    grep -o '<title>[a-z]* ([^)]*)' out.svg; exit $status";
    let python = "def spin():\n for _ in range(9999999): pass\nspin()";
    vec![
        Check::new("attached", CPU, attached, |said| {
            let samples = |function| -> f64 {
                let parse = |line: &str| {
                    let (count, _) = line.strip_prefix(&format!("<title>{function} ("))?.split_once(' ')?;
                    count.replace(',', "").parse::<f64>().ok()
                };
                said.stdout.lines().filter_map(parse).sum()
            };
            // A function ends early if the host holds its CPU up, which costs the long ones more of their samples.
            let unsampled = 1.0 - samples("compute") / samples("all");
            for (function, truth) in [("large", 0.6), ("medium", 0.3), ("small", 0.1)] {
                bounds::share(samples(function), samples("compute"), truth)
                    .allowing(0.01, "the fixture's overshoot")
                    .allowing(unsampled / 2.0, "time that was not sampled")
                    .assert(0.15 + unsampled / 2.0, (function, &said.stdout));
            }
        }),
        Check::new(
            "no-inherit",
            CPU,
            "profile -f --no-bpf --no-inherit -- sh -c 'crowd compute 2 50; exec crowd nap 2 50000'",
            |said| {
                let stacks = said.stacks();
                assert_near(
                    stacks.weight("nap") + stacks.weight("[unsampled]"),
                    stacks.total(),
                    0.15,
                    &stacks,
                );
                stacks.assert_at_least("nap", 0.5);
                said.stacks().assert_none("compute");
            },
        ),
        Check::new("wakers", WAKERS, "profile -f --off-cpu --wakers -- crowd nap 4", |said| {
            said.stacks().assert_at_least("nap;*;--;*;[interrupt]", 0.6)
        }),
        Check::new("latency", SPANS, "profile latency probed -- crowd call 64", |said| {
            assert_eq!(said.measured("count:"), said.measured("counted"), "{}", said.stderr)
        }),
        Check::new(
            "event-loop",
            SPANS,
            "profile latency event-loop --slower-than 140ms --json -- parked 1",
            |said| {
                assert!(
                    said.stdout.contains(r#""slow_count":1,"#) && said.stdout.contains("stall"),
                    "{}{}",
                    said.stdout,
                    said.stderr
                )
            },
        ),
        Check::new(
            "count-by",
            USER_PROBES,
            "profile trace probed --count-by probe -- crowd call 64",
            |said| {
                assert_eq!(
                    said.stdout,
                    format!("{:>10}  uprobe:probed\n", said.measured("counted")),
                    "{}",
                    said.stderr
                )
            },
        ),
        Check::new("lua", SCRIPTS, "profile -f -F 199 -- luajit ./handlers_main.lua split 2", |said| {
            said.stacks().assert_at_least("main;*;only_in_heavy (handlers.lua:20)_[j];spin (handlers.lua:7)_[j]", 0.3)
        }),
        Check::new("python", SCRIPTS, &format!("profile -f -F 199 -- python3 -S -c '{python}'"), |said| {
            said.stacks().assert_at_least("Py_BytesMain;*;spin (<string>:1)_[j]", 0.3)
        }),
        Check::new(
            "perl",
            SCRIPTS,
            "profile -f -F 199 -- perl -e 'sub spin { 1 while (times)[0] < 1.5 } spin()'",
            |said| said.stacks().assert_at_least("perl_run;*;spin (-e:1)_[j]", 0.3),
        ).only_on(WITH_ASSISTED_CAPTURE),
        Check::new(
            "php",
            SCRIPTS,
            "profile -f -F 199 -- php -n -r 'function spin($end) { while (time() < $end); } spin(time() + 3);'",
            |said| said.stacks().assert_at_least("zend_execute;*;spin (Command line code:1)_[j]", 0.2),
        ).only_on(WITH_ASSISTED_CAPTURE),
        Check::new(
            "ruby",
            SCRIPTS,
            "profile -f -F 199 -- ruby --disable-gems -e 'def spin(last) = (1 while Time.now < last); spin(Time.now + 2)'",
            |said| said.stacks().assert_at_least("ruby_run_node;*;spin (-e:1)_[j]", 0.2),
        ).only_on(WITH_ASSISTED_CAPTURE),
        Check::new(
            "node",
            SCRIPTS,
            "profile -f -F 199 -- node -e 'function spin(end) { while (Date.now() < end); } spin(Date.now() + 3000)'",
            |said| said.stacks().assert_at_least("node::Start;*;spin ([eval]:1)_[j]", 0.2),
        ).only_on(WITH_ASSISTED_CAPTURE),
    ]
}

/// Runs the manual's commands on an idle machine, while its serial port interrupts, and gives the kernel's own counts.
fn interrupts_recipe() -> String {
    let commands = pages::commands("reference/locks.md", "Time in interrupts");
    let commands = Vec::from_iter(commands.iter().map(|(_, line)| line.trim_start_matches("sudo ")));
    let timers = "awk '/ TIMER:/ { print $2 + $3 }' /proc/softirqs";
    let [hard, soft] = commands[..] else { panic!("{commands:?}") };
    format!(
        "{hard} -- sh -c 'for _ in 1 2 3 4 5; do sleep 0.2; echo > /dev/ttyS0; done' &&
         {soft} -- sh -c \"{0} > before; sleep 2; {0} > after\" && echo timers $(($(cat after) - $(cat before))) >&2",
        timers.replace('$', "\\$")
    )
    .replace("-t 10 ", "")
}

fn assert_interrupts_are_counted(said: &Finished) {
    let groups = regex::Regex::new(r"(?s)duration for 1\s.*?count: (\d+)").unwrap();
    let timers: f64 = groups.captures_iter(&said.stdout).map(|found| found[1].parse::<f64>().unwrap()).sum();
    // The recording also has the command's start and its end.
    let own = said.measured("timers");
    assert!(
        said.stdout.contains("ttyS0") && own > 0.0 && (own..2.0 * own + 20.0).contains(&timers),
        "{timers} of {own} in {}",
        said.stdout
    );
}

fn overload() -> Vec<Check> {
    vec![
        Check::new("rate", TRACEPOINTS, "profile -f -u -e syscall:pread64 -F 999 -- crowd fetch 8 200000", |said| {
            assert_near(said.stacks().weight("fetch"), said.measured("counted"), 0.05, said.stacks());
            said.assert_says("calls were passed over");
        }),
        // It fires on locks that the other probe's program takes, such as the ring's. All the hits fit in the ring, however
        // slowly an emulated reader empties it.
        Check::new("nested", TRACEPOINTS, "profile -f -u -e kprobe:_raw_spin_unlock_irqrestore -e lock:contention_begin -e uprobe:probed -- crowd call 8 1600", |said| {
            // What is lost may be of any of the three events.
            let (stacks, calls) = (said.stacks(), said.measured("counted"));
            let drawn = stacks.weight("call;probed;uprobe:probed");
            assert!((calls / 2.0..=calls).contains(&drawn) && drawn + stacks.weight("[lost]") >= calls, "{stacks:?}");
        })
        .only_on(&["6.1", "6.12-full", "7"]),
        // Its probes fire inside the kernel's locking. An emulated read is slow, so the wait for it is long.
        Check::new("kernel-locks", TRACEPOINTS, "profile -f --kernel-locks -- contended kernel 3 < /dev/null", |said| {
            let waited = said.stacks().weight_where(|stack| stack.contains(";rewind_file;") && stack.contains(";[mutex 0x"));
            assert_near(waited, said.measured("waited"), 0.1, said.stacks())
        })
        .only_on(&["6.1", "7-full", "arm64-6.1"]),
        Check::new("interrupts", TRACEPOINTS, &interrupts_recipe(), assert_interrupts_are_counted).only_on(&["6.1", "7"]),
        Check::new("locks", WAITS, "profile -f --locks -- contended mutex 3 < /dev/null", |said| {
            assert_near(said.stacks().weight("[mutex accounts]"), said.measured("waited"), 0.1, said.stacks())
        })
        .only_on(&["6.1", "arm64-6.1"]),
        // More threads are preempted in the middle of a probe than there are workspaces.
        Check::new("alloc-1000", MEMORY, "profile -f -u --alloc -- crowd allocate 1000 100000", |said| {
            assert_conserved(&said.stacks(), "allocate", said.measured("counted"))
        })
        .only_on(&["6.12-full"]),
    ]
}

fn surroundings() -> Vec<Check> {
    let in_time_namespace =
        "sleep 60 & sleep 1; /usr/bin/unshare -T --monotonic 500 --fork profile --off-cpu -f -p $! -t 2
                             status=$?; kill $!; exit $status";
    let late_cpu = r#"online=/sys/devices/system/cpu/cpu1/online; echo 0 > $online
                      profile -a -F 499 -f -u -- sh -c "echo 1 > $online; sleep 1; taskset -c 1 crowd compute 1 100 >&2
                          echo 0 > $online; echo 1 > $online; sleep 2; taskset -c 1 crowd compute 1 100""#;
    let in_cgroup = "group=/sys/fs/cgroup/new; mkdir $group; crowd nap 2 10000 > /dev/null &
                     uname -r | grep -q ^5 && echo +pids > /sys/fs/cgroup/cgroup.subtree_control
                     profile -f -u -F 499 --cgroup $group -- sh -c \"echo 0 > $group/cgroup.procs; exec crowd compute 2 200\"";
    let after_idling =
        "taskset -c 0 profile -f -u -F 4999 -- taskset -c 1 sh -c 'sleep 2; exec crowd compute 1 50'";
    let guarded = "sleep 60 | guarded > /dev/null & sleep 1; profile -f -u --off-cpu -t 1 -p $! && profile -f -u --off-cpu -t 1 -p $! --no-bpf";
    let churn = "group=/sys/fs/cgroup/churn; mkdir $group periods; echo +pids > /sys/fs/cgroup/cgroup.subtree_control
                 profile --cgroup $group --off-cpu -u --every 1s -o periods/%s.folded -- churn $group/cgroup.procs &&
                 cat $(ls periods/* | tail -n 5 | head -n 3)";
    let in_empty_root = "mkdir -p empty/proc empty/sys; cp /bin/static-profile empty; mount -t proc none empty/proc; mount -t sysfs none empty/sys
                         crowd compute 2 100000 > /dev/null & sleep 1; chroot empty /static-profile -p $! -t 1; status=$?; kill $!; exit $status";
    vec![
        Check::new("static", CPU, in_empty_root, |said| {
            assert!(said.stdout.contains("<title>large ("), "{}", said.stderr)
        })
        .only_on(&["5.10", "7"]),
        Check::new("32-bit", CPU, "profile -f -- busy32 1", assert_32_bit_is_refused)
            .only_on(&["5.10", "6.1"]),
        Check::new("time-namespace", WAITS, in_time_namespace, |said| {
            assert_near(said.stacks().total(), 2e6, 0.05, said.stacks())
        })
        .only_on(DEFAULT_PREEMPTION),
        Check::new("late-cpu", WHOLE_MACHINE, late_cpu, |said| {
            assert_near(said.stacks().weight("compute"), 2.0 * 499.0, 0.15, said.stacks());
            said.assert_says("CPU 1 came online");
        })
        .only_on(DEFAULT_PREEMPTION),
        // No controller has been enabled yet, so the new cgroup has no perf_event controller either. Without
        // BPF that is refused, so the oldest kernel is given the remedy.
        Check::new("bare-cgroup", WHOLE_MACHINE, in_cgroup, |said| {
            let found = said.stacks().weight("compute") + said.stacks().weight("[unsampled]");
            assert_near(found, said.measured("cpu") * 499e-6, 0.05, said.stacks());
            said.stacks().assert_at_least("compute", 0.5);
            said.stacks().assert_none("nap");
        })
        .only_on(DEFAULT_PREEMPTION),
        Check::new("idle-cpu", CPU, after_idling, |said| {
            // A throttled timer leaves time unsampled, so here that counts too.
            let stacks = said.stacks();
            bounds::share(stacks.weight("compute"), stacks.total(), 0.2).or_more().assert(0.15, &stacks);
            assert!(!said.stderr.contains("throttled"), "{}", said.stderr);
        })
        .only_on(OLDEST_AND_NEWEST),
        Check::new("guard-regions", WAITS, guarded, |said| {
            assert_near(said.stacks().weight("sleeper;descend"), 2.0 * 3e6, 0.1, said.stacks());
            said.stacks().assert_none("[truncated];descend");
        })
        .only_on(&["6.18", "7"]),
        Check::new("churn", WHOLE_MACHINE, churn, |said| {
            assert_near(said.stacks().weight_where(|stack| stack.contains("pause")), 3e6, 0.1, said.stacks())
        })
        .only_on(&["6.12-full"]),
    ]
}
