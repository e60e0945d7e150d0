//! What a request's two bodies share.

use std::sync::Arc;

use tokio::sync::OwnedSemaphorePermit;

use super::session::Session;
use crate::egress::ledger::OpenEntry;
use crate::egress::secrets::scrub::Needles;

/// Lives until both bodies have ended.
pub struct Exchange {
    // Before the session, so that the log has the request's end before the connection's.
    pub entry: OpenEntry,
    /// Whether the server may know a secret.
    pub scrubs: bool,
    pub session: Arc<Session>,
    pub _place: OwnedSemaphorePermit,
}

impl Exchange {
    pub fn needles(&self) -> Option<Arc<Needles>> {
        self.scrubs.then(|| self.session.admitted.link.gateway.secrets.needles())
    }
}
