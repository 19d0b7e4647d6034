//! The flags for showing stacks, wherever they come from.

use std::path::PathBuf;

use clap::{Args, value_parser};
use inferno::flamegraph::color::{BackgroundColor, Palette};
use regex::Regex;

use crate::cli::values;
use crate::format::{Drawing, Format, NarrowestBox, Style};
use crate::presenter::Presenter;
use crate::profile::{MemoryLimit, Unit, View};
use crate::report::Console;
use crate::sink::OutputOptions;
use crate::text::printable;

#[derive(Args)]
pub struct PresentationFlags {
    #[command(flatten)]
    output: OutputFlags,
    #[command(flatten)]
    view: ViewFlags,
    #[command(flatten)]
    graph: GraphFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub struct OutputFlags {
    /// Write to this file, in the format that its extension names; may be repeated
    #[arg(short, long, value_name = "FILE")]
    pub output: Vec<PathBuf>,
    /// Write folded stacks
    #[arg(short, long, conflicts_with = "format")]
    pub folded: bool,
    /// The format to write [default: svg]
    #[arg(long, value_parser = values::format(), value_name = "NAME")]
    pub format: Option<Format>,
}

#[derive(Args)]
#[command(next_help_heading = "View")]
struct ViewFlags {
    /// Only the stacks with a frame that matches; may be repeated
    #[arg(long, value_name = "REGEX", value_parser = values::pattern)]
    focus: Vec<Regex>,
    /// Leave out the stacks with a frame that matches; may be repeated
    #[arg(long, value_name = "REGEX", value_parser = values::pattern)]
    ignore: Vec<Regex>,
    /// Merge from the leaves, to see who calls a function
    #[arg(long)]
    reverse: bool,
    /// Show a function that calls itself as one frame
    #[arg(long)]
    fold_recursion: bool,
    /// Leave out template and generic arguments
    #[arg(long)]
    short_names: bool,
    /// Add the source file and line to each frame
    #[arg(long)]
    lines: bool,
}

/// flamegraph.pl's, under its names.
#[derive(Args)]
#[command(next_help_heading = "Graph")]
pub struct GraphFlags {
    /// Draw from the top down
    #[arg(long)]
    inverted: bool,
    /// The graph's title
    #[arg(long, value_name = "TEXT")]
    pub title: Option<String>,
    /// The line under the title
    #[arg(long, value_name = "TEXT")]
    pub subtitle: Option<String>,
    /// The unit's name; for folded text, also its unit
    #[arg(long, value_name = "TEXT")]
    pub countname: Option<String>,
    /// The image's width [default: the window's]
    #[arg(long, value_name = "PIXELS", value_parser = value_parser!(u32).range(100..=100_000))]
    width: Option<u32>,
    /// A box's height [default: 16]
    #[arg(long, value_name = "PIXELS", value_parser = value_parser!(u32).range(2..=1000))]
    height: Option<u32>,
    /// Leave out narrower boxes [default: 0.01%]
    #[arg(long, value_name = "PIXELS|N%", value_parser = values::narrowest_box)]
    minwidth: Option<NarrowestBox>,
    /// One of flamegraph.pl's palettes: hot, mem, io, wakeup, java, js, perl, red, green, blue...
    #[arg(long, aliases = ["color", "colours"], value_name = "NAME", value_parser = values::palette)]
    colors: Option<Palette>,
    /// The background: yellow, blue, green, grey or #rrggbb
    #[arg(long, alias = "bgcolor", value_name = "COLOR", value_parser = values::background)]
    bgcolors: Option<BackgroundColor>,
    /// The font's family
    #[arg(long, value_name = "NAME")]
    fonttype: Option<String>,
    /// The font's size [default: 12]
    #[arg(long, value_name = "PIXELS", value_parser = value_parser!(u32).range(1..=1000))]
    fontsize: Option<u32>,
    /// A letter's width, as a part of the font's size [default: 0.59]
    #[arg(long, value_name = "NUMBER", value_parser = values::factor)]
    fontwidth: Option<f64>,
    /// What to call a box [default: Function:]
    #[arg(long, value_name = "TEXT")]
    nametype: Option<String>,
    /// A comment to put in the SVG
    #[arg(long, value_name = "TEXT")]
    notes: Option<String>,
    /// In a differential graph, blue is for growth
    #[arg(long)]
    negate: bool,
    /// With --colors, choose shades at random, and not by name
    #[arg(long, requires = "colors")]
    random: bool,
    // Colours always go by name, and the SVG is always UTF-8.
    #[arg(long = "hash", hide = true)]
    _hash: bool,
    #[arg(long = "cp", hide = true)]
    _consistent_palette: bool,
    #[arg(long = "encoding", hide = true)]
    _encoding: Option<String>,
}

impl PresentationFlags {
    pub fn output(&self) -> OutputOptions {
        let OutputFlags { output, folded, format } = &self.output;
        OutputOptions { paths: output.clone(), format: format.or(folded.then_some(Format::Folded)) }
    }

    /// Tells whether any flag makes sense only for a profile.
    pub fn asks_for_a_profile(&self) -> bool {
        let (OutputOptions { paths, format }, view) = (self.output(), &self.view);
        let has_view = !view.focus.is_empty()
            || !view.ignore.is_empty()
            || view.reverse
            || view.fold_recursion
            || view.short_names;
        has_view || format.is_some() || !paths.is_empty()
    }

    pub fn presenter(&self, console: &Console) -> Presenter {
        let text = |flag: &Option<String>| flag.as_ref().map(printable);
        Presenter {
            view: self.view(),
            style: self.style(),
            title: text(&self.graph.title),
            subtitle: text(&self.graph.subtitle),
            unit: text(&self.graph.countname).map(|name| Unit::named(&name)),
            console: console.clone(),
        }
    }

    fn view(&self) -> View {
        let ViewFlags { focus, ignore, fold_recursion, short_names, .. } = &self.view;
        View {
            focus: focus.clone(),
            ignore: ignore.clone(),
            short_names: *short_names,
            fold_recursion: *fold_recursion,
        }
    }

    fn style(&self) -> Style {
        let graph = &self.graph;
        let drawing = Drawing {
            width: graph.width,
            box_height: graph.height,
            narrowest: graph.minwidth,
            font: graph.fonttype.clone(),
            font_size: graph.fontsize,
            font_width: graph.fontwidth,
            name_type: graph.nametype.clone(),
            notes: graph.notes.clone(),
            palette: graph.colors,
            random_shades: graph.random,
            background: graph.bgcolors,
            inverted: graph.inverted,
            negate: graph.negate,
        };
        Style { lines: self.view.lines, reverse: self.view.reverse, drawing, memory: MemoryLimit::NONE }
    }
}
