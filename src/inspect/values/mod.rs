//! Reading a process's globals by their names and types.

mod globals;

use anyhow::{Context, Result, bail, ensure};

use self::globals::Globals;
use crate::elf::debuginfod::Downloads;
use crate::inferior::Inferior;
use crate::probe::evaluate::{Evaluator, Typing, Untyped, Value, ValueLocation};
use crate::probe::field::Field;
use crate::probe::syntax::{Scanner, SyntaxError};
use crate::text::until_nul;
use crate::types::{Shape, Type};
use crate::units::Address;

pub struct Request {
    pub text: String,
    field: Field,
    /// This many values in a row are wanted, as with gdb's `@`.
    count: Option<Field>,
}

impl Request {
    pub fn parse(text: &str) -> Result<Self, SyntaxError> {
        let mut scanner = Scanner::for_globals(text);
        let field = Field::parse(&mut scanner)?;
        let count = scanner.take("@").then(|| Field::parse(&mut scanner)).transpose()?;
        match scanner.rest().is_empty() {
            true => Ok(Self { text: text.trim().into(), field, count }),
            false => Err(scanner.error("expected the end")),
        }
    }
}

pub enum Datum {
    Integer(i128),
    Character(i128),
    Boolean(bool),
    Float(f64),
    Single(f32),
    Enumerator(String),
    /// It has a symbol's name or a text, if it points to one.
    Pointer(Address, Option<Box<Datum>>),
    Symbol(String),
    Text {
        bytes: Vec<u8>,
        is_cut: bool,
    },
    Array {
        items: Vec<Datum>,
        is_cut: bool,
    },
    Record(Vec<(String, Datum)>),
    /// This says why it is not shown.
    Missing(String),
}

pub struct ValueReader<'a> {
    evaluator: Evaluator<Globals<'a>>,
    inferior: &'a Inferior,
    max_items: u64,
    /// Arrays of arrays would multiply the limit on items.
    values_left: u64,
}

impl<'a> ValueReader<'a> {
    pub fn new(inferior: &'a Inferior, user: &'a dyn Downloads, max_items: u64) -> Self {
        Self { evaluator: Evaluator(Globals::new(inferior, user)), inferior, max_items, values_left: 0 }
    }

    /// Returns the name of its type too.
    pub fn read(&mut self, request: &Request) -> Result<(String, Datum)> {
        self.evaluate(request).map_err(|error| {
            // A variable without a type is one of a file without debug information.
            let mut names = request.field.names().into_iter().filter(|_| error.is::<Untyped>());
            names.find_map(|name| self.evaluator.0.why_untyped(name)).unwrap_or(error)
        })
    }

    fn evaluate(&mut self, Request { field, count, .. }: &Request) -> Result<(String, Datum)> {
        const MAX_VALUES: u64 = 1 << 20;
        self.values_left = MAX_VALUES;
        if let Field::Text { address, length } = field {
            let mut length = length.as_ref().map(|length| self.evaluator.number_of(length)).transpose()?;
            let mut value = self.evaluator.evaluate(address)?;
            if let Some([text, own_length]) = value.resolved_type().as_ref().and_then(Type::counted_text) {
                length = Some(length.map_or_else(
                    || self.evaluator.number(self.evaluator.member(&value, &own_length)?),
                    Ok,
                )?);
                value = self.evaluator.member(&value, &text)?;
            }
            return Ok(("char []".into(), self.text(self.evaluator.number(value)?, length)?));
        }
        let mut value = self.evaluator.evaluate(field)?;
        if let Some(count) = count {
            let (Typing::Typed(item), ValueLocation::At(_)) = (&value.typing, &value.place) else {
                bail!("@ goes after a value that is in memory, as in *pointer@3")
            };
            let count = Some(self.evaluator.number_of(count)?)
                .filter(|&count| count as i64 > 0)
                .context("the count after @ has to be above zero")?;
            value.typing = Typing::Typed(item.clone().array(Some(count)));
        }
        match (&value.typing, &value.place) {
            (Typing::Typed(of), _) => Ok((of.name(), self.datum(&value, 0)?)),
            (Typing::Raw(_), ValueLocation::Is(word)) => {
                Ok(("long".into(), Datum::Integer(raw_number(field, *word))))
            }
            (Typing::Raw(_), _) => Err(Untyped.into()),
        }
    }

    fn datum(&mut self, value: &Value<u64>, depth: usize) -> Result<Datum> {
        const MAX_DEPTH: usize = 20;
        let of = value.resolved_type().unwrap_or_else(Type::void);
        self.values_left = self.values_left.saturating_sub(1);
        let (size, number) = (of.size().unwrap_or_default().0, || self.evaluator.number(value.clone()));
        let widened = |is_signed, word: u64| if is_signed { i128::from(word as i64) } else { word.into() };
        Ok(match (of.shape(), &value.place) {
            (Shape::Record(_) | Shape::Array(..), _) if depth == MAX_DEPTH || self.values_left == 0 => {
                Datum::Missing("...".into())
            }
            (&Shape::Integer { is_signed }, &ValueLocation::At(address)) if size == 16 => {
                let wide = i128::from_le_bytes(
                    self.inferior
                        .memory
                        .array(address)
                        .with_context(|| self.evaluator.0.unreadable(address))?,
                );
                if is_signed || wide >= 0 {
                    Datum::Integer(wide)
                } else {
                    Datum::Enumerator((wide as u128).to_string())
                }
            }
            (&Shape::Integer { is_signed }, ValueLocation::Is(_) | ValueLocation::At(_)) if of.is_char() => {
                Datum::Character(widened(is_signed, number()?))
            }
            (&Shape::Integer { is_signed }, _) => Datum::Integer(widened(is_signed, number()?)),
            (Shape::Boolean, _) => Datum::Boolean(number()? != 0),
            (Shape::Float, _) if size == 4 => Datum::Single(f32::from_bits(number()? as u32)),
            (Shape::Float, _) if size == 8 => Datum::Float(f64::from_bits(number()?)),
            (Shape::Enumeration { is_signed, constants }, _) => {
                let word = number()?;
                enumerator(constants, word as i64)
                    .map_or(Datum::Integer(widened(*is_signed, word)), Datum::Enumerator)
            }
            (Shape::Reference(_), _) => Datum::Pointer(Address(number()?), None),
            (Shape::Pointer(target), _) => {
                let address = number()?;
                let text = || self.text(address, None).unwrap_or(Datum::Missing("unreadable".into()));
                let pointee = if target.is_a_byte() && address != 0 {
                    Some(text())
                } else {
                    self.evaluator.0.symbol_at(Address(address)).map(Datum::Symbol)
                };
                Datum::Pointer(Address(address), pointee.map(Box::new))
            }
            (Shape::Array(item, count), &ValueLocation::At(address)) if item.is_char() => match count {
                Some(count @ 1..) => match self.text(address, Some(*count))? {
                    Datum::Text { bytes, is_cut } => {
                        Datum::Text { is_cut: is_cut && !bytes.contains(&0), bytes: until_nul(&bytes).into() }
                    }
                    other => other,
                },
                _ => self.text(address, None)?,
            },
            (&Shape::Array(_, count), &ValueLocation::At(address)) => {
                let Some(count) = count else { return Ok(Datum::Pointer(Address(address), None)) };
                let mut items = Vec::new();
                while (items.len() as u64) < count.min(self.max_items) && self.values_left > 0 {
                    items.push(
                        self.datum(&self.evaluator.item(value.clone(), items.len() as i64)?, depth + 1)?,
                    );
                }
                Datum::Array { is_cut: (items.len() as u64) < count, items }
            }
            (Shape::Record(members), ValueLocation::At(_)) => {
                let counted = of.counted_text();
                let mut fields = Vec::new();
                for member in members {
                    let part = self.evaluator.member(value, member)?;
                    let datum = match &counted {
                        Some([text, length]) if text.name == member.name => {
                            let (address, length) = (
                                self.evaluator.number(part)?,
                                self.evaluator.number(self.evaluator.member(value, length)?)?,
                            );
                            let text = (address != 0).then(|| {
                                self.text(address, Some(length))
                                    .unwrap_or(Datum::Missing("unreadable".into()))
                            });
                            Datum::Pointer(Address(address), text.map(Box::new))
                        }
                        _ => self.datum(&part, depth + 1)?,
                    };
                    fields.push((
                        if member.is_base_class { format!("<{}>", member.name) } else { member.name.clone() },
                        datum,
                    ));
                }
                Datum::Record(fields)
            }
            (shape, _) => {
                ensure!(
                    depth > 0 || !matches!(shape, Shape::Void),
                    "that is void\nCast the pointer to another type first."
                );
                Datum::Missing(format!("{} is not shown", of.name()))
            }
        })
    }

    /// Without a length, it ends at a NUL.
    fn text(&self, address: u64, length: Option<u64>) -> Result<Datum> {
        let memory = &*self.inferior.memory;
        let bytes = match length {
            Some(length) => memory.bytes(address, length.min(self.max_items + 1)),
            None => memory.c_string(address, self.max_items as usize + 1),
        };
        let mut bytes = bytes.with_context(|| self.evaluator.0.unreadable(address))?;
        let is_cut = bytes.len() as u64 > self.max_items;
        bytes.truncate(self.max_items as usize);
        Ok(Datum::Text { bytes, is_cut })
    }
}

fn raw_number(field: &Field, word: u64) -> i128 {
    if matches!(field, Field::Narrowed { is_signed: false, .. }) { word.into() } else { (word as i64).into() }
}

/// A value of an enumeration whose constants are single bits may be several of them.
fn enumerator(constants: &[(String, i64)], value: i64) -> Option<String> {
    let exact = constants.iter().find(|&&(_, known)| known == value).map(|(name, _)| name.clone());
    exact.or_else(|| {
        let set = Vec::from_iter(constants.iter().filter(|&&(_, bit)| bit & value != 0));
        let are_flags = constants.iter().all(|&(_, bit)| bit.count_ones() <= 1);
        (are_flags && value != 0 && set.iter().fold(0, |all, (_, bit)| all | bit) == value)
            .then(|| format!("({})", Vec::from_iter(set.iter().map(|(name, _)| &**name)).join(" | ")))
    })
}
