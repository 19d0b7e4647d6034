//! `--push`: what is sent of each period, and what the user hears of it.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};

use super::every::{Destination, FinishedPeriod};
use super::run::OnceEach;
use crate::presenter::Presenter;
use crate::process::Placement;
use crate::procfs;
use crate::profile::{Profile, Tree};
use crate::rows::PlacedStacks;
use crate::scope::Scope;
use crate::session::{Session, User};
use crate::sink::push::outbox::{Deliveries, News};
use crate::sink::push::{PushOptions, Pusher};
use crate::text::{bytes, counted, printable, printable_path};

/// This is well within the time that systemd and Kubernetes give a service to stop.
const MAX_FLUSH: Duration = Duration::from_secs(10);

pub struct Push {
    pusher: Pusher,
    address: String,
    user: Arc<User>,
    said: OnceEach,
    /// Where files are written too, their line has the summary.
    says_summary: bool,
}

impl Push {
    /// `command` is the program that is launched as the target, if one is.
    pub fn start(
        options: PushOptions,
        session: &Session,
        command: Option<&Path>,
        says_summary: bool,
    ) -> Result<Self> {
        let (console, address) = (session.user.console.clone(), options.client.url.to_string());
        options.client.warning().iter().for_each(|warning| console.note(warning));
        let tell = move |news| match news {
            News::Trouble(text) => console.warn(&anyhow!(text)),
            News::Recovery(text) => console.tell(&format!("note: {text}")),
        };
        let target = placement_of(&session.target.scope, command);
        let pusher =
            Pusher::start(options, session.about().host, target, tell).context("cannot start a thread")?;
        Ok(Self { pusher, address, user: session.user.clone(), said: OnceEach::default(), says_summary })
    }
}

impl Destination for Push {
    fn deliver(&mut self, period: FinishedPeriod, presenter: &Presenter) -> Result<()> {
        let FinishedPeriod { profile: whole, placed, unit, summary, .. } = period;
        let all = placed.is_empty().then_some((None, whole.stacks));
        let parts = placed.iter().map(|part| (part.placement.clone(), part.stacks.clone())).chain(all);
        let shown = parts.map(|(placement, stacks)| PlacedStacks {
            placement,
            stacks: presenter.view.apply(stacks, None),
        });
        let period =
            Profile { quantity: whole.quantity, timing: whole.timing, ..Profile::new(unit, Tree::default()) };
        let has_weight = |shown: &PlacedStacks| shown.stacks.leaves().next().is_some();
        self.pusher.push(&period, shown.filter(has_weight)).context("cannot encode a period")?;
        let console = &presenter.console;
        self.said.note(self.pusher.warning().as_slice(), console);
        if self.says_summary {
            console.say(&format!("pushing {}", summary.in_brief(console.verbose)));
        }
        Ok(())
    }

    fn end(self: Box<Self>) -> bool {
        let User { console, signals } = &*self.user;
        let deliveries = self.pusher.finish(MAX_FLUSH, || signals.asked_to_hurry());
        let Deliveries { delivered, refused, unconfirmed, dropped, waiting, sent, .. } = deliveries;
        let periods = |count| counted(count, "period", "periods");
        if delivered > 0 {
            console.say(&format!("pushed {} to {}, in {}", periods(delivered), self.address, bytes(sent)));
        }
        let missing = deliveries.missing();
        if missing > 0 {
            let fates = [
                (refused, "refused in whole or in part"),
                (unconfirmed, "not confirmed"),
                (dropped, "dropped from the queue"),
                (waiting, "still waiting"),
            ];
            let fates =
                fates.iter().filter(|(count, _)| *count > 0).map(|(count, fate)| format!("{count} {fate}"));
            console.warn(&anyhow!(
                "{missing} of {} {} not delivered: {}\nThe last error was: {}",
                periods(delivered + missing),
                if missing == 1 { "was" } else { "were" },
                Vec::from_iter(fates).join(", "),
                deliveries.last_problem.as_deref().unwrap_or("the store was too slow to answer")
            ));
        }
        missing == 0
    }
}

/// Chosen processes are one service, with their children. Of a cgroup or a machine, this has what no process has.
fn placement_of(scope: &Scope, command: Option<&Path>) -> Placement {
    const NO_PROCESS: &str = "unattributed";
    let only_name = |name: String| Placement { cgroup: "".into(), program: name.into() };
    match (scope, command.and_then(|path| path.file_name())) {
        // Its cgroup is ours.
        (Scope::Processes(_), Some(program)) => only_name(printable(program.as_encoded_bytes())),
        (Scope::Processes(set), None) => set.roots.first().map_or(only_name(NO_PROCESS.into()), |&pid| {
            Placement::of_process(pid, &procfs::thread_name(pid.main_thread()).unwrap_or_default().into())
        }),
        (Scope::Cgroup(_, path), _) => {
            Placement { cgroup: printable_path(path).into(), program: NO_PROCESS.into() }
        }
        (Scope::Machine, _) => only_name(NO_PROCESS.into()),
    }
}
