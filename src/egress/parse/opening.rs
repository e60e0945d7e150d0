//! Tells which protocol a client begins to speak.

use super::{Parse, http, tls};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Opening {
    Tls { name: Option<String> },
    Http,
    Ssh,
}

pub fn opening(bytes: &[u8]) -> Parse<Opening> {
    match bytes {
        [tls::HANDSHAKE, ..] => tls::server_name(bytes).map(|name| Opening::Tls { name }),
        [b'S', b'S', b'H', b'-', ..] if !is_surely_web(bytes) => Parse::Done(Opening::Ssh),
        _ => http::request_line(bytes).map(|()| Opening::Http),
    }
}

/// Whether a web server would act on these first bytes, however malformed the rest may be.
pub fn is_surely_web(bytes: &[u8]) -> bool {
    let first_line = bytes.trim_ascii_start().split(|&byte| byte == b'\n').next().unwrap_or_default();
    matches!(bytes, [tls::HANDSHAKE] | [tls::HANDSHAKE, 3, ..])
        || memchr::memmem::find(first_line, b"HTTP/1.").is_some()
}
