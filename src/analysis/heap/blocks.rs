//! The memory that is still held, and who took it.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::units::{Address, Bytes, Weight};

/// One process's blocks and mappings. `Owner` stands for a stack.
pub struct Blocks<Owner> {
    blocks: FxHashMap<Address, (Owner, Weight)>,
    mappings: BTreeMap<Address, Mapping<Owner>>,
}

struct Mapping<Owner> {
    size: Bytes,
    owner: Owner,
    weight: Weight,
}

impl<Owner> Default for Blocks<Owner> {
    fn default() -> Self {
        Self { blocks: FxHashMap::default(), mappings: BTreeMap::new() }
    }
}

impl<Owner: Clone> Blocks<Owner> {
    pub fn allocate(&mut self, block: Address, owner: Owner, weight: Weight) {
        self.blocks.insert(block, (owner, weight));
    }

    pub fn free(&mut self, block: Address) -> Option<(Owner, Weight)> {
        self.blocks.remove(&block)
    }

    /// Nothing may be mapped there.
    pub fn map(&mut self, start: Address, size: Bytes, owner: Owner, weight: Weight) {
        self.mappings.insert(start, Mapping { size, owner, weight });
    }

    /// What is left of a mapping keeps its share of the weight. Returns whether there was any.
    pub fn unmap(&mut self, start: Address, size: Bytes, page_size: Bytes) -> bool {
        let end =
            Address(start.0.saturating_add(size.0.checked_next_multiple_of(page_size.0).unwrap_or(u64::MAX)));
        let end_of =
            |first: Address, mapping: &Mapping<Owner>| Address(first.0.saturating_add(mapping.size.0));
        let covered =
            self.mappings.range(..end).rev().take_while(|&(&first, mapping)| end_of(first, mapping) > start);
        let covered = Vec::from_iter(covered.map(|(&first, _)| first));
        for &first in &covered {
            let Some(whole) = self.mappings.remove(&first) else { continue };
            for (from, to) in
                [(first, start), (end, end_of(first, &whole))].into_iter().filter(|(from, to)| from < to)
            {
                let size = Bytes(to.0 - from.0);
                let weight = Weight(
                    (u128::from(whole.weight.0) * u128::from(size.0) / u128::from(whole.size.0)) as u64,
                );
                self.mappings.insert(from, Mapping { size, owner: whole.owner.clone(), weight });
            }
        }
        !covered.is_empty()
    }

    pub fn count(&self) -> usize {
        self.blocks.len() + self.mappings.len()
    }

    pub fn held(&mut self) -> impl Iterator<Item = (&mut Owner, Weight)> {
        let mappings = self.mappings.values_mut().map(|mapping| (&mut mapping.owner, mapping.weight));
        self.blocks.values_mut().map(|(owner, weight)| (owner, *weight)).chain(mappings)
    }

    /// Keeps what weighs less than `grain` only by chance, and then at that weight, so that no amount has a bias.
    pub fn thin(&mut self, grain: Weight) {
        let stays = |weight: &mut Weight| {
            let is_drawn = fastrand::u64(..grain.0.max(1)) < weight.0;
            *weight = grain.max(*weight);
            is_drawn
        };
        self.blocks.retain(|_, (_, weight)| stays(weight));
        self.mappings.retain(|_, mapping| stays(&mut mapping.weight));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unmapping_the_middle_leaves_both_ends_and_takes_whole_pages() {
        let mut heap = Blocks::default();
        heap.map(Address(0x1000), Bytes(0x4010), 'a', Weight(0x4010));
        heap.map(Address(0x8000), Bytes(0x1000), 'b', Weight(0x1000));
        heap.unmap(Address(0x2000), Bytes(0x1001), Bytes(0x1000));
        heap.unmap(Address(0x8000), Bytes(10), Bytes(0x1000));
        heap.map(Address(0x8000), Bytes(10), 'c', Weight(10));
        assert_eq!(
            Vec::from_iter(heap.held().map(|(owner, weight)| (*owner, weight))),
            [('a', Weight(0x1000)), ('a', Weight(0x1010)), ('c', Weight(10))]
        );
    }
}
