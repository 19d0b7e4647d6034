//! Go's runtime, whose tasks are goroutines. Its frames are native, and `elf/go.rs` reads their tables.

mod channels;
mod critical_sections;
mod deadlocks;
mod goroutines;
mod paths;
mod queues;
mod threads;

use std::sync::Arc;

use anyhow::Result;

use self::channels::Lines;
use self::goroutines::Goroutines;
pub use self::threads::{add_other_stack, goroutine_of_thread};
use super::threads::ThreadLocal;
use super::{
    Activity, Awaited, Calls, Gap, Language, Moment, Names, QueueEvidence, Runtime, ScriptSample,
    SuspendedTask, TaskReader, Tasks,
};
use crate::elf::go::GoTable;
use crate::inferior::Inferior;
use crate::profile::Frame;
use crate::sys::walker::WalkerLayout;
use crate::units::{Address, Tid};
use crate::unwind::{StackMemory, UserStack};

pub static LANGUAGE: Language = Language {
    name: "Go",
    programs: &[],
    known_versions: "only Go 1.16 and later is understood",
    has_native_frames: false,
    for_inlined_leaves: None,
    arena: |_| None,
    detect: |binary| {
        let is_known = GoTable::is_readable_in(binary.elf()?)?;
        let slot = threads::goroutine_slot(binary);
        Some(Box::new(move |bias| Arc::new(Go { is_known, slot: slot.map(|slot| slot.placed(bias)) })))
    },
};

struct Go {
    is_known: bool,
    /// Only a program that has C code needs it.
    slot: Option<ThreadLocal>,
}

impl Runtime for Go {
    fn has_script_frames(&self) -> bool {
        false
    }

    fn walker_layout(&self) -> Option<WalkerLayout> {
        None
    }

    fn is_a_known_version(&self, _: Moment<'_>) -> bool {
        self.is_known
    }

    fn read(&self, _: &ScriptSample<'_>, _: &mut Names, _: &mut Calls) -> Result<Option<Activity>, Gap> {
        Ok(None)
    }

    fn task_reader<'a>(&'a self, inferior: &'a Inferior) -> Option<Result<Box<dyn TaskReader + 'a>>> {
        Some(Goroutines::of(inferior)?.map(|goroutines| Box::new(goroutines) as _))
    }

    fn queue_evidence(&self) -> Option<QueueEvidence> {
        Some(QueueEvidence::WaitReasons {
            unjudged: "goroutines' waits in a select, on a channel that few share or that may bring news, \
                       and for the network",
        })
    }

    fn task_slot(&self) -> Option<ThreadLocal> {
        self.slot
    }
}

impl TaskReader for Goroutines<'_> {
    fn suspended(&self) -> Result<Tasks> {
        Ok(self.off_threads().into())
    }

    fn add_second_stack(
        &self,
        own_tid: Tid,
        stack: &mut UserStack,
        copy_from: &mut dyn FnMut(Address) -> StackMemory,
    ) {
        if let Some(goroutine) = self.on_thread(own_tid) {
            add_other_stack(&*self.inferior.memory, goroutine, stack, copy_from);
        }
    }

    fn possibly_queued(&self) -> Vec<SuspendedTask> {
        let mut tasks = self.off_threads().found;
        let lines = Lines::of(self);
        tasks.retain(|task| Awaited::may_be(&task.state) && !lines.rule_out(&task.id, &task.state));
        tasks
    }

    fn awaited(&self, state: &str, frames: &[&Frame]) -> Option<Awaited> {
        Awaited::of(state, frames)
    }

    fn deadlocked(&self) -> Vec<String> {
        deadlocks::deadlocked(self).iter().map(u64::to_string).collect()
    }
}
