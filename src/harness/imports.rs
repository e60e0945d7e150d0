//! Prepares the conversations that only the harness itself can take in: rows of a database, or files
//! that its index must learn of.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::host_program::{Call, End, HostProgram};
use crate::policy::Harness;
use crate::policy::carry::found::{Importable, Stamp};
use crate::policy::tables::importer::Importer;
use crate::run::Run;
use crate::state::create_private_dir;
use crate::stored;
use crate::text::printable;

const MOST_BYTES: usize = 1 << 30;
pub const TIME_LIMIT: Duration = Duration::from_secs(300);
/// A row can be written a little after the time that it bears.
const OVERLAP: Duration = Duration::from_secs(10);

/// What the box has taken in.
#[derive(Default, Serialize, Deserialize)]
struct Progress {
    /// Of the host's database and its log, or of the record of the copied files.
    stamps: Vec<Stamp>,
    /// In milliseconds since 1970.
    since: u64,
}

/// A start of the harness that is due before CMD.
pub struct Import {
    pub importer: Importer,
    pub input: Vec<u8>,
    record: PathBuf,
    progress: Progress,
}

impl Import {
    /// Until then, each start tries again. An importer must bear getting the same twice.
    pub fn mark_done(&self) -> Result<()> {
        create_private_dir(self.record.parent().unwrap_or(&self.record))?;
        stored::save(&self.record, &self.progress)
    }
}

/// `None` if the host has nothing new. `copied` is the record of the conversations that are files.
pub fn prepare(run: &Run, harness: &Harness, source: &Importable, copied: &Path) -> Result<Option<Import>> {
    let watched = match &source.database {
        Some(path) => {
            vec![path.clone(), [path.as_os_str(), "-wal".as_ref()].join(std::ffi::OsStr::new("")).into()]
        }
        None => vec![copied.to_owned()],
    };
    let stamps: Vec<_> = watched.iter().flat_map(|it| it.metadata()).map(|it| Stamp::of(&it)).collect();
    let name = crate::hash::sha256_hex(format!("{source:?}"));
    let record = copied.with_file_name(format!("imported-{}.json", &name[..16]));
    let before: Progress = stored::load(&record).unwrap_or_default();
    if stamps == before.stamps {
        return Ok(None);
    }
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(OVERLAP);
    let progress = Progress { stamps, since: u64::try_from(now.as_millis())? };
    let mut import = Import { importer: source.importer.clone(), input: Vec::new(), record, progress };
    import.input = match &source.database {
        Some(path) => rows(run, path, source, before.since)?,
        None => source.importer.input.clone().into(),
    };
    if source.database.is_some() && import.input.is_empty() {
        return import.mark_done().map(|()| None);
    }
    let name = run.policy.command.first().map(Path::new).and_then(Path::file_name).unwrap_or_default();
    if name != harness.name.as_str() && harness.programs.iter().all(|it| it.value != name) {
        ensure!(!harness.carried.resumes, "only {} itself can take them in: run it once", harness.name);
        return Ok(None);
    }
    Ok(Some(import))
}

/// The database holds other projects' conversations and may hold tokens, so no box sees it, and the
/// harness's own code doesn't read it for us.
fn rows(run: &Run, database: &Path, source: &Importable, since: u64) -> Result<Vec<u8>> {
    let text = |path: &Path| path.to_str().map(String::from).context("a path isn't UTF-8");
    let (path, project) = (text(database)?, text(&run.policy.workspace)?);
    let request = json!({"path": path, "rows": source.rows, "project": project, "since": since}).to_string();
    let python = HostProgram::resolve(&run.policy, &run.plan, "reading their database", &["python3".into()])?;
    let args = ["-I", "-c", include_str!("rows.py")].map(String::from);
    let (args, stdin) = (Some(&args[..]), request.as_bytes());
    let output =
        python.run(Call { args, stdin, timeout: TIME_LIMIT, max_output: MOST_BYTES, cancel: None })?;
    let cause = match output.end {
        End::Exited(0) => return Ok(output.stdout),
        End::Exited(_) => last_line(&output.stderr),
        End::TooMuchOutput => "they are too large".into(),
        End::TimedOut | End::Cancelled => "it took too long".into(),
    };
    bail!("cannot read {}: {cause}", printable(path))
}

pub fn last_line(output: &[u8]) -> String {
    let line = output.trim_ascii().rsplit(|byte| *byte == b'\n').next().unwrap_or_default();
    printable(&line[..line.len().min(200)])
}

pub fn name_loss(run: &Run, error: &anyhow::Error) {
    run.notice(format!("left out: some of your conversations ({error:#})"));
}
