//! The labels of a graph that is shown without its script. `web/shared/label.ts` has the same rule.

use std::io;

use super::patch;
use crate::format::escaped_markup;
use crate::profile::short_name;

/// inferno cuts the end off a name that does not fit, and the end is the function.
pub fn with_better_labels(boxes: &str) -> io::Result<String> {
    patch::with_each_box(boxes, |texts| {
        if texts.label.ends_with("..") {
            let (name, _) = patch::split_last(&texts.tooltip, " (")?;
            let room = unescaped(&texts.label).chars().count();
            texts.label = escaped_markup(&fitted(&unescaped(name), room)).into();
        }
        Ok(())
    })
}

fn unescaped(text: &str) -> String {
    let entities = [("&lt;", "<"), ("&gt;", ">"), ("&quot;", "\""), ("&apos;", "'"), ("&amp;", "&")];
    entities.iter().fold(text.into(), |text, (entity, letter)| text.replace(entity, letter))
}

/// A place in a file gives way first, then the arguments of templates, and then the modules, from the outermost on.
fn fitted(name: &str, room: usize) -> String {
    let fits = |text: &str| text.chars().count() <= room;
    let function = name
        .rsplit_once(" (")
        .filter(|(_, place)| place.contains(':'))
        .map_or(name, |(function, _)| function);
    let short = short_name(function);
    let starts =
        short.match_indices([':', '.', '/']).map(|(at, _)| at + 1).filter(|_| !name.starts_with('['));
    let tails = Vec::from_iter(
        starts.map(|start| &short[start..]).filter(|tail| !tail.is_empty() && !tail.starts_with(':')),
    );
    let mut choices =
        [function.into(), short.clone()].into_iter().chain(tails.iter().map(|tail| format!("..{tail}")));
    choices.find(|choice: &String| fits(choice)).unwrap_or_else(|| {
        let last = tails.last().copied().unwrap_or(&short);
        if fits(last) {
            last.into()
        } else {
            String::from_iter(last.chars().take(room.saturating_sub(2))) + ".."
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_keeps_the_name_of_its_function() {
        for (name, room, label) in [
            ("std::vector<std::pair<int, long>>::push_back", 22, "std::vector::push_back"),
            ("std::vector<std::pair<int, long>>::push_back", 20, "..vector::push_back"),
            ("java.util.TreeMap.put (TreeMap.java:534)", 13, "..TreeMap.put"),
            ("ngx_http_process_request", 10, "ngx_http.."),
            ("[libcrypto.so.3]", 10, "[libcryp.."),
        ] {
            assert_eq!(fitted(name, room), label);
        }
    }
}
