//! One process that is looked into, live or dumped. The word is gdb's.

pub mod core;

use std::fs::File;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use object::elf::PT_LOAD;

use self::core::Core;
use crate::arch::Processor;
use crate::elf::{Binary, SymbolTable};
use crate::host::{Root, host};
use crate::machine::page_size;
use crate::memory::{LiveMemory, ProcessMemory};
use crate::process::{AddressSpace, Binaries, Process};
use crate::procfs;
use crate::procfs::maps::{self, MapEntry};
use crate::units::{Address, Bytes, LoadBias, Pid, Tid};

pub struct Inferior {
    pub pid: Pid,
    pub name: String,
    pub processor: Processor,
    pub memory: Arc<dyn ProcessMemory>,
    /// These are in order of address.
    pub mappings: Vec<MapEntry>,
    pub space: Arc<AddressSpace>,
    pub root: Arc<Root>,
    pub debug_dirs: Arc<[PathBuf]>,
    /// This is absent for a live process.
    pub core: Option<Arc<Core>>,
}

impl Inferior {
    pub fn live(pid: Pid, debug_dirs: Arc<[PathBuf]>) -> Result<Self> {
        let (tid, mappings) = maps::read(pid).with_context(|| format!("process {pid} has ended"))?;
        if let Err(error) = host().open_memory(&procfs::path(tid, "mem")) {
            bail!(
                "cannot read the memory of process {pid}: {error}\n\
                 That takes the same right as a debugger has, or CAP_SYS_PTRACE. {}.",
                crate::machine::rights::after_refusal("CAP_SYS_PTRACE")
            );
        }
        // Asking opens the memory, so that it is that of these mappings and not of a program that begins later.
        let memory = Arc::new(LiveMemory::of(pid));
        ensure!(!memory.is_gone(), "process {pid} has ended");
        let process = Process::<()>::read(pid, &mut Binaries::new(debug_dirs.clone())?, false);
        Ok(Self {
            pid,
            name: process.name.to_string(),
            processor: Processor::default(),
            memory,
            mappings,
            space: process.space,
            root: process.root,
            debug_dirs,
            core: None,
        })
    }

    pub fn description(&self) -> String {
        format!("{}{} (PID {})", if self.core.is_some() { "core of " } else { "" }, self.name, self.pid)
    }

    /// Gives each file once, in order of address but with programs first, as symbols are looked up.
    pub fn files(&self) -> Vec<(&Binary, LoadBias)> {
        let mut files = Vec::from_iter(self.space.loaded());
        files.dedup_by_key(|(binary, _)| binary.id);
        files.sort_by_key(|(binary, _)| binary.name().contains(".so") || !binary.path.is_absolute());
        files
    }

    /// Returns the only file whose data `address` can be in, which is the one that is loaded next below it.
    pub fn file_below(&self, address: Address) -> Option<(&Binary, LoadBias)> {
        let start =
            |&(binary, bias): &(&Binary, LoadBias)| Some(bias.apply(binary.elf()?.segment(PT_LOAD)?.address));
        self.space.loaded().filter(|file| start(file).is_some_and(|start| start <= address)).max_by_key(start)
    }

    pub fn exported(&self, name: &str) -> Option<Address> {
        self.files()
            .into_iter()
            .find_map(|(binary, bias)| Some(bias.apply(SymbolTable::exported(binary.elf()?, name)?)))
    }

    /// Gives the private memory that has contents. Reading the rest would make the kernel fill in page tables.
    pub fn used_anonymous_memory(&self) -> Vec<Range<Address>> {
        /// A larger mapping only reserves addresses.
        const MAX_MAPPING: Bytes = Bytes::mib(1 << 18);
        let is_anonymous = |mapping: &&MapEntry| {
            let name = mapping.path.as_os_str().as_encoded_bytes();
            (name.is_empty() || name == b"[heap]" || name.starts_with(b"[anon:"))
                && mapping.range.end.0 - mapping.range.start.0 <= MAX_MAPPING.0
        };
        let ranges = self.mappings.iter().filter(is_anonymous).map(|mapping| mapping.range.clone());
        match &self.core {
            Some(core) => ranges
                .filter_map(|Range { start, .. }| {
                    Some(start..start.offset(core.dumped_from(start)?.1.0 as i64))
                })
                .collect(),
            None => {
                let pagemap = host().open_memory(&procfs::path(Tid(self.pid.0), "pagemap"));
                ranges
                    .flat_map(|range| {
                        pagemap.as_ref().map_or(vec![range.clone()], |pagemap| in_use(pagemap, range))
                    })
                    .collect()
            }
        }
    }
}

fn in_use(pagemap: &File, range: Range<Address>) -> Vec<Range<Address>> {
    const PRESENT_OR_SWAPPED: u64 = 3 << 62;
    const PAGES_A_READ: u64 = 1 << 16;
    let (page, mut found) = (page_size().0, Vec::<Range<Address>>::new());
    for first in (range.start.0 / page..range.end.0 / page).step_by(PAGES_A_READ as usize) {
        let mut entries = vec![0u64; (range.end.0 / page - first).min(PAGES_A_READ) as usize];
        let _ = host().read_exact_at(pagemap, bytemuck::cast_slice_mut(&mut entries), 8 * first);
        for (_, number) in
            entries.into_iter().zip(first..).filter(|(entry, _)| entry & PRESENT_OR_SWAPPED != 0)
        {
            let (start, end) = (Address(number * page), Address((number + 1) * page));
            match found.last_mut() {
                Some(last) if last.end == start => last.end = end,
                _ => found.push(start..end),
            }
        }
    }
    found
}
