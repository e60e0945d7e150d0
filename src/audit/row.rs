//! Events in words, safe to show on a terminal.

use std::fmt::Write;
use std::time::SystemTime;

use serde_json::Value;

use super::event::{Checkpoint, Decision, Event, Net, ToolCall};
use super::line::Record;
use crate::text::{command_line, printable, size};
use crate::tier::Tier;

/// The fields of a tool's input that say most about a call, best first.
const TELLING_FIELDS: [&str; 9] =
    ["command", "cmd", "file_path", "filePath", "url", "query", "pattern", "path", "description"];

/// One line of `log` or `watch`.
#[derive(Debug, Clone)]
pub struct Row {
    /// Since the run's start, such as `1:05.3`.
    pub elapsed: String,
    pub verb: &'static str,
    /// The number of the step that it heads.
    pub step: Option<u32>,
    /// Whether it stands under a step.
    pub is_nested: bool,
    pub denied: bool,
    pub text: String,
}

impl Row {
    /// The verb, with its step's number and its indentation.
    pub fn label(&self) -> String {
        match self.step {
            Some(step) => format!("{} {step:<3}", self.verb),
            None => format!("{}{:<8}", if self.is_nested { "  " } else { "" }, self.verb),
        }
    }
}

impl std::fmt::Display for Row {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:>9}  {}  {}", self.elapsed, self.label(), self.text)
    }
}

/// Gives each of one run's records a row.
#[derive(Default)]
pub struct Formatter {
    /// The first record's time, unless set beforehand.
    pub start: Option<SystemTime>,
}

impl Formatter {
    pub fn tell(&mut self, record: &Record) -> Row {
        let time = humantime::parse_rfc3339(&record.time).unwrap_or(SystemTime::UNIX_EPOCH);
        let tenths =
            time.duration_since(*self.start.get_or_insert(time)).unwrap_or_default().as_millis() / 100;
        let elapsed = format!("{}:{:02}.{}", tenths / 600, tenths / 10 % 60, tenths % 10);
        let Facts { verb, mut text, decision, tier, reason } = facts(record);
        if let Some(tier) = tier.filter(|tier| *tier != Tier::Tools) {
            text.insert_str(0, &format!("[{tier}] "));
        }
        if let Some(reason) = reason {
            let _ = write!(text, " ({reason})");
        }
        if record.source.is_some() {
            text.push_str(" (the VM says)");
        }
        if record.clipped {
            text.push_str(" (clipped)");
        }
        let denied = decision == Some(Decision::Deny);
        let (verb, text) = if denied { ("DENIED", format!("{verb} {text}")) } else { (verb, text) };
        Row { elapsed, verb, step: None, is_nested: false, denied, text: printable(text) }
    }
}

#[derive(Default)]
struct Facts<'a> {
    verb: &'static str,
    text: String,
    decision: Option<Decision>,
    tier: Option<Tier>,
    reason: Option<&'a str>,
}

impl<'a> Facts<'a> {
    fn plain(verb: &'static str, text: String) -> Self {
        Self { verb, text, ..Self::default() }
    }

    fn decided(self, decision: Decision, tier: Tier, reason: &'a Option<String>) -> Self {
        Self { decision: Some(decision), tier: Some(tier), reason: reason.as_deref(), ..self }
    }
}

fn facts(record: &Record) -> Facts<'_> {
    match &record.event {
        Event::Start(start) => {
            let (command, profiles) = (command_line(&start.argv), start.profiles.join(", "));
            let text = format!("{command} in {} at {} (profiles: {profiles})", start.workspace, record.time);
            Facts::plain("start", text)
        }
        Event::Exec(exec) => {
            // The path stands for argv[0], which the caller is free to invent.
            let words = std::iter::once(&exec.path).chain(exec.argv.iter().skip(1));
            let text = command_line(words) + &digest(exec.sha256.as_deref());
            Facts::plain("run", text).decided(exec.decision, exec.tier, &exec.reason)
        }
        Event::Promote(promote) => {
            let text = promote.path.clone() + &digest(promote.sha256.as_deref());
            Facts::plain("promote", text).decided(promote.decision, promote.tier, &promote.reason)
        }
        Event::Net(net) => traffic(net).decided(net.decision, net.tier, &net.reason),
        Event::File(file) => Facts {
            decision: file.decision,
            reason: file.reason.as_deref(),
            ..Facts::plain("file", format!("{} {}", file.change, file.path))
        },
        Event::Host(host) => {
            let text = format!("{}: {}", host.name, command_line(&host.argv));
            Facts::plain("host", text).decided(host.decision, host.tier, &host.reason)
        }
        Event::Approval(approval) => {
            let scope = if approval.scope == "run" { "for this run" } else { &approval.scope };
            let text = format!("{} ({scope}, by {})", approval.question, approval.by);
            let verb = if approval.decision == Decision::Allow { "approved" } else { "asking to" };
            Facts { decision: Some(approval.decision), ..Facts::plain(verb, text) }
        }
        Event::Grant(grant) => {
            let scope = if grant.scope == "run" { "for this run" } else { &grant.scope };
            Facts::plain("granted", format!("{} {} ({scope}, by {})", grant.what, grant.value, grant.by))
        }
        Event::Turn(turn) => {
            let calls = turn.tools.iter().map(|call| format!("{} {}; ", call.name, gist(call)));
            let (input, output) = (turn.tokens.input, turn.tokens.output);
            Facts::plain("turn", format!("{}{input} tokens in, {output} out", calls.collect::<String>()))
        }
        Event::Checkpoint(checkpoint) => {
            let Checkpoint { changed, stored, milliseconds, .. } = checkpoint;
            Facts::plain("saved", format!("{changed} changed, {} copied in {milliseconds} ms", size(*stored)))
        }
        Event::Unknown => Facts::plain("unknown", "an event of a later agentbox: --json shows it".into()),
        Event::Exit(exit) => Facts {
            reason: exit.reason.as_deref(),
            ..Facts::plain("exit", format!("status {}", exit.status))
        },
    }
}

fn traffic(net: &Net) -> Facts<'static> {
    let (verb, mut text) = match (&net.method, &net.url) {
        (Some(method), Some(url)) => ("request", format!("{method} {url}")),
        _ if net.received.is_some() => ("close", format!("{}:{}", net.host, net.port)),
        _ => ("connect", format!("{}:{}", net.host, net.port)),
    };
    if let Some(status) = net.status {
        let _ = write!(text, " → {status}");
    }
    if let (Some(sent), Some(received)) = (net.sent, net.received) {
        let _ = write!(text, ", {} sent, {} received", size(sent), size(received));
    }
    Facts::plain(verb, text)
}

fn digest(sha256: Option<&str>) -> String {
    sha256.map_or_else(String::new, |hash| format!(" [sha256 {hash:.12}]"))
}

/// The command or the path of a call, else all of its input.
pub fn gist(call: &ToolCall) -> String {
    match TELLING_FIELDS.iter().find_map(|field| call.input.get(field)).unwrap_or(&call.input) {
        Value::String(text) => command_in_script(text).unwrap_or_else(|| text.clone()),
        Value::Array(words) => command_line(words.iter().filter_map(Value::as_str)),
        other => other.to_string(),
    }
}

/// Codex wraps each command in JavaScript. A script with several is shown whole.
fn command_in_script(script: &str) -> Option<String> {
    let [_, call] = script.split("exec_command(").collect::<Vec<_>>()[..] else { return None };
    let value = call.split_once("cmd")?.1.trim_start_matches(['"', ' ']).strip_prefix(':')?;
    serde_json::Deserializer::from_str(value).into_iter().next()?.ok()
}
