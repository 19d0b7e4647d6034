//! Every search in inferno's SVG. A miss is an error, because a graph without its legend and warnings would mislead.

use std::borrow::Cow;
use std::io;

pub fn missing(what: &str) -> io::Error {
    io::Error::other(format!(
        "the SVG from this version of inferno lacks `{what}`\nBuild the profiler again with --locked."
    ))
}

/// Returns what is before the first `mark`, and what is after it.
pub fn split<'a>(svg: &'a str, mark: &str) -> io::Result<(&'a str, &'a str)> {
    svg.split_once(mark).ok_or_else(|| missing(mark))
}

pub fn split_last<'a>(svg: &'a str, mark: &str) -> io::Result<(&'a str, &'a str)> {
    svg.rsplit_once(mark).ok_or_else(|| missing(mark))
}

/// Replaces the first `old`.
pub fn replaced(svg: &str, old: &str, new: &str) -> io::Result<String> {
    let (before, after) = split(svg, old)?;
    Ok([before, new, after].concat())
}

/// The two texts of a box, escaped as they are in the SVG.
pub struct BoxTexts<'a> {
    pub tooltip: Cow<'a, str>,
    pub label: Cow<'a, str>,
}

pub fn with_each_box(
    svg: &str,
    mut change: impl FnMut(&mut BoxTexts<'_>) -> io::Result<()>,
) -> io::Result<String> {
    let (mut result, mut pieces) = (String::with_capacity(svg.len()), svg.split("<title>"));
    result.extend(pieces.next());
    for piece in pieces {
        let (tooltip, rest) = split(piece, "</title>")?;
        let (rest, after) = split(rest, "</text>")?;
        let (between, label) = split_last(rest, ">")?;
        let mut texts = BoxTexts { tooltip: tooltip.into(), label: label.into() };
        change(&mut texts)?;
        result.extend(["<title>", &texts.tooltip, "</title>", between, ">", &texts.label, "</text>", after]);
    }
    Ok(result)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_miss_is_an_error_that_names_what_was_sought() {
        let said = |result: io::Result<String>| result.unwrap_err().to_string();
        assert!(said(replaced("<svg/>", "opacity", "")).contains("`opacity`"));
        assert!(said(with_each_box("<g><title>a</title></g>", |_| Ok(()))).contains("`</text>`"));
    }
}
