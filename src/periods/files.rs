//! `--every` with `-o`: each period has files of its own.

use anyhow::Result;

use super::every::{Destination, FinishedPeriod};
use super::schedule::Schedule;
use crate::presenter::Presenter;

pub struct Files(pub Schedule);

impl Destination for Files {
    fn deliver(&mut self, period: FinishedPeriod, presenter: &Presenter) -> Result<()> {
        let summary = period.summary.in_brief(presenter.console.verbose);
        self.0.write(&presenter.profile(period.profile), period.start, &summary, presenter)
    }
}
