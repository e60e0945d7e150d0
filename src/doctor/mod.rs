//! What this machine lacks, and the remedy.

mod diagnosis;
mod machine;
mod probe;
mod scratch;
mod trial;

use std::fmt;
use std::path::Path;

pub use probe::{perform_input, probe, start_as_tool};
pub use trial::Trial;

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// A box starts, with less than it could have.
    Warn,
    Fail,
}

#[derive(Debug, Clone, serde::Serialize)]
pub struct Finding {
    pub status: Status,
    pub subject: &'static str,
    pub detail: String,
    /// Lines; none where nothing is wrong or nothing can be done.
    pub remedy: Vec<String>,
}

impl Finding {
    fn new(status: Status, subject: &'static str, detail: impl Into<String>) -> Self {
        Self { status, subject, detail: detail.into(), remedy: Vec::new() }
    }

    fn fix(mut self, remedy: impl AsRef<str>) -> Self {
        self.remedy.extend(remedy.as_ref().lines().map(str::to_owned));
        self
    }

    fn into_message(self) -> String {
        format!("{}\n  fix: {}", self.detail, self.remedy.join("\n       "))
    }
}

/// A row of the report, without the last newline.
impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let status = match self.status {
            Status::Ok => "ok",
            Status::Warn => "warn",
            Status::Fail => "FAIL",
        };
        write!(f, "{status:<5} {:<16} {}", self.subject, self.detail)?;
        for (index, line) in self.remedy.iter().enumerate() {
            write!(f, "\n{:22} {}{line}", "", if index == 0 { "fix: " } else { "     " })?;
        }
        Ok(())
    }
}

/// Everything that `agentbox doctor` reports.
pub fn examine() -> Vec<Finding> {
    let mut findings = diagnosis::diagnose(&machine::Machine::inspect());
    if findings.iter().all(|finding| finding.status != Status::Fail) {
        findings.extend(scratch::try_real_boxes());
    }
    findings
}

/// Lines of advice for a box that failed to start; none if the machine isn't the cause.
pub fn advice() -> Vec<String> {
    let findings = diagnosis::diagnose(&machine::Machine::inspect());
    findings.into_iter().filter(|finding| finding.status == Status::Fail).map(Finding::into_message).collect()
}

/// What `run` should say at its start about this workspace's file system.
pub fn workspace_warning(workspace: &Path) -> Option<String> {
    machine::is_on_windows_drive(workspace).then(|| diagnosis::windows_drive().into_message())
}
