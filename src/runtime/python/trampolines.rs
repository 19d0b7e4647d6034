//! With `-X perf`, Python calls each function through a copy of a few instructions, which its perf map names. They have no
//! unwind table, and those of 3.12 keep no frame pointer.

use crate::arch::{self, CallFrameLayout, Registers};
use crate::memory::ProcessMemory;
use crate::runtime::cache::Cache;
use crate::runtime::live_code::Excerpt;
use crate::units::{Address, Bytes, LinkAddress};
use crate::unwind::{Failure, InterpreterFrames, StackMemory, step_out};

/// Each is a trampoline's code, without its return and without what protects its control flow.
const BODIES: [&[u8]; 3] = [
    // sub $8, %rsp; call *%rcx; add $8, %rsp
    b"\x48\x83\xec\x08\xff\xd1\x48\x83\xc4\x08",
    // push %rbp; mov %rsp, %rbp; call *%rcx; pop %rbp
    b"\x55\x48\x89\xe5\xff\xd1\x5d",
    // stp x29, x30, [sp, #-16]!; mov x29, sp; blr x3; ldp x29, x30, [sp], #16
    b"\xfd\x7b\xbf\xa9\xfd\x03\x00\x91\x60\x00\x3f\xd6\xfd\x7b\xc1\xa8",
];

/// For each address in generated code, the shape of the frame there if that is a trampoline's.
#[derive(Default)]
pub struct Trampolines(Cache<(Address, bool), Option<CallFrameLayout>>);

fn code_around(memory: &dyn ProcessMemory, Address(address): Address) -> Option<Excerpt> {
    const REACH: u64 = 32;
    const PAGE: u64 = 4096;
    let read = |start, end| {
        Some(Excerpt::read(memory, Address(start)..Address(end))).filter(|code| !code.bytes.is_empty())
    };
    let (start, end) = (address.checked_sub(REACH)?, address.checked_add(REACH)?);
    // The page before or after may not be mapped.
    let page = address / PAGE * PAGE;
    read(start, end).or_else(|| read(start.max(page), end.min(page.saturating_add(PAGE))))
}

fn has_trampoline_at(code: &Excerpt, address: Address) -> bool {
    /// One instruction may come before the body, and one between it and the return.
    const SLACK: usize = 4;
    let at = (address.0 - code.start.0) as usize;
    BODIES.iter().any(|body| {
        memchr::memmem::find_iter(&code.bytes, body)
            .any(|start| start <= at + SLACK && at <= start + body.len() + SLACK)
    })
}

impl Trampolines {
    pub fn layout(
        &self,
        memory: &dyn ProcessMemory,
        registers: &Registers,
        is_leaf: bool,
    ) -> Option<CallFrameLayout> {
        let place = registers.ip();
        let read = || {
            let code = code_around(memory, place)?;
            Some(
                has_trampoline_at(&code, place)
                    .then(|| arch::inspect(&code, LinkAddress(place.0), !is_leaf))
                    .flatten(),
            )
        };
        *self.0.get((place, is_leaf), read, |_| Bytes(0)).ok()?
    }
}

pub struct TrampolineFrames<'a> {
    pub known: &'a Trampolines,
    pub memory: &'a dyn ProcessMemory,
    pub stack: &'a StackMemory,
}

impl InterpreterFrames for TrampolineFrames<'_> {
    fn is_only_generated(&self) -> bool {
        true
    }

    fn caller(
        &self,
        registers: &Registers,
        is_generated: bool,
        is_leaf: bool,
    ) -> Option<Result<Registers, Failure>> {
        let layout = is_generated.then(|| self.known.layout(self.memory, registers, is_leaf))??;
        Some(step_out(layout, registers, self.stack))
    }
}
