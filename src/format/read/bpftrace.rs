//! bpftrace's maps, whose keys are stacks and other values: `@name[KEY, KEY]: WEIGHT`.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

use super::backtraces::without_offset;
use super::kernel_stack::KernelScore;
use super::sink::{self, check_depth, unnamed};
use super::{Amount, LineParser, Sink};
use crate::profile::FrameKind;
use crate::text::printable;

/// Entries are held, up to this many lines, until one of them shows which key is the kernel's stack.
const MAX_HELD_LINES: usize = 200_000;
const MAX_KEYS: usize = 16;

#[derive(Default)]
pub struct Bpftrace {
    map: Option<String>,
    is_chosen: bool,
    has_frames: bool,
    others: BTreeSet<String>,
    entry: Option<Entry>,
    held: Vec<(Entry, Amount)>,
    held_lines: usize,
    /// Every entry of a map has the same kind of key at each position.
    keys: [KernelScore; MAX_KEYS],
    is_order_assumed: bool,
}

#[derive(Default)]
struct Entry {
    map: String,
    /// Such as a process's name.
    values: Vec<String>,
    stacks: Vec<Stack>,
    /// This is the position of the key that is being read.
    key: usize,
    lines: usize,
}

struct Stack {
    key: usize,
    /// These are leaf first.
    frames: Vec<String>,
    score: KernelScore,
}

impl Bpftrace {
    pub fn new(map: Option<String>) -> Self {
        let map = map.map(|name| format!("@{}", name.trim_start_matches('@')));
        Self { is_chosen: map.is_some(), map, ..Self::default() }
    }

    fn end_entry(&mut self, amount: Amount, sink: &mut Sink) -> Result<()> {
        const MAX_OTHERS: usize = 10;
        let Some(entry) = self.entry.take() else { return Ok(()) };
        // A script's table of start times may be printed before its stacks.
        if !self.is_chosen
            && !self.has_frames
            && !entry.stacks.is_empty()
            && self.map.as_ref() != Some(&entry.map)
        {
            self.others.extend(self.map.take().map(printable));
            self.others.remove(&printable(&entry.map));
            self.held.clear();
            sink.start_over();
        }
        if *self.map.get_or_insert_with(|| entry.map.clone()) != entry.map {
            self.others.extend(Some(printable(entry.map)).filter(|_| self.others.len() < MAX_OTHERS));
            return Ok(());
        }
        self.has_frames |= !entry.stacks.is_empty();
        entry.stacks.iter().for_each(|stack| self.keys[stack.key] += stack.score);
        self.held_lines += entry.lines;
        self.held.push((entry, amount));
        if self.held_lines > MAX_HELD_LINES { self.add_held(sink) } else { Ok(()) }
    }

    fn add_held(&mut self, sink: &mut Sink) -> Result<()> {
        self.held_lines = 0;
        for (Entry { values, mut stacks, .. }, amount) in self.held.drain(..) {
            for stack in stacks.iter_mut().filter(|stack| !stack.score.is_certain()) {
                stack.score = self.keys[stack.key];
            }
            // The kernel's frames go on top, whichever key they were.
            stacks.sort_by_key(|stack| std::cmp::Reverse(stack.score));
            let has_user_stack = stacks.len() == 2 && stacks[1].score.is_user();
            self.is_order_assumed |=
                stacks.len() > 1 && stacks[0].score == stacks[1].score && !stacks[0].score.is_certain();
            let is_alone = stacks.len() == 1;
            for stack in &mut stacks {
                let is_kernel = match stack.score {
                    score if is_alone => score.is_kernel() && score.is_certain(),
                    score => score.is_kernel() || has_user_stack && !score.is_user(),
                };
                stack
                    .frames
                    .iter_mut()
                    .filter(|_| is_kernel)
                    .for_each(|frame| *frame += FrameKind::Kernel.suffix());
            }
            let frames = stacks.iter().flat_map(|stack| &stack.frames).rev();
            sink.add_texts(values.iter().chain(frames).map(String::as_str), amount)?;
        }
        Ok(())
    }
}

impl Entry {
    fn push_frame(&mut self, line: &str) {
        let key = self.key.min(MAX_KEYS - 1);
        if self.stacks.last().is_none_or(|stack| stack.key != key) {
            self.stacks.push(Stack { key, frames: Vec::new(), score: KernelScore::default() });
        }
        let (name, score) = frame(line);
        if let Some(stack) = self.stacks.last_mut() {
            stack.frames.push(name);
            stack.score += score;
        }
    }
}

/// `name+12`, or in perf's style `ADDRESS name+12 (FILE)`.
fn frame(line: &str) -> (String, KernelScore) {
    let (mut name, mut file, mut address) = (line.trim_start(), "unknown", None);
    if let Some((digits, rest)) = name.split_once(' ')
        && let Ok(parsed) = u64::from_str_radix(digits, 16)
    {
        (name, address) = (rest, Some(parsed));
    }
    if line.starts_with('\t') || address.is_some() {
        (name, file) = name.strip_suffix(')').and_then(|rest| rest.rsplit_once(" (")).unwrap_or((name, file));
    }
    match without_offset(name) {
        name if name.starts_with("0x") => {
            let address = sink::address(name);
            (unnamed(Some(file), address), KernelScore::of("", address))
        }
        name => (name.into(), KernelScore::of(name, address)),
    }
}

impl LineParser for Bpftrace {
    fn line(&mut self, line: &str, sink: &mut Sink) -> Result<bool> {
        let (mut keys, mut is_cut_short) = (line, false);
        if let Some((map, rest)) = line.split_once('[').filter(|_| line.starts_with('@')) {
            is_cut_short = self.entry.replace(Entry { map: map.into(), ..Entry::default() }).is_some();
            keys = rest;
        }
        let Some(entry) = &mut self.entry else { return Ok(false) };
        let end = keys
            .rsplit_once("]:")
            .and_then(|(keys, weight)| Some((keys, Amount::parse(weight.rsplit(" total ").next()?.trim())?)));
        let is_frame = end.is_none() && !line.starts_with(['@', ',', ']']);
        if is_frame {
            entry.push_frame(line);
        } else if end.is_none() && keys.contains("]:") {
            return Ok(self.entry.take().is_none());
        } else {
            let values = end.map_or(keys, |(keys, _)| keys).split(',').map(str::trim);
            entry.key += values.clone().count() - 1;
            entry.values.extend(values.filter(|value| !value.is_empty()).map(String::from));
        }
        entry.lines += 1;
        check_depth(entry.lines)?;
        end.map_or(Ok(()), |(_, amount)| self.end_entry(amount, sink)).map(|()| !is_cut_short)
    }

    fn finish(&mut self, sink: &mut Sink) -> Result<()> {
        self.add_held(sink)?;
        if self.is_order_assumed {
            sink.note("nothing shows which stack is the kernel's, so the first key is drawn on top".into());
        }
        if self.entry.is_some() {
            sink.note("skipped the last stack, which has no weight: the file may be cut short".into());
        }
        if !self.others.is_empty() {
            let others = Vec::from_iter(std::mem::take(&mut self.others)).join(", ");
            let map = printable(self.map.take().unwrap_or_default());
            ensure!(sink.has_stacks(), "it has no map {map}\nChoose with --weight among: {others}");
            sink.note(format!("showing only {map}; --weight chooses another map: {others}"));
        }
        Ok(())
    }
}
