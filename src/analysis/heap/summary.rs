//! What `--alloc` and `--leaks` say of their result.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use rustc_hash::FxHashSet;

use super::allocators::{self, Allocators};
use super::arenas::Arenas;
use super::unseen::UnseenHeap;
use crate::analysis::{Advice, Graph, Measurement, Missing, Summary, probing};
use crate::capture::CaptureReport;
use crate::profile::{Frame, NodeId, Tree};
use crate::stacks::Quality;
use crate::text::{duration, grouped, percent};
use crate::units::Weight;

/// What capture has lost. Periods that share this each add their own losses, as they are completed in turn.
#[derive(Default)]
pub struct Losses {
    hits: AtomicU64,
    bytes: AtomicU64,
}

pub struct HeapSummary {
    pub allocators: Allocators,
    pub arenas: Arenas,
    pub unseen: Vec<&'static UnseenHeap>,
    pub grain: Weight,
    pub losses: Arc<Losses>,
    /// This is there if the blocks are also from earlier periods.
    pub followed_for: Option<Duration>,
    pub mapped_directly: Weight,
}

impl HeapSummary {
    fn probed(&self) -> String {
        let named =
            Vec::from_iter(self.allocators.named.iter().map(|allocator| allocator.allocate.to_string()));
        if named.is_empty() { "malloc and mmap".into() } else { named.join(", ") }
    }

    fn unseen_names(&self) -> Option<String> {
        const MAX_NAMED: usize = 2;
        match self.unseen.len() {
            0 => None,
            1..=MAX_NAMED => Some(Vec::from_iter(self.unseen.iter().map(|heap| heap.name)).join(" and ")),
            count => Some(format!("the heaps of {count} runtimes")),
        }
    }

    /// An allocator that we do not know shows only by what it maps.
    fn on_own_allocator(&self, total: Weight) -> Option<Advice> {
        const MOST: f64 = 0.5;
        let share = self.mapped_directly.share_of(total);
        let advice = format!(
            "{} is mapped directly; if an allocator maps it, this shows who made that grow, and not who fills it",
            percent(share)
        );
        (share > MOST).then_some((share, advice))
    }
}

impl Summary for HeapSummary {
    fn events(&self, capture: &CaptureReport) -> String {
        let mut parts = vec![probing::subject(&self.probed(), capture)];
        parts.extend(self.unseen_names().map(|names| format!("no view into {names}")));
        parts.extend(self.followed_for.map(|time| format!("followed for {}", duration(time))));
        parts.join(", ")
    }

    fn missing(&self, Measurement { capture, .. }: &Measurement) -> Missing {
        self.losses.hits.fetch_add(capture.lost_hits, Relaxed);
        self.losses.bytes.fetch_add(capture.lost_hit_weight.0, Relaxed);
        Missing { lost: Weight(self.losses.bytes.load(Relaxed)), ..Missing::default() }
    }

    /// Takes out what allocators map for themselves.
    fn refine(&mut self, graph: &mut Graph, quality: &mut Quality) {
        let mapping = |stacks: &Tree<Frame>| {
            Vec::from_iter(stacks.leaves().filter(|&leaf| stacks.frame(leaf).name.contains("mmap")))
        };
        let stacks = &graph.stacks;
        let is_own = |&leaf: &NodeId| {
            stacks
                .ancestry(leaf)
                .take(8)
                .skip(1)
                .any(|node| allocators::is_internal(&stacks.frame(node).name))
        };
        let own = FxHashSet::from_iter(mapping(stacks).into_iter().filter(is_own));
        quality.whole = quality.whole.saturating_sub(own.iter().map(|&leaf| stacks.own(leaf).weight).sum());
        graph.reassign(|node, _| Some(node).filter(|node| !own.contains(node)));
        if self.allocators.named.is_empty() {
            self.arenas.gather(graph);
        }
        self.mapped_directly = mapping(&graph.stacks).iter().map(|&leaf| graph.stacks.own(leaf).weight).sum();
    }

    fn remarks(&self, capture: &CaptureReport) -> Vec<String> {
        let on_unseen = |heap: &&UnseenHeap| {
            format!(
                "what is allocated within {} is not seen, and may be far more than is drawn; {}",
                heap.name, heap.remedy
            )
        };
        let mut remarks = Vec::from_iter(self.unseen.iter().map(on_unseen));
        remarks.extend(probing::remarks(capture, probing::NARROW, "by bytes"));
        if self.allocators.tracks_frees && self.losses.hits.load(Relaxed) > 0 {
            remarks.push(format!(
                "a lost free makes --leaks overstate, and {} bytes that were asked for are not followed, so [lost] has them \
                 even if they have been freed",
                grouped(self.losses.bytes.load(Relaxed))
            ));
        }
        if self.grain > Weight::ZERO {
            remarks.push(format!(
                "one call stands for up to {} bytes, so an amount under ten times that is rough",
                grouped(self.grain.0)
            ));
        }
        remarks
    }

    fn advice(&self, measurement: &Measurement) -> Vec<Advice> {
        let on_arenas = self.arenas.advice(measurement.total);
        on_arenas
            .chain(self.on_own_allocator(measurement.total))
            .chain([measurement.on_lost(probing::TOO_FAST)])
            .collect()
    }

    fn why_empty(&self, measurement: &Measurement) -> String {
        let (length, probed) = (duration(measurement.length), self.probed());
        let (cause, remedy) = match self.allocators.tracks_frees {
            true => (
                format!("nothing that was allocated in {length} is still held"),
                "see all allocations with --alloc",
            ),
            false => (
                format!("nothing was allocated in {length}"),
                "name the program's own allocator with --allocator",
            ),
        };
        match self.unseen_names() {
            Some(names) => format!(
                "there is nothing to draw, and no view into {names}\nUse the means that is named above."
            ),
            None => format!("{cause}, as far as {probed} can show\nRecord for longer, or {remedy}."),
        }
    }
}
