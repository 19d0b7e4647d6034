//! The fields of tracepoints.

use super::layout::FieldLayout;
use super::row::Notation;
use super::{Fetch, Step, TextSource};
use crate::capture::tracefs::Tracefs;

/// One field of a tracepoint, as its format gives it.
pub struct Declaration {
    pub name: String,
    pub type_name: String,
    offset: u16,
    size: u16,
    is_signed: bool,
}

impl Declaration {
    pub fn all_of(tracefs: &Tracefs, tracepoint: &str) -> Vec<Self> {
        let lines = tracefs.format(tracepoint);
        let all = lines.iter().filter_map(|line| Declaration::parse(line));
        all.filter(|field| {
            !field.name.starts_with("common_")
                && field.name != "__syscall_nr"
                && !(field.name.starts_with("__") && field.name.ends_with("_val"))
        })
        .collect()
    }

    /// `field:char comm[16]; offset:8; size:16; signed:0;`
    fn parse(line: &str) -> Option<Self> {
        let mut parts = line.trim().strip_prefix("field:")?.split(';').map(str::trim);
        let declaration = parts.next()?;
        let array = declaration.rsplit_once('[').filter(|_| declaration.ends_with(']'));
        let (declaration, length) = array.map_or((declaration, ""), |(start, _)| (start, "[]"));
        let (type_name, name) = declaration.split_at(declaration.rfind([' ', '*'])? + 1);
        let mut number = |key| parts.next()?.strip_prefix(key)?.parse::<u16>().ok();
        let (offset, size, is_signed) = (number("offset:")?, number("size:")?, number("signed:")? == 1);
        Some(Self {
            name: name.into(),
            type_name: format!("{}{length}", type_name.trim()),
            offset,
            size,
            is_signed,
        })
    }

    /// Returns `None` for an array of numbers.
    fn fetch(&self) -> Option<Fetch> {
        let (is_array, is_of_chars) = (
            self.type_name.ends_with("[]"),
            self.type_name.contains("char") && !self.type_name.contains("unsigned"),
        );
        let text = |source, fetch| Some(Fetch { text: Some((source, Fetch::MAX_TEXT_BYTES)), ..fetch });
        match (self.type_name.split(' ').next()?, is_array, is_of_chars) {
            ("__data_loc", _, true) => text(TextSource::AmongFields(0), Fetch::at(self.offset, 4, false)),
            ("__rel_loc", _, true) => {
                text(TextSource::AmongFields(self.offset.checked_add(4)?), Fetch::at(self.offset, 4, false))
            }
            (_, true, true) => {
                let address = Fetch::default().then(Step { offset: self.offset.into(), ..Step::default() });
                Some(Fetch {
                    text: Some((TextSource::AtValue, self.size.min(Fetch::MAX_TEXT_BYTES))),
                    ..address
                })
            }
            (_, true, false) if self.size == 4 && self.name.ends_with("addr") => {
                Some(Fetch { notation: Notation::Ipv4, ..Fetch::at(self.offset, 4, false) })
            }
            (_, false, _) if matches!(self.size, 1 | 2 | 4 | 8) => {
                let fetch = Fetch::at(self.offset, self.size as u8, self.is_signed)
                    .narrowed(self.size as u8, self.is_signed);
                Some(if self.type_name.contains('*') {
                    Fetch { notation: Notation::Address, ..fetch }
                } else {
                    fetch
                })
            }
            _ => None,
        }
    }

    /// The format gives every argument of a system call eight unsigned bytes, so its type has to tell.
    pub fn as_argument(&self, register: Fetch) -> Fetch {
        const NOT_TEXTS: [&str; 7] = ["buf", "ubuf", "optval", "msg", "u_msg_ptr", "to", "buffer"];
        let is_path =
            self.type_name == "const char *" || self.type_name == "char *" && self.name.ends_with("name");
        match self.type_name.trim_start_matches("const ") {
            _ if is_path && !NOT_TEXTS.contains(&&*self.name) => {
                Fetch { text: Some((TextSource::AtValue, Fetch::MAX_TEXT_BYTES)), ..register }
            }
            name if name.contains('*') || self.name == "addr" => {
                Fetch { notation: Notation::Address, ..register }
            }
            "int" | "pid_t" | "clockid_t" | "key_t" | "mqd_t" | "timer_t" | "__s32" => {
                register.narrowed(4, true)
            }
            _ if self.name == "fd" => register.narrowed(4, true),
            "unsigned int" | "unsigned" | "u32" | "__u32" | "uid_t" | "gid_t" => register.narrowed(4, false),
            "umode_t" => register.narrowed(2, false),
            _ => register.narrowed(8, true),
        }
    }
}

pub fn layout_of(declarations: &[Declaration]) -> FieldLayout {
    let mut layout = FieldLayout::default();
    for declaration in declarations {
        match (declaration.fetch(), &*declaration.name) {
            (Some(fetch), name) => layout.add(name, &declaration.type_name, fetch, true),
            (None, "args") => {
                for index in 0..(declaration.size / 8).min(6) {
                    let fetch = Fetch::at(declaration.offset.saturating_add(8 * index), 8, true);
                    layout.add(&format!("arg{index}"), "", fetch, true);
                }
            }
            (None, _) => {}
        }
    }
    layout
}
