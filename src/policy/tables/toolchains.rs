//! `[toolchains]`

use std::path::PathBuf;

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::keys::{Context, path, table};
use super::shapes::{ByName, Many};
use super::shown::Shown;
use crate::policy::values;
use crate::policy::written::Table;

table! {
    /// How the host's toolchains are found from PATH.
    struct Toolchains("toolchains") {
        /// Directory names that come along when they stand beside a bin or sbin on PATH.
        beside: Many<String, String> = names,
        /// Directories that mix programs with private data: nothing beside their bin comes along.
        mixed: Many<String, PathBuf> = path,
        /// A program below a directory whose path ends like this brings that whole directory.
        trees: Many<String, String> = names,
        /// By program name, the directory that it needs when it is on PATH.
        roots: ByName<Table<WrittenRoot>, String, ToolchainRoot> = root,
    }
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WrittenRoot {
    /// A variable that names the directory on the host, and is set to it in the box.
    pub variable: Option<String>,
    /// The directory when that variable is unset.
    pub path: String,
}

#[derive(Debug, Clone, Default)]
pub struct ToolchainRoot {
    /// Names the directory on the host, and is set to it in the box.
    pub variable: Option<String>,
    /// The directory when the variable is unset.
    pub path: PathBuf,
}

impl Shown for ToolchainRoot {
    fn shown(&self) -> Value {
        self.path.shown()
    }
}

fn names(_: &Context<'_>, text: &str) -> Result<String> {
    let names = text.trim_end_matches('/');
    let is_plain = names.split('/').all(|name| !["", ".", "..", "~"].contains(&name));
    ensure!(is_plain, "`{text}` must be directory names, such as lib or .nvm/versions");
    values::plain_text(names)
}

fn root(context: &Context<'_>, program: &str, root: &WrittenRoot) -> Result<(String, ToolchainRoot)> {
    let variable = root.variable.as_deref().map(values::variable).transpose()?;
    Ok((names(context, program)?, ToolchainRoot { variable, path: path(context, &root.path)? }))
}
