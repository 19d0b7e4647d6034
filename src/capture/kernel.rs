//! What may and may not be done on each version of Linux. `docs/reference/kernels.md` has the reasons.
//!
//! A vendor's kernel has features and fixes that its number does not show. So a low number always gets the
//! choice that is safe on every kernel.

use std::fmt;

use aya::util::KernelVersion;

use crate::host::host;

#[derive(Clone, Copy)]
pub struct Kernel {
    version: KernelVersion,
    is_real_time: bool,
}

impl Kernel {
    /// A version that cannot be read is taken for the oldest one that is known to have a fault.
    pub fn running() -> Self {
        let (major, minor, patch) = host().kernel_version().unwrap_or((5, 19, 0));
        Self {
            version: KernelVersion::new(major, minor, patch),
            is_real_time: rustix::system::uname().version().to_string_lossy().contains("PREEMPT_RT"),
        }
    }

    #[cfg(test)]
    pub fn numbered(major: u8, minor: u8, patch: u16) -> Self {
        Self { version: KernelVersion::new(major, minor, patch), is_real_time: false }
    }

    fn is_at_least(self, major: u8, minor: u8, patch: u16) -> bool {
        self.version >= KernelVersion::new(major, minor, patch)
    }

    fn is_in_series_from(self, major: u8, minor: u8, patch: u16) -> bool {
        self.is_at_least(major, minor, patch) && !self.is_at_least(major, minor + 1, 0)
    }

    /// If such a kernel can load our programs at all, a vendor has added to it.
    pub fn is_older_than_its_features(self) -> bool {
        !self.is_at_least(5, 15, 0)
    }

    /// Hardened usercopy takes the lock of the kernel's vmalloc areas, which the interrupted code may hold.
    pub fn can_deadlock_reading_user_memory(self) -> bool {
        self.is_at_least(5, 19, 0) && !self.is_at_least(6, 3, 10) && !self.is_in_series_from(6, 1, 36)
    }

    /// Before Linux 6.12, a BPF ring has the kind of lock on which a real-time kernel sleeps.
    pub fn can_sleep_on_the_ring(self) -> bool {
        self.is_real_time && !self.is_at_least(6, 12, 0)
    }

    /// Without the fix, a KVM guest panics if an NMI faults during an asynchronous page fault.
    pub fn survives_nmi_in_async_page_fault(self) -> bool {
        self.is_at_least(7, 3, 0) || self.is_in_series_from(6, 12, 117)
    }

    pub fn has_whole_arm64_jit(self) -> bool {
        self.is_at_least(6, 0, 0)
    }

    /// Before Linux 6.4, an allocation by a BPF program can wake kswapd, which hangs a CPU that holds a run queue's lock.
    pub fn allocates_safely_in_tracing(self) -> bool {
        self.is_at_least(6, 4, 0)
    }

    /// Before Linux 6.10, a link to many probes fires in only one thread of its process.
    pub fn has_uprobe_multi(self) -> bool {
        self.is_at_least(6, 10, 0)
    }

    /// Later kernels wait for the lock, and would wait again at each try.
    pub fn gives_up_on_a_locked_ring_in_nmi(self) -> bool {
        !self.is_at_least(6, 15, 0)
    }

    pub fn preempts_raw_tracepoints(self) -> bool {
        self.is_at_least(7, 0, 0)
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.version.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holds<const N: usize>(versions: [(u8, u8, u16); N], property: fn(Kernel) -> bool) -> [bool; N] {
        versions.map(|(major, minor, patch)| property(Kernel::numbered(major, minor, patch)))
    }

    #[test]
    fn only_kernels_that_can_deadlock_are_kept_from_reading_user_memory() {
        let can_deadlock = Kernel::can_deadlock_reading_user_memory;
        assert_eq!(
            holds([(5, 19, 0), (6, 0, 19), (6, 1, 35), (6, 2, 16), (6, 3, 9)], can_deadlock),
            [true; 5]
        );
        assert_eq!(
            holds([(5, 18, 19), (6, 1, 36), (6, 1, 300), (6, 3, 10), (6, 4, 0)], can_deadlock),
            [false; 5]
        );
    }

    #[test]
    fn nothing_is_allocated_in_the_scheduler_under_a_number_before_6_4() {
        let versions = [(4, 18, 0), (5, 14, 0), (5, 15, 190), (6, 1, 300), (6, 3, 13), (6, 4, 0)];
        assert_eq!(
            holds(versions, Kernel::allocates_safely_in_tracing),
            [false, false, false, false, false, true]
        );
    }

    #[test]
    fn only_an_old_real_time_kernel_is_kept_from_the_ring() {
        let can_sleep = |minor, is_real_time| {
            Kernel { is_real_time, ..Kernel::numbered(6, minor, 0) }.can_sleep_on_the_ring()
        };
        assert_eq!([can_sleep(1, true), can_sleep(1, false), can_sleep(12, true)], [true, false, false]);
    }
}
