//! The flight recorder, and the causes of slow spans.

use std::thread::sleep;
use std::time::Duration;

use rustix::process::Signal;

use crate::support::{Capture, Finished, Lab, Running, assert_within, run};

fn catches_the_spike(lab: &Lab, capture: Capture, trigger: &str, cause: &str) {
    let mut profiler = lab.profiler(capture, &format!("--last 1s --trigger {trigger}"));
    let (profile, target) = Lab::profile_to_end(&mut profiler, lab.start("./spike 4 2.5"));
    let stacks = profile.stacks();
    assert_within(stacks.weight("rebuild_cache"), target.samples_due("spike"), 0.1, &stacks);
    // The light requests take a sixth of a CPU, so the whole run would have given about 600.
    assert!((100.0..350.0).contains(&stacks.weight("respond")), "{stacks:?}");
    profile.assert_says(cause);
}

fn triggers_on_cpu_and_memory_catch_a_spike() {
    let lab = Lab::new();
    lab.build("spike");
    for capture in lab.captures() {
        catches_the_spike(&lab, capture, "cpu>80%", "CPU use was");
    }
    catches_the_spike(&lab, Capture::Perf, "rss>40M", "resident memory was");
}

fn a_trigger_on_a_span_catches_it() {
    let lab = Lab::with_bpf();
    lab.build("spike");
    catches_the_spike(&lab, Capture::Bpf, "handle>100ms", "handle took");
}

fn only_the_last_samples_are_kept_at_a_signal_or_the_end() {
    let lab = Lab::new();
    lab.build("spike");
    let check = |said: Finished| {
        said.assert_success();
        said.stacks().assert_none("rebuild_cache");
        assert!((100.0..350.0).contains(&said.stacks().weight("respond")), "{:?}", said.stacks());
    };
    check(lab.sh("$PROFILE -f --last 1s -- ./spike 3 0.5 < /dev/null"));

    let mut target = lab.start("./spike 20 0.5");
    let recording = Running::until_recording(
        &mut lab.shell(&format!("exec $PROFILE -f --last 1s --trigger SIGUSR1 -p {}", target.pid())),
    );
    target.go();
    sleep(Duration::from_millis(2500));
    recording.signal(Signal::USR1);
    check(recording.finish());
}

fn the_summary_is_of_the_window_even_if_most_of_that_was_idle() {
    let lab = Lab::new();
    lab.build("split");
    let said =
        lab.sh("$PROFILE -f --last 2s --trigger 'cpu>30%' -- sh -c 'sleep 2.05; exec ./split 9' < /dev/null");
    let (stacks, line) =
        (said.stacks(), said.stderr.lines().find(|line| line.contains("whole stacks")).unwrap());
    let measured = stacks.total() - stacks.weight("[lost]") - stacks.weight("[unsampled]");
    let whole: f64 = line.split('%').next().unwrap().parse().unwrap();
    assert!((whole - 100.0 * (1.0 - stacks.weight("[truncated]") / measured)).abs() < 0.1, "{stacks:?}");
    assert!(whole > 90.0 && line.contains("nothing lost") == (measured == stacks.total()), "{stacks:?}");
}

fn with_a_time_pattern_it_rearms_after_a_pause_and_up_to_a_cap() {
    let lab = Lab::new();
    lab.build("spike");
    for (flags, files) in [("--rearm-after 200ms --max-triggers 2", 2), ("--rearm-after 1m", 1)] {
        let said = lab.sh(&format!(
            "rm -f *.folded; $PROFILE --trigger 'cpu>80%' --last 1s {flags} -o %M%S.%3f.folded -- ./spike 5.5 0.5 1.5 <> /dev/null >&0
             grep -l rebuild_cache *.folded"
        ));
        assert_eq!(said.stdout.lines().count(), files, "{}", said.stderr);
    }
}

fn a_trigger_that_never_fires_or_makes_no_sense_says_so() {
    let lab = Lab::new();
    run(&mut lab.shell("$PROFILE --trigger 'rss>2G' -- sleep 0.3")).assert_fails(1, &["never fired"]);
    for wrong in ["cpu", "cpu>much", "rss<2G", "SIGUSR2"] {
        run(&mut lab.shell(&format!("$PROFILE --trigger '{wrong}' -- true"))).assert_fails(2, &["--trigger"]);
    }
}

fn slow_spans_are_grouped_by_cause() {
    let lab = Lab::with_bpf();
    lab.build("causes");
    let said = lab.sh("$PROFILE latency handle --slower-than 100ms -- ./causes").stdout;
    let lines = said.lines().skip_while(|line| *line != "By cause:").skip(1);
    let causes = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let [computing, sleeping] = causes[..] else { panic!("{said}") };
    assert!(computing.contains("in 4 spans") && computing.contains("< burn <"), "{said}");
    assert!(sleeping.contains("in 1 span") && sleeping.contains("usleep < fetch"), "{said}");
}

crate::tests! {
    triggers_on_cpu_and_memory_catch_a_spike,
    a_trigger_on_a_span_catches_it,
    only_the_last_samples_are_kept_at_a_signal_or_the_end,
    the_summary_is_of_the_window_even_if_most_of_that_was_idle,
    with_a_time_pattern_it_rearms_after_a_pause_and_up_to_a_cap,
    a_trigger_that_never_fires_or_makes_no_sense_says_so,
    slow_spans_are_grouped_by_cause,
}
