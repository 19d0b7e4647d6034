//! Ordinary frames, by framehop. It turns any failure into a guess, so it gets only the rules that
//! it is known to follow exactly.

use std::sync::atomic::{AtomicU32, Ordering};

use framehop::aarch64::{CacheAarch64, UnwindRegsAarch64, UnwinderAarch64};
use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{ExplicitModuleSectionInfo, FrameAddress, Module, Unwinder};
use gimli::RegisterRule;

use super::rule::Rule;
use super::{Failure, Section, StackMemory};
use crate::arch::{Processor, Register, RegisterSet, Registers};
use crate::units::{Address, LinkAddress};

/// One file at its link addresses, shared by all the processes that map it.
pub enum OrdinaryFrames {
    X86_64(UnwinderX86_64<Section>),
    Aarch64(UnwinderAarch64<Section>),
}

/// One of framehop's caches holds only 509 rules. Each is made when it is first needed.
#[derive(Default)]
pub struct OrdinaryCache {
    x86_64: [Option<CacheX86_64>; CACHES],
    aarch64: [Option<CacheAarch64>; CACHES],
}

const CACHES: usize = 16;

/// These are all the registers that an ordinary frame needs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct OrdinaryRegisters {
    ip: Address,
    sp: Address,
    fp: u64,
}

/// An ordinary frame has its return address, and perhaps a frame pointer, in memory.
pub type Reads = [Option<(Address, u64)>; 2];

impl OrdinaryRegisters {
    pub fn of(registers: &Registers) -> Option<Self> {
        Some(Self { ip: registers.ip(), sp: registers.sp(), fp: registers.get(Register::FP)? })
    }

    pub fn ip(&self) -> Address {
        self.ip
    }

    pub fn sp(&self) -> Address {
        self.sp
    }

    pub fn store(&self, registers: &mut Registers) {
        registers.return_to(self.ip, self.sp, Some(self.fp), RegisterSet::NONE);
    }
}

impl OrdinaryFrames {
    pub fn new(eh_frame: &Section, header: &Section, processor: Processor) -> Option<Self> {
        /// framehop's cache tells files apart by a 16-bit counter, which each file advances twice.
        const MAX_FILES: u32 = 30_000;
        static FILES: AtomicU32 = AtomicU32::new(0);
        FILES
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |files| {
                (files < MAX_FILES).then_some(files + 1)
            })
            .ok()?;
        let sections = ExplicitModuleSectionInfo {
            eh_frame_svma: Some(eh_frame.range()),
            eh_frame: Some(eh_frame.clone()),
            eh_frame_hdr_svma: Some(header.range()),
            eh_frame_hdr: Some(header.clone()),
            ..Default::default()
        };
        fn with<Theirs: Unwinder + Default>(module: Theirs::Module) -> Theirs {
            let mut unwinder = Theirs::default();
            unwinder.add_module(module);
            unwinder
        }
        let module = Module::new(String::new(), 0..u32::MAX.into(), 0, sections);
        Some(match processor {
            Processor::X86_64 => Self::X86_64(with(module)),
            Processor::Aarch64 => Self::Aarch64(with(module)),
        })
    }

    /// It cannot parse the table of a function that signs its return address.
    pub(super) fn can_follow(rule: &Rule) -> bool {
        let Some((base, size)) = rule.end() else { return false };
        let Some(&RegisterRule::Offset(return_address)) = rule.for_register(Register::IP) else {
            return false;
        };
        let is_small_slot = |offset: i64| offset % 8 == 0 && i16::try_from(offset / 8).is_ok();
        let is_near = |saved: i64| size.checked_add(saved).is_some_and(is_small_slot);
        let frame_is_ordinary = match (base, rule.for_register(Register::FP)) {
            (Register::SP, None | Some(RegisterRule::SameValue)) => true,
            (Register::SP, Some(&RegisterRule::Offset(saved))) => is_near(saved),
            (Register::FP, Some(&RegisterRule::Offset(saved))) => saved == size.wrapping_neg(),
            _ => false,
        };
        let suits_processor = match rule.processor {
            Processor::X86_64 => return_address == -8 && (base == Register::SP || size == 16),
            Processor::Aarch64 => is_near(return_address) && size % 16 == 0 && !rule.is_signed,
        };
        frame_is_ordinary
            && suits_processor
            && size > 0
            && is_small_slot(size)
            && rule.for_register(Register::SP).is_none()
            && !rule.is_signal_frame
            && rule.start.0 < u32::MAX.into()
    }

    /// Returns the words that it read, unless one was missing.
    #[inline(always)]
    pub fn step(
        &self,
        row: LinkAddress,
        registers: &mut OrdinaryRegisters,
        memory: &StackMemory,
        cache: &mut OrdinaryCache,
    ) -> Result<Option<Reads>, Failure> {
        let (mut last_read, mut reads, mut count, mut is_known) = (None, Reads::default(), 0, true);
        let mut read = |address| {
            last_read = memory.word(Address(address));
            is_known &= last_read.is_some() && count < reads.len();
            reads[count % 2] = last_read.map(|word| (Address(address), word));
            count += 1;
            last_read.ok_or(())
        };
        let (place, slot) = (FrameAddress::InstructionPointer(row.0), (row.0 >> 4) as usize % CACHES);
        let OrdinaryRegisters { ip: Address(ip), sp: Address(sp), fp } = *registers;
        let (outcome, sp, fp) = match self {
            Self::X86_64(unwinder) => {
                let (mut theirs, cache) =
                    (UnwindRegsX86_64::new(ip, sp, fp), cache.x86_64[slot].get_or_insert_default());
                (unwinder.unwind_frame(place, &mut theirs, cache, &mut read), theirs.sp(), theirs.bp())
            }
            Self::Aarch64(unwinder) => {
                let (mut theirs, cache) =
                    (UnwindRegsAarch64::new(0, sp, fp), cache.aarch64[slot].get_or_insert_default());
                match unwinder.unwind_frame(place, &mut theirs, cache, &mut read) {
                    // It gives up on a caller that keeps no frame pointer. This failure has the walk made without it.
                    Ok(None) | Err(framehop::Error::FramepointerUnwindingMovedBackwards) => {
                        return Err(Failure::UnknownRegister);
                    }
                    outcome => (outcome, theirs.sp(), theirs.fp()),
                }
            }
        };
        let caller = match outcome {
            Ok(Some(caller)) => caller,
            // This is also what it says of a null frame pointer, without reading anything.
            Ok(None) => last_read.ok_or(Failure::BrokenFramePointer)?,
            Err(framehop::Error::CouldNotReadStack(address)) => {
                return Err(Failure::reading(memory, Address(address)));
            }
            Err(_) => return Err(Failure::NoProgress),
        };
        *registers = OrdinaryRegisters { ip: Address(caller), sp: Address(sp), fp };
        Ok(is_known.then_some(reads))
    }
}
