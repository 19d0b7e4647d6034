//! What `diagnose` records: wall-clock time, with the lock or the file of each wait on top, and each lock's holder.

use super::locks::Holders;
use super::waits::{WaitOptions, Waits};
use super::{
    Advice, Analysis, Change, Context, Event, Input, Measurement, Metric, Missing, Needs, PeriodEnd, Summary,
};
use crate::capture::CaptureReport;
use crate::locks::Lock;
use crate::rows::subject::{Subject, may_be_a_lock};
use crate::rows::{Row, Rows, Tag, find_tag};
use crate::stacks::PendingStack;
use crate::units::Timestamp;
use crate::warning::Warning;

pub struct Diagnose {
    waits: Waits,
    pub forks: Forks,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Forks {
    pub processes: u64,
    pub threads: u64,
}

impl Default for Diagnose {
    fn default() -> Self {
        let options = WaitOptions {
            is_wall_clock: true,
            wakers: true,
            keeps_lengths: true,
            has_subjects: true,
            keeps_waker: Some(may_hand_a_lock_over),
            ..WaitOptions::default()
        };
        Self { waits: Waits::new(options), forks: Forks::default() }
    }
}

/// The wakers of other waits would be unwound for nothing.
fn may_hand_a_lock_over(sleeper: &PendingStack, waker: Option<&PendingStack>) -> bool {
    // A server's processes hand their locks over by signals and semaphores.
    let is_a_sibling = |waker: &PendingStack| {
        waker.task.process == sleeper.task.process && waker.task.id.pid != sleeper.task.id.pid
    };
    waker.is_some_and(is_a_sibling) || may_be_a_lock(sleeper)
}

impl Analysis for Diagnose {
    type Findings = Box<dyn Summary>;

    fn metric(&self) -> &'static Metric {
        self.waits.metric()
    }

    fn needs(&self) -> Needs {
        Needs { can_lack_wakers: true, own_code: true, wait_log: true, ..self.waits.needs() }
    }

    fn has_running_total(&self) -> bool {
        false
    }

    fn start(&mut self, time: Timestamp, capture: &CaptureReport) {
        self.waits.start(time, capture);
    }

    fn event(&mut self, event: Event<'_>, context: &mut Context<'_>) {
        if matches!(event.input, Input::Changed(Change::Fork)) {
            *if event.task.is_main_thread() { &mut self.forks.processes } else { &mut self.forks.threads } +=
                1;
        }
        self.waits.event(event, context);
    }

    fn stop_at(&mut self, time: Timestamp) {
        self.waits.stop_at(time);
    }

    fn end_period(&mut self, end: PeriodEnd, context: &mut Context<'_>) -> Self::Findings {
        Box::new(DiagnoseSummary { waits: self.waits.end_period(end, context) })
    }
}

struct DiagnoseSummary {
    waits: Box<dyn Summary>,
}

impl Summary for DiagnoseSummary {
    fn events(&self, capture: &CaptureReport) -> String {
        self.waits.events(capture)
    }

    fn missing(&self, measurement: &Measurement) -> Missing {
        self.waits.missing(measurement)
    }

    fn refine(&mut self, rows: &mut Rows, measurement: &mut Measurement) {
        let group = |row: &Row, lock: &Lock| (row.process().cloned(), lock.name.clone());
        let holders = Holders::find(rows).heaviest_by(rows, group);
        rows.wait_log = Vec::new();
        rows.map(|rows, _, row| {
            let (lock, futex) =
                (find_tag!(row.tags, Lock), find_tag!(row.tags, WaitsOn).and_then(Subject::futex));
            // Who ends a wait tells a queue for a resource from one for jobs.
            let waker = row.waker.as_ref().filter(|_| lock.is_some() || futex.is_some() && row.was_woken());
            let holder = lock.and_then(|lock| holders.get(&group(row, lock))).cloned().map(Tag::Holder);
            let tags = row
                .tags
                .iter()
                .filter(|tag| !matches!(tag, Tag::WaitsOn(_)))
                .cloned()
                .chain(holder)
                .collect();
            Some(Row { tags, waker: waker.map(|waker| waker.outside_kernel(rows)), ..row.clone() })
        });
        self.waits.refine(rows, measurement);
    }

    fn remarks(&self, capture: &CaptureReport) -> Vec<Warning> {
        self.waits.remarks(capture)
    }

    fn advice(&self, _: &Measurement) -> Vec<Advice> {
        Vec::new()
    }

    fn why_empty(&self, measurement: &Measurement) -> String {
        self.waits.why_empty(measurement)
    }
}
