//! The server name in a TLS ClientHello.

use super::Parse;
use crate::cursor::Cursor;
use crate::policy::network::normalize_host;

pub const HANDSHAKE: u8 = 22;
const CLIENT_HELLO: u8 = 1;
const SERVER_NAME: usize = 0;

/// The hello may be cut into any number of records. The name comes back normalised.
pub fn server_name(bytes: &[u8]) -> Parse<Option<String>> {
    let (mut records, mut message) = (Cursor(bytes), Vec::new());
    loop {
        if !matches!(records.0, [] | [HANDSHAKE] | [HANDSHAKE, 3, ..]) {
            return Parse::Bad;
        }
        let Some(fragment) = records.take(3).and_then(|_| records.field(2)) else { return Parse::More };
        message.extend_from_slice(fragment);
        let Some((&CLIENT_HELLO, rest)) = message.split_first() else { return Parse::Bad };
        if let Some(hello) = Cursor(rest).field(3) {
            return name_in_hello(Cursor(hello)).map_or(Parse::Bad, Parse::Done);
        }
    }
}

fn name_in_hello(mut hello: Cursor<'_>) -> Option<Option<String>> {
    let _version_and_random = hello.take(34)?;
    let (_session, _ciphers, _compression) = (hello.field(1)?, hello.field(2)?, hello.field(1)?);
    let mut extensions = Cursor(if hello.0.is_empty() { &[] } else { hello.field(2)? });
    let mut found = None;
    while !extensions.0.is_empty() {
        let (kind, data) = (extensions.number(2)?, extensions.field(2)?);
        // With two names, the server might pick the one that we didn't check.
        if kind == SERVER_NAME && found.replace(only_name(Cursor(data))?).is_some() {
            return None;
        }
    }
    hello.0.is_empty().then_some(found)
}

fn only_name(mut extension: Cursor<'_>) -> Option<String> {
    let mut list = Cursor(extension.field(2)?);
    let (kind, name) = (list.number(1)?, list.field(2)?);
    let name = normalize_host(str::from_utf8(name).ok()?);
    name.filter(|_| kind == 0 && list.0.is_empty() && extension.0.is_empty())
}
