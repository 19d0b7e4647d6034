//! The shape of a simple frame.

use super::{Register, RegisterSet};
use crate::units::Bytes;

/// A place on the stack, relative to a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot {
    pub base: Register,
    pub offset: i32,
}

/// Where something of the caller's is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Saved {
    InRegister,
    At(Slot),
    Lost,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallFrameLayout {
    pub return_address: Saved,
    pub frame_pointer: Saved,
    /// The caller's stack pointer points here.
    pub end: Slot,
    /// These have the caller's values too.
    pub kept: RegisterSet,
}

/// The layout of a frame whose size may vary, as that of a function that realigns the stack does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DynamicLayout {
    pub loads: Loads,
    pub layout: CallFrameLayout,
}

/// A layout holds once each of these registers has been loaded from its slot, in turn.
pub type Loads = [Option<(Register, Slot)>; 2];

impl From<CallFrameLayout> for DynamicLayout {
    fn from(layout: CallFrameLayout) -> Self {
        Self { loads: [None; _], layout }
    }
}

impl Slot {
    pub const fn on_stack(offset: i32) -> Self {
        Self { base: Register::SP, offset }
    }

    pub const fn in_frame(offset: i32) -> Self {
        Self { base: Register::FP, offset }
    }

    pub fn plus(self, bytes: i64) -> Option<Self> {
        Some(Self { offset: i64::from(self.offset).checked_add(bytes)?.try_into().ok()?, ..self })
    }
}

impl CallFrameLayout {
    pub const FRAME_POINTER: Self = Self::pushed(Slot::in_frame(8), Saved::At(Slot::in_frame(0)));

    /// A frame that ends with its return address.
    pub const fn pushed(return_address: Slot, frame_pointer: Saved) -> Self {
        let end = Slot { offset: return_address.offset.saturating_add(8), ..return_address };
        Self { return_address: Saved::At(return_address), frame_pointer, end, kept: RegisterSet::NONE }
    }

    /// A frame in which nothing is saved.
    pub const fn in_link_register(size: i32) -> Self {
        Self {
            return_address: Saved::InRegister,
            frame_pointer: Saved::InRegister,
            end: Slot::on_stack(size),
            kept: RegisterSet::NONE,
        }
    }

    /// A frame that has this much under its return address, starting with the caller's frame pointer.
    pub fn of_size(size: Bytes) -> Self {
        let return_address = Slot::on_stack(i32::try_from(size.0).unwrap_or(i32::MAX));
        let saved = return_address.plus(-8).filter(|slot| slot.offset >= 0);
        Self::pushed(return_address, saved.map_or(Saved::InRegister, Saved::At))
    }

    /// A frame whose code leaves the frame pointer alone.
    pub fn with_pushed_words(words: u64) -> Self {
        Self { frame_pointer: Saved::InRegister, ..Self::of_size(Bytes(words.saturating_mul(8))) }
    }

    pub fn may_keep_frame_pointer(self) -> bool {
        matches!(self.frame_pointer, Saved::At(slot) if slot.plus(8).map(Saved::At) == Some(self.return_address))
    }
}
