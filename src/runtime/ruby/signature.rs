//! Recognising CRuby. It exports little, so its parts are found from the instructions of what it does export.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::arch::{self, Branch};
use crate::cursor::Cursor;
use crate::elf::{Binary, SymbolTable};
use crate::runtime::loops::{NativeCode, exported_function, function_at};
use crate::runtime::offsets::Offsets;
use crate::runtime::threads::{self, ThreadLocal};
use crate::units::{Bytes, LinkAddress};

/// `struct ruby_layout` in `walker.h`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct RubyLayout {
    pub embedded_text: u8,
    pub frame_size: u8,
    pub path: u8,
    pub label: u8,
    pub first_line: u8,
    pub line_entries: u8,
    pub line_index: u8,
    pub unused: u8,
    pub execution_context: ThreadLocal,
}

impl RubyLayout {
    pub fn is_3_1(&self) -> bool {
        self.embedded_text == 16
    }
}

pub struct Signature {
    pub layout: RubyLayout,
    /// C code calls this to run a method or a block.
    pub execute: NativeCode,
    /// That calls this, unless the JIT has compiled the method.
    pub core: NativeCode,
    /// One of these has the names of all symbols.
    pub symbol_tables: Vec<LinkAddress>,
    /// One of these leads to the VM. It is absent until 3.3, since every thread is a native one there.
    pub vm_variables: Option<Vec<LinkAddress>>,
    pub code: Range<LinkAddress>,
}

impl Signature {
    pub fn of(binary: &Binary) -> Option<Self> {
        /// The interpreter's core is far longer than any other function that is called beside it.
        const MIN_CORE: Bytes = Bytes::kib(12);
        let elf = binary.elf()?;
        let version = elf.loaded_contents(SymbolTable::exported(elf, "ruby_api_version")?, Bytes(8))?;
        let mut numbers = Cursor(&version);
        let (major, minor) = (numbers.u32()?, numbers.u32()?);
        let table = Offsets::of(include_str!("offsets.txt"), &format!("{major}.{minor}"))?;
        let access = threads::first_loaded_by(binary, &exported_function(binary, "rb_profile_frames")?)?;
        let layout = RubyLayout {
            embedded_text: table.get("embedded_text")?,
            frame_size: table.get("frame_size")?,
            path: table.get("path")?,
            label: table.get("label")?,
            first_line: table.get("first_line")?,
            line_entries: table.get("line_entries")?,
            line_index: table.get("line_index")?,
            unused: 0,
            execution_context: ThreadLocal::accessed(elf, access),
        };
        let length = |function: &Range<LinkAddress>| Bytes(function.end.0.saturating_sub(function.start.0));
        let reached = |from: &Range<LinkAddress>, by: Branch| {
            let targets = arch::branches(binary, from).into_iter().filter(move |&(kind, _)| kind == by);
            targets.filter_map(|(_, target)| {
                function_at(binary, target).filter(|function| function.start == target)
            })
        };
        let execute = exported_function(binary, "rb_vm_exec").or_else(|| {
            reached(&exported_function(binary, "rb_iseq_eval_main")?, Branch::Jump).max_by_key(length)
        })?;
        let core = reached(&execute, Branch::Call).max_by_key(length).filter(|core| length(core) >= MIN_CORE);
        let lookup = exported_function(binary, "rb_id2str")?;
        let readers =
            reached(&lookup, Branch::Jump).chain(reached(&lookup, Branch::Call)).chain([lookup.clone()]);
        // The code may refer to the field, or to the struct that has it.
        let fields = |LinkAddress(at)| [at, at.wrapping_add(16)].map(LinkAddress);
        Some(Self {
            layout,
            symbol_tables: readers
                .flat_map(|reader| arch::data_references(binary, &reader))
                .flat_map(fields)
                .collect(),
            vm_variables: ((major, minor) >= (3, 3)).then(|| {
                let user = exported_function(binary, "ruby_vm_at_exit");
                user.map_or(Vec::new(), |user| arch::data_references(binary, &user))
            }),
            execute: NativeCode::of(binary, [execute]),
            core: NativeCode::of(binary, core),
            code: elf.section(".text")?.addresses(),
        })
    }
}
