//! asyncio's own lists of tasks, which every event loop shares.

use anyhow::{Context, Result};

use crate::inferior::Inferior;
use crate::runtime::python::PythonLayout;
use crate::runtime::python::objects::Objects;
use crate::units::Bytes;

const UNSTEADY: &str = "their list changed each time that it was read";

/// Until 3.13 all tasks are in sets of the module `asyncio.tasks`, and later only those that are written in Python.
pub fn tasks_in_sets(inferior: &Inferior, objects: &Objects<'_>, module: u64) -> Result<Vec<u64>> {
    let (live, mut tasks) = (objects.through(&*inferior.memory), Vec::new());
    let members = |set| live.members_of(set).context(UNSTEADY);
    for name in ["_all_tasks", "_scheduled_tasks"] {
        if let Some(set) = objects.attribute(module, name).and_then(|weak| objects.attribute(weak, "data")) {
            tasks.extend(members(set)?.into_iter().map(|reference| live.field(reference, 16)));
        }
    }
    if let Some(set) = objects.attribute(module, "_eager_tasks") {
        tasks.extend(members(set)?);
    }
    Ok(tasks)
}

/// From 3.14 on, each thread and each interpreter has a ring of tasks. The module `_asyncio` publishes where.
pub fn linked_tasks(inferior: &Inferior, layout: &PythonLayout) -> Result<Vec<u64>> {
    let published = inferior.space.binaries().find_map(|binary| {
        let elf = binary.elf().filter(|_| layout.minor >= 14)?;
        let table = elf.loaded_contents(elf.section(".AsyncioDebug")?.address, Bytes(13 * 8))?;
        bytemuck::try_pod_read_unaligned::<[u64; 13]>(&table).ok()
    });
    let Some([.., node_in_task, _, in_interpreter, _, _, _, in_thread]) = published else {
        return Ok(Vec::new());
    };
    let memory = &*inferior.memory;
    let of_threads = layout.thread_states(memory).map(|state| state.wrapping_add(in_thread));
    let of_interpreters = layout.interpreters(memory).map(|state| state.wrapping_add(in_interpreter));
    let mut tasks = Vec::new();
    for head in of_threads.chain(of_interpreters) {
        let nodes = memory.ring(head).context(UNSTEADY)?;
        tasks.extend(nodes.into_iter().map(|node| node.wrapping_sub(node_in_task)));
    }
    Ok(tasks)
}
