//! `--io` and `--io-time`: the system calls that read and write.

use std::sync::Arc;
use std::time::Duration;

use syscalls::Sysno;

use super::{
    Advice, Analysis, Captured, Context, Event, Input, Measurement, Metric, Missing, Needs, PeriodEnd, State,
    Summary, probing,
};
use crate::arch::Convention;
use crate::capture::{CaptureReport, Pacing, ProbeSettings, Value};
use crate::probe::{
    Action, Fetch, Handler, Planned, ProbePlan, ProbeSet, Role, StackPart, Test, system_call,
};
use crate::profile::Unit;
use crate::rows::{File, Tag};
use crate::text::{duration, printable};
use crate::units::Weight;
use crate::warning::Warning;

static BYTES: Metric = Metric {
    title: "I/O flame graph (bytes moved)",
    unit: Unit::Bytes,
    quantity: "io",
    words: "bytes moved",
};
static TIME: Metric = Metric {
    title: "I/O time flame graph",
    unit: Unit::Microseconds,
    quantity: "io_time",
    words: "in calls",
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum IoKind {
    #[default]
    File,
    Socket,
    All,
}

const PIPE: u64 = 1;
const BLOCK_DEVICE: u64 = 6;
const REGULAR_FILE: u64 = 8;
const SOCKET: u64 = 12;

impl IoKind {
    /// Returns a bit for each type of inode.
    fn inode_types(self) -> u32 {
        match self {
            Self::File => 1 << REGULAR_FILE | 1 << BLOCK_DEVICE,
            Self::Socket => 1 << SOCKET,
            Self::All => u32::MAX,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Io {
    pub kind: IoKind,
    pub reads: bool,
    pub writes: bool,
    /// The weight is time, and not bytes.
    pub is_timed: bool,
    pub names_files: bool,
}

/// Each call is given with the arguments that are the descriptors read and written.
const CALLS: [(Sysno, Option<usize>, Option<usize>); 19] = [
    (Sysno::read, Some(0), None),
    (Sysno::pread64, Some(0), None),
    (Sysno::readv, Some(0), None),
    (Sysno::preadv, Some(0), None),
    (Sysno::preadv2, Some(0), None),
    (Sysno::recvfrom, Some(0), None),
    (Sysno::recvmsg, Some(0), None),
    (Sysno::recvmmsg, Some(0), None),
    (Sysno::write, None, Some(0)),
    (Sysno::pwrite64, None, Some(0)),
    (Sysno::writev, None, Some(0)),
    (Sysno::pwritev, None, Some(0)),
    (Sysno::pwritev2, None, Some(0)),
    (Sysno::sendto, None, Some(0)),
    (Sysno::sendmsg, None, Some(0)),
    (Sysno::sendmmsg, None, Some(0)),
    (Sysno::sendfile, Some(1), Some(0)),
    (Sysno::splice, Some(0), Some(2)),
    (Sysno::copy_file_range, Some(0), Some(2)),
];
/// They move nothing, and take the time of the writes before them.
const FLUSHES: [Sysno; 3] = [Sysno::fsync, Sysno::fdatasync, Sysno::sync_file_range];

impl Analysis for Io {
    type Findings = Box<dyn Summary>;

    fn metric(&self) -> &'static Metric {
        if self.is_timed { &TIME } else { &BYTES }
    }

    fn needs(&self) -> Needs {
        let probes = ProbePlan {
            built_in: Some(Arc::new(*self)),
            pacing: Pacing::WithinBudget,
            ..ProbePlan::default()
        };
        Needs { probes: Some(probes), ..Needs::default() }
    }

    fn event(&mut self, event: Event<'_>, context: &mut Context<'_>) {
        let Input::Hit { hit, stack: Some(stack), .. } = event.input else { return };
        let file = match &hit.values[..] {
            [_, Value::Word(inode_type), _, _, Value::Word(reaches_root), Value::Text(parts)] => {
                Some(file_name(*inode_type, *reaches_root != 0, parts))
            }
            _ => None,
        };
        let stack = Captured::tagged(stack, file.map(|name| Tag::File(File::Named(name.into()))));
        if self.is_timed {
            let (origin, length) = (context.unwind(stack), Duration::from_nanos(hit.weight.0));
            context.time(origin, length, State::Waiting { length, waking: None });
        } else {
            context.count(stack, hit.weight);
        }
    }

    fn end_period(&mut self, _: PeriodEnd, _: &mut Context<'_>) -> Self::Findings {
        Box::new(*self)
    }
}

impl Io {
    fn subject(self) -> String {
        let directions = match (self.reads, self.writes) {
            (true, true) => "reads and writes",
            (true, false) => "reads",
            (false, _) => "writes",
        };
        let kind = match self.kind {
            IoKind::File => "files",
            IoKind::Socket => "sockets",
            IoKind::All => "any kind",
        };
        format!("{directions} of {kind}")
    }
}

impl Summary for Io {
    fn events(&self, capture: &CaptureReport) -> String {
        probing::subject(&self.subject(), capture)
    }

    fn missing(&self, measurement: &Measurement) -> Missing {
        // A timed hit's weight is in nanoseconds.
        let Weight(lost) = measurement.capture.lost_hit_weight;
        Missing { lost: Weight(if self.is_timed { lost / 1000 } else { lost }), ..Missing::default() }
    }

    fn remarks(&self, capture: &CaptureReport) -> Vec<Warning> {
        probing::remarks(capture, probing::NARROW, if self.is_timed { "by time" } else { "by bytes" })
    }

    fn advice(&self, measurement: &Measurement) -> Vec<Advice> {
        vec![measurement.on_lost(probing::TOO_FAST)]
    }

    fn why_empty(&self, measurement: &Measurement) -> String {
        format!(
            "no {} in {}\nRecord for longer, or see other kinds with --io-kind all.",
            self.subject(),
            duration(measurement.length)
        )
    }
}

impl ProbeSet for Io {
    fn settings(&self) -> ProbeSettings {
        ProbeSettings {
            file_kinds: self.kind.inode_types(),
            times_io: self.is_timed,
            names_files: self.names_files,
            ..ProbeSettings::default()
        }
    }

    fn in_kernel(&self) -> Planned {
        let argument = |index| Fetch::argument(Convention::SystemCall, index);
        let descriptor = |index: Option<usize>| index.map_or(Fetch::constant(-1), argument);
        let flushes = FLUSHES.into_iter().filter(|_| self.is_timed).map(|call| (call, None, Some(0)));
        let mut planned = Vec::new();
        for (call, read, written) in CALLS.into_iter().chain(flushes) {
            let (read, written) = (read.filter(|_| self.reads), written.filter(|_| self.writes));
            if read.or(written).is_none() {
                continue;
            }
            let messages = if matches!(call, Sysno::recvmmsg | Sysno::sendmmsg) {
                argument(1)
            } else {
                Fetch::constant(0)
            };
            let mut fetches = vec![Fetch::result(), descriptor(written), descriptor(read), messages];
            let flags = [(Sysno::recvfrom, 3), (Sysno::recvmsg, 2), (Sysno::recvmmsg, 3)]
                .into_iter()
                .find(|(known, _)| *known == call);
            // A peek leaves its bytes to be read again.
            fetches.extend(
                flags
                    .filter(|_| !self.is_timed)
                    .map(|(_, flags)| argument(flags).only_if(Test::NoBits, libc::MSG_PEEK.into())),
            );
            let end = Handler {
                stack: StackPart::User,
                ..Handler::new(call.name(), Role::BuiltIn(0), Action::EndIo, fetches)
            };
            planned.push((system_call(call, true), end));
            planned.extend(self.is_timed.then(|| {
                (system_call(call, false), Handler::new("", Role::BuiltIn(0), Action::BeginIo, Vec::new()))
            }));
        }
        planned
    }
}

/// `parts` are the names from the file's own upwards, each with a NUL after it.
fn file_name(inode_type: u64, reaches_root: bool, parts: &[u8]) -> String {
    let parts: Vec<_> =
        parts.split(|&byte| byte == 0).filter(|part| !part.is_empty()).rev().map(printable).collect();
    match (inode_type, reaches_root) {
        (_, true) => format!("/{}", parts.join("/")),
        (PIPE, _) => "[pipe]".into(),
        (SOCKET, _) => format!("[{}]", [parts.concat(), "socket".into()].join(" ").trim()),
        _ if parts.len() == 1 => format!("[{}]", parts[0].trim_matches(['[', ']'])),
        _ => format!(".../{}", parts.join("/")),
    }
}
