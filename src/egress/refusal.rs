//! Says no in the client's own protocol, so that the reason reaches whoever reads its output.

use std::time::Duration;

use hyper::StatusCode;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use super::gateway::Link;
use super::parse::ssh;
use super::wire::{HANDSHAKE_TIME, Wire};
use crate::policy::Verdict;
use crate::policy::network::Endpoint;
use crate::text::printable;

/// For a client that waits for the server to speak first.
const PATIENCE: Duration = Duration::from_secs(2);
const TLS_ACCESS_DENIED: [u8; 7] = [21, 3, 3, 0, 2, 2, 49];
const TLS_INTERNAL_ERROR: [u8; 7] = [21, 3, 3, 0, 2, 2, 80];

#[derive(Debug, Clone)]
pub struct Refusal {
    pub cause: Cause,
    /// One printable line.
    pub reason: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// An `allow` entry would have let it through.
    Unlisted,
    Forbidden,
    /// The server failed our checks.
    Untrusted,
    /// Allowed, but it didn't work.
    Failed,
}

impl Refusal {
    pub fn new(cause: Cause, reason: impl AsRef<str>) -> Self {
        Self { cause, reason: printable(reason.as_ref()) }
    }

    pub fn forbidden(reason: impl AsRef<str>) -> Self {
        Self::new(Cause::Forbidden, reason)
    }

    pub fn failed(reason: impl AsRef<str>) -> Self {
        Self::new(Cause::Failed, reason)
    }

    pub fn by_rule(cause: Cause, verdict: &Verdict) -> Self {
        Self::new(cause, format!("{} ({})", verdict.rule, verdict.origin))
    }

    pub fn unlogged() -> Self {
        Self::failed("the audit log can't be written")
    }

    pub fn status(&self) -> StatusCode {
        match self.cause {
            Cause::Unlisted | Cause::Forbidden => StatusCode::FORBIDDEN,
            Cause::Untrusted | Cause::Failed => StatusCode::BAD_GATEWAY,
        }
    }

    pub fn text(&self, endpoint: &Endpoint) -> String {
        let verb = if self.cause == Cause::Failed { "cannot reach" } else { "denied" };
        format!("agentbox: {verb} {endpoint}: {}\n", self.reason)
    }

    pub fn http_response(&self, endpoint: &Endpoint) -> Vec<u8> {
        http_response(self.status(), &self.text(endpoint))
    }
}

pub fn http_response(status: StatusCode, text: &str) -> Vec<u8> {
    let headers = "Content-Type: text/plain; charset=utf-8\r\nConnection: close";
    format!("HTTP/1.1 {status}\r\n{headers}\r\nContent-Length: {}\r\n\r\n{text}", text.len()).into_bytes()
}

pub async fn deliver(link: &Link, mut client: Wire, endpoint: &Endpoint, refusal: &Refusal) {
    // Clients of a forwarded port expect a dead server to look dead.
    if refusal.cause == Cause::Failed && endpoint.host == "localhost" {
        let _ = client.stream().set_zero_linger();
        return;
    }
    if client.inbox().unread().is_empty() && endpoint.port != 22 {
        let _ = timeout(if endpoint.is_web_port() { HANDSHAKE_TIME } else { PATIENCE }, client.fill()).await;
    }
    let opening = client.inbox().unread();
    if opening.starts_with(b"SSH-") || endpoint.port == 22 {
        let hint = "An https:// remote needs no ssh access.";
        last_words(client, &ssh::disconnect(&format!("{}{hint}", refusal.text(endpoint)))).await;
    } else if opening.starts_with(&[22]) {
        deliver_in_tls(link, client, endpoint, refusal).await;
    } else if opening.first().is_some_and(u8::is_ascii_uppercase) {
        last_words(client, &refusal.http_response(endpoint)).await;
    }
}

async fn deliver_in_tls(link: &Link, client: Wire, endpoint: &Endpoint, refusal: &Refusal) {
    let Some(acceptor) = link.gateway.trust.acceptor(&endpoint.host, false) else {
        return tls_alert(client, refusal).await;
    };
    if let Ok(Ok(mut stream)) = timeout(HANDSHAKE_TIME, acceptor.accept(client)).await {
        stream.get_ref().0.acknowledge_now();
        // Some clients drop a response that comes before their request.
        let _ = timeout(HANDSHAKE_TIME, stream.read_u8()).await;
        last_words(stream, &refusal.http_response(endpoint)).await;
    }
}

pub async fn tls_alert(client: Wire, refusal: &Refusal) {
    let alert = if refusal.cause == Cause::Failed { TLS_INTERNAL_ERROR } else { TLS_ACCESS_DENIED };
    last_words(client, &alert).await;
}

/// Closing with unread input would reset the connection, and the client could lose the message.
pub async fn last_words(mut client: impl AsyncRead + AsyncWrite + Unpin, message: &[u8]) {
    let saying = async {
        client.write_all(message).await?;
        client.shutdown().await?;
        tokio::io::copy(&mut client, &mut tokio::io::sink()).await
    };
    let _ = timeout(PATIENCE, saying).await;
}
