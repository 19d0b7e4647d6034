//! `--push`, to a store that is slow or fails as time goes by. The replay tests check what each series holds.

use std::time::Duration;

use crate::support::store::{Behaviour, Store};
use crate::support::{Lab, Stacks, bounds, run};

/// Gives the folded files of all periods as the store has their names, and removes them.
fn files(lab: &Lab) -> Stacks {
    Stacks::parse(&lab.sh(r"cat *.folded | sed 's/_\[[kij]\]//g'; rm *.folded").stdout, "")
}

fn after_an_outage_every_period_arrives_with_the_weights_of_its_file() {
    let lab = Lab::new();
    lab.build("split");
    let store = Store::start(|number, _| match number {
        1 => Behaviour::HangUp,
        2 => Behaviour::Fail(503, String::new(), "no ingester".into()),
        3 => Behaviour::Fail(429, "Retry-After: 3".into(), "slow down".into()),
        _ => Behaviour::Accept,
    });
    let flags = format!("--every 250ms -o %s.%3f.folded --push {}", store.url());
    let said = lab.sh(&format!("$PROFILE {flags} -- ./split 2"));
    let (periods, log) = (lab.sh("ls *.folded").stdout.lines().count(), store.log());
    assert_eq!((log.profiles.len(), log.requests.len()), (periods, periods + 3), "{}", said.stderr);
    assert!(log.profiles.is_sorted_by_key(|profile| profile.start));
    assert!(log.requests[4].0 - log.requests[3].0 >= Duration::from_secs(3));
    let (written, pushed) = (files(&lab), log.stacks(|_| true));
    assert_eq!(pushed.total(), written.total());
    for (stack, _) in &written.lines {
        assert_eq!(
            pushed.weight_where(|other| other == stack),
            written.weight_where(|other| other == stack),
            "{stack}"
        );
    }
    for words in
        ["503 Service Unavailable: no ingester", "takes profiles again", &format!("pushed {periods} periods")]
    {
        said.assert_says(words);
    }
}

fn what_the_store_may_have_kept_is_not_sent_again() {
    let store = Store::start(|number, _| match number {
        0 => Behaviour::KeepButFail(504),
        1 => Behaviour::KeepButFail(499),
        _ => Behaviour::Accept,
    });
    let line = format!("$PROFILE -q -t 0.7 --every 200ms --push {} -- sleep 9", store.url());
    let said = run(&mut Lab::new().shell(&line));
    assert_eq!(said.status.code(), Some(1), "{}", said.stderr);
    said.assert_says("not delivered: 2 not confirmed");
    assert!(store.log().profiles.len() > 2);
}

fn a_store_that_never_answers_stalls_nothing_and_fails_the_run() {
    let lab = Lab::new();
    lab.build("split");
    let store = Store::start(|_, _| Behaviour::NeverAnswer);
    let line = format!("$PROFILE --every 400ms -o %s.%3f.folded --push {} -- ./split 2", store.url());
    let said = run(&mut lab.shell(&line));
    let periods = lab.sh("ls *.folded").stdout.lines().count();
    assert!(said.status.code() == Some(1) && periods >= 5, "{}", said.stderr);
    said.assert_says(&format!("{periods} of {periods} periods were not delivered: {periods} still waiting"));
    let due = ["small", "medium", "large"].map(|name| said.samples_due(name)).iter().sum();
    let taken = bounds::count(files(&lab).weight("main"), due);
    taken.allowing(0.05, "a virtual machine's timer is held up").assert(0.25, &said.stderr);
}

fn a_refusal_is_told_in_the_stores_words_and_is_not_repeated() {
    let lab = Lab::new();
    let words = "label \u{1b}[31mtoo long";
    let store = Store::start(move |number, _| match number {
        1 => Behaviour::Fail(400, String::new(), words.into()),
        2 => Behaviour::Fail(200, "Content-Type: text/plain".into(), "healthy".into()),
        3 => Behaviour::Fail(429, String::new(), "Maximum active series limit exceeded (5000/5000)".into()),
        4 => Behaviour::Fail(400, String::new(), "outside of ingestion window".into()),
        _ => Behaviour::Accept,
    });
    let said =
        run(&mut lab.shell(&format!("$PROFILE -q -t 1.5 --every 200ms --push {} -- sleep 9", store.url())));
    let requests = store.log().requests.len();
    assert_eq!((said.status.code(), store.log().profiles.len()), (Some(1), requests - 4), "{}", said.stderr);
    for words in [
        "400 Bad Request: label ?[31mtoo long",
        "a page of text",
        "(5000/5000)",
        "ingestion window",
        &format!("4 of {requests} periods"),
    ] {
        said.assert_says(words);
    }
}

crate::tests! {
    after_an_outage_every_period_arrives_with_the_weights_of_its_file,
    #[sleeps] what_the_store_may_have_kept_is_not_sent_again,
    a_store_that_never_answers_stalls_nothing_and_fails_the_run,
    #[sleeps] a_refusal_is_told_in_the_stores_words_and_is_not_repeated,
}
