//! The events on each CPU that run the sampling program.

use std::io;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use anyhow::Result;
use fastrand::Rng;
use rustc_hash::FxHashMap;

use crate::capture::perf_event::clock::Clock;
use crate::capture::perf_event::periods;
use crate::capture::perf_event::rings::Ring;
use crate::sys::perf_event::{PerfEvent, Reading, Watched};
use crate::units::{Cpu, Hertz};

/// Timers keep their periods for this many samples, or for this long if that is more. So a cycle of any length can
/// keep step with one for only a small part of a recording.
const SAMPLES_A_DRAW: u32 = 250;
const MIN_TIME_A_DRAW: Duration = Duration::from_millis(250);

pub struct Samplers {
    by_cpu: FxHashMap<Cpu, Vec<Sampler>>,
    last_draw: Instant,
    random: Rng,
}

struct Sampler(PerfEvent);

/// Around Linux 6.17, the timer of an event that was closed while it ran could fire after the event was freed.
impl Drop for Sampler {
    fn drop(&mut self) {
        let _ = self.0.disable();
    }
}

impl Default for Samplers {
    fn default() -> Self {
        Self { by_cpu: FxHashMap::default(), last_draw: Instant::now(), random: Rng::new() }
    }
}

impl Samplers {
    /// Opens a CPU's events, in place of any that it had.
    pub fn open(
        &mut self,
        program: BorrowedFd<'_>,
        ring: &Ring,
        clock: &Clock,
        is_enabled: bool,
    ) -> Result<()> {
        let mut attr = clock.attr(ring.cpu);
        // The kernel would tune the period to other processes' events, so the program keeps the rate.
        if clock.is_software_at_a_rate() {
            attr.set_freq(0);
            attr.sample_period = 1;
        }
        let periods = if clock.is_timer() { self.draw_periods(clock.rate) } else { vec![attr.sample_period] };
        let open = |period| {
            attr.sample_period = period;
            // The ring gets only its notices of throttling.
            let sampler = Sampler(ring.add(&attr, Watched::Everything)?);
            sampler.0.run_on_overflow(program)?;
            is_enabled.then(|| sampler.0.enable()).transpose()?;
            Ok(sampler)
        };
        self.by_cpu.insert(ring.cpu, periods.into_iter().map(open).collect::<Result<_>>()?);
        Ok(())
    }

    /// Returns one CPU's periods in nanoseconds. Each CPU has its own draw: an interrupt on one starves the threads on
    /// another that wait for its work, so a timer that always fired just after another would find them idle.
    fn draw_periods(&mut self, rate: Hertz) -> Vec<u64> {
        // A new period restarts its timer, which costs half a tick on average.
        let restart = 0.5 * rate.interval().div_duration_f64(time_a_draw(rate));
        let speeds = periods::pair(1.0 + 2.0 * restart, rate, &mut self.random);
        speeds.into_iter().map(|speed| rate.interval().div_f64(speed).as_nanos() as u64).collect()
    }

    /// Counters keep their periods. One on a CPU that mostly idles would be restarted before it ever overflowed.
    pub fn redraw_if_due(&mut self, clock: &Clock) {
        if !clock.is_timer() || self.last_draw.elapsed() < time_a_draw(clock.rate) {
            return;
        }
        self.last_draw = Instant::now();
        for cpu in Vec::from_iter(self.by_cpu.keys().copied()) {
            let periods = self.draw_periods(clock.rate);
            for (timer, period) in self.by_cpu[&cpu].iter().zip(periods) {
                // A timer that keeps its period still has the right rate.
                let _ = timer.0.set_period(period);
            }
        }
    }

    pub fn enable(&mut self) -> io::Result<()> {
        self.last_draw = Instant::now();
        self.events().try_for_each(PerfEvent::enable)
    }

    pub fn events(&self) -> impl Iterator<Item = &PerfEvent> {
        self.by_cpu.values().flatten().map(|sampler| &sampler.0)
    }

    pub fn readings(&self) -> impl Iterator<Item = Reading> {
        self.events().flat_map(PerfEvent::read)
    }

    pub fn close(&mut self) {
        self.by_cpu.clear();
    }
}

fn time_a_draw(rate: Hertz) -> Duration {
    (rate.interval() * SAMPLES_A_DRAW).max(MIN_TIME_A_DRAW)
}
