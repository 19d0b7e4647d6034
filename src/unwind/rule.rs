//! One row of an unwind table, evaluated with every register.
//!
//! framehop restores only three, so it cannot follow a signal frame, or a frame that is based on another.

use gimli::{
    CfaRule, CommonInformationEntry, Encoding, EvaluationResult, Expression, LittleEndian, Location,
    RegisterRule, UnwindExpression, UnwindTableRow, Value,
};

use super::section::CfiReader;
use super::{Failure, StackMemory};
use crate::arch::{Processor, Register, Registers};
use crate::units::{Address, LinkAddress};

#[derive(Clone, Debug)]
pub(super) struct Rule {
    /// The first address to which it applies.
    pub start: LinkAddress,
    /// How to find the canonical frame address: the caller's stack pointer.
    cfa: CfaRule<usize>,
    saved: Vec<(Register, RegisterRule<usize>)>,
    pub is_signal_frame: bool,
    /// The function signs its return address.
    pub is_signed: bool,
    pub processor: Processor,
    encoding: Encoding,
}

/// The state in which a rule is evaluated.
struct Callee<'a> {
    registers: &'a Registers,
    memory: &'a StackMemory,
    /// The bytes of the rule's table, which hold its expressions.
    table: &'a [u8],
    red_zone: Option<u64>,
    processor: Processor,
}

impl Rule {
    pub fn new(
        row: &UnwindTableRow<usize>,
        common: &CommonInformationEntry<CfiReader<'_>>,
        processor: Processor,
    ) -> Self {
        let general = |(number, rule): &(gimli::Register, RegisterRule<usize>)| {
            Some((processor.register(number.0)?, rule.clone()))
        };
        let (mut saved, column) =
            (Vec::from_iter(row.registers().filter_map(general)), common.return_address_register());
        // The return address is in a general register, which the call has overwritten for the caller.
        if let Some(link) = processor.register(column.0).filter(|&link| link != Register::IP) {
            let rule = row.register(column).filter(|rule| *rule != RegisterRule::SameValue);
            saved.retain(|(register, _)| ![link, Register::LINK, Register::IP].contains(register));
            saved.push((Register::IP, rule.unwrap_or(RegisterRule::Register(column))));
            saved.push((Register::LINK, RegisterRule::Undefined));
        }
        Self {
            start: LinkAddress(row.start_address()),
            cfa: row.cfa().clone(),
            saved,
            is_signal_frame: common.is_signal_trampoline(),
            is_signed: processor.has_link_register() && row.register(gimli::AArch64::RA_SIGN_STATE).is_some(),
            processor,
            encoding: common.encoding(),
        }
    }

    pub fn for_register(&self, register: Register) -> Option<&RegisterRule<usize>> {
        self.saved.iter().find(|(saved, _)| *saved == register).map(|(_, rule)| rule)
    }

    /// Returns where the frame ends, unless that takes an expression.
    pub fn end(&self) -> Option<(Register, i64)> {
        let CfaRule::RegisterAndOffset { register, offset } = self.cfa else { return None };
        Some((self.processor.register(register.0)?, offset))
    }

    pub fn is_based_on(&self, base: Register) -> bool {
        self.end().is_some_and(|(register, _)| register == base)
    }

    /// Returns how far above the stack pointer the frame has its caller's frame pointer and its return address, if it has
    /// them side by side.
    pub fn frame_record(&self) -> Option<i64> {
        let (Register::SP, size) = self.end()? else { return None };
        let &RegisterRule::Offset(record) = self.for_register(Register::FP)? else { return None };
        size.checked_add(record).filter(|_| {
            self.for_register(Register::IP) == Some(&RegisterRule::Offset(record.wrapping_add(8)))
        })
    }

    /// The table itself says that there is no caller.
    pub fn is_root(&self) -> bool {
        matches!(self.for_register(Register::IP), None | Some(RegisterRule::Undefined))
    }

    /// `red_zone` stands for the word below the stack pointer, if that was not copied.
    pub fn caller(
        &self,
        registers: &Registers,
        memory: &StackMemory,
        table: &[u8],
        red_zone: Option<u64>,
    ) -> Result<Registers, Failure> {
        let callee = Callee { registers, memory, table, red_zone, processor: self.processor };
        let cfa = match &self.cfa {
            CfaRule::RegisterAndOffset { register, offset } => {
                callee.register(*register)?.wrapping_add_signed(*offset)
            }
            CfaRule::Expression(expression) => callee.evaluate(expression, self.encoding, None)?,
        };
        // A register without a rule is taken to be unchanged, even one that calls may clobber. If a
        // caller's rule relies on it, as in OpenSSL, its author knew that this callee keeps it.
        let mut caller = *registers;
        caller.set(Register::SP, Some(cfa));
        for (register, rule) in &self.saved {
            let value = self.restore(&callee, *register, rule, cfa);
            let is_vital = matches!(*register, Register::IP | Register::SP);
            caller.set(*register, if is_vital { Some(value?) } else { value.ok() });
        }
        Ok(caller)
    }

    fn restore(
        &self,
        callee: &Callee<'_>,
        register: Register,
        rule: &RegisterRule<usize>,
        cfa: u64,
    ) -> Result<u64, Failure> {
        let unchanged = || callee.registers.get(register).ok_or(Failure::UnknownRegister);
        // Compilers leave a register's rule in force after the epilogue has popped it.
        let load = |slot: u64| match callee.word(slot) {
            Err(_) if slot < callee.registers.sp().0 && register != Register::IP => unchanged(),
            loaded => loaded,
        };
        match rule {
            RegisterRule::SameValue => unchanged(),
            RegisterRule::Offset(offset) => load(cfa.wrapping_add_signed(*offset)),
            RegisterRule::ValOffset(offset) => Ok(cfa.wrapping_add_signed(*offset)),
            RegisterRule::Register(other) => callee.register(*other),
            RegisterRule::Expression(expression) => {
                load(callee.evaluate(expression, self.encoding, Some(cfa))?)
            }
            RegisterRule::ValExpression(expression) => callee.evaluate(expression, self.encoding, Some(cfa)),
            RegisterRule::Constant(value) => Ok(*value),
            RegisterRule::Undefined | RegisterRule::Architectural => Err(Failure::UnknownRegister),
        }
    }
}

impl Callee<'_> {
    fn register(&self, register: gimli::Register) -> Result<u64, Failure> {
        self.processor
            .register(register.0)
            .and_then(|register| self.registers.get(register))
            .ok_or(Failure::UnknownRegister)
    }

    fn word(&self, address: u64) -> Result<u64, Failure> {
        let stand_in = self.red_zone.filter(|_| Address(address) == self.registers.sp().offset(-8));
        Failure::read(self.memory, Address(address)).or_else(|failure| stand_in.ok_or(failure))
    }

    fn evaluate(
        &self,
        expression: &UnwindExpression<usize>,
        encoding: Encoding,
        cfa: Option<u64>,
    ) -> Result<u64, Failure> {
        /// Expressions can loop.
        const MAX_OPERATIONS: u32 = 256;
        let code = self.table.get(expression.offset..).and_then(|rest| rest.get(..expression.length));
        let code = CfiReader::new(code.ok_or(Failure::BadUnwindRule)?, LittleEndian);
        let mut evaluation = Expression(code).evaluation(encoding);
        evaluation.set_max_iterations(MAX_OPERATIONS);
        if let Some(cfa) = cfa {
            evaluation.set_initial_value(cfa);
        }
        let mut progress = evaluation.evaluate();
        loop {
            progress = match progress.map_err(|_| Failure::BadUnwindRule)? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresMemory { address, size: size @ 1..=8, .. } => {
                    let value = self.word(address)? & u64::MAX >> (64 - 8 * u32::from(size));
                    evaluation.resume_with_memory(Value::Generic(value))
                }
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(self.register(register)?))
                }
                _ => return Err(Failure::BadUnwindRule),
            };
        }
        match evaluation.as_result().last().map(|piece| &piece.location) {
            Some(Location::Address { address }) => Ok(*address),
            _ => Err(Failure::BadUnwindRule),
        }
    }
}
