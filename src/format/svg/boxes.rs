//! Getting inferno to give each box the place, colour and tooltip that we have chosen.

use std::io::{self, Write};

use inferno::flamegraph::color::{Color, PaletteMap};

use super::Drawing;
use super::palette::colour;
use super::patch;
use super::surround::{Geometry, Surround};
use crate::format::escaped_markup as escaped;
use crate::format::folded::not_a_comment;
use crate::profile::{FrameKind, MemoryLimit};
use crate::units::{Bytes, Weight};

/// Parts a name from the number of its tooltip. No name has it, since it is not printable.
const TOOLTIP_FOLLOWS: char = '\u{2028}';

pub struct Look {
    pub colour: Color,
    /// This is shown in place of the weight and the share.
    pub tooltip: Option<String>,
}

pub struct Boxes<'a> {
    drawing: &'a Drawing,
    /// The lines run from left to right.
    lines: Vec<String>,
    palette: PaletteMap,
    tooltips: Vec<String>,
    pub root_tooltip: Option<String>,
    pub surround: Surround,
    /// The boxes that are too narrow have been left out already.
    pub is_pruned: bool,
    /// What the lines take, and what inferno will take to draw them.
    needed: Bytes,
    limit: MemoryLimit,
}

impl<'a> Boxes<'a> {
    pub fn new(drawing: &'a Drawing, limit: MemoryLimit) -> Self {
        Self {
            drawing,
            lines: Default::default(),
            palette: Default::default(),
            tooltips: Default::default(),
            root_tooltip: Default::default(),
            surround: Surround::default(),
            is_pruned: true,
            needed: Bytes(0),
            limit: limit.part(0.3),
        }
    }

    /// inferno colours by name, and hides any of four suffixes, so a name can have four colours. The
    /// suffix also keeps a name that ends in a number from being read as a second count.
    pub fn key(&mut self, name: &str, kind: FrameKind, look: Look) -> String {
        let mut name = not_a_comment(name.strip_suffix("_[w]").unwrap_or(name));
        if self.drawing.palette.is_some() {
            return name + Some(kind.suffix()).filter(|suffix| !suffix.is_empty()).unwrap_or("_[w]");
        }
        if let Some(tooltip) = look.tooltip {
            name = format!("{name}{TOOLTIP_FOLLOWS}{}", self.tooltips.len());
            self.tooltips.push(tooltip);
        }
        let mut key = String::new();
        for suffix in ['w', 'k', 'i', 'j'] {
            key = format!("{name}_[{suffix}]");
            if self.palette.get(&key).is_none_or(|taken| taken == look.colour) {
                self.palette.insert(&key, look.colour);
                break;
            }
        }
        key
    }

    /// A box that is drawn has its name twice in the graph. inferno holds the others for a while too.
    pub fn reserve(&mut self, name: &str, is_drawn: bool) {
        self.needed.0 += if is_drawn { 500 + 4 * name.len() as u64 } else { 80 };
    }

    /// `path` is keys, each with a semicolon after it.
    pub fn add(&mut self, path: &str, weight: Weight) {
        self.needed.0 += if weight > Weight::ZERO { 64 + path.len() as u64 } else { 0 };
        if weight > Weight::ZERO && self.limit.check(self.needed).is_ok() {
            self.lines.push(format!("{} {weight}", path.strip_suffix(';').unwrap_or(path)));
        }
    }

    pub fn draw(mut self, title: &str, subtitle: &str, unit: &str, out: &mut impl Write) -> io::Result<()> {
        self.limit.check(self.needed)?;
        let mut options = self.drawing.options(title, subtitle, unit);
        if self.lines.is_empty() {
            let look = Look { colour: colour("", FrameKind::Marker, false), tooltip: Some("empty".into()) };
            let key = self.key("[nothing was recorded]", FrameKind::Marker, look);
            self.add(&key, Weight::ONE);
            self.root_tooltip = Some("empty".into());
            self.is_pruned = true;
        }
        if self.drawing.palette.is_none() {
            self.palette.insert("", colour("", FrameKind::Task, false));
            options.palette_map = Some(&mut self.palette);
        }
        if self.is_pruned {
            options.min_width = 0.0;
        }
        // inferno's own sort, by bytes, splits `b` in two around `b::c`. A flame chart keeps the order
        // that it is given, reversed.
        options.flame_chart = true;
        let geometry = Geometry {
            font_size: options.font_size,
            row_height: options.frame_height,
            has_subtitle: options.subtitle.is_some(),
            is_inverted: self.drawing.inverted,
        };
        let lines = self.lines.iter().rev().map(String::as_str);
        let mut svg = Vec::new();
        inferno::flamegraph::from_lines(&mut options, lines, &mut svg)?;
        let mut svg = String::from_utf8(svg).map_err(io::Error::other)?;
        if let Some(root_tooltip) = &self.root_tooltip {
            svg = with_tooltips(&svg, &self.tooltips, root_tooltip)?;
        }
        out.write_all(self.surround.apply(&svg, unit, &geometry)?.as_bytes())
    }
}

/// Each mark in a title gives way to its tooltip, and each in a label to nothing.
fn with_tooltips(svg: &str, tooltips: &[String], root_tooltip: &str) -> io::Result<String> {
    // A function may be called `all` too, but only the root's share has no decimals.
    const ROOT_SHARE: &str = ", 100%)";
    let mut has_root = false;
    let svg = patch::with_each_box(svg, |texts| {
        if let Some((name, rest)) = texts.tooltip.rsplit_once(TOOLTIP_FOLLOWS) {
            let (number, _) = patch::split(rest, " (")?;
            let tooltip = number.parse().ok().and_then(|number: usize| tooltips.get(number));
            let tooltip = tooltip.ok_or_else(|| patch::missing("a tooltip's number"))?;
            texts.tooltip = format!("{name} ({})", escaped(tooltip)).into();
        } else if texts.tooltip.ends_with(ROOT_SHARE) {
            texts.tooltip = format!("all ({})", escaped(root_tooltip)).into();
            has_root = true;
        }
        if let Some(mark) = texts.label.find(TOOLTIP_FOLLOWS) {
            texts.label.to_mut().truncate(mark);
        }
        Ok(())
    })?;
    if has_root { Ok(svg) } else { Err(patch::missing(ROOT_SHARE)) }
}
