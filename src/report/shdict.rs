//! Shared dictionaries as text and as JSON.

use std::time::SystemTime;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::host::host;
use crate::runtime::nginx::{Dictionary, Entry, Listing, Value};
use crate::text::{bytes, duration, escaped_bytes, grouped, quoted};

/// An entry stays in memory after it has expired. A core is judged by the time at which it is read.
fn has_expired(entry: &Entry) -> bool {
    entry.expires.is_some_and(|time| time <= host().date())
}

fn expiry(entry: &Entry) -> String {
    match entry.expires.map(|time| time.duration_since(host().date())) {
        None => "never".into(),
        Some(Ok(left)) => format!("in {}", duration(left)),
        Some(Err(_)) => "expired".into(),
    }
}

/// Returns how many keys live, and how many have expired.
fn count(listing: &Listing) -> [u64; 2] {
    let expired = listing.entries.iter().filter(|entry| has_expired(entry)).count();
    [listing.entries.len() - expired, expired].map(|count| count as u64)
}

pub fn dictionaries(all: &[(Dictionary<'_>, Listing)]) -> String {
    let width = all.iter().map(|(one, _)| one.name.len()).max().unwrap_or(0).max("NAME".len());
    let line = |[name, size, free, keys, expired]: [&str; 5]| {
        format!("{name:width$}  {size:>10}  {free:>10}  {keys:>10}  {expired:>10}\n")
    };
    let rows = all.iter().map(|(one, listing)| {
        let [keys, expired] = count(listing).map(grouped);
        line([&escaped_bytes(one.name.as_bytes()), &bytes(one.size), &bytes(one.free), &keys, &expired])
    });
    line(["NAME", "SIZE", "FREE", "KEYS", "EXPIRED"]) + &String::from_iter(rows)
}

pub fn dictionaries_as_json(all: &[(Dictionary<'_>, Listing)]) -> serde_json::Value {
    let describe = |(one, listing): &(Dictionary<'_>, Listing)| {
        let [keys, expired] = count(listing);
        json!({"name": one.name, "size": one.size, "free": one.free, "keys": keys, "expired": expired})
    };
    all.iter().map(describe).collect()
}

pub fn keys(listing: &Listing) -> String {
    let line = |entry: &Entry| {
        format!("{}\t{}\t{}\t{}\n", escaped_bytes(&entry.key), entry.type_name(), entry.length, expiry(entry))
    };
    listing.entries.iter().map(line).collect()
}

/// JSON has no place for bytes that are not UTF-8.
fn text_as_json(bytes: &[u8]) -> serde_json::Value {
    str::from_utf8(bytes).map_or_else(|_| json!({"base64": BASE64_STANDARD.encode(bytes)}), Into::into)
}

pub fn entry_as_json(entry: &Entry, value: Option<&Value>) -> serde_json::Value {
    let expires = entry
        .expires
        .and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok())
        .map(|since| since.as_secs_f64());
    let mut fields = json!({
        "key": text_as_json(&entry.key), "type": entry.type_name(), "length": entry.length, "flags": entry.flags,
        "expires": expires, "expired": has_expired(entry),
    });
    value.into_iter().for_each(|value| fields["value"] = value_as_json(value));
    fields
}

fn value_as_json(value: &Value) -> serde_json::Value {
    match value {
        Value::Boolean(truth) => (*truth).into(),
        Value::Number(bits) => f64::from_bits(*bits).into(),
        Value::Text(bytes) => text_as_json(bytes),
        Value::List(items) => items.iter().map(value_as_json).collect(),
    }
}

pub fn entry(entry: &Entry, value: &Value) -> String {
    format!(
        "value: {}\ntype: {}\nflags: {}\nexpires: {}\n",
        shown(value),
        entry.type_name(),
        entry.flags,
        expiry(entry)
    )
}

fn shown(value: &Value) -> String {
    match value {
        Value::Text(bytes) => quoted(bytes),
        Value::List(items) => format!("{{{}}}", Vec::from_iter(items.iter().map(shown)).join(", ")),
        other => String::from_utf8_lossy(&raw(other)).into(),
    }
}

/// The items of a list have a line each.
pub fn raw(value: &Value) -> Vec<u8> {
    match value {
        Value::Boolean(truth) => truth.to_string().into(),
        Value::Number(bits) => f64::from_bits(*bits).to_string().into(),
        Value::Text(bytes) => bytes.clone(),
        Value::List(items) => items.iter().flat_map(|item| raw(item).into_iter().chain(*b"\n")).collect(),
    }
}
