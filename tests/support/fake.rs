//! An event source that plays what it is given, and a small program for its samples to be in.
#![allow(dead_code, reason = "the tests and the benchmarks use different parts")]

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use flame_profile::analysis::Analysis;
use flame_profile::analysis::cpu::OnCpu;
use flame_profile::arch::{Processor, Registers};
use flame_profile::capture::{Backend, CaptureReport, Event, EventKind, Source, WaitTiming};
use flame_profile::format::Format;
use flame_profile::procfs::maps::MapEntry;
use flame_profile::profile::Profile;
use flame_profile::recorder::{RecordOptions, Recorder};
use flame_profile::scope::Scope;
use flame_profile::sink::{GraphRecording, Recording};
use flame_profile::symbolize::{NameOptions, NamePlan, Progress};
use flame_profile::units::{Address, FileKey, FileOffset, Hertz, Task, Timestamp, Weight};
use flame_profile::unwind::{RawStack, StackMemory, UserStack};

/// Above the kernel's limit, so that nothing is read of a real process.
pub const FIRST_PID: u32 = 5_000_000;
pub const FAKE_END: Timestamp = Timestamp(1_000_000_000);
pub const STACK: Address = Address(0x7000_0000);

/// Each drain delivers one round.
pub struct FakeSource<Rounds> {
    pub rounds: Rounds,
    pub lost: Weight,
}

impl<Rounds: Iterator<Item = Vec<Event>>> Source for FakeSource<Rounds> {
    fn start(&mut self) -> anyhow::Result<Timestamp> {
        Ok(Timestamp(0))
    }

    fn alarms(&self) -> Vec<BorrowedFd<'_>> {
        Vec::new()
    }

    fn drain(&mut self, events: &mut Vec<Event>) {
        events.extend(self.rounds.next().into_iter().flatten());
    }

    fn stop(&mut self) -> Timestamp {
        FAKE_END
    }

    fn losses(&self) -> u64 {
        0
    }

    fn report(&self) -> CaptureReport {
        CaptureReport {
            backend: Backend::Bpf,
            allows_bpf: true,
            event: "fake".into(),
            lost_hits: 0,
            lost_hit_weight: Weight::ZERO,
            unsampled_hits: 0,
            passed_over: 0,
            missed_ticks: Weight::ZERO,
            skipped: Default::default(),
            overhead: Default::default(),
            counting: Default::default(),
            overflows: Default::default(),
            rate: Hertz::new(999),
            sees_kernel: true,
            names_kernel: false,
            pace: None,
            lost: self.lost,
            lost_waiting: Duration::ZERO,
            wait_timing: WaitTiming::Exact,
            throttles: 0,
        }
    }
}

struct Endless;

impl Progress for Endless {
    fn show(&self, _: &str) {}

    fn is_cancelled(&self) -> bool {
        false
    }
}

pub fn names() -> NamePlan {
    let program = env!("CARGO_BIN_EXE_profile").into();
    NamePlan {
        options: NameOptions { inlined: true, lines: false },
        debug_dirs: [].into(),
        program,
        progress: Arc::new(Endless),
    }
}

pub fn record(rounds: impl ExactSizeIterator<Item = Vec<Event>> + 'static, lost: Weight) -> GraphRecording {
    record_with(Box::<OnCpu>::default(), rounds, lost)
}

pub fn record_with<A: Analysis>(
    analysis: Box<A>,
    rounds: impl ExactSizeIterator<Item = Vec<Event>> + 'static,
    lost: Weight,
) -> Recording<A::Findings> {
    let (mut left, source) =
        (std::iter::repeat_n(Duration::ZERO, rounds.len()), Box::new(FakeSource { rounds, lost }));
    let recorder =
        Recorder::start(source, &Scope::Machine, analysis, &RecordOptions::default(), names()).unwrap();
    recorder.run(std::io::stdin().as_fd(), |_| Ok(left.next())).unwrap().finish()
}

pub fn folded(recording: GraphRecording) -> String {
    let mut text = Vec::new();
    let profile = Profile::new(recording.metric.unit.clone(), recording.rows.draw(recording.level).0);
    Format::Folded.write(&profile, &Default::default(), &mut text).unwrap();
    String::from_utf8(text).unwrap()
}

/// `fixtures/frames-x86-64.s`, whose functions are at known addresses.
pub struct Program {
    pub entry: MapEntry,
    _directory: tempfile::TempDir,
}

impl Program {
    pub const BASE: u64 = 0x40_0000;
    const FILE: &[u8] = include_bytes!("../../fixtures/frames-x86-64.elf");

    pub fn new() -> Self {
        Self::of(Self::FILE)
    }

    /// Another program with the same code, whose functions are `_START`, `CALLER` and `LEAF`.
    pub fn in_capitals() -> Self {
        let names = regex::bytes::Regex::new("_start|caller|leaf").unwrap();
        Self::of(&names.replace_all(Self::FILE, |name: &regex::bytes::Captures| name[0].to_ascii_uppercase()))
    }

    fn of(bytes: &[u8]) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("frames");
        std::fs::write(&path, bytes).unwrap();
        let (range, file) = (
            Address(Self::BASE + 0x1000)..Address(Self::BASE + 0x2000),
            FileKey::of(&path.metadata().unwrap()),
        );
        Self {
            entry: MapEntry { range, offset: FileOffset(0x1000), file, path, executable: true },
            _directory: directory,
        }
    }

    /// An address `within` bytes into the function of that number.
    pub const fn at(function: u64, within: u64) -> u64 {
        Self::BASE + 0x1000 + 0x40 * function + within
    }

    pub fn mapped(&self, time: u64, pid: u32) -> Event {
        event(time, pid, EventKind::Mmap(self.entry.clone().into()))
    }
}

pub const IN_START: u64 = Program::at(0, 5);
pub const IN_CALLER: u64 = Program::at(1, 9);
pub const IN_LEAF: u64 = Program::at(2, 0);

pub fn event(time: u64, pid: u32, kind: EventKind) -> Event {
    Event { time: Timestamp(time), task: Task::new(pid, pid), kind }
}

pub fn user_stack(ip: u64, words: &[u64]) -> UserStack {
    let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
    UserStack {
        processor: Processor::X86_64,
        registers: Registers::new(Address(ip), STACK, Some(1)),
        memory: StackMemory::new(STACK, &bytes),
        ..UserStack::default()
    }
}

/// In `leaf`, under `depth` frames of `caller`.
pub fn raw_stack(depth: usize) -> Box<RawStack> {
    let words = [[IN_CALLER, 0, 0, 0].repeat(depth), vec![IN_START]].concat();
    Box::new(RawStack { user: Some(user_stack(IN_LEAF, &words)), ..RawStack::default() })
}

pub fn sample(time: u64, pid: u32, depth: usize) -> Event {
    event(time, pid, EventKind::Sample { stack: raw_stack(depth), weight: Weight::ONE })
}
