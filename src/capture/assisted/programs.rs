//! Loading the BPF programs, and reaching their maps.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result, bail, ensure};
use aya::maps::{Array, CgroupArray, HashMap, Map, PerCpuArray};
use aya::programs::{PerfEvent, Program, RawTracePoint};
use aya::{Ebpf, EbpfLoader, VerifierLogLevel, include_bytes_aligned};

use super::ring::StackRing;
use super::wire::{self, Settings};
use crate::capture::CapturePlan;
use crate::target::Scope;
use crate::units::{Bytes, Hertz, Pid, Weight};

/// The deepest stack that is copied whole; `DEEPEST` in `bpf/extent.h`.
pub const DEEPEST: Bytes = Bytes::mib(8);
const FIRST_GUESS: Bytes = Bytes::kib(64);

/// Everything is held by descriptors, so nothing outlives the profiler, however it ends.
pub struct Programs(Ebpf);

impl Programs {
    pub fn load(scope: &Scope, plan: &CapturePlan, rate: Hertz, cpus: usize) -> Result<Self> {
        /// Room for the processes that appear between the count and the last scan.
        const SPARE_ROOTS: usize = 1024;
        ensure!(
            std::path::Path::new("/sys/kernel/btf/vmlinux").exists(),
            "the kernel does not describe its types (CONFIG_DEBUG_INFO_BTF)"
        );
        let roots = scope.processes().map_or(0, |set| set.members_now().len());
        let settings = settings(scope, plan, rate)?;
        let ebpf = EbpfLoader::new()
            .verifier_log_level(VerifierLogLevel::STATS)
            .override_global("settings", bytemuck::bytes_of(&settings), true)
            .map_max_entries("roots", (roots + SPARE_ROOTS) as u32)
            .map_max_entries("records", ring_size(cpus).0 as u32)
            .load(include_bytes_aligned!("bpf/capture.o"))?;
        let mut programs = Self(ebpf);
        <&mut PerfEvent>::try_from(programs.program("on_sample")?)?.load()?;
        match scope {
            Scope::Processes(_) => programs.attach_to_tracepoint("on_fork", "sched_process_fork")?,
            Scope::Cgroup(directory, _) => CgroupArray::try_from(programs.map("cgroup")?)?
                .set(0, directory.as_fd(), 0)
                .context("the cgroup is not in the unified hierarchy")?,
            Scope::Machine => {}
        }
        Ok(programs)
    }

    fn program(&mut self, name: &str) -> Result<&mut Program> {
        self.0.program_mut(name).with_context(|| format!("no BPF program {name}"))
    }

    fn map(&mut self, name: &str) -> Result<&mut Map> {
        self.0.map_mut(name).with_context(|| format!("no BPF map {name}"))
    }

    fn attach_to_tracepoint(&mut self, program: &str, tracepoint: &str) -> Result<()> {
        let program = <&mut RawTracePoint>::try_from(self.program(program)?)?;
        program.load()?;
        program.attach(tracepoint)?;
        Ok(())
    }

    pub fn sampler(&self) -> Result<BorrowedFd<'_>> {
        Ok(self.0.program("on_sample").context("no BPF program on_sample")?.fd()?.as_fd())
    }

    pub fn ring(&mut self) -> Result<StackRing> {
        let Map::RingBuf(ring) = self.map("records")? else { bail!("the BPF map records is not a ring") };
        Ok(StackRing::open(ring.fd().as_fd(), Bytes(ring.info()?.max_entries().into()))?)
    }

    pub fn follow(&mut self, pid: Pid) -> Result<()> {
        Ok(HashMap::<_, u32, u8>::try_from(self.map("roots")?)?.insert(pid.0, 1, 0)?)
    }

    pub fn cap_copies(&mut self, capped: bool) -> Result<()> {
        Ok(Array::<_, u64>::try_from(self.map("switches")?)?.set(0, u64::from(capped), 0)?)
    }

    pub fn widen_guess(&mut self, pid: Pid) -> Result<()> {
        let mut guesses = HashMap::<_, u32, u64>::try_from(self.map("guesses")?)?;
        let wider = guesses.get(&pid.0, 0).unwrap_or(FIRST_GUESS.0) * 2;
        Ok(guesses.insert(pid.0, wider.min(DEEPEST.0), 0)?)
    }

    pub fn lost(&self) -> Option<Weight> {
        let by_cpu = PerCpuArray::<_, u64>::try_from(self.0.map("lost")?).ok()?.get(&0, 0).ok()?;
        Some(by_cpu.iter().copied().map(Weight).sum())
    }
}

fn settings(scope: &Scope, plan: &CapturePlan, rate: Hertz) -> Result<Settings> {
    /// Copying this much takes a few percent of a CPU.
    const BYTES_PER_SECOND: Bytes = Bytes::mib(128);
    Ok(Settings {
        scope: match scope {
            Scope::Processes(_) => wire::SCOPE_PROCESSES,
            Scope::Cgroup(..) => wire::SCOPE_CGROUP,
            Scope::Machine => wire::SCOPE_MACHINE,
        },
        follow_children: scope.processes().is_some_and(|set| set.follow_children).into(),
        pid_namespace: std::fs::metadata("/proc/self/ns/pid").context("cannot tell the PID namespace")?.ino()
            as u32,
        copy_user_stacks: plan.copy_user_stacks.into(),
        bytes_per_sample: (BYTES_PER_SECOND.0 / u64::from(rate.get())).max(FIRST_GUESS.0),
    })
}

/// The deepest stack has to fit, with room to spare.
fn ring_size(cpus: usize) -> Bytes {
    Bytes::mib(cpus.next_power_of_two() as u64).clamp(Bytes(2 * DEEPEST.0), Bytes::mib(256))
}
