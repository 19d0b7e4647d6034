//! Where a dict keeps its keys and values, and an instance its attributes.

use super::objects::{Objects, Type, flags};
use crate::units::{Address, Bytes};

/// A `PyDictKeysObject`.
pub struct Keys {
    pub address: u64,
    pub size: Bytes,
    pub count: u64,
    entries: u64,
    /// An entry has a hash before its key and value, unless all keys are strings.
    has_hashes: bool,
}

impl Keys {
    /// Returns where the key of an entry is. Its value follows, unless the keys are shared.
    pub fn key(&self, index: u64) -> u64 {
        self.entries.wrapping_add(if self.has_hashes { 24 * index + 8 } else { 16 * index })
    }
}

/// An instance may have either, or neither.
#[derive(Default)]
pub struct Attributes {
    pub dict: u64,
    /// These go by the type's shared keys.
    pub values: u64,
}

impl Objects<'_> {
    pub fn keys(&self, address: u64) -> Option<Keys> {
        const MAX_LOG_SIZE: u8 = 34;
        let [_, second, _, fourth, fifth] = self.memory.words(address)?;
        let (header, slots, index_bytes, count, has_hashes) = if self.layout.minor <= 10 {
            let slots = Some(second)
                .filter(|slots| slots.is_power_of_two() && slots.ilog2() <= MAX_LOG_SIZE.into())?;
            (
                40,
                slots,
                slots
                    * [0xff, 0xffff, 0xffff_ffff]
                        .iter()
                        .fold(1, |width, &most| width << u8::from(slots > most)),
                fifth,
                true,
            )
        } else {
            let [log_size @ ..=MAX_LOG_SIZE, log_index_bytes @ ..=MAX_LOG_SIZE, kind, ..] =
                second.to_le_bytes()
            else {
                return None;
            };
            (32, 1 << log_size, 1 << log_index_bytes, fourth, kind == 0)
        };
        let size = Bytes(header + index_bytes + 2 * slots / 3 * if has_hashes { 24 } else { 16 });
        (count <= slots).then_some(Keys {
            address,
            size,
            count,
            entries: address.wrapping_add(header + index_bytes),
            has_hashes,
        })
    }

    /// Returns where the first of the values is, which from 3.13 on follow a header.
    pub fn values(&self, address: u64) -> u64 {
        if address != 0 && self.layout.minor >= 13 { address.wrapping_add(8) } else { address }
    }

    /// Gives a small dict's keys, each with its value.
    pub fn entries(&self, dict: u64) -> impl Iterator<Item = [u64; 2]> {
        let is_a_dict = self.type_of(dict).is_some_and(|kind| kind.has(flags::DICT));
        let parts = is_a_dict.then(|| (self.field(dict, 32), self.values(self.field(dict, 40))));
        parts.into_iter().flat_map(|(keys, values)| self.pairs(keys, values))
    }

    /// `values` is zero if they are beside the keys.
    fn pairs(&self, keys: u64, values: u64) -> impl Iterator<Item = [u64; 2]> {
        const MAX_ENTRIES: u64 = 1 << 16;
        self.keys(keys).into_iter().flat_map(move |keys| {
            (0..keys.count.min(MAX_ENTRIES)).filter_map(move |index| {
                let [key, beside] = self.memory.words(keys.key(index))?;
                Some([key, if values == 0 { beside } else { self.memory.word(values, 8 * index) }])
            })
        })
    }

    /// Returns one of an instance's own attributes, or one of a module's globals.
    pub fn attribute(&self, object: u64, name: &str) -> Option<u64> {
        let kind = self.type_of(object)?;
        let Attributes { dict, values } = self.attributes(object, &kind);
        let inline = self.pairs(if values == 0 { 0 } else { kind.shared_keys }, values);
        self.value_of(name, inline.chain(self.entries(dict)))
    }

    /// Also looks among an instance's slots, and the attributes of its class.
    pub fn attribute_or_slot(&self, object: u64, name: &str) -> Option<u64> {
        const DICT_OF_TYPE: u64 = 264;
        let slot = self.type_of(object)?.member(name).map(|offset| self.memory.word(object, offset));
        let of_class = || self.entry(self.field(self.field(object, 8), DICT_OF_TYPE), name);
        slot.or_else(|| self.attribute(object, name)).or_else(of_class)
    }

    pub fn entry(&self, dict: u64, name: &str) -> Option<u64> {
        self.value_of(name, self.entries(dict))
    }

    fn value_of(&self, name: &str, mut pairs: impl Iterator<Item = [u64; 2]>) -> Option<u64> {
        let is_it = |&[key, value]: &[u64; 2]| {
            value != 0
                && self.field(key, 16) == name.len() as u64
                && self.text(key).is_some_and(|key| key == name)
        };
        pairs.find(is_it).map(|[_, value]| value)
    }

    /// Returns `None` if the set's table was replaced each time that it was read.
    pub fn members_of(&self, set: u64) -> Option<Vec<u64>> {
        const TRIES: usize = 8;
        const MAX_SLOTS: u64 = 1 << 24;
        /// The entry of a member that has been removed has this hash.
        const REMOVED: u64 = u64::MAX;
        let shape = || self.memory.words(self.place_of(set, 32));
        let read = |_| {
            let [mask, table] = shape().filter(|&[mask, _]| mask < MAX_SLOTS)?;
            let mut slots = vec![[0u64; 2]; mask as usize + 1];
            self.memory.read(Address(table), bytemuck::cast_slice_mut(&mut slots))?;
            let members = slots.into_iter().filter(|&[key, hash]| key != 0 && hash != REMOVED);
            (shape()? == [mask, table]).then(|| members.map(|[key, _]| key).collect())
        };
        (0..TRIES).find_map(read)
    }

    pub fn attributes(&self, object: u64, kind: &Type) -> Attributes {
        let before = |bytes| self.memory.word(object.wrapping_sub(bytes), 0u8);
        match self.layout.minor {
            11 if kind.has(flags::MANAGED_DICT) => Attributes { dict: before(24), values: before(32) },
            12 if kind.has(flags::MANAGED_DICT) => match before(24) {
                values if values & 1 == 1 => Attributes { dict: 0, values: values.wrapping_add(1) },
                dict => Attributes { dict, values: 0 },
            },
            13.. if kind.has(flags::MANAGED_DICT) => {
                let inline = object.wrapping_add(kind.basic_size);
                let is_valid =
                    kind.has(flags::INLINE_VALUES) && self.memory.word(inline, 0u8).to_le_bytes()[3] != 0;
                // Without the global lock, the collector has no links before an object.
                let dict = before(24 - u64::from(self.layout.frames.more_header));
                Attributes { dict, values: if is_valid { self.values(inline) } else { 0 } }
            }
            _ if kind.dict_offset > 0 => {
                Attributes { dict: self.memory.word(object, kind.dict_offset as u64), values: 0 }
            }
            _ => Attributes::default(),
        }
    }
}
