//! What depends on the processor: its registers, calling conventions and instructions.
//!
//! Code and stacks of either processor can be read on any machine, so a file or a stack says which it is for. What only
//! the running kernel and its processes can give is in `native`.

pub mod aarch64;
mod effects;
mod exits;
mod flow;
mod layout;
mod operand;
mod registers;
mod stopped;
pub mod x86_64;

use std::ops::Range;

use serde::{Deserialize, Serialize};

use self::flow::Transfers;
use crate::units::{Address, Bytes, LinkAddress};
pub use effects::{Effect, Source};
pub use exits::{Exits, exits, return_addresses};
pub use flow::{Branch, Condition, branches, first_dispatch};
pub use layout::{CallFrameLayout, Saved, Slot};
pub use operand::{Convention, Operand, SavedRegister};
pub use registers::{Register, RegisterSet, Registers};
pub use stopped::{StoppedThread, SystemCall};

#[cfg(target_arch = "aarch64")]
pub use aarch64 as native;
#[cfg(target_arch = "x86_64")]
pub use x86_64 as native;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Processor {
    X86_64,
    Aarch64,
}

impl Default for Processor {
    fn default() -> Self {
        native::PROCESSOR
    }
}

impl Processor {
    pub fn of_elf(machine: u16) -> Option<Self> {
        match machine {
            object::elf::EM_X86_64 => Some(Self::X86_64),
            object::elf::EM_AARCH64 => Some(Self::Aarch64),
            _ => None,
        }
    }

    /// Tells whether a call leaves its return address in a register. A function may then have no frame at all, and
    /// keeps its frame record anywhere in the frame that it has.
    pub fn has_link_register(self) -> bool {
        self == Self::Aarch64
    }

    /// The frame of a function that has just been called.
    pub fn empty_frame(self) -> CallFrameLayout {
        if self.has_link_register() {
            CallFrameLayout::in_link_register(0)
        } else {
            CallFrameLayout::of_size(Bytes(0))
        }
    }

    /// The bits of a return address that are not its signature, in a process whose code ends at `highest`.
    pub fn code_mask(self, highest: Address) -> u64 {
        match self {
            Self::X86_64 => u64::MAX,
            Self::Aarch64 => u64::MAX.unbounded_shr(highest.0.leading_zeros()) | u64::from(u32::MAX),
        }
    }

    /// The relocation whose value a resolver function gives.
    pub fn ifunc_relocation(self) -> u32 {
        match self {
            Self::X86_64 => object::elf::R_X86_64_IRELATIVE,
            Self::Aarch64 => object::elf::R_AARCH64_IRELATIVE,
        }
    }
}

/// The instructions of one file.
pub trait MachineCode {
    fn processor(&self) -> Processor {
        Processor::default()
    }

    /// Fills as much of `buffer` as it can.
    fn read_code<'b>(&self, address: LinkAddress, buffer: &'b mut [u8]) -> &'b [u8];
}

/// Each has an offset that the code adds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ThreadLocalAccess {
    Fixed(i32),
    /// The dynamic linker puts an offset from the thread pointer at this address.
    OffsetIn(LinkAddress, i32),
    /// It puts the arguments of `__tls_get_addr` at this address.
    ModuleIn(LinkAddress, i32),
}

/// Lists what each processor's folder has to define. The first list becomes methods of `Processor`, and the second
/// becomes functions that go by the processor of a file.
macro_rules! for_each_processor {
    (
        { $($(#[$method_doc:meta])* $visibility:vis fn $method:ident($($given:ident: $given_type:ty),*) -> $value:ty;)* }
        { $($(#[$doc:meta])* pub fn $name:ident(file $(, $argument:ident: $type:ty)*) -> $result:ty;)* }
    ) => {
        impl Processor {
            $($(#[$method_doc])* $visibility fn $method(self, $($given: $given_type),*) -> $value {
                match self {
                    Self::X86_64 => x86_64::$method($($given),*),
                    Self::Aarch64 => aarch64::$method($($given),*),
                }
            })*
        }

        $($(#[$doc])* pub fn $name(file: &impl MachineCode $(, $argument: $type)*) -> $result {
            match file.processor() {
                Processor::X86_64 => x86_64::$name(file $(, $argument)*),
                Processor::Aarch64 => aarch64::$name(file $(, $argument)*),
            }
        })*
    };
}

for_each_processor! {
    {
        /// Returns `None` unless it is a general register.
        pub fn register(dwarf_number: u16) -> Option<Register>;
        /// Gives where each register is, from the stack pointer of a signal trampoline.
        pub fn signal_frame() -> Vec<(Register, i64)>;
        /// `code` is the straight start of a function, all of which has run.
        pub fn layout_after(code: &[u8]) -> Option<CallFrameLayout>;
        /// `code` is what runs next. It tells the layout if it is about to set up a frame pointer.
        pub fn layout_on_entry(code: &[u8]) -> Option<CallFrameLayout>;
        /// Go's tables give this size. A function that moves its stack pointer is found by its frame pointer.
        pub fn go_layout(size: Bytes, by_frame_pointer: bool) -> CallFrameLayout;
        /// Gives the stubs of a procedure linkage table, each after the slot that it jumps through.
        pub fn stubs(code: &[u8], start: LinkAddress) -> Vec<(LinkAddress, Range<LinkAddress>)>;
        /// Returns where `code` goes, if it does nothing but jump.
        pub fn forwards_to(code: &[u8], start: LinkAddress) -> Option<LinkAddress>;
        /// Tells whether a thread that is in the kernel has just come out of `clone`. A table for that place describes the
        /// stack of its parent.
        pub fn is_new_thread(registers: &Registers) -> bool;
        /// `words` are the register set `NT_PRSTATUS`. `instruction` reads four bytes of the thread's code.
        pub fn stopped_thread(words: &[u64], instruction: &dyn Fn(Address) -> Option<u32>) -> Option<StoppedThread>;
        pub fn system_call_name(number: u64) -> Option<&'static str>;
        fn transfers(code: &[u8], start: LinkAddress) -> Transfers;
        /// Finds what looks like a direct call to `function`, and may lie inside another instruction.
        fn possible_calls(code: &[u8], start: LinkAddress, function: LinkAddress) -> Vec<LinkAddress>;
    }
    {
        /// Finds the caller of code that has no unwind table, by following it to a return.
        pub fn inspect(file, start: LinkAddress, after_call: bool) -> Option<CallFrameLayout>;
        /// `place` is a return address, in a function that may never return. musl starts every program and thread in one.
        pub fn layout_from_start(file, place: LinkAddress) -> Option<CallFrameLayout>;
        /// How far the frame pointer is above the stack pointer at `place`. `None` if that varies.
        pub fn frame_size(file, function: Range<LinkAddress>, place: LinkAddress) -> Option<i32>;
        pub fn follows_call(file, address: LinkAddress) -> bool;
        /// Tells whether every kernel survives a probe on this instruction.
        pub fn is_safe_to_probe(file, address: LinkAddress) -> bool;
        /// Tells whether `address` is in the straight run of instructions at which the kernel starts a program.
        pub fn is_in_entry_code(file, entry: LinkAddress, address: LinkAddress) -> bool;
        /// Tells whether `address` starts a call of `rt_sigreturn`, or follows one that is under way.
        pub fn is_signal_return(file, address: LinkAddress, is_past: bool) -> bool;
        /// Tells whether a thread's function returns here, to code that only ends the thread.
        pub fn ends_thread(file, return_address: LinkAddress) -> bool;
        /// Some C libraries have no table for the instructions after `clone`, since two threads come out of it. The
        /// new one has this register at zero.
        pub fn zero_in_new_thread(file, address: LinkAddress, is_returning: bool) -> Option<Register>;
        /// Some fiber libraries call a fiber's function through a register, and trap if it returns.
        pub fn is_dead_end(file, return_address: LinkAddress) -> bool;
        /// A Go function starts again after its stack has grown, so a probe on its first instruction can fire twice for
        /// one call.
        pub fn after_stack_check(file, function: &Range<LinkAddress>) -> LinkAddress;
        /// Returns the place and the target of each call that names its target, in order of address.
        pub fn direct_calls(file, function: &Range<LinkAddress>) -> Vec<(LinkAddress, LinkAddress)>;
        /// Sums up a function's instructions, without the addresses in them.
        pub fn code_digest(file, function: &Range<LinkAddress>) -> u32;
        pub fn effects(file, function: &Range<LinkAddress>) -> Vec<(LinkAddress, Effect)>;
        pub fn data_references(file, function: &Range<LinkAddress>) -> Vec<LinkAddress>;
        /// The function must do nothing else.
        pub fn constant_returned(file, function: &Range<LinkAddress>) -> Option<u32>;
        /// Finds the first thread-local variable that the function loads.
        pub fn first_thread_local(file, function: &Range<LinkAddress>) -> Option<ThreadLocalAccess>;
    }
}

/// Returns nothing for a function that is absurdly long.
fn code_of(file: &impl MachineCode, function: &Range<LinkAddress>) -> Vec<u8> {
    const MAX_FUNCTION: Bytes = Bytes::mib(4);
    let length = function.end.0.checked_sub(function.start.0).filter(|&length| length <= MAX_FUNCTION.0);
    let mut code = vec![0; length.unwrap_or(0) as usize];
    let length = file.read_code(function.start, &mut code).len();
    code.truncate(length);
    code
}
