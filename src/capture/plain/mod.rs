//! Capture with nothing but perf events: the kernel copies a fixed amount of each stack.

mod attach;
mod overlap;
mod poller;
mod switches;
mod waits;

use std::os::fd::BorrowedFd;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use perf_event_open_sys::bindings::PERF_FORMAT_LOST;

use self::attach::Attachment;
use self::overlap::OneEventEach;
use self::switches::Switches;
use self::waits::Waits;
use super::outside::StackParts;
use super::perf::clock::Clock;
use super::perf::rings::{RingError, Rings};
use super::perf::{attr, refusal};
use super::{CapturePlan, CaptureReport, Event, Method, Pace, Source, WaitTiming};
use crate::sys::perf_event::{PerfEvent, Watched};
use crate::target::Scope;
use crate::target::machine::Machine;
use crate::units::{Bytes, Cpu, Timestamp, Weight};

/// The most that the kernel will copy.
pub const MAX_STACK_SIZE: Bytes = Bytes(65_528);

pub struct Plain {
    rings: Rings,
    attachment: Attachment,
    overlap: Option<OneEventEach>,
    clock: Clock,
    stack_size: Bytes,
    sees_kernel: bool,
    /// A launched command's events start by themselves, at its exec.
    starts_at_exec: bool,
    waits: Option<Waits>,
    /// From the start, for the first drain.
    pending: Vec<Event>,
    has_stopped: bool,
}

impl Plain {
    pub fn open(scope: &Scope, plan: &CapturePlan, machine: &Machine, clock: Clock) -> Result<Self> {
        let explain = |error: &_| refusal::explain(error, scope, machine.permissions());
        let cpus = machine.online_cpus();
        let size = if plan.samples_cpu { ring_size(cpus.len()) } else { Bytes::kib(512) };
        let mut rings = Rings::open(&cpus, size).map_err(|error| error.explain(explain))?;
        rings.weight = (clock.attr(Cpu(0)).freq() == 0).then(|| Weight(clock.fixed_weight()));
        let wanted_size = if plan.copy_user_stacks { plan.stack_size } else { Some(Bytes(0)) };
        let stack_size = stack_size(wanted_size, rings.size);
        let sees_kernel = is_accepted(|attr| attr.set_exclude_kernel(0));
        if let Some((counter, _)) = plan
            .counter
            .as_ref()
            .filter(|(counter, _)| !sees_kernel && (!counter.counts_user || counter.is_only_in_kernel()))
        {
            bail!(
                "{} happens in the kernel, which this user may not see\nRun with sudo, or: sudo sysctl kernel.perf_event_paranoid=1",
                counter.name
            );
        }
        let counts_losses = is_accepted(|attr| attr.read_format |= u64::from(PERF_FORMAT_LOST));
        let starts_at_exec = scope.processes().is_some_and(|set| set.from_exec);
        let attr_on = |cpu: Cpu| {
            let mut attr = if plan.samples_cpu { clock.attr(cpu) } else { attr::dummy() };
            attr::add_process_changes(&mut attr);
            attr::add_stacks(&mut attr, stack_size);
            if !sees_kernel {
                attr::exclude_kernel(&mut attr);
            }
            if counts_losses {
                attr.read_format |= u64::from(PERF_FORMAT_LOST);
            }
            attr.set_exclude_idle(u64::from(!clock.is_hardware));
            attr
        };
        let attachment = Attachment::open(scope, &rings, attr_on).map_err(|error| explain(&error))?;
        let overlap = attachment.may_overlap.then(OneEventEach::default);
        // Without the right to see the kernel, the switch event would open and then say nothing.
        let switches = (plan.times_waits && sees_kernel).then(|| Switches::open(scope, &cpus, wanted_size));
        let switches = match switches.transpose() {
            Err(RingError::NoLockedMemory) => None,
            outcome => outcome.map_err(|error| error.explain(explain))?,
        };
        let stack_size = switches.as_ref().map_or(stack_size, |switches| switches.stack_size);
        let waits = plan
            .times_waits
            .then(|| {
                Waits::new(scope, switches, StackParts { user: plan.copy_user_stacks, kernel: sees_kernel })
            })
            .transpose()?;
        let (pending, has_stopped) = Default::default();
        Ok(Self {
            rings,
            attachment,
            overlap,
            clock,
            stack_size,
            sees_kernel,
            starts_at_exec,
            waits,
            pending,
            has_stopped,
        })
    }

    fn events(&self) -> impl Iterator<Item = &PerfEvent> {
        self.attachment.events().chain(self.waits.iter().flat_map(Waits::events))
    }
}

/// Whether the kernel takes an event on ourselves with this change.
fn is_accepted(change: impl FnOnce(&mut perf_event_open_sys::bindings::perf_event_attr)) -> bool {
    let mut attr = attr::dummy();
    change(&mut attr);
    PerfEvent::open(&attr, Watched::CallingThread, None).is_ok()
}

fn ring_size(cpus: usize) -> Bytes {
    Bytes(Bytes::mib(256).0 / cpus.next_power_of_two() as u64).clamp(Bytes::mib(1), Bytes::mib(8))
}

/// A sample takes its full size in the ring however little stack is in use, so small rings want
/// small copies.
fn stack_size(wanted: Option<Bytes>, ring: Bytes) -> Bytes {
    let samples_in_ring = if wanted.is_some() { 4 } else { 32 };
    let fitting = Bytes(ring.0 / samples_in_ring).max(Bytes::kib(8));
    Bytes(wanted.unwrap_or(MAX_STACK_SIZE).min(fitting).min(MAX_STACK_SIZE).0.next_multiple_of(8))
}

impl Source for Plain {
    fn start(&mut self) -> Result<Timestamp> {
        if !self.starts_at_exec {
            self.events().try_for_each(PerfEvent::enable).context("cannot start sampling")?;
        }
        let start = Timestamp::now();
        self.waits.iter_mut().for_each(|waits| waits.start(start, &mut self.pending));
        Ok(start)
    }

    fn alarms(&self) -> Vec<BorrowedFd<'_>> {
        self.rings.alarms().chain(self.waits.iter().flat_map(Waits::alarms)).collect()
    }

    fn time_to_next_drain(&self) -> Option<Duration> {
        self.waits.as_ref()?.time_to_next_look()
    }

    fn drain(&mut self, events: &mut Vec<Event>) {
        events.append(&mut self.pending);
        let before = events.len();
        self.rings.drain(events, |event, writer, cpu, id| {
            self.overlap.as_mut().is_none_or(|overlap| overlap.admits(event, writer, cpu, id))
        });
        if let Some(waits) = &mut self.waits {
            waits.drain(events, events.len() - before, self.has_stopped);
        }
    }

    fn stop(&mut self) -> Timestamp {
        let end = Timestamp::now();
        self.has_stopped = true;
        // An event that cannot be disabled ends when it is closed.
        self.events().for_each(|event| _ = event.disable());
        end
    }

    fn report(&self) -> CaptureReport {
        let (mut periods, mut running, mut lost) = (0.0, 0.0, 0);
        for (cpu, event) in &self.attachment.by_cpu {
            let [count, nanos, lost_here, _] = event.read().unwrap_or_default();
            periods += count as f64 / self.clock.attr(*cpu).sample_period.max(1) as f64;
            running += nanos as f64 / 1e9;
            lost += lost_here;
        }
        let interval = self.clock.rate.interval();
        let pace = match (self.clock.is_hardware, self.sees_kernel) {
            // Cores change speed, so take the pace that the counters really had.
            (true, _) => Duration::try_from_secs_f64(running / periods).ok().map(Pace::OfAllTime),
            (false, true) => Some(Pace::OfAllTime(interval)),
            (false, false) => Some(Pace::OfUserTime(interval)),
        };
        CaptureReport {
            method: Method::Plain { stack_size: self.stack_size },
            event: self.clock.description(),
            rate: self.clock.rate,
            sees_kernel: self.sees_kernel,
            names_kernel: false,
            pace: pace.filter(|_| !self.clock.counts_events()),
            // The last losses are never announced in a ring, and older kernels keep no count.
            lost: Weight(lost.max(self.rings.lost).saturating_mul(self.clock.fixed_weight())),
            lost_hits: 0,
            lost_hit_weight: Weight::ZERO,
            unsampled_hits: 0,
            lost_waiting: Duration::ZERO,
            wait_timing: self.waits.as_ref().map_or(WaitTiming::Exact, Waits::timing),
            throttles: self.rings.throttles,
        }
    }
}
