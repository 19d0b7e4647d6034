//! The goroutines of a Go program, stripped or not.

use std::ops::Range;

use anyhow::{Context, Result};
use rustc_hash::{FxHashMap, FxHashSet};

use super::threads::Header;
use crate::arch::{self, Register, Registers};
use crate::elf::{Binary, SymbolTable};
use crate::inferior::Inferior;
use crate::runtime::{SuspendedTask, TaskList, TaskStack};
use crate::text::printable;
use crate::units::{Address, Bytes, LinkAddress, LoadBias, Tid};
use crate::unwind::{StackMemory, UserStack};

const NOUN: &str = "goroutine";

const RUNNABLE: u32 = 1;
const RUNNING: u32 = 2;
const IN_SYSTEM_CALL: u32 = 3;
const WAITING: u32 = 4;
const PREEMPTED: u32 = 9;
const LEAKED: u32 = 10;

/// These are the words of `runtime.g` that move between releases, and the offset of `m.procid`.
#[derive(Clone, Copy)]
struct GoroutineLayout {
    link: usize,
    status: usize,
    thread_id: u8,
}

impl GoroutineLayout {
    /// `read` checks each goroutine against it, so a later release that differs is noticed.
    fn of_release(minor: u32) -> Self {
        match minor {
            ..=22 => Self { link: 12, status: 18, thread_id: 72 },
            23 | 24 => Self { link: 12, status: 19, thread_id: 72 },
            25.. => Self { link: 11, status: 18, thread_id: 64 },
        }
    }
}

#[derive(PartialEq)]
struct Goroutine {
    header: Header,
    registers: Registers,
    status: u32,
    id: u64,
    wait_reason: u8,
}

/// A goroutine that waits.
pub(super) struct Parked {
    pub address: u64,
    pub id: u64,
    pub stack: Range<Address>,
    pub registers: Registers,
}

pub struct Goroutines<'a> {
    pub(super) inferior: &'a Inferior,
    pub(super) binary: &'a Binary,
    pub(super) bias: LoadBias,
    layout: GoroutineLayout,
    all: Vec<u64>,
    by_thread: FxHashMap<Tid, u64>,
    /// This is the table of the reasons' names.
    wait_reasons: Option<u64>,
}

impl<'a> Goroutines<'a> {
    /// Returns `None` unless the process has Go's runtime.
    pub fn of(inferior: &'a Inferior) -> Option<Result<Self>> {
        let (binary, bias, minor) =
            inferior.files().into_iter().find_map(|(binary, bias)| Some((binary, bias, release(binary)?)))?;
        Some(
            Self::find(inferior, binary, bias, minor)
                .with_context(|| format!("the goroutines of this build of Go 1.{minor} cannot be found")),
        )
    }

    fn find(inferior: &'a Inferior, binary: &'a Binary, bias: LoadBias, minor: u32) -> Option<Self> {
        const MAX_GOROUTINES: u64 = 1 << 24;
        const A_READ: u64 = 1 << 16;
        let (memory, table) = (&*inferior.memory, binary.go()?);
        let used_by = |function: &str| {
            let found = table.functions().find(|(name, _)| *name == function.as_bytes());
            let references = found.into_iter().flat_map(|(_, code)| arch::data_references(binary, &code));
            Vec::from_iter(references.map(|place| bias.apply(place).0))
        };
        let symbol = |name: &[u8]| {
            SymbolTable::address_of(binary.elf()?, name).map(|place: LinkAddress| bias.apply(place).0)
        };
        let by_symbol = symbol(b"runtime.allgs").map(|slice| [slice.wrapping_add(8), slice]);
        let [length, start] = by_symbol.or_else(|| used_by("runtime.forEachGRace").first_chunk().copied())?;
        // The list only grows, so a length that is read first fits the array that is read second.
        let (length, start) = (
            Some(memory.word(length, 0u8)).filter(|&length| length <= MAX_GOROUTINES)?,
            memory.word(start, 0u8),
        );
        let (mut all, mut seen) = (Vec::new(), FxHashSet::default());
        for first in (0..length).step_by(A_READ as usize) {
            let bytes = memory.bytes(start.wrapping_add(8 * first), 8 * (length - first).min(A_READ))?;
            all.extend(
                bytes
                    .as_chunks()
                    .0
                    .iter()
                    .map(|&word| u64::from_le_bytes(word))
                    .filter(|&one| seen.insert(one)),
            );
        }
        let mut found = Self {
            inferior,
            binary,
            bias,
            layout: GoroutineLayout::of_release(minor),
            all,
            by_thread: FxHashMap::default(),
            wait_reasons: None,
        };
        let tables = ["runtime.waitReason.String", "runtime.goroutineheader"].into_iter().flat_map(used_by);
        found.wait_reasons =
            tables.into_iter().find(|&table| found.text(table, 1).as_deref() == Some("GC assist marking"));
        let read = found.all.iter().filter_map(|&address| Some((found.read(address)?, address)));
        let on_threads = read.filter(|(one, _)| matches!(one.status, RUNNING | IN_SYSTEM_CALL));
        found.by_thread = on_threads.map(|(one, address)| (found.thread_of(&one), address)).collect();
        let is_understood = found.read(*found.all.first()?).is_some_and(|main| main.id == 1);
        is_understood.then_some(found)
    }

    fn text(&self, table: u64, index: u8) -> Option<String> {
        let [start, length] = self.inferior.memory.words(table.wrapping_add(16 * u64::from(index)))?;
        self.inferior.memory.bytes(start, length.min(64)).map(printable)
    }

    fn read(&self, address: u64) -> Option<Goroutine> {
        const BEING_SCANNED: u32 = 0x1000;
        let (words, GoroutineLayout { link, status, .. }) =
            (self.inferior.memory.words::<24>(address)?, self.layout);
        let (start, &[ip, itself, ..]) = words.split_first_chunk()? else { return None };
        let header = Header::of(start);
        let mut registers = Registers::new(Address(ip), header.parked_sp, Some(words[link + 1]));
        registers.set(Register::LINK, self.inferior.processor.has_link_register().then_some(words[link]));
        (itself == address).then(|| Goroutine {
            header,
            registers,
            status: words[status] as u32 & !BEING_SCANNED,
            id: words[status + 1],
            wait_reason: words[status + 4] as u8,
        })
    }

    fn thread_of(&self, goroutine: &Goroutine) -> Tid {
        Tid(self.inferior.memory.word(goroutine.header.thread, self.layout.thread_id) as u32)
    }

    fn copy_stack(&self, goroutine: &Goroutine) -> Option<StackMemory> {
        goroutine.header.copy_stack(&*self.inferior.memory)
    }

    /// Returns the goroutine that a thread runs, or has left for its own stack, as it does to call C.
    pub fn on_thread(&self, thread: Tid) -> Option<u64> {
        let address = *self.by_thread.get(&thread)?;
        (self.thread_of(&self.read(address)?) == thread).then_some(address)
    }

    pub(super) fn parked(&self) -> impl Iterator<Item = Parked> {
        self.all.iter().filter_map(|&address| {
            let Goroutine { id, header, registers, status, .. } = self.read(address)?;
            matches!(status, WAITING | LEAKED).then_some(Parked {
                address,
                id,
                stack: header.stack,
                registers,
            })
        })
    }

    pub fn off_threads(&self) -> TaskList {
        const TRIES: usize = 4;
        const ALL_STACKS: Bytes = Bytes::mib(2048);
        let (mut tasks, mut missed, mut copied) = (Vec::new(), 0, Bytes(0));
        for &address in &self.all {
            // Stacks move, so the goroutine has to be the same afterwards.
            let attempt = || match self
                .read(address)
                .filter(|one| matches!(one.status, RUNNABLE | WAITING | PREEMPTED | LEAKED))
            {
                Some(one) => self
                    .copy_stack(&one)
                    .filter(|_| self.read(address).as_ref() == Some(&one))
                    .map(|memory| Some((one, memory))),
                None => Some(None),
            };
            match std::iter::repeat_with(attempt)
                .take(if copied < ALL_STACKS { TRIES } else { 0 })
                .flatten()
                .next()
            {
                Some(Some((goroutine, memory))) => {
                    copied.0 += memory.len() as u64;
                    tasks.push(self.task(goroutine, memory));
                }
                Some(None) => {}
                None => missed += 1,
            }
        }
        TaskList { missed, ..TaskList::new(NOUN, tasks) }
    }

    fn task(
        &self,
        Goroutine { mut registers, status, id, wait_reason, .. }: Goroutine,
        memory: StackMemory,
    ) -> SuspendedTask {
        let state = match status {
            RUNNABLE | PREEMPTED => "runnable".into(),
            _ => {
                // It goes on after a call. One that is runnable may instead be at the start of its function.
                registers.set(Register::IP, Some(registers.ip().offset(-1).0));
                self.wait_reasons
                    .and_then(|table| self.text(table, wait_reason))
                    .filter(|reason| !reason.is_empty())
                    .unwrap_or("waiting".into())
            }
        };
        let stack =
            UserStack { processor: self.inferior.processor, registers, memory, ..UserStack::default() };
        SuspendedTask { kind: NOUN, id: id.to_string(), state, stack: TaskStack::Native(stack.into()) }
    }
}

/// Returns the N of Go 1.N. Before 1.18 the text is behind a pointer, and those releases are alike.
fn release(binary: &Binary) -> Option<u32> {
    let elf = binary.elf()?;
    let start = elf.loaded_contents(elf.section(".go.buildinfo")?.address, Bytes(96))?;
    let text = String::from_utf8_lossy(&start);
    let minor = text
        .split_once("go1.")
        .and_then(|(_, rest)| rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok());
    Some(minor.unwrap_or(17))
}
