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

use super::event::Event;
use super::head::{HEAD_FILE, Head};
use super::line::{LOG_FILE, MAX_LINE, inert_json, is_plain};
use crate::text::size;

/// The disk is looked at each time that the log has grown by this much.
const STRIDE: u64 = 1 << 20;

/// Appends to one run's log, from any thread.
pub struct Log(Mutex<Chain>);

/// Why a log at its bound ends the run, with the remedy.
#[derive(Debug)]
pub struct Full(pub String);

impl std::fmt::Display for Full {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Full {}

struct Chain {
    lines: File,
    head_file: File,
    head: Head,
    line: Vec<u8>,
    size: u64,
    limit: u64,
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
            Ok(Chain {
                lines: create(LOG_FILE)?,
                head_file,
                head,
                line: Vec::new(),
                size: 0,
                limit: u64::MAX,
                closed: None,
            })
        };
        let chain = open().with_context(|| format!("cannot start the audit log in {}", run_dir.display()))?;
        Ok(Self(Mutex::new(chain)))
    }

    /// Past this size, or half of the room on its disk, the log takes only `exit`. Other events fail
    /// with [`Full`].
    pub fn limited_to(self, limit: u64) -> Self {
        crate::lock(&self.0).limit = limit;
        self
    }

    /// After `exit`, or after one failure, every call fails: the log never has a gap.
    pub fn append(&self, event: &Event) -> io::Result<()> {
        self.append_marked(event, b"")
    }

    pub fn append_for_guest(&self, event: &Event) -> io::Result<()> {
        self.append_marked(event, br#","source":"guest""#)
    }

    fn append_marked(&self, event: &Event, mark: &[u8]) -> io::Result<()> {
        let mut chain = self.0.lock().map_err(|_| io::Error::other("a writer of the log failed"))?;
        if let Some(reason) = &chain.closed {
            return Err(io::Error::other(reason.clone()));
        }
        if chain.size >= chain.limit && !matches!(event, Event::Exit(_)) {
            return Err(io::Error::other(chain.why_full()));
        }
        let result = chain.append(event, mark);
        chain.closed = match (&result, event) {
            (Err(error), _) => Some(error.to_string()),
            (Ok(()), Event::Exit(_)) => Some("the run has ended".into()),
            (Ok(()), _) => None,
        };
        result
    }
}

impl Chain {
    fn append(&mut self, event: &Event, mark: &[u8]) -> io::Result<()> {
        self.compose(event, mark, false)?;
        let mut limit = MAX_LINE / 2;
        while self.line.len() > MAX_LINE {
            let mut shorter = serde_json::to_value(event)?;
            clip(&mut shorter, limit);
            self.compose(&shorter, mark, true)?;
            limit /= 2;
        }
        self.head.advance(&self.line);
        self.line.push(b'\n');
        self.lines.write_all(&self.line)?;
        let before = self.size;
        self.size += self.line.len() as u64;
        if before / STRIDE != self.size / STRIDE && self.outweighs_free_space() {
            self.limit = 0;
        }
        self.head.store(&self.head_file)
    }

    /// Some file systems give no size at all.
    fn outweighs_free_space(&self) -> bool {
        rustix::fs::fstatvfs(&self.lines)
            .is_ok_and(|it| it.f_blocks > 0 && it.f_bavail * it.f_frsize < self.size)
    }

    fn why_full(&self) -> Full {
        Full(match self.limit {
            0 => format!(
                "stopped, since the audit log has taken {}, which is half of the room on its disk: \
                 free some space, or see `agentbox clean`",
                size(self.size)
            ),
            limit => format!(
                "stopped at the log limit of {}: raise limits.log if the work needs more",
                size(limit)
            ),
        })
    }

    /// Spells a [`super::Record`]. Every exec waits for this, so only the event goes through serde.
    fn compose(&mut self, event: &impl Serialize, mark: &[u8], clipped: bool) -> io::Result<()> {
        let Self { line, head, .. } = self;
        let time = humantime::format_rfc3339_millis(SystemTime::now().max(SystemTime::UNIX_EPOCH));
        line.clear();
        write!(line, r#"{{"seq":{},"time":"{time}""#, head.seq + 1)?;
        let event_start = line.len();
        serde_json::to_writer(&mut *line, event)?;
        // Without its braces, the event's fields are the line's.
        line[event_start] = b',';
        line.pop();
        if !is_plain(&line[event_start..]) {
            *line = inert_json(&String::from_utf8_lossy(line)).as_bytes().into();
        }
        line.extend_from_slice(mark);
        line.extend_from_slice(if clipped { br#","clipped":true,"prev":""# } else { br#","prev":""# });
        line.extend_from_slice(&head.sha256);
        line.extend_from_slice(br#""}"#);
        Ok(())
    }
}

/// Cuts strings to `limit` bytes and lists to a sixteenth as many items. Every item keeps its start,
/// so that one long argument can't push the others out of the log.
pub fn clip(value: &mut Value, limit: usize) {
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
