//! The file that names the log's last line, so that a cut tail shows.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::line::VERSION;
use crate::hash::sha256;

pub const HEAD_FILE: &str = "audit.head";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Head {
    pub seq: u64,
    /// In hex.
    pub sha256: [u8; 64],
}

impl Head {
    pub fn of_empty_log() -> Self {
        Self { seq: 0, sha256: [b'0'; 64] }
    }

    /// Moves on to the next line, given without its newline.
    pub fn advance(&mut self, line: &[u8]) {
        self.seq += 1;
        hex::encode_to_slice(sha256(line), &mut self.sha256).expect("32 bytes are 64 hex digits");
    }

    /// The text never gets shorter, so one write replaces all of it.
    pub fn store(&self, file: &File) -> io::Result<()> {
        let mut text = Vec::with_capacity(128);
        write!(text, r#"{{"version":{VERSION},"seq":{},"sha256":""#, self.seq)?;
        text.extend_from_slice(&self.sha256);
        text.extend_from_slice(b"\"}\n");
        file.write_all_at(&text, 0)
    }

    pub fn load(run_dir: &Path) -> Result<Self> {
        let path = run_dir.join(HEAD_FILE);
        let name = crate::text::printable_path(&path);
        let text = read_settled(&path).with_context(|| format!("cannot read {name}"))?;
        let damaged = || format!("{name} is damaged");
        let head: serde_json::Value = serde_json::from_slice(&text).with_context(damaged)?;
        check_version(head["version"].as_u64().with_context(damaged)?)?;
        let sha256 = head["sha256"].as_str().and_then(|hash| hash.as_bytes().try_into().ok());
        let (seq, sha256) = head["seq"].as_u64().zip(sha256).with_context(damaged)?;
        Ok(Self { seq, sha256 })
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
