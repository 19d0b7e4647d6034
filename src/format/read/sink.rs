//! Where the stacks of one file, or of several, add up.

use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashMap;

use crate::demangle::{self, inline_chain};
use crate::profile::{
    About, Frame, FrameId, FrameKind, FrameOrigin, Grain, Marker, MemoryLimit, NodeId, Observations, Profile,
    Tally, Timeline, Timing, Tree, Unit,
};
use crate::text::{is_printable, printable};
use crate::units::{Bytes, Weight};

pub const MAX_DEPTH: usize = 1_000_000;
/// What pprof can hold.
const MAX_TOTAL: Weight = Weight(i64::MAX as u64);
pub const NO_TIME: &str =
    "it does not keep time, so --from and --to cannot cut it\nRecord with -o report.html, which does.";
const TOO_HEAVY: &str = "the weights add up to more than 2^63\nUse a larger unit.";

/// A weight as a file gives it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Amount {
    pub whole: Weight,
    pub fraction: f64,
}

impl From<Weight> for Amount {
    fn from(whole: Weight) -> Self {
        Self { whole, fraction: 0.0 }
    }
}

impl Amount {
    pub fn parse(text: &str) -> Option<Self> {
        let is_numeric = text.starts_with(|c: char| c.is_ascii_digit() || c == '.');
        match Some(text).filter(|_| is_numeric)?.parse() {
            Ok(whole) => Some(Weight(whole).into()),
            Err(_) => text.parse().ok().map(Self::of),
        }
    }

    pub fn of(number: f64) -> Self {
        Self { whole: Weight(number as u64), fraction: if number.is_finite() { number.fract() } else { 0.0 } }
    }

    fn times(self, factor: f64) -> Self {
        if factor == 1.0 { self } else { Self::of((self.whole.0 as f64 + self.fraction) * factor) }
    }
}

#[derive(Default)]
pub struct Sink {
    pub limit: MemoryLimit,
    /// Beside the tree: names, and whatever a reader holds.
    held: Bytes,
    stacks: Tree<Frame>,
    /// The parts of weights that are less than one.
    fractions: FxHashMap<NodeId, f64>,
    total: Weight,
    sequence: Option<Vec<(NodeId, Amount)>>,
    by_text: FxHashMap<Box<str>, FrameId>,
    /// The last stack added. The next one usually starts the same way.
    recent: Vec<(FrameId, NodeId)>,
    last_folded: LastFolded,
    pub unit: Unit,
    pub quantity: Option<String>,
    /// How many samples there were, if each had a weight of its own.
    pub samples: Option<u64>,
    pub grain: Grain,
    pub timing: Timing,
    pub title: Option<String>,
    pub description: Option<String>,
    /// This is the error to give if all the weights are zero, where the file tells more than that.
    pub why_weightless: Option<String>,
    pub notes: Vec<String>,
    /// These three come only from our own report.
    pub timeline: Option<Timeline>,
    pub about: About,
    pub shows_lines: bool,
    /// The first column, in a file that has two.
    pub before: Option<Box<Sink>>,
}

/// In a sorted file, most of a line is the same as the last one, and need not be looked up again.
#[derive(Default)]
struct LastFolded {
    text: String,
    frames: Vec<FrameId>,
    /// Where each frame's text ends.
    ends: Vec<usize>,
}

impl Sink {
    pub fn new(keeps_order: bool, limit: MemoryLimit) -> Self {
        Self { sequence: keeps_order.then(Vec::new), limit, ..Self::default() }
    }

    /// Forgets the stacks so far, which a later part of the file replaces.
    pub fn start_over(&mut self) {
        *self = Self::new(self.keeps_order(), self.limit);
    }

    /// Counts more memory against the limit.
    pub fn hold(&mut self, more: Bytes) -> Result<()> {
        /// Drawing takes a copy of the stacks, and the totals of their boxes.
        const SHARE: f64 = 0.3;
        self.held.0 += more.0;
        let extras = self.fractions.len() + self.sequence.as_ref().map_or(0, Vec::len);
        Ok(self.limit.part(SHARE).check(Bytes(self.held.0 + self.stacks.bytes().0 + 48 * extras as u64))?)
    }

    pub fn note(&mut self, note: String) {
        self.notes.push(note);
    }

    pub fn keeps_order(&self) -> bool {
        self.sequence.is_some()
    }

    /// Noise can be worked out from these.
    pub fn observations(&self, unit: &Unit) -> Option<Observations> {
        let count =
            self.samples.or((unit.is_a_count() && self.fractions.is_empty()).then_some(self.total.0))?;
        Some(Observations { count, grain: self.grain })
    }

    pub fn has_stacks(&self) -> bool {
        self.stacks.nodes().next().is_some()
    }

    /// Weights alone are what remains of a file whose frames were not understood.
    pub fn has_frames(&self) -> bool {
        self.stacks.nodes().any(|node| !self.stacks.frame(node).is(Marker::NoStack))
    }

    pub fn has_callers(&self) -> bool {
        self.stacks.nodes().any(|node| self.stacks.caller(node) != NodeId::ROOT)
    }

    pub fn has_root(&self, frame: FrameId) -> bool {
        self.stacks
            .nodes()
            .any(|node| self.stacks.frame_id(node) == frame && self.stacks.caller(node) == NodeId::ROOT)
    }

    /// Demangles its name, if the tool that wrote it has not.
    pub fn intern(&mut self, frame: &Frame) -> FrameId {
        /// This covers the allocation, and the name's places in a writer's tables.
        const NAME_OVERHEAD: usize = 112;
        let is_compiled = matches!(frame.kind(), FrameKind::Native | FrameKind::Inlined | FrameKind::Kernel);
        let name = is_compiled.then(|| demangle::in_frame(&frame.name)).flatten();
        let demangled = name.map(|name| Frame { name: name.into(), ..frame.clone() });
        let is_unread = matches!(frame.origin, FrameOrigin::Generated | FrameOrigin::Remark);
        let changed = demangled.or_else(|| is_unread.then(|| frame.clone().as_read()));
        let frame = changed.as_ref().unwrap_or(frame);
        // A script's frame has the parts of its name too.
        let copies = 1 + usize::from(frame.script_code().is_some());
        let (known, id) = (self.stacks.frames().len(), self.stacks.intern(frame));
        self.held.0 +=
            if id.index() == known { (copies * (NAME_OVERHEAD + frame.name.len())) as u64 } else { 0 };
        id
    }

    /// `text` may end in a suffix that gives its kind.
    pub fn frame(&mut self, text: &str) -> FrameId {
        const MAX_CACHED_TEXTS: usize = 100_000;
        const MAX_CACHED_BYTES: usize = 512;
        self.by_text.get(text).copied().unwrap_or_else(|| {
            let mut frame = Frame::from_text(text.trim());
            if !is_printable(&frame.name) {
                frame = Frame::new(printable(&*frame.name), frame.kind());
            }
            let (known, id) = (self.stacks.frames().len(), self.intern(&frame));
            if self.by_text.len() == MAX_CACHED_TEXTS {
                self.by_text.clear();
            }
            // Many names come only once.
            self.by_text
                .extend((id.index() < known && text.len() <= MAX_CACHED_BYTES).then(|| (text.into(), id)));
            id
        })
    }

    /// `texts` start at the root.
    pub fn add_texts<'a>(&mut self, texts: impl Iterator<Item = &'a str>, amount: Amount) -> Result<()> {
        let mut stack = Vec::new();
        for text in texts.take(MAX_DEPTH + 1) {
            let Some(chain) = inline_chain(text) else {
                stack.push(self.frame(text));
                continue;
            };
            let kind = Frame::from_text(text).kind();
            let kinds = [kind].into_iter().chain(std::iter::repeat(FrameKind::Inlined));
            for (name, own) in chain.zip(kinds) {
                stack.push(self.frame(&format!("{}{}", name.trim_end_matches(kind.suffix()), own.suffix())));
            }
        }
        self.add(&stack, amount, false)
    }

    /// The frames are parted by semicolons.
    pub fn add_folded(&mut self, text: &str, amount: Amount) -> Result<()> {
        const CHUNK: usize = 8;
        let mut last = std::mem::take(&mut self.last_folded);
        let [old, new] = [&*last.text, text].map(|text| text.as_bytes().as_chunks::<CHUNK>().0);
        let same_bytes = CHUNK * old.iter().zip(new).take_while(|(old, new)| old == new).count();
        last.ends.truncate(last.ends.partition_point(|&end| end < same_bytes));
        last.frames.truncate(last.ends.len());
        let mut start = last.ends.last().map_or(0, |end| end + 1);
        let separators = memchr::memchr_iter(b';', &text.as_bytes()[start..]).map(move |index| start + index);
        for end in separators.chain([text.len()]).take(MAX_DEPTH + 1) {
            last.frames.push(self.frame(&text[start..end]));
            last.ends.push(end);
            start = end + 1;
        }
        text.clone_into(&mut last.text);
        self.add(&last.frames, amount, false).map(|()| self.last_folded = last)
    }

    pub fn add(&mut self, stack: &[FrameId], amount: Amount, is_waiting: bool) -> Result<()> {
        check_depth(stack.len())?;
        self.recent
            .truncate(self.recent.iter().zip(stack).take_while(|((known, _), new)| known == *new).count());
        let mut node = self.recent.last().map_or(NodeId::ROOT, |&(_, node)| node);
        for &frame in &stack[self.recent.len()..] {
            node = self.stacks.callee(node, frame);
            self.recent.push((frame, node));
        }
        self.add_at(node, amount, is_waiting)
    }

    /// Extends a stack, for a file that holds a tree.
    pub fn callee(&mut self, caller: NodeId, frame: FrameId) -> Result<NodeId> {
        let node = self.stacks.callee(caller, frame);
        self.hold(Bytes(0)).map(|()| node)
    }

    pub fn add_at(&mut self, mut node: NodeId, amount: Amount, is_waiting: bool) -> Result<()> {
        if node == NodeId::ROOT {
            let stand_in = self.intern(&Marker::NoStack.into());
            node = self.stacks.callee(node, stand_in);
        }
        self.hold(Bytes(0))?;
        self.total =
            Some(self.total + amount.whole).filter(|&total| total <= MAX_TOTAL).context(TOO_HEAVY)?;
        let waiting = if is_waiting { amount.whole } else { Weight::ZERO };
        self.stacks.add_at(node, Tally { weight: amount.whole, waiting });
        if amount.fraction > 0.0 {
            *self.fractions.entry(node).or_default() += amount.fraction;
        }
        self.sequence.iter_mut().for_each(|sequence| sequence.push((node, amount)));
        Ok(())
    }

    /// The unit and the notes are the caller's business.
    pub fn merge(&mut self, other: Self) -> Result<()> {
        self.total = Some(self.total + other.total).filter(|&total| total <= MAX_TOTAL).context(TOO_HEAVY)?;
        let frames: Vec<_> = other.stacks.frames().iter().map(|frame| self.intern(frame)).collect();
        let nodes = self
            .stacks
            .graft(&other.stacks, |stacks, caller, frame| stacks.callee(caller, frames[frame.index()]));
        for (node, fraction) in other.fractions {
            *self.fractions.entry(nodes[node.index()]).or_default() += fraction;
        }
        if let Some((ours, theirs)) = self.sequence.as_mut().zip(other.sequence) {
            ours.extend(theirs.into_iter().map(|(node, amount)| (nodes[node.index()], amount)));
        }
        self.timing = Timing {
            start: self.timing.start.into_iter().chain(other.timing.start).min(),
            length: self.timing.length.zip(other.timing.length).map(|(one, other)| one.saturating_add(other)),
            period: self.timing.period.filter(|_| self.timing.period == other.timing.period),
        };
        (self.description, self.timeline, self.about) = (None, None, About::default());
        self.grain = self.grain + other.grain;
        self.shows_lines |= other.shows_lines;
        self.title =
            self.title.take().filter(|ours| other.title.as_ref().is_none_or(|theirs| ours == theirs));
        self.why_weightless = self.why_weightless.take().or(other.why_weightless);
        self.quantity = self.quantity.take().or(other.quantity);
        self.hold(Bytes(0))
    }

    fn amount(&self, node: NodeId) -> Amount {
        let fraction = self.fractions.get(&node).copied().unwrap_or(0.0);
        Amount { whole: self.stacks.own(node).weight + Weight(fraction as u64), fraction: fraction.fract() }
    }

    /// The least power of ten by which the weights, times `factor`, round without changing the picture.
    pub fn decimals_needed(&self, factor: f64) -> u32 {
        const MAX_DECIMALS: u32 = 12;
        const HARMLESS: f64 = 0.001;
        let is_enough = |&decimals: &u32| {
            let scaled =
                self.stacks.nodes().map(|node| self.amount(node).times(factor * 10f64.powi(decimals as i32)));
            let (error, total) = scaled.fold((0.0, 0.0), |(error, total), Amount { whole, fraction }| {
                (error + fraction.min(1.0 - fraction), total + whole.0 as f64 + fraction)
            });
            error <= HARMLESS * total
        };
        if factor == 1.0 && self.fractions.is_empty() {
            0
        } else {
            (0..MAX_DECIMALS).find(is_enough).unwrap_or(MAX_DECIMALS)
        }
    }

    pub fn into_profile(mut self, factor: f64, decimals: u32) -> Result<Profile> {
        let scale = factor * 10f64.powi(decimals as i32);
        let rounded = |amount: Amount| {
            let Amount { whole, fraction } = amount.times(scale);
            whole + Weight(fraction.round() as u64)
        };
        for node in self.stacks.nodes().filter(|_| scale != 1.0 || !self.fractions.is_empty()) {
            let waiting = rounded(self.stacks.own(node).waiting.into());
            self.stacks.set(node, Tally { weight: rounded(self.amount(node)), waiting });
        }
        ensure!(self.stacks.total() <= MAX_TOTAL, TOO_HEAVY);
        let unit = match decimals {
            0 => self.unit,
            _ => Unit::Other(format!("{}/{}", self.unit.name(), 10u64.pow(decimals))),
        };
        let in_order =
            |sequence: Vec<_>| sequence.into_iter().map(|(node, amount)| (node, rounded(amount))).collect();
        let plain = Profile::new(unit, self.stacks);
        Ok(Profile {
            title: self.title.unwrap_or(plain.title.clone()),
            subtitle: self.description.unwrap_or_default(),
            timing: self.timing,
            grain: Grain {
                total: rounded(self.grain.total.into()),
                typical: rounded(self.grain.typical.into()),
            },
            quantity: self.quantity,
            sequence: self.sequence.map(in_order),
            timeline: self.timeline.filter(|_| scale == 1.0),
            about: self.about,
            ..plain
        })
    }
}

/// Names a frame that has no name by its file. Where that is not known either, only its address tells it from others.
pub fn unnamed(file: Option<&str>, address: Option<u64>) -> String {
    let file = file.and_then(|path| path.rsplit('/').next()).map(|name| name.trim_matches(['[', ']']));
    match (file.filter(|name| !matches!(*name, "" | "unknown")), address.filter(|&address| address != 0)) {
        (Some(file), _) => format!("[{file}]"),
        (None, Some(address)) => format!("{address:#x}"),
        (None, None) => "[unknown]".into(),
    }
}

/// Reads `0x1f`.
pub fn address(text: &str) -> Option<u64> {
    u64::from_str_radix(text.strip_prefix("0x")?, 16).ok()
}

pub fn check_depth(depth: usize) -> Result<()> {
    ensure!(
        depth <= MAX_DEPTH,
        "a stack is deeper than the limit of {MAX_DEPTH} frames\nCheck that the file holds stacks."
    );
    Ok(())
}
