//! A DNS query with one question, and the reply to it (RFC 1035).

use std::net::Ipv4Addr;

use crate::cursor::Cursor;
use crate::policy::network::normalize_host;

const HEADER: usize = 12;
const MAX_LABEL: usize = 63;
const MAX_NAME: usize = 255;
const TYPE_A: usize = 1;

const IS_REPLY_AND_OPCODE: u16 = 0xf800;
const RECURSION_DESIRED: u16 = 0x0100;
/// An authoritative reply, from a server that offers recursion.
const REPLY: u16 = 0x8480;
const NO_SUCH_NAME: u16 = 3;

#[derive(Debug)]
pub struct Query<'a> {
    /// Normalised. `None` if no host can have it.
    pub name: Option<String>,
    pub wants_ipv4: bool,
    id: &'a [u8],
    flags: u16,
    question: &'a [u8],
}

pub enum Answer {
    NoSuchName,
    NoRecord,
    Address { address: Ipv4Addr, seconds: u32 },
}

/// Records after the question, such as EDNS options, are left unread.
pub fn query(packet: &[u8]) -> Option<Query<'_>> {
    let mut cursor = Cursor(packet);
    let (id, flags, questions) = (cursor.take(2)?, u16::try_from(cursor.number(2)?).ok()?, cursor.number(2)?);
    if flags & IS_REPLY_AND_OPCODE != 0 || questions != 1 {
        return None;
    }
    cursor.take(6)?;
    let mut labels = Vec::new();
    // The first name has nothing earlier to point to, so a longer "length" is an error.
    while let label @ [_, ..] = cursor.field(1).filter(|label| label.len() <= MAX_LABEL)? {
        labels.push(label);
    }
    if packet.len() - cursor.0.len() > HEADER + MAX_NAME {
        return None;
    }
    let (kind, _class) = (cursor.number(2)?, cursor.number(2)?);
    let is_plain = labels.iter().all(|label| !label.contains(&b'.'));
    let text = String::from_utf8(labels.join(&b'.')).ok().filter(|_| is_plain);
    Some(Query {
        name: text.as_deref().and_then(normalize_host),
        wants_ipv4: kind == TYPE_A,
        id,
        flags,
        question: &packet[HEADER..packet.len() - cursor.0.len()],
    })
}

impl Query<'_> {
    pub fn reply(&self, answer: &Answer) -> Vec<u8> {
        let (code, record) = match answer {
            Answer::NoSuchName => (NO_SUCH_NAME, Vec::new()),
            Answer::NoRecord => (0, Vec::new()),
            Answer::Address { address, seconds } => {
                // A pointer to the question's name, type A and class IN.
                let head = [0xc0, HEADER as u8, 0, 1, 0, 1];
                (0, [&head[..], &seconds.to_be_bytes(), &[0, 4], &address.octets()].concat())
            }
        };
        let flags = REPLY | self.flags & RECURSION_DESIRED | code;
        let counts = [0, 1, 0, u8::from(!record.is_empty()), 0, 0, 0, 0];
        [self.id, &flags.to_be_bytes(), &counts, self.question, &record].concat()
    }
}
