//! A TCP stream that can be looked into before it is read.

use std::io::{self, IoSlice};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;

use super::ledger::Meter;
use super::parse::Parse;

/// How long a client may take over a handshake or a request's head.
pub const HANDSHAKE_TIME: Duration = Duration::from_secs(30);
/// Of a handshake or a request's head.
pub const MAX_HEAD: usize = 64 << 10;

/// Only a few heads at a time may be longer.
const USUAL_HEAD: usize = 16 << 10;
const FIRST_READ: usize = 2048;

pub struct Stream {
    stream: TcpStream,
    inbox: Inbox,
    read_ahead: usize,
}

/// The bytes that were received but not yet consumed.
#[derive(Default)]
pub struct Inbox {
    bytes: Vec<u8>,
    start: usize,
    pub meter: Arc<Meter>,
    /// The tier's places for a head that is longer than usual.
    long_heads: Option<Arc<Semaphore>>,
}

impl Inbox {
    pub fn unread(&self) -> &[u8] {
        &self.bytes[self.start..]
    }

    pub fn consume(&mut self, count: usize) {
        self.start += count;
        if self.start == self.bytes.len() {
            self.start = 0;
            self.bytes.clear();
        }
    }

    pub fn release_memory(&mut self) {
        self.bytes.shrink_to_fit();
    }

    fn try_fill(&mut self, stream: &TcpStream, room: usize) -> io::Result<usize> {
        self.bytes.drain(..std::mem::take(&mut self.start));
        self.bytes.reserve_exact(room);
        let count = stream.try_read_buf(&mut self.bytes)?;
        self.meter.sent.fetch_add(count as u64, Relaxed);
        Ok(count)
    }

    /// Receives more. Returns false at the end of the stream.
    pub async fn fill(&mut self, stream: &TcpStream) -> io::Result<bool> {
        loop {
            stream.readable().await?;
            // Doubling keeps the cost of parsing it all again in proportion.
            match self.try_fill(stream, self.unread().len().max(FIRST_READ)) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                result => return Ok(result? > 0),
            }
        }
    }

    /// Receives until the parser is satisfied, within bounds of size and time. Consumes nothing.
    pub async fn look<T>(&mut self, stream: &TcpStream, parser: impl Fn(&[u8]) -> Parse<T>) -> Option<T> {
        let looking = async {
            let mut place = None;
            loop {
                let length = self.unread().len().min(MAX_HEAD);
                match parser(&self.unread()[..length]) {
                    Parse::Done(value) => return Some(value),
                    Parse::More if length < MAX_HEAD => {}
                    _ => return None,
                }
                if length >= USUAL_HEAD && place.is_none() {
                    place = Some(self.long_heads.clone()?.try_acquire_owned().ok()?);
                }
                self.fill(stream).await.ok().filter(|&more| more)?;
                tokio::task::yield_now().await;
            }
        };
        tokio::time::timeout(HANDSHAKE_TIME, looking).await.ok()?
    }
}

impl Stream {
    pub fn new(stream: TcpStream) -> Self {
        let _ = stream.set_nodelay(true);
        Self { stream, inbox: Inbox::default(), read_ahead: 0 }
    }

    pub fn with_long_heads(mut self, places: &Arc<Semaphore>) -> Self {
        self.inbox.long_heads = Some(places.clone());
        self
    }

    /// Counts what is read as sent by the box, and what is written as received by it.
    pub fn count_in(&mut self, meter: &Arc<Meter>) {
        meter.sent.fetch_add(self.inbox.unread().len() as u64, Relaxed);
        self.inbox.meter = meter.clone();
    }

    /// TLS reads 4 KiB at a time, which would be a system call each.
    pub fn read_ahead(&mut self, bytes: usize) {
        self.read_ahead = bytes;
    }

    /// We send nothing after a TLS handshake, and a client with Nagle's algorithm would hold its
    /// request back for the 40 ms of a delayed ACK.
    pub fn acknowledge_now(&self) {
        let _ = rustix::net::sockopt::set_tcp_quickack(&self.stream, true);
    }

    pub fn stream(&self) -> &TcpStream {
        &self.stream
    }

    pub fn inbox(&mut self) -> &mut Inbox {
        &mut self.inbox
    }

    pub fn into_parts(self) -> (TcpStream, Inbox) {
        (self.stream, self.inbox)
    }

    pub async fn fill(&mut self) -> io::Result<bool> {
        self.inbox.fill(&self.stream).await
    }

    pub async fn look<T>(&mut self, parser: impl Fn(&[u8]) -> Parse<T>) -> Option<T> {
        self.inbox.look(&self.stream, parser).await
    }

    fn count_written(&self, result: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        if let Poll::Ready(Ok(count)) = result {
            self.inbox.meter.received.fetch_add(count as u64, Relaxed);
        }
        result
    }
}

impl AsyncRead for Stream {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let Self { stream, inbox, read_ahead } = self.get_mut();
        if inbox.unread().is_empty() && out.remaining() >= *read_ahead {
            inbox.bytes = Vec::new();
            let before = out.filled().len();
            ready!(Pin::new(stream).poll_read(cx, out))?;
            inbox.meter.sent.fetch_add((out.filled().len() - before) as u64, Relaxed);
            return Poll::Ready(Ok(()));
        }
        while inbox.unread().is_empty() {
            ready!(stream.poll_read_ready(cx))?;
            match inbox.try_fill(stream, *read_ahead) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) => return Poll::Ready(Err(error)),
                Ok(_) => break,
            }
        }
        let count = inbox.unread().len().min(out.remaining());
        out.put_slice(&inbox.unread()[..count]);
        inbox.consume(count);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        let result = Pin::new(&mut self.stream).poll_write(cx, data);
        self.count_written(result)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let result = Pin::new(&mut self.stream).poll_write_vectored(cx, data);
        self.count_written(result)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

pub const LOOPBACKS: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

/// The usual cause is a lack of descriptors, which only time cures.
pub async fn pause_after_failed_accept() {
    tokio::time::sleep(Duration::from_millis(50)).await;
}

pub const CONNECT_TIME: Duration = Duration::from_secs(30);
