//! Stacks on their way from capture to names.

use std::sync::{Arc, RwLock};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::binary::AddressSpace;
use crate::binary::jit::{JitEntry, JitSymbols};
use crate::profile::{Frame, FrameKind};
use crate::stack::RawStack;
use crate::units::{Address, BinaryId, FileOffset, Task, Timestamp};

/// A frame that has no name yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RawFrame {
    Label(LabelId),
    Marker(Marker),
    File(BinaryId, FileOffset),
    Kernel(Address),
    KernelName(LabelId),
    WakerKernel {
        address: Address,
        is_shown: bool,
    },
    Jit(JitId, JitEntry),
    /// The runtime may yet log what is here.
    UnloggedJit(JitId, Address),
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

/// The name of a process or a thread, or of a kernel function that came without its address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct LabelId(u32);

#[derive(Clone, Default)]
pub struct Labels {
    texts: FxHashMap<LabelId, Arc<str>>,
    ids: FxHashMap<Arc<str>, LabelId>,
    next: LabelId,
}

impl Labels {
    pub fn id(&mut self, text: &str) -> LabelId {
        self.ids.get(text).copied().unwrap_or_else(|| {
            let (id, text) = (self.next, Arc::<str>::from(text));
            self.next.0 = self.next.0.wrapping_add(1);
            self.texts.insert(id, text.clone());
            self.ids.insert(text, id);
            id
        })
    }

    pub fn text(&self, id: LabelId) -> Arc<str> {
        self.texts.get(&id).cloned().unwrap_or_else(|| "[unknown]".into())
    }

    pub fn keep_only(&mut self, kept: &FxHashSet<LabelId>) {
        self.texts.retain(|id, _| kept.contains(id));
        self.ids.retain(|_, id| kept.contains(id));
    }
}

/// The generated code of one run of one program.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct JitId(pub usize);

/// A captured stack, with all that is needed to unwind it later, as it was at that moment.
#[derive(Clone)]
pub struct Ticket {
    pub stack: Box<RawStack>,
    pub time: Timestamp,
    pub task: Task,
    pub kernel_names: Vec<LabelId>,
    pub process: LabelId,
    pub thread: Option<LabelId>,
    pub space: Arc<AddressSpace>,
    pub jit: Option<(JitId, Arc<RwLock<JitSymbols>>)>,
}
