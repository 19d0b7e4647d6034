//! Reading the stack of a thread that is not running, without stopping it. The caller has to make
//! sure that the thread did not run meanwhile.

use std::fs::File;
use std::io;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::bpf::MAX_STACK_BYTES;
use crate::arch::{Registers, native};
use crate::host::host;
use crate::machine::page_size;
use crate::procfs;
use crate::procfs::maps::{self, MapEntry};
use crate::text::printable;
use crate::units::{Address, Bytes, Pid, Task};
use crate::unwind::{RawStack, StackMemory, UserStack};

/// What is read of a stack that lies in a heap, where nothing marks its top.
const GUESS: Bytes = Bytes::kib(64);

#[derive(Default)]
pub struct StackReader {
    processes: FxHashMap<Pid, Process>,
    buffer: Vec<u8>,
}

struct Process {
    memory: File,
    pagemap: Option<File>,
    mappings: Vec<MapEntry>,
}

impl StackReader {
    /// Its memory is another after an exec, and gone after an exit.
    pub fn forget(&mut self, pid: Pid) {
        self.processes.remove(&pid);
    }

    /// Returns nothing if it cannot be read.
    pub fn read(&mut self, task: Task, sp: Address, thread_pointer: Option<Address>) -> StackMemory {
        /// Each holds two files open.
        const MAX_PROCESSES: usize = 128;
        let place = native::untagged(sp);
        if self.processes.get(&task.pid).and_then(|process| process.mapping_of(place)).is_none() {
            if self.processes.len() >= MAX_PROCESSES {
                self.processes.clear();
            }
            self.processes.extend(Process::open(task).map(|process| (task.pid, process)));
        }
        let mut read = || {
            let process = self.processes.get(&task.pid)?;
            let (length, may_be_cut) = process.extent(place)?;
            // C libraries put a thread's own data right above its stack, and beyond that lie other threads' stacks.
            let to_own_data = thread_pointer.and_then(|top| top.0.checked_sub(place.0)).map(Bytes);
            let (length, may_be_cut) = match to_own_data {
                Some(shorter) if may_be_cut && shorter <= length => (shorter, false),
                _ => (length, may_be_cut),
            };
            self.buffer.resize(length.0 as usize, 0);
            let length = host().read_at(&process.memory, &mut self.buffer, place.0).ok()?;
            let copy = &self.buffer[..length];
            let mut memory = StackMemory::new(sp, if may_be_cut { without_unused_end(copy) } else { copy });
            memory.may_be_cut = may_be_cut;
            Some(memory)
        };
        read().unwrap_or_default()
    }

    /// Returns `None` if the thread is running or runnable; otherwise its stack, if we may read that. `/proc`
    /// gives only some of its registers.
    pub fn read_blocked(&mut self, task: Task, parts: StackParts) -> Option<Option<Box<RawStack>>> {
        let registers = match host().read_text(procfs::thread_path(task, "syscall")) {
            Ok(line) => parse_registers(&line)?,
            Err(_) => {
                return procfs::Stat::of_thread(task)
                    .filter(|stat| stat.state != b'R' && !stat.is_dead_thread())
                    .map(|_| None);
            }
        };
        let user = (registers.sp() != Address(0)).then(|| {
            let memory =
                if parts.user { self.read(task, registers.sp(), None) } else { StackMemory::default() };
            UserStack { registers, memory, ..UserStack::default() }
        });
        let kernel_names = if parts.kernel { kernel_names(task) } else { Vec::new() };
        Some(Some(Box::new(RawStack { user, kernel_names, ..RawStack::default() })))
    }
}

/// A guess that runs past the top of a stack mostly finds the unused end of the next. Some zeros stay, since
/// one can end a chain of frames.
fn without_unused_end(copy: &[u8]) -> &[u8] {
    const ZEROS: [u8; 1024] = [0; _];
    let used = copy.chunks(ZEROS.len()).rposition(|chunk| *chunk != ZEROS[..chunk.len()]).unwrap_or(0);
    &copy[..copy.len().min((used + 2) * ZEROS.len())]
}

#[derive(Clone, Copy)]
pub struct StackParts {
    pub user: bool,
    pub kernel: bool,
}

pub fn registers_if_blocked(task: Task) -> Option<Registers> {
    parse_registers(&host().read_text(procfs::thread_path(task, "syscall")).ok()?)
}

/// Tells whether the rules for ptrace keep us from reading this thread.
pub fn is_forbidden(task: Task) -> bool {
    host()
        .read(&procfs::thread_path(task, "syscall"))
        .is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
}

/// Leaf first. Only root may read them.
pub fn kernel_names(task: Task) -> Vec<String> {
    let text = host().read_text(procfs::thread_path(task, "stack")).unwrap_or_default();
    text.lines().filter_map(|line| line.split([' ', '+']).nth(1)).map(printable).collect()
}

/// The line is a system call's number and its six arguments, or `-1`; then sp and ip.
pub fn parse_registers(line: &str) -> Option<Registers> {
    let words =
        line.split_whitespace().skip(1).map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
    let words: Vec<u64> = words.collect::<Option<_>>()?;
    let (arguments, &[sp, ip]) = words.split_last_chunk()?;
    let mut registers = Registers::new(Address(ip), Address(sp), None);
    native::SYSTEM_CALL_ARGUMENTS
        .into_iter()
        .zip(arguments)
        .for_each(|(register, &value)| registers.set(register, Some(value)));
    Some(registers)
}

impl Process {
    fn open(task: Task) -> Option<Self> {
        Some(Self {
            memory: host().open_memory(&procfs::thread_path(task, "mem")).ok()?,
            pagemap: host().open_memory(&procfs::thread_path(task, "pagemap")).ok(),
            mappings: maps::read(task.pid).ok()?.1,
        })
    }

    fn mapping_of(&self, address: Address) -> Option<usize> {
        let index = self.mappings.partition_point(|mapping| mapping.range.end <= address);
        self.mappings.get(index).filter(|mapping| mapping.range.start <= address).map(|_| index)
    }

    /// The first page in `range` that `MADV_GUARD_INSTALL` has made a guard. Linux 6.15 and later tell.
    fn first_guard(&self, range: Range<Address>) -> Option<Address> {
        const GUARD_BIT: u32 = 58;
        let page = page_size().0;
        let first = range.start.0 / page;
        let mut entries = vec![0u64; (range.end.0 / page).saturating_sub(first) as usize];
        host()
            .read_exact_at(self.pagemap.as_ref()?, bytemuck::cast_slice_mut(&mut entries), 8 * first)
            .ok()?;
        entries
            .iter()
            .position(|entry| entry >> GUARD_BIT & 1 == 1)
            .map(|index| Address((first + index as u64) * page))
    }

    /// How much to read from `sp`, and whether that may be too little.
    fn extent(&self, sp: Address) -> Option<(Bytes, bool)> {
        let index = self.mapping_of(sp)?;
        let mapping = &self.mappings[index];
        let length = |mapping: &MapEntry| mapping.range.end.0.saturating_sub(mapping.range.start.0);
        let is_guard = |below: &MapEntry| {
            below.range.end == mapping.range.start
                && length(below) <= Bytes::mib(1).0
                && below.path.as_os_str().is_empty()
        };
        let is_a_stack =
            mapping.path.as_os_str() == "[stack]" || self.mappings[..index].last().is_some_and(is_guard);
        let rest = Bytes(mapping.range.end.0 - sp.0);
        if rest <= GUESS || is_a_stack && rest <= MAX_STACK_BYTES {
            return Some((rest, false));
        }
        // glibc 2.42 and later guard a stack within its mapping, so the stacks of neighbours share one. Each ends at
        // the next one's guard, and the last at the end of the mapping.
        let reach = MAX_STACK_BYTES.0 as i64;
        if let Some(next) = self.first_guard(sp..sp.offset(reach).min(mapping.range.end)) {
            return Some((Bytes(next.0.saturating_sub(sp.0)), false));
        }
        let own_guard =
            || self.first_guard(Address(sp.0.saturating_sub(MAX_STACK_BYTES.0)).max(mapping.range.start)..sp);
        Some(if rest <= MAX_STACK_BYTES && own_guard().is_some() { (rest, false) } else { (GUESS, true) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_blocked_thread_gives_its_place_and_a_running_one_none() {
        let in_call = parse_registers("58 0xa 0xb 0xc 0xd 0xe 0xf 0x7000 0x4000\n").unwrap();
        assert_eq!((in_call.sp(), in_call.ip()), (Address(0x7000), Address(0x4000)));
        let [first, .., last] = native::SYSTEM_CALL_ARGUMENTS;
        assert_eq!(
            [first, last, crate::arch::Register::FP].map(|register| in_call.get(register)),
            [Some(0xa), Some(0xf), None]
        );
        assert_eq!(parse_registers("-1 0x7000 0x4000\n").unwrap().ip(), Address(0x4000));
        assert_eq!(parse_registers("running\n"), None);
    }
}
