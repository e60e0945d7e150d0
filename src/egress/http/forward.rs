//! One request and its response.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::http::request::Parts;
use hyper::upgrade::OnUpgrade;
use hyper::{Request, Response, StatusCode, Version};

use super::body::Body;
use super::credentials::{self, Prepared, Sent};
use super::exchange::Exchange;
use super::push::{self, Rejection};
use super::session::Session;
use super::upstream::{Failure, Pool};
use super::{headers, websocket};
use crate::egress::admit::Admitted;
use crate::egress::ledger::RequestLine;
use crate::egress::refusal::{Cause, Refusal};
use crate::egress::secrets::aws;
use crate::egress::tap::{self, Tap};
use crate::egress::task;
use crate::policy::network::{Reach, judge_request, reach};

const MAX_LOGGED_URL: usize = 2048;
/// How long a refused client may go on sending.
const DISCARD_TIME: Duration = Duration::from_secs(10);

struct Approved {
    authority: String,
    /// What the checks read of the body.
    body_start: Bytes,
    upgrade: Option<OnUpgrade>,
    /// The headers as they came, if an AWS signature covers them.
    signed_headers: Option<HeaderMap>,
}

pub async fn handle(
    session: Arc<Session>,
    pool: Arc<Pool>,
    request: Request<Incoming>,
) -> hyper::Result<Response<Body>> {
    let Admitted { link, endpoint, .. } = &session.admitted;
    let ledger = &link.gateway.ledger;
    let (mut head, mut body) = request.into_parts();
    let line = request_line(&session, &head);
    let agent = head.headers.get(header::USER_AGENT);
    let is_gh = agent.is_some_and(|agent| agent.as_bytes().starts_with(b"GitHub CLI"));
    let refuse = |refusal: &Refusal| refusal_response(refusal.status(), refusal.text(endpoint), is_gh);
    let Ok(place) = link.requests.clone().try_acquire_owned() else {
        return Ok(refuse(&Refusal::failed("too many requests are under way")));
    };
    let awaits_continue = head.headers.contains_key(header::EXPECT);
    let approved = match approve(&session, &mut head, &mut body).await {
        Ok(approved) => approved,
        Err(Rejection(refusal, answer)) => {
            ledger.deny(link.tier, endpoint, Some(line), &refusal);
            if !awaits_continue {
                discard(body).await;
            }
            return Ok(answer.map_or_else(|| refuse(&refusal), |answer| *answer));
        }
    };
    let Some(entry) = ledger.open(link.tier, endpoint, Some(line.clone())) else {
        return Ok(refuse(&Refusal::unlogged()));
    };
    let scrubs = link.gateway.secrets.patterns_for(endpoint).next().is_some();
    let exchange = Arc::new(Exchange { entry, scrubs, session: session.clone(), _place: place });
    let meter = exchange.entry.meter();
    match Box::pin(forward(&exchange, &pool, head, body, approved)).await {
        Ok(response) => Ok(response),
        // As on a direct connection, so that the client's own retry takes over.
        Err(Failure::Dropped(error)) => {
            let _ = meter.failure.set("the server closed the connection".into());
            Err(error)
        }
        Err(Failure::Refused(mut refusal)) => {
            refusal.reason = link.gateway.secrets.redact(&refusal.reason);
            let _ = (meter.status.set(refusal.status().as_u16()), meter.failure.set(refusal.reason.clone()));
            if refusal.cause != Cause::Failed {
                ledger.deny(link.tier, endpoint, Some(line), &refusal);
            }
            Ok(refuse(&refusal))
        }
    }
}

fn request_line(session: &Session, head: &Parts) -> RequestLine {
    let Admitted { link, endpoint, .. } = &session.admitted;
    let (scheme, target) = (session.scheme(), head.uri.path_and_query().map_or("", |target| target.as_str()));
    let url = link.gateway.secrets.redact(&format!("{scheme}://{}{target}", endpoint.pattern()));
    let method = head.method.as_str().chars().take(32).collect();
    RequestLine { method, url: url.chars().take(MAX_LOGGED_URL).collect() }
}

async fn approve(session: &Session, head: &mut Parts, body: &mut Incoming) -> Result<Approved, Rejection> {
    let Admitted { link, endpoint, .. } = &session.admitted;
    let authority = headers::authority(endpoint, head)?;
    headers::check_framing(&head.headers)?;
    let signed_headers = aws::Authorization::parse(&head.headers).map(|_| head.headers.clone());
    let upgrade = headers::asks_for_websocket(head).then(|| head.extensions.remove::<OnUpgrade>()).flatten();
    headers::remove_hop_by_hop(&mut head.headers);
    head.headers.remove(header::HOST);
    let query = head.uri.query().unwrap_or("");
    link.gateway.secrets.refuse_foreign(&session.destination(&head.method, &head.uri), &mut head.headers)?;
    let mut body_start = Bytes::new();
    if let Reach::Rules(rules) = reach(link.policy(), link.tier, endpoint) {
        headers::refuse_overrides(head)?;
        let (matching, is_push) =
            judge_request(&rules, endpoint, head.method.as_str(), head.uri.path(), query)
                .map_err(|verdict| Refusal::by_rule(Cause::Unlisted, &verdict))?;
        if is_push || push::is_declared(head) {
            body_start = push::check(&matching, head, body).await?;
        }
    }
    Ok(Approved { authority, body_start, upgrade, signed_headers })
}

async fn forward(
    exchange: &Arc<Exchange>,
    pool: &Pool,
    mut head: Parts,
    body: Incoming,
    Approved { authority, body_start, upgrade, signed_headers }: Approved,
) -> Result<Response<Body>, Failure> {
    let (session, meter) = (&exchange.session, exchange.entry.meter());
    let mut tap = begin_tap(session, &mut head).await;
    let (mut body, mut sent) = (Body::request(exchange, body_start, body), Sent::default());
    if exchange.scrubs {
        match Box::pin(credentials::prepare(exchange, &authority, signed_headers, &mut head, &mut body))
            .await?
        {
            Prepared::Send(with) => sent = with,
            Prepared::Answered(response) => {
                let _ = meter.status.set(response.status().as_u16());
                return Ok(*response);
            }
        }
    }
    if upgrade.is_some() {
        headers::mark_as_websocket(&mut head.headers);
    }
    let mut response = pool.send(session, &authority, Request::from_parts(head, body)).await?;
    let (status, is_compressed) = (response.status(), headers::is_compressed(response.headers()));
    let _ = meter.status.set(status.as_u16());
    let switches = status == StatusCode::SWITCHING_PROTOCOLS;
    if let Some(needles) = exchange.needles() {
        // S3 returns an object as it was stored.
        let is_stored = sent.is_signed && status.is_success();
        if is_compressed && !is_stored && (switches || !response.body().is_end_stream()) {
            let reason = "the server compressed its answer unasked, so it can't be searched for secrets";
            return Err(Refusal::new(Cause::Untrusted, reason).into());
        }
        headers::scrub(response.headers_mut(), &needles);
        response.extensions_mut().remove::<hyper::ext::ReasonPhrase>();
    }
    if response.headers().contains_key(header::TRANSFER_ENCODING) {
        response.headers_mut().remove(header::CONTENT_LENGTH);
    }
    headers::remove_hop_by_hop(response.headers_mut());
    *response.version_mut() = Version::default();
    if let Some(tap) = &mut tap {
        let kind = response.headers().get(header::CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
        tap.head(status.as_u16(), kind.unwrap_or(""), is_compressed);
    }
    let mut response = if switches {
        let client = upgrade.ok_or_else(|| Refusal::failed("the server switched protocols unasked"))?;
        headers::mark_as_websocket(response.headers_mut());
        task::spawn(websocket::relay(exchange.clone(), client, hyper::upgrade::on(&mut response), tap));
        response.map(|_| Body::default())
    } else {
        response.map(|body| Body::response(exchange.clone(), body, tap))
    };
    if let Some(login) = sent.login {
        login.check_answer(&mut response).await?;
    }
    Ok(response)
}

async fn begin_tap(session: &Session, head: &mut Parts) -> Option<Box<dyn Tap>> {
    let Admitted { link, endpoint, entry, .. } = &session.admitted;
    let (host, observer) = (endpoint.host.as_str(), link.gateway.observer.as_ref()?);
    let (method, path) = (head.method.as_str(), head.uri.path());
    let tap =
        observer.begin(tap::Request { connection: entry.id(), tier: link.tier, host, method, path }).await?;
    headers::ask_for_no_compression(&mut head.headers);
    Some(tap)
}

/// A client that can't finish sending reports a broken pipe, and never reads our reason.
async fn discard(mut body: Incoming) {
    let _ = tokio::time::timeout(DISCARD_TIME, async { while let Some(Ok(_)) = body.frame().await {} }).await;
}

/// gh shows the body of an error only if it is JSON.
fn refusal_response(status: StatusCode, text: String, as_json: bool) -> Response<Body> {
    let (kind, text) = if as_json {
        ("application/json", serde_json::json!({"message": text.trim_end()}).to_string())
    } else {
        ("text/plain; charset=utf-8", text)
    };
    let mut response = Response::new(Body::whole(text));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}
