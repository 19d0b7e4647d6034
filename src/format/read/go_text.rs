//! The text that Go's profiles have with `debug=1`, and its dump of all goroutines.

use anyhow::{Context, Result};

use super::sink::{MAX_DEPTH, address, check_depth, unnamed};
use super::weights::Weights;
use super::{LineParser, Sink};
use crate::profile::Unit;
use crate::text::printable;
use crate::units::Weight;

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    /// It has the mean number of bytes between samples.
    Heap(f64),
    /// The block and mutex profiles have their clock's rate in a later line.
    Contention {
        cycles_per_second: f64,
    },
    /// It counts things of this name, such as goroutines.
    Count(String),
    Dump,
}

impl Kind {
    /// `line` is the first of a profile.
    pub fn of(line: &str) -> Option<Self> {
        if let Some(rest) = line.strip_prefix("heap profile: ") {
            // The runtime prints twice its rate.
            return Some(Self::Heap(rest.split_once("@ heap/")?.1.parse::<f64>().ok()? / 2.0));
        }
        match line.split_once(" profile: total ") {
            Some((name, total)) if total.parse::<u64>().is_ok() && !name.contains([' ', ';']) => {
                Some(Self::Count(printable(name)))
            }
            _ if matches!(line, "--- contention:" | "--- mutex:") => {
                Some(Self::Contention { cycles_per_second: 1e9 })
            }
            _ => starts_goroutine(line).then_some(Self::Dump),
        }
    }

    /// The names are those of the same profile in pprof, so that the two merge. The last is the default.
    fn weights(&self) -> Vec<(&str, Unit)> {
        match self {
            Self::Heap(_) => vec![
                ("alloc_objects", Unit::Events),
                ("alloc_space", Unit::Bytes),
                ("inuse_objects", Unit::Events),
                ("inuse_space", Unit::Bytes),
            ],
            Self::Contention { .. } => vec![("contentions", Unit::Events), ("delay", Unit::Nanoseconds)],
            Self::Count(name) => vec![(name, Unit::Events)],
            Self::Dump => vec![("goroutine", Unit::Events)],
        }
    }

    /// Takes the numbers before a stack's addresses, and gives them in the order of `weights`.
    fn values(&self, numbers: &[u64]) -> Option<Vec<u64>> {
        Some(match (self, numbers) {
            (&Self::Heap(rate), &[objects, bytes, all_objects, all_bytes]) => {
                [unsampled(all_objects, all_bytes, rate), unsampled(objects, bytes, rate)].concat()
            }
            (&Self::Contention { cycles_per_second }, &[cycles, count]) => {
                vec![count, (cycles as f64 * 1e9 / cycles_per_second) as u64]
            }
            (Self::Count(_), &[count]) => vec![count],
            _ => return None,
        })
    }
}

/// A block of `size` bytes is sampled with the chance `1 - exp(-size / rate)`.
fn unsampled(objects: u64, bytes: u64, rate: f64) -> [u64; 2] {
    let is_exact = objects == 0 || bytes == 0 || rate <= 1.0;
    let chance = if is_exact { 1.0 } else { 1.0 - (-(bytes as f64) / objects as f64 / rate).exp() };
    [objects, bytes].map(|sampled| (sampled as f64 / chance) as u64)
}

/// `goroutine 7 [chan receive, 2 minutes]:`.
fn starts_goroutine(line: &str) -> bool {
    line.strip_prefix("goroutine ").is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
        && line.ends_with("]:")
}

/// `# 0xADDRESS name+0x1f file:line`, parted by tabs that may have become spaces. Without a name, it is its address.
pub fn listed_frame(line: &str) -> Option<&str> {
    let rest = Some(line.strip_prefix('#')?.trim()).filter(|rest| rest.starts_with("0x"))?;
    let name = rest.split_once(char::is_whitespace).and_then(|(_, rest)| rest.split_once("+0x"));
    name.map(|(name, _)| name.trim_start()).or_else(|| rest.split_whitespace().next())
}

pub struct GoText {
    kind: Kind,
    weights: Weights,
    /// The frames are leaf first.
    entry: Option<(Weight, Vec<String>)>,
    /// The entry's addresses, which are its frames if it lists none.
    addresses: Vec<String>,
    /// What follows `created by` is not part of the goroutine's stack.
    is_past_root: bool,
}

impl GoText {
    pub fn new(kind: Kind, wanted: Option<&str>, sink: &mut Sink) -> Result<Self> {
        let all = Vec::from_iter(kind.weights().into_iter().map(|(name, unit)| (name.to_owned(), unit)));
        let weights = Weights::choose(all, wanted, None, sink)?;
        let (name, unit) = weights.chosen().clone();
        (sink.unit, sink.quantity) = (unit, Some(name));
        Ok(Self { kind, weights, entry: None, addresses: Vec::new(), is_past_root: false })
    }

    fn start_entry(&mut self, values: &[u64], sink: &mut Sink) -> Result<()> {
        self.end_entry(sink)?;
        let weight = self.weights.take(values.iter().copied()).context("a stack lacks a weight")?;
        (self.entry, self.is_past_root) = (Some((weight, Vec::new())), false);
        Ok(())
    }

    fn end_entry(&mut self, sink: &mut Sink) -> Result<()> {
        let Some((weight, frames)) = self.entry.take() else { return Ok(()) };
        let frames = if frames.is_empty() { std::mem::take(&mut self.addresses) } else { frames };
        sink.add_texts(frames.iter().rev().map(String::as_str), weight.into())
    }

    fn push(&mut self, name: &str) -> Result<bool> {
        let Some((_, frames)) = &mut self.entry else { return Ok(false) };
        frames.extend((!self.is_past_root).then(|| name.to_owned()));
        check_depth(frames.len()).map(|()| true)
    }

    fn dump_line(&mut self, line: &str, sink: &mut Sink) -> Result<bool> {
        if starts_goroutine(line) {
            return self.start_entry(&[1], sink).map(|()| true);
        }
        self.is_past_root |= line.starts_with("created by ");
        match line.strip_suffix(')').and_then(|call| call.rsplit_once('(')) {
            _ if self.is_past_root || line.starts_with(char::is_whitespace) => Ok(true),
            Some((name, _)) if name.contains('.') || name == "panic" => self.push(name),
            _ if line.starts_with("...") && line.ends_with(" elided...") => self.push("[truncated]"),
            _ => Ok(line.contains(".go:") || line.contains(".s:")),
        }
    }
}

impl LineParser for GoText {
    fn line(&mut self, line: &str, sink: &mut Sink) -> Result<bool> {
        if self.kind == Kind::Dump {
            return self.dump_line(line, sink);
        }
        if let Some(name) = listed_frame(line) {
            return self.push(name);
        }
        if let Kind::Contention { cycles_per_second } = &mut self.kind {
            if let Some(rate) = line.strip_prefix("cycles/second=").and_then(|rate| rate.parse::<u64>().ok())
            {
                *cycles_per_second = rate.max(1) as f64;
                return Ok(true);
            }
            if let Some(period) =
                line.strip_prefix("sampling period=").and_then(|text| text.parse::<u64>().ok())
            {
                let note = format!(
                    "one wait in {period} was sampled, and older releases of Go do not scale for that"
                );
                sink.notes.extend((period > 1).then_some(note));
                return Ok(true);
            }
        }
        let numbers = line.split_once('@').and_then(|(numbers, _)| {
            let words = numbers.split([' ', ':', '[', ']']).filter(|word| !word.is_empty());
            words.map(|word| word.parse().ok()).collect::<Option<Vec<u64>>>()
        });
        match numbers.and_then(|numbers| self.kind.values(&numbers)) {
            Some(values) => {
                self.start_entry(&values, sink)?;
                let addresses = line.split_whitespace().filter_map(address).take(MAX_DEPTH + 1);
                self.addresses = addresses.map(|address| unnamed(None, Some(address))).collect();
                Ok(true)
            }
            // The frames after a damaged line are not the last stack's.
            None => self.end_entry(sink).map(|()| Kind::of(line).is_some()),
        }
    }

    fn finish(&mut self, sink: &mut Sink) -> Result<()> {
        self.end_entry(sink)?;
        sink.why_weightless = self.weights.why_weightless();
        Ok(())
    }
}
