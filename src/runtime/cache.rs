//! What has been read of a script's functions, and the frames that were made of them.

use std::hash::Hash;
use std::sync::{Arc, Mutex, PoisonError};

use rustc_hash::FxHashMap;

use super::Freed;
use crate::profile::{Frame, FrameKind, LabelId, LabelTable};
use crate::units::{Address, Bytes};

/// What has been read of a process's functions, by their address and fingerprint. Workers share it,
/// so that a function is read once, and while it exists.
pub struct Cache<Key, Value>(Mutex<(FxHashMap<Key, Arc<Value>>, Bytes)>);

pub type CodeKey = (Address, u64);

impl<Key, Value> Default for Cache<Key, Value> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<Key: Eq + Hash, Value> Cache<Key, Value> {
    pub fn get(
        &self,
        key: Key,
        read: impl FnOnce() -> Option<Value>,
        size: fn(&Value) -> Bytes,
    ) -> Result<Arc<Value>, Freed> {
        /// A program may make new functions for ever.
        const MAX_BYTES: Bytes = Bytes::mib(24);
        const OVERHEAD: Bytes = Bytes(400);
        let lock = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(value) = lock().0.get(&key) {
            return Ok(value.clone());
        }
        let (value, mut guard) = (Arc::new(read().ok_or(Freed)?), lock());
        if guard.1 > MAX_BYTES {
            *guard = Default::default();
        }
        guard.1.0 += size(&value).0 + OVERHEAD.0;
        Ok(guard.0.entry(key).or_insert(value).clone())
    }
}

/// One worker's script frames.
#[derive(Default)]
pub struct Names {
    pub labels: LabelTable,
    /// A frame that is not shown has no label.
    known: FxHashMap<[u64; 3], Option<LabelId>>,
}

impl Names {
    pub fn with(labels: LabelTable) -> Self {
        Self { labels, known: FxHashMap::default() }
    }

    /// Returns a frame that stands for no function, such as the garbage collector's.
    pub(super) fn remark(&mut self, text: &str) -> LabelId {
        self.labels.id(&Frame::new(text, FrameKind::Jit))
    }

    /// `key` stands for all that the frame depends on.
    pub(super) fn remembered(
        &mut self,
        key: [u64; 3],
        make: impl FnOnce() -> Result<Option<Frame>, Freed>,
    ) -> Result<Option<LabelId>, Freed> {
        /// A program may make new functions for ever.
        const MAX_KNOWN: usize = 1 << 18;
        if let Some(&id) = self.known.get(&key) {
            return Ok(id);
        }
        if self.known.len() == MAX_KNOWN {
            self.known.clear();
        }
        let id = make()?.map(|frame| self.labels.id(&frame));
        self.known.insert(key, id);
        Ok(id)
    }
}
