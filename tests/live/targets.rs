//! Whether the right threads are sampled, each once.

use std::fs;

use crate::support::{Capture, Cgroup, Lab, assert_within, has, is_root, run};

fn threads_and_children_that_start_later_are_followed() {
    let lab = Lab::new();
    lab.build("threads");
    for capture in lab.captures() {
        let (profile, fixture) =
            Lab::profile_to_end(&mut lab.profiler(capture, "--threads"), lab.start("./threads family"));
        let stacks = profile.stacks();
        for (name, frames) in [
            ("early", "threads;a:b ?<&\"\u{fffd} 7;*;early"),
            ("late", "threads;late thread;*;late"),
            ("child", "forked;forked;*;main;child"),
        ] {
            assert_within(stacks.weight(frames), fixture.samples_due(name), 0.06, (name, &stacks));
        }
        profile.assert_says("heaviest of 2 processes");
        assert!(!profile.stderr.contains('\x1b'));

        let (profile, _) =
            Lab::profile_to_end(&mut lab.profiler(capture, "--no-inherit"), lab.start("./threads family"));
        profile.stacks().assert_share("late", 0.4);
        profile.stacks().assert_none("child");
        profile.stacks().assert_none("[unsampled]");
    }
}

fn threads_born_while_we_attach_count_once() {
    let lab = Lab::new();
    lab.build("threads");
    for capture in lab.captures() {
        let (profile, fixture) =
            Lab::profile_to_end(&mut lab.profiler(capture, ""), lab.start("./threads relay 300"));
        let stacks = profile.stacks();
        assert_within(stacks.weight("relay;burn_[i]"), fixture.samples_due("relay"), 0.07, &stacks);
    }
}

fn three_thousand_threads_work_under_a_low_limit_on_files() {
    let lab = Lab::new();
    lab.build("threads");
    let needed = 3100 * flame_profile::machine::Machine::this().online_cpus().len() as u64;
    let hard_limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).maximum;
    for capture in lab.captures() {
        if capture == Capture::Bpf
            || has(hard_limit.is_none_or(|limit| limit > needed), "a higher hard limit on files")
        {
            let mut profiler = lab.shell(r#"ulimit -Sn 1024; exec $PROFILE -f "$@""#);
            let (profile, fixture) = Lab::profile_to_end(
                profiler.arg("-").args(capture.flags()),
                lab.start("./threads family 3000"),
            );
            assert_within(
                profile.stacks().weight("early"),
                fixture.samples_due("early"),
                0.06,
                profile.stacks(),
            );
        }
    }
    lab.build("chain");
    lab.sh("ulimit -Sn 700; $PROFILE -f -- bash -c 'ulimit -Sn; ./chain 0.1'").assert_says("\n700\n");
}

fn a_master_is_told_of_its_workers_and_can_have_them() {
    let lab = Lab::new();
    lab.build("threads");
    let master = lab.start("./threads master");
    for capture in lab.captures() {
        let alone = run(&mut lab.profiler(capture, &format!("-p {} -t 0.2", master.pid())));
        alone.assert_fails(1, &["no samples", "--off-cpu"]);
        assert!(alone.stderr.find("--children").unwrap() < alone.stderr.find("recording").unwrap());
        lab.profile(capture, &format!("-p {} --children -t 0.3", master.pid()))
            .stacks()
            .assert_share("worker;*;orphan", 0.99);
    }
}

fn a_process_whose_main_thread_has_exited_is_profiled_by_any_of_its_ids() {
    let lab = Lab::new();
    lab.build("threads");
    let target = lab.start("./threads orphan");
    let ids =
        fs::read_dir(format!("/proc/{}/task", target.pid())).unwrap().map(|entry| entry.unwrap().file_name());
    for id in ids {
        for capture in lab.captures() {
            let profile = lab.profile(capture, &format!("-p {} -t 0.3", id.display()));
            profile.stacks().assert_share("threads;*;orphan", 0.99);
            profile.assert_says("100% whole");
        }
    }
}

fn processes_are_found_by_name_and_by_list_wherever_they_are_pinned() {
    let lab = Lab::new();
    lab.build("chain");
    let name = format!("longer-than-a-comm-{}", std::process::id());
    fs::copy(lab.path("chain"), lab.path(&name)).unwrap();
    let (named, other) = (lab.start(&format!("./{name}")), lab.start("./chain"));
    for capture in lab.captures() {
        lab.profile(capture, &format!("--name {name} -t 0.3"))
            .stacks()
            .assert_share("longer-than-a-c;*;leaf", 0.95);
        let both = lab.profile(capture, &format!("-p {},{} -- sleep 0.4", named.pid(), other.pid())).stacks();
        both.assert_share("longer-than-a-c", 0.2);
        both.assert_share("chain", 0.2);
        both.assert_none("sleep");
    }
    if has(run(&mut lab.shell("taskset -c 0 true; taskset -c 1 true")).status.success(), "CPUs 0 and 1") {
        lab.sh("taskset -c 0 $PROFILE -f -- taskset -c 1 ./chain 0.3").stacks().assert_share("leaf", 0.9);
    }
}

fn a_cgroup_admits_its_members_alone() {
    let lab = Lab::new();
    let Some(cgroup) = Cgroup::new() else { return };
    lab.build("chain");
    lab.build("split");
    let (inside, _outside) = (lab.start("./chain"), lab.start("./split"));
    fs::write(cgroup.0.join("cgroup.procs"), inside.pid().to_string()).unwrap();
    for capture in lab.captures() {
        let profile = lab.profile(capture, &format!("--cgroup {} -t 0.5", cgroup.0.display()));
        profile.stacks().assert_share("chain;*;main;outer", 0.98);
        profile.assert_says(if capture == Capture::Perf { "plain capture)" } else { "assisted capture)" });
    }
}

/// The namespace is the filter: the profiler drops every task that has no number in it.
fn inside_a_pid_namespace_the_whole_machine_is_that_namespace() {
    let lab = Lab::new();
    if !has(
        is_root() && run(&mut lab.shell("unshare --pid --fork --mount-proc true")).status.success(),
        "a PID namespace",
    ) {
        return;
    }
    lab.build("chain");
    lab.build("split");
    let _outside = lab.start("./split");
    for capture in lab.captures() {
        for (target, rate) in [("-a", "99 Hz"), ("-p $!", "999 Hz")] {
            let inside =
                format!("./chain >&2 & sleep 0.1; $PROFILE -f -t 1 {} {target}", capture.flags().join(" "));
            let profile = lab.sh(&format!("unshare --pid --fork --mount-proc --kill-child sh -c '{inside}'"));
            profile.stacks().assert_share("chain;*;main;outer", 0.6);
            profile.stacks().assert_none("split");
            profile.assert_says(&format!(
                "at {rate}, {} capture",
                if capture == Capture::Bpf { "assisted" } else { "plain" }
            ));
        }
    }
}

crate::tests! {
    threads_and_children_that_start_later_are_followed,
    threads_born_while_we_attach_count_once,
    three_thousand_threads_work_under_a_low_limit_on_files,
    a_master_is_told_of_its_workers_and_can_have_them,
    a_process_whose_main_thread_has_exited_is_profiled_by_any_of_its_ids,
    processes_are_found_by_name_and_by_list_wherever_they_are_pinned,
    a_cgroup_admits_its_members_alone,
    inside_a_pid_namespace_the_whole_machine_is_that_namespace,
}
