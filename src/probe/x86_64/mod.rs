//! Where arguments are, and where functions return, on x86-64.

mod operand;
mod returns;

pub use operand::usdt_operand;
pub use returns::{Condition, Exits, after_stack_check, exits, return_addresses};

use super::layout::Layout;
use super::{Fetch, Step};

/// In the order of `struct pt_regs`.
const REGISTERS: [&str; 20] = [
    "r15", "r14", "r13", "r12", "bp", "bx", "r11", "r10", "r9", "r8", "ax", "cx", "dx", "si", "di", "", "ip",
    "", "flags", "sp",
];

fn offset_of(register: &str) -> Option<u8> {
    REGISTERS.iter().position(|known| *known == register && !known.is_empty()).map(|word| 8 * word as u8)
}

fn register(name: &str) -> Fetch {
    Fetch::at(offset_of(name).unwrap_or(0).into(), 8, true)
}

pub fn flags() -> Fetch {
    register("flags")
}

/// At a function's entry.
pub fn return_address() -> Fetch {
    register("sp").then(Step { loaded_bytes: 8, ..Step::default() })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Convention {
    C,
    Go,
    SystemCall,
}

impl Convention {
    pub fn argument(self, index: usize) -> Fetch {
        let registers = match self {
            Self::C => ["di", "si", "dx", "cx", "r8", "r9"],
            Self::Go => ["ax", "bx", "cx", "di", "si", "r8"],
            Self::SystemCall => ["di", "si", "dx", "r10", "r8", "r9"],
        };
        register(registers[index.min(5)])
    }

    pub fn result(self) -> Fetch {
        register("ax")
    }

    pub(super) fn add_arguments(self, layout: &mut Layout, are_usual: bool) {
        (0..6).for_each(|index| layout.add(&format!("arg{index}"), "", self.argument(index), are_usual));
    }

    /// At a function's return, its arguments have gone.
    pub(super) fn layout(self, is_return: bool) -> Layout {
        let mut layout = Layout::default();
        if is_return {
            layout.add("retval", "", self.result(), true);
        } else {
            self.add_arguments(&mut layout, true);
        }
        layout
    }
}
