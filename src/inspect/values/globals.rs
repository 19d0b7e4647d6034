//! Finding a global among a process's files, and reading its memory now.

use std::cell::OnceCell;
use std::rc::Rc;

use anyhow::{Context, Result, anyhow, bail};

use crate::elf::debuginfod::Downloads;
use crate::elf::symbols::{SymbolKind, Symbols};
use crate::elf::{Binary, SymbolTable};
use crate::inferior::Inferior;
use crate::nearest::Nearest;
use crate::probe::evaluate::{Bits, Machine, Typing, Value, ValueLocation};
use crate::text::{printable, printable_path};
use crate::types::{Catalogue, Dwarf, Storage, Type, Variable, where_to_get};
use crate::units::{Address, LinkAddress, LoadBias};

pub struct Globals<'a> {
    inferior: &'a Inferior,
    user: &'a dyn Downloads,
    /// The program comes first.
    files: Vec<File<'a>>,
}

struct File<'a> {
    binary: &'a Binary,
    bias: LoadBias,
    symbols: OnceCell<Symbols<'a>>,
    dwarf: OnceCell<Option<Rc<Dwarf>>>,
}

impl<'a> Globals<'a> {
    pub fn new(inferior: &'a Inferior, user: &'a dyn Downloads) -> Self {
        let files = inferior.files().into_iter().filter(|(binary, _)| binary.path.is_absolute());
        Self {
            inferior,
            user,
            files: files
                .map(|(binary, bias)| File { binary, bias, symbols: OnceCell::new(), dwarf: OnceCell::new() })
                .collect(),
        }
    }

    fn dwarf<'f>(&self, file: &'f File<'a>) -> Option<&'f Rc<Dwarf>> {
        file.dwarf.get_or_init(|| Dwarf::of(file.binary, &self.inferior.debug_dirs, Some(self.user))).as_ref()
    }

    fn symbols<'f>(&self, file: &'f File<'a>) -> &'f Symbols<'a> {
        file.symbols.get_or_init(|| Symbols::read(file.binary, &self.inferior.debug_dirs))
    }

    pub fn unreadable(&self, address: u64) -> String {
        match (address, &self.inferior.core) {
            (..4096, _) => "a pointer on the way is null\nPrint the parts before it.".into(),
            (_, Some(_)) => format!(
                "the core has nothing at {address:#x}\nCheck the pointers on the way, and any note on what the core lacks."
            ),
            (_, None) => format!(
                "nothing is mapped at {address:#x}\nCheck the pointers on the way; --pause keeps them from changing."
            ),
        }
    }

    pub fn symbol_at(&self, address: Address) -> Option<String> {
        let (binary, bias) = self.inferior.file_below(address)?;
        let (file, place) = (
            self.files.iter().find(|file| file.binary.id == binary.id)?,
            LinkAddress(address.0.wrapping_sub(bias.0)),
        );
        binary.elf()?.sections.iter().find(|section| section.addresses().contains(&place))?;
        self.symbols(file).name_of(place)
    }

    /// Returns the first file that has a variable's symbol, and its address.
    fn by_symbol(&self, name: &str) -> Option<(&File<'a>, Address)> {
        self.files.iter().find_map(|file| {
            let found = self
                .symbols(file)
                .all
                .iter()
                .find(|symbol| symbol.kind == SymbolKind::Data && symbol.name == name)?;
            Some((file, file.bias.apply(found.addresses.start)))
        })
    }

    pub fn why_untyped(&self, name: &str) -> Option<anyhow::Error> {
        let (file, _) = self
            .by_symbol(name)
            .filter(|_| matches!(self.variable(name), Ok(Value { typing: Typing::Raw(_), .. })))?;
        let (name, path) = (printable(name), printable_path(&file.binary.path));
        Some(anyhow!(
            "{path} has no type information for {name}\n{} Or cast it, as in (int){name}.",
            where_to_get(file.binary)
        ))
    }

    /// `source` is the file that a static variable was asked for in.
    fn in_dwarf(&self, file: &File<'a>, source: Option<&str>, name: &str) -> Result<Option<Value<u64>>> {
        let mut found = self.dwarf(file).map(|dwarf| dwarf.variables(name)).unwrap_or_default();
        found.retain(|one| source.is_none_or(|source| std::path::Path::new(&one.file).ends_with(source)));
        let rank = |one: &Variable| (one.is_scoped, !one.is_external);
        found.sort_by_key(rank);
        let Some(first) = found.first() else { return Ok(None) };
        if let Some(other) =
            found.iter().find(|other| rank(other) == rank(first) && other.storage != first.storage)
        {
            let base = |one: &Variable| one.file.rsplit('/').next().unwrap_or_default().to_owned();
            match first.is_scoped {
                true => bail!(
                    "several variables are named {name}\nGive its function, class or namespace, as in SCOPE::{name}."
                ),
                false => bail!(
                    "several variables are named {name}\nGive its file, as in '{}'::{name} or '{}'::{name}.",
                    base(first),
                    base(other)
                ),
            }
        }
        // A program that uses a library's variable has the only copy that counts.
        let copy = || {
            let program = self.files.first().filter(|_| first.is_external && !first.is_scoped)?;
            Some(program.bias.apply(SymbolTable::exported(program.binary.elf()?, name)?))
        };
        let place = match first.storage {
            Storage::At(address) => ValueLocation::At(copy().unwrap_or(file.bias.apply(address)).0),
            Storage::Constant(value) => ValueLocation::Is(value as u64),
            Storage::ThreadLocal => bail!("each thread has a {name} of its own, and those are not read"),
        };
        Ok(Some(Value::typed(first.of.clone(), place)))
    }

    fn lacks_types(&self) -> Option<String> {
        let program = self.files.first().filter(|file| self.dwarf(file).is_none())?.binary;
        Some(format!("{} has no type information. {}", printable_path(&program.path), where_to_get(program)))
    }
}

impl Machine for Globals<'_> {
    type Word = u64;

    fn constant(&self, value: i64) -> u64 {
        value as u64
    }

    fn known(&self, word: &u64) -> Option<i64> {
        Some(*word as i64)
    }

    fn add(&self, word: u64, offset: i64) -> Result<u64> {
        Ok(word.wrapping_add_signed(offset))
    }

    fn load(&self, address: u64, bytes: u8) -> Result<u64> {
        let mut word = [0; 8];
        self.inferior
            .memory
            .read(Address(address), &mut word[..bytes.min(8).into()])
            .with_context(|| self.unreadable(address))?;
        Ok(u64::from_le_bytes(word))
    }

    fn narrow(&self, word: u64, bits: Bits) -> Result<u64> {
        Ok(bits.apply(word))
    }

    fn variable(&self, whole: &str) -> Result<Value<u64>> {
        let (source, name) = whole
            .split_once("::")
            .filter(|(source, _)| source.contains('.'))
            .map_or((None, whole), |(source, name)| (Some(source), name));
        for (index, file) in self.files.iter().enumerate() {
            if let Some(value) = self.in_dwarf(file, source, name)? {
                return Ok(value);
            }
            if let Some((of, value)) =
                self.dwarf(file).and_then(|dwarf| dwarf.clone().enumerator(whole)).filter(|_| index == 0)
            {
                return Ok(Value::typed(of, ValueLocation::Is(value as u64)));
            }
            // A library's variable of the same name would be another one, unless the program has only a copy of it.
            let is_own = self.symbols(file).address_of(name).is_some()
                && file.binary.elf().and_then(|elf| SymbolTable::exported(elf, name)).is_none();
            if is_own && source.is_none() {
                break;
            }
        }
        let (_, address) = self.by_symbol(whole).ok_or_else(|| {
            let in_dwarf = self
                .files
                .iter()
                .filter_map(|file| self.dwarf(file))
                .flat_map(|dwarf| dwarf.variable_names());
            let symbols = self
                .files
                .iter()
                .flat_map(|file| &self.symbols(file).all)
                .filter(|symbol| symbol.kind == SymbolKind::Data);
            let nearest =
                Nearest::among(name, in_dwarf.chain(symbols.map(|symbol| &*symbol.name))).suggestion();
            let remedy =
                self.lacks_types().unwrap_or("Only globals and static variables can be read.".into());
            anyhow!("no such variable: {}\n{nearest}{remedy}", printable(whole))
        })?;
        Ok(Value { typing: Typing::Raw(None), place: ValueLocation::At(address.0) })
    }

    fn type_named(&self, name: &str) -> Result<Type> {
        let all = || self.files.iter().filter_map(|file| self.dwarf(file));
        all().find_map(|dwarf| dwarf.clone().named(name)).ok_or_else(|| {
            let nearest = Nearest::among(name, all().flat_map(|dwarf| dwarf.names())).suggestion();
            anyhow!(
                "no such type: {name}\n{nearest}{}",
                self.lacks_types().unwrap_or("The compiler describes only the types that are used.".into())
            )
        })
    }
}
