//! The probes that a program declares in its notes.

use object::LittleEndian as Le;
use object::elf::FileHeader64;
use object::read::elf::NoteIterator;

use super::layout::FieldLayout;
use super::operand::{usdt_operand, usdt_operands};
use crate::cursor::Cursor;
use crate::elf::Elf;
use crate::text::printable;
use crate::units::LinkAddress;

pub struct Marker {
    pub provider: String,
    pub name: String,
    pub address: LinkAddress,
    pub semaphore: Option<LinkAddress>,
    arguments: String,
}

pub fn markers(elf: &Elf) -> Vec<Marker> {
    const PROBE_NOTE: u32 = 3;
    let bytes = elf.contents_of(".note.stapsdt").unwrap_or_default();
    let parse = |description: &[u8]| {
        let mut rest = Cursor(description);
        let (address, base, semaphore) = (rest.u64()?, rest.u64()?, rest.u64()?);
        // A tool that moves the file's code, as prelink does, leaves the notes as they were.
        let shift = elf.section(".stapsdt.base").map_or(0, |section| section.address.0.wrapping_sub(base));
        let moved = |address: u64| LinkAddress(address.wrapping_add(shift));
        let mut text = || rest.c_string().map(printable);
        let (provider, name, arguments) = (text()?, text()?, text()?);
        Some(Marker {
            provider,
            name,
            address: moved(address),
            semaphore: (semaphore != 0).then(|| moved(semaphore)),
            arguments,
        })
    };
    let notes = NoteIterator::<FileHeader64<Le>>::new(Le, 4, &bytes)
        .into_iter()
        .flat_map(|notes| notes.map_while(Result::ok));
    notes
        .filter(|note| note.name() == b"stapsdt" && note.n_type(Le) == PROBE_NOTE)
        .filter_map(|note| parse(note.desc()))
        .collect()
}

impl Marker {
    /// An argument that is somewhere we cannot read, such as a vector register, is left out.
    pub(super) fn layout(&self, address_of: impl Fn(&str) -> Option<LinkAddress>) -> FieldLayout {
        let distance_to = |symbol: &str| Some(address_of(symbol)?.0.wrapping_sub(self.address.0) as i64);
        let mut layout = FieldLayout::default();
        for (index, operand) in usdt_operands(&self.arguments).enumerate().take(12) {
            usdt_operand(operand, distance_to)
                .into_iter()
                .for_each(|fetch| layout.add(&format!("arg{index}"), "", fetch, true));
        }
        layout
    }
}
