//! Finding probes in a program or a library.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use wildmatch::WildMatch;

use super::kernel::MAX_MATCHES;
use super::layout::FieldLayout;
use super::{Action, Fetch, Handler, Planned, Role, linked, usdt};
use crate::arch::{self, Condition, Convention, Exits, native};
use crate::capture::Point;
use crate::elf::Binary;
use crate::elf::debuginfod::Downloads;
use crate::elf::symbols::{Symbol, SymbolKind, Symbols};
use crate::host::host;
use crate::text::printable_path;
use crate::types::{Dwarf, Signature};
use crate::units::LinkAddress;
use crate::unwind::frame_is_gone;

pub struct UserFile<'a> {
    pub binary: &'a Binary,
    debug_dirs: &'a [PathBuf],
    symbols: OnceCell<Symbols<'a>>,
    dwarf: OnceCell<Option<Rc<Dwarf>>>,
}

pub struct Function {
    pub name: String,
    pub convention: Convention,
    /// The compiler has made this copy, as for `.isra`, and may have changed its arguments.
    is_a_clone: bool,
    addresses: std::ops::Range<LinkAddress>,
}

impl<'a> UserFile<'a> {
    pub fn new(binary: &'a Binary, debug_dirs: &'a [PathBuf]) -> Self {
        Self { binary, debug_dirs, symbols: OnceCell::new(), dwarf: OnceCell::new() }
    }

    pub fn symbols(&self) -> &Symbols<'a> {
        self.symbols.get_or_init(|| Symbols::read(self.binary, self.debug_dirs))
    }

    pub fn dwarf(&self, user: Option<&dyn Downloads>) -> Option<&Rc<Dwarf>> {
        self.dwarf.get_or_init(|| Dwarf::of(self.binary, self.debug_dirs, user)).as_ref()
    }

    pub fn signature(&self, function: &Function) -> Option<Signature> {
        let signature = self.dwarf(None)?.signature(function.addresses.start)?;
        Some(Signature { follows_abi: signature.follows_abi && !function.is_a_clone, ..signature })
    }

    /// `libc` and `c` both mean `libc.so.6`.
    pub fn is_named(&self, wanted: &str) -> bool {
        if wanted.contains('/') {
            let path = Path::new(wanted);
            return self.binary.path == path
                || host().resolve(path).is_ok_and(|path| self.binary.path == path);
        }
        let name = self.binary.name();
        let is_start = |start: &str| {
            name.strip_prefix(start).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '-']))
        };
        let links =
            linked::on_path(wanted.as_ref()).into_iter().chain([self.binary.path.with_file_name(wanted)]);
        is_start(wanted)
            || is_start(&format!("lib{wanted}"))
            || links.flat_map(|link| host().resolve(&link)).any(|path| path == self.binary.path)
    }

    fn point(&self, address: LinkAddress, semaphore: Option<LinkAddress>) -> Option<Point> {
        let elf = self.binary.elf().filter(|_| self.binary.copied.is_none())?;
        let offset_of = |address| Some(elf.locate(address)?.0);
        let offset = offset_of(address).filter(|_| arch::is_safe_to_probe(self.binary, address))?;
        let is_code = |segment: &crate::elf::headers::Segment| {
            segment.is_code
                && offset.0.checked_sub(segment.offset.0).is_some_and(|within| within < segment.size.0)
        };
        let file = elf.segments.iter().any(is_code).then(|| elf.file.clone())?;
        Some(Point::Code { file, offset, semaphore: semaphore.and_then(offset_of) })
    }

    /// Finds a function by its name in stacks or its symbol; failing those, as a glob. One for each address.
    pub fn functions(&self, wanted: &str) -> Result<Vec<Function>> {
        let last_word = wanted.rsplit(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap_or(wanted);
        // Demangling is slow, and a symbol holds the last word of its name.
        let is_exact = |symbol: &&Symbol| {
            symbol.name == wanted || symbol.name.contains(last_word) && symbol.plain_name() == wanted
        };
        let mut found: Vec<_> = self.symbols().functions().filter(is_exact).collect();
        if found.is_empty() && wanted.contains(['*', '?']) {
            let glob = WildMatch::new(wanted);
            found.extend(self.symbols().functions().filter(|symbol| glob.matches(&symbol.plain_name())));
        }
        let path = printable_path(&self.binary.path);
        if found.is_empty()
            && self
                .symbols()
                .all
                .iter()
                .any(|symbol| symbol.kind == SymbolKind::Ifunc && symbol.name == wanted)
        {
            bail!(
                "{wanted} in {path} only chooses one of several functions as the program starts\n\
                 Probe those, with 'uprobe:__{wanted}_*'; that needs the file's debug package."
            );
        }
        found.sort_by_key(|symbol| (symbol.addresses.start, symbol.name.starts_with('_'), symbol.name.len()));
        found.dedup_by_key(|symbol| symbol.addresses.start);
        ensure!(
            found.is_empty() || self.binary.copied.is_none(),
            "{path} cannot be probed, since only a copy of it could be read\n\
             Run the program from a file that root may open; a FUSE mount needs allow_other."
        );
        ensure!(
            found.len() <= MAX_MATCHES,
            "{wanted} matches more than {MAX_MATCHES} functions in {path}\nNarrow it."
        );
        Ok(found.into_iter().map(Function::of).collect())
    }

    pub fn entry(&self, function: &Function) -> Option<Point> {
        self.point(
            if function.convention.task().is_some() {
                arch::after_stack_check(self.binary, &function.addresses)
            } else {
                function.addresses.start
            },
            None,
        )
    }

    pub fn exits(&self, function: &Function) -> Result<Exits> {
        let extent = |address| self.symbols().extent(address);
        let whole = Some(function.addresses.clone())
            .filter(|whole| !whole.is_empty())
            .or_else(|| extent(function.addresses.start));
        whole.and_then(|whole| arch::exits(self.binary, whole, extent, |place| frame_is_gone(self.binary, place))).with_context(|| {
            format!("cannot tell where {} returns, since its code cannot be decoded\nUse a span between two probes: START..END.", function.name)
        })
    }

    /// On a task's stack, the entry that is probed lies past the place that is jumped to.
    pub fn rejoins(&self, function: &Function) -> Planned {
        let jumps = self
            .exits(function)
            .ok()
            .filter(|_| function.convention.task().is_none())
            .into_iter()
            .flat_map(|exits| exits.rejoins);
        let handler = |condition: Condition| {
            Handler::new(
                &function.name,
                Role::Rejoin(condition),
                Action::Report,
                vec![Fetch::register(condition.operand())],
            )
        };
        jumps.flat_map(|(jump, condition)| self.each(&[jump], &handler(condition))).collect()
    }

    pub fn each(&self, addresses: &[LinkAddress], handler: &Handler) -> Planned {
        addresses.iter().filter_map(|&address| Some((self.point(address, None)?, handler.clone()))).collect()
    }

    /// Returns come first, so that no entry lacks one. A function that ends by jumping to code that we
    /// cannot follow is caught in its callers: those in this file at once, and others as they turn up.
    pub fn call(&self, function: &Function, mut entry: Handler, exit: &Handler) -> Result<Planned> {
        let exits = self.exits(function)?;
        let mut planned = self.each(&exits.returns, exit);
        if !exits.handovers.is_empty() && function.convention.task().is_none() {
            let in_caller = Handler { is_past_return: true, ..exit.clone() };
            if let Some((elf, text)) = self.binary.elf().and_then(|elf| Some((elf, elf.section(".text")?))) {
                let (code, extent) =
                    (elf.contents(text).unwrap_or_default(), |address| self.symbols().extent(address));
                let callers = arch::return_addresses(
                    self.binary,
                    (text.address, &code),
                    function.addresses.start,
                    extent,
                );
                planned.extend(self.each(&callers, &in_caller));
            }
            entry.fetches.truncate(Handler::MAX_FETCHES - 1);
            entry.fetches.push(Fetch::operand(native::RETURN_ADDRESS));
            entry.for_callers = Some(in_caller.into());
        }
        planned.extend(self.entry(function).map(|point| (point, entry)));
        Ok(planned)
    }

    /// Gives each probe with its name, as `PROVIDER:NAME`.
    pub fn markers(&self, pattern: &str) -> Vec<(String, Point, FieldLayout)> {
        // DTrace writes a dash where the note has two underscores.
        let globs = [pattern, &pattern.replace('-', "__")].map(WildMatch::new);
        let describe = |marker: usdt::Marker| {
            let name = format!("{}:{}", marker.provider, marker.name);
            let point = self
                .point(marker.address, marker.semaphore)
                .filter(|_| globs.iter().any(|glob| glob.matches(&name)))?;
            Some((name, point, marker.layout(|symbol| self.symbols().address_of(symbol))))
        };
        self.binary.elf().map(usdt::markers).into_iter().flatten().filter_map(describe).collect()
    }
}

impl Function {
    pub fn of(symbol: &Symbol) -> Self {
        Self {
            name: symbol.plain_name(),
            convention: symbol.convention(),
            is_a_clone: symbol.name.contains('.'),
            addresses: symbol.addresses.clone(),
        }
    }
}
