//! Showing only a script's frames, or only the native ones. Each function also returns where each node went.

use super::inlining::is_unrecorded_inlining;
use super::{Frame, FrameKind, FrameOrigin, Marker, NodeId, Tally, Tree};

pub fn is_shown_with_scripts(frame: &Frame) -> bool {
    !matches!(frame.kind(), FrameKind::Native | FrameKind::Inlined | FrameKind::Kernel)
}

/// Keeps only the frames of scripts and of generated code. A stack that has none keeps its weight, under one frame
/// that says so.
pub fn only_scripts(stacks: &Tree<Frame>) -> (Tree<Frame>, Vec<NodeId>) {
    let mut kept = Tree::default();
    let frames: Vec<_> = stacks
        .frames()
        .iter()
        .map(|frame| is_shown_with_scripts(frame).then(|| kept.intern(frame)))
        .collect();
    let mut moved = kept.graft(stacks, |kept, caller, frame| {
        frames[frame.index()].map_or(caller, |frame| kept.callee(caller, frame))
    });
    let stand_in = kept.intern(&Marker::NativeCode.into());
    for node in &mut moved {
        if *node == NodeId::ROOT || kept.frame(*node).kind() == FrameKind::Task {
            let (task, own) = (*node, kept.own(*node));
            *node = kept.callee(task, stand_in);
            kept.set(task, Tally::default());
            kept.add_at(*node, own);
        }
    }
    (kept, moved)
}

/// A recording has put a script's frames in the place of its interpreter's, so `[script]` stands for each run of them.
pub fn without_scripts(stacks: &Tree<Frame>) -> (Tree<Frame>, Vec<NodeId>) {
    let mut kept = Tree::default();
    let stand_in = kept.intern(&Frame::new("[script]", FrameKind::Marker));
    let intern = |frame: &Frame| {
        if frame.is_script() || is_unrecorded_inlining(frame) { stand_in } else { kept.intern(frame) }
    };
    let frames = Vec::from_iter(stacks.frames().iter().map(intern));
    let moved = kept.graft(stacks, |kept, caller, frame| match frames[frame.index()] {
        frame if frame == stand_in && caller != NodeId::ROOT && kept.frame_id(caller) == frame => caller,
        frame => kept.callee(caller, frame),
    });
    (kept, moved)
}

/// Most files do not mark their processes, which are the roots that are in no program or library.
pub fn with_roots_as_tasks(stacks: &Tree<Frame>) -> (Tree<Frame>, Vec<NodeId>) {
    let mut marked = Tree::default();
    let moved = marked.graft(stacks, |marked, caller, frame| {
        let frame = &stacks.frames()[frame.index()];
        let is_task = caller == NodeId::ROOT && frame.kind() == FrameKind::Native && frame.place().is_none();
        let frame = marked.intern(&Frame {
            origin: if is_task { FrameOrigin::Tag } else { frame.origin.clone() },
            ..frame.clone()
        });
        marked.callee(caller, frame)
    });
    (marked, moved)
}
