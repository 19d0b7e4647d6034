//! Where a stack of Python's greenlet module begins.
//!
//! A greenlet starts on top of the stack of the one that first switched to it. What lies under it is overwritten as others
//! run, so a walk that went on there would fail, or find callers that are not its own.

use object::LittleEndian as Le;
use object::elf::{Rela64, SHT_DYNSYM, Sym64};

use super::headers::entries;
use super::{Elf, SymbolTable};
use crate::arch::{self, Branch};
use crate::units::{Bytes, LinkAddress};

/// The module imports `PyObject_Call` only to run a greenlet's function, which tells its first frame in a stripped file too.
pub struct GreenletModule {
    /// The dynamic linker puts that function's address here.
    slot: LinkAddress,
}

impl GreenletModule {
    pub fn read(elf: &Elf) -> Option<Self> {
        ["PyInit__greenlet", "PyInit_greenlet"]
            .into_iter()
            .find_map(|name| SymbolTable::exported(elf, name))?;
        let table = SymbolTable::of_kind(elf, SHT_DYNSYM)?;
        let is_it = |symbol: &Sym64<Le>| {
            SymbolTable::name_at(&table.strings, symbol.st_name.get(Le)) == b"PyObject_Call"
        };
        let index = entries(&table.symbols).iter().position(is_it)?;
        [".rela.plt", ".rela.dyn"].into_iter().find_map(|name| {
            let section = elf.contents_of(name)?;
            let found = entries::<Rela64<Le>>(&section)
                .iter()
                .find(|entry| entry.r_sym(Le, false) as usize == index)?;
            Some(Self { slot: LinkAddress(found.r_offset.get(Le)) })
        })
    }

    pub fn starts_greenlets(&self, elf: &Elf, function: &std::ops::Range<LinkAddress>) -> bool {
        const STUB: Bytes = Bytes(16);
        let is_its_stub = |target| {
            let code = elf.loaded_contents(target, STUB).unwrap_or_default();
            elf.processor.stubs(&code, target).first().is_some_and(|&(slot, _)| slot == self.slot)
        };
        let calls = arch::branches(elf, function).into_iter().filter(|&(kind, _)| kind == Branch::Call);
        calls.map(|(_, target)| target).any(is_its_stub)
            || arch::data_references(elf, function).contains(&self.slot)
    }
}
