//! From a recording's flags to what each stage is to do.

use std::sync::Arc;

use super::args::RecordFlags;
use crate::capture::{CapturePlan, Reason};
use crate::measure::selection::WaitSelection;
use crate::record::{Mode, RecordPlan, WaitPlan};
use crate::symbolize::{NameOptions, NamePlan, Patience};
use crate::target::machine::Machine;
use crate::units::Hertz;

/// `locates_code` is for a format that has a place for each frame's file, address and line.
pub fn record_plan(flags: &RecordFlags, locates_code: bool, patience: Arc<dyn Patience>) -> RecordPlan {
    let (frames, waits) = (&flags.frames, &flags.waits);
    RecordPlan {
        mode: match (waits.off_cpu, waits.wall) {
            (true, _) => Mode::OffCpu,
            (_, true) => Mode::Wall,
            _ => Mode::OnCpu,
        },
        waits: WaitPlan {
            selection: WaitSelection {
                reasons: waits.state.clone(),
                shortest: waits.min,
                longest: waits.max,
            },
            hide_idle: waits.hide_idle,
            wakers: waits.wakers,
            lengths: waits.distr,
        },
        call_graph: flags.sampling.call_graph,
        user_frames: frames.user || !frames.kernel,
        kernel_frames: frames.kernel || !frames.user,
        thread_names: frames.threads,
        pids: frames.pids,
        locates_code,
        names: NamePlan {
            options: NameOptions {
                inlined: !frames.no_inline,
                lines: locates_code || flags.presentation.style().lines,
            },
            debug_dirs: frames.debug_dir.as_slice().into(),
            program: "/proc/self/exe".into(),
            patience,
        },
        cpus: Machine::this().online_cpus().len(),
    }
}

pub fn capture_plan(flags: &RecordFlags, plan: &RecordPlan) -> CapturePlan {
    let (sampling, reasons) = (&flags.sampling, &plan.waits.selection.reasons);
    CapturePlan {
        rate: sampling.rate.unwrap_or(Hertz::new(if flags.target.all { 99 } else { 999 })),
        samples_cpu: plan.mode != Mode::OffCpu,
        times_waits: plan.mode != Mode::OnCpu,
        finds_wakers: plan.waits.wakers,
        needs_disk_state: reasons.contains(&Reason::Disk) && !reasons.contains(&Reason::Sleep),
        copy_user_stacks: plan.user_frames,
        stack_size: sampling.stack_size,
        allow_bpf: !sampling.no_bpf,
    }
}
