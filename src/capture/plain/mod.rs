//! Capture with nothing but perf events: the kernel copies a fixed amount of each stack.

mod attach;
mod overlap;
mod poller;
mod switches;
mod waits;

use std::os::fd::BorrowedFd;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use perf_event_open_sys::bindings::PERF_FORMAT_LOST;

use self::attach::Attachment;
use self::overlap::OneEventEach;
use self::switches::Switches;
use self::waits::Waits;
use super::outside::StackParts;
use super::perf_event::clock::Clock;
use super::perf_event::hotplug::Hotplug;
use super::perf_event::periods::Thinning;
use super::perf_event::rings::{RingError, Rings};
use super::perf_event::{attr, refusal};
use super::{
    Backend, CapturePlan, CaptureReport, Event, Overflows, Overhead, Pace, Skipped, Source, WaitTiming,
};
use crate::host::host;
use crate::machine::Machine;
use crate::scope::Scope;
use crate::sys::perf_event::{PerfEvent, Watched};
use crate::units::{Bytes, CountingTimes, Cpu, Timestamp, Weight};
use crate::warning::Warning;

/// The most that the kernel will copy.
pub const MAX_STACK_SIZE: Bytes = Bytes(65_528);

pub struct PlainSource {
    rings: Rings,
    attachment: Attachment,
    overlap: OneEventEach,
    hotplug: Hotplug,
    clock: Clock,
    thinning: Thinning,
    stack_size: Bytes,
    sees_kernel: bool,
    allows_bpf: bool,
    /// A launched command's events start by themselves, at its exec.
    starts_at_exec: bool,
    waits: Option<Waits>,
    /// These events from the start await the first drain.
    pending: Vec<Event>,
    has_stopped: bool,
    warnings: Vec<Warning>,
}

impl PlainSource {
    pub fn open(scope: &Scope, plan: &CapturePlan, machine: &Machine, clock: Clock) -> Result<Self> {
        let explain = |error: &_| refusal::explain(error, scope, machine.permissions());
        let (hotplug, cpus) = Hotplug::start(machine);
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
                "{} happens in the kernel, which this user may not see\n{}, or: sudo sysctl kernel.perf_event_paranoid=1",
                counter.name,
                crate::machine::rights::after_refusal("CAP_PERFMON")
            );
        }
        let counts_losses = is_accepted(|attr| attr.read_format |= u64::from(PERF_FORMAT_LOST));
        let starts_at_exec = scope.processes().is_some_and(|set| set.from_exec);
        let sampled = plan.samples_cpu.then(|| clock.clone());
        let attr_on = move |cpu: Cpu| {
            let mut attr = if let Some(clock) = &sampled { clock.attr(cpu) } else { attr::dummy() };
            attr::add_process_changes(&mut attr);
            attr::add_stacks(&mut attr, stack_size);
            if !sees_kernel {
                attr::exclude_kernel(&mut attr);
            }
            if counts_losses {
                attr.read_format |= u64::from(PERF_FORMAT_LOST);
            }
            attr
        };
        let attachment = Attachment::open(scope, &rings, attr_on).map_err(|error| explain(&error))?;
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
        Ok(Self {
            rings,
            attachment,
            overlap: OneEventEach::default(),
            hotplug,
            warnings: Vec::new(),
            // Beside waits, a sample weighs the time since the last, so any rate is right.
            thinning: if plan.times_waits { Thinning::new(1.0, false) } else { clock.thinning() },
            clock,
            stack_size,
            sees_kernel,
            allows_bpf: plan.allow_bpf,
            starts_at_exec,
            waits,
            pending: Default::default(),
            has_stopped: Default::default(),
        })
    }

    fn add_cpu(&mut self, cpu: Cpu) -> Result<(), RingError> {
        self.attachment.add_cpu(self.rings.of(cpu)?).map_err(RingError::Refused)?;
        self.waits
            .iter_mut()
            .flat_map(|waits| &mut waits.switches)
            .try_for_each(|switches| switches.add_cpu(cpu))
    }

    fn overhead(&self) -> Overhead {
        let samples = self.rings.samples;
        let other_interrupts =
            if self.clock.counts_events() && !self.clock.is_hardware { 0 } else { samples };
        Overhead { other_interrupts, plain_copies: samples, ..Overhead::default() }
    }

    fn events(&self) -> impl Iterator<Item = &PerfEvent> {
        self.attachment.events().chain(self.waits.iter().flat_map(Waits::events))
    }
}

/// Tells whether the kernel takes an event on ourselves with this change.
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

impl Source for PlainSource {
    fn start(&mut self) -> Result<Timestamp> {
        if !self.starts_at_exec {
            self.events().try_for_each(PerfEvent::enable).context("cannot start sampling")?;
        }
        let start = host().now();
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
        self.rings.drain_changes(events, |event, writer, cpu, id| {
            self.attachment.admits(event.task.pid)
                && (!self.attachment.may_overlap || self.overlap.admits(event, writer, cpu, id))
        });
        self.thinning.apply(events, before);
        if let Some(waits) = &mut self.waits {
            waits.drain(events, events.len() - before, self.has_stopped);
        }
        for cpu in if self.has_stopped { Vec::new() } else { self.hotplug.newly_online() } {
            let outcome = self.add_cpu(cpu).map_err(|error| error.explain(|error| anyhow!("{error}")));
            self.warnings.push(Hotplug::note(cpu, outcome));
            events.push(Event::gap(host().now()));
        }
    }

    fn take_warnings(&mut self) -> Vec<Warning> {
        std::mem::take(&mut self.warnings)
    }

    fn stop(&mut self) -> Timestamp {
        let end = host().now();
        self.has_stopped = true;
        // An event that cannot be disabled ends when it is closed.
        self.events().for_each(|event| _ = event.disable());
        end
    }

    fn losses(&self) -> u64 {
        self.rings.lost
    }

    fn report(&self) -> CaptureReport {
        let readings = Vec::from_iter(self.attachment.events().map(|event| event.read().unwrap_or_default()));
        let period_on = |cpu: Cpu| self.clock.attr(cpu).sample_period.max(1) as f64;
        let periods: f64 = readings
            .iter()
            .zip(&self.attachment.by_cpu)
            .map(|(reading, (cpu, _))| reading.count as f64 / period_on(*cpu))
            .sum();
        let times: CountingTimes = readings.iter().map(|reading| reading.times).sum();
        // The last losses are never announced in a ring, and before Linux 6.0 the kernel keeps no count of them.
        // An event that samples every time still tells how many samples were due.
        let is_all_due = self.clock.samples_every_event() && self.has_stopped;
        let unread = if is_all_due { (periods as u64).saturating_sub(self.rings.samples) } else { 0 };
        let lost = readings.iter().map(|reading| reading.lost).sum::<u64>().max(self.rings.lost).max(unread);
        let interval = self.thinning.interval(self.clock.period());
        let pace = match (self.clock.is_hardware, self.sees_kernel) {
            // Cores change speed, so take the pace that the counters really had.
            (true, _) => Duration::try_from_secs_f64(times.running.as_secs_f64() / periods)
                .ok()
                .map(|period| Pace::OfAllTime(self.thinning.interval(period))),
            (false, true) => Some(Pace::OfAllTime(interval)),
            (false, false) => Some(Pace::OfUserTime(interval)),
        };
        CaptureReport {
            backend: Backend::Perf { stack_size: self.stack_size },
            allows_bpf: self.allows_bpf,
            event: self.clock.description(),
            rate: self.clock.rate,
            sees_kernel: self.sees_kernel,
            names_kernel: false,
            pace: pace.filter(|_| !self.clock.counts_events()),
            lost: Weight(self.thinning.kept_of(lost).saturating_mul(self.clock.fixed_weight())),
            lost_hits: 0,
            lost_hit_weight: Weight::ZERO,
            unsampled_hits: 0,
            passed_over: 0,
            // A timer's count is the time that it ran, which also covers threads that ended between two ticks.
            missed_ticks: Weight(if self.clock.is_timer() && self.sees_kernel {
                self.thinning.kept_of((periods as u64).saturating_sub(self.rings.samples + lost))
            } else {
                0
            }),
            skipped: Skipped::default(),
            overhead: self.overhead(),
            counting: if self.clock.is_hardware {
                self.attachment.counting_times(&readings)
            } else {
                CountingTimes::default()
            },
            overflows: match self.clock.chosen_hardware_period() {
                Some(_) => Overflows { due: periods as u64, taken: self.rings.samples + lost },
                None => Overflows::default(),
            },
            lost_waiting: Duration::ZERO,
            wait_timing: self.waits.as_ref().map_or(WaitTiming::Exact, Waits::timing),
            throttles: self.rings.throttles,
        }
    }
}
