//! The order in which the harness's home is filled at the start of a run.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use anyhow::Result;

use super::conversations;
use super::sync::{Home, Kind};
use crate::policy::{Harness, List};
use crate::run::Run;

/// Conversations that are still being copied. Dropping it leaves the rest to the next start.
#[derive(Default)]
pub struct Copying {
    is_over: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Drop for Copying {
    fn drop(&mut self) {
        self.is_over.store(true, Ordering::Relaxed);
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

/// Once it returns, the settings are in place, and so are the conversations if CMD resumes one.
pub fn open(run: &Arc<Run>) -> Result<Copying> {
    let mut copying = Copying::default();
    let Some(harness) = &run.policy.harness else { return Ok(copying) };
    copy_settings(run, harness)?;
    if harness.carried.conversations.is_empty() && !conversations_record(run, harness).exists() {
        return Ok(copying);
    }
    let names = run.policy.command.iter().filter_map(|argument| argument.to_str()?.split('=').next());
    if names.skip(1).any(|name| harness.resume.iter().any(|entry| entry.value == name)) {
        copy_conversations(run, &copying.is_over);
    } else {
        let (run, is_over) = (Arc::clone(run), Arc::clone(&copying.is_over));
        copying.thread = Some(std::thread::Builder::new().spawn(move || copy_conversations(&run, &is_over))?);
    }
    Ok(copying)
}

fn project_directory(run: &Run, harness: &Harness) -> PathBuf {
    run.policy.dirs.project(&run.policy.workspace).join("harness").join(&harness.name)
}

fn conversations_record(run: &Run, harness: &Harness) -> PathBuf {
    project_directory(run, harness).join("conversations.json")
}

/// A file that all projects share has its record where they all find it.
fn copy_settings(run: &Run, harness: &Harness) -> Result<()> {
    let within = |parts: &List<PathBuf>, target: &Path| parts.iter().any(|it| target.starts_with(&it.value));
    let is_shared = |target: &Path| within(&harness.login, target) && !within(&harness.history, target);
    let is_briefing = |target: &Path| harness.briefing.iter().any(|entry| entry.value == target);
    let home = Home::new(run, harness, Kind::Settings);
    for (directory, shared) in
        [(project_directory(run, harness), false), (run.policy.dirs.login(&harness.name), true)]
    {
        let files = harness.carried.files.iter().map(|(target, content)| (target.as_path(), content));
        let due = files.filter(|(target, _)| is_shared(target) == shared && !is_briefing(target));
        home.update(&directory.join("carried.json"), &due.collect::<Vec<_>>(), || false)?;
    }
    Ok(())
}

fn copy_conversations(run: &Run, is_over: &AtomicBool) {
    let Some(harness) = &run.policy.harness else { return };
    let is_over = || is_over.load(Ordering::Relaxed);
    let stores = harness.carried.conversations.iter();
    let files: Vec<_> =
        stores.flat_map(|it| conversations::list(it, &run.policy.workspace, is_over)).collect();
    let files: Vec<_> = files.iter().map(|(target, content)| (target.as_path(), content)).collect();
    let home = Home::new(run, harness, Kind::Conversations);
    if !run.policy.mode.ephemeral
        && let Err(error) = home.update(&conversations_record(run, harness), &files, is_over)
    {
        run.notice(format!("left out: some of your conversations ({error:#})"));
    }
}
