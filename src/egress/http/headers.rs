//! What is checked in, and taken out of, the heads that pass through.

use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, Version};

use crate::egress::admit::check_authority;
use crate::egress::refusal::Refusal;
use crate::egress::secrets::scrub::Needles;
use crate::policy::network::{Endpoint, percent_decode};

/// These concern one connection, and ours is another.
const HOP_BY_HOP: [&str; 9] = [
    "connection",
    "keep-alive",
    "proxy-connection",
    "proxy-authorization",
    "transfer-encoding",
    "upgrade",
    "http2-settings",
    "expect",
    "alt-svc",
];
/// Frameworks let these replace the method, the path or the host that a rule has matched.
const OVERRIDES: [&str; 7] = [
    "x-http-method-override",
    "x-http-method",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
    "x-forwarded-host",
    "x-forwarded-prefix",
];

/// Checks that everything in the request names this endpoint, and returns the client's spelling of it.
pub fn authority(endpoint: &Endpoint, request: &Parts) -> Result<String, Refusal> {
    if request.method == Method::CONNECT {
        return Err(Refusal::forbidden("the request treats the host as a proxy"));
    }
    let hosts = request.headers.get_all(header::HOST).iter().map(|host| host.to_str().unwrap_or("no host"));
    let named: Vec<_> = hosts.chain(request.uri.authority().map(|authority| authority.as_str())).collect();
    named.iter().try_for_each(|authority| check_authority(endpoint, authority))?;
    Ok(named.first().map_or_else(|| endpoint.pattern().to_string(), |&authority| authority.to_owned()))
}

pub fn check_framing(headers: &HeaderMap) -> Result<(), Refusal> {
    let chunked = headers.contains_key(header::TRANSFER_ENCODING);
    if chunked && (headers.contains_key(header::CONTENT_LENGTH) || has_transfer_coding(headers)) {
        return Err(Refusal::forbidden("the length of the request's body is ambiguous"));
    }
    Ok(())
}

pub fn refuse_overrides(request: &Parts) -> Result<(), Refusal> {
    let is_override = |name: &&str| OVERRIDES.contains(&name.replace('_', "-").as_str());
    let header = request.headers.keys().map(HeaderName::as_str).find(is_override);
    let mut parameters =
        request.uri.query().unwrap_or("").split(['&', ';']).filter_map(|pair| pair.split('=').next());
    let parameter = parameters.find(|name| percent_decode(name).is_some_and(|name| name == b"_method"));
    header.or(parameter).map_or(Ok(()), |name| {
        Err(Refusal::forbidden(format!(
            "{name} could change what the request means after [[network.rule]] saw it"
        )))
    })
}

/// No other upgrade is passed on: after one to HTTP/2, say, no rule would see the requests.
pub fn asks_for_websocket(request: &Parts) -> bool {
    request.version == Version::HTTP_11
        && request.method == Method::GET
        && request
            .headers
            .get(header::UPGRADE)
            .is_some_and(|to| to.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

pub fn mark_as_websocket(headers: &mut HeaderMap) {
    headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
}

pub fn ask_for_no_compression(headers: &mut HeaderMap) {
    headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    headers.remove(header::SEC_WEBSOCKET_EXTENSIONS);
}

pub fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let listed: Vec<_> = tokens(headers, header::CONNECTION).collect();
    for name in listed.iter().map(String::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
    if tokens(headers, header::TE).any(|coding| coding != "trailers") {
        headers.remove(header::TE);
    }
}

/// HTTP/2 may split cookies over several lines, and HTTP/1 may not.
pub fn join_cookies(headers: &mut HeaderMap) {
    let lines: Vec<_> = headers.get_all(header::COOKIE).iter().map(HeaderValue::as_bytes).collect();
    if lines.len() > 1
        && let Ok(joined) = HeaderValue::from_bytes(&lines.join(&b"; "[..]))
    {
        headers.insert(header::COOKIE, joined);
    }
}

/// Whether the body's bytes are anything but its content.
pub fn is_compressed(headers: &HeaderMap) -> bool {
    has_transfer_coding(headers)
        || tokens(headers, header::CONTENT_ENCODING).any(|coding| coding != "identity")
        || headers.contains_key(header::SEC_WEBSOCKET_EXTENSIONS)
}

fn has_transfer_coding(headers: &HeaderMap) -> bool {
    tokens(headers, header::TRANSFER_ENCODING).any(|coding| coding != "chunked")
}

fn tokens(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = String> {
    let items =
        headers.get_all(name).into_iter().flat_map(|line| line.as_bytes().split(|&byte| byte == b','));
    items
        .map(|item| String::from_utf8_lossy(item).trim().to_ascii_lowercase())
        .filter(|item| !item.is_empty())
}

pub fn scrub(headers: &mut HeaderMap, needles: &Needles) {
    let echoes = headers.keys().filter(|name| needles.occur_in_any_case(name.as_ref()));
    for name in echoes.cloned().collect::<Vec<_>>() {
        headers.remove(name);
    }
    for value in headers.values_mut().filter(|value| needles.occur_in(value.as_bytes())) {
        let mut bytes = value.as_bytes().to_vec();
        needles.replace(&mut bytes);
        *value = HeaderValue::from_bytes(&bytes).unwrap_or(HeaderValue::from_static(""));
    }
}
