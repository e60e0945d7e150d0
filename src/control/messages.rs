//! The messages of both control sockets.
//!
//! A connection carries one request and one reply, each a frame of JSON.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::frames::Transfer;
use crate::policy::why::Query;
use crate::text::printable;

const VERSION: u32 = 1;
pub const MAX_REQUEST: usize = 64 << 10;
const MAX_REPLY: usize = 32 << 20;

/// How long the supervisor waits for a whole request, or for its reply to be taken.
const TIMEOUT: Duration = Duration::from_secs(10);

/// All that the box can ask. The user's requests are another type, on another socket.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum BoxRequest {
    /// Comes with the open file. The reply is the copy's path, as bytes.
    Promote,
    Why(Query),
    Host {
        name: String,
        args: Vec<String>,
    },
    /// A login page's address.
    Open(String),
}

/// The reply to [`BoxRequest::Host`].
#[derive(Debug, Serialize, Deserialize)]
pub struct HostOutput {
    pub status: u8,
    #[serde(with = "base64_text")]
    pub stdout: Vec<u8>,
    #[serde(with = "base64_text")]
    pub stderr: Vec<u8>,
    /// Why the command was cut short.
    pub note: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    version: u32,
    body: T,
}

/// Parses the JSON of a request from the box. It has no side effects.
pub fn parse_box_request(json: &[u8]) -> Result<BoxRequest> {
    ensure!(json.len() <= MAX_REQUEST, "the request is too long");
    parse(json)
}

pub fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    let malformed = |error| anyhow!("malformed message: {:.200}", printable(format!("{error}")));
    let Envelope::<serde::de::IgnoredAny> { version, .. } =
        serde_json::from_slice(json).map_err(malformed)?;
    ensure!(
        version == VERSION,
        "the other side speaks protocol {version}, not {VERSION}: use the agentbox that started the run"
    );
    Ok(serde_json::from_slice::<Envelope<T>>(json).map_err(malformed)?.body)
}

pub fn encode(body: impl Serialize) -> Result<Vec<u8>> {
    Ok(serde_json::to_vec(&Envelope { version: VERSION, body })?)
}

/// The client's side: sends a request and waits for the reply.
pub fn call<T: DeserializeOwned>(
    socket: &UnixStream,
    request: impl Serialize,
    file: Option<BorrowedFd<'_>>,
    timeout: Option<Duration>,
) -> Result<T> {
    let json = encode(request)?;
    ensure!(json.len() <= MAX_REQUEST, "the request is longer than {} KiB", MAX_REQUEST >> 10);
    let transfer = Transfer::new(socket, timeout);
    let reply = transfer.send(&json, file.as_slice()).and_then(|()| transfer.receive(MAX_REPLY, 0));
    let (json, _) = reply.context("the run's supervisor did not answer")?;
    parse::<Result<T, String>>(&json)?.map_err(|message| anyhow!(message))
}

/// The JSON of a request and its descriptor. Nothing beyond the request is read.
pub fn receive_request(socket: &UnixStream) -> Result<(Vec<u8>, Option<OwnedFd>)> {
    let (json, mut fds) = Transfer::new(socket, Some(TIMEOUT)).receive(MAX_REQUEST, 1)?;
    Ok((json, fds.pop()))
}

/// A client that has gone away is no error of ours.
pub fn reply(socket: &UnixStream, result: Result<impl Serialize>) {
    if let Ok(json) = encode(result.map_err(|error| format!("{error:#}"))) {
        let _ = Transfer::new(socket, Some(TIMEOUT)).send(&json, &[]);
    }
}

mod base64_text {
    use base64::Engine;
    use base64::engine::general_purpose::STANDARD;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        STANDARD.decode(String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}

/// The name of the box's socket in its `sockets` directory.
pub const BOX_SOCKET: &str = "control";
