//! Programs that hang, and whether `diagnose` and `dump` call that a deadlock.

use serde_json::Value;

use crate::harness::troubles::{Case, is_as_expected};
use crate::support::diagnosis::Diagnosis;
use crate::support::dump::Dump;
use crate::support::programs::{build_go, javas, newest_go, pythons, system_go};
use crate::support::runtimes::{SYSTEM_PYTHON, require_interpreters};
use crate::support::sampling::at_once;
use crate::support::{Lab, installed, representative};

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

crate::tests! {
    #[long] #[sleeps] #[slow] only_a_hang_that_cannot_end_is_a_deadlock_in_python,
    #[sleeps] only_a_hang_that_cannot_end_is_a_deadlock_in_ruby,
    #[long] #[sleeps] only_a_hang_that_cannot_end_is_a_deadlock_in_java,
    #[sleeps] a_hang_that_no_rule_can_judge_is_named_as_not_looked_at,
    #[long] #[sleeps] #[slow] a_dump_names_the_cycle_in_each_python_ruby_and_java,
    #[sleeps] a_thread_that_waits_on_a_condition_holds_its_other_locks,
    #[long] #[sleeps] #[slow] goroutines_are_deadlocked_only_in_a_cycle_of_known_holders,
}
