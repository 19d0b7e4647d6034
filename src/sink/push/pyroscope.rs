//! Grafana Pyroscope's push API, within the limits that it has by default.
//!
//! Its distributor keeps or refuses each profile of a request by itself, and answers with the error of only one of them,
//! without saying which. So a request has one profile.

use std::io::{self, Write};
use std::time::Duration;

use flate2::write::GzEncoder;
use prost::Message;

use super::Labels;
use super::protocol::Protocol;
use crate::format::pprof::{self, Scheme};
use crate::profile::{Frame, FrameKind, NodeId, Profile, Timing, Tree, Unit};
use crate::units::Bytes;

/// The store takes a profile of 4 MiB, but its limit on the rate never lets one of over 2 MiB through.
const MAX_UNPACKED: Bytes = Bytes::mib(1);
const MAX_SAMPLES: usize = 16_000;
const MAX_DEPTH: usize = 1000;

pub struct Pyroscope;

#[derive(Message)]
struct PushRequest {
    #[prost(message, repeated, tag = 1)]
    series: Vec<Series>,
}

#[derive(Message)]
struct Series {
    #[prost(message, repeated, tag = 1)]
    labels: Vec<LabelPair>,
    #[prost(message, repeated, tag = 2)]
    profiles: Vec<RawProfile>,
}

#[derive(Clone, Message)]
struct LabelPair {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(string, tag = 2)]
    value: String,
}

#[derive(Message)]
struct RawProfile {
    #[prost(bytes, tag = 1)]
    pprof: Vec<u8>,
    #[prost(string, tag = 2)]
    id: String,
}

impl Protocol for Pyroscope {
    fn path(&self) -> &'static str {
        "/push.v1.PusherService/Push"
    }

    fn headers(&self) -> &'static [(&'static str, &'static str)] {
        &[("Content-Type", "application/proto"), ("Connect-Protocol-Version", "1")]
    }

    fn requests(&self, labels: &Labels, profile: &Profile) -> io::Result<Vec<Vec<u8>>> {
        let quantity = identifier(profile.quantity.as_deref().unwrap_or("events"));
        let (name, scheme) = profile_type(profile, &quantity);
        // Without this, the store would subtract each period's allocations from the next one's.
        let is_of_period = (quantity == "alloc_space").then_some(("__delta__", "false"));
        let labels = is_of_period.into_iter().chain([("__name__", name)]).chain(labels.iter());
        let labels =
            Vec::from_iter(labels.map(|(name, value)| LabelPair { name: name.into(), value: value.into() }));
        let stacks = within_limits(&profile.stacks);
        let leaves = Vec::from_iter(stacks.leaves());
        let (mut pending, mut parts) = (vec![&leaves[..]], Vec::new());
        while let Some(leaves) = pending.pop() {
            // The store takes profiles of one series and one millisecond for copies of each other.
            let start = profile.timing.start.map(|start| start + Duration::from_millis(parts.len() as u64));
            let mut unpacked = Vec::new();
            // A stack is two samples if it both ran and waited.
            let are_few = 2 * leaves.len() <= MAX_SAMPLES;
            if are_few {
                let timing = Timing { start, ..profile.timing };
                pprof::encode(&stacks, leaves.iter().copied(), &scheme, timing, &[], &mut unpacked)?;
            }
            if leaves.len() > 1 && (!are_few || Bytes(unpacked.len() as u64) > MAX_UNPACKED) {
                let (first, second) = leaves.split_at(leaves.len() / 2);
                pending.extend([second, first]);
            } else {
                parts.push(request(&labels, &unpacked)?);
            }
        }
        Ok(parts)
    }

    /// The limit on series and the quotas of a tenant or a usage group come with 429, as the limit on the rate does.
    fn is_final(&self, complaint: &str) -> bool {
        ["Maximum active series limit exceeded", ", next reset at "]
            .iter()
            .any(|words| complaint.contains(words))
    }

    fn complaint(&self, body: &[u8]) -> String {
        let error = serde_json::from_slice::<serde_json::Value>(body).unwrap_or_default();
        error["message"].as_str().map_or_else(|| String::from_utf8_lossy(body).into(), String::from)
    }
}

fn request(labels: &[LabelPair], unpacked: &[u8]) -> io::Result<Vec<u8>> {
    let mut packer = GzEncoder::new(Vec::new(), flate2::Compression::default());
    packer.write_all(unpacked)?;
    // The crate's own generator needs /dev/urandom in a static program, and an image may lack that.
    let id = uuid::Builder::from_random_bytes(fastrand::u128(..).to_le_bytes()).into_uuid().to_string();
    let profiles = vec![RawProfile { pprof: packer.finish()?, id }];
    Ok(PushRequest { series: vec![Series { labels: labels.into(), profiles }] }.encode_to_vec())
}

/// Returns the name and the types that the store's own clients use for such a profile.
fn profile_type<'a>(profile: &'a Profile, quantity: &'a str) -> (&'a str, Scheme<'a>) {
    const NANOSECONDS: &str = "nanoseconds";
    let (unit, scale) = match profile.unit {
        Unit::Samples => return ("process_cpu", Scheme::of(profile)),
        Unit::Microseconds => (NANOSECONDS, 1000),
        Unit::Nanoseconds => (NANOSECONDS, 1),
        Unit::Bytes => ("bytes", 1),
        Unit::Events | Unit::Unknown | Unit::Other(_) => ("count", 1),
    };
    let (name, period_type) = match quantity {
        "alloc_space" | "inuse_space" => ("memory", ("space", unit)),
        "delay" => ("mutex", ("contentions", "count")),
        "off_cpu" => (quantity, ("", "")),
        _ => (quantity, (quantity, unit)),
    };
    (name, Scheme { values: vec![((quantity, unit), scale)], period_type, period: scale })
}

/// The store refuses `-` in a type, and parts a type's fields with `:`.
fn identifier(event: &str) -> String {
    const MAX_LENGTH: usize = 200;
    event.chars().take(MAX_LENGTH).map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect()
}

/// The store would cut off the leaves of a deep stack, which are where the weight is. This cuts out its middle.
fn within_limits(stacks: &Tree<Frame>) -> Tree<Frame> {
    let mut cut = stacks.clone();
    for leaf in stacks.leaves().filter(|&leaf| stacks.ancestry(leaf).nth(MAX_DEPTH).is_some()) {
        let path = Vec::from_iter(stacks.ancestry(leaf));
        let gap = cut.intern(&Frame::new("[frames left out]", FrameKind::Marker));
        let gap = cut.callee(path[path.len() - MAX_DEPTH / 2], gap);
        let inner = path[..MAX_DEPTH / 2 - 1].iter();
        let end = inner.rfold(gap, |caller, &node: &NodeId| cut.callee(caller, stacks.frame_id(node)));
        cut.set(leaf, Default::default());
        cut.add_at(end, stacks.own(leaf));
    }
    cut
}
