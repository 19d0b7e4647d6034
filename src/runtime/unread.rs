//! The runtimes whose frames we do not read. All that is known of them is the names of their files and C functions.

use super::{LanguageId, jit};
use crate::elf::{Binary, SymbolTable};
use crate::profile::{Frame, FrameKind};
use crate::units::LoadBias;
use crate::vocabulary;

/// What a stack lacks although it may look whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unread {
    /// The functions of the program that this interpreter runs.
    Interpreter(&'static str),
    /// The names of the code that this runtime has generated.
    Generated(&'static str),
    /// Any callers that lie between some generated code and the frame pointer that it has left alone.
    Callers,
}

impl Unread {
    pub fn runtime(self) -> Option<&'static str> {
        match self {
            Self::Interpreter(name) | Self::Generated(name) => Some(name),
            Self::Callers => None,
        }
    }

    pub fn frame(self) -> Frame {
        Frame::unread(&self.runtime().map_or("callers, if any".into(), |name| format!("{name} frames")))
    }

    /// Completes a sentence whose subject is some stacks.
    pub fn describe(self) -> String {
        match self {
            Self::Interpreter(name) => {
                format!(
                    "are in an interpreter for {name} that cannot be read, so only its C functions are shown"
                )
            }
            Self::Generated(name) => {
                format!("are in code that {name} has generated, whose functions are not read")
            }
            Self::Callers => "may lack callers of generated code, which had not set its frame pointer".into(),
        }
    }
}

/// Tells whether the file is an interpreter that we do read, which has the same functions. LuaJIT has PUC Lua's.
pub fn is_read(interpreter: &str, binary: &Binary) -> bool {
    let mut languages = LanguageId::all().map(LanguageId::language);
    let Some(language) = languages.find(|language| interpreter.ends_with(language.name)) else {
        return false;
    };
    (language.detect)(binary).is_some_and(|load| {
        language.name != interpreter || load(LoadBias::default()).walker_layout().is_some()
    })
}

/// Returns the runtime that a file holds, unless it is of a language that we read.
pub fn runtime_in(binary: &Binary) -> Option<&'static str> {
    let is_exported = |name: &str| binary.elf().is_some_and(|elf| SymbolTable::exported(elf, name).is_some());
    let generates = jit::runtime_in(binary).filter(|runtime| !runtime.has_reader).map(|runtime| runtime.name);
    let interprets = || {
        let unnamed = Frame::new(format!("[{}]", binary.name()), FrameKind::Native);
        vocabulary::role(&unnamed, None).interprets.or_else(|| vocabulary::language_with(is_exported))
    };
    generates.or_else(|| interprets().filter(|name| !is_read(name, binary)))
}
