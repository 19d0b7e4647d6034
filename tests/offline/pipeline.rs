//! From made-up events to named stacks.

use std::sync::Arc;

use flame_profile::capture::{Event, EventKind};
use flame_profile::memory::LiveMemory;
use flame_profile::runtime::{Activity, Calls, Gap, Interpreters, LanguageId, Names, Runtime, ScriptSample};
use flame_profile::scope::Scope;
use flame_profile::stacks::{PendingStack, Processes, StackPool};
use flame_profile::symbolize::NamePool;
use flame_profile::sys::walker::WalkerLayout;
use flame_profile::units::{Address, Pid, Task, Timestamp, Weight};
use flame_profile::unwind::RawStack;

use crate::fake::{self, FIRST_PID, Program, event, sample};

const PARENT: u32 = FIRST_PID;
const CHILD: u32 = FIRST_PID + 1;

fn executed(time: u64, pid: u32, name: &str) -> Event {
    event(time, pid, EventKind::Exec { name: name.into() })
}

fn folded(events: Vec<Event>, lost: u64) -> String {
    fake::folded(fake::record([events].into_iter(), Weight(lost)))
}

#[test]
fn each_sample_has_the_code_of_its_moment_in_whatever_order_it_comes() {
    let (old, new) = (Program::new(), Program::in_capitals());
    let mut events = vec![
        executed(1, PARENT, "parent"),
        old.mapped(2, PARENT),
        sample(3, PARENT, 1),
        event(4, CHILD, EventKind::Fork { parent: Task::new(PARENT, PARENT) }),
        sample(5, CHILD, 2),
        executed(6, CHILD, "child"),
        sample(7, CHILD, 1),
        new.mapped(8, CHILD),
        sample(9, CHILD, 1),
        event(10, CHILD, EventKind::Exit),
        sample(11, CHILD, 1),
        sample(12, PARENT, 1),
    ];
    let expected = "child;[truncated];[unknown] 1\nchild;_START;CALLER;LEAF 2\n\
                    parent;_start;caller;caller;leaf 1\nparent;_start;caller;leaf 2\n";
    for seed in 0..5 {
        fastrand::Rng::with_seed(seed).shuffle(&mut events);
        assert_eq!(folded(events.clone(), 0), expected);
    }
}

#[test]
fn a_reused_pid_is_another_process() {
    let program = Program::new();
    let events = vec![
        executed(1, CHILD, "first"),
        program.mapped(2, CHILD),
        executed(3, PARENT, "parent"),
        event(4, CHILD, EventKind::Fork { parent: Task::new(PARENT, PARENT) }),
        sample(5, CHILD, 1),
    ];
    assert_eq!(folded(events, 0), "parent;[truncated];[unknown] 1\n");
}

#[test]
fn kernel_frames_without_names_are_one_frame_and_losses_are_a_box() {
    let stack =
        Box::new(RawStack { kernel: vec![Address(3), Address(2), Address(1)], ..RawStack::default() });
    let events =
        vec![executed(1, PARENT, "worker"), event(2, PARENT, EventKind::Sample { stack, weight: Weight(4) })];
    assert_eq!(folded(events, 7), "[lost] 7\nworker;[kernel]_[k] 4\n");
}

#[test]
fn no_weight_is_dropped_between_the_workers() {
    let program = Program::new();
    let first = vec![executed(0, PARENT, "p"), program.mapped(1, PARENT)];
    let rounds = (0..200u32).map(move |round| match round {
        0 => first.clone(),
        _ => (1..=300).map(|depth| sample(1 + u64::from(round), PARENT, depth)).collect(),
    });
    let recording = fake::record(rounds, Weight::ZERO);
    assert_eq!(
        (recording.measurement.quality.whole, recording.rows.total()),
        (Weight(199 * 300), Weight(199 * 300))
    );
    assert!(fake::folded(recording).lines().all(|line| line.ends_with(";caller;leaf 199")));
}

struct Faulty;

impl Runtime for Faulty {
    fn walker_layout(&self) -> Option<WalkerLayout> {
        None
    }

    fn read(&self, _: &ScriptSample<'_>, _: &mut Names, _: &mut Calls) -> Result<Option<Activity>, Gap> {
        panic!("a planted fault")
    }
}

#[test]
fn a_panic_in_a_worker_costs_one_stack() {
    let mut pool =
        StackPool::start(Default::default(), NamePool::start(&fake::names(), 1, false).unwrap()).unwrap();
    let mut processes = Processes::new(&Scope::Machine, Default::default(), [].into()).unwrap();
    let submit = |is_faulty: bool| {
        let mut stack = PendingStack::new(
            &mut processes,
            Task::new(PARENT, PARENT),
            Timestamp(0),
            Some(fake::raw_stack(1)),
        );
        let runtimes = vec![(LanguageId::all().next().unwrap(), Arc::new(Faulty) as _)];
        stack.code.runtimes.0 =
            is_faulty.then(|| Interpreters::new(runtimes, Box::new(LiveMemory::of(Pid(PARENT)))).into());
        pool.submit(stack)
    };
    let ids = [false, true, false].map(submit);
    let named = pool.finish().name(&Default::default(), false);
    assert_eq!(ids.map(|id| named.node(&id).is_some()), [true, false, true]);
    assert!(named.warnings[0].problem.contains("cost 1 stack"));
}
