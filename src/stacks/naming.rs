//! Giving the workers' stacks their names.

use std::cmp::Reverse;
use std::sync::{Arc, Mutex, PoisonError};

use rustc_hash::FxHashMap;

use super::table::{Stack, StackNumber, TableCopy};
use super::unread::UnreadMarks;
use super::{RawFrame, StackId};
use crate::demangle::inline_chain;
use crate::elf::{Binary, Copied};
use crate::process::jit::{Jit, JitEntry, JitId};
use crate::profile::role::Trait;
use crate::profile::{
    Frame, FrameId, FrameKind, FrameOrigin, Identity, LabelTable, Marker, NameGap, NodeId, Object,
    SourceLine, Tree, with_distinct_names,
};
use crate::runtime::unread::Unread;
use crate::symbolize::{KernelSymbols, NamePool, Names, PeriodNames, SourceFunction};
use crate::text::{counted, printable_path};
use crate::units::{Address, BinaryId, Timestamp, Weight};
use crate::vocabulary::{self, with_role};
use crate::warning::Warning;

/// What the workers made of one period.
pub struct UnnamedStacks {
    pub(super) tables: Vec<TableCopy>,
    pub(super) panics: u64,
    pub(super) names: PeriodNames,
    /// The last period has the pool, to end it.
    pub(super) last_use: Option<NamePool>,
    pub(super) unlogged: UnloggedNames,
    pub(super) kernel: Option<KernelSymbols>,
    pub(super) locates_code: bool,
    /// These are without the wakers.
    pub(super) weights: Vec<(StackNumber, Weight)>,
}

/// What each frame of generated code that was logged late has turned out to be. A stack that outlasts its period keeps that.
pub(super) type UnloggedNames = Arc<Mutex<FxHashMap<RawFrame, Option<JitEntry>>>>;

#[derive(Default)]
pub struct NamedStacks {
    pub tree: Arc<Tree<Frame>>,
    leaves: FxHashMap<StackNumber, NodeId>,
    /// This counts frames of code, each by the weight of its stack.
    pub frames: Weight,
    /// These are the frames without a name, by cause, heaviest first.
    pub gaps: Vec<(NameGap, Weight)>,
    /// The weight of the stacks that are marked as lacking each of these.
    pub unread: Vec<(Unread, Weight)>,
    /// The user has said where else to look for debug files.
    pub has_debug_dirs: bool,
    pub warnings: Vec<Warning>,
}

impl UnnamedStacks {
    /// Uses `function` in place of the kernel's list of symbols.
    pub fn name_kernel_by(&mut self, function: impl FnMut(Address) -> Option<String>) {
        let frames = self.tables.iter().flat_map(|table| table.tree.frames());
        self.kernel = Some(KernelSymbols::of_addresses(
            frames.filter_map(RawFrame::kernel_address).collect(),
            function,
        ));
    }

    /// The weights tell how much each missing name matters.
    pub fn weigh(&mut self, stack: &Stack, weight: Weight) {
        self.weights.push((stack.number(), weight));
        self.weigh_waker(stack, weight);
    }

    pub fn weigh_waker(&mut self, stack: &Stack, weight: Weight) {
        for table in &mut self.tables {
            if let Some(&leaf) = table.leaves.get(&stack.number()) {
                table.tree.add_at(leaf, weight.into());
            }
        }
    }

    /// Waits for the names, which may take long. With `is_traced`, the tracer's own frames are left out.
    pub fn name(self, jits: &FxHashMap<JitId, Jit>, is_traced: bool) -> NamedStacks {
        let mut names = self.names.wait();
        self.last_use.into_iter().for_each(NamePool::finish);
        names.kernel = self.kernel.map_or(names.kernel, Arc::new);
        let mut unlogged = self.unlogged.lock().unwrap_or_else(PoisonError::into_inner);
        *unlogged = late_entries(&self.tables, jits, &unlogged);
        let describe = |binary: &Binary| Object {
            path: printable_path(&binary.path),
            build_id: self
                .locates_code
                .then(|| binary.elf()?.build_id())
                .flatten()
                .map(|id| id.hex())
                .unwrap_or_default(),
        };
        let files = names.files.iter();
        let mut assembler = Assembler {
            names: &names,
            jits,
            unlogged: &unlogged,
            objects: files.map(|(&id, file)| (id, describe(&file.binary).into())).collect(),
            libraries: names
                .files
                .iter()
                .filter_map(|(&id, file)| Some((id, library_name(&file.binary)?)))
                .collect(),
            is_traced,
            locates_code: self.locates_code,
            stacks: Tree::default(),
            frames: Weight::ZERO,
            gaps: FxHashMap::default(),
            unread: UnreadMarks::default(),
        };
        let mut leaves = FxHashMap::default();
        for table in &self.tables {
            let nodes = assembler.add(&table.tree, &table.labels);
            leaves.extend(table.leaves.iter().map(|(&number, leaf)| (number, nodes[leaf.index()])));
        }
        let weights =
            self.weights.iter().filter_map(|(number, weight)| Some((*leaves.get(number)?, *weight)));
        let unread = assembler.unread.weights(&assembler.stacks, &Vec::from_iter(weights));
        // The vocabulary knows a library's functions by their usual names, so those are told apart only when they are shown.
        if let Some((renamed, moved)) =
            with_distinct_names(&assembler.stacks, |path| !vocabulary::is_library(path))
        {
            leaves.values_mut().for_each(|node| *node = moved(*node));
            assembler.stacks = renamed;
        }
        let mut gaps = Vec::from_iter(assembler.gaps);
        gaps.retain(|&(_, weight)| weight > Weight::ZERO);
        gaps.sort_by_key(|&(_, weight)| Reverse(weight));
        let panics = Some(self.panics).filter(|&panics| panics > 0).map(|panics| {
            let stacks = counted(panics, "stack", "stacks");
            Warning::with_figures("panics", format!("a fault in the profiler cost {stacks}, drawn as [lost]"))
                .remedy("please report it")
        });
        let warnings = names.notes.iter().map(Warning::new).chain(panics).collect();
        NamedStacks {
            unread,
            has_debug_dirs: names.files.values().any(|file| file.binary.has_debug_dirs()),
            tree: assembler.stacks.into(),
            leaves,
            frames: assembler.frames,
            gaps,
            warnings,
        }
    }
}

impl NamedStacks {
    pub fn leaf(&self, stack: &Stack) -> Option<NodeId> {
        self.leaves.get(&stack.number()).copied()
    }

    pub fn node(&self, id: &StackId) -> Option<NodeId> {
        self.leaf(id.unwound()?)
    }
}

struct Assembler<'a> {
    names: &'a Names,
    jits: &'a FxHashMap<JitId, Jit>,
    unlogged: &'a FxHashMap<RawFrame, Option<JitEntry>>,
    locates_code: bool,
    objects: FxHashMap<BinaryId, Arc<Object>>,
    libraries: FxHashMap<BinaryId, Arc<str>>,
    /// The stacks were taken by tracing, whose own frames are at their leaves.
    is_traced: bool,
    stacks: Tree<Frame>,
    frames: Weight,
    gaps: FxHashMap<NameGap, Weight>,
    unread: UnreadMarks,
}

impl Assembler<'_> {
    /// Returns the named stack for each of `raw`'s, by [`NodeId::index`].
    fn add(&mut self, raw: &Tree<RawFrame>, labels: &LabelTable) -> Vec<NodeId> {
        let totals = raw.totals();
        let mut weights = vec![Weight::ZERO; raw.frames().len()];
        raw.nodes().for_each(|node| weights[raw.frame_id(node).index()] += totals[node.index()]);
        let (mut named, mut marks) = (Vec::with_capacity(weights.len()), Vec::with_capacity(weights.len()));
        for (frame, weight) in raw.frames().iter().zip(weights) {
            let found = self.name(frame, labels);
            let has_name = found.is_ok();
            let frames = found.unwrap_or_else(|(name, gap)| {
                *self.gaps.entry(gap.clone()).or_default() += weight;
                vec![Frame::of(name, FrameOrigin::Unnamed(gap.into(), None))]
            });
            let mut frames = Vec::from_iter(frames.into_iter().map(|named| self.completed(frame, named)));
            marks.push(self.unread.under(
                (frame, &frames, has_name),
                (self.names, self.jits),
                &mut self.stacks,
            ));
            if !matches!(frame, RawFrame::Marker(_) | RawFrame::HiddenCallers { .. }) {
                self.frames += weight;
            }
            self.tidy_kernel_frame(frame, &mut frames);
            named.push(Vec::from_iter(frames.iter().map(|frame| self.stacks.intern(frame))));
        }
        let extend = |stacks: &mut Tree<Frame>, caller, frame: FrameId| match &stacks.frames()[frame.index()]
        {
            // The task that an interrupt has landed on had no part in the waking.
            new if new.is(Marker::Interrupt) => stacks.callee(NodeId::ROOT, frame),
            // A tower of hidden frames would say nothing that one does not.
            new if matches!(new.gap(), Some(NameGap::Kernel { .. }))
                && caller != NodeId::ROOT
                && stacks.frame_id(caller) == frame =>
            {
                caller
            }
            _ => stacks.callee(caller, frame),
        };
        self.stacks.graft(raw, |stacks, caller, frame| {
            let caller = marks[frame.index()].map_or(caller, |mark| self.unread.add(stacks, caller, mark));
            named[frame.index()].iter().fold(caller, |caller, &frame| extend(stacks, caller, frame))
        })
    }

    /// Gives a frame its role, which is the same whether or not it keeps its place.
    fn completed(&self, raw: &RawFrame, frame: Frame) -> Frame {
        let RawFrame::File(id, offset) = raw else { return with_role(frame, None) };
        let (object, identity) = (self.objects.get(id), frame.identity().cloned());
        let place = object.filter(|_| self.locates_code).map(|object| (object.clone(), *offset));
        let frame = if place.is_some() { frame.with_native_code(place, identity) } else { frame };
        with_role(frame, object.map(|object| &*object.path))
    }

    fn tidy_kernel_frame(&self, raw: &RawFrame, frames: &mut Vec<Frame>) {
        let Some(role) = frames.first().filter(|frame| frame.is_in_kernel()).map(|frame| frame.role) else {
            return;
        };
        if self.is_traced && role.has(Trait::Tracing)
            || matches!(raw, RawFrame::WakerKernel { is_shown: false, .. })
        {
            frames.clear();
        }
        if matches!(raw, RawFrame::WakerKernel { .. }) && role.has(Trait::InterruptEntry) {
            frames.insert(0, with_role(Marker::Interrupt.into(), None));
        }
    }

    /// Returns several frames where functions are inlined. The error is what to show for a frame without a name,
    /// and why.
    fn name(&self, frame: &RawFrame, labels: &LabelTable) -> Result<Vec<Frame>, (String, NameGap)> {
        let unknown = || ("[unknown]".into(), NameGap::Unmapped);
        let one = match *frame {
            RawFrame::Label(id) => labels.frame(id).clone(),
            RawFrame::Marker(marker) => marker.into(),
            RawFrame::HiddenCallers { .. } => return Ok(Vec::new()),
            RawFrame::Unmapped => return Err(unknown()),
            RawFrame::Kernel(address) | RawFrame::WakerKernel { address, .. } => {
                let gap = || ("[kernel]".into(), NameGap::Kernel { is_hidden: self.names.kernel.is_empty() });
                Frame::new(self.names.kernel.name(address).ok_or_else(gap)?, FrameKind::Kernel)
            }
            RawFrame::File(id, offset) => {
                let file = self.names.files.get(&id).ok_or_else(unknown)?;
                let Some(places) = file.places.get(&offset).filter(|places| !places.is_empty()) else {
                    let gap = NameGap::File {
                        path: printable_path(&file.binary.path),
                        is_readable: file.binary.file.is_some()
                            && file.binary.copied != Some(Copied::FromMemory),
                        is_supported: file.binary.file.is_none() || file.binary.elf().is_some(),
                    };
                    return Err((format!("[{}]", file.binary.name()), gap));
                };
                let kinds = [FrameKind::Native].into_iter().chain(std::iter::repeat(FrameKind::Inlined));
                let library = self.libraries.get(&id);
                return Ok(places
                    .iter()
                    .zip(kinds)
                    .map(|(place, kind)| frame_at(place, kind, id, library))
                    .collect());
            }
            RawFrame::Jit { jit, is_leaf, .. } | RawFrame::UnloggedJit { jit, is_leaf, .. } => {
                let &Jit { pid, runtime, ref symbols, .. } = self.jits.get(&jit).ok_or_else(unknown)?;
                let symbols = symbols.read().unwrap_or_else(PoisonError::into_inner);
                let entry = match *frame {
                    RawFrame::Jit { entry, .. } => Some(entry),
                    _ => self.unlogged.get(frame).copied().flatten(),
                };
                let gap = || {
                    let language = runtime.filter(|runtime| runtime.has_reader).map(|runtime| runtime.name);
                    let has_log = !symbols.is_empty();
                    let remedy = runtime
                        .filter(|runtime| runtime.writes_snapshots || !has_log)
                        .and_then(|runtime| (runtime.how_to_name)(pid));
                    ("[jit]".into(), NameGap::Jit { pid, remedy, has_log, language })
                };
                let name = entry.and_then(|entry| symbols.name(entry)).ok_or_else(gap)?;
                // `--frames script` keeps the inlined methods too, so all are of one kind.
                if let Some(chain) = inline_chain(name) {
                    return Ok(chain.map(|method| Frame::new(method, FrameKind::Jit)).collect());
                }
                // A log has one name for all that is inlined in a function.
                let is_in_doubt = is_leaf && runtime.is_some_and(|runtime| (runtime.may_inline)(name));
                let mark = is_in_doubt.then(|| Marker::UnrecordedInlining.into());
                return Ok([Frame::new(name, FrameKind::Jit).as_read()].into_iter().chain(mark).collect());
            }
        };
        Ok(vec![one])
    }
}

fn late_entries(
    tables: &[TableCopy],
    jits: &FxHashMap<JitId, Jit>,
    earlier: &FxHashMap<RawFrame, Option<JitEntry>>,
) -> FxHashMap<RawFrame, Option<JitEntry>> {
    let look_up = |frame: &RawFrame| {
        let RawFrame::UnloggedJit { jit, address, .. } = frame else { return None };
        let in_log = || {
            let symbols = jits.get(jit)?.symbols.read().unwrap_or_else(PoisonError::into_inner);
            symbols.find(*address, Timestamp::END_OF_TIME)
        };
        Some((*frame, earlier.get(frame).copied().unwrap_or_else(in_log)))
    };
    tables.iter().flat_map(|table| table.tree.frames()).filter_map(look_up).collect()
}

/// Leaves out the version, since two containers may have two versions of one library.
fn library_name(binary: &Binary) -> Option<Arc<str>> {
    let name = binary.name();
    let (stem, rest) = name.split_once('.').filter(|_| name.ends_with(".so") || name.contains(".so."))?;
    let versioned = stem.rsplit_once('-').filter(|(_, major)| {
        [*major, rest].iter().all(|part| part.starts_with(|c: char| c.is_ascii_digit()))
    });
    Some(format!("{}.so", versioned.map_or(stem, |(stem, _)| stem)).into())
}

fn frame_at(place: &SourceFunction, kind: FrameKind, binary: BinaryId, library: Option<&Arc<str>>) -> Frame {
    let source = place
        .source
        .as_ref()
        .map(|(file, line)| SourceLine { file: file.as_str().into(), line: *line }.into());
    let identity = (place.origin != Default::default()).then(|| Identity {
        binary,
        library: library.cloned(),
        origin: place.origin.clone(),
    });
    Frame { source, ..Frame::new(place.function.as_str(), kind) }.with_native_code(None, identity)
}
