//! The Firefox Profiler's JSON, both as Gecko writes it and as the profiler or samply saves it.

use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{entry, parse, reserve, task};
use crate::format::read::sink::{address, check_depth, unnamed};
use crate::format::read::{Amount, Sink};
use crate::profile::{Frame, FrameId, FrameKind, NodeId, Unit};
use crate::text::printable;

const DAMAGED: &str = "it is a Firefox profile that is damaged, or of a version that we do not know\n\
                       Load it in the Firefox Profiler to check it.";

#[derive(Deserialize)]
struct Process<'a> {
    #[serde(borrow)]
    threads: Vec<Thread<'a>>,
    /// Gecko nests its child processes.
    #[serde(borrow, default)]
    processes: Vec<Process<'a>>,
    /// Later versions keep the strings here, and then the other tables too.
    #[serde(borrow)]
    shared: Option<Thread<'a>>,
    #[serde(default)]
    libs: Vec<Library>,
}

#[derive(Deserialize)]
struct Library {
    #[serde(default)]
    name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Thread<'a> {
    #[serde(default)]
    name: String,
    process_name: Option<String>,
    #[serde(borrow)]
    samples: Option<Table<'a>>,
    #[serde(borrow)]
    stack_table: Option<Table<'a>>,
    #[serde(borrow)]
    frame_table: Option<Table<'a>>,
    #[serde(borrow)]
    func_table: Option<Table<'a>>,
    #[serde(borrow)]
    resource_table: Option<Table<'a>>,
    #[serde(alias = "stringTable")]
    string_array: Option<Vec<String>>,
}

/// Gecko writes rows under a schema, and the profiler writes a list for each column.
#[derive(Deserialize)]
struct Table<'a>(#[serde(borrow)] FxHashMap<&'a str, &'a RawValue>);

impl Table<'_> {
    /// A column that is absent is empty.
    fn column<T: for<'de> Deserialize<'de>>(&self, name: &str) -> Result<Vec<Option<T>>> {
        let Some((schema, rows)) = self.0.get("schema").zip(self.0.get("data")) else {
            let column = self.0.get(name).map_or("null", |column| column.get());
            return Ok(serde_json::from_str::<Option<_>>(column).ok().context(DAMAGED)?.unwrap_or_default());
        };
        let schema: FxHashMap<&str, usize> = serde_json::from_str(schema.get()).ok().context(DAMAGED)?;
        let Some(&index) = schema.get(name) else { return Ok(Vec::new()) };
        let cell = |row: &RawValue| {
            let cells: Vec<&RawValue> = serde_json::from_str(row.get()).ok()?;
            serde_json::from_str(cells.get(index).map_or("null", |cell| cell.get())).ok()
        };
        let rows: Vec<&RawValue> = serde_json::from_str(rows.get()).ok().context(DAMAGED)?;
        rows.into_iter().map(cell).collect::<Option<_>>().context(DAMAGED)
    }

    fn unit(&self) -> (Unit, f64) {
        match self.0.get("weightType").map(|kind| kind.get().trim_matches('"')) {
            Some("bytes") => (Unit::Bytes, 1.0),
            Some("tracing-ms") => (Unit::Microseconds, 1e3),
            _ => (Unit::Samples, 1.0),
        }
    }
}

/// The stacks of one thread, or of all that share them.
struct Stacks {
    /// Each has its caller, which comes before it, and its frame, which Gecko's `(root)` lacks.
    rows: Vec<(Option<u32>, Option<FrameId>)>,
    has_bare_addresses: bool,
}

impl Stacks {
    fn read(tables: &Thread<'_>, process: &Process<'_>, sink: &mut Sink) -> Result<Self> {
        let (stacks, frames) =
            tables.stack_table.as_ref().zip(tables.frame_table.as_ref()).context(DAMAGED)?;
        let strings = tables.string_array.as_ref().or_else(|| process.shared.as_ref()?.string_array.as_ref());
        let strings = strings.context(DAMAGED)?;
        let column =
            |table: Option<&Table<'_>>, name| table.map_or(Ok(Vec::new()), |table| table.column::<i64>(name));
        let at = |column: &[Option<i64>], index: usize| usize::try_from((*column.get(index)?)?).ok();
        let (functions, resources) = (tables.func_table.as_ref(), tables.resource_table.as_ref());
        let (names, resource_of) = (column(functions, "name")?, column(functions, "resource")?);
        let (resource_names, libraries) = (column(resources, "name")?, frames.column("lib")?);
        let (locations, depths) = (frames.column("location")?, frames.column("inlineDepth")?);
        let function_of = frames.column("func")?;
        let (mut ids, mut has_bare_addresses) = (Vec::new(), false);
        for index in 0..locations.len().max(function_of.len()) {
            let function = at(&function_of, index);
            let name = at(&locations, index).or_else(|| at(&names, function?));
            let name = name.and_then(|name| strings.get(name)).context(DAMAGED)?;
            let kind = if at(&depths, index) > Some(0) { FrameKind::Inlined } else { FrameKind::Native };
            let frame = if let Some(address) = address(name) {
                has_bare_addresses = true;
                let library =
                    at(&libraries, index).and_then(|library| Some(&process.libs.get(library)?.name));
                let file =
                    library.or_else(|| strings.get(at(&resource_names, at(&resource_of, function?)?)?));
                Frame::new(printable(unnamed(file.map(String::as_str), Some(address))), kind)
            } else {
                Frame::new(printable(name), kind)
            };
            ids.push((name != "(root)").then(|| sink.intern(&frame)));
            sink.hold(Default::default())?;
        }
        let (callers, distances) = (stacks.column::<u32>("prefix")?, stacks.column::<u32>("prefixOffset")?);
        let rows = (0..).zip(stacks.column::<u32>("frame")?).map(|(index, frame): (u32, _)| {
            let caller = match distances.get(index as usize) {
                Some(&Some(distance @ 1..)) => Some(index.checked_sub(distance).context(DAMAGED)?),
                Some(_) => None,
                None => *entry(&callers, index)?,
            };
            ensure!(caller.is_none_or(|caller| caller < index), DAMAGED);
            Ok((caller, *entry(&ids, frame.context(DAMAGED)?)?))
        });
        Ok(Self { rows: rows.collect::<Result<_>>()?, has_bare_addresses })
    }

    fn add(&self, samples: &Table<'_>, root: NodeId, sink: &mut Sink) -> Result<()> {
        let (weights, (_, scale)) = (samples.column::<f64>("weight")?, samples.unit());
        let (mut known, mut pending) = (FxHashMap::<u32, (NodeId, usize)>::default(), Vec::new());
        for (index, leaf) in samples.column::<u32>("stack")?.into_iter().enumerate() {
            let mut next = leaf;
            while let Some(row) = next.filter(|row| !known.contains_key(row)) {
                let &(caller, frame) = entry(&self.rows, row)?;
                pending.push((row, frame));
                next = caller;
            }
            let (mut stack, mut depth) = next.map_or((root, 0), |row| known[&row]);
            for (row, frame) in pending.drain(..).rev() {
                (stack, depth) = (frame.map_or(Ok(stack), |frame| sink.callee(stack, frame))?, depth + 1);
                check_depth(depth)?;
                known.insert(row, (stack, depth));
            }
            let weight = weights.get(index).copied().flatten().unwrap_or(1.0);
            ensure!(
                weight >= 0.0,
                "it has negative weights, as a difference has\nGive the two profiles to profile diff."
            );
            sink.add_at(stack, Amount::of(weight * scale), false)?;
        }
        Ok(())
    }
}

pub fn read(text: &str, sink: &mut Sink) -> Result<()> {
    reserve(text, 16, size_of::<Thread<'_>>(), sink)?;
    let file: Process<'_> = parse(text, "a Firefox profile")?;
    let (mut processes, mut threads) = (vec![&file], Vec::new());
    while let Some(process) = processes.pop() {
        processes.extend(&process.processes);
        for (thread, samples) in process.threads.iter().filter_map(|one| Some((one, one.samples.as_ref()?))) {
            if !samples.column::<u32>("stack")?.is_empty() {
                threads.push((process, thread, samples));
            }
        }
    }
    let shared = file.shared.as_ref().filter(|shared| shared.stack_table.is_some());
    let shared = shared.map(|tables| Stacks::read(tables, &file, sink)).transpose()?;
    let mut has_bare_addresses = false;
    for &(process, thread, samples) in &threads {
        let (unit, _) = samples.unit();
        sink.unit =
            sink.unit.shared_with(&unit).context("its threads have different units\nSave one at a time.")?;
        let process_name = thread.process_name.as_ref().filter(|&name| *name != thread.name);
        let mut root = NodeId::ROOT;
        for name in process_name.into_iter().chain([&thread.name]).filter(|_| threads.len() > 1) {
            let frame = sink.intern(&task(name));
            root = sink.callee(root, frame)?;
        }
        let own = shared.is_none().then(|| Stacks::read(thread, process, sink)).transpose()?;
        let stacks = own.as_ref().or(shared.as_ref()).context(DAMAGED)?;
        has_bare_addresses |= stacks.has_bare_addresses;
        stacks.add(samples, root, sink)?;
    }
    if has_bare_addresses {
        sink.note(
            "some frames have no names; load it in the Firefox Profiler, and save it from there".into(),
        );
    }
    Ok(())
}
