//! Values that know where they were written, and what a rule says of an action.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Where a setting was written.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Origin {
    File {
        path: Arc<Path>,
        line: usize,
    },
    Profile {
        name: &'static str,
        line: usize,
    },
    Flag(&'static str),
    /// agentbox's own rule, described in a few words.
    BuiltIn(&'static str),
}

impl Default for Origin {
    fn default() -> Self {
        Self::BuiltIn("the default")
    }
}

impl Origin {
    /// Whether a person wrote it, in a file or a flag.
    pub fn is_users(&self) -> bool {
        matches!(self, Self::File { .. } | Self::Flag(_))
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File { path, line } => write!(f, "{}:{line}", crate::text::printable_path(path)),
            Self::Profile { name, line } => write!(f, "built-in {name}.toml:{line}"),
            Self::Flag(text) | Self::BuiltIn(text) => f.write_str(text),
        }
    }
}

/// To another process, which needs it only for messages, an origin goes as its text.
impl Serialize for Origin {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.is_users(), self.to_string()).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Origin {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (is_users, text) = <(bool, String)>::deserialize(deserializer)?;
        Ok(if is_users { Self::Flag(text.leak()) } else { Self::BuiltIn(text.leak()) })
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sourced<T> {
    pub value: T,
    pub origin: Origin,
}

pub type List<T> = Vec<Sourced<T>>;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Permission {
    Allow,
    Ask,
    #[default]
    Deny,
}

/// What the policy says of one action, and which rule says it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Verdict {
    pub permission: Permission,
    /// Such as `filesystem.deny has /project/.env`; for a missing grant, also how to add one.
    pub rule: String,
    pub origin: Origin,
}
