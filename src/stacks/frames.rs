//! Frames between unwinding and naming.

use crate::process::jit::{JitEntry, JitId};
use crate::profile::{Frame, FrameKind, LabelId};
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Marker {
    Truncated,
    Lost,
    Unsampled,
    Runnable,
    WakerFollows,
    NoWaker,
    /// Stands for the task that an interrupt landed on, which had no part in the waking.
    Interrupt,
}

impl Marker {
    pub fn frame(self) -> Frame {
        let name = match self {
            Self::Runnable => return Frame::new("[runnable]", FrameKind::Runnable),
            Self::WakerFollows => Frame::WAKER_FOLLOWS,
            Self::NoWaker => "[waker not seen]",
            Self::Interrupt => "[interrupt]",
            Self::Truncated => "[truncated]",
            Self::Lost => "[lost]",
            Self::Unsampled => "[unsampled]",
        };
        Frame::new(name, FrameKind::Marker)
    }
}
