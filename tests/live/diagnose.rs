//! `profile diagnose`, on programs with one planted trouble each, and on servers with none.

use std::collections::BTreeSet;
use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::thread::{sleep, spawn};
use std::time::Duration;

use serde_json::Value;

use crate::support::diagnosis::{Diagnosis, Finding};
use crate::support::dump::Dump;
use crate::support::precedence::{take_precedence, turn_to_be_busy};
use crate::support::programs::{
    HELLO, Site, build_go, free_port, javas, newest_go, pythons, start_nginx, start_postgres, start_redis,
    system_go,
};
use crate::support::runtimes::{Language, SYSTEM_PYTHON, require_interpreters};
use crate::support::sampling::at_once;
use crate::support::{
    Browser, Cgroup, Lab, Running, all_versions, has, installed, openresty, representative, require,
    require_installed, succeed,
};

/// A target that keeps a CPU busy is watched for this many seconds, and one that mostly sleeps for longer.
const BRIEFLY: f64 = 0.7;
const AT_LENGTH: f64 = 2.0;
const HASHING_IN_C: &str = "hash_passwords;burn;spin";

/// The name of a trouble for its program, and what is expected: a kind, the end of the stack that is blamed, and words of
/// the sentence. Where either of two ends is right, a `|` parts them.
type Case<'a> = (&'a str, &'a str, &'a str, &'a str);

fn is_as_expected(finding: Finding<'_>, (_, kind, functions, words): Case<'_>) -> bool {
    finding.kind() == kind
        && functions.split('|').any(|end| finding.functions().ends_with(&Vec::from_iter(end.split(';'))))
        && finding.summary().contains(words)
}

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
        let port = slow_peer().to_string();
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

fn slow_peer() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    spawn(move || {
        for mut client in listener.incoming().flatten() {
            let mut byte = [0];
            while client.read(&mut byte).is_ok_and(|length| length > 0) {
                sleep(Duration::from_millis(60));
                let _ = client.write_all(if byte == *b"?" { b"" } else { b"y" });
            }
        }
    });
    port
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

/// Starts the programs in turn, so that each one's threads take their locks in time. They only sleep, so all are
/// watched at once.
fn diagnose_at_once<Case: Send>(
    lab: &Lab,
    cases: impl IntoIterator<Item = (String, Case)>,
    check: impl Fn(Case, Diagnosis) + Sync,
) {
    let targets = Vec::from_iter(cases.into_iter().map(|(program, case)| (lab.start_asleep(&program), case)));
    at_once(targets, |(target, case)| check(case, Diagnosis::of(lab, &target, 1.3)));
}

/// Each case is its program's only finding.
fn assert_hangs(lab: &Lab, program: &str, cases: &[Case<'_>]) {
    diagnose_at_once(
        lab,
        cases.iter().map(|&case| (format!("{program} {}", case.0), case)),
        |case, diagnosis| {
            let findings = Vec::from_iter(diagnosis.findings());
            assert!(
                matches!(findings[..], [only] if is_as_expected(only, case)),
                "{program} {case:?}: {diagnosis:?}"
            );
        },
    );
}

fn only_a_hang_that_cannot_end_is_a_deadlock_in_python() {
    require_interpreters("python");
    let lab = Lab::with_bpf();
    let cases = [
        ("cycle", "deadlock", "transfer", "a deadlock of 2 threads"),
        ("calls", "deadlock", "transfer_by_calls", "a deadlock of 2 threads"),
        ("all-wait", "deadlock", "reload", "no thread is left"),
        ("handed-on", "lock", "reload", "Nothing shows who holds it"),
        ("retry", "lock", "transfer_or_retry", "Python lock"),
        ("chain", "lock", "transfer", "held by a thread that is now in reload ("),
        ("join", "deadlock", "reload|join_a_waiter", "to end"),
        ("twice", "deadlock", "transfer", "a deadlock of 1 thread"),
        ("own-method", "deadlock", "Bank.receive", "a deadlock of 1 thread"),
        ("timer", "lock", "reload", "Nothing shows who holds it"),
        ("task", "lock", "reload", "Nothing shows who holds it"),
        ("alarm", "lock", "await_a_release", "Nothing shows who holds it"),
        ("chain-by-calls", "lock", "transfer_by_calls", "held by a thread that is now in reload_by_calls"),
        ("wrapped", "deadlock", "transfer|locked", "a deadlock of 2 threads"),
        ("timed-join", "lock", "reload", "held by a thread that is now in join_a_waiter"),
    ];
    let program = format!("{SYSTEM_PYTHON} $FIXTURES/programs/hangs.py");
    assert_hangs(&lab, &program, &representative(7, cases));
    let idle = Diagnosis::of(&lab, &lab.start_asleep(&format!("{program} queues")), 1.3);
    assert_eq!(idle.own_troubles().count(), 0, "{idle:?}");
}

fn only_a_hang_that_cannot_end_is_a_deadlock_in_ruby() {
    require_interpreters("ruby");
    let cases = [
        ("cycle", "deadlock", "block in transfer", "a deadlock of 2 threads"),
        ("by-calls", "lock", "block in transfer", "held by a thread that is now in <main>"),
        ("deadline", "lock", "block in transfer", "Ruby"),
        ("chain", "lock", "block in transfer|transfer", "Ruby"),
    ];
    assert_hangs(&Lab::with_bpf(), "/usr/bin/ruby $FIXTURES/programs/hangs.rb", &representative(3, cases));
}

fn only_a_hang_that_cannot_end_is_a_deadlock_in_java() {
    let lab = Lab::with_bpf();
    let cases = [
        ("cycle", "deadlock", "Hangs.transfer|Hangs.audit", "a deadlock of 2 threads"),
        ("chain", "lock", "Hangs.transfer|Hangs.audit", "held by a thread that is now in Hangs.reload"),
        ("join", "deadlock", "Hangs.audit|Hangs.joinAWaiter", "to end"),
    ];
    assert_hangs(&lab, &format!("{} Hangs", javas(&lab)[0].0), &representative(2, cases));
}

fn a_hang_that_no_rule_can_judge_is_named_as_not_looked_at() {
    require_interpreters("python");
    let lab = Lab::with_bpf();
    let python = |name| format!("{SYSTEM_PYTHON} $FIXTURES/programs/hangs.py {name}");
    let mut cases = vec![
        (python("own-pool"), ("await_own_pool", true)),
        (python("timed-pool"), ("await_own_pool", false)),
        (python("tasks"), ("transfer_in_a_task", true)),
    ];
    let java = javas(&lab).into_iter().find(|(_, version)| *version >= 25);
    cases.extend(java.map(|(java, _)| (format!("{java} Hangs virtual"), ("virtual threads", true))));
    diagnose_at_once(&lab, cases, |(words, is_said), diagnosis| {
        assert_eq!(diagnosis.has_not_looked_at(words), is_said, "{words}: {diagnosis:?}");
        assert!(diagnosis.findings().all(|finding| finding.kind() != "deadlock"), "{diagnosis:?}");
    });
}

fn a_dump_names_the_cycle_in_each_python_ruby_and_java() {
    let lab = Lab::with_bpf();
    let others = ["python3.8/bin/python", "python3.14t/bin/python"];
    let pythons = pythons().chain(others.into_iter().filter_map(installed));
    let pythons = pythons.flat_map(|python| {
        representative(2, ["cycle", "globals", "methods"])
            .into_iter()
            .map(move |name| format!("{python} $FIXTURES/programs/hangs.py {name}"))
    });
    let ruby = installed("ruby4.0/bin/ruby").map(|ruby| format!("{ruby} $FIXTURES/programs/hangs.rb cycle"));
    let javas = javas(&lab).into_iter().flat_map(|(java, version)| {
        let other_layouts =
            (version >= 25).then(|| format!("{java} -XX:+UseZGC -XX:+UseCompactObjectHeaders"));
        [java].into_iter().chain(other_layouts)
    });
    for program in pythons.chain(ruby).chain(javas.map(|java| format!("{java} Hangs cycle"))) {
        let target = lab.start_asleep(&program);
        let dump = lab.dump(&format!("-p {}", target.pid()));
        let [cycle] = dump.list("deadlocks") else { panic!("{program}: {dump:?}") };
        let owner_for = |tid: &Value| {
            dump.list("threads").iter().find(|one| one["tid"] == *tid).map(|one| &one["wait"]["owner"])
        };
        let [one, other] = &cycle.as_array().unwrap()[..] else { panic!("{program}: {dump:?}") };
        assert_eq!([owner_for(one), owner_for(other)], [Some(other), Some(one)], "{program}: {dump:?}");
    }
}

fn a_thread_that_waits_on_a_condition_holds_its_other_locks() {
    let lab = Lab::with_bpf();
    for python in pythons().chain(installed("python3.8/bin/python")) {
        let target = lab.start_asleep(&format!("{python} $FIXTURES/programs/hangs.py conditions"));
        let dump = lab.dump(&format!("-p {}", target.pid()));
        let owner_of = |thread: &Value| thread["wait"]["owner"].clone();
        let threads = dump.list("threads");
        let on_news = threads.iter().find(|one| Dump::stack(one).contains("await_news")).unwrap();
        let first = threads.iter().find(|one| owner_of(one) == on_news["tid"]);
        assert!(
            first.is_some_and(|first| threads.iter().any(|one| owner_of(one) == first["tid"])),
            "{python}: {dump:?}"
        );
    }
}

fn goroutines_are_deadlocked_only_in_a_cycle_of_known_holders() {
    let lab = Lab::with_bpf();
    let cases = [
        ("methods", "deadlock", "main.(*bank).receive", "2 goroutines wait"),
        ("handed-on", "lock", "main.transfer", "mutex"),
        ("readers", "deadlock", "main.readTwice|main.write", "main.readTwice"),
        ("relocked", "lock", "main.(*bank).pause", "mutex"),
        ("pool", "queue", "main.query", "goroutines"),
        ("channel", "queue", "main.upload", "goroutines"),
        ("cycle", "deadlock", "main.transfer", "2 goroutines wait"),
        ("twice", "deadlock", "main.(*bank).receive", "1 goroutine waits"),
        ("neighbour", "lock", "main.(*bank).receive", "mutex"),
        ("timer", "lock", "main.awaitTimer|main.transfer", "no cycle of holders was found"),
        ("long-hold", "lock", "main.read", "mutex"),
        ("chain", "lock", "main.transfer", "mutex"),
    ];
    for (go, count) in [(system_go(), 5)].into_iter().chain(newest_go().map(|go| (go, 2))) {
        build_go(&lab, &go, "-ldflags '-s -w'", "hangs");
        assert_hangs(&lab, "./hangs", &representative(count, cases));
    }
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

#[track_caller]
fn assert_no_finding_while_idle(lab: &Lab, server: &Running) {
    server.wait_until_asleep();
    let idle = Diagnosis::of(lab, server, AT_LENGTH);
    assert_eq!(idle.own_troubles().count(), 0, "{idle:?}");
}

/// The server first gets `warm_up` seconds of CPU time, to compile its hot code and fill its heap.
#[track_caller]
fn assert_only_cpu_under_load(lab: &Lab, server: &Running, load: &str, warm_up: f64) {
    require_installed(load.split(' ').next().unwrap());
    let _load = Running::start(&mut lab.shell(&format!("exec {load} > /dev/null")));
    server.wait_for_family_cpu(warm_up);
    let busy = Diagnosis::of(lab, server, if all_versions() { AT_LENGTH } else { BRIEFLY });
    assert!(busy.own_troubles().all(|finding| finding.kind() == "cpu"), "{load}: {busy:?}");
}

fn wrk(port: u16) -> String {
    format!("wrk -t1 -c8 -d60 http://127.0.0.1:{port}/")
}

fn a_subscriber_that_only_listens_gets_no_finding_in_any_network() {
    require_installed("ip unshare");
    require_interpreters("python");
    let lab = Lab::with_bpf();
    lab.build("troubles");
    let listen =
        "import os, socket; os.system('ip link set lo up'); s = socket.create_server(('127.0.0.1', 7000))";
    let subscribe = "s.set_inheritable(True); os.execl('troubles', 'troubles', 'subscriber', '7000')";
    let programs = [
        format!("./troubles subscriber {}", slow_peer()),
        format!("unshare --net {SYSTEM_PYTHON} -c \"{listen}; {subscribe}\""),
    ];
    at_once(programs, |program| assert_no_finding_while_idle(&lab, &lab.start(&program)));
}

fn nginx_and_redis_get_no_finding_but_cpu_under_load() {
    let lab = Lab::with_bpf();
    let ((nginx, http), (redis, port)) = (start_nginx(&lab, HELLO), start_redis(&lab));
    at_once([&nginx, &redis], |server| assert_no_finding_while_idle(&lab, server));
    let loads = [(&nginx, wrk(http)), (&redis, format!("redis-benchmark -p {port} -q -l -t get,set"))];
    for (server, load) in representative(1, loads) {
        assert_only_cpu_under_load(&lab, server, &load, 0.05);
    }
}

fn postgres_gets_no_finding_but_cpu_under_load() {
    let lab = Lab::with_bpf();
    let (postgres, client) = start_postgres(&lab);
    lab.sh(&format!("pgbench -qi {client} postgres && psql {client} -c checkpoint postgres"));
    assert_no_finding_while_idle(&lab, &postgres.program);
    let load = format!("pgbench -n -S -c 2 -T 60 {client} postgres");
    assert_only_cpu_under_load(&lab, &postgres.program, &load, 0.2);
}

fn node_and_java_get_no_finding_but_cpu_under_load() {
    let lab = Lab::with_bpf();
    let node = Language::Node.usual().map(|node| format!("{} $FIXTURES/programs/troubles.js", node.command));
    let java = format!("{} -Xmx64m Troubles", javas(&lab)[0].0);
    let start = |program| {
        let port = free_port();
        (lab.start(&format!("{program} serve {port}")), port)
    };
    let servers = Vec::from_iter(node.into_iter().chain([java]).map(start));
    // A JVM's compilers are still at work, and queue for their lock if its holder has no CPU.
    let turn = turn_to_be_busy();
    at_once(&servers, |(server, _)| assert_no_finding_while_idle(&lab, server));
    drop(turn);
    for (server, port) in representative(1, &servers) {
        assert_only_cpu_under_load(&lab, server, &wrk(*port), if all_versions() { 3.0 } else { 1.0 });
    }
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
    #[long] #[sleeps] #[slow] only_a_hang_that_cannot_end_is_a_deadlock_in_python,
    #[sleeps] only_a_hang_that_cannot_end_is_a_deadlock_in_ruby,
    #[long] only_a_hang_that_cannot_end_is_a_deadlock_in_java,
    #[sleeps] a_hang_that_no_rule_can_judge_is_named_as_not_looked_at,
    #[long] #[sleeps] #[slow] a_dump_names_the_cycle_in_each_python_ruby_and_java,
    #[sleeps] a_thread_that_waits_on_a_condition_holds_its_other_locks,
    #[long] #[sleeps] #[slow] goroutines_are_deadlocked_only_in_a_cycle_of_known_holders,
    #[sleeps] #[slow] in_openresty,
    #[sleeps] a_subscriber_that_only_listens_gets_no_finding_in_any_network,
    nginx_and_redis_get_no_finding_but_cpu_under_load,
    #[long] #[slow] postgres_gets_no_finding_but_cpu_under_load,
    #[long] #[slow] node_and_java_get_no_finding_but_cpu_under_load,
    #[sleeps] without_root_it_says_what_it_could_not_look_at,
    #[slow] a_cgroups_processes_come_first_and_the_report_links_to_the_evidence,
}
