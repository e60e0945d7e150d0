//! Finds the user's files on the host, and judges whose they are.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};

use super::pattern::normal;
use crate::paths::{is_program, on_path, resolve, tidy};
use crate::policy::Policy;
use crate::policy::network::wildcard_matches;
use crate::policy::plan::trace;
use crate::text::printable_path;
use crate::within::is_within;

const MAX_SIZE: u64 = 1 << 20;

/// A file or directory of the host.
pub struct Located {
    /// Where its tool looks for it in the box.
    pub target: PathBuf,
    /// As the host's tool names it.
    pub named: PathBuf,
    pub real: PathBuf,
    pub standing: Standing,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    /// The user's own, and out of the box's sight.
    Private,
    /// A grant that the user wrote shows it as it is.
    Granted,
    Denied,
    /// A box could have written it, or chosen where its path leads.
    Alterable,
    /// In a directory above the workspace, which may be another box's.
    Above,
}

/// What exists of a profile's `path`, which `from` may move and which may end in a pattern.
pub fn locate(policy: &Policy, path: &str, from: &[String]) -> Vec<Located> {
    locate_by(policy, path, from, &[])
}

/// As [`locate`], where `from` may also name one of these settings. The last that has the key counts.
pub fn locate_by(
    policy: &Policy,
    path: &str,
    from: &[String],
    settings: &[(String, String)],
) -> Vec<Located> {
    if let Some(rest) = path.strip_prefix("../") {
        return locate_above(policy, rest);
    }
    let target = match path.strip_prefix('{').and_then(|rest| rest.split_once("}/")) {
        Some((program, rest)) => match prefix_of(policy, program) {
            Some(prefix) => prefix.join(rest),
            None => return Vec::new(),
        },
        None => policy.dirs.home.join(path.trim_start_matches("~/")),
    };
    let by_convention = [("~/.config/", "CONFIG"), ("~/.cache/", "CACHE"), ("~/.local/share/", "DATA")]
        .iter()
        .find_map(|(prefix, kind)| Some(format!("$XDG_{kind}_HOME/{}", path.strip_prefix(prefix)?)));
    let moved = from.iter().chain(&by_convention).find_map(|place| {
        let (name, rest) = place.split_once('/').unwrap_or((place, ""));
        let value = match name.strip_prefix('$') {
            Some(variable) => policy.host_variable(variable)?,
            None => &settings.iter().rfind(|(key, _)| *key == normal(name))?.1,
        };
        // GOPATH is a list, whose first entry has the cache.
        let value = if name.ends_with("PATH") { value.split(':').next()? } else { value };
        Some(absolute(policy, Path::new(value), &policy.workspace).join(rest))
    });
    let named = tidy(moved.as_ref().unwrap_or(&target));
    let Some(pattern) = named.file_name().and_then(|name| name.to_str()).filter(|name| name.ends_with('*'))
    else {
        return judge(policy, named, target).into_iter().collect();
    };
    let entries = named.parent().and_then(|parent| parent.read_dir().ok()).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.retain(|name| wildcard_matches(pattern, name));
    names.sort();
    names
        .iter()
        .filter_map(|name| judge(policy, named.with_file_name(name), target.with_file_name(name)))
        .collect()
}

/// A repository above the workspace is its main worktree or its superproject, and not the user's settings.
fn locate_above(policy: &Policy, name: &str) -> Vec<Located> {
    let directories = policy.workspace.ancestors().skip(1).filter(|it| *it != policy.dirs.home);
    let found = directories.filter_map(|directory| {
        let located = judge(policy, directory.join(name), directory.join(name))?;
        let standing = if located.standing == Standing::Private { Standing::Above } else { located.standing };
        (!directory.join(".git").exists()).then_some(Located { standing, ..located })
    });
    found.collect()
}

/// The directory above the `bin` that a program on `PATH` really lies in, unless a box could choose it.
fn prefix_of(policy: &Policy, program: &str) -> Option<PathBuf> {
    let found = on_path(policy.search_path(), program.as_ref()).find(|path| is_program(path))?;
    let located = judge(policy, found.clone(), found).filter(|it| it.standing != Standing::Alterable)?;
    Some(located.real.parent()?.parent()?.to_owned())
}

/// A profile's path below `~`, unless a grant shows the host's file there.
pub fn in_private_home(policy: &Policy, path: &str) -> Option<PathBuf> {
    let target = policy.dirs.home.join(path.trim_start_matches("~/"));
    (!is_granted(policy, &target)).then_some(target)
}

pub fn is_granted(policy: &Policy, path: &Path) -> bool {
    let files = &policy.filesystem;
    let grants = files.read.iter().chain(&files.execute).chain(&files.write).map(|grant| &grant.value);
    grants.chain([&policy.workspace]).any(|grant| path.starts_with(grant))
}

pub fn absolute(policy: &Policy, path: &Path, base: &Path) -> PathBuf {
    tidy(&path.strip_prefix("~").map_or_else(|_| base.join(path), |rest| policy.dirs.home.join(rest)))
}

/// `None` if nothing is there. /dev/null is how tools are told to read no file.
pub fn judge(policy: &Policy, named: PathBuf, target: PathBuf) -> Option<Located> {
    let trace = trace::on_host(&named);
    if trace.file_type.is_none() || trace.real == Path::new("/dev/null") {
        return None;
    }
    let files = &policy.filesystem;
    let writable: Vec<_> = files.write.iter().map(|grant| resolve(&grant.value)).collect();
    let is_writable = |step: &Path| writable.iter().chain([&policy.workspace]).any(|it| step.starts_with(it));
    let covers = |path: &Path| is_within(&trace.real, path) || is_within(&named, path);
    let mut own_grants = files.read.iter().chain(&files.execute).filter(|grant| grant.origin.is_users());
    let standing = if denials(policy).any(|denied| covers(&denied)) {
        Standing::Denied
    } else if trace.steps().any(is_writable) {
        Standing::Alterable
    } else if own_grants.any(|grant| target.starts_with(&grant.value)) && named == target {
        Standing::Granted
    } else {
        Standing::Private
    };
    Some(Located { target, named, real: trace.real, standing })
}

/// The real paths of what the user denied, and of agentbox's own state.
pub fn denials(policy: &Policy) -> impl Iterator<Item = PathBuf> {
    let own = policy.filesystem.deny.iter().map(|entry| match entry.origin.is_users() {
        true => resolve(&entry.value),
        false => entry.value.clone(),
    });
    own.chain([policy.dirs.state.clone()])
}

/// Takes a real path, and follows no link that a live box has put on it since it was judged.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let found = File::from(rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?);
    ensure!(found.metadata()?.is_file(), "it is a directory, pipe, socket or device, not a regular file");
    let mut bytes = Vec::new();
    File::open(crate::fd::descriptor_path(&found))?.take(MAX_SIZE + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_SIZE, "it is too large: the limit is 1 MiB");
    Ok(bytes)
}

pub fn read_text(path: &Path) -> Result<String> {
    let bytes = read(path)?;
    if bytes.contains(&0) {
        bail!("it is UTF-16 or binary: save it as UTF-8");
    }
    let text = String::from_utf8_lossy(&bytes);
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// With `~` for the home.
pub fn shown(policy: &Policy, path: &Path) -> String {
    match path.strip_prefix(&policy.dirs.home) {
        Ok(rest) => format!("~/{}", printable_path(rest)),
        Err(_) => printable_path(path),
    }
}
