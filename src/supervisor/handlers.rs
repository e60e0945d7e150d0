//! Passes the control sockets' requests to the services that they are for.

use std::fs::File;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;

use super::enter;
use super::grant::{Grants, Links};
use crate::control::{self, Given};
use crate::exec::{self, ExecState};
use crate::policy::grant::Grant;
use crate::tier::Tier;

pub struct Handlers {
    exec: Arc<ExecState>,
    grants: Arc<Grants>,
    links: Links,
}

impl Handlers {
    pub fn new(exec: &Arc<ExecState>, grants: &Arc<Grants>) -> Arc<Self> {
        Arc::new(Self { exec: exec.clone(), grants: grants.clone(), links: Links::new(grants) })
    }
}

impl control::Handlers for Handlers {
    fn promote(&self, tier: Tier, file: File) -> Result<PathBuf> {
        exec::promote_on_request(&self.exec, tier, file)
    }

    fn enter(&self, socket: UnixStream) {
        // The other end reports a failure: this terminal belongs to CMD.
        let _ = enter::serve_enter(&self.exec, socket);
    }

    fn grant(&self, grants: &[Grant], always: bool) -> Result<Given> {
        self.grants.give(grants, always, "agentbox grant")
    }

    fn open(&self, address: &str) -> Result<()> {
        self.links.open(address)
    }
}
