//! Taking the terminal for the live view, and giving it back: at the end, for a stop, and before a death by signal.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::Rect;
use ratatui::{Frame, TerminalOptions, Viewport};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::termios::{
    LocalModes, OptionalActions, SpecialCodeIndex, Termios, tcgetattr, tcgetpgrp, tcgetwinsize, tcsetattr,
};
use signal_hook::consts::{SIGCONT, SIGTSTP};

use super::keys;
use crate::session::shutdown::Shutdown;
use crate::session::signals::unless_ignored;
use crate::sys::signal::take_default_action;

const ENTER_SCREEN: &[u8] = b"\x1b[?1049h";
const CLEAR_SCREEN: &[u8] = b"\x1b[2J";
const LEAVE_SCREEN: &[u8] = b"\x1b[0m\x1b[?1049l\x1b[?25h";

pub struct Terminal {
    device: Arc<Device>,
    /// It knows what is on the screen, so it is made anew whenever that is in doubt.
    painter: Option<(Rect, ratatui::Terminal<CrosstermBackend<Painting>>)>,
}

/// What the viewer shares with the threads that answer signals.
struct Device {
    input: File,
    output: File,
    /// The modes from before ours. They have a lock of their own, so that blocked output cannot keep them from being restored.
    given_modes: Mutex<Option<Termios>>,
    screen: Mutex<Screen>,
}

#[derive(Clone, Copy, PartialEq)]
enum Screen {
    Left,
    Entered,
    /// We were stopped without warning, so the shell has had the terminal meanwhile.
    Stale,
    Closed,
}

impl Terminal {
    pub fn open(shutdown: &Shutdown) -> io::Result<Self> {
        let input = match io::stdin().is_terminal() {
            true => io::stdin().as_fd().try_clone_to_owned()?.into(),
            false => File::open("/dev/tty")?,
        };
        let output = io::stdout().as_fd().try_clone_to_owned()?.into();
        let device =
            Arc::new(Device { input, output, given_modes: None.into(), screen: Screen::Left.into() });
        let (dying, stopping) = (device.clone(), device.clone());
        shutdown.restore_terminal_with(move || drop(dying.leave(Screen::Closed)));
        let mut signals =
            signal_hook::iterator::Signals::new(unless_ignored(SIGTSTP).into_iter().chain([SIGCONT]))?;
        // The thread outlasts the view, since a signal that was once caught does not get its default action back.
        thread::Builder::new()
            .name("job-control".into())
            .spawn(move || signals.forever().for_each(|signal| stopping.answer(signal)))?;
        Ok(Self { device, painter: None })
    }

    /// Draws if the view `has_changed` or the screen has. In the background it draws nothing.
    pub fn draw(&mut self, has_changed: bool, render: impl FnOnce(&mut Frame<'_>)) -> io::Result<()> {
        if self.device.enter() {
            self.painter = None;
        }
        let area = self.device.area();
        self.painter.take_if(|(known, _)| *known != area);
        let (_, painter) = match &mut self.painter {
            Some(_) if !has_changed => return Ok(()),
            Some(painter) => painter,
            none => {
                let backend = CrosstermBackend::new(Painting {
                    device: self.device.clone(),
                    pending: CLEAR_SCREEN.into(),
                });
                let options = TerminalOptions { viewport: Viewport::Fixed(area) };
                none.insert((area, ratatui::Terminal::with_options(backend, options)?))
            }
        };
        painter.draw(render).map(drop)
    }

    /// Waits up to `timeout` for keys. Returns `None` once the terminal is gone.
    pub fn keys(&self, timeout: Duration) -> Option<Vec<KeyCode>> {
        let Device { input, output, .. } = &*self.device;
        // A read in the background would stop us.
        let wanted = if self.device.is_in_foreground() { PollFlags::IN } else { PollFlags::empty() };
        let mut watched = [PollFd::new(input, wanted), PollFd::new(output, PollFlags::empty())];
        let _ = poll(&mut watched, Timespec::try_from(timeout).ok().as_ref());
        if watched
            .iter()
            .any(|one| one.revents().intersects(PollFlags::HUP | PollFlags::ERR | PollFlags::NVAL))
        {
            return None;
        }
        // After a stop, the input may be the shell's.
        let screen = lock(&self.device.screen);
        if watched[0].revents().is_empty() || *screen != Screen::Entered || !self.device.is_in_foreground() {
            return Some(Vec::new());
        }
        let mut bytes = [0; 1024];
        match rustix::io::read(input, &mut bytes) {
            Ok(length) => Some(keys::parse(&bytes[..length])),
            Err(Errno::INTR | Errno::AGAIN) => Some(Vec::new()),
            Err(_) => None,
        }
    }

    /// Lets Ctrl-C be a signal during work that may block, since no key is read meanwhile.
    pub fn interruptibly<T>(&self, work: impl FnOnce() -> T) -> T {
        self.device.set_modes(|given| {
            let mut modes = raw(given);
            modes.special_codes[SpecialCodeIndex::VINTR] = given.special_codes[SpecialCodeIndex::VINTR];
            modes
        });
        let outcome = work();
        self.device.set_modes(raw);
        outcome
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        drop(self.device.leave(Screen::Closed));
    }
}

impl Device {
    /// A terminal that is not our controlling one has no background.
    fn is_in_foreground(&self) -> bool {
        tcgetpgrp(&self.input).map_or(true, |group| group == rustix::process::getpgrp())
    }

    /// A serial line reports no size, and a false one must not exhaust memory.
    fn area(&self) -> Rect {
        const MAX_SIDE: u16 = 1000;
        let (columns, rows) = tcgetwinsize(&self.output).map_or((0, 0), |size| (size.ws_col, size.ws_row));
        let side = |side: u16, usual| if side == 0 { usual } else { side.min(MAX_SIDE) };
        Rect::new(0, 0, side(columns, 80), side(rows, 24))
    }

    /// Does nothing unless the modes are ours to set.
    fn set_modes(&self, from_given: impl FnOnce(&Termios) -> Termios) {
        if let Some(given) = lock(&self.given_modes).as_ref().filter(|_| self.is_in_foreground()) {
            let _ = tcsetattr(&self.input, OptionalActions::Now, &from_given(given));
        }
    }

    /// Returns whether the screen is newly ours.
    fn enter(&self) -> bool {
        let mut screen = lock(&self.screen);
        if !matches!(*screen, Screen::Left | Screen::Stale) || !self.is_in_foreground() {
            return false;
        }
        if *screen == Screen::Left {
            *lock(&self.given_modes) = tcgetattr(&self.input).ok();
        }
        self.set_modes(raw);
        let _ = (&self.output).write_all(ENTER_SCREEN);
        *screen = Screen::Entered;
        true
    }

    /// The screen is not entered again while the guard is held.
    fn leave(&self, next: Screen) -> MutexGuard<'_, Screen> {
        self.set_modes(Termios::clone);
        let mut screen = lock(&self.screen);
        // The viewer may have entered while we waited for the lock.
        self.set_modes(Termios::clone);
        *lock(&self.given_modes) = None;
        if matches!(*screen, Screen::Entered | Screen::Stale) {
            let _ = (&self.output).write_all(LEAVE_SCREEN);
        }
        if *screen != Screen::Closed {
            *screen = next;
        }
        screen
    }

    fn answer(&self, signal: libc::c_int) {
        if signal == SIGTSTP {
            let _screen = self.leave(Screen::Left);
            return take_default_action(SIGTSTP);
        }
        let mut screen = lock(&self.screen);
        if *screen == Screen::Entered {
            *screen = Screen::Stale;
        }
    }
}

/// The kernel still turns Ctrl-Z and Ctrl-\ into signals, so that they reach the whole job. Ctrl-C is a key.
fn raw(given: &Termios) -> Termios {
    let mut modes = given.clone();
    modes.make_raw();
    modes.local_modes |= LocalModes::ISIG;
    modes.special_codes[SpecialCodeIndex::VINTR] = libc::_POSIX_VDISABLE;
    // A read never waits, even if another reader has taken the input that was there.
    modes.special_codes[SpecialCodeIndex::VMIN] = 0;
    modes
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Drops what is drawn while the screen is not ours. It never fails, since ratatui panics if it cannot report that.
struct Painting {
    device: Arc<Device>,
    pending: Vec<u8>,
}

impl Write for Painting {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.pending.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        let screen = lock(&self.device.screen);
        if *screen == Screen::Entered {
            let _ = (&self.device.output).write_all(&self.pending);
        }
        self.pending.clear();
        Ok(())
    }
}
