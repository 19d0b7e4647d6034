//! Where the interrupts of a hardware event can harm the machine.

use std::time::Duration;

use crate::capture::kernel::Kernel;
use crate::machine::Machine;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hazard {
    /// Copying a stack can fault, which an unfixed KVM guest may mistake for a fault from its host.
    Panic,
    /// The kernel lowers `perf_event_max_sample_rate` until the next boot.
    LowerRateLimit,
}

impl Hazard {
    pub fn on(machine: &Machine, kernel: Kernel) -> Option<Self> {
        /// This covers the bare interrupt, and plain capture's copy of 64 KiB.
        const TIME_NEEDED: Duration = Duration::from_micros(25);
        if machine.may_get_async_page_faults() && !kernel.survives_nmi_in_async_page_fault() {
            return Some(Self::Panic);
        }
        (machine.time_allowed_for_a_sample() < TIME_NEEDED).then_some(Self::LowerRateLimit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::machine::tests::fake;

    const RATE: &str = "proc/sys/kernel/perf_event_max_sample_rate";
    const PERCENT: &str = "proc/sys/kernel/perf_cpu_time_max_percent";

    #[test]
    fn a_stock_kernel_allows_too_little_time() {
        let on = |files: &[(&str, &str)]| {
            let (_root, machine) = fake(files);
            Hazard::on(&machine, Kernel::numbered(7, 3, 0))
        };
        assert_eq!(on(&[(RATE, "100000"), (PERCENT, "25")]), Some(Hazard::LowerRateLimit));
        assert_eq!(on(&[]), Some(Hazard::LowerRateLimit));
        assert_eq!(on(&[(RATE, "10000"), (PERCENT, "25")]), None);
        assert_eq!(on(&[(RATE, "100000"), (PERCENT, "0")]), None);
    }

    #[test]
    fn a_kvm_guest_needs_the_fix_or_no_async_page_faults() {
        let on = |(major, minor, patch), clocks, options| {
            let clocks = ("sys/devices/system/clocksource/clocksource0/available_clocksource", clocks);
            let (_root, machine) = fake(&[(PERCENT, "0"), clocks, ("proc/cmdline", options)]);
            Hazard::on(&machine, Kernel::numbered(major, minor, patch))
        };
        for version in [(5, 14, 0), (6, 12, 50), (6, 13, 0), (7, 2, 0)] {
            assert_eq!(on(version, "tsc kvm-clock acpi_pm", "quiet"), Some(Hazard::Panic));
            assert_eq!(on(version, "tsc kvm-clock", "quiet no-kvmapf"), None);
            assert_eq!(on(version, "tsc hpet", "quiet"), None);
        }
        assert_eq!([(6, 12, 117), (7, 3, 0)].map(|version| on(version, "kvm-clock", "")), [None; 2]);
    }
}
