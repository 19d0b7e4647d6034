//! `--locks` and `--kernel-locks`, against the waits that programs measure or are known to have.

use crate::harness::figures::assert_time;
use crate::support::dump::Dump;
use crate::support::precedence::take_precedence;
use crate::support::programs::{Workload, javas, pythons, start_postgres};
use crate::support::runtimes::Language;
use crate::support::{
    Capture, Finished, Lab, Running, bounds, debug_package, has, require, require_installed, run, wait_until,
};

/// So many threads wait throughout for each of `locks`, and nothing else is to be drawn.
#[track_caller]
fn assert_locks(lab: &Lab, capture: Capture, target: &str, locks: &[(&str, f64)]) {
    let profile = lab.profile(capture, &format!("--locks -t 0.4 {target}"));
    let (stacks, recorded) = (profile.stacks(), profile.recorded_micros());
    for (lock, threads) in locks {
        let waited = stacks.weight_where(|stack| stack.contains(lock));
        assert_time(waited, recorded * threads, (capture, target, lock, &stacks));
    }
    let threads: f64 = locks.iter().map(|(_, threads)| threads).sum();
    assert_time(stacks.total(), recorded * threads, (capture, target, &stacks));
}

/// Of `threads` busy ones, all but one lack the lock. But one that hands it over may wait for a CPU before it waits for
/// the lock, and its heir may wait for a CPU while nobody has it.
#[track_caller]
fn assert_all_but_one_lack(profile: &Finished, lock: &str, threads: f64) {
    let lacking = profile.stacks().weight(lock) / profile.recorded_micros();
    assert!((threads - 2.0..threads).contains(&lacking), "{lacking} threads in {:?}", profile.stacks());
}

/// Starts a server in which one session has updated a row, a second waits for it, and a third runs `other`.
pub fn blocked_postgres(lab: &Lab, other: &str) -> (Workload, [Running; 3]) {
    require_installed("/usr/lib/postgresql");
    let (server, client) = start_postgres(lab);
    let psql = |statements: &str| format!("(echo \"{statements}\"; cat) | psql -qAt {client} postgres");
    lab.sh(&psql("create table rows as select 1 as value;"));
    let other = format!("select 'ready'; {other}");
    let sessions = [
        "begin; update rows set value = 2; select 'ready';",
        &other,
        "select 'ready'; update rows set value = 3;",
    ]
    .map(|statements| Running::until_ready(&mut lab.shell(&psql(statements))));
    let waiters = psql("select count(*) from pg_locks where not granted;");
    wait_until("a session waits for the row", || lab.sh(&waiters).stdout == "1\n");
    (server, sessions)
}

fn six_threads_on_one_mutex_are_within_five_percent_of_their_own_measure() {
    let lab = Lab::new();
    lab.build("contended");
    for capture in lab.captures() {
        let target = lab.start("./contended mutex 0.7");
        let (profile, said) =
            Lab::profile_to_end(&mut lab.profiler(capture, &format!("--locks -p {}", target.pid())), target);
        let stacks = profile.stacks();
        assert_time(stacks.total(), said.measured("waited"), (capture, &stacks));
        stacks.assert_all_in("[mutex accounts]");
        stacks.assert_all_in("worker;transfer");
    }
}

fn a_descriptor_that_is_used_again_does_not_name_the_lock() {
    require_installed("perl flock");
    let lab = Lab::new();
    // The look may come before the descriptor is closed, while it is, or after it has been opened again.
    let honest = ["/cart]", "[file lock on descriptor 3]", "[file lock on descriptor 3, later /"];
    for (after, names) in [("", &honest[..1]), ("close F; open F, q(>other);", &honest)] {
        let waiter = format!("perl -e 'open F, q(>cart); mkdir q(asking); flock F, 2; {after} sleep 1'");
        let stacks = lab
            .sh(&format!(
                "rm -rf asking; flock cart sh -c 'until test -e asking; do sleep 0.02; done; sleep 0.5' &
                 until ! flock -n cart true; do :; done; $PROFILE --locks -f -- {waiter}"
            ))
            .stacks();
        let named = stacks.weight_where(|stack| names.iter().any(|name| stack.contains(name)));
        assert_eq!(named, stacks.total(), "{stacks:?}");
    }
}

fn the_table_has_each_lock_with_its_waiter_and_its_holder() {
    let lab = Lab::with_bpf();
    lab.build("contended");
    let said =
        lab.sh("$PROFILE --locks --wakers -o table.txt -o graph.html -- ./contended kinds 1 < /dev/null");
    let (table, address) = (lab.sh("cat table.txt").stdout, said.measured("on_heap") as u64);
    for row in [
        format!(r"mutex {address:#x} +enqueue +enqueue"),
        r"read-write lock routes +reload +reload".into(),
        r"file lock /\S+/journal +append +append".into(),
    ] {
        let pattern =
            regex::Regex::new(&format!(r"(?m)^ +[\d,]{{2,}} +[\d.]+ m?s +[\d.]+ ms  {row}$")).unwrap();
        assert_eq!(pattern.find_iter(&table).count(), 1, "{row} in {table}");
    }
    assert!(!table.contains("never") && !table.contains("routes+"), "{table}");
}

fn idle_threads_are_no_contention() {
    let lab = Lab::new();
    lab.build("contended");
    let target = lab.start("./contended mutex");
    let profile = |flags| run(&mut lab.shell(&format!("$PROFILE {flags} -f -t 0.3 -p {}", target.pid())));
    profile("--locks").assert_fails(1, &["no thread was seen to sleep on a lock", "--off-cpu"]);
    profile("--locks -k").assert_fails(2, &["--kernel-locks"]);
}

fn in_c_and_rust() {
    let lab = Lab::new();
    lab.build("locks");
    lab.build_once("rustc --edition 2021 -O -g $FIXTURES/contended.rs && strip -o stripped contended");
    let targets = ["./locks", "./contended", "./stripped"].map(|program| lab.start(program));
    targets.iter().for_each(Running::wait_until_asleep);
    let [in_c, in_rust, stripped] = targets.each_ref().map(|target| format!("-p {}", target.pid()));
    for capture in lab.captures() {
        assert_locks(&lab, capture, &in_c, &[("[mutex mutex]", 1.0), ("[read-write lock rwlock]", 1.0)]);
        assert_locks(
            &lab,
            capture,
            &in_rust,
            &[("[mutex contended::LEDGER]", 1.0), ("[read-write lock contended::ROUTES]", 2.0)],
        );
    }
    run(&mut lab.shell(&format!("$PROFILE --locks -f -t 0.3 {stripped}")))
        .assert_fails(1, &["no names to tell a lock by"]);
}

fn nothing_but_names_depends_on_the_c_librarys_debug_package() {
    let lab = Lab::with_bpf();
    lab.build("primitives");
    let target = lab.start("./primitives");
    target.wait_until_asleep();
    let source = format!("-p {}", target.pid());
    let locks = [
        ("[mutex plain]", 3.0),
        ("[mutex inheriting]", 1.0),
        ("[mutex robust]", 1.0),
        ("[read-write lock routes]", 1.0),
        (";on_stream;", 1.0),
        ("[mutex retaken]", 1.0),
        ("[mutex robust_retaken]", 1.0),
    ];
    for capture in lab.usual_captures() {
        assert_locks(&lab, capture, &source, &locks);
    }
    let [without, with] = ["", debug_package::shown()].map(|prefix| {
        let said = lab.sh(&format!("{prefix} $PROFILE dump --json {source}"));
        Dump::parse(&said.stdout, &said.stderr)
    });
    assert!(
        without.with("threads", "start_thread").is_empty()
            && !with.with("threads", "start_thread").is_empty()
    );
    let verdicts = |dump: &Dump| {
        let threads = dump.list("threads").iter();
        Vec::from_iter(threads.map(|one| format!("{} {} {}", one["tid"], one["idle"], one["wait"])))
    };
    assert_eq!(verdicts(&without), verdicts(&with), "{without:?}");
    for (function, is_idle) in [("supervise", true), ("retaking_worker", false), ("robust_worker", false)] {
        assert_eq!(without.thread_in(function)["idle"], is_idle, "{without:?}");
    }
}

fn in_python() {
    let lab = Lab::with_bpf();
    for python in pythons() {
        let held = lab.start(&format!("{python} $FIXTURES/programs/locks.py held 600"));
        held.wait_until_asleep();
        let locks = [("[Python lock in on_lock (", 1.0), ("[Python lock in on_reentrant_lock (", 1.0)];
        assert_locks(&lab, Capture::Bpf, &format!("-p {}", held.pid()), &locks);
        if !python.contains("t/bin/") {
            let busy = lab.start(&format!("{python} $FIXTURES/programs/locks.py gil 30"));
            let profile = Lab::profile_for_cpu(&mut lab.profiler(Capture::Bpf, "--locks"), &busy, 0.3);
            assert_all_but_one_lack(&profile, "[GIL]", 4.0);
            profile.stacks().assert_all_in("[GIL]");
        }
    }
}

fn in_ruby() {
    let lab = Lab::with_bpf();
    for ruby in Language::Ruby.versions() {
        let target = lab.start(&format!("{} $FIXTURES/programs/locks.rb", ruby.command));
        // The main thread needs two more turns with the GVL before it sleeps.
        target.wait_for_cpu(0.3);
        let profile = Lab::profile_for_cpu(&mut lab.profiler(Capture::Bpf, "--locks"), &target, 0.4);
        let stacks = profile.stacks();
        assert_all_but_one_lack(&profile, "[GVL]", 3.0);
        let on_mutex = stacks.weight_where(|stack| stack.contains("[Ruby mutex in on_mutex ("));
        assert_time(on_mutex, profile.recorded_micros(), &stacks);
        assert_time(on_mutex + stacks.weight("[GVL]"), stacks.total(), &stacks);
    }
}

fn in_java() {
    let lab = Lab::with_bpf();
    take_precedence();
    for (java, _) in javas(&lab) {
        let target = lab.start(&format!("{java} Locks"));
        let locks = [
            ("[ReentrantLock in Locks.onLock", 1.0),
            ("[ReentrantReadWriteLock in Locks.onReadLock", 1.0),
            ("[Java monitor in Locks.onMonitor", 1.0),
        ];
        assert_locks(&lab, Capture::Bpf, &format!("-p {}", target.pid()), &locks);
    }
}

fn in_postgresql() {
    let lab = Lab::with_bpf();
    let (server, _sessions) = blocked_postgres(&lab, "select pg_sleep(600);");
    let target = format!("-p {} --children", server.program.pid());
    assert_locks(&lab, Capture::Bpf, &target, &[("[PostgreSQL lock in XactLockTableWait]", 1.0)]);
}

fn a_kernels_mutex_is_within_five_percent_of_the_calls_that_waited_for_it() {
    let lab = Lab::with_bpf();
    require(has(
        lab.sh("$PROFILE list 'lock:*' || true").stdout.contains("contention_begin"),
        "the kernel's tracepoints for locks",
    ));
    lab.build("contended");
    let said =
        lab.sh("$PROFILE --kernel-locks -o graph.folded -o table.txt -- ./contended kernel 1 < /dev/null");
    let (stacks, table) = (lab.sh("cat graph.folded").stacks(), lab.sh("cat table.txt").stdout);
    let waited =
        stacks.weight_where(|stack| stack.contains(";rewind_file;") && stack.contains(";[mutex 0xffff"));
    bounds::measured(waited, said.measured("waited"))
        .allowing(0.05, "the rest of each call")
        .assert(0.1, &stacks);
    assert!(table.lines().any(|row| row.contains("mutex 0xffff") && row.contains("fdget_pos")), "{table}");
}

crate::tests! {
    #[sleeps] six_threads_on_one_mutex_are_within_five_percent_of_their_own_measure,
    #[sleeps] the_table_has_each_lock_with_its_waiter_and_its_holder,
    #[sleeps] a_descriptor_that_is_used_again_does_not_name_the_lock,
    #[sleeps] idle_threads_are_no_contention,
    #[sleeps] in_c_and_rust,
    #[sleeps] nothing_but_names_depends_on_the_c_librarys_debug_package,
    in_python,
    in_ruby,
    in_java,
    in_postgresql,
    a_kernels_mutex_is_within_five_percent_of_the_calls_that_waited_for_it,
}
