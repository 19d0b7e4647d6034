//! `--locks` and `--kernel-locks`, against the waits that programs measure or are known to have.

use crate::support::dump::Dump;
use crate::support::programs::{javas, pythons, start_postgres};
use crate::support::runtimes::Language;
use crate::support::{Capture, Lab, Running, assert_within, debug_package, require, require_installed, run};

/// So many threads wait throughout for each of `locks`, and nothing else is to be drawn.
#[track_caller]
fn assert_locks(lab: &Lab, capture: Capture, target: &str, locks: &[(&str, f64)]) {
    let stacks = lab.profile(capture, &format!("--locks -t 1 {target}")).stacks();
    for (lock, threads) in locks {
        assert_within(
            stacks.weight_where(|stack| stack.contains(lock)),
            1e6 * threads,
            0.05,
            (capture, target, lock, &stacks),
        );
    }
    assert_within(
        stacks.total(),
        locks.iter().map(|(_, threads)| 1e6 * threads).sum(),
        0.05,
        (capture, target, &stacks),
    );
}

fn six_threads_on_one_mutex_are_within_five_percent_of_their_own_measure() {
    let lab = Lab::new();
    lab.build("contended");
    for capture in lab.captures() {
        let target = lab.start("./contended mutex 2");
        let (profile, said) =
            Lab::profile_to_end(&mut lab.profiler(capture, &format!("--locks -p {}", target.pid())), target);
        let stacks = profile.stacks();
        assert_within(stacks.total(), said.measured("waited"), 0.05, (capture, &stacks));
        stacks.assert_share("[mutex accounts]", 0.99);
        stacks.assert_share("worker;transfer", 0.99);
    }
}

fn a_descriptor_that_is_used_again_does_not_name_the_lock() {
    require_installed("perl flock");
    let lab = Lab::new();
    // The look may come before the descriptor is closed, while it is, or after it has been opened again.
    let honest = ["/cart]", "[file lock on descriptor 3]", "[file lock on descriptor 3, later /"];
    for (after, names) in [("", &honest[..1]), ("close F; open F, q(>other);", &honest)] {
        let waiter = format!("perl -e 'open F, q(>cart); flock F, 2; {after} sleep 1'");
        let stacks = lab
            .sh(&format!(
                "flock cart sleep 2 & until ! flock -n cart true; do :; done; $PROFILE --locks -f -- {waiter}"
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
    lab.sh("rustc --edition 2021 -O -g $FIXTURES/contended.rs && strip -o stripped contended");
    let targets = ["./locks", "./contended", "./stripped"].map(|program| lab.start(program));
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
    for capture in lab.captures() {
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
        let held = lab.start(&format!("{python} $FIXTURES/programs/locks.py held 30"));
        let locks = [("[Python lock in on_lock (", 1.0), ("[Python lock in on_reentrant_lock (", 1.0)];
        assert_locks(&lab, Capture::Bpf, &format!("-p {}", held.pid()), &locks);
        if !python.contains("t/bin/") {
            let busy = lab.start(&format!("{python} $FIXTURES/programs/locks.py gil 30"));
            let stacks = lab.profile(Capture::Bpf, &format!("--locks -t 1 -p {}", busy.pid())).stacks();
            // Three threads lack it at any time, but one that hands it over may wait for a CPU before it waits for the lock.
            assert!((2e6..3.1e6).contains(&stacks.total()), "{python}: {stacks:?}");
            stacks.assert_share("[GIL]", 0.99);
        }
    }
}

fn in_ruby() {
    let lab = Lab::with_bpf();
    for ruby in Language::Ruby.versions() {
        let target = lab.start(&format!("{} $FIXTURES/programs/locks.rb", ruby.command));
        // The main thread needs two more turns with the GVL before it sleeps.
        std::thread::sleep(std::time::Duration::from_secs(1));
        assert_locks(
            &lab,
            Capture::Bpf,
            &format!("-p {}", target.pid()),
            &[("[GVL]", 2.0), ("[Ruby mutex in on_mutex (", 1.0)],
        );
    }
}

fn in_java() {
    let lab = Lab::with_bpf();
    for (java, _) in javas(&lab, "Locks") {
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
    require_installed("/usr/lib/postgresql");
    let lab = Lab::with_bpf();
    let (server, client) = start_postgres(&lab);
    let psql = |statements: &str| format!("(echo \"{statements}\"; cat) | psql -qAt {client} postgres");
    lab.sh(&psql("create table rows as select 1 as value;"));
    let open = |statements| Running::until_ready(&mut lab.shell(&psql(statements)));
    let _holder = open("begin; update rows set value = 2; select 'ready';");
    let _others =
        [open("select 'ready'; select pg_sleep(30);"), open("select 'ready'; update rows set value = 3;")];
    std::thread::sleep(std::time::Duration::from_millis(200));
    let target = format!("-p {} --children", server.program.pid());
    assert_locks(&lab, Capture::Bpf, &target, &[("[PostgreSQL lock in XactLockTableWait]", 1.0)]);
}

fn a_kernels_mutex_is_within_five_percent_of_the_calls_that_waited_for_it() {
    let lab = Lab::with_bpf();
    require(lab.sh("$PROFILE list 'lock:*' || true").stdout.contains("contention_begin"));
    lab.build("contended");
    let said =
        lab.sh("$PROFILE --kernel-locks -o graph.folded -o table.txt -- ./contended kernel 2 < /dev/null");
    let (stacks, table) = (lab.sh("cat graph.folded").stacks(), lab.sh("cat table.txt").stdout);
    let waited =
        stacks.weight_where(|stack| stack.contains(";rewind_file;") && stack.contains(";[mutex 0xffff"));
    assert_within(waited, said.measured("waited"), 0.05, &stacks);
    assert!(table.lines().any(|row| row.contains("mutex 0xffff") && row.contains("fdget_pos")), "{table}");
}

crate::tests! {
    six_threads_on_one_mutex_are_within_five_percent_of_their_own_measure,
    the_table_has_each_lock_with_its_waiter_and_its_holder,
    a_descriptor_that_is_used_again_does_not_name_the_lock,
    idle_threads_are_no_contention,
    in_c_and_rust,
    nothing_but_names_depends_on_the_c_librarys_debug_package,
    in_python,
    in_ruby,
    in_java,
    in_postgresql,
    a_kernels_mutex_is_within_five_percent_of_the_calls_that_waited_for_it,
}
