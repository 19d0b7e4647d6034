//! Reading threads from outside. A copy counts only if its thread did not run meanwhile.

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::running::Sampler;
use super::{RunState, ThreadReader, ThreadSnapshot, describe, descriptors};
use crate::arch::{Registers, SystemCall, native};
use crate::capture::bpf::listing::ThreadLister;
use crate::capture::bpf::wire::Listed;
use crate::capture::outside::{kernel_names, parse_registers};
use crate::capture::sources;
use crate::host::host;
use crate::inferior::Inferior;
use crate::machine::Machine;
use crate::procfs;
use crate::runtime::Loaded;
use crate::units::Task;
use crate::unwind::RawStack;
use crate::warning::Warning;

/// Returns `None` if the thread is running or runnable.
fn blocked_in(task: Task) -> Option<(Registers, Option<SystemCall>)> {
    let line = host().read_text(procfs::thread_path(task, "syscall")).ok()?;
    let registers = parse_registers(&line)?;
    let name = line.split(' ').next()?.parse().ok().and_then(native::system_call_name);
    let arguments = native::SYSTEM_CALL_ARGUMENTS.map(|register| registers.get(register));
    Some((registers, name.map(|name| SystemCall { name, arguments })))
}

/// A thread that has been woken but has not yet left its CPU has its old count, so that is read last.
fn has_held_still(thread: &ThreadSnapshot) -> bool {
    blocked_in(thread.task).is_some()
        && describe(thread.task).is_some_and(|now| now.switches == thread.switches)
}

/// Tells whether a thread has stayed in its wait since it was read. One that waits for a runtime's lock may wake now
/// and then, only to wait again.
pub fn is_still_blocked(thread: &ThreadSnapshot, inferior: &Inferior, runtimes: &Loaded) -> bool {
    let futex = thread.call.as_ref().and_then(|call| call.futex.as_ref());
    match futex.filter(|futex| futex.runtime_lock.is_some()) {
        _ if inferior.core.is_some() || thread.switches.is_none() => true,
        Some(futex) => runtimes.lock_at(futex.address) == futex.runtime_lock,
        None => has_held_still(thread),
    }
}

impl ThreadReader<'_> {
    pub(super) fn live_threads(
        &mut self,
        allows_bpf: bool,
        warnings: &mut Vec<Warning>,
    ) -> Vec<ThreadSnapshot> {
        const PATIENCE: Duration = Duration::from_millis(500);
        const ROUND: Duration = Duration::from_millis(2);
        /// A thread that has woken only to wait again is better shown in its wait.
        const ROUNDS_TO_SETTLE: usize = 2;
        /// A thread that wakes often has run since any listing, so later rounds make do with fewer registers.
        const ROUNDS_WITH_LISTING: usize = 8;
        let (pid, permissions) = (self.inferior.pid, Machine::this().permissions());
        let lister = (allows_bpf && (permissions.has_perfmon || permissions.has_sys_admin))
            .then(|| sources().thread_lister(pid));
        let mut lister = lister.and_then(|lister| {
            lister.inspect_err(|error| log::info!("assisted capture failed: {error:#}")).ok()
        });
        let pointers = descriptors::thread_pointers(self.inferior);
        let mut pending = Vec::from_iter(procfs::threads(pid).into_iter().filter_map(describe));
        let (mut caught, mut sampler, mut since) = (Vec::new(), None, None);
        for round in 0.. {
            let mut listed = lister.as_mut().map(ThreadLister::resting).unwrap_or_default();
            let mut runnable = Vec::new();
            for thread in std::mem::take(&mut pending) {
                let Some(mut thread) = describe(thread.task) else { continue };
                thread.thread_pointer = pointers.get(&thread.own_tid).copied();
                let listed =
                    listed.remove(&thread.task.tid).filter(|listed| Some(listed.switches) == thread.switches);
                let may_do_without = lister.is_none() || round >= ROUNDS_WITH_LISTING;
                match (listed.is_some() || may_do_without)
                    .then(|| self.read_resting(&mut thread, listed))
                    .flatten()
                {
                    Some(RunState::Running) if round >= ROUNDS_TO_SETTLE => runnable.push(thread),
                    Some(state) if state != RunState::Running && has_held_still(&thread) => {
                        caught.push(thread)
                    }
                    _ => pending.push(ThreadSnapshot { stack: None, call: None, ..thread }),
                }
            }
            let again = lister
                .as_mut()
                .filter(|_| !runnable.is_empty())
                .map_or_else(FxHashMap::default, ThreadLister::resting);
            for thread in runnable {
                match again.get(&thread.task.tid).map(|listed| listed.switches) == thread.switches {
                    true => caught.push(thread),
                    false => pending.push(ThreadSnapshot { stack: None, ..thread }),
                }
            }
            if round >= ROUNDS_TO_SETTLE && pending.iter().any(|thread| thread.state == RunState::Running) {
                let open = || {
                    Sampler::open(pid, self.runtimes.plan(true), allows_bpf).map_err(|why| warnings.push(why))
                };
                sampler
                    .get_or_insert_with(open)
                    .iter_mut()
                    .for_each(|sampler| caught.extend(sampler.catch(&mut pending)));
            }
            if pending.is_empty()
                || host().now().since(*since.get_or_insert_with(|| host().now())) > PATIENCE
                    && round > ROUNDS_WITH_LISTING
            {
                break;
            }
            host().sleep(ROUND);
        }
        caught.append(&mut pending);
        for stack in caught
            .iter_mut()
            .filter_map(|thread| thread.stack.as_mut())
            .filter(|stack| !stack.kernel.is_empty())
        {
            if let Some(names) = lister.as_mut().and_then(|lister| lister.names(&stack.kernel)) {
                (stack.kernel_names, stack.kernel) = (names, Vec::new());
            }
        }
        caught
    }

    /// Returns the state in which it was read, or `None` if it is on a CPU.
    pub(super) fn read_resting(
        &mut self,
        thread: &mut ThreadSnapshot,
        listed: Option<Listed>,
    ) -> Option<RunState> {
        let blocked = blocked_in(thread.task);
        thread.thread_pointer = listed.as_ref().map(|listed| listed.thread_pointer).or(thread.thread_pointer);
        let (mut stack, registers) = match listed {
            Some(Listed { mut stack, .. }) => {
                let user = stack.user.take();
                (stack, user.map(|user| (user.registers, user.is_32_bit)))
            }
            None => {
                let registers = Some(blocked?.0).filter(|registers| registers.sp().0 != 0);
                let stack = RawStack { kernel_names: kernel_names(thread.task), ..RawStack::default() };
                (stack.into(), registers.map(|registers| (registers, false)))
            }
        };
        thread.is_in_kernel = true;
        // Its state was read a moment earlier.
        (blocked.is_some() != (thread.state == RunState::Running)).then_some(())?;
        // A 32-bit program has other numbers for its system calls.
        let is_32_bit = registers.is_some_and(|(_, is_32_bit)| is_32_bit);
        thread.call =
            blocked.and_then(|(_, call)| Some(self.call(thread.task, call.filter(|_| !is_32_bit)?)));
        stack.user = registers.map(|(registers, _)| self.stacks.copy(thread, registers));
        stack.user.iter_mut().for_each(|user| user.is_32_bit = is_32_bit);
        thread.stack = Some(stack);
        Some(thread.state)
    }
}
