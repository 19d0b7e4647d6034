//! Which mutexes a Go function holds at one of its calls. They record no holder, so that is read from its machine code.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::paths::{Base, Callee, Code, OF_READERS, State, Value, meaning};
use crate::arch::{self, Effect};
use crate::cursor::Cursor;
use crate::elf::Binary;
use crate::elf::go::GoTable;
use crate::memory::ProcessMemory;
use crate::units::{Address, Bytes, LinkAddress, LoadBias};

/// What holds on every path to a call.
#[derive(Default)]
pub struct Section {
    state: State,
    /// The function has as many calls that unlock as calls that lock.
    pub is_balanced: bool,
    pub defers: bool,
}

impl Section {
    pub fn may_have_unlocked_for_caller(&self) -> bool {
        self.state.has_unlocked_for_caller
    }

    /// Gives the semaphores of the locks that a frame holds, as far as their addresses can still be found.
    pub fn semaphores(&self, memory: &dyn ProcessMemory, sp: Address, bias: LoadBias) -> Vec<Address> {
        self.state.held.iter().filter_map(|value| self.evaluate(value, memory, sp, bias)).collect()
    }

    fn evaluate(
        &self,
        value: &Value,
        memory: &dyn ProcessMemory,
        sp: Address,
        bias: LoadBias,
    ) -> Option<Address> {
        let word = |place: Address| Some(Address(memory.words::<1>(place.0)?[0]));
        // A slot is right even where paths that chose different locks have met.
        let has_it = |kept: &Value| {
            kept.0 == value.0
                && (kept.0 != Base::File || (0..=OF_READERS).contains(&value.1.wrapping_sub(kept.1)))
        };
        let slot =
            self.state.slots.iter().filter(|(_, kept)| has_it(kept)).max_by_key(|(offset, _)| **offset);
        match (slot, &value.0) {
            (Some((&offset, kept)), _) => Some(word(sp.offset(offset))?.offset(value.1.wrapping_sub(kept.1))),
            (None, Base::File) => Some(bias.apply(LinkAddress(value.1 as u64))),
            (None, Base::WordAt(place)) => {
                Some(word(self.evaluate(place, memory, sp, bias)?)?.offset(value.1))
            }
            (None, Base::Opaque(..)) => None,
        }
    }
}

pub struct CriticalSections<'a> {
    binary: &'a Binary,
    table: &'a GoTable,
    /// Each function's code, in order of address.
    functions: Vec<Range<LinkAddress>>,
    known: FxHashMap<LinkAddress, Section>,
}

impl<'a> CriticalSections<'a> {
    pub fn of(binary: &'a Binary) -> Option<Self> {
        let table = binary.go()?;
        let functions = table.functions().map(|(_, code)| code).collect();
        Some(Self { binary, table, functions, known: FxHashMap::default() })
    }

    pub fn function_at(&self, place: LinkAddress) -> &'a str {
        let name = self.table.function(place).and_then(|function| function.name());
        name.and_then(|name| str::from_utf8(name).ok()).unwrap_or_default()
    }

    /// The call before `return_address` has not been completed, and does not count.
    pub fn at(&mut self, return_address: LinkAddress) -> &Section {
        if !self.known.contains_key(&return_address) {
            let section = self.read(return_address).unwrap_or_default();
            self.known.insert(return_address, section);
        }
        &self.known[&return_address]
    }

    fn code_at(&self, place: LinkAddress) -> Option<Code> {
        let function = self.functions.get(self.functions.partition_point(|code| code.end <= place));
        let effects = arch::effects(self.binary, function.filter(|code| code.contains(&place))?);
        let callee = |&(_, effect): &(_, Effect)| match effect {
            Effect::Call(Some(target)) => meaning(self.function_at(target)),
            _ => (Callee::Other, false),
        };
        Some(Code { callees: effects.iter().map(callee).collect(), effects })
    }

    fn read(&self, return_address: LinkAddress) -> Option<Section> {
        let code = self.code_at(return_address)?;
        let (locks, unlocks) = Some(code.locks_and_unlocks()).filter(|&counts| counts != (0, 0))?;
        let call = code.index_of(return_address)?.checked_sub(1)?;
        // Code that cannot be followed may have unlocked anything.
        let mut state =
            code.state_at(call).unwrap_or(State { has_unlocked_for_caller: true, ..State::default() });
        let may_hand_on =
            |start| self.started_at(&code, start).is_none_or(|started| self.unlocks_for_another(&started));
        if unlocks < locks && code.calls_of(Callee::StartsGoroutine).any(may_hand_on) {
            state.held.clear();
        }
        let defers = code.calls_of(Callee::RunsDeferred).next().is_some();
        Some(Section { state, is_balanced: unlocks >= locks, defers })
    }

    /// A goroutine or a timer gets the function that was named last, directly or by a constant closure.
    fn started_at(&self, code: &Code, call: usize) -> Option<Code> {
        let mut state = State::default();
        let places = code.effects[..call].iter().enumerate().filter_map(|(index, &(_, effect))| {
            state.apply(index, effect);
            let Effect::Set(register, _) = effect else { return None };
            let Value(Base::File, place) = state.get(register) else { return None };
            Some(LinkAddress(place as u64))
        });
        let is_a_function =
            |place: &LinkAddress| self.functions.binary_search_by_key(place, |code| code.start).is_ok();
        let in_closure =
            |place| Some(LinkAddress(Cursor(&self.binary.elf()?.loaded_contents(place, Bytes(8))?).u64()?));
        let named =
            places.filter_map(|place| Some(place).filter(is_a_function).or_else(|| in_closure(place)));
        self.code_at(named.filter(is_a_function).last()?)
    }

    /// The compiler wraps what a `go` statement calls, so the function's callees count too.
    fn unlocks_for_another(&self, code: &Code) -> bool {
        let callees = code.effects.iter().zip(&code.callees).filter_map(|pair| match pair {
            (&(_, Effect::Call(target)), (Callee::Other, _)) => self.code_at(target?),
            _ => None,
        });
        let mut counts = callees.map(|callee| callee.locks_and_unlocks()).chain([code.locks_and_unlocks()]);
        counts.any(|(locks, unlocks)| locks == 0 && unlocks > 0)
    }
}
