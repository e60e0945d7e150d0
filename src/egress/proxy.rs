//! HTTP CONNECT, plain HTTP and SOCKS5 on one port, for clients that name their destination.

use std::net::IpAddr;
use std::sync::Arc;

use hyper::StatusCode;
use tokio::io::AsyncWriteExt;

use super::admit::admit;
use super::deliver::send_and_close;
use super::gateway::{ConnectionPermit, TierState};
use super::http;
use super::parse::http::head;
use super::parse::socks;
use super::refusal::{Cause, http_response};
use super::stream::{HANDSHAKE_TIME, Stream};
use crate::lock;
use crate::policy::network::{Endpoint, Url};
use crate::policy::plan::Plan;
use crate::policy::{Permission, Policy};

/// A name, so that the listener needn't exist until someone looks it up.
pub const NAME: &str = "proxy.agentbox.internal";
pub const PORT: u16 = 19818;

pub fn announce(policy: &Policy, plan: &mut Plan) {
    let url = format!("http://{NAME}:{PORT}");
    plan.suggest_variable(policy, "AGENTBOX_PROXY", &url);
    // Only through the proxy can a connection to any port become a question.
    if policy.network.unlisted.value == Permission::Ask {
        let direct = "localhost,.localhost,127.0.0.1,::1,0.0.0.0";
        for (name, value) in [("http_proxy", url.as_str()), ("https_proxy", &url), ("no_proxy", direct)] {
            plan.suggest_variable(policy, name, value);
            plan.suggest_variable(policy, &name.to_ascii_uppercase(), value);
        }
    }
}

pub async fn serve(link: Arc<TierState>, permit: ConnectionPermit, mut client: Stream) {
    let _ = tokio::time::timeout(HANDSHAKE_TIME, client.fill()).await;
    match client.inbox().unread().first() {
        Some(&socks::VERSION) => drop(Box::pin(serve_socks(link, permit, client)).await),
        Some(_) => Box::pin(serve_http(link, permit, client)).await,
        None => {}
    }
}

async fn serve_http(link: Arc<TierState>, permit: ConnectionPermit, mut client: Stream) {
    let request = client.look(head).await.and_then(|head| match head.method.as_str() {
        "CONNECT" => Some((Endpoint::parse(&head.target, 443)?, None, head.length)),
        _ => Url::parse(&head.target, "").map(|url| (url.endpoint, Some(url.scheme == "https"), 0)),
    });
    let Some((endpoint, secure, length)) = request else {
        let text = "agentbox: this is a proxy; send CONNECT HOST:PORT, or a request for a full URL\n";
        return send_and_close(client, &http_response(StatusCode::BAD_REQUEST, text)).await;
    };
    client.inbox().consume(length);
    let endpoint = by_name(&link, endpoint);
    match admit(&link, permit, &endpoint).await {
        Err((refusal, _permit)) => send_and_close(client, &refusal.http_response(&endpoint)).await,
        Ok(admitted) if secure.is_some() => {
            client.count_in(admitted.entry.meter());
            http::serve_plain(admitted, client, secure);
        }
        Ok(admitted) => {
            if client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n").await.is_ok() {
                admitted.carry(client).await;
            }
        }
    }
}

async fn serve_socks(link: Arc<TierState>, permit: ConnectionPermit, mut client: Stream) -> Option<()> {
    let (method, length) = client.look(socks::greeting).await?;
    client.inbox().consume(length);
    let choice = [socks::VERSION, method as u8];
    if method == socks::Method::NoneAcceptable {
        send_and_close(client, &choice).await;
        return None;
    }
    client.write_all(&choice).await.ok()?;
    if method == socks::Method::Password {
        let length = client.look(socks::password).await?;
        client.inbox().consume(length);
        client.write_all(&socks::PASSWORD_ACCEPTED).await.ok()?;
    }
    let Some((endpoint, length)) = client.look(socks::request).await else {
        send_and_close(client, &socks::reply(socks::Reply::NotSupported)).await;
        return None;
    };
    client.inbox().consume(length);
    match admit(&link, permit, &by_name(&link, endpoint)).await {
        Ok(admitted) => {
            client.write_all(&socks::reply(socks::Reply::Connected)).await.ok()?;
            admitted.carry(client).await;
        }
        Err((refusal, _permit)) => {
            let failed = refusal.cause == Cause::Failed;
            let reply = if failed { socks::Reply::Unreachable } else { socks::Reply::NotAllowed };
            send_and_close(client, &socks::reply(reply)).await;
        }
    }
    Some(())
}

/// A client that resolves names itself asks for an address that we gave out.
fn by_name(link: &TierState, endpoint: Endpoint) -> Endpoint {
    let Some(IpAddr::V4(address)) = endpoint.address() else { return endpoint };
    let name = lock(&link.names).name_at(address).map(str::to_owned);
    Endpoint { host: name.unwrap_or(endpoint.host), port: endpoint.port }
}
