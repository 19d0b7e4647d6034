//! The headers of an ELF file, and bounded reads of its parts.
//!
//! Nothing is mapped, so a file that shrinks gives an error and not a signal.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use object::LittleEndian as Le;
use object::elf::{self, CompressionHeader64, FileHeader64, ProgramHeader64, SectionHeader64};
use object::pod::{self, Pod};
use object::read::elf::NoteIterator;

use crate::arch::Processor;
use crate::cursor::Cursor;
use crate::host::host;
use crate::text::until_nul;
use crate::units::{Bytes, FileOffset, LinkAddress};

/// The most that is read or unpacked in one piece, whatever a header claims.
pub const MAX_PART_BYTES: Bytes = Bytes::mib(512);

pub struct Elf {
    pub file: Arc<File>,
    pub processor: Processor,
    pub entry: LinkAddress,
    pub segments: Vec<Segment>,
    /// This is empty if the headers are absent or unreadable.
    pub sections: Vec<SectionHeader>,
    names: Vec<u8>,
}

pub struct Segment {
    pub kind: u32,
    pub is_code: bool,
    is_writable: bool,
    pub address: LinkAddress,
    pub offset: FileOffset,
    pub size: Bytes,
    alignment: u64,
}

pub struct SectionHeader {
    name: u32,
    pub kind: u32,
    flags: u64,
    pub address: LinkAddress,
    pub offset: FileOffset,
    pub size: Bytes,
    pub link: usize,
}

impl SectionHeader {
    pub fn addresses(&self) -> Range<LinkAddress> {
        self.address..LinkAddress(self.address.0.saturating_add(self.size.0))
    }

    pub fn is_packed(&self) -> bool {
        self.flags & u64::from(elf::SHF_COMPRESSED) != 0
    }

    pub fn is_code(&self) -> bool {
        self.flags & u64::from(elf::SHF_EXECINSTR) != 0
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BuildId(pub Vec<u8>);

impl BuildId {
    pub fn hex(&self) -> String {
        self.0.iter().map(|byte| format!("{byte:02x}")).collect()
    }
}

impl Elf {
    /// Returns `None` unless it is a 64-bit, little-endian ELF file, for a processor that we know.
    pub fn open(file: Arc<File>) -> Option<Self> {
        let [header]: [FileHeader64<Le>; 1] = read_table(&file, 0, 1)?.try_into().ok()?;
        let identity = &header.e_ident;
        if identity.magic != elf::ELFMAG
            || identity.class != elf::ELFCLASS64
            || identity.data != elf::ELFDATA2LSB
        {
            return None;
        }
        let segment = |raw: ProgramHeader64<Le>| Segment {
            kind: raw.p_type.get(Le),
            is_code: raw.p_flags.get(Le) & elf::PF_X != 0,
            is_writable: raw.p_flags.get(Le) & elf::PF_W != 0,
            address: LinkAddress(raw.p_vaddr.get(Le)),
            offset: FileOffset(raw.p_offset.get(Le)),
            size: Bytes(raw.p_filesz.get(Le)),
            alignment: raw.p_align.get(Le),
        };
        let section = |raw: SectionHeader64<Le>| SectionHeader {
            name: raw.sh_name.get(Le),
            kind: raw.sh_type.get(Le),
            flags: raw.sh_flags.get(Le),
            address: LinkAddress(raw.sh_addr.get(Le)),
            offset: FileOffset(raw.sh_offset.get(Le)),
            size: Bytes(raw.sh_size.get(Le)),
            link: raw.sh_link.get(Le) as usize,
        };
        let segments = read_table(&file, header.e_phoff.get(Le), header.e_phnum.get(Le)).unwrap_or_default();
        let sections = read_table(&file, header.e_shoff.get(Le), header.e_shnum.get(Le)).unwrap_or_default();
        let mut elf = Self {
            file,
            processor: Processor::of_elf(header.e_machine.get(Le))?,
            entry: LinkAddress(header.e_entry.get(Le)),
            segments: segments.into_iter().map(segment).collect(),
            sections: sections.into_iter().map(section).collect(),
            names: Vec::new(),
        };
        let names = elf
            .sections
            .get(usize::from(header.e_shstrndx.get(Le)))
            .filter(|names| names.size < Bytes::mib(4));
        elf.names = names.and_then(|names| read_at(&elf.file, names.offset, names.size)).unwrap_or_default();
        Some(elf)
    }

    /// A section that has contents in this file; in a debug file most have none.
    pub fn section(&self, name: &str) -> Option<&SectionHeader> {
        self.sections.iter().find(|section| section.kind != elf::SHT_NOBITS && self.has_name(section, name))
    }

    pub fn has_name(&self, section: &SectionHeader, name: &str) -> bool {
        let rest =
            self.names.get(section.name as usize..).and_then(|rest| rest.strip_prefix(name.as_bytes()));
        rest.is_some_and(|rest| rest.first() == Some(&0))
    }

    pub fn has_dwarf(&self) -> bool {
        self.section(".debug_info").is_some()
    }

    /// Unpacked, if it is compressed.
    pub fn contents(&self, section: &SectionHeader) -> Option<Vec<u8>> {
        let bytes = read_at(&self.file, section.offset, section.size)?;
        if !section.is_packed() {
            return Some(bytes);
        }
        let (header, packed) = pod::from_bytes::<CompressionHeader64<Le>>(&bytes).ok()?;
        let unpacker: Box<dyn Read> = match header.ch_type.get(Le) {
            elf::ELFCOMPRESS_ZLIB => Box::new(flate2::bufread::ZlibDecoder::new(packed)),
            elf::ELFCOMPRESS_ZSTD => Box::new(zstd::Decoder::with_buffer(packed).ok()?),
            _ => return None,
        };
        let size = Some(header.ch_size.get(Le))
            .filter(|&size| Bytes(size) <= MAX_PART_BYTES.min(credible_size(&self.file)))?;
        let mut unpacked = Vec::new();
        unpacker.take(size).read_to_end(&mut unpacked).ok().map(|_| unpacked)
    }

    pub fn is_packed(&self) -> bool {
        self.sections.iter().any(SectionHeader::is_packed)
    }

    /// Writes the file, and then the contents of its packed sections, to which it turns their headers.
    pub fn write_unpacked(&self, copy: &File, most: Bytes) -> Option<()> {
        let mut end = host().file_status(&self.file).ok()?.size.0;
        copy.write_all_at(&read_at(&self.file, FileOffset(0), Bytes(end))?, 0).ok()?;
        let header: FileHeader64<Le> = read_table(copy, 0, 1)?.pop()?;
        let mut table: Vec<SectionHeader64<Le>> =
            read_table(copy, header.e_shoff.get(Le), header.e_shnum.get(Le))?;
        for (raw, section) in table.iter_mut().zip(&self.sections).filter(|(_, section)| section.is_packed())
        {
            let (contents, start) = (self.contents(section)?, end.next_multiple_of(16));
            end = Some(start + contents.len() as u64).filter(|&end| Bytes(end) <= most)?;
            copy.write_all_at(&contents, start).ok()?;
            raw.sh_offset.set(Le, start);
            raw.sh_size.set(Le, contents.len() as u64);
            raw.sh_flags.set(Le, section.flags & !u64::from(elf::SHF_COMPRESSED));
        }
        copy.write_all_at(pod::bytes_of_slice(&table), header.e_shoff.get(Le)).ok()
    }

    pub fn contents_of(&self, name: &str) -> Option<Vec<u8>> {
        self.contents(self.section(name)?)
    }

    pub fn segment(&self, kind: u32) -> Option<&Segment> {
        self.segments.iter().find(|segment| segment.kind == kind)
    }

    pub fn segment_contents(&self, segment: &Segment) -> Option<Vec<u8>> {
        read_at(&self.file, segment.offset, segment.size)
    }

    fn loaded(&self) -> impl Iterator<Item = &Segment> {
        self.segments.iter().filter(|segment| segment.kind == elf::PT_LOAD)
    }

    pub fn link_address(&self, offset: FileOffset) -> Option<LinkAddress> {
        let within = |segment: &Segment| {
            offset.0.checked_sub(segment.offset.0).filter(|&within| within < segment.size.0)
        };
        self.loaded().find_map(|segment| segment.address.0.checked_add(within(segment)?)).map(LinkAddress)
    }

    /// Where `address` is in the file, and how much of its segment follows it.
    pub fn locate(&self, address: LinkAddress) -> Option<(FileOffset, Bytes)> {
        self.loaded().find_map(|segment| {
            let within =
                address.0.checked_sub(segment.address.0).filter(|&within| within < segment.size.0)?;
            Some((FileOffset(segment.offset.0.checked_add(within)?), Bytes(segment.size.0 - within)))
        })
    }

    /// Reads from `address`, up to `most` bytes or the end of its segment.
    pub fn loaded_contents(&self, address: LinkAddress, most: Bytes) -> Option<Vec<u8>> {
        let (offset, rest) = self.locate(address)?;
        read_at(&self.file, offset, rest.min(most))
    }

    /// The same, from a segment that is never written to.
    pub fn constant(&self, address: LinkAddress, most: Bytes) -> Option<Vec<u8>> {
        let holds = |segment: &&Segment| address.0.wrapping_sub(segment.address.0) < segment.size.0;
        self.loaded().find(holds).filter(|segment| !segment.is_writable)?;
        self.loaded_contents(address, most)
    }

    /// Reads a pointer into the file itself, which some linkers leave only in a relocation. Null is `None`.
    pub fn pointer_at(&self, address: LinkAddress) -> Option<LinkAddress> {
        let stored = u64::from_le_bytes(self.loaded_contents(address, Bytes(8))?.try_into().ok()?);
        let relocated = || {
            let table = self.contents_of(".rela.dyn").or_else(|| self.contents_of(".rela"))?;
            let is_it =
                |entry: &&elf::Rela64<Le>| entry.r_offset.get(Le) == address.0 && entry.r_sym(Le, false) == 0;
            entries(&table).iter().find(is_it).map(|entry| entry.r_addend.get(Le) as u64)
        };
        Some(stored).filter(|&stored| stored != 0).or_else(relocated).map(LinkAddress)
    }

    /// Finds the words that point to `target`: in these sections, or wherever a relocation says so.
    pub fn pointers_to(&self, target: LinkAddress, sections: &[&str]) -> Vec<LinkAddress> {
        let mut found = Vec::new();
        for section in sections.iter().filter_map(|name| self.section(name)) {
            let data = self.contents(section).unwrap_or_default();
            let offsets = memchr::memmem::find_iter(&data, &target.0.to_le_bytes()).collect::<Vec<_>>();
            found.extend(
                offsets.into_iter().map(|offset| LinkAddress(section.address.0.wrapping_add(offset as u64))),
            );
        }
        let table = self.contents_of(".rela.dyn").or_else(|| self.contents_of(".rela")).unwrap_or_default();
        let relocations = entries::<elf::Rela64<Le>>(&table)
            .iter()
            .filter(|entry| entry.r_addend.get(Le) as u64 == target.0);
        found.extend(relocations.map(|entry| LinkAddress(entry.r_offset.get(Le))));
        found
    }

    pub fn build_id(&self) -> Option<BuildId> {
        const MAX_NOTES_BYTES: Bytes = Bytes::kib(64);
        let in_section = self.section(".note.gnu.build-id").map(|notes| (notes.offset, notes.size, 4));
        let in_segments = self.segments.iter().filter(|segment| segment.kind == elf::PT_NOTE).take(16);
        let mut places = in_section
            .into_iter()
            .chain(in_segments.map(|notes| (notes.offset, notes.size, notes.alignment)));
        places.find_map(|(offset, size, alignment)| {
            let bytes = read_at(&self.file, offset, size.min(MAX_NOTES_BYTES))?;
            let mut notes =
                NoteIterator::<FileHeader64<Le>>::new(Le, alignment, &bytes).ok()?.map_while(Result::ok);
            let note = notes
                .find(|note| note.name() == elf::ELF_NOTE_GNU && note.n_type(Le) == elf::NT_GNU_BUILD_ID)?;
            (2..=64).contains(&note.desc().len()).then(|| BuildId(note.desc().to_vec()))
        })
    }

    /// The name of its debug file, and that file's checksum.
    pub fn debug_link(&self) -> Option<(Vec<u8>, u32)> {
        let link = self.contents_of(".gnu_debuglink")?;
        let name = until_nul(&link);
        Some((name.to_vec(), Cursor::at(&link, (name.len() as u64 + 1).next_multiple_of(4))?.u32()?))
    }
}

/// The most that honest contents can come to, once unpacked or parsed. It goes by the space on disk,
/// since holes cost a file's owner nothing.
pub fn credible_size(file: &File) -> Bytes {
    const GROWTH: u64 = 16;
    let on_disk = host().file_status(file).map_or(0, |found| found.on_disk.0);
    Bytes(on_disk.saturating_mul(GROWTH).saturating_add(Bytes::mib(16).0))
}

pub(super) fn read_at(file: &File, offset: FileOffset, size: Bytes) -> Option<Vec<u8>> {
    if size > MAX_PART_BYTES.min(credible_size(file))
        || offset.0.checked_add(size.0)? > host().file_status(file).ok()?.size.0
    {
        return None;
    }
    let mut bytes = vec![0; size.0 as usize];
    host().read_exact_at(file, &mut bytes, offset.0).ok().map(|()| bytes)
}

fn read_table<T: Pod>(file: &File, offset: u64, count: u16) -> Option<Vec<T>> {
    let bytes = read_at(file, FileOffset(offset), Bytes(u64::from(count) * size_of::<T>() as u64))?;
    Some(entries(&bytes).to_vec())
}

/// As many whole entries of a table as there are.
pub fn entries<T: Pod>(bytes: &[u8]) -> &[T] {
    pod::slice_from_bytes(bytes, bytes.len() / size_of::<T>()).map_or(&[], |(entries, _)| entries)
}
