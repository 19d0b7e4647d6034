//! One file's `.eh_frame` or `.debug_frame`, searchable by address.

use std::ops::Range;
use std::sync::Arc;

use gimli::{
    BaseAddresses, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, FrameDescriptionEntry, LittleEndian,
    UnwindContext, UnwindSection, Vendor,
};

use super::Failure;
use super::ordinary::OrdinaryFrames;
use super::rule::Rule;
use super::section::{CfiReader, Section};
use crate::arch::Processor;
use crate::units::LinkAddress;

pub struct FrameTable {
    section: Section,
    bases: BaseAddresses,
    search: Search,
    processor: Processor,
    pub(super) ordinary: Option<Arc<OrdinaryFrames>>,
}

/// Each function's start, and where its entry is in the section; in order of address.
type Index = Vec<(LinkAddress, usize)>;

enum Search {
    EhFrameByHeader(Section),
    EhFrame(Index),
    DebugFrame(Index),
}

impl FrameTable {
    pub fn eh_frame(section: Section, header: Option<Section>, processor: Processor) -> Self {
        let bases = BaseAddresses::default().set_eh_frame(section.address.0);
        let with_header = header.map(|header| (bases.clone().set_eh_frame_hdr(header.address.0), header));
        let is_searchable = |(bases, header): &(_, Section)| {
            EhFrameHdr::new(header, LittleEndian).parse(bases, 8).is_ok_and(|parsed| {
                parsed.table().is_some() && parsed.eh_frame_ptr().direct() == Ok(section.address.0)
            })
        };
        match with_header.filter(is_searchable) {
            Some((bases, header)) => {
                let ordinary = OrdinaryFrames::new(&section, &header, processor).map(Arc::new);
                Self { section, bases, search: Search::EhFrameByHeader(header), processor, ordinary }
            }
            None => {
                let search = Search::EhFrame(index(&EhFrame::new(&section, LittleEndian), &bases));
                Self { section, bases, search, processor, ordinary: None }
            }
        }
    }

    pub fn debug_frame(bytes: Vec<u8>, processor: Processor) -> Self {
        let (section, bases) =
            (Section { bytes: bytes.into(), ..Section::default() }, BaseAddresses::default());
        let search = Search::DebugFrame(index(&DebugFrame::new(&section, LittleEndian), &bases));
        Self { section, bases, search, processor, ordinary: None }
    }

    /// Where `.eh_frame` starts, for a file that has only this header to say so.
    pub fn eh_frame_address(header: &Section) -> Option<LinkAddress> {
        let bases = BaseAddresses::default().set_eh_frame_hdr(header.address.0);
        EhFrameHdr::new(header, LittleEndian)
            .parse(&bases, 8)
            .ok()?
            .eh_frame_ptr()
            .direct()
            .ok()
            .map(LinkAddress)
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.section
    }

    /// The function that holds `address`.
    pub fn function(&self, address: LinkAddress) -> Option<Range<LinkAddress>> {
        self.entry(address)
            .map(|entry| LinkAddress(entry.initial_address())..LinkAddress(entry.end_address()))
    }

    /// Returns `None` if the table does not cover the address.
    pub(super) fn rule(
        &self,
        address: LinkAddress,
        scratch: &mut UnwindContext<usize>,
    ) -> Option<Result<Rule, Failure>> {
        let entry = self.entry(address)?;
        let (mut eh_frame, mut debug_frame) =
            (EhFrame::new(&self.section, LittleEndian), DebugFrame::new(&self.section, LittleEndian));
        if self.processor == Processor::Aarch64 {
            eh_frame.set_vendor(Vendor::AArch64);
            debug_frame.set_vendor(Vendor::AArch64);
        }
        let row = match self.search {
            Search::DebugFrame(_) => {
                entry.unwind_info_for_address(&debug_frame, &self.bases, scratch, address.0)
            }
            _ => entry.unwind_info_for_address(&eh_frame, &self.bases, scratch, address.0),
        };
        Some(row.map(|row| Rule::new(row, entry.cie(), self.processor)).map_err(|_| Failure::BadUnwindRule))
    }

    fn entry(&self, address: LinkAddress) -> Option<FrameDescriptionEntry<CfiReader<'_>>> {
        let eh_frame = EhFrame::new(&self.section, LittleEndian);
        let entry = match &self.search {
            Search::EhFrameByHeader(header) => {
                let header = EhFrameHdr::new(header, LittleEndian).parse(&self.bases, 8).ok()?;
                let entry = header.table()?.lookup(address.0, &self.bases).ok()?.direct().ok()?;
                self.entry_at(&eh_frame, usize::try_from(entry.checked_sub(self.section.address.0)?).ok()?)
            }
            Search::EhFrame(index) => self.entry_at(&eh_frame, search(index, address)?),
            Search::DebugFrame(index) => {
                self.entry_at(&DebugFrame::new(&self.section, LittleEndian), search(index, address)?)
            }
        };
        entry.filter(|entry| entry.contains(address.0))
    }

    fn entry_at<'a, S: UnwindSection<CfiReader<'a>>>(
        &self,
        section: &S,
        offset: usize,
    ) -> Option<FrameDescriptionEntry<CfiReader<'a>>> {
        section.fde_from_offset(&self.bases, offset.into(), S::cie_from_offset).ok()
    }
}

fn search(index: &Index, address: LinkAddress) -> Option<usize> {
    index[..index.partition_point(|&(start, _)| start <= address)].last().map(|&(_, offset)| offset)
}

/// A bad entry costs only itself, and those after it if its length is wrong.
fn index<'a, S: UnwindSection<CfiReader<'a>>>(section: &S, bases: &BaseAddresses) -> Index {
    let (mut index, mut entries) = (Index::new(), section.entries(bases));
    while let Ok(Some(entry)) = entries.next() {
        // The linker leaves address zero in the entries of functions that it dropped.
        if let CieOrFde::Fde(partial) = entry
            && let Ok(entry) = partial.parse(S::cie_from_offset)
            && entry.initial_address() != 0
            && entry.len() != 0
        {
            index.push((LinkAddress(entry.initial_address()), entry.offset()));
        }
    }
    index.sort_unstable();
    index
}
