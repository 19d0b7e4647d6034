//! Where V8 keeps things. It exports most of that for debuggers, as constants whose names start with `v8dbg_`.

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

use crate::cursor::Cursor;
use crate::elf::{Elf, SymbolTable};
use crate::units::Bytes;

/// `struct v8_layout` in `walker.h`.
#[derive(Clone, Copy, Debug, Pod, Zeroable, Serialize, Deserialize)]
#[repr(C)]
pub struct FrameLayout {
    pub shared_type: u16,
    pub script_type: u16,
    pub shared: u8,
    pub name: u8,
    pub script: u8,
    pub flags: u8,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct V8Layout {
    pub frames: FrameLayout,
    pub scope_type: u16,
    /// A scope has its position before its variables, and not after its names.
    pub has_early_position: bool,
    /// An object of this type comes before the instructions of generated code, and is this long.
    pub header_type: u16,
    pub header_size: u8,
    /// That object only points to the one with the fields below, and is not itself that one.
    pub has_separate_code: bool,
    pub code_size: u8,
    pub deoptimization_data: u8,
    pub positions: u8,
    /// In the table of positions, each step in the code has this many flags under it.
    pub step_flags: u8,
    /// These index the deoptimization data.
    pub literals: u8,
    pub outer_function: u8,
    pub inlinings: u8,
}

impl V8Layout {
    pub fn of(elf: &Elf) -> Option<Self> {
        let number =
            |name: &str| Cursor(&elf.loaded_contents(SymbolTable::exported(elf, name)?, Bytes(4))?).u32();
        let constant = |name: &str| u16::try_from(number(&format!("v8dbg_{name}"))?).ok();
        // The name of a field ends in its type, which changes with the release.
        let small = |names: &[&str]| u8::try_from(names.iter().find_map(|name| constant(name))?).ok();
        let version =
            (number("_ZN2v88internal7Version6major_E")?, number("_ZN2v88internal7Version6minor_E")?);
        // These are the offsets that the release does not export, or exports for the wrong class.
        let (code_size, deoptimization_data, positions) = match version {
            (10, 2) => (40, 16, 24),
            (11, 3) => (56, 16, 24),
            (12, 4 | 9) | (13, 6) | (14, 1 | 6) => (small(&["class_Code__instruction_size__int"])?, 8, 16),
            _ => return None,
        };
        // Chromium and Electron compress their pointers to four bytes.
        constant("class_Map__instance_type__uint16_t").filter(|&offset| offset == 12)?;
        let index = |name: &str| small(&[&format!("DeoptimizationData{name}Index")]);
        let stream = constant("type_InstructionStream__INSTRUCTION_STREAM_TYPE");
        let inlinings = index("InliningPositions").unwrap_or(7);
        Some(Self {
            frames: FrameLayout {
                shared_type: constant("type_SharedFunctionInfo__SHARED_FUNCTION_INFO_TYPE")?,
                script_type: constant("type_Script__SCRIPT_TYPE")?,
                shared: small(&["class_JSFunction__shared__SharedFunctionInfo"])?,
                name: small(&[
                    "class_SharedFunctionInfo__name_or_scope_info__Object",
                    "class_SharedFunctionInfo__name_or_scope_info__Tagged_Object_",
                    "class_SharedFunctionInfo__name_or_scope_info__Tagged_NameOrScopeInfoT_",
                ])?,
                script: small(&[
                    "class_SharedFunctionInfo__script_or_debug_info__HeapObject",
                    "class_SharedFunctionInfo__script__Tagged_HeapObject_",
                ])?,
                flags: small(&["class_SharedFunctionInfo__flags__int"])?,
            },
            scope_type: constant("type_ScopeInfo__SCOPE_INFO_TYPE")?,
            has_early_position: constant("scopeinfo_idx_first_vars")? == 5,
            header_type: stream.or_else(|| constant("type_Code__CODE_TYPE"))?,
            header_size: small(&[
                "class_InstructionStream__instruction_start__uintptr_t",
                "class_Code__instruction_start__uintptr_t",
            ])?,
            has_separate_code: stream.is_some(),
            code_size,
            deoptimization_data,
            positions,
            step_flags: if version.0 < 14 { 1 } else { 2 },
            literals: index("LiteralArray").unwrap_or(2),
            outer_function: inlinings.checked_sub(1)?,
            inlinings,
        })
    }
}
