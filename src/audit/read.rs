//! Reads a log a line at a time, also while it grows.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};

use super::event::{Event, StepCount};
use super::head::check_version;
use super::line::{LOG_FILE, MAX_LINE, Record};
use crate::text::{printable, printable_path};

pub struct Reader {
    file: BufReader<File>,
    /// The last line read; without a newline if the writer hasn't finished it.
    line: Vec<u8>,
    lines_read: u64,
}

/// The whole lines of a run's log, oldest first. It doesn't check the chain.
pub fn records(run_dir: &Path) -> Result<impl Iterator<Item = Result<Record>> + use<>> {
    let mut reader = Some(Reader::open(run_dir)?);
    Ok(std::iter::from_fn(move || {
        let next = reader.as_mut()?.next_record().transpose();
        reader.take_if(|_| matches!(next, Some(Err(_))));
        next
    }))
}

/// How many steps the log has so far.
pub fn count_steps(run_dir: &Path) -> Result<StepCount> {
    let mut count = StepCount::default();
    for record in records(run_dir)? {
        match record?.event {
            Event::Turn(turn) => count.turns = count.turns.max(turn.step.unwrap_or(0)),
            Event::Exec(exec) => count.commands = count.commands.max(exec.step.unwrap_or(0)),
            _ => {}
        }
    }
    Ok(count)
}

impl Reader {
    pub fn open(run_dir: &Path) -> Result<Self> {
        let path = run_dir.join(LOG_FILE);
        let file = File::open(&path).with_context(|| format!("cannot read {}", printable_path(&path)))?;
        Ok(Self { file: BufReader::new(file), line: Vec::new(), lines_read: 0 })
    }

    /// Moves to the first line that starts in the log's last `bytes`, if that is further on.
    pub fn skip_to_last(&mut self, bytes: u64) -> Result<()> {
        let start = self.file.get_ref().metadata()?.len().saturating_sub(bytes);
        if start > self.file.stream_position()? {
            self.file.seek(SeekFrom::Start(start))?;
            self.file.skip_until(b'\n')?;
            self.line.clear();
        }
        Ok(())
    }

    /// The next whole line. After `None`, a later call may find more.
    pub fn next_record(&mut self) -> Result<Option<Record>> {
        if self.line.ends_with(b"\n") {
            self.line.clear();
        }
        let number = self.lines_read + 1;
        let room = (MAX_LINE + 1).saturating_sub(self.line.len());
        (&mut self.file).take(room as u64).read_until(b'\n', &mut self.line)?;
        if !self.line.ends_with(b"\n") {
            ensure!(self.line.len() <= MAX_LINE, "line {number} is longer than any that agentbox writes");
            return Ok(None);
        }
        self.lines_read = number;
        if number == 1
            && let Ok(start) = serde_json::from_slice::<serde_json::Value>(self.line())
            && let Some(version) = start["version"].as_u64()
        {
            check_version(version)?;
        }
        let record = serde_json::from_slice(self.line());
        record
            .map(Some)
            .map_err(|error| anyhow!("line {number} is no event: {}", printable(error.to_string())))
    }

    /// The text of the last record, without its newline; after `None`, the unfinished line if any.
    pub fn line(&self) -> &[u8] {
        self.line.strip_suffix(b"\n").unwrap_or(&self.line)
    }
}
