//! What a guest and its host say to each other. A message is a little-endian `u32` length and that much
//! JSON, and each stream starts with one that says what the stream is for.

use std::io::{self, Read, Write};
use std::net::SocketAddr;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::frame::violation;
use super::tty::TerminalSettings;
use crate::approvals::Question;
use crate::audit::{Exec, Promote};
use crate::jail::protocol::{Command, SocketKind};
use crate::tier::Tier;

/// For all but a [`Call`] and a [`Job`].
pub const MAX_MESSAGE: usize = 4 << 10;
/// Room for the longest question.
pub const MAX_CALL: usize = 512 << 10;
/// The kernel takes no longer command line, and JSON spells each byte as a number.
pub const MAX_JOB: usize = 32 << 20;

/// A stream that the guest opens.
#[derive(Debug, Serialize, Deserialize)]
pub enum ToHost {
    /// A connection to the supervisor, which takes one [`Call`].
    Supervisor,
    /// One query, and its answer.
    Dns(Tier),
    /// A connection to an address of [`Call::Routes`].
    Tcp(Tier, SocketAddr),
    SshAgent,
}

/// The `index` of a job's terminal.
pub const TERMINAL: usize = 3;

/// All that the supervisor hears from a guest or from the programs that run it. None of it is trusted.
#[derive(Debug, Serialize, Deserialize)]
pub enum Call {
    /// The reply to these two is whether the event was logged.
    Exec(Exec),
    Promote(Promote),
    /// With the process that waits for it, if one does. The reply is whether it is allowed.
    Ask(Question, Option<u32>),
    Notice(String),
    /// Ends the run. `at_limit` sets its status.
    Stop {
        at_limit: bool,
        reason: String,
    },
    /// The reply is how many routes there have ever been, and those after the first `known`.
    Routes {
        known: u64,
    },
    /// The rest of the connection is a request of the box's control socket.
    Control(Tier),
    /// For the monitor: the reply comes with a socket in this tier's network.
    Socket(Tier, SocketKind),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Job {
    pub role: Role,
    pub command: Command,
    pub terminal: Option<TerminalSettings>,
    pub foreground: bool,
    /// For each standard stream, the `index` that carries it. Those that are one file stay one.
    pub indices: [usize; 3],
}

#[derive(Debug, Serialize, Deserialize)]
pub enum JobCommand {
    Signal {
        number: i32,
        whole_group: bool,
    },
    Resize {
        rows: u16,
        columns: u16,
    },
    /// With the terminal's settings, when it first has the keyboard.
    Continue {
        foreground: bool,
        terminal: Option<TerminalSettings>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum JobEvent {
    Started(u32),
    Failed(String),
    Stopped(i32),
    Exited(u8),
}

pub fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    crate::frames::encode(&serde_json::to_vec(message)?)
}

pub fn send(mut to: impl Write, message: &impl Serialize) -> io::Result<()> {
    to.write_all(&encode(message)?)
}

/// Reads nothing beyond the message.
pub fn receive<T: DeserializeOwned>(mut from: impl Read, max_length: usize) -> io::Result<T> {
    let mut length = [0; 4];
    from.read_exact(&mut length)?;
    let length = u32::from_le_bytes(length) as usize;
    if length > max_length {
        return Err(violation("a message is too long"));
    }
    let mut json = vec![0; length];
    from.read_exact(&mut json)?;
    Ok(serde_json::from_slice(&json)?)
}

/// What a job is to its run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    Cmd,
    /// In CMD's tier, but the run goes on after it.
    Importer,
    Entered,
}
