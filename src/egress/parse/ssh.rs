//! Requests to an ssh agent, and the little of ssh's wire format that we write.

use crate::cursor::Cursor;

const REQUEST_IDENTITIES: u8 = 11;
const SIGN_REQUEST: u8 = 13;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AgentRequest<'a> {
    Identities,
    Sign { key: &'a [u8], data: &'a [u8] },
}

/// Takes a message without its length. Adding, removing and locking keys are `None`, like nonsense.
pub fn agent_request(message: &[u8]) -> Option<AgentRequest<'_>> {
    match message.split_first()? {
        (&REQUEST_IDENTITIES, []) => Some(AgentRequest::Identities),
        (&SIGN_REQUEST, rest) => {
            let mut reader = Cursor(rest);
            let (key, data, _flags) = (reader.field(4)?, reader.field(4)?, reader.take(4)?);
            reader.0.is_empty().then_some(AgentRequest::Sign { key, data })
        }
        _ => None,
    }
}

/// Each string after its length.
pub fn strings(strings: &[&[u8]]) -> Vec<u8> {
    let with_length = |string: &&[u8]| [&(string.len() as u32).to_be_bytes(), *string].concat();
    strings.iter().flat_map(with_length).collect()
}

/// A server's greeting and its farewell (RFC 4253), whose text the client prints.
pub fn disconnect(text: &str) -> Vec<u8> {
    const DISCONNECT_HOST_NOT_ALLOWED: [u8; 5] = [1, 0, 0, 0, 1];
    let payload =
        [&DISCONNECT_HOST_NOT_ALLOWED[..], &strings(&[text.replace('\n', ". ").as_bytes(), b""])].concat();
    // At least four bytes, to make the packet a multiple of eight.
    let padding = 4 + (8 - (payload.len() + 9) % 8) % 8;
    let packet = [&[padding as u8], &payload[..], &vec![0; padding]].concat();
    [&b"SSH-2.0-agentbox\r\n"[..], &strings(&[&packet])].concat()
}
