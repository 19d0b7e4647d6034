//! The one loop of periods. It cuts a recording when a policy says so, and a thread of its own names each period and
//! hands it to a sink while the next is being recorded.

use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use crossbeam_channel::{Receiver, bounded};
use rustc_hash::FxHashSet;

use crate::analysis::Analysis;
use crate::machine::priority::yield_to_target;
use crate::recorder::{Period, Recorder};
use crate::report::Console;
use crate::report::cost::Cost;
use crate::session::Session;
use crate::sink::{Recording, rescue};
use crate::warning::Warning;

/// Decides when to cut. It runs on the recorder's thread, so it must not block.
pub trait Policy<A: Analysis + ?Sized> {
    /// What the sink is told of each period.
    type Label: Send;

    /// Is asked before each round, with the time that the recording has left.
    fn turn(&mut self, recorder: &mut Recorder<A>, left: Duration) -> Turn<A, Self::Label>;

    /// Returns the time since the start at which the next cut is due, if it has to be punctual.
    fn next_cut(&self) -> Option<Duration> {
        None
    }

    /// Returns the words beside the progress bar.
    fn progress(&self, _: &mut Recorder<A>) -> String {
        String::new()
    }

    fn shows_progress(&self) -> bool {
        true
    }

    /// Is called once the recording has stopped, and returns the label of the last period.
    fn end(self) -> Self::Label;
}

pub enum Turn<A: Analysis + ?Sized, Label> {
    Continue,
    Cut(Label),
    /// Findings that have no stacks need no cut.
    Pass(A::Findings),
    Stop,
}

/// Takes the finished periods, on the writer's thread. Their warnings have been shown by then.
pub trait Sink<A: Analysis + ?Sized>: Send {
    type Label;

    /// When more periods than this wait for the sink, the rings overflow, and the loss is reported.
    const MAX_WAITING: usize = 4;

    /// An error is shown at once and fails the run, but the recording goes on.
    fn take(&mut self, recording: Recording<A::Findings>, label: Self::Label) -> Result<()>;

    fn take_without_stacks(&mut self, _: A::Findings) {}

    /// A sink that can take no more ends the recording.
    fn is_closed(&self) -> bool {
        false
    }

    /// Is not called if the recording itself has failed.
    fn end(self) -> Ending;
}

/// What is left to say when a sink has ended, in the order in which it is said.
#[derive(Default)]
pub struct Ending {
    pub says_cost: bool,
    /// There were several results, so the errors of those that could not be written may have scrolled away.
    pub lists_rescues: bool,
    pub error: Option<anyhow::Error>,
    pub outcome: Outcome,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Outcome {
    #[default]
    Delivered,
    /// Nothing was recorded. A command that failed may be why, so its status comes before ours.
    Empty,
    /// The user has been told why.
    Failed,
}

enum Delivery<Label, Findings> {
    Period(Box<Period<Findings>>, Label),
    LastPeriod(Box<Period<Findings>>, Label),
    WithoutStacks(Findings),
}

pub fn run<A, P, S>(session: &mut Session, recorder: Recorder<A>, mut policy: P, sink: S) -> Result<ExitCode>
where
    A: Analysis + ?Sized,
    P: Policy<A>,
    S: Sink<A, Label = P::Label>,
{
    /// The writer does what a main thread would, and so has as much stack.
    const STACK_SIZE: usize = 8 << 20;
    let console = &session.user.console.clone();
    let outcome = thread::scope(|scope| {
        let (deliveries, queue) = bounded(S::MAX_WAITING);
        let writer = thread::Builder::new().name("writer".into()).stack_size(STACK_SIZE);
        let writer = writer
            .spawn_scoped(scope, || write_all(queue, sink, console))
            .context("cannot start a thread")?;
        // Only a writer that has ended refuses a delivery, and the round then ends the recording.
        let deliver = |delivery| _ = deliveries.send(delivery);
        let last = session.record(recorder, policy.shows_progress(), |recorder, left| {
            console.show_progress(recorder.elapsed(), || policy.progress(recorder));
            match policy.turn(recorder, left) {
                Turn::Continue => {}
                Turn::Cut(label) => deliver(Delivery::Period(recorder.cut()?.into(), label)),
                Turn::Pass(findings) => deliver(Delivery::WithoutStacks(findings)),
                Turn::Stop => return Ok(None),
            }
            let to_next_cut = policy.next_cut().map_or(left, |due| due.saturating_sub(recorder.elapsed()));
            Ok((!writer.is_finished()).then_some(left.min(to_next_cut)))
        })?;
        deliver(Delivery::LastPeriod(last.into(), policy.end()));
        writer.join().map_err(|_| anyhow!("a fault in the profiler ended the writing of the result"))
    })?;
    Ok(match outcome {
        Outcome::Delivered => session.status().into(),
        Outcome::Empty => session.status().max(1).into(),
        Outcome::Failed => ExitCode::FAILURE,
    })
}

fn write_all<A: Analysis + ?Sized, S: Sink<A>>(
    queue: Receiver<Delivery<S::Label, A::Findings>>,
    mut sink: S,
    console: &Console,
) -> Outcome {
    yield_to_target();
    let (mut said, mut cost, mut has_failed) = (OnceEach::default(), Cost::default(), false);
    let mut is_over = false;
    while !is_over && !sink.is_closed() {
        let Ok(delivery) = queue.recv() else { return Outcome::Failed };
        is_over = matches!(delivery, Delivery::LastPeriod(..));
        match delivery {
            Delivery::WithoutStacks(findings) => sink.take_without_stacks(findings),
            Delivery::Period(period, label) | Delivery::LastPeriod(period, label) => {
                let recording = period.finish();
                if is_over {
                    console.end_progress();
                }
                cost.add(&recording.measurement);
                said.note(&recording.warnings, console);
                has_failed |= sink.take(recording, label).inspect_err(|error| console.warn(error)).is_err();
            }
        }
    }
    let Ending { says_cost, lists_rescues, error, outcome } = sink.end();
    if says_cost {
        console.say(&cost.line());
    }
    if let Some(summary) = rescue::summary().filter(|_| lists_rescues) {
        console.tell(&summary);
    }
    if let Some(error) = error {
        console.error(&error);
        return Outcome::Failed;
    }
    if has_failed && outcome != Outcome::Empty { Outcome::Failed } else { outcome }
}

/// Shows each warning once, however many periods have it.
#[derive(Default)]
pub struct OnceEach(FxHashSet<String>);

impl OnceEach {
    pub fn note(&mut self, warnings: &[Warning], console: &Console) {
        const MAX_NOTES: usize = 1000;
        for warning in warnings {
            if self.0.len() < MAX_NOTES && self.0.insert(warning.to_string()) {
                console.note(warning);
            }
        }
    }
}
