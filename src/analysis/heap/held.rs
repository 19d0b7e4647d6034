//! What all processes hold, from one period to the next, in bounded memory.

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::blocks::Blocks;
use crate::analysis::{Context, Origin, PeriodEnd, State};
use crate::units::{Pid, Timestamp, Weight};

/// Past this many blocks, half of them stand for the rest.
const MAX_BLOCKS: usize = 1_000_000;

/// A mapping that is only known to be anonymous has no owner.
pub type Owner = Option<Origin>;

#[derive(Default)]
pub struct Held {
    heaps: FxHashMap<Pid, Blocks<Owner>>,
    /// There are no more blocks than this.
    most_blocks: usize,
    /// The most that a block has been made to stand for.
    pub grain: Weight,
    pub period_start: Timestamp,
}

impl Held {
    /// Returns a process's blocks, to which one may then be added.
    pub fn of(&mut self, pid: Pid) -> &mut Blocks<Owner> {
        const ADDED_BETWEEN_COUNTS: usize = MAX_BLOCKS / 16;
        self.most_blocks += 1;
        if self.most_blocks > MAX_BLOCKS + ADDED_BETWEEN_COUNTS {
            if self.count() > MAX_BLOCKS {
                self.thin();
            }
            self.most_blocks = self.count();
        }
        self.heaps.entry(pid).or_default()
    }

    fn count(&self) -> usize {
        self.heaps.values().map(Blocks::count).sum()
    }

    fn thin(&mut self) {
        let weights =
            Vec::from_iter(self.heaps.values_mut().flat_map(Blocks::held).map(|(_, weight)| weight));
        let survivors =
            |grain: Weight| weights.iter().map(|&weight| weight.min(grain).share_of(grain)).sum::<f64>();
        let mut grains = (0..u64::BITS).map(|power| Weight(1 << power));
        let grain =
            grains.find(|&grain| survivors(grain) <= (MAX_BLOCKS / 2) as f64).unwrap_or(Weight(u64::MAX));
        self.heaps.values_mut().for_each(|heap| heap.thin(grain));
        self.grain = self.grain.max(grain);
    }

    pub fn forget(&mut self, pid: Pid) {
        self.heaps.remove(&pid);
    }

    /// Counts what a process held when it ended, which it does in that period alone.
    pub fn end_process(&mut self, pid: Pid, time: Timestamp, context: &mut Context<'_>) {
        if let Some(mut heap) = self.heaps.remove(&pid) {
            count(&mut heap, self.period_start, time, context);
        }
    }

    pub fn end_period(&mut self, end: PeriodEnd, context: &mut Context<'_>) {
        let start = std::mem::replace(&mut self.period_start, end.time);
        self.heaps.retain(|&pid, heap| {
            count(heap, start, end.time, context);
            !end.is_last && context.processes.is_alive(pid)
        });
    }
}

/// A block counts at the time of its allocation. One from before `start` is spread over the whole period.
fn count(heap: &mut Blocks<Owner>, start: Timestamp, end: Timestamp, context: &mut Context<'_>) {
    let mut older = FxHashMap::default();
    for (origin, weight) in heap.held().filter_map(|(owner, weight)| Some((owner.as_ref()?, weight))) {
        let unwound = origin.stack.as_ref().map_or(Some(None), |stack| stack.unwound().map(Some));
        match unwound.filter(|_| origin.time < start) {
            Some(stack) => {
                older.entry((origin.task.id, &origin.tags, stack)).or_insert((origin, Weight::ZERO)).1 +=
                    weight
            }
            None => context.emit(origin.clone(), weight, Duration::ZERO, State::Running),
        }
    }
    for (origin, weight) in older.into_values() {
        context.emit(Origin { time: end, ..origin.clone() }, weight, end.since(start), State::Running);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::units::Address;

    #[test]
    fn a_leak_without_end_takes_bounded_memory_and_keeps_its_amounts() {
        const ROUNDS: u64 = 800_000;
        let (mut held, sizes) = (Held::default(), [(Pid(1), 16), (Pid(2), 100)]);
        held.of(Pid(3)).allocate(Address(8), None, Weight(1 << 20));
        for round in 0..ROUNDS {
            for (pid, size) in sizes {
                held.of(pid).allocate(Address(round * 128), None, Weight(size));
            }
        }
        assert!(held.count() < MAX_BLOCKS + MAX_BLOCKS / 10, "{}", held.count());
        let mut total = |pid| held.of(pid).held().map(|(_, weight)| weight.0).sum::<u64>();
        for (pid, size) in sizes {
            assert!(total(pid).abs_diff(ROUNDS * size) < ROUNDS * size / 50, "{}", total(pid));
        }
        assert_eq!(total(Pid(3)), 1 << 20);
    }
}
