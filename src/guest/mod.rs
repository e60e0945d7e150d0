//! PID 1 of a `--vm` guest. It builds the usual box and answers its listener, and leaves all that
//! concerns the network, secrets, questions and the log to the host.

mod boot;
mod host;
mod jobs;
mod network;
mod sockets;
mod start;
mod workers;

pub use self::start::main;
