//! Reading a report back.

use std::io::Read;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::read::GzDecoder;

use super::stored::{Stored, StoredFrame, StoredLane};
use super::{DATA, MARK, VERSION};
use crate::cursor::Cursor;
use crate::format::read::Sink;
use crate::profile::timeline::{Entries, Lane};
use crate::profile::{About, Frame, NodeId, Object, SourceLine, Timeline, Timing, Unit};
use crate::text::{duration, printable};
use crate::units::{Bytes, Weight};

const DAMAGED: &str = "the report is damaged or cut short\nCopy it again.";
const MAX_UNPACKED: Bytes = Bytes::mib(512);

pub fn is_report(start: &str) -> bool {
    start.trim_start().starts_with('<') && start.contains(MARK)
}

pub fn read(page: &str, range: Option<&Range<Duration>>, sink: &mut Sink) -> Result<()> {
    let version = page.split_once(MARK).and_then(|(_, rest)| rest.split('"').next()?.parse::<u32>().ok());
    let version = version.filter(|&version| version > 0).context(DAMAGED)?;
    ensure!(
        version <= VERSION,
        "the report has format version {version}, and this profile reads up to {VERSION}\nUse a newer profile."
    );
    let bytes = unpacked(page, sink)?;
    let mut rest = Cursor(&bytes);
    let header = rest.u32().and_then(|length| rest.take(length.into())).context(DAMAGED)?;
    // Parsing takes several times as much memory as the text.
    sink.hold(Bytes(2 * header.len() as u64))?;
    let stored: Stored = serde_json::from_slice(header).ok().context(DAMAGED)?;
    let nodes = nodes(&stored, sink)?;
    let mut timeline = timeline(&stored, &nodes, rest).context(DAMAGED)?;
    describe(&stored, sink);
    if let Some(range) = range {
        ensure!(stored.resolution.is_some(), crate::format::read::NO_TIME);
        let length = duration(timeline.length);
        ensure!(
            range.start < timeline.length,
            "it ends after {length}, before --from\nGive an earlier time."
        );
        let range = timeline.snapped(range.clone());
        timeline = timeline.cut(&range);
        let words = format!(
            "from {:.3} s to {:.3} s",
            range.start.as_secs_f64(),
            range.start.saturating_add(timeline.length).as_secs_f64()
        );
        sink.timing.start = sink.timing.start.and_then(|start| start.checked_add(range.start));
        sink.timing.length = Some(timeline.length);
        sink.description.iter_mut().for_each(|description| *description = format!("{description}, {words}"));
        sink.about
            .summary
            .push(format!("this is the part {words} of the recording that the lines above describe"));
        sink.why_weightless = Some(format!("nothing was recorded {words}\nWiden --from and --to."));
    }
    if sink.keeps_order() {
        for entry in timeline.lanes.iter().flat_map(|lane| lane.entries.iter()) {
            timeline
                .stack_of(entry.bin)
                .map(|node| sink.add_at(node, entry.weight.into(), entry.bin.is_waiting()))
                .transpose()?;
        }
    } else {
        for (node, tally) in timeline.tallies(&timeline.lanes) {
            sink.add_at(node, tally.weight.into(), tally.waiting > Weight::ZERO)?;
        }
    }
    sink.timeline = stored.resolution.map(|_| timeline);
    Ok(())
}

/// A mail program or an editor may have broken the data into lines.
fn unpacked(page: &str, sink: &mut Sink) -> Result<Vec<u8>> {
    const STEP: Bytes = Bytes::mib(1);
    let text = || Some(page.split_once(DATA)?.1.split_once('>')?.1.split_once("</script>")?.0);
    let letters = Vec::from_iter(text().context(DAMAGED)?.bytes().filter(|byte| !byte.is_ascii_whitespace()));
    let packed = STANDARD.decode(letters).ok().context(DAMAGED)?;
    let (mut unpacker, mut bytes) = (GzDecoder::new(&packed[..]), Vec::new());
    while let length @ 1.. = unpacker.by_ref().take(STEP.0).read_to_end(&mut bytes).ok().context(DAMAGED)? {
        ensure!(
            bytes.len() as u64 <= MAX_UNPACKED.0,
            "it unpacks beyond the limit of {} MiB",
            MAX_UNPACKED.0 >> 20
        );
        sink.hold(Bytes(length as u64))?;
    }
    Ok(bytes)
}

fn nodes(stored: &Stored, sink: &mut Sink) -> Result<Vec<NodeId>> {
    let object = |Object { path, build_id }: &Object| {
        Arc::new(Object { path: printable(path), build_id: printable(build_id) })
    };
    let objects = Vec::from_iter(stored.objects.iter().map(object));
    let intern = |StoredFrame { name, kind, source, code }: &StoredFrame| {
        let source = source
            .as_ref()
            .map(|(file, line)| SourceLine { file: printable(file).into(), line: *line }.into());
        let place = code.and_then(|(object, offset)| Some((objects.get(object)?.clone(), offset)));
        sink.intern(&Frame { source, ..Frame::new(printable(name), *kind) }.with_native_code(place, None))
    };
    let (frames, mut nodes) = (Vec::from_iter(stored.frames.iter().map(intern)), vec![NodeId::ROOT]);
    for (&caller, &frame) in stored.callers.iter().zip(&stored.node_frames) {
        let (&caller, &frame) =
            nodes.get(caller as usize).zip(frames.get(frame as usize)).context(DAMAGED)?;
        nodes.push(sink.callee(caller, frame)?);
    }
    Ok(nodes)
}

fn timeline(stored: &Stored, nodes: &[NodeId], mut bytes: Cursor<'_>) -> Option<Timeline> {
    const MAX_TIME: Duration = Duration::from_secs(1 << 32);
    let (length, resolution) =
        (stored.length.unwrap_or_default(), stored.resolution.unwrap_or(Timeline::FINEST));
    ((Timeline::FINEST..MAX_TIME).contains(&resolution) && length < MAX_TIME).then_some(())?;
    let lane = |StoredLane { process, tid, name, bytes: length }: &StoredLane| {
        let entries = Entries::from_bytes(resolution, bytes.take(*length as u64)?.into())?;
        stored.processes.get(process.0).map(|_| Lane {
            process: *process,
            tid: *tid,
            name: printable(name),
            entries,
        })
    };
    let stack =
        |&node: &u32| nodes.get(node as usize).map(|&node| Some(node).filter(|&node| node != NodeId::ROOT));
    let mut timeline = Timeline {
        processes: stored.processes.clone(),
        lanes: stored.lanes.iter().map(lane).collect::<Option<_>>()?,
        stacks: stored.stacks.iter().map(stack).collect::<Option<_>>()?,
        markers: stored.markers.clone(),
        ..Timeline::empty(length, resolution)
    };
    let of_processes =
        timeline.processes.iter_mut().flat_map(|process| [&mut process.name, &mut process.arguments]);
    of_processes
        .chain(timeline.markers.iter_mut().map(|marker| &mut marker.name))
        .for_each(|text| *text = printable(&text));
    Some(timeline)
}

fn describe(stored: &Stored, sink: &mut Sink) {
    let About { target, host, events, summary, warnings, findings } = &stored.about;
    let [summary, warnings] = [summary, warnings].map(|lines| lines.iter().map(printable).collect());
    let mut findings = findings.clone();
    let texts = findings
        .iter_mut()
        .flat_map(|one| [&mut one.kind, &mut one.summary, &mut one.next, &mut one.function]);
    texts.for_each(|text| *text = printable(&text));
    sink.about = About {
        findings,
        target: printable(target),
        host: printable(host),
        events: printable(events),
        summary,
        warnings,
    };
    (sink.title, sink.description) = (Some(printable(&stored.title)), Some(printable(&stored.subtitle)));
    (sink.unit, sink.quantity) =
        (Unit::named(&printable(&stored.unit)), stored.quantity.as_ref().map(printable));
    let start = stored.start.and_then(|start| SystemTime::UNIX_EPOCH.checked_add(start));
    sink.timing = Timing { start, length: stored.length, period: stored.period };
    (sink.grain, sink.shows_lines) = (stored.grain, stored.shows_lines);
}
