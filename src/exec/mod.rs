//! The seccomp listener: promotion, the sealed store, tier changes.
//!
//! The listener lets nothing run but sealed copies. If it is wrong, raced or dead, W^X still holds.
//! It also refuses execs, and it alone moves a process to a lower tier.

mod built;
mod call;
mod caller;
mod debugged;
mod denied;
mod dispatch;
mod execve;
mod files;
mod harness;
mod identity;
mod installed;
mod launch;
mod lineage;
mod linker;
mod memory;
mod nesting;
mod outputs;
mod pool;
mod program;
mod redirect;
mod refusals;
mod seal;
mod state;
mod store;
mod tickets;
mod trampoline;

pub use self::dispatch::serve;
pub use self::pool::Server;
pub use self::seal::promote_on_request;
pub use self::state::{Asker, ExecState};
