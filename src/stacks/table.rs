//! One worker's distinct stacks. The table lasts as long as the recording, and stays bounded because each period's end
//! takes out the stacks that nothing holds any more.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::frames::RawFrame;
use super::quality::Outcome;
use crate::profile::{LabelTable, NodeId, Tally, Tree};

/// A stack that has been unwound. It stays in its table for as long as it is held, whatever becomes of its process.
#[derive(Clone)]
pub struct Stack(Arc<(StackNumber, Outcome)>);

/// Stands for a stack without holding it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct StackNumber {
    worker: u8,
    serial: u64,
}

impl Stack {
    pub fn number(&self) -> StackNumber {
        self.0.0
    }

    pub fn outcome(&self) -> Outcome {
        self.0.1
    }
}

impl PartialEq for Stack {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Stack {}

impl Hash for Stack {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        Arc::as_ptr(&self.0).hash(hasher);
    }
}

pub struct StackTable {
    tree: Tree<RawFrame>,
    stacks: FxHashMap<(NodeId, Outcome), Stack>,
    next: StackNumber,
}

/// A table as it was at the end of a period.
#[derive(Default)]
pub struct TableCopy {
    pub tree: Tree<RawFrame>,
    pub labels: LabelTable,
    pub leaves: FxHashMap<StackNumber, NodeId>,
}

impl StackTable {
    pub fn new(worker: u8) -> Self {
        Self { tree: Tree::default(), stacks: FxHashMap::default(), next: StackNumber { worker, serial: 0 } }
    }

    /// The frames are in the order in which they were first seen.
    pub fn frames(&self) -> &[RawFrame] {
        self.tree.frames()
    }

    /// `frames` start at the root.
    pub fn add(&mut self, frames: &[RawFrame], outcome: Outcome) -> Stack {
        let leaf = self.tree.add(frames, Tally::default());
        let new = || {
            self.next.serial += 1;
            Stack(Arc::new((self.next, outcome)))
        };
        self.stacks.entry((leaf, outcome)).or_insert_with(new).clone()
    }

    /// Keeps only the stacks that are held, and returns the labels that those have of `labels`.
    pub fn drop_unheld(&mut self, labels: &LabelTable) -> LabelTable {
        self.stacks.retain(|_, stack| Arc::strong_count(&stack.0) > 1);
        let (before, mut kept) = (std::mem::take(&mut self.tree), LabelTable::default());
        let mut is_held = vec![false; before.nodes().len() + 1];
        self.stacks.keys().for_each(|(leaf, _)| is_held[leaf.index()] = true);
        for node in before.nodes().rev() {
            is_held[before.caller(node).index()] |= is_held[node.index()];
        }
        let (mut moved, mut frames) = (vec![NodeId::ROOT; is_held.len()], vec![None; before.frames().len()]);
        for node in before.nodes().filter(|node| is_held[node.index()]) {
            let frame =
                *frames[before.frame_id(node).index()].get_or_insert_with(|| match *before.frame(node) {
                    RawFrame::Label(id) => self.tree.intern(&RawFrame::Label(kept.id(labels.frame(id)))),
                    other => self.tree.intern(&other),
                });
            moved[node.index()] = self.tree.callee(moved[before.caller(node).index()], frame);
        }
        let held = std::mem::take(&mut self.stacks).into_iter();
        self.stacks = held.map(|((leaf, outcome), stack)| ((moved[leaf.index()], outcome), stack)).collect();
        kept
    }

    pub fn copy(&self, labels: LabelTable) -> TableCopy {
        let leaves = self.stacks.iter().map(|(&(leaf, _), stack)| (stack.number(), leaf)).collect();
        TableCopy { tree: self.tree.clone(), labels, leaves }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::units::Address;

    #[test]
    fn a_stack_lasts_for_as_long_as_it_is_held() {
        let (mut table, labels) = (StackTable::new(0), LabelTable::default());
        let frames = |leaf| [1, leaf].map(|address| RawFrame::Kernel(Address(address)));
        let held = table.add(&frames(2), Ok(()).into());
        for period in 3..100 {
            table.add(&frames(period), Ok(()).into());
            table.drop_unheld(&labels);
        }
        assert!(table.add(&frames(2), Ok(()).into()) == held);
        let TableCopy { tree, leaves, .. } = table.copy(labels);
        assert_eq!((tree.frames(), tree.frame(leaves[&held.number()])), (&frames(2)[..], &frames(2)[1]));
    }
}
