//! All of a report's data but its entries, as JSON. `web/report/stored.ts` has the same types.

use std::time::{Duration, SystemTime};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::format::Style;
use crate::format::blocking::blocking_call;
use crate::profile::timeline::{Bin, Marker, Process, ProcessIndex};
use crate::profile::{About, Frame, FrameKind, Grain, NodeId, Object, Profile, Timeline};
use crate::units::{FileOffset, Tid};

#[derive(Serialize, Deserialize)]
pub struct Stored {
    pub title: String,
    pub subtitle: String,
    pub unit: String,
    pub quantity: Option<String>,
    pub about: About,
    /// This counts from the Unix epoch.
    pub start: Option<Duration>,
    pub length: Option<Duration>,
    pub period: Option<Duration>,
    #[serde(default, skip_serializing_if = "Grain::is_fine")]
    pub grain: Grain,
    /// This is absent if the stacks came without any time, and so are all in one slot.
    pub resolution: Option<Duration>,
    pub shows_lines: bool,
    pub is_reversed: bool,
    pub objects: Vec<Object>,
    pub frames: Vec<StoredFrame>,
    /// The first node is the root, and is not listed. These are the caller and the frame of each other one.
    pub callers: Vec<u32>,
    pub node_frames: Vec<u32>,
    /// These are the node of each bin, or zero, and the node that its own weight counts for in a table.
    pub stacks: Vec<u32>,
    pub owners: Vec<u32>,
    pub processes: Vec<Process>,
    pub lanes: Vec<StoredLane>,
    pub markers: Vec<Marker>,
}

#[derive(Serialize, Deserialize)]
pub struct StoredFrame {
    pub name: String,
    pub kind: FrameKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<(String, u32)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<(usize, FileOffset)>,
}

#[derive(Serialize, Deserialize)]
pub struct StoredLane {
    pub process: ProcessIndex,
    pub tid: Tid,
    pub name: String,
    /// This many bytes of entries follow those of the lane before.
    pub bytes: usize,
}

impl Stored {
    /// It has only the stacks with weight, so that what a view has left out is not in the file.
    pub fn new(profile: &Profile, timeline: &Timeline, style: &Style) -> Self {
        let stacks = &profile.stacks;
        let has_weight = Vec::from_iter(stacks.totals().iter().map(|total| total.0 > 0));
        let shown = stacks.nodes().filter(|node| has_weight[node.index()]).count();
        let (mut objects, mut object_ids, mut frames) = (Vec::new(), FxHashMap::default(), Vec::new());
        let mut store = |frame @ Frame { name, source, .. }: &Frame| {
            let code = frame.place().map(|(object, offset)| {
                let id = *object_ids.entry(object.clone()).or_insert_with(|| {
                    objects.push(Object::clone(object));
                    objects.len() - 1
                });
                (id, *offset)
            });
            let source = source.as_deref().map(|source| (source.file.to_string(), source.line));
            frames.push(StoredFrame { name: name.to_string(), kind: frame.kind(), source, code });
            frames.len() as u32 - 1
        };
        let (mut places, mut frame_ids) = (vec![0; has_weight.len()], vec![None; stacks.frames().len()]);
        let (mut callers, mut node_frames) = (Vec::with_capacity(shown), Vec::with_capacity(shown));
        for node in stacks.nodes().filter(|node| has_weight[node.index()]) {
            callers.push(places[stacks.caller(node).index()]);
            node_frames.push(
                *frame_ids[stacks.frame_id(node).index()].get_or_insert_with(|| store(stacks.frame(node))),
            );
            places[node.index()] = callers.len() as u32;
        }
        let place = |node: Option<NodeId>| node.map_or(0, |node| places[node.index()]);
        let owner = |(&node, bin): (&Option<NodeId>, u32)| {
            place(if Bin(bin).is_waiting() { node.map(|node| blocking_call(stacks, node)) } else { node })
        };
        let lanes = timeline.lanes.iter().map(|lane| StoredLane {
            process: lane.process,
            tid: lane.tid,
            name: lane.name.clone(),
            bytes: lane.entries.bytes().len(),
        });
        Self {
            title: profile.title.clone(),
            subtitle: profile.subtitle.clone(),
            unit: profile.unit.name().into(),
            quantity: profile.quantity.clone(),
            about: profile.about.clone(),
            start: profile.timing.start.and_then(|start| start.duration_since(SystemTime::UNIX_EPOCH).ok()),
            length: profile.timing.length,
            period: profile.timing.period,
            grain: profile.grain,
            resolution: profile.timeline.as_ref().map(|timeline| timeline.resolution),
            shows_lines: style.lines,
            is_reversed: style.reverse,
            objects,
            frames,
            callers,
            node_frames,
            stacks: timeline.stacks.iter().map(|&node| place(node)).collect(),
            owners: timeline.stacks.iter().zip(0..).map(owner).collect(),
            processes: timeline.processes.clone(),
            lanes: lanes.collect(),
            markers: timeline.markers.clone(),
        }
    }
}
