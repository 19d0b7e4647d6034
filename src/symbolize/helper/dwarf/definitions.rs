//! Where a function is defined, and in which scope. The line of an address does not tell, since a function may have code from several files.

use std::rc::Rc;

use gimli::{
    AttributeValue, DebugInfoOffset, DebuggingInformationEntry, Dwarf, DwoId, Unit, UnitHeader, UnitOffset,
    UnitRef,
};
use rustc_hash::FxHashMap;

use super::StaticDwarfReader;
use crate::demangle::function_name;
use crate::text::printable;

/// Keeps the units that entries refer to, as they do after dwz or link-time optimisation.
#[derive(Default)]
pub struct Definitions {
    own: OtherUnits,
    shared: OtherUnits,
    /// These are kept by whether the unit is shared, its place, its id if it is split, and the file's number in it.
    paths: FxHashMap<(bool, usize, Option<DwoId>, u64), Option<String>>,
    /// These are kept by whether the unit is shared, its place, and its id if it is split.
    scopes: FxHashMap<(bool, usize, Option<DwoId>), Scopes>,
}

/// Gives the entry that each is declared in.
type Scopes = FxHashMap<UnitOffset, UnitOffset>;

/// Bounds the references and scopes that are followed from one entry.
const MAX_REFERENCES: u8 = 32;

#[derive(Default)]
struct OtherUnits {
    headers: Option<Vec<UnitHeader<StaticDwarfReader>>>,
    parsed: FxHashMap<usize, Option<Rc<Unit<StaticDwarfReader>>>>,
}

/// An entry leaves out what the one that it refers to says already.
#[derive(Default)]
struct Partial {
    file: Option<String>,
    line: Option<u32>,
    wants_name: bool,
    name: Option<String>,
}

impl Definitions {
    pub fn of(&mut self, unit: UnitRef<'_, StaticDwarfReader>, entry: UnitOffset) -> Option<(String, u32)> {
        let mut found = Partial::default();
        self.follow((unit, false), entry, &mut found, MAX_REFERENCES);
        found.file.zip(found.line)
    }

    /// Returns the name with its scopes, for a function without a linkage name, and the definition.
    pub fn in_scope(
        &mut self,
        unit: UnitRef<'_, StaticDwarfReader>,
        entry: UnitOffset,
    ) -> (Option<String>, Option<(String, u32)>) {
        let mut found = Partial { wants_name: true, ..Partial::default() };
        self.follow((unit, false), entry, &mut found, MAX_REFERENCES);
        (found.name, found.file.zip(found.line))
    }

    /// Names an entry that refers to no other.
    fn qualify(
        &mut self,
        (unit, is_shared): (UnitRef<'_, StaticDwarfReader>, bool),
        entry: &DebuggingInformationEntry<StaticDwarfReader>,
        found: &mut Partial,
        references: u8,
    ) -> Option<()> {
        let own = match entry.attr_value(gimli::DW_AT_name) {
            Some(name) => printable(unit.attr_string(name).ok()?.slice()),
            None if entry.tag() == gimli::DW_TAG_namespace => "(anonymous namespace)".into(),
            None if entry.tag() == gimli::DW_TAG_subprogram => return None,
            None => "{unnamed type}".into(),
        };
        let key = (is_shared, unit.header.offset().0, unit.dwo_id);
        let scope = self.scopes.entry(key).or_insert_with(|| scopes(unit)).get(&entry.offset()).copied();
        let is_in =
            |tag| scope.and_then(|scope| unit.entry(scope).ok()).is_some_and(|scope| scope.tag() == tag);
        // The symbol of an `extern "C"` function has no scope.
        let is_c = entry.attr(gimli::DW_AT_external).is_some()
            && !own.contains('<')
            && is_in(gimli::DW_TAG_namespace);
        let mut outer = Partial { wants_name: true, ..Partial::default() };
        if let Some(scope) = scope.filter(|_| !is_c) {
            self.follow((unit, is_shared), scope, &mut outer, references);
        }
        found.name = Some(outer.name.map(|scope| format!("{scope}::{own}")).unwrap_or(own));
        // g++ gives the place of a lambda only to its type.
        if found.line.is_none() {
            (found.file, found.line) = (outer.file, outer.line);
        }
        Some(())
    }

    fn follow(
        &mut self,
        (unit, is_shared): (UnitRef<'_, StaticDwarfReader>, bool),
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
        if found.wants_name
            && let Some(symbol) = entry.attr_value(gimli::DW_AT_linkage_name)
        {
            (found.name, found.wants_name) = (Some(function_name(&unit.attr_string(symbol).ok()?)), false);
        }
        if found.file.is_some() && found.line.is_some() && !found.wants_name {
            return Some(());
        }
        let origin = entry.attr_value(gimli::DW_AT_abstract_origin);
        let Some(origin) = origin.or_else(|| entry.attr_value(gimli::DW_AT_specification)) else {
            found.wants_name.then_some(())?;
            return self.qualify((unit, is_shared), &entry, found, references);
        };
        let (dwarf, offset, is_shared) = match origin {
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
    fn holding(
        &mut self,
        dwarf: &Dwarf<StaticDwarfReader>,
        offset: DebugInfoOffset,
    ) -> Option<Rc<Unit<StaticDwarfReader>>> {
        let headers = self.headers.get_or_insert_with(|| {
            let mut units = dwarf.units();
            std::iter::from_fn(|| units.next().ok()?).collect()
        });
        let index = headers.partition_point(|header| header.offset().0 <= offset.0).checked_sub(1)?;
        self.parsed.entry(index).or_insert_with(|| dwarf.unit(headers[index]).ok().map(Rc::new)).clone()
    }
}

/// Keeps only what leads to the functions without a linkage name, since a unit declares thousands of others.
fn scopes(unit: UnitRef<'_, StaticDwarfReader>) -> Scopes {
    use gimli::{
        DW_TAG_class_type, DW_TAG_namespace, DW_TAG_structure_type, DW_TAG_subprogram, DW_TAG_union_type,
    };
    let (mut scopes, mut open, mut entries) = (Scopes::default(), Vec::new(), unit.entries());
    while let Ok(Some(entry)) = entries.next_dfs() {
        while open.pop_if(|(depth, _)| *depth >= entry.depth()).is_some() {}
        if [DW_TAG_namespace, DW_TAG_class_type, DW_TAG_structure_type, DW_TAG_union_type, DW_TAG_subprogram]
            .contains(&entry.tag())
        {
            open.push((entry.depth(), entry.offset()));
        }
        if entry.tag() == DW_TAG_subprogram && entry.attr(gimli::DW_AT_linkage_name).is_none() {
            for pair in open.windows(2).rev() {
                if scopes.insert(pair[1].1, pair[0].1).is_some() {
                    break;
                }
            }
        }
    }
    scopes
}

/// The path has no `.` or `..` in it, since each unit may reach one file in its own way.
fn path(unit: UnitRef<'_, StaticDwarfReader>, index: u64) -> Option<String> {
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
