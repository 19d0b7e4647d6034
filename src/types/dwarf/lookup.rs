//! Globals by their names, and functions by their addresses.

use std::rc::Rc;

use gimli::{AttributeValue, Operation, constants as dw};

use super::{Dwarf, Entry};
use crate::arch::{Operand, native};
use crate::elf::dwarf::RcDwarfReader;
use crate::text::printable;
use crate::types::{Parameter, Signature, Type};
use crate::units::LinkAddress;

pub struct Variable {
    pub of: Type,
    pub storage: Storage,
    /// This is the source file that defines it.
    pub file: String,
    pub is_external: bool,
    /// It is inside a function, a namespace or a class.
    pub is_scoped: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Storage {
    At(LinkAddress),
    Constant(i64),
    ThreadLocal,
}

impl Dwarf {
    pub fn variables(self: &Rc<Self>, name: &str) -> Vec<Variable> {
        const MAX_NAMESAKES: usize = 4096;
        let index = self.index();
        let scoped = index
            .variables
            .iter()
            .filter(|(other, _)| other.strip_suffix(name).is_some_and(|scope| scope.ends_with("::")));
        let scoped = rustc_hash::FxHashSet::from_iter(scoped.flat_map(|(_, keys)| keys));
        let describe = |key| {
            let entry = self.entry(key)?;
            // The linker leaves at zero what it has dropped.
            let at = |address| (address != 0).then_some(Storage::At(LinkAddress(address)));
            let storage = match entry.fixed_location()[..] {
                [Operation::Address { address }] => at(address)?,
                [Operation::AddressIndex { index }] => at(entry.unit.address(index).ok()?)?,
                [_, Operation::TLS] => Storage::ThreadLocal,
                _ => Storage::Constant(entry.constant()?),
            };
            Some(Variable {
                of: self.type_of(&entry),
                storage,
                file: entry.unit.name.as_ref().map(|name| printable(name.bytes())).unwrap_or_default(),
                is_scoped: scoped.contains(&key),
                is_external: self.with_origins(entry).any(|entry| entry.raw.has_attr(dw::DW_AT_external)),
            })
        };
        index
            .variables
            .get(name)
            .into_iter()
            .flatten()
            .take(MAX_NAMESAKES)
            .copied()
            .filter_map(describe)
            .collect()
    }

    pub fn variable_names(&self) -> impl Iterator<Item = &str> {
        self.index().variables.keys().map(String::as_str)
    }

    pub fn signature(self: &Rc<Self>, start: LinkAddress) -> Option<Signature> {
        let function = self.entry(*self.index().functions.get(&start)?)?;
        let parameters_of = |entry: &Entry<'_>| {
            Vec::from_iter(
                entry
                    .children()
                    .into_iter()
                    .filter(|child| child.raw.tag() == dw::DW_TAG_formal_parameter)
                    .map(|child| child.key),
            )
        };
        let own = Vec::from_iter(parameters_of(&function).into_iter().filter_map(|key| self.entry(key)));
        // A copy of a function that is also inlined may list its parameters in any order, and not all of them.
        let original = function.reference(dw::DW_AT_abstract_origin).and_then(|key| self.entry(key));
        let parameter = |key| {
            let declared = self.entry(key)?;
            let placed = own
                .iter()
                .find(|one| one.key == key || one.reference(dw::DW_AT_abstract_origin) == Some(key));
            let location = placed.and_then(|one| location_at(one, start));
            let register = match location.as_deref() {
                Some([Operation::Register { register }]) => Some(register.0),
                _ => None,
            };
            Some(Parameter {
                name: declared.name().unwrap_or_default(),
                of: self.type_of(&declared),
                register,
                is_dropped: location.is_none(),
            })
        };
        let language =
            match function.unit.entry(function.unit.root_offset()).ok()?.attr_value(dw::DW_AT_language) {
                Some(AttributeValue::Language(language)) => language.static_string().unwrap_or_default(),
                _ => "",
            };
        let is_cpp = language.starts_with("DW_LANG_C_plus_plus");
        let is_c = language
            .strip_prefix("DW_LANG_C")
            .is_some_and(|year| year.chars().all(|digit| digit.is_ascii_digit()));
        let is_rearranged = self.with_origins(function.clone()).any(|entry| {
            !matches!(
                entry.raw.attr_value(dw::DW_AT_calling_convention),
                None | Some(AttributeValue::CallingConvention(dw::DW_CC_normal))
            )
        });
        let parameters: Vec<_> = parameters_of(original.as_ref().unwrap_or(&function))
            .into_iter()
            .map(parameter)
            .collect::<Option<_>>()?;
        // clang takes unused arguments out of a static function, and older versions do not say so.
        let is_external =
            self.with_origins(function.clone()).any(|entry| entry.raw.has_attr(dw::DW_AT_external));
        let is_rearranged = is_rearranged || !is_external && parameters.iter().any(|one| one.is_dropped);
        Some(Signature {
            parameters,
            result: self.type_of(&function),
            follows_abi: (is_c || is_cpp) && !is_rearranged,
            is_cpp,
        })
    }
}

/// Returns the start of what says where a parameter is at the first instruction.
fn location_at(
    parameter: &Entry<'_>,
    LinkAddress(start): LinkAddress,
) -> Option<Vec<Operation<RcDwarfReader>>> {
    const MAX_LOCATIONS: usize = 256;
    let Some(list) = parameter.unit.attr_locations(parameter.raw.attr_value(dw::DW_AT_location)?).ok()?
    else {
        // A single location holds only once the prologue has run, which leaves the arguments' own registers alone.
        let is_for_arguments = |number| {
            (0..8).any(|index| {
                native::saved_register(number).map(Operand::Register) == Some(native::integer_argument(index))
            })
        };
        let mut fixed = parameter.fixed_location();
        fixed.retain(
            |step| !matches!(step, Operation::Register { register } if !is_for_arguments(register.0)),
        );
        return Some(fixed);
    };
    let mut locations = list.map_while(Result::ok).take(MAX_LOCATIONS);
    let first = locations.find(|location| (location.range.begin..location.range.end).contains(&start))?;
    Some(first.data.operations(parameter.unit.encoding()).map_while(Result::ok).take(2).collect())
}
