//! A request's signature, as "Create a signed AWS API request" in AWS's IAM guide gives it.

use std::fmt::Write;
use std::time::SystemTime;

use hyper::HeaderMap;
use percent_encoding::{AsciiSet, percent_decode_str, percent_encode};
use ring::hmac;

use crate::egress::secrets::scrub::RESERVED;
use crate::hash::sha256_hex;

const SCHEME: &str = "AWS4-HMAC-SHA256";
const RESERVED_IN_PATH: &AsciiSet = &RESERVED.remove(b'/');

/// What a request says of its own signature.
pub struct Authorization {
    pub key_id: String,
    /// `DATE/REGION/SERVICE/aws4_request`
    scope: String,
    /// Such as `20130524T000000Z`.
    time: String,
    pub signed_headers: Vec<String>,
    pub signature: String,
}

impl Authorization {
    pub fn parse(headers: &HeaderMap) -> Option<Self> {
        let text = |name: &str| headers.get(name)?.to_str().ok();
        let parts = text("authorization")?.strip_prefix(SCHEME)?.strip_prefix(' ')?;
        let part = |name: &str| parts.split(',').find_map(|part| part.trim().strip_prefix(name));
        let (key_id, scope) = part("Credential=")?.split_once('/')?;
        let time = text("x-amz-date")?;
        let [date, _, _, "aws4_request"] = scope.split('/').collect::<Vec<_>>()[..] else { return None };
        if time.get(..8) != Some(date) {
            return None;
        }
        Some(Self {
            key_id: key_id.to_owned(),
            scope: scope.to_owned(),
            time: time.to_owned(),
            signed_headers: part("SignedHeaders=")?.split(';').map(str::to_owned).collect(),
            signature: part("Signature=")?.to_owned(),
        })
    }

    pub fn service(&self) -> &str {
        self.scope.split('/').nth(2).unwrap_or_default()
    }

    pub fn time(&self) -> Option<SystemTime> {
        let [year, month, day, hour, minute, second] =
            [0..4, 4..6, 6..8, 9..11, 11..13, 13..15].map(|digits| self.time.get(digits));
        humantime::parse_rfc3339(&format!("{}-{}-{}T{}:{}:{}Z", year?, month?, day?, hour?, minute?, second?))
            .ok()
    }

    pub fn header(&self) -> String {
        let Self { key_id, scope, signed_headers, signature, .. } = self;
        let signed = signed_headers.join(";");
        format!("{SCHEME} Credential={key_id}/{scope}, SignedHeaders={signed}, Signature={signature}")
    }
}

/// What a signature covers.
#[derive(Clone, Copy)]
pub struct Unsigned<'a> {
    pub method: &'a str,
    pub authority: &'a str,
    pub path: &'a str,
    /// Every service but S3 has the path encoded a second time.
    pub encodes_path: bool,
    pub query: &'a str,
    pub headers: &'a HeaderMap,
    pub payload_hash: &'a str,
}

/// One key, narrowed to one request's time and scope.
pub struct Signer {
    key: hmac::Key,
    time_and_scope: String,
}

impl Signer {
    pub fn new(secret_key: &str, Authorization { scope, time, .. }: &Authorization) -> Self {
        let key = |bytes: &[u8]| hmac::Key::new(hmac::HMAC_SHA256, bytes);
        let first = key(format!("AWS4{secret_key}").as_bytes());
        let key = scope.split('/').fold(first, |last, part| key(hmac::sign(&last, part.as_bytes()).as_ref()));
        Self { key, time_and_scope: format!("{time}\n{scope}") }
    }

    pub fn sign_request(&self, request: &Unsigned<'_>, signed_headers: &[String]) -> String {
        let Unsigned { method, authority, path, encodes_path, query, headers, payload_hash } = *request;
        let path = if encodes_path {
            percent_encode(path.as_bytes(), RESERVED_IN_PATH).collect()
        } else {
            path.to_owned()
        };
        let mut canonical = format!("{method}\n{path}\n{}\n", canonical_query(query));
        for name in signed_headers {
            let lines =
                headers.get_all(name.as_str()).iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
            let lines: Vec<_> =
                lines.map(|line| line.split_ascii_whitespace().collect::<Vec<_>>().join(" ")).collect();
            let value = if name == "host" { authority.to_owned() } else { lines.join(",") };
            let _ = writeln!(canonical, "{name}:{value}");
        }
        let _ = write!(canonical, "\n{}\n{payload_hash}", signed_headers.join(";"));
        self.sign("", &sha256_hex(canonical))
    }

    /// `kind` follows the scheme's name, as `-PAYLOAD` does for a chunk.
    pub(super) fn sign(&self, kind: &str, hashes: &str) -> String {
        let text = format!("{SCHEME}{kind}\n{}\n{hashes}", self.time_and_scope);
        hex::encode(hmac::sign(&self.key, text.as_bytes()))
    }
}

fn canonical_query(query: &str) -> String {
    let respell =
        |text: &str| percent_encode(&percent_decode_str(text).collect::<Vec<_>>(), RESERVED).to_string();
    let pairs =
        query.split('&').filter(|pair| !pair.is_empty()).map(|it| it.split_once('=').unwrap_or((it, "")));
    let mut pairs: Vec<_> = pairs.map(|(name, value)| (respell(name), respell(value))).collect();
    pairs.sort();
    pairs.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join("&")
}
