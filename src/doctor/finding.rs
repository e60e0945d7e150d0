//! One row of a report on the machine or on a box.

use std::fmt;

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
    pub(super) fn new(status: Status, subject: &'static str, detail: impl Into<String>) -> Self {
        Self { status, subject, detail: detail.into(), remedy: Vec::new() }
    }

    pub(super) fn fix(mut self, remedy: impl AsRef<str>) -> Self {
        self.remedy.extend(remedy.as_ref().lines().map(str::to_owned));
        self
    }

    pub(super) fn into_message(self) -> String {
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
