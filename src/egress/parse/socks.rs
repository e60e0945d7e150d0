//! SOCKS5 (RFC 1928): CONNECT, with no authentication.

use std::net::IpAddr;

use super::Parse;
use crate::cursor::Cursor;
use crate::policy::network::{Endpoint, normalize_host};

pub const VERSION: u8 = 5;
pub const NO_AUTHENTICATION: [u8; 2] = [VERSION, 0];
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

pub fn reply(reply: Reply) -> [u8; 10] {
    [VERSION, reply as u8, 0, IPV4, 0, 0, 0, 0, 0, 0]
}

/// The greeting's length.
pub fn greeting(bytes: &[u8]) -> Parse<usize> {
    match bytes {
        [] => Parse::More,
        [VERSION, rest @ ..] => {
            Cursor(rest).field(1).map_or(Parse::More, |methods| Parse::Done(2 + methods.len()))
        }
        _ => Parse::Bad,
    }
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
