//! The placeholder of a login's token: it has the token's shape, and says which token it stands for.

use base64::prelude::*;
use serde_json::{Map, Value};

use crate::hash::sha256_hex;
use crate::placeholder::word_prefix;

pub const ACCESS_TOKEN: &str = "access_token";
pub const REFRESH_TOKEN: &str = "refresh_token";
pub const ID_TOKEN: &str = "id_token";

const WORD: &str = "agentboxlogin";
pub(super) const ID_LENGTH: usize = 16;
const TAG_LENGTH: usize = 4;
/// A multiple of four, so that it can stand as a signature in base64.
const MARKER_LENGTH: usize = 44;
/// A shorter signature could be an ordinary word.
const SHORTEST_SIGNATURE: usize = 16;

/// The part of a placeholder that names a credential and one of its tokens. It outlasts refreshes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Marker<'a> {
    pub id: &'a str,
    tag: &'a str,
}

impl<'a> Marker<'a> {
    pub fn find(text: &'a str) -> Option<Self> {
        let (_, rest) = text.split_once(WORD)?;
        Some(Self { id: rest.get(..ID_LENGTH)?, tag: rest.get(ID_LENGTH..ID_LENGTH + TAG_LENGTH)? })
    }

    pub fn is_for(&self, field: &str) -> bool {
        sha256_hex(field).starts_with(self.tag)
    }
}

/// What every placeholder of a credential holds.
pub(super) fn mention(id: &str) -> String {
    format!("{WORD}{id}")
}

/// Of a JWT it keeps the claims, which harnesses read, and makes them last until `valid_until` at
/// least. Of another token it keeps a prefix such as `sk-ant-oat01-`.
pub(super) fn placeholder(id: &str, field: &str, token: &str, valid_until: u64) -> String {
    let marker = format!("{:A<MARKER_LENGTH$}", mention(id) + &sha256_hex(field)[..TAG_LENGTH]);
    let Some(Jwt { header, mut claims, .. }) = Jwt::parse(token) else {
        return format!("{}{marker}", word_prefix(token, 8));
    };
    if let Some(expiry) = claims.get_mut("exp")
        && expiry.as_u64().is_some_and(|expiry| expiry < valid_until)
    {
        *expiry = valid_until.into();
    }
    format!("{header}.{}.{marker}", BASE64_URL_SAFE_NO_PAD.encode(Value::Object(claims).to_string()))
}

/// What must be hidden in answers. The rest of a JWT is in its placeholder too.
pub fn secret_part(token: &str) -> &str {
    match Jwt::parse(token) {
        Some(Jwt { signature, .. }) if signature.len() >= SHORTEST_SIGNATURE => signature,
        _ => token,
    }
}

/// In seconds since 1970, if the token is a JWT that says so.
pub(super) fn expiry(token: &str) -> Option<u64> {
    Jwt::parse(token)?.claims.get("exp")?.as_u64()
}

struct Jwt<'a> {
    header: &'a str,
    claims: Map<String, Value>,
    signature: &'a str,
}

impl<'a> Jwt<'a> {
    fn parse(token: &'a str) -> Option<Self> {
        let object = |part: &str| -> Option<Map<String, Value>> {
            serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(part.trim_end_matches('=')).ok()?).ok()
        };
        let [header, claims, signature] = token.split('.').collect::<Vec<_>>()[..] else { return None };
        object(header)?;
        // Without a signature, the claims would be the whole secret.
        if signature.is_empty() {
            return None;
        }
        Some(Self { header, claims: object(claims)?, signature })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: &str = "0123456789abcdef";

    #[test]
    fn a_placeholder_keeps_a_prefix_or_the_claims_and_names_its_token() {
        let opaque = placeholder(ID, REFRESH_TOKEN, "sk-ant-ort01-Real-Secret_Value", 0);
        assert!(opaque.starts_with("sk-ant-ort01-agentbox") && !opaque.contains("Real"), "{opaque}");
        let marker = Marker::find(&opaque).unwrap();
        assert!(marker.id == ID && marker.is_for(REFRESH_TOKEN) && !marker.is_for(ACCESS_TOKEN));

        let [header, claims] = ["{}", r#"{"exp":100}"#].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part));
        let real = format!("{header}.{claims}.RealSignatureOfTheProvider");
        let shown = placeholder(ID, ACCESS_TOKEN, &real, 0);
        assert!(shown.starts_with(&format!("{header}.{claims}.")) && !shown.contains(secret_part(&real)));
        assert_eq!(expiry(&placeholder(ID, ACCESS_TOKEN, &real, 200)), Some(200));
        assert!(!placeholder(ID, ACCESS_TOKEN, &format!("{header}.{claims}."), 0).contains(&claims));
    }
}
