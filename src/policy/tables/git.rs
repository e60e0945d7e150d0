//! `[git]`

use std::path::PathBuf;

use serde_json::Value;

use super::keys::{as_is, path, table};
use super::shapes::{Maybe, One, Scalar};
use super::shown::Shown;
use crate::policy::network::repository_name;
use crate::policy::values::{self, GitIdentity};

table! {
    /// The agent's own git identity.
    struct Git("git") {
        /// "Name <email>". Without it the agent can stage but not commit.
        identity: Scalar<String, Option<GitIdentity>> = |_, text| values::identity(text),
        /// Whether commits and staging reach your repository at once. Otherwise they do when the run ends.
        live: One<bool, bool> = as_is,
        /// A private key that the box can use but not read.
        ssh_key: Maybe<String, PathBuf> = path,
        /// "OWNER/NAME", for {repository} in paths. Without it, the remote `origin` says.
        repository: Maybe<String, String> = |_, name| repository_name(name),
    }
}

impl Shown for GitIdentity {
    fn shown(&self) -> Value {
        format!("{} <{}>", self.name, self.email).into()
    }
}
