//! What the user is told beside a result.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

/// Something that limits a result, and does not stop the work.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Warning {
    pub problem: String,
    pub cause: Option<String>,
    pub remedy: Option<String>,
    /// One whose words have figures in them has this, by which it is known again in the next period.
    #[serde(skip)]
    pub topic: Option<&'static str>,
}

impl Warning {
    pub fn new(problem: impl Into<String>) -> Self {
        Self { problem: problem.into(), cause: None, remedy: None, topic: None }
    }

    pub fn with_figures(topic: &'static str, problem: String) -> Self {
        Self { topic: Some(topic), ..Self::new(problem) }
    }

    pub fn because(self, cause: impl Into<String>) -> Self {
        Self { cause: Some(cause.into()), ..self }
    }

    pub fn remedy(self, remedy: impl Into<String>) -> Self {
        Self { remedy: Some(remedy.into()), ..self }
    }
}

impl From<&str> for Warning {
    fn from(problem: &str) -> Self {
        Self::new(problem)
    }
}

impl Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.problem)?;
        self.cause.iter().try_for_each(|cause| write!(f, ", because {cause}"))?;
        self.remedy.iter().try_for_each(|remedy| write!(f, "; {remedy}"))
    }
}

/// Returns the words of a warning, for a problem that may have no remedy.
pub fn with_remedy(problem: String, remedy: Option<String>) -> String {
    Warning { remedy, ..Warning::new(problem) }.to_string()
}

/// An error that ends the program with status 2.
#[derive(Debug)]
pub struct BadUsage(String);

impl Display for BadUsage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub fn bad_usage(message: impl Display) -> anyhow::Error {
    anyhow::Error::msg(BadUsage(message.to_string()))
}
