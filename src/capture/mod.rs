//! Event sources: they drain the kernel's rings and decode what they find.

pub mod assisted;
mod event;
mod order;
pub mod perf;
pub mod plain;

use std::os::fd::BorrowedFd;
use std::time::Duration;

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

pub use event::{Event, EventKind};
pub use order::TimeOrder;

use crate::target::Scope;
use crate::target::machine::Machine;
use crate::units::{Bytes, Hertz, Pid, Weight};

#[derive(Clone, Debug)]
pub struct CapturePlan {
    pub rate: Hertz,
    pub copy_user_stacks: bool,
    /// For plain capture; chosen from the size of the rings if absent.
    pub stack_size: Option<Bytes>,
    pub allow_bpf: bool,
}

pub trait Source {
    fn start(&mut self) -> Result<()>;

    /// Descriptors that become readable when the source should be drained soon.
    fn alarms(&self) -> Vec<BorrowedFd<'_>>;

    /// Delivers all that happened before this call, and perhaps more, in any order.
    fn drain(&mut self, events: &mut Vec<Event>);

    fn stop(&mut self);

    fn feedback(&mut self, _: Feedback) {}

    fn report(&self) -> CaptureReport;
}

/// What later stages have learnt that changes how to capture.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feedback {
    /// A stack of this process went on beyond the guess at its top.
    CopyMoreStack(Pid),
}

#[derive(Clone, Debug, PartialEq)]
pub struct CaptureReport {
    pub method: Method,
    pub event: &'static str,
    pub rate: Hertz,
    pub sees_kernel: bool,
    /// Absent if the number of samples cannot be told from CPU time.
    pub pace: Option<Pace>,
    pub lost: Weight,
    /// How often the kernel paused sampling because it cost too much.
    pub throttles: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Assisted,
    Plain { stack_size: Bytes },
}

/// How much CPU time one sample stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    OfAllTime(Duration),
    OfUserTime(Duration),
}

/// Opens the best source that this user may have, and adds to `notes` what they should know of it.
pub fn open(scope: &Scope, plan: &CapturePlan, notes: &mut Vec<String>) -> Result<Box<dyn Source>> {
    let machine = Machine::this();
    let rate = perf::clock::permitted_rate(&machine, plan.rate, notes);
    let clock = perf::clock::Clock::best(&machine, rate);
    let permissions = machine.permissions();
    if plan.allow_bpf && (permissions.has_perfmon || permissions.has_sys_admin) {
        match assisted::Assisted::open(scope, plan, &machine, clock.clone()) {
            Ok(source) => return Ok(Box::new(source)),
            Err(error) => notes.push(format!(
                "using plain capture, which cuts stacks deeper than 64 KiB and misses short-lived tasks, \
                 because assisted capture failed: {error:#}"
            )),
        }
    }
    let source = plain::Plain::open(scope, plan, &machine, clock)?;
    if !source.report().sees_kernel {
        notes.push("time in the kernel is not seen; run with sudo to see it".into());
    }
    Ok(Box::new(source))
}

/// Sleeps until the source or `other` needs attention, for `at_most`.
pub fn wait(source: &dyn Source, other: BorrowedFd<'_>, at_most: Duration) {
    let alarms = source.alarms().into_iter().chain([other]);
    let mut watched: Vec<_> = alarms.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
    // Whatever ends the wait, the caller drains the source and looks at the time.
    let _ = poll(&mut watched, Timespec::try_from(at_most).ok().as_ref());
}
