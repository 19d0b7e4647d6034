//! What capture did in the target's own time. `docs/reference/cost.md` explains the prices.

use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Overhead {
    /// The BPF programs time themselves. The kernel's work around them can only be counted.
    pub in_programs: Duration,
    /// These ran a BPF program, which saw how long each had taken to reach it.
    pub timed_interrupts: u64,
    pub interrupt_delay: Duration,
    pub other_interrupts: u64,
    pub bpf_copies: u64,
    pub plain_copies: u64,
    /// Wake-ups count too.
    pub switches: u64,
    pub kernel_hits: u64,
    pub user_hits: u64,
}

impl Overhead {
    pub fn since(self, earlier: Self) -> Self {
        Self {
            in_programs: self.in_programs.saturating_sub(earlier.in_programs),
            timed_interrupts: self.timed_interrupts.saturating_sub(earlier.timed_interrupts),
            interrupt_delay: self.interrupt_delay.saturating_sub(earlier.interrupt_delay),
            other_interrupts: self.other_interrupts.saturating_sub(earlier.other_interrupts),
            bpf_copies: self.bpf_copies.saturating_sub(earlier.bpf_copies),
            plain_copies: self.plain_copies.saturating_sub(earlier.plain_copies),
            switches: self.switches.saturating_sub(earlier.switches),
            kernel_hits: self.kernel_hits.saturating_sub(earlier.kernel_hits),
            user_hits: self.user_hits.saturating_sub(earlier.user_hits),
        }
    }

    /// Returns the least and the most that the target is likely to have lost.
    pub fn time(self) -> [Duration; 2] {
        // A program can leave the target's caches cold, or warm them. The delay is only the way in of an interrupt.
        let measured = [(self.in_programs, [0.7, 1.15]), (self.interrupt_delay, [0.5, 5.0])];
        let prices_in_ns = [
            (self.timed_interrupts, [0, 3_000]),
            (self.other_interrupts, [1_000, 25_000]),
            (self.bpf_copies, [0, 2_000]),
            (self.plain_copies, [500, 15_000]),
            (self.switches, [30, 400]),
            (self.kernel_hits, [50, 800]),
            (self.user_hits, [300, 7_000]),
        ];
        [0, 1].map(|end| {
            let measured = measured.iter().map(|(time, factor)| time.mul_f64(factor[end]));
            let counted = prices_in_ns.iter().map(|(count, price)| count.saturating_mul(price[end]));
            measured.chain(counted.map(Duration::from_nanos)).sum()
        })
    }
}
