//! The idle workers of a pool that shares a `Mutex<Receiver>`. One waits for work, and the rest wait for their turn to.

use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::profile::role::Trait;
use crate::profile::{Frame, FrameKind};
use crate::rows::{RowId, Rows};

/// Rust's mutex records no holder. Its standard channel has one receiver, which threads can share only under a lock.
/// So where just one thread at a time receives in a function, those that wait for a mutex in that function are idle.
pub fn waits_for_a_turn(rows: &Rows, length: Duration) -> FxHashSet<RowId> {
    const ONE_THREAD: std::ops::RangeInclusive<f64> = 0.8..=1.1;
    let (mut receiving, mut locking) = (FxHashMap::<_, Duration>::default(), Vec::new());
    for (id, row, weight) in rows.iter().filter(|(_, row, _)| row.is_waiting) {
        let frames = rows.frames(row.stack);
        if let Some(callers) = callers_of(&frames, Trait::ReceivesAlone) {
            *receiving.entry((row.process(), callers)).or_default() += Duration::from_micros(weight.0);
        } else if let Some(callers) = callers_of(&frames, Trait::LocksMutex) {
            locking.push((id, (row.process(), callers)));
        }
    }
    let is_one_thread = |time: &Duration| ONE_THREAD.contains(&time.div_duration_f64(length));
    locking.retain(|(_, callers)| receiving.get(callers).is_some_and(is_one_thread));
    locking.into_iter().map(|(id, _)| id).collect()
}

/// Returns the real frames outside the outermost call of such a method. Both are leaf first.
fn callers_of(frames: &[&Frame], method: Trait) -> Option<Vec<Frame>> {
    let callers = frames[frames.iter().rposition(|frame| frame.role.has(method))? + 1..].iter();
    let mut real = callers.filter(|frame| frame.kind() != FrameKind::Inlined);
    // The instances of a generic function have one name, so the place that calls the function has to tell them apart.
    Some([real.next()?.function()].into_iter().chain(real.map(|&frame| frame.clone())).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::Tree;
    use crate::rows::Row;
    use crate::units::Weight;
    use crate::vocabulary::recorded;

    fn is_idle(receivers: u64, receiver: &str) -> bool {
        let mut stacks = Tree::default();
        let receiver = stacks.add(
            &recorded(&format!("{receiver};std::sync::mpmc::list::Channel<T>::recv;syscall")),
            Weight::ZERO,
        );
        let waiter = stacks
            .add(&recorded("work;std::sys::sync::mutex::futex::Mutex::lock_contended;syscall"), Weight::ZERO);
        let mut rows = Rows::over(stacks.into());
        let [_, waiter] = [(receiver, receivers), (waiter, 3)].map(|(stack, threads)| {
            rows.add(Row { stack, is_waiting: true, ..Row::default() }, Weight(threads * 1_000_000))
        });
        waits_for_a_turn(&rows, Duration::from_secs(1)).contains(&waiter)
    }

    #[test]
    fn a_wait_for_a_mutex_is_idle_only_beside_one_receiver_in_the_same_function() {
        assert!(is_idle(1, "work"));
        assert!(!is_idle(2, "work") && !is_idle(0, "work") && !is_idle(1, "log"));
    }
}
