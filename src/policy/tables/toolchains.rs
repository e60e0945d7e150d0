//! `[toolchains]`

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::keys::{Context, path, table};
use super::shapes::{ByName, Many, raw};
use super::shown::Shown;
use crate::policy::network::wildcard_matches;
use crate::policy::values;

table! {
    /// How the host's toolchains are found from PATH.
    struct Toolchains("toolchains") {
        /// Directory names that come along when they stand beside a bin or sbin on PATH.
        beside: Many<String, String> = names,
        /// Directory names that come along when they stand beside a program that is in no bin.
        flat: Many<String, String> = names,
        /// A directory that has all the files of one of these lists is a toolchain, and comes whole.
        whole: Many<Vec<String>, Vec<String>> = marks,
        /// Files of such a toolchain that may hold credentials, and are shown as empty. * stands for any text.
        private: Many<String, String> = names,
        /// Variables that name such a toolchain, which then needn't be on PATH.
        variables: Many<String, String> = |_, name| values::variable(name),
        /// Directories that mix programs with private data: nothing beside their bin comes along.
        mixed: Many<String, PathBuf> = path,
        /// A program below a directory whose path ends like this brings that whole directory.
        trees: Many<String, String> = names,
        /// By program name, the directory that it needs when it is on PATH.
        roots: ByName<WrittenRoot, String, ToolchainRoot> = root,
        /// Granted directories in which the box can install too, to its private home.
        installs: Many<String, PathBuf> = pattern,
        /// Variables that are set to a directory of the private home, whose bin comes last on PATH.
        redirect: ByName<String, String, PathBuf> = |context, name, text| Ok((values::variable(name)?, path(context, text)?)),
        /// By variable, the search path that gets the toolchain which it names on the host.
        search: ByName<String, String, String> = |_, name, list| Ok((values::variable(name)?, values::variable(list)?)),
        /// Directories where a toolchain puts other versions of itself. A promoted linker counts only there.
        downloads: Many<String, PathBuf> = path,
        /// Programs whose output counts for exec.built: the end of a real path, and perhaps a first argument.
        linkers: Many<String, ProgramPattern> = program,
        /// Programs whose output counts if their input did.
        rewriters: Many<String, ProgramPattern> = program,
        /// Programs that may change what a linker, started by them, has written.
        drivers: Many<String, ProgramPattern> = program,
    }
}

impl Toolchains {
    /// A policy that has reset `beside` gets no more of a toolchain by the defaults of these keys.
    pub(in crate::policy) fn settle(&mut self) {
        if !self.beside.iter().any(|entry| !entry.origin.is_users()) {
            self.flat.retain(|entry| entry.origin.is_users());
            self.whole.retain(|entry| entry.origin.is_users());
        }
    }
}

/// Such as `*-ld.bfd`, `pkg/tool/*/link` or `zig cc`.
#[derive(Debug, Clone, Default, serde::Serialize, Deserialize)]
pub struct ProgramPattern {
    path: String,
    first_argument: Option<String>,
}

impl ProgramPattern {
    pub fn has_name_of(&self, program: &Path) -> bool {
        let name = self.path.rsplit('/').next().unwrap_or_default();
        program.file_name().and_then(OsStr::to_str).is_some_and(|own| wildcard_matches(name, own))
    }

    pub fn matches(&self, program: &Path, arguments: &[OsString]) -> bool {
        let mut own = program.iter().rev().map(|name| name.to_string_lossy());
        let is_next = |name: &str| own.next().is_some_and(|own| wildcard_matches(name, &own));
        let has_argument = |wanted: &String| arguments.first().is_some_and(|first| first == wanted.as_str());
        self.path.rsplit('/').all(is_next) && self.first_argument.as_ref().is_none_or(has_argument)
    }
}

impl Shown for ProgramPattern {
    fn shown(&self) -> Value {
        let words: Vec<&str> =
            [self.path.as_str()].into_iter().chain(self.first_argument.as_deref()).collect();
        words.join(" ").shown()
    }
}

#[derive(Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct WrittenRoot {
    /// A variable that names the directory on the host, and is set to it in the box.
    pub variable: Option<String>,
    /// The directory when that variable is unset.
    pub path: String,
    /// Only these entries of the directory come in.
    #[serde(default)]
    parts: Vec<String>,
}

raw!(WrittenRoot);

#[derive(Debug, Clone, Default)]
pub struct ToolchainRoot {
    /// Names the directory on the host, and is set to it in the box.
    pub variable: Option<String>,
    /// The directory when the variable is unset.
    pub path: PathBuf,
    /// Empty for all of it.
    pub parts: Vec<String>,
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

fn marks(context: &Context<'_>, files: &[String]) -> Result<Vec<String>> {
    ensure!(!files.is_empty(), "an empty list would match every directory: name a file, such as conda-meta");
    files.iter().map(|file| names(context, file)).collect()
}

fn program(context: &Context<'_>, text: &str) -> Result<ProgramPattern> {
    let (path, first_argument) = match text.split_once(' ') {
        Some((path, argument)) => (path, Some(values::plain_text(argument)?)),
        None => (text, None),
    };
    Ok(ProgramPattern { path: names(context, path)?, first_argument })
}

/// A path in whose names, but for the first, `*` stands for any text.
pub(super) fn pattern(context: &Context<'_>, text: &str) -> Result<PathBuf> {
    match text.find('*').and_then(|star| text[..star].rfind('/')) {
        Some(slash) => Ok(path(context, &text[..=slash])?.join(names(context, &text[slash + 1..])?)),
        None => path(context, text),
    }
}

fn root(context: &Context<'_>, program: &str, root: &WrittenRoot) -> Result<(String, ToolchainRoot)> {
    let variable = root.variable.as_deref().map(values::variable).transpose()?;
    let parts = root.parts.iter().map(|part| names(context, part)).collect::<Result<_>>()?;
    Ok((names(context, program)?, ToolchainRoot { variable, path: pattern(context, &root.path)?, parts }))
}
