//! A compiled BPF object: making its maps, and loading its programs one at a time.

use std::ffi::CString;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::Instant;

use anyhow::{Context, Result, anyhow};
use aya::maps::{Map, MapData};
use aya_obj::Function;
use aya_obj::btf::{Btf, BtfFeatures};
use aya_obj::generated::bpf_insn;
use aya_obj::generated::bpf_map_type::BPF_MAP_TYPE_HASH;
use rustc_hash::FxHashMap;

use super::wire::Settings;
use crate::capture::kernel::Kernel;
use crate::sys::bpf::{self, ProgramKind};
use crate::text::{printable, until_nul};
use crate::types::btf::Types;

pub struct Object {
    code: aya_obj::Object,
    types: OwnedFd,
    shapes: FxHashMap<String, aya_obj::Map>,
    maps: FxHashMap<String, (Map, OwnedFd)>,
    emptied: Vec<&'static str>,
}

impl Object {
    /// `sizes` replace the numbers of entries that the object gives.
    pub fn new(bytes: &[u8], kernel: &Types<'_>, settings: &Settings, sizes: &[(&str, u32)]) -> Result<Self> {
        let mut code = aya_obj::Object::parse(bytes)?;
        // The objects use only what every kernel that takes them knows.
        let features = BtfFeatures::new(true, true, true, true, true, true, true, true);
        let own = code.fixup_and_sanitize_btf(&features)?.context("the object has no types")?.to_bytes();
        let shared = Types::parse(&own).and_then(|own| kernel.shared_with(&own));
        code.relocate_btf(&Btf::parse(
            &shared.context("the kernel's types are damaged")?,
            Default::default(),
        )?)?;
        let types = bpf::load_types(&own).context("the kernel refuses the programs' types")?;
        (code.btf, code.btf_ext) = (None, None);
        let shapes = FxHashMap::from_iter(code.maps.clone());
        let mut object = Self { code, types, shapes, maps: FxHashMap::default(), emptied: Vec::new() };
        for (name, shape) in object.shapes.clone().into_iter().filter(|(_, shape)| shape.data().is_empty()) {
            let size = sizes.iter().find(|(sized, _)| *sized == name).map(|&(_, size)| size);
            object.make_map(&name, size.unwrap_or(shape.max_entries()))?;
        }
        object.set(settings).map(|()| object)
    }

    /// The programs that are loaded already keep the map that they have.
    pub fn make_map(&mut self, name: &str, entries: u32) -> Result<()> {
        self.add(name, self.new_map(name, entries)?)
    }

    /// Makes a map of that one's shape, which no program has unless it is given to `link`.
    pub fn new_map(&self, name: &str, entries: u32) -> Result<MapData> {
        const NO_PREALLOCATION: u32 = 1;
        let mut shape = self.shapes.get(name).with_context(|| format!("no BPF map {name}"))?.clone();
        shape.set_max_entries(entries);
        if shape.map_type() == BPF_MAP_TYPE_HASH as u32 && Kernel::running().allocates_safely_in_tracing() {
            let (key, value) = (shape.key_size(), shape.value_size());
            shape = aya_obj::Map::new_from_params(shape.map_type(), key, value, entries, NO_PREALLOCATION);
        }
        Ok(MapData::create(shape, name, Some(self.types.as_fd()))?)
    }

    /// The settings hold for the programs that are loaded from now on.
    pub fn set(&mut self, settings: &Settings) -> Result<()> {
        self.code.patch_map_data([("settings", (bytemuck::bytes_of(settings), true))].into())?;
        for (name, shape) in self.code.maps.clone().into_iter().filter(|(_, shape)| !shape.data().is_empty())
        {
            self.add(&name, bpf::constants(shape.data())?)?;
        }
        Ok(())
    }

    fn add(&mut self, name: &str, map: MapData) -> Result<()> {
        let descriptor = map.fd().as_fd().try_clone_to_owned()?;
        self.maps.insert(name.into(), (Map::from_map_data(map)?, descriptor));
        Ok(())
    }

    pub fn map(&self, name: &str) -> Result<&Map> {
        Ok(&self.maps.get(name).with_context(|| format!("no BPF map {name}"))?.0)
    }

    pub fn map_mut(&mut self, name: &str) -> Result<&mut Map> {
        Ok(&mut self.maps.get_mut(name).with_context(|| format!("no BPF map {name}"))?.0)
    }

    /// The programs that are linked from now on lack this function's code, and all that only it calls.
    pub fn empty_function(&mut self, name: &'static str) {
        self.emptied.push(name);
    }

    pub fn load(&self, name: &str, kind: ProgramKind) -> Result<OwnedFd> {
        self.link(name, &[])?.load(kind)
    }

    /// The `substitutes` take the place of the maps of their names.
    pub fn link(&self, name: &str, substitutes: &[(&str, &MapData)]) -> Result<LinkedProgram<'_>> {
        let mut code = self.code.clone();
        code.programs.retain(|other, _| other == name);
        let sections = code.functions.keys().map(|(section, _)| *section).collect();
        let maps = self.maps.iter().filter_map(|(name, (_, own))| {
            let substitute = substitutes.iter().find(|(other, _)| other == name);
            let map = substitute.map_or(own.as_fd(), |(_, map)| map.fd().as_fd());
            Some((&**name, map.as_raw_fd(), self.shapes.get(name)?))
        });
        code.relocate_maps(maps, &sections)?;
        for function in code.functions.values_mut().filter(|function| self.emptied.contains(&&*function.name))
        {
            function.instructions = returning_zero();
        }
        code.relocate_calls(&sections)?;
        let program = code.programs.remove(name).with_context(|| format!("no BPF program {name}"))?;
        let function = code.functions.remove(&program.function_key());
        let function = function.with_context(|| format!("no BPF function {name}"))?;
        Ok(LinkedProgram { function, licence: program.license, types: self.types.as_fd() })
    }
}

/// A program with all the functions that it calls.
pub struct LinkedProgram<'a> {
    function: Function,
    licence: CString,
    types: BorrowedFd<'a>,
}

impl LinkedProgram<'_> {
    pub fn has_tail_call(&self) -> bool {
        const CALL: u8 = 0x85;
        const TAIL_CALL: i32 = 12;
        let mut instructions = self.function.instructions.iter();
        instructions.any(|one| one.code == CALL && one.src_reg() == 0 && one.imm == TAIL_CALL)
    }

    pub fn load(&self, kind: ProgramKind) -> Result<OwnedFd> {
        let (name, start) = (&self.function.name, Instant::now());
        let load = |log: &mut [u8]| bpf::load_program(&self.function, kind, &self.licence, self.types, log);
        // A log slows the verifier, so it is asked for only after a failure. A signal can cause one too.
        let program = load(&mut []).or_else(|_| {
            let mut log = vec![0; 64 << 20];
            load(&mut log).map_err(|error| anyhow!("the kernel refuses {name}: {error}{}", verdict(&log)))
        })?;
        log::debug!("the kernel took {:.1?} to load {name}", start.elapsed());
        Ok(program)
    }
}

fn returning_zero() -> Vec<bpf_insn> {
    const MOVE_CONSTANT: u8 = 0xb7;
    const EXIT: u8 = 0x95;
    let registers = bpf_insn::new_bitfield_1(0, 0);
    let instruction = |code| bpf_insn { code, _bitfield_align_1: [], _bitfield_1: registers, off: 0, imm: 0 };
    vec![instruction(MOVE_CONSTANT), instruction(EXIT)]
}

/// The verifier's log ends in its verdict, and then its statistics.
fn verdict(log: &[u8]) -> String {
    let log = String::from_utf8_lossy(until_nul(log));
    log::trace!("the verifier says:\n{log}");
    let line = log.lines().rfind(|line| !line.is_empty() && !line.starts_with("processed"));
    line.map(|line| format!(": {}", printable(line))).unwrap_or_default()
}
