//! Whether the amounts are true, and how they are shown.

use crate::harness::figures::assert_ticks;
use crate::support::{Capture, Finished, Lab, Running, Stacks, bounds, require, run, sampler, succeed};
use flame_profile::capture::perf_event::clock::Clock;
use flame_profile::capture::{EventKind, Source};
use flame_profile::machine::Machine;
use flame_profile::units::Hertz;
use rustix::process::Signal;

fn assert_true_split(profile: &Finished, rate: f64, real_error: f64) {
    let stacks = profile.stacks();
    for function in ["large", "medium", "small"] {
        let truth = profile.measured(function) / profile.measured("cpu");
        stacks.share_of(&format!("main;{function}"), truth).assert(real_error, (function, &stacks));
    }
    assert_ticks(stacks.ticks(), profile.measured("cpu") * rate / 1e6, 2.0 * real_error, &stacks);
}

/// Small copies let a user's small ring hold enough samples.
fn a_known_split_is_reported_with_the_right_count() {
    let lab = Lab::new();
    lab.build("split");
    for capture in lab.captures() {
        assert_true_split(&lab.profile(capture, "-F 4999 --stack-size 8k -- ./split 1"), 4999.0, 0.06);
    }
}

/// Under `--wall`, a sample weighs a millisecond.
#[track_caller]
fn assert_plan_has_its_share(stacks: Stacks, flags: &str, real_error: f64) {
    let (stacks, weight) = (stacks.without_runnable(), if flags == "--wall" { 1e3 } else { 1.0 });
    let [plan, act] = ["main;plan", "main;act"].map(|function| stacks.weight(function) / weight);
    bounds::share(plan, plan + act, 0.6)
        .allowing(0.01, "preemption cuts a cycle short")
        .assert(real_error, (flags, &stacks));
}

/// A timer in step puts all samples in one function. Each preemption would change its phase, and so hide that.
fn no_timer_keeps_step_with_a_program_that_has_its_rate() {
    let lab = Lab::new();
    lab.build("paced");
    for capture in lab.captures() {
        for (cycle, flags) in [(999, ""), (1000, "-F 1000"), (999, "--wall")] {
            let profile = lab.profile(capture, &format!("{flags} -- ./paced {cycle} 0.35"));
            assert_plan_has_its_share(profile.stacks(), flags, 0.22);
        }
    }
}

/// A timer in step gives `plan` 2 samples in 3, or 5 in 9, at best.
fn no_timer_keeps_step_with_a_program_that_has_a_fraction_of_its_rate() {
    let lab = Lab::new();
    lab.build("paced");
    for capture in lab.captures() {
        for cycle in [333, 111] {
            let profile = lab.profile(capture, &format!("-- ./paced {cycle} 9"));
            assert_plan_has_its_share(profile.stacks(), "", 0.044);
            assert_ticks(profile.stacks().ticks(), profile.samples_due("cpu"), 0.1, profile.stacks());
        }
    }
}

fn under_wall_the_work_after_a_sleep_keeps_its_shares() {
    let lab = Lab::new();
    lab.build("paced");
    for capture in lab.captures() {
        let profile = lab.profile(capture, "--wall -- ./paced 1000 1 0.5");
        assert_plan_has_its_share(profile.stacks(), "--wall", 0.12);
    }
}

fn time_that_gave_no_sample_is_placed_where_it_was_used() {
    let lab = Lab::new();
    require(lab.sees_kernel());
    lab.sh("$PROFILE --no-bpf -F 99 -o r.html -- bash -c 'sleep 0.5; for ((n = 0; n < 600; n++)); do /bin/true; done; sleep 0.3'");
    let unsampled = |range: &str| {
        let said = run(&mut lab.shell(&format!("$PROFILE render -f r.html {range}")));
        if said.status.success() { said.stacks().weight("[unsampled]") } else { 0.0 }
    };
    let [asleep, all] = ["--to 350ms", ""].map(unsampled);
    assert!(all > 10.0 && asleep <= 2.0, "{asleep} of {all}");
}

fn samples_that_are_lost_make_no_spike() {
    let lab = Lab::new();
    lab.build("paced");
    let target = lab.start("./paced 100 60");
    let line = format!("exec $PROFILE --no-bpf -F 4999 -o r.html -p {}", target.pid());
    let recording = Running::until_recording(&mut lab.shell(&line));
    for (seconds, signal) in [(0.1, Signal::STOP), (0.7, Signal::CONT), (0.1, Signal::INT)] {
        target.wait_for_cpu(seconds);
        recording.signal(signal);
    }
    let millis = recording.finish().recorded_micros() as u32 / 1000;
    drop(target);
    for from in (0..millis).step_by(250) {
        let stacks =
            run(&mut lab.shell(&format!("$PROFILE render -f r.html --from {from}ms --to {}ms", from + 250)))
                .stacks();
        bounds::count(stacks.ticks(), 1250.0)
            .or_less()
            .allowing(0.1, "a report's steps of time")
            .assert(0.5, (from, &stacks));
    }
    assert!(lab.sh("$PROFILE render -f r.html").stacks().weight("[lost]") > 1000.0);
}

/// All of a user's recordings share the memory that the kernel grants beyond the limit.
fn a_user_without_privileges_or_locked_memory_profiles_their_own_process() {
    let lab = Lab::new();
    lab.build("split");
    if lab.is_at_paranoid_2() {
        let profile = succeed(&mut lab.unprivileged_shell("ulimit -l 0; $PROFILE -f -- ./split 1"));
        assert_true_split(&profile, 999.0, 0.15);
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
        let said = lab.profile(capture, "-- ./chain 0.2");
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
        let deep = lab.start_working(&format!("./deep {kilobytes} 60"));
        let mut source = sampler::start(deep.pid(), sampler::posing_as_hardware(Hertz::new(999)), &machine);
        let mut largest_copy = || {
            let mut events = Vec::new();
            deep.wait_for_cpu(0.05);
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
        let mut source = sampler::start(program.pid(), Clock::timer(Hertz::new(rate)), &Machine::this());
        let mut events = Vec::new();
        for _ in 0..50 {
            std::thread::sleep(std::time::Duration::from_millis(10));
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
    let script = "for i in {1..500}; do /bin/true; done; times > times; cat times | tr -d s | tr ' m' '\\n ' | awk '{ t += 60 * $1 + $2 } END { print \"cpu\", t * 1e6 }'";
    std::fs::write(lab.path("loop"), script).unwrap();
    for capture in lab.captures() {
        for command in ["./threads brief 1000", "bash loop"] {
            let profile = lab.profile(capture, &format!("-- {command}"));
            let (stacks, due) = (profile.stacks(), profile.samples_due("cpu"));
            if capture == Capture::Bpf {
                assert_ticks(stacks.ticks(), due, 0.5, &stacks);
                stacks.assert_none("[unknown]");
            } else if lab.sees_kernel() {
                assert_ticks(stacks.total(), due, 0.5, &stacks);
                profile.assert_says("unsampled");
            }
        }
    }
}

fn samples_lost_while_the_profiler_is_paused_are_counted_and_drawn() {
    let lab = Lab::new();
    lab.build("deep");
    for capture in lab.captures() {
        let mut target = lab.start("sh -c 'echo ready; read line; exec ./deep 50 1.1'");
        let recording = Running::until_recording(&mut lab.profiler(capture, &format!("-p {}", target.pid())));
        target.go();
        for (seconds, signal) in [(0.1, Signal::STOP), (0.85, Signal::CONT)] {
            target.wait_for_cpu(seconds);
            recording.signal(signal);
        }
        let (profile, fixture) = (recording.finish(), target.finish());
        let stacks = profile.stacks();
        assert!(stacks.share("deep;[lost]") > 0.1, "{stacks:?}");
        assert_ticks(stacks.ticks(), fixture.samples_due("cpu"), 0.23, &stacks);
        profile.assert_says(" lost (");
    }
}

fn kernel_frames_sit_on_user_frames_and_either_can_be_left_out() {
    let lab = Lab::new();
    lab.build("hard");
    let entry = if cfg!(target_arch = "x86_64") { "do_syscall_64" } else { "el0_svc" };
    if !lab.sees_kernel() {
        return;
    }
    for capture in lab.captures() {
        let profile = |flags| lab.sample_briefly(capture, flags, &lab.start_working("./hard kernel 60"));
        for both in ["", "-u -k"] {
            profile(both).stacks().assert_all_in(&format!("main;in_kernel;*;{entry}_[k];*;vfs_read_[k]"));
        }
        let (user, kernel) = (profile("-u"), profile("-k"));
        user.stacks().assert_all_in("main;in_kernel");
        assert!(!user.stdout.contains("_[k]"));
        kernel.stacks().assert_all_in("vfs_read_[k]");
        kernel.stacks().assert_none("in_kernel");
    }
}

fn frames_can_show_lines_pids_and_no_inlining() {
    let lab = Lab::new();
    lab.build("chain");
    let profile = |flags| lab.profile(lab.captures()[0], &format!("{flags} -- ./chain 0.2"));
    let plain = profile("-g");
    plain.stacks().assert_all_in("chain;_start;*;main;outer;middle;inlined_[i];leaf;spin_[i]");
    assert!(plain.stdout.lines().is_sorted());
    profile("--no-inline").stacks().assert_all_in("main;outer;middle;leaf");
    profile("--lines")
        .stacks()
        .assert_all_in("outer (chain.c:25);middle (chain.c:19);inlined (chain.c:11)_[i];leaf (chain.c:6)");
    let target = lab.start("./chain 30");
    let with_pids = lab.sample_briefly(Capture::Perf, "--pids", &target);
    with_pids.stacks().assert_all_in(&format!("chain-{} 30;_start", target.pid()));
}

crate::tests! {
    #[long] a_known_split_is_reported_with_the_right_count,
    #[alone] no_timer_keeps_step_with_a_program_that_has_its_rate,
    #[alone] #[all_versions] no_timer_keeps_step_with_a_program_that_has_a_fraction_of_its_rate,
    #[long] under_wall_the_work_after_a_sleep_keeps_its_shares,
    time_that_gave_no_sample_is_placed_where_it_was_used,
    samples_that_are_lost_make_no_spike,
    #[alone] a_user_without_privileges_or_locked_memory_profiles_their_own_process,
    the_default_event_never_lowers_the_machines_limit_on_the_rate,
    a_hardware_event_copies_little_and_gives_way_to_the_timer_for_a_deep_stack,
    ticks_that_a_late_timer_skips_are_counted_and_idle_time_is_not,
    short_lived_tasks_are_sampled_or_shown_as_missed,
    samples_lost_while_the_profiler_is_paused_are_counted_and_drawn,
    kernel_frames_sit_on_user_frames_and_either_can_be_left_out,
    frames_can_show_lines_pids_and_no_inlining,
}
