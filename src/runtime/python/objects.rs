//! CPython's objects in general: their types, their frames, and the collector's lists of them.

use std::cell::RefCell;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashMap;

use super::code::{Code, string};
use super::layout::list;
use super::{LANGUAGE, PythonLayout};
use crate::memory::ProcessMemory;
use crate::runtime::heap::AddressSet;

/// These are bits of `tp_flags`.
pub mod flags {
    pub const INLINE_VALUES: u64 = 1 << 2;
    pub const MANAGED_WEAKREF: u64 = 1 << 3;
    pub const MANAGED_DICT: u64 = 1 << 4;
    pub const HEAP_TYPE: u64 = 1 << 9;
    pub const COLLECTED: u64 = 1 << 14;
    pub const INT: u64 = 1 << 24;
    pub const LIST: u64 = 1 << 25;
    pub const TUPLE: u64 = 1 << 26;
    pub const STR: u64 = 1 << 28;
    pub const DICT: u64 = 1 << 29;
    pub const TYPE: u64 = 1 << 31;
}

/// The collector's two links come before an object.
pub const LINK_BYTES: u64 = 16;

pub struct Type {
    pub name: String,
    /// This is the name of the nearest type in its line that is written in C, or its own.
    pub built_on: String,
    pub flags: u64,
    pub basic_size: u64,
    /// The basic size of the class in its line that is derived from `object` directly.
    pub root_size: u64,
    pub item_size: u64,
    pub dict_offset: i64,
    pub weak_list_offset: u64,
    /// Its instances' inline values go by these keys.
    pub shared_keys: u64,
    /// These are the slots and the members that hold objects, by offset.
    pub members: Vec<(u64, String)>,
}

impl Type {
    pub fn has(&self, flag: u64) -> bool {
        self.flags & flag != 0
    }

    /// Returns the offset of a slot or a member.
    pub fn member(&self, name: &str) -> Option<u64> {
        self.members.iter().find(|(_, own)| own == name).map(|&(offset, _)| offset)
    }
}

pub struct Objects<'a> {
    pub layout: &'a PythonLayout,
    pub memory: &'a dyn ProcessMemory,
    types: Rc<RefCell<FxHashMap<u64, Rc<Type>>>>,
}

impl<'a> Objects<'a> {
    pub fn new(layout: Option<&'a PythonLayout>, memory: &'a dyn ProcessMemory) -> Result<Self> {
        let layout = layout.context(LANGUAGE.known_versions)?;
        Ok(Self { layout, memory, types: Rc::default() })
    }

    /// Returns a reader of the same process that shares what is known of its types.
    pub fn through<'b>(&'b self, memory: &'b dyn ProcessMemory) -> Objects<'b> {
        Objects { layout: self.layout, memory, types: self.types.clone() }
    }

    /// `offset` is that of a field in a build with the global lock, whose objects have a shorter header.
    pub fn place_of(&self, object: u64, offset: u64) -> u64 {
        object.wrapping_add(offset + u64::from(self.layout.frames.more_header))
    }

    pub fn field(&self, object: u64, offset: u64) -> u64 {
        self.memory.word(self.place_of(object, offset), 0u8)
    }

    /// Returns `None` unless there is a living object, so any word may be asked about.
    pub fn type_of(&self, object: u64) -> Option<Rc<Type>> {
        let place =
            Some(object).filter(|object| object.is_multiple_of(8) && (1 << 16..1 << 48).contains(object))?;
        let address = Code::is_alive(self.layout, self.memory, place).then(|| self.field(place, 8))?;
        if let Some(known) = self.types.borrow().get(&address) {
            return Some(known.clone());
        }
        let found = Rc::new(self.read_type(address)?);
        self.types.borrow_mut().insert(address, found.clone());
        Some(found)
    }

    /// The words are those of `PyTypeObject`, which is the same in all versions this far.
    fn read_type(&self, address: u64) -> Option<Type> {
        const FLAGS: u64 = 168;
        /// uvloop's loop has a buffer of 250 KiB inside it.
        const MAX_BASIC_SIZE: u64 = 1 << 20;
        let memory = self.memory;
        let is_a_metatype = |address| self.field(address, FLAGS) & flags::TYPE != 0;
        let (metatype, words) = (self.field(address, 8), memory.words::<37>(self.place_of(address, 0))?);
        let root = self.field(self.field(metatype, 8), 8);
        (is_a_metatype(metatype)
            && is_a_metatype(root)
            && (16..MAX_BASIC_SIZE).contains(&words[4])
            && words[5] <= 64)
            .then_some(())?;
        let name_of = |address| {
            Some(String::from_utf8_lossy(&memory.c_string(self.field(address, 24), 128)?).into_owned())
        };
        let line =
            Vec::from_iter(list(memory, address, 256 + u16::from(self.layout.frames.more_header)).take(64));
        let is_in_c = |name: &String| {
            name.contains('.') || ["set", "frozenset", "bytearray", "module"].contains(&&**name)
        };
        let name = name_of(address)?;
        Some(Type {
            built_on: line.iter().filter_map(|&base| name_of(base)).find(is_in_c).unwrap_or(name.clone()),
            name,
            flags: words[21],
            basic_size: words[4],
            root_size: line.iter().rev().nth(1).map_or(words[4], |&root| self.field(root, 32)),
            item_size: words[5],
            dict_offset: words[36] as i64,
            weak_list_offset: words[26],
            // A heap type ends with its buffer functions, three names, and these keys.
            shared_keys: if words[21] & flags::HEAP_TYPE != 0 { memory.word(words[20], 40u8) } else { 0 },
            members: line.iter().flat_map(|&base| self.members(self.field(base, 240))).collect(),
        })
    }

    fn members(&self, table: u64) -> impl Iterator<Item = (u64, String)> {
        const OBJECT_KINDS: [u32; 2] = [6, 16];
        let entries = (0..256)
            .map_while(move |index| self.memory.words(table.checked_add(40 * index).filter(|_| table != 0)?));
        entries
            .take_while(|&[name, _, _]| name != 0)
            .filter(|&[_, kind, _]| OBJECT_KINDS.contains(&(kind as u32)))
            .filter_map(|[name, _, offset]| {
                Some((offset, String::from_utf8_lossy(&self.memory.c_string(name, 128)?).into()))
            })
    }

    pub fn text(&self, object: u64) -> Option<String> {
        self.type_of(object).filter(|kind| kind.has(flags::STR))?;
        string(self.layout, self.memory, object)
    }

    /// Returns the value of an integer that has one digit.
    pub fn small_number(&self, object: u64) -> Option<u32> {
        self.type_of(object).filter(|kind| kind.has(flags::INT)).map(|_| self.field(object, 24) as u32)
    }

    /// Gives each interpreter's modules, with their names.
    pub fn modules(&self) -> Result<Vec<(String, u64)>> {
        let is_a_module = |object| self.type_of(object).is_some_and(|kind| kind.built_on == "module");
        let is_sys =
            |[key, value]: [u64; 2]| self.text(key).is_some_and(|name| name == "sys") && is_a_module(value);
        let mut registries = Vec::from_iter(self.interpreter_words().map(|(_, word)| word));
        registries.retain(|&dict| self.entries(dict).take(4).any(is_sys));
        ensure!(
            !registries.is_empty(),
            "the interpreter has no modules\nIt may be starting or ending; try again."
        );
        let entries = registries.into_iter().flat_map(|dict| self.entries(dict));
        Ok(entries.filter_map(|[name, module]| Some((self.text(name)?, module))).collect())
    }

    /// From 3.15 on, a thread's list of frames ends with one that runs no code.
    pub fn is_base_frame(&self, frame: u64) -> bool {
        const OWNED_BY_INTERPRETER: u8 = 3;
        self.layout.minor >= 15
            && self.memory.word(frame, self.layout.frames.owner) as u8 == OWNED_BY_INTERPRETER
            && self.memory.word(frame, self.layout.frames.previous) == 0
    }

    /// Returns where the items of a tuple are, and their number.
    pub fn tuple(&self, object: u64) -> Option<(u64, u64)> {
        self.type_of(object).filter(|kind| kind.has(flags::TUPLE))?;
        Some((self.place_of(object, if self.layout.minor >= 14 { 32 } else { 24 }), self.field(object, 16)))
    }

    pub fn code_of(&self, frame: u64) -> u64 {
        self.memory.word(frame, self.layout.frames.code) & !7
    }

    pub fn first_local(&self, frame: u64) -> Option<u64> {
        Some(frame.wrapping_add(match self.layout.frames.has_heap_frames != 0 {
            true => self.type_of(frame)?.basic_size - 8,
            false => (u64::from(self.layout.frames.owner) | 7) + 1,
        }))
    }

    /// Returns where the names of a frame's variables are, and their number.
    pub fn names_of_locals(&self, frame: u64) -> Option<(u64, u64)> {
        let names_before_file = if self.layout.minor <= 10 { 32 } else { 16 };
        self.tuple(
            self.memory.word(self.code_of(frame), self.layout.frames.file.checked_sub(names_before_file)?),
        )
    }

    /// Returns what a path such as `self.pool` means in a frame.
    pub fn value_at(&self, frame: u64, path: &str) -> Option<u64> {
        let mut names = path.split('.');
        let variable = self.variable(frame, names.next()?)?;
        names.try_fold(variable, |object, name| self.attribute_or_slot(object, name))
    }

    /// Returns what a name means in a frame: a local variable, one of an enclosing function, or a global.
    fn variable(&self, frame: u64, name: &str) -> Option<u64> {
        const CELL_CONTENTS: u64 = 16;
        let mut lists = vec![self.names_of_locals(frame)?];
        if self.layout.minor <= 10 {
            // The names of cells and of free variables have lists of their own, and an argument may also be a cell.
            let list = |before| {
                self.tuple(
                    self.memory.word(self.code_of(frame), self.layout.frames.file.checked_sub(before)?),
                )
            };
            lists.extend([list(16)?, list(24)?]);
        }
        let index_in = |list: usize| {
            Some(
                self.position_in(lists[list], name)?
                    + lists[..list].iter().map(|(_, count)| count).sum::<u64>(),
            )
        };
        let Some(index) = (0..lists.len()).rev().find_map(index_in) else {
            return self.entry(self.globals_of(frame), name);
        };
        // From 3.14 on, the low bits of a slot are flags.
        let value = self.memory.word(self.first_local(frame)?, 8 * index) & !3;
        Some(if self.type_of(value)?.name == "cell" { self.field(value, CELL_CONTENTS) } else { value })
    }

    /// Tells whether code refers to a global or an attribute of this name.
    pub fn code_uses_name(&self, code: u64, name: &str) -> bool {
        let offset = if self.layout.minor <= 10 { 64 } else { 32 };
        self.tuple(self.field(code, offset)).is_some_and(|names| self.position_in(names, name).is_some())
    }

    fn position_in(&self, (names, count): (u64, u64), name: &str) -> Option<u64> {
        const MAX_NAMES: u64 = 4096;
        (0..count.min(MAX_NAMES))
            .find(|index| self.text(self.memory.word(names, 8 * index)).as_deref() == Some(name))
    }

    fn globals_of(&self, frame: u64) -> u64 {
        let offset: u8 = match self.layout.minor {
            ..=10 => 48,
            11 => 8,
            _ => 24,
        };
        self.memory.word(frame, offset)
    }

    /// Gives the words of the interpreters' and the runtime's own structs, whose layouts change with every version.
    pub fn interpreter_words(&self) -> impl Iterator<Item = (u64, u64)> {
        const SEARCHED_BYTES: u64 = 12 << 10;
        let structs = self.layout.interpreters(self.memory).chain([self.layout.frames.interpreters]);
        let places = structs
            .flat_map(|start| (0..SEARCHED_BYTES).step_by(8).map(move |offset| start.wrapping_add(offset)));
        places.map(|place| (place, self.memory.word(place, 0u8)))
    }

    /// Gives every object that the collector tracks. Each generation is a ring, whose head is found by its links.
    pub fn tracked(&self) -> impl Iterator<Item = (u64, Rc<Type>)> {
        let follow = |link: u64, offset: u8| self.memory.word(link, offset) & !3;
        let is_a_head = move |&(head, next): &(u64, u64)| {
            let first = || self.type_of((next & !3).wrapping_add(LINK_BYTES));
            next != head
                && next != 0
                && follow(next & !3, 8) == head
                && follow(follow(head, 8), 0) == head
                && first().is_some_and(|kind| kind.has(flags::COLLECTED))
        };
        let (mut heads, mut seen) = (
            Vec::from_iter(self.interpreter_words().filter(is_a_head).map(|(head, _)| head)),
            AddressSet::default(),
        );
        heads.retain(|&head| seen.insert(head));
        let mut next = 0;
        std::iter::from_fn(move || {
            loop {
                let object = next + LINK_BYTES;
                match self.type_of(object).filter(|_| seen.insert(next)) {
                    Some(kind) => {
                        next = follow(next, 0) & ((1 << 48) - 1);
                        return Some((object, kind));
                    }
                    None => next = follow(heads.pop()?, 0) & ((1 << 48) - 1),
                }
            }
        })
    }
}
