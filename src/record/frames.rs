//! Stacks on their way from capture to names.

use std::sync::{Arc, RwLock};

use rustc_hash::FxHashMap;

use crate::binary::AddressSpace;
use crate::binary::jit::{JitEntry, JitSymbols};
use crate::stack::RawStack;
use crate::units::{Address, BinaryId, FileOffset, Pid, Timestamp};

/// A frame that has no name yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RawFrame {
    Label(LabelId),
    Marker(Marker),
    File(BinaryId, FileOffset),
    Kernel(Address),
    Jit(JitId, JitEntry),
    /// The runtime may yet log what is here.
    UnloggedJit(JitId, Address),
    Unmapped,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Marker {
    Truncated,
    Lost,
    Unsampled,
}

impl Marker {
    pub fn name(self) -> &'static str {
        match self {
            Self::Truncated => "[truncated]",
            Self::Lost => "[lost]",
            Self::Unsampled => "[unsampled]",
        }
    }
}

/// The name of a process or a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LabelId(u32);

#[derive(Default)]
pub struct Labels {
    texts: Vec<Arc<str>>,
    ids: FxHashMap<Arc<str>, LabelId>,
}

impl Labels {
    pub fn id(&mut self, text: &str) -> LabelId {
        self.ids.get(text).copied().unwrap_or_else(|| {
            let (id, text) = (LabelId(self.texts.len() as u32), Arc::<str>::from(text));
            self.texts.push(text.clone());
            self.ids.insert(text, id);
            id
        })
    }

    pub fn text(&self, id: LabelId) -> Arc<str> {
        self.texts[id.0 as usize].clone()
    }
}

/// The generated code of one run of one program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct JitId(pub usize);

/// A captured stack, with all that is needed to unwind it later, as it was at that moment.
pub struct Ticket {
    pub stack: Box<RawStack>,
    pub time: Timestamp,
    pub pid: Pid,
    pub process: LabelId,
    pub thread: Option<LabelId>,
    pub space: Arc<AddressSpace>,
    pub jit: Option<(JitId, Arc<RwLock<JitSymbols>>)>,
}
