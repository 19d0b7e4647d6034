//! Folded text, with one count or with two.

use anyhow::Result;

use super::{Amount, LineParser, Sink};
use crate::profile::Comparison;

/// The stack and its count.
pub fn split(line: &str) -> Option<(&str, Amount)> {
    let (stack, count) = line.trim().rsplit_once(char::is_whitespace)?;
    Some((stack.trim_end(), Amount::parse(count)?))
}

/// Tells whether a line has callers, as prose, code and tables hardly ever seem to.
pub fn is_a_stack(line: &str) -> bool {
    let has_callee = |stack: &str| stack.split(';').skip(1).any(|frame| frame.starts_with(|c: char| c > ' '));
    !line.starts_with([' ', '\t']) && split(line).is_some_and(|(stack, _)| has_callee(stack))
}

/// Any text has lines that end in a number. Returns the index of a line that shows these not to be folded stacks.
pub fn objection(lines: &[&str]) -> Option<usize> {
    /// A program's own output may be mixed in, but not this much of it for each stack.
    const MAX_STRAY_LINES: usize = 20;
    /// A line as long as this may go on beyond what has been read.
    const CUT_SHORT: usize = 1 << 16;
    const MAX_WORDS: usize = 4;
    let is_prose_or_table = |frame: &str| {
        let words = frame.split_whitespace();
        let numbers =
            words.clone().filter(|word| Amount::parse(word.trim_end_matches([':', '%', ','])).is_some());
        let is_code = frame.contains("::") || frame.contains(['(', '<']);
        frame.contains("  ")
            || frame.contains('\t')
            || frame.ends_with([':', '=', ',']) && !frame.ends_with("operator=")
            || numbers.count() > 1
            || words.count() > MAX_WORDS && !is_code
    };
    let is_stray = |line: &str| {
        // The first of two counts is no part of the last frame.
        let stack = split(line).map(|(stack, _)| split(stack).map_or(stack, |(stack, _)| stack));
        !is_a_stack(line)
            && line.len() < CUT_SHORT
            && stack.is_none_or(|stack| stack.split(';').map(str::trim).any(is_prose_or_table))
    };
    let [stacks, strays] = [&is_a_stack as &dyn Fn(&str) -> bool, &is_stray]
        .map(|is_counted| lines.iter().filter(|line| is_counted(line)).count());
    let is_doubtful = match stacks {
        0 => 4 * strays > lines.len(),
        _ => strays > MAX_STRAY_LINES * stacks,
    };
    lines.iter().position(|line| is_stray(line)).filter(|_| is_doubtful)
}

pub struct Folded {
    has_two_counts: bool,
    /// Lines at the top such as `Report for May 2026`, which may be a title or a stack of one frame.
    doubtful: Vec<(String, Amount)>,
    is_at_top: bool,
}

impl Folded {
    pub fn new(has_two_counts: bool) -> Self {
        Self { has_two_counts, doubtful: Vec::new(), is_at_top: true }
    }
}

impl LineParser for Folded {
    fn line(&mut self, line: &str, sink: &mut Sink) -> Result<bool> {
        const MAX_TITLE_LENGTH: usize = 5;
        let Some((mut stack, amount)) = split(line) else { return Ok(false) };
        if self.has_two_counts {
            let Some((rest, first)) = split(stack) else { return Ok(false) };
            stack = rest;
            let before = sink.before.get_or_insert_with(|| {
                sink.limit = sink.limit.part(Comparison::SHARE_OF_EACH);
                Sink::new(false, sink.limit).into()
            });
            before.add_folded(stack, first)?;
        }
        let is_prose = !stack.contains([';', '[', '(', '<']) && stack.contains(' ');
        self.is_at_top &= is_prose && !self.has_two_counts && self.doubtful.len() < MAX_TITLE_LENGTH;
        if self.is_at_top {
            self.doubtful.push((stack.into(), amount));
        } else {
            sink.add_folded(stack, amount)?;
        }
        Ok(true)
    }

    fn finish(&mut self, sink: &mut Sink) -> Result<()> {
        /// The kernel keeps this much of a process's name.
        const MAX_NAME_LENGTH: usize = 15;
        let has_callers = sink.has_callers();
        for (text, amount) in std::mem::take(&mut self.doubtful) {
            let frame = sink.frame(&text);
            let may_be_a_process =
                (text.len() <= MAX_NAME_LENGTH || text.split(' ').count() == 2) && !text.contains(':');
            if !has_callers || may_be_a_process || sink.has_root(frame) {
                sink.add(&[frame], amount, false)?;
            } else {
                sink.note(format!(
                    "skipped what looks like a title: {} {}",
                    crate::text::printable(text),
                    amount.whole
                ));
            }
        }
        Ok(())
    }
}
