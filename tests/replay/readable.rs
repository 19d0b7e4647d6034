//! Each format as lines of text, so that a change in it shows in a diff.

use std::fs;
use std::io::Read;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flame_profile::format::pprof::messages::Profile;
use prost::Message;
use regex::Regex;
use serde_json::Value;

pub fn file(path: &Path) -> String {
    let bytes = fs::read(path).unwrap();
    let text = match path.extension().and_then(|extension| extension.to_str()) {
        Some("svg") => svg(&String::from_utf8_lossy(&bytes)),
        Some("html") => report(&String::from_utf8_lossy(&bytes)),
        Some("json") => json("", &serde_json::from_slice(&bytes).unwrap()),
        Some("gz") if path.to_string_lossy().ends_with(".json.gz") => {
            json("", &serde_json::from_slice(&unzipped(&bytes)).unwrap())
        }
        Some("gz") => pprof(&Profile::decode(&unzipped(&bytes)[..]).unwrap()),
        _ => String::from_utf8_lossy(&bytes).into(),
    };
    Regex::new(r"cost: .*?of the target's time").unwrap().replace_all(&text, "cost").into()
}

fn unzipped(bytes: &[u8]) -> Vec<u8> {
    let mut unpacked = Vec::new();
    flate2::read::GzDecoder::new(bytes).read_to_end(&mut unpacked).unwrap();
    unpacked
}

/// Leaves out the scripts and styles, which are the same in every graph.
fn svg(text: &str) -> String {
    let drawing =
        Regex::new(r"(?s)<script.*?</script>|<style.*?</style>|<!--.*?-->").unwrap().replace_all(text, "");
    drawing.replace("<g>", "\n<g>").replace("</text><text", "</text>\n<text") + "\n"
}

/// Gives a line to each part. Workers number the frames and stacks in the order in which they happen to meet them. So lists
/// are sorted, and of the numbers in a list only times and weights are kept.
fn json(path: &str, value: &Value) -> String {
    const MAX_SHOWN: usize = 12;
    let member = |(name, member)| json(&format!("{path}.{name}"), member);
    match value {
        Value::Object(members) => members.iter().map(member).collect(),
        Value::Array(items) if items.first().is_some_and(Value::is_object) => {
            let describe = |item| json("", item).trim_end().replace('\n', "  ");
            let mut lines = Vec::from_iter(items.iter().map(|item| match describe(item) {
                short if short.len() < 400 => format!("{path}[] {short}\n"),
                _ => json(&format!("{path}[]"), item),
            }));
            lines.sort();
            lines.concat()
        }
        Value::Array(items) => {
            let is_an_amount = ["time", "weight"].iter().any(|word| path.to_lowercase().contains(word));
            let mut kept = Vec::from_iter(
                items.iter().filter(|item| is_an_amount || item.is_string()).map(Value::to_string),
            );
            kept.sort();
            match kept.join(" ") {
                all if is_an_amount && kept.len() > MAX_SHOWN => {
                    format!("{path} = {}: {:08x}\n", items.len(), crc32fast::hash(all.as_bytes()))
                }
                all => format!("{path} = {}: {all}\n", items.len()),
            }
        }
        _ => format!("{path} = {value}\n"),
    }
}

fn report(page: &str) -> String {
    let data = page.split(r#"id="recording">"#).nth(1).unwrap().split('<').next().unwrap();
    let data = unzipped(&STANDARD.decode(data).unwrap());
    let (length, rest) = data.split_first_chunk().unwrap();
    let header = json("", &serde_json::from_slice(&rest[..u32::from_le_bytes(*length) as usize]).unwrap());
    // Each worker that met a stack gives it a number, and the length of a lane's entries depends on those.
    Regex::new(r"(?m)\.bytes = \d+|^\.(stacks|owners) = .*\n").unwrap().replace_all(&header, "").into()
}

/// The order of samples, locations and strings means nothing in this format, so none of it is kept.
fn pprof(profile: &Profile) -> String {
    let text = |index: u64| &*profile.strings[index as usize];
    let location = |id: &u64| {
        let location = profile.locations.iter().find(|one| one.id == *id).unwrap();
        let mapping = profile.mappings.iter().find(|one| one.id == location.mapping);
        let functions = location.lines.iter().rev().map(|line| {
            let function = profile.functions.iter().find(|one| one.id == line.function).unwrap();
            format!("{} {}:{}", text(function.name), text(function.file), line.line)
        });
        let offset = mapping.map_or(location.address, |one| location.address.wrapping_sub(one.start));
        let file = mapping.map_or("", |one| text(one.file).rsplit('/').next().unwrap());
        format!("{} {file}+{offset:x}", Vec::from_iter(functions).join(" > "))
    };
    let mut lines = Vec::from_iter(profile.samples.iter().map(|sample| {
        let labels = sample.labels.iter().map(|label| format!(" {}={}", text(label.key), text(label.text)));
        let stack = Vec::from_iter(sample.locations.iter().rev().map(location)).join("; ");
        format!("{stack} {:?}{}\n", sample.values, String::from_iter(labels))
    }));
    lines.extend(
        profile.mappings.iter().map(|one| format!("mapping {} {}\n", text(one.file), text(one.build_id))),
    );
    lines.sort();
    let types = profile.sample_types.iter().chain(&profile.period_type);
    format!(
        "types {:?}, period {}, time {} + {}\ncomments {:?}\n{}",
        Vec::from_iter(types.map(|one| [one.kind, one.unit].map(text))),
        profile.period,
        profile.time_nanos,
        profile.duration_nanos,
        Vec::from_iter(profile.comments.iter().copied().map(text)),
        lines.concat()
    )
}
