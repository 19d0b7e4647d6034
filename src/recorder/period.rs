//! From the end of a period to its result.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use super::meter::Readings;
use crate::analysis::{Findings, Measurement, Metric, Needs, Remedies};
use crate::capture::{Backend, CaptureReport, Source, to_use_bpf};
use crate::host::host;
use crate::lookups::{Descriptors, name_kernel_locks, tag_waits};
use crate::machine::{is_short_of_files, rights};
use crate::probe::allocators::heaps::UnseenHeap;
use crate::process::PeriodOfProcesses;
use crate::profile::Unit;
use crate::report::cost;
use crate::sink::{Aggregate, Recording};
use crate::stacks::{Level, UnnamedStacks};
use crate::units::Task;
use crate::warning::Warning;

/// What the pipeline made of one period, but for its stacks.
pub struct Gathered<F> {
    pub metric: &'static Metric,
    pub needs: Needs,
    pub findings: F,
    pub aggregate: Aggregate,
    pub processes: PeriodOfProcesses,
    pub lookups: Lookups,
    pub warnings: Vec<Warning>,
    pub error: Option<anyhow::Error>,
}

/// What was asked of the target while it was there.
pub struct Lookups {
    pub descriptors: Descriptors,
    pub queued: Vec<Task>,
    pub unseen_heaps: Vec<&'static UnseenHeap>,
    pub debug_dirs: Arc<[PathBuf]>,
}

/// A recording, or one period of it, that needs the target no more.
pub struct Period<F> {
    gathered: Gathered<F>,
    stacks: UnnamedStacks,

    readings: Readings,
    level: Level,
    start: SystemTime,
    is_short_of_files: bool,
}

impl<F: Findings> Period<F> {
    pub(super) fn new(
        gathered: Gathered<F>,
        mut stacks: UnnamedStacks,
        level: Level,
        readings: Readings,
        source: &mut dyn Source,
    ) -> Self {
        if readings.capture.names_kernel {
            stacks.name_kernel_by(|address| source.kernel_function(address));
        }
        Self {
            gathered,
            stacks,
            level,
            start: host().date_of(readings.start),
            readings,
            is_short_of_files: is_short_of_files(),
        }
    }

    /// Waits for the names, which may take long.
    pub fn finish(self) -> Recording<F> {
        let Self { gathered, mut stacks, readings, level, start, is_short_of_files } = self;
        let Gathered { metric, needs, mut findings, mut aggregate, processes, lookups, warnings, error } =
            gathered;

        aggregate.settle(&mut stacks);
        let mut named = stacks.name(&processes.jits, metric.unit != Unit::Samples);

        log::info!("named {} distinct frames", named.tree.frames().len());
        let Readings { capture, length, used, stretches, start: origin, .. } = readings;
        let grain = if metric.unit.is_a_count() { aggregate.heavy.grain() } else { Default::default() };
        let mut rows = aggregate.rows(&named, length, &processes.relabelled);
        if needs.wait_subjects {
            tag_waits(&mut rows, &lookups.descriptors, &lookups.debug_dirs);
        }
        name_kernel_locks(&mut rows);
        let mut measurement = Measurement {
            remedies: remedies(&capture),
            capture,
            length,
            used,
            stretches,
            quality: rows.quality(),
            total: rows.total(),
            grain,
            only_process: processes
                .only_process
                .as_ref()
                .map(|label| processes.relabelled.get(label).unwrap_or(label).clone()),
            queued: lookups.queued,
            unseen_heaps: lookups.unseen_heaps,
            pace_of_missing: None,
        };
        findings.complete(&mut rows, &mut measurement);
        let mut warnings = [std::mem::take(&mut named.warnings), warnings, readings.warnings].concat();
        warnings.extend(cost::warning(&measurement));
        Recording {
            metric,
            needs,
            findings,
            start,
            origin,
            measurement,
            rows,
            named,
            level,
            processes,
            is_short_of_files,
            warnings,
            error,
        }
    }
}

fn remedies(capture: &CaptureReport) -> Remedies {
    const TO_SEE_KERNEL: &str = "CAP_PERFMON";
    let mut remedies = Remedies::default();
    if !capture.sees_kernel {
        (remedies.to_see_kernel, remedies.after_refusal) =
            (rights::to_gain(TO_SEE_KERNEL), rights::after_refusal(TO_SEE_KERNEL));
    }
    if capture.backend != Backend::Bpf {
        remedies.to_use_bpf = to_use_bpf(capture.allows_bpf);
    }
    remedies
}
