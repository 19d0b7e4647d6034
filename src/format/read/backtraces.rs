//! A frame a line, leaf first, and then a weight: the text of SystemTap, DTrace and bcc.

use anyhow::Result;
use inferno::collapse::dtrace::{Folder, Options};

use super::collapser::{Collapser, disguised, undisguised};
use super::sink::{address, check_depth, unnamed};
use super::{Amount, LineParser, Sink};
use crate::profile::FrameKind;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    SystemTap,
    DTrace,
    Bcc,
    /// This is bcc's too, and indents its frames less.
    Stackcount,
}

impl Tool {
    /// Looks for what only one tool prints.
    pub fn marked_in(lines: &[&str]) -> Option<Self> {
        let any = |is_wanted: fn(&str) -> bool| lines.iter().any(|line| is_wanted(line));
        if any(|line| systemtap_frame(line).is_some()) {
            Some(Self::SystemTap)
        } else if any(|line| bcc_process(line).is_some()) {
            Some(Self::Bcc)
        } else {
            any(|line| line.contains('`') && (line.starts_with(' ') || line.contains("+0x")))
                .then_some(Self::DTrace)
        }
    }

    pub fn by_indentation(lines: &[&str]) -> Self {
        let indentation = |line: &str| line.len() - line.trim_start_matches(' ').len();
        let (weights, frames): (Vec<&str>, Vec<&str>) =
            lines.iter().partition(|line| Amount::parse(line.trim_start()).is_some());
        if lines.iter().any(|line| line.starts_with('\t')) {
            Self::SystemTap
        } else if weights.iter().all(|line| indentation(line) == 4)
            && frames.iter().any(|line| indentation(line) == 2)
        {
            Self::Stackcount
        } else {
            Self::Bcc
        }
    }
}

/// ` 0xADDRESS : name+0xOFFSET/0xSIZE [file]`, or an address alone, with its file if that is known.
fn systemtap_frame(line: &str) -> Option<String> {
    let line = line.trim_start().strip_prefix("0x")?.trim_end_matches(" (inexact)");
    let (address, rest) = line.split_at(line.find(' ')?);
    let address = u64::from_str_radix(address, 16).ok()?;
    let (rest, file) =
        rest.strip_suffix(']').and_then(|rest| rest.rsplit_once(" [")).unwrap_or((rest, "unknown"));
    let name = match rest.strip_prefix(" : ").map(without_offset) {
        Some(name) if !name.starts_with("0x") => name.into(),
        _ if rest.is_empty() || rest.starts_with(" : ") => unnamed(Some(without_offset(file)), Some(address)),
        _ => return None,
    };
    Some(name + if address >> 63 == 1 { FrameKind::Kernel.suffix() } else { "" })
}

/// `-  NAME (PID)`.
fn bcc_process(line: &str) -> Option<&str> {
    let (name, pid) = line.trim_start().strip_prefix("- ")?.strip_suffix(')')?.rsplit_once(" (")?;
    pid.parse::<i64>().is_ok().then(|| name.trim())
}

/// The name before `+0x1f`, `+0x1f/0x80` or `+31`. That of `operator+` keeps its sign.
pub fn without_offset(frame: &str) -> &str {
    let is_offset = |text: &str| {
        text.starts_with(|c: char| c.is_ascii_digit())
            && text.chars().all(|c| c.is_ascii_hexdigit() || "x/".contains(c))
    };
    frame
        .rsplit_once('+')
        .filter(|(name, offset)| !name.is_empty() && is_offset(offset))
        .map_or(frame, |(name, _)| name)
}

fn is_prose(line: &str) -> bool {
    line.split(' ').count() > 3 && !line.contains(['(', '<', '`', '['])
}

pub struct Backtraces {
    tool: Tool,
    /// Frames are indented, so that other lines can be told from them.
    is_indented: bool,
    /// Leaf first.
    frames: Vec<String>,
    collapser: Collapser<Folder>,
}

impl Backtraces {
    pub fn new(tool: Tool, is_indented: bool) -> Self {
        let mut options = Options::default();
        options.nthreads = 1;
        Self { tool, is_indented, frames: Vec::new(), collapser: Collapser::new(options.into()) }
    }

    fn frame(&mut self, line: &str) -> Option<String> {
        let (text, is_indented) = (line.trim_start(), line.starts_with(char::is_whitespace));
        match self.tool {
            Tool::SystemTap if text.starts_with("0x") && !text.contains(' ') => {
                Some(unnamed(None, address(text)))
            }
            // The scripts for Lua print bare names, and a line of prose is none of those.
            Tool::SystemTap => systemtap_frame(line).or_else(|| {
                let has_line = text.rsplit_once(':').is_some_and(|(_, line)| line.parse::<u32>().is_ok());
                (!text.contains(' ') || has_line && text.contains(['@', '"', '/', '('])).then(|| text.into())
            }),
            _ if !is_indented && (self.is_indented || is_prose(text)) => None,
            Tool::Bcc if line.starts_with(' ') && !line.starts_with("    ") => None,
            // With its offset, inferno would take it for a count.
            Tool::DTrace if text.is_empty() => Some(String::new()),
            // This says which probe printed the stacks.
            Tool::DTrace
                if text.split_whitespace().take(2).filter(|word| word.parse::<u32>().is_ok()).count()
                    == 2 =>
            {
                Some(String::new())
            }
            // inferno cuts a line at its last plus sign.
            Tool::DTrace => Some(disguised(without_offset(text)) + "+0"),
            Tool::Bcc | Tool::Stackcount if text == "--" => {
                let unmarked =
                    self.frames.iter_mut().filter(|frame| !frame.ends_with(FrameKind::Kernel.suffix()));
                unmarked.for_each(|frame| *frame += FrameKind::Kernel.suffix());
                Some(String::new())
            }
            // With -P, it prints `NAME [PID]` under the frames.
            Tool::Stackcount if line.starts_with("    ") => {
                Some(text.rsplit_once(" [").map_or(text, |(name, _)| name).into())
            }
            Tool::Bcc | Tool::Stackcount => {
                let has_address = |(address, _): &(&str, &str)| {
                    address.len() >= 8 && u64::from_str_radix(address.trim_start_matches("0x"), 16).is_ok()
                };
                let name =
                    text.split_once(' ').filter(has_address).map_or(text, |(_, name)| name.trim_start());
                let name = name.strip_prefix("b'").and_then(|name| name.strip_suffix('\'')).unwrap_or(name);
                Some(bcc_process(text).unwrap_or(without_offset(name)).into())
            }
        }
    }
}

impl LineParser for Backtraces {
    fn line(&mut self, line: &str, sink: &mut Sink) -> Result<bool> {
        let Some(amount) = Amount::parse(line.trim_start()) else {
            let Some(frame) = self.frame(line) else { return Ok(false) };
            self.frames.extend(Some(frame).filter(|frame| !frame.is_empty()));
            return check_depth(self.frames.len()).map(|()| true);
        };
        let frames = std::mem::take(&mut self.frames);
        if self.tool == Tool::DTrace && amount.fraction > 0.0 {
            let names = Vec::from_iter(frames.iter().rev().map(|frame| undisguised(without_offset(frame))));
            sink.add_texts(names.iter().map(String::as_str), amount)?;
        } else if self.tool == Tool::DTrace && !frames.is_empty() {
            self.collapser.add(&format!("{}\n{}\n", frames.join("\n"), amount.whole), amount.whole, sink)?;
        } else {
            sink.add_texts(frames.iter().rev().map(String::as_str), amount)?;
        }
        Ok(true)
    }

    fn finish(&mut self, sink: &mut Sink) -> Result<()> {
        if !self.frames.is_empty() {
            sink.note("skipped the last stack, which has no weight: the file may be cut short".into());
        }
        self.collapser.flush(sink)
    }
}
