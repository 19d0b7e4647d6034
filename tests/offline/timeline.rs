//! The accounting of waits, against made-up schedules.

use std::time::Duration;

use flame_profile::analysis::waits::timeline::{Slice, SliceState, Timeline};
use flame_profile::capture::{Reason, Scheduling, Wait};
use flame_profile::units::{Task, Timestamp, Weight};
use proptest::collection::vec;
use proptest::prelude::*;

const START: u64 = 1000;
const END: u64 = 9000;

/// A stack is a number.
#[derive(Clone, Debug)]
enum Record {
    Born,
    Exited,
    Sample,
    Change(Scheduling<usize>),
}

fn at(micros: u64) -> Timestamp {
    Timestamp(micros * 1000)
}

fn account(records: &[(u64, u32, Record)], is_wall_clock: bool) -> Vec<Slice<usize>> {
    let mut timeline = Timeline::new(at(START), is_wall_clock.then_some(Duration::from_micros(400)));
    timeline.ends_at(at(END));
    for (time, tid, record) in records.iter().cloned() {
        let task = Task::new(1, tid);
        match record {
            Record::Born => timeline.forked(task, at(time)),
            Record::Exited => timeline.exited(task, at(time)),
            Record::Sample => timeline.sampled(task, at(time), usize::MAX, Weight::ONE),
            Record::Change(change) => timeline.apply(task, at(time), change),
        }
    }
    timeline.finish();
    timeline.take_slices()
}

fn micros(slices: &[Slice<usize>], is_wanted: impl Fn(&Slice<usize>) -> bool) -> u64 {
    slices.iter().filter(|slice| is_wanted(slice)).map(|slice| slice.time).sum::<Duration>().as_micros()
        as u64
}

fn waited_in(slices: &[Slice<usize>], wanted: usize) -> u64 {
    micros(
        slices,
        |slice| matches!(slice.state, SliceState::Waiting { stack: Some(stack), .. } if stack == wanted),
    )
}

#[test]
fn a_deep_stack_keeps_the_time_of_the_samples_that_were_passed_over() {
    const DEEP: usize = 1;
    const SHALLOW: usize = 2;
    let (mut timeline, task) = (Timeline::new(at(0), Some(Duration::from_micros(400))), Task::new(1, 1));
    timeline.ends_at(at(8000));
    timeline.apply(task, at(0), Scheduling::Present);
    // Three ticks in four are deep, and one deep tick in twenty is drawn.
    for tick in 1..=80 {
        match (tick % 4, tick % 27) {
            (0, _) => timeline.sampled(task, at(100 * tick), SHALLOW, Weight::ONE),
            (_, 7) => timeline.sampled(task, at(100 * tick), DEEP, Weight(20)),
            _ => timeline.apply(task, at(100 * tick), Scheduling::PassedOver),
        }
    }
    timeline.finish();
    let slices = timeline.take_slices();
    let running = |state| micros(&slices, |slice| slice.state == state);
    assert_eq!([SliceState::Drawn(DEEP), SliceState::Sampled(SHALLOW)].map(running), [6000, 2000]);
}

#[test]
fn deep_waits_that_were_passed_over_give_no_time_to_the_samples_after_them() {
    const WAITING: usize = 1;
    const RUNNING: usize = 2;
    let (mut timeline, task) = (Timeline::new(at(0), Some(Duration::from_micros(400))), Task::new(1, 1));
    timeline.ends_at(at(8000));
    timeline.apply(task, at(0), Scheduling::Present);
    for turn in 0..20 {
        timeline.sampled(task, at(400 * turn + 100), RUNNING, Weight::ONE);
        let (since, end) = (at(400 * turn + 100), at(400 * turn + 400));
        timeline.apply(task, end, Scheduling::WaitInDraw(Duration::from_micros(300)));
        if turn % 10 == 2 {
            let stands_for = Some(Duration::from_micros(3000));
            let wait = Wait { since, reason: Reason::Sleep, stack: Some(WAITING), stands_for };
            timeline.apply(task, end, Scheduling::Waited(wait));
        }
    }
    timeline.finish();
    let slices = timeline.take_slices();
    let running = slices.iter().filter(|slice| slice.state == SliceState::Sampled(RUNNING));
    assert_eq!(Vec::from_iter(running.map(|slice| slice.time.as_micros())), [100; 20]);
    assert_eq!(waited_in(&slices, WAITING), 6000);
}

/// Waits that may begin before the recording and end after it.
fn any_schedule() -> impl Strategy<Value = Vec<(u64, u64)>> {
    vec((2..900u64, 2..2500u64), 1..12).prop_map(|turns| {
        let mut now = 0;
        let advance = |(running, waiting)| {
            now += running + waiting;
            (now - waiting, now)
        };
        turns.into_iter().map(advance).collect()
    })
}

/// As either way to capture reports a schedule; the stack of each wait is its index.
fn records_of(schedule: &[(u64, u64)], is_bpf: bool) -> Vec<(u64, u32, Record)> {
    let mut records = vec![(START, Scheduling::Present)];
    for (stack, &(from, to)) in
        schedule.iter().enumerate().filter(|(_, (from, to))| *to > START && *from < END)
    {
        let seen = |stack| Scheduling::SeenWaiting { from: at(START), reason: Reason::Sleep, stack };
        let whole = Wait { since: at(from), reason: Reason::Sleep, stack: Some(stack), stands_for: None };
        records.extend(match (is_bpf, from < START) {
            (true, true) => vec![(START, seen(None)), (to, Scheduling::FirstResumed(stack))],
            (true, false) => vec![(to, Scheduling::Waited(whole))],
            (false, true) => vec![(START, seen(Some(stack))), (to, Scheduling::Resumed)],
            (false, false) => vec![
                (from, Scheduling::Leaving(stack)),
                (from, Scheduling::Left(Reason::Sleep)),
                (to, Scheduling::Resumed),
            ],
        });
    }
    let mut records: Vec<_> =
        records.into_iter().map(|(time, change)| (time, 1, Record::Change(change))).collect();
    let is_running = |time: &u64| !schedule.iter().any(|(from, to)| (from..=to).contains(&time));
    records.extend((START..END).step_by(100).filter(is_running).map(|time| (time, 1, Record::Sample)));
    records.sort_by_key(|(time, ..)| *time);
    records
}

fn within_recording((from, to): (u64, u64)) -> u64 {
    to.min(END).saturating_sub(from.max(START))
}

fn any_record() -> impl Strategy<Value = (u64, u32, Record)> {
    (0..10_000u64, 1..4u32, 0..11, 0..10_000u64).prop_map(|(time, tid, choice, other)| {
        let wait = |stands_for| {
            Scheduling::Waited(Wait { since: at(other), reason: Reason::Disk, stack: Some(0), stands_for })
        };
        let change = match choice {
            0 => return (time, tid, Record::Sample),
            1 => return (time, tid, Record::Born),
            2 => Scheduling::Left(Reason::Runnable),
            3 => Scheduling::Resumed,
            4 => Scheduling::FirstResumed(0),
            5 => Scheduling::SeenWaiting { from: at(other), reason: Reason::Sleep, stack: None },
            6 => wait(None),
            7 => wait(Some(Duration::from_micros(other))),
            8 => Scheduling::Lost(Duration::from_micros(other)),
            9 => Scheduling::BlindUntil(at(other)),
            _ => Scheduling::Leaving(0),
        };
        (time, tid, Record::Change(change))
    })
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn each_wait_has_its_part_of_the_recording_even_if_records_are_doubled(schedule in any_schedule(), is_bpf: bool, is_wall_clock: bool, copies in 1..=2usize) {
        let records: Vec<_> = records_of(&schedule, is_bpf).into_iter().flat_map(|record| vec![record; copies]).collect();
        let slices = account(&records, is_wall_clock);
        for (stack, &wait) in schedule.iter().enumerate() {
            prop_assert_eq!(waited_in(&slices, stack), within_recording(wait));
        }
        let waited: u64 = schedule.iter().copied().map(within_recording).sum();
        prop_assert_eq!(micros(&slices, |_| true), if is_wall_clock { END - START } else { waited });
        prop_assert_eq!(micros(&slices, |slice| slice.state == SliceState::Lost), 0);
    }

    #[test]
    fn one_missing_switch_is_reported_as_lost_and_lengthens_no_wait(schedule in any_schedule(), missing: prop::sample::Index) {
        let mut records = records_of(&schedule, false);
        let is_switch = |record: &Record| matches!(record, Record::Change(Scheduling::Left(_) | Scheduling::Resumed));
        let switches: Vec<_> = (0..records.len()).filter(|&index| is_switch(&records[index].2)).collect();
        // Only a switch on each side can show that one is missing.
        prop_assume!(switches.len() > 2);
        records.remove(switches[1 + missing.index(switches.len() - 2)]);
        let slices = account(&records, false);
        for (stack, &wait) in schedule.iter().enumerate() {
            prop_assert!(waited_in(&slices, stack) <= within_recording(wait));
        }
        prop_assert!(micros(&slices, |_| true) >= schedule.iter().copied().map(within_recording).sum());
    }

    #[test]
    fn running_and_waiting_add_up_to_the_window_whatever_the_records(records in vec(any_record(), 0..60)) {
        let present = (1..4).map(|tid| (START, tid, Record::Change(Scheduling::Present)));
        let slices = account(&Vec::from_iter(present.chain(records)), true);
        for tid in 1..4 {
            prop_assert_eq!(micros(&slices, |slice| slice.task.tid.0 == tid), END - START);
        }
    }

    #[test]
    fn switches_in_any_order_give_no_more_waiting_than_there_was_time(schedule in any_schedule(), is_bpf: bool, seed: u64) {
        let mut records = records_of(&schedule, is_bpf);
        fastrand::Rng::with_seed(seed).shuffle(&mut records[1..]);
        prop_assert!(micros(&account(&records, false), |_| true) <= END - START);
    }
}

#[test]
fn a_thread_adds_up_to_its_life_and_what_follows_its_exit_is_ignored() {
    let change = Record::Change;
    let records = [
        (2000, 1, Record::Born),
        (2100, 1, change(Scheduling::FirstResumed(7))),
        (2400, 1, Record::Sample),
        (3000, 1, Record::Exited),
        (3010, 1, change(Scheduling::Left(Reason::Sleep))),
    ];
    let slices = account(&records, true);
    let spent = |state| micros(&slices, |slice| slice.state == state);
    assert_eq!(
        (waited_in(&slices, 7), spent(SliceState::Sampled(usize::MAX)), spent(SliceState::Unsampled)),
        (100, 300, 600)
    );
    assert_eq!(slices.len(), 3);
}

#[test]
fn time_between_samples_is_placed_where_the_thread_ran() {
    const SECOND: u64 = 1_000_000;
    let (mut timeline, task) = (Timeline::new(at(0), Some(Duration::from_millis(40))), Task::new(1, 1));
    timeline.ends_at(at(4 * SECOND));
    timeline.apply(task, at(0), Scheduling::Present);
    // It runs for 10 µs in each 2 ms, but sleeps through the third second, and is never sampled.
    let naps = |from: u64, to: u64| (from..to).step_by(2000).map(|start| (start + 10, start + 2000));
    for (from, to) in
        naps(0, 2 * SECOND).chain([(2 * SECOND, 3 * SECOND)]).chain(naps(3 * SECOND, 4 * SECOND))
    {
        let wait = Wait { since: at(from), reason: Reason::Sleep, stack: Some(1), stands_for: None };
        timeline.apply(task, at(to), Scheduling::Waited(wait));
    }
    timeline.finish();
    let mut by_second = [0.0; 4];
    for Slice { time, during, .. } in
        timeline.take_slices().into_iter().filter(|slice| slice.state == SliceState::Unsampled)
    {
        let during = during.unwrap();
        for (second, total) in (0..).zip(&mut by_second) {
            let overlap =
                during.end.min(at((second + 1) * SECOND)).since(during.start.max(at(second * SECOND)));
            *total += time.as_secs_f64() * 1e3 * overlap.div_duration_f64(during.end.since(during.start));
        }
    }
    assert_eq!(by_second.map(|millis| format!("{millis:.1}")), ["5.0", "5.0", "0.0", "5.0"]);
}

#[test]
fn a_waker_belongs_only_to_the_wait_that_it_ended() {
    let waker = |time, stack| (time, 1, Record::Change(Scheduling::WokenBy(Task::new(2, 2), stack)));
    let wait = |from, to| {
        (
            to,
            1,
            Record::Change(Scheduling::Waited(Wait {
                since: at(from),
                reason: Reason::Sleep,
                stack: None,
                stands_for: None,
            })),
        )
    };
    let slices = account(&[waker(1500, 1), wait(2000, 3000), waker(4500, 2), wait(4000, 5000)], false);
    let wakers = slices.into_iter().map(|slice| {
        if let SliceState::Waiting { waker, .. } = slice.state { waker } else { unreachable!() }
    });
    assert_eq!(Vec::from_iter(wakers), [None, Some(2)]);
}
