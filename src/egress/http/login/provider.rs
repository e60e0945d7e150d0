//! One provider, as the harness's tier speaks to it.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use hyper::Response;
use hyper::header::{self, HeaderName};

use super::message::{Message, token_field};
use crate::egress::gateway::TierState;
use crate::egress::http::body::Body;
use crate::egress::http::headers;
use crate::egress::http::own_request::OwnRequest;
use crate::egress::refusal::{Cause, Refusal};
use crate::egress::secrets::LiveLogins;
use crate::egress::task;
use crate::logins::{Credential, Locked, Marker};
use crate::policy::tables::logins::Login;

/// What a client needs of an error. Other headers could set a session's cookie.
const PASSED_HEADERS: [HeaderName; 3] = [header::CONTENT_TYPE, header::RETRY_AFTER, header::WWW_AUTHENTICATE];

#[derive(Clone)]
pub struct Provider {
    pub name: String,
    pub link: Arc<TierState>,
    pub logins: Arc<LiveLogins>,
}

/// What an endpoint that hands out tokens has answered.
pub enum Grant {
    /// The tokens, and the rest of the answer.
    Given(BTreeMap<String, String>, Message),
    /// An error with no token in it, ready for the box.
    Denied(Box<Response<Body>>),
}

impl Provider {
    /// The first provider of the run that fits.
    pub fn find(link: &Arc<TierState>, fits: impl Fn(&str, &Login) -> bool) -> Option<Self> {
        let logins = link.gateway.secrets.logins.as_ref()?;
        let (name, _) = logins.providers.iter().find(|(name, login)| fits(name, &login.value))?;
        Some(Self { name: name.clone(), link: link.clone(), logins: logins.clone() })
    }

    pub fn login(&self) -> &Login {
        &self.logins.providers[&self.name].value
    }

    /// Runs a step to its end, even if the client leaves or the box ends meanwhile: by then the
    /// provider may have spent a token that works once.
    pub async fn to_the_end<T: Send + 'static>(
        &self,
        step: impl Future<Output = Result<T, Refusal>> + Send + 'static,
    ) -> Result<T, Refusal> {
        let saving =
            self.logins.saving.clone().try_read_owned().map_err(|_| Refusal::failed("the run has ended"))?;
        let running = task::spawn(async move {
            let _saving = saving;
            step.await
        });
        running.await.map_err(|error| Refusal::failed(error.to_string()))?
    }

    pub async fn lock(&self) -> Result<Locked, Refusal> {
        let vault = self.logins.kept.vault.clone();
        let locked = on_disk(move || vault.lock()).await?;
        locked.credentials.iter().for_each(|credential| self.logins.hide(credential));
        Ok(locked)
    }

    /// The credential that a placeholder names, if it is this provider's.
    pub fn named<'a>(&self, credentials: &'a [Credential], marker: Marker<'_>) -> Option<&'a Credential> {
        credentials.iter().find(|credential| credential.id == marker.id && credential.provider == self.name)
    }

    /// Sends a request whose answer should hold a token in the field `needed`.
    pub async fn ask(&self, request: OwnRequest, needed: &str) -> Result<Grant, Refusal> {
        let response = request.send(&self.link).await?;
        let message = Message::parse(response.headers(), response.body());
        // Some providers report an error with status 200.
        let is_error =
            |message: &Message| message.fields.contains_key("error") && message.text(needed).is_none();
        if !response.status().is_success() || message.as_ref().is_some_and(is_error) {
            return self.pass_on(response).map(|response| Grant::Denied(Box::new(response)));
        }
        let mut message = message.ok_or_else(|| self.withheld("is neither a JSON object nor a form"))?;
        let tokens = message.take_tokens(self.login()).filter(|tokens| tokens.contains_key(needed));
        let tokens = tokens.ok_or_else(|| self.withheld(&format!("has no usable {needed}")))?;
        // A token in another place would reach the box.
        message.fields.retain(|name, value| {
            let mut alone = serde_json::Map::new();
            alone.insert(name.clone(), value.clone());
            let text = value.to_string();
            token_field(self.login(), &alone, true).is_none()
                && !tokens.values().any(|token| text.contains(crate::logins::secret_part(token)))
        });
        Ok(Grant::Given(tokens, message))
    }

    /// An answer that should hold no token, for the box.
    pub fn pass_on(&self, response: Response<Bytes>) -> Result<Response<Body>, Refusal> {
        let (head, body) = response.into_parts();
        let holds_token = match Message::parse(&head.headers, &body) {
            Some(message) => token_field(self.login(), &message.fields, true).is_some(),
            None => memchr::memmem::find(&body, b"access_token").is_some(),
        };
        if holds_token {
            return Err(self.withheld("has a token where none was expected"));
        }
        let (needles, mut body) = (self.link.gateway.secrets.needles(), Vec::from(body));
        needles.replace(&mut body);
        let mut response = Response::new(Body::whole(body));
        *response.status_mut() = head.status;
        for name in PASSED_HEADERS {
            response.headers_mut().extend(head.headers.get(&name).map(|value| (name.clone(), value.clone())));
        }
        headers::scrub(response.headers_mut(), &needles);
        Ok(response)
    }

    pub fn withheld(&self, why: &str) -> Refusal {
        Refusal::new(Cause::Untrusted, format!("the answer of logins.{} {why}, so it is withheld", self.name))
    }
}

/// Keeps a wait for a lock or a disk off the proxy's only thread.
pub async fn on_disk<T: Send + 'static>(
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> Result<T, Refusal> {
    let work: Box<dyn FnOnce() -> anyhow::Result<T> + Send> = Box::new(work);
    let result = tokio::task::spawn_blocking(work).await.map_err(anyhow::Error::from).flatten();
    result.map_err(|error| Refusal::failed(format!("{error:#}")))
}
