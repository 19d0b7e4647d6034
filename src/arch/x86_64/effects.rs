//! How a function's instructions move pointers and control.

use std::ops::Range;

use iced_x86::Register::{R8, R9, R10, R11, R12, R13, R14, R15, RAX, RBP, RBX, RCX, RDI, RDX, RSI, RSP};
use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind};

use super::{instructions, register};
use crate::arch::{Effect, MachineCode, Register, Source};
use crate::units::LinkAddress;

pub fn effects(file: &impl MachineCode, function: &Range<LinkAddress>) -> Vec<(LinkAddress, Effect)> {
    let (mut all, mut factory) = (Vec::new(), InstructionInfoFactory::new());
    for one in instructions(file, function) {
        let target = LinkAddress(one.near_branch_target());
        let effects = match one.flow_control() {
            FlowControl::Next => moves(&one, &mut factory),
            FlowControl::Call | FlowControl::IndirectCall => {
                vec![Effect::Call(one.is_call_near().then_some(target))]
            }
            FlowControl::UnconditionalBranch => vec![Effect::Jump(target)],
            FlowControl::ConditionalBranch => vec![Effect::Branch(target)],
            _ => vec![Effect::End],
        };
        all.extend(effects.into_iter().map(|effect| (LinkAddress(one.ip()), effect)));
    }
    all
}

/// Returns `None` unless it is the whole of a general register.
fn general(name: iced_x86::Register) -> Option<Register> {
    let by_dwarf_number = [RAX, RDX, RCX, RBX, RSI, RDI, RBP, RSP, R8, R9, R10, R11, R12, R13, R14, R15];
    register(by_dwarf_number.iter().position(|&known| known == name)? as u16)
}

fn moves(one: &Instruction, factory: &mut InstructionInfoFactory) -> Vec<Effect> {
    if let Some((to, source)) = general(one.op0_register()).zip(source(one)) {
        return vec![Effect::Set(to, source)];
    }
    let info = factory.info(one);
    let writes = |access| !matches!(access, OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess);
    let mut effects = vec![Effect::Nothing];
    if one.op0_kind() == OpKind::Memory && one.memory_base() == RSP && writes(info.op0_access()) {
        let from = general(one.op1_register()).filter(|_| one.mnemonic() == Mnemonic::Mov);
        let words = (0..one.memory_size().size() as i64).step_by(8);
        let start = one.memory_displacement64() as i64;
        effects.extend(words.map(|offset| Effect::Spill(start.wrapping_add(offset) & !7, from)));
    }
    let written = info.used_registers().iter().filter(|used| writes(used.access()));
    let written = written.filter_map(|used| general(used.register().full_register()));
    effects.extend(written.map(|to| Effect::Set(to, Source::Unknown)));
    effects
}

fn source(one: &Instruction) -> Option<Source> {
    let (place, offset) = (LinkAddress(one.ip_rel_memory_address()), one.memory_displacement64() as i64);
    let base = || general(one.memory_base()).filter(|_| one.memory_index() == iced_x86::Register::None);
    Some(match (one.mnemonic(), one.op1_kind()) {
        (Mnemonic::Lea, _) if one.is_ip_rel_memory_operand() => Source::Address(place),
        (Mnemonic::Mov, _) if one.is_ip_rel_memory_operand() => Source::WordAt(place),
        (Mnemonic::Lea, _) => Source::Sum(base()?, offset),
        (Mnemonic::Mov, OpKind::Memory) => Source::WordAtSum(base()?, offset),
        (Mnemonic::Mov, OpKind::Register) => Source::Sum(general(one.op1_register())?, 0),
        (Mnemonic::Add, OpKind::Immediate8to64 | OpKind::Immediate32to64) => {
            Source::Sum(general(one.op0_register())?, one.immediate(1) as i64)
        }
        _ => return None,
    })
}
