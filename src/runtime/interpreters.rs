//! The runtimes that a process has loaded.

use std::sync::Arc;

use super::threads::ThreadLocal;
use super::{LanguageId, Loader, Request, Runtime, RuntimeLock, jit};
use crate::arch::Processor;
use crate::elf::Binary;
use crate::inferior::Inferior;
use crate::memory::{LiveMemory, ProcessMemory};
use crate::process::jit::JitRuntime;
use crate::process::{AddressSpace, Runtimes};
use crate::profile::role::Arena;
use crate::sys::walker::WalkerPlan;
use crate::units::{Address, Pid, Task};

pub struct Interpreters {
    pub runtimes: Vec<(LanguageId, Arc<dyn Runtime>)>,
    pub memory: Box<dyn ProcessMemory>,
    pub plan: WalkerPlan,
}

impl Interpreters {
    pub fn new(runtimes: Vec<(LanguageId, Arc<dyn Runtime>)>, memory: Box<dyn ProcessMemory>) -> Self {
        Self { plan: plan_for(runtimes.iter()), runtimes, memory }
    }
}

fn plan_for<'a>(runtimes: impl Iterator<Item = &'a Found>) -> WalkerPlan {
    runtimes.filter_map(|(id, runtime)| Some((id.walker()?, runtime.walker_layout()?))).collect()
}

type Found = (LanguageId, Arc<dyn Runtime>);

/// What the table of processes keeps for this folder: the runtimes that have script frames, and then the others.
#[derive(Clone, Default)]
pub struct Loaded(pub Option<Arc<Interpreters>>, Vec<Found>);

impl Loaded {
    fn new(runtimes: Vec<Found>, memory: impl ProcessMemory + 'static) -> Self {
        let (scripts, compiled): (Vec<_>, _) =
            runtimes.into_iter().partition(|(_, runtime)| runtime.has_script_frames());
        Self((!scripts.is_empty()).then(|| Interpreters::new(scripts, Box::new(memory)).into()), compiled)
    }

    /// The walkers know only this machine's processor.
    pub fn of(inferior: &Inferior) -> Self {
        let Self(interpreters, compiled) = Self::new(runtimes_in(&inferior.space), inferior.memory.clone());
        Self(interpreters.filter(|_| inferior.processor == Processor::default()), compiled)
    }

    pub fn would_be_in(inferior: &Inferior) -> bool {
        runtimes_in(&inferior.space).iter().any(|(_, runtime)| runtime.has_script_frames())
    }

    pub fn runtimes(&self) -> impl Iterator<Item = (LanguageId, &dyn Runtime)> {
        let interpreters = self.0.iter().flat_map(|all| &all.runtimes);
        self.1.iter().chain(interpreters).map(|(id, runtime)| (*id, &**runtime))
    }

    pub fn task_slot(&self) -> Option<ThreadLocal> {
        self.runtimes().find_map(|(_, runtime)| runtime.task_slot())
    }

    pub fn lock_at(&self, futex: Address) -> Option<RuntimeLock> {
        self.runtimes().find_map(|(_, runtime)| runtime.lock_at(&*self.0.as_ref()?.memory, futex))
    }

    pub fn queued_threads(&self, threads: &[(Task, Address)]) -> Vec<Task> {
        let Some(all) = &self.0 else { return Vec::new() };
        self.runtimes().flat_map(|(_, runtime)| runtime.queued_threads(&*all.memory, threads)).collect()
    }

    /// Returns what capture has to copy, if anything.
    pub fn plan(&self, shows_scripts: bool) -> Option<WalkerPlan> {
        let runtimes = self.0.as_ref()?.runtimes.iter();
        let plan = plan_for(runtimes.filter(|(id, _)| shows_scripts || id.language().has_native_frames));
        Some(plan).filter(|plan| *plan != WalkerPlan::default())
    }

    /// Tells whether it may have an interpreter that is read from a plain copy of the stack.
    pub fn needs_no_walker(&self) -> bool {
        let mut runtimes = self.0.iter().flat_map(|all| &all.runtimes);
        runtimes.any(|(id, runtime)| id.language().has_native_frames && runtime.walker_layout().is_none())
    }
}

fn loaders(binary: &Binary) -> &[(LanguageId, Loader)] {
    let detect = |id: LanguageId| Some((id, (id.language().detect)(binary)?));
    binary.interpreters(|| Vec::from_iter(LanguageId::all().filter_map(detect))).map_or(&[], Vec::as_slice)
}

fn runtimes_in(space: &AddressSpace) -> Vec<Found> {
    let mut runtimes: Vec<(LanguageId, _)> = Vec::new();
    for (binary, bias) in space.loaded() {
        for (id, load) in loaders(binary) {
            if runtimes.iter().all(|(known, _)| known != id) {
                log::debug!("there is a {} runtime in {}", id.language().name, binary.name());
                runtimes.push((*id, load(bias)));
            }
        }
    }
    runtimes
}

/// `caller` has the code that made the request.
pub fn arena_of(caller: &Binary, request: Request) -> Option<&'static Arena> {
    loaders(caller).iter().find_map(|(id, _)| (id.language().arena)(request))
}

impl Runtimes for Loaded {
    fn forked(&self, child: Pid) -> Self {
        let inherit = |parent: &Arc<Interpreters>| {
            Interpreters::new(parent.runtimes.clone(), Box::new(LiveMemory::of(child))).into()
        };
        Self(self.0.as_ref().map(inherit), self.1.clone())
    }

    fn for_samples(&self) -> Self {
        Self(self.0.clone(), Vec::new())
    }

    fn mapped(&mut self, pid: Pid, binary: &Binary, space: &AddressSpace) {
        if loaders(binary).is_empty() {
            return;
        }
        *self = Self::new(runtimes_in(space), LiveMemory::of(pid));
    }

    fn jit_runtime(binary: &Binary) -> Option<&'static JitRuntime> {
        jit::runtime_in(binary)
    }
}
