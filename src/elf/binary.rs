//! One version of one mapped file, and what has been read of it.

use std::any::Any;
use std::fs::File;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use object::elf::PT_GNU_EH_FRAME;

use super::Elf;
use super::debug_file::DebugSearch;
use super::go::GoTable;
use super::greenlet::GreenletModule;
use super::headers::MAX_PART_BYTES;
use crate::arch::{MachineCode, Processor};
use crate::host::{Root, host};
use crate::text::printable;
use crate::units::{BinaryId, Bytes, FileKey, FileOffset, LinkAddress};
use crate::unwind::{CodeFile, FrameTable, RuntimeRule, Section};

/// The parts are read when they are first needed, by whichever worker needs them.
pub struct Binary {
    pub id: BinaryId,
    /// This is the path as the process sees it.
    pub path: PathBuf,
    pub root: Arc<Root>,
    /// Held open, so that it outlives the process and its own name. Absent if there was no way in.
    pub file: Option<Arc<File>>,
    /// `file` is then not the one that the process runs, so a probe in it would never fire.
    pub copied: Option<Copied>,
    /// A file that is opened twice has two ids, and one identity.
    pub identity: Option<FileKey>,
    version: Option<Version>,
    debug_dirs: Arc<[PathBuf]>,
    elf: OnceLock<Option<Elf>>,
    eh_frame: OnceLock<Option<FrameTable>>,
    debug_frame: OnceLock<Option<FrameTable>>,
    go: OnceLock<Option<GoTable>>,
    greenlet: OnceLock<Option<GreenletModule>>,
    interpreters: OnceLock<Box<dyn Any + Send + Sync>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Copied {
    AsOwner,
    /// Memory has only the exported names.
    FromMemory,
}

/// Changes when a file is overwritten in place.
#[derive(PartialEq, Eq)]
pub struct Version(Bytes, SystemTime);

impl Version {
    pub fn of(file: &File) -> Option<Self> {
        host().file_status(file).ok().map(|found| Self(found.size, found.written))
    }
}

impl Binary {
    pub fn new(
        id: BinaryId,
        path: PathBuf,
        root: Arc<Root>,
        file: Option<File>,
        debug_dirs: Arc<[PathBuf]>,
    ) -> Self {
        Self {
            id,
            path,
            root,
            identity: file.as_ref().and_then(|file| host().file_status(file).ok()).map(|found| found.key),
            version: file.as_ref().and_then(Version::of),
            file: file.map(Arc::new),
            copied: None,
            debug_dirs,
            elf: OnceLock::new(),
            eh_frame: OnceLock::new(),
            debug_frame: OnceLock::new(),
            go: OnceLock::new(),
            greenlet: OnceLock::new(),
            interpreters: OnceLock::new(),
        }
    }

    pub fn has_debug_dirs(&self) -> bool {
        !self.debug_dirs.is_empty()
    }

    pub fn was_overwritten(&self) -> bool {
        self.file.as_deref().and_then(Version::of) != self.version
    }

    /// Without its directory, or the brackets of a name such as `[vdso]`.
    pub fn name(&self) -> String {
        let name = printable(self.path.file_name().unwrap_or_default().as_encoded_bytes());
        name.strip_prefix('[').and_then(|inner| inner.strip_suffix(']')).unwrap_or(&name).to_owned()
    }

    pub fn elf(&self) -> Option<&Elf> {
        self.elf.get_or_init(|| Elf::open(self.file.clone()?)).as_ref()
    }

    /// Keeps what `runtime/` has found in the file, in a type of that folder's own.
    pub fn interpreters<T: Any + Send + Sync>(&self, detect: impl FnOnce() -> T) -> Option<&T> {
        self.interpreters.get_or_init(|| Box::new(detect())).downcast_ref()
    }

    pub fn go(&self) -> Option<&GoTable> {
        self.go.get_or_init(|| GoTable::read(self.elf()?)).as_ref()
    }

    /// Names the language whose own table gives the file's symbols and unwind rules, if there is one.
    pub fn language_of_table(&self) -> Option<&'static str> {
        self.go().map(|_| "Go")
    }

    fn read_debug_frame(&self) -> Option<FrameTable> {
        let elf = self.elf()?;
        let bytes = elf.contents_of(".debug_frame").or_else(|| {
            let search = DebugSearch { root: &self.root, extra_dirs: &self.debug_dirs };
            search.debug_file(elf, &self.path, &mut Vec::new())?.elf.contents_of(".debug_frame")
        });
        Some(FrameTable::debug_frame(bytes?, elf.processor))
    }
}

pub fn read_eh_frame(elf: &Elf) -> Option<FrameTable> {
    let header = elf.segment(PT_GNU_EH_FRAME).and_then(|segment| {
        Some(Section { address: segment.address, bytes: elf.segment_contents(segment)?.into() })
    });
    let (address, bytes) = match elf.section(".eh_frame") {
        Some(section) => (section.address, elf.contents(section)?),
        None => {
            let address = FrameTable::eh_frame_address(header.as_ref()?)?;
            (address, elf.loaded_contents(address, MAX_PART_BYTES)?)
        }
    };
    Some(FrameTable::eh_frame(Section { address, bytes: bytes.into() }, header, elf.processor))
}

impl CodeFile for Binary {
    fn id(&self) -> BinaryId {
        self.id
    }

    fn link_address(&self, offset: FileOffset) -> Option<LinkAddress> {
        self.elf()?.link_address(offset)
    }

    fn entry_point(&self) -> Option<LinkAddress> {
        // Old linkers give a library the start of its code as an entry point that nothing uses.
        let elf = self.elf()?;
        let is_program = elf.segment(object::elf::PT_INTERP).is_some() || !self.name().starts_with("lib");
        is_program.then_some(elf.entry)
    }

    fn eh_frame(&self) -> Option<&FrameTable> {
        self.eh_frame.get_or_init(|| read_eh_frame(self.elf()?)).as_ref()
    }

    fn debug_frame(&self) -> Option<&FrameTable> {
        self.debug_frame.get_or_init(|| self.read_debug_frame()).as_ref()
    }

    fn runtime_rule(&self, address: LinkAddress) -> Option<RuntimeRule> {
        if let Some(module) = self.greenlet.get_or_init(|| GreenletModule::read(self.elf()?)) {
            let function = self.eh_frame()?.function(address)?;
            return module.starts_greenlets(self.elf()?, &function).then_some(RuntimeRule::Root);
        }
        self.go()?.rule(address)
    }
}

impl MachineCode for Binary {
    fn processor(&self) -> Processor {
        self.elf().map(|elf| elf.processor).unwrap_or_default()
    }

    fn read_code<'b>(&self, address: LinkAddress, buffer: &'b mut [u8]) -> &'b [u8] {
        self.elf().map_or(&[], |elf| elf.read_code(address, buffer))
    }
}

impl MachineCode for Elf {
    fn processor(&self) -> Processor {
        self.processor
    }

    fn read_code<'b>(&self, address: LinkAddress, buffer: &'b mut [u8]) -> &'b [u8] {
        let length = self.locate(address).and_then(|(offset, rest)| {
            let wanted = buffer.len().min(rest.0 as usize);
            host().read_at(&self.file, &mut buffer[..wanted], offset.0).ok()
        });
        &buffer[..length.unwrap_or(0)]
    }
}
