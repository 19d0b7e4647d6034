//! The modes that count events, bytes and the time in spans.

use crate::replay::Replay;
use crate::support::{KNOWN_ALLOCATIONS, assert_within};

fn counters_tracepoints_and_probes_count_each_event() {
    let faults = Replay::of("page-faults").stacks("");
    assert_eq!(faults.weight_where(|stack| stack.ends_with(";touch_pages;")), 500.0);
    assert_eq!(Replay::of("tracepoint").stacks("").weight("open_things"), 26.0);
    let calls = Replay::of("uprobe");
    let stacks = calls.stacks("");
    assert_eq!([stacks.weight("by_day;sell"), stacks.weight("by_night;sell")], [60.0, 40.0]);
    calls.run("-o a.txt -o a.pb.gz");
}

fn allocations_and_leaks_are_exact() {
    let (alloc, leaks) = (Replay::of("alloc"), Replay::of("leaks"));
    let (asked, held) = (alloc.stacks("--alloc"), leaks.stacks("--leaks"));
    for (function, bytes, leaked) in KNOWN_ALLOCATIONS {
        assert_eq!(
            [asked.weight(function), held.weight(function)],
            [bytes, leaked].map(f64::from),
            "{function}"
        );
    }
    alloc.run("--alloc -o a.txt");
    leaks.run("--leaks -o a.txt -o a.pb.gz");
}

fn each_period_of_leaks_has_all_that_is_held_at_its_end() {
    let drip = Replay::of("drip");
    drip.run("--leaks --every 500ms -o %M%S.%3f.folded");
    let periods = drip.take_periods();
    let leaked = Vec::from_iter(periods.iter().map(|period| period.weight("leak")));
    assert!(leaked.len() >= 3 && leaked.is_sorted() && leaked.last() == Some(&300e3), "{leaked:?}");
    assert_eq!([periods[0].weight("borrow"), periods[2].weight("borrow")], [500e3, 0.0]);
}

fn input_and_output_are_weighed_by_bytes_or_by_time() {
    let bytes = Replay::of("io").stacks("");
    let moved = ["save", "load", "batch", "receive", "await"].map(|function| bytes.weight(function));
    assert_eq!(moved, [10_300.0, 10_000.0, 30.0, 730.0, 9.0], "{bytes:?}");
    let timed = Replay::of("io-time");
    assert_within(timed.stacks("").weight("await"), timed.measured("await"), 0.01, "await");
}

fn slow_spans_have_their_running_and_their_waiting() {
    let during = Replay::of("during");
    let stacks = during.stacks("--during handle --slower-than 100ms -u");
    assert_within(stacks.weight("handle;fetch"), 150e3, 0.03, &stacks);
    let running = stacks.weight_where(|stack| stack.contains(";burn_[i];") && !stack.contains("[runnable]"));
    assert_within(running, 800e3, 0.03, &stacks);
    during.run("--during handle --slower-than 100ms -u -o a.html");
}

fn slow_spans_are_grouped_by_cause() {
    let latency = Replay::of("latency");
    let said = latency.run("latency handle --slower-than 100ms").stdout;
    let lines = said.lines().skip_while(|line| *line != "By cause:").skip(1);
    let causes = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let [computing, sleeping] = causes[..] else { panic!("{said}") };
    assert!(computing.contains("in 4 spans") && computing.contains("< burn <"), "{said}");
    assert!(sleeping.contains("in 1 span") && sleeping.contains("usleep < fetch"), "{said}");
    latency.run("latency handle --slower-than 100ms --json");
}

fn each_slow_turn_of_an_event_loop_is_explained() {
    let said = Replay::of("event-loop").run("latency event-loop --slower-than 100ms").stdout;
    for function in ["slow_sum", "slow_sleep", "slow_upstream"] {
        assert!(said.lines().any(|line| line.contains("in 2 spans") && line.contains(function)), "{said}");
    }
}

crate::tests! {
    counters_tracepoints_and_probes_count_each_event,
    allocations_and_leaks_are_exact,
    each_period_of_leaks_has_all_that_is_held_at_its_end,
    input_and_output_are_weighed_by_bytes_or_by_time,
    slow_spans_have_their_running_and_their_waiting,
    slow_spans_are_grouped_by_cause,
    each_slow_turn_of_an_event_loop_is_explained,
}
