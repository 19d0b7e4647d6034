//! What a look at the suspended tasks has left out.

use crate::runtime::{TASKS_READ, TaskList, Tasks};
use crate::text::counted;
use crate::warning::Warning;

/// "None" is said only of the kinds that were read in full.
pub fn shortcomings(tasks: &Tasks, can_pause: bool) -> Vec<Warning> {
    let mut warnings = Vec::new();
    for &TaskList { noun, missed, partial, .. } in &tasks.lists {
        let some = |count| counted(count, noun, &format!("{noun}s"));
        if missed > 0 {
            let warning = Warning::new(format!("{} could not be read", some(missed)));
            warnings.push(match can_pause {
                true => warning.because("the program went on meanwhile").remedy("--pause holds it still"),
                false => warning,
            });
        }
        if partial > 0 {
            warnings.push(Warning::new(format!(
                "{} could be read only in part, up to a frame in brackets",
                some(partial)
            )));
        }
    }
    for name in &tasks.unread {
        warnings.push(Warning::new(format!("any tasks of {name} were not looked at")).because(TASKS_READ));
    }
    if tasks.lists.is_empty() && tasks.unread.is_empty() {
        warnings
            .push(Warning::new("this program's tasks were not looked at, if it has any").because(TASKS_READ));
    }
    if !tasks.lists.is_empty() && tasks.lists.iter().all(|list| list.found.is_empty() && list.missed == 0) {
        let nouns = Vec::from_iter(tasks.lists.iter().map(|list| list.noun));
        warnings.push(Warning::new(format!("no {} is suspended", nouns.join(" or "))));
    }
    warnings
}
