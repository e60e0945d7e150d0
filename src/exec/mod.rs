//! The seccomp listener: promotion, the sealed store, tier changes.
//!
//! The listener only ever grants, and only sealed copies. If it is wrong, raced or dead, the
//! kernel's own answer still stands.

mod caller;
mod execve;
mod files;
mod harness;
mod installed;
mod launch;
mod memory;
mod pool;
mod program;
mod redirect;
mod seal;
pub mod shebang;
mod store;
mod trampoline;

use std::collections::HashSet;
use std::io;
use std::sync::Mutex;

use rustix::fs::Stat;

pub use pool::serve;
pub use seal::promote_on_request;

use crate::jail::protocol::Handle;
use crate::jail::{Identity, Jail, identity};
use crate::lock;

/// What all of a run's listeners share.
pub struct Promoter {
    store: store::Store,
    tickets: launch::Tickets,
    denied: seal::DeniedContent,
    /// Regular files that the box got as standard streams. They lie on the host's mounts.
    host_streams: Mutex<HashSet<Identity>>,
}

impl Promoter {
    pub fn new(jail: &Jail) -> io::Result<Self> {
        let store = store::Store::new(jail.standard(Handle::Store), jail.standard(Handle::Mirror))?;
        let (tickets, denied, host_streams) = Default::default();
        Ok(Self { store, tickets, denied, host_streams })
    }

    /// Call it before the box gets the file.
    pub fn note_host_stream(&self, stream: &Stat) {
        lock(&self.host_streams).insert(identity(stream));
    }
}
