//! What a waiting thread's system call is about, from its registers. Which call it is in shows only once its stack has names.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::arch::Registers;
use crate::arch::native::SYSTEM_CALL_ARGUMENTS;
use crate::locks::FutexWait;
use crate::process::AddressSpace;
use crate::stacks::PendingStack;
use crate::units::{Address, Pid};

#[derive(Clone)]
pub struct Subject {
    pub pid: Pid,
    pub argument: Argument,
    /// This names a futex later, when the process may have gone.
    pub space: Arc<AddressSpace>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Argument {
    Futex(FutexWait),
    Descriptor { number: u32, may_be_locking: bool },
}

impl PartialEq for Subject {
    fn eq(&self, other: &Self) -> bool {
        (self.pid, self.argument) == (other.pid, other.argument)
    }
}

impl Eq for Subject {}

impl Hash for Subject {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (self.pid, self.argument).hash(hasher);
    }
}

impl Subject {
    pub fn of(stack: &PendingStack) -> Option<Self> {
        Some(Self { pid: stack.task.id.pid, argument: Argument::of(stack)?, space: stack.code.space.clone() })
    }

    pub fn futex(&self) -> Option<FutexWait> {
        if let Argument::Futex(futex) = self.argument { Some(futex) } else { None }
    }
}

impl Argument {
    fn of(stack: &PendingStack) -> Option<Self> {
        const MAX_DESCRIPTOR: u64 = 1 << 20;
        let user = stack
            .raw
            .as_ref()?
            .user
            .as_ref()
            .filter(|user| !user.is_32_bit && !user.are_registers_unsaved)?;
        let [first, second, third] = [0, 1, 2].map(|index| user.registers.get(SYSTEM_CALL_ARGUMENTS[index]));
        let (first, second, third) = (first?, second?, third?);
        // A poll of one descriptor has that on the stack.
        let polled = user.memory.word(Address(first)).filter(|_| second == 1).map(|word| word & 0xffff_ffff);
        match polled.unwrap_or(first) {
            number @ ..MAX_DESCRIPTOR => Some(Self::Descriptor {
                number: number as u32,
                may_be_locking: may_lock_a_file(&user.registers),
            }),
            _ => FutexWait::of(first, second, third).map(Self::Futex),
        }
    }
}

/// Tells whether the wait's registers would fit a wait for a lock. Other waits may fit too.
pub fn may_be_a_lock(stack: &PendingStack) -> bool {
    let user = stack.raw.as_ref().and_then(|raw| raw.user.as_ref());
    matches!(Argument::of(stack), Some(Argument::Futex(_)))
        || user.is_some_and(|user| may_lock_a_file(&user.registers) || may_poll_for_a_lock(&user.registers))
}

/// Ruby may wait for a mutex in a `ppoll` of one or two descriptors. That call ends with the size of a signal mask.
fn may_poll_for_a_lock(registers: &Registers) -> bool {
    let [count, mask, size] = [1, 3, 4].map(|index| registers.get(SYSTEM_CALL_ARGUMENTS[index]));
    matches!((count, mask, size), (Some(1 | 2), Some(0), Some(8)))
}

pub fn may_lock_a_file(registers: &Registers) -> bool {
    const COMMANDS: [i32; 4] = [libc::LOCK_SH, libc::LOCK_EX, libc::F_SETLKW, libc::F_OFD_SETLKW];
    registers.get(SYSTEM_CALL_ARGUMENTS[1]).is_some_and(|command| COMMANDS.contains(&(command as i32)))
}
