//! The live view in a terminal.

use std::time::Duration;

use anyhow::{Context, Result};
use crossbeam_channel::{Receiver, TryRecvError};
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::{Constraint, Layout};
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{self, Cell, TableState};

use super::terminal::Terminal;
use crate::format::{Document, Format};
use crate::periods::window::Excerpt;
use crate::presenter::Presenter;
use crate::report::Console;
use crate::report::hottest::{Query, Table, of_thread};
use crate::session::signals::Signals;
use crate::sink::Output;
use crate::text::printable_path;

const KEYS: &str = "q quit  Enter callers  Esc back  t threads  o order  p pause  s save";

const CTRL_C: char = '\x03';
const CTRL_D: char = '\x04';

/// Shows the lines that were held back, however the view ends.
struct Release<'a>(&'a Console);

impl Drop for Release<'_> {
    fn drop(&mut self) {
        self.0.release();
    }
}

#[derive(Default)]
struct View {
    excerpt: Option<Excerpt>,
    table: Option<Table>,
    query: Query,
    cursor: TableState,
    is_paused: bool,
    message: String,
}

/// Returns when the user quits, the terminal is gone, or the excerpts end.
pub fn show(
    excerpts: Receiver<Excerpt>,
    query: Query,
    presenter: &Presenter,
    outputs: &[Output],
    format: Option<Format>,
    signals: &Signals,
) -> Result<()> {
    const ROUND: Duration = Duration::from_millis(50);
    presenter.console.hold();
    let _release = Release(&presenter.console);
    let mut terminal = Terminal::open(signals.shutdown())
        .context("cannot use the terminal\nPipe the output to get plain tables.")?;
    let mut view = View { query, cursor: TableState::new().with_selected(0), ..View::default() };
    let mut has_changed = true;
    loop {
        terminal.draw(has_changed, |frame| view.draw(frame))?;
        let Some(keys) = terminal.keys(if has_changed { Duration::ZERO } else { ROUND }) else {
            signals.terminal_is_gone();
            return Ok(());
        };
        has_changed = !keys.is_empty();
        for key in keys {
            match key {
                KeyCode::Char('q' | CTRL_C | CTRL_D) => return Ok(()),
                KeyCode::Char('s') => {
                    view.message = terminal
                        .interruptibly(|| view.save(presenter, outputs, format))
                        .unwrap_or_else(|error| format!("{error:#}").replace('\n', "; "));
                    presenter.console.say(&view.message);
                }
                key => view.press(key),
            }
        }
        match excerpts.try_recv() {
            Ok(excerpt) if !view.is_paused => {
                view.excerpt = Some(excerpt);
                view.refresh();
                has_changed = true;
            }
            Err(TryRecvError::Disconnected) => return Ok(()),
            Ok(_) | Err(TryRecvError::Empty) => {}
        }
    }
}

impl View {
    /// The cursor stays on its row's name once it has left the top, since the order keeps changing.
    fn refresh(&mut self) {
        let chosen = self.cursor.selected().filter(|&row| row > 0);
        let name =
            self.table.as_ref().zip(chosen).and_then(|(table, row)| Some(table.rows.get(row)?.name.clone()));
        self.table = self.excerpt.as_ref().map(|excerpt| Table::new(&excerpt.profile, &self.query));
        let place =
            self.table.iter().flat_map(|table| &table.rows).position(|row| Some(&row.name) == name.as_ref());
        self.cursor.select(place.or(Some(0)));
    }

    fn press(&mut self, key: KeyCode) {
        const PAGE: u16 = 10;
        let row =
            self.table.as_ref().zip(self.cursor.selected()).and_then(|(table, row)| table.rows.get(row));
        let query = &mut self.query;
        self.message.clear();
        match (key, row) {
            (KeyCode::Down | KeyCode::Char('j'), _) => return self.cursor.select_next(),
            (KeyCode::Up | KeyCode::Char('k'), _) => return self.cursor.select_previous(),
            (KeyCode::PageDown, _) => return self.cursor.scroll_down_by(PAGE),
            (KeyCode::PageUp, _) => return self.cursor.scroll_up_by(PAGE),
            (KeyCode::Char('p' | ' '), _) => return self.is_paused ^= true,
            (KeyCode::Char('o'), _) => query.sorts_by_total ^= true,
            (KeyCode::Char('t'), _) => query.lists_threads ^= true,
            (KeyCode::Enter | KeyCode::Right, Some(row)) if query.lists_threads => {
                (query.thread, query.lists_threads, query.chain) = (row.thread, false, Vec::new())
            }
            (KeyCode::Enter | KeyCode::Right, Some(row)) => query.chain.push(row.name.clone()),
            (KeyCode::Esc | KeyCode::Left | KeyCode::Backspace, _) => {
                if !std::mem::take(&mut query.lists_threads) && query.chain.pop().is_none() {
                    query.thread = None;
                }
            }
            _ => return,
        }
        self.cursor.select_first();
        self.refresh();
    }

    fn save(&self, presenter: &Presenter, outputs: &[Output], format: Option<Format>) -> Result<String> {
        let excerpt = self.excerpt.as_ref().context("there is nothing to save yet")?;
        let profile = of_thread(&excerpt.profile, self.query.thread);
        let document = Document::Profile(&profile);
        if !outputs.is_empty() {
            return presenter.write(document, outputs).map(|()| "saved".into());
        }
        let path = Output::save_new(format.unwrap_or(Format::Html), document, &presenter.style)?;
        Ok(format!("wrote {}", printable_path(&path)))
    }

    fn draw(&mut self, frame: &mut ratatui::Frame<'_>) {
        let rows = [Constraint::Length(1), Constraint::Length(1), Constraint::Fill(1), Constraint::Length(1)];
        let [heading, warning, body, footer] = Layout::vertical(rows).areas(frame.area());
        let state = if self.is_paused { "PAUSED  " } else { "" };
        let last = if self.message.is_empty() { KEYS } else { &self.message };
        frame.render_widget(Line::from(format!("{state}{last}")).reversed(), footer);
        let Some((table, excerpt)) = self.table.as_ref().zip(self.excerpt.as_ref()) else {
            return frame.render_widget(Line::from("collecting the first samples"), heading);
        };
        // A bare string is drawn even in an area of no height, which panics; a `Line` is not.
        frame.render_widget(Line::from(&*table.heading).bold(), heading);
        let caveat = excerpt.profile.about.warnings.first().cloned();
        frame.render_widget(Line::from(caveat.unwrap_or_else(|| excerpt.summary.quality())), warning);
        let cells = |[own, total]: [String; 2], name: &str| {
            let share = |text: String| Cell::from(Line::from(text).right_aligned());
            widgets::Row::new([share(own), share(total), Cell::from(format!(" {name}"))])
        };
        let rows = table.rows.iter().map(|row| cells(table.shares(row), &row.name));
        let widget =
            widgets::Table::new(rows, [Constraint::Length(7), Constraint::Length(7), Constraint::Fill(1)])
                .header(cells(["self", "total"].map(String::from), &table.column).underlined())
                .row_highlight_style(Style::new().reversed());
        frame.render_stateful_widget(widget, body, &mut self.cursor);
    }
}
