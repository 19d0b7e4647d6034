//! What a recording cost.

use std::time::Duration;

use crate::analysis::Measurement;
use crate::capture::Overhead;
use crate::machine::{Machine, OwnUse};
use crate::text::{counted, duration, percent};
use crate::warning::Warning;

#[derive(Default)]
pub struct Cost {
    /// These are the least and the most that the target is likely to have lost.
    taken: [Duration; 2],
    targets_time: Duration,
}

impl Cost {
    pub fn of(period: &Measurement) -> Self {
        let mut cost = Self::default();
        cost.add(period);
        cost
    }

    pub fn add(&mut self, period: &Measurement) {
        self.taken.iter_mut().zip(period.capture.overhead.time()).for_each(|(sum, more)| *sum += more);
        // A target that runs on several CPUs has more time than the recording has. Only that of the whole machine is
        // not read.
        self.targets_time += match period.used {
            Some(used) => period.length.max(used.total),
            None => period.length * Machine::this().online_cpus().len() as u32,
        };
    }

    fn shares(&self) -> [f64; 2] {
        self.taken.map(|time| time.div_duration_f64(self.targets_time.max(time).max(Duration::from_nanos(1))))
    }

    pub fn line(&self) -> String {
        let [least, most] = self.shares().map(percent);
        let OwnUse { cpu, memory } = OwnUse::so_far();
        format!(
            "cost: {} of CPU and {} MB; an estimated {} of the target's time",
            duration(cpu),
            memory.0.div_ceil(1_000_000),
            if least == most { most } else { format!("{least} to {most}") }
        )
    }
}

/// It has no figure, so that a long recording gives it once.
pub fn warning(period: &Measurement) -> Option<Warning> {
    const TOLERABLE_SHARE: f64 = 0.05;
    /// Less than this is soon made up for, whatever share it is of a brief recording.
    const NOTICEABLE: Duration = Duration::from_millis(20);
    let (cost, all) = (Cost::of(period), period.capture.overhead);
    let most = |part: Overhead| part.time()[1];
    let none = Overhead::default();
    let causes = [
        (
            Overhead { kernel_hits: all.kernel_hits, user_hits: all.user_hits, ..none },
            "probe something that happens less often",
        ),
        (
            Overhead { switches: all.switches, ..none },
            "it switches threads very often, which a recording of CPU time would not slow",
        ),
        (
            Overhead {
                in_programs: Duration::ZERO,
                bpf_copies: 0,
                switches: 0,
                kernel_hits: 0,
                user_hits: 0,
                ..all
            },
            "lower the rate with -F",
        ),
    ];
    let (_, remedy) = causes.into_iter().max_by_key(|&(part, _)| most(part))?;
    (cost.shares()[1] > TOLERABLE_SHARE && cost.taken[1] > NOTICEABLE).then(|| {
        Warning::new("the recording may have cost the target more than 5% of its time").remedy(remedy)
    })
}

/// Says what the estimate is made of.
pub fn detail(overhead: &Overhead) -> String {
    let counts = [
        (overhead.timed_interrupts + overhead.other_interrupts, "interrupt", "interrupts"),
        (overhead.bpf_copies + overhead.plain_copies, "stack", "stacks"),
        (overhead.switches, "switch or wake-up", "switches and wake-ups"),
        (overhead.kernel_hits, "hit in the kernel", "hits in the kernel"),
        (overhead.user_hits, "hit in user code", "hits in user code"),
    ];
    let times =
        [(overhead.in_programs, "in BPF programs"), (overhead.interrupt_delay, "for interrupts to arrive")];
    let times = times.into_iter().filter(|(time, _)| !time.is_zero());
    let parts = counts
        .into_iter()
        .filter(|(count, ..)| *count > 0)
        .map(|(count, one, several)| counted(count, one, several))
        .chain(times.map(|(time, what)| format!("{} {what}", duration(time))));
    format!("  in the target's time: {}", Vec::from_iter(parts).join(", "))
}
