//! `[git]`

use std::path::PathBuf;

use serde_json::Value;

use super::keys::{path, table};
use super::shapes::{Maybe, Scalar};
use super::shown::Shown;
use crate::policy::values::{self, GitIdentity};

table! {
    /// The agent's own git identity.
    struct Git("git") {
        /// "Name <email>". Without it the agent can stage but not commit.
        identity: Scalar<String, Option<GitIdentity>> = |_, text| values::identity(text),
        /// A private key that the box can use but not read.
        ssh_key: Maybe<String, PathBuf> = path,
    }
}

impl Shown for GitIdentity {
    fn shown(&self) -> Value {
        format!("{} <{}>", self.name, self.email).into()
    }
}
