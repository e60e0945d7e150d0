//! Where agentbox's own files are in a box.

/// agentbox's own directory in the box, read-only.
pub const OWN_DIR: &str = "/run/agentbox";

pub const BIN_DIR: &str = "/run/agentbox/bin";

pub const HARNESS_HOME: &str = "/run/agentbox/harness";

/// The part of the sealed store that has a path in the box.
pub const SEALED_DIR: &str = "/run/agentbox/sealed";

pub const SOCKET_DIR: &str = "/run/agentbox/sockets";
