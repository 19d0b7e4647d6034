//! One line of a summary, with what has to be known of it to choose among the lines of several periods.

use std::fmt::{self, Display};
use std::time::Duration;

use crate::runtime::{Gap, LanguageId};
use crate::text::duration;
use crate::unwind::Failure;
use crate::warning::Warning;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Tone {
    Fact,
    /// A warning that was shown by itself, as soon as it was known.
    Note,
    /// A warning limits how far the picture can be trusted, and so goes into the picture too.
    Warning,
    Hint,
}

/// What a line is about. Lines of one kind come in period after period, and differ only in their figures.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    SampledWaits,
    PolledWaits {
        after_too_many: bool,
    },
    DeepStacks,
    ScriptFrames(LanguageId),
    MissingScriptFrames(LanguageId, Gap),
    InlinedLeaves(LanguageId),
    Truncation(Failure),
    StrippedFile(String),
    UnnamedGeneratedCode,
    LeftOut,
    HeaviestProcesses,
    Loss(Loss),
    /// Any other line is known by its topic, or by its words if those never change.
    Other(String),
}

/// A loss that has no weight, and so no box in the graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Loss {
    Samples,
    Hits,
    SkippedHits,
    SkippedSwitches,
    SkippedForks,
    Multiplexing,
    MissedInterrupts,
    Throttling,
}

impl Kind {
    pub fn of(warning: &Warning) -> Self {
        Self::Other(warning.topic.map_or_else(|| warning.to_string(), String::from))
    }
}

/// What a line says that holds only for its own period.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Figures {
    None,
    Amounts,
    Shares,
}

#[derive(Clone, Debug)]
pub struct Line {
    pub tone: Tone,
    pub kind: Kind,
    pub figures: Figures,
    text: String,
    /// The length of the period that the figures are of, if the summary is of more than that.
    period: Option<Duration>,
}

impl Line {
    pub fn new(tone: Tone, kind: Kind, figures: Figures, text: String) -> Self {
        Self { tone, kind, figures, text, period: None }
    }

    pub fn warning(kind: Kind, figures: Figures, text: String) -> Self {
        Self::new(Tone::Warning, kind, figures, text)
    }

    /// A hint follows from shares, even if it gives none.
    pub fn hint(kind: Kind, text: String) -> Self {
        Self::new(Tone::Hint, kind, Figures::Shares, text)
    }

    pub fn note(note: &Warning) -> Self {
        Self::new(Tone::Note, Kind::of(note), Figures::None, note.to_string())
    }

    /// Wraps a mode's remark.
    pub fn remark(remark: &Warning) -> Self {
        Self::warning(
            Kind::of(remark),
            if remark.topic.is_some() { Figures::Amounts } else { Figures::None },
            remark.to_string(),
        )
    }

    /// Returns the line as it is shown in the summary of more than its own period.
    pub fn of_one_period(&self, length: Duration) -> Self {
        Self { period: (self.figures != Figures::None).then_some(length), ..self.clone() }
    }
}

impl Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.tone == Tone::Hint {
            f.write_str("hint: ")?;
        }
        f.write_str(&self.text)?;
        match self.period {
            Some(length) => write!(f, " (in one period of {})", duration(length)),
            None => Ok(()),
        }
    }
}
