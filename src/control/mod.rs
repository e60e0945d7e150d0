//! The control sockets: approvals, host commands, and the list of runs.

mod box_socket;
mod host_commands;
mod program;
pub mod runs;
mod server;
pub mod wire;

use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};

use crate::policy::plan::Plan;
use crate::policy::{Policy, Tier};
use crate::supervisor::Run;
use host_commands::HostCommands;
use server::Service;

pub use program::{Call, End, HostProgram, NotFound, Output};

/// The name of the box's socket in its `sockets` directory.
pub const BOX_SOCKET: &str = "control";

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Question {
    Net { tier: Tier, host: String, port: u16 },
    Promote { path: PathBuf, sha256: String },
    Command { path: PathBuf, argv: Vec<String> },
    Host { name: String, args: Vec<String> },
}

#[derive(Default)]
pub struct Approvals;

/// Asks, logs the answer and returns whether it is yes. Blocks for up to `gate.timeout`.
pub fn ask(_run: &Run, _question: Question) -> bool {
    false
}

pub struct Setup {
    commands: HostCommands,
}

/// Resolves the host's programs and adds the agent's briefing to the plan. Runs before init is
/// forked, so it leaves no thread behind.
pub fn prepare(policy: &Policy, plan: &mut Plan) -> Result<Setup> {
    Ok(Setup { commands: HostCommands::resolve(policy, plan)? })
}

/// Dropped when the box is dead.
pub struct Control;

/// Called when init exists and CMD doesn't yet.
pub fn start(run: &Arc<Run>, Setup { commands }: Setup) -> Result<Control> {
    let listener = run.jail.listen_unix(BOX_SOCKET).context("cannot make the box's control socket")?;
    let shared = Arc::clone(run);
    server::spawn(vec![Service::new(listener, move |socket| {
        box_socket::serve(&shared, &commands, &socket)
    })?])?;
    Ok(Control)
}

impl Drop for Control {
    fn drop(&mut self) {
        program::end_all();
    }
}

struct Peer {
    /// 0 if it is outside our pid namespace.
    pid: u32,
}

fn peer(socket: &UnixStream) -> Result<Peer> {
    let credentials = nix::sys::socket::getsockopt(socket, nix::sys::socket::sockopt::PeerCredentials)?;
    Ok(Peer { pid: credentials.pid().try_into()? })
}

/// No state here is left half changed by a panic, so one failed connection needn't fail the rest.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
