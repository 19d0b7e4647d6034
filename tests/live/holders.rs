//! Who is blamed for a wait for a lock, in programs whose holders are known.

use crate::support::precedence::{take_precedence, turn_to_be_busy};
use crate::support::programs::{javas, pythons, start_postgres};
use crate::support::runtimes::Language;
use crate::support::{Lab, Running, Stacks, bounds, require_installed};

struct Blame {
    table: String,
    stacks: Stacks,
    recorded_micros: f64,
}

impl Blame {
    fn of(lab: &Lab, target: &Running, flags: &str) -> Self {
        // A holder that has to wait for a CPU holds its lock for longer than the fixture means it to.
        take_precedence();
        let profile = lab.sh(&format!(
            "$PROFILE --locks --wakers -t 1 -p {} -o table.txt -o graph.folded {flags}",
            target.pid()
        ));
        let (table, stacks) = (lab.sh("cat table.txt").stdout, lab.sh("cat graph.folded").stacks());
        Self { table, stacks, recorded_micros: profile.recorded_micros() }
    }

    #[track_caller]
    fn heaviest_holder(&self, lock: &str) -> &str {
        let row = self.table.lines().find(|row| row.contains(lock)).expect(&self.table);
        row.rsplit("  ").next().unwrap().trim()
    }

    /// Leaves out the time in which the lock was handed over, since a busy machine stretches that.
    fn share(&self, lock: &str, holder: &str) -> f64 {
        let held_by = |holder: &str| {
            self.stacks.weight_where(|stack| {
                let (waiter, waker) = stack.split_once(";--;").unwrap_or_default();
                waiter.contains(lock) && waker.contains(holder) && !waker.contains("[waker not seen]")
            })
        };
        held_by(holder) / held_by("")
    }

    #[track_caller]
    fn assert_is_held_by(&self, lock: &str, holder: &str) {
        assert!(self.heaviest_holder(lock).starts_with(holder), "{}", self.table);
        assert!(self.share(lock, holder) > 0.9, "{lock}: {:?}", self.stacks);
    }
}

fn convoy(lab: &Lab, micros: u32) -> Running {
    require_installed("c++");
    lab.build_once("c++ -O2 -g -pthread $FIXTURES/convoy.cpp -o convoy");
    lab.start(&format!("./convoy {micros}"))
}

fn a_wait_is_divided_among_those_who_held_the_lock() {
    let lab = Lab::with_bpf();
    let target = convoy(&lab, 20_000);
    let blame = Blame::of(&lab, &target, "-o report.html");
    assert_eq!(blame.heaviest_holder("mutex inventory"), "slow_reload", "{}", blame.table);
    bounds::measured(blame.share("inventory", "slow_reload"), 0.75)
        .allowing(0.08, "the recording cuts a round in two, and sleeps overrun")
        .assert(0.1, &blame.stacks);
    assert!(
        blame.share("inventory", "slow_reload") + blame.share("inventory", "slow_audit") > 0.94,
        "{:?}",
        blame.stacks
    );
    assert!(blame.stacks.share("[waker not seen]") < 0.3, "{:?}", blame.stacks);
    assert!(blame.heaviest_holder("mutex ledger").starts_with("{lambda} (convoy.cpp:"), "{}", blame.table);
    // A waker is drawn leaf first, with its inlined functions too.
    assert!(
        blame.stacks.share("--;*;std::mutex::unlock_[i];*;slow_reload_[i];main") > 0.3,
        "{:?}",
        blame.stacks
    );
    assert_eq!(lab.sh("$PROFILE render -f report.html").stacks().lines, blame.stacks.lines);

    let found = lab.sh(&format!("$PROFILE diagnose -t 1 -p {}", target.pid())).stdout;
    assert!(found.contains("in quick_read for mutex inventory, held by slow_reload."), "{found}");
}

fn a_thread_that_only_passes_a_lock_on_is_not_blamed_where_waits_are_sampled() {
    let lab = Lab::with_bpf();
    let blame = Blame::of(&lab, &convoy(&lab, 100), "");
    // Either holder's wait for a CPU may outweigh its sleep.
    assert!(blame.heaviest_holder("mutex inventory").starts_with("slow_"), "{}", blame.table);
    assert!(blame.share("inventory", "quick_read") < 0.25, "{:?}", blame.stacks);
}

fn the_holder_of_the_c_librarys_lock_is_its_caller_in_any_format() {
    let lab = Lab::with_bpf();
    lab.build("stream");
    let target = lab.start("./stream");
    for flags in ["", "-o graph.pb.gz"] {
        Blame::of(&lab, &target, flags).assert_is_held_by("mutex 0x", "write_log");
    }
}

fn a_locking_decorator_or_context_manager_does_not_hide_the_holder() {
    let lab = Lab::with_bpf();
    for (way, holder) in [("decorator", "which had been waiting in slow_reload"), ("manager", "slow_reload")]
    {
        let target = lab.start(&format!("/usr/bin/python3 $FIXTURES/programs/wrapped_lock.py {way}"));
        let blame = Blame::of(&lab, &target, "");
        let named = blame.heaviest_holder("Python lock in");
        assert!(
            named.contains(holder) && (way == "decorator" || named.starts_with(holder)),
            "{}",
            blame.table
        );
    }
}

fn in_python() {
    let lab = Lab::with_bpf();
    // From 3.13 on, each waiter sleeps on a word of its own.
    for python in pythons() {
        let target = lab.start(&format!("{python} $FIXTURES/programs/convoy.py"));
        Blame::of(&lab, &target, "").assert_is_held_by("Python lock in quick_read", "slow_reload");
    }
}

fn in_ruby_no_thread_is_blamed_for_giving_up_the_gvl() {
    let lab = Lab::with_bpf();
    for ruby in Language::Ruby.versions() {
        let target = lab.start(&format!("{} $FIXTURES/programs/convoy.rb", ruby.command));
        let blame = Blame::of(&lab, &target, "");
        let holder = blame.heaviest_holder("Ruby mutex in quick_read");
        let is_woken_by_the_unlock = ruby.command.starts_with("/usr/");
        assert!(
            holder.starts_with("slow_reload") || holder == "-" && !is_woken_by_the_unlock,
            "{}",
            blame.table
        );
        if holder == "-" {
            lab.sh(&format!("$PROFILE --locks --wakers -f -t 1 -p {}", target.pid()))
                .assert_says("of waiting has no holder");
        }
    }
}

/// Ruby 3.1 has the main thread sleep in a poll, and reserves 1 MiB on the stack of each other.
fn in_ruby_every_thread_that_waits_is_counted_and_blames_the_holder() {
    require_installed("/usr/bin/ruby");
    let lab = Lab::with_bpf();
    let _turn = turn_to_be_busy();
    let target = lab.start("/usr/bin/ruby $FIXTURES/programs/queued_main.rb");
    let blame = Blame::of(&lab, &target, "");
    blame.assert_is_held_by("Ruby mutex in quick_read", "slow_reload");
    // Of each 255 ms, a thread waits for 245.
    for (root, threads) in [(";ruby_run_node;", 1.0), (";rb_vm_invoke_proc;", 2.0)] {
        let waited = blame.stacks.weight_where(|stack| {
            stack.split_once(";[Ruby mutex in ").is_some_and(|(waiter, _)| waiter.contains(root))
        });
        bounds::measured(waited, threads * 0.96 * blame.recorded_micros)
            .allowing(0.1, "the recording cuts a round in two, and sleeps overrun")
            .assert(0.2, &blame.stacks);
    }
    let found = lab.sh(&format!("$PROFILE diagnose -t 1 -p {}", target.pid())).stdout;
    assert!(found.contains("held by slow_reload"), "{found}");
}

fn in_java() {
    let lab = Lab::with_bpf();
    for (java, _) in javas(&lab).into_iter().take(1) {
        let blame = Blame::of(&lab, &lab.start(&format!("{java} Convoy")), "");
        for lock in ["Java monitor in Convoy.quickRead", "ReentrantLock in Convoy.quickCount"] {
            blame.assert_is_held_by(lock, "Convoy.slowReload");
        }
    }
}

fn a_row_in_postgresql_is_held_by_a_backend_that_does_something_else() {
    require_installed("/usr/lib/postgresql");
    let lab = Lab::with_bpf();
    let (server, client) = start_postgres(&lab);
    lab.sh(&format!("psql -qAt {client} postgres -c 'create table rows as select 1 as value'"));
    let repeat = |statements: &str| {
        let line = format!(
            r#"(echo "select pg_backend_pid() \g $$.pid"; echo "select 'ready';"; yes "{statements}") | psql -qAt {client} postgres"#
        );
        Running::until_ready(&mut lab.shell(&line))
    };
    let holder =
        repeat("begin; update rows set value = 2; select pg_sleep(0.2); commit; select pg_sleep(0.05);");
    let _waiters = [(); 3].map(|()| repeat("update rows set value = 3; select pg_sleep(0.02);"));
    let pid = lab.sh(&format!("cat {}.pid", holder.pid())).stdout;
    let expected =
        format!("CommitTransactionCommand in process {}, which had been waiting in pg_sleep", pid.trim());
    let blame = Blame::of(&lab, &server.program, "--children");
    assert_eq!(blame.heaviest_holder("PostgreSQL lock in XactLockTableWait"), expected, "{}", blame.table);
    let found = lab.sh(&format!("$PROFILE diagnose -t 1.5 --children -p {}", server.program.pid())).stdout;
    assert!(found.contains(&format!("held by {expected}.")), "{found}");
}

crate::tests! {
    #[sleeps] a_wait_is_divided_among_those_who_held_the_lock,
    a_thread_that_only_passes_a_lock_on_is_not_blamed_where_waits_are_sampled,
    #[sleeps] the_holder_of_the_c_librarys_lock_is_its_caller_in_any_format,
    #[sleeps] in_python,
    #[sleeps] a_locking_decorator_or_context_manager_does_not_hide_the_holder,
    #[sleeps] in_ruby_no_thread_is_blamed_for_giving_up_the_gvl,
    #[sleeps] in_ruby_every_thread_that_waits_is_counted_and_blames_the_holder,
    in_java,
    a_row_in_postgresql_is_held_by_a_backend_that_does_something_else,
}
