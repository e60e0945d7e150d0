//! Appends to the chain.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Mutex;
use std::time::SystemTime;

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::Value;

use super::head::{HEAD_FILE, Head};
use super::{Event, LOG_FILE, MAX_LINE, Record, hash, inert_json};

/// Appends to one run's log, from any thread.
pub struct Log(Mutex<Chain>);

struct Chain {
    lines: File,
    head_file: File,
    head: Head,
    /// Why nothing more can be written.
    closed: Option<String>,
}

impl Log {
    pub fn create(run_dir: &Path) -> Result<Self> {
        let create = |name| File::options().write(true).create_new(true).mode(0o600).open(run_dir.join(name));
        let open = || -> io::Result<Chain> {
            // The head comes first: a log without one counts as tampered with.
            let (head_file, head) = (create(HEAD_FILE)?, Head::of_empty_log());
            head.store(&head_file)?;
            Ok(Chain { lines: create(LOG_FILE)?, head_file, head, closed: None })
        };
        let chain = open().with_context(|| format!("cannot start the audit log in {}", run_dir.display()))?;
        Ok(Self(Mutex::new(chain)))
    }

    /// After `exit`, or after one failure, every call fails: the log never has a gap.
    pub fn append(&self, event: &Event) -> io::Result<()> {
        let mut chain = self.0.lock().map_err(|_| io::Error::other("a writer of the log failed"))?;
        if let Some(reason) = &chain.closed {
            return Err(io::Error::other(reason.clone()));
        }
        let result = chain.append(event);
        chain.closed = match (&result, event) {
            (Err(error), _) => Some(error.to_string()),
            (Ok(()), Event::Exit(_)) => Some("the run has ended".into()),
            (Ok(()), _) => None,
        };
        result
    }
}

impl Chain {
    fn append(&mut self, event: &Event) -> io::Result<()> {
        let mut line = self.next_line(event, false)?;
        let mut limit = MAX_LINE / 2;
        while line.len() > MAX_LINE {
            let mut shorter = serde_json::to_value(event)?;
            clip(&mut shorter, limit);
            line = self.next_line(shorter, true)?;
            limit /= 2;
        }
        self.head = Head { seq: self.head.seq + 1, sha256: hash(line.as_bytes()) };
        line.push('\n');
        self.lines.write_all(line.as_bytes())?;
        self.head.store(&self.head_file)
    }

    fn next_line(&self, event: impl Serialize, clipped: bool) -> io::Result<String> {
        let time = humantime::format_rfc3339_millis(SystemTime::now().max(SystemTime::UNIX_EPOCH));
        let (seq, prev) = (self.head.seq + 1, self.head.sha256.clone());
        let json = serde_json::to_string(&Record { seq, time: time.to_string(), event, clipped, prev })?;
        Ok(inert_json(&json).into_owned())
    }
}

/// Cuts strings to `limit` bytes and lists to a sixteenth as many items. Every item keeps its start,
/// so that one long argument can't push the others out of the log.
fn clip(value: &mut Value, limit: usize) {
    match value {
        Value::String(text) if text.len() > limit => {
            text.truncate(text.floor_char_boundary(limit));
            text.push('…');
        }
        Value::Array(items) => {
            items.truncate(limit / 16);
            items.iter_mut().for_each(|item| clip(item, limit));
        }
        Value::Object(fields) => fields.values_mut().for_each(|field| clip(field, limit)),
        _ => {}
    }
}
