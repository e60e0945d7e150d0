//! The frames on the one serial port between a guest and its host: a kind, a stream's number and a
//! length, both little-endian `u32`s, and that many bytes.

use std::io::{self, Read};

pub const MAX_PAYLOAD: usize = 32 << 10;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Frame {
    /// A new stream. The side that opens it gives it a number: odd from the guest, even from the host.
    Open,
    Data(Vec<u8>),
    /// The receiver has room for this many more bytes.
    Credit(u32),
    /// No more data follows in this direction.
    End,
    /// The sender has left the stream. Without an `End` before it, its data was cut short.
    Close,
    /// The guest is alive. It belongs to no stream.
    Beat,
}

impl Frame {
    pub fn encode(&self, stream: u32) -> Vec<u8> {
        let (kind, payload): (u8, &[u8]) = match self {
            Self::Open => (0, &[]),
            Self::Data(bytes) => (1, bytes),
            Self::Credit(count) => (2, &count.to_le_bytes()),
            Self::End => (3, &[]),
            Self::Close => (4, &[]),
            Self::Beat => (5, &[]),
        };
        [&[kind][..], &stream.to_le_bytes(), &(payload.len() as u32).to_le_bytes(), payload].concat()
    }

    /// Returns the stream's number too.
    pub fn read(port: &mut impl Read) -> io::Result<(u32, Self)> {
        let mut header = [0; 9];
        port.read_exact(&mut header)?;
        let [kind, s0, s1, s2, s3, length @ ..] = header;
        let length = u32::from_le_bytes(length) as usize;
        if length > MAX_PAYLOAD {
            return Err(violation("a frame is too long"));
        }
        let mut payload = vec![0; length];
        port.read_exact(&mut payload)?;
        let frame = match (kind, payload.as_slice()) {
            (0, []) => Self::Open,
            (1, [_, ..]) => Self::Data(payload),
            (2, &[a, b, c, d]) => Self::Credit(u32::from_le_bytes([a, b, c, d])),
            (3, []) => Self::End,
            (4, []) => Self::Close,
            (5, []) => Self::Beat,
            _ => return Err(violation("a frame is malformed")),
        };
        Ok((u32::from_le_bytes([s0, s1, s2, s3]), frame))
    }
}

pub fn violation(what: &'static str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what)
}
