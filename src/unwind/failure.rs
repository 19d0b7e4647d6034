//! The ways in which a stack can fail to reach its root.

use super::{CallGraph, Missing, StackMemory, UserFrame};
use crate::units::Address;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Failure {
    StackCut,
    PageMissing,
    OffTheStack,
    UnmappedCode,
    BadReturnAddress,
    UnreadableFile,
    NoUnwindTable,
    BrokenFramePointer,
    FramePointersOnly,
    JitWithoutFramePointer,
    GeneratedCode,
    BadUnwindRule,
    UnknownRegister,
    NoProgress,
    OtherArchitecture,
    NotCaught,
    RegistersUnsaved,
}

impl Failure {
    pub fn read(memory: &StackMemory, address: Address) -> Result<u64, Self> {
        memory.word(address).ok_or_else(|| Self::reading(memory, address))
    }

    pub(super) fn reading(memory: &StackMemory, address: Address) -> Self {
        match memory.why_missing(address) {
            Missing::PastTheCut => Self::StackCut,
            Missing::InAHole => Self::PageMissing,
            Missing::Elsewhere => Self::OffTheStack,
        }
    }

    /// Tells apart the ways in which frame pointers fail, since each has its own remedy. `last` is the outermost frame found.
    pub fn refined(self, call_graph: CallGraph, last: Option<&UserFrame>) -> Self {
        match (self, last) {
            (Self::BrokenFramePointer, Some(UserFrame::Jit(_))) => Self::JitWithoutFramePointer,
            (Self::BrokenFramePointer, _) if call_graph == CallGraph::Fp => Self::FramePointersOnly,
            _ => self,
        }
    }

    /// A short name, and what it means.
    pub fn describe(self) -> (&'static str, &'static str) {
        match self {
            Self::StackCut => ("stack-cut", "the stack goes on beyond the copy"),
            Self::PageMissing => ("page-missing", "a page of the stack was not in memory"),
            Self::OffTheStack => ("off-the-stack", "a caller is on a stack that was not copied"),
            Self::UnmappedCode => ("unmapped-code", "the thread was in code that no known mapping holds"),
            Self::BadReturnAddress => ("bad-return-address", "a return address does not point to code"),
            Self::UnreadableFile => ("unreadable-file", "the code's file could not be read"),
            Self::NoUnwindTable => ("no-unwind-table", "the code has no unwind table"),
            Self::BrokenFramePointer => {
                ("broken-frame-pointer", "the code has neither an unwind table nor a frame pointer")
            }
            Self::FramePointersOnly => ("frame-pointers-only", "the code keeps no frame pointer"),
            Self::JitWithoutFramePointer => {
                ("jit-frame-pointer", "some generated code keeps no frame pointer")
            }
            Self::GeneratedCode => ("generated-code", "the caller of some generated code is unknown"),
            Self::BadUnwindRule => ("bad-unwind-rule", "an unwind rule is corrupt or unsupported"),
            Self::UnknownRegister => {
                ("unknown-register", "an unwind rule needs a register whose value is unknown")
            }
            Self::NoProgress => ("no-progress", "the callers go round in a circle"),
            Self::NotCaught => (
                "not-caught",
                "the thread was runnable, or did not hold still, and cannot be read from outside",
            ),
            Self::RegistersUnsaved => {
                ("registers-unsaved", "the kernel had yet to save the registers of a system call")
            }
            Self::OtherArchitecture => ("other-architecture", "32-bit programs are not supported"),
        }
    }
}
