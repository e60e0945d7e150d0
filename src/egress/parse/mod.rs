//! Parsers for bytes from the box. All are pure functions, and all are fuzzed.

pub mod git;
pub mod http;
pub mod socks;
pub mod ssh;
pub mod tls;

/// The outcome of parsing the start of a stream.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Parse<T> {
    Done(T),
    /// It can't be told yet.
    More,
    Bad,
}

impl<T> Parse<T> {
    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Parse<U> {
        match self {
            Self::Done(value) => Parse::Done(change(value)),
            Self::More => Parse::More,
            Self::Bad => Parse::Bad,
        }
    }
}

/// The protocol that a client begins to speak.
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

/// Reads big-endian fields. Each method returns `None` when the bytes run out.
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    pub fn number(&mut self, width: usize) -> Option<usize> {
        Some(self.take(width)?.iter().fold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    /// Bytes that follow their own length, which is `width` bytes wide.
    pub fn field(&mut self, width: usize) -> Option<&'a [u8]> {
        let length = self.number(width)?;
        self.take(length)
    }
}
