//! Profiles as files.

mod folded;
mod palette;
mod svg;
pub mod text;

use std::io::{self, Write};
use std::path::Path;

use crate::profile::Profile;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// An interactive flame graph
    Svg,
    /// A line for each stack, for other tools
    Folded,
    /// The heaviest functions
    Text,
}

impl Format {
    pub fn of_path(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
            "svg" => Some(Self::Svg),
            "folded" | "collapsed" => Some(Self::Folded),
            "txt" => Some(Self::Text),
            _ => None,
        }
    }

    pub fn extension(self) -> &'static str {
        match self {
            Self::Svg => "svg",
            Self::Folded => "folded",
            Self::Text => "txt",
        }
    }

    pub fn write(self, profile: &Profile, out: &mut impl Write) -> io::Result<()> {
        match self {
            Self::Svg => svg::write(profile, out),
            Self::Folded => folded::write(profile, out),
            Self::Text => text::write(profile, out),
        }
    }
}
