//! Grants that amount to the user's or root's authority, and settings that do less than they seem to.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::paths::resolve;
use crate::policy::plan::Action;
use crate::policy::{Origin, Policy, network};
use crate::text::printable_path;

/// Paths that give more than their content to whoever may do `action` to them.
struct Hazard {
    action: Action,
    consequence: &'static str,
    paths: &'static [&'static str],
    /// Variables whose values list more such paths.
    variables: &'static [&'static str],
}

const HAZARDS: &[Hazard] = &[
    Hazard {
        action: Action::Read,
        consequence: "a container engine's socket, such as Docker's, amounts to root's authority",
        paths: &[
            "/run/docker.sock",
            "/var/run/docker.sock",
            "/run/containerd",
            "/run/podman",
            "/run/libvirt",
            "~/.docker/run",
            "~/.docker/desktop",
        ],
        variables: &["DOCKER_HOST", "CONTAINER_HOST"],
    },
    Hazard {
        action: Action::Read,
        consequence: "your session's sockets amount to your own authority",
        paths: &["/run/user", "/run/dbus", "/tmp/.X11-unix"],
        variables: &["XDG_RUNTIME_DIR", "SSH_AUTH_SOCK"],
    },
    Hazard {
        action: Action::Read,
        consequence: "your keys and logins amount to your own authority elsewhere",
        paths: &[
            "~/.ssh",
            "~/.gnupg",
            "~/.aws",
            "~/.azure",
            "~/.kube",
            "~/.config/gcloud",
            "~/.config/gh",
            "~/.docker/config.json",
            "~/.netrc",
            "~/.git-credentials",
            "~/.npmrc",
            "~/.pypirc",
            "~/.cargo/credentials.toml",
            "~/.password-store",
            "~/.local/share/keyrings",
            "~/.mozilla",
            "~/.config/google-chrome",
            "~/.config/chromium",
        ],
        variables: &[],
    },
    Hazard {
        action: Action::Write,
        consequence: "a shell start-up file or its like runs on the host, with your own authority",
        paths: &[
            "~/.bashrc",
            "~/.bash_profile",
            "~/.bash_login",
            "~/.bash_aliases",
            "~/.profile",
            "~/.zshrc",
            "~/.zshenv",
            "~/.zprofile",
            "~/.config/fish",
            "~/.gitconfig",
            "~/.config/git",
            "~/.vimrc",
            "~/.config/nvim",
            "~/.config/autostart",
            "~/.config/systemd",
            "~/.cargo/config.toml",
        ],
        variables: &[],
    },
    Hazard {
        action: Action::Write,
        consequence: "the system's own files amount to root's authority, where you may write them",
        paths: &["/etc", "/usr", "/boot", "/var/spool/cron"],
        variables: &[],
    },
    Hazard {
        action: Action::Write,
        consequence: "a program left in a PATH directory runs on the host, with your own authority",
        paths: &[],
        variables: &["PATH"],
    },
];

pub fn warnings(policy: &Policy) -> Vec<String> {
    let mut warnings = hazardous_grants(policy);
    for (name, origin) in passed_credentials(policy) {
        warnings.push(format!(
            "{origin}: {name} looks like a credential, and the box gets its real value; \
             [secrets.{name}] would give it a placeholder"
        ));
    }
    for port in policy.network.host_ports.iter().filter(|port| [2375, 2376].contains(&port.value)) {
        warnings.push(format!(
            "{}: port {} is Docker's, which amounts to root's authority",
            port.origin, port.value
        ));
    }
    warnings.extend(network::warnings(policy));
    warnings
}

fn hazardous_grants(policy: &Policy) -> Vec<String> {
    let filesystem = &policy.filesystem;
    let workspace = (&policy.workspace, "the workspace".to_owned(), true);
    let lists = [(&filesystem.read, false), (&filesystem.execute, false), (&filesystem.write, true)];
    let granted = lists.into_iter().flat_map(|(list, is_write)| {
        let own = list.iter().filter(|grant| grant.origin.is_users());
        own.map(move |it| {
            (&it.value, format!("{}: the grant of {}", it.origin, printable_path(&it.value)), is_write)
        })
    });
    let hazards: Vec<_> = HAZARDS.iter().map(|hazard| (hazard, hazard.paths_in(policy))).collect();

    let mut warnings = Vec::new();
    for (path, subject, is_write) in granted.chain([workspace]) {
        let real = resolve(path);
        for (hazard, paths) in &hazards {
            let writes = hazard.action == Action::Write;
            // What is absent can't be read, but it can be created.
            let reached = paths.iter().filter_map(|path| match real.starts_with(path) {
                true => Some(&real).filter(|_| real == *path || hazard.variables != ["PATH"]),
                false => Some(path).filter(|path| path.starts_with(&real) && (writes || path.exists())),
            });
            let open = reached.filter(|path| !is_shielded(policy, path, hazard.action));
            let names: Vec<_> = open.take(3).map(|path| printable_path(path)).collect();
            if !names.is_empty() && (!writes || (is_write && !policy.mode.plan)) {
                let verb = if writes { "write" } else { "reach" };
                warnings.push(format!(
                    "{subject} lets the box {verb} {}: {}",
                    names.join(", "),
                    hazard.consequence
                ));
            }
        }
    }
    warnings
}

impl Hazard {
    /// Without links.
    fn paths_in(&self, policy: &Policy) -> BTreeSet<PathBuf> {
        let fixed = self.paths.iter().map(|path| policy.dirs.home.join(path.trim_start_matches("~/")));
        let values = self.variables.iter().filter_map(|name| policy.host_env.get(OsStr::new(name))?.to_str());
        let named = values.flat_map(|value| value.trim_start_matches("unix://").split(':'));
        let named = named.filter(|path| path.starts_with('/') && !path.starts_with("//")).map(PathBuf::from);
        fixed.chain(named).map(|path| resolve(&path)).collect()
    }
}

pub(super) fn is_shielded(policy: &Policy, real: &Path, action: Action) -> bool {
    let protected = policy.filesystem.protect.iter().filter(|_| action == Action::Write);
    policy.filesystem.deny.iter().chain(protected).any(|entry| real.starts_with(resolve(&entry.value)))
}

/// The host's variables that `env.pass` lets in, and whose names suggest a credential.
pub(super) fn passed_credentials(policy: &Policy) -> impl Iterator<Item = (&str, &Origin)> {
    const WORDS: [&str; 7] = ["TOKEN", "SECRET", "PASSWORD", "PASSWD", "KEY", "APIKEY", "CREDENTIALS"];
    let exact = policy.env.pass.iter().map(|entry| entry.value.as_str()).filter(|name| !name.contains('*'));
    let names: BTreeSet<_> = policy.host_env.keys().filter_map(|name| name.to_str()).chain(exact).collect();
    names.into_iter().filter_map(|name| {
        let is_credential = name.split('_').any(|word| WORDS.contains(&word.to_uppercase().as_str()));
        let is_open = is_credential && !policy.secrets.contains_key(name);
        let entry =
            policy.env.pass.iter().find(|entry| is_open && network::wildcard_matches(&entry.value, name))?;
        Some((name, &entry.origin))
    })
}
