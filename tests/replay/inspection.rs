//! `trace` and `dump`.

use serde_json::Value;

use crate::replay::Replay;

fn a_trace_has_each_call_with_its_fields() {
    let trace = Replay::of("trace");
    let said = trace.run("trace uprobe:sell --print amount").stdout;
    assert_eq!(said.lines().filter(|line| line.ends_with("100")).count(), 40, "{said}");
    let counts = trace.run("trace uprobe:sell --count-by amount --json").stdout;
    assert!(counts.contains("40"), "{counts}");
    trace.run("trace uprobe:sell --hist amount");
    let stacks = Replay::of("trace-stacks").run("trace uprobe:helper --stack").stdout;
    assert_eq!(stacks.matches("main").count(), 2 * stacks.matches("__libc_start_main").count(), "{stacks}");
}

fn a_dump_finds_the_cycle() {
    let hung = Replay::of("dump");
    let said = hung.run("dump").stdout;
    assert!(["transfer", "audit", "accounts", "journal"].iter().all(|word| said.contains(word)), "{said}");
    let dump: Value = serde_json::from_str(&hung.run("dump --json").stdout).unwrap();
    assert_eq!(dump["deadlocks"][0].as_array().map(Vec::len), Some(2), "{dump:#}");
}

crate::tests! {
    a_trace_has_each_call_with_its_fields,
    a_dump_finds_the_cycle,
}
