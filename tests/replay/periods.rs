//! `--every`, and the tables of `top`.

use crate::replay::Replay;
use crate::support::{Stacks, assert_within};

fn the_periods_add_up_to_the_whole_and_each_has_its_names() {
    let split = Replay::of("split-periods");
    split.run("-u --every 250ms -o %Y/%M%S.%3f.folded");
    let periods = split.take_periods();
    assert_eq!(periods.len(), 4);
    periods.iter().for_each(|period| period.assert_share("main;large", 0.4));
    let whole = split.quietly("-f -u").stacks();
    assert_eq!(periods.iter().map(|period| period.weight("main")).sum::<f64>(), whole.weight("main"));
    split.quietly("-u --every 250ms -o %M%S.%3f.pb.gz");
    let merged = split.render(&format!("-f {}", Vec::from_iter(split.files()).join(" "))).stacks();
    assert_eq!(merged.total(), periods.iter().map(Stacks::total).sum::<f64>());
}

fn a_wait_that_spans_the_periods_is_in_each_of_them() {
    let blocked = Replay::of("blocked-periods");
    blocked.run("--off-cpu -u --hide-idle --every 200ms -o %M%S.%3f.folded");
    let waited = Vec::from_iter(blocked.take_periods().iter().map(|period| period.weight("on_mutex")));
    assert_eq!(waited.len(), 3);
    waited.iter().for_each(|&time| assert_within(time, 200e3, 0.15, &waited));
    assert_within(waited.iter().sum(), 600e3, 0.03, &waited);
}

fn names_that_would_repeat_are_refused_and_an_idle_period_has_its_file() {
    let idle = Replay::of("blocked-on-cpu");
    for pattern in ["same.svg", "%H%M.svg"] {
        idle.execute(&mut idle.command(&format!("--every 10 -o {pattern}")))
            .assert_fails(2, &["time pattern"]);
    }
    idle.run("--every 200ms -o %M%S.%3f.svg");
    assert_eq!(
        idle.files().iter().filter(|name| idle.read(name).contains("nothing was recorded")).count(),
        2
    );
}

fn top_prints_tables_with_true_shares() {
    let said = Replay::of("split-periods").run("top -u --threads --every 250ms").stdout;
    let tables = ["total  function", "total  thread"].map(|header| said.matches(header).count());
    assert!(!said.contains('\x1b') && tables == [4, 4], "{said}");
    let (_, last_table) = said.rsplit_once("total  function").unwrap();
    for (function, truth) in [("large", 60.0), ("medium", 30.0), ("small", 10.0)] {
        let row = last_table.lines().find(|line| line.ends_with(function)).expect(&said);
        let total: f64 = row.split('%').nth(1).unwrap().trim().parse().unwrap();
        assert!((total - truth).abs() < 5.0, "{said}");
    }
}

crate::tests! {
    the_periods_add_up_to_the_whole_and_each_has_its_names,
    a_wait_that_spans_the_periods_is_in_each_of_them,
    names_that_would_repeat_are_refused_and_an_idle_period_has_its_file,
    top_prints_tables_with_true_shares,
}
