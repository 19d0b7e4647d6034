//! `profile latency` and `--during`.

use serde_json::Value;

use crate::support::{Finished, Lab, assert_within, require_installed, run};

fn json(said: &Finished) -> Value {
    serde_json::from_str(&said.stdout).unwrap_or_else(|_| panic!("{}{}", said.stdout, said.stderr))
}

/// Sleeps only ever overrun.
#[track_caller]
fn assert_lengths(said: &Finished, count: u64, least_ms: [f64; 2]) {
    let found = json(said);
    assert_eq!((&found["unit"], &found["count"]), (&"ns".into(), &count.into()), "{found}");
    for (figure, least) in ["min", "max"].into_iter().zip(least_ms) {
        assert!((least..least + 19.0).contains(&(found[figure].as_f64().unwrap() / 1e6)), "{found}");
    }
    assert_eq!(
        found["buckets"]
            .as_array()
            .unwrap()
            .iter()
            .map(|bucket| bucket["count"].as_u64().unwrap())
            .sum::<u64>(),
        count
    );
}

fn recursion_threads_tail_calls_and_keys_pair_correctly() {
    let lab = Lab::with_bpf();
    lab.build("calls");
    for (span, count, least_ms) in [
        ("recurse", 6, [20.0, 60.0]),
        ("recurse --filter 'arg0 == 2'", 2, [40.0, 40.0]),
        ("hands_on", 1, [10.0, 10.0]),
        ("syscall:clock_nanosleep", 11, [10.0, 60.0]),
        ("uprobe:begin..uprobe:finish --key arg0", 2, [30.0, 90.0]),
    ] {
        lab.launched_and_attached(&format!("latency --json {span}"), "./calls")
            .iter()
            .for_each(|said| assert_lengths(said, count, least_ms));
    }
    for said in lab.launched_and_attached("latency --json nap --filter 'i32(retval) == 0'", "./calls naps") {
        assert_lengths(&said, 2, [1.0, 200.0]);
    }
    let by_thread = lab.sh("$PROFILE latency --json begin..finish -- ./calls < /dev/null");
    assert_eq!([&json(&by_thread)["count"], &json(&by_thread)["unfinished"]], [0, 2]);
    let stacks = lab.sh("$PROFILE -f --during recurse -- ./calls < /dev/null").stacks();
    assert!((120e3..150e3).contains(&stacks.total()), "nested spans count once: {stacks:?}");
}

fn the_slow_turns_of_an_event_loop_are_counted_listed_and_drawn_alone() {
    const CAUSES: [&str; 3] = ["slow_sum", "slow_sleep", "slow_upstream"];
    let lab = Lab::with_bpf();
    lab.build("loop");
    for fixture in ["./loop epoll", "./loop poll"] {
        for said in lab.launched_and_attached("latency event-loop --slower-than 100ms --json", fixture) {
            let found = json(&said);
            assert_eq!([&found["count"], &found["slow_count"]], [400, 6], "{found}");
            assert!(
                found["p50"].as_u64() < Some(2_000_000) && found["p99"].as_u64() > Some(100_000_000),
                "{found}"
            );
            for (span, cause) in found["slow"].as_array().unwrap().iter().zip(CAUSES.iter().cycle()) {
                assert!(span["stack"].as_array().unwrap().contains(&(*cause).into()), "{span}");
                assert_eq!(span["on_cpu"].as_f64() > Some(0.5), *cause == "slow_sum", "{span}");
            }
        }
        for profile in lab.launched_and_attached("-f --during event-loop --slower-than 100ms", fixture) {
            let stacks = profile.stacks();
            CAUSES.iter().for_each(|cause| {
                assert_within(
                    stacks.weight(&format!("serve;{cause}")),
                    profile.measured(cause),
                    0.03,
                    &stacks,
                )
            });
            stacks.assert_none("quick");
        }
    }
    let text = lab.sh("$PROFILE latency event-loop --slower-than 170ms -- ./loop < /dev/null").stdout;
    assert!(
        text.contains("count: 400\n") && text.contains("off-CPU") && text.contains("        slow_upstream\n"),
        "{text}"
    );
    run(&mut lab.shell("$PROFILE --during event-loop --slower-than 9s -- ./loop < /dev/null"))
        .assert_fails(1, &["none of the 400 spans"]);
}

fn spans_that_are_shorter_than_a_sampling_interval_keep_their_share() {
    let lab = Lab::with_bpf();
    lab.build("mixed_spans");
    let said = lab.sh("$PROFILE --during handle -f -- ./mixed_spans");
    let stacks = said.stacks();
    let share = stacks.weight_where(|stack| stack.contains(";quick")) / stacks.total();
    let truth = 1.0 - said.measured("slow") / said.measured("cpu");
    // The probes' own time is in the truth, and the last few samples' time is left over.
    assert!((truth - 0.12..truth + 0.05).contains(&share), "{share} for {truth} in {stacks:?}");
}

fn a_goroutines_calls_pair_while_its_stack_and_its_thread_change() {
    require_installed("go");
    let lab = Lab::with_bpf();
    lab.sh("GOCACHE=$PWD/cache go build -ldflags '-s -w' -o calls $FIXTURES/programs/calls.go");
    let found = json(&lab.sh("$PROFILE latency --json main.grow -- ./calls"));
    assert_eq!([&found["count"], &found["unfinished"]], [1600, 0], "{found}");
    assert!(found["min"].as_u64() >= Some(50_000_000), "{found}");
}

fn a_worker_that_is_parked_while_another_polls_has_no_slow_turn() {
    let lab = Lab::with_bpf();
    lab.build("parked");
    for stalls in [0, 1] {
        for said in lab.launched_and_attached(
            "latency event-loop --slower-than 100ms --json",
            &format!("./parked {stalls}"),
        ) {
            let found = json(&said);
            assert_eq!(found["slow_count"], stalls, "{found}");
            assert!(
                stalls == 0 || found["slow"][0]["stack"].as_array().unwrap().contains(&"stall".into()),
                "{found}"
            );
        }
    }
}

crate::tests! {
    recursion_threads_tail_calls_and_keys_pair_correctly,
    the_slow_turns_of_an_event_loop_are_counted_listed_and_drawn_alone,
    spans_that_are_shorter_than_a_sampling_interval_keep_their_share,
    a_goroutines_calls_pair_while_its_stack_and_its_thread_change,
    a_worker_that_is_parked_while_another_polls_has_no_slow_turn,
}
