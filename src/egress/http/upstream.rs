//! The connections to the server that one inspected connection uses. No two clients share any.

use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper::header::{self, HeaderValue};
use hyper::{Request, Response, Uri, Version};
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::body::Body;
use super::headers;
use super::session::Session;
use super::socket::Socket;
use crate::egress::admit::Admitted;
use crate::egress::dial::{self, Route};
use crate::egress::refusal::{Cause, Refusal};
use crate::egress::stream::{CONNECT_TIME, MAX_HEAD, Stream};
use crate::egress::task;
use crate::policy::network::Endpoint;

const KEPT_CONNECTIONS: usize = 16;

pub enum Failure {
    Refused(Refusal),
    /// A connection that had served before ended under this request.
    Dropped(hyper::Error),
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

enum Sender {
    Single(http1::SendRequest<Body>),
    /// To the host's own proxy, with its `Proxy-Authorization`.
    Proxied(http1::SendRequest<Body>, Option<HeaderValue>),
    Shared(http2::SendRequest<Body>),
}

pub struct Pool(Mutex<Connections>);

struct Connections {
    /// Dialled before it was known that the connection would be inspected.
    spare: Option<TcpStream>,
    shared: Option<http2::SendRequest<Body>>,
    /// Idle, or still streaming a response.
    single: Vec<Sender>,
    lacks_h2: bool,
}

impl Pool {
    pub fn new(spare: Option<TcpStream>) -> Self {
        Self(Mutex::new(Connections { spare, shared: None, single: Vec::new(), lacks_h2: false }))
    }

    pub async fn send(
        &self,
        session: &Session,
        authority: &str,
        mut request: Request<Body>,
    ) -> Result<Response<Incoming>, Failure> {
        loop {
            let (mut sender, reused) = self.take(session, authority).await?;
            sender
                .address(session, authority, &mut request)
                .ok_or_else(|| Refusal::forbidden("the URL is malformed"))?;
            let result = match &mut sender {
                Sender::Single(sender) | Sender::Proxied(sender, _) => sender.try_send_request(request).await,
                Sender::Shared(sender) => sender.try_send_request(request).await,
            };
            let mut error = match result {
                Ok(response) => {
                    self.put_back(sender).await;
                    return Ok(response);
                }
                Err(error) => error,
            };
            match error.take_message() {
                Some(unsent) if reused => request = unsent,
                _ if reused => return Err(Failure::Dropped(error.into_error())),
                _ => {
                    return Err(
                        Refusal::failed(format!("the server gave no answer: {}", error.error())).into()
                    );
                }
            }
        }
    }

    async fn put_back(&self, sender: Sender) {
        if !matches!(sender, Sender::Shared(_)) {
            let single = &mut self.0.lock().await.single;
            if single.len() < KEPT_CONNECTIONS {
                single.push(sender);
            }
        }
    }

    /// A connection that is ready for a request, and whether it has served one before.
    async fn take(&self, session: &Session, authority: &str) -> Result<(Sender, bool), Refusal> {
        let mut connections = self.0.lock().await;
        if let Some(shared) = connections.shared.as_ref().filter(|shared| !shared.is_closed()) {
            return Ok((Sender::Shared(shared.clone()), true));
        }
        if let Some(sender) = connections.idle(session.multiplexed).await {
            return Ok((sender, true));
        }
        let spare = connections.spare.take();
        // Other requests wait only while this dial may yield a connection that they can share.
        let waiting = (!connections.lacks_h2).then_some(connections);
        let sender = Box::pin(connect(session, authority, spare)).await?;
        match (waiting, &sender) {
            (Some(mut connections), Sender::Shared(shared)) => connections.shared = Some(shared.clone()),
            (Some(mut connections), _) => connections.lacks_h2 = true,
            (None, _) => {}
        }
        Ok((sender, false))
    }
}

impl Connections {
    async fn idle(&mut self, multiplexed: bool) -> Option<Sender> {
        for index in (0..self.single.len()).rev() {
            let (Sender::Single(sender) | Sender::Proxied(sender, _)) = &mut self.single[index] else {
                continue;
            };
            // An HTTP/1 client has had its last response, so that connection is about to be free.
            if sender.is_ready() || (!multiplexed && sender.ready().await.is_ok()) {
                return Some(self.single.remove(index));
            }
            if sender.is_closed() {
                self.single.remove(index);
            }
        }
        None
    }
}

impl Sender {
    /// Spells the destination as this kind of connection wants it. The path stays as it was sent.
    fn address(&self, session: &Session, authority: &str, request: &mut Request<Body>) -> Option<()> {
        let mut uri = Uri::builder().path_and_query(request.uri().path_and_query()?.clone());
        if !matches!(self, Self::Single(_)) {
            uri = uri.scheme(session.scheme()).authority(authority);
        }
        *request.uri_mut() = uri.build().ok()?;
        if let Self::Shared(_) = self {
            *request.version_mut() = Version::HTTP_2;
            request.headers_mut().remove(header::HOST);
            return Some(());
        }
        *request.version_mut() = Version::HTTP_11;
        let headers = request.headers_mut();
        headers.insert(header::HOST, authority.parse().ok()?);
        headers::join_cookies(headers);
        if let Self::Proxied(_, Some(authorization)) = self {
            headers.insert(header::PROXY_AUTHORIZATION, authorization.clone());
        }
        Some(())
    }
}

async fn connect(session: &Session, authority: &str, spare: Option<TcpStream>) -> Result<Sender, Refusal> {
    let Admitted { link, endpoint, .. } = &session.admitted;
    // The server may have given up on the spare one.
    if let Some(spare) = spare
        && let Ok(sender) = greet(session, authority, spare).await
    {
        return Ok(sender);
    }
    match dial::route(link, endpoint).await? {
        Route::Through(proxy) if !session.secure && endpoint.port == 80 => {
            let socket = Socket::new(proxy.connect().await?, session.buffers().piece);
            let authorization = proxy.authorization.as_ref().and_then(|value| value.parse().ok());
            Ok(Sender::Proxied(start_http1(session, socket).await?, authorization))
        }
        route => greet(session, authority, route.connect(endpoint).await?).await,
    }
}

async fn greet(session: &Session, authority: &str, stream: TcpStream) -> Result<Sender, Refusal> {
    let buffers = session.buffers();
    if !session.secure {
        return start_http1(session, Socket::new(stream, buffers.piece)).await.map(Sender::Single);
    }
    let untrusted = |error: &dyn std::fmt::Display| {
        Refusal::new(
            Cause::Untrusted,
            format!("its TLS can't be verified: {error}; a private CA goes in network.ca_files"),
        )
    };
    let connector = session.admitted.link.gateway.trust.connector().map_err(|error| untrusted(error))?;
    // It was checked against the endpoint, and tells `localhost` from `127.0.0.1`.
    let name = Endpoint::parse(authority, 443).and_then(|named| ServerName::try_from(named.host).ok());
    let name = name.ok_or_else(|| Refusal::failed("TLS can't carry this name"))?;
    let protocols = [&b"h2"[..], b"http/1.1"].into_iter().skip(usize::from(!session.multiplexed));
    let mut wire = Stream::new(stream);
    wire.read_ahead(buffers.read_ahead);
    let connecting =
        connector.with_alpn(protocols.map(Vec::from).collect()).connect_with(name, wire, |tls| {
            tls.set_buffer_limit(Some(buffers.encrypted));
        });
    let stream = timeout(CONNECT_TIME, connecting).await.unwrap_or_else(|elapsed| Err(elapsed.into()));
    let stream = stream.map_err(|error| match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(_)) => untrusted(&error),
        _ => Refusal::failed(format!("the TLS handshake failed: {error}")),
    })?;
    let speaks_h2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
    let socket = Socket::new(stream, buffers.piece);
    if speaks_h2 {
        start_http2(session, socket).await.map(Sender::Shared)
    } else {
        start_http1(session, socket).await.map(Sender::Single)
    }
}

async fn start_http1(session: &Session, socket: Socket) -> Result<http1::SendRequest<Body>, Refusal> {
    let mut builder = http1::Builder::new();
    builder
        .max_buf_size(session.buffers().queue.max(MAX_HEAD / 2))
        .max_headers(256)
        .preserve_header_case(true);
    let (sender, connection) = builder.handshake(socket.for_hyper()).await.map_err(broken)?;
    task::spawn(connection.with_upgrades());
    Ok(sender)
}

async fn start_http2(session: &Session, socket: Socket) -> Result<http2::SendRequest<Body>, Refusal> {
    let (buffers, mut builder) = (session.buffers(), http2::Builder::new(task::Executor));
    builder.initial_stream_window_size(buffers.window).initial_connection_window_size(buffers.window * 2);
    builder.max_send_buf_size(buffers.queue).max_header_list_size(MAX_HEAD as u32);
    let (sender, connection) = builder.handshake(socket.for_hyper()).await.map_err(broken)?;
    task::spawn(connection);
    Ok(sender)
}

fn broken(error: hyper::Error) -> Refusal {
    Refusal::failed(error.to_string())
}
