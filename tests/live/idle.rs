//! `--hide-idle` keeps the waits for locks, and hides the waits for work.

use crate::support::dump::Dump;
use crate::support::programs::{javas, pythons, start_postgres};
use crate::support::{Capture, Finished, Lab, Running, assert_within, require_installed, run};

/// Each of `locks` is in the stack of one thread that waits throughout. All other waiting is idle.
#[track_caller]
fn assert_only_locks_remain(lab: &Lab, capture: Capture, target: &str, locks: &[&str]) -> Finished {
    let all = lab.profile(capture, &format!("--off-cpu -t 1 {target}")).stacks();
    let profile = lab.profile(capture, &format!("--off-cpu --hide-idle -t 1 {target}"));
    let (kept, held) = (profile.stacks(), 1e6 * locks.len() as f64);
    for lock in locks {
        assert_within(kept.weight_where(|stack| stack.contains(lock)), 1e6, 0.05, (capture, lock, &kept));
    }
    let others = kept.weight_where(|stack| !locks.iter().any(|lock| stack.contains(lock)));
    assert!(
        all.total() - held > 3e6 && others < 0.05 * (all.total() - held),
        "{capture:?}: {others} in {kept:?}"
    );
    profile
}

/// The recording may overrun by some milliseconds, which shows in the summary's third digit.
#[track_caller]
fn assert_heaviest_hidden(profile: &Finished, seconds: f64, asker: &str) {
    let hidden =
        profile.stderr.split_once("hidden as idle: ").and_then(|(_, rest)| rest.split_once(" s in "));
    let (amount, rest) = hidden.expect(&profile.stderr);
    assert!(rest.starts_with(asker), "{}", profile.stderr);
    assert_within(amount.parse().expect(&profile.stderr), seconds, 0.05, &profile.stderr);
}

fn in_c() {
    let lab = Lab::new();
    lab.build("locks");
    let target = lab.start("./locks");
    for capture in lab.captures() {
        let locks = ["on_mutex", "on_rwlock", "on_semaphore", "on_condition"];
        let profile = assert_only_locks_remain(&lab, capture, &format!("-p {}", target.pid()), &locks);
        assert_heaviest_hidden(&profile, 2.0, "next_job, ");
    }
}

const PYTHON_LOCKS: [&str; 5] =
    ["on_lock", "on_reentrant_lock", "on_semaphore", "on_future", "get_connection"];

fn in_python() {
    let lab = Lab::with_bpf();
    for python in pythons() {
        let target = lab.start(&format!("{python} $FIXTURES/programs/locks.py held 30"));
        let profile =
            assert_only_locks_remain(&lab, Capture::Bpf, &format!("-p {}", target.pid()), &PYTHON_LOCKS);
        assert_heaviest_hidden(&profile, 4.0, "_worker (thread.py:");
    }
}

fn waits_that_end_with_their_process_keep_their_names() {
    require_installed("python3");
    let lab = Lab::with_bpf();
    let stacks = lab
        .sh("$PROFILE -f --off-cpu --hide-idle -- /usr/bin/python3 $FIXTURES/programs/locks.py held 2")
        .stacks();
    for lock in PYTHON_LOCKS {
        assert_within(stacks.weight_where(|stack| stack.contains(lock)), 2e6, 0.05, (lock, &stacks));
    }
}

fn the_gil_is_a_lock_even_where_it_has_no_name() {
    require_installed("python3");
    let lab = Lab::new();
    let target = lab.start("/usr/bin/python3 $FIXTURES/programs/locks.py gil 30");
    for capture in lab.captures() {
        let stacks =
            lab.profile(capture, &format!("--off-cpu --hide-idle -t 1 -p {}", target.pid())).stacks();
        // Three threads lack it at any time, though one may be preempted while it hands the lock over.
        let for_the_gil = stacks.total() - stacks.weight("PyThread_acquire_lock_timed");
        assert_within(for_the_gil, 3e6, 0.05, (capture, &stacks));
        let in_its_calls =
            stacks.weight_where(|stack| stack.contains("pthread_cond_") || stack.contains("pthread_mutex_"));
        assert_within(in_its_calls, 3e6, 0.05, (capture, &stacks));
        assert!(stacks.weight("pthread_cond_timedwait") > for_the_gil / 2.0, "{capture:?}: {stacks:?}");
    }
}

fn in_java() {
    let lab = Lab::new();
    for (java, _) in javas(&lab, "Locks") {
        let target = lab.start(&format!("{java} Locks"));
        for capture in lab.captures() {
            let locks = [
                "Locks.onLock",
                "Locks.onReadLock",
                "Locks.onMonitor",
                "Locks.onSemaphore",
                "Locks.onFuture",
            ];
            assert_only_locks_remain(&lab, capture, &format!("-p {}", target.pid()), &locks)
                .assert_says("in java.util.concurrent.ThreadPoolExecutor.getTask");
        }
    }
}

fn in_postgresql() {
    require_installed("/usr/lib/postgresql");
    let lab = Lab::new();
    let (server, client) = start_postgres(&lab);
    let psql = |statements: &str| format!("(echo \"{statements}\"; cat) | psql -qAt {client} postgres");
    lab.sh(&psql("create table rows as select 1 as value;"));
    let open = |statements| Running::until_ready(&mut lab.shell(&psql(statements)));
    let _holder = open("begin; update rows set value = 2; select 'ready';");
    let _others = [open("select 'ready';"), open("select 'ready'; update rows set value = 3;")];
    std::thread::sleep(std::time::Duration::from_millis(200));
    let target = format!("-p {} --children --pids", server.program.pid());
    for capture in lab.captures() {
        let stacks = assert_only_locks_remain(&lab, capture, &target, &["XactLockTableWait"]).stacks();
        assert_within(stacks.weight_where(|stack| stack.contains(" UPDATE waiting;")), 1e6, 0.05, &stacks);
    }
}

/// Five threads queue in `handler` for a connection that a sixth has, and all other waiting is idle.
#[track_caller]
fn assert_the_queue_shows(lab: &Lab, program: &str, handler: &str) {
    let target = lab.start(program);
    let pid = target.pid();
    let kept = lab.profile(Capture::Bpf, &format!("--off-cpu --hide-idle -t 0.5 -p {pid}")).stacks();
    let in_requests = kept.weight_where(|stack| stack.contains(handler));
    assert_within(in_requests, 6.0 * 0.5e6, 0.08, (program, &kept));
    assert!(kept.total() - in_requests < 0.2e6, "{program}: {kept:?}");

    let dump = lab.dump(&format!("-p {pid}"));
    let (busy, others): (Vec<_>, Vec<_>) =
        dump.list("threads").iter().partition(|thread| Dump::stack(thread).contains(handler));
    assert!(busy.len() >= 4 && busy.iter().all(|thread| thread["idle"] == false), "{program}: {dump:?}");
    assert!(others.iter().filter(|thread| thread["idle"] == true).count() >= 3, "{program}: {dump:?}");

    let said = lab.sh(&format!("$PROFILE diagnose -t 0.7 -p {pid}")).stdout;
    let first = said.lines().next().unwrap();
    assert!(first.starts_with("1. [queue] ") && said.contains(handler), "{program}: {said}");
}

fn a_queue_for_a_connection_is_never_idle() {
    require_installed("python3 ruby /usr/lib/python3/dist-packages/sqlalchemy");
    let lab = Lab::with_bpf();
    lab.build("pool");
    assert_the_queue_shows(&lab, "./pool", "handle_request");
    for kind in ["sqlalchemy", "semaphore", "queue"] {
        assert_the_queue_shows(
            &lab,
            &format!("/usr/bin/python3 $FIXTURES/programs/pooled.py {kind}"),
            "handle_request",
        );
    }
    assert_the_queue_shows(&lab, "ruby $FIXTURES/programs/pool.rb", "handle_request");
    assert_the_queue_shows(&lab, &format!("{} Pool", javas(&lab, "Pool")[0].0), "handleRequest");
}

fn goroutines_waits_are_said_to_be_out_of_sight() {
    require_installed("go");
    let lab = Lab::new();
    lab.sh("GOCACHE=$PWD/go-cache go build $FIXTURES/programs/queued.go");
    let profile = run(&mut lab.profiler(lab.captures()[0], "--off-cpu --hide-idle -- ./queued"));
    profile.assert_says("goroutines' waits are not threads' waits");
    profile.assert_says("/debug/pprof/goroutine");
    assert!(profile.stacks().total() < 200e3, "{:?}", profile.stacks());
}

crate::tests! {
    in_c,
    in_python,
    waits_that_end_with_their_process_keep_their_names,
    the_gil_is_a_lock_even_where_it_has_no_name,
    in_java,
    in_postgresql,
    a_queue_for_a_connection_is_never_idle,
    goroutines_waits_are_said_to_be_out_of_sight,
}
