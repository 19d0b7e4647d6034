//! The waiting threads of processes with an interpreter, which the recorder asks about them at the end of a period.

use rustc_hash::FxHashMap;

use crate::runtime::Loaded;
use crate::stacks::PendingStack;
use crate::units::{Address, Pid, Task};

/// Each thread has its stack pointer.
#[derive(Default)]
pub struct ScriptThreads(FxHashMap<Pid, (Loaded, FxHashMap<Task, Address>)>);

impl ScriptThreads {
    pub fn add(&mut self, stack: &PendingStack) {
        let user = stack.raw.as_ref().and_then(|raw| raw.user.as_ref());
        if let Some(user) = user.filter(|_| stack.is_waiting && stack.code.runtimes.0.is_some()) {
            let process = self.0.entry(stack.task.id.pid);
            let (_, threads) = process.or_insert_with(|| (stack.code.runtimes.clone(), FxHashMap::default()));
            threads.insert(stack.task.id, user.registers.sp());
        }
    }

    /// Gives each process's runtimes, with its threads.
    pub fn by_process(self) -> impl Iterator<Item = (Loaded, Vec<(Task, Address)>)> {
        self.0.into_values().map(|(runtimes, threads)| (runtimes, Vec::from_iter(threads)))
    }
}
