//! Frames that have their names from the start, by number.

use rustc_hash::FxHashMap;

use super::Frame;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LabelId(u32);

#[derive(Clone, Default)]
pub struct LabelTable {
    frames: Vec<Frame>,
    ids: FxHashMap<Frame, LabelId>,
}

impl LabelTable {
    pub fn id(&mut self, frame: &Frame) -> LabelId {
        self.ids.get(frame).copied().unwrap_or_else(|| {
            self.frames.push(frame.clone());
            *self.ids.entry(frame.clone()).or_insert(LabelId(self.frames.len() as u32 - 1))
        })
    }

    pub fn frame(&self, id: LabelId) -> &Frame {
        &self.frames[id.0 as usize]
    }
}
