//! Moves bytes between two sockets without reading them.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::net::{Shutdown, sockopt};
use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
use tokio::io::Interest;
use tokio::net::TcpStream;

use super::stream::{Inbox, Stream};
use crate::lock;
use crate::sys::socket::has_unsent;

const PIPE_SIZE: usize = 1 << 20;
/// Pipes count against a quota that all the user's programs share.
const PIPES: usize = 8;
const COPY_SIZE: usize = 16 << 10;
/// How long a peer may take to read what came before a reset.
const FLUSH_TIME: Duration = Duration::from_secs(30);
const FLUSH_POLL: Duration = Duration::from_millis(20);

/// Lends a pipe for one burst of bytes, so that an idle connection holds none.
#[derive(Default)]
pub struct Pipes(Mutex<Stock>);

#[derive(Default)]
struct Stock {
    idle: Vec<(OwnedFd, OwnedFd)>,
    lent: usize,
}

struct Loan<'a> {
    pipes: &'a Pipes,
    ends: Option<(OwnedFd, OwnedFd)>,
    /// A pipe with bytes left in it is closed, never lent again.
    pending: usize,
}

impl Pipes {
    fn lend(&self) -> Loan<'_> {
        let mut stock = lock(&self.0);
        let ends = stock.idle.pop().or_else(|| {
            let ends =
                (stock.lent < PIPES).then(|| pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK))?.ok()?;
            let _ = fcntl_setpipe_size(&ends.1, PIPE_SIZE);
            Some(ends)
        });
        stock.lent += usize::from(ends.is_some());
        Loan { pipes: self, ends, pending: 0 }
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        if let Some(ends) = self.ends.take() {
            let mut stock = lock(&self.pipes.0);
            stock.lent -= 1;
            if self.pending == 0 {
                stock.idle.push(ends);
            }
        }
    }
}

impl Loan<'_> {
    /// Moves what is waiting at `from`, and returns how much that was.
    async fn burst(&mut self, from: &TcpStream, to: &TcpStream, limit: usize) -> io::Result<usize> {
        let Some((outlet, inlet)) = &self.ends else {
            let mut bytes = Vec::with_capacity(limit.min(COPY_SIZE));
            let count = from.try_read_buf(&mut bytes)?;
            return write_all(to, &bytes).await.map(|()| count);
        };
        let flags = SpliceFlags::MOVE | SpliceFlags::NONBLOCK;
        let count = from.try_io(Interest::READABLE, || Ok(splice(from, None, inlet, None, limit, flags)?))?;
        self.pending = count;
        while self.pending > 0 {
            let pending = self.pending;
            let send = || Ok(splice(outlet, None, to, None, pending, flags)?);
            self.pending -= to.async_io(Interest::WRITABLE, send).await?;
        }
        Ok(count)
    }
}

pub async fn write_all(to: &TcpStream, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        to.writable().await?;
        match to.try_write(bytes) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            result => bytes = &bytes[result?..],
        }
    }
    Ok(())
}

/// Moves up to `limit` bytes, stopping early at the end of the stream.
async fn pump(
    pipes: &Pipes,
    from: &TcpStream,
    to: &TcpStream,
    mut limit: u64,
    total: &AtomicU64,
) -> io::Result<()> {
    while limit > 0 {
        from.readable().await?;
        let moved = pipes.lend().burst(from, to, limit.min(PIPE_SIZE as u64) as usize).await;
        match moved {
            Ok(0) => break,
            Ok(count) => {
                total.fetch_add(count as u64, Relaxed);
                limit -= count as u64;
                // A socket that is always ready would keep the thread to itself.
                if count >= COPY_SIZE {
                    tokio::task::yield_now().await;
                } else {
                    tokio::task::coop::consume_budget().await;
                }
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// The direction from the box to the server.
pub struct Upload<'a> {
    pipes: &'a Pipes,
    pub inbox: Inbox,
    pub client: &'a TcpStream,
    server: &'a TcpStream,
}

impl Upload<'_> {
    /// Passes on this many bytes, or as many as come.
    pub async fn forward(&mut self, count: u64) -> io::Result<()> {
        let buffered = self.inbox.unread().len().min(usize::try_from(count).unwrap_or(usize::MAX));
        write_all(self.server, &self.inbox.unread()[..buffered]).await?;
        self.inbox.consume(buffered);
        self.inbox.release_memory();
        pump(self.pipes, self.client, self.server, count - buffered as u64, &self.inbox.meter.sent).await
    }
}

/// Relays until both directions have ended. `uploading` is dropped when the box has no more to send.
pub async fn both_ways(pipes: &Pipes, client: Stream, server: &TcpStream, uploading: Option<Arc<()>>) {
    let (client, inbox) = client.into_parts();
    let (mut upload, ends) = split(pipes, &client, inbox, server);
    ends.run(upload.forward(u64::MAX), uploading).await;
}

pub fn split<'a>(
    pipes: &'a Pipes,
    client: &'a TcpStream,
    inbox: Inbox,
    server: &'a TcpStream,
) -> (Upload<'a>, Relay<'a>) {
    let relay = Relay { pipes, client, server, meter: inbox.meter.clone() };
    (Upload { pipes, inbox, client, server }, relay)
}

pub struct Relay<'a> {
    pipes: &'a Pipes,
    client: &'a TcpStream,
    server: &'a TcpStream,
    meter: Arc<super::ledger::Meter>,
}

impl Relay<'_> {
    /// Splices the server's bytes to the client, while `upload` sees to the other direction.
    pub async fn run(self, upload: impl Future<Output = io::Result<()>>, uploading: Option<Arc<()>>) {
        let Self { pipes, client, server, meter } = self;
        // The kernel reports a reset once, to whichever call comes first. Later reads see a clean end.
        let server_was_reset = AtomicBool::new(is_gone(server));
        let upload = async {
            let error = upload.await.err().map(|error| error.kind());
            if error.is_some() && is_gone(client) {
                return false;
            }
            server_was_reset.fetch_or(error == Some(io::ErrorKind::ConnectionReset), Relaxed);
            // A server that stops reading may still have an answer to give.
            let _ = rustix::net::shutdown(server, Shutdown::Write);
            drop(uploading);
            true
        };
        let download = async {
            pump(pipes, server, client, u64::MAX, &meter.received).await.is_ok()
                && !server_was_reset.load(Relaxed)
                && rustix::net::shutdown(client, Shutdown::Write).is_ok()
        };
        tokio::pin!(upload, download);
        let ended_cleanly = tokio::select! {
            is_clean = &mut upload => is_clean && tokio::select! {
                is_clean = download => is_clean,
                () = vanished(client) => false,
            },
            is_clean = &mut download => is_clean && upload.await,
        };
        if !ended_cleanly {
            Box::pin(async { tokio::join!(reset_at_close(client), reset_at_close(server)) }).await;
        }
    }
}

fn is_gone(peer: &TcpStream) -> bool {
    peer.peer_addr().is_err()
}

/// Keeps a cut stream from looking whole. A reset discards what is unsent, so that may leave first.
async fn reset_at_close(peer: &TcpStream) {
    let _ = peer.set_zero_linger();
    let deadline = Instant::now() + FLUSH_TIME;
    while !is_gone(peer) && has_unsent(peer).unwrap_or(false) && Instant::now() < deadline {
        tokio::time::sleep(FLUSH_POLL).await;
    }
}

/// A peer that has closed looks like one that only stopped sending, until a probe finds it gone.
async fn vanished(peer: &TcpStream) {
    let _ = sockopt::set_tcp_keepidle(peer, Duration::from_secs(30));
    let _ = sockopt::set_socket_keepalive(peer, true);
    let _ = peer.ready(Interest::ERROR).await;
}
