//! Where one JVM keeps what we read. All of it comes from that JVM's own tables.

use std::ops::{Range, RangeInclusive};

use super::stream::Encoding;
use super::tables::Tables;
use crate::memory::ProcessMemory;

/// The tables do not describe the interpreter's frames, or the encoding of scopes.
const KNOWN_VERSIONS: RangeInclusive<u32> = 11..=25;

pub struct JvmLayout {
    pub heaps: Vec<CodeHeap>,
    pub blob: BlobLayout,
    pub method: MethodLayout,
    pub encoding: Encoding,
    /// The compilers note where every instruction came from, and not only calls and safepoints.
    pub has_exact_scopes: bool,
}

/// One part of the code cache. It is cut into segments, and has a map with a byte for each.
pub struct CodeHeap {
    pub range: Range<u64>,
    pub segment_map: u64,
    pub segment_shift: u8,
}

pub struct BlobLayout {
    /// A `HeapBlock` of this size comes before each blob.
    pub block_size: u64,
    pub block_used: u64,
    /// This much covers the fields below.
    pub header_size: u64,
    pub name: u64,
    pub size: u64,
    pub frame_size: u64,
    pub frame_complete: u64,
    pub method: u64,
    pub compile_id: u64,
    pub original_pc: u64,
    pub pcs: u64,
    pub pc_size: u64,
    pub parts: Parts,
}

/// Where a compiled method has its code and its debugging information.
pub enum Parts {
    /// All is in the blob. The first three are pointers, and the others offsets.
    Inside { code: u64, entry: u64, scopes: u64, metadata: u64, dependencies: u64 },
    /// From 23 on, the dependencies and the scopes are in a block of their own, in that order.
    Outside { code: u64, entry: u64, scopes: u64, immutable: u64, immutable_size: u64, metadata: Metadata },
}

/// Where the methods and classes that the code refers to are listed.
#[derive(Clone, Copy)]
pub enum Metadata {
    InBlob {
        data: u64,
        offset: u64,
    },
    /// From 25 on, they follow the relocations in a third block.
    Apart {
        mutable: u64,
        mutable_size: u64,
        relocation_size: u64,
    },
}

pub struct MethodLayout {
    pub constant_part: u64,
    pub constant_part_size: u64,
    pub total_words: u64,
    pub flags: u64,
    pub code_size: u64,
    pub name_index: u64,
    pub pool: u64,
    pub pool_size: u64,
    pub pool_tags: u64,
    pub class: u64,
    pub interfaces: u64,
    pub class_name: u64,
    pub source_file: SourceFile,
    pub symbol_length: u64,
    pub symbol_text: u64,
}

/// The offset of the index of a class's file name.
pub enum SourceFile {
    InPool(u64),
    InClass(u64),
}

impl JvmLayout {
    /// The JVM must have made its code cache, which it has if any generated code has run.
    pub fn of(mut tables: Tables<'_>, memory: &dyn ProcessMemory) -> Option<Self> {
        let version = tables.variable("Abstract_VM_Version::_vm_major_version")? as u32;
        KNOWN_VERSIONS.contains(&version).then_some(())?;
        Some(Self {
            heaps: heaps(&mut tables, memory)?,
            blob: BlobLayout::of(&tables)?,
            method: MethodLayout::of(&tables)?,
            encoding: Encoding { avoids_zero: version >= 20 },
            has_exact_scopes: tables.flag("DebugNonSafepoints").unwrap_or(false),
        })
    }

    pub fn heap_of(&self, address: u64) -> Option<&CodeHeap> {
        self.heaps.iter().find(|heap| heap.range.contains(&address))
    }
}

fn heaps(tables: &mut Tables<'_>, memory: &dyn ProcessMemory) -> Option<Vec<CodeHeap>> {
    const MAX_HEAPS: u32 = 8;
    let list = tables.variable("CodeCache::_heaps")?;
    let count = memory.word(list, tables.field("GrowableArrayBase::_len GenericGrowableArray::_len")?) as u32;
    let items = memory.word(list, tables.field("GrowableArray<int>::_data")?);
    let read = |index: u32| {
        let heap = memory.word(items, 8 * index);
        let bound =
            |space, end| Some(memory.word(heap, tables.field(space)?.checked_add(tables.field(end)?)?));
        let (low, high) = ("VirtualSpace::_low_boundary", "VirtualSpace::_high_boundary");
        Some(CodeHeap {
            range: bound("CodeHeap::_memory", low)?..bound("CodeHeap::_memory", high)?,
            segment_map: bound("CodeHeap::_segmap", low)?,
            segment_shift: memory.word(heap, tables.field("CodeHeap::_log2_segment_size")?) as u8 & 31,
        })
    };
    (0..count.min(MAX_HEAPS)).map(read).collect()
}

impl BlobLayout {
    fn of(tables: &Tables<'_>) -> Option<Self> {
        let parts = match tables.field("nmethod::_immutable_data") {
            None => Parts::Inside {
                code: tables.field("CodeBlob::_code_begin")?,
                entry: tables.field("nmethod::_verified_entry_point")?,
                scopes: tables.field("CompiledMethod::_scopes_data_begin")?,
                metadata: tables.field("nmethod::_metadata_offset")?,
                dependencies: tables.field("nmethod::_dependencies_offset")?,
            },
            Some(immutable) => Parts::Outside {
                code: tables.field("CodeBlob::_code_offset")?,
                entry: tables.field("nmethod::_verified_entry_offset")?,
                scopes: tables.field("nmethod::_scopes_data_offset")?,
                immutable,
                immutable_size: tables.field("nmethod::_immutable_data_size")?,
                metadata: match tables.field("CodeBlob::_mutable_data") {
                    Some(mutable) => Metadata::Apart {
                        mutable,
                        mutable_size: tables.field("CodeBlob::_mutable_data_size")?,
                        relocation_size: tables.field("CodeBlob::_relocation_size")?,
                    },
                    None => Metadata::InBlob {
                        data: tables.field("CodeBlob::_data_offset")?,
                        offset: tables.field("nmethod::_metadata_offset")?,
                    },
                },
            },
        };
        Some(Self {
            block_size: tables.size("HeapBlock")?,
            block_used: tables.field("HeapBlock::Header::_used")?,
            header_size: tables.size("nmethod")?,
            name: tables.field("CodeBlob::_name")?,
            size: tables.field("CodeBlob::_size")?,
            frame_size: tables.field("CodeBlob::_frame_size")?,
            frame_complete: tables.field("CodeBlob::_frame_complete_offset")?,
            method: tables.field("nmethod::_method CompiledMethod::_method")?,
            compile_id: tables.field("nmethod::_compile_id")?,
            original_pc: tables.field("nmethod::_orig_pc_offset")?,
            pcs: tables.field("nmethod::_scopes_pcs_offset")?,
            pc_size: tables.size("PcDesc").filter(|&size| size >= 8)?,
            parts,
        })
    }
}

impl MethodLayout {
    fn of(tables: &Tables<'_>) -> Option<Self> {
        let in_pool = tables.field("ConstantPool::_source_file_name_index").map(SourceFile::InPool);
        // From 12 to 14, a symbol's length is the upper half of a word that it shares.
        let packed_length = || tables.field("Symbol::_length_and_refcount")?.checked_add(2);
        Some(Self {
            constant_part: tables.field("Method::_constMethod")?,
            constant_part_size: tables.size("ConstMethod")?,
            total_words: tables.field("ConstMethod::_constMethod_size")?,
            flags: tables.field("ConstMethod::_flags ConstMethod::_flags._flags")?,
            code_size: tables.field("ConstMethod::_code_size")?,
            name_index: tables.field("ConstMethod::_name_index")?,
            pool: tables.field("ConstMethod::_constants")?,
            pool_size: tables.size("ConstantPool")?,
            pool_tags: tables.field("ConstantPool::_tags")?,
            interfaces: tables.field("InstanceKlass::_local_interfaces")?,
            class: tables.field("ConstantPool::_pool_holder")?,
            class_name: tables.field("Klass::_name")?,
            source_file: in_pool.or_else(|| {
                tables.field("InstanceKlass::_source_file_name_index").map(SourceFile::InClass)
            })?,
            symbol_length: tables.field("Symbol::_length").or_else(packed_length)?,
            symbol_text: tables.field("Symbol::_body")?,
        })
    }
}
