//! Whether a place in a Go function lies between a `Lock` and its `Unlock`. Go's mutexes record no holder.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::arch;
use crate::elf::Binary;
use crate::elf::go::GoTable;
use crate::process::Inferior;
use crate::profile::Frame;
use crate::units::LinkAddress;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Holding {
    Nothing,
    /// The code locks before the place and unlocks after it, but may also have unlocked on the way.
    Perhaps,
    Surely,
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Lock,
    Unlock,
}

pub struct CriticalSections<'a> {
    binary: &'a Binary,
    /// Each function's code, in order of address.
    functions: Vec<Range<LinkAddress>>,
    steps: FxHashMap<LinkAddress, Step>,
    known: FxHashMap<LinkAddress, Holding>,
}

/// The quick path of a method is mostly inlined, and then only the call of its slow path shows.
fn step_of(function: &[u8]) -> Option<Step> {
    let name = str::from_utf8(function).ok()?;
    match name.strip_prefix("internal/").unwrap_or(name).strip_prefix("sync.")? {
        "(*Mutex).Lock" | "(*Mutex).lockSlow" | "(*RWMutex).Lock" | "(*RWMutex).RLock" => Some(Step::Lock),
        "runtime_SemacquireMutex" | "runtime_SemacquireRWMutexR" => Some(Step::Lock),
        "(*Mutex).TryLock" | "(*RWMutex).TryLock" | "(*RWMutex).TryRLock" => Some(Step::Lock),
        "(*Mutex).Unlock" | "(*Mutex).unlockSlow" | "(*RWMutex).Unlock" => Some(Step::Unlock),
        "(*RWMutex).RUnlock" | "(*RWMutex).rUnlockSlow" => Some(Step::Unlock),
        _ => None,
    }
}

impl<'a> CriticalSections<'a> {
    pub fn of(inferior: &'a Inferior) -> Option<Self> {
        let with_table = |(binary, _): (&'a Binary, _)| Some((binary, GoTable::read(binary.elf()?)?));
        let (binary, table) = inferior.files().into_iter().find_map(with_table)?;
        Some(Self {
            binary,
            functions: table.functions().map(|(_, code)| code).collect(),
            steps: table.functions().filter_map(|(name, code)| Some((code.start, step_of(name)?))).collect(),
            known: FxHashMap::default(),
        })
    }

    /// The call that a frame is in has not been completed, and does not count.
    pub fn at(&mut self, frame: &Frame) -> Holding {
        const MAX_CALL_BYTES: u64 = 5;
        let Some(place) = frame.code.as_ref().and_then(|code| self.binary.elf()?.link_address(code.1)) else {
            return Holding::Perhaps;
        };
        *self.known.entry(place).or_insert_with(|| {
            let index = self.functions.partition_point(|code| code.end <= place);
            let function = self.functions.get(index).filter(|code| code.contains(&place));
            let (mut before, mut after) = (Vec::new(), Vec::new());
            for (site, callee) in function.into_iter().flat_map(|code| arch::direct_calls(self.binary, code))
            {
                let is_done = site.0.saturating_add(MAX_CALL_BYTES) < place.0;
                if is_done { &mut before } else { &mut after }.extend(self.steps.get(&callee).copied());
            }
            holding(&before, &after)
        })
    }
}

/// The compiler lays code out in about the order of its source, and runs deferred calls at the end.
fn holding(before: &[Step], after: &[Step]) -> Holding {
    let locks = before.iter().filter(|&&step| step == Step::Lock).count();
    if locks > before.len() - locks {
        Holding::Surely
    } else if locks > 0 && (before.last() == Some(&Step::Lock) || after.first() == Some(&Step::Unlock)) {
        Holding::Perhaps
    } else {
        Holding::Nothing
    }
}

#[cfg(test)]
mod tests {
    use super::Step::{Lock, Unlock};
    use super::*;

    #[test]
    fn an_unlock_on_an_early_return_leaves_doubt() {
        assert_eq!(holding(&[Lock], &[]), Holding::Surely);
        assert_eq!(holding(&[Lock, Unlock], &[Unlock]), Holding::Perhaps);
        assert_eq!(holding(&[Lock, Unlock], &[Lock, Unlock]), Holding::Nothing);
        assert_eq!(holding(&[], &[Lock, Unlock]), Holding::Nothing);
    }
}
