//! What `watch` knows, and what its keys change.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::approvals::{Answer, Pending};
use crate::audit::row::Row;
use crate::audit::story::Story;
use crate::audit::{self, Event, Reader};
use crate::control::user_socket;
use crate::runs::{self, RunRecord};
use crate::state::Dirs;

const MAX_ROWS: usize = 5000;
const MAX_ROW_LENGTH: usize = 1000;
/// How much of a log is read at a time. A run that writes faster is skipped through.
const TAIL_BYTES: u64 = 512 << 10;
/// How long an ended run stays in the list.
const LINGER: Duration = Duration::from_secs(30);
const MESSAGE_TIME: Duration = Duration::from_secs(6);
/// After the chosen question vanishes, a key that was meant for it must not answer the next.
const REACTION_TIME: Duration = Duration::from_secs(1);

pub struct Watched {
    pub run: RunRecord,
    pub state: String,
    pub ended: Option<Instant>,
    reader: Option<Reader>,
    story: Story,
}

pub struct Model {
    pub dirs: Dirs,
    pub runs: Vec<Watched>,
    pub questions: Vec<Pending>,
    /// An index into `questions`.
    pub chosen: usize,
    /// The first row shown, while the chosen question fills the screen.
    pub reading: Option<usize>,
    /// The only run whose activity is shown.
    pub focus: Option<String>,
    pub denials_only: bool,
    /// How many of the newest rows are scrolled out of sight.
    pub scrolled: usize,
    rows: VecDeque<(String, Row)>,
    message: Option<(String, Instant)>,
    chosen_vanished: Option<Instant>,
}

impl Model {
    pub fn new(dirs: Dirs) -> Self {
        Self {
            dirs,
            runs: Vec::new(),
            questions: Vec::new(),
            chosen: 0,
            reading: None,
            focus: None,
            denials_only: false,
            scrolled: 0,
            rows: VecDeque::new(),
            message: None,
            chosen_vanished: None,
        }
    }

    /// Returns whether a new question has come.
    pub fn refresh(&mut self) -> Result<bool> {
        for run in runs::live(&self.dirs)? {
            if self.runs.iter().all(|known| known.run.id != run.id) {
                let story =
                    Story::new(audit::count_steps(&run.dir).unwrap_or_default(), false, Some(run.started));
                self.runs.push(Watched { run, state: String::new(), ended: None, reader: None, story });
            }
        }
        self.runs.retain(|watched| watched.ended.is_none_or(|ended| ended.elapsed() < LINGER));
        let (mut rows, mut questions) = (Vec::new(), Vec::new());
        for watched in self.runs.iter_mut().filter(|watched| watched.ended.is_none()) {
            watched.refresh(&mut rows, &mut questions);
        }
        rows.sort_by(|(time, _), (other, _)| time.cmp(other));
        for (_, row) in rows {
            self.scrolled += usize::from(self.scrolled > 0 && self.shows(&row));
            self.rows.push_back(row);
        }
        self.rows.drain(..self.rows.len().saturating_sub(MAX_ROWS));
        Ok(self.replace_questions(questions))
    }

    /// The choice follows its question, wherever that moves in the list.
    fn replace_questions(&mut self, questions: Vec<Pending>) -> bool {
        let has_new = questions.iter().any(|new| self.questions.iter().all(|old| old.id != new.id));
        if let Some(chosen) = self.question() {
            let position = questions.iter().position(|question| question.id == chosen.id);
            self.chosen = position.unwrap_or(0);
            if position.is_none() {
                (self.chosen_vanished, self.reading) = (Some(Instant::now()), None);
            }
        }
        self.questions = questions;
        has_new
    }

    pub fn question(&self) -> Option<&Pending> {
        self.questions.get(self.chosen)
    }

    pub fn message(&self) -> Option<&str> {
        self.message
            .as_ref()
            .filter(|(_, since)| since.elapsed() < MESSAGE_TIME)
            .map(|(text, _)| text.as_str())
    }

    /// Those that the filters let through, newest first, each with its run's id.
    pub fn rows(&self) -> impl Iterator<Item = &(String, Row)> {
        self.rows.iter().rev().filter(|row| self.shows(row))
    }

    fn shows(&self, (run, row): &(String, Row)) -> bool {
        self.focus.as_ref().is_none_or(|focus| focus == run) && (row.denied || !self.denials_only)
    }

    pub fn answer(&mut self, answer: Answer) {
        let Some(question) = self.question() else { return };
        let message = if self.chosen_vanished.is_some_and(|since| since.elapsed() < REACTION_TIME) {
            "the question has just changed: read it, then answer".to_owned()
        } else {
            match user_socket::answer(&self.dirs, &question.id, answer) {
                Ok(confirmation) => {
                    self.questions.remove(self.chosen);
                    (self.chosen, self.reading) = (0, None);
                    confirmation
                }
                Err(error) => format!("{error:#}"),
            }
        };
        self.message = Some((crate::text::printable(message), Instant::now()));
    }

    /// Up or down: to another question where there are several, else by one row.
    pub fn step(&mut self, rows: isize) {
        if self.questions.len() > 1 && self.reading.is_none() {
            self.chosen = self.chosen.saturating_add_signed(rows).min(self.questions.len() - 1);
        } else {
            self.scroll(rows);
        }
    }

    /// The view holds both positions within what there is to show.
    pub fn scroll(&mut self, rows_down: isize) {
        match &mut self.reading {
            Some(row) => *row = row.saturating_add_signed(rows_down),
            None => self.scrolled = self.scrolled.saturating_add_signed(-rows_down),
        }
    }

    pub fn toggle_denials(&mut self) {
        (self.denials_only, self.scrolled) = (!self.denials_only, 0);
    }

    /// Each run in turn, then all again.
    pub fn focus_next_run(&mut self) {
        let mut ids = self.runs.iter().map(|watched| &watched.run.id);
        if let Some(focus) = &self.focus {
            ids.find(|id| *id == focus);
        }
        (self.focus, self.scrolled) = (ids.next().cloned(), 0);
    }
}

impl Watched {
    /// Adds its new rows, each after its time, and its questions.
    fn refresh(&mut self, rows: &mut Vec<(String, (String, Row))>, questions: &mut Vec<Pending>) {
        // Looked at first, so that all that a dying run wrote is still read.
        let live = self.run.is_live();
        let pending = if live { user_socket::pending(&self.run).unwrap_or_default() } else { Vec::new() };
        self.state = match live {
            false => "killed",
            true if self.run.is_suspended() => "suspended",
            true if pending.is_empty() => "running",
            true => "asking",
        }
        .into();
        self.ended = (!live).then(Instant::now);
        questions.extend(pending);

        self.reader = self.reader.take().or_else(|| Reader::open(&self.run.dir).ok());
        let Some(reader) = &mut self.reader else { return };
        let _ = reader.skip_to_last(TAIL_BYTES);
        let workspace = crate::text::printable_path(&self.run.workspace) + "/";
        for record in std::iter::from_fn(|| reader.next_record().ok()?).take(MAX_ROWS) {
            for row in self.story.tell(&record) {
                let row = Row { text: shorten(&row.text, &workspace), ..row };
                rows.push((record.time.clone(), (self.run.id.clone(), row)));
            }
            if let Event::Exit(exit) = record.event {
                (self.state, self.ended) = (format!("exit {}", exit.status), Some(Instant::now()));
            }
        }
    }
}

/// A pane is narrow, so the usual starts of paths are left out. The log has them.
fn shorten(text: &str, workspace: &str) -> String {
    let short = |word: &str| match (word.strip_prefix(workspace), word.strip_prefix("/usr/bin/")) {
        (Some(rest), _) => format!("./{rest}"),
        (_, Some(name)) if !name.contains('/') => name.to_owned(),
        _ => word.to_owned(),
    };
    let start: String = text.chars().take(MAX_ROW_LENGTH).collect();
    start.split(' ').map(short).collect::<Vec<_>>().join(" ")
}
