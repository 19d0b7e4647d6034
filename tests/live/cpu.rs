//! Whether the amounts are true, and how they are shown.

use std::time::Duration;

use crate::support::{Capture, Finished, Lab, Running, assert_within, require, run, succeed};
use flame_profile::capture::bpf::BpfSource;
use flame_profile::capture::perf_event::clock::Clock;
use flame_profile::capture::{CapturePlan, EventKind, Source};
use flame_profile::machine::Machine;
use flame_profile::scope::{Selection, Target};
use flame_profile::units::{Hertz, Pid};
use rustix::process::Signal;

fn assert_true_split(profile: &Finished) {
    let stacks = profile.stacks();
    let sampled = stacks.total() - stacks.weight("[unsampled]");
    for function in ["large", "medium", "small"] {
        let (share, truth) = (
            stacks.weight(&format!("main;{function}")) / sampled,
            profile.measured(function) / profile.measured("cpu"),
        );
        assert!((share - truth).abs() < 0.02, "{function} has {share:.3}, not {truth:.3}, in {stacks:?}");
    }
    assert_within(sampled, profile.samples_due("cpu"), 0.05, &stacks);
}

fn a_known_split_is_reported_with_the_right_count() {
    let lab = Lab::new();
    lab.build("split");
    for capture in lab.captures() {
        assert_true_split(&lab.profile(capture, "-- ./split 2"));
    }
}

fn no_timer_keeps_step_with_a_program_that_has_its_rate_or_a_fraction_of_it() {
    let lab = Lab::new();
    lab.build("paced");
    for capture in lab.captures() {
        for (cycle, flags) in [(999, ""), (333, ""), (111, ""), (1000, "-F 1000"), (999, "--wall")] {
            let profile = lab.profile(capture, &format!("{flags} -- ./paced {cycle} 1.5"));
            let stacks = profile.stacks();
            let [plan, act] = ["main;plan", "main;act"].map(|function| stacks.weight(function));
            let share = plan / (plan + act);
            assert!((share - 0.6).abs() < 0.04, "{share:.3} of {cycle} Hz with {flags:?} in {stacks:?}");
            if flags != "--wall" {
                assert_within(stacks.total(), profile.samples_due("cpu"), 0.03, &stacks);
            }
        }
    }
}

fn under_wall_the_work_after_a_sleep_keeps_its_shares() {
    let lab = Lab::new();
    lab.build("paced");
    for capture in lab.captures() {
        let stacks = lab.profile(capture, "--wall -- ./paced 1000 4 0.5").stacks();
        let [plan, act] = ["main;plan", "main;act"].map(|function| stacks.weight(function));
        assert!((plan / (plan + act) - 0.6).abs() < 0.04, "{plan} and {act} in {stacks:?}");
    }
}

fn time_that_gave_no_sample_is_placed_where_it_was_used() {
    let lab = Lab::new();
    require(lab.sees_kernel());
    lab.sh("$PROFILE --no-bpf -F 99 -o r.html -- bash -c 'sleep 1; for ((n = 0; n < 600; n++)); do /bin/true; done; sleep 1'");
    let unsampled = |range: &str| {
        let said = run(&mut lab.shell(&format!("$PROFILE render -f r.html {range}")));
        if said.status.success() { said.stacks().weight("[unsampled]") } else { 0.0 }
    };
    let [asleep, all] = ["--to 700ms", ""].map(unsampled);
    assert!(all > 10.0 && asleep <= 2.0, "{asleep} of {all}");
}

fn samples_that_are_lost_make_no_spike() {
    let lab = Lab::new();
    lab.build("paced");
    lab.sh("$PROFILE --no-bpf -F 4999 -o r.html -- ./paced 100 2.5 & sleep 0.7; kill -STOP $!; sleep 1.2; kill -CONT $!; wait $!");
    for from in (250..2000).step_by(250) {
        let stacks =
            lab.sh(&format!("$PROFILE render -f r.html --from {from}ms --to {}ms", from + 250)).stacks();
        assert!(stacks.total() < 1.25 * 1250.0, "from {from} ms: {stacks:?}");
    }
    assert!(lab.sh("$PROFILE render -f r.html").stacks().weight("[lost]") > 1000.0);
}

fn a_user_without_privileges_or_locked_memory_profiles_their_own_process() {
    let lab = Lab::new();
    lab.build("split");
    if lab.is_at_paranoid_2() {
        let profile = succeed(&mut lab.unprivileged_shell("ulimit -l 0; $PROFILE -f -- ./split 2"));
        assert_true_split(&profile);
        profile.assert_says("kernel is not seen");
        assert!(!profile.stdout.contains("_[k]"));
    }
}

fn the_default_event_never_lowers_the_machines_limit_on_the_rate() {
    let lab = Lab::new();
    lab.build("chain");
    let limit = || std::fs::read_to_string("/proc/sys/kernel/perf_event_max_sample_rate").unwrap();
    let before = limit();
    for capture in lab.captures() {
        let said = lab.profile(capture, "-- ./chain 0.5");
        if before.trim() == "100000" && !said.stderr.contains("(cpu-clock at 999 Hz") {
            lab.sh("grep -xE '0|100' /proc/sys/kernel/perf_cpu_time_max_percent");
        }
        assert_eq!(limit(), before);
    }
}

/// The timer poses as a hardware event, since many machines have none.
fn a_hardware_event_copies_little_and_gives_way_to_the_timer_for_a_deep_stack() {
    let lab = Lab::new();
    require(lab.has_bpf());
    lab.build("deep");
    // A slow copy gives way too, so this machine allows each interrupt a millisecond.
    lab.sh("ln -s /sys sys; mkdir -p proc/sys/kernel; cd proc/sys/kernel
            echo 1000 > perf_event_max_sample_rate; echo 100 > perf_cpu_time_max_percent");
    let machine = Machine::at(&lab.path(""));
    for (kilobytes, event) in [(16, "cycles"), (100, "cpu-clock")] {
        let deep = Running::start(&mut lab.shell(&format!("exec ./deep {kilobytes} 60")));
        let target = Target::select(&Selection::Pids(vec![Pid(deep.pid())]), false, true).unwrap();
        let mut clock = Clock::timer(Hertz::new(999));
        clock.is_hardware = true;
        let plan = CapturePlan::on_cpu(clock.rate);
        let mut source = BpfSource::open(&target.scope, &plan, &machine, clock).unwrap();
        source.start().unwrap();
        let mut largest_copy = || {
            let mut events = Vec::new();
            std::thread::sleep(Duration::from_millis(100));
            source.drain(&mut events);
            let copies = events.iter().map(|event| {
                if let EventKind::Sample { stack, .. } = &event.kind { stack.copied_bytes() } else { 0 }
            });
            copies.max().unwrap()
        };
        assert!(largest_copy() <= 65 << 10);
        assert!(largest_copy() >= kilobytes * 950);
        assert_eq!(source.report().event, format!("{event} at 999 Hz"));
    }
}

/// Copying the stack takes several periods, and between its naps the other target leaves its CPU idle for many.
fn ticks_that_a_late_timer_skips_are_counted_and_idle_time_is_not() {
    let lab = Lab::new();
    require(lab.has_bpf());
    lab.build("deep");
    lab.build("crowd");
    let missed_and_sampled = |command: &str, rate| {
        let program = Running::start(&mut lab.shell(&format!("exec {command}")));
        let target = Target::select(&Selection::Pids(vec![Pid(program.pid())]), false, true).unwrap();
        let clock = Clock::timer(Hertz::new(rate));
        let plan = CapturePlan::on_cpu(clock.rate);
        let mut source = BpfSource::open(&target.scope, &plan, &Machine::this(), clock).unwrap();
        let mut events = Vec::new();
        source.start().unwrap();
        for _ in 0..50 {
            std::thread::sleep(Duration::from_millis(10));
            source.drain(&mut events);
        }
        let samples = events.iter().filter(|event| matches!(event.kind, EventKind::Sample { .. })).count();
        (source.report().missed_ticks.0, samples as u64)
    };
    let (missed, sampled) = missed_and_sampled("./deep 4000 60", 19_999);
    assert!(sampled > 0 && missed >= sampled, "{missed} missed and {sampled} sampled");
    let (missed, sampled) = missed_and_sampled("./crowd nap 1 5000", 999);
    assert!(missed < sampled, "{missed} missed and {sampled} sampled");
}

fn short_lived_tasks_are_sampled_or_shown_as_missed() {
    let lab = Lab::new();
    lab.build("threads");
    let script = "for i in {1..1500}; do /bin/true; done; times > times; cat times | tr -d s | tr ' m' '\\n ' | awk '{ t += 60 * $1 + $2 } END { print \"cpu\", t * 1e6 }'";
    std::fs::write(lab.path("loop"), script).unwrap();
    for capture in lab.captures() {
        for command in ["./threads brief 3000", "bash loop"] {
            let profile = lab.profile(capture, &format!("-- {command}"));
            let (stacks, due) = (profile.stacks(), profile.samples_due("cpu"));
            if capture == Capture::Bpf {
                assert_within(stacks.total() - stacks.weight("[unsampled]"), due, 0.1, &stacks);
                stacks.assert_none("[unknown]");
            } else if lab.sees_kernel() {
                assert_within(stacks.total(), due, 0.1, &stacks);
                profile.assert_says("unsampled");
            }
        }
    }
}

fn samples_lost_while_the_profiler_is_paused_are_counted_and_drawn() {
    let lab = Lab::new();
    lab.build("deep");
    for capture in lab.captures() {
        let recording = Running::until_recording(&mut lab.profiler(capture, "-- ./deep 50 2"));
        std::thread::sleep(Duration::from_millis(200));
        recording.signal(Signal::STOP);
        std::thread::sleep(Duration::from_secs(1));
        recording.signal(Signal::CONT);
        let profile = recording.finish();
        let stacks = profile.stacks();
        stacks.assert_share("deep;[lost]", 0.1);
        assert_within(stacks.total(), profile.samples_due("cpu"), 0.05, &stacks);
        profile.assert_says(" lost (");
    }
}

fn kernel_frames_sit_on_user_frames_and_either_can_be_left_out() {
    let lab = Lab::new();
    lab.build("hard");
    if !lab.sees_kernel() {
        return;
    }
    for capture in lab.captures() {
        let profile = |flags| lab.profile(capture, &format!("{flags} -- ./hard kernel 0.4"));
        for both in ["", "-u -k"] {
            profile(both).stacks().assert_share("main;in_kernel;*;do_syscall_64_[k];*;vfs_read_[k]", 0.9);
        }
        let (user, kernel) = (profile("-u"), profile("-k"));
        user.stacks().assert_share("main;in_kernel", 0.9);
        assert!(!user.stdout.contains("_[k]"));
        kernel.stacks().assert_share("vfs_read_[k]", 0.9);
        kernel.stacks().assert_none("in_kernel");
    }
}

fn frames_can_show_lines_pids_and_no_inlining() {
    let lab = Lab::new();
    lab.build("chain");
    let profile = |flags| lab.profile(lab.captures()[0], &format!("{flags} -- ./chain 0.3"));
    let plain = profile("-g");
    plain.stacks().assert_share("chain;_start;*;main;outer;middle;inlined_[i];leaf;spin_[i]", 0.95);
    assert!(plain.stdout.lines().is_sorted());
    profile("--no-inline").stacks().assert_share("main;outer;middle;leaf", 0.95);
    profile("--lines").stacks().assert_share(
        "outer (chain.c:25);middle (chain.c:19);inlined (chain.c:11)_[i];leaf (chain.c:6)",
        0.95,
    );
    let target = lab.start("./chain 30");
    let with_pids = lab.profile(Capture::Perf, &format!("--pids -t 0.3 -p {}", target.pid()));
    with_pids.stacks().assert_share(&format!("chain-{} 30;_start", target.pid()), 0.99);
}

crate::tests! {
    a_known_split_is_reported_with_the_right_count,
    no_timer_keeps_step_with_a_program_that_has_its_rate_or_a_fraction_of_it,
    under_wall_the_work_after_a_sleep_keeps_its_shares,
    time_that_gave_no_sample_is_placed_where_it_was_used,
    samples_that_are_lost_make_no_spike,
    a_user_without_privileges_or_locked_memory_profiles_their_own_process,
    the_default_event_never_lowers_the_machines_limit_on_the_rate,
    a_hardware_event_copies_little_and_gives_way_to_the_timer_for_a_deep_stack,
    ticks_that_a_late_timer_skips_are_counted_and_idle_time_is_not,
    short_lived_tasks_are_sampled_or_shown_as_missed,
    samples_lost_while_the_profiler_is_paused_are_counted_and_drawn,
    kernel_frames_sit_on_user_frames_and_either_can_be_left_out,
    frames_can_show_lines_pids_and_no_inlining,
}
