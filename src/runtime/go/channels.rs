//! Which goroutines stand in a line at one channel.

use rustc_hash::{FxHashMap, FxHashSet};

use super::goroutines::{Goroutines, Parked};
use crate::memory::{PageCache, ProcessMemory};
use crate::units::Address;

/// The ids of the goroutines that share their channel with several others.
#[derive(Default)]
pub struct Lines {
    all: FxHashSet<String>,
    at_a_store: FxHashSet<String>,
}

impl Lines {
    pub fn of(goroutines: &Goroutines<'_>) -> Self {
        const SEVERAL: usize = 3;
        let memory = PageCache::new(&*goroutines.inferior.memory);
        let mut waiters = FxHashMap::<Address, Vec<String>>::default();
        for one in goroutines.parked() {
            if let Some(channel) = channel_of(&one, &memory) {
                waiters.entry(channel).or_default().push(one.id.to_string());
            }
        }
        let mut lines = Self::default();
        for (channel, ids) in waiters.into_iter().filter(|(_, ids)| ids.len() >= SEVERAL) {
            if is_a_store(channel, &memory) {
                lines.at_a_store.extend(ids.iter().cloned());
            }
            lines.all.extend(ids);
        }
        lines
    }

    /// Tells whether a goroutine waits on a channel that nothing shows to be a resource.
    pub fn rule_out(&self, id: &str, reason: &str) -> bool {
        match reason {
            "chan send" => !self.all.contains(id),
            "chan receive" => !self.at_a_store.contains(id),
            _ => false,
        }
    }
}

/// `g.waiting` moves between releases. It points to a `sudog`, which starts with its goroutine and ends with its channel.
fn channel_of(goroutine: &Parked, memory: &dyn ProcessMemory) -> Option<Address> {
    const FIRST_CANDIDATE: usize = 24;
    let words = memory.words::<48>(goroutine.address)?;
    words[FIRST_CANDIDATE..].iter().filter(|&&word| word != 0).find_map(|&pointer| {
        // Go 1.26 has moved the channel by a word, and what is now in its place is nil.
        let [owner, .., earlier, later] = memory.words::<12>(pointer)?;
        let channel = if earlier == 0 { later } else { earlier };
        (owner == goroutine.address && channel != 0).then_some(Address(channel))
    })
}

/// A pool keeps its resources in a buffer. A channel that is only closed needs none, and a timer's holds one `time.Time`.
fn is_a_store(channel: Address, memory: &dyn ProcessMemory) -> bool {
    const OF_A_TIMER: (u64, u16) = (1, 24);
    memory
        .words(channel.0)
        .is_some_and(|[_, capacity, _, element]| capacity > 0 && (capacity, element as u16) != OF_A_TIMER)
}
