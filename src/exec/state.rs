//! What all of a run's listeners share.

use std::collections::HashSet;
use std::io;
use std::sync::{Arc, Mutex};

use rustix::fs::Stat;

use super::denied::DeniedContent;
use super::store::Store;
use super::tickets::Tickets;
use crate::approvals::Approvals;
use crate::fd::{FileId, identity};
use crate::jail::protocol::Handle;
use crate::lock;
use crate::run::Run;

pub struct ExecState {
    pub run: Arc<Run>,
    pub(super) approvals: Arc<Approvals>,
    pub(super) store: Store,
    pub(super) tickets: Tickets,
    pub(super) denied: DeniedContent,
    /// Regular files that the box got as standard streams. They lie on the host's mounts.
    pub(super) host_streams: Mutex<HashSet<FileId>>,
}

impl ExecState {
    pub fn new(run: &Arc<Run>, approvals: &Arc<Approvals>) -> io::Result<Self> {
        Ok(Self {
            run: Arc::clone(run),
            approvals: Arc::clone(approvals),
            store: Store::new(run.jail.standard(Handle::Store), run.jail.standard(Handle::Mirror))?,
            tickets: Tickets::default(),
            denied: DeniedContent::default(),
            host_streams: Mutex::default(),
        })
    }

    /// Call it before the box gets the file.
    pub fn note_host_stream(&self, stream: &Stat) {
        lock(&self.host_streams).insert(identity(stream));
    }
}
