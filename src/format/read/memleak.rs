//! The reports of bcc's `memleak`. Each lists what is still held, so only the last one counts.

use anyhow::{Result, ensure};

use super::backtraces::without_offset;
use super::sink::{check_depth, unnamed};
use super::{LineParser, Sink};
use crate::profile::{FrameKind, Unit};
use crate::units::Weight;

#[derive(Default)]
pub struct Memleak {
    /// The frames are leaf first.
    entry: Option<(Weight, Vec<String>)>,
    reports: u64,
    /// The report lists at most this many stacks.
    top: Option<u64>,
    listed: u64,
}

/// `[10:00:05] Top 10 stacks with outstanding allocations:`.
fn heading(line: &str) -> Option<u64> {
    line.strip_suffix(" stacks with outstanding allocations:")?.rsplit_once("] Top ")?.1.parse().ok()
}

/// `4096 bytes in 4 allocations from stack`.
fn bytes_held(line: &str) -> Option<Weight> {
    let (bytes, _) = line.strip_suffix(" allocations from stack")?.trim_start().split_once(" bytes in ")?;
    bytes.parse().ok().map(Weight)
}

pub fn is_evidence(line: &str) -> bool {
    heading(line).is_some() || bytes_held(line).is_some()
}

/// `name+0x1c [file]`. It may follow `0xADDRESS`, or in libbpf's version `DEPTH [<ADDRESS>]`.
fn frame(line: &str) -> String {
    let line = line.trim_start();
    let (address, rest) = match line
        .split_once(">]")
        .and_then(|(at, rest)| Some((at.split_once("[<")?.1, rest)))
    {
        Some(parts) => parts,
        None => line.strip_prefix("0x").and_then(|rest| rest.split_once(['\t', ' '])).unwrap_or(("", line)),
    };
    let (rest, file) = rest.strip_suffix(']').and_then(|rest| rest.rsplit_once(" [")).unwrap_or((rest, ""));
    let rest = rest.trim();
    // A source line may follow the offset.
    let name = rest.rsplit_once("+0x").map_or(without_offset(rest), |(name, _)| name);
    let address = u64::from_str_radix(address, 16).ok();
    let is_kernel = file == "kernel" || address.is_some_and(|at| at >> 63 == 1);
    let name = match name {
        "" | "[unknown]" | "<null sym>" => unnamed(Some(file), address),
        "stack information lost" => "[no stack]".into(),
        _ => crate::demangle::function_name(name.as_bytes()),
    };
    name + if is_kernel { FrameKind::Kernel.suffix() } else { "" }
}

impl Memleak {
    fn end_entry(&mut self, sink: &mut Sink) -> Result<()> {
        let Some((bytes, frames)) = self.entry.take() else { return Ok(()) };
        self.listed += 1;
        sink.add_texts(frames.iter().rev().map(String::as_str), bytes.into())
    }
}

impl LineParser for Memleak {
    fn line(&mut self, line: &str, sink: &mut Sink) -> Result<bool> {
        if let Some(top) = heading(line) {
            *self = Self { top: Some(top), reports: self.reports + 1, ..Self::default() };
            sink.start_over();
        } else if let Some(bytes) = bytes_held(line) {
            self.end_entry(sink)?;
            self.entry = Some((bytes, Vec::new()));
        } else if !line.trim_start().starts_with("addr = ") {
            let is_a_frame =
                line.starts_with(char::is_whitespace) || line.contains("+0x") || line.ends_with(']');
            let Some((_, frames)) = self.entry.as_mut().filter(|_| is_a_frame) else { return Ok(false) };
            frames.push(frame(line));
            check_depth(frames.len())?;
        }
        Ok(true)
    }

    fn finish(&mut self, sink: &mut Sink) -> Result<()> {
        self.end_entry(sink)?;
        ensure!(
            sink.has_stacks(),
            "memleak's last report lists nothing that is still held\nTo draw an earlier one, delete what follows it."
        );
        (sink.unit, sink.quantity) = (Unit::Bytes, Some("inuse_space".into()));
        if self.reports > 1 {
            sink.note(format!("showing the last of memleak's {} reports", self.reports));
        }
        if self.top.is_some_and(|top| self.listed >= top) {
            sink.note(format!("memleak lists only the top {} stacks; its -T lists more", self.listed));
        }
        Ok(())
    }
}
