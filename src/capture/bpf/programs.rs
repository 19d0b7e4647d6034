//! Attaching the BPF programs, and reaching their maps.

use std::collections::VecDeque;
use std::ffi::CStr;
use std::io::{ErrorKind, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use anyhow::{Context, Result, bail, ensure};
use aya::include_bytes_aligned;
use aya::maps::{Array, CgroupArray, HashMap, Map, PerCpuArray};
use perf_event_open_sys::bindings::perf_event_attr;
use rustc_hash::FxHashMap;

use super::hits::{WireHandler, WireRepeat};
use super::object::Object;
use super::ring::StackRing;
use super::walkers::{self, Walkers};
use super::wire::{self, Listed, Settings, Switches};
use super::{fitness, settings};
use crate::capture::kernel::Kernel;
use crate::capture::perf_event::clock::Clock;
use crate::capture::{CapturePlan, Event, HandlerId, Pacing, ProbeSettings};
use crate::machine::Machine;
use crate::runtime::threads::ThreadLocal;
use crate::scope::Scope;
use crate::sys::bpf::{self, ProgramKind};
use crate::sys::perf_event::{PerfEvent, Watched};
use crate::sys::walker::{Walker, WalkerPlan};
use crate::text::{printable, until_nul};
use crate::types::btf::{self, Types};
use crate::units::{Address, Bytes, Pid, Timestamp, Weight};

/// The deepest stack that is copied whole; `MAX_STACK_BYTES` in `runtime/walker.h`.
pub const MAX_STACK_BYTES: Bytes = Bytes::mib(8);
const FIRST_GUESS: Bytes = Bytes::kib(64);

/// `FIRST_RING_BYTES` in `c/ring.h`.
const FIRST_RING: Bytes = Bytes::mib(4);
/// The deepest stack fits in this, with room to spare.
const FULL_RING: Bytes = Bytes(2 * MAX_STACK_BYTES.0);

#[cfg(target_arch = "x86_64")]
static OBJECTS: [&[u8]; 2] =
    [include_bytes_aligned!("c/x86_64/capture.o"), include_bytes_aligned!("c/x86_64/probes.o")];
#[cfg(target_arch = "aarch64")]
static OBJECTS: [&[u8]; 2] =
    [include_bytes_aligned!("c/aarch64/capture.o"), include_bytes_aligned!("c/aarch64/probes.o")];

type HandlerBytes = [u8; size_of::<WireHandler>()];
type WalkerPlanBytes = [u8; size_of::<WalkerPlan>()];

/// Everything is held by descriptors, so nothing outlives the profiler, however it ends.
pub struct Programs {
    object: Object,
    settings: Settings,
    loaded: FxHashMap<&'static str, OwnedFd>,
    walkers: Walkers,
    links: Vec<OwnedFd>,
    ring_size: Bytes,
    scope: Scope,
    switches: Switches,
    /// The blocks of `descendants` that hold a cgroup's members.
    member_blocks: Vec<u32>,
    /// The keys of `guesses`, oldest first.
    guessed: VecDeque<Pid>,
}

impl Programs {
    pub fn load(scope: &Scope, plan: &CapturePlan, clock: &Clock, machine: &Machine) -> Result<Self> {
        /// Room for the processes that appear between the count and the last scan.
        const SPARE_ROOTS: usize = 4096;
        const MAX_KINDS_OF_REPEAT: u32 = 1 << 14;
        /// Room for the threads that start during the recording. Switches beyond that are reported as skipped.
        const SPARE_THREADS: u32 = 1 << 15;
        let kernel = Kernel::running();
        fitness::check(kernel, plan.probes.is_some() || clock.is_software_at_a_rate())?;
        let roots = scope.processes().map_or(0, |set| set.members_now().len());
        let settings = settings::of(scope, plan, clock, machine)?;
        let ring_size = if settings.ring_can_grow != 0 { FIRST_RING } else { ring_size(machine, plan) };
        let sizes = [
            ("roots", (roots + SPARE_ROOTS) as u32),
            ("records", ring_size.0 as u32),
            ("repeats", if settings.counts_repeats != 0 { MAX_KINDS_OF_REPEAT } else { 1 }),
            (
                "thread_table",
                if settings.has_thread_table != 0 { 2 * machine.threads() + SPARE_THREADS } else { 1 },
            ),
            ("workspaces", settings.first_spare + settings.spares),
            ("handlers", plan.probes.map_or(1, |probes| probes.max_handlers)),
        ];
        let types = btf::read_kernel_types().context("cannot read the kernel's types")?;
        let types = Types::parse((*types).as_ref()).context("the kernel's types are of an unknown kind")?;
        let bytes = OBJECTS[usize::from(plan.probes.is_some())];
        let mut programs = Self {
            object: Object::new(bytes, &types, &settings, &sizes)?,
            settings,
            loaded: FxHashMap::default(),
            walkers: Walkers::default(),
            links: Vec::new(),
            ring_size,
            scope: scope.clone(),
            switches: Switches::default(),
            member_blocks: Vec::new(),
            guessed: VecDeque::new(),
        };
        if kernel.is_older_than_its_features() {
            fitness::check_reading_user_memory(&programs.object, machine)?;
        }
        if plan.samples_cpu || plan.times_waits || plan.probes.is_some() {
            walkers::choose_how_to_call(&mut programs.object);
        }
        if plan.samples_cpu {
            programs.sampler()?;
        }
        if plan.times_waits || plan.lists_threads {
            let iterator =
                types.id(btf::FUNCTION, "bpf_iter_task").context("the kernel has no bpf_iter_task")?;
            programs.program("list_threads", ProgramKind::Iterator(iterator))?;
        }
        if plan.times_waits {
            programs.attach_to_scheduler(plan.finds_wakers, &types, machine)?;
        }
        match scope {
            Scope::Processes(_) => programs.attach_to_tracepoint("on_fork", c"sched_process_fork")?,
            Scope::Cgroup(directory, _) => CgroupArray::try_from(programs.map("cgroup")?)?
                .set(0, directory.as_fd(), 0)
                .context("the cgroup is not in the unified hierarchy")?,
            Scope::Machine => {}
        }
        Ok(programs)
    }

    /// Loads it, the first time.
    pub fn program(&mut self, name: &'static str, kind: ProgramKind) -> Result<BorrowedFd<'_>> {
        if !self.loaded.contains_key(name) {
            self.loaded.insert(name, self.walkers.load_caller(&self.object, name, kind)?);
        }
        Ok(self.loaded[name].as_fd())
    }

    fn map(&mut self, name: &str) -> Result<&mut Map> {
        self.object.map_mut(name)
    }

    pub fn attach_to_tracepoint(&mut self, program: &'static str, tracepoint: &CStr) -> Result<()> {
        let link =
            bpf::link_to_tracepoint(self.program(program, ProgramKind::RawTracepoint)?, Some(tracepoint));
        self.links.push(link.with_context(|| format!("cannot attach to {tracepoint:?}"))?);
        Ok(())
    }

    fn attach_to_scheduler(
        &mut self,
        finds_wakers: bool,
        types: &Types<'_>,
        machine: &Machine,
    ) -> Result<()> {
        let id = |kind, name| types.id(kind, name).with_context(|| format!("the kernel has no {name}"));
        if id(btf::TYPEDEF, "btf_trace_sched_exit_tp").is_ok() {
            self.attach_to_tracepoint("on_switch_in", c"sched_exit_tp")?;
        } else {
            const NEEDED: &str = "timing waits needs Linux 6.16, or kprobes";
            let attr = perf_event_attr {
                type_: machine.event_source("kprobe").context(NEEDED)?,
                ..Default::default()
            };
            let any_cpu = machine.online_cpus().first().copied();
            let open = |name| PerfEvent::open_probe(&attr, Some(name), Watched::Everything, any_cpu);
            // The compiler may have renamed it.
            let event = open(c"finish_task_switch.isra.0")
                .or_else(|_| open(c"finish_task_switch"))
                .context(NEEDED)?;
            let link =
                bpf::link_to_event(self.program("probe_switch_in", ProgramKind::Kprobe)?, event.as_fd(), 0)?;
            self.links.push(link);
        }
        self.attach_to_tracepoint("on_switch_out", c"sched_switch")?;
        if finds_wakers {
            let kind = ProgramKind::TypedTracepoint(id(btf::TYPEDEF, "btf_trace_sched_waking")?);
            let link = bpf::link_to_tracepoint(self.program("on_waking", kind)?, None)?;
            self.links.push(link);
        }
        Ok(())
    }

    pub fn list_threads(&mut self) -> Result<Vec<Listed>> {
        if matches!(self.scope, Scope::Cgroup(..)) {
            self.set_members(&self.scope.processes_now())?;
        }
        let iterator = self.loaded.get("list_threads").context("waits are not being timed")?;
        let (mut listing, mut bytes) = (bpf::iterate(iterator.as_fd())?, Vec::new());
        // The kernel stops after each million tasks that gave nothing.
        while let Err(error) = listing.read_to_end(&mut bytes) {
            ensure!(error.kind() == ErrorKind::WouldBlock, error);
        }
        Ok(wire::listing(&bytes))
    }

    /// Replaces the last list, so that processes can come and go for ever.
    fn set_members(&mut self, members: &[Pid]) -> Result<()> {
        /// `struct pid_bits` in `c/targets.h`.
        type Block = [u64; 512];
        const PIDS: u32 = 8 * size_of::<Block>() as u32;
        const EMPTY: Block = [0; _];
        let mut blocks = FxHashMap::from_iter(self.member_blocks.drain(..).map(|index| (index, EMPTY)));
        for &Pid(pid) in members {
            blocks.entry(pid / PIDS).or_insert(EMPTY)[(pid % PIDS / 64) as usize] |= 1 << (pid % 64);
        }
        self.member_blocks
            .extend(blocks.iter().filter(|(_, block)| **block != EMPTY).map(|(index, _)| index));
        let mut bits = Array::<_, Block>::try_from(self.map("descendants")?)?;
        Ok(blocks.into_iter().try_for_each(|(index, block)| bits.set(index, block, 0))?)
    }

    pub fn namer(&mut self) -> Result<BorrowedFd<'_>> {
        self.program("name_address", ProgramKind::RawTracepoint)
    }

    pub fn kernel_function(&mut self, address: Address) -> Option<String> {
        let symbol = self.kernel_symbol(address).ok().filter(|symbol| !symbol.starts_with("0x"))?;
        symbol.split(' ').next().map(String::from)
    }

    /// The name, perhaps with a module after a space; or the address in hexadecimal, if it has none.
    fn kernel_symbol(&mut self, address: Address) -> Result<String> {
        ensure!(bpf::run(self.namer()?, address.0)? == 0, "the kernel gave no name");
        Ok(printable(until_nul(&Array::<_, [u8; 256]>::try_from(self.map("symbol")?)?.get(&0, 0)?)))
    }

    pub fn sampler(&mut self) -> Result<BorrowedFd<'_>> {
        self.program("on_sample", ProgramKind::PerfEvent)
    }

    /// Comes before any process is given a plan with this walker, so that no sample finds it missing.
    pub fn add_walker(&mut self, walker: Walker) -> Result<()> {
        self.walkers.add(&self.object, walker)
    }

    /// Loads a new sampler, unless the ring has its full size already. Returns its ring, and the old sampler's walkers,
    /// which have to be kept until that has been closed.
    pub fn grow_ring(&mut self) -> Result<Option<(StackRing, Walkers)>> {
        if std::mem::take(&mut self.settings.ring_can_grow) == 0 {
            return Ok(None);
        }
        self.ring_size = FULL_RING;
        self.object.make_map("records", FULL_RING.0 as u32)?;
        self.object.set(&self.settings)?;
        let mut walkers = self.walkers.renewed();
        self.loaded
            .insert("on_sample", walkers.load_caller(&self.object, "on_sample", ProgramKind::PerfEvent)?);
        Ok(Some((self.ring()?, std::mem::replace(&mut self.walkers, walkers))))
    }

    pub fn ring(&self) -> Result<StackRing> {
        let Map::RingBuf(ring) = self.object.map("records")? else {
            bail!("the BPF map records is not a ring")
        };
        Ok(StackRing::open(ring.fd().as_fd(), self.ring_size)?)
    }

    pub fn follow(&mut self, pid: Pid) -> Result<()> {
        Ok(HashMap::<_, u32, u8>::try_from(self.map("roots")?)?.insert(pid.0, 1, 0)?)
    }

    pub fn set_script_plan(&mut self, pid: Pid, plan: Option<WalkerPlan>) -> Result<()> {
        self.set_for_process("runtimes", pid, plan.map(bytemuck::cast::<_, WalkerPlanBytes>))
    }

    pub fn script_plan(&self, pid: Pid) -> Option<WalkerPlan> {
        self.for_process::<WalkerPlanBytes>("runtimes", pid).map(bytemuck::cast)
    }

    pub fn set_goroutine_slot(&mut self, pid: Pid, slot: Option<ThreadLocal>) -> Result<()> {
        self.set_for_process("cgo_programs", pid, slot.map(bytemuck::cast::<_, [u64; 2]>))
    }

    pub fn goroutine_slot(&self, pid: Pid) -> Option<ThreadLocal> {
        self.for_process::<[u64; 2]>("cgo_programs", pid).map(bytemuck::cast)
    }

    fn set_for_process<Value: aya::Pod>(&mut self, map: &str, pid: Pid, value: Option<Value>) -> Result<()> {
        let mut values = HashMap::<_, u32, Value>::try_from(self.map(map)?)?;
        Ok(match value {
            Some(value) => values.insert(pid.0, value, 0),
            None => values.remove(&pid.0),
        }?)
    }

    fn for_process<Value: aya::Pod>(&self, map: &str, pid: Pid) -> Option<Value> {
        HashMap::<_, u32, Value>::try_from(self.object.map(map).ok()?).ok()?.get(&pid.0, 0).ok()
    }

    pub fn set_in_nmi(&mut self, in_nmi: bool) -> Result<()> {
        self.switches.in_nmi = in_nmi.into();
        self.write_switches()
    }

    pub fn set_timing(&mut self, is_on: bool) -> Result<()> {
        self.switches.timing = is_on.into();
        self.write_switches()
    }

    /// Probes count from `start` on, or not at all.
    pub fn set_probing(&mut self, start: Option<Timestamp>) -> Result<()> {
        self.switches.probing = start.unwrap_or_default().0;
        self.write_switches()
    }

    pub fn set_handler(&mut self, id: HandlerId, handler: &WireHandler) -> Result<()> {
        let mut handlers = Array::<_, HandlerBytes>::try_from(self.map("handlers")?)?;
        ensure!(
            id.0 < handlers.len(),
            "there are more than {} different probes\nNarrow them.",
            handlers.len()
        );
        Ok(handlers.set(id.0, bytemuck::cast::<_, HandlerBytes>(*handler), 0)?)
    }

    /// From now on, only those of a file's probes count that are in all processes.
    pub fn widen(&mut self, file: u32) -> Result<()> {
        Ok(HashMap::<_, u32, u8>::try_from(self.map("widened_files")?)?.insert(file, 1, 0)?)
    }

    pub fn handle_system_call(&mut self, number: u32, is_exit: bool, id: HandlerId) -> Result<()> {
        let (mut handlers, index) =
            (Array::<_, u32>::try_from(self.map("system_calls")?)?, 2 * number + u32::from(is_exit));
        ensure!(
            [0, id.0 + 1].contains(&handlers.get(&index, 0)?),
            "two of the probes are of the same system call\nGive it once."
        );
        Ok(handlers.set(index, id.0 + 1, 0)?)
    }

    fn write_switches(&mut self) -> Result<()> {
        let words: [u64; 3] = bytemuck::cast(self.switches);
        Ok(Array::<_, [u64; 3]>::try_from(self.map("switches")?)?.set(0, words, 0)?)
    }

    /// When the map is full, the oldest guess gives way, and is learnt again if it is still needed.
    pub fn widen_guess(&mut self, pid: Pid) -> Result<()> {
        /// The size of `guesses` in `c/extent.h`.
        const MAX_GUESSES: usize = 1024;
        let is_new = !self.guessed.contains(&pid);
        self.guessed.extend(is_new.then_some(pid));
        let oldest = (self.guessed.len() > MAX_GUESSES).then(|| self.guessed.pop_front()).flatten();
        let mut guesses = HashMap::<_, u32, u64>::try_from(self.map("guesses")?)?;
        oldest.into_iter().try_for_each(|oldest| guesses.remove(&oldest.0))?;
        let wider = guesses.get(&pid.0, 0).unwrap_or(FIRST_GUESS.0) * 2;
        Ok(guesses.insert(pid.0, wider.min(MAX_STACK_BYTES.0), 0)?)
    }

    pub fn repeats(&self) -> Result<Vec<Event>> {
        let mut events = Vec::new();
        for entry in
            HashMap::<_, [u8; size_of::<WireRepeat>()], [u64; 2]>::try_from(self.object.map("repeats")?)?
                .iter()
        {
            let (repeat, [first, count]) = entry?;
            let repeat: WireRepeat = bytemuck::cast(repeat);
            events.extend((count > 0).then(|| repeat.event(Timestamp(first), Weight(count))));
        }
        Ok(events)
    }

    /// One of the counters in `wire`.
    pub fn counter(&self, which: u32) -> u64 {
        let by_cpu =
            || PerCpuArray::<_, u64>::try_from(self.object.map("counters").ok()?).ok()?.get(&which, 0).ok();
        by_cpu().map_or(0, |counts| counts.iter().sum())
    }

    /// How often the kernel skipped these programs, because a program was running on that CPU already. It does
    /// not say for which process.
    pub fn recursion_misses(&self, names: &[&str]) -> u64 {
        let misses = |name: &&str| {
            let descriptor = self.loaded.get(name)?.as_raw_fd();
            let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{descriptor}")).ok()?;
            info.lines().find_map(|line| line.strip_prefix("recursion_misses:")?.trim().parse::<u64>().ok())
        };
        names.iter().filter_map(misses).sum()
    }
}

fn ring_size(machine: &Machine, plan: &CapturePlan) -> Bytes {
    // Hits come in bursts, as fast as the target can run. Those with a budget are sampled as the ring fills.
    let keeps_every_hit =
        |probes: ProbeSettings| probes.pacing != Pacing::WithinBudget || probes.tracks_frees;
    let least =
        FULL_RING.0 * if plan.probes.is_some_and(keeps_every_hit) || plan.has_fixed_period() { 4 } else { 1 };
    Bytes::mib(machine.online_cpus().len().next_power_of_two() as u64).clamp(Bytes(least), Bytes::mib(256))
}
