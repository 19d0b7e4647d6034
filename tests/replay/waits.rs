//! `--off-cpu` and `--wall`.

use crate::replay::Replay;
use crate::support::assert_within;

fn each_wait_has_the_length_that_the_fixture_measured() {
    for name in ["waits", "waits-plain"] {
        let waits = Replay::of(name);
        let stacks = waits.stacks("--off-cpu");
        for function in ["nap", "take_lock", "read_pipe"] {
            assert_within(
                stacks.weight(&format!("mixed;{function}")),
                waits.measured(function),
                0.02,
                &stacks,
            );
        }
    }
}

fn waits_are_chosen_by_length_and_state() {
    let waits = Replay::of("waits");
    let long = waits.stacks("--off-cpu -u --min 25ms");
    assert_within(long.weight("nap"), waits.measured("long_nap"), 0.02, &long);
    let short = waits.stacks("--off-cpu -u --max 25ms --state sleep --threads");
    assert_within(short.weight("nap"), waits.measured("nap") - waits.measured("long_nap"), 0.05, &short);
}

fn a_histogram_counts_the_waits() {
    let said = Replay::of("waits").run("--off-cpu --distr --min 25ms").stdout;
    // Only the twenty long naps take that long.
    assert!(said.contains("Off-CPU time distribution") && said.contains("count: 20\n"), "{said}");
}

fn a_waker_is_drawn_on_the_wait_that_it_ended() {
    let waits = Replay::of("waits-wakers");
    let stacks = waits.stacks("--off-cpu --wakers");
    let woken = |waiter: &str, waker: &str| {
        stacks.weight_where(|stack| stack.split_once(waiter).is_some_and(|(_, rest)| rest.contains(waker)))
    };
    assert_within(woken(";read_pipe;", ";write_pipe"), waits.measured("read_pipe"), 0.02, &stacks);
    assert_within(woken(";take_lock;", ";hold_lock"), waits.measured("take_lock"), 0.02, &stacks);
    waits.run("--off-cpu --wakers -u -o a.txt -o a.svg -o a.pb.gz -o a.html");
}

fn only_threads_that_wait_for_work_are_idle() {
    let blocked = Replay::of("blocked");
    let (all, busy) = (blocked.stacks("--off-cpu -u"), blocked.stacks("--off-cpu -u --hide-idle"));
    for function in ["on_mutex", "on_rwlock", "on_semaphore", "on_condition"] {
        assert_within(busy.weight(function), 300e3, 0.02, &busy);
    }
    for function in ["spare_worker", "await_events"] {
        assert!(all.weight(function) >= 295e3, "{all:?}");
        busy.assert_none(function);
    }
}

fn wall_clock_time_is_running_and_waiting_together() {
    let wall = Replay::of("wall");
    let stacks = wall.stacks("--wall --threads");
    assert_within(stacks.weight("half_busy"), wall.measured("life"), 0.02, &stacks);
    assert_within(stacks.weight("half_busy;nap"), wall.measured("nap"), 0.05, &stacks);
    assert_within(stacks.weight("half_busy;work"), wall.measured("work"), 0.1, &stacks);
    wall.run("--wall -u --hide-idle -o a.txt -o a.svg -o a.pb.gz -o a.html -o a.speedscope.json");
    wall.run("--wall -u --format firefox -o firefox.json");
}

crate::tests! {
    each_wait_has_the_length_that_the_fixture_measured,
    waits_are_chosen_by_length_and_state,
    a_histogram_counts_the_waits,
    a_waker_is_drawn_on_the_wait_that_it_ended,
    only_threads_that_wait_for_work_are_idle,
    wall_clock_time_is_running_and_waiting_together,
}
