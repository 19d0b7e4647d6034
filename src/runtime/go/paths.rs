//! Following every path through a Go function, with the receiver of each `Lock` and `Unlock`.
//!
//! A lock goes by the semaphores on which it keeps others waiting. A `Mutex` has one, after its state. An `RWMutex`
//! starts with a `Mutex` for its writers, and then has one for the next writer and one for readers.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::arch::{Effect, Register, Source};
use crate::units::LinkAddress;

pub const OF_MUTEX: i64 = 4;
pub const OF_WRITER: i64 = 8;
pub const OF_READERS: i64 = 12;

/// What a call means. The numbers are the offsets of semaphores from its receiver.
#[derive(Clone, Copy, PartialEq)]
pub enum Callee {
    Locks(&'static [i64]),
    Unlocks(&'static [i64]),
    RunsDeferred,
    StartsGoroutine,
    NeverReturns,
    KeepsRegisters,
    Other,
}

/// Also tells whether the function is the slow path of a method whose quick path is inlined.
pub fn meaning(function: &str) -> (Callee, bool) {
    let starts = |all: &[&str]| all.iter().any(|start| function.starts_with(start));
    let callee = match function.strip_prefix("internal/").unwrap_or(function) {
        "sync.(*Mutex).lockSlow" => return (Callee::Locks(&[OF_MUTEX]), true),
        "sync.(*Mutex).unlockSlow" => return (Callee::Unlocks(&[OF_MUTEX]), true),
        "sync.(*RWMutex).rUnlockSlow" => return (Callee::Unlocks(&[OF_WRITER]), true),
        // An inlined `RLock` passes these the readers' semaphore.
        "sync.runtime_SemacquireMutex" | "sync.runtime_SemacquireRWMutexR" => {
            return (Callee::Locks(&[OF_WRITER - OF_READERS]), true);
        }
        "sync.(*Mutex).Lock" => Callee::Locks(&[OF_MUTEX]),
        "sync.(*Mutex).Unlock" => Callee::Unlocks(&[OF_MUTEX]),
        "sync.(*RWMutex).Lock" => Callee::Locks(&[OF_MUTEX, OF_READERS]),
        "sync.(*RWMutex).Unlock" => Callee::Unlocks(&[OF_MUTEX, OF_READERS]),
        "sync.(*RWMutex).RLock" => Callee::Locks(&[OF_WRITER]),
        "sync.(*RWMutex).RUnlock" => Callee::Unlocks(&[OF_WRITER]),
        "runtime.deferreturn" => Callee::RunsDeferred,
        "runtime.newproc" | "time.AfterFunc" => Callee::StartsGoroutine,
        _ if starts(&["runtime.morestack", "runtime.panic", "runtime.gopanic"]) => Callee::NeverReturns,
        _ if starts(&["runtime.gcWriteBarrier", "gcWriteBarrier", "runtime.duff"]) => Callee::KeepsRegisters,
        _ => Callee::Other,
    };
    (callee, false)
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Base {
    /// The start of the file's addresses.
    File,
    /// What a register got from the effect with this index, or had on entry.
    Opaque(Option<usize>, u8),
    WordAt(Rc<Value>),
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Value(pub Base, pub i64);

impl Value {
    fn plus(&self, offset: i64) -> Self {
        Self(self.0.clone(), self.1.wrapping_add(offset))
    }

    fn loaded(self) -> Self {
        Self(Base::WordAt(self.into()), 0)
    }
}

/// What is known at one place of one path.
#[derive(Clone, Default)]
pub struct State {
    pub registers: FxHashMap<u8, Value>,
    pub last_call: Option<usize>,
    /// The words of the frame, by their offsets from the stack pointer.
    pub slots: FxHashMap<i64, Value>,
    pub held: Vec<Value>,
    pub has_unlocked_for_caller: bool,
}

impl State {
    pub fn get(&self, register: Register) -> Value {
        let unset = || Value(Base::Opaque(self.last_call, register.index()), 0);
        self.registers.get(&register.index()).cloned().unwrap_or_else(unset)
    }

    pub fn apply(&mut self, index: usize, effect: Effect) {
        match effect {
            Effect::Set(to, source) => {
                let in_file = |place: LinkAddress| Value(Base::File, place.0 as i64);
                let value = match source {
                    Source::Unknown | Source::Sum(Register::SP, _) => None,
                    Source::Address(place) => Some(in_file(place)),
                    Source::WordAt(place) => Some(in_file(place).loaded()),
                    Source::Sum(from, offset) => Some(self.get(from).plus(offset)),
                    Source::WordAtSum(Register::SP, offset) => self.slots.get(&offset).cloned(),
                    Source::WordAtSum(from, offset) => Some(self.get(from).plus(offset).loaded()),
                };
                let value = value.unwrap_or(Value(Base::Opaque(Some(index), to.index()), 0));
                if let Source::WordAtSum(Register::SP, offset) = source {
                    self.slots.insert(offset, value.clone());
                }
                self.registers.insert(to.index(), value);
            }
            Effect::Spill(offset, Some(from)) => _ = self.slots.insert(offset, self.get(from)),
            Effect::Spill(offset, None) => _ = self.slots.remove(&offset),
            _ => {}
        }
    }

    fn call(&mut self, callee: Callee, receiver: &Value) {
        let semaphores = |offsets: &[i64]| Vec::from_iter(offsets.iter().map(|&at| receiver.plus(at)));
        match callee {
            Callee::Locks(offsets) => {
                let new = semaphores(offsets);
                self.held.retain(|held| !new.contains(held));
                self.held.extend(new);
            }
            Callee::Unlocks(offsets) => {
                let freed = semaphores(offsets);
                // An unknown receiver may be any of the locks under another name.
                let is_known = freed.iter().all(|one| self.held.contains(one));
                self.held.retain(|held| is_known && !freed.contains(held));
                self.has_unlocked_for_caller |= !is_known;
            }
            _ => {}
        }
    }
}

pub struct Code {
    pub effects: Vec<(LinkAddress, Effect)>,
    /// Each effect has an entry, which comes from `meaning`.
    pub callees: Vec<(Callee, bool)>,
}

impl Code {
    pub fn calls_of(&self, callee: Callee) -> impl Iterator<Item = usize> {
        (0..self.callees.len()).filter(move |&index| self.callees[index].0 == callee)
    }

    pub fn locks_and_unlocks(&self) -> (usize, usize) {
        let count = |is_it: fn(&Callee) -> bool| self.callees.iter().filter(|(one, _)| is_it(one)).count();
        (count(|one| matches!(one, Callee::Locks(_))), count(|one| matches!(one, Callee::Unlocks(_))))
    }

    pub fn index_of(&self, place: LinkAddress) -> Option<usize> {
        let index = self.effects.partition_point(|&(at, _)| at < place);
        (self.effects.get(index)?.0 == place).then_some(index)
    }

    /// Follows straight code from `start`. If that calls a slow path, returns the call and the state before it.
    fn slow_path(&self, start: usize, state: &State) -> Option<(usize, State)> {
        let is_a_move = |effect| matches!(effect, Effect::Nothing | Effect::Set(..) | Effect::Spill(..));
        let call = start + self.effects.get(start..)?.iter().position(|&(_, effect)| !is_a_move(effect))?;
        let mut state = self.callees[call].1.then(|| state.clone())?;
        (start..call).for_each(|index| state.apply(index, self.effects[index].1));
        Some((call, state))
    }

    pub fn state_at(&self, goal: usize) -> Option<State> {
        const MAX_STEPS: usize = 1 << 17;
        let (mut paths, mut seen) = (vec![(0, State::default())], FxHashSet::default());
        let mut arrivals = Vec::new();
        for _ in 0..MAX_STEPS {
            let Some((index, mut state)) = paths.pop() else {
                return arrivals.into_iter().reduce(|mut all: State, one: State| {
                    all.held.retain(|held| one.held.contains(held));
                    all.has_unlocked_for_caller |= one.has_unlocked_for_caller;
                    all
                });
            };
            let Some(&(_, effect)) = self.effects.get(index) else { continue };
            if !seen.insert((index, state.held.clone(), state.has_unlocked_for_caller)) {
                continue;
            }
            arrivals.extend((index == goal).then(|| state.clone()));
            let mut next = [Some(index + 1), None];
            match (effect, self.callees[index].0) {
                (Effect::End, _) | (_, Callee::NeverReturns) => continue,
                (_, Callee::KeepsRegisters) => {}
                (Effect::Jump(target), _) => next = [self.index_of(target), None],
                (Effect::Call(_), callee) => {
                    state.call(callee, &state.get(Register::GO_RECEIVER));
                    state.registers.clear();
                    state.last_call = Some(index);
                }
                // The quick path does what the slow one does. It is followed, since only the slow one may fill a slot.
                (Effect::Branch(target), _) => {
                    next[1] = self.index_of(target);
                    let slow = (0..2).find_map(|way| Some((way, self.slow_path(next[way]?, &state)?)));
                    if let Some((way, (call, before))) = slow {
                        state.call(self.callees[call].0, &before.get(Register::GO_RECEIVER));
                        arrivals.extend((call == goal).then_some(before));
                        next[way] = None;
                    }
                }
                _ => state.apply(index, effect),
            }
            paths.extend(next.into_iter().flatten().map(|next| (next, state.clone())));
        }
        None
    }
}
