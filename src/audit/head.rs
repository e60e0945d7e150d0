//! The file that names the log's last line, so that a cut tail shows.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::{VERSION, first_prev};

pub const HEAD_FILE: &str = "audit.head";

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
pub struct Head {
    pub seq: u64,
    pub sha256: String,
}

impl Head {
    pub fn of_empty_log() -> Self {
        Self { seq: 0, sha256: first_prev() }
    }

    /// The text has a fixed length, so one write replaces all of it.
    pub fn store(&self, file: &File) -> io::Result<()> {
        let Self { seq, sha256 } = self;
        let text = format!("{{\"version\":{VERSION},\"sha256\":\"{sha256}\",\"seq\":{seq:<20}}}\n");
        file.write_all_at(text.as_bytes(), 0)
    }

    pub fn load(run_dir: &Path) -> Result<Self> {
        let path = run_dir.join(HEAD_FILE);
        let name = crate::text::printable_path(&path);
        let text = read_settled(&path).with_context(|| format!("cannot read {name}"))?;
        let damaged = || format!("{name} is damaged");
        let head: serde_json::Value = serde_json::from_slice(&text).with_context(damaged)?;
        check_version(head["version"].as_u64().with_context(damaged)?)?;
        serde_json::from_value(head).with_context(damaged)
    }
}

pub fn check_version(version: u64) -> Result<()> {
    ensure!(
        version == u64::from(VERSION),
        "this log has format {version}, and this agentbox reads format {VERSION}: use the agentbox that wrote it"
    );
    Ok(())
}

/// A read can overlap a live run's write and get half of each, so two reads must agree.
fn read_settled(path: &Path) -> io::Result<Vec<u8>> {
    let mut last = Vec::new();
    for _ in 0..1000 {
        let mut text = Vec::new();
        File::open(path)?.take(1024).read_to_end(&mut text)?;
        if text == last {
            break;
        }
        last = text;
    }
    Ok(last)
}
