//! `profile shdict`.

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use super::print;
use crate::format::json::{Lazy, json_line, write_json_line};
use crate::nearest::Nearest;
use crate::report::{Console, shdict as report};
use crate::runtime::nginx::{Dictionary, Listing};
use crate::session::inspection::{Source, ensure_is_there};
use crate::text::{escaped_bytes, printable};

pub struct Options {
    pub source: Source,
    pub dictionary: Option<String>,
    pub key: Option<Vec<u8>>,
    pub is_json: bool,
    pub is_raw: bool,
}

pub fn run(options: Options, console: &Console) -> Result<ExitCode> {
    let (inferior, _) = options.source.open(console)?;
    let mut all = Dictionary::all_in(&inferior);
    ensure_is_there(&inferior)?;
    ensure!(
        !all.is_empty(),
        "{} has no shared dictionary\nGive the master or a worker of an nginx that has lua_shared_dict.",
        inferior.description()
    );
    let names = Vec::from_iter(all.iter().map(|one| printable(&one.name))).join(", ");
    if let Some(name) = &options.dictionary {
        all.retain(|one| one.name == *name);
        ensure!(!all.is_empty(), "no such dictionary: {}\nThe dictionaries are {names}.", printable(name));
    }
    ensure!(
        options.key.is_none() || all.len() == 1,
        "there are several dictionaries\nChoose one with --dict: {names}."
    );
    let output = options.source.read(&inferior, console, |_| match &options.key {
        Some(key) => value(&all[0], key, &options),
        None => listing(all, &options, console),
    })?;
    print(&output?)
}

fn listing(all: Vec<Dictionary<'_>>, options: &Options, console: &Console) -> Result<Vec<u8>> {
    let list =
        |one: &Dictionary<'_>| one.list().with_context(|| format!("cannot list {}", printable(&one.name)));
    let all = all
        .into_iter()
        .map(|one| list(&one).map(|listing| (one, listing)))
        .collect::<Result<Vec<(_, Listing)>>>()?;
    for (one, _) in all.iter().filter(|(_, listing)| listing.has_changed) {
        console.note(format!(
            "keys came and went while {} was read, so its list is not of one moment",
            printable(&one.name)
        ));
    }
    let text = match (options.dictionary.is_some(), options.is_json) {
        (false, false) => report::dictionaries(&all),
        (false, true) => json_line(&report::dictionaries_as_json(&all)),
        (true, false) => all.iter().map(|(_, listing)| report::keys(listing)).collect(),
        (true, true) => {
            let (entries, mut line) = (all.iter().flat_map(|(_, listing)| &listing.entries), Vec::new());
            write_json_line(&Lazy(entries.map(|entry| report::entry_as_json(entry, None))), &mut line)?;
            return Ok(line);
        }
    };
    Ok(text.into())
}

fn value(dictionary: &Dictionary<'_>, key: &[u8], options: &Options) -> Result<Vec<u8>> {
    let (entry, value) = dictionary.get(key)?.with_context(|| {
        let keys = dictionary.list().map(|listing| listing.entries).unwrap_or_default();
        let nearest =
            Nearest::among(&printable(key), keys.iter().map(|entry| String::from_utf8_lossy(&entry.key)));
        format!(
            "no such key: {}\n{}--dict {} alone lists them.",
            escaped_bytes(key),
            nearest.suggestion(),
            printable(&dictionary.name)
        )
    })?;
    Ok(match (options.is_raw, options.is_json) {
        (true, _) if io::stdout().is_terminal() => (escaped_bytes(&report::raw(&value)) + "\n").into(),
        (true, _) => report::raw(&value),
        (_, true) => json_line(&report::entry_as_json(&entry, Some(&value))).into(),
        _ => report::entry(&entry, &value).into(),
    })
}
