//! A compiled BPF object: making its maps, and loading its programs one at a time.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use anyhow::{Context, Result, anyhow};
use aya::maps::{Map, MapData};
use aya_obj::btf::{Btf, BtfFeatures};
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
        let mut object = Self { code, types, shapes, maps: FxHashMap::default() };
        for (name, shape) in object.shapes.clone().into_iter().filter(|(_, shape)| shape.data().is_empty()) {
            let size = sizes.iter().find(|(sized, _)| *sized == name).map(|&(_, size)| size);
            object.make_map(&name, size.unwrap_or(shape.max_entries()))?;
        }
        object.set(settings).map(|()| object)
    }

    /// The programs that are loaded already keep the map that they have.
    pub fn make_map(&mut self, name: &str, entries: u32) -> Result<()> {
        const NO_PREALLOCATION: u32 = 1;
        let mut shape = self.shapes.get(name).with_context(|| format!("no BPF map {name}"))?.clone();
        shape.set_max_entries(entries);
        if shape.map_type() == BPF_MAP_TYPE_HASH as u32 && Kernel::running().allocates_safely_in_tracing() {
            let (key, value) = (shape.key_size(), shape.value_size());
            shape = aya_obj::Map::new_from_params(shape.map_type(), key, value, entries, NO_PREALLOCATION);
        }
        self.add(name, MapData::create(shape, name, Some(self.types.as_fd()))?)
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

    pub fn load(&self, name: &str, kind: ProgramKind) -> Result<OwnedFd> {
        let mut code = self.code.clone();
        code.programs.retain(|other, _| other == name);
        let sections = code.functions.keys().map(|(section, _)| *section).collect();
        let maps = self
            .maps
            .iter()
            .filter_map(|(name, (_, map))| Some((&**name, map.as_raw_fd(), self.shapes.get(name)?)));
        code.relocate_maps(maps, &sections)?;
        code.relocate_calls(&sections)?;
        let found = code
            .programs
            .get(name)
            .and_then(|program| Some((program, code.functions.get(&program.function_key())?)));
        let (program, function) = found.with_context(|| format!("no BPF program {name}"))?;
        let load =
            |log: &mut [u8]| bpf::load_program(function, kind, &program.license, self.types.as_fd(), log);
        // A log slows the verifier, so it is asked for only after a failure. A signal can cause one too.
        load(&mut []).or_else(|_| {
            let mut log = vec![0; 64 << 20];
            load(&mut log).map_err(|error| anyhow!("the kernel refuses {name}: {error}{}", verdict(&log)))
        })
    }
}

/// The verifier's log ends in its verdict, and then its statistics.
fn verdict(log: &[u8]) -> String {
    let log = String::from_utf8_lossy(until_nul(log));
    log::trace!("the verifier says:\n{log}");
    let line = log.lines().rfind(|line| !line.is_empty() && !line.starts_with("processed"));
    line.map(|line| format!(": {}", printable(line))).unwrap_or_default()
}
