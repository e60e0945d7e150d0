//! Inspected connections: each request is read, judged, and sent on as a request of our own.

mod body;
mod credentials;
mod exchange;
mod forward;
mod github;
mod headers;
mod login;
mod own_request;
mod push;
mod session;
mod signing;
mod socket;
mod upstream;
mod websocket;

use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::TokioTimer;
use tokio::time::timeout;

use self::session::Session;
use self::socket::Socket;
use self::upstream::Pool;
use super::admit::Admitted;
use super::stream::{HANDSHAKE_TIME, MAX_HEAD, Stream};
use super::task;

/// Longer than clients keep an unused connection, so that they close it first.
pub const IDLE_TIME: Duration = Duration::from_secs(300);
const STREAMS: u32 = 100;

pub async fn serve_tls(admitted: Admitted, mut client: Stream) {
    let mut session = Session::new(admitted, true);
    let (buffers, Admitted { link, endpoint, entry, .. }) = (session.buffers(), &session.admitted);
    // HTTP/2 multiplies what a connection can buffer.
    let Some(acceptor) = link.gateway.trust.acceptor(&endpoint.host, session.large_buffers.is_some()) else {
        return;
    };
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
    serve(session, Socket::new(stream, buffers.piece), true);
}

/// `proxied` is whether the URL is https, for a client that takes us for a proxy. Its next request
/// could be for any host, so that connection serves one.
pub fn serve_plain(admitted: Admitted, client: Stream, proxied: Option<bool>) {
    let session = Session::new(admitted, proxied == Some(true));
    let socket = Socket::new(client, session.buffers().piece);
    serve(session, socket, proxied.is_none());
}

/// In a task of its own, which frees the larger one that admitted the connection.
fn serve(mut session: Session, socket: Socket, keep_alive: bool) {
    let (buffers, large_buffers, multiplexed) =
        (session.buffers(), session.large_buffers.is_some(), session.multiplexed);
    let pool = Arc::new(Pool::new(session.admitted.server.take()));
    let session = Arc::new(session);
    let service =
        service_fn(move |request| Box::pin(forward::handle(session.clone(), pool.clone(), request)));
    if multiplexed {
        let mut builder = http2::Builder::new(task::Executor);
        builder.max_concurrent_streams(STREAMS).max_header_list_size(MAX_HEAD as u32).auto_date_header(false);
        builder.initial_stream_window_size(buffers.window).initial_connection_window_size(buffers.window * 2);
        builder.max_send_buf_size(buffers.queue);
        task::spawn(builder.serve_connection(socket.for_hyper(), service));
    } else {
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(IDLE_TIME).keep_alive(keep_alive);
        builder.max_buf_size(buffers.queue).max_header_size(MAX_HEAD);
        // Copying frees each small piece at once, where queueing would keep its whole buffer.
        builder.writev(large_buffers);
        builder.preserve_header_case(true).auto_date_header(false);
        task::spawn(builder.serve_connection(socket.for_hyper(), service).with_upgrades());
    }
}
