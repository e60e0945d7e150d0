//! The user's socket in a run's directory: both of its ends.

use std::fs::File;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::handlers::{Given, Handlers};
use super::messages::{self, reply};
use super::peer::peer;
use crate::approvals::{Answer, Approvals, Pending, Question};
use crate::fd::descriptor_path;
use crate::policy::grant::Grant;
use crate::policy::why::{self, Query};
use crate::run::Run;
use crate::runs::{self, RunRecord, SOCKET_FILE};
use crate::state::Dirs;
use crate::text::{printable, printable_path};
use crate::tier::Tier;

const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
enum UserRequest {
    Pending,
    Answer { id: String, answer: Answer },
    Stop,
    Enter,
    Grant { grants: Vec<Grant>, always: bool },
    WhyGranted(Query),
}

/// A socket's address holds 107 bytes, so it names the directory by a descriptor.
fn with_short_path<T>(run_dir: &Path, act: impl FnOnce(PathBuf) -> std::io::Result<T>) -> std::io::Result<T> {
    let dir = File::open(run_dir)?;
    act(descriptor_path(&dir).join(SOCKET_FILE))
}

pub(super) fn listen(run_dir: &Path) -> Result<UnixListener> {
    with_short_path(run_dir, UnixListener::bind)
        .with_context(|| format!("cannot make a socket in {}", printable_path(run_dir)))
}

pub(super) fn serve(approvals: &Approvals, handlers: &dyn Handlers, socket: UnixStream) {
    let run = &approvals.run;
    match receive(run, &socket) {
        Ok(UserRequest::Pending) => reply(&socket, Ok(approvals.pending())),
        Ok(UserRequest::Answer { id, answer }) => {
            let outcome = approvals.answer(&id, answer);
            reply(&socket, outcome.map(|(question, saved)| confirmation(answer, &question, saved)));
        }
        Ok(UserRequest::Stop) => {
            reply(&socket, Ok(()));
            run.stop(128 + libc::SIGTERM as u8, "stopped by the user".into());
        }
        Ok(UserRequest::Enter) => {
            reply(&socket, Ok(()));
            handlers.enter(socket);
        }
        Ok(UserRequest::Grant { grants, always }) => reply(&socket, handlers.grant(&grants, always)),
        Ok(UserRequest::WhyGranted(query)) => reply(&socket, allowed_by_grant(run, &query)),
        Err(error) => reply(&socket, Err::<(), _>(error)),
    }
}

fn receive(run: &Run, socket: &UnixStream) -> Result<UserRequest> {
    let peer = peer(socket)?;
    let (json, _) = messages::receive_request(socket)?;
    // The directory's mode and the box's mounts see to both already.
    ensure!(peer.uid == rustix::process::geteuid().as_raw(), "this run belongs to another user");
    ensure!(run.jail.tier_of(peer.pid).is_err(), "the box can't control itself");
    messages::parse(&json)
}

fn allowed_by_grant(run: &Run, query: &Query) -> Result<Option<why::Explanation>> {
    let answer = |(policy, plan)| why::answer(policy, plan, Tier::Tools, query, |_| None);
    let (at_start, now) = (answer((&run.policy, &run.plan))?, answer(run.current())?);
    Ok(Some(now).filter(|now| now.allowed && !at_start.allowed))
}

fn confirmation(answer: Answer, question: &Question, saved: Option<PathBuf>) -> String {
    let verdict = match answer {
        Answer::Once => "allowed once",
        Answer::ForRun => "allowed for this run",
        Answer::Always => "always allowed",
        Answer::Deny => "denied",
        Answer::DenyForRun => "denied for this run",
    };
    let saved = saved.map(|file| format!(" (saved in {})", printable_path(&file))).unwrap_or_default();
    format!("{verdict}: {:.200}{saved}", question.to_string())
}

/// Fails rather than waits where a supervisor has let its queue fill.
fn connect(run: &RunRecord) -> Result<UnixStream> {
    let connect = |path: PathBuf| {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let socket = rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
        rustix::net::connect(&socket, &SocketAddrUnix::new(path)?)?;
        rustix::io::ioctl_fionbio(&socket, false)?;
        Ok(UnixStream::from(socket))
    };
    with_short_path(&run.dir, connect).with_context(|| format!("run {} is starting or ending", run.id))
}

fn call<T: DeserializeOwned>(run: &RunRecord, request: UserRequest) -> Result<(T, UnixStream)> {
    call_within(TIMEOUT, run, request)
}

fn call_within<T: DeserializeOwned>(
    time: Duration,
    run: &RunRecord,
    request: UserRequest,
) -> Result<(T, UnixStream)> {
    ensure!(!run.is_suspended(), "run {} is suspended: resume it with `fg` in its terminal", run.id);
    let socket = connect(run)?;
    Ok((messages::call(&socket, request, None, Some(time))?, socket))
}

/// A live run's questions, oldest first.
pub fn pending(run: &RunRecord) -> Result<Vec<Pending>> {
    Ok(call(run, UserRequest::Pending)?.0)
}

/// Answers a question by its id, and returns a line that confirms it.
pub fn answer(dirs: &Dirs, id: &str, answer: Answer) -> Result<String> {
    let Some((run, number)) = id.split_once('-') else {
        bail!("`{}` is no question's id: `agentbox ps` lists them, in the form RUN-NUMBER", printable(id));
    };
    let run = runs::named_or_only_live(dirs, Some(run))?;
    Ok(call(&run, UserRequest::Answer { id: format!("{}-{number}", run.id), answer })?.0)
}

/// Widens a live run. The wait is long, since a directory may have to be searched for repositories.
pub fn grant(run: &RunRecord, grants: Vec<Grant>, always: bool) -> Result<Given> {
    Ok(call_within(6 * TIMEOUT, run, UserRequest::Grant { grants, always })?.0)
}

/// The answer of a live run in this workspace, if a grant has allowed there what the policy doesn't.
pub fn why_granted(dirs: &Dirs, workspace: &Path, query: &Query) -> Option<why::Explanation> {
    runs::live(dirs).ok()?.iter().filter(|run| run.workspace == workspace).find_map(|run| {
        let answer: Option<why::Explanation> = call(run, UserRequest::WhyGranted(query.clone())).ok()?.0;
        answer.map(|answer| why::Explanation {
            text: format!("{}  only in: run {}\n", answer.text, run.id),
            ..answer
        })
    })
}

/// A connection that the supervisor has handed to `serve_enter`.
pub fn connect_for_enter(run: Option<&str>) -> Result<UnixStream> {
    super::client::refuse_in_box("enter")?;
    let run = runs::named_or_only_live(&Dirs::from_env()?, run)?;
    let ((), socket) = call(&run, UserRequest::Enter)?;
    Ok(socket)
}

/// Ends a run and waits until it is over. A supervisor that can't answer is killed, and its box with it.
pub fn stop(run: &RunRecord) -> Result<()> {
    let started = Instant::now();
    let mut asked = false;
    while run.is_live() {
        ensure!(started.elapsed() < 6 * TIMEOUT, "run {} has not ended yet: see `agentbox ps`", run.id);
        if !asked && let Ok(socket) = connect(run) {
            asked = true;
            // By the socket, not by the recorded number, which may be of another pid namespace.
            let pid = Pid::from_raw(peer(&socket)?.pid.cast_signed());
            let supervisor = pid.and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
            let sent = Instant::now();
            let stuck = run.is_suspended()
                || messages::call::<()>(&socket, UserRequest::Stop, None, Some(TIMEOUT)).is_err()
                    && sent.elapsed() >= TIMEOUT;
            if stuck && let Some(supervisor) = supervisor {
                pidfd_send_signal(supervisor, Signal::KILL)?;
            }
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}
