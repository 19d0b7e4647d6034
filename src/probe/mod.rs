//! From the names of events, symbols and fields to places to attach to, and what to read there.

pub mod allocators;
pub mod catalogue;
mod compile;
mod encode;
pub mod evaluate;
pub mod field;
pub mod filter;
mod handler;
mod kernel;
mod layout;
pub mod linked;
pub mod lock_contention;
mod operand;
mod polls;
mod resolver;
pub mod row;
pub mod spec;
pub mod syntax;
mod tracefs;
mod typing;
pub mod usdt;
mod user;

use std::sync::Arc;

use anyhow::Result;

use self::field::{ColumnId, Columns, Common};
use self::filter::Filter;
use self::spec::{Probe, Watch};
use crate::capture::{Pacing, Point, ProbeSettings};
use crate::warning::Warning;
pub use handler::{Action, Fetch, Handler, Role, StackPart, Start, Step, Test, TextSource};
pub use kernel::{has_kprobes, system_call, tracepoint};
pub use resolver::Resolver;
pub use user::{Function, UserFile};

pub type Planned = Vec<(Point, Handler)>;

#[derive(Clone, Default)]
pub struct ProbePlan {
    /// These are the events and spans that the user named.
    pub watches: Vec<Watch>,
    pub built_in: Option<Arc<dyn ProbeSet>>,
    pub columns: Columns,
    pub filter: Option<Filter>,
    /// What pairs the start of a span with its end, in place of the thread.
    pub key: Option<[ColumnId; 2]>,
    /// Points on the way of a span, each with its own key if it has one.
    pub marks: Vec<(Probe, Option<ColumnId>)>,
    /// Each probe also gives all the fields that it has.
    pub has_all_fields: bool,
    pub stack: StackPart,
    pub pacing: Pacing,
    /// What a thread does during a span is shown as the span's.
    pub follows_threads: bool,
    /// Events are only added up.
    pub is_for_totals: bool,
    pub is_of_the_machine: bool,
    /// This field's values make a histogram.
    pub histogram_of: Option<ColumnId>,
}

/// The probes that a mode chooses for itself.
pub trait ProbeSet: Send + Sync {
    fn settings(&self) -> ProbeSettings;

    fn in_kernel(&self) -> Planned;

    /// It is an error if no file has one of these functions.
    fn required(&self) -> Vec<Probe> {
        Vec::new()
    }

    /// `find` looks in the file for one of the required functions.
    fn in_file(&self, _: &UserFile<'_>, _find: &mut FindFunctions<'_>) -> Result<Planned> {
        Ok(Vec::new())
    }

    /// Returns what to say if no file had anything to probe.
    fn warning_if_absent(&self) -> Option<Warning> {
        None
    }
}

pub type FindFunctions<'a> = dyn FnMut(&Probe) -> Result<Vec<Function>> + 'a;

impl ProbePlan {
    /// One hit in N is counted after the filter, and after the two ends of a span have met.
    pub fn pacing_in_kernel(&self) -> Pacing {
        let is_one_hit =
            |watch: &Watch| matches!(watch, Watch::Hit(_) | Watch::Call(Probe::Tracepoint { .. }));
        match self.pacing {
            Pacing::OneIn(period) if self.filter.is_some() || !self.watches.iter().all(is_one_hit) => {
                Pacing::StacksForOneIn(period)
            }
            pacing => pacing,
        }
    }

    fn probes(&self) -> Vec<Probe> {
        let marks = self.marks.iter().map(|(probe, _)| probe);
        let named = self.watches.iter().flat_map(resolver::probes_of).chain(marks).cloned();
        named.chain(self.built_in.iter().flat_map(|set| set.required())).collect()
    }

    pub fn settings(&self) -> ProbeSettings {
        const HANDLERS_A_NAME: u32 = 256;
        const HANDLERS_A_GLOB: u32 = 8 * kernel::MAX_MATCHES as u32;
        let room = |probe: &Probe| {
            if probe.to_string().contains(['*', '?']) { HANDLERS_A_GLOB } else { HANDLERS_A_NAME }
        };
        let (probes, own) =
            (self.probes(), self.built_in.as_ref().map(|set| set.settings()).unwrap_or_default());
        ProbeSettings {
            pacing: self.pacing_in_kernel(),
            max_handlers: probes.iter().map(room).fold(HANDLERS_A_NAME, u32::saturating_add).min(1 << 16),
            counts_repeats: self.is_for_totals
                && self.stack == StackPart::None
                && self.watches.iter().all(|watch| matches!(watch, Watch::Hit(_)))
                && self.columns.iter().all(|(_, column)| column.common != Some(Common::Time)),
            has_user_probes: own.has_user_probes || probes.iter().any(|probe| !probe.is_in_kernel()),
            ..own
        }
    }
}
