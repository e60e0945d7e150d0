//! The exit statuses that agentbox itself chooses.

pub const TIMED_OUT: u8 = 124;
/// `run` and `enter` pass on their command's status, so their own is one that commands rarely use.
pub const OWN_FAILURE: u8 = 125;
/// What a shell shows for a program that SIGKILL ended.
pub const KILLED: u8 = 137;
