//! SOCKS5 (RFC 1928): CONNECT. A password (RFC 1929) is accepted and means nothing.

use std::net::IpAddr;

use super::Parse;
use crate::cursor::Cursor;
use crate::policy::network::{Endpoint, normalize_host};

pub const VERSION: u8 = 5;
pub const PASSWORD_ACCEPTED: [u8; 2] = [PASSWORD_VERSION, 0];
const PASSWORD_VERSION: u8 = 1;
const CONNECT: u8 = 1;
const IPV4: u8 = 1;
const NAME: u8 = 3;
const IPV6: u8 = 4;

#[derive(Debug, Clone, Copy)]
pub enum Reply {
    Connected = 0,
    NotAllowed = 2,
    Unreachable = 4,
    NotSupported = 7,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Method {
    NoAuthentication = 0,
    Password = 2,
    NoneAcceptable = 0xff,
}

pub fn reply(reply: Reply) -> [u8; 10] {
    [VERSION, reply as u8, 0, IPV4, 0, 0, 0, 0, 0, 0]
}

/// Our choice among the methods that the client offers, and the greeting's length.
pub fn greeting(bytes: &[u8]) -> Parse<(Method, usize)> {
    let choose = |offered: &[u8]| {
        let mut known = [Method::NoAuthentication, Method::Password].into_iter();
        known.find(|&method| offered.contains(&(method as u8))).unwrap_or(Method::NoneAcceptable)
    };
    match bytes {
        [] => Parse::More,
        [VERSION, rest @ ..] => Cursor(rest)
            .field(1)
            .map_or(Parse::More, |methods| Parse::Done((choose(methods), 2 + methods.len()))),
        _ => Parse::Bad,
    }
}

/// The length of a user's name and password.
pub fn password(bytes: &[u8]) -> Parse<usize> {
    let mut reader = Cursor(bytes);
    if reader.byte().is_some_and(|version| version != PASSWORD_VERSION) {
        return Parse::Bad;
    }
    let fields = reader.field(1).and_then(|_| reader.field(1));
    fields.map_or(Parse::More, |_| Parse::Done(bytes.len() - reader.0.len()))
}

/// The destination, and the request's length.
pub fn request(bytes: &[u8]) -> Parse<(Endpoint, usize)> {
    let mut reader = Cursor(bytes);
    let host = match reader.take(4) {
        None => None,
        Some([VERSION, CONNECT, 0, IPV4]) => reader.take(4).map(address::<4>),
        Some([VERSION, CONNECT, 0, IPV6]) => reader.take(16).map(address::<16>),
        Some([VERSION, CONNECT, 0, NAME]) => {
            reader.field(1).map(|name| normalize_host(str::from_utf8(name).ok()?))
        }
        Some(_) => return Parse::Bad,
    };
    match host.and_then(|host| Some((host, u16::try_from(reader.number(2)?).ok()?))) {
        None => Parse::More,
        Some((Some(host), port @ 1..)) => {
            Parse::Done((Endpoint { host, port }, bytes.len() - reader.0.len()))
        }
        Some(_) => Parse::Bad,
    }
}

fn address<const N: usize>(octets: &[u8]) -> Option<String>
where
    IpAddr: From<[u8; N]>,
{
    Some(IpAddr::from(<[u8; N]>::try_from(octets).ok()?).to_canonical().to_string())
}
