//! `profile diagnose`, on programs with one planted trouble each.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use crate::harness::troubles::{AT_LENGTH, BRIEFLY, Case, is_as_expected};
use crate::support::diagnosis::Diagnosis;
use crate::support::precedence::{take_precedence, turn_to_be_busy};
use crate::support::programs::{HELLO, Site, build_go, javas, slow_peer, start_nginx, system_go};
use crate::support::runtimes::{Language, SYSTEM_PYTHON, require_interpreters};
use crate::support::sampling::at_once;
use crate::support::{
    Browser, Cgroup, Lab, Running, all_versions, has, openresty, representative, require, require_installed,
    succeed,
};

const HASHING_IN_C: &str = "hash_passwords;burn;spin";

/// Each kind of command is run once, and for less time than it says.
fn run_suggestion(lab: &Lab, next: &str) {
    static TRIED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if TRIED.lock().unwrap().insert(next.split(" -p ").next().unwrap().into()) {
        lab.sh(&next.replacen("profile", "$PROFILE", 1).replace("-t 5", "-t 0.7"));
    }
}

#[track_caller]
fn assert_first(lab: &Lab, target: &Running, seconds: f64, case: Case<'_>) -> Diagnosis {
    let diagnosis = Diagnosis::of(lab, target, seconds);
    let (name, kind, function, _) = case;
    // Where other tests take the CPUs, `starved` takes the place of `cpu`, and has to blame the same function.
    let starved = diagnosis.findings().find(|finding| finding.kind() == "starved");
    let (first, case) = match (kind, starved) {
        ("cpu", Some(_)) => (starved, (name, "starved", function, "for a CPU")),
        ("starved", _) => (diagnosis.findings().next(), case),
        _ => (diagnosis.own_troubles().next(), case),
    };
    assert!(first.is_some_and(|first| is_as_expected(first, case)), "{case:?}: {diagnosis:?}");
    // A busy target would burn a CPU all the while.
    if seconds == AT_LENGTH || all_versions() {
        run_suggestion(lab, first.unwrap().next());
    }
    diagnosis
}

/// The `busy` cases are watched in turn, and the `quiet` ones at once.
fn assert_each_is_first(lab: &Lab, program: &str, busy: &[Case<'_>], quiet: &[Case<'_>]) {
    let check = |&(name, kind, function, words): &Case<'_>, seconds| {
        let port = slow_peer(0).to_string();
        let target = lab.start(&format!("{program} {name} {port}"));
        assert_first(lab, &target, seconds, (name, kind, function, &words.replace("PORT", &port)));
    };
    take_precedence();
    for case in busy {
        let _turn = turn_to_be_busy();
        check(case, BRIEFLY);
    }
    // A loop that stalls for work has to get a CPU for that work.
    let _turn = quiet.iter().any(|&(_, kind, ..)| kind == "stall").then(turn_to_be_busy);
    at_once(quiet, |case| check(case, AT_LENGTH));
}

/// The default tier has these cases, and those of Python and Go that it leaves out here, on saved captures.
fn in_c() {
    let lab = Lab::with_bpf();
    lab.build("troubles");
    let busy = [
        ("cpu", "cpu", HASHING_IN_C, "of a CPU"),
        ("gc", "gc", "copy_strings", "allocating"),
        ("syscalls", "syscalls", "look_for_config", "stat"),
        ("churn", "churn", "run_hook", "processes start"),
    ];
    let quiet = [
        ("lock", "lock", "update_account", "mutex accounts, held by update_account"),
        (
            "deadlock",
            "deadlock",
            "transfer_in;take_both|transfer_out;take_both",
            "mutex journal, held by thread",
        ),
        ("network", "network", "query_backend", "on 127.0.0.1:PORT"),
        ("hung-peer", "network", "ask_in_vain", "on 127.0.0.1:PORT"),
        ("memory-growth", "memory-growth", "remember_session", "grew steadily"),
    ];
    assert_each_is_first(&lab, "./troubles", &busy, &quiet);
    assert_each_is_first(
        &lab,
        "./troubles",
        &[],
        &[("stall", "stall", "rebuild_index;burn;spin", "slow turns")],
    );
    if has(lab.sh("stat -f -c %T .").stdout.trim() != "tmpfs", "a temporary directory on a disk") {
        let on_disk =
            [("disk", "disk", "save_record", "/records"), ("paging", "paging", "scan_table", "major faults")];
        assert_each_is_first(&lab, "./troubles", &on_disk, &[]);
    }
}

fn a_program_that_others_crowd_out_is_starved() {
    let lab = Lab::with_bpf();
    lab.build("troubles");
    let _turn = turn_to_be_busy();
    let all = [(); 3].map(|()| lab.start("taskset -c 0 ./troubles cpu"));
    assert_first(&lab, &all[0], BRIEFLY, ("cpu", "starved", HASHING_IN_C, "the 1 CPU that it may use"));
}

fn a_program_past_its_quota_is_throttled() {
    let lab = Lab::with_bpf();
    lab.build("troubles");
    let made = |mount: &str| {
        Some(PathBuf::from(format!("{mount}/profile-quota-{}", std::process::id())))
            .filter(|path| fs::create_dir(path).is_ok())
    };
    let mounts = ["/sys/fs/cgroup/cpu", "/sys/fs/cgroup"]
        .into_iter()
        .filter(|mount| Path::new(mount).join("cgroup.procs").exists());
    let cgroup = mounts.filter_map(made).map(Cgroup).next();
    let quota = cgroup
        .iter()
        .flat_map(|cgroup| ["cpu.cfs_quota_us", "cpu.max"].map(|file| cgroup.0.join(file)))
        .find(|file| file.exists());
    require(has(quota.is_some(), "the right to give a cgroup a quota"));
    let (quota, target) = (quota.unwrap(), lab.start("./troubles cpu"));
    fs::write(&quota, "20000").unwrap();
    // A target that others crowd out never uses its quota up, and in a cgroup only this gives it precedence.
    let (file, most) =
        if quota.ends_with("cpu.max") { ("cpu.weight", "10000") } else { ("cpu.shares", "102400") };
    fs::write(quota.with_file_name(file), most).unwrap();
    fs::write(quota.with_file_name("cgroup.procs"), target.pid().to_string()).unwrap();
    assert_first(&lab, &target, AT_LENGTH, ("cpu", "throttled", HASHING_IN_C, "profile-quota"));
}

fn in_python() {
    require_interpreters("python");
    let busy = [
        ("gil", "lock", "hash_passwords", "the GIL"),
        ("syscalls", "syscalls", "write_log", "reads and writes a second"),
    ];
    let quiet = [
        ("network", "network", "query_backend", "blocks its event loop on 127.0.0.1:PORT"),
        ("lock", "lock", "update_account", "Python lock"),
        ("memory-growth", "memory-growth", "remember_session", "grew steadily"),
    ];
    let (busy, quiet) = (representative(1, busy), representative(1, quiet));
    assert_each_is_first(&Lab::with_bpf(), "/usr/bin/python3 $FIXTURES/programs/troubles.py", &busy, &quiet);
}

fn in_java() {
    let lab = Lab::with_bpf();
    let (java, _) = &javas(&lab)[0];
    if all_versions() {
        // Only with these flags does the JVM say which inlined method is running.
        let exact = format!("{java} -XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints Troubles");
        assert_each_is_first(&lab, &exact, &[("cpu", "cpu", "Troubles.hashPasswords", "of a CPU")], &[]);
    }
    let busy = [("gc", "gc", "Troubles.buildReports", "garbage collector")];
    let quiet = [
        ("lock", "lock", "Troubles.updateAccount", "Java monitor"),
        ("network", "network", "Troubles.queryBackend", "127.0.0.1:PORT"),
        ("deadlock", "deadlock", "Troubles.transfer", "a deadlock of 2 threads"),
    ];
    assert_each_is_first(&lab, &format!("{java} -Xmx128m Troubles"), &busy, &representative(2, quiet));
}

/// A stock JVM does not say which inlined method is running, so the time goes to the direct caller, with a note.
fn a_java_method_that_is_inlined_is_blamed_through_its_caller_with_a_note() {
    let lab = Lab::with_bpf();
    take_precedence();
    let (java, _) = &javas(&lab)[0];
    let target = lab.start(&format!("{java} -Xbatch Troubles cpu"));
    target.wait_for_cpu(0.5);
    let case = ("cpu", "cpu", "Troubles$$Lambda.run [hashPasswords]", "of a CPU");
    let diagnosis = assert_first(&lab, &target, BRIEFLY, case);
    assert!(diagnosis.has_not_looked_at("what is inlined in the hot Java methods"), "{diagnosis:?}");
}

fn in_node() {
    let Some(node) = Language::Node.usual() else { return };
    let busy =
        [("gc", "gc", "buildReports", "garbage collector"), ("churn", "churn", "runHook", "processes start")];
    let quiet = [
        ("stall", "stall", "rebuildIndex", "slow turns"),
        ("backlog", "stall", "waitForSlot", "waited"),
        ("child", "stall", "askHelper", "waited"),
    ];
    let (busy, quiet) = (representative(1, busy), representative(2, quiet));
    assert_each_is_first(
        &Lab::with_bpf(),
        &format!("{} $FIXTURES/programs/troubles.js", node.command),
        &busy,
        &quiet,
    );
}

fn in_go() {
    let lab = Lab::with_bpf();
    build_go(&lab, &system_go(), "", "troubles");
    let busy = [
        ("gc", "gc", "main.buildReports", "of its CPU time"),
        ("cpu", "cpu", "main.hashPasswords", "of a CPU"),
    ];
    let quiet = [("lock", "lock", "main.updateAccount", "goroutines waited for a mutex")];
    assert_each_is_first(&lab, "./troubles", &representative(0, busy), &quiet);
}

/// The shell has the same process id, but none of the goroutines.
fn a_launched_programs_goroutines_are_read_or_said_not_to_be() {
    let lab = Lab::with_bpf();
    build_go(&lab, &system_go(), "", "troubles");
    lab.sh("mkfifo endless");
    let running = Diagnosis::with(&lab, "-t 1.5 -- sh -c 'sleep 0.1; exec ./troubles lock' <> endless");
    let case = ("lock", "lock", "main.updateAccount", "troubles: ");
    let findings = Vec::from_iter(running.own_troubles());
    assert!(matches!(findings[..], [only] if is_as_expected(only, case)), "{running:?}");
    let ended = Diagnosis::with(&lab, "-- sh -c 'timeout 1 ./troubles lock; true'");
    assert!(
        ended.has_not_looked_at("tasks of troubles queue for a mutex, a pool or a channel: it has ended"),
        "{ended:?}"
    );
}

/// The interrupts that end the target's waits land on a neighbour, whose stacks are then copied as those of wakers.
fn nothing_is_said_of_a_neighbours_runtime() {
    require_interpreters("python");
    let lab = Lab::with_bpf();
    take_precedence();
    build_go(&lab, &system_go(), "", "troubles");
    let _neighbour = lab.start_working(&format!("taskset -c 0 {SYSTEM_PYTHON} -c 'while True: pass'"));
    let diagnosis = Diagnosis::of(&lab, &lab.start("taskset -c 0 ./troubles lock"), BRIEFLY);
    assert!(
        diagnosis.has_not_looked_at("goroutines") && !diagnosis.has_not_looked_at("Python"),
        "{diagnosis:?}"
    );
}

fn in_openresty() {
    let top = &openresty::modules();
    let _turn = turn_to_be_busy();
    let cases = [("stall", "rebuild_index"), ("memory-growth", "remember_session")];
    at_once(cases, |(kind, function)| {
        let lab = Lab::with_bpf();
        lab.sh("cp $FIXTURES/programs/troubles.lua .");
        let script = lab.path("troubles.lua");
        let http = &format!(
            "init_worker_by_lua_block {{ dofile('{}').start(ngx.timer.every, '{kind}') }}",
            script.display()
        );
        let (nginx, _) = start_nginx(&lab, Site { top, http, ..HELLO });
        assert_first(&lab, &nginx, AT_LENGTH, (kind, kind, function, "nginx"));
    });
}

fn without_root_it_says_what_it_could_not_look_at() {
    let lab = Lab::with_bpf();
    require(lab.is_at_paranoid_2() && lab.allows_ptrace());
    lab.build("troubles");
    let target = Running::until_ready(&mut lab.unprivileged_shell("exec ./troubles lock"));
    let said =
        succeed(&mut lab.unprivileged_shell(&format!("$PROFILE diagnose -t 1 -p {}", target.pid()))).stdout;
    assert!(said.starts_with("1. [lock] ") && said.contains("Not looked at: time in the kernel"), "{said}");
    let next = said.lines().find_map(|line| line.strip_prefix("   next:  profile")).unwrap();
    succeed(&mut lab.unprivileged_shell(&format!("$PROFILE{}", next.replace("-t 5", "-t 0.5"))));
}

fn a_cgroups_processes_come_first_and_the_report_links_to_the_evidence() {
    require_installed("chromium");
    let lab = Lab::with_bpf();
    lab.build("troubles");
    let Some(cgroup) = Cgroup::new() else { return };
    let _turn = turn_to_be_busy();
    let targets = ["stall", "calm"].map(|name| lab.start(&format!("./troubles {name}")));
    targets
        .iter()
        .for_each(|target| fs::write(cgroup.0.join("cgroup.procs"), target.pid().to_string()).unwrap());
    let said = lab
        .sh(&format!("$PROFILE diagnose -t {AT_LENGTH} --cgroup {} -o report.html", cgroup.0.display()))
        .stdout;
    assert!(said.starts_with("The processes that matter:\n") && said.contains("\n1. [stall] "), "{said}");
    lab.sh("$PROFILE render report.html -o again.html");
    let mut browser = Browser::open(&lab, "again.html");
    assert!(browser.text(".findings").contains("slow turns"));
    browser.evaluate("document.querySelector('.findings a').click()");
    browser.wait_for("location.hash.includes('range=') && [...document.querySelectorAll('input')].some((one) => one.value === 'spin')");
}

crate::tests! {
    #[all_versions] #[long] in_c,
    a_program_that_others_crowd_out_is_starved,
    #[sleeps] a_program_past_its_quota_is_throttled,
    #[long] in_python,
    #[long] #[slow] in_java,
    a_java_method_that_is_inlined_is_blamed_through_its_caller_with_a_note,
    #[long] #[slow] in_node,
    #[sleeps] in_go,
    #[sleeps] a_launched_programs_goroutines_are_read_or_said_not_to_be,
    nothing_is_said_of_a_neighbours_runtime,
    #[sleeps] #[slow] in_openresty,
    #[sleeps] without_root_it_says_what_it_could_not_look_at,
    #[slow] a_cgroups_processes_come_first_and_the_report_links_to_the_evidence,
}
