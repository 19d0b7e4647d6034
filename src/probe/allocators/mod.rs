//! The functions and system calls through which memory is taken and given back.

pub mod heaps;
mod unwatched;

use std::sync::Arc;

use anyhow::Result;
use syscalls::Sysno;

use self::heaps::FilesWithHeaps;
use self::unwatched::Unwatched;
use super::spec::Probe;
use super::{
    Action, Fetch, FindFunctions, Function, Handler, Planned, ProbeSet, Role, StackPart, Test, UserFile,
    system_call,
};
use crate::arch::Convention;
use crate::capture::{Point, ProbeSettings};
use crate::warning::Warning;

/// Its values are a size, a count, a block that it replaces, where its result goes, and a pool.
pub const ALLOCATE: Role = Role::BuiltIn(0);
/// Its value is the block.
pub const ALLOCATED: Role = Role::BuiltIn(1);
/// Its value is the block; or of two, the second is if the first is a pool.
pub const FREE: Role = Role::BuiltIn(2);
/// Its values are a size, one, an address that it replaces, the new address, and the old size.
pub const MAP: Role = Role::BuiltIn(3);
/// Its values are an address and a size.
pub const UNMAP: Role = Role::BuiltIn(4);

#[derive(Clone, Default)]
pub struct Allocators {
    /// Without any, the usual ones and mmap are probed.
    pub named: Vec<Allocator>,
    pub tracks_frees: bool,
    pub unwatched: Arc<Unwatched>,
    pub files_with_heaps: Arc<FilesWithHeaps>,
}

impl ProbeSet for Allocators {
    fn settings(&self) -> ProbeSettings {
        ProbeSettings { has_user_probes: true, tracks_frees: self.tracks_frees, ..ProbeSettings::default() }
    }

    fn in_kernel(&self) -> Planned {
        if self.named.is_empty() { system_calls(self.tracks_frees) } else { Vec::new() }
    }

    fn required(&self) -> Vec<Probe> {
        let frees = self.named.iter().filter(|_| self.tracks_frees).flat_map(|allocator| &allocator.free);
        self.named
            .iter()
            .map(|allocator| &allocator.allocate)
            .chain(frees.map(|(probe, _)| probe))
            .cloned()
            .collect()
    }

    fn in_file(&self, file: &UserFile<'_>, find: &mut FindFunctions<'_>) -> Result<Planned> {
        let mut planned = Vec::new();
        if self.named.is_empty() {
            planned = usual(file, self)?;
            self.files_with_heaps.examine(file, !planned.is_empty());
        }
        for allocator in &self.named {
            for function in find(&allocator.allocate)? {
                planned.extend(allocating(file, &function, Signature { size: allocator.size, ..MALLOC })?);
            }
            for (probe, arguments) in allocator.free.iter().filter(|_| self.tracks_frees) {
                planned.extend(find(probe)?.iter().flat_map(|function| freeing(file, function, arguments)));
            }
        }
        Ok(planned)
    }

    fn warning_if_absent(&self) -> Option<Warning> {
        let warning = Warning::new("no file has a symbol for malloc, so only mmap is seen");
        self.named
            .is_empty()
            .then(|| warning.remedy("give --debug-dir, or name the allocator with --allocator"))
    }
}

/// An allocator that the user has named: `ALLOC:SIZE_ARG[,FREE[:POINTER_ARG]]`.
#[derive(Clone, Debug)]
pub struct Allocator {
    pub allocate: Probe,
    size: usize,
    /// This comes with the arguments that may be the block.
    pub free: Option<(Probe, Vec<usize>)>,
}

impl Allocator {
    pub fn parse(text: &str) -> Result<Self, String> {
        let with_argument = |text: &'_ str| -> Option<(Probe, usize)> {
            let (name, argument) = text.rsplit_once(':')?;
            let index = argument.trim_start_matches("arg").parse().ok().filter(|&index| index < 6)?;
            Some((Probe::parse(&format!("uprobe:{name}")).ok()?, index))
        };
        let parse = || {
            let (allocate, free) =
                text.split_once(',').map_or((text, None), |(allocate, free)| (allocate, Some(free)));
            let (allocate, size) = with_argument(allocate)?;
            // The block comes first; or after a pool, where the size was.
            let guess = |name| Some((Probe::parse(&format!("uprobe:{name}")).ok()?, vec![0, size]));
            let free = match free {
                Some(free) => Some(
                    with_argument(free).map(|(probe, index)| (probe, vec![index])).or_else(|| guess(free))?,
                ),
                None => None,
            };
            Some(Self { allocate, size, free })
        };
        parse().ok_or(
            "give ALLOC:SIZE_ARG[,FREE[:ARG]], such as ngx_palloc:arg1 or pool_get:arg1,pool_put".into(),
        )
    }
}

/// Which arguments are what.
#[derive(Clone, Copy)]
struct Signature {
    size: usize,
    count: Option<usize>,
    old_block: Option<usize>,
    /// Where the block is stored, by a function that returns a status.
    result: Option<usize>,
}

const MALLOC: Signature = Signature { size: 0, count: None, old_block: None, result: None };
const ALIGNED: Signature = Signature { size: 1, ..MALLOC };
const REALLOC: Signature = Signature { size: 1, old_block: Some(0), ..MALLOC };

fn signature_of(name: &str) -> Option<Signature> {
    Some(match name {
        "malloc" | "valloc" | "pvalloc" | "mallocx" => MALLOC,
        "calloc" => Signature { count: Some(1), ..MALLOC },
        "realloc" | "rallocx" => REALLOC,
        "aligned_alloc" | "memalign" => ALIGNED,
        "posix_memalign" => Signature { size: 2, result: Some(0), ..MALLOC },
        _ => return None,
    })
}

fn frees(name: &str) -> bool {
    matches!(name, "free" | "free_sized" | "free_aligned_sized" | "dallocx" | "sdallocx")
}

/// Looks in any file that has an allocator of its own. Returns come first, so that no call lacks one.
fn usual(file: &UserFile<'_>, Allocators { tracks_frees, unwatched, .. }: &Allocators) -> Result<Planned> {
    let plain = |name: &'_ str| {
        ["je_", "_rjem_"].iter().fold(name, |name, prefix| name.trim_start_matches(prefix)).to_owned()
    };
    let defines =
        |wanted: &[&str]| file.symbols().functions().any(|symbol| wanted.contains(&&*plain(&symbol.name)));
    // C++'s own operators call malloc, and those of the faster allocators do not.
    let has_operators = defines(&["mallocx", "tc_malloc", "mi_malloc"]);
    let (mut planned, mut seen, mut found) = (Vec::new(), Vec::new(), Vec::new());
    for symbol in file.symbols().functions() {
        let name = plain(&symbol.name);
        let is_operator = |kinds: [&str; 2]| has_operators && kinds.iter().any(|kind| name.starts_with(kind));
        let is_placement = name.ends_with("mPv") || name.ends_with("PvS_");
        let signature =
            signature_of(&name).or((is_operator(["_Znwm", "_Znam"]) && !is_placement).then_some(MALLOC));
        let is_free = *tracks_frees && (frees(&name) || is_operator(["_ZdlPv", "_ZdaPv"]) && !is_placement);
        if (signature.is_some() || is_free) && !seen.contains(&symbol.addresses.start) {
            seen.push(symbol.addresses.start);
            match signature {
                Some(signature) => found.push((Function::of(symbol), signature)),
                None => planned.extend(freeing(file, &Function::of(symbol), &[0])),
            }
        }
    }
    let mut bodies = Vec::new();
    for (function, signature) in &found {
        let exits = file.exits(function)?;
        let jumps_to_another = exits.bodies.iter().skip(1).any(|body| seen.contains(&body.start));
        // calloc's last jump is to memset.
        let stays_in_sight = !jumps_to_another && (exits.handovers.is_empty() || signature.count.is_some());
        if !tracks_frees && stays_in_sight && signature.old_block.or(signature.result).is_none() {
            let entry = Handler { action: Action::Ask, ..entry(function, *signature) };
            planned.extend(file.entry(function).map(|point| (point, entry)));
            bodies.extend(exits.bodies);
        } else {
            planned.extend(allocating(file, function, *signature)?);
        }
    }
    let bodies = unwatched.set(file.binary, &bodies);
    planned.sort_by_key(|(_, handler)| handler.role != ALLOCATED);
    // One function may end by jumping into another.
    let mut returns = Vec::new();
    planned.retain(|(point, handler)| match point {
        Point::Code { offset, .. } if handler.role == ALLOCATED => {
            !returns.contains(offset) && !bodies.iter().any(|body| body.contains(offset)) && {
                returns.push(*offset);
                true
            }
        }
        _ => true,
    });
    Ok(planned)
}

fn entry(function: &Function, signature: Signature) -> Handler {
    let argument = |index: Option<usize>, otherwise| {
        index.map_or(Fetch::constant(otherwise), |index| Fetch::argument(function.convention, index))
    };
    let fetches = vec![
        argument(Some(signature.size), 0),
        argument(signature.count, 1),
        argument(signature.old_block, 0),
        argument(signature.result, 0),
        argument(Some(0), 0),
    ];
    Handler { stack: StackPart::User, ..Handler::new(&function.name, ALLOCATE, Action::Allocate, fetches) }
}

fn allocating(file: &UserFile<'_>, function: &Function, signature: Signature) -> Result<Planned> {
    let entry = entry(function, signature);
    let exit = |result| Handler::new("", ALLOCATED, Action::Allocated, vec![result]);
    if signature.count.is_none() {
        return file.call(function, entry, &exit(Fetch::result()));
    }
    // calloc may end by jumping to memset, which returns its first argument.
    let exits = file.exits(function)?;
    let mut planned = file.each(&exits.returns, &exit(Fetch::result()));
    planned.extend(file.each(&exits.handovers, &exit(Fetch::argument(function.convention, 0))));
    planned.extend(file.entry(function).map(|point| (point, entry)));
    Ok(planned)
}

fn freeing(file: &UserFile<'_>, function: &Function, arguments: &[usize]) -> Planned {
    let mut fetches: Vec<_> =
        arguments.iter().map(|&index| Fetch::argument(function.convention, index)).collect();
    if let [only] = &mut fetches[..] {
        only.test = Some((Test::Unequal, 0));
    }
    Vec::from_iter(
        file.entry(function)
            .map(|point| (point, Handler::new(&function.name, FREE, Action::Report, fetches))),
    )
}

/// Anonymous mappings, unless they only reserve addresses. One that fails tells of an allocator that is about to.
fn system_calls(tracks_frees: bool) -> Planned {
    let argument = |index| Fetch::argument(Convention::SystemCall, index);
    let (result, none) = (Fetch::result().only_if(Test::AtLeast, 1), Fetch::constant(0));
    let is_usable =
        argument(2).only_if(Test::AnyBits, (libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC).into());
    let is_anonymous = argument(3).only_if(Test::AnyBits, libc::MAP_ANONYMOUS.into());
    let map = |name, fetches| Handler {
        stack: StackPart::User,
        ..Handler::new(name, MAP, Action::MapMemory, fetches)
    };
    let (one, outcome) = (Fetch::constant(1), if tracks_frees { result.clone() } else { Fetch::result() });
    let mut planned = vec![
        (
            system_call(Sysno::mmap, true),
            map("mmap", vec![argument(1), one.clone(), none.clone(), outcome, none, is_usable, is_anonymous]),
        ),
        (
            system_call(Sysno::mremap, true),
            map("mremap", vec![argument(2), one, argument(0), result, argument(1)]),
        ),
    ];
    // It is probed at its entry, since another thread may be given the addresses before it returns.
    let unmap = Handler::new("munmap", UNMAP, Action::Report, vec![argument(0), argument(1)]);
    planned.push((system_call(Sysno::munmap, false), unmap));
    planned
}
