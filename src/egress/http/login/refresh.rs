//! The one refresh that serves all runs.

use hyper::Response;
use hyper::header::{self, HeaderMap};

use super::message::Message;
use super::provider::{Grant, Provider, on_disk};
use crate::egress::http::body::Body;
use crate::egress::http::own_request::OwnRequest;
use crate::egress::refusal::Refusal;
use crate::logins::{ACCESS_TOKEN, Credential, REFRESH_TOKEN, Renewal};
use crate::policy::network::Url;

/// What a client says of itself, and so says again in a refresh.
const CLIENT_FIELDS: [&str; 2] = ["client_id", "client_secret"];

pub enum Refreshed {
    /// By this run, or by another a moment ago.
    Done(Box<Credential>),
    Denied(Box<Response<Body>>),
    LoggedOut,
}

/// The refresh that goes with a request to a token endpoint, be that a login or a refresh itself.
pub fn renewal(url: String, headers: &HeaderMap, request: &Message) -> Renewal {
    let is_refresh = request.fields.contains_key(REFRESH_TOKEN);
    let mut fields = request.fields.clone();
    fields.retain(
        |name, _| if is_refresh { name != REFRESH_TOKEN } else { CLIENT_FIELDS.contains(&name.as_str()) },
    );
    fields.insert("grant_type".into(), REFRESH_TOKEN.into());
    let kept = headers.iter().filter(|(name, _)| ![header::COOKIE, header::CONTENT_LENGTH].contains(name));
    let headers = kept.filter_map(|(name, value)| Some((name.to_string(), value.to_str().ok()?.to_owned())));
    Renewal { url, headers: headers.collect(), is_json: request.is_json, fields }
}

/// Refreshes the credential that was read as `seen`, unless another run has done so since.
pub async fn refresh(provider: &Provider, seen: Credential, renewal: Renewal) -> Result<Refreshed, Refusal> {
    provider.to_the_end(refresh_under_lock(provider.clone(), seen, renewal)).await
}

async fn refresh_under_lock(
    provider: Provider,
    seen: Credential,
    renewal: Renewal,
) -> Result<Refreshed, Refusal> {
    let locked = provider.lock().await?;
    let Some(index) = locked.credentials.iter().position(|credential| credential.id == seen.id) else {
        return Ok(Refreshed::LoggedOut);
    };
    let current = locked.credentials[index].clone();
    let Some(token) = current.tokens.get(REFRESH_TOKEN).filter(|_| current.issued == seen.issued) else {
        return Ok(Refreshed::Done(Box::new(current)));
    };
    let request = request(&provider, &renewal, token)?;
    let mut locked = on_disk(move || locked.reserve().map(|()| locked)).await?;
    let (tokens, rest) = match provider.ask(request, ACCESS_TOKEN).await? {
        Grant::Given(tokens, rest) => (tokens, rest),
        Grant::Denied(response) => return Ok(Refreshed::Denied(response)),
    };
    let credential = &mut locked.credentials[index];
    credential.renew(tokens, rest.fields);
    credential.renewal = Some(renewal);
    provider.logins.hide(credential);
    let credential = Box::new(credential.clone());
    on_disk(move || locked.save()).await?;
    Ok(Refreshed::Done(credential))
}

fn request(provider: &Provider, renewal: &Renewal, token: &str) -> Result<OwnRequest, Refusal> {
    let is_declared = |url: Url| provider.login().token.iter().any(|it| it.covers(&url.endpoint, &url.path));
    if !Url::parse(&renewal.url, "https").is_some_and(is_declared) {
        let name = &provider.name;
        return Err(Refusal::forbidden(format!(
            "logins.{name}.token no longer has {}: log in again",
            renewal.url
        )));
    }
    let mut message = Message { fields: renewal.fields.clone(), is_json: renewal.is_json };
    message.fields.insert(REFRESH_TOKEN.into(), token.into());
    let parse = |(name, value): &(String, String)| Some((name.parse().ok()?, value.parse().ok()?));
    let mut headers: HeaderMap = renewal.headers.iter().filter_map(parse).collect();
    let body = message.encode(&mut headers);
    Ok(OwnRequest { method: "POST".into(), url: renewal.url.clone(), headers, body })
}
