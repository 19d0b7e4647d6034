//! What goes around inferno's boxes: a date, warnings, a legend, and the script that `web/graph/` builds.

use std::fmt::Write;
use std::io;

use inferno::flamegraph::color::Color;
use serde_json::json;

use super::labels::with_better_labels;
use super::patch;
use crate::format::escaped_markup;
use crate::text::shortened;
use crate::units::Weight;

#[derive(Default)]
pub struct Surround {
    pub origin: Option<String>,
    pub warnings: Vec<String>,
    pub legend: Vec<(&'static str, Color)>,
    /// These count the rows of boxes, and the rows that have a box that is wide enough to matter.
    pub rows: usize,
    pub wide_rows: usize,
    /// If they are known, these are the own weights of boxes, each with the weight to its left and its row.
    pub own: Option<Vec<(Weight, usize, Weight)>>,
}

/// Sizes in pixels, as inferno has laid the graph out.
pub struct Geometry {
    pub font_size: usize,
    pub row_height: usize,
    pub has_subtitle: bool,
    pub is_inverted: bool,
}

impl Surround {
    /// A box is wide if it has a share of the whole of one in this many.
    pub const WIDE: u64 = 50;
    /// Thin towers keep this many rows above the wide boxes.
    const SPARE_ROWS: usize = 4;
    /// A graph with no more rows than this fits a screen, and is never cut.
    const MIN_ROWS: usize = 32;

    pub fn apply(&self, svg: &str, unit: &str, geometry: &Geometry) -> io::Result<String> {
        let &Geometry { font_size, row_height, has_subtitle, is_inverted } = geometry;
        let top =
            font_size * (3 + 2 * usize::from(has_subtitle)) + if is_inverted { font_size + 4 } else { 0 };
        let cut =
            self.rows.saturating_sub((self.wide_rows + Self::SPARE_ROWS).max(Self::MIN_ROWS)) * row_height;
        let (header, added) = self.header(top, font_size, cut > 0);
        let (start, rest) = patch::split(svg, "]]></script>")?;
        let (texts, boxes) = patch::split(rest, r#"<svg id="frames""#)?;
        let (boxes, _) = patch::split_last(boxes, "</svg>")?;
        let (old_height, _) = patch::split(patch::split(start, r#" height=""#)?.1, "\"")?;
        let old_height: usize = old_height.parse().map_err(|_| patch::missing("a height in whole pixels"))?;
        let (height, shift) = (
            old_height + added - cut.min(old_height),
            added as i64 - if is_inverted { 0 } else { cut as i64 },
        );
        let with_height = |text: &str| {
            patch::replaced(text, &format!(r#" height="{old_height}""#), &format!(r#" height="{height}""#))
        };
        let view_box_end = |height: usize| format!(r#" {height}" xmlns="#);
        let start = patch::replaced(&with_height(start)?, &view_box_end(old_height), &view_box_end(height))?;
        // The user's notes come before the style sheet, and may hold any words.
        let (start, style) = patch::split(&start, "<style")?;
        let style = patch::replaced(style, "opacity:0.1;", "font-weight:bold; text-decoration:underline;")?;
        let own = self
            .own
            .as_ref()
            .map(|all| Vec::from_iter(all.iter().map(|(left, row, own)| [left.0, *row as u64, own.0])));
        let settings = json!({
            "unit": unit, "shift": added, "height": old_height + added, "rowHeight": row_height,
            "rows": self.rows, "wide": Self::WIDE, "spareRows": Self::SPARE_ROWS, "minRows": Self::MIN_ROWS, "own": own,
        });
        let settings = settings.to_string().replace('<', "\\u003c").replace('>', "\\u003e");
        let script =
            format!("\nvar settings = {settings};\n{}", include_str!("script.js")).replace("]]>", "]] >");
        Ok(format!(
            r#"{start}<style{style}{script}]]></script>{}{header}<clipPath id="room"><rect y="{}" width="100%" height="{old_height}"/></clipPath><g clip-path="url(#room)"><svg id="frames" y="{shift}" height="{old_height}"{}</g></svg>"#,
            with_height(texts)?,
            top + added,
            with_better_labels(boxes)?,
        ))
    }

    /// Returns the lines under the titles, and their height.
    fn header(&self, top: usize, font_size: usize, is_cut: bool) -> (String, usize) {
        const MAX_WARNINGS: usize = 4;
        const MARGIN: usize = 10;
        let (mut text, mut y, step) = (String::new(), top, font_size + 5);
        let more = self.warnings.len().checked_sub(MAX_WARNINGS).filter(|&more| more > 0);
        let more = more.map(|more| format!("and {more} more, which the summary gives"));
        let warnings = self
            .warnings
            .iter()
            .take(MAX_WARNINGS)
            .chain(&more)
            .map(|warning| (warning, "warning", "#8a4b00"));
        for (line, class, colour) in
            self.origin.iter().map(|origin| (origin, "origin", "#555")).chain(warnings)
        {
            y += step;
            let line = escaped_markup(&shortened(line, 300));
            let _ = write!(
                text,
                r#"<text class="{class}" x="{MARGIN}" y="{}" fill="{colour}">{line}</text>"#,
                y - 6
            );
        }
        y += if self.legend.is_empty() && !is_cut { 0 } else { step };
        let _ = write!(text, r##"<text id="legend" x="{MARGIN}" y="{}" fill="#555">"##, y - 6);
        for (name, Color { r, g, b }) in &self.legend {
            let _ = write!(
                text,
                "<tspan fill=\"rgb({r},{g},{b})\">\u{2588}\u{2588}</tspan>\u{a0}{name}\u{a0}\u{a0}"
            );
        }
        let note = if is_cut { "[thin towers are cut; click here to see them whole]" } else { "" };
        (text + &format!(r#"<tspan id="towers" cursor="pointer">{note}</tspan></text>"#), y - top)
    }
}
