//! Pairing and filters, on made-up hits.

use flame_profile::analysis::trace::Trace;
use flame_profile::capture::{Event, EventKind, HandlerId, Hit, Value};
use flame_profile::probe::ProbePlan;
use flame_profile::probe::filter::Filter;
use flame_profile::probe::spec::Watch;
use flame_profile::units::{Address, Task, Timestamp, Weight};

use crate::fake::{self, FIRST_PID};

/// A span's end is planned before its start.
const EXIT: HandlerId = HandlerId(0);
const ENTRY: HandlerId = HandlerId(1);

fn hit(time: u64, thread: u32, handler: HandlerId, argument: u64, losses: u32) -> Event {
    let values = vec![Value::Word(argument)];
    let hit = Hit {
        handler,
        weight: Weight::ONE,
        losses,
        task_stack: None,
        sp: Address(0),
        thread_name: [0; 16],
        values,
        stack: None,
    };
    Event {
        time: Timestamp(time),
        task: Task::new(FIRST_PID, FIRST_PID + thread),
        kind: EventKind::Hit(hit.into()),
    }
}

/// Returns each span's start and length, and how many never ended.
fn spans(filter: &str, hits: Vec<Event>) -> (Vec<(u64, u128)>, u64) {
    let mut plan =
        ProbePlan { watches: vec![Watch::parse("syscall:getppid").unwrap()], ..ProbePlan::default() };
    plan.filter = Some(Filter::parse(filter, &mut plan.columns).unwrap());
    let traced = fake::record_with(Box::new(Trace::new(plan)), [hits].into_iter(), Weight::ZERO).findings;
    let spans = traced.rows.rows.iter().map(|(row, ..)| (row.time.0, row.duration.unwrap().as_nanos()));
    (spans.collect(), traced.counts.unfinished)
}

#[test]
fn each_thread_pairs_its_own_calls_and_the_filter_sees_both_ends() {
    let hits = || {
        vec![
            hit(10, 1, ENTRY, 7, 0),
            hit(20, 2, ENTRY, 3, 0),
            hit(25, 1, EXIT, 7, 0),
            hit(60, 2, EXIT, 3, 0),
            hit(70, 1, ENTRY, 9, 0),
        ]
    };
    assert_eq!(spans("arg0 > 0", hits()), (vec![(10, 15), (20, 40)], 1));
    assert_eq!(spans("arg0 > 5", hits()).0, [(10, 15)]);
    assert_eq!(spans("arg0 > 0 && duration > 20", hits()).0, [(20, 40)]);
}

#[test]
fn an_end_after_a_loss_is_not_taken_for_that_of_an_earlier_start() {
    let hits = vec![
        hit(10, 1, ENTRY, 1, 0),
        hit(50, 1, EXIT, 1, 2),
        hit(60, 1, ENTRY, 1, 2),
        hit(65, 1, EXIT, 1, 2),
    ];
    assert_eq!(spans("arg0 > 0", hits), (vec![(60, 5)], 1));
}
