//! A small request that the proxy makes itself, on a connection of its own, and reads whole.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::{Request, Response};

use super::body::Body;
use super::headers;
use super::session::Session;
use super::upstream::{Failure, Pool};
use crate::egress::admit::admit;
use crate::egress::gateway::TierState;
use crate::egress::ledger::RequestLine;
use crate::egress::refusal::{Cause, Refusal};
use crate::egress::stream::HANDSHAKE_TIME;
use crate::policy::network::Url;

/// Of such a request's body, and of its answer's.
pub const MAX_BODY: usize = 64 << 10;
const ANSWER_TIME: Duration = Duration::from_secs(45);

pub struct OwnRequest {
    pub method: String,
    pub url: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl OwnRequest {
    /// The policy judges its host, and the log has it, as if the box had made it.
    pub async fn send(self, link: &Arc<TierState>) -> Result<Response<Bytes>, Refusal> {
        let sending = tokio::time::timeout(ANSWER_TIME, Box::pin(self.exchange(link)));
        sending.await.unwrap_or_else(|_| Err(Refusal::failed("the server didn't answer in time")))
    }

    async fn exchange(self, link: &Arc<TierState>) -> Result<Response<Bytes>, Refusal> {
        let malformed = || Refusal::forbidden("the URL is malformed");
        let Url { scheme, endpoint, .. } = Url::parse(&self.url, "https").ok_or_else(malformed)?;
        let admitted = admit(link, link.permit().await, &endpoint).await.map_err(|(refusal, _)| refusal)?;
        let line = RequestLine { method: self.method.clone(), url: link.gateway.secrets.redact(&self.url) };
        let entry =
            link.gateway.ledger.open(link.tier, &endpoint, Some(line)).ok_or_else(Refusal::unlogged)?;
        let mut session = Session::new(admitted, scheme == "https");
        let pool = Pool::new(session.admitted.server.take());

        let request = Request::builder().method(self.method.as_str()).uri(&self.url);
        let mut request = request.body(Body::whole(self.body.clone())).map_err(|_| malformed())?;
        *request.headers_mut() = self.headers;
        request.headers_mut().insert(header::CONTENT_LENGTH, self.body.len().into());
        request.headers_mut().remove(header::RANGE);
        headers::ask_for_no_compression(request.headers_mut());
        let (head, body) = match pool.send(&session, &endpoint.pattern().to_string(), request).await {
            Ok(response) => response.into_parts(),
            Err(Failure::Refused(refusal)) => return Err(refusal),
            Err(Failure::Dropped(error)) => return Err(Refusal::failed(error.to_string())),
        };
        let _ = entry.meter().status.set(head.status.as_u16());
        let withheld =
            |why: &str| Refusal::new(Cause::Untrusted, format!("its answer {why}, so it is withheld"));
        if headers::is_compressed(&head.headers) {
            return Err(withheld("is compressed unasked, and can't be searched for tokens"));
        }
        let body = Limited::new(body, MAX_BODY).collect().await;
        let body = body.map_err(|_| withheld("is cut short, or larger than 64 KiB"))?;
        Ok(Response::from_parts(head, body.to_bytes()))
    }
}

/// The whole body of a request from the box that the proxy must understand.
pub async fn read_small(headers: &HeaderMap, body: &mut Body) -> Result<Bytes, Refusal> {
    match tokio::time::timeout(HANDSHAKE_TIME, body.peek(MAX_BODY)).await {
        Ok(Ok(Some(bytes))) if !headers::is_compressed(headers) => Ok(bytes),
        _ => Err(Refusal::forbidden(
            "the request can't be checked: it is compressed, slow, or larger than 64 KiB",
        )),
    }
}

pub fn json_response(value: impl Into<serde_json::Value>) -> Response<Body> {
    let mut response = Response::new(Body::whole(value.into().to_string()));
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}
