//! This user's "always" answers for a project: a policy file beside `config.toml`.

use std::fs::File;
use std::net::Ipv6Addr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use toml_edit::DocumentMut;

use super::edit::{self, quoted};
use super::grant::Grant;
use super::layer::{self, Layer};
use super::network::HostPattern;
use super::{Policy, values};
use crate::paths::tidy;
use crate::state::{Dirs, create_private_dir, project_key};
use crate::text::{printable, printable_path};
use crate::tier::Tier;

/// Something to allow from now on. Its text may come from the box, and allows nothing but itself.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Answer {
    Host {
        tier: Tier,
        host: String,
        port: u16,
    },
    /// An absolute path in the box.
    Promote(PathBuf),
    /// A whole command line. That of a host command starts with `agentbox`, `host` and its name.
    Command(Vec<String>),
    /// The user's own words, which may name many hosts.
    Grant(Grant),
}

impl Answer {
    /// Adds the narrowest entry that allows it.
    pub(super) fn add_to(&self, document: &mut DocumentMut, policy: &Policy) -> Result<()> {
        let (table, key, value) = match self {
            Self::Host { tier, host, port } => {
                let table = if *tier == Tier::Harness { "harness" } else { "network" };
                (table, "allow", quoted(&exact_host(host, *port)?))
            }
            Self::Promote(path) => ("exec", "promote", quoted(&exact_glob(policy, path)?)),
            Self::Command(argv) => ("gate", "approved", edit::quoted_list(&values::command_line(argv)?)),
            Self::Grant(Grant::Allow(hosts)) => ("network", "allow", quoted(hosts)),
            Self::Grant(Grant::HostPort(port)) => ("network", "host_ports", port.to_string()),
            Self::Grant(Grant::Publish(port)) => ("network", "publish", port.to_string()),
            Self::Grant(Grant::Read(path)) => ("filesystem", "read", quoted(as_text(path)?)),
            Self::Grant(Grant::Write(path)) => ("filesystem", "write", quoted(as_text(path)?)),
        };
        edit::add_to_list(document, table, key, &value)
    }
}

pub fn file(dirs: &Dirs, workspace: &Path) -> PathBuf {
    dirs.config.join("projects").join(project_key(workspace) + ".toml")
}

/// Saves an answer for later runs, and returns the file that holds it.
pub fn append(policy: &Policy, answer: &Answer) -> Result<PathBuf> {
    let (dir, path) = (policy.dirs.config.join("projects"), file(&policy.dirs, &policy.workspace));
    create_private_dir(&dir)?;
    // The directory is locked, since the file is replaced.
    let lock = File::open(&dir)?;
    lock.lock().with_context(|| format!("cannot lock {}", printable_path(&dir)))?;

    let mut document: DocumentMut = text(policy)?.parse()?;
    answer.add_to(&mut document, policy)?;
    let text = document.to_string();
    ensure!(text.len() as u64 <= layer::MAX_SIZE, "{} is full: remove some answers", printable_path(&path));
    edit::replace(&path, Layer::from_text(&path, text)?.text.as_bytes())?;
    Ok(path)
}

/// What the file holds, or starts with.
pub(super) fn text(policy: &Policy) -> Result<String> {
    let path = file(&policy.dirs, &policy.workspace);
    if layer::is_present(&path)? {
        return Ok(Layer::file(&path)?.text);
    }
    Ok(format!(
        "# Your saved answers for {}. This is a policy file: edit it freely.\n",
        printable_path(&policy.workspace)
    ))
}

fn as_text(path: &Path) -> Result<&str> {
    path.to_str().with_context(|| format!("a policy can't name {}", printable_path(path)))
}

fn exact_host(host: &str, port: u16) -> Result<String> {
    let bare = host.trim_matches(['[', ']']);
    let pattern = if bare.parse::<Ipv6Addr>().is_ok() {
        format!("[{bare}]:{port}")
    } else {
        let is_name = host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
        ensure!(is_name && !host.starts_with('.'), "`{}` is not one host's name", printable(host));
        format!("{host}:{port}")
    };
    pattern.parse::<HostPattern>()?;
    Ok(pattern)
}

fn exact_glob(policy: &Policy, path: &Path) -> Result<String> {
    ensure!(path.is_absolute(), "{} is not an absolute path", printable_path(path));
    let path = tidy(path);
    let (prefix, rest) = match (path.strip_prefix(&policy.workspace), path.strip_prefix(&policy.dirs.home)) {
        (Ok(rest), _) => ("", rest),
        (_, Ok(rest)) => ("~/", rest),
        _ => ("", path.as_path()),
    };
    let text = rest.to_str().filter(|_| rest.file_name().is_some());
    let text = text.with_context(|| format!("a policy can't name {}", printable_path(&path)))?;
    // These would mean something else at the start of a pattern.
    let escape = if text.starts_with(['~', '$', '!']) || text.trim().is_empty() { "\\" } else { "" };
    let glob = format!("{prefix}{escape}{}", values::escape_glob(text));
    let glob = values::Anchors { base: &policy.workspace, home: &policy.dirs.home }.promote_glob(&glob)?;
    values::parse_glob(&glob)?;
    Ok(glob)
}
