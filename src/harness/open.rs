//! The order in which the harness's home is filled at the start of a run.

use std::io::{IsTerminal, stdout};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, TryRecvError};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::Result;

use super::conversations::Lister;
use super::imports::{self, Import};
use super::losses::GUARD_WARNING;
use super::sync::{Home, Kind};
use crate::policy::carry::found::PLAIN_RECORD;
use crate::policy::{Harness, List};
use crate::run::Run;
use crate::stored;
use crate::within::is_within;

/// What the host had of the settings at the last start.
const RECORD: &str = "carried.json";
/// How long the box's start has the processors to itself. No harness is up by then.
const HEAD_START: Duration = Duration::from_millis(30);
/// How long a warning about a guard is shown, before a full-screen harness covers it.
const READING_TIME: Duration = Duration::from_secs(3);

/// Conversations that are still being copied. Dropping it leaves the rest to the next start.
#[derive(Default)]
pub struct Copying(Option<(mpsc::Sender<()>, JoinHandle<()>)>);

impl Drop for Copying {
    fn drop(&mut self) {
        if let Some((keep_going, thread)) = self.0.take() {
            drop(keep_going);
            let _ = thread.join();
        }
    }
}

/// Once it returns, the settings are in place, and so are the conversations if CMD resumes one, but for
/// the imports.
pub fn open(run: &Arc<Run>) -> Result<(Copying, Vec<Import>)> {
    let Some(harness) = &run.policy.harness else { return Ok(Default::default()) };
    copy_settings(run, harness)?;
    if run.plan.warnings.iter().any(|line| line.starts_with(GUARD_WARNING)) && stdout().is_terminal() {
        std::thread::sleep(READING_TIME);
    }
    let copying = start_copying(run, harness)?;
    let prepare = |source| {
        let prepared = imports::prepare(run, harness, source, &conversations_record(run, harness));
        prepared.inspect_err(|error| imports::name_loss(run, error)).ok().flatten()
    };
    Ok((copying, harness.carried.imports.iter().filter_map(prepare).collect()))
}

fn start_copying(run: &Arc<Run>, harness: &Harness) -> Result<Copying> {
    let has_none = harness.carried.conversations.is_empty() && harness.carried.shared_lines.is_empty();
    if run.policy.mode.ephemeral || (has_none && !conversations_record(run, harness).exists()) {
        return Ok(Copying::default());
    }
    if harness.carried.resumes {
        copy_conversations(run, &|| false);
        return Ok(Copying::default());
    }
    let (run, (keep_going, ended)) = (Arc::clone(run), mpsc::channel());
    let copy = move || {
        if ended.recv_timeout(HEAD_START) == Err(RecvTimeoutError::Timeout) {
            copy_conversations(&run, &|| ended.try_recv() == Err(TryRecvError::Disconnected));
        }
    };
    Ok(Copying(Some((keep_going, std::thread::Builder::new().spawn(copy)?))))
}

fn project_directory(run: &Run, harness: &Harness) -> PathBuf {
    run.policy.dirs.project(&run.policy.workspace).join("harness").join(&harness.name)
}

fn conversations_record(run: &Run, harness: &Harness) -> PathBuf {
    project_directory(run, harness).join("conversations.json")
}

/// A file that all projects share has its record where they all find it.
fn copy_settings(run: &Run, harness: &Harness) -> Result<()> {
    let within = |parts: &List<PathBuf>, target: &Path| parts.iter().any(|it| is_within(target, &it.value));
    let is_shared = |target: &Path| within(&harness.login, target) && !within(&harness.history, target);
    let is_briefing = |target: &Path| harness.briefing.iter().any(|entry| entry.value.as_os_str() == target);
    let files = harness.carried.files.iter().map(|(target, content)| (target.as_path(), content));
    let (shared, own): (Vec<_>, Vec<_>) =
        files.filter(|(target, _)| !is_briefing(target)).partition(|(target, _)| is_shared(target));
    let (home, directory) = (Home::new(run, harness, Kind::Settings), project_directory(run, harness));
    home.update(&directory.join(RECORD), &own, &|| false)?;
    if harness.carried.has_new_plain && !run.policy.mode.ephemeral {
        // A failure only costs the next start some time.
        let _ = stored::save(&directory.join(PLAIN_RECORD), &harness.carried.plain);
    }
    home.update(&run.policy.dirs.login(&harness.name).join(RECORD), &shared, &|| false)
}

fn copy_conversations(run: &Run, is_over: &dyn Fn() -> bool) {
    let Some(harness) = &run.policy.harness else { return };
    let (carried, directory) = (&harness.carried, project_directory(run, harness));
    let mut lister = Lister::new(&run.policy.workspace, directory.join("owners.json"));
    let mut listed: Vec<_> = carried.conversations.iter().flat_map(|it| lister.list(it, is_over)).collect();
    listed.retain(|(target, _)| !carried.files.contains_key(target));
    let files: Vec<_> = listed.iter().map(|(target, content)| (target.as_path(), content)).collect();
    let home = Home::new(run, harness, Kind::Conversations);
    let copied = home.update(&conversations_record(run, harness), &files, is_over).and_then(|()| {
        if is_over() {
            return Ok(());
        }
        lister.save();
        let names: Vec<_> = listed.iter().map(|(target, _)| target).collect();
        home.add_lines(&directory.join("lines.json"), &names)
    });
    if let Err(error) = copied {
        imports::name_loss(run, &error);
    }
}
