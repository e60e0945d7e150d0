//! Requests that obtain, renew or revoke a token. The proxy makes them itself, and answers with placeholders.

use std::time::Duration;

use hyper::header::HeaderMap;
use hyper::{Response, StatusCode};
use serde_json::json;

use super::message::Message;
use super::provider::{Grant, Provider, on_disk};
use super::refresh::{Refreshed, refresh, renewal};
use super::usage::Presented;
use crate::egress::http::body::Body;
use crate::egress::http::own_request::{OwnRequest, json_response, read_small};
use crate::egress::http::session::Session;
use crate::egress::refusal::Refusal;
use crate::egress::secrets::Destination;
use crate::egress::task;
use crate::lock;
use crate::logins::{ACCESS_TOKEN, Credential, Marker, REFRESH_TOKEN, Renewal};
use crate::policy::network::Scope;

/// The token that is traded in a token exchange (RFC 8693).
const SUBJECT_TOKEN: &str = "subject_token";
/// The token that is revoked (RFC 7009).
const REVOKED_TOKEN: &str = "token";
/// How long after a login the harness's files are looked at, for its placeholders.
const LOOKS: [Duration; 3] = [Duration::from_millis(200), Duration::from_secs(1), Duration::from_secs(10)];

/// `None` if the request is for no token or revocation endpoint.
pub async fn answer_oauth(
    session: &Session,
    to: &Destination<'_>,
    headers: &HeaderMap,
    body: &mut Body,
) -> Result<Option<Response<Body>>, Refusal> {
    if let Some(answer) = answer_for_secret(session, to, headers, body).await? {
        return Ok(Some(answer));
    }
    let may_be = |urls: &[Scope]| urls.iter().any(|url| url.may_cover(to.endpoint, to.path));
    let found =
        Provider::find(&session.admitted.link, |_, login| may_be(&login.token) || may_be(&login.revoke));
    let Some(provider) = found.filter(|_| to.from_top_tier) else { return Ok(None) };
    let is = |urls: &[Scope]| urls.iter().any(|url| url.covers(to.endpoint, to.path));
    let (is_token, is_revocation) = (is(&provider.login().token), is(&provider.login().revoke));
    if !(is_token || is_revocation) || to.method != "POST" || !to.is_confidential {
        let name = &provider.name;
        return Err(Refusal::forbidden(format!(
            "only a POST over https to the very URL of logins.{name} can be captured"
        )));
    }
    let message = Message::parse(headers, &read_small(headers, body).await?)
        .ok_or_else(|| Refusal::forbidden("the request is neither a JSON object nor a form"))?;
    let (url, headers) = (session.url(to), headers.clone());
    let answer = if is_revocation {
        provider.to_the_end(revoke(provider.clone(), url, headers, message)).await
    } else if message.fields.contains_key(REFRESH_TOKEN) {
        answer_refresh(&provider, renewal(url, &headers, &message), &message).await
    } else {
        log_in(&provider, url, headers, message).await
    };
    answer.map(Some)
}

/// A client that insists on refreshing names a secret, and gets its placeholder as the access token.
async fn answer_for_secret(
    session: &Session,
    to: &Destination<'_>,
    headers: &HeaderMap,
    body: &mut Body,
) -> Result<Option<Response<Body>>, Refusal> {
    for held in &session.admitted.link.gateway.secrets.held {
        let url = held.declared().and_then(|secret| secret.token_url.as_ref());
        if !url.is_some_and(|url| url.covers(to.endpoint, to.path)) {
            continue;
        }
        let message = Message::parse(headers, &read_small(headers, body).await?);
        if message.is_some_and(|message| message.text(REFRESH_TOKEN) == Some(&held.name)) {
            let answer = json!({ACCESS_TOKEN: held.placeholder, "token_type": "Bearer", "expires_in": 3600});
            return Ok(Some(json_response(answer)));
        }
    }
    Ok(None)
}

/// `None` if the request is for no URL of `mint`. Its headers have the real token by now.
pub async fn answer_minting(
    session: &Session,
    Presented { provider, .. }: &Presented,
    to: &Destination<'_>,
    headers: &HeaderMap,
    body: &mut Body,
) -> Result<Option<Response<Body>>, Refusal> {
    let mut minting = provider.login().mint.iter();
    let Some((_, field)) = minting.find(|(url, _)| url.may_cover(to.endpoint, to.path)) else {
        return Ok(None);
    };
    let (body, method) = (read_small(headers, body).await?, to.method.to_owned());
    let request = OwnRequest { method, url: session.url(to), headers: headers.clone(), body };
    provider.to_the_end(capture(provider.clone(), request, field.clone(), None)).await.map(Some)
}

async fn log_in(
    provider: &Provider,
    url: String,
    mut headers: HeaderMap,
    mut message: Message,
) -> Result<Response<Body>, Refusal> {
    if message.fields.contains_key(SUBJECT_TOKEN) {
        let (credentials, marker) = (provider.logins.current()?, own_marker(&message, SUBJECT_TOKEN)?);
        let real = provider.named(&credentials, marker).and_then(|credential| credential.token_for(marker));
        // A refresh token is spent only under the lock.
        let Some((_, real)) = real.filter(|(field, _)| *field != REFRESH_TOKEN) else {
            return Ok(logged_out());
        };
        message.fields.insert(SUBJECT_TOKEN.into(), real.into());
    }
    let renewal = renewal(url.clone(), &headers, &message);
    let body = message.encode(&mut headers);
    let request = OwnRequest { method: "POST".into(), url, headers, body };
    provider.to_the_end(capture(provider.clone(), request, ACCESS_TOKEN.into(), Some(renewal))).await
}

async fn capture(
    provider: Provider,
    request: OwnRequest,
    field: String,
    renewal: Option<Renewal>,
) -> Result<Response<Body>, Refusal> {
    let (tokens, Message { fields, is_json }) = match provider.ask(request, &field).await? {
        Grant::Given(tokens, rest) => (tokens, rest),
        Grant::Denied(response) => return Ok(*response),
    };
    let mut credential = Credential::new(&provider.name, tokens, fields);
    credential.renewal = renewal;
    provider.logins.hide(&credential);
    let fields = credential.login_answer();
    let mut locked = provider.lock().await?;
    if locked.credentials.iter().all(|known| known.id != credential.id) {
        lock(&provider.logins.obtained).insert(credential.id.clone());
    }
    locked.add(credential);
    on_disk(move || locked.save()).await?;
    task::spawn(async move {
        for pause in LOOKS {
            tokio::time::sleep(pause).await;
            let logins = provider.logins.clone();
            // It is done again at the run's end, where a failure is reported.
            let _ = on_disk(move || logins.kept.follow_files()).await;
        }
    });
    Ok(Message { fields, is_json }.into_response())
}

async fn answer_refresh(
    provider: &Provider,
    renewal: Renewal,
    request: &Message,
) -> Result<Response<Body>, Refusal> {
    let (credentials, marker) = (provider.logins.current()?, own_marker(request, REFRESH_TOKEN)?);
    let Some(credential) = provider.named(&credentials, marker) else { return Ok(logged_out()) };
    let rejected = lock(&provider.logins.rejected).get(&credential.id).cloned();
    if credential.is_fresh() && rejected.as_ref() != credential.tokens.get(ACCESS_TOKEN) {
        return Ok(json_response(credential.refresh_answer()));
    }
    Ok(match refresh(provider, credential.clone(), renewal).await? {
        Refreshed::Done(credential) => json_response(credential.refresh_answer()),
        Refreshed::Denied(response) => *response,
        Refreshed::LoggedOut => logged_out(),
    })
}

/// The host's copy goes whatever the provider says, as the harness's own does.
async fn revoke(
    provider: Provider,
    url: String,
    mut headers: HeaderMap,
    mut message: Message,
) -> Result<Response<Body>, Refusal> {
    let mut locked = provider.lock().await?;
    let marker = own_marker(&message, REVOKED_TOKEN)?;
    let real =
        provider.named(&locked.credentials, marker).and_then(|credential| credential.token_for(marker));
    let Some(real) = real.map(|(_, real)| real.to_owned()) else { return Ok(Response::default()) };
    locked.credentials.retain(|credential| credential.id != marker.id);
    on_disk(move || locked.save()).await?;
    message.fields.insert(REVOKED_TOKEN.into(), real.into());
    let body = message.encode(&mut headers);
    provider.pass_on(OwnRequest { method: "POST".into(), url, headers, body }.send(&provider.link).await?)
}

fn own_marker<'a>(message: &'a Message, field: &str) -> Result<Marker<'a>, Refusal> {
    message.text(field).and_then(Marker::find).ok_or_else(|| {
        Refusal::forbidden(format!(
            "the request's {field} is no placeholder of a login made in a box: log in again"
        ))
    })
}

/// What a provider says of a token that it has revoked.
fn logged_out() -> Response<Body> {
    let reason = "agentbox no longer has this login: log in again";
    let mut response = json_response(json!({"error": "invalid_grant", "error_description": reason}));
    *response.status_mut() = StatusCode::BAD_REQUEST;
    response
}
