//! Off-CPU and wall-clock time, against what the fixtures measure for themselves.

use std::fmt::Debug;
use std::process::Command;
use std::time::Duration;

use rustix::process::Signal;

use crate::harness::figures::assert_time;
use crate::support::precedence::{TurnToBeBusy, take_precedence, turn_to_be_busy};
use crate::support::programs::{Site, start_nginx};
use crate::support::{Capture, Cgroup, Finished, Lab, Running, bounds, has, require, require_installed, run};

const BETWEEN_LOOKS: &str =
    "from outside, each end of a wait is known only to within the time between two looks";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    Privileged(Capture),
    Unprivileged,
}

impl Way {
    fn all(lab: &Lab) -> Vec<Self> {
        // From outside, a look that comes late lengthens a wait.
        take_precedence();
        let privileged = if lab.sees_kernel() { lab.captures() } else { Vec::new() };
        let unprivileged = (lab.is_at_paranoid_2() && lab.allows_ptrace()).then_some(Self::Unprivileged);
        privileged.into_iter().map(Self::Privileged).chain(unprivileged).collect()
    }

    fn flags(self) -> &'static [&'static str] {
        if let Self::Privileged(capture) = self { capture.flags() } else { &[] }
    }

    #[track_caller]
    fn assert_time(self, found: f64, truth: f64, context: impl Debug) {
        if self == Self::Unprivileged {
            bounds::measured(found, truth).allowing(0.1, BETWEEN_LOOKS).assert(0.15, (self, context));
        } else {
            assert_time(found, truth, (self, context));
        }
    }

    fn shell(self, lab: &Lab, line: &str) -> Command {
        if self == Self::Unprivileged { lab.unprivileged_shell(line) } else { lab.shell(line) }
    }

    fn start(self, lab: &Lab, fixture: &str) -> Running {
        let target = Running::until_ready(&mut self.shell(lab, &format!("exec {fixture}")));
        target.wait_until_asleep();
        target
    }

    fn profiler(self, lab: &Lab, flags: &str) -> Command {
        let mut command = self.shell(lab, &format!(r#"exec $PROFILE -f -v {flags} "$@""#));
        command.arg("-").args(self.flags());
        command
    }

    /// The profiler's output, and the fixture's.
    fn profile(self, lab: &Lab, flags: &str, fixture: &str) -> (Finished, Finished) {
        Lab::profile_to_end(&mut self.profiler(lab, flags), self.start(lab, fixture))
    }
}

/// In a storm of switches, waits are sampled about once a millisecond.
#[track_caller]
fn assert_sampled_time(found: f64, truth: f64, real_error: f64, context: impl Debug) {
    bounds::weight(found, truth, 1e3).assert(real_error, context);
}

/// A starved program switches too seldom to make a storm.
fn build_storm(lab: &Lab) -> TurnToBeBusy {
    lab.build("pingpong");
    turn_to_be_busy()
}

const BPF: Way = Way::Privileged(Capture::Bpf);

fn sleeps_a_lock_and_a_pipe_have_their_true_lengths() {
    let lab = Lab::new();
    lab.build("waits");
    for way in Way::all(&lab) {
        let (profile, fixture) = way.profile(&lab, "--off-cpu", "./waits mixed");
        let stacks = profile.stacks();
        for function in ["nap", "take_lock", "read_pipe"] {
            let found = stacks.weight(&format!("_start;*;main;mixed;{function}"));
            way.assert_time(found, fixture.measured(function), (function, &stacks));
        }
        assert_eq!(
            stacks.weight("nap;*;do_nanosleep_[k];schedule_[k]") > 0.0,
            way != Way::Unprivileged,
            "{stacks:?}"
        );
        assert!(!profile.stdout.contains("bpf"), "{stacks:?}");
    }
}

fn fsync_has_its_true_length_and_the_disk_state() {
    let lab = Lab::new();
    lab.build("waits");
    for way in Way::all(&lab) {
        let flags = if way == BPF { "--off-cpu --state disk,runnable" } else { "--off-cpu" };
        let (profile, fixture) = way.profile(&lab, flags, "./waits disk");
        std::fs::remove_file(lab.path("flushed")).unwrap();
        if has(fixture.measured("flush") > 100e3, "a temporary directory on a disk") {
            let stacks = profile.stacks();
            // From outside, only the scheduler's own account is seen.
            let truth = fixture.measured(if way == Way::Unprivileged { "unscheduled" } else { "flush" });
            let named = stacks.weight("main;disk;flush");
            if way == Way::Unprivileged {
                let from_outside = |found| bounds::measured(found, truth).allowing(0.1, BETWEEN_LOOKS);
                from_outside(named).or_less().assert(0.15, &stacks);
                // The truth includes waiting for a CPU, which has no stack from outside.
                assert!(named > 0.0, "{stacks:?}");
                from_outside(named + stacks.weight("[truncated];[runnable]"))
                    .or_more()
                    .allowing(0.2, "a wait that no look falls in has no stack")
                    .assert(0.35, &stacks);
            } else {
                bounds::measured(named, truth)
                    .allowing(0.1, "the task clock stops for longer at each of a thousand switches")
                    .assert(0.15, (way, &stacks));
            }
            let stacks = stacks.without_runnable();
            assert_eq!(stacks.weight("disk;usleep") < 10e3, way == BPF, "{stacks:?}");
        }
    }
    run(&mut lab.profiler(Capture::Perf, "--off-cpu --state disk -- true"))
        .assert_fails(1, &["--state disk needs assisted capture"]);
}

fn contention_for_a_cpu_is_runnable_time() {
    let lab = Lab::new();
    lab.build("waits");
    for way in Way::all(&lab) {
        let (profile, fixture) = way.profile(&lab, "--off-cpu --state runnable", "./waits contend");
        let stacks = profile.stacks();
        assert_eq!(stacks.weight_where(|stack| stack.ends_with(";[runnable];")), stacks.total());
        let threads =
            if way == Way::Unprivileged { "[truncated];[runnable]" } else { "compete;*;[runnable]" };
        way.assert_time(stacks.weight(threads), fixture.measured("compete"), &stacks);
        stacks.assert_nearly_all(threads, 0.05, "the threads' start and end");
        profile.assert_says("by --state");
    }
}

fn a_thread_that_is_blocked_throughout_has_its_stack_and_all_the_time() {
    let lab = Lab::new();
    for flags in ["-O2", "-O0", "-O2 -fno-omit-frame-pointer"] {
        lab.build_with("waits", flags);
        for way in Way::all(&lab) {
            let target = way.start(&lab, "./waits deadlock");
            let start = std::time::Instant::now();
            let profile = run(&mut way.profiler(&lab, &format!("--off-cpu -t 0.3 -p {}", target.pid())));
            let (stacks, recorded) = (profile.stacks(), profile.recorded_micros());
            assert!((300e3..start.elapsed().as_secs_f64() * 1e6).contains(&recorded), "{stacks:?}");
            for frames in ["deadlocked;take_lock", "_start;*;main;*;read"] {
                assert_time(stacks.weight(frames), recorded, (way, flags, &stacks));
            }
            stacks.assert_none("[truncated]");
            assert_eq!(stacks.weight("read;*;vfs_read_[k]") > 0.0, way != Way::Unprivileged, "{stacks:?}");
        }
    }
}

fn every_kind_of_target_has_its_waits() {
    let lab = Lab::new();
    lab.build("waits");
    for capture in lab.captures() {
        let profile = lab.profile(capture, "--off-cpu -- sh -c sleep${IFS}0.3;true");
        let launched = profile.stacks();
        // The child is called `sh` too, until its exec.
        for (process, tasks) in [("sleep", 1.0), ("sh", 2.0)] {
            let possible = 297e3..=tasks * 1.01 * profile.recorded_micros();
            assert!(possible.contains(&launched.weight(process)), "{launched:?}");
        }
        assert!(launched.weight("sh;*;wait4") <= 1.01 * profile.recorded_micros(), "{launched:?}");
        let Some(cgroup) = Cgroup::new() else { continue };
        let (inside, _outside) = (lab.start("./waits deadlock"), lab.start("sh -c 'echo ready; read line'"));
        std::fs::write(cgroup.0.join("cgroup.procs"), inside.pid().to_string()).unwrap();
        inside.wait_until_asleep();
        let in_cgroup = lab.profile(capture, &format!("--off-cpu -t 0.4 --cgroup {}", cgroup.0.display()));
        assert_time(in_cgroup.stacks().total(), 2.0 * in_cgroup.recorded_micros(), in_cgroup.stacks());
        require(lab.has_namespaces());
        let script =
            format!("sleep 60 & sleep 0.1; $PROFILE -f --off-cpu -t 0.4 -a {}", capture.flags().join(" "));
        let namespace = lab.sh(&format!("unshare --pid --fork --mount-proc --kill-child sh -c '{script}'"));
        assert_time(namespace.stacks().weight("sleep"), namespace.recorded_micros(), namespace.stacks());
        namespace.stacks().assert_none("waits");
    }
}

fn wall_clock_time_adds_up_to_each_threads_life() {
    let lab = Lab::new();
    lab.build("waits");
    for way in Way::all(&lab) {
        let (profile, fixture) =
            way.profile(&lab, "--wall --threads -o /dev/stdout -o graph.svg", "./waits wall");
        let stacks = profile.stacks();
        bounds::measured(stacks.weight("waits;half-busy"), fixture.measured("life"))
            .allowing(0.02, "the thread's start and end")
            .assert(0.03, (way, &stacks));
        way.assert_time(stacks.weight("half_busy;nap"), fixture.measured("nap"), &stacks);
        let running = stacks.weight("half_busy;work") - stacks.weight("half_busy;work;*;[runnable]");
        bounds::weight(running, fixture.measured("work"), 1e3).assert(0.4, (way, &stacks));

        let graph = std::fs::read_to_string(lab.path("graph.svg")).unwrap();
        std::fs::remove_file(lab.path("graph.svg")).unwrap();
        let is_warm = |function: &str| {
            let colour =
                graph.split(&format!("<title>{function} (")).nth(1).unwrap().split("rgb(").nth(1).unwrap();
            let channels: Vec<u8> =
                colour.split([',', ')']).take(3).map(|channel| channel.parse().unwrap()).collect();
            channels[0] > channels[2]
        };
        // On a busy machine, `work` may mostly wait for a CPU.
        assert!(is_warm("work") || running < 0.6 * stacks.weight("half_busy;work"), "{stacks:?}");
        assert!(!is_warm("nap") && graph.contains(" microseconds, "));
    }
}

fn waits_are_chosen_by_length_and_counted_in_a_histogram() {
    let lab = Lab::new();
    lab.build("waits");
    for way in Way::all(&lab) {
        let (profile, fixture) = way.profile(&lab, "--off-cpu --min 25ms --distr", "./waits mixed");
        way.assert_time(profile.stacks().weight("mixed;nap"), fixture.measured("long_nap"), profile.stacks());
        for words in ["by --min", "Off-CPU time distribution", "min/avg/max: ", "\n16384 |@"] {
            profile.assert_says(words);
        }
    }
    let long_and_short =
        "$PROFILE -f --off-cpu --max 200000 -- sh -c 'cp /bin/sleep long; ./long 0.3; sleep 0.02; true'";
    let short = lab.sh(long_and_short).stacks().without_runnable();
    assert!(short.weight("sleep") >= 19e3 && short.weight("long") < 200e3, "{short:?}");
    let alone = lab.sh("$PROFILE --off-cpu --distr -- sleep 0.07").stdout;
    assert!(
        alone.starts_with("=== Off-CPU") && alone.contains("p50/p99: ") && alone.contains("\n65536 |@"),
        "{alone}"
    );
}

fn each_wait_has_the_code_that_ended_it() {
    let lab = Lab::new();
    lab.build("waits");
    run(&mut lab.profiler(Capture::Perf, "--off-cpu --wakers -- true"))
        .assert_fails(1, &["--wakers needs assisted capture"]);
    require(lab.has_bpf());
    let stacks = BPF.profile(&lab, "--off-cpu --wakers", "./waits mixed").0.stacks();
    for (wait, waker) in [
        ("read_pipe", "vfs_write_[k];*;write_pipe;hold_lock;*;waits"),
        ("take_lock", "futex_wake_[k];*;hold_lock;*;waits"),
        ("nap", "hrtimer_wakeup_[k];*;[interrupt]"),
    ] {
        let woken = stacks.weight(&format!("mixed;{wait};*;--;*;{waker}"));
        let weight = |frames| stacks.weight(&format!("mixed;{wait}{frames}"));
        // The kernel skips our program for a waking that interrupts another run of it.
        let unseen = weight(";*;[waker not seen]");
        assert!(unseen < 0.2 * weight(""), "{stacks:?}");
        let asleep =
            weight("") - weight(";*;[runnable]") - unseen + weight(";*;[runnable];*;[waker not seen]");
        assert_time(woken - stacks.weight(&format!("mixed;{wait};*;[runnable];*;{waker}")), asleep, &stacks);
    }
    assert_eq!(stacks.weight("[interrupt]"), stacks.weight_where(|stack| stack.ends_with(";[interrupt];")));
    // The word to go comes from this process, which is no part of the target.
    assert!(
        stacks.weight_where(|stack| stack.contains(";wait_for_go")
            && stack.contains(";--;")
            && stack.contains("::go"))
            > 0.0,
        "{stacks:?}"
    );
}

fn hiding_idle_threads_leaves_the_lock_and_the_nested_poll() {
    let lab = Lab::new();
    lab.build("waits");
    for way in Way::all(&lab) {
        way.profile(&lab, "--off-cpu", "./waits server").0.assert_says("--hide-idle leaves that out");
        let (profile, fixture) = way.profile(&lab, "--off-cpu --hide-idle", "./waits server");
        let stacks = profile.stacks();
        // The loop polls for 920 ms beside its requests.
        let lifetime = 0.9 * (920e3 + fixture.measured("ask_upstream"))..1.01 * profile.recorded_micros();
        assert!(lifetime.contains(&stacks.weight("deadlocked;take_lock")), "{way:?} {stacks:?}");
        assert_eq!(
            stacks
                .weight_where(|stack| (stack.contains("pthread_cond_wait") || stack.contains("epoll_wait"))
                    && !stack.contains("[runnable]")),
            0.0
        );
        way.assert_time(stacks.weight("event_loop;ask_upstream"), fixture.measured("ask_upstream"), &stacks);
        profile.assert_says("by --hide-idle");
        if way == Way::Unprivileged {
            // Most of the 500 threads get one look in eight, and have ended before the summary.
            let (_, interval) = profile.stderr.split_once("waits sampled every ").unwrap();
            let millis: f64 = interval.split_once(" ms").unwrap().0.parse().unwrap();
            assert!(millis > 4.0, "{}", profile.stderr);
        }
    }
}

fn a_storm_of_switches_keeps_its_total_and_its_rare_long_waits() {
    let lab = Lab::new();
    let _turn = build_storm(&lab);
    for way in Way::all(&lab) {
        let (profile, fixture) = way.profile(&lab, "--off-cpu", "./pingpong 1 stalls");
        let stacks = profile.stacks();
        assert_sampled_time(stacks.weight("serve;stall"), fixture.measured("stall"), 0.8, (way, &stacks));
        assert_sampled_time(stacks.total(), fixture.measured("waited"), 0.2, (way, &stacks));
        profile.assert_says("were sampled");
        if way == BPF {
            let short = |thread| {
                stacks.weight(&format!("{thread};await_byte")) + stacks.weight(&format!("{thread};send_byte"))
            };
            assert!(short("serve").min(short("echo")) > 0.35 * stacks.total(), "{stacks:?}");
        }
    }
}

fn a_launched_commands_children_stay_in_sight_during_a_storm() {
    let lab = Lab::new();
    let _turn = build_storm(&lab);
    for way in Way::all(&lab) {
        let profile = run(&mut way.shell(
            &lab,
            &format!(
                "$PROFILE -f --off-cpu {} -- sh -c './pingpong 0.7 stalls; true'",
                way.flags().join(" ")
            ),
        ));
        let stacks = profile.stacks();
        assert_sampled_time(stacks.weight("pingpong"), profile.measured("waited"), 0.25, (way, &stacks));
        assert!(
            (665e3..=1.01 * profile.recorded_micros()).contains(&stacks.weight("sh")),
            "{way:?} {stacks:?}"
        );
    }
}

fn sampled_waits_keep_their_share_of_wall_clock_time() {
    let lab = Lab::new();
    let _turn = build_storm(&lab);
    if lab.has_bpf() {
        let (profile, fixture) = BPF.profile(&lab, "--wall", "./pingpong 1");
        let stacks = profile.stacks();
        let waiting =
            stacks.weight_where(|stack| stack.ends_with("__schedule_[k];") || stack.ends_with("[runnable];"));
        assert_sampled_time(waiting, fixture.measured("waited"), 0.2, &stacks);
    }
}

fn waits_during_a_pause_of_the_profiler_are_reported_as_lost() {
    let lab = Lab::new();
    let _turn = build_storm(&lab);
    for way in Way::all(&lab).into_iter().filter(|way| *way != BPF) {
        let mut target = way.start(&lab, "./pingpong 1.2");
        let recording = Running::until_recording(
            &mut way.profiler(&lab, &format!("--wall --threads -p {}", target.pid())),
        );
        target.go();
        std::thread::sleep(Duration::from_millis(200));
        recording.signal(Signal::STOP);
        std::thread::sleep(Duration::from_millis(700));
        recording.signal(Signal::CONT);
        let profile = recording.finish();
        let stacks = profile.stacks();
        assert!(stacks.share("[lost]") > 0.3, "{stacks:?}");
        bounds::measured(stacks.total(), profile.recorded_micros() + 1.2e6)
            .allowing(0.05, "the second thread's start and end")
            .assert(0.1, (way, &stacks));
    }
}

fn a_handler_that_blocks_nginx_stands_out_once_idle_time_is_hidden() {
    require_installed("nginx wrk /usr/lib/nginx/modules/ngx_http_lua_module.so");
    let lab = Lab::new();
    let modules = "load_module /usr/lib/nginx/modules/ndk_http_module.so; load_module /usr/lib/nginx/modules/ngx_http_lua_module.so;";
    let server = r#"location / { content_by_lua_block { os.execute("sleep 0.02") ngx.say("done") } }"#;
    let (nginx, port) = start_nginx(&lab, Site { top: modules, server, ..Site::default() });
    std::fs::write(lab.path("pace.lua"), "function delay() return 60 end").unwrap();
    for capture in lab.usual_captures() {
        let load = format!(
            "-p {} --children --no-inherit -- wrk -t1 -c1 -d1 -s pace.lua http://127.0.0.1:{port}/",
            nginx.pid()
        );
        let everything = lab.profile(capture, &format!("--off-cpu {load}")).stacks();
        assert!(everything.share("epoll_wait") > everything.share("wait4"), "{everything:?}");
        let blocking =
            lab.profile(capture, &format!("--off-cpu --hide-idle {load}")).stacks().without_runnable();
        blocking.assert_nearly_all("main;*;ngx_http_lua_run_thread;*;wait4", 0.15, "the start of each child");
    }
}

crate::tests! {
    #[sleeps] sleeps_a_lock_and_a_pipe_have_their_true_lengths,
    fsync_has_its_true_length_and_the_disk_state,
    contention_for_a_cpu_is_runnable_time,
    #[sleeps] a_thread_that_is_blocked_throughout_has_its_stack_and_all_the_time,
    #[sleeps] every_kind_of_target_has_its_waits,
    wall_clock_time_adds_up_to_each_threads_life,
    #[sleeps] waits_are_chosen_by_length_and_counted_in_a_histogram,
    #[sleeps] each_wait_has_the_code_that_ended_it,
    #[sleeps] #[long] hiding_idle_threads_leaves_the_lock_and_the_nested_poll,
    #[long] a_storm_of_switches_keeps_its_total_and_its_rare_long_waits,
    a_launched_commands_children_stay_in_sight_during_a_storm,
    sampled_waits_keep_their_share_of_wall_clock_time,
    waits_during_a_pause_of_the_profiler_are_reported_as_lost,
    #[sleeps] a_handler_that_blocks_nginx_stands_out_once_idle_time_is_hidden,
}
