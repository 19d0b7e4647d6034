//! Whether the BPF programs can run on this kernel, and safely. `docs/reference/kernels.md` has the reasons.

use std::os::fd::AsFd;

use anyhow::{Context, Result, ensure};
use perf_event_open_sys::bindings::perf_event_attr;

use super::object::Object;
use crate::arch::Processor;
use crate::capture::kernel::Kernel;
use crate::capture::perf_event::attr;
use crate::machine::{Machine, kernel_functions};
use crate::sys::bpf::{self, ProgramKind};
use crate::sys::perf_event::{PerfEvent, Watched};

/// Comes before anything is loaded, since an old verifier may answer with a warning on the console.
pub fn check(kernel: Kernel, counts_events: bool) -> Result<()> {
    ensure!(
        std::path::Path::new(crate::types::btf::KERNEL_TYPES).exists(),
        "the kernel does not describe its types (CONFIG_DEBUG_INFO_BTF)"
    );
    // Enterprise kernels add features under an old version number, so the kernel is asked too.
    ensure!(
        !kernel.is_older_than_its_features() || aya::features().bpf_cookie(),
        "the kernel lacks BPF features of Linux 5.15"
    );
    ensure!(
        !kernel.can_deadlock_reading_user_memory() || !has_hardened_usercopy(kernel_functions()),
        "Linux {kernel} can hang when BPF reads a process's memory; 6.1.36, 6.3.10 and 6.4 have the fix"
    );
    ensure!(
        !kernel.can_sleep_on_the_ring(),
        "real-time Linux {kernel} can hang when BPF writes to its ring; 6.12 has the fix"
    );
    ensure!(
        !counts_events || can_compile_probes(Processor::default(), kernel, kernel_functions),
        "on arm64, probes and counters need the BPF compiler of Linux 6.0"
    );
    Ok(())
}

/// A kernel that does not list its functions may have it.
fn has_hardened_usercopy(functions: impl Iterator<Item = String>) -> bool {
    let mut functions = functions.peekable();
    functions.peek().is_none() || functions.any(|name| name == "__check_object_size")
}

/// Those programs need atomics that return a value, and a tail call beside their functions. On arm64 the second came
/// last, with a function that tells of it under any version number.
fn can_compile_probes<Names: Iterator<Item = String>>(
    processor: Processor,
    kernel: Kernel,
    functions: impl FnOnce() -> Names,
) -> bool {
    processor != Processor::Aarch64
        || kernel.has_whole_arm64_jit()
        || functions().any(|name| name == "bpf_jit_supports_subprog_tailcalls")
}

/// A vendor may have taken over the deadlock of 5.19, its fix, or neither. So a program reads our own memory, from a
/// system call where that is safe, while a kprobe counts the calls to the function that takes the lock.
pub fn check_reading_user_memory(object: &Object, machine: &Machine) -> Result<()> {
    const UNKNOWN: &str = "cannot tell whether this kernel hangs when BPF reads a process's memory";
    let kprobes = machine.event_source("kprobe").context("it has no kprobes").context(UNKNOWN)?;
    let program = object.load("read_own_memory", ProgramKind::RawTracepoint)?;
    let attr = perf_event_attr { sample_type: 0, ..attr::base(kprobes, 0) };
    let counter = match PerfEvent::open_probe(&attr, Some(c"find_vmap_area"), Watched::CallingThread, None) {
        // Hardened usercopy cannot call a function that has been inlined in another file.
        Err(error) if error.raw_os_error() == Some(libc::ENOENT) => return Ok(()),
        counter => counter.context(UNKNOWN)?,
    };
    let own = [0u64; 8];
    counter.enable().context(UNKNOWN)?;
    let failure = bpf::run(program.as_fd(), own.as_ptr() as u64).context(UNKNOWN)?;
    ensure!(failure == 0, UNKNOWN);
    let calls = counter.read().context(UNKNOWN)?.count;
    log::debug!("find_vmap_area was called {calls} times");
    ensure!(
        calls == 0,
        "this kernel can hang when BPF reads a process's memory; it lacks the fix of Linux 6.4"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed(names: &[&str]) -> impl Iterator<Item = String> {
        names.iter().map(|&name| name.into())
    }

    #[test]
    fn usercopy_is_taken_to_be_hardened_unless_the_kernel_shows_otherwise() {
        let is_hardened = |names| has_hardened_usercopy(listed(names));
        assert_eq!([&["a", "__check_object_size"][..], &[], &["a"]].map(is_hardened), [true, true, false]);
    }

    #[test]
    fn an_old_arm64_kernel_gets_probes_only_if_its_vendor_has_added_what_they_need() {
        let can = |processor, minor, names| {
            can_compile_probes(processor, Kernel::numbered(5, minor, 0), || listed(names))
        };
        assert!(can(Processor::X86_64, 15, &["a"]));
        assert!(!can(Processor::Aarch64, 15, &["a"]));
        assert!(can(Processor::Aarch64, 14, &["a", "bpf_jit_supports_subprog_tailcalls"]));
        assert!(can_compile_probes(Processor::Aarch64, Kernel::numbered(6, 0, 0), || listed(&[])));
    }
}
