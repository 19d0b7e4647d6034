//! One piece of the code cache: a compiled method, the interpreter, or a stub.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use rustc_hash::FxHashMap;

use super::inlining;
use super::layout::{BlobLayout, CodeHeap, JvmLayout, Metadata, Parts};
use super::method::Method;
use super::scopes::Scopes;
use crate::arch::native::hotspot as abi;
use crate::arch::native::hotspot::DynamicLayout;
use crate::arch::{self, MachineCode, Processor};
use crate::cursor::Cursor;
use crate::memory::ProcessMemory;
use crate::runtime::live_code::Excerpt;
use crate::runtime::recheck::{Found, Witness};
use crate::text::{printable, until_nul};
use crate::units::{Address, Bytes, LinkAddress};

pub struct Blob {
    /// Tells it from any other that was ever at its address.
    pub serial: u64,
    pub name: String,
    pub kind: Kind,
    /// This includes the return address. It is zero for code that has no frame, or keeps a frame pointer.
    pub frame_size: Bytes,
    range: Range<Address>,
    /// What has been learnt from the instructions at some addresses.
    edges: Mutex<FxHashMap<Address, Option<arch::CallFrameLayout>>>,
    layouts: Mutex<FxHashMap<Address, Option<DynamicLayout>>>,
    calls: Mutex<FxHashMap<Address, bool>>,
}

pub enum Kind {
    Interpreter,
    Method(Compiled),
    /// It passes a call on, and makes no frame.
    Dispatch,
    /// It moves the arguments of a call between interpreted and compiled code.
    Adapter,
    /// It passes an exception on to the caller of a method whose frame is gone, and keeps no frame pointer.
    Unwinder,
    Stub,
}

pub struct Compiled {
    pub method: Address,
    pub scopes: Scopes,
    pub has_inlining: bool,
    /// The frame is made between these two.
    prologue: Range<Address>,
    /// Where the frame keeps its true return address, once the code has been deoptimised.
    pub original_pc: i64,
}

impl Blob {
    pub fn read(layout: &JvmLayout, memory: &dyn ProcessMemory, address: Address) -> Option<Found<Self>> {
        let (at, block) = (&layout.blob, block_of(layout.heap_of(address.0)?, memory, address)?);
        let start = block.checked_add(at.block_size)?;
        let is_used =
            Witness::of(memory, block.checked_add(at.block_used)?, 0xff).filter(|used| used.value() == 1)?;
        let identity = |offset, mask| Witness::of(memory, start.checked_add(offset)?, mask);
        let mut witness = identity(at.name, !0)?;
        let name = printable(until_nul(&memory.bytes(witness.value(), 64)?));
        let number = |offset| memory.word(start, offset) as i32;
        let range = Address(block)..Address(start).offset(number(at.size).into());
        let kind = match &*name {
            "nmethod" | "native nmethod" => {
                witness = identity(at.compile_id, u32::MAX.into())?;
                Kind::Method(Compiled::read(layout, memory, start..range.end.0)?)
            }
            "Interpreter" => Kind::Interpreter,
            "vtable chunks" | "InlineCacheBuffer" => Kind::Dispatch,
            _ if name.ends_with("adapters") => Kind::Adapter,
            _ if name.contains("unwind_exception") => Kind::Unwinder,
            _ => Kind::Stub,
        };
        let frame_size = Bytes(8 * u64::try_from(number(at.frame_size)).unwrap_or(0));
        Some(Found {
            range: range.clone(),
            size: if let Kind::Method(compiled) = &kind { compiled.scopes.size() } else { Bytes(0) },
            value: Self {
                serial: fastrand::u64(..),
                name,
                kind,
                frame_size,
                range,
                edges: Mutex::default(),
                layouts: Mutex::default(),
                calls: Mutex::default(),
            },
            witnesses: vec![is_used, witness],
        })
    }

    pub fn compiled(&self) -> Option<&Compiled> {
        if let Kind::Method(compiled) = &self.kind { Some(compiled) } else { None }
    }

    pub fn is_after_a_call(&self, address: Address, memory: &dyn ProcessMemory) -> bool {
        self.compiled().is_some_and(|compiled| compiled.scopes.at(address).is_some()) || {
            let read = || arch::follows_call(&code_at(memory, address.offset(-8)), LinkAddress(address.0));
            *self.calls.lock().unwrap_or_else(PoisonError::into_inner).entry(address).or_insert_with(read)
        }
    }

    /// Returns the layout of a frame that is being made or taken down at `address`.
    pub fn edge_at(&self, address: Address, memory: &dyn ProcessMemory) -> Option<arch::CallFrameLayout> {
        const MAX_PROLOGUE: u64 = 512;
        let read = || match self.compiled().map(|compiled| &compiled.prologue) {
            Some(prologue) if address < prologue.end => {
                let length = Some(address.0.saturating_sub(prologue.start.0));
                Processor::default().layout_after(
                    &memory.bytes(prologue.start.0, length.filter(|&length| length < MAX_PROLOGUE)?)?,
                )
            }
            _ => {
                let code = code_at(memory, address);
                let on_entry =
                    code.processor().layout_on_entry(&code.bytes).filter(|_| self.compiled().is_none());
                on_entry.or_else(|| arch::inspect(&code, LinkAddress(address.0), false))
            }
        };
        *self.edges.lock().unwrap_or_else(PoisonError::into_inner).entry(address).or_insert_with(read)
    }

    /// Returns the layout of the frame anywhere in the code. It takes far longer to find than `edge_at`.
    pub fn layout_at(&self, address: Address, memory: &dyn ProcessMemory) -> Option<DynamicLayout> {
        const REACH: i64 = 16 << 10;
        let read = || {
            let near =
                address.offset(-REACH).max(self.range.start)..address.offset(REACH).min(self.range.end);
            abi::layout_at(&Excerpt::read(memory, near), LinkAddress(address.0))
        };
        *self.layouts.lock().unwrap_or_else(PoisonError::into_inner).entry(address).or_insert_with(read)
    }
}

/// A byte of the map says how many segments to go back, and is zero at the start of a block.
fn block_of(heap: &CodeHeap, memory: &dyn ProcessMemory, address: Address) -> Option<u64> {
    const FREE: u8 = 0xff;
    const MAX_HOPS: usize = 4096;
    let mut segment = (address.0 - heap.range.start) >> heap.segment_shift;
    for _ in 0..MAX_HOPS {
        match memory.bytes(heap.segment_map.checked_add(segment)?, 1)?[0] {
            0 => return Some(heap.range.start + (segment << heap.segment_shift)),
            FREE => break,
            back => segment = segment.checked_sub(back.into())?,
        }
    }
    None
}

impl Compiled {
    fn read(layout: &JvmLayout, memory: &dyn ProcessMemory, blob: Range<u64>) -> Option<Self> {
        let Range { start, end } = blob;
        let BlobLayout { header_size, frame_complete, method, original_pc, pcs, ref parts, .. } = layout.blob;
        let header = memory.bytes(start, header_size)?;
        let pointer = |offset| Cursor::at(&header, offset)?.u64();
        let short = |offset| Cursor::at(&header, offset)?.u16();
        let number = |offset| Some(i64::from(Cursor::at(&header, offset)?.u32()? as i32));
        let after = |base: u64, offset| base.checked_add_signed(number(offset)?);
        let (code, entry, frame_complete, [pcs, scopes, metadata, dependencies]) = match *parts {
            Parts::Inside { code, entry, scopes, metadata, dependencies } => {
                let (scopes, pcs, dependencies) =
                    (pointer(scopes)?, after(start, pcs)?, after(start, dependencies)?);
                let parts =
                    [pcs..dependencies, scopes..pcs, after(start, metadata)?..scopes, dependencies..end];
                (pointer(code)?, pointer(entry)?, number(frame_complete)?, parts)
            }
            Parts::Outside { code, entry, scopes, immutable, immutable_size, metadata } => {
                let (code, immutable) = (after(start, code)?, pointer(immutable)?);
                let (scopes, pcs) = (after(immutable, scopes)?, after(immutable, pcs)?);
                let metadata = match metadata {
                    Metadata::InBlob { data, offset } => {
                        after(start, data)?.checked_add(short(offset)?.into())?..end
                    }
                    Metadata::Apart { mutable, mutable_size, relocation_size } => {
                        let mutable = pointer(mutable)?;
                        after(mutable, relocation_size)?..after(mutable, mutable_size)?
                    }
                };
                let parts =
                    [pcs..scopes, scopes..after(immutable, immutable_size)?, metadata, immutable..pcs];
                (code, code.checked_add(short(entry)?.into())?, (short(frame_complete)? as i16).into(), parts)
            }
        };
        let read = |part: Range<u64>| memory.bytes(part.start, part.end.saturating_sub(part.start));
        let method = Address(pointer(method)?);
        let scopes = Scopes::new(layout, Address(code), &read(pcs)?, read(scopes)?, &read(metadata)?);
        let bytecode = || read(Method::read(layout, memory, method)?.value.bytecode);
        Some(Self {
            method,
            has_inlining: inlining::has_any(method, &scopes, || read(dependencies), bytecode),
            scopes,
            prologue: Address(entry)..Address(code).offset(frame_complete),
            original_pc: number(original_pc)?,
        })
    }
}

/// Reads only as much as an epilogue takes.
fn code_at(memory: &dyn ProcessMemory, start: Address) -> Excerpt {
    Excerpt::read(memory, start..start.offset(48))
}
