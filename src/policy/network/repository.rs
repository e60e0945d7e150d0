//! `{repository}` in the paths of rules and secrets: the project's own repository at its forge.

use anyhow::{Result, ensure};

pub const REPOSITORY: &str = "{repository}";

/// Checks `OWNER/NAME`, which goes into patterns and so may hold no wildcard.
pub fn repository_name(text: &str) -> Result<String> {
    let name = text.trim_matches('/');
    let name = name.strip_suffix(".git").unwrap_or(name);
    let is_plain = |part: &str| {
        !part.trim_matches('.').is_empty()
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    ensure!(name.contains('/') && name.split('/').all(is_plain), "write it as OWNER/NAME");
    Ok(name.to_owned())
}

/// The host and the repository of a remote, be it a URL or `git@HOST:PATH`.
pub fn of_remote(remote: &str) -> Option<(&str, String)> {
    let (authority, path) = match remote.split_once("://") {
        Some((_, rest)) => rest.split_once('/')?,
        None => remote.split_once(':')?,
    };
    Some((authority.rsplit('@').next()?.split(':').next()?, repository_name(path).ok()?))
}
