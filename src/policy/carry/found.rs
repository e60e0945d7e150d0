//! What was found of the user's set-up.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::document::Node;
use crate::policy::network::Endpoint;
use crate::policy::tables::importer::Importer;

/// The name of the file that keeps [`Carried::plain`] for the next start.
pub const PLAIN_RECORD: &str = "plain.json";

#[derive(Debug, Clone, Default)]
pub struct Carried {
    /// By their path in the harness's home.
    pub files: BTreeMap<PathBuf, Content>,
    /// Each of `harness.assets` that the host has, and its path there.
    pub assets: Vec<(PathBuf, PathBuf)>,
    pub local: Vec<Local>,
    /// They are listed later, since there can be thousands.
    pub conversations: Vec<ConversationStore>,
    pub shared_lines: Vec<SharedLines>,
    pub imports: Vec<Importable>,
    /// Fingerprints of the checked Markdown files that declare no guard, so that each is read once.
    pub plain: Vec<u64>,
    pub has_new_plain: bool,
    /// Whether CMD asks for a conversation at once.
    pub resumes: bool,
    /// What the settings count on. Only the plan can say whether the box has it.
    pub needs: Vec<Need>,
    pub losses: Vec<Loss>,
}

#[derive(Debug, Clone)]
pub enum Content {
    File(HostFile),
    /// A link that stays in its directory's tree.
    Link(PathBuf),
    Settings(Node),
    Package(Package),
}

/// A file with lines of all projects, such as the history of prompts.
#[derive(Debug, Clone)]
pub struct SharedLines {
    pub file: HostFile,
    /// In the harness's home.
    pub target: PathBuf,
    /// As in `harness.conversations`.
    pub after: String,
}

/// Conversations that the harness itself must take in.
#[derive(Debug, Clone)]
pub struct Importable {
    pub importer: Importer,
    /// Without links. `None` if they are files, which are copied first.
    pub database: Option<PathBuf>,
    /// As in `harness.conversations`.
    pub rows: BTreeMap<String, String>,
}

/// A directory that is mounted read-only, since a look at each of its files would slow every start.
#[derive(Debug, Clone)]
pub struct Package {
    /// Without links.
    pub path: PathBuf,
    /// Files in it that may hold credentials, and so appear empty.
    pub blanked: Vec<PathBuf>,
}

/// An entry of `harness.local`.
#[derive(Debug, Clone)]
pub struct Local {
    /// In the workspace, without links.
    pub path: PathBuf,
    /// The box's version, in the harness's home.
    pub target: PathBuf,
    /// The host's version.
    pub content: Option<Vec<u8>>,
}

/// A directory of the host's with conversations in it.
#[derive(Debug, Clone)]
pub struct ConversationStore {
    /// Without links.
    pub path: PathBuf,
    /// In the harness's home.
    pub target: PathBuf,
    /// As in `harness.conversations`.
    pub after: Option<String>,
    pub marker: Option<String>,
    /// Its parts that the policy denies.
    pub denied: Vec<PathBuf>,
}

#[derive(Debug, Clone)]
pub struct HostFile {
    /// Without links.
    pub path: PathBuf,
    pub stamp: Stamp,
    pub is_executable: bool,
    /// Whether it declares hooks or rules.
    pub is_guard: bool,
}

impl HostFile {
    pub fn new(path: PathBuf, metadata: &Metadata) -> Self {
        Self {
            path,
            stamp: Stamp::of(metadata),
            is_executable: metadata.mode() & 0o100 != 0,
            is_guard: false,
        }
    }
}

/// Tells one version of a file from the next without reading it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stamp {
    pub size: u64,
    pub modified: (i64, i64),
    pub changed: (i64, i64),
}

impl Stamp {
    pub fn of(metadata: &Metadata) -> Self {
        Self {
            size: metadata.len(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
        }
    }
}

/// The setting that a message is about.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Subject {
    pub name: String,
    pub is_guard: bool,
}

#[derive(Debug, Clone)]
pub struct Need {
    pub subject: Subject,
    pub kind: NeedKind,
}

#[derive(Debug, Clone)]
pub enum NeedKind {
    /// A path that a command names.
    Path(PathBuf),
    /// A command's first word.
    Program(PathBuf),
    /// A path that the harness would load from, and that the host lacks.
    Absent(PathBuf),
    Server(Endpoint),
    Variable(String),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Loss {
    pub subject: Subject,
    /// Why, and how to bring it in.
    pub remedy: String,
}
