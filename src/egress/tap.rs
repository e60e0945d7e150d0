//! How the log watches the answers that pass through the proxy, without changing them.

use std::pin::Pin;

use crate::tier::Tier;

pub struct Request<'a> {
    /// The connection's id in the log.
    pub connection: u64,
    pub tier: Tier,
    pub host: &'a str,
    pub method: &'a str,
    /// Without the query.
    pub path: &'a str,
}

/// Sees one answer, and is dropped at its end. It runs on the proxy's only thread, so it must not block.
pub trait Tap: Send {
    /// The status is 101 for a WebSocket.
    fn head(&mut self, status: u16, content_type: &str, compressed: bool);

    /// A part of the body or of a server's message, as the box is about to get it.
    fn data(&mut self, bytes: &[u8]);

    /// Called for each piece that a WebSocket's client sends, which waits for what this returns.
    fn request(&mut self, piece: &[u8]) -> Option<Pin<Box<dyn Future<Output = ()> + Send>>>;

    /// The end of a WebSocket message.
    fn message_end(&mut self);
}
