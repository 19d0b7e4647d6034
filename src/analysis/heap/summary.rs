//! What `--alloc` and `--leaks` say of their result.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::arenas;
use crate::analysis::{Advice, Measurement, Missing, Summary, probing};
use crate::capture::CaptureReport;
use crate::probe::allocators::Allocators;
use crate::probe::allocators::heaps::UnseenHeap;
use crate::profile::NodeId;
use crate::profile::role::{Arena, Trait};
use crate::rows::{Row, Rows};
use crate::text::{duration, grouped, percent};
use crate::units::Weight;
use crate::warning::Warning;

/// What capture has lost. Periods that share this each add their own losses, as they are completed in turn.
#[derive(Default)]
pub struct Losses {
    hits: AtomicU64,
    bytes: AtomicU64,
}

pub struct HeapSummary {
    pub allocators: Allocators,
    pub arenas: Vec<(&'static Arena, Weight)>,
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
        let advice = Warning::with_figures(
            "direct mappings",
            format!(
                "{} is mapped directly; if an allocator maps it, this shows who made that grow, and not who fills it",
                percent(share)
            ),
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
    fn refine(&mut self, rows: &mut Rows, measurement: &mut Measurement) {
        const NEAR: usize = 8;
        let is_a_mapping = |rows: &Rows, row: &Row| {
            row.stack != NodeId::ROOT && rows.stacks.frame(row.stack).role.has(Trait::MapsMemory)
        };
        rows.map(|rows, _, row| {
            let mut callers = rows.stacks.ancestry(row.stack).take(NEAR).skip(1);
            let is_own = is_a_mapping(rows, row)
                && callers.any(|node| rows.stacks.frame(node).role.has(Trait::InsideAllocator));
            (!is_own).then(|| row.clone())
        });
        if self.allocators.named.is_empty() {
            arenas::tag_by_name(rows);
        }
        self.mapped_directly =
            rows.iter().filter(|(_, row, _)| is_a_mapping(rows, row)).map(|(.., weight)| weight).sum();
        (self.arenas, self.unseen, measurement.quality) =
            (arenas::weights(rows), measurement.unseen_heaps.clone(), rows.quality());
    }

    fn remarks(&self, capture: &CaptureReport) -> Vec<Warning> {
        let on_unseen = |heap: &&UnseenHeap| {
            Warning::new(format!(
                "what is allocated within {} is not seen, and may be far more than is drawn; {}",
                heap.name, heap.remedy
            ))
        };
        let mut remarks = Vec::from_iter(self.unseen.iter().map(on_unseen));
        remarks.extend(probing::remarks(capture, probing::NARROW, "by bytes"));
        if self.allocators.tracks_frees && self.losses.hits.load(Relaxed) > 0 {
            remarks.push(Warning::with_figures("lost frees", format!(
                "a lost free makes --leaks overstate, and {} bytes that were asked for are not followed, so [lost] has them \
                 even if they have been freed",
                grouped(self.losses.bytes.load(Relaxed))
            )));
        }
        if self.grain > Weight::ZERO {
            remarks.push(Warning::with_figures(
                "grain",
                format!(
                    "one call stands for up to {} bytes, so an amount under ten times that is rough",
                    grouped(self.grain.0)
                ),
            ));
        }
        remarks
    }

    fn advice(&self, measurement: &Measurement) -> Vec<Advice> {
        let on_arenas = self.arenas.iter().map(|arena| arenas::advice(arena, measurement.total));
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
