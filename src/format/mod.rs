//! Profiles as files.

pub mod blocking;
mod changes;
mod firefox;
mod folded;
mod html;
pub mod json;
mod locks;
pub mod pprof;
pub mod read;
mod speedscope;
mod svg;
pub mod text;

use std::io::{self, Write};
use std::path::Path;

pub use svg::{Drawing, NarrowestBox};

use crate::profile::{Comparison, Frame, MemoryLimit, Profile, Tree, reversed};
use crate::units::Weight;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Svg,
    Folded,
    Pprof,
    Speedscope,
    Text,
    Html,
    Firefox,
}

#[derive(Clone, Debug, Default)]
pub struct Style {
    /// This tells whether names show the file and line, in the formats that have no other place for them.
    pub lines: bool,
    /// Leaves go at the root, in the formats that have stacks.
    pub reverse: bool,
    pub drawing: Drawing,
    pub memory: MemoryLimit,
}

/// What can be written.
#[derive(Clone, Copy)]
pub enum Document<'a> {
    Profile(&'a Profile),
    Comparison(&'a Comparison),
}

impl Format {
    pub fn of_path(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy().to_ascii_lowercase();
        let endings = [
            (".svg", Self::Svg),
            (".folded", Self::Folded),
            (".collapsed", Self::Folded),
            (".pb.gz", Self::Pprof),
            (".pprof", Self::Pprof),
            (".pprof.gz", Self::Pprof),
            (".html", Self::Html),
            (".htm", Self::Html),
            (".firefox.json", Self::Firefox),
            (".json", Self::Speedscope),
            (".speedscope", Self::Speedscope),
            (".txt", Self::Text),
        ];
        endings.into_iter().find_map(|(ending, format)| name.ends_with(ending).then_some(format))
    }

    pub fn extension(self) -> &'static str {
        match self {
            Self::Svg => "svg",
            Self::Folded => "folded",
            Self::Pprof => "pb.gz",
            Self::Speedscope => "speedscope.json",
            Self::Text => "txt",
            Self::Html => "html",
            Self::Firefox => "firefox.json",
        }
    }

    pub fn shows_comparisons(self) -> bool {
        matches!(self, Self::Svg | Self::Folded | Self::Text)
    }

    pub fn keeps_time(self) -> bool {
        matches!(self, Self::Html | Self::Firefox)
    }

    pub fn write(self, profile: &Profile, style: &Style, out: &mut impl Write) -> io::Result<()> {
        // A graph turns its stacks itself, once it knows which boxes are too narrow.
        let is_turned = style.reverse && !matches!(self, Self::Text | Self::Svg) && !self.keeps_time();
        let turned = is_turned
            .then(|| reversed(&self.as_shown(&profile.stacks, style), Weight::ZERO, style.memory))
            .transpose()?;
        let turned = turned.map(|stacks| Profile { stacks, timeline: None, ..profile.clone() });
        let profile = turned.as_ref().unwrap_or(profile);
        match self {
            Self::Svg => svg::write(profile, style, out),
            Self::Folded => folded::write(profile, style, out),
            Self::Pprof => pprof::write(profile, out),
            Self::Speedscope => speedscope::write(profile, style, out),
            Self::Text if !profile.locks.is_empty() => locks::write(profile, out),
            Self::Text => text::write(profile, style, out),
            Self::Html => html::write(profile, style, out),
            Self::Firefox => firefox::write(profile, style, out),
        }
    }

    /// Frames that this format cannot tell apart are merged, so that its writer need not copy the stacks again.
    fn as_shown(self, stacks: &Tree<Frame>, style: &Style) -> Tree<Frame> {
        stacks.map(|frame| match self {
            Self::Pprof => frame.clone(),
            _ => Frame { source: frame.source.clone().filter(|_| style.lines), ..frame.function() },
        })
    }

    pub fn write_document(
        self,
        document: Document<'_>,
        style: &Style,
        out: &mut impl Write,
    ) -> io::Result<()> {
        let turned = match document {
            Document::Comparison(both) if style.reverse && self != Self::Text => {
                Some(both.reversed(style.memory)?)
            }
            _ => None,
        };
        match (turned.as_ref().map_or(document, Document::Comparison), self) {
            (Document::Profile(profile), _) => self.write(profile, style, out),
            (Document::Comparison(both), Self::Svg) => svg::write_comparison(both, style, out),
            (Document::Comparison(both), Self::Folded) => folded::write_comparison(both, out),
            (Document::Comparison(both), Self::Text) => changes::write(both, out),
            (Document::Comparison(_), _) => Err(io::ErrorKind::Unsupported.into()),
        }
    }
}

/// Makes text fit to stand between two tags of XML or HTML.
fn escaped_markup(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
