//! Events in order of time go in; a recording comes out.

use std::time::Duration;

use anyhow::{Context, Result};

use super::assemble::Assembler;
use super::frames::{Marker, RawFrame};
use super::processes::Processes;
use super::workers::{Job, Workers};
use super::{RecordPlan, Recording};
use crate::capture::{CaptureReport, Event, EventKind, Feedback};
use crate::measure::cpu::SampleCount;
use crate::profile::{Tree, Unit};
use crate::symbolize::NamePool;
use crate::target::Scope;
use crate::target::cpu_time::CpuTime;
use crate::units::{Pid, Weight};

pub struct Pipeline {
    processes: Processes,
    workers: Workers,
    names: NamePool,
    samples: SampleCount,
    submitted: Weight,
    /// Without user frames, a sample in user mode has nothing to show.
    kernel_only: bool,
}

/// A ring that waits behind hundreds of the target's threads overflows. This changes when we run,
/// and not how much. It holds for this thread and those that it starts, and needs privileges.
fn raise_priority() {
    const URGENT: i32 = -15;
    let _ = rustix::process::setpriority_process(None, URGENT);
}

impl Pipeline {
    pub fn start(scope: &Scope, plan: &RecordPlan) -> Result<Self> {
        let start = || {
            let names = NamePool::start(&plan.names, plan.cpus.clamp(1, 4))?;
            // Only from here on: parsing debug information is heavy, and can wait.
            raise_priority();
            let workers = Workers::start(plan, (plan.cpus / 8).clamp(2, 16), &names.wanted)?;
            let (samples, submitted) = Default::default();
            let processes = Processes::new(scope, plan)?;
            std::io::Result::Ok(Self {
                processes,
                workers,
                names,
                samples,
                submitted,
                kernel_only: !plan.user_frames,
            })
        };
        start().context("cannot start the workers")
    }

    pub fn read_processes(&mut self, scope: &Scope) {
        self.processes.read_members(scope);
    }

    pub fn living_processes(&self) -> impl Iterator<Item = Pid> {
        self.processes.living()
    }

    pub fn weight_so_far(&self) -> Weight {
        self.submitted
    }

    pub fn feedback(&self) -> impl Iterator<Item = Feedback> {
        self.workers.feedback.try_iter()
    }

    pub fn process(&mut self, events: impl Iterator<Item = Event>) {
        self.processes.jits.refresh();
        for event in events {
            let EventKind::Sample { stack, weight } = event.kind else {
                self.processes.apply(event);
                continue;
            };
            self.samples.add(weight);
            if self.kernel_only && stack.kernel.is_empty() {
                continue;
            }
            if let Some(ticket) = self.processes.ticket(event.task, event.time, stack) {
                self.processes.charge(event.task.pid, weight);
                self.submitted += weight;
                self.workers.submit(Job { ticket, tally: weight.into() });
            }
        }
        self.workers.flush();
    }

    pub fn finish(mut self, capture: CaptureReport, length: Duration, used: Option<CpuTime>) -> Recording {
        let only_label = self.processes.only_label();
        self.processes.forget_all();
        let parts = self.workers.finish();
        let names = self.names.finish();
        let unwound: Weight = parts.iter().map(|part| part.stacks.total()).sum();
        let lost = capture.lost + self.submitted.saturating_sub(unwound);
        let unsampled =
            used.zip(capture.pace).map(|(used, pace)| self.samples.shortfall(capture.lost, used, pace));
        // How much of it was in the kernel is unknown.
        let unsampled = unsampled.filter(|_| !self.kernel_only).unwrap_or_default();
        let mut missing = Tree::default();
        for (marker, weight) in [(Marker::Lost, lost), (Marker::Unsampled, unsampled)] {
            if weight > Weight::ZERO {
                missing.add(
                    &Vec::from_iter(
                        only_label.map(RawFrame::Label).into_iter().chain([RawFrame::Marker(marker)]),
                    ),
                    weight,
                );
            }
        }
        let mut assembler = Assembler::new(&names, &self.processes.labels, &self.processes.jits);
        let (mut whole, mut failures) = (Weight::ZERO, std::collections::BTreeMap::new());
        assembler.add(&missing);
        for part in parts {
            assembler.add(&part.stacks);
            whole += part.whole;
            part.failures
                .into_iter()
                .for_each(|(failure, weight)| *failures.entry(failure).or_default() += weight);
        }
        let (stacks, frames, name_gaps) = assembler.finish();
        Recording {
            stacks,
            unit: Unit::Samples,
            length,
            capture,
            used,
            measured: unwound,
            whole,
            failures,
            frames,
            name_gaps,
            lost,
            unsampled,
            heaviest: self.processes.heaviest,
            runtimes: self.processes.jits.runtimes().collect(),
            notes: names.notes,
        }
    }
}
