//! From a profile to its outputs, through the view that the user chose.

use anyhow::{Result, anyhow, ensure};

use crate::analysis::Measurement;
use crate::format::read::comparable::{
    with_comparable_lines, with_comparable_names, with_comparable_namesakes,
};
use crate::format::{Document, Style};
use crate::profile::{About, Comparison, Frame, Pair, Profile, Timeline, Timing, Tree, Unit, View};
use crate::report::Console;
use crate::report::summary::Summary;
use crate::sink::{GraphRecording, Output};
use crate::text::{duration, percent, printable, printable_path};
use crate::units::Weight;

#[derive(Clone)]
pub struct Presenter {
    pub view: View,
    pub style: Style,
    pub title: Option<String>,
    pub subtitle: Option<String>,
    pub unit: Option<Unit>,
    pub console: Console,
}

impl Presenter {
    /// Returns the recording as it is, before any view. `about` has what holds for all of its periods.
    pub fn recording(&self, recording: GraphRecording, about: &About) -> Profile {
        let summary = Summary::of(&recording);
        let about = summary.added_to(about);
        let (metric, Measurement { capture, length, grain, .. }) = (recording.metric, &recording.measurement);
        let (stacks, mut timeline) = recording.rows.draw(recording.level);
        if let Some(timeline) = &mut timeline {
            timeline.account_for(&stacks, "[no thread]", |timeline| {
                recording.measurement.where_missing(timeline)
            });
        }
        let period = (metric.unit == Unit::Samples).then(|| capture.sample_interval());
        let quantity = if metric.unit == Unit::Events {
            about.events.split([',', ' ']).next().unwrap_or_default()
        } else {
            metric.quantity
        };
        Profile {
            quantity: Some(quantity.to_owned()).filter(|quantity| !quantity.is_empty()),
            title: metric.title.into(),
            subtitle: summary.subtitle(&about.target),
            timing: Timing { start: Some(recording.start), length: Some(*length), period },
            grain: *grain,
            about,
            timeline,
            locks: recording.findings.locks(),
            ..Profile::new(self.unit.clone().unwrap_or(metric.unit.clone()), stacks)
        }
    }

    pub fn profile(&self, mut profile: Profile) -> Profile {
        let whole = profile.stacks.total();
        profile.stacks = self.view.apply(profile.stacks, profile.timeline.as_mut());
        // The table is of all the stacks.
        if profile.stacks.total() < whole {
            profile.locks.clear();
        }
        if let Some(timeline) =
            profile.timeline.as_ref().filter(|timeline| timeline.resolution > Timeline::PROMISED)
        {
            let warning = format!(
                "the recording is so long that it keeps time only to within {}",
                duration(timeline.resolution)
            );
            if !profile.about.warnings.contains(&warning) {
                self.console.note(&warning);
                profile.about.warnings.push(warning);
            }
        }
        profile.title = self.title.clone().unwrap_or(profile.title);
        profile.subtitle = self.subtitle_after(profile.subtitle, profile.stacks.total(), whole);
        profile
    }

    pub fn comparison(
        &self,
        unit: Unit,
        stacks: Pair<Tree<Frame>>,
        subtitle: String,
        is_normalised: bool,
    ) -> Comparison {
        // Code moves between builds, so only the names can be compared.
        let comparable =
            |frame: &Frame| Frame { name: frame.label(self.style.lines).into(), ..frame.function() };
        let wholes = stacks.as_ref().map(Tree::total);
        let stacks = stacks.map(|stacks| self.view.apply(stacks, None).map(comparable));
        let stacks = with_comparable_names(with_comparable_namesakes(stacks));
        let stacks = if self.style.lines { stacks } else { with_comparable_lines(stacks) };
        let shown = stacks.before.total() + stacks.after.total();
        let both = Comparison::new(unit, stacks, wholes, is_normalised);
        Comparison {
            subtitle: self.subtitle_after(subtitle, shown, wholes.before + wholes.after),
            title: self.title.clone().unwrap_or(both.title.clone()),
            ..both
        }
    }

    /// A graph that leaves something out has to say so.
    fn subtitle_after(&self, usual: String, shown: Weight, whole: Weight) -> String {
        let mut parts = vec![usual];
        if shown < whole {
            let patterns = [("--focus", &self.view.focus), ("--ignore", &self.view.ignore)];
            let flags = patterns
                .iter()
                .flat_map(|(flag, patterns)| patterns.iter().map(move |one| format!("{flag} {one}")));
            let kept = printable(format!(
                "{} kept by {}",
                percent(shown.share_of(whole)),
                Vec::from_iter(flags).join(" ")
            ));
            self.console.say(&kept);
            parts.push(kept);
        }
        parts.extend(self.style.reverse.then(|| "leaves at the root".into()));
        parts.retain(|part| !part.is_empty());
        self.subtitle.clone().unwrap_or_else(|| parts.join(", "))
    }

    /// Writes what the view leaves of a profile.
    pub fn show(&self, profile: Profile, outputs: &[Output]) -> Result<()> {
        let profile = self.profile(profile);
        check_something_is_left(profile.stacks.total())?;
        self.write(Document::Profile(&profile), outputs)
    }

    /// Tries every output, whatever becomes of the others.
    pub fn write(&self, document: Document<'_>, outputs: &[Output]) -> Result<()> {
        let tell = |path: &std::path::Path| self.console.tell(&format!("wrote {}", printable_path(path)));
        let errors = outputs.iter().filter_map(|output| output.write(document, &self.style, tell).err());
        let errors: Vec<_> = errors.map(|error| format!("{error:#}")).collect();
        if errors.is_empty() { Ok(()) } else { Err(anyhow!(errors.join("\n"))) }
    }
}

pub fn check_something_is_left(shown: Weight) -> Result<()> {
    ensure!(
        shown > Weight::ZERO,
        "no stacks are left to show\nLoosen --focus or --ignore; they match any part of a frame's name."
    );
    Ok(())
}
