//! Whether a compiled trace has other functions inlined in it. Those have no frames while it runs.

use std::sync::OnceLock;

use super::holders::CodeId;
use super::prototype::{HEADER_BYTES, type_of};
use super::state::{FUNCTION, PROTOTYPE, TRACE};
use crate::memory::ProcessMemory;
use crate::runtime::cache::Cache;
use crate::units::{Address, Bytes};

/// The words of a `GCtrace`.
type Header = [u64; 14];

#[derive(Default)]
pub struct Traces {
    /// How far after the shared state the compiler has its array of traces.
    array: OnceLock<u64>,
    /// The bytecode of the functions that each trace has gone through, by what never changes in its header.
    functions: Cache<[u64; 4], Vec<u64>>,
}

impl Traces {
    /// Tells whether the trace is known to have no function in it but the one at `bytecode`. `ip` is within the trace,
    /// unless that has called C.
    pub fn has_only(
        &self,
        memory: &dyn ProcessMemory,
        (shared, number): (Address, u16),
        ip: Option<Address>,
        bytecode: u64,
    ) -> bool {
        let Some(header) = self.header(memory, shared, number) else { return false };
        let [_, counts, _, _, instructions, first_constant, _, _, start, _, sizes, machine_code, ..] = header;
        // The traces may have been flushed since the sample, and the number given to another.
        if ip.is_some_and(|Address(ip)| ip.wrapping_sub(machine_code) >= sizes >> 32) {
            return false;
        }
        let read = || {
            let mut functions = functions_among_constants(memory, instructions, first_constant as u32)?;
            functions.push(start.wrapping_add(HEADER_BYTES));
            Some(functions)
        };
        let key = [instructions, counts >> 32, start, machine_code];
        let functions = self.functions.get(key, read, |functions| Bytes(8 * functions.len() as u64));
        functions.is_ok_and(|functions| functions.iter().all(|&function| function == bytecode))
    }

    /// Releases differ in where the array is. It is the one whose item has its own index as its number.
    fn header(&self, memory: &dyn ProcessMemory, Address(shared): Address, number: u16) -> Option<Header> {
        const PLACES: std::ops::Range<u64> = 704..2048;
        let through = |offset: u64| {
            let header: Header =
                memory.words(memory.word(memory.word(shared, offset), 8 * u64::from(number)))?;
            (type_of(header[1]) == TRACE && header[13] as u16 == number).then_some(header)
        };
        if let Some(&offset) = self.array.get() {
            return through(offset);
        }
        let offset = PLACES.step_by(8).find(|&offset| through(offset).is_some())?;
        through(*self.array.get_or_init(|| offset))
    }
}

/// A trace checks each function that it has inlined against a constant, which is its closure or its prototype. Such a
/// constant takes two words: an instruction with the object's type, and the address.
fn functions_among_constants(memory: &dyn ProcessMemory, instructions: u64, first: u32) -> Option<Vec<u64>> {
    const END: u64 = 0x8000;
    const OBJECT_CONSTANT: u8 = 24;
    let first = u64::from(first);
    let bytes = memory.bytes(instructions.wrapping_add(8 * first), 8 * END.checked_sub(first)?)?;
    let mut functions = Vec::new();
    for pair in bytes.as_chunks::<8>().0.windows(2) {
        let ([_, _, _, _, kind, operation, ..], object) = (pair[0], u64::from_le_bytes(pair[1]));
        match (operation, kind & 31) {
            (OBJECT_CONSTANT, PROTOTYPE) => functions.push(object.wrapping_add(HEADER_BYTES)),
            (OBJECT_CONSTANT, FUNCTION) => {
                let code = CodeId::of(memory, object)?;
                functions.extend(code.native.is_none().then_some(code.bytecode));
            }
            _ => {}
        }
    }
    Some(functions)
}
