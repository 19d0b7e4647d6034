//! The user's choices for a graph, as inferno's options.

use inferno::flamegraph::color::{BackgroundColor, Color, Palette};
use inferno::flamegraph::{Direction, Options, TextTruncateDirection};

use crate::text::printable;

const NOTICE: &str =
    "Drawn with inferno, whose script below is under the CDDL 1.0: https://github.com/jonhoo/inferno";

/// Sizes are in pixels. What is absent is left to the defaults.
#[derive(Clone, Debug, Default)]
pub struct Drawing {
    pub width: Option<u32>,
    pub box_height: Option<u32>,
    pub narrowest: Option<NarrowestBox>,
    pub font: Option<String>,
    pub font_size: Option<u32>,
    pub font_width: Option<f64>,
    pub name_type: Option<String>,
    pub notes: Option<String>,
    /// One of flamegraph.pl's, in place of our colours.
    pub palette: Option<Palette>,
    pub random_shades: bool,
    pub background: Option<BackgroundColor>,
    pub inverted: bool,
    /// In a comparison, blue is for growth.
    pub negate: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NarrowestBox {
    Pixels(f64),
    Percent(f64),
}

impl Drawing {
    pub(super) fn least_share(&self) -> f64 {
        const USUAL_WIDTH: u32 = 1200;
        match self.narrowest.unwrap_or(NarrowestBox::Percent(0.01)) {
            NarrowestBox::Pixels(pixels) => pixels / f64::from(self.width.unwrap_or(USUAL_WIDTH)),
            NarrowestBox::Percent(percent) => percent / 100.0,
        }
    }

    pub(super) fn options<'a>(&self, title: &str, subtitle: &str, unit: &str) -> Options<'a> {
        let mut options = Options::default();
        options.title = printable(title);
        options.subtitle = Some(printable(subtitle)).filter(|subtitle| !subtitle.is_empty());
        options.count_name = count_name(unit);
        // The notes go in a comment, the font in a style sheet, and the name's type in a script.
        let notes = self.notes.iter().map(|notes| printable(notes).replace('-', "\u{2010}") + " ");
        options.notes = notes.chain([NOTICE.into()]).collect();
        let plain = |text: &str, marks: &str| {
            text.chars().filter(|&c| c.is_alphanumeric() || marks.contains(c)).collect()
        };
        options.font_type = self
            .font
            .as_ref()
            .map_or(options.font_type, |font| plain(font.split(',').next().unwrap_or_default(), " -_"));
        options.name_type =
            self.name_type.as_ref().map_or(options.name_type, |text| plain(text, " -_:.,/()"));
        options.image_width = self.width.map(|width| width as usize);
        options.frame_height = self.box_height.map_or(options.frame_height, |height| height as usize);
        options.font_size = self.font_size.map_or(options.font_size, |size| size as usize);
        options.font_width = self.font_width.unwrap_or(options.font_width);
        options.min_width = 100.0 * self.least_share();
        options.colors = self.palette.unwrap_or_default();
        options.deterministic = !self.random_shades;
        let paper = BackgroundColor::Flat(Color { r: 250, g: 249, b: 246 });
        options.bgcolors = self.background.or(self.palette.is_none().then_some(paper));
        options.direction = if self.inverted { Direction::Inverted } else { Direction::Straight };
        options.text_truncate_direction = TextTruncateDirection::Right;
        options
    }
}

/// The graph's script takes a tooltip's last parenthesis for the end of the name.
pub(super) fn count_name(unit: &str) -> String {
    printable(unit).replace('(', "[").replace(')', "]")
}
