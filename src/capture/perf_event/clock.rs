//! The choice of the event that paces sampling.

use std::io;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use perf_event_open_sys::bindings::*;
use rustix::thread::{CpuSet, sched_setaffinity};

use super::attr;
use super::periods::{self, Thinning};
use crate::capture::counter::Counter;
use crate::machine::{CoreType, Machine};
use crate::sys::perf_event::{PerfEvent, Watched};
use crate::units::{Cpu, Hertz};
use crate::warning::Warning;

#[derive(Clone, Debug)]
pub struct Clock {
    pub rate: Hertz,
    /// It samples in a non-maskable interrupt, and its pace depends on the cores' speed.
    pub is_hardware: bool,
    /// An event that keeps its period runs this many times faster than the rate, so as to be out of step with it.
    speed: f64,
    /// This is empty for cpu-clock.
    cycles: Vec<(CoreType, CyclesPerSecond)>,
    /// An event that the user chose, in place of either.
    counting: Option<Counting>,
}

#[derive(Clone, Debug)]
struct Counting {
    counter: Counter,
    /// Without one, the kernel tunes it to give the rate.
    period: Option<u64>,
    cores: Vec<CoreType>,
}

#[derive(Clone, Copy, Debug)]
pub struct CyclesPerSecond(pub u64);

impl Clock {
    pub fn timer(rate: Hertz) -> Self {
        let speed = periods::with_surplus(rate, &mut fastrand::Rng::new());
        Self { rate, is_hardware: false, speed, cycles: Vec::new(), counting: None }
    }

    pub fn counting(machine: &Machine, counter: &Counter, rate: Hertz, period: Option<u64>) -> Result<Self> {
        if counter.is_a_clock() {
            return Ok(Self::timer(rate));
        }
        let counting = Counting { counter: counter.clone(), period, cores: machine.core_types() };
        let mut clock =
            Self { is_hardware: counter.is_hardware(), counting: Some(counting), ..Self::timer(rate) };
        // A period that the user chose stays, and software events do not come by the clock. A frequency is whole.
        let hertz = f64::from(rate.get());
        clock.speed =
            if clock.is_hardware && period.is_none() { (hertz * clock.speed).floor() / hertz } else { 1.0 };
        let mut attr = clock.attr(machine.online_cpus().first().copied().unwrap_or_default());
        attr::exclude_kernel(&mut attr);
        let refusal =
            PerfEvent::open(&attr, Watched::CallingThread, None).err().and_then(|error| error.raw_os_error());
        ensure!(
            !matches!(refusal, Some(libc::ENOENT | libc::EOPNOTSUPP | libc::EINVAL | libc::ENODEV)),
            "this machine cannot sample {}: it has no PMU, or one without that event\n\
             A virtual machine has to be given one; profile list shows the events that work.",
            counter.name
        );
        Ok(clock)
    }

    /// Tells whether a sample stands for a number of events, and not for a length of time.
    pub fn counts_events(&self) -> bool {
        self.counting.is_some()
    }

    /// Tells whether it is a software event that has been given a rate, and no period.
    pub fn is_software_at_a_rate(&self) -> bool {
        !self.is_hardware && self.counting.as_ref().is_some_and(|counting| counting.period.is_none())
    }

    pub fn is_timer(&self) -> bool {
        !self.is_hardware && !self.counts_events()
    }

    pub fn samples_every_event(&self) -> bool {
        !self.is_hardware && self.counting.as_ref().is_some_and(|counting| counting.period == Some(1))
    }

    /// Returns the period of a hardware event, if the user chose both.
    pub fn chosen_hardware_period(&self) -> Option<u64> {
        self.counting.as_ref().filter(|_| self.is_hardware)?.period.filter(|&period| period > 0)
    }

    /// What a lost sample stood for, if that is known.
    pub fn fixed_weight(&self) -> u64 {
        self.counting.as_ref().and_then(|counting| counting.period).unwrap_or(1)
    }

    pub fn description(&self) -> String {
        match &self.counting {
            Some(Counting { counter, period: Some(1), .. }) => counter.name.clone(),
            Some(Counting { counter, period: Some(period), .. }) => {
                format!("{}, one in {period}", counter.name)
            }
            Some(Counting { counter, .. }) => format!("{} at {}", counter.name, self.rate),
            None => format!("{} at {}", self.name(), self.rate),
        }
    }

    pub fn best(machine: &Machine, rate: Hertz) -> Self {
        Self::choose(machine, rate, measure_speed)
    }

    /// Cycles only if every type of core can sample them, since some CPUs would be missed otherwise.
    fn choose(
        machine: &Machine,
        rate: Hertz,
        speed_of: impl Fn(&CoreType) -> io::Result<CyclesPerSecond>,
    ) -> Self {
        /// Some hypervisors offer a counter that hardly moves.
        const MIN_SPEED: u64 = 100_000_000;
        let measure = |core: CoreType| {
            let speed = speed_of(&core).ok().filter(|speed| speed.0 >= MIN_SPEED)?;
            Some((core, speed))
        };
        let cycles = machine.core_types().into_iter().map(measure).collect::<Option<_>>();
        let timer = Self::timer(rate);
        cycles.map_or(timer.clone(), |cycles| Self { is_hardware: true, cycles, ..timer })
    }

    pub fn name(&self) -> &'static str {
        if self.is_hardware { "cycles" } else { "cpu-clock" }
    }

    /// The time between the samples of an event that `attr` describes.
    pub fn period(&self) -> Duration {
        self.rate.interval().div_f64(self.speed)
    }

    /// Brings the samples of the events that `attr` describes down to the rate.
    pub fn thinning(&self) -> Thinning {
        Thinning::new(self.speed, self.counts_events())
    }

    /// The period is fixed. Given a frequency, the kernel would start each new thread at a period of
    /// one cycle, and shorten it on a CPU that idles, and so over-weight short bursts of work.
    pub fn attr(&self, cpu: Cpu) -> perf_event_attr {
        let hertz = f64::from(self.rate.get()) * self.speed;
        if let Some(counting) = &self.counting {
            return counting.attr(cpu, Hertz::new(hertz.round() as u32));
        }
        let (mut attr, period) = match self.cycles.iter().find(|(core, _)| core.cpus.contains(&cpu)) {
            Some((core, speed)) => (cycles_attr(core), (speed.0 as f64 / hertz) as u64),
            None => (timer_attr(), detuned(self.period(), cpu).as_nanos() as u64),
        };
        attr.sample_period = period;
        attr
    }
}

/// An interrupt on one CPU starves the threads on another that wait for its work, so a timer that always fired just
/// after another would find them idle. Periods that differ by up to 0.1% keep the timers from staying in step.
fn detuned(period: Duration, cpu: Cpu) -> Duration {
    const GOLDEN_RATIO: f64 = 1.618_033_988_749_895;
    let spread = (f64::from(cpu.0) * GOLDEN_RATIO + 0.5).fract() - 0.5;
    period.mul_f64(1.0 + spread / 1000.0)
}

impl Counting {
    fn attr(&self, cpu: Cpu, rate: Hertz) -> perf_event_attr {
        let Counter { kind, config, counts_user, counts_kernel, .. } = self.counter;
        let unit = self.cores.iter().find(|core| core.cpus.contains(&cpu)).and_then(|core| core.pmu);
        let mut attr = match (kind, unit) {
            (PERF_TYPE_HARDWARE | PERF_TYPE_HW_CACHE, Some(unit)) => {
                attr::base(kind, u64::from(unit) << 32 | config)
            }
            (PERF_TYPE_RAW, Some(unit)) => attr::base(unit, config),
            _ => attr::base(kind, config),
        };
        attr.sample_period = self.period.unwrap_or(rate.get().into());
        // With a fixed period, asking for it would make a software event sample every time.
        if self.period.is_none() {
            attr.set_freq(1);
            attr.sample_type |= u64::from(PERF_SAMPLE_PERIOD);
        }
        attr.set_exclude_user(u64::from(!counts_user));
        attr.set_exclude_kernel(u64::from(!counts_kernel));
        attr
    }
}

/// The kernel throttles an event that fires too often between two scheduler ticks, and an idle CPU has no ticks. A
/// timer that sampled the idle task would be stopped, and miss the start of the next work.
fn timer_attr() -> perf_event_attr {
    let mut attr = attr::base(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK.into());
    attr.set_exclude_idle(1);
    attr
}

fn cycles_attr(core: &CoreType) -> perf_event_attr {
    attr::base(
        PERF_TYPE_HARDWARE,
        u64::from(core.pmu.unwrap_or(0)) << 32 | u64::from(PERF_COUNT_HW_CPU_CYCLES),
    )
}

/// Counts the cycles of a short spin on a core of this type.
fn measure_speed(core: &CoreType) -> io::Result<CyclesPerSecond> {
    const SPIN: Duration = Duration::from_millis(2);
    const SPINS: usize = 4;
    let spin = || {
        let mut attr = cycles_attr(core);
        attr::exclude_kernel(&mut attr);
        // A period makes the kernel refuse a unit that can count, but cannot interrupt.
        attr.sample_period = 1 << 30;
        if core.pmu.is_some() {
            let mut cpus = CpuSet::new();
            core.cpus
                .iter()
                .map(|cpu| cpu.0 as usize)
                .filter(|&cpu| cpu < CpuSet::MAX_CPU)
                .for_each(|cpu| cpus.set(cpu));
            sched_setaffinity(None, &cpus)?;
        }
        let event = PerfEvent::open(&attr, Watched::CallingThread, None)?;
        event.enable()?;
        // The best of several, since a sleepy core speeds up and a virtual one may be held up.
        let mut best = 0;
        for _ in 0..SPINS {
            let (before, start) = (event.read()?, Instant::now());
            while start.elapsed() < SPIN {
                (0..1000).for_each(|turn| _ = std::hint::black_box(turn));
            }
            let after = event.read()?;
            let (cycles, time) =
                (after.count.saturating_sub(before.count), after.times.since(before.times).running);
            best = best
                .max(cycles.saturating_mul(1_000_000_000).checked_div(time.as_nanos() as u64).unwrap_or(0));
        }
        Ok(CyclesPerSecond(best))
    };
    std::thread::scope(|scope| scope.spawn(spin).join()).unwrap_or_else(|_| Err(io::ErrorKind::Other.into()))
}

pub fn permitted_rate(machine: &Machine, wanted: Hertz, warnings: &mut Vec<Warning>) -> Hertz {
    /// The kernel's timer does not go below 10 µs.
    const FASTEST_TIMER: u32 = 100_000;
    let limit = Hertz::new(machine.max_sample_rate().map_or(FASTEST_TIMER, Hertz::get).min(FASTEST_TIMER));
    let highest = Hertz::new((f64::from(limit.get()) / periods::WITH_SURPLUS.end) as u32);
    if wanted > highest {
        warnings.push(Warning::new(format!(
            "the rate is capped at {highest}, to stay under the kernel's limit of {limit} \
             (kernel.perf_event_max_sample_rate)"
        )));
    }
    wanted.min(highest)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::machine::tests::fake;

    const ONLINE: (&str, &str) = ("sys/devices/system/cpu/online", "0-3");
    const HYBRID: [(&str, &str); 5] = [
        ONLINE,
        ("sys/bus/event_source/devices/cpu_core/cpus", "0-1"),
        ("sys/bus/event_source/devices/cpu_core/type", "4"),
        ("sys/bus/event_source/devices/cpu_atom/cpus", "2-3"),
        ("sys/bus/event_source/devices/cpu_atom/type", "10"),
    ];

    fn chosen(files: &[(&str, &str)], speed_of: impl Fn(Option<u32>) -> Result<u64, i32>) -> Clock {
        let (_root, machine) = fake(files);
        let probe =
            |core: &CoreType| speed_of(core.pmu).map(CyclesPerSecond).map_err(io::Error::from_raw_os_error);
        Clock::choose(&machine, Hertz::new(1000), probe)
    }

    /// The period is that between the samples that are kept, to the nearest ten.
    fn event_on(clock: &Clock, cpu: u32) -> (u32, u64, u64) {
        let attr = clock.attr(Cpu(cpu));
        assert_eq!(attr.freq(), 0, "the kernel must not tune the period");
        assert!(periods::WITH_SURPLUS.contains(&clock.speed));
        let period = clock.thinning().interval(Duration::from_nanos(attr.sample_period));
        (attr.type_, attr.config, (period.as_nanos() as u64 + 5) / 10 * 10)
    }

    #[test]
    fn cycles_are_used_where_they_work() {
        let clock = chosen(&[ONLINE], |_| Ok(3_000_000_000));
        assert_eq!((clock.name(), event_on(&clock, 3)), ("cycles", (PERF_TYPE_HARDWARE, 0, 3_000_000)));
    }

    #[test]
    fn each_core_type_has_its_own_unit_and_period() {
        let clock = chosen(&HYBRID, |pmu| Ok(if pmu == Some(4) { 5_000_000_000 } else { 2_000_000_000 }));
        assert_eq!(event_on(&clock, 1), (PERF_TYPE_HARDWARE, 4 << 32, 5_000_000));
        assert_eq!(event_on(&clock, 2), (PERF_TYPE_HARDWARE, 10 << 32, 2_000_000));
    }

    #[test]
    fn a_unit_that_has_all_cores_is_not_named_since_older_arm64_kernels_would_refuse_that() {
        let unit = [
            ONLINE,
            ("sys/bus/event_source/devices/armv8_pmuv3_0/cpus", "0-3"),
            ("sys/bus/event_source/devices/armv8_pmuv3_0/type", "9"),
        ];
        assert_eq!(event_on(&chosen(&unit, |_| Ok(2_000_000_000)), 3), (PERF_TYPE_HARDWARE, 0, 2_000_000));
    }

    #[test]
    fn a_missing_mute_or_partial_unit_gives_the_timer() {
        for clock in [
            chosen(&[ONLINE], |_| Err(libc::ENOENT)),
            chosen(&[ONLINE], |_| Err(libc::EOPNOTSUPP)),
            chosen(&[ONLINE], |_| Ok(0)),
            chosen(&HYBRID, |pmu| if pmu == Some(4) { Ok(5_000_000_000) } else { Err(libc::ENOENT) }),
        ] {
            assert_eq!(
                (clock.name(), event_on(&clock, 0)),
                ("cpu-clock", (PERF_TYPE_SOFTWARE, 0, 1_000_000))
            );
        }
    }

    #[test]
    fn each_timer_has_a_period_of_its_own_that_is_close_to_the_rate() {
        let clock = Clock::timer(Hertz::new(100));
        let periods =
            std::collections::HashSet::<u64>::from_iter((0..256).map(|cpu| event_on(&clock, cpu).2));
        assert_eq!(periods.len(), 256);
        assert!(periods.iter().all(|period| period.abs_diff(10_000_000) <= 5_000), "{periods:?}");
    }

    #[test]
    fn a_rate_above_the_kernels_limit_is_capped_with_a_note() {
        let (_root, machine) = fake(&[("proc/sys/kernel/perf_event_max_sample_rate", "750")]);
        let mut warnings = Vec::new();
        assert_eq!(permitted_rate(&machine, Hertz::new(99), &mut warnings), Hertz::new(99));
        assert!(warnings.is_empty());
        assert_eq!(permitted_rate(&machine, Hertz::new(999), &mut warnings), Hertz::new(600));
        assert!(warnings[0].problem.contains("750 Hz"));
    }
}
