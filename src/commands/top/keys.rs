//! From a terminal's bytes to keys. crossterm's own reader cannot be used, since it spins for ever at the end of its input.

use ratatui::crossterm::event::KeyCode;

const ESCAPE: u8 = 0x1b;

/// A terminal sends each key's bytes together, so an escape at the end is the key of that name.
pub fn parse(mut bytes: &[u8]) -> Vec<KeyCode> {
    let mut keys = Vec::new();
    while let [first, rest @ ..] = bytes {
        bytes = rest;
        keys.push(match (*first, rest) {
            (ESCAPE, [b'[' | b'O', sequence @ ..]) => {
                let Some(last) = sequence.iter().position(|byte| (b'@'..=b'~').contains(byte)) else { break };
                bytes = &sequence[last + 1..];
                match sequence[..=last] {
                    [.., b'A'] => KeyCode::Up,
                    [.., b'B'] => KeyCode::Down,
                    [.., b'C'] => KeyCode::Right,
                    [.., b'D'] => KeyCode::Left,
                    [b'5', b'~'] => KeyCode::PageUp,
                    [b'6', b'~'] => KeyCode::PageDown,
                    _ => continue,
                }
            }
            (ESCAPE, _) => KeyCode::Esc,
            (b'\r' | b'\n', _) => KeyCode::Enter,
            (0x08 | 0x7f, _) => KeyCode::Backspace,
            (byte, _) => KeyCode::Char(byte.into()),
        });
    }
    keys
}

#[cfg(test)]
mod tests {
    use super::KeyCode::*;
    use super::parse;

    #[test]
    fn sequences_are_one_key_and_unknown_ones_are_none() {
        assert_eq!(
            parse(b"\x1b[A\x1bOB\x1b[1;5C\x1b[6~q\r\x1b"),
            [Up, Down, Right, PageDown, Char('q'), Enter, Esc]
        );
        assert_eq!(parse(b"\x1b[15~\x1bOP\x1b[1;"), []);
    }
}
