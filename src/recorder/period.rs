//! From the end of a period to its result.

use std::sync::Arc;
use std::time::SystemTime;

use super::meter::Readings;
use crate::analysis::{Findings, Measurement, Metric, Needs};
use crate::capture::Source;
use crate::host::host;
use crate::machine::is_short_of_files;
use crate::process::PeriodOfProcesses;
use crate::profile::{Unit, only_scripts};
use crate::report::cost;
use crate::sink::{Aggregate, Recording};
use crate::stacks::{Level, UnnamedStacks};
use crate::warning::Warning;

/// What the pipeline made of one period, but for its stacks.
pub struct Gathered<F> {
    pub metric: &'static Metric,
    pub needs: Needs,
    pub findings: F,
    pub aggregate: Aggregate,
    pub processes: PeriodOfProcesses,
    pub warnings: Vec<Warning>,
    pub error: Option<anyhow::Error>,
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
        let Gathered { metric, needs, mut findings, mut aggregate, processes, warnings, error } = gathered;

        aggregate.settle();
        aggregate.weights().for_each(|(stack, weight)| stacks.weigh(stack, weight));
        let mut named = stacks.name(&processes.jits, metric.unit != Unit::Samples);

        log::info!("named {} distinct frames", named.tree.frames().len());
        let relabel = |label: &Arc<str>| processes.relabelled.get(label).unwrap_or(label).clone();
        let mut graph = aggregate.graph(&named, readings.length, needs.sifts, relabel);
        graph.only_process = processes.only_process.as_ref().map(relabel);
        let Readings { capture, length, used, stretches, start: origin, .. } = readings;
        let grain = if metric.unit.is_a_count() { aggregate.heavy.grain() } else { Default::default() };
        let mut measurement = Measurement {
            capture,
            length,
            used,
            stretches,
            quality: aggregate.quality,
            total: aggregate.total,
            grain,
        };
        findings.complete(&mut graph, &mut measurement);
        if level == Level::Script {
            let moved;
            (graph.stacks, moved) = only_scripts(&graph.stacks);
            graph
                .timeline
                .iter_mut()
                .for_each(|timeline| timeline.move_stacks(|node, _| Some(moved[node.index()])));
            named.keep_only_scripts();
        }
        let placed = graph.split_by_placement();
        let mut warnings = [std::mem::take(&mut named.warnings), warnings, readings.warnings].concat();
        warnings.extend(cost::warning(&measurement));
        Recording {
            metric,
            needs,
            findings,
            start,
            origin,
            measurement,
            graph,
            placed,
            named,
            level,
            processes,
            is_short_of_files,
            warnings,
            error,
        }
    }
}
