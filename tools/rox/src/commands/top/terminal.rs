// SPDX-License-Identifier: GPL-2.0

//! The loop that runs the full-screen view.

use super::{activity::Watcher, screen::Screen};
use anyhow::Result;
use ratatui::{
    crossterm::event::{self, Event, KeyCode, KeyModifiers},
    DefaultTerminal,
};
use signal_hook::consts::{SIGINT, SIGQUIT, SIGTERM};
use std::{
    sync::{
        atomic::{AtomicBool, Ordering::Relaxed},
        Arc,
    },
    time::{Duration, Instant},
};

/// A signal does not end the wait for a key, so that wait is short.
const LONGEST_WAIT: Duration = Duration::from_millis(200);

pub fn run(watcher: Watcher, screen: Screen) -> Result<()> {
    let is_ended = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGQUIT, SIGTERM] {
        signal_hook::flag::register(signal, is_ended.clone())?;
    }
    let result = (ratatui::try_init().map_err(Into::into))
        .and_then(|terminal| interact(terminal, watcher, screen, &is_ended));
    ratatui::try_restore()?;
    result
}

fn interact(
    mut terminal: DefaultTerminal,
    mut watcher: Watcher,
    mut screen: Screen,
    is_ended: &AtomicBool,
) -> Result<()> {
    let mut due = Instant::now() + screen.interval;
    let mut is_stale = true;
    while !is_ended.load(Relaxed) {
        if Instant::now() >= due {
            // Sampling goes on during a pause, so that what follows is of one interval too.
            let rows = watcher.sample()?;
            due = Instant::now() + screen.interval;
            if !screen.is_paused {
                screen.update(rows);
                is_stale = true;
            }
        }
        if std::mem::take(&mut is_stale) {
            let totals = screen.opened().and_then(|qp| watcher.totals(qp));
            terminal.draw(|frame| screen.draw(frame, totals.as_deref()))?;
        }

        if !event::poll(
            due.saturating_duration_since(Instant::now())
                .min(LONGEST_WAIT),
        )? {
            continue;
        }
        is_stale = true;
        if let Event::Key(key) = event::read()? {
            match (key.code, key.modifiers.contains(KeyModifiers::CONTROL)) {
                (KeyCode::Char('q' | 'Q'), false) | (KeyCode::Char('c'), true) => break,
                (KeyCode::Char('l'), true) => terminal.clear()?,
                (code, false) => screen.press(code),
                _ => {}
            }
        }
    }
    Ok(())
}
