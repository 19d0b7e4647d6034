//! What one period of a recording found, and how far it can be trusted.

use std::time::SystemTime;

use crate::analysis::{Measurement, Metric, Needs, Summary};
use crate::process::PeriodOfProcesses;
use crate::rows::Rows;
use crate::stacks::{Level, NamedStacks};
use crate::units::Timestamp;
use crate::warning::Warning;

pub type GraphRecording = Recording<Box<dyn Summary>>;

pub struct Recording<Findings> {
    pub metric: &'static Metric,
    pub needs: Needs,
    pub findings: Findings,
    pub start: SystemTime,
    /// This is the same moment, on the clock of the events.
    pub origin: Timestamp,
    pub measurement: Measurement,
    pub rows: Rows,
    pub named: NamedStacks,
    pub level: Level,
    pub processes: PeriodOfProcesses,
    pub is_short_of_files: bool,
    pub warnings: Vec<Warning>,
    /// A probe that was expected never turned up.
    pub error: Option<anyhow::Error>,
}
