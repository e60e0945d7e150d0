//! How a service watches the answers that pass through the proxy, without changing them.

use std::pin::Pin;

use crate::tier::Tier;

pub struct Request<'a> {
    /// The connection's id in the log.
    pub connection: u64,
    pub tier: Tier,
    pub host: &'a str,
    pub port: u16,
    pub method: &'a str,
    /// Without the query.
    pub path: &'a str,
}

/// Gives the tap for a request, if it gets one.
pub type Beginning<'a> = Pin<Box<dyn Future<Output = Option<Box<dyn Tap>>> + Send + 'a>>;

pub trait Observer: Send + Sync {
    /// Whether requests to this host may be watched.
    fn watches(&self, host: &str, port: u16) -> bool;

    /// Called for each allowed request to such a host. The request waits until this is done, and asks
    /// for no compression if it is tapped.
    fn begin<'a>(&'a self, request: Request<'a>) -> Beginning<'a>;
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
