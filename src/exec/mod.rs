//! The seccomp listener: promotion, the sealed store, tier changes.
//!
//! The listener only ever grants, and only sealed copies. If it is wrong, raced or dead, the
//! kernel's own answer still stands.

mod caller;
mod execve;
mod files;
mod harness;
mod launch;
mod pool;
mod program;
mod redirect;
mod seal;
pub mod shebang;
mod store;
mod trampoline;

use std::io;

pub use pool::serve;
pub use seal::promote_on_request;

use crate::jail::protocol::Handle;
use crate::jail::{Identity, Jail, identity};

/// What all of a run's listeners share.
pub struct Promoter {
    store: store::Store,
    tickets: launch::Tickets,
    denied: seal::DeniedContent,
    /// Regular files that the box got as standard streams. They lie on the host's mounts.
    host_streams: Vec<Identity>,
}

impl Promoter {
    pub fn new(jail: &Jail) -> io::Result<Self> {
        let store = store::Store::new(jail.standard(Handle::Store), jail.standard(Handle::Mirror))?;
        let streams = [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()];
        let host_streams = streams.iter().filter_map(|stream| rustix::fs::fstat(stream).ok());
        let host_streams = host_streams.map(|stat| identity(&stat)).collect();
        Ok(Self { store, tickets: Default::default(), denied: Default::default(), host_streams })
    }
}
