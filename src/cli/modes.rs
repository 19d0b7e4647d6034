//! The list of modes: from flags to an analysis.

use anyhow::Result;

use super::args::{RecordFlags, WeightFlags};
use super::probes::events;
use crate::analysis::Mode;
use crate::analysis::counter::Counting;
use crate::analysis::cpu::{OnCpu, SampleFilter};
use crate::analysis::during::during;
use crate::analysis::events::Events;
use crate::analysis::heap::Heap;
use crate::analysis::io::Io;
use crate::analysis::locks::{KernelLocks, Locks};
use crate::analysis::spans::SpanOptions;
use crate::analysis::waits::{WaitOptions, WaitSelection, Waits};
use crate::capture::Pacing;
use crate::capture::counter::Counter;
use crate::machine::page_size;
use crate::probe::allocators::Allocators;
use crate::probe::lock_contention::LockContention;
use crate::probe::spec::Watch;
use crate::probe::{ProbePlan, StackPart};
use crate::units::Hertz;
use crate::warning::bad_usage;

pub fn chosen(RecordFlags { weights, waits, frames, sampling, .. }: &RecordFlags) -> Result<Box<Mode>> {
    let selection = &weights.selection;
    if waits.min.zip(waits.max).is_some_and(|(min, max)| min > max) {
        return Err(bad_usage("--min is above --max, which leaves nothing"));
    }
    if weights.event.is_empty()
        && weights.during.is_none()
        && (selection.filter.is_some() || selection.key.is_some())
    {
        return Err(bad_usage("--filter and --key go with -e or --during"));
    }
    if frames.kernel && !frames.user && (weights.alloc || weights.leaks || weights.io || weights.io_time) {
        return Err(bad_usage("allocations, reads and writes have only user frames; leave out -k"));
    }
    if waits.locks && frames.kernel && !frames.user {
        return Err(bad_usage("a lock is told by its user frames; leave out -k, or give --kernel-locks"));
    }
    Ok(if let Some(span) = &weights.during {
        let probes = events(vec![span.clone()], selection, ProbePlan::default())?;
        Box::new(during(SpanOptions {
            probes,
            subject: span.to_string(),
            slower_than: weights.slower_than,
            wakers: waits.wakers,
        }))
    } else if weights.alloc || weights.leaks {
        Box::new(Heap::new(
            Allocators {
                named: weights.allocator.clone(),
                tracks_frees: weights.leaks,
                ..Allocators::default()
            },
            page_size(),
        ))
    } else if weights.io || weights.io_time {
        Box::new(Io {
            kind: weights.io_kind.unwrap_or_default(),
            reads: weights.reads || !weights.writes,
            writes: weights.writes || !weights.reads,
            is_timed: weights.io_time,
            names_files: weights.files,
        })
    } else if let Some(counter) = weights.event.iter().find_map(|name| Counter::named(name)) {
        by_counter(counter, weights, sampling.rate)?
    } else if !weights.event.is_empty() {
        Box::new(by_probes(weights, sampling.rate)?)
    } else if waits.locks {
        Box::new(Locks::new(waits.wakers))
    } else if waits.kernel_locks {
        Box::new(KernelLocks::new(LockContention::find()?))
    } else if waits.off_cpu || waits.wall {
        Box::new(Waits::new(WaitOptions {
            is_wall_clock: waits.wall,
            selection: WaitSelection {
                reasons: waits.state.clone(),
                shortest: waits.min,
                longest: waits.max,
            },
            hides_idle: waits.hide_idle,
            wakers: waits.wakers,
            keeps_lengths: waits.distr,
            ..WaitOptions::default()
        }))
    } else {
        Box::new(OnCpu::default())
    })
}

fn by_counter(counter: Counter, weights: &WeightFlags, rate: Option<Hertz>) -> Result<Box<Mode>> {
    if weights.event.len() > 1 {
        return Err(bad_usage(format!("{} cannot be in one graph with another event", counter.name)));
    }
    let ProbePlan { filter, columns, .. } = events(Vec::new(), &weights.selection, ProbePlan::default())?;
    if let Some((_, column)) = columns.iter().find(|(_, column)| column.common.is_none()) {
        return Err(bad_usage(
            column.position.error(format!("{} has only comm, pid and tid,", counter.name)),
        ));
    }
    let filter = SampleFilter(filter.map(|filter| (filter, columns)));
    if counter.is_a_clock() {
        return Ok(Box::new(OnCpu::by(counter, weights.period, filter)));
    }
    let every_one = (rate.is_none() && !counter.is_hardware()).then_some(1);
    Ok(Box::new(Counting { counter, period: weights.period.or(every_one), filter }))
}

fn by_probes(weights: &WeightFlags, rate: Option<Hertz>) -> Result<Events> {
    let parse =
        |name: &String| Watch::parse(name).map_err(|error| bad_usage(format!("bad event {name:?}: {error}")));
    let watches: Vec<_> = weights.event.iter().map(parse).collect::<Result<_>>()?;
    let mut subject = Vec::from_iter(watches.iter().map(Watch::to_string)).join(", ");
    subject.extend(weights.period.filter(|&period| period > 1).map(|period| format!(", one in {period}")));
    let pacing = weights.period.map(Pacing::OneIn).or(rate.map(Pacing::About)).unwrap_or(Pacing::All);
    let plan = ProbePlan { stack: StackPart::Whole, pacing, ..ProbePlan::default() };
    Ok(Events::new(events(watches, &weights.selection, plan)?, subject))
}
