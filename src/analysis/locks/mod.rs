//! `--locks`: the waits that are for a lock, each with that lock on top.

mod holders;
mod kernel;
mod table;
mod tenures;

use std::collections::BTreeSet;

pub(super) use self::holders::Holders;
pub use self::kernel::KernelLocks;
use super::waits::{self, WaitOptions, WaitSelection, Waits};
use super::{Advice, Analysis, Context, Event, Measurement, Metric, Missing, Needs, PeriodEnd, Summary};
use crate::capture::{CaptureReport, Reason};
use crate::locks;
use crate::profile::{ContendedLock, Marker, Unit};
use crate::rows::subject::Subject;
use crate::rows::{Row, Rows, Tag, find_tag};
use crate::text::duration;
use crate::units::{Timestamp, Weight};
use crate::warning::Warning;

static METRIC: Metric = Metric {
    title: "Lock contention flame graph",
    unit: Unit::Microseconds,
    quantity: "delay",
    words: "of waiting for locks",
};

pub struct Locks {
    waits: Waits,
}

impl Locks {
    pub fn new(wakers: bool) -> Self {
        let selection = WaitSelection { reasons: vec![Reason::Sleep], ..WaitSelection::default() };
        let options = WaitOptions {
            selection,
            wakers,
            keeps_lengths: true,
            has_subjects: true,
            ..WaitOptions::default()
        };
        Self { waits: Waits::new(options) }
    }
}

impl Analysis for Locks {
    type Findings = Box<dyn Summary>;

    fn metric(&self) -> &'static Metric {
        &METRIC
    }

    fn needs(&self) -> Needs {
        let waits = self.waits.needs();
        Needs { own_code: true, wait_log: waits.wakers, ..waits }
    }

    fn has_running_total(&self) -> bool {
        false
    }

    fn start(&mut self, time: Timestamp, capture: &CaptureReport) {
        self.waits.start(time, capture);
    }

    fn event(&mut self, event: Event<'_>, context: &mut Context<'_>) {
        self.waits.event(event, context);
    }

    fn stop_at(&mut self, time: Timestamp) {
        self.waits.stop_at(time);
    }

    fn end_period(&mut self, end: PeriodEnd, context: &mut Context<'_>) -> Self::Findings {
        Box::new(LockSummary {
            waits: self.waits.end_period(end, context),
            shows_holders: self.needs().wakers,
            in_doubt: Weight::ZERO,
            relayed: Weight::ZERO,
            unseen: BTreeSet::new(),
            table: Vec::new(),
        })
    }
}

struct LockSummary {
    waits: Box<dyn Summary>,
    shows_holders: bool,
    /// No name tells whether this much waiting is for a lock.
    in_doubt: Weight,
    /// This much waiting was not ended by the holder's own call.
    relayed: Weight,
    unseen: BTreeSet<&'static str>,
    table: Vec<ContendedLock>,
}

impl Summary for LockSummary {
    fn events(&self, capture: &CaptureReport) -> String {
        self.waits.events(capture)
    }

    fn missing(&self, measurement: &Measurement) -> Missing {
        self.waits.missing(measurement)
    }

    fn refine(&mut self, rows: &mut Rows, measurement: &mut Measurement) {
        self.unseen = waits::unseen_waits(rows);
        let holders = self.shows_holders.then(|| Holders::find(rows));
        self.relayed = holders.as_ref().map_or(Weight::ZERO, |holders| holders.relayed(rows));
        let heaviest = holders.as_ref().map(|holders| holders.heaviest_by(rows, |_, lock| lock.name.clone()));
        let moved = rows.map(|rows, id, row| {
            if find_tag!(row.tags, Lock).is_none() && !row.tags.has(&Tag::Missing(Marker::Lost)) {
                let futex = find_tag!(row.tags, WaitsOn).and_then(Subject::futex);
                if locks::is_in_doubt(&rows.user_frames(row.stack), futex) {
                    self.in_doubt += rows.weight(id);
                }
                return None;
            }
            // The kernel's part of these waits is always the same.
            let waker = row.waker.as_ref().map(|waker| waker.outside_kernel(rows));
            let tags = row.tags.only(|tag| !matches!(tag, Tag::WaitsOn(_)));
            Some(Row { tags, stack: rows.outside_kernel(row.stack), waker, ..row.clone() })
        });
        self.table = table::by_lock(rows, &heaviest.unwrap_or_default());
        holders.into_iter().for_each(|holders| holders.blame(rows, &moved));
        measurement.quality = rows.quality();
    }

    fn locks(&self) -> Vec<ContendedLock> {
        self.table.clone()
    }

    fn remarks(&self, _: &CaptureReport) -> Vec<Warning> {
        let in_doubt = (self.in_doubt > Weight::ZERO).then(|| {
            Warning::with_figures("waits in doubt", format!(
                "{} of waiting is left out, since its functions have no names to tell a lock by; --off-cpu shows it",
                METRIC.amount(self.in_doubt)
            ))
        });
        let relayed = (self.relayed > Weight::ZERO).then(|| {
            Warning::with_figures("relayed waits", format!(
                "{} of waiting has no holder, since the waiters were woken only when the interpreter's lock was next given \
                 up; --off-cpu shows who sleeps while holding a lock",
                METRIC.amount(self.relayed)
            ))
        });
        self.unseen.iter().map(|&remark| remark.into()).chain(in_doubt).chain(relayed).collect()
    }

    fn advice(&self, measurement: &Measurement) -> Vec<Advice> {
        vec![measurement.on_lost("waits of any kind came faster than they could be read; narrow the target")]
    }

    fn why_empty(&self, measurement: &Measurement) -> String {
        format!(
            "no thread was seen to sleep on a lock in {}\nA lock that spins shows without --locks, and other waits with --off-cpu.",
            duration(measurement.length)
        )
    }
}
