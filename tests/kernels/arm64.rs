//! What is run only on arm64, and what has to come of it. The emulator gives the profiler a PMU only in one guest.

use crate::checks::{COUNTERS, CPU, Check, MEMORY, SCRIPTS, SPANS, USER_PROBES, WAITS, assert_near};
use crate::support::programs::assert_whole;
use crate::support::{Finished, KNOWN_ALLOCATIONS, bounds};

const USUAL: &[&str] = &["arm64-6.1"];
const LARGE_PAGES: &[&str] = &["arm64-7"];
const BOTH: &[&str] = &["arm64-6.1", "arm64-7"];
const PMU: &[&str] = &["arm64-pmu"];

/// Tells whether an arm64 guest runs one of the checks that every x86-64 guest does.
pub fn shares_check(guest: &str, check: &str) -> bool {
    let by_name =
        ["bare-cgroup", "wakers", "latency", "event-loop", "count-by", "lua", "python"].contains(&check);
    match guest {
        "arm64-6.1" => check.ends_with("-2") || by_name || ["perl", "php", "ruby", "node"].contains(&check),
        "arm64-7" => check.ends_with("-64") || by_name,
        _ => false,
    }
}

pub fn all() -> impl Iterator<Item = Check> {
    [stacks(), hard_frames(), languages(), probes(), pmu()].into_iter().flatten()
}

/// The fixture has measured its own functions. Returns the weight of them all, and each one's weight and true share.
fn weights_and_truths<const N: usize>(said: &Finished, functions: [&str; N]) -> (f64, [(f64, f64); N]) {
    let (stacks, measured) = (said.stacks(), functions.iter().map(|name| said.measured(name)).sum::<f64>());
    let each = functions.map(|name| (stacks.weight(name), said.measured(name) / measured));
    (each.iter().map(|(weight, _)| weight).sum(), each)
}

/// While the host holds a CPU up, the fixture charges the time to a function, and the timer takes no sample.
fn assert_timed_shares(said: &Finished) {
    let (stacks, (drawn, each)) = (said.stacks(), weights_and_truths(said, ["large", "medium", "small"]));
    let unsampled = stacks.weight("[unsampled]") / stacks.total();
    for (weight, truth) in each {
        bounds::share(weight, drawn, truth)
            .allowing(unsampled, "time that was not sampled")
            .assert(0.1 + unsampled, &stacks);
    }
}

/// Where the clock counts instructions, neither chance nor the host has a part in a share.
#[track_caller]
fn assert_counted_shares<const N: usize>(said: &Finished, functions: [&str; N]) {
    let (drawn, each) = weights_and_truths(said, functions);
    for (weight, truth) in each {
        assert!((weight / drawn - truth).abs() <= 0.02, "{weight} is not {truth:.3} of {:?}", said.stacks());
    }
}

#[track_caller]
fn assert_all_are_whole(said: &Finished) {
    assert_whole(&said.stacks(), 0.001, "a native program");
}

fn attached(target: &str, flags: &str) -> String {
    format!("{target} > /dev/null & sleep 1; profile -f {flags} -p $!; status=$?; kill $!; exit $status")
}

fn stacks() -> Vec<Check> {
    let nginx = |flags| {
        let site = "daemon off; master_process off; pid nginx.pid; events {}
                    http { access_log off; server { listen 127.0.0.1:80; location / { return 200 hello; } } }";
        let load = "sleep 1; wrk -t1 -c8 -d12 http://127.0.0.1:80/ > /dev/null & load=$!";
        format!(
            "mkdir -p /var/lib/nginx; ip link set lo up; echo '{site}' > nginx.conf
             /usr/sbin/nginx -e stderr -p . -c nginx.conf & server=$!; {load}
             profile -f -t 6 {flags} -p $server; status=$?; kill $server $load; wait; exit $status"
        )
    };
    let unprivileged = "echo 2 > /proc/sys/kernel/perf_event_paranoid
                        /usr/bin/setpriv --reuid 65534 --regid 65534 --clear-groups profile -f --off-cpu -- waits mixed";
    let waits: fn(&Finished) = |said| {
        for name in ["nap", "take_lock", "read_pipe"] {
            assert_near(
                said.stacks().weight(&format!("mixed;{name}")),
                said.measured(name),
                0.02,
                said.stacks(),
            );
        }
    };
    let mut checks = Vec::new();
    for (capture, flags, guests) in [("assisted", "", BOTH), ("plain", "--no-bpf", USUAL)] {
        let named = |name: &str| format!("{name}-{capture}");
        checks.extend(
            [
                Check::new(
                    &named("chain"),
                    CPU,
                    &attached("chain 60", &format!("-t 3 {flags}")),
                    assert_all_are_whole,
                ),
                Check::new(&named("nginx"), CPU, &nginx(flags), assert_all_are_whole),
                Check::new(
                    &named("32-bit"),
                    CPU,
                    &format!("profile -f {flags} -- busy32 1"),
                    crate::checks::assert_32_bit_is_refused,
                ),
            ]
            .map(|check| check.only_on(guests)),
        );
    }
    checks.extend([
        Check::new("timer-shares", CPU, "profile -f -- split 3", |said| {
            said.assert_says("cpu-clock");
            assert_timed_shares(said)
        })
        .only_on(BOTH),
        // Elsewhere the emulator takes so long to wake a thread that the fixture counts 2% of these waits as CPU time.
        Check::new("waits", WAITS, "profile -f --off-cpu -- waits mixed", waits).only_on(PMU),
        Check::new("unprivileged-waits", WAITS, unprivileged, |said| {
            assert_near(said.stacks().weight("main;mixed;nap"), said.measured("nap"), 0.2, said.stacks())
        })
        .only_on(USUAL),
        Check::new("tagged-stack", CPU, "profile -f -u -F 199 -- tagged 1", |said| {
            said.stacks().assert_at_least("fiber;work", 0.85)
        })
        .only_on(USUAL),
    ]);
    checks
}

fn hard_frames() -> Vec<Check> {
    const FRAMES: [(&str, &str); 8] = [
        ("signal", "in_signal;interrupted;*;handler;work"),
        ("altstack", "in_signal;interrupted;*;handler;work"),
        ("untouched", "untouched;work"),
        ("last-call", "ends_in_call;never_returns;work"),
        ("register", "by_register;reuses_register;work"),
        ("bare", "bare;work"),
        ("vdso", "in_vdso;clock_gettime;__kernel_clock_gettime"),
        ("plt", "in_plt;getppid@plt"),
    ];
    let check = |(program, guests)| {
        let modes = FRAMES.map(|(mode, _)| mode).join(" ");
        let line = format!(
            "profile -f -u --no-inline -F 499 -- sh -c 'for mode in {modes}; do ln -sf /bin/{program} $mode; timeout 1 ./$mode $mode 0.5; done; true'"
        );
        let verify: fn(&Finished) = |said| {
            let stacks = said.stacks();
            for (mode, frames) in FRAMES {
                // The C library's own part of `clock_gettime` takes a share that depends on the emulator.
                let in_main = stacks.weight_where(|stack| {
                    stack.starts_with(&format!(";{mode};"))
                        && !stack.contains("[ld-linux")
                        && !stack.ends_with(";in_vdso;clock_gettime;")
                });
                let whole = stacks.weight(&format!("{mode};_start;*;main;{frames}"));
                bounds::share(whole, in_main, 0.85).or_more().assert(0.5, (mode, &stacks));
            }
        };
        Check::new(program, CPU, &line, verify).only_on(guests)
    };
    [("hard", USUAL), ("hard-signed", LARGE_PAGES)].map(check).into()
}

fn languages() -> Vec<Check> {
    let with_jit = "profile -f -u -F 199 -- php -n -d zend_extension=opcache -d opcache.enable_cli=1 -d opcache.jit=tracing \
                    -d opcache.jit_buffer_size=16M handlers.php split 3";
    let checks = [
        Check::new("go", CPU, "profile -f -u -F 499 -- busy 2", |said| {
            said.stacks().assert_at_least("runtime.goexit;*;main.fibonacci", 0.1);
            assert_whole(&said.stacks(), 0.03, "Go");
        }),
        Check::new("cgo", SCRIPTS, "profile -f -u -F 499 -- go-and-c run 2", |said| {
            let (into_c, back) = ("runtime.asmcgocall;*;inC", "crosscall2;runtime.cgocallback;*;main.inGo");
            said.stacks()
                .assert_at_least(&format!("main.main;*;{into_c};*;{back};*;{into_c};innermost"), 0.03);
            said.stacks().assert_at_least(&format!("foreign;inC;*;{back};main.innermostInGo"), 0.03);
            assert_whole(&said.stacks(), 0.1, "cgo");
        }),
        Check::new(
            "lua-interpreted",
            SCRIPTS,
            "profile -f -u -F 499 -- luajit -joff ./handlers_main.lua split 2",
            |said| {
                let [heavy, light] = ["heavy (handlers.lua:20)", "light (handlers.lua:24)"]
                    .map(|name| said.stacks().weight(&format!("main;*;only_in_{name}_[j]")));
                bounds::share(heavy + light, said.stacks().taken(), 0.8).or_more().assert(0.3, said.stacks());
                bounds::share(heavy, heavy + light, 0.75).assert(0.2, said.stacks());
            },
        ),
        Check::new("php-compiled", SCRIPTS, with_jit, |said| {
            said.stacks().assert_at_least(
                "zend_execute;*;only_in_heavy (handlers.php:16)_[j];spin (handlers.php:7)_[j]",
                0.3,
            );
            said.stacks().share_of("[truncated]", 0.02).or_less().assert(0.2, said.stacks());
        }),
        Check::new("java", CPU, "profile -f -u -F 199 -- java Handlers split 4", |said| {
            // How much of the whole goes to starting the JVM and to compiling depends on the emulator's speed.
            let [heavy, light] = ["heavy (Handlers.java:30)", "light (Handlers.java:34)"]
                .map(|name| said.stacks().weight(&format!("JavaMain;*;Handlers.{name}_[j]")));
            bounds::share(heavy, heavy + light, 0.75).allowing(0.05, "compiling").assert(0.4, said.stacks());
            said.stacks().share_of("[truncated]", 0.02).or_less().assert(0.2, said.stacks());
        }),
    ];
    checks.map(|check| check.only_on(USUAL)).into()
}

fn probes() -> Vec<Check> {
    fn assert_count(said: &Finished, count: u32) {
        let expected = [format!(r#"{{"count":{count},"#), r#""unfinished":0,"#.into()];
        assert!(expected.iter().all(|part| said.stdout.contains(part)), "{}{}", said.stdout, said.stderr);
    }
    vec![
        Check::new("exact-alloc", MEMORY, "profile -f --alloc -- heap", |said| {
            assert_eq!(KNOWN_ALLOCATIONS.map(|(name, ..)| said.stacks().weight(name) as u32), KNOWN_ALLOCATIONS.map(|known| known.1))
        })
        .only_on(USUAL),
        Check::new("exact-leaks", MEMORY, "profile -f --leaks -- heap", |said| {
            assert_eq!(KNOWN_ALLOCATIONS.map(|(name, ..)| said.stacks().weight(name) as u32), KNOWN_ALLOCATIONS.map(|known| known.2))
        })
        .only_on(USUAL),
        Check::new("exceptions", MEMORY, "profile -f --leaks -- throwing", |said| assert_eq!(said.stacks().weight("main;app::risky"), 6000.0))
            .only_on(BOTH),
        Check::new("recursion", SPANS, "profile latency --json recurse --filter 'arg0 == 2' -- calls", |said| assert_count(said, 2)).only_on(USUAL),
        Check::new("tail-call", SPANS, "profile latency --json hands_on -- calls", |said| assert_count(said, 1)).only_on(USUAL),
        Check::new("goroutines", SPANS, "profile latency --json main.grow -- goroutines", |said| assert_count(said, 1600)).only_on(USUAL),
        Check::new("usdt-operand", USER_PROBES, "profile trace usdt:crowd:probed --print arg0 -- crowd call 1 3", |said| assert_eq!(said.stdout, "0\n1\n2\n"))
            .only_on(USUAL),
        Check::new("tagged-text", USER_PROBES, "profile trace greet --print 'str(arg0)' -- tagged 0", |said| assert_eq!(said.stdout, "hello\n"))
            .only_on(BOTH),
        // The result takes the first argument's register.
        Check::new("call-and-result", USER_PROBES, "profile trace syscalls:sys_exit_pread64 --filter 'count == 100' --print fd,ret -- crowd fetch 1 1", |said| {
            assert_eq!(Vec::from_iter(said.stdout.split_whitespace()), ["3", "100"])
        })
        .only_on(BOTH),
    ]
}

fn pmu() -> Vec<Check> {
    fn assert_counted(said: &Finished) {
        assert_near(
            said.stacks().weight("main"),
            said.measured("large") + said.measured("small"),
            0.03,
            said.stacks(),
        );
        assert_counted_shares(said, ["large", "small"]);
    }
    fn assert_time_adds_up(said: &Finished) {
        assert_near(said.stacks().total(), said.measured("cpu") * 999e-6, 0.02, said.stacks());
    }
    let mut checks = Vec::new();
    for (capture, flags) in [("assisted", ""), ("plain", "--no-bpf")] {
        let record = |rest: &str| format!("profile -f -u {flags} {rest}");
        // The emulator drops an overflow that is pending as another counter is switched in, and a counter with a fixed
        // period then never interrupts again. So the fixture counts in a run of its own.
        let with_period = |event: &str, period: u32, millions: u32| {
            let recording = record(&format!("-e {event} -c {period} -- counters none {millions}"));
            format!("counters {event} {millions} >&2; {recording}")
        };
        let mut add = |name: &str, feature, line: String, verify| {
            checks.push(Check::new(&format!("{name}-{capture}"), feature, &line, verify))
        };
        add("cycles", CPU, record("-- split 1"), |said| {
            said.assert_says("(cycles at 999 Hz");
            assert_counted_shares(said, ["large", "medium", "small"]);
            assert_time_adds_up(said);
        });
        add("period", COUNTERS, with_period("cycles", 1_000_000, 200), assert_counted);
        add("rate", COUNTERS, record("-e cycles -F 499 -- counters cycles 400"), assert_counted);
        // The emulator notices that this counter has overflowed only at the next tick, so the period is longer than one.
        add("instructions", COUNTERS, with_period("instructions", 5_000_000, 800), assert_counted);
        add("throttled", COUNTERS, record("-e cycles -c 20000 -- counters none 80"), |said| {
            said.assert_says("throttled");
            said.assert_says("raise -c");
        });
    }
    checks.extend([
        Check::new("multiplexed", CPU, "profile -f -u -- counters cycles 400 10", |said| {
            said.assert_says("multiplexed out");
            assert!(said.stacks().share("[unsampled]") >= 0.19, "{:?}", said.stacks());
            assert_time_adds_up(said);
        }),
        Check::new(
            "timer-for-scripts",
            SCRIPTS,
            "profile -f -u -- luajit ./handlers_main.lua split 1",
            |said| {
                said.assert_says("(cpu-clock at 999 Hz");
                said.stacks().assert_at_least("only_in_heavy (handlers.lua:20)_[j]", 0.6);
            },
        ),
        Check::new("timer-for-depth", CPU, "profile -f -u -- deep 300 1", |said| {
            said.assert_says("(cpu-clock at 999 Hz");
            said.stacks().assert_at_least("_start;*;main", 0.9);
        }),
    ]);
    checks.into_iter().map(|check| check.only_on(PMU)).collect()
}
