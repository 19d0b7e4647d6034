//! Handlers as the BPF programs take them.

use super::{Fetch, Handler, Start, Step, TextSource};
use crate::capture::bpf::hits::{SLOTS, WireFetch, WireHandler, WireStep};
use crate::capture::{Attachment, Site};

impl Handler {
    pub fn at<'a>(&'a self, site: &'a Site) -> Attachment<'a> {
        Attachment { site, name: &self.name, handler: encode(self) }
    }
}

fn encode(handler: &Handler) -> WireHandler {
    WireHandler {
        action: handler.action as u8,
        stack: handler.stack as u8,
        fetch_count: handler.fetches.len().min(SLOTS) as u8,
        is_go: handler.is_in_task.into(),
        is_anywhere: handler.is_anywhere.into(),
        is_past_return: handler.is_past_return.into(),
        fetches: std::array::from_fn(|slot| handler.fetches.get(slot).map(encode_fetch).unwrap_or_default()),
    }
}

fn encode_fetch(fetch: &Fetch) -> WireFetch {
    let step = |step: &Step| WireStep {
        offset: step.offset,
        loaded_bytes: step.loaded_bytes,
        kept_bytes: step.kept_bytes,
        is_signed: step.is_signed.into(),
        index_offset: step.index.map_or(0, |(register, _)| register.0 as u8 + 1),
    };
    let (text, length_slot, base) = match fetch.text {
        None => (0, 0, 0),
        Some((TextSource::AtValue, _)) => (1, 0, 0),
        Some((TextSource::WithLength(slot), _)) => (2, slot, 0),
        Some((TextSource::AmongFields(base), _)) => (3, 0, base),
    };
    let (start, constant) = match fetch.start {
        Start::Constant(value) => (0, value),
        Start::Source => (1, base.into()),
        Start::CurrentTask => (2, 0),
    };
    WireFetch {
        constant,
        operand: fetch.test.map_or(0, |(_, operand)| operand),
        start,
        step_count: fetch.steps.len() as u8,
        index_scale: fetch.steps.iter().find_map(|step| step.index).map_or(0, |(_, scale)| scale),
        test: fetch.test.map_or(0, |(test, _)| test as u8),
        text,
        length_slot,
        max_bytes: fetch.text.map_or(0, |(_, most)| most),
        steps: std::array::from_fn(|index| fetch.steps.get(index).map(step).unwrap_or_default()),
    }
}
