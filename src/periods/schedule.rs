//! The names of files whose `-o` has a time pattern.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use jiff::ZonedDateTime;
use jiff::tz::TimeZone;

use crate::format::Document;
use crate::host::host;
use crate::presenter::Presenter;
use crate::profile::Profile;
use crate::sink::{Output, OutputOptions};
use crate::text::printable_path;
use crate::warning::bad_usage;

pub struct Schedule {
    patterns: OutputOptions,
    /// The zone stays as it was at the start. Clocks that go back would give two periods one name.
    zone: TimeZone,
}

impl Schedule {
    pub fn new(patterns: &OutputOptions, every: Duration) -> Result<Self> {
        /// Enough to see any field of a time come round.
        const PERIODS_CHECKED: u32 = 100;
        let now = host().date();
        let zone = TimeZone::fixed(ZonedDateTime::try_from(now)?.offset());
        let schedule = Self { patterns: patterns.clone(), zone };
        let starts = (0..PERIODS_CHECKED).map_while(|number| now.checked_add(every.checked_mul(number)?));
        let names: Vec<_> = starts
            .take_while(|&start| ZonedDateTime::try_from(start).is_ok())
            .map(|start| schedule.paths(start))
            .collect::<Result<_>>()?;
        let mut neighbours = names.windows(2).flat_map(|pair| pair[0].iter().zip(&pair[1]));
        match neighbours.find(|(one, next)| one == next) {
            Some((path, _)) => Err(bad_usage(format!(
                "two periods in a row would be written to {}; put a time pattern in -o that tells them apart, such as {}",
                printable_path(path),
                if every < Duration::from_secs(1) {
                    "cpu-%H%M%S.%3f.pb.gz"
                } else {
                    "cpu-%Y%m%d-%H%M%S.pb.gz"
                }
            ))),
            None => Ok(schedule),
        }
    }

    fn paths(&self, start: SystemTime) -> Result<Vec<PathBuf>> {
        let start = ZonedDateTime::try_from(start)?.with_time_zone(self.zone.clone());
        let fill = |pattern: &PathBuf| {
            let name = jiff::fmt::strtime::format(pattern.as_os_str().as_encoded_bytes(), &start);
            name.map(PathBuf::from).map_err(|error| {
                bad_usage(format!("bad time pattern in {}: {error}", printable_path(pattern)))
            })
        };
        self.patterns.paths.iter().map(fill).collect()
    }

    pub fn outputs_now(&self) -> Result<Vec<Output>> {
        Output::prepare(&self.files_at(host().date())?)
    }

    /// Writes a profile to the files for that time, and says so with its summary.
    pub fn write(
        &self,
        profile: &Profile,
        time: SystemTime,
        summary: &str,
        presenter: &Presenter,
    ) -> Result<()> {
        let files = self.files_at(time)?;
        presenter.write(Document::Profile(profile), &Output::unchecked(&files)?)?;
        let names = Vec::from_iter(files.paths.iter().map(|path| printable_path(path)));
        presenter.console.say(&format!("wrote {}: {summary}", names.join(", ")));
        Ok(())
    }

    /// Returns a period's files, and makes the directories whose names hold a part of the time.
    fn files_at(&self, start: SystemTime) -> Result<OutputOptions> {
        let paths = self.paths(start)?;
        for (path, pattern) in paths.iter().zip(&self.patterns.paths) {
            // If this fails, so does writing, with a better message.
            let _ = path
                .parent()
                .filter(|&directory| Some(directory) != pattern.parent())
                .map(std::fs::create_dir_all);
        }
        Ok(OutputOptions { paths, format: self.patterns.format })
    }
}
