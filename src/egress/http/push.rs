//! A git push names its refs at the start of its body, before anything is sent on.

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::Response;
use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;

use super::body::Body;
use super::headers;
use crate::egress::parse::Parse;
use crate::egress::parse::git::{Push, push_commands, rejection};
use crate::egress::refusal::Refusal;
use crate::egress::stream::HANDSHAKE_TIME;
use crate::policy::Sourced;
use crate::policy::network::Rule;

/// Room for about a thousand refs.
const MAX_COMMANDS: usize = 128 << 10;

/// Whether a request says that it is a push, whatever its path.
pub fn is_declared(request: &Parts) -> bool {
    let mut types = request.headers.get_all(header::CONTENT_TYPE).iter();
    types.any(|value| {
        String::from_utf8_lossy(value.as_bytes()).to_ascii_lowercase().contains("git-receive-pack")
    })
}

/// Returns what it read of the body.
pub async fn check(
    rules: &[&Sourced<Rule>],
    request: &Parts,
    body: &mut Incoming,
) -> Result<Bytes, Rejection> {
    let read = if headers::is_compressed(&request.headers) {
        None
    } else {
        tokio::time::timeout(HANDSHAKE_TIME, read_commands(body)).await.ok().flatten()
    };
    let (push, start) = read.ok_or_else(|| {
        Refusal::forbidden(
            "the refs of this git push can't be read: it is signed, compressed, malformed or too long",
        )
    })?;
    let is_allowed = |name: &&String| rules.iter().any(|rule| rule.value.allows_push_to(name));
    let Some(refused) = push.refs.iter().find(|name| !is_allowed(name)) else { return Ok(start) };
    let allowed: Vec<_> = rules.iter().flat_map(|rule| &rule.value.push).map(String::as_str).collect();
    let origin = rules.iter().max_by_key(|rule| rule.value.push.len()).map(|rule| rule.origin.clone());
    let refusal = Refusal::forbidden(format!(
        "[[network.rule]] has push = {allowed:?}, which leaves out {refused} ({})",
        origin.unwrap_or_default()
    ));
    // git hides the body of a 403 at this step, but prints a report.
    let is_git =
        request.headers.get(header::USER_AGENT).is_some_and(|agent| agent.as_bytes().starts_with(b"git/"));
    let answer = (is_git && push.report).then(|| Box::new(report(&push, &refusal)));
    Err(Rejection(refusal, answer))
}

async fn read_commands(body: &mut Incoming) -> Option<(Push, Bytes)> {
    let mut start = Vec::new();
    while start.len() < MAX_COMMANDS {
        start.extend_from_slice(&body.frame().await?.ok()?.into_data().ok()?);
        match push_commands(&start) {
            Parse::Done(push) => return Some((push, start.into())),
            Parse::More => {}
            Parse::Bad => break,
        }
    }
    None
}

fn report(push: &Push, refusal: &Refusal) -> Response<Body> {
    let mut response = Response::new(Body::whole(rejection(push, &format!("agentbox: {}", refusal.reason))));
    let kind = HeaderValue::from_static("application/x-git-receive-pack-result");
    response.headers_mut().insert(header::CONTENT_TYPE, kind);
    response
}

/// A refusal, perhaps with an answer that its client understands better than a 403.
pub struct Rejection(pub Refusal, pub Option<Box<Response<Body>>>);

impl From<Refusal> for Rejection {
    fn from(refusal: Refusal) -> Self {
        Self(refusal, None)
    }
}
