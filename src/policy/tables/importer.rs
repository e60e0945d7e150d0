//! `importer`, in an entry of `harness.conversations`

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// A start of the harness, in its box and before CMD, that takes in conversations which are new on the host.
#[derive(Debug, Clone, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Importer {
    /// In place of your arguments.
    pub args: Vec<String>,
    /// Further variables.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// Its standard input, unless that is the rows.
    #[serde(default)]
    pub input: String,
    /// Its input stays open until it has printed this.
    #[serde(default)]
    pub until: String,
}
