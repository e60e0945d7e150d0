//! Gives a request to a secret's host, or to a login's, its real credentials.

use std::sync::Arc;

use hyper::Response;
use hyper::header::{self, HeaderMap};
use hyper::http::request::Parts;

use super::body::Body;
use super::exchange::Exchange;
use super::login::{self, Presented};
use super::signing::Signing;
use super::{github, headers};
use crate::egress::refusal::Refusal;

pub enum Prepared {
    /// The request is to be sent on.
    Send(Sent),
    /// The proxy has dealt with it.
    Answered(Box<Response<Body>>),
}

/// What the answer's treatment depends on.
#[derive(Default)]
pub struct Sent {
    pub login: Option<Presented>,
    /// Whether only a signature went out, which no answer can turn into a key.
    pub is_signed: bool,
}

/// `signed_headers` are the request's own, if it has an AWS signature.
pub async fn prepare(
    exchange: &Arc<Exchange>,
    authority: &str,
    signed_headers: Option<HeaderMap>,
    head: &mut Parts,
    body: &mut Body,
) -> Result<Prepared, Refusal> {
    let session = &exchange.session;
    let gateway = &session.admitted.link.gateway;
    let (to, headers) = (session.destination(&head.method, &head.uri), &mut head.headers);
    // An echo can't be found in a compressed answer.
    headers::ask_for_no_compression(headers);
    if let Some(answer) = login::answer_oauth(session, &to, headers, body).await? {
        return Ok(Prepared::Answered(Box::new(answer)));
    }
    let signing = match &signed_headers {
        Some(original) => Signing::verify(&gateway.secrets, &to, authority, original, body).await?,
        None => None,
    };
    let presented = gateway.secrets.presented(&to, headers);
    let needs_tls = |name: &str| {
        gateway.ledger.notice(format!("{} got the placeholder of {name}: a secret needs https", to.endpoint));
    };
    gateway.secrets.swap(&presented, &to, headers).await?.into_iter().for_each(needs_tls);
    for held in &presented {
        github::confine(session, held, &to, headers, body).await?;
    }
    let login = login::swap(session, &to, headers).await?;
    if let Some(login) = &login
        && let Some(answer) = login::answer_minting(session, login, &to, headers, body).await?
    {
        return Ok(Prepared::Answered(Box::new(answer)));
    }
    let mut is_signed = false;
    match signing {
        Some(signing) if !to.is_confidential => needs_tls(&signing.held.name),
        Some(signing) => {
            signing.sign(session.admitted.link.as_ref(), &to, authority, headers, body).await?;
            is_signed = true;
        }
        // Nor in an answer that is fetched a few bytes at a time.
        None if login.is_some() || !presented.is_empty() => drop(headers.remove(header::RANGE)),
        None => {}
    }
    Ok(Prepared::Send(Sent { login, is_signed }))
}
