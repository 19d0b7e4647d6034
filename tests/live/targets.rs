//! Whether the right threads are sampled, each once.

use std::fs;

use crate::harness::figures::assert_ticks;
use crate::support::precedence::turn_to_be_busy;
use crate::support::{Capture, Cgroup, Lab, has, require, run};

/// Five times the default rate. Small copies let a user's small ring hold enough samples.
const FAST: &str = "-F 4995 --stack-size 8k";

fn threads_and_children_that_start_later_are_followed() {
    let lab = Lab::new();
    lab.build("threads");
    for capture in lab.captures() {
        let (profile, fixture) = Lab::profile_to_end(
            &mut lab.profiler(capture, &format!("{FAST} --threads")),
            lab.start("./threads family"),
        );
        let stacks = profile.stacks();
        for (name, frames) in [
            ("early", "threads;a:b ?<&\"\u{fffd} 7;*;early"),
            ("late", "threads;late thread;*;late"),
            ("child", "forked;forked;*;main;child"),
        ] {
            assert_ticks(stacks.weight(frames), 5.0 * fixture.samples_due(name), 0.24, (name, &stacks));
        }
        profile.assert_says("heaviest of 2 processes");
        assert!(!profile.stderr.contains('\x1b'));

        let (profile, _) = Lab::profile_to_end(
            &mut lab.profiler(capture, &format!("{FAST} --no-inherit")),
            lab.start("./threads family"),
        );
        profile.stacks().share_of("late", 0.5).assert(0.15, profile.stacks());
        profile.stacks().assert_none("child");
        // The child's time would be a third.
        assert!(profile.stacks().share("[unsampled]") < 0.2, "{:?}", profile.stacks());
    }
}

fn threads_born_while_we_attach_count_once() {
    let lab = Lab::new();
    lab.build("threads");
    for capture in lab.captures() {
        let (profile, fixture) =
            Lab::profile_to_end(&mut lab.profiler(capture, FAST), lab.start("./threads relay 300"));
        let stacks = profile.stacks();
        // Each of the eight has an eighth.
        assert_ticks(stacks.weight("relay;burn_[i]"), 5.0 * fixture.samples_due("relay"), 0.13, &stacks);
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
            let mut profiler = lab.shell(r#"ulimit -Sn 1024; exec $PROFILE -f -F 1998 "$@""#);
            let (profile, fixture) = Lab::profile_to_end(
                profiler.arg("-").args(capture.flags()),
                lab.start("./threads family 3000"),
            );
            assert_ticks(
                profile.stacks().weight("early"),
                2.0 * fixture.samples_due("early"),
                0.36,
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
        let stacks = lab
            .sample_while(capture, &format!("-p {} --children", master.pid()), master.children()[0])
            .stacks();
        stacks.assert_all_in("worker;*;orphan");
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
            let profile = lab.sample_while(capture, &format!("-p {}", id.display()), target.pid());
            profile.stacks().assert_all_in("threads;*;orphan");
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
    for capture in lab.usual_captures() {
        lab.sample_while(capture, &format!("--name {name}"), named.pid())
            .stacks()
            .assert_all_in("longer-than-a-c;*;leaf");
        let both = lab.profile(capture, &format!("-p {},{} -- sleep 0.4", named.pid(), other.pid())).stacks();
        assert!(both.weight("longer-than-a-c;*;leaf") > 0.0 && both.weight("chain;*;leaf") > 0.0, "{both:?}");
        both.assert_none("sleep");
    }
    if has(run(&mut lab.shell("taskset -c 0 true; taskset -c 1 true")).status.success(), "CPUs 0 and 1") {
        lab.sh("taskset -c 0 $PROFILE -f -- taskset -c 1 ./chain 0.2").stacks().assert_all_in("leaf");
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
        let profile = lab.sample_while(capture, &format!("--cgroup {}", cgroup.0.display()), inside.pid());
        profile.stacks().assert_all_in("chain;*;main;outer");
        profile.assert_says(if capture == Capture::Perf { "plain capture)" } else { "assisted capture)" });
    }
}

/// The namespace is the filter: the profiler drops every task that has no number in it.
fn inside_a_pid_namespace_the_whole_machine_is_that_namespace() {
    let lab = Lab::new();
    let _turn = turn_to_be_busy();
    require(lab.has_namespaces());
    lab.build("chain");
    lab.build("split");
    let _outside = lab.start("./split");
    for capture in lab.captures() {
        for (target, rate) in [("-a", "99 Hz"), ("-p $!", "999 Hz")] {
            let inside =
                format!("./chain >&2 & sleep 0.1; $PROFILE -f -t 0.5 {} {target}", capture.flags().join(" "));
            let profile = lab.sh(&format!("unshare --pid --fork --mount-proc --kill-child sh -c '{inside}'"));
            assert!(profile.stacks().weight("chain;*;main;outer") > 0.0, "{:?}", profile.stacks());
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
