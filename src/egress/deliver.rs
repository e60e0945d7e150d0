//! Says no in the client's own protocol, so that the reason reaches whoever reads its output.

use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use super::gateway::TierState;
use super::parse::ssh;
use super::refusal::{Cause, Refusal};
use super::stream::{HANDSHAKE_TIME, Stream};
use crate::policy::network::Endpoint;

/// For a client that waits for the server to speak first.
const TIMEOUT: Duration = Duration::from_secs(2);

const TLS_ACCESS_DENIED: [u8; 7] = [21, 3, 3, 0, 2, 2, 49];

const TLS_INTERNAL_ERROR: [u8; 7] = [21, 3, 3, 0, 2, 2, 80];

pub async fn deliver(link: &TierState, mut client: Stream, endpoint: &Endpoint, refusal: &Refusal) {
    // Clients of a forwarded port expect a dead server to look dead.
    if refusal.cause == Cause::Failed && endpoint.host == "localhost" {
        let _ = client.stream().set_zero_linger();
        return;
    }
    if client.inbox().unread().is_empty() && endpoint.port != 22 {
        let _ = timeout(if endpoint.is_web_port() { HANDSHAKE_TIME } else { TIMEOUT }, client.fill()).await;
    }
    let opening = client.inbox().unread();
    if opening.starts_with(b"SSH-") || endpoint.port == 22 {
        let hint = "An https:// remote needs no ssh access.";
        send_and_close(client, &ssh::disconnect(&format!("{}{hint}", refusal.text(endpoint)))).await;
    } else if opening.starts_with(&[22]) {
        deliver_in_tls(link, client, endpoint, refusal).await;
    } else if opening.first().is_some_and(u8::is_ascii_uppercase) {
        send_and_close(client, &refusal.http_response(endpoint)).await;
    }
}

async fn deliver_in_tls(link: &TierState, client: Stream, endpoint: &Endpoint, refusal: &Refusal) {
    let Some(acceptor) = link.gateway.trust.acceptor(&endpoint.host, false) else {
        return tls_alert(client, refusal).await;
    };
    if let Ok(Ok(mut stream)) = timeout(HANDSHAKE_TIME, acceptor.accept(client)).await {
        stream.get_ref().0.acknowledge_now();
        // Some clients drop a response that comes before their request.
        let _ = timeout(HANDSHAKE_TIME, stream.read_u8()).await;
        send_and_close(stream, &refusal.http_response(endpoint)).await;
    }
}

pub async fn tls_alert(client: Stream, refusal: &Refusal) {
    let alert = if refusal.cause == Cause::Failed { TLS_INTERNAL_ERROR } else { TLS_ACCESS_DENIED };
    send_and_close(client, &alert).await;
}

/// Closing with unread input would reset the connection, and the client could lose the message.
pub async fn send_and_close(mut client: impl AsyncRead + AsyncWrite + Unpin, message: &[u8]) {
    let saying = async {
        client.write_all(message).await?;
        client.shutdown().await?;
        tokio::io::copy(&mut client, &mut tokio::io::sink()).await
    };
    let _ = timeout(TIMEOUT, saying).await;
}
