//! Frames that a last jump has taken off a stack. A function that ends by letting a lock go is compiled so, and is the holder.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::RawFrame;
use crate::arch::{Branch, branches};
use crate::elf::Binary;
use crate::process::AddressSpace;
use crate::units::{BinaryId, FileOffset, LinkAddress};
use crate::unwind::CodeFile;

/// It remembers the function that each call site calls.
#[derive(Default)]
pub struct TailCalls(FxHashMap<(BinaryId, FileOffset), Option<Range<FileOffset>>>);

impl TailCalls {
    /// Adds each function that a frame has called by name, where the next frame is another's. `stack` is root first.
    pub fn restore(&mut self, stack: &mut Vec<RawFrame>, space: &AddressSpace) {
        /// The function that lets a lock go is this near to the leaf.
        const MAX_DEPTH: usize = 8;
        for callee in (1..stack.len()).rev().take(MAX_DEPTH) {
            let (RawFrame::File(file, site), RawFrame::File(callee_file, place)) =
                (stack[callee - 1], stack[callee])
            else {
                continue;
            };
            let find = || called_at(space.binaries().find(|binary| binary.id == file)?, site);
            if let Some(called) = self.0.entry((file, site)).or_insert_with(find)
                && (callee_file != file || !called.contains(&place))
            {
                stack.insert(callee, RawFrame::File(file, called.start));
            }
        }
    }
}

/// `site` is the last byte of a call. Returns nothing unless that is a direct one, to a function in the same file.
fn called_at(binary: &Binary, site: FileOffset) -> Option<Range<FileOffset>> {
    let elf = binary.elf()?;
    let after = elf.link_address(site)?.0.checked_add(1)?;
    let length = if elf.processor.has_link_register() { 4 } else { 5 };
    let call = LinkAddress(after.checked_sub(length)?)..LinkAddress(after);
    let [(Branch::Call, target)] = branches(elf, &call)[..] else { return None };
    // A stub for another file's function is outside this section.
    elf.section(".text").filter(|text| text.addresses().contains(&target))?;
    let function = binary.eh_frame()?.function(target).filter(|function| function.start == target)?;
    let (start, _) = elf.locate(target)?;
    Some(start..FileOffset(start.0.checked_add(function.end.0.checked_sub(target.0)?)?))
}
