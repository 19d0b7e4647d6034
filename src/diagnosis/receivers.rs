//! The idle workers of a pool that shares a `Mutex<Receiver>`. One waits for work, and the rest wait for their turn to.

use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::analysis::locks::Parts;
use crate::profile::{Frame, FrameKind, NodeId, Tree};

/// Rust's mutex records no holder. Its standard channel has one receiver, which threads can share only under a lock.
/// So where just one thread at a time receives in a function, those that wait for a mutex in that function are idle.
pub fn waits_for_a_turn(stacks: &Tree<Frame>, length: Duration) -> FxHashSet<NodeId> {
    const ONE_THREAD: std::ops::RangeInclusive<f64> = 0.8..=1.1;
    let (mut receiving, mut locking) = (FxHashMap::<_, Duration>::default(), Vec::new());
    for leaf in stacks.leaves().filter(|&leaf| stacks.own(leaf).waiting.0 > 0) {
        let frames = Parts::of(stacks, leaf).sleeper;
        if let Some(callers) = callers_of(&frames, "std::sync::mp", "::recv") {
            *receiving.entry(callers).or_default() += Duration::from_micros(stacks.own(leaf).waiting.0);
        } else if let Some(callers) = callers_of(&frames, "Mutex", "::lock") {
            locking.push((leaf, callers));
        }
    }
    let is_one_thread = |time: &Duration| ONE_THREAD.contains(&time.div_duration_f64(length));
    locking.retain(|(_, callers)| receiving.get(callers).is_some_and(is_one_thread));
    locking.into_iter().map(|(leaf, _)| leaf).collect()
}

/// Returns the real frames outside the outermost call of such a method. Both are leaf first.
fn callers_of(frames: &[&Frame], owner: &str, method: &str) -> Option<Vec<Frame>> {
    let is_the_call =
        |frame: &&Frame| frame.name.split_once(owner).is_some_and(|(_, rest)| rest.contains(method));
    let callers = frames[frames.iter().rposition(is_the_call)? + 1..].iter();
    let mut real = callers.filter(|frame| frame.kind != FrameKind::Inlined);
    // The instances of a generic function have one name, so the place that calls the function has to tell them apart.
    Some([real.next()?.function()].into_iter().chain(real.map(|&frame| frame.clone())).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::Tally;
    use crate::units::Weight;

    fn is_idle(receivers: u64, receiver: &str) -> bool {
        let mut stacks = Tree::default();
        let mut add = |stack: &str, threads: u64| {
            let weight = Weight(threads * 1_000_000);
            stacks.add(
                &Vec::from_iter(stack.split(';').map(Frame::from_text)),
                Tally { weight, waiting: weight },
            )
        };
        add(&format!("pool;{receiver};std::sync::mpmc::list::Channel<T>::recv;syscall"), receivers);
        let waiter = add("pool;work;std::sys::sync::mutex::futex::Mutex::lock_contended;syscall", 3);
        waits_for_a_turn(&stacks, Duration::from_secs(1)).contains(&waiter)
    }

    #[test]
    fn a_wait_for_a_mutex_is_idle_only_beside_one_receiver_in_the_same_function() {
        assert!(is_idle(1, "work"));
        assert!(!is_idle(2, "work") && !is_idle(0, "work") && !is_idle(1, "log"));
    }
}
