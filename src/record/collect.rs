//! Gathering what the workers have made into one recording.

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::assemble::Assembler;
use super::frames::{Marker, RawFrame};
use super::pipeline::Pipeline;
use super::worker::Quality;
use super::{Mode, Recording};
use crate::capture::{CaptureReport, Source};
use crate::measure::histogram::Histogram;
use crate::measure::idle;
use crate::measure::selection::LeftOut;
use crate::profile::{NodeId, Tree};
use crate::symbolize::KernelSymbols;
use crate::target::cpu_time::CpuTime;
use crate::units::Weight;

pub fn collect(
    pipeline: Pipeline,
    mut source: Box<dyn Source>,
    capture: CaptureReport,
    length: Duration,
    used: Option<CpuTime>,
) -> Recording {
    let Pipeline { plan, mut processes, workers, names, samples, submitted, mut left_out, .. } = pipeline;
    let only_label = processes.only_label().map(RawFrame::Label);
    processes.forget_all();
    let parts = workers.finish();
    let kernel = capture.names_kernel.then(|| {
        let addresses =
            parts.iter().flat_map(|part| part.stacks.frames()).filter_map(RawFrame::kernel_address);
        KernelSymbols::of_addresses(addresses.collect(), |address| source.kernel_function(address))
    });
    // The names may take long, and the target should not be traced meanwhile.
    drop(source);
    let mut names = names.finish();
    names.kernel = kernel.unwrap_or(names.kernel);
    let mut assembler = Assembler::new(&names, &processes.labels, &processes.jits, plan.mode != Mode::OnCpu);
    let (mut quality, mut unwound) = (Quality::default(), Weight::ZERO);
    let (mut waits, mut lengths) = (Vec::new(), FxHashMap::<NodeId, Histogram>::default());
    for part in parts {
        let named = assembler.add(&part.stacks);
        unwound += part.stacks.total();
        quality.merge(part.quality);
        waits.extend(part.waits.into_iter().map(|(task, node)| (task, named[node.index()])));
        part.lengths
            .iter()
            .for_each(|(node, histogram)| lengths.entry(named[node.index()]).or_default().merge(histogram));
    }

    // What is missing from no thread in particular.
    let lost = submitted.saturating_sub(unwound)
        + match plan.mode {
            Mode::OnCpu => capture.lost,
            Mode::OffCpu => Weight(capture.lost_waiting.as_micros() as u64).saturating_sub(quality.lost),
            Mode::Wall => Weight::ZERO,
        };
    // With kernel frames alone, how much of a shortfall would have been shown is unknown.
    let due = used.zip(capture.pace).filter(|_| plan.mode == Mode::OnCpu && plan.user_frames);
    let unsampled = due.map(|(used, pace)| samples.shortfall(capture.lost, used, pace)).unwrap_or_default();
    let mut missing = Tree::default();
    for (marker, weight) in [(Marker::Lost, lost), (Marker::Unsampled, unsampled)] {
        missing.add(&Vec::from_iter(only_label.into_iter().chain([RawFrame::Marker(marker)])), weight);
    }
    assembler.add(&missing);
    (quality.lost, quality.unsampled) = (quality.lost + lost, quality.unsampled + unsampled);

    let (mut stacks, frames, name_gaps) = assembler.finish();
    let idle_stacks = idle::find(&stacks, &waits);
    let mut idle: Weight = idle_stacks.iter().map(|&node| stacks.own(node).waiting).sum();
    if plan.waits.hide_idle {
        left_out.insert(LeftOut::Idle, Duration::from_micros(std::mem::take(&mut idle).0));
        idle_stacks.iter().for_each(|&node| stacks.remove_waiting(node));
        lengths.retain(|node, _| !idle_stacks.contains(node));
    }
    let mut wait_lengths = Histogram::default();
    lengths.values().for_each(|histogram| wait_lengths.merge(histogram));
    Recording {
        mode: plan.mode,
        stacks,
        length,
        capture,
        used,
        quality,
        frames,
        name_gaps,
        left_out,
        idle,
        wait_lengths,
        heaviest: processes.heaviest,
        has_jvm_without_frame_pointers: processes.jits.has_jvm_without_frame_pointers,
        notes: names.notes,
    }
}
