//! What the requests of one inspected connection share.

use hyper::{Method, Uri};
use tokio::sync::OwnedSemaphorePermit;

use crate::egress::admit::Admitted;
use crate::egress::secrets::Destination;
use crate::policy::network::{Reach, reach};

/// How much one connection may buffer, in bytes.
pub struct Buffers {
    pub read_ahead: usize,
    /// What one read hands to hyper.
    pub piece: usize,
    /// Of hyper, which also bounds a request's head.
    pub queue: usize,
    /// Ready to be written.
    pub encrypted: usize,
    /// Of each HTTP/2 stream.
    pub window: u32,
}

/// The first few connections of a tier are fast, and the rest are small.
const LARGE_BUFFERS: Buffers = Buffers {
    read_ahead: 128 << 10,
    piece: usize::MAX,
    queue: 256 << 10,
    encrypted: 256 << 10,
    window: 2 << 20,
};

const SMALL_BUFFERS: Buffers =
    Buffers { read_ahead: 0, piece: 4 << 10, queue: 16 << 10, encrypted: 4 << 10, window: 64 << 10 };

pub struct Session {
    pub admitted: Admitted,
    /// Whether the server is spoken to in TLS.
    pub secure: bool,
    /// Whether the client speaks HTTP/2.
    pub multiplexed: bool,
    pub large_buffers: Option<OwnedSemaphorePermit>,
}

impl Session {
    pub fn new(admitted: Admitted, secure: bool) -> Self {
        let large_buffers = admitted.link.large_buffers.clone().try_acquire_owned().ok();
        Self { admitted, secure, multiplexed: false, large_buffers }
    }

    pub fn buffers(&self) -> &'static Buffers {
        if self.large_buffers.is_some() { &LARGE_BUFFERS } else { &SMALL_BUFFERS }
    }

    pub fn destination<'a>(&'a self, method: &'a Method, uri: &'a Uri) -> Destination<'a> {
        let Admitted { link, endpoint, .. } = &self.admitted;
        Destination {
            endpoint,
            method: method.as_str(),
            path: uri.path(),
            query: uri.query().unwrap_or(""),
            from_top_tier: link.tier == link.policy().top_tier(),
            is_confidential: self.secure
                || matches!(reach(link.policy(), link.tier, endpoint), Reach::Forwarded(_)),
        }
    }

    pub fn url(&self, Destination { endpoint, path, query, .. }: &Destination<'_>) -> String {
        format!("{}://{endpoint}{path}{}{query}", self.scheme(), if query.is_empty() { "" } else { "?" })
    }

    pub fn scheme(&self) -> &'static str {
        if self.secure { "https" } else { "http" }
    }
}
