//! From a plan to the sites that carry it out, in the kernel and in each file.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, anyhow, bail, ensure};
use rustc_hash::{FxHashMap, FxHashSet};

use super::compile::Absent;
use super::field::{Column, ColumnId, Common, Field};
use super::kernel::Kernel;
use super::layout::FieldLayout;
use super::row::Notation;
use super::spec::{Probe, Watch};
use super::syntax::Scanner;
use super::typing::TypeNeeds;
use super::user::UserFile;
use super::{Action, Fetch, Handler, Planned, ProbePlan, Role, StackPart};
use crate::capture::counter::Counter;
use crate::capture::{HandlerId, Pacing, Point, Site};
use crate::elf::Binary;
use crate::nearest::Nearest;
use crate::warning::Warning;

#[derive(Default)]
pub struct Resolver {
    pub plan: ProbePlan,
    /// The columns that the user asked for come before those that the probes offer.
    asked: usize,
    debug_dirs: Arc<[PathBuf]>,
    handlers: Vec<Handler>,
    ids: FxHashMap<Handler, HandlerId>,
    /// The probes in user code that no file has had so far.
    missing: Vec<Probe>,
    readable: FxHashSet<ColumnId>,
    field_names: FxHashSet<String>,
    /// These say why a probe that has a column's fields could not read it.
    problems: FxHashMap<ColumnId, String>,
    types: TypeNeeds,
    has_built_in_sites: bool,
    /// A span may end in any task, so its key is not one process's.
    pub ends_anywhere: bool,
    pub warnings: Vec<Warning>,
}

impl Resolver {
    pub fn new(plan: ProbePlan, debug_dirs: Arc<[PathBuf]>) -> Self {
        let missing = plan.probes().into_iter().filter(|probe| !probe.is_in_kernel()).collect();
        Self {
            asked: plan.columns.iter().count(),
            types: TypeNeeds::of(&plan.columns),
            plan,
            debug_dirs,
            missing,
            ..Self::default()
        }
    }

    pub fn warning_if_absent(&self) -> Option<Warning> {
        self.plan.built_in.as_ref().filter(|_| !self.has_built_in_sites)?.warning_if_absent()
    }

    pub fn handler(&self, id: HandlerId) -> Option<&Handler> {
        self.handlers.get(id.0 as usize)
    }

    /// Tells whether a stack alone may not tell which event it is of.
    pub fn has_several_events(&self) -> bool {
        self.plan.watches.len() > 1
            || self.handlers.iter().take(3).any(|handler| {
                !handler.name.starts_with("uprobe:")
                    && handler.role == Role::Event
                    && handler.name != self.handlers[0].name
            })
    }

    pub fn missing(&self) -> &[Probe] {
        &self.missing
    }

    pub fn sites(&mut self, planned: Planned) -> Vec<Site> {
        let site = |(point, handler): (Point, Handler)| {
            let id = *self.ids.entry(handler.clone()).or_insert_with(|| {
                self.handlers.push(handler);
                HandlerId(self.handlers.len() as u32 - 1)
            });
            Site { point, handler: id }
        };
        planned.into_iter().map(site).collect()
    }

    fn parts(&self, watches: &[Watch]) -> Vec<(Probe, Role, Watch)> {
        let marks = self
            .plan
            .marks
            .iter()
            .enumerate()
            .map(|(index, (probe, _))| (probe.clone(), Role::Mark(index), Watch::Hit(probe.clone())));
        watches
            .iter()
            .enumerate()
            .flat_map(parts_of)
            .map(|(probe, role, watch)| (probe, role, watch.clone()))
            .chain(marks)
            .collect()
    }

    pub fn in_kernel(&mut self) -> Result<Vec<Site>> {
        let (kernel, watches) = (Kernel::default(), self.plan.watches.clone());
        let mut planned = self.plan.built_in.as_ref().map(|set| set.in_kernel()).unwrap_or_default();
        // An error should be about the name that the user gave.
        watches
            .iter()
            .flat_map(probes_of)
            .filter(|probe| matches!(probe, Probe::Tracepoint { .. }))
            .try_for_each(|probe| kernel.find(probe).map(drop))?;
        for (probe, role, watch) in
            self.parts(&watches).into_iter().filter(|(probe, ..)| probe.is_in_kernel())
        {
            for mut found in kernel.find(&probe)? {
                self.types.add_in_kernel(&mut found.layout, &found.point, &kernel);
                let name = match watch {
                    Watch::Call(Probe::Tracepoint { .. }) => {
                        found.name.replace("syscalls:sys_enter_", "syscall:")
                    }
                    Watch::Between(..) => watch.to_string(),
                    _ => found.name,
                };
                let mut handler = self.describe(&name, role, &found.layout)?;
                if matches!(watch, Watch::Call(Probe::Tracepoint { .. }))
                    && matches!(self.plan.pacing_in_kernel(), Pacing::OneIn(_) | Pacing::About(_))
                {
                    handler.action =
                        if matches!(role, Role::Start(_)) { Action::BeginCall } else { Action::EndCall };
                }
                // A disk's request, say, ends in whichever task the interrupt lands on.
                // An interrupt's own span starts there too, and most land on an idle CPU, which runs no process.
                let is_an_interrupt = self.plan.is_of_the_machine
                    && name.starts_with("irq:")
                    && handler.stack == StackPart::None;
                handler.is_anywhere = (matches!(role, Role::End(_)) || is_an_interrupt)
                    && self.plan.key.is_some()
                    && !matches!(found.point, Point::SystemCall { .. });
                self.ends_anywhere |= handler.is_anywhere;
                planned.push((found.point, handler));
            }
        }
        planned.extend(watches.contains(&Watch::EventLoop).then(super::polls::planned).into_iter().flatten());
        Ok(self.sites(planned))
    }

    pub fn in_file(&mut self, binary: &Binary) -> Result<Vec<Site>> {
        let debug_dirs = self.debug_dirs.clone();
        let (file, mut planned) = (UserFile::new(binary, &debug_dirs), Vec::new());
        if let Some(set) = self.plan.built_in.clone() {
            planned = set.in_file(&file, &mut |probe| self.functions(&file, probe))?;
            self.has_built_in_sites |= !planned.is_empty();
        }
        for (probe, role, watch) in self.parts(&self.plan.watches) {
            planned.extend(self.in_user_code(&file, &probe, role, &watch)?);
        }
        Ok(self.sites(planned))
    }

    fn functions(&mut self, file: &UserFile<'_>, probe: &Probe) -> Result<Vec<super::user::Function>> {
        let Probe::Function { file: wanted, name, .. } = probe else { return Ok(Vec::new()) };
        let functions = if wanted.as_ref().is_none_or(|wanted| file.is_named(wanted)) {
            file.functions(name)?
        } else {
            Vec::new()
        };
        let is_same = |other: &Probe| other.ends_of_call() == probe.ends_of_call();
        self.missing.retain(|missing| functions.is_empty() || !is_same(missing));
        Ok(functions)
    }

    fn in_user_code(
        &mut self,
        file: &UserFile<'_>,
        probe: &Probe,
        role: Role,
        watch: &Watch,
    ) -> Result<Planned> {
        let name =
            |found: String| if matches!(watch, Watch::Between(..)) { watch.to_string() } else { found };
        let mut planned = Vec::new();
        if let Probe::Marker { file: wanted, provider, name: marker } = probe
            && wanted.as_ref().is_none_or(|wanted| file.is_named(wanted))
        {
            for (found, point, mut layout) in file.markers(&format!("{provider}:{marker}")) {
                self.types.add_in_file(&mut layout, file, None, &mut self.warnings);
                self.missing.retain(|missing| missing != probe);
                planned.push((point, self.describe(&name(format!("usdt:{found}")), role, &layout)?));
            }
        }
        for function in self.functions(file, probe)? {
            let kind = if matches!(watch, Watch::Call(Probe::Function { is_return: true, .. })) {
                "uretprobe"
            } else {
                "uprobe"
            };
            let name = name(format!("{kind}:{}", function.name));
            let task = function.convention.task();
            if !matches!(probe, Probe::Function { is_return: true, .. }) {
                planned.extend(file.rejoins(&function));
            }
            let mut describe = |role, is_return| {
                let mut layout = FieldLayout::of_function(function.convention, is_return);
                self.types.add_in_file(&mut layout, file, Some(&function), &mut self.warnings);
                self.describe(&name, role, &layout)
                    .map(|handler| Handler { is_in_task: task.is_some(), ..handler })
            };
            match (role, probe) {
                // It is planned with its entry.
                (Role::Return(_), _) => {}
                (Role::Entry(index), _) => planned.extend(file.call(
                    &function,
                    describe(role, false)?,
                    &describe(Role::Return(index), true)?,
                )?),
                (_, Probe::Function { is_return: true, .. }) => {
                    let (exits, handler) = (file.exits(&function)?, describe(role, true)?);
                    planned.extend(file.each(&exits.returns, &handler));
                    planned.extend(file.each(&exits.handovers, &Handler { fetches: Vec::new(), ..handler }));
                    self.warnings.extend((!exits.handovers.is_empty()).then(|| {
                        Warning::new(format!(
                            "{} can end by jumping to other code; that jump is taken for its return",
                            function.name
                        ))
                    }));
                }
                _ => {
                    let handler = describe(role, false)?;
                    planned.extend(file.entry(&function).map(|point| (point, handler)));
                }
            }
            if let Some(task) = task
                && self.plan.follows_threads
            {
                self.warnings.push(Warning::new(format!(
                    "a {task}'s time is taken to be that of the thread that it started the span on"
                )));
            }
        }
        Ok(planned)
    }

    fn describe(&mut self, name: &str, role: Role, layout: &FieldLayout) -> Result<Handler> {
        self.field_names.extend(layout.members.iter().map(|member| member.name.clone()));
        let mut wanted: Vec<_> = self.plan.columns.iter().take(self.asked).map(|(id, _)| id).collect();
        if let Role::Mark(index) = role {
            let key =
                self.plan.marks.get(index).and_then(|(_, key)| *key).or(self.plan.key.map(|key| key[0]));
            wanted.retain(|&id| Some(id) == key);
        }
        for member in layout.members.iter().filter(|member| member.is_usual && self.plan.has_all_fields) {
            let is_taken = Common::ALL.iter().any(|(name, _)| *name == member.name);
            let name = if is_taken { format!("args.{}", member.name) } else { member.name.clone() };
            let position = Scanner::new(&name).position();
            wanted.push(self.plan.columns.add(Column {
                name,
                field: Field::Named(member.name.clone()),
                common: None,
                position,
            }));
        }
        let mut fetches: Vec<Fetch> = Vec::new();
        for id in wanted {
            let column = &self.plan.columns[id];
            let is_new = column.common.is_none() && fetches.iter().all(|fetch| fetch.column != Some(id));
            if id.0 >= self.asked && fetches.len() >= Handler::MAX_FETCHES || !is_new {
                continue;
            }
            if let Err(error) = layout.compile(&column.field, &mut fetches) {
                if !error.is::<Absent>() {
                    self.problems.entry(id).or_insert_with(|| error.to_string());
                }
                continue;
            }
            self.readable.insert(id);
            let Some(fetch) = fetches.last_mut() else { continue };
            fetch.column = Some(id);
            self.check_types(id, fetch)?;
            let is_signed = matches!(fetch.notation, Notation::Signed)
                || fetch.steps.last().is_some_and(|step| (1..8).contains(&step.kept_bytes));
            let filter = self.plan.filter.as_ref().filter(|_| {
                role == Role::Event && fetch.text.is_none() && !matches!(fetch.notation, Notation::Bits(_))
            });
            fetch.test = filter.and_then(|filter| filter.necessary_test(id, is_signed));
        }
        ensure!(
            fetches.len() <= Handler::MAX_FETCHES,
            "a probe can give at most {} fields\nAsk for fewer.",
            Handler::MAX_FETCHES
        );
        ensure!(
            fetches.iter().all(|fetch| fetch.steps.len() <= Fetch::MAX_STEPS),
            "a field can follow at most 6 pointers"
        );
        let action = match (role, self.plan.pacing_in_kernel()) {
            (Role::Event, Pacing::StacksForOneIn(_))
            | (Role::Entry(_) | Role::Start(_) | Role::Lap(_), _) => Action::ThinStacks,
            (Role::Event, _) => Action::Count,
            _ => Action::Report,
        };
        let stack = if matches!(role, Role::Return(_) | Role::End(_) | Role::Mark(_)) {
            StackPart::None
        } else {
            self.plan.stack
        };
        Ok(Handler { stack, ..Handler::new(name, role, action, fetches) })
    }

    /// A comparison of a text with a number would only ever be false.
    fn check_types(&mut self, id: ColumnId, fetch: &Fetch) -> Result<()> {
        let mut comparisons = self.plan.filter.iter().flat_map(|filter| filter.comparisons());
        if fetch.notation == Notation::Unknown
            && comparisons.any(|one| one.left == id && one.looks_below_zero())
        {
            let name = &self.plan.columns[id].name;
            let note = Warning::new(format!("{name} is read as 64 bits"))
                .remedy(format!("if it is an int, write i32({name})"));
            self.warnings.extend((!self.warnings.contains(&note)).then_some(note));
        }
        let is_text =
            fetch.text.is_some() || matches!(fetch.notation, Notation::Ipv4 | Notation::Float { .. });
        let (name, is_float) =
            (&self.plan.columns[id].name, matches!(fetch.notation, Notation::Float { .. }));
        if is_text && self.plan.histogram_of == Some(id) {
            bail!("--hist takes a whole number, which {name} is not\nUse --count-by for it.");
        }
        let mut comparisons = self.plan.filter.iter().flat_map(|filter| filter.comparisons());
        let Some(wrong) = comparisons.find(|one| one.left == id && one.is_of_text() == Some(!is_text)) else {
            return Ok(());
        };
        bail!(wrong.position.error(match is_text {
            true if is_float =>
                format!("{name} is a floating-point number, which is compared only as a text in quotes,"),
            true => format!("{name} is a text, so compare it with one in quotes,"),
            false => format!("{name} is a number, so compare str({name}) with a text,"),
        }))
    }

    /// Once all probes have been found, each field must be in one of them.
    pub fn check_fields(&self) -> Result<()> {
        let mut asked = self.plan.columns.iter().take(self.asked).filter(|_| self.missing.is_empty());
        let Some((id, column)) =
            asked.find(|(id, column)| column.common.is_none() && !self.readable.contains(id))
        else {
            return Ok(());
        };
        let advice = self.types.advice.as_ref().map(|advice| format!("\n{advice}")).unwrap_or_default();
        if let Some(problem) = self.problems.get(&id) {
            bail!("cannot read {}: {}{advice}", column.name, problem.trim_end());
        }
        let mut known = Vec::from_iter(self.field_names.iter().map(String::as_str));
        known.sort_unstable();
        let Some(name) = column.field.names().into_iter().find(|name| !known.contains(name)) else {
            bail!(
                "no one probe has all the fields of {}\nA return has no arguments, and an entry no result.",
                column.name
            );
        };
        known.extend(Common::ALL.map(|(name, _)| name));
        let remedy = if known.len() <= 32 {
            format!("The fields are {}.", known.join(", "))
        } else {
            "profile list shows the fields.".into()
        };
        bail!(
            "{}\n{}{remedy}{advice}",
            column.position.error(format!("no such field: {name}")),
            Nearest::among(name, &known).suggestion()
        )
    }

    /// The error for the first probe that none of `files` has.
    pub fn explain_missing(&self, files: &[Arc<Binary>]) -> Option<anyhow::Error> {
        let probe = self.missing.first()?;
        let (Probe::Function { file: wanted, name, .. } | Probe::Marker { file: wanted, name, .. }) = probe
        else {
            return None;
        };
        let all = files.iter().map(|binary| UserFile::new(binary, &self.debug_dirs));
        let searched: Vec<_> =
            all.filter(|file| wanted.as_ref().is_none_or(|wanted| file.is_named(wanted))).collect();
        if let Some(wanted) = wanted.as_ref().filter(|_| searched.is_empty()) {
            let nearest = Nearest::among(wanted, files.iter().map(|file| file.name()));
            return Some(anyhow!(
                "{probe}: the target has no such file\n{}A path also finds one that is loaded later.",
                nearest.suggestion()
            ));
        }
        let (what, nearest) = match probe {
            Probe::Marker { provider, .. } => {
                let names = searched.iter().flat_map(|file| file.markers("*")).map(|(name, ..)| name);
                ("USDT probe", Nearest::among(&format!("{provider}:{name}"), names))
            }
            _ => {
                let functions = searched
                    .iter()
                    .flat_map(|file| file.symbols().functions())
                    .map(|symbol| symbol.plain_name());
                let counters = Counter::all()
                    .into_iter()
                    .filter(|_| name.contains('-') || wanted.is_none())
                    .map(|counter| counter.name)
                    .chain(["event-loop".into()]);
                (
                    if name.contains('-') { "event" } else { "function" },
                    Nearest::among(name, functions.chain(counters)),
                )
            }
        };
        let remedy = "profile list -p PID shows what there is; a function that is not exported needs symbols, and one that is always inlined has none.";
        Some(anyhow!(
            "no such {what}: {}\n{}{remedy}",
            probe.to_string().trim_start_matches("uprobe:"),
            nearest.suggestion()
        ))
    }
}

pub fn probes_of(watch: &Watch) -> Vec<&Probe> {
    match watch {
        Watch::Hit(probe) | Watch::Call(probe) => vec![probe],
        Watch::Between(start, end) => vec![start, end],
        Watch::EventLoop => Vec::new(),
    }
}

/// Ends come first, so that no start lacks one.
fn parts_of((index, watch): (usize, &Watch)) -> Vec<(Probe, Role, &Watch)> {
    let pair =
        |[start, end]: [Probe; 2], starting, ending| vec![(end, ending, watch), (start, starting, watch)];
    match watch {
        Watch::Hit(probe) => vec![(probe.clone(), Role::Event, watch)],
        Watch::Call(probe @ Probe::Function { .. }) => probe
            .ends_of_call()
            .map_or(Vec::new(), |ends| pair(ends, Role::Entry(index), Role::Return(index))),
        Watch::Call(probe) => {
            probe.ends_of_call().map_or(Vec::new(), |ends| pair(ends, Role::Start(index), Role::End(index)))
        }
        Watch::Between(start, end) if start == end => vec![(start.clone(), Role::Lap(index), watch)],
        Watch::Between(start, end) => {
            pair([start.clone(), end.clone()], Role::Start(index), Role::End(index))
        }
        Watch::EventLoop => Vec::new(),
    }
}
