//! From an expression to the fetches that read it at a probe.

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::evaluate::{Bits, Evaluator, Machine, Value, ValueLocation};
use super::field::Field;
use super::layout::FieldLayout;
use super::row::Notation;
use super::{Fetch, Start, Step, TextSource};
use crate::nearest::Nearest;
use crate::types::{Shape, Type};

/// The error for a field that this probe lacks, and another may have.
#[derive(Debug)]
pub struct Absent;

impl std::fmt::Display for Absent {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("no such field")
    }
}

impl std::error::Error for Absent {}

/// The kernel sends the bytes of a bit field, which are taken apart only afterwards.
fn whole(fetch: Fetch) -> Result<Fetch> {
    ensure!(!matches!(fetch.notation, Notation::Bits(_)), "a bit field can only be printed or compared");
    Ok(fetch)
}

impl Machine for &FieldLayout {
    type Word = Fetch;

    fn constant(&self, value: i64) -> Fetch {
        Fetch::constant(value)
    }

    fn known(&self, fetch: &Fetch) -> Option<i64> {
        let Start::Constant(start) = fetch.start else { return None };
        fetch.steps.iter().try_fold(start, |value, step| {
            (step.loaded_bytes == 0).then(|| value.wrapping_add(step.offset.into()))
        })
    }

    fn add(&self, fetch: Fetch, offset: i64) -> Result<Fetch> {
        let mut fetch = whole(fetch)?;
        let offset = offset.saturating_add(fetch.take_final_offset().into());
        Ok(fetch.then(Step {
            offset: offset.try_into().ok().context("that offset is too large")?,
            ..Step::default()
        }))
    }

    fn load(&self, address: Fetch, bytes: u8) -> Result<Fetch> {
        let mut address = whole(address)?;
        let step = Step { offset: address.take_final_offset(), loaded_bytes: bytes, ..Step::default() };
        Ok(Fetch { notation: Notation::Unknown, ..address.then(step) })
    }

    fn narrow(&self, fetch: Fetch, bits: Bits) -> Result<Fetch> {
        Ok(match bits.skipped == 0 && bits.kept.is_multiple_of(8) {
            true => whole(fetch)?.narrowed(bits.kept / 8, bits.is_signed),
            false => Fetch { notation: Notation::Bits(bits), ..whole(fetch)? },
        })
    }

    fn variable(&self, name: &str) -> Result<Value<Fetch>> {
        if let Some(member) = self.member(name) {
            return Ok(Value {
                typing: member.typing.clone(),
                place: ValueLocation::Is(Fetch { text: None, ..member.fetch.clone() }),
            });
        }
        ensure!(
            self.unplaced.iter().all(|unplaced| unplaced != name),
            "{name} is not in a general register as the function starts, or its place is not known\nTry arg0 to arg5."
        );
        let (_, value) =
            self.catalogues.iter().find_map(|types| types.clone().enumerator(name)).ok_or(Absent)?;
        Ok(Value::raw(Fetch::constant(value)))
    }

    fn type_named(&self, name: &str) -> Result<Type> {
        self.catalogues.iter().find_map(|types| types.clone().named(name)).ok_or_else(|| {
            let nearest = Nearest::among(name, self.catalogues.iter().flat_map(|types| types.names()));
            anyhow!("no such type: {name}\n{}", nearest.suggestion().trim_end())
        })
    }
}

impl FieldLayout {
    /// Appends its fetch, after that of its length if it has one.
    pub fn compile(&self, field: &Field, fetches: &mut Vec<Fetch>) -> Result<()> {
        let evaluator = Evaluator(self);
        let (address, length, is_asked_as_text) = match field {
            Field::Text { address, length } => (&**address, length.as_deref(), true),
            other => (other, None, false),
        };
        let mut value = evaluator.evaluate(address)?;
        let of = value.resolved_type();
        let (mut length, mut most) = match length {
            Some(&Field::Number(length)) => (None, length.clamp(0, Fetch::MAX_TEXT_BYTES.into()) as u16),
            length => (length.map(|length| evaluator.number_of(length)).transpose()?, Fetch::MAX_TEXT_BYTES),
        };
        let mut known = if let Field::Named(name) = address {
            self.member(name).and_then(|member| member.fetch.text)
        } else {
            None
        };
        let mut notation = None;
        match of.as_ref().map(Type::shape) {
            Some(Shape::Record(_)) => {
                if let Some([text, own_length]) = of.as_ref().and_then(Type::counted_text) {
                    length = Some(
                        length
                            .map_or_else(|| evaluator.number(evaluator.member(&value, &own_length)?), Ok)?,
                    );
                    (value, known) = (evaluator.member(&value, &text)?, Some((TextSource::AtValue, most)));
                }
            }
            Some(Shape::Array(item, count)) if item.is_char() || item.is_a_byte() && is_asked_as_text => {
                known =
                    Some((TextSource::AtValue, count.map_or(most, |count| count.min(most.into()) as u16)));
            }
            Some(Shape::Pointer(item)) if item.is_char() => known = Some((TextSource::AtValue, most)),
            Some(Shape::Array(..)) if !is_asked_as_text => {
                bail!("that is an array\nChoose an item, as with [0].")
            }
            Some(Shape::Pointer(_)) => notation = Some(Notation::Address),
            Some(Shape::Float) => {
                notation =
                    of.as_ref().and_then(Type::size).map(|size| Notation::Float { is_single: size.0 == 4 })
            }
            _ => {}
        }
        let mut fetch = evaluator.number(value)?;
        fetch.notation = notation.unwrap_or(fetch.notation);
        if let Some((mut source, own_most)) =
            known.or(is_asked_as_text.then_some((TextSource::AtValue, most)))
        {
            most = most.min(own_most);
            if let Some(length) = length.filter(|_| source == TextSource::AtValue) {
                fetches.push(whole(length)?);
                source = TextSource::WithLength(fetches.len() as u8 - 1);
            }
            fetch = Fetch { text: Some((source, most)), ..whole(fetch)? };
        }
        fetches.push(fetch);
        Ok(())
    }
}
