//! Where the parts of a VM are in the box around it.

use std::path::{Path, PathBuf};

use crate::box_paths::SOCKET_DIR;

/// The box in the guest doesn't have it.
pub const DIR: &str = "/run/agentbox/vm";
pub const KERNEL: &str = "/run/agentbox/vm/kernel";
/// Holds a file for each module, named for its place in the order of loading.
pub const MODULES: &str = "/run/agentbox/vm/modules";
/// The state directory as the guest has it, with only the record of what was built.
pub const STATE: &str = "/run/agentbox/vm/state";
/// Written by the supervisor, for the monitor and for the guest's init.
pub const MACHINE: &str = "/run/agentbox/vm/machine";
pub const PLAN: &str = "/run/agentbox/vm/plan";

/// In the initramfs.
pub const GUEST_INIT: &str = "/agentbox-guest";
pub const GUEST_MODULES: &str = "/modules";
/// The name by which the guest mounts its files.
pub const SHARE_TAG: &str = "host";

/// Unix sockets, by who listens.
pub const SUPERVISOR_SOCKET: &str = "vm-supervisor";
pub const MONITOR_SOCKET: &str = "vm-monitor";
pub const FILE_SERVER_SOCKET: &str = "vm-files";

pub fn socket(name: &str) -> PathBuf {
    Path::new(SOCKET_DIR).join(name)
}
