//! Loading each walker as a program of its own, once its language is met. `c/walker_programs.h` is the other side.

use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result};
use aya::maps::MapData;
use rustc_hash::FxHashMap;

use super::object::Object;
use crate::sys::bpf::{self, ProgramKind};
use crate::sys::walker::Walker;

const ARRAY: &str = "walkers";

/// The kernel empties an array of programs when its last descriptor is closed, so no walker outlives the profiler.
#[derive(Default)]
pub struct Walkers {
    met: Vec<Walker>,
    /// A tail call cannot change a program's kind, so each kind that copies stacks has its own copy of each walker.
    arrays: FxHashMap<ProgramKind, MapData>,
}

/// Comes before any program that copies stacks is loaded. A kernel allows no tail call in a function if its BPF compiler
/// is off, nor on arm64 before Linux 6.0.
pub fn choose_how_to_call(object: &mut Object) {
    match object.load("try_tail_call", ProgramKind::RawTracepoint) {
        Ok(_) => object.empty_function("call_linked_walkers"),
        Err(error) => {
            log::debug!("all walkers are linked into their callers, since {error:#}");
            object.empty_function("call_walker")
        }
    }
}

impl Walkers {
    /// Loads any program. If it calls walkers, those that have been met are ready before it can run.
    pub fn load_caller(&mut self, object: &Object, name: &str, kind: ProgramKind) -> Result<OwnedFd> {
        if let Some(array) = self.arrays.get(&kind) {
            return object.link(name, &[(ARRAY, array)])?.load(kind);
        }
        let array = object.new_map(ARRAY, Walker::COUNT as u32)?;
        let caller = object.link(name, &[(ARRAY, &array)])?;
        let program = caller.load(kind)?;
        if caller.has_tail_call() {
            self.met.iter().try_for_each(|&walker| load_walker(object, walker, kind, &array))?;
            self.arrays.insert(kind, array);
        }
        Ok(program)
    }

    /// Makes the walker ready for all callers, those that are loaded later too.
    pub fn add(&mut self, object: &Object, walker: Walker) -> Result<()> {
        if !self.met.contains(&walker) {
            self.arrays.iter().try_for_each(|(&kind, array)| load_walker(object, walker, kind, array))?;
            self.met.push(walker);
        }
        Ok(())
    }

    /// Gives a set that loads the same walkers anew, and so with the maps and settings of that time.
    pub fn renewed(&self) -> Self {
        Self { met: self.met.clone(), arrays: FxHashMap::default() }
    }
}

fn load_walker(object: &Object, walker: Walker, kind: ProgramKind, array: &MapData) -> Result<()> {
    let name = format!("{}_walker", walker.folder());
    let program = object.link(&name, &[(ARRAY, array)])?.load(kind)?;
    bpf::set_program(array.fd().as_fd(), walker.number(), program.as_fd())
        .with_context(|| format!("the kernel refuses a tail call to {name}"))
}
