//! Giving the workers' stacks their names.

use std::cmp::Reverse;
use std::sync::PoisonError;

use rustc_hash::FxHashMap;

use super::frames::{Labels, RawFrame};
use super::outcome::NameGap;
use super::processes::Jits;
use crate::profile::{Frame, FrameKind, NodeId, SourceLine, Tree};
use crate::symbolize::{Names, Place};
use crate::text::printable_path;
use crate::units::{Timestamp, Weight};

pub struct Assembler<'a> {
    names: &'a Names,
    labels: &'a Labels,
    jits: &'a Jits,
    stacks: Tree<Frame>,
    /// Frames of code, each counted by the weight of its stack; and those of them without a name.
    frames: Weight,
    gaps: FxHashMap<NameGap, Weight>,
}

impl<'a> Assembler<'a> {
    pub fn new(names: &'a Names, labels: &'a Labels, jits: &'a Jits) -> Self {
        Self {
            names,
            labels,
            jits,
            stacks: Tree::default(),
            frames: Weight::ZERO,
            gaps: FxHashMap::default(),
        }
    }

    pub fn add(&mut self, raw: &Tree<RawFrame>) {
        let totals = raw.totals();
        let mut weights = vec![Weight::ZERO; raw.frames().len()];
        raw.nodes().for_each(|node| weights[raw.frame_id(node).index()] += totals[node.index()].weight);
        let mut named = Vec::with_capacity(weights.len());
        for (frame, weight) in raw.frames().iter().zip(weights) {
            let frames = self.name(frame).unwrap_or_else(|(stand_in, gap)| {
                *self.gaps.entry(gap).or_default() += weight;
                vec![stand_in]
            });
            if !matches!(frame, RawFrame::Label(_) | RawFrame::Marker(_)) {
                self.frames += weight;
            }
            named.push(Vec::from_iter(frames.iter().map(|frame| self.stacks.intern(frame))));
        }
        let hidden_kernel = hidden_kernel();
        self.stacks.graft(raw, |stacks, caller, frame| {
            named[frame.index()].iter().fold(caller, |caller, &frame| {
                // A tower of these would say nothing that one does not.
                let repeats = caller != NodeId::ROOT
                    && stacks.frame_id(caller) == frame
                    && *stacks.frame(caller) == hidden_kernel;
                if repeats { caller } else { stacks.callee(caller, frame) }
            })
        });
    }

    /// The stacks, their frames by weight, and what left frames unnamed, heaviest first.
    pub fn finish(self) -> (Tree<Frame>, Weight, Vec<(NameGap, Weight)>) {
        let mut gaps = Vec::from_iter(self.gaps);
        gaps.sort_by_key(|&(_, weight)| Reverse(weight));
        (self.stacks, self.frames, gaps)
    }

    /// Several frames where functions are inlined. Otherwise, what to show, and why.
    fn name(&self, frame: &RawFrame) -> Result<Vec<Frame>, (Frame, NameGap)> {
        let unknown = || (Frame::new("[unknown]", FrameKind::Native), NameGap::Unmapped);
        let one = match *frame {
            RawFrame::Label(id) => Frame::new(self.labels.text(id), FrameKind::Task),
            RawFrame::Marker(marker) => Frame::new(marker.name(), FrameKind::Marker),
            RawFrame::Unmapped => return Err(unknown()),
            RawFrame::Kernel(address) => {
                let gap = || (hidden_kernel(), NameGap::Kernel { is_hidden: self.names.kernel.is_empty() });
                Frame::new(self.names.kernel.name(address).ok_or_else(gap)?, FrameKind::Kernel)
            }
            RawFrame::File(id, offset) => {
                let file = self.names.files.get(&id).ok_or_else(unknown)?;
                let Some(places) = file.places.get(&offset).filter(|places| !places.is_empty()) else {
                    let gap = NameGap::File {
                        path: printable_path(&file.binary.path),
                        is_readable: file.binary.file.is_some(),
                    };
                    return Err((Frame::new(format!("[{}]", file.binary.name()), FrameKind::Native), gap));
                };
                let kinds = [FrameKind::Native].into_iter().chain(std::iter::repeat(FrameKind::Inlined));
                return Ok(places.iter().zip(kinds).map(|(place, kind)| frame_at(place, kind)).collect());
            }
            RawFrame::Jit(id, _) | RawFrame::UnloggedJit(id, _) => {
                let symbols = self.jits.symbols(id).read().unwrap_or_else(PoisonError::into_inner);
                let entry = match *frame {
                    RawFrame::UnloggedJit(_, address) => symbols.find(address, Timestamp::END_OF_TIME),
                    RawFrame::Jit(_, entry) => Some(entry),
                    _ => None,
                };
                let (pid, runtime) = self.jits.origin(id);
                let gap = || {
                    (
                        Frame::new("[jit]", FrameKind::Jit),
                        NameGap::Jit { pid, runtime, has_log: !symbols.is_empty() },
                    )
                };
                Frame::new(entry.and_then(|entry| symbols.name(entry)).ok_or_else(gap)?, FrameKind::Jit)
            }
        };
        Ok(vec![one])
    }
}

fn hidden_kernel() -> Frame {
    Frame::new("[kernel]", FrameKind::Kernel)
}

fn frame_at(place: &Place, kind: FrameKind) -> Frame {
    let source =
        place.source.as_ref().map(|(file, line)| SourceLine { file: file.as_str().into(), line: *line });
    Frame { name: place.function.as_str().into(), kind, source }
}
