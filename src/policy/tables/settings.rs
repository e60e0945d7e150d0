//! `[settings]`

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::keys::{Context, as_is, table};
use super::shapes::{ByName, Many, One, raw};
use super::shown::Shown;
use crate::policy::credential::holds_secret;
use crate::policy::imported::formats::format::Format;
use crate::policy::imported::mirror::Mirror;
use crate::policy::origin::Origin;

table! {
    /// Which of your own settings and caches come into the box.
    struct UserSettings("settings") {
        /// Whether your git settings come in, without identity, signing and credentials.
        git: One<bool, bool> = as_is,
        /// Whether your package managers' settings come in, without credentials.
        registries: One<bool, bool> = as_is,
        /// Whether the mirrors that those name open for downloads, with placeholders for their tokens.
        mirrors: One<bool, bool> = as_is,
        /// More mirrors, as URL or NAME=URL. Each gets your credential for that URL, name or server.
        extra_mirrors: Many<String, String> = url,
        /// Which of the host's caches lie under the box's own: "none", "public" or "all".
        caches: One<String, Caches> = caches,
        /// In built-in profiles: where a package manager keeps its settings and caches, and what they mean.
        tool: ByName<Tool, String, Tool> = tool,
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Caches {
    #[default]
    None,
    Public,
    All,
}

/// Lists of keys hold patterns: `*` matches anything, and braces mark the name of a registry.
#[derive(Debug, Clone, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Tool {
    /// Its settings files.
    pub files: Vec<File>,
    /// Its variables, in any case.
    pub variables: Vec<String>,
    /// What a variable's name has before the key.
    pub prefix: String,
    /// Keys that hold the URLs of registries.
    pub mirrors: Vec<String>,
    /// Keys that hold credentials, each for the registry of the same name.
    pub credentials: Vec<String>,
    /// Those of them that are in base64.
    pub base64: Vec<String>,
    /// Those of them that hold USER:PASSWORD.
    pub pairs: Vec<String>,
    /// Keys whose value is the key of a registry's credential.
    pub references: Vec<String>,
    /// The hosts of the public registry.
    pub public: Vec<String>,
    /// KEY or KEY=VALUE: settings that put something else in the public registry's place.
    pub replaces: Vec<String>,
    /// Whether it asks the next registry for a name when one fails.
    pub falls_back: bool,
    /// By key, the HOST/PATH patterns that it closes. {} is each private name.
    pub private: BTreeMap<String, Vec<String>>,
    /// By the last segment of a mirror's path, the paths beside it that hold its files.
    pub beside: BTreeMap<String, Vec<String>>,
    /// Paths below a mirror that are read with POST.
    pub posts: Vec<String>,
    /// Keys that name another settings file.
    pub includes: Vec<String>,
    /// Keys that name a file of root certificates.
    pub roots: Vec<String>,
    /// Keys that mean nothing in a box, such as proxies and the host's directories.
    pub omit: Vec<String>,
    /// Keys for ways of logging in that can't be carried.
    pub unusable: Vec<String>,
    /// By key that chooses a way of logging in, the one that works in a box.
    pub providers: BTreeMap<String, String>,
    /// By $NAME or file, what it gets in every box. {home} is the home.
    pub adds: BTreeMap<String, String>,
    /// Its caches.
    pub caches: Vec<Cache>,
}

raw!(Tool);

#[derive(Debug, Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct File {
    /// Where the tool looks by default. A last * stands for each file of a directory, and a first
    /// {PROGRAM} for the directory above that program's `bin`. A first .. is each directory above the workspace.
    pub path: String,
    /// Where it looks instead if a variable is set, as $NAME or $NAME/REST.
    #[serde(default)]
    pub from: Vec<String>,
    pub format: Format,
    /// For a file that holds anything at all: the only keys to copy, beside mirrors and credentials.
    pub only: Option<Vec<String>>,
}

#[derive(Debug, Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Cache {
    /// A directory below ~. A last * stands for any ending of its name.
    pub path: String,
    /// Where it is instead if a variable or one of the tool's keys is set, as $NAME/REST or KEY/REST.
    #[serde(default)]
    pub from: Vec<String>,
    /// Whether it holds only what anyone can download.
    #[serde(default)]
    pub public: bool,
}

impl Shown for Tool {
    fn shown(&self) -> Value {
        self.files.iter().map(|file| file.path.as_str()).collect::<Vec<_>>().join(" ").into()
    }
}

impl Shown for Caches {
    fn shown(&self) -> Value {
        Value::from(match self {
            Self::None => "none",
            Self::Public => "public",
            Self::All => "all",
        })
    }
}

fn caches(_: &Context<'_>, text: &str) -> Result<Caches> {
    match text {
        "none" => Ok(Caches::None),
        "public" => Ok(Caches::Public),
        "all" => Ok(Caches::All),
        _ => bail!("`{text}` is not one of \"none\", \"public\" and \"all\""),
    }
}

fn url(_: &Context<'_>, text: &str) -> Result<String> {
    let mirror = Mirror::from_entry(text).filter(|_| !text.contains('?') && !holds_secret(text));
    ensure!(
        mirror.is_some(),
        "write https://HOST/PATH or NAME=https://HOST/PATH, without a user name or a query"
    );
    Ok(text.into())
}

fn tool(context: &Context<'_>, name: &str, tool: &Tool) -> Result<(String, Tool)> {
    let is_built_in = matches!(context.source.origin(0), Origin::Profile { .. });
    ensure!(is_built_in, "only built-in profiles describe a tool: remove it");
    Ok((name.into(), tool.clone()))
}
