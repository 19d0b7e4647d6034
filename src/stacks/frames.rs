//! Frames between unwinding and naming.

use crate::process::jit::{JitEntry, JitId};
use crate::profile::{LabelId, Marker};
use crate::units::{Address, BinaryId, FileOffset, PeriodNumber};

/// A frame that has no name yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RawFrame {
    Label(LabelId),
    Marker(Marker),
    File(BinaryId, FileOffset),
    Kernel(Address),
    WakerKernel {
        address: Address,
        is_shown: bool,
    },
    Jit {
        jit: JitId,
        entry: JitEntry,
        is_leaf: bool,
    },
    /// The runtime may yet log what is here.
    UnloggedJit {
        jit: JitId,
        address: Address,
        is_leaf: bool,
        /// Other code may be there in a later period.
        period: PeriodNumber,
    },
    /// The generated code above may have callers that the walk has passed over.
    HiddenCallers {
        jit: JitId,
        /// The code may be at its start or its end, where even a runtime that keeps frame pointers has not set one.
        may_be_entering: bool,
    },
    Unmapped,
}

impl RawFrame {
    pub fn kernel_address(&self) -> Option<Address> {
        match *self {
            Self::Kernel(address) | Self::WakerKernel { address, .. } => Some(address),
            _ => None,
        }
    }
}
