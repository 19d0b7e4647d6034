//! The steps of a stack's last walk. A step depends only on the registers, the words that it reads and the code, so
//! where all of those are the same again, so is its result. Nothing is skipped unchecked.

use super::ordinary::{OrdinaryRegisters, Reads};
use super::{MapVersion, StackMemory, UserFrame};
use crate::units::Address;

/// Threads that share a slot only cost each other time.
const SLOTS: usize = 32;
const MAX_STEPS: usize = 512;

#[derive(Default)]
pub struct UnwindCaches([UnwindCache; SLOTS]);

#[derive(Default)]
pub struct UnwindCache {
    version: MapVersion,
    /// These are leaf first.
    last: Vec<CachedStep>,
    passed: usize,
    this: Vec<CachedStep>,
}

#[derive(Clone, Copy)]
pub struct CachedStep {
    pub frame: UserFrame,
    pub from: OrdinaryRegisters,
    pub to: OrdinaryRegisters,
    pub reads: Reads,
}

impl UnwindCaches {
    /// Starts a walk from `sp`, and returns its slot.
    pub fn start(&mut self, version: MapVersion, sp: Address) -> usize {
        let slot = ((sp.0 >> 20).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize % SLOTS;
        let cache = &mut self.0[slot];
        std::mem::swap(&mut cache.last, &mut cache.this);
        cache.this.clear();
        cache.passed = if cache.version == version { 0 } else { cache.last.len() };
        cache.version = version;
        slot
    }

    pub fn at(&mut self, slot: usize) -> &mut UnwindCache {
        &mut self.0[slot]
    }
}

impl UnwindCache {
    /// Returns the steps from here on that are the same as last time.
    #[inline]
    pub fn reuse(&mut self, from: OrdinaryRegisters, memory: &StackMemory) -> &[CachedStep] {
        self.passed += self.last[self.passed..].iter().take_while(|step| step.from.sp() < from.sp()).count();
        let (rest, mut here) = (&self.last[self.passed..], from);
        let holds = |step: &&CachedStep| {
            std::mem::replace(&mut here, step.to) == step.from
                && step.reads.iter().flatten().all(|&(address, word)| memory.word(address) == Some(word))
        };
        let same = &rest[..rest.iter().take_while(holds).count()];
        self.passed += same.len();
        self.this.extend_from_slice(&same[..same.len().min(MAX_STEPS - self.this.len())]);
        same
    }

    pub fn add(&mut self, step: CachedStep) {
        if self.this.len() < MAX_STEPS {
            self.this.push(step);
        }
    }
}
