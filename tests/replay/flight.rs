//! `--last` and `--trigger`.

use crate::replay::Replay;
use crate::support::{Stacks, assert_within};

/// The light requests take a sixth of a CPU, which is about 80 samples a second.
#[track_caller]
fn assert_is_of_the_window(stacks: &Stacks) {
    assert!((50.0..175.0).contains(&stacks.weight("respond")), "{stacks:?}");
}

fn each_trigger_catches_the_spike() {
    for (capture, trigger, cause) in [
        ("spikes", "cpu>80%", "CPU use was"),
        ("spikes", "rss>40M", "resident memory was"),
        ("spike-span", "handle>100ms", "handle took"),
    ] {
        let spike = Replay::of(capture);
        let said = spike.run(&format!("-f -u --last 1s --trigger {trigger}"));
        let stacks = said.stacks();
        assert_within(stacks.weight("rebuild_cache"), spike.measured("spike") * 499e-6, 0.1, &stacks);
        assert_is_of_the_window(&stacks);
        said.assert_says(cause);
    }
}

fn only_the_last_samples_are_kept_at_the_end() {
    let stacks = Replay::of("spikes").stacks("-u --last 1s -t 2.6");
    stacks.assert_none("rebuild_cache");
    assert_is_of_the_window(&stacks);
}

fn the_summary_is_of_the_window_even_if_most_of_that_was_idle() {
    let said = Replay::of("spikes").run("-f -u --last 2s --trigger cpu>80%");
    let stacks = said.stacks();
    let line = said.stderr.lines().find(|line| line.contains("whole stacks")).unwrap();
    let whole: f64 = line.split('%').next().unwrap().parse().unwrap();
    assert!(
        (whole - 100.0 * (1.0 - stacks.weight("[truncated]") / stacks.taken())).abs() < 0.1,
        "{stacks:?}"
    );
    assert!(
        whole > 90.0 && line.contains("nothing lost") == (stacks.taken() == stacks.total()),
        "{stacks:?}"
    );
}

fn with_a_time_pattern_it_rearms_after_a_pause_and_up_to_a_cap() {
    let spikes = Replay::of("spikes");
    for (flags, files) in [("--rearm-after 200ms --max-triggers 2", 2), ("--rearm-after 1m", 1)] {
        spikes.run(&format!("-u --trigger cpu>80% --last 1s {flags} -o %M%S.%3f.folded"));
        let written = spikes.take_periods();
        assert!(written.len() == files && written.iter().all(|one| one.weight("rebuild_cache") > 0.0));
    }
}

fn a_trigger_that_never_fires_or_makes_no_sense_says_so() {
    let spikes = Replay::of("spikes");
    spikes.attempt("--trigger rss>2G -t 0.3").assert_fails(1, &["never fired"]);
    for wrong in ["cpu", "cpu>much", "rss<2G", "SIGUSR2"] {
        spikes.execute(&mut spikes.command(&format!("--trigger {wrong}"))).assert_fails(2, &["--trigger"]);
    }
}

crate::tests! {
    each_trigger_catches_the_spike,
    only_the_last_samples_are_kept_at_the_end,
    the_summary_is_of_the_window_even_if_most_of_that_was_idle,
    with_a_time_pattern_it_rearms_after_a_pause_and_up_to_a_cap,
    a_trigger_that_never_fires_or_makes_no_sense_says_so,
}
