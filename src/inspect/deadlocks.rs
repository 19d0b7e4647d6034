//! Cycles of threads that wait for each other.

use rustc_hash::FxHashMap;

use super::owner::Owner;
use super::waits::Wait;
use crate::units::Tid;

pub fn among<'a>(waits: impl Iterator<Item = (Tid, &'a Wait)>) -> Vec<Vec<Tid>> {
    let edge = |(waiter, wait): (Tid, &Wait)| match wait.owner {
        Owner::Thread(owner) | Owner::Joined(owner) => Some((waiter, owner)),
        Owner::Process { waits_for_us: true, .. } => Some((waiter, waiter)),
        _ => None,
    };
    cycles(waits.filter(|(_, wait)| !wait.has_timeout).filter_map(edge).collect())
}

/// Each cycle starts at its lowest id. A thread waits for one other at most, so each edge is followed once.
fn cycles(mut waits_for: FxHashMap<Tid, Tid>) -> Vec<Vec<Tid>> {
    let mut found = Vec::new();
    for mut next in Vec::from_iter(waits_for.keys().copied()) {
        let mut path = Vec::new();
        while let Some(owner) = waits_for.remove(&next) {
            path.push(std::mem::replace(&mut next, owner));
        }
        if let Some(start) = path.iter().position(|&tid| tid == next) {
            let mut cycle = path.split_off(start);
            let lowest = (0..cycle.len()).min_by_key(|&index| cycle[index]).unwrap_or(0);
            cycle.rotate_left(lowest);
            found.push(cycle);
        }
    }
    found.sort();
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn those_that_only_queue_behind_a_cycle_are_not_in_it() {
        let edges = [(9, 4), (4, 2), (2, 3), (3, 4), (1, 9), (5, 5), (6, 7)];
        let found = cycles(edges.into_iter().map(|(waiter, owner)| (Tid(waiter), Tid(owner))).collect());
        assert_eq!(found, [vec![Tid(2), Tid(3), Tid(4)], vec![Tid(5)]]);
    }
}
