//! What would improve a profile.

use rustc_hash::FxHashSet;

use super::leaves::Leaves;
use super::line::{Kind, Line};
use crate::capture::bpf::MAX_STACK_BYTES;
use crate::capture::plain::MAX_STACK_SIZE;
use crate::capture::{Backend, to_use_bpf};
use crate::elf::debuginfod;
use crate::machine::{MORE_FILES, Machine, rights};
use crate::profile::NameGap;
use crate::runtime::Gap;
use crate::sink::GraphRecording;
use crate::text::percent;
use crate::units::Weight;
use crate::unwind::Failure;
use crate::warning::with_remedy;

/// Missing weight and missing callers mislead, where a missing name only hides.
const NAMES_MATTER: f64 = 0.1;
/// Each of a machine's processes may have a hint of its own.
const MAX_HINTS: usize = 12;
const TOO_LITTLE_TO_MENTION: f64 = 0.001;

/// A hint, with the share of the profile that it would mend.
type Hint = (f64, Line);

/// What matters most comes first.
pub fn all(recording: &GraphRecording, leaves: &Leaves<'_>) -> Vec<Line> {
    let quality = &recording.measurement.quality;
    let has_gaps = !quality.failures.is_empty() || !recording.named.gaps.is_empty();
    let on_files = (recording.is_short_of_files && has_gaps)
        .then(|| format!("too many open files may have cost callers and names; {MORE_FILES}"));
    let is_unread = quality
        .scripts
        .keys()
        .any(|(_, outcome)| matches!(outcome, Err(Gap::UnknownVersion | Gap::Unreadable)));
    let on_flag =
        recording.processes.missing_flag.filter(|_| is_unread).map(|missing| missing.advice.to_owned());
    let mut all = Vec::from_iter(on_files.into_iter().chain(on_flag).map(|advice| (f64::MAX, fixed(advice))));
    all.extend(quality.failures.iter().map(|(&failure, &weight)| on_failure(recording, failure, weight)));
    all.extend(on_names(recording, leaves));
    all.extend(super::scripts::advice(recording));
    let of_mode = recording.findings.advice(&recording.measurement);
    all.extend(
        of_mode.into_iter().map(|(share, advice)| (share, Line::hint(Kind::of(&advice), advice.to_string()))),
    );
    all.retain(|(share, _)| *share >= TOO_LITTLE_TO_MENTION);
    all.sort_by(|one, other| other.0.total_cmp(&one.0));
    let mut said = FxHashSet::default();
    all.into_iter()
        .map(|(_, advice)| advice)
        .filter(|advice| said.insert(advice.to_string()))
        .take(MAX_HINTS)
        .collect()
}

/// Makes a hint whose words are the same in every period.
fn fixed(text: String) -> Line {
    Line::hint(Kind::Other(text.clone()), text)
}

/// Privileges do not help where it was descriptors that ran out.
fn to_read_files(recording: &GraphRecording) -> Option<String> {
    if recording.is_short_of_files { Some(MORE_FILES.into()) } else { rights::to_gain("CAP_SYS_PTRACE") }
}

/// Leaves out the ways that are in use already.
pub fn to_find_symbols(has_debug_dirs: bool) -> String {
    let others = match (debuginfod::has_servers(), has_debug_dirs) {
        (false, false) => ", set DEBUGINFOD_URLS, or give --debug-dir",
        (false, true) => ", or set DEBUGINFOD_URLS",
        (true, false) => ", or give --debug-dir",
        (true, true) => "",
    };
    format!("install its debug package{others}")
}

fn on_failure(recording: &GraphRecording, failure: Failure, weight: Weight) -> Hint {
    let capture = &recording.measurement.capture;
    let use_bpf = || to_use_bpf(capture.allows_bpf);
    let remedy = match (failure, capture.backend) {
        (Failure::StackCut, Backend::Perf { stack_size }) if stack_size < MAX_STACK_SIZE => {
            Some(format!("raise --stack-size from {stack_size} (at most {MAX_STACK_SIZE}), or {}", use_bpf()))
        }
        (Failure::StackCut, Backend::Bpf) => {
            Some(format!("the copy grows as stacks need it, up to {} MiB", MAX_STACK_BYTES.0 >> 20))
        }
        (
            Failure::StackCut
            | Failure::OffTheStack
            | Failure::NotCaught
            | Failure::UnknownRegister
            | Failure::GeneratedCode,
            Backend::Perf { .. },
        ) => Some(use_bpf()),
        (Failure::NoUnwindTable, _) => {
            Some("use --call-graph auto, which falls back on frame pointers".into())
        }
        (Failure::FramePointersOnly, _) => Some("use --call-graph auto, which reads unwind tables".into()),
        (Failure::BrokenFramePointer, _) => {
            Some("build it with -fasynchronous-unwind-tables or -fno-omit-frame-pointer".into())
        }
        (Failure::UnreadableFile, _) => to_read_files(recording),
        (Failure::OtherArchitecture, _) => Some("only their kernel frames and their files are shown".into()),
        _ => None,
    };
    let share = weight.share_of(recording.measurement.quality.measured());
    let problem = format!("{} of stacks are truncated because {}", percent(share), failure.describe().1);
    (share, Line::hint(Kind::Truncation(failure), with_remedy(problem, remedy)))
}

fn on_names(recording: &GraphRecording, leaves: &Leaves<'_>) -> Vec<Hint> {
    const MAX_FILES: usize = 3;
    let (mut all, mut stripped) = (Vec::new(), Vec::new());
    let outcomes = recording.measurement.quality.scripts.keys();
    let is_read = |name| outcomes.clone().any(|(id, outcome)| id.language().name == name && outcome.is_ok());
    for (gap, weight) in &recording.named.gaps {
        let shares = [leaves.share_in(gap), weight.share_of(recording.named.frames)];
        let share = shares[0].max(shares[1]);
        let (urgency, advice) = match gap {
            NameGap::File { path, .. } if path.starts_with('[') => continue,
            // Its symbols may be there, and have gone unread for want of a descriptor.
            NameGap::File { is_readable: true, .. } if recording.is_short_of_files => continue,
            // No debug package would help a 32-bit file, and its stacks have a hint of their own.
            NameGap::File { is_supported: false, .. } => continue,
            NameGap::File { path, is_readable: true, .. } => {
                stripped
                    .extend((share * NAMES_MATTER >= TOO_LITTLE_TO_MENTION).then_some((share, shares, path)));
                continue;
            }
            NameGap::File { path, .. } => (
                NAMES_MATTER,
                fixed(with_remedy(format!("{path} could not be read"), to_read_files(recording))),
            ),
            NameGap::Kernel { is_hidden: true } => {
                let setting = Machine::this()
                    .hides_kernel_addresses()
                    .then(|| "set kernel.kptr_restrict=1 with sysctl".into());
                let remedy = rights::to_gain("CAP_SYSLOG")
                    .into_iter()
                    .chain(setting)
                    .reduce(|one, other| one + ", and " + &other);
                (NAMES_MATTER, fixed(with_remedy("the kernel's names are hidden".into(), remedy)))
            }
            NameGap::Jit { language: Some(name), .. } if is_read(*name) => continue,
            // A few frames of generated code are all of the user's own program.
            NameGap::Jit { remedy: Some(remedy), has_log, .. } => {
                (if *has_log { NAMES_MATTER } else { 10.0 }, fixed(remedy.clone()))
            }
            NameGap::Jit { has_log: false, pid, .. } => {
                let text = format!(
                    "process {pid} runs generated code, and has no perf map or jitdump file to name it"
                );
                (NAMES_MATTER, Line::hint(Kind::UnnamedGeneratedCode, text))
            }
            NameGap::Jit { .. } | NameGap::Kernel { .. } | NameGap::Unmapped => continue,
        };
        all.push((share * urgency, advice));
    }
    stripped.sort_by(|one, other| other.0.total_cmp(&one.0));
    all.extend(stripped.into_iter().take(MAX_FILES).map(|(share, [of_leaves, of_frames], path)| {
        let part =
            if of_leaves > 0.0 { format!("{} of leaves and ", percent(of_leaves)) } else { String::new() };
        let remedy = to_find_symbols(recording.named.has_debug_dirs);
        let text = format!("{path} lacks symbols for {part}{} of frames; {remedy}", percent(of_frames));
        (share * NAMES_MATTER, Line::hint(Kind::StrippedFile(path.clone()), text))
    }));
    all
}
