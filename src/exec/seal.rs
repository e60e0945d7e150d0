//! Decides on promotions, and logs them.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, anyhow};
use rustix::fs::OFlags;

use super::caller::path_of;
use super::program::{ELF_MAGIC, Program};
use super::state::ExecState;
use super::store::{Draft, Lookup, MAX_FILE_SIZE, Sealed};
use crate::approvals::Question;
use crate::audit::{Decision, Event, Promote};
use crate::policy::plan::DeniedProgram;
use crate::policy::{Origin, Permission, Policy, Verdict};
use crate::text::printable_path;
use crate::tier::Tier;

/// Why something may not run, as the end of a sentence.
pub type Reason = String;

pub fn reason_of(verdict: &Verdict) -> Reason {
    match verdict.origin {
        Origin::BuiltIn(_) => verdict.rule.clone(),
        _ => format!("{} ({}). Only the user can change that", verdict.rule, verdict.origin),
    }
}

pub fn check_scripts(policy: &Policy) -> Result<(), Reason> {
    let scripts = &policy.exec.scripts;
    if scripts.value {
        return Ok(());
    }
    Err(format!("exec.scripts is false ({}). Name its interpreter to run it", scripts.origin))
}

fn check_content(
    state: &ExecState,
    size: u64,
    hash: impl Fn() -> io::Result<Arc<str>>,
) -> Result<(), Reason> {
    let is_same = |denied: &&DeniedProgram| {
        let original = || {
            let host = rustix::fs::open("/", OFlags::PATH | OFlags::CLOEXEC, rustix::fs::Mode::empty())?;
            let file = crate::fd::open_exact(host, &denied.path, OFlags::RDONLY | OFlags::NONBLOCK)?;
            state.denied.hash(&file.into())
        };
        // What can't be compared counts as the same.
        denied.size == size && original().and_then(|original| Ok(original == hash()?)).unwrap_or(true)
    };
    match state.run.plan.denied_programs.iter().find(is_same) {
        None => Ok(()),
        Some(DeniedProgram { entry, .. }) => Err(format!(
            "it is a copy of {}, which exec.deny has ({}). Only the user can change that",
            printable_path(&entry.value),
            entry.origin
        )),
    }
}

/// Catches copies of a denied program that lie where the plan didn't look for them.
pub fn check_installed(state: &ExecState, program: &Program) -> Result<(), Reason> {
    check_content(state, program.stat.st_size.unsigned_abs(), || {
        state.denied.hash(&program.open_for_reading()?)
    })
}

/// A file that may be promoted unasked.
pub struct Promotable {
    /// Its real path.
    path: PathBuf,
    /// Whether that rests on its content, and not on its path.
    is_built: bool,
}

/// It may take long.
pub fn promotable(state: &ExecState, tier: Tier, program: &Program) -> Result<Promotable, Reason> {
    let run = &state.run;
    let (path, _) = program.in_view(run, tier).ok_or("code runs only from a file with a path in the box")?;
    let verdict = run.plan.promotion_verdict(&run.policy, tier, &path);
    if verdict.permission == Permission::Allow {
        Ok(Promotable { path, is_built: false })
    } else if run.policy.promotes_built(tier, &path)
        && state.built.has(run, &program.stat, || program.open_for_reading().ok())
    {
        Ok(Promotable { path, is_built: true })
    } else {
        Err(reason_of(&verdict))
    }
}

/// The file's sealed copy. It may take long.
pub fn promote(
    state: &ExecState,
    tier: Tier,
    program: &Program,
    file: &Promotable,
) -> Result<Sealed, Reason> {
    let path = &file.path;
    // The file may have changed since it was recognised, so the copy's own bytes decide.
    let check_built = |size: u64, sha256: &str| {
        let record = state.run.plan.promotable.built();
        if file.is_built && !record.is_some_and(|record| record.has(size, sha256)) {
            return Err(Reason::from("it has changed since it was built. Build it again"));
        }
        Ok(())
    };
    let claim = match state.store.look_up(path, &program.stat).map_err(store_failure)? {
        Lookup::Found(sealed) => {
            return check_built(program.stat.st_size.unsigned_abs(), &sealed.sha256).map(|()| sealed);
        }
        Lookup::Missing(claim) => claim,
    };
    let source = program.open_for_reading().map_err(|errno| format!("it can't be read: {errno}"))?;
    let draft = copy(state, &source)?;
    check_built(draft.size, &draft.sha256)?;
    if !claim.repeats(&draft) {
        record_promotion(
            state,
            tier,
            path,
            &draft,
            file.is_built.then_some("exec.built: a granted linker made it"),
        )?;
    }
    claim.fill(path, draft).map_err(store_failure)
}

/// `agentbox promote`: seals a file that the box opened for reading, and returns the copy's path in
/// the box. It applies `exec.request`, logs, and may block.
pub fn promote_on_request(state: &ExecState, tier: Tier, file: File) -> Result<PathBuf> {
    let path = path_of(&file)?;
    let sealed = seal_on_request(state, tier, &path, file)
        .inspect_err(|reason| record_refusal(state, tier, &path, reason));
    sealed.map_err(|reason| anyhow!("cannot promote {}: {reason}", printable_path(&path)))
}

fn seal_on_request(state: &ExecState, tier: Tier, path: &Path, file: File) -> Result<PathBuf, Reason> {
    // Read through the box's own descriptor, so that nothing is read that the box couldn't.
    let program = file.try_clone().ok().and_then(|file| Program::new(file.into()).ok());
    let program = program.filter(Program::is_regular).ok_or("it isn't a regular file")?;
    let request = &state.run.policy.exec.request;
    let permission =
        if promotable(state, tier, &program).is_ok() { Permission::Allow } else { request.value };
    if permission == Permission::Deny {
        return Err(format!(
            "exec.request is deny ({}). The user can add it to exec.promote",
            request.origin
        ));
    }
    let draft = copy(state, &file)?;
    let question = || Question::Promote { path: path.to_owned(), sha256: draft.sha256.to_string() };
    if permission == Permission::Ask && !state.approvals.ask(question()) {
        return Err("exec.request is ask, and the user didn't approve".into());
    }
    record_promotion(state, tier, path, &draft, None)?;
    state.store.publish(draft, path.file_name().unwrap_or("program".as_ref())).map_err(store_failure)
}

fn copy(state: &ExecState, source: &File) -> Result<Draft, Reason> {
    let mut magic = [0; 4];
    if source.read_exact_at(&mut magic, 0).is_err() || magic != ELF_MAGIC {
        return Err("it isn't native code. A script runs through its interpreter".into());
    }
    let draft = state.store.draft(source).map_err(store_failure)?;
    check_content(state, draft.size, || Ok(Arc::clone(&draft.sha256)))?;
    Ok(draft)
}

fn store_failure(error: io::Error) -> Reason {
    match error.kind() {
        io::ErrorKind::FileTooLarge => {
            format!("it is over {} GiB. Strip its debug information", MAX_FILE_SIZE >> 30)
        }
        io::ErrorKind::StorageFull => "the sealed store is full of running programs. End some".into(),
        _ => format!("its sealed copy can't be made: {error}"),
    }
}

fn record_promotion(
    state: &ExecState,
    tier: Tier,
    path: &Path,
    draft: &Draft,
    reason: Option<&str>,
) -> Result<(), Reason> {
    let (path, sha256) = (path.to_string_lossy().into(), Some(draft.sha256.to_string()));
    let recorded = state.run.record(Event::Promote(Promote {
        decision: Decision::Allow,
        tier,
        path,
        sha256,
        reason: reason.map(String::from),
    }));
    if recorded { Ok(()) } else { Err("the audit log can't be written".into()) }
}

pub fn record_refusal(state: &ExecState, tier: Tier, path: &Path, reason: &str) {
    let (path, reason) = (path.to_string_lossy().into(), Some(reason.to_owned()));
    let _ = state.run.record(Event::Promote(Promote {
        decision: Decision::Deny,
        tier,
        path,
        sha256: None,
        reason,
    }));
}
