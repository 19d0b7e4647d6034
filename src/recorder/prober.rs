//! Keeping the probes attached to each of the target's processes and files.

use std::ffi::OsStr;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail};
use rustc_hash::{FxHashMap, FxHashSet};

use super::reach::Demand;
use crate::analysis::Change;
use crate::arch::{follows_call, is_safe_to_probe};
use crate::capture::kernel::Kernel;
use crate::capture::{Hit, Point, Site, Source, Value};
use crate::elf::Binary;
use crate::host::host;
use crate::launch::account::Account;
use crate::probe::Resolver;
use crate::probe::linked::{self, Linked};
use crate::probe::spec::Probe;
use crate::process::AddressSpace;
use crate::procfs::{self, maps};
use crate::scope::Scope;
use crate::stacks::Processes;
use crate::text::{counted, printable};
use crate::units::{Address, BinaryId, FileKey, FileOffset, Pid, Task};
use crate::unwind::{Code, CodeFile, CodeMap};
use crate::warning::Warning;

#[derive(Default)]
pub struct Prober {
    pub resolver: Resolver,
    pub has_user_probes: bool,
    is_machine_wide: bool,
    sites: FxHashMap<FileKey, Vec<Site>>,
    /// The files that are probed in each process before it maps them, so that nothing is missed.
    expected: Vec<Arc<Binary>>,
    /// These files are probed in every process. Too many of the target's map them, or else they are a launched command's
    /// and nothing else was running them, so that its children are covered from their first instruction.
    everywhere: FxHashSet<FileKey>,
    /// While the first processes are being covered, this has how many of them map each file.
    mappers_at_start: FxHashMap<FileKey, usize>,
    processes_on_machine: usize,
    headless: FxHashSet<Pid>,
    /// Their probes have to be attached again.
    loosened: FxHashSet<Pid>,
    /// Processes that ended before they could be probed.
    missed: u64,
    /// Kept while a probe is missing, to suggest other names from.
    searched: Vec<Arc<Binary>>,
    attached: FxHashMap<Option<Pid>, FxHashSet<FileKey>>,
    /// Those that may have mapped a new file.
    pub changed: FxHashSet<Pid>,
    callers: FxHashSet<(FileKey, FileOffset, Arc<str>)>,
    learnt: Vec<(FileKey, Site)>,
    /// This many processes ran probed code before the probes were in place.
    late: u64,
    failure: Option<anyhow::Error>,
}

/// The vDSO has no file for the kernel to put a probe in.
fn key_of(binary: &Binary) -> Option<FileKey> {
    binary.identity.filter(|_| binary.path.is_absolute())
}

impl Prober {
    pub fn new(resolver: Resolver, scope: &Scope) -> Self {
        let (has_user_probes, is_machine_wide) =
            (resolver.plan.settings().has_user_probes, matches!(scope, Scope::Machine));
        Self { resolver, has_user_probes, is_machine_wide, ..Self::default() }
    }

    /// `command` is the program that the target is about to become, under `account`.
    pub fn start(
        &mut self,
        source: &mut dyn Source,
        scope: &Scope,
        command: Option<&OsStr>,
        account: Option<&Account>,
        processes: &mut Processes,
    ) -> Result<()> {
        let sites = self.resolver.in_kernel()?;
        self.attach(source, None, &sites)?;
        let linked = command
            .filter(|_| self.has_user_probes)
            .map(|program| Linked::of_command(program, account))
            .unwrap_or_default();
        let members = if self.has_user_probes { scope.processes_now() } else { Vec::new() };
        let mapped: Vec<_> = members
            .into_iter()
            .filter(|&pid| pid != host().own_pid())
            .map(|pid| (pid, processes.files_of(pid)))
            .collect();
        let is_mapped =
            |path: &str| mapped.iter().flat_map(|(_, files)| files).any(|file| file.path == Path::new(path));
        let named = self.resolver.missing().iter().filter_map(|probe| match probe {
            Probe::Function { file, .. } | Probe::Marker { file, .. } => {
                file.as_deref().filter(|path| !is_mapped(path))
            }
            _ => None,
        });
        let open = |path: &str| match (linked::open(Path::new(path)), path.contains('/')) {
            (None, true) => {
                bail!("cannot open {}\nGive the path of a program or a library.", printable(path))
            }
            (found, _) => Ok(found),
        };
        self.expected = named
            .map(open)
            .filter_map(Result::transpose)
            .chain(linked.files.into_iter().map(Ok))
            .collect::<Result<_>>()?;
        if command.is_some() && !self.expected.is_empty() {
            let in_use =
                procfs::all_processes().into_iter().flat_map(maps::read).flat_map(|(_, entries)| entries);
            // Device numbers differ on layered file systems.
            let in_use: FxHashSet<_> = in_use.map(|entry| entry.file.inode).collect();
            self.everywhere = self
                .expected
                .iter()
                .filter_map(|file| key_of(file))
                .filter(|key| !in_use.contains(&key.inode))
                .collect();
        }
        self.processes_on_machine = if self.has_user_probes { procfs::all_processes().len() } else { 0 };
        for (_, files) in &mapped {
            let keys =
                FxHashSet::from_iter(files.iter().chain(&self.expected).filter_map(|file| key_of(file)));
            keys.into_iter().for_each(|key| *self.mappers_at_start.entry(key).or_default() += 1);
        }
        for (pid, files) in mapped {
            self.cover(source, pid, &files)?;
        }
        self.mappers_at_start.clear();
        let is_certain = |probe: &Probe| matches!(probe, Probe::Function { file: Some(file), .. } | Probe::Marker { file: Some(file), .. } if self.expected.iter().any(|known| known.path.ends_with(file.trim_start_matches("./"))));
        let may_turn_up = linked.may_load_more && !self.resolver.missing().iter().any(is_certain);
        if let Some(error) = self.resolver.explain_missing(&self.searched).filter(|_| !may_turn_up) {
            return Err(error);
        }
        self.resolver.check_fields()
    }

    fn attach(&self, source: &mut dyn Source, process: Option<Pid>, sites: &[Site]) -> Result<()> {
        log::debug!("attaching {} probes in {process:?}", sites.len());
        source.attach(
            process,
            &Vec::from_iter(
                sites.iter().filter_map(|site| Some(self.resolver.handler(site.handler)?.at(site))),
            ),
        )
    }

    /// Returns whether one of `files` was not covered until now.
    fn cover(&mut self, source: &mut dyn Source, pid: Pid, files: &[Arc<Binary>]) -> Result<bool> {
        let mut was_late = false;
        let mapped = files.iter().map(|file| (file.clone(), true));
        for (file, is_mapped) in mapped.chain(self.expected.clone().into_iter().map(|file| (file, false))) {
            let Some(key) = key_of(&file) else { continue };
            let mut process = (!self.is_machine_wide && !self.everywhere.contains(&key)).then_some(pid);
            if !self.attached.entry(process).or_default().insert(key) {
                continue;
            }
            if !self.sites.contains_key(&key) {
                self.searched.extend((!self.resolver.missing().is_empty()).then(|| file.clone()));
                self.sites.insert(key, Vec::new());
                self.sites.insert(key, self.resolver.in_file(&file)?);
            }
            was_late |= is_mapped && !self.sites[&key].is_empty();
            if process.is_some() && self.is_crowded(key) {
                self.widen(key, &file);
                process = None;
            }
            self.attach(source, process, &self.sites[&key])?;
        }
        Ok(was_late)
    }

    fn is_crowded(&self, key: FileKey) -> bool {
        let sites = self.sites[&key].len();
        let covered = || self.attached.values().filter(|files| files.contains(&key)).count();
        sites > 0
            && Demand {
                processes: self.mappers_at_start.get(&key).copied().unwrap_or_else(covered),
                sites,
                processes_on_machine: self.processes_on_machine,
                has_uprobe_multi: Kernel::running().has_uprobe_multi(),
            }
            .is_too_much_one_by_one()
    }

    /// The source drops the file's probes in single processes when it is given those for all.
    fn widen(&mut self, key: FileKey, file: &Binary) {
        self.attached.values_mut().for_each(|files| _ = files.remove(&key));
        self.attached.entry(None).or_default().insert(key);
        self.everywhere.insert(key);
        let name = printable(file.name());
        self.resolver.warnings.push(
            Warning::new(format!(
                "every process that uses {name} pays for its probes, though only the target's count"
            ))
            .because("the target has too many processes to probe one by one")
            .remedy("to spare the others, choose a few with -p"),
        );
    }

    /// The kernel ties a process's probes to its main thread, which another replaces by calling exec.
    pub fn note(&mut self, task: Task, change: Option<Change>) {
        if !self.has_user_probes {
            return;
        }
        self.changed.insert(task.pid);
        if change == Some(Change::Exit) && task.is_main_thread() {
            self.headless.insert(task.pid);
            self.loosened.extend((!Kernel::running().has_uprobe_multi()).then_some(task.pid));
        } else if change == Some(Change::Exec) {
            self.loosened.extend(self.headless.take(&task.pid));
        }
    }

    /// Notes a place that a function returns to, whose own code does not show when it does.
    pub fn learn_caller(&mut self, hit: &Hit, space: Option<&AddressSpace>) -> Option<()> {
        let handler = self.resolver.handler(hit.handler)?.for_callers.clone()?;
        let &Value::Word(address) = hit.values.last()? else { return None };
        let Code::File(file, offset) = space?.locate(Address(address))? else { return None };
        let key = key_of(file)?;
        if !self.callers.insert((key, offset, handler.name.clone())) {
            return None;
        }
        file.link_address(offset)
            .filter(|&place| follows_call(file, place) && is_safe_to_probe(file, place))?;
        let point = Point::Code { file: file.file.clone()?, offset, semaphore: None };
        let (site, known) = (self.resolver.sites(vec![(point, *handler)]).pop()?, self.sites.get_mut(&key)?);
        let is_same = |other: &Site| {
            other.handler == site.handler
                && matches!(other.point, Point::Code { offset: other, .. } if other == offset)
        };
        (!known.iter().any(is_same)).then(|| {
            known.push(site.clone());
            self.learnt.push((key, site));
        })
    }

    /// Catches up with the processes and files that have come or gone since the last call.
    pub fn follow(&mut self, source: &mut dyn Source, processes: &mut Processes) {
        for (key, site) in std::mem::take(&mut self.learnt) {
            let mut having_it = self.attached.iter().filter(|(_, files)| files.contains(&key));
            let outcome = having_it
                .try_for_each(|(&process, _)| self.attach(source, process, std::slice::from_ref(&site)));
            (self.late, self.failure) = (self.late + 1, self.failure.take().or(outcome.err()));
        }
        for pid in std::mem::take(&mut self.changed) {
            if !self.has_user_probes || !processes.is_target(pid) {
                continue;
            }
            let files = processes.files_of(pid);
            if processes.is_alive(pid) {
                if self.loosened.remove(&pid) && self.attached.remove(&Some(pid)).is_some() {
                    source.detach(pid);
                }
                match self.cover(source, pid, &files) {
                    Ok(was_late) => self.late += u64::from(was_late),
                    Err(error) => self.failure = self.failure.take().or(Some(error)),
                }
                continue;
            }
            self.headless.remove(&pid);
            self.loosened.remove(&pid);
            if self.attached.remove(&Some(pid)).is_some() {
                source.detach(pid);
            } else if !self.is_machine_wide {
                let needs_probes = |key: FileKey| {
                    !self.everywhere.contains(&key)
                        && self.sites.get(&key).is_some_and(|sites| !sites.is_empty())
                };
                self.missed += u64::from(files.iter().filter_map(|file| key_of(file)).any(needs_probes));
                self.searched.extend(files.into_iter().filter(|_| !self.resolver.missing().is_empty()));
                self.searched.sort_by_key(|file| file.id);
                self.searched.dedup_by(|one, other| one.id == other.id && one.id != BinaryId::default());
            }
        }
    }

    pub fn opening_warnings(&mut self) -> Vec<Warning> {
        let patching = "the kernel patches the target's code while the probes are attached, and each hit costs it microseconds";
        let first =
            self.resolver.warning_if_absent().or(self.has_user_probes.then(|| Warning::new(patching)));
        first.into_iter().chain(self.take_warnings()).collect()
    }

    pub fn take_warnings(&mut self) -> Vec<Warning> {
        let (late, missed) = (std::mem::take(&mut self.late), std::mem::take(&mut self.missed));
        let problems = [
            self.failure.take().map(|error| format!("some probes are missing: {error:#}")),
            (late > 0).then(|| {
                let late = counted(
                    late,
                    "new process, library or caller was",
                    "new processes, libraries or callers were",
                );
                format!("{late} probed a few milliseconds late, so early calls may be missing")
            }),
            (missed > 0).then(|| {
                let missed = counted(missed, "process", "processes");
                format!("{missed} ended too soon to be probed, and no call from there is counted")
            }),
        ];
        self.resolver.warnings.drain(..).chain(problems.into_iter().flatten().map(Warning::new)).collect()
    }

    /// Checks what could not be told before the recording.
    pub fn verdict(&self) -> Result<()> {
        self.resolver.explain_missing(&self.searched).map_or_else(|| self.resolver.check_fields(), Err)
    }
}
