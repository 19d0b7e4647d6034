//! Finding probes in the kernel.

use std::cell::OnceCell;
use std::rc::Rc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use syscalls::Sysno;
use wildmatch::WildMatch;

use super::Fetch;
use super::layout::FieldLayout;
use super::spec::{ENTRY, EXIT, Probe, SYSTEM_CALLS};
use super::tracefs::{Declaration, layout_of};
use crate::arch::{Convention, native};
use crate::capture::Point;
use crate::capture::tracefs::Tracefs;
use crate::host::host;
use crate::machine::kernel_functions;
use crate::nearest::Nearest;
use crate::types::KernelTypes;

pub const MAX_MATCHES: usize = 1000;
/// The calls whose tracepoints have other names.
const RENAMED: [(&str, &str); 6] = [
    ("stat", "newstat"),
    ("fstat", "newfstat"),
    ("lstat", "newlstat"),
    ("uname", "newuname"),
    ("sendfile", "sendfile64"),
    ("umount2", "umount"),
];

pub struct Found {
    pub name: String,
    pub point: Point,
    pub layout: FieldLayout,
}

#[derive(Default)]
pub struct Kernel {
    tracefs: OnceCell<Result<Tracefs>>,
    types: OnceCell<Option<Rc<KernelTypes>>>,
}

impl Kernel {
    fn tracefs(&self) -> Result<&Tracefs> {
        self.tracefs.get_or_init(Tracefs::open).as_ref().map_err(|error| anyhow!("{error}"))
    }

    pub fn types(&self) -> Option<&Rc<KernelTypes>> {
        self.types.get_or_init(KernelTypes::open).as_ref()
    }

    pub fn find(&self, probe: &Probe) -> Result<Vec<Found>> {
        let found = match probe {
            Probe::Tracepoint { group, name } if group == SYSTEM_CALLS => {
                self.system_calls(&WildMatch::new(name))
            }
            Probe::Tracepoint { .. } => self.tracepoints(&WildMatch::new(&probe.to_string()))?,
            Probe::KernelFunction { name, is_return } => return functions(name, *is_return),
            Probe::Function { .. } | Probe::Marker { .. } => Vec::new(),
        };
        if found.is_empty() {
            let calls =
                all_calls().flat_map(|call| [ENTRY, EXIT].map(|end| format!("{SYSTEM_CALLS}:{end}{call}")));
            let others = self.tracefs().map(Tracefs::tracepoints).unwrap_or_default();
            let nearest = Nearest::among(&probe.to_string(), others.into_iter().chain(calls));
            bail!("no such tracepoint: {probe}\n{}profile list shows them all.", nearest.suggestion());
        }
        Ok(found)
    }

    pub fn tracepoints(&self, pattern: &WildMatch) -> Result<Vec<Found>> {
        let tracefs = self.tracefs()?;
        let find = |name: String| {
            let (point, layout) = (
                Point::Tracepoint { id: tracefs.id(&name)? },
                layout_of(&Declaration::all_of(tracefs, &name)),
            );
            Some(Found { name, point, layout })
        };
        let is_wanted = |name: &String| pattern.matches(name) && !name.starts_with("syscalls:");
        Ok(tracefs.tracepoints().into_iter().filter(is_wanted).filter_map(find).collect())
    }

    /// All calls share two tracepoints, which are much quicker to attach to than one each.
    pub fn system_calls(&self, pattern: &WildMatch) -> Vec<Found> {
        let find = |(call, is_exit): (Sysno, bool)| {
            let end = if is_exit { EXIT } else { ENTRY };
            let traced = RENAMED
                .iter()
                .chain(native::RENAMED_CALLS)
                .find(|(name, _)| *name == call.name())
                .map_or(call.name(), |(_, traced)| traced);
            let name = [call.name(), traced]
                .map(|name| format!("{end}{name}"))
                .into_iter()
                .find(|name| pattern.matches(name))?;
            let mut layout = FieldLayout::default();
            let declarations = self
                .tracefs()
                .map(|tracefs| Declaration::all_of(tracefs, &format!("{SYSTEM_CALLS}:{ENTRY}{traced}")));
            for (index, argument) in declarations.iter().flatten().enumerate().take(6) {
                let fetch = argument.as_argument(Fetch::argument(Convention::SystemCall, index));
                layout.add(&format!("arg{index}"), "", Fetch { text: None, ..fetch.clone() }, false);
                layout.add(&argument.name, &argument.type_name, fetch, !is_exit);
            }
            layout.add_arguments(Convention::SystemCall, declarations.is_err() && !is_exit);
            if is_exit {
                let result = Fetch::result().narrowed(8, true);
                layout.add("ret", "long", result.clone(), true);
                layout.add("retval", "long", result, false);
            }
            Some(Found { name: format!("{SYSTEM_CALLS}:{name}"), point: system_call(call, is_exit), layout })
        };
        all_calls().flat_map(|call| [(call, false), (call, true)]).filter_map(find).collect()
    }
}

fn all_calls() -> impl Iterator<Item = Sysno> {
    /// Only 32-bit processors have these, which take 64-bit times.
    const TIME64: std::ops::RangeInclusive<i32> = 403..=423;
    Sysno::iter().filter(|call| !TIME64.contains(&call.id()))
}

/// Returns where a tracepoint is, and how to read these of its fields.
pub fn tracepoint(name: &str, fields: &[&str]) -> Result<(Point, Vec<Fetch>)> {
    let Found { point, layout, .. } = Kernel::default()
        .tracepoints(&WildMatch::new(name))?
        .pop()
        .with_context(|| format!("there is no {name}"))?;
    let fetch = |field: &&str| {
        Ok(layout.member(field).with_context(|| format!("{name} has no {field}"))?.fetch.clone())
    };
    Ok((point, fields.iter().map(fetch).collect::<Result<_>>()?))
}

pub fn system_call(call: Sysno, is_exit: bool) -> Point {
    Point::SystemCall { number: call.id() as u32, is_exit }
}

pub fn has_kprobes() -> bool {
    host().exists("/sys/bus/event_source/devices/kprobe")
}

fn functions(pattern: &str, is_return: bool) -> Result<Vec<Found>> {
    ensure!(
        has_kprobes(),
        "this kernel has no kprobes (CONFIG_KPROBE_EVENTS)\nUse a tracepoint; profile list shows them."
    );
    let glob = WildMatch::new(pattern);
    let names: std::collections::BTreeSet<_> = kernel_functions().filter(|name| glob.matches(name)).collect();
    let suggestion = || Nearest::among(pattern, kernel_functions()).suggestion();
    ensure!(
        !names.is_empty(),
        "no such kernel function: {pattern}\n{}profile list 'kprobe:*' shows them all.",
        suggestion()
    );
    ensure!(names.len() <= MAX_MATCHES, "{pattern} matches more than {MAX_MATCHES} functions\nNarrow it.");
    let find = |name: String| Found {
        name: Probe::KernelFunction { name: name.clone(), is_return }.to_string(),
        point: Point::KernelFunction { name, is_return },
        layout: FieldLayout::of_function(Convention::C, is_return),
    };
    Ok(names.into_iter().map(find).collect())
}
