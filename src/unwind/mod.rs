//! From registers and stack bytes to frames. It does no I/O, and knows no names.

mod cache;
mod failure;
mod go;
mod memory;
mod ordinary;
mod position;
mod returns;
mod rule;
mod section;
mod simple;
mod stack;
mod step;
mod table;
mod uncopied;
mod walk;

use std::sync::atomic::{AtomicU64, Ordering};

pub use failure::Failure;
pub use memory::{Missing, StackMemory};
pub use section::Section;
pub use simple::step_out;
pub use stack::{Parked, RawStack, UserStack};
pub use step::frame_is_gone;
pub use table::FrameTable;
pub use walk::Unwinder;

use crate::arch::{MachineCode, Registers};
use crate::units::{Address, BinaryId, Bytes, FileOffset, LinkAddress};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CallGraph {
    /// This takes unwind tables, and frame pointers for code that has none.
    #[default]
    Auto,
    Dwarf,
    Fp,
}

/// For a caller, the place is inside its call instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum UserFrame {
    File(BinaryId, FileOffset),
    Jit(Address),
    Unmapped,
}

/// An interpreter's knowledge of the frames of its own code.
pub trait InterpreterFrames {
    /// Tells whether the stack has any, for which it wants every register.
    fn is_needed(&self) -> bool {
        false
    }

    /// Tells whether this is the interpreter's own code.
    fn covers(&self, _code: Address) -> bool {
        false
    }

    /// Tells whether it leaves all code in files to the unwind tables.
    fn is_only_generated(&self) -> bool {
        false
    }

    /// `None` leaves the frame to the unwind tables. Generated code that runs in the frame of a function that jumped
    /// to it gives a place in that function, with the same stack pointer.
    fn caller(
        &self,
        registers: &Registers,
        is_generated: bool,
        is_leaf: bool,
    ) -> Option<Result<Registers, Failure>>;
}

/// A process may have several interpreters. The first that knows a frame steps out of it.
impl InterpreterFrames for Vec<Box<dyn InterpreterFrames + '_>> {
    fn is_needed(&self) -> bool {
        self.iter().any(|one| one.is_needed())
    }

    fn covers(&self, code: Address) -> bool {
        self.iter().any(|one| one.covers(code))
    }

    fn is_only_generated(&self) -> bool {
        self.iter().all(|one| one.is_only_generated())
    }

    fn caller(
        &self,
        registers: &Registers,
        is_generated: bool,
        is_leaf: bool,
    ) -> Option<Result<Registers, Failure>> {
        self.iter().find_map(|one| one.caller(registers, is_generated, is_leaf))
    }
}

/// Where the last walk went.
#[derive(Default)]
pub struct WalkedFrames {
    /// Each frame's, leaf first.
    pub stack_pointers: Vec<Address>,
    /// This is the depth of the first frame that `InterpreterFrames` knew, with its registers.
    pub first_in_interpreter: Option<(usize, Registers)>,
    /// These are the frames of generated code in a process with an interpreter, each with whether it is a leaf.
    pub generated: Vec<(Registers, bool)>,
    /// These are the depths of the frames that no unwind table covers.
    pub without_table: Vec<usize>,
    /// The interpreter made a call from a frame that `InterpreterFrames` did not know.
    pub has_unknown_interpreter_frame: bool,
}

impl WalkedFrames {
    pub fn holds(&self, depth: usize, address: Address) -> bool {
        match self.stack_pointers.get(depth..) {
            Some(&[low, high, ..]) => (low..high).contains(&address),
            last => last == Some(&[address]),
        }
    }

    /// The frame that has this part of the stack.
    pub fn depth_of(&self, address: Address) -> Option<usize> {
        let by_order = self.stack_pointers.partition_point(|&sp| sp <= address).wrapping_sub(1);
        std::iter::once(by_order)
            .chain(0..self.stack_pointers.len())
            .find(|&depth| self.holds(depth, address))
    }
}

/// The code that a process had at one moment.
pub trait CodeMap {
    type File: CodeFile;

    fn version(&self) -> MapVersion;

    fn locate(&self, address: Address) -> Option<Code<'_, Self::File>>;

    /// There is no code above this.
    fn highest(&self) -> Address;
}

/// Maps of the same version have the same code everywhere.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MapVersion(u64);

impl MapVersion {
    pub fn next() -> Self {
        static LAST: AtomicU64 = AtomicU64::new(0);
        Self(LAST.fetch_add(1, Ordering::Relaxed) + 1)
    }
}

pub enum Code<'a, File> {
    File(&'a File, FileOffset),
    /// Made at run time; walked by frame pointer.
    Jit,
}

/// What a file can tell about its code. Asked once for each address.
pub trait CodeFile: MachineCode {
    fn id(&self) -> BinaryId;

    fn link_address(&self, offset: FileOffset) -> Option<LinkAddress>;

    fn entry_point(&self) -> Option<LinkAddress>;

    fn eh_frame(&self) -> Option<&FrameTable>;

    /// Only asked for if nothing else covers an address.
    fn debug_frame(&self) -> Option<&FrameTable>;

    /// Looks in the tables that a language keeps for its own runtime.
    fn runtime_rule(&self, address: LinkAddress) -> Option<RuntimeRule>;
}

/// A frame's size leaves out what the call to it has pushed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RuntimeRule {
    Root,
    Frame {
        size: Bytes,
    },
    /// The runtime faked a call to this function at an arbitrary instruction.
    InjectedFrame {
        size: Bytes,
    },
    /// The kernel has called it for a signal, on a stack of its own.
    SignalHandler {
        size: Bytes,
    },
    /// Its callees run on another stack; its own frame is where the stack pointer was parked.
    ParkedFrame {
        size: Bytes,
    },
    /// It moves from the thread's stack to a goroutine's, and has a frame on each.
    Callback {
        size: Bytes,
    },
    /// C calls it, and it saves the registers as C does.
    EntryFromC {
        size: Bytes,
    },
    /// It moves the stack pointer in some other way, and keeps the frame pointer.
    Irregular {
        size: Bytes,
    },
}
