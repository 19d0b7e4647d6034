//! `profile print`.

use std::process::ExitCode;

use anyhow::{Context, Result};
use serde_json::json;

use super::print;
use crate::format::json::json_line;
use crate::inspect::values::{Request, ValueReader};
use crate::report::{Console, values};
use crate::session::inspection::{Source, ensure_is_there};
use crate::text::printable;

pub struct Options {
    pub source: Source,
    pub requests: Vec<Request>,
    pub is_json: bool,
    pub max_items: u64,
}

/// One that fails does not cost the others their values.
pub fn run(Options { source, requests, is_json, max_items }: Options, console: &Console) -> Result<ExitCode> {
    let (inferior, _) = source.open(console)?;
    let mut reader = ValueReader::new(&inferior, console, max_items);
    let mut read_all = || Vec::from_iter(requests.iter().map(|request| reader.read(request)));
    // The first reading loads the debug information, which a paused process should not wait for.
    let mut outcomes = read_all();
    if source.pauses() {
        outcomes = source.read(&inferior, console, |_| read_all())?;
    }
    ensure_is_there(&inferior)?;
    let (mut status, mut is_any_cut) = (ExitCode::SUCCESS, false);
    for (request, outcome) in requests.iter().zip(outcomes) {
        let expression = printable(&request.text);
        match outcome.with_context(|| format!("cannot print {expression}")) {
            Ok((type_name, datum)) => {
                let is_cut = values::is_cut(&datum);
                is_any_cut |= is_cut;
                let line = match is_json {
                    true => json_line(
                        &json!({"expression": request.text, "type": type_name, "value": values::json(&datum), "cut": is_cut}),
                    ),
                    false => format!("{expression} = {}\n", values::text(&datum, 0)),
                };
                print(line.as_bytes())?;
            }
            Err(error) => {
                console.warn(&error);
                status = ExitCode::FAILURE;
            }
        }
    }
    if is_any_cut {
        console.note(format!("arrays and texts are cut after {max_items} items; raise --max-items"));
    }
    Ok(status)
}
