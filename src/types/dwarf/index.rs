//! One pass over all entries, to find them by name or by address.

use std::collections::BTreeSet;

use gimli::{AttributeValue, DwTag, Operation, constants as dw};
use rustc_hash::FxHashMap;

use super::{Dwarf, Entry, Key, LazyUnit};
use crate::units::LinkAddress;

#[derive(Default)]
pub(super) struct Index {
    /// Each is here under its name with its scope, once for each definition that may differ from the others.
    pub types: FxHashMap<String, Vec<Definition>>,
    /// This leads from a type's name without its scope to those with it.
    pub scoped_types: FxHashMap<String, BTreeSet<String>>,
    /// Each is here under its name with its scope, and without.
    pub variables: FxHashMap<String, Vec<Key>>,
    /// Each has its enumeration.
    pub enumerators: FxHashMap<String, Key>,
    pub functions: FxHashMap<LinkAddress, Key>,
    /// These variables and types are declared in a scope, and defined elsewhere.
    pub declared: FxHashMap<Key, String>,
}

pub(super) struct Definition {
    pub key: Key,
    /// Copies from one header have the same size and line.
    origin: [Option<u64>; 2],
}

/// This is a namespace, a type or a function that the pass is inside.
struct Scope {
    depth: isize,
    key: Key,
    prefix: String,
    is_a_function: bool,
}

pub fn keyword(tag: DwTag) -> Option<&'static str> {
    match tag {
        dw::DW_TAG_structure_type | dw::DW_TAG_class_type => Some("struct "),
        dw::DW_TAG_union_type => Some("union "),
        dw::DW_TAG_enumeration_type => Some("enum "),
        dw::DW_TAG_typedef | dw::DW_TAG_base_type => Some(""),
        _ => None,
    }
}

impl Index {
    pub fn of(dwarf: &Dwarf) -> Self {
        let mut index = Self::default();
        // The shared file comes first, since it has declarations that the other completes.
        let (own, shared) =
            dwarf.units.split_at(dwarf.units.partition_point(|unit| unit.start.0 & Key::SHARED == 0));
        shared.iter().chain(own).for_each(|unit| _ = index.add_unit(dwarf, unit));
        index
    }

    fn add_unit(&mut self, dwarf: &Dwarf, lazy: &LazyUnit) -> Option<()> {
        const MAX_PREFIX_BYTES: usize = 1024;
        let unit = dwarf.parsed(lazy)?;
        let (mut entries, mut scopes) = (unit.entries_raw(None).ok()?, Vec::<Scope>::new());
        while !entries.is_empty() {
            let (offset, depth) = (entries.next_offset(), entries.next_depth());
            let Some(abbreviation) = entries.read_abbreviation().ok()? else { continue };
            entries.skip_attributes(abbreviation.attributes()).ok()?;
            while scopes.pop_if(|scope| scope.depth >= depth).is_some() {}
            let tag = abbreviation.tag();
            let is_declared =
                abbreviation.attributes().iter().any(|attribute| attribute.name() == dw::DW_AT_declaration);
            let is_wanted = matches!(
                tag,
                dw::DW_TAG_variable | dw::DW_TAG_subprogram | dw::DW_TAG_namespace | dw::DW_TAG_enumerator
            );
            if !(is_wanted || keyword(tag).is_some() || tag == dw::DW_TAG_member && is_declared) {
                continue;
            }
            let key = Key(lazy.start.0 + offset.0 as u64);
            let entry = Entry { key, unit_start: lazy.start, unit, raw: unit.entry(offset).ok()? };
            let (mut name, mut prefix) = (entry.name(), scopes.last().map_or("", |scope| &scope.prefix));
            let completed = keyword(tag)
                .and_then(|_| self.declared.get(&entry.reference(dw::DW_AT_specification)?))
                .cloned();
            if let Some((scope, own)) =
                completed.as_deref().and_then(|whole| whole.split_at_checked(whole.rfind("::")? + 2))
            {
                (name, prefix) = (Some(own.into()), scope);
            }
            let is_local = scopes.last().is_some_and(|scope| scope.is_a_function);
            match (tag, &name) {
                (dw::DW_TAG_subprogram, _) => self.add_function(&entry),
                (dw::DW_TAG_variable | dw::DW_TAG_member, Some(name))
                    if is_declared && !prefix.is_empty() && !is_local =>
                {
                    self.declared.insert(key, format!("{prefix}{name}"));
                }
                (dw::DW_TAG_variable, _) if entry.is_global() || !is_local && entry.constant().is_some() => {
                    self.add_variable(dwarf, &entry, prefix)
                }
                (dw::DW_TAG_enumerator, Some(name)) => {
                    _ = self.enumerators.entry(name.clone()).or_insert(scopes.last()?.key)
                }
                (_, Some(name)) if keyword(tag).is_some() && is_declared && !prefix.is_empty() => {
                    self.declared.insert(key, format!("{prefix}{name}"));
                }
                (_, Some(name)) if !is_declared => self.add_type(&entry, prefix, name),
                _ => {}
            }
            if abbreviation.has_children() {
                let prefix = name
                    .filter(|_| prefix.len() < MAX_PREFIX_BYTES)
                    .map_or(prefix.into(), |name| format!("{prefix}{name}::"));
                scopes.push(Scope {
                    depth,
                    key,
                    prefix,
                    is_a_function: is_local || tag == dw::DW_TAG_subprogram,
                });
            }
        }
        Some(())
    }

    fn add_type(&mut self, entry: &Entry<'_>, prefix: &str, name: &str) {
        const MAX_DEFINITIONS: usize = 16;
        let Some(keyword) = keyword(entry.raw.tag()) else { return };
        let whole = format!("{keyword}{prefix}{name}");
        if !prefix.is_empty() && !self.types.contains_key(&whole) {
            self.scoped_types.entry(format!("{keyword}{name}")).or_default().insert(whole.clone());
        }
        let (known, origin) = (
            self.types.entry(whole).or_default(),
            [dw::DW_AT_byte_size, dw::DW_AT_decl_line].map(|name| entry.number(name)),
        );
        if known.len() < MAX_DEFINITIONS && known.iter().all(|other| other.origin != origin) {
            known.push(Definition { key: entry.key, origin });
        }
    }

    fn add_function(&mut self, function: &Entry<'_>) {
        // It has several ranges if its cold part lies apart.
        const MAX_RANGES: usize = 8;
        let ranges = function.unit.die_ranges(&function.raw).into_iter().flatten().map_while(Result::ok);
        self.functions.extend(ranges.take(MAX_RANGES).map(|range| (LinkAddress(range.begin), function.key)));
    }

    fn add_variable(&mut self, dwarf: &Dwarf, variable: &Entry<'_>, prefix: &str) {
        let Some((key, name)) =
            dwarf.with_origins(variable.clone()).find_map(|entry| Some((entry.key, entry.name()?)))
        else {
            return;
        };
        let whole = self.declared.get(&key).cloned().unwrap_or_else(|| format!("{prefix}{name}"));
        for name in [Some(whole).filter(|whole| *whole != name), Some(name)].into_iter().flatten() {
            self.variables.entry(name).or_default().push(variable.key);
        }
    }
}

impl Entry<'_> {
    /// Returns nothing if the location changes as the code runs.
    pub(super) fn fixed_location(&self) -> Vec<Operation<crate::elf::dwarf::RcDwarfReader>> {
        let Some(AttributeValue::Exprloc(expression)) = self.raw.attr_value(dw::DW_AT_location) else {
            return Vec::new();
        };
        expression.operations(self.unit.encoding()).map_while(Result::ok).take(4).collect()
    }

    fn is_global(&self) -> bool {
        matches!(
            self.fixed_location()[..],
            [Operation::Address { .. } | Operation::AddressIndex { .. }] | [_, Operation::TLS]
        )
    }
}
