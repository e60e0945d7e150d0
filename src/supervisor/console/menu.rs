//! agentbox's own menu: what the user can say yes to, and the keys that do it.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::view::{self, View};
use crate::approvals::{Answer, Hold};
use crate::key::Key;
use crate::policy::grant::Grant;
use crate::supervisor::grant::Grants;
use crate::supervisor::terminal::input::{Kind, PASTE_END, PASTE_START, Token};
use crate::text::printable;

/// For this long after the list changes, no key says yes. The terminal may still be answering what the
/// box asked it, and a key that is held down must not answer the next question.
const SETTLE_TIME: Duration = Duration::from_millis(250);
const MAX_LINE: usize = 4096;

pub enum Next {
    Wait,
    Draw,
    Leave,
}

enum Subject {
    /// By its id.
    Question(String),
    Grant(Grant),
}

struct Item {
    heading: &'static str,
    text: String,
    subject: Subject,
}

/// A grant whose value the user types.
#[derive(Clone, Copy)]
enum Form {
    Host,
    HostPort,
    Publish,
    Read,
    Write,
}

impl Form {
    fn on_key(key: char) -> Option<Self> {
        let forms = [Self::Host, Self::HostPort, Self::Publish, Self::Read, Self::Write];
        "hlpow".find(key).map(|index| forms[index])
    }

    fn prompt(self) -> &'static str {
        match self {
            Self::Host => "Host to allow",
            Self::HostPort => "Port of your machine to open",
            Self::Publish => "Port of the box to publish",
            Self::Read => "Path to read",
            Self::Write => "Path to write",
        }
    }

    fn grant(self, text: &str, base: &Path, home: &Path) -> Result<Grant> {
        let port = || text.parse().with_context(|| format!("`{}` is no port number", printable(text)));
        let path = || Grant::absolute(Path::new(text), base, home);
        Ok(match self {
            Self::Host => Grant::Allow(text.into()),
            Self::HostPort => Grant::HostPort(port()?),
            Self::Publish => Grant::Publish(port()?),
            Self::Read => Grant::Read(path()?),
            Self::Write => Grant::Write(path()?),
        })
    }
}

pub struct Menu<'a> {
    grants: &'a Grants,
    /// It changes only at the user's own action, so a key means what the screen said.
    items: Vec<Item>,
    listed: Instant,
    selected: usize,
    page: usize,
    typing: Option<(Form, String)>,
    message: Vec<String>,
    _hold: Hold<'a>,
}

impl<'a> Menu<'a> {
    pub fn open(grants: &'a Grants) -> Self {
        let _hold = grants.approvals.hold();
        let (items, message) = (items(grants), grants.moved_ports());
        Self { grants, items, listed: Instant::now(), selected: 0, page: 0, typing: None, message, _hold }
    }

    pub fn take(&mut self, token: &Token, (columns, _): (usize, usize)) -> Next {
        if self.typing.is_some() {
            return self.edit(token);
        }
        let last = self.items.len().saturating_sub(1);
        match token.kind {
            Kind::Press(Key::Char('q') | Key::Escape | Key::Ctrl('c')) => Next::Leave,
            Kind::Press(Key::Up) | Kind::Burst(Key::Up) => self.select(self.selected.saturating_sub(1)),
            Kind::Press(Key::Down) | Kind::Burst(Key::Down) => self.select(last.min(self.selected + 1)),
            Kind::Press(Key::Char(key)) => self.press(key, columns),
            _ => Next::Wait,
        }
    }

    fn select(&mut self, index: usize) -> Next {
        (self.selected, self.page) = (index, 0);
        Next::Draw
    }

    fn press(&mut self, key: char, columns: usize) -> Next {
        if let Some(form) = Form::on_key(key) {
            self.typing = Some((form, String::new()));
            return Next::Draw;
        }
        let (index, answer) = match key {
            ' ' => {
                self.page += 1;
                return Next::Draw;
            }
            'y' => (self.selected, Answer::Once),
            'r' => (self.selected, Answer::ForRun),
            'a' => (self.selected, Answer::Always),
            'n' => (self.selected, Answer::Deny),
            'N' => (self.selected, Answer::DenyForRun),
            '1'..='9' => (key as usize - '1' as usize, Answer::Once),
            _ => return Next::Wait,
        };
        let Some(item) = self.items.get(index).filter(|_| self.listed.elapsed() >= SETTLE_TIME) else {
            return Next::Wait;
        };
        // Its end may be what matters, and only the selected row is shown whole.
        if index != self.selected && !view::fits(&item.text, columns) {
            return self.select(index);
        }
        let outcome = match &item.subject {
            Subject::Question(id) => self.grants.approvals.answer(id, answer).map(|_| Vec::new()),
            Subject::Grant(grant) if answer.allows() => self.grant(grant.clone(), answer == Answer::Always),
            Subject::Grant(_) => return Next::Wait,
        };
        self.conclude(outcome)
    }

    fn edit(&mut self, token: &Token) -> Next {
        let Some((form, line)) = &mut self.typing else { return Next::Wait };
        match token.kind {
            Kind::Press(Key::Escape | Key::Ctrl('c')) => self.typing = None,
            Kind::Press(Key::Enter) if line.trim().is_empty() => self.typing = None,
            Kind::Press(Key::Enter) => {
                let run = &self.grants.approvals.run;
                let grant = form.grant(line.trim(), &run.plan.directory, &run.policy.dirs.home);
                self.typing = None;
                let outcome = grant.and_then(|grant| self.grant(grant, false));
                return self.conclude(outcome);
            }
            Kind::Press(Key::Backspace) | Kind::Burst(Key::Backspace) => drop(line.pop()),
            Kind::Press(Key::Ctrl('u')) => line.clear(),
            _ if line.len() > MAX_LINE => return Next::Wait,
            Kind::Press(Key::Char(sign)) | Kind::Burst(Key::Char(sign)) => line.push(sign),
            Kind::Paste => {
                let text = &token.bytes[PASTE_START.len()..token.bytes.len() - PASTE_END.len()];
                line.push_str(String::from_utf8_lossy(text).trim());
            }
            _ => return Next::Wait,
        }
        Next::Draw
    }

    fn grant(&self, grant: Grant, always: bool) -> Result<Vec<String>> {
        Ok(self.grants.give(&[grant], always, "the menu")?.notes)
    }

    /// The menu stays only while it has something to say or to ask.
    fn conclude(&mut self, outcome: Result<Vec<String>>) -> Next {
        self.message = outcome.unwrap_or_else(|error| vec![format!("{error:#}")]);
        (self.items, self.listed) = (items(self.grants), Instant::now());
        let asks = self.items.iter().any(|item| matches!(item.subject, Subject::Question(_)));
        if self.message.is_empty() && !asks { Next::Leave } else { self.select(0) }
    }

    pub fn screen(&self, size: (usize, usize)) -> String {
        let (message, help) = match &self.typing {
            Some((form, line)) => {
                (vec![format!("{}: {}_", form.prompt(), printable(line))], vec!["Enter grant   Esc cancel"])
            }
            None => (self.message.iter().map(printable).collect(), self.help()),
        };
        let view = View {
            title: format!(" agentbox: run {} is paused", self.grants.approvals.run.id),
            rows: self.items.iter().map(|item| (item.heading, item.text.as_str())).collect(),
            selected: self.selected,
            page: self.page,
            message: &message,
            help,
        };
        view.draw(size)
    }

    fn help(&self) -> Vec<&'static str> {
        let for_item = self.items.get(self.selected).map(|item| match item.subject {
            Subject::Question(_) => {
                "y or 1-9 allow once   r for this run   a always   n deny   N for this run"
            }
            Subject::Grant(_) => "y or 1-9 grant for this run   a always",
        });
        let always =
            ["h host   l local port   p publish   o read a path   w write a path", "q back to the box"];
        for_item.into_iter().chain(always).collect()
    }
}

fn items(grants: &Grants) -> Vec<Item> {
    let questions = grants.approvals.pending().into_iter().map(|pending| Item {
        heading: "Waiting for you",
        text: pending.question,
        subject: Subject::Question(pending.id),
    });
    let offer =
        |heading, grant: Grant| Item { heading, text: grant.to_string(), subject: Subject::Grant(grant) };
    let denials = grants.recent_denials().into_iter().map(|grant| offer("Denied lately", grant));
    let servers = grants.unpublished_servers().into_iter().map(|grant| offer("Listening in the box", grant));
    questions.chain(denials).chain(servers).collect()
}
