//! Names for the code of string evals. Perl numbers those in the order in which they run, which differs between runs.

use super::{PerlLayout, key};
use crate::memory::ProcessMemory;
use crate::sys::walker::ScriptEntry;

/// Returns whether this is `(eval 12)`. Under the debugger, the place of the eval follows.
pub fn is_numbered(file: &str) -> bool {
    let number = file.strip_prefix("(eval ").and_then(|rest| rest.split_once(')'));
    number.is_some_and(|(number, _)| number.parse::<u64>().is_ok())
}

/// Sums up a sub's operations, constants and globals, since its text is not kept. The words are those of `op.h`.
pub fn digest(layout: &PerlLayout, memory: &dyn ProcessMemory, sub: &ScriptEntry) -> Option<u32> {
    const MAX_OPS: usize = 4096;
    const CONSTANT: u64 = 5;
    const GLOBALS: [u64; 2] = [6, 7];
    const HAS_SIBLING: u64 = 1 << 14;
    const HAS_CHILDREN: u64 = 4 << 16;
    let (root, pads) = (sub.code, sub.link);
    // A threaded build keeps the constants in the first pad.
    let pad = memory.word(memory.word(memory.word(pads, 8u8), 8u8), 16u8);
    let (mut digest, mut pending) = (crc32fast::Hasher::new(), vec![root]);
    for _ in 0..MAX_OPS {
        let Some(op) = pending.pop() else { break };
        let [_, sibling, _, target, kind_and_flags] = memory.words(op)?;
        let (kind, operand) = (kind_and_flags & 0x1ff, memory.word(op, 40u8));
        digest.update(&kind.to_le_bytes());
        if kind == CONSTANT {
            let value = if operand != 0 { operand } else { memory.word(pad, target.checked_mul(8)?) };
            digest.update(&text_of(memory, value)?);
        }
        if GLOBALS.contains(&kind) {
            let is_threaded = layout.interpreter != Default::default();
            let global = if is_threaded { memory.word(pad, operand.checked_mul(8)?) } else { operand };
            digest.update(name_of(layout, memory, global).unwrap_or_default().as_bytes());
        }
        pending.extend((kind_and_flags & HAS_SIBLING != 0).then_some(sibling));
        pending.extend((kind_and_flags & HAS_CHILDREN != 0 && operand != 0).then_some(operand));
    }
    Some(digest.finalize())
}

/// A sub that needs no glob has a reference in the place of one, and its own name.
fn name_of(layout: &PerlLayout, memory: &dyn ProcessMemory, global: u64) -> Option<String> {
    const IS_REFERENCE: u64 = 0x800 << 32;
    const NAME_IN_GLOB: u8 = 32;
    const HAS_OWN_NAME: u64 = 0x8000;
    let [mut glob, flags, target] = memory.words(global)?;
    if flags & IS_REFERENCE != 0 {
        let sub = memory.word(target, 0u8);
        let name = memory.word(sub, layout.glob);
        if memory.word(sub, layout.flags) & HAS_OWN_NAME != 0 {
            return key(memory, name);
        }
        glob = memory.word(name, 0u8);
    }
    key(memory, memory.word(glob, NAME_IN_GLOB))
}

/// A scalar may gain a second form when it is used, so a number is taken as its text.
fn text_of(memory: &dyn ProcessMemory, scalar: u64) -> Option<Vec<u8>> {
    const IS_INTEGER: u64 = 0x100 << 32;
    const IS_STRING: u64 = 0x400 << 32;
    let [body, flags, text] = memory.words(scalar)?;
    match flags {
        _ if flags & IS_STRING != 0 => memory.bytes(text, memory.word(body, 16u8).min(1 << 16)),
        _ if flags & IS_INTEGER != 0 => Some((memory.word(body, 32u8) as i64).to_string().into()),
        _ => Some(Vec::new()),
    }
}
