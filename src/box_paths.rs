//! Where agentbox's own files are in a box.

/// agentbox's own directory in the box, read-only.
pub const OWN_DIR: &str = "/run/agentbox";

pub const BIN_DIR: &str = "/run/agentbox/bin";

pub const BRIEFING: &str = "/run/agentbox/briefing.md";

/// The images that the user has pasted.
pub const PASTED_DIR: &str = "/run/agentbox/pasted";

pub const HARNESS_HOME: &str = "/run/agentbox/harness";

/// The part of the sealed store that has a path in the box.
pub const SEALED_DIR: &str = "/run/agentbox/sealed";

pub const SOCKET_DIR: &str = "/run/agentbox/sockets";

/// The descriptor by which a process under a debugger starts its program.
pub const DEBUGGED_DESCRIPTOR: u16 = 1023;
/// A link to that descriptor. It must fit in the place of a path as short as `./x`.
pub const DEBUGGED_PROGRAM: &str = "/.x";
/// A link to a directory in which the program's own name leads to that descriptor.
pub const DEBUGGED_NAMES: &str = "/.n";
