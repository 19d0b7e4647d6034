//! A class's constant pool, which has the names of its methods and of those that they call.

use super::layout::MethodLayout;
use crate::demangle::java::{Generated, from_modified_utf8};
use crate::memory::ProcessMemory;

pub struct Pool<'a> {
    pub layout: &'a MethodLayout,
    pub memory: &'a dyn ProcessMemory,
    pub address: u64,
}

impl Pool<'_> {
    pub fn class(&self) -> u64 {
        self.memory.word(self.address, self.layout.class)
    }

    /// Returns the address of an entry.
    pub fn slot(&self, index: u16) -> Option<u64> {
        self.address.checked_add(self.layout.pool_size)?.checked_add(8 * u64::from(index))
    }

    pub fn symbol_length(&self, symbol: u64) -> Option<u64> {
        const MAX_LENGTH: u16 = 4096;
        let length = self.memory.word(symbol, self.layout.symbol_length) as u16;
        (1..=MAX_LENGTH).contains(&length).then_some(length.into())
    }

    /// The lowest bit of `pointer` may be a flag.
    pub fn symbol(&self, pointer: u64) -> Option<String> {
        let symbol = pointer & !1;
        let bytes =
            self.memory.bytes(symbol.checked_add(self.layout.symbol_text)?, self.symbol_length(symbol)?)?;
        Some(from_modified_utf8(&bytes))
    }

    pub fn text(&self, index: u16) -> Option<String> {
        self.symbol(self.memory.word(self.slot(index)?, 0u8))
    }

    /// Says what a generated class is for, since only its number, which changes between runs, tells it from its kin.
    pub fn purpose(&self, class: &str) -> Option<String> {
        match Generated::of(class)? {
            Generated::Proxy => self.first_interface(),
            Generated::Forwarder { host } => {
                let (class, method) = self.forwarded_call()?;
                Some(if class == host { method } else { format!("{class}.{method}") })
            }
        }
    }

    /// An array of pointers has its length, and then its items from the next word on.
    fn first_interface(&self) -> Option<String> {
        let [length, first] = self.memory.words(self.memory.word(self.class(), self.layout.interfaces))?;
        let name = (length as u32 > 0).then(|| self.memory.word(first, self.layout.class_name))?;
        Some(self.symbol(name)?.replace('/', "."))
    }

    /// Besides that call, a forwarder only constructs itself, converts arguments and throws exceptions.
    fn forwarded_call(&self) -> Option<(String, String)> {
        let is_plumbing = |(class, method): &(String, String)| {
            let is_helper = class == "java.lang.Object" || class.ends_with(".NotSerializableException");
            class.contains("$$Lambda")
                || class.ends_with(".SerializedLambda")
                || is_helper && method == "<init>"
        };
        let is_conversion = |(class, method): &(String, String)| {
            class.starts_with("java.lang.") && (method == "valueOf" || method.ends_with("Value"))
        };
        self.calls()?.filter(|call| !is_plumbing(call)).min_by_key(is_conversion)
    }

    /// Gives the class and the name of each method that the class refers to.
    fn calls(&self) -> Option<impl Iterator<Item = (String, String)>> {
        const METHOD_REFERENCES: [u8; 2] = [10, 11];
        /// A forwarder has fewer entries than this.
        const MAX_ENTRIES: u32 = 256;
        let array = self.memory.word(self.address, self.layout.pool_tags);
        let count = (self.memory.word(array, 0u8) as u32).min(MAX_ENTRIES);
        let tags = self.memory.bytes(array.checked_add(4)?, count.into())?;
        // An entry that refers to others has their two indices in its lower half.
        let pair = |index| {
            Some(self.memory.word(self.slot(index)?, 0u8)).map(|word| (word as u16, (word >> 16) as u16))
        };
        Some((0..).zip(tags).filter(|(_, tag)| METHOD_REFERENCES.contains(tag)).filter_map(
            move |(index, _)| {
                let (class, name_and_type) = pair(index)?;
                Some((self.text(pair(class)?.1)?.replace('/', "."), self.text(pair(name_and_type)?.0)?))
            },
        ))
    }
}
