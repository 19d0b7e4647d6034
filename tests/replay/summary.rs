//! Whether the summary and the text say what the user has to know.

use crate::replay::Replay;

fn unnamed_leaves_under_named_callers_do_not_count_as_named() {
    let said = Replay::of("chain-unnamed-leaf").run("-f -u").stderr;
    let named =
        said.split_once("% named leaves").and_then(|(before, _)| before.rsplit(' ').next()?.parse().ok());
    assert!(named.is_some_and(|named: f64| named < 15.0), "{said}");
}

fn one_hint_does_not_hide_another() {
    let said = Replay::of("deep-cut").run("-f");
    ["raise --stack-size", "lacks symbols"].into_iter().for_each(|hint| said.assert_says(hint));
}

fn generated_code_that_may_hide_its_caller_is_marked() {
    let said = Replay::of("jit-frameless").run("-f");
    said.stacks().assert_share("main;run_first;[unread callers, if any];[jit]_[j]", 0.4);
    said.assert_says("may lack callers");
}

fn root_is_told_only_what_it_has_yet_to_do() {
    let said = Replay::of("deep-cut").run("-f --debug-dir .");
    ["leave out --no-bpf", "install its debug package"].into_iter().for_each(|hint| said.assert_says(hint));
    assert!(
        ["sudo", "as root", "--debug-dir"].iter().all(|hint| !said.stderr.contains(hint)),
        "{}",
        said.stderr
    );
}

fn the_heaviest_function_of_a_wait_is_the_call_that_blocked() {
    let blocked = Replay::of("blocked");
    blocked.run("--off-cpu -o waits.txt -o waits.folded");
    blocked.render("waits.folded -o again.txt");
    for text in [blocked.read("waits.txt"), blocked.read("again.txt")] {
        let heaviest = text.lines().skip_while(|line| !line.ends_with("  function")).nth(1);
        assert!(heaviest.is_some_and(|line| line.ends_with("pthread_cond_wait")), "{text}");
    }
}

crate::tests! {
    unnamed_leaves_under_named_callers_do_not_count_as_named,
    one_hint_does_not_hide_another,
    generated_code_that_may_hide_its_caller_is_marked,
    root_is_told_only_what_it_has_yet_to_do,
    the_heaviest_function_of_a_wait_is_the_call_that_blocked,
}
