//! `-e`, `profile trace` and `profile list`.

use rustix::process::Signal;
use serde_json::Value;

use crate::support::{Capture, Finished, Lab, Running, Stacks, bounds, run, succeed};

fn trace(lab: &Lab, arguments: &str) -> String {
    lab.sh(&format!("$PROFILE trace {arguments} -- ./calls < /dev/null")).stdout
}

fn every_hit_of_a_probe_is_counted_under_its_whole_stack() {
    let lab = Lab::with_bpf();
    lab.build("calls");
    for (flags, frames, count) in [
        ("-e uprobe:sell", "main;by_day;sell", 60.0),
        ("-e uprobe:./calls:sell -c 10", "sell", 100.0),
        ("-e uprobe:sell --filter 'arg1 >= 50 && arg1 != 100'", "sell", 10.0),
        ("-e uprobe:sell --filter 'i32(retval) < 0'", "by_day;sell", 6.0),
        ("-e uprobe:libc:usleep", "usleep", 11.0),
        ("-e syscalls:sys_enter_openat", "main;open_things", 26.0),
        ("-e sched:sched_process_fork", "pthread_create", 2.0),
    ] {
        for profile in lab.launched_and_attached(&format!("-f {flags}"), "./calls") {
            assert_eq!(profile.stacks().weight(frames), count, "{flags} {:?}", profile.stacks());
            assert!(
                !["[truncated]", "bpf_", "perf_trace"].iter().any(|frame| profile.stdout.contains(frame)),
                "{}",
                profile.stdout
            );
        }
    }
}

#[track_caller]
fn assert_each_page_faults(stacks: &Stacks) {
    bounds::measured(stacks.weight("main;touch_pages"), 500.0)
        .allowing(0.01, "faults in the code")
        .assert(0.02, stacks);
}

fn page_faults_are_counted_with_or_without_privileges() {
    let lab = Lab::new();
    lab.build("calls");
    for capture in lab.captures() {
        let faults = |pace| lab.profile(capture, &format!("-e page-faults {pace} -- ./calls pages")).stacks();
        assert_each_page_faults(&faults(""));
        // A CPU's counter also counts the faults of other processes, so which of the target's are taken is chance.
        let some = faults("-c 5");
        bounds::weight(some.weight("main;touch_pages"), 500.0, 5.0).assert(0.7, &some);
        assert!(
            lab.profile(capture, "-e faults -F 2000 -- ./calls pages").stacks().weight("touch_pages") > 100.0
        );
    }
    if lab.is_at_paranoid_2() {
        let stacks = succeed(
            &mut lab.unprivileged_shell("$PROFILE -f -e page-faults --stack-size 8k -- ./calls pages"),
        )
        .stacks();
        assert!(stacks.weight("main;touch_pages") + stacks.weight("[lost]") >= 500.0, "{stacks:?}");
        run(&mut lab.unprivileged_shell("$PROFILE -e cs -- true"))
            .assert_fails(1, &["in the kernel", "sudo"]);
        run(&mut lab.unprivileged_shell("$PROFILE --alloc -- true")).assert_fails(1, &["sudo"]);
    }
}

fn other_processes_faults_do_not_set_the_targets_pace() {
    let lab = Lab::with_bpf();
    lab.build("calls");
    // The target stays below this rate, so each of its faults counts, whatever the profiler's own do.
    for _ in 0..3 {
        let stacks = lab.profile(Capture::Bpf, "-e faults -F 9999 -- ./calls pages").stacks();
        assert_each_page_faults(&stacks);
    }
}

/// The number that a summary's line starts with.
fn count_of(said: &Finished, what: &str) -> f64 {
    let count =
        said.stderr.lines().find_map(|line| line.split_once(what)?.0.trim().replace(',', "").parse().ok());
    count.unwrap_or_else(|| panic!("no {what} in {}", said.stderr))
}

fn a_rate_or_a_period_spares_the_stacks_of_whole_calls_and_of_filtered_events() {
    let lab = Lab::with_bpf();
    lab.build("crowd");
    for (flags, allowance) in [
        ("-e syscall:pread64 -F 999", 0.05),
        ("-e syscall:pread64 -c 100 --filter 'ret == 100 && comm ~ \"work*\"'", 0.002),
        ("-e syscalls:sys_enter_pread64 -c 100 --filter 'comm ~ \"work*\"'", 0.002),
    ] {
        let said = lab.sh(&format!("$PROFILE -f {flags} -- ./crowd fetch 1 200000"));
        let (stacks, calls) = (said.stacks(), said.measured("counted"));
        bounds::measured(stacks.total(), calls)
            .allowing(allowance, "the calls after each CPU's last sample")
            .allowing(stacks.share("[lost]") / 2.0, "the weight of a lost sample is an estimate")
            .assert(0.2, (flags, &stacks));
        assert!(count_of(&said, "calls were passed over") > 0.9 * calls, "{flags} {stacks:?}");
    }
    let stacks = lab.sh("$PROFILE -f -e syscall:pread64 -c 100 -- ./crowd fetch 2 40000").stacks();
    assert_eq!(stacks.weight("fetch"), 40_000.0, "{stacks:?}");
}

fn fields_are_read_at_the_event_and_stay_text() {
    let lab = Lab::with_bpf();
    lab.build("calls");
    let fields = "'arg1, *arg0, i32(*(arg0+8)), *(*(arg0+16)), str(*(*(arg0+16)+8)), str(*(*(arg0+16)+8), 2), retval, *arg1'";
    assert_eq!(
        trace(&lab, &format!("sell --print {fields} --filter 'arg1 == 7'")),
        "7\t7\t-5\t30\tAnn\\u{1b}[2J\tAn\t7\t[unreadable]\n"
    );
    let named = "--filter 'str(*(*(arg0+16)+8)) ~ B* && !(*arg0 > 0 || comm != \"calls\")'";
    let event: Value = serde_json::from_str(&trace(&lab, &format!("sell --json --stack {named}"))).unwrap();
    assert_eq!([&event["probe"], &event["comm"]], ["uprobe:sell", "calls"]);
    assert!(
        event["arg1"] == 100
            && event["pid"] == event["tid"]
            && event["stack"].to_string().ends_with(r#""main","by_night","sell"]"#),
        "{event}"
    );
    assert_eq!(trace(&lab, "hands_on --print arg0,retval"), "20\t42\n");
    let opened = trace(&lab, "syscall:openat --filter 'ret < 0'");
    assert!(
        opened.contains(" syscall:openat ")
            && opened.contains(r#"filename="/cold""#)
            && opened.contains("dfd=-100"),
        "{opened}"
    );
    assert!(trace(&lab, "sched:sched_process_exec").contains(r#"filename="./calls""#));
}

fn events_are_counted_by_a_field_and_put_in_histograms() {
    let lab = Lab::with_bpf();
    lab.build("calls");
    assert_eq!(trace(&lab, "sell --count-by 'i32(*(arg0+8))'"), "        60  -5\n        40  7\n");
    assert!(
        trace(&lab, "'syscalls:sys_enter_*' --count-by probe")
            .contains("        11  syscalls:sys_enter_clock_nanosleep\n")
    );
    assert!(
        trace(&lab, "sell --count-by comm --stack")
            .starts_with("        60  calls\n        sell\n        by_day\n        main\n")
    );
    let sizes: Value = serde_json::from_str(&trace(&lab, "sell --hist arg1 --json")).unwrap();
    assert_eq!(
        [&sizes["count"], &sizes["max"], &sizes["buckets"][6]["from"], &sizes["buckets"][6]["count"]],
        [100, 100, 32, 28]
    );
}

fn a_usdt_probe_fires_through_its_semaphore_with_its_arguments() {
    let lab = Lab::with_bpf();
    for flags in ["-O2", "-O0 -no-pie"] {
        lab.build_with("calls", &format!("{flags} -DWITH_USDT"));
        for said in
            lab.launched_and_attached("trace usdt:shop:sale --count-by 'arg0,str(arg1, 2)'", "./calls")
        {
            assert_eq!(said.stdout, "        60  -5\tAn\n        40  7\tBo\n", "{}", said.stderr);
        }
    }
    assert!(
        lab.sh("$PROFILE list 'usdt:./calls:*'").stdout.ends_with("/calls:shop:sale\targ0, arg1, arg2\n")
    );
}

fn a_child_and_a_library_that_come_later_are_probed_and_other_processes_are_not() {
    let lab = Lab::with_bpf();
    lab.build("calls");
    let mut bystander = lab.start("./calls");
    let target = lab.start("./calls fork");
    let code_of =
        |pid: u32| lab.sh(&format!("grep -A20 'r-xp.*/calls' /proc/{pid}/smaps | grep -m1 Anonymous")).stdout;
    let recording = Running::until_recording(
        &mut lab.shell(&format!("exec $PROFILE -f -e uprobe:sell -p {}", target.pid())),
    );
    assert!(code_of(bystander.pid()).contains(" 0 kB") && !code_of(target.pid()).contains(" 0 kB"));
    bystander.go();
    target.finish().assert_success();
    assert_eq!(recording.finish().stacks().total(), 40.0);
    let later = lab.sh("$PROFILE -f -e uprobe:sell -- sh -c '(sleep 0.3; echo) | ./calls'");
    assert_eq!(later.stacks().total(), 100.0);
    later.assert_says("probed a few milliseconds late");
}

fn nothing_outlives_a_killed_profiler_and_other_tracers_see_every_event() {
    let lab = Lab::with_bpf();
    lab.build("calls");
    let target = lab.start("./calls");
    let start = |arguments: &str| {
        Running::until_recording(&mut lab.shell(&format!("exec $PROFILE {arguments} -p {}", target.pid())))
    };
    // The kernel may keep its copy of a page that it has put right, so only the bytes can tell.
    let is_patched = || {
        let compare = r#"read -r range _ offset _ _ file < <(grep 'r-xp.*/libc\.' /proc/$PID/maps)
            start=$((0x${range%-*})); cmp -n $((0x${range#*-} - start)) -i $start:$((0x$offset)) /proc/$PID/mem $file || echo "status $?""#;
        let said = succeed(lab.shell(compare).env("PID", target.pid().to_string()));
        assert!(!said.stdout.contains("status 2"), "{}", said.stderr);
        said.stdout.contains("status 1")
    };
    let killed = start("--leaks");
    assert!(is_patched());
    killed.signal(Signal::KILL);
    killed.finish();
    assert!(!is_patched());
    let tracers = ["--filter 'child_pid == 0'", ""]
        .map(|filter| start(&format!("trace sched:sched_process_fork {filter}")));
    target.finish().assert_success();
    assert_eq!(tracers.map(|tracer| tracer.finish().stdout.lines().count()), [0, 2]);
}

fn hits_that_are_lost_are_reported() {
    let lab = Lab::with_bpf();
    lab.build("heap");
    // Large stacks fill the ring soon, however slow a probe is on this machine.
    let mut target = lab.start("./heap storm 600 40");
    let line = format!("exec $PROFILE -f --leaks -p {}", target.pid());
    let recording = Running::until_recording(&mut lab.shell(&line));
    recording.signal(Signal::STOP);
    target.go();
    target.wait_for_cpu(1.0);
    drop(target);
    recording.signal(Signal::CONT);
    let said = recording.finish();
    said.assert_says("a lost free makes --leaks overstate");
    assert!(said.stacks().weight("[lost]") > 0.0, "{}", said.stderr);
}

fn an_unknown_name_gets_its_nearest_matches_before_the_launch_where_that_can_be_told() {
    let lab = Lab::with_bpf();
    lab.build("calls");
    for (arguments, status, words) in [
        ("-e uprobe:sel", 1, "Did you mean sell"),
        ("-e page-fault", 1, "Did you mean page-faults"),
        ("-e sched:sched_swich", 1, "Did you mean sched:sched_switch"),
        ("latency syscall:opnat", 1, "sys_enter_openat"),
        ("-e uprobe:./absent:f", 1, "cannot open ./absent"),
        ("-e usdt:shop:sale", 1, "no such USDT probe"),
        ("-e uprobe:strlen", 1, "chooses one of several"),
        ("trace syscall:openat --print filname", 1, "Did you mean filename"),
        ("trace sell --filter 'arg0 == \"x\"'", 1, "str(arg0)"),
        ("trace sell --filter 'arg0 > 1 && && 2'", 2, "at column 13\n  arg0 > 1 && && 2\n              ^"),
        ("latency sell --slower-than 50", 2, "with its unit"),
        ("--alloc --off-cpu", 2, "cannot be used with"),
    ] {
        let said = run(&mut lab.shell(&format!("$PROFILE {arguments} -- ./calls")));
        said.assert_fails(status, &[words]);
        assert!(!said.stderr.contains("ready"), "{arguments}");
    }
    run(&mut lab.shell("$PROFILE -e uprobe:sel -- sh -c '(sleep 0.2; echo) | ./calls'"))
        .assert_fails(1, &["ready", "Did you mean sell"]);
}

fn the_list_has_events_with_their_fields_and_a_processs_functions() {
    let lab = Lab::with_bpf();
    lab.build("calls");
    let target = lab.start("./calls");
    let list = |arguments: String| lab.sh(&format!("$PROFILE list {arguments}")).stdout;
    assert!(
        list("sys_enter_openat".into())
            .contains("syscalls:sys_enter_openat\tint dfd, const char * filename, int flags")
    );
    assert!(
        list("".into()).contains("page-faults\n")
            && list("'sched:*'".into()).contains("char[] prev_comm, pid_t prev_pid")
    );
    assert!(list(format!("-p {} by_n", target.pid())).ends_with("/calls:by_night\n"));
}

crate::tests! {
    every_hit_of_a_probe_is_counted_under_its_whole_stack,
    page_faults_are_counted_with_or_without_privileges,
    other_processes_faults_do_not_set_the_targets_pace,
    a_rate_or_a_period_spares_the_stacks_of_whole_calls_and_of_filtered_events,
    fields_are_read_at_the_event_and_stay_text,
    events_are_counted_by_a_field_and_put_in_histograms,
    a_usdt_probe_fires_through_its_semaphore_with_its_arguments,
    a_child_and_a_library_that_come_later_are_probed_and_other_processes_are_not,
    nothing_outlives_a_killed_profiler_and_other_tracers_see_every_event,
    hits_that_are_lost_are_reported,
    an_unknown_name_gets_its_nearest_matches_before_the_launch_where_that_can_be_told,
    the_list_has_events_with_their_fields_and_a_processs_functions,
}
