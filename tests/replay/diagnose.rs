//! `profile diagnose`: each rule, on a program that has its trouble and no other.

use serde_json::Value;

use crate::replay::Replay;

fn diagnose(capture: &'static str) -> Value {
    let replay = Replay::of(capture);
    replay.run("diagnose");
    serde_json::from_str(&replay.run("diagnose --json").stdout).unwrap()
}

/// The first finding has this kind, its stack has `function`, and its sentence has `words`.
#[track_caller]
fn assert_first(capture: &'static str, kind: &str, function: &str, words: &str) {
    let diagnosis = diagnose(capture);
    let first = &diagnosis["findings"][0];
    let has = |part: &str, words: &str| first[part].to_string().contains(words);
    assert!(first["kind"] == kind && has("stack", function) && has("summary", words), "{diagnosis:#}");
}

/// Makes a test of each line.
macro_rules! findings {
    ($($test:ident: $capture:literal, $kind:literal, $function:literal, $words:literal;)* + $($other:ident,)*) => {
        $(fn $test() {
            assert_first($capture, $kind, $function, $words);
        })*
        crate::tests! { $($test,)* $($other,)* }
    };
}

fn a_program_that_only_listens_has_no_finding() {
    assert_eq!(diagnose("trouble-none")["findings"], Value::Array(Vec::new()));
}

fn a_wait_that_no_rule_can_judge_is_named_as_not_looked_at() {
    let diagnosis = diagnose("python-own-pool");
    assert!(diagnosis["not_looked_at"].to_string().contains("await_own_pool"), "{diagnosis:#}");
}

fn the_recording_is_written_with_its_findings() {
    let lock = Replay::of("trouble-lock");
    lock.run("diagnose -o a.folded -o a.html");
    assert!(lock.render("-f a.html").stacks().weight("update_account") > 1e6);
}

fn a_cgroups_processes_come_first() {
    let said = Replay::of("trouble-among-others").run("diagnose").stdout;
    assert!(said.starts_with("The processes that matter:\n") && said.contains("\n1. [stall] "), "{said}");
}

findings! {
    cpu: "trouble-cpu", "cpu", "hash_passwords", "of a CPU";
    lock: "trouble-lock", "lock", "update_account", "mutex accounts, held by update_account";
    lock_by_plain_capture: "trouble-lock-plain", "lock", "update_account", "mutex accounts";
    deadlock: "trouble-deadlock", "deadlock", "transfer_", "mutex journal, held by thread";
    network: "trouble-network", "network", "query_backend", "on 127.0.0.1:7000";
    hung_peer: "trouble-hung-peer", "network", "ask_in_vain", "on 127.0.0.1:7000";
    disk: "trouble-disk", "disk", "save_record", "/srv/records";
    stall: "trouble-stall", "stall", "rebuild_index", "slow turns";
    allocator: "trouble-allocator", "gc", "copy_strings", "allocating";
    syscalls: "trouble-syscalls", "syscalls", "look_for_config", "stat";
    churn: "trouble-churn", "churn", "run_hook", "processes start";
    growth: "trouble-growth", "memory-growth", "remember_session", "grew steadily";
    paging: "trouble-paging", "paging", "scan_table", "major faults";
    queue: "trouble-queue", "queue", "handle_request", "queued for a resource";
    starved: "trouble-starved", "starved", "hash_passwords", "the 1 CPU that it may use";
    throttled: "trouble-throttled", "throttled", "hash_passwords", "profile-quota";
    interpreters_lock: "python-gil", "lock", "hash_passwords", "the GIL";
    long_hold: "python-long-hold", "lock", "transfer", "held by a thread that is now in reload";
    tasks: "python-tasks", "queue", "limited", "tasks queued for a resource";
    goroutines: "go-lock", "lock", "main.updateAccount", "goroutines waited for a mutex";
    collector: "go-collector", "gc", "main.buildReports", "the garbage collector";
    +
    a_cgroups_processes_come_first,
    a_program_that_only_listens_has_no_finding,
    a_wait_that_no_rule_can_judge_is_named_as_not_looked_at,
    the_recording_is_written_with_its_findings,
}
