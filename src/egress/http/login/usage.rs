//! An ordinary request with a login's placeholder.

use std::time::{Duration, Instant};

use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::{Response, StatusCode};

use super::message::{Message, token_field};
use super::provider::Provider;
use super::refresh::{Refreshed, refresh};
use crate::egress::http::body::Body;
use crate::egress::http::own_request::MAX_BODY;
use crate::egress::http::session::Session;
use crate::egress::refusal::Refusal;
use crate::egress::secrets::{CREDENTIAL_HEADERS, Destination};
use crate::lock;
use crate::logins::{Credential, ID_TOKEN, Marker, REFRESH_TOKEN};
use crate::policy::network::Scope;

/// How long a provider whose refresh failed is left alone.
const PAUSE: Duration = Duration::from_secs(10);

/// The real token that went out with a request.
pub struct Presented {
    pub(super) provider: Provider,
    id: String,
    token: String,
}

/// Puts the real token in place of each placeholder in a credential's header. No placeholder is left
/// there, since the check for strangers' tokens has let the whole header pass.
pub async fn swap(
    session: &Session,
    to: &Destination<'_>,
    headers: &mut HeaderMap,
) -> Result<Option<Presented>, Refusal> {
    let link = &session.admitted.link;
    let Some(logins) = &link.gateway.secrets.logins else { return Ok(None) };
    let is_credential = |name: &str| CREDENTIAL_HEADERS.contains(&name.replace('_', "-").as_str());
    let texts = headers.iter().filter_map(|(name, value)| Some((name, value.to_str().ok()?)));
    let marked = texts.filter(|(name, text)| is_credential(name.as_str()) && Marker::find(text).is_some());
    let marked: Vec<_> = marked.map(|(name, text)| (name.clone(), text.to_owned())).collect();
    let mut presented = None;
    for (name, text) in marked {
        headers.remove(&name);
        let Some(marker) = Marker::find(&text) else { continue };
        if !to.from_top_tier || !to.is_confidential {
            return Err(Refusal::forbidden("a login is for the harness alone, and over https"));
        }
        let Some(credential) = logins.current()?.into_iter().find(|credential| credential.id == marker.id)
        else {
            link.gateway
                .ledger
                .notice("the harness used a login that has been logged out: log in again".into());
            continue;
        };
        let Some(provider) = Provider::find(link, |name, _| name == credential.provider) else { continue };
        if !may_go(&provider, to)? {
            continue;
        }
        let credential = refreshed_if_due(&provider, credential).await;
        let token =
            credential.token_for(marker).filter(|(field, _)| ![REFRESH_TOKEN, ID_TOKEN].contains(field));
        let Some((_, token)) = token else { continue };
        let is_bearer = text.get(..7).is_some_and(|scheme| scheme.eq_ignore_ascii_case("bearer "));
        let scheme = if is_bearer {
            "Bearer "
        } else if text.starts_with("token ") {
            "token "
        } else {
            ""
        };
        let mut value = HeaderValue::try_from(format!("{scheme}{token}"))
            .map_err(|_| Refusal::failed(format!("no header can carry the {} login", provider.name)))?;
        value.set_sensitive(true);
        headers.insert(name, value);
        presented = Some(Presented { provider, id: credential.id.clone(), token: token.to_owned() });
    }
    Ok(presented)
}

/// Whether the real token goes with this request. Elsewhere it is sent with none.
fn may_go(provider: &Provider, to: &Destination<'_>) -> Result<bool, Refusal> {
    let (login, name) = (provider.login(), &provider.name);
    if let Some(url) = login.refuse.iter().find(|url| url.may_cover(to.endpoint, to.path)) {
        return Err(Refusal::forbidden(format!(
            "logins.{name}.refuse has {url}, whose answer would be a real credential; do that outside a box"
        )));
    }
    let covers = |url: &Scope| url.covers(to.endpoint, to.path);
    Ok(login.urls.iter().any(covers) || login.mint.iter().any(|(url, _)| covers(url)))
}

/// If that fails, the old token may still be good; if it isn't, the harness hears so from the provider.
async fn refreshed_if_due(provider: &Provider, credential: Credential) -> Credential {
    let is_paused = lock(&provider.logins.failed).get(&credential.id).is_some_and(|at| at.elapsed() < PAUSE);
    let Some(renewal) = credential.renewal.clone().filter(|_| credential.is_due() && !is_paused) else {
        return credential;
    };
    let why = match refresh(provider, credential.clone(), renewal).await {
        Ok(Refreshed::Done(refreshed)) => return *refreshed,
        Ok(Refreshed::LoggedOut) => return credential,
        Ok(Refreshed::Denied(response)) => format!("the provider answered {}", response.status()),
        Err(refusal) => provider.link.gateway.secrets.redact(&refusal.reason),
    };
    lock(&provider.logins.failed).insert(credential.id.clone(), Instant::now());
    provider.link.gateway.ledger.notice(format!("cannot refresh the {} login: {why}", provider.name));
    credential
}

impl Presented {
    /// Withholds an answer that holds a token, from a URL that the provider's table doesn't know.
    pub async fn check_answer(self, response: &mut Response<Body>) -> Result<(), Refusal> {
        let Self { provider, id, token } = self;
        if response.status() == StatusCode::UNAUTHORIZED {
            lock(&provider.logins.rejected).insert(id, token);
        }
        response.headers_mut().remove(header::SET_COOKIE);
        let kind = response.headers().get(header::CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
        // Kinds such as `application/jsonl` are streams, which must not wait.
        let kind = kind.and_then(|kind| kind.split(';').next()).unwrap_or_default();
        if !kind.trim().eq_ignore_ascii_case("application/json") {
            return Ok(());
        }
        let body =
            response.body_mut().peek(MAX_BODY).await.map_err(|error| Refusal::failed(error.to_string()))?;
        let Some(message) = body.and_then(|body| Message::parse(response.headers(), &body)) else {
            return Ok(());
        };
        match token_field(provider.login(), &message.fields, false) {
            Some(field) => {
                Err(provider
                    .withheld(&format!("has a token in {field}, from a URL that isn't in its `mint`")))
            }
            None => Ok(()),
        }
    }
}
