//! `profile latency` and `--during`.

use serde_json::Value;

use crate::harness::figures::assert_time;
use crate::support::{Finished, Lab, bounds, require_installed, run};

fn json(said: &Finished) -> Value {
    serde_json::from_str(&said.stdout).unwrap_or_else(|_| panic!("{}{}", said.stdout, said.stderr))
}

/// The lengths in microseconds that `calls.c` has reported under names that start so.
fn own_lengths(said: &Finished, name: &str) -> Vec<f64> {
    let lines = said.stderr.lines().filter(|line| line.starts_with(name));
    let mut lengths = Vec::from_iter(lines.filter_map(|line| line.split_once(' ')?.1.parse().ok()));
    lengths.sort_by(f64::total_cmp);
    lengths
}

/// A span lasts at least as long as it sleeps, and at most as long as its caller measures.
#[track_caller]
fn assert_lengths(said: &Finished, name: &str, count: u64, least_ms: [f64; 2]) {
    let (found, own) = (json(said), own_lengths(said, name));
    assert_eq!((&found["unit"], &found["count"]), (&"ns".into(), &count.into()), "{found}");
    for (figure, least, most) in [("min", least_ms[0], own[0]), ("max", least_ms[1], own[own.len() - 1])] {
        let micros = found[figure].as_f64().unwrap() / 1e3;
        assert!((1e3 * least..=1.001 * most).contains(&micros), "{found} for {own:?}");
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
    for (span, name, count, least_ms) in [
        ("recurse", "recurse", 6, [20.0, 60.0]),
        ("recurse --filter 'arg0 == 2'", "recurse2", 2, [40.0, 40.0]),
        ("hands_on", "hands_on", 1, [10.0, 10.0]),
        ("syscall:clock_nanosleep", "sleep", 11, [10.0, 60.0]),
        ("uprobe:begin..uprobe:finish --key arg0", "keyed", 2, [30.0, 90.0]),
    ] {
        lab.launched_and_attached(&format!("latency --json {span}"), "./calls timed")
            .iter()
            .for_each(|said| assert_lengths(said, name, count, least_ms));
    }
    for said in lab.launched_and_attached("latency --json nap --filter 'i32(retval) == 0'", "./calls naps") {
        assert_lengths(&said, "nap", 2, [1.0, 200.0]);
    }
    let by_thread = lab.sh("$PROFILE latency --json begin..finish -- ./calls < /dev/null");
    assert_eq!([&json(&by_thread)["count"], &json(&by_thread)["unfinished"]], [0, 2]);
    let said = lab.sh("$PROFILE -f --during recurse -- ./calls timed < /dev/null");
    let outermost: f64 = own_lengths(&said, "recurse3").iter().sum();
    assert!(
        (118e3..1.05 * outermost).contains(&said.stacks().total()),
        "nested spans count once: {:?}",
        said.stacks()
    );
}

const CAUSES: [&str; 3] = ["slow_sum", "slow_sleep", "slow_upstream"];

fn the_slow_turns_of_an_event_loop_are_counted_and_listed() {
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
                // `slow_sum` computes for 120 ms, however long it waits for a CPU.
                let on_cpu_ns = span["on_cpu"].as_f64().unwrap() * span["duration"].as_f64().unwrap();
                assert_eq!(on_cpu_ns > 60e6, *cause == "slow_sum", "{span}");
            }
        }
    }
    let text = lab.sh("$PROFILE latency event-loop --slower-than 170ms -- ./loop < /dev/null").stdout;
    assert!(
        text.contains("count: 400\n") && text.contains("off-CPU") && text.contains("        slow_upstream\n"),
        "{text}"
    );
}

fn the_slow_turns_of_an_event_loop_are_drawn_alone() {
    let lab = Lab::with_bpf();
    lab.build("loop");
    for fixture in crate::support::representative(1, ["./loop epoll", "./loop poll"]) {
        for profile in lab.launched_and_attached("-f --during event-loop --slower-than 100ms", fixture) {
            let stacks = profile.stacks();
            for cause in CAUSES {
                assert_time(
                    stacks.weight(&format!("serve;{cause}")),
                    profile.measured(cause),
                    (cause, &stacks),
                );
            }
            stacks.assert_none("quick");
        }
    }
    run(&mut lab.shell("$PROFILE --during event-loop --slower-than 9s -- ./loop < /dev/null"))
        .assert_fails(1, &["none of the 400 spans"]);
}

fn spans_that_are_shorter_than_a_sampling_interval_keep_their_share() {
    let lab = Lab::with_bpf();
    lab.build("mixed_spans");
    let said = lab.sh("$PROFILE --during handle -f -- ./mixed_spans");
    let stacks = said.stacks().without_runnable();
    let quick = stacks.weight_where(|stack| stack.contains(";quick"));
    bounds::share(quick / 1e3, stacks.total() / 1e3, 1.0 - said.measured("slow") / said.measured("cpu"))
        .allowing(0.07, "the probes' own time is in the truth")
        .assert(0.15, &stacks);
}

fn a_goroutines_calls_pair_while_its_stack_and_its_thread_change() {
    require_installed("go");
    let lab = Lab::with_bpf();
    lab.build_once("go build -ldflags '-s -w' -o calls $FIXTURES/programs/calls.go");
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
    #[sleeps] recursion_threads_tail_calls_and_keys_pair_correctly,
    #[sleeps] #[long] the_slow_turns_of_an_event_loop_are_counted_and_listed,
    #[sleeps] #[long] the_slow_turns_of_an_event_loop_are_drawn_alone,
    spans_that_are_shorter_than_a_sampling_interval_keep_their_share,
    a_goroutines_calls_pair_while_its_stack_and_its_thread_change,
    #[sleeps] a_worker_that_is_parked_while_another_polls_has_no_slow_turn,
}
