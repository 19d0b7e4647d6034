//! Where a function is defined. The line of an address does not tell, since a function may have code from several files.

use std::rc::Rc;

use gimli::{AttributeValue, DebugInfoOffset, Dwarf, DwoId, Unit, UnitHeader, UnitOffset, UnitRef};
use rustc_hash::FxHashMap;

use super::Reader;
use crate::text::printable;

/// Keeps the units that entries refer to, as they do after dwz or link-time optimisation.
#[derive(Default)]
pub struct Definitions {
    own: OtherUnits,
    shared: OtherUnits,
    /// These are kept by whether the unit is shared, its place, its id if it is split, and the file's number in it.
    paths: FxHashMap<(bool, usize, Option<DwoId>, u64), Option<String>>,
}

#[derive(Default)]
struct OtherUnits {
    headers: Option<Vec<UnitHeader<Reader>>>,
    parsed: FxHashMap<usize, Option<Rc<Unit<Reader>>>>,
}

/// An entry leaves out what the one that it refers to says already.
#[derive(Default)]
struct Partial {
    file: Option<String>,
    line: Option<u32>,
}

impl Definitions {
    pub fn of(&mut self, unit: UnitRef<'_, Reader>, entry: UnitOffset) -> Option<(String, u32)> {
        const MAX_REFERENCES: u8 = 8;
        let mut found = Partial::default();
        self.follow((unit, false), entry, &mut found, MAX_REFERENCES);
        found.file.zip(found.line)
    }

    fn follow(
        &mut self,
        (unit, is_shared): (UnitRef<'_, Reader>, bool),
        entry: UnitOffset,
        found: &mut Partial,
        references: u8,
    ) -> Option<()> {
        let (entry, references) = (unit.entry(entry).ok()?, references.checked_sub(1)?);
        let number = |name| entry.attr(name)?.udata_value();
        found.line = found.line.or_else(|| number(gimli::DW_AT_decl_line)?.try_into().ok());
        if let (None, Some(index)) = (&found.file, number(gimli::DW_AT_decl_file)) {
            let key = (is_shared, unit.header.offset().0, unit.dwo_id, index);
            found.file = self.paths.entry(key).or_insert_with(|| path(unit, index)).clone();
        }
        if found.file.is_some() && found.line.is_some() {
            return Some(());
        }
        let origin = entry.attr_value(gimli::DW_AT_abstract_origin);
        let (dwarf, offset, is_shared) = match origin
            .or_else(|| entry.attr_value(gimli::DW_AT_specification))?
        {
            AttributeValue::UnitRef(next) => return self.follow((unit, is_shared), next, found, references),
            AttributeValue::DebugInfoRef(offset) if unit.dwo_id.is_none() => (unit.dwarf, offset, is_shared),
            AttributeValue::DebugInfoRefSup(offset) => (unit.dwarf.sup()?, offset, true),
            _ => return None,
        };
        let other = if is_shared { &mut self.shared } else { &mut self.own }.holding(dwarf, offset)?;
        self.follow(
            (other.unit_ref(dwarf), is_shared),
            offset.to_unit_offset(&other.header)?,
            found,
            references,
        )
    }
}

impl OtherUnits {
    fn holding(&mut self, dwarf: &Dwarf<Reader>, offset: DebugInfoOffset) -> Option<Rc<Unit<Reader>>> {
        let headers = self.headers.get_or_insert_with(|| {
            let mut units = dwarf.units();
            std::iter::from_fn(|| units.next().ok()?).collect()
        });
        let index = headers.partition_point(|header| header.offset().0 <= offset.0).checked_sub(1)?;
        self.parsed.entry(index).or_insert_with(|| dwarf.unit(headers[index]).ok().map(Rc::new)).clone()
    }
}

/// The path has no `.` or `..` in it, since each unit may reach one file in its own way.
fn path(unit: UnitRef<'_, Reader>, index: u64) -> Option<String> {
    let header = unit.line_program.as_ref()?.header();
    let file = header.file(index)?;
    let directory = file.directory(header).filter(|_| file.directory_index() != 0);
    let text = |value| unit.attr_string(value).ok();
    let mut parts = Vec::new();
    for piece in [unit.comp_dir, directory.and_then(text), text(file.path_name())].into_iter().flatten() {
        if piece.starts_with(b"/") {
            parts.clear();
        }
        for part in piece.slice().split(|&byte| byte == b'/') {
            match part {
                b"" | b"." => {}
                b".." => _ = parts.pop(),
                _ => parts.push(part),
            }
        }
    }
    Some(printable(parts.join(&b'/')))
}
