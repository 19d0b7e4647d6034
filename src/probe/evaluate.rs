//! What an expression means, by its types. A `Machine` carries that out: now, for `profile print`, or at each hit of a probe.

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::field::{Field, TypeName};
use crate::nearest::Nearest;
use crate::types::{Member, Shape, Type};

pub trait Machine {
    type Word: Clone;

    fn constant(&self, value: i64) -> Self::Word;

    /// Returns `None` if it is known only later.
    fn known(&self, word: &Self::Word) -> Option<i64>;

    fn add(&self, word: Self::Word, offset: i64) -> Result<Self::Word>;

    fn load(&self, address: Self::Word, bytes: u8) -> Result<Self::Word>;

    fn narrow(&self, word: Self::Word, bits: Bits) -> Result<Self::Word>;

    fn variable(&self, name: &str) -> Result<Value<Self::Word>>;

    /// This is not asked for the types that C has built in.
    fn type_named(&self, name: &str) -> Result<Type>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Bits {
    pub skipped: u8,
    pub kept: u8,
    pub is_signed: bool,
}

impl Bits {
    pub fn of_bytes(bytes: u8, is_signed: bool) -> Self {
        Self { skipped: 0, kept: 8 * bytes, is_signed }
    }

    pub fn apply(self, word: u64) -> u64 {
        let spare = 64u32.saturating_sub(self.kept.into());
        let top = word.unbounded_shr(self.skipped.into()).unbounded_shl(spare);
        if self.is_signed { (top as i64).unbounded_shr(spare) as u64 } else { top.unbounded_shr(spare) }
    }
}

#[derive(Clone)]
pub struct Value<Word> {
    pub typing: Typing,
    pub place: ValueLocation<Word>,
}

#[derive(Clone)]
pub enum Typing {
    /// It is a word, to which `+` adds bytes, and at which `*` finds another. This type is used only to find members and
    /// items, as for `arg0->name`.
    Raw(Option<Type>),
    Typed(Type),
}

#[derive(Clone)]
pub enum ValueLocation<Word> {
    Is(Word),
    At(Word),
    /// This is a bit field, with the bits that come before it in its first byte, and its width.
    Within(Word, u8, u8),
}

impl<Word> Value<Word> {
    pub fn raw(word: Word) -> Self {
        Self { typing: Typing::Raw(None), place: ValueLocation::Is(word) }
    }

    pub fn typed(of: Type, place: ValueLocation<Word>) -> Self {
        Self { typing: Typing::Typed(of), place }
    }

    /// Returns it without its typedefs.
    pub fn resolved_type(&self) -> Option<Type> {
        if let Typing::Typed(of) = &self.typing { Some(of.resolved()) } else { None }
    }
}

pub struct Evaluator<M>(pub M);

impl<M: Machine> Evaluator<M> {
    pub fn evaluate(&self, field: &Field) -> Result<Value<M::Word>> {
        self.referent(self.evaluate_itself(field)?)
    }

    /// A reference stands for what it refers to.
    fn referent(&self, value: Value<M::Word>) -> Result<Value<M::Word>> {
        match value.resolved_type().as_ref().map(Type::shape) {
            Some(Shape::Reference(target)) => {
                Ok(Value::typed(target.clone(), ValueLocation::At(self.number(value)?)))
            }
            _ => Ok(value),
        }
    }

    fn evaluate_itself(&self, field: &Field) -> Result<Value<M::Word>> {
        let machine = &self.0;
        match field {
            Field::Named(name) => machine.variable(name),
            Field::Number(number) => Ok(Value::raw(machine.constant(*number))),
            Field::Text { address, .. } => self.number_of(address).map(Value::raw),
            Field::Narrowed { field, bytes, is_signed } => {
                machine.narrow(self.number_of(field)?, Bits::of_bytes(*bytes, *is_signed)).map(Value::raw)
            }
            Field::Plus(base, offset) => {
                let base = self.evaluate(base)?;
                match base.resolved_type().as_ref().map(Type::shape) {
                    Some(Shape::Pointer(_) | Shape::Array(..)) => {
                        self.address_of(self.item(base, (*offset).into())?)
                    }
                    Some(Shape::Float) => bail!("nothing can be added to a floating-point number"),
                    _ => machine.add(self.number(base)?, (*offset).into()).map(Value::raw),
                }
            }
            Field::Load(address) => {
                let address = self.evaluate(address)?;
                match address.resolved_type().as_ref().map(Type::shape) {
                    Some(Shape::Pointer(_) | Shape::Array(..)) => self.item(address, 0),
                    _ => machine.load(self.number(address)?, 8).map(Value::raw),
                }
            }
            Field::Item(array, index) => {
                let (array, index) = (self.evaluate(array)?, self.number_of(index)?);
                self.item(array, machine.known(&index).context("in a probe, an index has to be a constant")?)
            }
            Field::Member(record, name) => match (self.evaluate(record), &**record) {
                // A global's name may have its package before a dot.
                (Err(error), Field::Named(package)) => {
                    machine.variable(&format!("{package}.{name}")).map_err(|_| error)
                }
                (record, _) => self.member_named(record?, name),
            },
            Field::AddressOf(field) => self.address_of(self.evaluate(field)?),
            Field::Cast(name, field) => self.cast(self.evaluate(field)?, name),
        }
    }

    pub fn number_of(&self, field: &Field) -> Result<M::Word> {
        self.number(self.evaluate(field)?)
    }

    /// An array gives its address, and a floating-point number its bits.
    pub fn number(&self, value: Value<M::Word>) -> Result<M::Word> {
        let of = match (value.resolved_type(), value.place.clone()) {
            (Some(of), _) => of,
            (None, ValueLocation::Is(word)) => return Ok(word),
            (None, ValueLocation::At(address) | ValueLocation::Within(address, ..)) => {
                return self.0.load(address, 8);
            }
        };
        let is_signed = match (of.shape(), &value.place) {
            (Shape::Array(..), ValueLocation::At(address)) => return Ok(address.clone()),
            (Shape::Integer { is_signed } | Shape::Enumeration { is_signed, .. }, _) => *is_signed,
            (Shape::Boolean | Shape::Pointer(_) | Shape::Reference(_) | Shape::Float, _) => false,
            (Shape::Record(_), _) => bail!("{} is not a number\n{}", of.name(), choose_a_member(&of)),
            _ => bail!("{} is not a number\nCast its address to a pointer to one.", of.name()),
        };
        let bytes = of
            .size()
            .filter(|size| (1..=8).contains(&size.0))
            .with_context(|| format!("{} does not fit in 64 bits", of.name()))?
            .0 as u8;
        match value.place {
            ValueLocation::Is(word) => self.0.narrow(word, Bits::of_bytes(bytes, is_signed)),
            ValueLocation::At(address) => {
                self.0.narrow(self.0.load(address, bytes)?, Bits::of_bytes(bytes, is_signed))
            }
            ValueLocation::Within(address, skipped, kept) => {
                ensure!(skipped + kept <= 64, "that bit field spans more than eight bytes");
                self.0.narrow(
                    self.0.load(address, (skipped + kept).div_ceil(8))?,
                    Bits { skipped, kept, is_signed },
                )
            }
        }
    }

    fn address_of(&self, value: Value<M::Word>) -> Result<Value<M::Word>> {
        match (value.typing, value.place) {
            (Typing::Typed(of), ValueLocation::At(address)) => {
                Ok(Value::typed(of.pointer(), ValueLocation::Is(address)))
            }
            (Typing::Raw(_), ValueLocation::At(address)) => Ok(Value::raw(address)),
            _ => bail!("that has no address, since it is a register, a constant or a bit field"),
        }
    }

    /// Gives a raw word the type that its probe declares.
    fn with_type(&self, value: Value<M::Word>) -> Result<Value<M::Word>> {
        match value.typing {
            Typing::Raw(None) => Err(Untyped.into()),
            Typing::Raw(Some(of)) | Typing::Typed(of) => self.referent(Value::typed(of, value.place)),
        }
    }

    pub fn item(&self, array: Value<M::Word>, index: i64) -> Result<Value<M::Word>> {
        let array = self.with_type(array)?;
        let of = array.resolved_type().unwrap_or_else(Type::void);
        let (Shape::Pointer(item) | Shape::Array(item, _)) = of.shape() else {
            bail!("{} is neither a pointer nor an array", of.name())
        };
        check_is_one_type(item)?;
        let size = match item.resolved().shape() {
            Shape::Void => Some(1),
            _ => item.size().map(|size| size.0).or((index == 0).then_some(0)),
        };
        let size = size.with_context(|| format!("the size of {} is not known", item.name()))?;
        let offset = i64::try_from(size)
            .ok()
            .and_then(|size| size.checked_mul(index))
            .context("that index is too large")?;
        Ok(Value::typed(item.clone(), ValueLocation::At(self.0.add(self.number(array)?, offset)?)))
    }

    /// As in gdb, `.` and `->` both go through a pointer.
    fn member_named(&self, record: Value<M::Word>, name: &str) -> Result<Value<M::Word>> {
        let mut record = self.with_type(record)?;
        if matches!(
            record.resolved_type().as_ref().map(Type::shape),
            Some(Shape::Pointer(_) | Shape::Array(..))
        ) {
            record = self.item(record, 0)?;
        }
        let of = record.resolved_type().unwrap_or_else(Type::void);
        let members = match of.shape() {
            Shape::Record(_) => of.members(),
            Shape::Incomplete => bail!(
                "{} is only declared in this debug information\nInstall that of the library that defines it, and cast to it.",
                of.name()
            ),
            _ => bail!("{} has no members, so no {name}\nCast it to a pointer to a struct.", of.name()),
        };
        let member = members.iter().find(|member| member.name == name).ok_or_else(|| {
            let nearest = Nearest::among(name, members.iter().map(|member| &member.name)).suggestion();
            if let Some(base) = of.base_classes().iter().find(|base| is_virtual(base)) {
                return anyhow!(
                    "{} has no member {name}, unless in its virtual base {}, which is not read",
                    of.name(),
                    base.name
                );
            }
            anyhow!(
                "{} has no member {name}\n{}",
                of.name(),
                if nearest.is_empty() { choose_a_member(&of) } else { nearest.trim_end().into() }
            )
        })?;
        self.member(&record, member)
    }

    pub fn member(&self, record: &Value<M::Word>, member: &Member) -> Result<Value<M::Word>> {
        let ValueLocation::At(start) = &record.place else {
            bail!("a struct that is passed in registers cannot be read")
        };
        let address = self.0.add(start.clone(), (member.bit_offset / 8) as i64)?;
        Ok(Value::typed(
            member.of.clone(),
            match member.bits {
                Some(bits) => ValueLocation::Within(address, (member.bit_offset % 8) as u8, bits),
                None => ValueLocation::At(address),
            },
        ))
    }

    fn cast(&self, value: Value<M::Word>, TypeName { base, pointers }: &TypeName) -> Result<Value<M::Word>> {
        let base = Type::built_in(base).map_or_else(|| self.0.type_named(base), Ok)?;
        check_is_one_type(&base)?;
        let to = (0..*pointers).fold(base, |inner, _| inner.pointer());
        let is_float = |of: Option<Type>| matches!(of.as_ref().map(Type::shape), Some(Shape::Float));
        match (&value.typing, &value.place, to.resolved().shape()) {
            // A variable that has only a symbol takes any type where it is.
            (Typing::Raw(_), ValueLocation::At(_), _) => Ok(Value::typed(to, value.place)),
            (Typing::Typed(from), ValueLocation::At(address), Shape::Record(_)) => {
                let address = self.0.add(address.clone(), distance(from, &to)?)?;
                Ok(Value::typed(to, ValueLocation::At(address)))
            }
            _ if is_float(value.resolved_type()) || is_float(Some(to.resolved())) => {
                bail!("a cast does not convert floating-point numbers")
            }
            (_, _, Shape::Boolean) => {
                let known = self
                    .0
                    .known(&self.number(value)?)
                    .context("in a probe, compare with 0 in place of a cast to bool")?;
                Ok(Value::typed(to, ValueLocation::Is(self.0.constant((known != 0).into()))))
            }
            (_, _, shape) => {
                let offset = match (value.resolved_type().as_ref().map(Type::shape), shape) {
                    (Some(Shape::Pointer(from)), Shape::Pointer(to)) => distance(from, to)?,
                    _ => 0,
                };
                let word = self.number(value)?;
                let stays = offset == 0 || self.0.known(&word) == Some(0);
                Ok(Value::typed(to, ValueLocation::Is(if stays { word } else { self.0.add(word, offset)? })))
            }
        }
    }
}

fn is_virtual(base: &Member) -> bool {
    matches!(base.of.shape(), Shape::Unknown)
}

/// Returns how far a cast moves an object's address, which it does between a class and one of its bases.
fn distance(from: &Type, to: &Type) -> Result<i64> {
    for (class, wanted, sign) in [(from, to, 1), (to, from, -1)] {
        let wanted = wanted.resolved().name();
        let is_wanted = |base: &Member| {
            base.of.resolved().name() == wanted || wanted.strip_prefix("struct ") == Some(&base.name)
        };
        if let Some(base) = class.base_classes().into_iter().find(is_wanted) {
            ensure!(!is_virtual(&base), "{} is a virtual base, whose place is not read", base.name);
            return Ok(sign * (base.bit_offset / 8) as i64);
        }
    }
    Ok(0)
}

fn check_is_one_type(of: &Type) -> Result<()> {
    const LISTED: usize = 8;
    match of.resolved().shape() {
        Shape::Ambiguous(scoped) if scoped.is_empty() => bail!(
            "the program defines {} in several ways\nStart from a variable of the type that you mean.",
            of.name()
        ),
        Shape::Ambiguous(scoped) => {
            bail!(
                "several types are called {}\nChoose one of {}.",
                of.name(),
                scoped[..scoped.len().min(LISTED)].join(", ")
            )
        }
        _ => Ok(()),
    }
}

/// The error for a member or an item of a raw word.
#[derive(Debug)]
pub struct Untyped;

impl std::fmt::Display for Untyped {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("its type is not known\nCast it, as in ((struct NAME *)VALUE)->MEMBER.")
    }
}

impl std::error::Error for Untyped {}

fn choose_a_member(record: &Type) -> String {
    const LISTED: usize = 24;
    let members = record.members();
    let names = Vec::from_iter(members.iter().take(LISTED).map(|member| &*member.name));
    format!("Its members are {}{}.", names.join(", "), if members.len() > LISTED { " and more" } else { "" })
}
