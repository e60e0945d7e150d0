//! Checks the chain against its head.

use std::path::Path;

use anyhow::{Result, ensure};

use super::event::Event;
use super::head::Head;
use super::read::Reader;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Exited(u8),
    /// The run is live, or was killed.
    Unfinished,
}

#[derive(Debug)]
pub struct Verified {
    pub events: u64,
    /// Of the last line, which vouches for all before it.
    pub sha256: String,
    pub ending: Ending,
}

/// Fails unless the log is what the run wrote, all of it.
pub fn verify(run_dir: &Path) -> Result<Verified> {
    // A live run moves the head while we read. The log must reach the earlier head, and may pass the
    // later one only by the line whose head is still to be written.
    let earlier = Head::load(run_dir)?;
    let mut reader = Reader::open(run_dir)?;
    let (mut last, mut ending) = (Head::of_empty_log(), Ending::Unfinished);
    while let Some(record) = reader.next_record()? {
        let (before, number) = (last.seq, last.seq + 1);
        ensure!(ending == Ending::Unfinished, "line {number} was added after the run's end");
        ensure!(
            record.seq == number,
            "line {number} holds event {}: lines were removed, added or reordered",
            record.seq
        );
        ensure!(record.prev.as_bytes() == last.sha256, "line {before} or line {number} was edited");
        last.advance(reader.line());
        ensure!(number != earlier.seq || last == earlier, "line {number} was edited");
        if let Event::Exit(exit) = record.event {
            ending = Ending::Exited(exit.status);
        }
    }
    let (events, torn) = (last.seq, !reader.line().is_empty());
    ensure!(events >= earlier.seq, "its tail was cut: it has {events} of {} events", earlier.seq);
    ensure!(!torn || ending == Ending::Unfinished, "text was added after the run's end");
    let later = Head::load(run_dir)?;
    let ahead = (events + u64::from(torn)).saturating_sub(later.seq);
    ensure!(ahead <= 1, "lines were added after line {}", later.seq);
    if events > later.seq {
        ending = Ending::Unfinished;
    }
    Ok(Verified { events, sha256: String::from_utf8_lossy(&last.sha256).into(), ending })
}
