//! `agentbox watch`

mod model;
mod view;

use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};

use self::model::Model;
use crate::approvals::Answer;
use crate::state::Dirs;

const REFRESH: Duration = Duration::from_millis(200);
const PAGE: isize = 10;

/// Watch all live runs from a second terminal, and answer their questions
///
/// Keys:
///   y  allow once      r  allow for this run    a  allow always
///   n  deny            N  deny for this run     Enter  read the whole question
///   ↑ ↓  choose a question    Tab  show one run    f  show denials only
///   PgUp PgDn End  scroll     q  quit
///
/// Examples:
///   tmux split-window -h agentbox watch
#[derive(Debug, clap::Args)]
#[command(verbatim_doc_comment)]
pub struct Args {}

pub fn main(_args: Args) -> Result<u8> {
    crate::control::client::refuse_in_box("watch")?;
    ensure!(
        std::io::stdin().is_terminal() && std::io::stdout().is_terminal(),
        "`watch` needs a terminal: in scripts, use `agentbox ps --json` and `agentbox log --follow`"
    );
    let mut model = Model::new(Dirs::from_env()?);
    let result = ratatui::try_init()
        .context("cannot set up the terminal")
        .and_then(|terminal| show(terminal, &mut model));
    let _ = ratatui::try_restore();
    result.map(|()| 0)
}

fn show(mut terminal: DefaultTerminal, model: &mut Model) -> Result<()> {
    let mut next_refresh = Instant::now();
    loop {
        if Instant::now() >= next_refresh {
            let has_new_question = model.refresh()?;
            if has_new_question {
                std::io::stdout().write_all(b"\x07")?;
            }
            next_refresh = Instant::now() + REFRESH;
        }
        terminal.draw(|frame| view::draw(frame, model))?;
        if event::poll(next_refresh.saturating_duration_since(Instant::now()))?
            && let Event::Key(key) = event::read()?
        {
            if is_quit(key) {
                return Ok(());
            }
            press(model, key);
        }
    }
}

fn is_quit(key: KeyEvent) -> bool {
    key.code == KeyCode::Char('q')
        || (key.code == KeyCode::Char('c') && key.modifiers == KeyModifiers::CONTROL)
}

fn press(model: &mut Model, key: KeyEvent) {
    // Ctrl-A is a common tmux prefix, and must not mean "always".
    if key.modifiers.intersects(KeyModifiers::CONTROL | KeyModifiers::ALT) {
        return;
    }
    match key.code {
        KeyCode::Char('y') => model.answer(Answer::Once),
        KeyCode::Char('r') => model.answer(Answer::ForRun),
        KeyCode::Char('a') => model.answer(Answer::Always),
        KeyCode::Char('n' | 'd') => model.answer(Answer::Deny),
        KeyCode::Char('N' | 'D') => model.answer(Answer::DenyForRun),
        KeyCode::Char('f') => model.toggle_denials(),
        KeyCode::Tab => model.focus_next_run(),
        KeyCode::Enter if model.reading.is_none() => model.reading = model.question().map(|_| 0),
        KeyCode::Enter | KeyCode::Esc => model.reading = None,
        KeyCode::Up | KeyCode::Char('k') => model.step(-1),
        KeyCode::Down | KeyCode::Char('j') => model.step(1),
        KeyCode::PageUp => model.scroll(-PAGE),
        KeyCode::PageDown => model.scroll(PAGE),
        KeyCode::End => model.scroll(isize::MAX),
        _ => {}
    }
}
