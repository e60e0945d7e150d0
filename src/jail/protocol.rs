//! What the supervisor and init say to each other, one type for each direction.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

use crate::policy::plan::{Guard, GuardKind, Mount};
use crate::tier::Tier;

/// Follows the [`super::spec::BoxSpec`], once the run's files exist. The guards come next.
#[derive(Debug, Serialize, Deserialize)]
pub struct FilesExist {
    /// The user's.
    pub processors: Vec<usize>,
}

/// Init's first message. With `Ok` come the descriptors that it names.
pub type Ready = Result<Vec<Handle>, String>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Handle {
    Root(Tier),
    UserNamespace(Tier),
    MountNamespace(Tier),
    NetNamespace(Tier),
    /// One of those that every network needs at once. Asking for each would hold up the start.
    Socket(Tier, SocketKind),
    /// A writable view of the directory that the box sees as `OWN_DIR`, without the mounts in it.
    OwnDir,
    /// The whole sealed store, writable and not executable.
    Store,
    /// The store's mirror of the box's paths: executable, read-only, and attached nowhere.
    Mirror,
    /// The file system of the temporary directories.
    Temporary,
    /// The device of a live git directory, in a message of its own before the last.
    FileServer,
    /// The directory of the large files that the supervisor fills, also in a message of its own.
    Staging,
    /// Standard input, opened again through a read-only mount.
    Stdin,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Socket(Tier, SocketKind),
    Guard(OsString, GuardKind),
    ReopenForPromoted(OsString),
    /// For a host path, it comes with a detached copy of that.
    Graft(Graft),
    /// One of [`TCP_TABLES`], by its index.
    TcpTable(Tier, usize),
    /// Comes with the child's socket, its standard streams, and a socket on which the child
    /// gets its [`Command`]. It has no response.
    Spawn(Spawn),
}

pub const TCP_TABLES: [&str; 2] = ["/proc/self/net/tcp", "/proc/self/net/tcp6"];

/// A host path or a link to add to a running box.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Graft {
    pub mount: Mount,
    pub ground: Ground,
    pub guards: Vec<Guard>,
}

/// What a graft's parent directory is part of.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Ground {
    Root,
    Private,
    /// Nothing of ours is ever created there.
    Host,
}

/// The error is an errno.
pub type Response = Result<(), i32>;

#[derive(Debug, Serialize, Deserialize)]
pub struct Spawn {
    /// Whether it is CMD itself, and not a command that `enter` runs as a tool.
    pub is_cmd: bool,
    /// See [`super::file_server`].
    pub serves_files: bool,
    pub terminal: Option<Attachment>,
}

/// What a confined child becomes. It goes straight to the child, so that init never holds a variable.
#[derive(Debug, Serialize, Deserialize)]
pub struct Command {
    pub program: OsString,
    /// `argv[0]`
    pub name: OsString,
    pub args: Vec<OsString>,
    pub env: Vec<(OsString, OsString)>,
}

/// How a child takes the box's terminal.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Attachment {
    /// A standard stream that is the terminal.
    pub stream: usize,
    pub foreground: bool,
}

/// From init, or from the child before its exec, on the child's own socket.
#[derive(Debug, Serialize, Deserialize)]
pub enum ChildEvent {
    /// Comes with the seccomp listener, unless another program holds this tree's only one.
    Confined,
    Failed(String),
    Stopped(i32),
    /// As a shell would report it.
    Exited(u8),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ChildCommand {
    Signal {
        number: i32,
        whole_group: bool,
    },
    /// Stops every process in the box, while the supervisor is stopped and can't watch them.
    Freeze,
    /// Ends that, and changes nothing else.
    Thaw,
    Continue {
        foreground: bool,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum SocketKind {
    Tcp4,
    Tcp6,
    Udp4,
    RawTcp4,
}
