//! Reaches into a guest, through the port at which its monitor listens.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};

use crate::frames::{self, Transfer};
use crate::jail::protocol::SocketKind;
use crate::run::Run;
use crate::tier::Tier;

/// In the top tier's network. The resolver never hands out this address.
pub const DOOR: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(198, 18, 0, 1)), 1);

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REPLY: usize = 16 << 10;

/// The first message of each stream that the host opens.
#[derive(Debug, Serialize, Deserialize)]
pub enum ToGuest {
    /// From a stand-in: its job follows, then commands. Events come back.
    Job,
    /// From a stand-in: its job's standard stream of this number, or its terminal.
    Stdio { job: u32, index: usize },
    /// A connection to a server in the box. One byte comes first if it is made.
    Server(Tier, SocketAddr),
    /// The reply is the ports that have a server.
    Servers(Tier),
    /// The reply comes once the guest listens for every route.
    NewRoutes,
}

pub async fn connect(run: &Run, tier: Tier, address: SocketAddr) -> io::Result<TcpStream> {
    let socket = TcpSocket::from_std_stream(run.jail.socket(run.policy.top_tier(), SocketKind::Tcp4)?.into());
    let connecting = async {
        let mut stream = socket.connect(DOOR).await?;
        stream.write_all(&frames::encode(&serde_json::to_vec(&ToGuest::Server(tier, address))?)?).await?;
        stream.read_u8().await.map(|_| stream)
    };
    tokio::time::timeout(6 * TIMEOUT, connecting).await?
}

/// The reply is the guest's word.
pub fn ask<T: DeserializeOwned>(run: &Run, request: &ToGuest) -> io::Result<T> {
    let socket = run.jail.socket(run.policy.top_tier(), SocketKind::Tcp4)?;
    rustix::net::connect(&socket, &DOOR)
        .or_else(|errno| if errno == rustix::io::Errno::INPROGRESS { Ok(()) } else { Err(errno) })?;
    // Frames work on any stream socket.
    let socket = UnixStream::from(socket);
    let transfer = Transfer::new(&socket, Some(TIMEOUT));
    transfer.send(&serde_json::to_vec(request)?, &[])?;
    Ok(serde_json::from_slice(&transfer.receive(MAX_REPLY, 0)?.0)?)
}
