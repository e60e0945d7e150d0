//! As much of HTTP/1 as it takes to find each request's destination and its end.

use httparse::Status;

use super::Parse;

const MAX_HEADERS: usize = 128;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Head {
    /// In bytes, with the empty line.
    pub length: usize,
    pub method: String,
    pub target: String,
    pub host: Option<String>,
    pub framing: Framing,
    pub upgrade: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Framing {
    Length(u64),
    Chunked,
}

/// Whether the bytes begin with an HTTP/1 request line.
pub fn request_line(bytes: &[u8]) -> Parse<()> {
    let mut request = httparse::Request::new(&mut []);
    match (request.parse(bytes), request.version) {
        (_, Some(_)) => Parse::Done(()),
        (Ok(_), None) => Parse::More,
        (Err(_), None) => Parse::Bad,
    }
}

/// A head that two servers could read differently is bad.
pub fn head(bytes: &[u8]) -> Parse<Head> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    match request.parse(bytes) {
        Ok(Status::Complete(length)) => interpret(&request, &bytes[..length]).map_or(Parse::Bad, Parse::Done),
        Ok(Status::Partial) => Parse::More,
        Err(_) => Parse::Bad,
    }
}

fn interpret(request: &httparse::Request<'_, '_>, bytes: &[u8]) -> Option<Head> {
    // The outer `None` is a header that is repeated or isn't text.
    let single = |name: &str| {
        let mut found = request.headers.iter().filter(|header| header.name.eq_ignore_ascii_case(name));
        let value = found.next().map(|header| str::from_utf8(header.value)).transpose().ok()?;
        found.next().is_none().then_some(value)
    };
    let framing = match (single("content-length")?, single("transfer-encoding")?) {
        (None, None) => Framing::Length(0),
        (Some(digits), None) if !digits.starts_with('+') => Framing::Length(digits.parse().ok()?),
        (None, Some(coding)) if coding.eq_ignore_ascii_case("chunked") && request.version == Some(1) => {
            Framing::Chunked
        }
        _ => return None,
    };
    Some(Head {
        length: bytes.len(),
        method: request.method?.to_owned(),
        target: request.path?.to_owned(),
        host: single("host")?.map(str::to_owned),
        framing,
        upgrade: single("upgrade")?.is_some(),
    })
}

/// The length of a line that ends in CRLF, with that ending.
pub fn line(bytes: &[u8]) -> Parse<usize> {
    match memchr::memchr2(b'\r', b'\n', bytes).map(|end| (end, &bytes[end..])) {
        Some((end, [b'\r', b'\n', ..])) => Parse::Done(end + 2),
        None | Some((_, [b'\r'])) => Parse::More,
        Some(_) => Parse::Bad,
    }
}

/// The length of a chunk's first line, and the size that it gives.
pub fn chunk_size(bytes: &[u8]) -> Parse<(usize, u64)> {
    match (line(bytes), httparse::parse_chunk_size(bytes)) {
        (Parse::More, _) => Parse::More,
        (Parse::Done(length), Ok(Status::Complete((_, size)))) if bytes[0].is_ascii_hexdigit() => {
            Parse::Done((length, size))
        }
        _ => Parse::Bad,
    }
}
