//! Which methods, inlined in one another, a place in compiled code stands for.

use super::layout::JvmLayout;
use super::method::BytecodeIndex;
use super::stream::Encoding;
use crate::cursor::Cursor;
use crate::units::{Address, Bytes};

/// A scope's offset in the stream of all.
#[derive(Clone, Copy)]
pub struct ScopeId(u32);

pub struct Scopes {
    code: Address,
    /// In order of their offsets in the code. Each is that of the end of an instruction.
    places: Vec<(u32, ScopeId)>,
    stream: Vec<u8>,
    /// These are the methods and classes that the code refers to.
    metadata: Vec<Address>,
    pub encoding: Encoding,
}

impl Scopes {
    pub fn new(layout: &JvmLayout, code: Address, places: &[u8], stream: Vec<u8>, metadata: &[u8]) -> Self {
        let place = |bytes| {
            let mut bytes = Cursor(bytes);
            Some((bytes.u32()?, ScopeId(bytes.u32()?))).filter(|(_, scope)| scope.0 != 0)
        };
        Self {
            code,
            places: places.chunks_exact(layout.blob.pc_size as usize).filter_map(place).collect(),
            stream,
            metadata: metadata.chunks_exact(8).filter_map(|word| Cursor(word).u64().map(Address)).collect(),
            encoding: layout.encoding,
        }
    }

    pub fn all(&self) -> impl Iterator<Item = ScopeId> {
        self.places.iter().map(|&(_, scope)| scope)
    }

    /// Returns the method or class that has this number, which counts from one.
    pub fn metadata(&self, number: u32) -> Option<Address> {
        self.metadata.get(number.checked_sub(1)? as usize).copied()
    }

    pub fn size(&self) -> Bytes {
        Bytes((size_of_val(&self.places[..]) + self.stream.len() + size_of_val(&self.metadata[..])) as u64)
    }

    /// Returns the scope of the call that returns to `address`.
    pub fn at(&self, address: Address) -> Option<ScopeId> {
        let offset = u32::try_from(address.0.checked_sub(self.code.0)?).ok()?;
        Some(self.places[self.places.binary_search_by_key(&offset, |&(offset, _)| offset).ok()?].1)
    }

    /// Returns the first scope that ends after `address`.
    pub fn after(&self, address: Address) -> Option<ScopeId> {
        let offset = address.0.checked_sub(self.code.0)?;
        let next = self.places.partition_point(|&(end, _)| u64::from(end) <= offset);
        self.places.get(next).map(|&(_, scope)| scope)
    }

    /// Gives each method with its place, innermost first.
    pub fn chain(&self, innermost: ScopeId) -> impl Iterator<Item = (Address, Option<BytecodeIndex>)> {
        let mut next = Some(innermost);
        std::iter::from_fn(move || {
            let ScopeId(offset) = next?;
            let mut bytes = Cursor::at(&self.stream, offset.into())?;
            let [caller, method, index] = [(); 3].map(|()| self.encoding.unsigned(&mut bytes));
            // A caller's scope is written before its callee's, so this ends whatever the stream holds.
            next = caller.filter(|caller| (1..offset).contains(caller)).map(ScopeId);
            Some((self.metadata(method?)?, index?.checked_sub(1).map(BytecodeIndex)))
        })
    }
}
