//! Inspected connections: each request is read, judged, and sent on as a request of our own.

mod body;
mod exchange;
mod headers;
mod push;
mod socket;
mod upstream;
mod websocket;

use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;

use self::socket::Socket;
use self::upstream::Pool;
use super::connection::Admitted;
use super::wire::{HANDSHAKE_TIME, MAX_HEAD, Wire};

/// Longer than clients keep an unused connection, so that they close it first.
pub const IDLE_TIME: Duration = Duration::from_secs(300);
const STREAMS: u32 = 100;

/// How much one connection may buffer, in bytes.
struct Buffers {
    read_ahead: usize,
    /// What one read hands to hyper.
    piece: usize,
    /// Of hyper, which also bounds a request's head.
    queue: usize,
    /// Ready to be written.
    encrypted: usize,
    /// Of each HTTP/2 stream.
    window: u32,
}

/// The first few connections of a tier are fast, and the rest are small.
const ROOMY: Buffers = Buffers {
    read_ahead: 128 << 10,
    piece: usize::MAX,
    queue: 256 << 10,
    encrypted: 256 << 10,
    window: 2 << 20,
};
const LEAN: Buffers =
    Buffers { read_ahead: 0, piece: 4 << 10, queue: 16 << 10, encrypted: 4 << 10, window: 64 << 10 };

/// What the requests of one connection share.
struct Session {
    admitted: Admitted,
    /// Whether the server is spoken to in TLS.
    secure: bool,
    /// Whether the client speaks HTTP/2.
    multiplexed: bool,
    roomy: Option<OwnedSemaphorePermit>,
    pool: Pool,
}

impl Session {
    fn new(mut admitted: Admitted, secure: bool) -> Self {
        let roomy = admitted.link.roomy.clone().try_acquire_owned().ok();
        Self { pool: Pool::new(admitted.server.take()), admitted, secure, multiplexed: false, roomy }
    }

    fn buffers(&self) -> &'static Buffers {
        if self.roomy.is_some() { &ROOMY } else { &LEAN }
    }

    fn scheme(&self) -> &'static str {
        if self.secure { "https" } else { "http" }
    }

    /// In a task of its own, which frees the larger one that admitted the connection.
    fn serve(self, socket: Socket, keep_alive: bool) {
        let (buffers, roomy, multiplexed) = (self.buffers(), self.roomy.is_some(), self.multiplexed);
        let session = Arc::new(self);
        let service = service_fn(move |request| Box::pin(exchange::handle(session.clone(), request)));
        if multiplexed {
            let mut builder = http2::Builder::new(TokioExecutor::new());
            builder
                .max_concurrent_streams(STREAMS)
                .max_header_list_size(MAX_HEAD as u32)
                .auto_date_header(false);
            builder
                .initial_stream_window_size(buffers.window)
                .initial_connection_window_size(buffers.window * 2);
            builder.max_send_buf_size(buffers.queue);
            tokio::spawn(builder.serve_connection(socket.for_hyper(), service));
        } else {
            let mut builder = http1::Builder::new();
            builder.timer(TokioTimer::new()).header_read_timeout(IDLE_TIME).keep_alive(keep_alive);
            builder.max_buf_size(buffers.queue).max_header_size(MAX_HEAD);
            // Copying frees each small piece at once, where queueing would keep its whole buffer.
            builder.writev(roomy);
            builder.preserve_header_case(true).auto_date_header(false);
            tokio::spawn(builder.serve_connection(socket.for_hyper(), service).with_upgrades());
        }
    }
}

pub async fn serve_tls(admitted: Admitted, mut client: Wire) {
    let mut session = Session::new(admitted, true);
    let (buffers, Admitted { link, endpoint, entry, .. }) = (session.buffers(), &session.admitted);
    // HTTP/2 multiplies what a connection can buffer.
    let Some(acceptor) = link.gateway.trust.acceptor(&endpoint.host, session.roomy.is_some()) else { return };
    client.read_ahead(buffers.read_ahead);
    let accepting = acceptor.accept_with(client, |tls| tls.set_buffer_limit(Some(buffers.encrypted)));
    let stream = match timeout(HANDSHAKE_TIME, accepting).await {
        Ok(Ok(stream)) => stream,
        Ok(Err(error)) => {
            return drop(entry.meter().failure.set(format!("the client ended the handshake: {error}")));
        }
        Err(_) => return,
    };
    stream.get_ref().0.acknowledge_now();
    session.multiplexed = stream.get_ref().1.alpn_protocol() == Some(b"h2");
    session.serve(Socket::new(stream, buffers.piece), true);
}

/// `proxied` is whether the URL is https, for a client that takes us for a proxy. Its next request
/// could be for any host, so that connection serves one.
pub fn serve_plain(admitted: Admitted, client: Wire, proxied: Option<bool>) {
    let session = Session::new(admitted, proxied == Some(true));
    let socket = Socket::new(client, session.buffers().piece);
    session.serve(socket, proxied.is_none());
}
