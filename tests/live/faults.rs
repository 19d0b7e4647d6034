//! Bad input, refusals, signals, and places that cannot be written.

use std::fs;
use std::time::Duration;

use rustix::process::Signal;

use crate::support::precedence::take_precedence;
use crate::support::{Capture, Lab, Running, Stacks, Stat, has, is_root, require_installed, run, wait_until};

fn bad_usage_names_the_remedy() {
    let lab = Lab::new();
    for (arguments, words) in [
        ("-t 5", "no target"),
        ("-p nginx", "--name"),
        ("-p 1 -t soon", "500ms"),
        ("-p 1 -F 0", "999"),
        ("-p 1 --stack-size 1m", "64k"),
        ("-p 1 --call-graph lbr", "dwarf"),
        ("-p 1 --debug-dir nowhere", "directory"),
        ("-p 1 --name x", "cannot be used with"),
        ("-o graph.png -- true", "--format"),
    ] {
        run(&mut lab.shell(&format!("$PROFILE {arguments}"))).assert_fails(2, &[words]);
    }
}

fn a_target_or_output_that_cannot_be_had_fails_before_anything_runs() {
    let lab = Lab::new();
    let mut zombie = lab.command("true").spawn().unwrap();
    wait_until("it is a zombie", || Stat::of(zombie.id()).is_some_and(|stat| stat.state() == "Z"));
    for (arguments, words) in [
        ("-p 4194305".into(), "no such process"),
        (format!("-p {}", zombie.id()), "zombie"),
        ("--name nobody-has-this-name".into(), "no process is named"),
        ("--cgroup /no/such".into(), "no such cgroup"),
        ("-- no-such-command".into(), "command not found"),
        ("-- /dev/null".into(), "executable"),
        ("-o no/such.svg -- touch ran".into(), "Create its directory"),
        ("-o . -- touch ran".into(), "is a directory"),
    ] {
        run(&mut lab.shell(&format!("$PROFILE -o graph.svg {arguments}"))).assert_fails(1, &[words]);
    }
    zombie.wait().unwrap();
    assert_eq!(fs::read_dir(lab.path("")).unwrap().count(), 0);
}

fn a_user_without_privileges_is_told_what_they_need() {
    let lab = Lab::new();
    lab.build("chain");
    let theirs = lab.start("./chain");
    if has(is_root(), "root, to own a process that another user may not see") {
        run(&mut lab.unprivileged_shell(&format!("$PROFILE -t 1 -p {}", theirs.pid())))
            .assert_fails(1, &["another user", "sudo"]);
    }
    if lab.is_at_paranoid_2() {
        run(&mut lab.unprivileged_shell("$PROFILE -t 1 -a"))
            .assert_fails(1, &["CAP_PERFMON", "perf_event_paranoid=0"]);
        run(&mut lab.unprivileged_shell("$PROFILE -k -- touch ran")).assert_fails(1, &["sudo"]);
        run(&mut lab.unprivileged_shell(
            "touch locked.svg; chmod 444 locked.svg; $PROFILE -o locked.svg -- touch ran",
        ))
        .assert_fails(1, &["permission denied"]);
        assert!(!lab.path("ran").exists());
    }
}

fn seccomp_is_named_and_a_refusal_of_bpf_alone_gives_plain_capture() {
    let lab = Lab::new();
    lab.build("refuse");
    lab.build("chain");
    run(&mut lab.shell("./refuse perf $PROFILE -- touch ran"))
        .assert_fails(1, &["seccomp", "--cap-add PERFMON"]);
    assert!(!lab.path("ran").exists());
    if lab.has_bpf() {
        let profile = lab.sh("./refuse bpf $PROFILE -f -- ./chain 0.2");
        profile.stacks().assert_all_in("main;outer");
        profile.assert_says("using plain capture");
    }
}

fn a_process_that_never_runs_ends_on_time_and_points_to_off_cpu() {
    let lab = Lab::new();
    let sleeper = lab.start("sh -c 'echo ready; read line'");
    sleeper.wait_until_asleep();
    for capture in lab.captures() {
        run(&mut lab.profiler(capture, &format!("-p {} -t 0.5", sleeper.pid())))
            .assert_fails(1, &["no samples", "--off-cpu"]);
    }
}

fn a_signal_or_the_targets_end_writes_the_profile_so_far() {
    let lab = Lab::new();
    lab.build("chain");
    for capture in lab.usual_captures() {
        for signals in [&[Signal::INT][..], &[Signal::INT, Signal::INT], &[Signal::TERM], &[Signal::HUP], &[]]
        {
            let target = lab.start("./chain");
            // The tests may have been started with a signal ignored, as by nohup.
            let line = format!(
                "exec env --default-signal $PROFILE -f -v -F 1999 -p {} {}",
                target.pid(),
                capture.flags().join(" ")
            );
            let recording = Running::until_recording(&mut lab.shell(&line));
            target.wait_for_cpu(0.1);
            for &signal in signals {
                recording.signal_group(signal);
                std::thread::sleep(Duration::from_millis(5));
            }
            let spared = Some(target).filter(|_| !signals.is_empty());
            let profile = recording.finish();
            assert!(
                spared.is_none_or(|mut target| target.is_running()),
                "{signals:?} did not end the recording"
            );
            profile.assert_success();
            profile.stacks().assert_all_in("main;outer;middle");
        }
    }
}

fn a_launched_command_gives_its_status_and_is_never_orphaned() {
    let lab = Lab::new();
    lab.build("chain");
    take_precedence();
    for (ending, status) in [("exit 7", 7), ("kill -SEGV $$", 139)] {
        let profile =
            run(&mut lab.shell(&format!("ulimit -c 0; $PROFILE -f -- sh -c './chain 0.2; {ending}'")));
        assert_eq!(profile.status.code(), Some(status));
        profile.stacks().assert_all_in("leaf");
        profile.assert_says("ready");
    }
    let profile =
        lab.sh("$PROFILE -f -t 0.3 -F 1000000 --stack-size 512 -- sh -c 'echo pid $$; exec ./chain 60'");
    profile.assert_says("capped");
    assert!(!fs::exists(format!("/proc/{}", profile.measured("pid"))).unwrap());
    assert_eq!(lab.sh("$PROFILE -q -o graph.svg -- ./chain 0.1 2>&1").stdout, "ready\n");
}

fn a_result_that_cannot_be_written_is_saved_elsewhere_and_leaves_no_half_file() {
    let lab = Lab::new();
    lab.build("chain");
    for line in [
        "$PROFILE -f -- ./chain 0.2 > /dev/full",
        "$PROFILE -f -o /dev/full -- ./chain 0.2 >&2",
        "set -o pipefail; $PROFILE -f -- sh -c 'touch started; exec ./chain 0.3' | until test -e started; do sleep 0.01; done",
        "mkdir gone; $PROFILE -o gone/out.folded -- sh -c 'rmdir gone; exec ./chain 0.2' >&2",
    ] {
        let failed = run(&mut lab.shell(line));
        failed.assert_fails(1, &["cannot write"]);
        let (_, saved) = failed.stderr.split_once("saved in ").expect(&failed.stderr);
        Stacks::parse(&fs::read_to_string(saved.trim()).unwrap(), line).assert_all_in("leaf");
    }
    let too_large = "echo old > old.svg; ulimit -f 4; ! $PROFILE -o old.svg -- ./chain 0.1 && ! $PROFILE -- ./chain 0.1 > new.svg";
    lab.sh(too_large);
    assert_eq!(
        (fs::read(lab.path("old.svg")).unwrap(), fs::read(lab.path("new.svg")).unwrap()),
        (b"old\n".into(), vec![])
    );
    assert_eq!(lab.sh("ls -A | grep '^[.]' || true").stdout, "");
}

fn a_file_keeps_its_link_and_its_mode_when_it_is_replaced() {
    let lab = Lab::new();
    lab.build("chain");
    let listing = lab.sh("touch real; chmod 600 real; ln -s real link.folded; $PROFILE -o link.folded -o graph.svg -- ./chain 0.2 >&2; stat -c %A link.folded real");
    assert_eq!(listing.stdout, "lrwxrwxrwx\n-rw-------\n");
    Stacks::parse(&fs::read_to_string(lab.path("real")).unwrap(), "").assert_all_in("leaf");
    assert!(fs::read_to_string(lab.path("graph.svg")).unwrap().contains("./chain 0.2, "));
}

fn a_terminal_gets_progress_the_hottest_functions_and_a_new_file() {
    require_installed("script");
    let lab = Lab::new();
    lab.build("chain");
    take_precedence();
    let target = lab.start("./chain");
    let screen = lab.sh(&format!("touch profile-1.svg; TERM=xterm script -qec 'stty cols 100 rows 24; $PROFILE -p {} -t 1' /dev/null", target.pid())).stdout;
    for words in ["█", " samples", "spin", "wrote ./profile-2.svg"] {
        assert!(screen.contains(words), "no {words} in {screen}");
    }
    assert!(
        !screen.contains("<svg") && fs::read_to_string(lab.path("profile-2.svg")).unwrap().contains("<svg")
    );
}

fn nothing_outlives_a_kill() {
    let lab = Lab::new();
    lab.build("chain");
    let target = lab.start("./chain");
    let recording =
        Running::until_recording(&mut lab.profiler(lab.captures()[0], &format!("-p {}", target.pid())));
    wait_until("it has a helper", || !recording.children().is_empty());
    let helpers = recording.children();
    recording.signal(Signal::KILL);
    recording.finish();
    for helper in helpers {
        wait_until("the helper ends", || Stat::of(helper).is_none_or(|stat| stat.state() == "Z"));
    }
    lab.sample_briefly(Capture::Perf, "", &target).stacks().assert_all_in("leaf");
}

fn running_out_of_files_at_any_step_gives_the_remedy() {
    let lab = Lab::new();
    lab.build("chain");
    for limit in (8..60).step_by(4) {
        let said = run(&mut lab.shell(&format!("ulimit -n {limit}; exec $PROFILE -f -- ./chain 0.05")));
        let is_good = said.status.success()
            && said.stacks().weight("_start;*;main;outer") > 0.7 * said.stacks().taken();
        assert!(is_good || said.stderr.contains("ulimit -Hn"), "{limit}: {}", said.stderr);
        let blames_rights =
            |line: &str| line.contains("; run with sudo") && !line.contains("kernel is not seen");
        assert!(
            !said.stderr.contains("came online") && !said.stderr.lines().any(blames_rights),
            "{}",
            said.stderr
        );
    }
}

crate::tests! {
    bad_usage_names_the_remedy,
    a_target_or_output_that_cannot_be_had_fails_before_anything_runs,
    a_user_without_privileges_is_told_what_they_need,
    seccomp_is_named_and_a_refusal_of_bpf_alone_gives_plain_capture,
    a_process_that_never_runs_ends_on_time_and_points_to_off_cpu,
    a_signal_or_the_targets_end_writes_the_profile_so_far,
    a_launched_command_gives_its_status_and_is_never_orphaned,
    a_result_that_cannot_be_written_is_saved_elsewhere_and_leaves_no_half_file,
    a_file_keeps_its_link_and_its_mode_when_it_is_replaced,
    a_terminal_gets_progress_the_hottest_functions_and_a_new_file,
    nothing_outlives_a_kill,
    running_out_of_files_at_any_step_gives_the_remedy,
}
