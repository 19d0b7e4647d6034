//! Stacks that outlive their period, as those of blocks that are still held do. They go on as named frames, since their
//! code may be gone by the next period.

use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender, bounded};
use rustc_hash::FxHashMap;

use super::worker::Unwound;
use super::{NameGap, NamedStacks, RawFrame, StackId, StackPlace, UnnamedStacks};
use crate::profile::NodeId;
use crate::units::Weight;

/// What a period has of the one before it.
#[derive(Default)]
struct Carried {
    /// These count as the stacks of one more worker.
    stacks: Unwound,
    stand_ins: FxHashMap<Arc<str>, NameGap>,
}

/// Links a period to the ones before and after it. Periods have to be named in order.
#[derive(Default)]
pub struct Handover {
    from_previous: Option<Receiver<Carried>>,
    to_next: Option<Sender<Carried>>,
    /// Each stack has its id in this period, and in the next.
    ids: Vec<(StackId, StackId)>,
    /// A stack that a worker has got to is known by its place, which it shares with all that are like it.
    by_stack: FxHashMap<Result<StackPlace, StackId>, StackId>,
    /// The frames without a name among those that came from the period before.
    stand_ins: FxHashMap<Arc<str>, NameGap>,
    /// The number that carried stacks go by, which follows those of the workers in every period.
    worker: u8,
}

impl Handover {
    /// Returns that of the next period.
    pub fn successor(&mut self) -> Self {
        let (to_next, from_previous) = bounded(1);
        self.to_next = Some(to_next);
        Self { from_previous: Some(from_previous), ..Self::default() }
    }

    /// Returns the id that the stack has in the next period.
    pub fn carry(&mut self, id: &StackId) -> StackId {
        let next = self.by_stack.entry(id.place().ok_or_else(|| id.clone())).or_insert_with(|| {
            let next = StackId::default();
            self.ids.push((id.clone(), next.clone()));
            next
        });
        next.clone()
    }

    /// Adds the stacks that were carried from the period before.
    pub fn restore(&mut self, stacks: &mut UnnamedStacks) {
        self.worker = stacks.parts.len() as u8;
        if let Some(carried) = self.from_previous.as_ref().and_then(|previous| previous.try_recv().ok()) {
            stacks.parts.push(carried.stacks);
            self.stand_ins = carried.stand_ins;
        }
    }

    /// Hands the next period its stacks, now that they have names.
    pub fn pass_on(self, named: &mut NamedStacks) {
        restore_gaps(self.stand_ins, named);
        let Some(to_next) = self.to_next else { return };
        let (mut carried, tree) = (Carried::default(), &named.tree);
        let mut copies = FxHashMap::from_iter([(NodeId::ROOT, NodeId::ROOT)]);
        for (id, next) in self.ids {
            let Some((place, leaf)) = id.place().zip(named.node(&id)) else { continue };
            let uncopied = Vec::from_iter(tree.ancestry(leaf).take_while(|node| !copies.contains_key(node)));
            for node in uncopied.into_iter().rev() {
                let (frame, Unwound { stacks, labels, .. }) = (tree.frame(node), &mut carried.stacks);
                let label = stacks.intern(&RawFrame::Label(labels.id(frame)));
                copies.insert(node, stacks.callee(copies[&tree.caller(node)], label));
                carried
                    .stand_ins
                    .extend(named.stand_ins.get(&frame.name).map(|gap| (frame.name.clone(), gap.clone())));
            }
            next.settle(StackPlace { worker: self.worker, node: copies[&leaf], ..place });
        }
        let _ = to_next.send(carried);
    }
}

/// A carried frame that stands in for a name has passed for one that has its name.
fn restore_gaps(stand_ins: FxHashMap<Arc<str>, NameGap>, named: &mut NamedStacks) {
    if stand_ins.is_empty() {
        return;
    }
    named.stand_ins.extend(stand_ins);
    let (tree, totals, mut gaps) = (&named.tree, named.tree.totals(), FxHashMap::<_, Weight>::default());
    for node in tree.nodes().filter(|node| totals[node.index()] > Weight::ZERO) {
        if let Some(gap) = named.stand_ins.get(&tree.frame(node).name) {
            *gaps.entry(gap).or_default() += totals[node.index()];
        }
    }
    named.gaps = gaps.into_iter().map(|(gap, weight)| (gap.clone(), weight)).collect();
    named.gaps.sort_by_key(|&(_, weight)| std::cmp::Reverse(weight));
}
