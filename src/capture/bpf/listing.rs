//! One process's threads as the kernel has them, with all their registers. Nothing is traced.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::programs::Programs;
use super::wire::Listed;
use crate::capture::CapturePlan;
use crate::capture::perf_event::clock::Clock;
use crate::machine::Machine;
use crate::scope::Scope;
use crate::units::{Address, Hertz, Pid, Tid};

pub struct ThreadLister {
    programs: Programs,
    names_kernel: bool,
    functions: FxHashMap<Address, Option<String>>,
}

impl ThreadLister {
    pub fn open(pid: Pid, machine: &Machine) -> Result<Self> {
        let plan =
            CapturePlan { samples_cpu: false, lists_threads: true, ..CapturePlan::on_cpu(Hertz::new(1)) };
        let mut programs = Programs::load(&Scope::of_process(pid), &plan, &Clock::timer(plan.rate), machine)?;
        programs.follow(pid)?;
        let names_kernel = !machine.hides_kernel_addresses() && programs.namer().is_ok();
        Ok(Self { programs, names_kernel, functions: FxHashMap::default() })
    }

    /// Gives those that are not on a CPU, since the registers of the others are out of date.
    pub fn resting(&mut self) -> FxHashMap<Tid, Listed> {
        let threads = self.programs.list_threads().unwrap_or_default().into_iter();
        threads.filter(|thread| !thread.is_on_cpu).map(|thread| (thread.task.tid, thread)).collect()
    }

    /// Takes a kernel stack, leaf first. This is much quicker than reading the list of all symbols.
    pub fn names(&mut self, stack: &[Address]) -> Option<Vec<String>> {
        let name = |(depth, address): (usize, &Address)| {
            let address = address.offset(-i64::from(depth > 0));
            let known =
                self.functions.entry(address).or_insert_with(|| self.programs.kernel_function(address));
            known.clone().unwrap_or("[kernel]".into())
        };
        self.names_kernel.then(|| stack.iter().enumerate().map(name).collect())
    }
}
