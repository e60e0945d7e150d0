//! A request that the box signed with a placeholder is signed again with the real key.

use std::time::{Duration, SystemTime};

use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use percent_encoding::percent_decode_str;
use tokio::sync::Semaphore;

use super::body::Body;
use crate::egress::gateway::TierState;
use crate::egress::refusal::Refusal;
use crate::egress::secrets::aws::{
    Authorization, ChunkSigner, KEY_ID_PLACEHOLDER, KEY_ID_VARIABLE, Keys, SESSION_VARIABLE, Signer, Unsigned,
};
use crate::egress::secrets::{Destination, Held, Secrets};
use crate::hash::sha256_hex;

const PAYLOAD_HASH: &str = "x-amz-content-sha256";
const SESSION_TOKEN: HeaderName = HeaderName::from_static("x-amz-security-token");
const SIGNED_CHUNKS: [&str; 2] =
    ["STREAMING-AWS4-HMAC-SHA256-PAYLOAD", "STREAMING-AWS4-HMAC-SHA256-PAYLOAD-TRAILER"];
/// Of a body whose hash the request doesn't state. Bedrock takes 25 MB at most.
const MAX_HASHED: usize = 32 << 20;
const SMALL: usize = 64 << 10;
/// How many such bodies are held at once, small ones aside.
static HASHING: Semaphore = Semaphore::const_new(8);
const HASHING_TIME: Duration = Duration::from_secs(60);
/// A signature for a later time would still be good after the run.
const MAX_LEAD: Duration = Duration::from_secs(3600);
/// Where S3 Access Grants hands out credentials.
const ACCESS_GRANTS: &str = "/accessgrantsinstance/";
const WHO_AM_I: [&str; 2] =
    ["Action=GetCallerIdentity&Version=2011-06-15", "Version=2011-06-15&Action=GetCallerIdentity"];

/// A signature that was made with a placeholder.
pub struct Signing<'a> {
    pub held: &'a Held,
    payload_hash: String,
    encodes_path: bool,
}

impl<'a> Signing<'a> {
    /// `None` if the request goes on as it is. Checking the box's signature shows that the key is no
    /// stranger's, and that we read the request as its client does.
    pub async fn verify(
        secrets: &'a Secrets,
        to: &Destination<'_>,
        authority: &str,
        headers: &HeaderMap,
        body: &mut Body,
    ) -> Result<Option<Self>, Refusal> {
        let signers: Vec<_> =
            secrets.held.iter().filter(|held| held.signs() && held.is_at(to.endpoint)).collect();
        let Some((authorization, first)) = Authorization::parse(headers).zip(signers.first()) else {
            return Ok(None);
        };
        let payload_hash = match headers.get(PAYLOAD_HASH) {
            Some(stated) => String::from_utf8_lossy(stated.as_bytes()).into_owned(),
            None => hash_of(body).await?,
        };
        let mut candidates = signers.iter().flat_map(|&held| [(held, false), (held, true)]);
        let verified = candidates.find(|&(held, encodes_path)| {
            let request = unsigned(to, authority, headers, &payload_hash, encodes_path);
            let signer = Signer::new(&held.placeholder, &authorization);
            signer.sign_request(&request, &authorization.signed_headers) == authorization.signature
        });
        let Some((held, encodes_path)) = verified else {
            let name = &first.name;
            return Err(Refusal::forbidden(format!(
                "the request isn't signed with the placeholder of {name}, which is the only key that this host may get"
            )));
        };
        if !to.may_use(held) {
            return Ok(None);
        }
        let signing = Self { held, payload_hash, encodes_path };
        signing.check(to, &authorization)?;
        Ok(Some(signing))
    }

    /// Refuses what could hand the box a credential of its own.
    fn check(&self, to: &Destination<'_>, authorization: &Authorization) -> Result<(), Refusal> {
        let (name, service) = (&self.held.name, authorization.service());
        let services = self.held.declared().map(|secret| secret.signed_services()).unwrap_or_default();
        let has_parameter = |wanted: &str| {
            form_urlencoded::parse(to.query.as_bytes()).any(|(name, _)| name.eq_ignore_ascii_case(wanted))
        };
        let mints = match service {
            "sts" => {
                !to.query.is_empty() || WHO_AM_I.iter().all(|body| sha256_hex(body) != self.payload_hash)
            }
            // Other makers' servers have STS and IAM at S3's own address.
            "s3" => {
                has_parameter("session")
                    || has_parameter("action")
                    || percent_decode_str(to.path).decode_utf8_lossy().contains(ACCESS_GRANTS)
                    || (to.method == "POST"
                        && to.path.trim_matches('/').is_empty()
                        && !has_parameter("delete"))
            }
            _ => false,
        };
        let reason = if mints {
            format!("{name} signs no request for new credentials: assume the role in the secret's command")
        } else if service != "sts" && !services.contains(&service) {
            format!("{name}.services has only {}, and not {service}", services.join(", "))
        } else if self.payload_hash.starts_with("STREAMING-AWS4")
            && !SIGNED_CHUNKS.contains(&&*self.payload_hash)
        {
            "agentbox can't sign this kind of stream".into()
        } else if !authorization.signed_headers.iter().any(|header| header == "host") {
            "the signature doesn't cover the host".into()
        } else if authorization.time().is_none_or(|time| time > SystemTime::now() + MAX_LEAD) {
            "the request's X-Amz-Date is malformed, or lies in the future".into()
        } else {
            return Ok(());
        };
        Err(Refusal::forbidden(reason))
    }

    /// Call it last, when the headers are as the server will get them.
    pub async fn sign(
        self,
        link: &TierState,
        to: &Destination<'_>,
        authority: &str,
        headers: &mut HeaderMap,
        body: &mut Body,
    ) -> Result<(), Refusal> {
        let unfit = || Refusal::failed(format!("no header can carry the keys of {}", self.held.name));
        let keys = Keys::parse(&self.held.value(&link.gateway.secrets.hidden).await?).map_err(|_| unfit())?;
        // Read again, since the key's id may have been a placeholder too.
        let mut authorization = Authorization::parse(headers).ok_or_else(unfit)?;
        let [host_id, host_session] =
            [KEY_ID_VARIABLE, SESSION_VARIABLE].map(|it| link.policy().host_variable(it));
        let mut session = keys.session_token.as_deref();
        if let Some(id) = &keys.access_key_id {
            authorization.key_id.clone_from(id);
            headers.remove(SESSION_TOKEN);
        } else if authorization.key_id == KEY_ID_PLACEHOLDER || Some(&*authorization.key_id) == host_id {
            let missing =
                || Refusal::failed(format!("{} has no key id: set {KEY_ID_VARIABLE}", self.held.name));
            authorization.key_id = host_id.ok_or_else(missing)?.to_owned();
            session = session.or(host_session);
        }
        let sensitive = |text: &str| {
            let mut value = HeaderValue::try_from(text).map_err(|_| unfit())?;
            value.set_sensitive(true);
            Ok::<_, Refusal>(value)
        };
        if let Some(session) = session {
            headers.insert(SESSION_TOKEN, sensitive(session)?);
            authorization.signed_headers.push(SESSION_TOKEN.to_string());
        }
        let signed = &mut authorization.signed_headers;
        signed.retain(|name| name == "host" || headers.contains_key(name.as_str()));
        signed.sort();
        signed.dedup();

        let signer = Signer::new(&keys.secret_access_key, &authorization);
        let request = unsigned(to, authority, headers, &self.payload_hash, self.encodes_path);
        authorization.signature = signer.sign_request(&request, &authorization.signed_headers);
        headers.insert(header::AUTHORIZATION, sensitive(&authorization.header())?);
        if SIGNED_CHUNKS.contains(&&*self.payload_hash) {
            let chunks = ChunkSigner::new(signer, authorization.signature);
            body.sign_chunks(chunks).map_err(|error| Refusal::forbidden(error.to_string()))?;
        }
        Ok(())
    }
}

fn unsigned<'a>(
    to: &Destination<'a>,
    authority: &'a str,
    headers: &'a HeaderMap,
    payload_hash: &'a str,
    encodes_path: bool,
) -> Unsigned<'a> {
    Unsigned {
        method: to.method,
        authority,
        path: to.path,
        encodes_path,
        query: to.query,
        headers,
        payload_hash,
    }
}

async fn hash_of(body: &mut Body) -> Result<String, Refusal> {
    let turn = HASHING.acquire().await.ok();
    match tokio::time::timeout(HASHING_TIME, body.peek(MAX_HASHED)).await {
        Ok(Ok(Some(bytes))) => {
            if bytes.len() > SMALL {
                body.keep_until_sent(turn);
            }
            Ok(sha256_hex(bytes))
        }
        _ => Err(Refusal::forbidden(format!(
            "a signed body without {PAYLOAD_HASH} must arrive whole within a minute, and have 32 MiB at most"
        ))),
    }
}
