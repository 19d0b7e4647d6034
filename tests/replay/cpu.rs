//! Time on the CPU, in each view and format.

use crate::replay::Replay;
use crate::support::Stacks;

#[track_caller]
pub fn assert_split(stacks: &Stacks) {
    for (function, truth) in [("large", 0.6), ("medium", 0.3), ("small", 0.1)] {
        assert!((stacks.share(function) - truth).abs() < 0.03, "{function}: {stacks:?}");
    }
}

fn both_ways_to_capture_give_the_true_shares() {
    for name in ["split", "split-plain"] {
        let stacks = Replay::of(name).stacks("-v");
        assert_split(&stacks);
        stacks.assert_share("split;_start;*;main", 0.99);
    }
}

fn threads_and_processes_get_frames_of_their_own() {
    let split = Replay::of("split");
    split.stacks("-u --threads").assert_share("split;split;_start", 0.99);
    let by_pid = split.stacks("-u --pids");
    assert!(by_pid.lines.iter().all(|(stack, _)| stack.starts_with(";split-")), "{by_pid:?}");
}

fn lines_and_inlined_functions_come_from_the_debug_information() {
    let chain = Replay::of("chain");
    chain.stacks("-u").assert_share("main;outer;middle;inlined_[i];leaf;spin_[i]", 0.95);
    chain.stacks("-u --no-inline").assert_share("main;outer;middle;leaf", 0.95);
    let lines = chain.stacks("-u --lines");
    assert!(lines.weight_where(|stack| stack.contains("chain.c:6")) > 0.95 * lines.total(), "{lines:?}");
    chain.run("-u --lines -o lines.txt -o lines.pb.gz");
}

fn each_view_keeps_what_it_is_asked_for() {
    let split = Replay::of("split");
    let whole = split.quietly("-f").stacks();
    assert_eq!(split.stacks("--focus medium").total(), whole.weight("medium"));
    assert_eq!(split.stacks("--ignore large").total(), whole.total() - whole.weight("large"));
    assert_eq!(split.stacks("-u --reverse").weight("small;main"), whole.weight("main;small"));
    assert_eq!(split.stacks("-u --fold-recursion --short-names").total(), whole.total());
    split.attempt("-f --focus nowhere").assert_fails(1, &["--focus"]);
}

fn each_format_reads_back_with_the_same_weights() {
    let split = Replay::of("split");
    let files = ["a.folded", "a.pb.gz", "a.speedscope.json", "a.html"];
    split.run(&format!("-u -o a.svg -o a.txt -o {}", files.join(" -o ")));
    split.run("-u --format firefox -o firefox.json");
    for file in files.into_iter().chain(["firefox.json"]) {
        assert_split(&split.render(&format!("-f {file}")).stacks());
    }
    let folded = Stacks::parse(&split.read("a.folded"), "");
    assert!(split.read("a.svg").contains(&format!("large ({} samples", folded.weight("large"))));
}

fn a_graph_takes_its_style_from_the_flags() {
    let chain = Replay::of("chain");
    chain.run("-u --inverted --title Shop --subtitle Today --width 600 --height 20 --colors mem -o a.svg");
    assert!([">Shop<", ">Today<", r#"width="600""#].iter().all(|part| chain.read("a.svg").contains(part)));
}

fn python_has_its_functions_among_the_native_ones() {
    let python = Replay::of("python");
    let is_hashing = |stack: &str| stack.contains(";hash_passwords (");
    for flags in ["-u", "--frames script --lines"] {
        let stacks = python.stacks(flags);
        assert!(stacks.weight_where(is_hashing) > 0.9 * stacks.total(), "{stacks:?}");
    }
}

crate::tests! {
    both_ways_to_capture_give_the_true_shares,
    threads_and_processes_get_frames_of_their_own,
    lines_and_inlined_functions_come_from_the_debug_information,
    each_view_keeps_what_it_is_asked_for,
    each_format_reads_back_with_the_same_weights,
    a_graph_takes_its_style_from_the_flags,
    python_has_its_functions_among_the_native_ones,
}
