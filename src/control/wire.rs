//! The messages of both control sockets.
//!
//! A connection carries one request and one reply. Each is a little-endian `u32` length and that many
//! bytes of JSON. A descriptor travels with the length.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, recvmsg, sendmsg,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::policy::why::Query;
use crate::text::printable;

const VERSION: u32 = 1;
pub const MAX_REQUEST: usize = 64 << 10;
const MAX_REPLY: usize = 32 << 20;

/// How long the supervisor waits for a whole request, or for its reply to be taken.
const PATIENCE: Duration = Duration::from_secs(10);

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
    patience: Option<Duration>,
) -> Result<T> {
    let json = encode(request)?;
    ensure!(json.len() <= MAX_REQUEST, "the request is longer than {} KiB", MAX_REQUEST >> 10);
    let transfer = Transfer::new(socket, patience);
    let reply = transfer.send(&json, file).and_then(|()| transfer.receive(MAX_REPLY));
    let (json, _) = reply.context("the run's supervisor did not answer")?;
    parse::<Result<T, String>>(&json)?.map_err(|message| anyhow!(message))
}

/// The JSON of a request and its descriptor. Nothing beyond the request is read.
pub fn receive_request(socket: &UnixStream) -> Result<(Vec<u8>, Option<OwnedFd>)> {
    Transfer::new(socket, Some(PATIENCE)).receive(MAX_REQUEST)
}

/// A client that has gone away is no error of ours.
pub fn reply(socket: &UnixStream, result: Result<impl Serialize>) {
    if let Ok(json) = encode(result.map_err(|error| format!("{error:#}"))) {
        let _ = Transfer::new(socket, Some(PATIENCE)).send(&json, None);
    }
}

/// One deadline covers all of its calls, so a peer can't hold a connection by trickling bytes.
struct Transfer<'a> {
    socket: &'a UnixStream,
    deadline: Option<Instant>,
}

impl<'a> Transfer<'a> {
    fn new(socket: &'a UnixStream, patience: Option<Duration>) -> Self {
        Self { socket, deadline: patience.map(|patience| Instant::now() + patience) }
    }

    /// Repeats a call that doesn't block until it has moved some bytes.
    fn step(&self, ready: PollFlags, mut call: impl FnMut() -> Result<usize, Errno>) -> Result<usize> {
        loop {
            match retry_on_intr(&mut call) {
                Ok(0) => bail!("the connection was closed"),
                Err(Errno::AGAIN) => {}
                moved => return Ok(moved?),
            }
            let left = self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            let left = left.map(Timespec::try_from).transpose()?;
            let waits = &mut [PollFd::new(self.socket, ready)];
            ensure!(poll(waits, left.as_ref()) != Ok(0), "timed out");
        }
    }

    fn send(&self, json: &[u8], mut file: Option<BorrowedFd<'_>>) -> Result<()> {
        let frame = [&u32::try_from(json.len())?.to_le_bytes(), json].concat();
        let mut sent = 0;
        while sent < frame.len() {
            sent += self.step(PollFlags::OUT, || {
                let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
                let mut ancillary = SendAncillaryBuffer::new(&mut space);
                if file.is_some() {
                    ancillary.push(SendAncillaryMessage::ScmRights(file.as_slice()));
                }
                let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
                sendmsg(self.socket, &[IoSlice::new(&frame[sent..])], &mut ancillary, flags)
            })?;
            file = None;
        }
        Ok(())
    }

    fn receive(&self, max: usize) -> Result<(Vec<u8>, Option<OwnedFd>)> {
        let (mut length, mut file) = ([0; 4], None);
        self.fill(&mut length, &mut file)?;
        let length = u32::from_le_bytes(length) as usize;
        ensure!(length <= max, "the message is too long");
        let mut json = vec![0; length];
        self.fill(&mut json, &mut file)?;
        Ok((json, file))
    }

    /// Keeps the first descriptor that arrives, and closes any other.
    fn fill(&self, buffer: &mut [u8], file: &mut Option<OwnedFd>) -> Result<()> {
        let mut filled = 0;
        while filled < buffer.len() {
            filled += self.step(PollFlags::IN, || {
                let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
                let mut ancillary = RecvAncillaryBuffer::new(&mut space);
                let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::DONTWAIT;
                let message = recvmsg(
                    self.socket,
                    &mut [IoSliceMut::new(&mut buffer[filled..])],
                    &mut ancillary,
                    flags,
                )?;
                for message in ancillary.drain() {
                    if let RecvAncillaryMessage::ScmRights(files) = message {
                        files.for_each(|received| _ = file.get_or_insert(received));
                    }
                }
                Ok(message.bytes)
            })?;
        }
        Ok(())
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
