//! The frames that generators and coroutines keep while they are suspended.

use super::code::Code;
use super::objects::Objects;

/// A generator, a coroutine or an asynchronous generator.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Generator {
    /// Its frame is at this address. It may not have started.
    Suspended(u64),
    Running,
    Ended,
}

impl Objects<'_> {
    pub fn generator(&self, object: u64) -> Generator {
        let (state, frame, running) = match self.layout.minor {
            ..=10 => {
                return match self.field(object, 16) {
                    0 => Generator::Ended,
                    frame if self.memory.word(frame, self.layout.frames.previous) != 0 => Generator::Running,
                    frame => Generator::Suspended(frame),
                };
            }
            11 => (75, 80, 0),
            12..=14 => (67, 72, 0),
            15.. => (67, 72, 4),
        };
        match (self.field(object, state) as i8).cmp(&running) {
            std::cmp::Ordering::Less => Generator::Suspended(self.place_of(object, frame)),
            std::cmp::Ordering::Equal => Generator::Running,
            std::cmp::Ordering::Greater => Generator::Ended,
        }
    }

    /// Only a suspended frame says where its stack of values ends.
    pub fn top_of_values(&self, frame: u64) -> Option<u64> {
        let [at_64, at_72, at_80] = self.memory.words(frame.wrapping_add(64))?;
        Some(match self.layout.minor {
            ..=9 => at_72,
            10 => at_64.wrapping_add(8 * u64::from(at_80 as u32)),
            11..=13 => self.first_local(frame)?.wrapping_add(8 * u64::from(at_64 as u32)),
            14.. => at_64,
        })
    }

    /// Tells whether the generator is suspended in an `await` or a `yield from`.
    pub fn delegates(&self, generator: u64, frame: u64) -> bool {
        const YIELD_FROM: u8 = 72;
        const BYTECODE: u8 = 48;
        const BYTES_START: u64 = 32;
        let instruction = self.memory.word(frame, self.layout.frames.instruction);
        match self.layout.minor {
            // The instruction that delegates runs again at each resumption, so it is the next one.
            ..=10 => {
                let code = self.code_of(frame);
                let next = BYTES_START + Code::offset_of(self.layout, code, instruction) + 2;
                instruction as i32 >= 0
                    && self.memory.word(self.memory.word(code, BYTECODE), next) as u8 == YIELD_FROM
            }
            // The next instruction resumes, and its argument says from what. One that has not started pops instead.
            11 | 12 => {
                self.field(generator, if self.layout.minor == 11 { 75 } else { 67 }) as i8 == -1
                    && self.memory.word(instruction, 3u8) as u8 >= 2
            }
            13 | 14 => self.field(generator, 67) as i8 == -1,
            15.. => matches!(self.field(generator, 67) as i8, 2 | 3),
        }
    }

    /// What a frame delegates to is on top of its stack of values, or from 3.15 on just under that.
    pub fn delegate_of(&self, frame: u64) -> Option<u64> {
        let depth = if self.layout.minor >= 15 { 16 } else { 8 };
        Some(self.memory.word(self.top_of_values(frame)?.wrapping_sub(depth), 0u8) & !1)
    }
}
