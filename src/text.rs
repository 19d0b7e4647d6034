//! Text for people: numbers that are easy to read, and names that are safe to show.

/// Longer names are cut, so that one name cannot swell every stack that it is in.
const MAX_NAME_CHARS: usize = 4096;

/// Text that is safe in XML, in a line of a file and on a terminal.
pub fn printable(bytes: impl AsRef<[u8]>) -> String {
    let text = String::from_utf8_lossy(bytes.as_ref());
    let shown = text.chars().map(|c| if is_unprintable(c) { '?' } else { c });
    shown.take(MAX_NAME_CHARS).collect()
}

/// Tells whether `printable` would leave it as it is.
pub fn is_printable(text: &str) -> bool {
    text.len() <= MAX_NAME_CHARS && !text.contains(is_unprintable)
}

/// This is as safe, for where it matters which characters they were.
pub fn escaped(text: &str) -> String {
    let is_special = |c: char| is_unprintable(c) || c == '\\';
    if !text.contains(is_special) {
        return text.into();
    }
    text.chars().map(|c| if is_special(c) { c.escape_default().to_string() } else { c.into() }).collect()
}

/// The same, for bytes that need not be UTF-8.
pub fn escaped_bytes(bytes: &[u8]) -> String {
    bytes
        .utf8_chunks()
        .map(|chunk| format!("{}{}", escaped(chunk.valid()), chunk.invalid().escape_ascii()))
        .collect()
}

pub fn quoted(bytes: &[u8]) -> String {
    format!("\"{}\"", escaped_bytes(bytes).replace('"', "\\\""))
}

pub fn is_unprintable(c: char) -> bool {
    let breaks_xml = matches!(c, '\u{fffe}' | '\u{ffff}');
    let breaks_lines_or_reverses_text = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    c.is_control() || breaks_xml || breaks_lines_or_reverses_text
}

pub fn printable_path(path: &std::path::Path) -> String {
    printable(path.as_os_str().as_encoded_bytes())
}

/// The bytes before the first NUL.
pub fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}

/// `1234567` as `1,234,567`.
pub fn grouped(number: u64) -> String {
    let digits = number.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

pub fn counted(count: u64, one: &str, several: &str) -> String {
    format!("{} {}", grouped(count), if count == 1 { one } else { several })
}

/// Only the whole is shown as `100%`, and only nothing as `0%`.
pub fn percent(share: f64) -> String {
    match share * 100.0 {
        value @ 100.0.. => format!("{value:.0}%"),
        value @ 99.9.. => format!("{:.2}%", value.min(99.99)),
        value @ 0.05.. => format!("{value:.1}%"),
        value if value > 0.0 => "<0.1%".into(),
        _ => "0%".into(),
    }
}

/// Three significant digits, in the unit that suits.
pub fn duration(length: std::time::Duration) -> String {
    let (value, unit) = match length.as_secs_f64() {
        seconds if seconds < 1e-6 && seconds > 0.0 => (seconds * 1e9, "ns"),
        seconds @ 1.0.. => (seconds, "s"),
        seconds @ 0.001.. => (seconds * 1e3, "ms"),
        seconds => (seconds * 1e6, "us"),
    };
    with_three_digits(value, unit)
}

fn with_three_digits(value: f64, unit: &str) -> String {
    let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
    let number = format!("{value:.decimals$}");
    format!(
        "{} {unit}",
        if decimals > 0 { number.trim_end_matches('0').trim_end_matches('.') } else { &number }
    )
}

/// Three significant digits, in the binary unit that suits.
pub fn bytes(size: crate::units::Bytes) -> String {
    const UNITS: [&str; 5] = ["bytes", "KiB", "MiB", "GiB", "TiB"];
    let power = (size.0.max(1).ilog2() as usize / 10).min(UNITS.len() - 1);
    with_three_digits(size.0 as f64 / (1u64 << (10 * power)) as f64, UNITS[power])
}

/// At most `most` characters, with an ellipsis if some are left out.
pub fn shortened(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_hides_neither_a_fault_nor_a_trace() {
        assert_eq!(
            [1.0, 0.99999, 0.5, 0.00001, 0.0].map(percent),
            ["100%", "99.99%", "50.0%", "<0.1%", "0%"]
        );
        assert_eq!([7, 1234, 100_000].map(grouped), ["7", "1,234", "100,000"]);
        assert_eq!(
            [0, 1, 1000].map(|count| counted(count, "hit", "hits")),
            ["0 hits", "1 hit", "1,000 hits"]
        );
        let lengths = [5_000_000, 120_000_000, 20_500, 7].map(std::time::Duration::from_micros);
        assert_eq!(lengths.map(duration), ["5 s", "120 s", "20.5 ms", "7 us"]);
    }

    #[test]
    fn control_characters_and_broken_utf8_are_replaced() {
        assert_eq!(printable(b"a\0b\x1b[0m\n\xc3"), "a?b?[0m?\u{fffd}");
        assert_eq!(printable("\u{9b}\u{ffff}\u{202e}é<&"), "???é<&");
    }
}
