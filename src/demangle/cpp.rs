//! Gives cpp_demangle the symbols that it would refuse as they are: deep templates, and identifiers outside ASCII.

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};

use super::Bounded;

/// V8's compiler nests its templates deeper than the default allows.
const MAX_DEPTH: u32 = 320;

/// A name that outgrows the bound is kept as far as it got.
pub fn name(symbol: &str, options: DemangleOptions) -> Option<String> {
    let stand_ins = stand_ins(symbol)?;
    let ascii = stand_ins.iter().fold(symbol.to_owned(), |text, (own, ascii)| text.replace(own, ascii));
    let parsed = Symbol::new_with_options(ascii, &ParseOptions::default().recursion_limit(MAX_DEPTH)).ok()?;
    let mut name = Bounded::default();
    let is_whole = parsed.structured_demangle(&mut name, &options.recursion_limit(2 * MAX_DEPTH)).is_ok();
    (is_whole || name.is_full)
        .then(|| stand_ins.iter().fold(name.text, |text, (own, ascii)| text.replace(ascii, own)))
}

/// Pairs each character outside ASCII with text of as many bytes, since an identifier comes after its length.
fn stand_ins(symbol: &str) -> Option<Vec<(String, String)>> {
    let mut letters = ('a'..='z').chain('A'..='Z').filter(|letter| !symbol.contains(&format!("${letter}")));
    let mut pairs = Vec::<(String, String)>::new();
    for own in symbol.matches(|character: char| !character.is_ascii()) {
        if pairs.iter().all(|(known, _)| known != own) {
            pairs.push((own.into(), format!("${}{}", letters.next()?, "_".repeat(own.len() - 2))));
        }
    }
    Some(pairs)
}
