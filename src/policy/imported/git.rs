//! Copies the user's git settings, but for identity, signing and credentials.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use super::model::{Imported, Outcome};
use super::sources::{self, Located, Standing};
use crate::box_paths::OWN_DIR;
use crate::policy::credential::{holds_secret, looks_secret};
use crate::policy::protect::git_config::{self, Entry, quote};
use crate::policy::{Origin, Policy, Sourced};

const GIT: &str = "git";
const MAX_FILES: usize = 64;
/// git's own limit.
const MAX_DEPTH: usize = 10;
/// The settings that name a file whose content git reads.
const FILES: [&str; 6] = [
    "core.excludesfile",
    "core.attributesfile",
    "commit.template",
    "mailmap.file",
    "blame.ignorerevsfile",
    "diff.orderfile",
];

struct Copier<'a> {
    policy: &'a Policy,
    imported: Imported,
    /// The directories of hooks.
    hooks: Vec<PathBuf>,
    files_read: usize,
}

pub fn import(policy: &mut Policy) {
    if !policy.settings.git.value {
        return;
    }
    let imported = std::mem::take(&mut policy.imported);
    let mut copier = Copier { policy, imported, hooks: Vec::new(), files_read: 0 };
    let mut text = String::new();
    for (name, key) in [("ignore", "excludesFile"), ("attributes", "attributesFile")] {
        for located in sources::locate(policy, &format!("~/.config/git/{name}"), &[]) {
            let Some(path) = copier.copy_file(&located) else { continue };
            let _ = writeln!(text, "[core]\n\t{key} = {}", quote(&path.to_string_lossy()));
            if located.standing == Standing::Private {
                copier.put_in_home(&path, located.target);
            }
        }
    }
    let global = ["$GIT_CONFIG_GLOBAL".to_owned()];
    let mut places = vec![("~/.gitconfig", &global[..])];
    if policy.host_variable("GIT_CONFIG_GLOBAL").is_none() {
        places.insert(0, ("~/.config/git/config", &[]));
    }
    let system = ["$GIT_CONFIG_SYSTEM".to_owned()];
    if policy.host_variable("GIT_CONFIG_SYSTEM").is_some() {
        places.insert(0, ("/etc/gitconfig", &system));
    }
    for located in places.into_iter().flat_map(|(path, from)| sources::locate(policy, path, from)) {
        text.push_str(&copier.copy_config(&located, 0));
    }
    let Copier { imported, hooks, .. } = copier;
    policy.imported = Imported { git_config: text, ..imported };
    let origin = Origin::BuiltIn("your git settings");
    policy
        .filesystem
        .execute
        .extend(hooks.into_iter().map(|value| Sourced { value, origin: origin.clone() }));
}

/// Why a setting of the user's stays outside, if it does.
fn objection(policy: &Policy, entry: &Entry) -> Option<&'static str> {
    let subsection = String::from_utf8_lossy(entry.subsection.as_deref().unwrap_or_default());
    let is_ssh =
        subsection.starts_with("ssh://") || (subsection.contains('@') && !subsection.contains("://"));
    match (entry.section.as_str(), entry.name.as_str()) {
        ("user", "signingkey") | ("gpg", _) | (_, "gpgsign" | "forcesignannotated") => Some("signing"),
        ("user" | "author" | "committer", _) | ("sendemail" | "format", "from") => {
            Some("identity: see git.identity")
        }
        ("credential", _) | ("core", "askpass" | "sshcommand") | ("sendemail", "smtppass") => {
            Some("a credential")
        }
        ("http", "extraheader" | "cookiefile" | "sslcert" | "sslkey") => Some("a credential"),
        ("http" | "https" | "remote", "proxy" | "sslcainfo" | "sslcapath") | ("core", "gitproxy") => {
            Some("the box has its own")
        }
        ("maintenance" | "scalar", "repo") | ("init", "templatedir") => {
            Some("it names a directory of the host")
        }
        ("url", _) if is_ssh && policy.git.ssh_key.is_none() => Some("it needs an ssh key: see git.ssh_key"),
        (section, name) if section != "alias" && looks_secret(name) && !is_switch(entry) => {
            Some("a credential")
        }
        _ if holds_secret(&subsection) || holds_secret(&String::from_utf8_lossy(&entry.value)) => {
            Some("a credential")
        }
        _ => None,
    }
}

fn is_switch(entry: &Entry) -> bool {
    ["true", "false"].iter().any(|word| entry.value.eq_ignore_ascii_case(word.as_bytes()))
}

impl Copier<'_> {
    fn read(&mut self, located: &Located) -> Option<Vec<u8>> {
        let name = sources::shown(self.policy, &located.named);
        self.files_read += 1;
        if located.standing == Standing::Denied {
            self.imported.leave_out(GIT, name, "filesystem.deny covers it");
            return None;
        }
        let is_elsewhere = !located.real.starts_with(&self.policy.workspace);
        let read = match self.files_read {
            _ if located.standing == Standing::Alterable && is_elsewhere => {
                Err(anyhow::anyhow!("the box can change where its path leads"))
            }
            ..=MAX_FILES => sources::read(&located.real),
            _ => Err(anyhow::anyhow!("your git settings name too many files")),
        };
        match &read {
            Ok(_) => self.imported.note(GIT, Outcome::Copied, name, None),
            Err(error) => self.imported.leave_out_aloud(GIT, name, &format!("{error:#}")),
        }
        read.ok()
    }

    fn store(&mut self, content: Vec<u8>) -> PathBuf {
        let path = Path::new(OWN_DIR).join(format!("git-settings/{}", self.imported.files.len()));
        self.imported.files.insert(path.clone(), content);
        path
    }

    /// Other programs, such as ripgrep and libgit2, know only the default place in the home.
    fn put_in_home(&mut self, copy: &Path, target: PathBuf) {
        if let Some(content) = self.imported.files.get(copy).cloned() {
            self.imported.files.insert(target, content);
        }
    }

    /// Where the box finds the file. One that a box may have chosen is left for the box to open.
    fn copy_file(&mut self, located: &Located) -> Option<PathBuf> {
        if located.standing == Standing::Alterable {
            return Some(located.real.clone());
        }
        self.read(located).map(|content| self.store(content))
    }

    fn copy_config(&mut self, located: &Located, depth: usize) -> String {
        let Some(mut bytes) = self.read(located) else { return String::new() };
        // Lines that end in a bare CR would all be one value, credentials included.
        if !bytes.contains(&b'\n') {
            bytes.iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
        }
        let (name, config) = (sources::shown(self.policy, &located.named), git_config::parse(&bytes));
        if let Some(offset) = config.broken_at {
            let line = memchr::memchr_iter(b'\n', &bytes[..offset]).count() + 1;
            let subject = format!("{name}, from line {line} on,");
            self.imported.leave_out_aloud(
                GIT,
                subject,
                "git can't read that line; save the file as UTF-8 or mend it",
            );
        }
        let mut text = String::new();
        for entry in &config.entries {
            if let Some(reason) = objection(self.policy, entry) {
                if entry.name == "proxy" && !entry.value.is_empty() {
                    self.imported.miss_proxy(|name| self.policy.host_variable(name).is_some(), &name);
                }
                self.imported.leave_out(GIT, format!("{} of {name}", entry.pattern()), reason);
                continue;
            }
            let Some(value) = self.value(entry, located, depth) else { continue };
            let subsection = entry.subsection.as_ref().map(|it| self.subsection(entry, it, located));
            let subsection = subsection.map(|it| format!(" {}", quote(&it))).unwrap_or_default();
            let _ = writeln!(text, "[{}{subsection}]\n\t{} = {}", entry.section, entry.name, quote(&value));
        }
        text
    }

    /// A condition on the git directory may be relative to the home or to its file, and both move.
    fn subsection(&self, entry: &Entry, subsection: &[u8], file: &Located) -> String {
        let text = String::from_utf8_lossy(subsection).into_owned();
        let condition = text.split_once(':').filter(|(kind, _)| kind.starts_with("gitdir"));
        let Some((kind, pattern)) = condition.filter(|_| entry.section == "includeif") else { return text };
        let (base, rest) = match (pattern.strip_prefix("~/"), pattern.strip_prefix("./")) {
            (Some(rest), _) => (crate::paths::resolve(&self.policy.dirs.home), rest),
            (_, Some(rest)) => (file.real.parent().unwrap_or(&file.real).to_owned(), rest),
            _ => return text,
        };
        format!("{kind}:{}/{rest}", base.display())
    }

    /// The value for the copy, which names the copy of a file in that file's place.
    fn value(&mut self, entry: &Entry, file: &Located, depth: usize) -> Option<String> {
        let (key, value) = (entry.pattern(), String::from_utf8_lossy(&entry.value).into_owned());
        let is_include = key == "include.path" || key == "includeif.*.path";
        let path = Path::new(value.trim_start_matches(":(optional)"));
        let names_host = path.is_absolute() || path.starts_with("~");
        if !is_include && !(names_host && (FILES.contains(&key.as_str()) || key == "core.hookspath")) {
            return Some(value);
        }
        let named = sources::absolute(self.policy, path, file.named.parent()?);
        let Some(located) = sources::judge(self.policy, named.clone(), named) else {
            return (!is_include).then_some(value);
        };
        // Whoever can write this file mustn't choose which of the host's files are read.
        if file.standing == Standing::Alterable && located.standing != Standing::Alterable {
            let subject = format!("{key} of {}", sources::shown(self.policy, &file.named));
            self.imported.leave_out_aloud(
                GIT,
                subject,
                "the box can change that file, so it brings in no other",
            );
            return None;
        }
        let path = if is_include {
            let copy = if depth < MAX_DEPTH { self.copy_config(&located, depth + 1) } else { String::new() };
            self.store(copy.into())
        } else if key == "core.hookspath" {
            self.grant_hooks(located)?
        } else {
            let copy = self.copy_file(&located)?;
            // An included file may not apply to this repository.
            if key == "core.excludesfile"
                && depth == 0
                && let Some(target) = sources::in_private_home(self.policy, "~/.config/git/ignore")
            {
                self.put_in_home(&copy, target);
            }
            copy
        };
        Some(path.to_string_lossy().into())
    }

    fn grant_hooks(&mut self, located: Located) -> Option<PathBuf> {
        let name = sources::shown(self.policy, &located.named);
        let holds_more =
            [&self.policy.dirs.home, &self.policy.workspace].iter().any(|it| it.starts_with(&located.real));
        match located.standing {
            Standing::Alterable => {}
            Standing::Private | Standing::Granted if !holds_more => {
                self.imported.note(GIT, Outcome::Granted, name, Some("your hooks, read-only".into()));
                self.hooks.push(located.real.clone());
            }
            _ => {
                let reason = "it is denied, or holds more than hooks, so your hooks don't run";
                self.imported.leave_out_aloud(GIT, name, reason);
                return None;
            }
        }
        Some(located.real)
    }
}
