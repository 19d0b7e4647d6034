//! Perl 5. An XS sub or a regular expression has no frame of its own, so its native frames follow the calling sub.

mod evals;

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use rustc_hash::FxHashMap;

use super::functions::{CodePosition, Function, Functions, MAX_NAME_BYTES, TOP_LEVEL, decoded, text};
use super::loops::NativeCode;
use super::offsets::Offsets;
use super::threads::ThreadLocal;
use super::{Activity, Calls, Gap, Language, Loader, Names, Runtime, ScriptSample};
use crate::elf::{Binary, Elf, SymbolTable};
use crate::memory::ProcessMemory;
use crate::profile::Mark;
use crate::sys::walker::{ScriptEntry, WalkerLayout, packed};
use crate::units::{Address, Bytes, LinkAddress, LoadBias};

/// This is a frame at line `place`. `code` is its name, or zero for a top level; `link` is its file, `more` its package,
/// and `size` its first line.
const FRAME: u32 = (b'E' as u32) << 8;
/// This ends the frames of one call to the interpreter.
const CALL: u32 = FRAME + 1;
/// The top level of the main program follows, whether or not this thread is running it.
const MAIN: u32 = FRAME + 2;
const UNFINISHED: u32 = FRAME + 3;
/// The next frame is of a sub without a name, which has the root of its ops in `code` and its pads in `link`.
const ANONYMOUS: u32 = FRAME + 4;

pub static LANGUAGE: Language = Language {
    name: "Perl",
    programs: &["perl"],
    known_versions: "only Perl 5.30 to 5.44 is understood",
    has_native_frames: false,
    for_inlined_leaves: None,
    arena: |_| None,
    detect,
};

/// `struct perl_layout` in `walker.h`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct PerlLayout {
    pub statement: u64,
    pub stack: u64,
    pub interpreter: ThreadLocal,
    pub stack_kind: u8,
    pub context_size: u8,
    pub old_statement: u8,
    pub return_op: u8,
    pub sub: u8,
    pub old_depth: u8,
    pub first_op: u8,
    pub glob: u8,
    pub flags: u8,
    pub depth: u8,
    pub line: u8,
    pub file: u8,
    pub next_state: u16,
    /// This is zero where the names follow the package's array of buckets.
    pub package_names: u8,
    pub name_count: u8,
}

impl PerlLayout {
    fn of(elf: &Elf) -> Option<Self> {
        let exported = |name| SymbolTable::exported(elf, name);
        let number = |name| elf.loaded_contents(exported(name)?, Bytes(1))?.first().copied();
        let version = format!("{}.{}", number("PL_revision")?, number("PL_version")?);
        let table = Offsets::of(include_str!("offsets.txt"), &version)?;
        let (statement, stack, interpreter) = match exported("PL_curcop").zip(exported("PL_curstackinfo")) {
            Some((statement, stack)) => (statement.0, stack.0, ThreadLocal::default()),
            None => (
                table.get("statement")?,
                table.get("stack")?,
                ThreadLocal::by_key(elf, exported("PL_thr_key")?),
            ),
        };
        Some(Self {
            statement,
            stack,
            interpreter,
            stack_kind: table.get("stack_kind")?,
            context_size: table.get("context_size")?,
            old_statement: table.get("old_statement")?,
            return_op: table.get("return_op")?,
            sub: table.get("sub")?,
            old_depth: table.get("old_depth")?,
            first_op: table.get("first_op")?,
            glob: table.get("glob")?,
            flags: table.get("flags")?,
            depth: table.get("depth")?,
            line: table.get("line")?,
            file: table.get("file")?,
            next_state: table.get("next_state")?,
            package_names: table.get("package_names")?,
            name_count: table.get("name_count")?,
        })
    }

    fn placed(self, bias: LoadBias) -> Self {
        let [statement, stack] = [self.statement, self.stack].map(|at| bias.apply(LinkAddress(at)).0);
        match self.interpreter == ThreadLocal::default() {
            true => Self { statement, stack, ..self },
            false => Self { interpreter: self.interpreter.placed(bias), ..self },
        }
    }

    fn function(
        &self,
        memory: &dyn ProcessMemory,
        entry: &ScriptEntry,
        anonymous: Option<&ScriptEntry>,
    ) -> Option<Function> {
        let name = match (entry.code, self.package(memory, entry.more)) {
            (0, _) => TOP_LEVEL.into(),
            (name, Some(package)) if package != "main" => format!("{package}::{}", key(memory, name)?),
            (name, _) => key(memory, name)?,
        };
        let byte = |offset| memory.bytes(entry.link.wrapping_add(offset), 1)?.pop().filter(|&byte| byte != 0);
        let file = decoded(&Vec::from_iter((0..MAX_NAME_BYTES).map_while(byte)));
        let file = match anonymous {
            _ if !evals::is_numbered(&file) => file,
            Some(sub) => format!("(eval #{:08x})", evals::digest(self, memory, sub)?),
            None => "(eval)".into(),
        };
        Some(Function::in_file(name, file, entry.size))
    }

    fn package(&self, memory: &dyn ProcessMemory, stash: u64) -> Option<String> {
        const LAST_BUCKET: u8 = 24;
        let [body, _, buckets] = memory.words(stash)?;
        let names = match self.package_names {
            0 => buckets.wrapping_add(memory.word(body, LAST_BUCKET).wrapping_add(1).wrapping_mul(8)),
            offset => body.wrapping_add(offset.into()),
        };
        // A package with several names has an array of them. A negative count says that the first is out of use.
        let (name, count) = (memory.word(names, 0u8), memory.word(names, self.name_count) as i32);
        key(memory, if count == 0 { name } else { memory.word(name, 8 * u8::from(count < 0)) })
    }
}

/// A hash key has a flag after its text that says whether that is UTF-8, or else Latin-1.
fn key(memory: &dyn ProcessMemory, address: u64) -> Option<String> {
    let (start, length) =
        (address.wrapping_add(8), (memory.words::<1>(address)?[0] >> 32).min(MAX_NAME_BYTES));
    match memory.bytes(start, length + 2)?.as_slice() {
        [letters @ .., _, flags] if flags & 1 == 0 => Some(letters.iter().copied().map(char::from).collect()),
        _ => text(memory, start, length),
    }
}

fn detect(binary: &Binary) -> Option<Loader> {
    let elf = binary.elf()?;
    SymbolTable::exported(elf, "Perl_runops_standard")?;
    let loops = NativeCode::exported(binary, &["Perl_runops_standard", "Perl_runops_debug"]);
    let (layout, main) = (PerlLayout::of(elf), NativeCode::exported(binary, &["perl_run"]));
    Some(Box::new(move |bias| {
        Arc::new(Perl {
            loops: loops.clone(),
            main: main.clone(),
            ..Perl::new(layout.map(|layout| layout.placed(bias)))
        })
    }))
}

#[derive(Default)]
pub struct Perl {
    layout: Option<PerlLayout>,
    loops: NativeCode,
    /// The main program runs under this.
    main: NativeCode,
    functions: Functions,
}

impl Perl {
    pub fn new(layout: Option<PerlLayout>) -> Self {
        Self { layout, ..Self::default() }
    }
}

impl Runtime for Perl {
    fn walker_layout(&self) -> Option<WalkerLayout> {
        self.layout.map(packed)
    }

    fn read(
        &self,
        sample: &ScriptSample<'_>,
        names: &mut Names,
        calls: &mut Calls,
    ) -> Result<Option<Activity>, Gap> {
        let (layout, first_run) = (self.layout.as_ref().ok_or(Gap::UnknownVersion)?, calls.runs.len());
        let runs_main = !sample.is_whole || sample.frames.iter().rev().any(|frame| self.main.holds(frame));
        let mut anonymous = None;
        // The walker gives the ops of a sub that recurs only with its first frame.
        let mut subs = FxHashMap::default();
        for entry in sample.entries()? {
            match entry.kind {
                ANONYMOUS => anonymous = Some(entry),
                FRAME => {
                    subs.extend(anonymous.take().map(|sub| (entry.fingerprint, sub)));
                    let anonymous = subs.get(&entry.fingerprint).copied();
                    let function = || {
                        self.functions.get(sample, entry, |memory| layout.function(memory, entry, anonymous))
                    };
                    let place = CodePosition::Line(entry.place as u32);
                    let name = match anonymous {
                        Some(sub) => {
                            let key = (entry.fingerprint, Address(sub.code), place);
                            let mark = || {
                                sample
                                    .read_code(entry, |memory| evals::digest(layout, memory, sub))
                                    .map(Mark::Digest)
                            };
                            self.functions.label_on_shared_line(sample, key, names, function, mark)
                        }
                        None => self.functions.label(sample, (entry.fingerprint, place), names, function),
                    };
                    calls.add(name, names);
                }
                CALL => calls.end_unplaced_run(),
                MAIN if !runs_main => break,
                UNFINISHED => return Err(Gap::Inconsistent),
                _ => {}
            }
        }
        calls.end_open_run();
        calls.place_runs(first_run, sample, &self.loops, |_| false);
        Ok(None)
    }
}
