//! What came in from the user's settings, and what didn't.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use serde::Serialize;

use crate::policy::network::Endpoint;

#[derive(Debug, Clone, Default)]
pub struct Imported {
    /// The copies, by their path in the box.
    pub files: BTreeMap<PathBuf, Vec<u8>>,
    pub variables: BTreeMap<String, String>,
    /// The user's part of git's configuration.
    pub git_config: String,
    /// By tool, the settings that move one of its caches.
    pub cache_settings: HashMap<String, Vec<(String, String)>>,
    /// The servers that a mirror's rule opens.
    pub mirrors: Vec<Endpoint>,
    /// By host, why a public registry is closed.
    pub closed: BTreeMap<String, String>,
    /// Where the box has each cache, and where the host has it.
    pub caches: BTreeMap<PathBuf, PathBuf>,
    /// For `check`.
    pub notes: Vec<Note>,
    /// What the user must hear at start.
    pub warnings: Vec<String>,
    /// How often something was left out aloud, counting each tool that reads it.
    pub losses: usize,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Note {
    /// Such as `git` or `npm`.
    pub tool: String,
    pub outcome: Outcome,
    /// A file, a variable, a key or a URL. Never a credential.
    pub subject: String,
    pub reason: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Copied,
    Granted,
    Placeholder,
    Mirror,
    Closed,
    Cache,
    LeftOut,
}

impl Imported {
    pub fn note(&mut self, tool: &str, outcome: Outcome, subject: String, reason: Option<String>) {
        let note = Note { tool: tool.into(), outcome, subject, reason };
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    pub fn leave_out(&mut self, tool: &str, subject: String, reason: &str) {
        self.note(tool, Outcome::LeftOut, subject, Some(reason.into()));
    }

    /// For what the work is likely to miss.
    pub fn leave_out_aloud(&mut self, tool: &str, subject: String, reason: &str) {
        self.warn(format!("{subject} is left out: {reason}"));
        self.losses += 1;
        self.leave_out(tool, subject, reason);
    }

    /// The box's connections take the proxy of agentbox's own variables, and never a tool's.
    pub fn miss_proxy(&mut self, is_set: impl Fn(&str) -> bool, source: &str) {
        let names = ["HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy"];
        if !names.into_iter().any(is_set) {
            self.warn(format!(
                "the proxy of {source} is left out: if you need it, set HTTPS_PROXY for agentbox"
            ));
        }
    }

    fn warn(&mut self, warning: String) {
        let warning = crate::text::printable(warning);
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }
}

impl std::fmt::Display for Note {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let outcome = match self.outcome {
            Outcome::Copied => "copied",
            Outcome::Granted => "granted",
            Outcome::Placeholder => "placeholder",
            Outcome::Mirror => "mirror",
            Outcome::Closed => "closed",
            Outcome::Cache => "cache",
            Outcome::LeftOut => "left out",
        };
        let reason = self.reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
        f.write_str(&crate::text::printable(format!("{:7} {outcome:11} {}{reason}", self.tool, self.subject)))
    }
}
