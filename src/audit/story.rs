//! The short form of a log: its steps, what happened under each, and totals.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use super::event::{Checkpoint, Decision, Event, Exec, File, Net, Occasion, StepCount, Tokens, Turn};
use super::fold::Fold;
use super::housekeeping::{Classifier, Purpose};
use super::line::Record;
use super::row::{Formatter, Row, gist};
use crate::text::{printable, size, some_of};
use crate::tier::Tier;

const COMMANDS_IN_A_STEP: usize = 3;
const CONNECTIONS_IN_A_STEP: usize = 6;
const LONGEST_TEXT: usize = 240;
/// After this, a program that was folded is shown again.
const PAUSE: Duration = Duration::from_secs(10);
const MAX_HELD: usize = 1000;

/// What the steps are.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Numbering {
    Turns,
    Commands,
    /// The run has none, or it is too early to say.
    None,
}

pub struct Story {
    formatter: Formatter,
    numbering: Numbering,
    rows: Vec<Row>,
    /// The last record's, for the rows that sum up.
    elapsed: String,
    last_time: Option<SystemTime>,
    is_in_step: bool,
    classifier: Classifier,
    commands: Fold,
    connections: Fold,
    denials: Fold,
    /// Whether the model is answering. A harness may start on a call before its turn is logged.
    awaits_turn: bool,
    held: Vec<Record>,
    /// From the exit report, for a run that had no checkpoints to tell them.
    files: Vec<File>,
    totals: Totals,
}

#[derive(Default)]
struct Totals {
    steps: u32,
    commands: u64,
    housekeeping: u64,
    connections: u64,
    files: u64,
    denied: u64,
    telemetry: u64,
    received: u64,
    sent: u64,
    tokens: Tokens,
    has_checkpoints: bool,
}

impl Story {
    /// `count` is of the steps that the log has so far. `start` defaults to the first record's time.
    pub fn new(count: StepCount, is_over: bool, start: Option<SystemTime>) -> Self {
        let numbering = match count {
            StepCount { turns: 1.., .. } => Numbering::Turns,
            StepCount { commands: 1.., .. } if is_over => Numbering::Commands,
            _ => Numbering::None,
        };
        Self {
            formatter: Formatter { start },
            numbering,
            rows: Vec::new(),
            elapsed: String::new(),
            last_time: None,
            is_in_step: false,
            classifier: Classifier::default(),
            commands: Fold::default(),
            connections: Fold::default(),
            denials: Fold::default(),
            awaits_turn: false,
            held: Vec::new(),
            files: Vec::new(),
            totals: Totals::default(),
        }
    }

    /// The rows that this record adds, if any.
    pub fn tell(&mut self, record: &Record) -> Vec<Row> {
        let is_early = |exec: &Exec| {
            let is_unexplained = || self.awaits_turn && exec.command && !self.classifier.is_called_for(exec);
            exec.decision == Decision::Allow && (!self.held.is_empty() || is_unexplained())
        };
        match &record.event {
            Event::Exec(exec) if self.held.len() < MAX_HELD && is_early(exec) => {
                self.held.push(record.clone())
            }
            Event::Turn(turn) => {
                self.turn(record, turn);
                self.release();
            }
            Event::Exec(_) | Event::Checkpoint(_) | Event::Exit(_) => {
                self.release();
                self.add(record);
            }
            _ => self.add(record),
        }
        std::mem::take(&mut self.rows)
    }

    /// The last rows of a log that has no `exit`.
    pub fn finish(&mut self) -> Vec<Row> {
        self.release();
        self.sum_up();
        std::mem::take(&mut self.rows)
    }

    fn release(&mut self) {
        if !self.held.is_empty() {
            self.awaits_turn = false;
        }
        std::mem::take(&mut self.held).iter().for_each(|record| self.add(record));
    }

    fn add(&mut self, record: &Record) {
        let time = humantime::parse_rfc3339(&record.time).ok();
        let pause = time
            .zip(std::mem::replace(&mut self.last_time, time))
            .and_then(|(now, last)| now.duration_since(last).ok());
        if !self.is_in_step && pause.is_some_and(|pause| pause > PAUSE) {
            self.close_folds();
        }
        let row = self.formatter.tell(record);
        self.elapsed.clone_from(&row.elapsed);
        match &record.event {
            Event::Net(Net { telemetry: true, .. }) => self.totals.telemetry += 1,
            _ if row.denied => {
                self.totals.denied += 1;
                if self.denials.admits(&cut(&row.text), usize::MAX) {
                    self.push(row);
                }
            }
            Event::Exec(exec) => self.exec(exec, row),
            Event::Promote(promote) if promote.tier == Tier::Harness => {}
            Event::Promote(promote) => self.push_command(&promote.path, row),
            Event::Net(net) => self.net(net, row),
            Event::File(file) => self.file(file, row),
            Event::Checkpoint(checkpoint) => self.checkpoint(checkpoint),
            Event::Exit(_) => {
                self.sum_up();
                self.push(row);
            }
            _ => self.push(row),
        }
    }

    fn turn(&mut self, record: &Record, turn: &Turn) {
        let tokens = &mut self.totals.tokens;
        tokens.input = tokens.input.saturating_add(turn.tokens.input);
        tokens.output = tokens.output.saturating_add(turn.tokens.output);
        self.awaits_turn = false;
        let Some(step) = turn.step else { return };
        self.numbering = Numbering::Turns;
        self.begin_step(step);
        let row = self.formatter.tell(record);
        for call in &turn.tools {
            let gist = gist(call);
            self.classifier.note_call(&gist);
            let text = cut(&printable(format!("{}: {gist}", call.name)));
            self.rows.push(Row { verb: "step", step: Some(step), text, ..row.clone() });
        }
    }

    fn begin_step(&mut self, step: u32) {
        self.close_folds();
        (self.is_in_step, self.totals.steps) = (true, step);
    }

    fn exec(&mut self, exec: &Exec, row: Row) {
        self.totals.commands += 1;
        let purpose = self.classifier.classify(exec);
        match (self.numbering, exec.step) {
            (Numbering::Commands, Some(step)) => {
                self.begin_step(step);
                self.rows.push(Row { verb: "step", step: Some(step), text: cut(&row.text), ..row });
            }
            (Numbering::Turns, _) if purpose == Purpose::Call => {}
            (Numbering::Turns, _) if purpose == Purpose::Housekeeping => self.totals.housekeeping += 1,
            _ if exec.tier == Tier::Harness => self.totals.housekeeping += 1,
            _ => self.push_command(&exec.path, row),
        }
    }

    fn push_command(&mut self, path: &str, row: Row) {
        let most = if self.is_in_step { COMMANDS_IN_A_STEP } else { usize::MAX };
        if self.commands.admits(&printable(path.rsplit('/').next().unwrap_or(path)), most) {
            self.push(Row { text: cut(&row.text), ..row });
        }
    }

    fn net(&mut self, net: &Net, row: Row) {
        let (is_request, has_ended) = (net.url.is_some(), net.received.is_some());
        if !is_request {
            self.totals.connections += u64::from(!has_ended);
            self.totals.sent = self.totals.sent.saturating_add(net.sent.unwrap_or(0));
            self.totals.received = self.totals.received.saturating_add(net.received.unwrap_or(0));
        }
        // A request's end has its status. A connection may last as long as the run.
        let is_telling = is_request == has_ended;
        let most = if self.is_in_step { CONNECTIONS_IN_A_STEP } else { usize::MAX };
        if is_telling && net.tier != Tier::Harness && self.connections.admits(&printable(&net.host), most) {
            self.push(Row { text: cut(&row.text), ..row });
        }
    }

    fn file(&mut self, file: &File, row: Row) {
        self.totals.files += 1;
        if let Some(reason) = &file.reason {
            if self.is_in_step {
                self.close_step();
            }
            if self.commands.admits(&printable(reason), usize::MAX) {
                self.push(row);
            }
        } else if !self.totals.has_checkpoints && self.files.len() < MAX_HELD {
            self.files.push(file.clone());
        }
    }

    fn checkpoint(&mut self, checkpoint: &Checkpoint) {
        self.totals.has_checkpoints = true;
        self.awaits_turn = checkpoint.at == Occasion::Request && self.numbering == Numbering::Turns;
        if checkpoint.changed > 0 {
            self.close_folds();
            self.push_changes(&checkpoint.changes, checkpoint.changed);
        }
    }

    fn push_changes(&mut self, files: &[File], total: u64) {
        let mut groups: BTreeMap<String, Vec<String>> = BTreeMap::new();
        files.iter().for_each(|file| groups.entry(file.change.clone()).or_default().push(file.path.clone()));
        let group = |(change, paths): (String, Vec<String>)| format!("{change} {}", some_of(&paths));
        let mut parts: Vec<_> = groups.into_iter().map(group).collect();
        if total > files.len() as u64 {
            parts.push(format!("{total} in all"));
        }
        self.push_own("files", printable(parts.join("; ")));
    }

    fn close_folds(&mut self) {
        for folded in [self.commands.close(), self.connections.close()].into_iter().flatten() {
            self.push_own("and", folded);
        }
        if let Some(text) = self.denials.close() {
            self.push(Row { denied: true, ..self.own_row("DENIED", text) });
        }
    }

    fn close_step(&mut self) {
        self.close_folds();
        self.is_in_step = false;
    }

    fn sum_up(&mut self) {
        self.close_step();
        let files = std::mem::take(&mut self.files);
        if !files.is_empty() {
            self.push_changes(&files, if files.len() < MAX_HELD { 0 } else { self.totals.files });
        }
        self.push_own("total", self.totals.describe());
    }

    fn own_row(&self, verb: &'static str, text: String) -> Row {
        Row { elapsed: self.elapsed.clone(), verb, step: None, is_nested: false, denied: false, text }
    }

    fn push_own(&mut self, verb: &'static str, text: String) {
        self.push(self.own_row(verb, text));
    }

    fn push(&mut self, row: Row) {
        self.rows.push(Row { is_nested: self.is_in_step, ..row });
    }
}

impl Totals {
    fn describe(&self) -> String {
        let counted = |count: u64, noun: &str| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
        let mut parts = Vec::new();
        if self.steps > 0 {
            parts.push(counted(self.steps.into(), "step"));
        }
        parts.push(match self.housekeeping {
            0 => counted(self.commands, "command"),
            own => format!("{} ({own} the harness's own)", counted(self.commands, "command")),
        });
        if self.connections > 0 {
            let (count, sent, received) =
                (counted(self.connections, "connection"), size(self.sent), size(self.received));
            parts.push(format!("{count} ({sent} sent, {received} received)"));
        }
        if self.tokens != Tokens::default() {
            parts.push(format!("{} tokens in and {} out", self.tokens.input, self.tokens.output));
        }
        parts.push(format!("{} changed", counted(self.files, "file")));
        parts.push(match self.telemetry {
            0 => format!("{} denied", self.denied),
            telemetry => format!("{} denied (and {telemetry} to telemetry hosts)", self.denied),
        });
        parts.join(", ")
    }
}

/// The end stays, so that one long argument doesn't hide those after it.
fn cut(text: &str) -> String {
    if text.len() <= LONGEST_TEXT {
        return text.to_owned();
    }
    let (end, resume) = (LONGEST_TEXT * 2 / 3, text.len() - LONGEST_TEXT / 3);
    format!("{}…{}", &text[..text.floor_char_boundary(end)], &text[text.ceil_char_boundary(resume)..])
}
