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

use crate::support::dump::Dump;
use crate::support::programs::{
    HELLO, Site, free_port, javas, pythons, start_nginx, start_postgres, start_redis,
};
use crate::support::{Browser, Cgroup, Lab, Running, has, installed, require, require_installed, succeed};

const WATCH: &str = "-t 2";

fn diagnose(lab: &Lab, target: &str) -> Value {
    serde_json::from_str(&lab.sh(&format!("$PROFILE diagnose --json {WATCH} {target}")).stdout).unwrap()
}

fn kinds(diagnosis: &Value) -> Vec<&str> {
    diagnosis["findings"].as_array().unwrap().iter().map(|one| one["kind"].as_str().unwrap()).collect()
}

/// Each kind of command is run once, and for less time than it says.
fn run_suggestion(lab: &Lab, next: &str) {
    static TRIED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if TRIED.lock().unwrap().insert(next.split(" -p ").next().unwrap().into()) {
        lab.sh(&next.replacen("profile", "$PROFILE", 1).replace("-t 5", "-t 1"));
    }
}

/// `words` are in the first finding's sentence.
#[track_caller]
fn assert_first(lab: &Lab, target: &str, kind: &str, function: &str, words: &str) {
    let diagnosis = diagnose(lab, target);
    let (first, summary) =
        (&diagnosis["findings"][0], diagnosis["findings"][0]["summary"].as_str().unwrap_or_default());
    let stack = first["stack"].to_string();
    assert!(
        first["kind"] == kind && stack.contains(function) && summary.contains(words),
        "{kind} in {function}: {diagnosis:#}"
    );
    run_suggestion(lab, first["next"].as_str().unwrap());
}

/// Each trouble has its name for the program, its kind, its function, and words of its sentence.
#[track_caller]
fn assert_each_is_first(lab: &Lab, program: &str, troubles: &[(&str, &str, &str, &str)]) {
    let port = slow_peer();
    for (name, kind, function, words) in troubles {
        let target = lab.start(&format!("{program} {name} {port}"));
        assert_first(
            lab,
            &format!("-p {}", target.pid()),
            kind,
            function,
            &words.replace("PORT", &port.to_string()),
        );
    }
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

fn in_c() {
    let lab = Lab::with_bpf();
    lab.build("troubles");
    let troubles = [
        ("cpu", "cpu", "hash_passwords", "of a CPU"),
        ("lock", "lock", "update_account", "mutex accounts, held by update_account"),
        ("deadlock", "deadlock", "transfer_", "mutex journal, held by thread"),
        ("network", "network", "query_backend", "on 127.0.0.1:PORT"),
        ("hung-peer", "network", "ask_in_vain", "on 127.0.0.1:PORT"),
        ("stall", "stall", "rebuild_index", "slow turns"),
        ("gc", "gc", "copy_strings", "allocating"),
        ("syscalls", "syscalls", "look_for_config", "stat"),
        ("churn", "churn", "run_hook", "processes start"),
        ("memory-growth", "memory-growth", "remember_session", "grew steadily"),
    ];
    assert_each_is_first(&lab, "./troubles", &troubles);
    if has(lab.sh("stat -f -c %T .").stdout.trim() != "tmpfs", "a temporary directory on a disk") {
        let on_disk =
            [("disk", "disk", "save_record", "/records"), ("paging", "paging", "scan_table", "major faults")];
        assert_each_is_first(&lab, "./troubles", &on_disk);
    }
}

fn a_program_that_others_crowd_out_is_starved() {
    let lab = Lab::with_bpf();
    lab.build("troubles");
    let all = [(); 3].map(|()| lab.start("taskset -c 0 ./troubles cpu"));
    assert_first(
        &lab,
        &format!("-p {}", all[0].pid()),
        "starved",
        "hash_passwords",
        "the 1 CPU that it may use",
    );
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
    let target = lab.start("./troubles cpu");
    fs::write(quota.as_ref().unwrap(), "20000").unwrap();
    fs::write(quota.unwrap().with_file_name("cgroup.procs"), target.pid().to_string()).unwrap();
    assert_first(&lab, &format!("-p {}", target.pid()), "throttled", "hash_passwords", "profile-quota");
}

fn in_python() {
    require_installed("python3");
    let troubles = [
        ("gil", "lock", "hash_passwords", "the GIL"),
        ("lock", "lock", "update_account", "Python lock"),
        ("memory-growth", "memory-growth", "remember_session", "grew steadily"),
        ("syscalls", "syscalls", "write_log", "reads and writes a second"),
        ("network", "network", "query_backend", "blocks its event loop on 127.0.0.1:PORT"),
    ];
    assert_each_is_first(&Lab::with_bpf(), "/usr/bin/python3 $FIXTURES/programs/troubles.py", &troubles);
}

fn in_java() {
    let lab = Lab::with_bpf();
    let troubles = [
        ("lock", "lock", "updateAccount", "Java monitor"),
        ("deadlock", "deadlock", "transfer", "a deadlock of 2 threads"),
        ("gc", "gc", "buildReports", "garbage collector"),
        ("network", "network", "queryBackend", "127.0.0.1:PORT"),
    ];
    for (java, _) in javas(&lab, "Troubles").iter().take(1) {
        assert_each_is_first(&lab, &format!("{java} -Xmx128m Troubles"), &troubles);
        // Only with these flags does the JVM say which inlined method is running.
        let exact = format!("{java} -XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints Troubles");
        assert_each_is_first(&lab, &exact, &[("cpu", "cpu", "hashPasswords", "of a CPU")]);
        let stock = lab.start(&format!("{java} Troubles cpu"));
        let diagnosis = diagnose(&lab, &format!("-p {}", stock.pid()));
        let says_why = diagnosis["not_looked_at"].to_string().contains("DebugNonSafepoints");
        assert!(
            kinds(&diagnosis) == ["cpu"] && (says_why || diagnosis.to_string().contains("hashPasswords")),
            "{diagnosis:#}"
        );
    }
}

fn in_node() {
    let Some(node) = installed("node24/bin/node") else { return };
    let troubles = [
        ("stall", "stall", "rebuildIndex", "slow turns"),
        ("gc", "gc", "buildReports", "garbage collector"),
        ("backlog", "stall", "waitForSlot", "waited"),
        ("child", "stall", "askHelper", "waited"),
        ("churn", "churn", "runHook", "processes start"),
    ];
    assert_each_is_first(&Lab::with_bpf(), &format!("{node} $FIXTURES/programs/troubles.js"), &troubles);
}

fn in_go() {
    require_installed("go");
    let lab = Lab::with_bpf();
    lab.sh("go build -o troubles $FIXTURES/programs/troubles.go");
    let troubles = [
        ("cpu", "cpu", "main.hashPasswords", "of a CPU"),
        ("lock", "lock", "main.updateAccount", "goroutines waited for a mutex"),
        ("gc", "gc", "main.buildReports", "of its CPU time"),
    ];
    assert_each_is_first(&lab, "./troubles", &troubles);
}

/// The targets only sleep, so all can be watched at once.
fn diagnose_at_once(lab: &Lab, targets: &[Running]) -> Vec<Value> {
    let watch = |target: &Running| {
        Running::start(&mut lab.shell(&format!("$PROFILE diagnose --json -t 1.3 -p {}", target.pid())))
    };
    let watchers = Vec::from_iter(targets.iter().map(watch));
    watchers.into_iter().map(|watcher| serde_json::from_str(&watcher.finish().stdout).unwrap()).collect()
}

/// Each case has its name for the program, and the kind and some words of its only finding.
#[track_caller]
fn assert_hangs(lab: &Lab, program: &str, cases: &[(&str, Option<(&str, &str)>)]) {
    let targets = Vec::from_iter(cases.iter().map(|(name, _)| lab.start(&format!("{program} {name}"))));
    for (diagnosis, (name, expected)) in diagnose_at_once(lab, &targets).into_iter().zip(cases) {
        let (kind, words) = expected.unzip();
        let summary = diagnosis["findings"][0]["summary"].as_str().unwrap_or_default();
        assert!(
            kinds(&diagnosis) == kind.as_slice() && summary.contains(words.unwrap_or_default()),
            "{program} {name}: {diagnosis:#}"
        );
    }
}

fn only_a_hang_that_cannot_end_is_a_deadlock() {
    require_installed("python3 ruby");
    let lab = Lab::with_bpf();
    let python = [
        ("cycle", Some(("deadlock", "a deadlock of 2 threads"))),
        ("twice", Some(("deadlock", "a deadlock of 1 thread"))),
        ("calls", Some(("deadlock", "a deadlock of 2 threads"))),
        ("own-method", Some(("deadlock", "a deadlock of 1 thread"))),
        ("all-wait", Some(("deadlock", "no thread is left"))),
        ("handed-on", Some(("lock", "Nothing shows who holds it"))),
        ("timer", Some(("lock", "Nothing shows who holds it"))),
        ("task", Some(("lock", "Nothing shows who holds it"))),
        ("alarm", Some(("lock", "await_a_release"))),
        ("retry", Some(("lock", "transfer_or_retry"))),
        ("chain", Some(("lock", "held by a thread that is now in reload"))),
        ("chain-by-calls", Some(("lock", "held by a thread that is now in reload_by_calls"))),
        ("join", Some(("deadlock", "to end"))),
        ("wrapped", Some(("deadlock", "a deadlock of 2 threads"))),
        ("timed-join", Some(("lock", "held by a thread that is now in join_a_waiter"))),
        ("queues", None),
    ];
    assert_hangs(&lab, "/usr/bin/python3 $FIXTURES/programs/hangs.py", &python);
    let ruby = [
        ("cycle", Some(("deadlock", "a deadlock of 2 threads"))),
        ("chain", Some(("lock", "transfer"))),
        ("by-calls", Some(("lock", "held by a thread that is now in <main>"))),
        ("deadline", Some(("lock", "transfer"))),
    ];
    assert_hangs(&lab, "ruby $FIXTURES/programs/hangs.rb", &ruby);
    let java = [
        ("cycle", Some(("deadlock", "a deadlock of 2 threads"))),
        ("chain", Some(("lock", "held by a thread that is now in Hangs.reload"))),
        ("join", Some(("deadlock", "to end"))),
    ];
    assert_hangs(&lab, &format!("{} Hangs", javas(&lab, "Hangs")[0].0), &java);
}

fn a_hang_that_no_rule_can_judge_is_named_as_not_looked_at() {
    require_installed("/usr/bin/python3");
    let lab = Lab::with_bpf();
    let python = |name| format!("/usr/bin/python3 $FIXTURES/programs/hangs.py {name}");
    let mut cases = vec![
        (python("own-pool"), "await_own_pool", true),
        (python("timed-pool"), "await_own_pool", false),
        (python("tasks"), "transfer_in_a_task", true),
    ];
    let java = javas(&lab, "Hangs").into_iter().find(|(_, version)| *version >= 25);
    cases.extend(java.map(|(java, _)| (format!("{java} Hangs virtual"), "virtual threads", true)));
    let targets = Vec::from_iter(cases.iter().map(|(program, ..)| lab.start(program)));
    for (diagnosis, (program, words, is_said)) in diagnose_at_once(&lab, &targets).iter().zip(cases) {
        assert!(
            diagnosis["not_looked_at"].to_string().contains(words) == is_said
                && !kinds(diagnosis).contains(&"deadlock"),
            "{program}: {diagnosis:#}"
        );
    }
}

fn a_dump_names_the_cycle_in_each_python_ruby_and_java() {
    let lab = Lab::with_bpf();
    let others = ["python3.8/bin/python", "python3.14t/bin/python"];
    let pythons = pythons().chain(others.into_iter().filter_map(installed));
    let pythons = pythons.flat_map(|python| {
        ["cycle", "methods", "globals"].map(|name| format!("{python} $FIXTURES/programs/hangs.py {name}"))
    });
    let ruby = installed("ruby4.0/bin/ruby").map(|ruby| format!("{ruby} $FIXTURES/programs/hangs.rb cycle"));
    let javas = javas(&lab, "Hangs").into_iter().flat_map(|(java, version)| {
        let other_layouts =
            (version >= 25).then(|| format!("{java} -XX:+UseZGC -XX:+UseCompactObjectHeaders"));
        [java].into_iter().chain(other_layouts)
    });
    for program in pythons.chain(ruby).chain(javas.map(|java| format!("{java} Hangs cycle"))) {
        let target = lab.start(&program);
        let dump = lab.dump(&format!("-p {}", target.pid()));
        assert_eq!(dump.json["deadlocks"][0].as_array().map(Vec::len), Some(2), "{program}: {dump:?}");
    }
}

fn a_thread_that_waits_on_a_condition_holds_its_other_locks() {
    let lab = Lab::with_bpf();
    for python in pythons().chain(installed("python3.8/bin/python")) {
        let target = lab.start(&format!("{python} $FIXTURES/programs/hangs.py conditions"));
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
    require_installed("go");
    let lab = Lab::with_bpf();
    let cases = [
        ("cycle", Some(("deadlock", "2 goroutines wait"))),
        ("readers", Some(("deadlock", "main.readTwice"))),
        ("methods", Some(("deadlock", "2 goroutines wait"))),
        ("twice", Some(("deadlock", "1 goroutine waits"))),
        ("handed-on", Some(("lock", "main.transfer"))),
        ("neighbour", Some(("lock", "receive"))),
        ("relocked", Some(("lock", "pause"))),
        ("timer", Some(("lock", "no cycle of holders was found"))),
        ("long-hold", Some(("lock", "main.read"))),
        ("chain", Some(("lock", "main.transfer"))),
        ("pool", Some(("queue", "main.query"))),
        ("channel", Some(("queue", "main.upload"))),
    ];
    let cache = concat!(env!("CARGO_TARGET_TMPDIR"), "/go-cache");
    for go in ["go".into()].into_iter().chain(installed("go1.26/bin/go")) {
        lab.sh(&format!("GOCACHE={cache} {go} build -ldflags '-s -w' -o hangs $FIXTURES/programs/hangs.go"));
        assert_hangs(&lab, "./hangs", &cases);
    }
}

fn in_openresty() {
    require_installed("nginx /usr/lib/nginx/modules/ngx_http_lua_module.so");
    let lab = Lab::with_bpf();
    lab.sh("cp $FIXTURES/programs/troubles.lua .");
    let top = &["ndk_http", "ngx_http_lua"]
        .map(|name| format!("load_module /usr/lib/nginx/modules/{name}_module.so;"))
        .concat();
    for (kind, function) in [("stall", "rebuild_index"), ("memory-growth", "remember_session")] {
        let script = lab.path("troubles.lua");
        let http = &format!(
            "init_worker_by_lua_block {{ dofile('{}').start(ngx.timer.every, '{kind}') }}",
            script.display()
        );
        let (nginx, _) = start_nginx(&lab, Site { top, http, ..HELLO });
        assert_first(&lab, &format!("-p {} --children", nginx.pid()), kind, function, "nginx");
    }
}

fn idle_servers_get_no_finding_and_busy_ones_only_cpu() {
    require_installed("nginx redis-server /usr/lib/postgresql wrk ip /usr/bin/python3");
    let lab = Lab::with_bpf();
    let check = |server: &Running, load: Option<String>| {
        let target = format!("-p {} --children", server.pid());
        let idle = diagnose(&lab, &target);
        assert!(kinds(&idle).is_empty(), "{idle:#}");
        let Some(load) = load else { return };
        let _load = Running::start(&mut lab.shell(&format!("exec {load} > /dev/null")));
        // A runtime compiles its hot code, and first fills its heap.
        sleep(Duration::from_secs(if load.starts_with("wrk") { 3 } else { 1 }));
        let busy = diagnose(&lab, &target);
        assert!(kinds(&busy).iter().all(|&kind| kind == "cpu"), "{load}: {busy:#}");
    };
    lab.build("troubles");
    check(&lab.start(&format!("./troubles subscriber {}", slow_peer())), None);
    let listen =
        "import os, socket; os.system('ip link set lo up'); s = socket.create_server(('127.0.0.1', 7000))";
    let subscribe = "s.set_inheritable(True); os.execl('troubles', 'troubles', 'subscriber', '7000')";
    check(&lab.start(&format!("unshare --net /usr/bin/python3 -c \"{listen}; {subscribe}\"")), None);
    let wrk = |port| Some(format!("wrk -t1 -c8 -d30 http://127.0.0.1:{port}/"));
    let (nginx, port) = start_nginx(&lab, HELLO);
    check(&nginx, wrk(port));
    let (redis, port) = start_redis(&lab);
    check(&redis, Some(format!("redis-benchmark -p {port} -q -l -t get,set")));
    let (postgres, client) = start_postgres(&lab);
    lab.sh(&format!("pgbench -qi {client} postgres && psql {client} -c checkpoint postgres"));
    check(&postgres.program, Some(format!("pgbench -n -S -c 2 -T 30 {client} postgres")));
    let java =
        javas(&lab, "Troubles").into_iter().take(1).map(|(java, _)| format!("{java} -Xmx64m Troubles"));
    let node = installed("node24/bin/node").map(|node| format!("{node} $FIXTURES/programs/troubles.js"));
    for program in java.chain(node) {
        let port = free_port();
        check(&lab.start(&format!("{program} serve {port}")), wrk(port));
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
    let lab = Lab::with_bpf();
    lab.build("troubles");
    let Some(cgroup) = Cgroup::new() else { return };
    let targets = ["stall", "calm"].map(|name| lab.start(&format!("./troubles {name}")));
    targets
        .iter()
        .for_each(|target| fs::write(cgroup.0.join("cgroup.procs"), target.pid().to_string()).unwrap());
    let said =
        lab.sh(&format!("$PROFILE diagnose {WATCH} --cgroup {} -o report.html", cgroup.0.display())).stdout;
    assert!(said.starts_with("The processes that matter:\n") && said.contains("\n1. [stall] "), "{said}");
    lab.sh("$PROFILE render report.html -o again.html");
    let mut browser = Browser::open(&lab, "again.html");
    assert!(browser.text(".findings").contains("slow turns"));
    browser.evaluate("document.querySelector('.findings a').click()");
    browser.wait_for("location.hash.includes('range=') && [...document.querySelectorAll('input')].some((one) => one.value === 'spin')");
}

crate::tests! {
    in_c,
    a_program_that_others_crowd_out_is_starved,
    a_program_past_its_quota_is_throttled,
    in_python,
    in_java,
    in_node,
    in_go,
    only_a_hang_that_cannot_end_is_a_deadlock,
    a_hang_that_no_rule_can_judge_is_named_as_not_looked_at,
    a_dump_names_the_cycle_in_each_python_ruby_and_java,
    a_thread_that_waits_on_a_condition_holds_its_other_locks,
    goroutines_are_deadlocked_only_in_a_cycle_of_known_holders,
    in_openresty,
    idle_servers_get_no_finding_and_busy_ones_only_cpu,
    without_root_it_says_what_it_could_not_look_at,
    a_cgroups_processes_come_first_and_the_report_links_to_the_evidence,
}
