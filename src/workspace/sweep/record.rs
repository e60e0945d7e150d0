//! What a sweep needs to know about the start of a run. It stays on disk until the sweep is done.

use std::collections::HashSet;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::hash::sha256_hex;
use crate::policy::plan::{Guard, GuardKind, Plan};
use crate::policy::{Origin, Policy};
use crate::stored::StoredPath;
use crate::workspace::files::{Anchor, FileKind, FileStatus, Opener, Time};
use crate::workspace::report::notable;
use crate::workspace::show::show;
use crate::workspace::tracked::WorkTree;

const LARGEST_DOTENV: u64 = 1 << 20;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StartRecord {
    pub workspace: StoredPath,
    /// Tells the workspace from a later one at the same path.
    pub workspace_status: FileStatus,
    pub since: Time,
    /// Of the box's init, if there is a box.
    pub init_pid: Option<u32>,
    /// Directories whose changes went to an overlay, and so need no sweep.
    pub overlaid: Vec<StoredPath>,
    pub repositories: Vec<KnownRepository>,
    pub relative_commands: Vec<StoredPath>,
    pub present: Vec<Present>,
    /// Protected paths to quarantine if they appear.
    pub absent: Vec<StoredPath>,
    /// Paths that take no effect until they are trusted, to mention if they appear.
    pub untrusted: Vec<StoredPath>,
    /// Held directories, present or not. Layer N of the run's pending changes lies over `held[N]`.
    #[serde(default)]
    pub held: Vec<StoredPath>,
    #[serde(default)]
    pub hold_except: Vec<StoredPath>,
    /// Paths in held directories that the box has only as mount points.
    #[serde(default)]
    pub mount_points: Vec<StoredPath>,
    /// Protected paths whose changes `apply` takes without being given their names.
    #[serde(default)]
    pub offered: Vec<StoredPath>,
    /// The exceptions to `offered`: what the user, or git's set-up, protects.
    #[serde(default)]
    pub named_only: Vec<StoredPath>,
    /// A digest of each line of `.env` that steers programs, if that file is to be checked.
    #[serde(default)]
    pub dotenv: Option<Vec<String>>,
    /// Whether `workspace` is only a directory that was granted later, whose guards are all that counts.
    #[serde(default)]
    pub is_grant: bool,
    /// Git directories that the box can't write.
    #[serde(default)]
    pub served: Vec<(StoredPath, FileStatus)>,
    /// Whether the sweep is still due once the workspace has another name. It isn't for the first release's runs.
    #[serde(default)]
    pub follows_renames: bool,
}

/// A repository whose settings and hooks were protected from the start.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct KnownRepository {
    pub git_dir: StoredPath,
    pub common_dir: StoredPath,
    pub work_tree: Option<StoredPath>,
}

/// A protected path that was there at the start.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Present {
    pub path: StoredPath,
    pub status: FileStatus,
    /// Whether the host deleted it for long enough that the box may have supplied what is there now.
    #[serde(skip)]
    pub was_deleted: bool,
}

impl Present {
    /// A second name of the file is a way round its mount.
    pub fn is_intact(&self, now: &FileStatus) -> bool {
        let has_one_name = now.is_dir() || self.status.links == 1;
        self.status.is_same_file(now) && (has_one_name || now.changed == self.status.changed)
    }
}

impl StartRecord {
    /// A record that knows of nothing but the directory.
    pub fn empty(workspace: &Path, workspace_status: FileStatus) -> Self {
        Self {
            workspace: (&workspace).into(),
            workspace_status,
            since: Time::MIN,
            init_pid: None,
            overlaid: Vec::new(),
            repositories: Vec::new(),
            relative_commands: Vec::new(),
            present: Vec::new(),
            absent: Vec::new(),
            untrusted: Vec::new(),
            held: Vec::new(),
            hold_except: Vec::new(),
            mount_points: Vec::new(),
            offered: Vec::new(),
            named_only: Vec::new(),
            dotenv: None,
            is_grant: false,
            served: Vec::new(),
            follows_renames: true,
        }
    }

    /// Looks at the protected paths as they are before the box exists.
    pub fn take(policy: &Policy, plan: &Plan, overlaid: &[PathBuf]) -> Result<Self> {
        let (rules, opener) = (&plan.workspace, Opener::default());
        let repositories = rules.repositories.iter().map(|repository| KnownRepository {
            git_dir: (&repository.git_dir).into(),
            common_dir: (&repository.common_dir).into(),
            work_tree: repository.work_tree.as_ref().map(Into::into),
        });
        let status = opener.status(&policy.workspace).context("the workspace has vanished")?;
        let mut record = Self {
            overlaid: overlaid.iter().map(Into::into).collect(),
            repositories: repositories.collect(),
            relative_commands: rules.relative_commands.iter().map(Into::into).collect(),
            held: plan.held_directories(policy).map(Into::into).collect(),
            hold_except: plan.holds.except.iter().map(Into::into).collect(),
            mount_points: plan.holds.mount_points.iter().map(Into::into).collect(),
            served: rules.roots.iter().filter_map(|dir| Some((dir.into(), opener.status(dir)?))).collect(),
            ..Self::empty(&policy.workspace, status)
        };
        record.note_guards(policy, plan, Path::new("/"));
        // It belongs to the defaults, and goes with them.
        if !plan.holds.listed.is_empty() {
            let text = dotenv_file(&opener, &policy.workspace).and_then(|(_, text)| text).unwrap_or_default();
            record.dotenv = Some(steering_lines(&text).map(|(span, _)| sha256_hex(&text[span])).collect());
            record.offered.push((&policy.workspace.join(".env")).into());
        }
        Ok(record)
    }

    /// The same for a directory that is about to be granted to a live box.
    pub fn take_for_grant(policy: &Policy, plan: &Plan, root: &Path) -> Result<Self> {
        let status = Opener::default().status(root).context("the granted directory has vanished")?;
        let mut record = Self { is_grant: true, ..Self::empty(root, status) };
        record.note_guards(policy, plan, root);
        Ok(record)
    }

    fn note_guards(&mut self, policy: &Policy, plan: &Plan, scope: &Path) {
        let (record, opener) = (self, Opener::default());
        let guards = || plan.guards.iter().filter(|guard| guard.path.starts_with(scope));
        let is_offered = |guard: &Guard| {
            guard.kind == GuardKind::Hold
                || (guard.kind != GuardKind::Deny && matches!(guard.origin, Origin::Profile { .. }))
        };
        for guard in guards().filter(|guard| guard.kind != GuardKind::Pin) {
            let list = if is_offered(guard) { &mut record.offered } else { &mut record.named_only };
            list.push((&guard.path).into());
        }
        let own = policy.filesystem.protect.iter().filter(|path| path.origin.is_users());
        record.named_only.extend(own.map(|path| (&path.value).into()));
        let plugins = policy.harness.iter().flat_map(|harness| &harness.plugins);
        let plugins: Vec<_> = plugins.map(|plugin| &plugin.value).collect();
        for guard in guards() {
            let is_plugin = plugins.contains(&&guard.path);
            if !(guard.kind <= GuardKind::Protect || is_plugin) || record.is_overlaid(&guard.path) {
                continue;
            }
            let path = StoredPath::from(&guard.path);
            match opener.status(&guard.path) {
                Some(status) => record.present.push(Present { path, status, was_deleted: false }),
                None if is_plugin && !is_listed(policy, &path) => record.untrusted.push(path),
                None => record.absent.push(path),
            }
        }
    }

    pub fn note_deleted(&mut self, deleted: &[PathBuf]) {
        for present in &mut self.present {
            present.was_deleted = deleted.contains(&present.path.0);
        }
    }

    /// Whether the sweep searches the whole workspace.
    pub fn is_walked(&self) -> bool {
        !self.is_grant && !self.is_overlaid(&self.workspace)
    }

    pub fn is_served(&self, path: &Path) -> bool {
        // A bare repository may hold its work trees.
        let trees = self.repositories.iter().filter_map(|it| it.work_tree.as_deref());
        let is_in_tree =
            |dir: &Path| trees.clone().any(|it| it.starts_with(dir) && it != dir && path.starts_with(it));
        self.served.iter().any(|(dir, _)| path.starts_with(&**dir) && !is_in_tree(dir))
    }

    /// A mount ends when the host removes its directory, and the box may have written the next one.
    pub fn forget_replaced(&mut self, opener: &Opener) {
        self.served.retain(|(dir, then)| opener.status(dir).is_some_and(|now| now.is_same_file(then)));
    }

    /// The work trees whose index can vouch for a protected file, since the box can't write it.
    pub fn work_trees(&self) -> Vec<WorkTree> {
        let tree =
            |it: &KnownRepository| Some(WorkTree::new(it.work_tree.as_ref()?, &it.git_dir, &it.common_dir));
        self.repositories.iter().filter(|it| self.is_served(&it.git_dir)).filter_map(tree).collect()
    }

    pub fn is_overlaid(&self, path: &Path) -> bool {
        self.overlaid.iter().any(|dir| path.starts_with(&**dir))
    }

    pub fn known(&self, git_dir: &Path) -> Option<&KnownRepository> {
        self.repositories.iter().find(|repository| *repository.git_dir == *git_dir)
    }

    /// The workspace's own repository.
    pub fn repository(&self) -> Option<&KnownRepository> {
        self.repositories.iter().find(|repository| repository.work_tree.as_ref() == Some(&self.workspace))
    }

    pub fn present(&self, path: &Path) -> Option<&Present> {
        self.present.iter().find(|present| *present.path == *path)
    }

    /// Whether a mount kept the box from this very file all along.
    pub fn kept_safe(&self, path: &Path, now: &FileStatus) -> bool {
        self.present(path).is_some_and(|present| present.is_intact(now))
    }

    /// Opens the very directory that was the workspace, if it is at one of these paths.
    pub fn find_workspace(&self, places: &[&Path]) -> Option<Anchor> {
        // Without a time of birth, only the path tells the workspace from a directory that reuses its number.
        let may_be = |place: &&&Path| self.workspace_status.born.is_some() || **place == &*self.workspace;
        let mut anchors =
            places.iter().filter(may_be).filter_map(|it| Anchor::open_as(it, &self.workspace).ok());
        anchors.find(|anchor| {
            let now = Opener::anchored(anchor).status(&self.workspace);
            now.is_some_and(|now| now.is_same_file(&self.workspace_status))
        })
    }

    /// A path as the user reads it: from the workspace, if it lies there.
    pub fn show(&self, path: &Path) -> String {
        show(&self.workspace, path)
    }
}

fn is_listed(policy: &Policy, path: &Path) -> bool {
    policy.filesystem.protect.iter().any(|protected| protected.value == path)
}

/// The file in the workspace that `.env` is or leads to, with its content unless that is too large.
pub(super) fn dotenv_file(opener: &Opener, workspace: &Path) -> Option<(PathBuf, Option<Vec<u8>>)> {
    opener.status(&workspace.join(".env"))?;
    let location = opener.locate(workspace);
    let path = workspace.join(location.join(".env").canonicalize().ok()?.strip_prefix(&location).ok()?);
    opener.status(&path).filter(|status| status.kind == FileKind::File)?;
    let text = opener.read(&path, LARGEST_DOTENV).ok();
    Some((path, text))
}

/// Whether a `.env` has a line that steers programs, and that none of its `known` versions has.
pub fn gains_steering_lines(text: &[u8], known: &[Vec<u8>]) -> bool {
    fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
        steering_lines(text).map(|(span, _)| &text[span])
    }
    let known: HashSet<&[u8]> = known.iter().flat_map(|text| lines(text.as_slice())).collect();
    lines(text).any(|line| !known.contains(line))
}

/// Each line that starts with the name of a variable which steers programs, and that name.
pub(super) fn steering_lines(text: &[u8]) -> impl Iterator<Item = (Range<usize>, String)> {
    let is_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"_.-".contains(byte);
    let mut end = 0;
    text.split_inclusive(|byte| b"\r\n".contains(byte)).filter_map(move |line| {
        let span = end..end + line.len();
        end = span.end;
        // JavaScript also ends a line at two characters beyond ASCII, and takes others for blanks.
        let mut parts =
            line.split(|byte| !byte.is_ascii()).filter(|part| !part.trim_ascii().starts_with(b"#"));
        parts.find_map(|part| {
            let word =
                part.split(|byte| !is_name(byte)).find(|word| !word.is_empty() && *word != b"export")?;
            let name = String::from_utf8_lossy(word);
            notable::steers_programs(&name).then(|| (span.clone(), name.into_owned()))
        })
    })
}
