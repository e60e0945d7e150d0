//! The box's config: the host's without credentials, under the box's own changes.

use std::collections::BTreeSet;
use std::io;

use super::place::Place;
use super::sparse::{IGNORED, PATTERNS};
use super::state::Mirror;
use crate::fuse::kind_of;
use crate::fuse::names::path_to_text;
use crate::git::config::{self, Key, Values};
use crate::git::errors::refused;
use crate::git::lock::Lock;
use crate::git::memory::OwnSetting;
use crate::paths::tidy;
use crate::policy::protect::credentials::without_credentials;
use crate::policy::protect::git_config;
use crate::policy::protect::git_settings::include_sparse_settings;
use crate::policy::protect::layout::{LARGEST_CONFIG, named_path};

impl Mirror {
    pub(super) fn box_settings(&mut self, place: &Place, exists: bool) -> io::Result<Option<Vec<u8>>> {
        let host = without_credentials(self.host_settings(&place.path));
        let mut entries = host.clone();
        for setting in self.memory.settings.iter().filter(|it| it.file == place.path) {
            if config::values(&host, &setting.key) == setting.host {
                config::set(&mut entries, &setting.key, &setting.own);
            }
        }
        if !exists && entries.is_empty() {
            return Ok(None);
        }
        let mut git_dirs = BTreeSet::from([place.git_dir.clone()]);
        if place.name == "config" {
            let known = self
                .setting
                .work_trees
                .iter()
                .filter_map(|(dir, _)| dir.strip_prefix(&*self.setting.dir).ok());
            git_dirs.extend(known.map(path_to_text));
        }
        for git_dir in git_dirs {
            let other = self.locate(&git_dir);
            if other.common_dir == place.common_dir && !self.frozen(&other)?.is_empty() {
                entries.push(include_sparse_settings(&self.on_host(&other.git_dir)));
                self.mark_stale(&other.sibling(PATTERNS));
                self.pull(&other.sibling(PATTERNS))?;
                self.pull(&other.shared(IGNORED))?;
                self.ignore_frozen(&other.shared(IGNORED))?;
            }
        }
        Ok(Some(git_config::encode(&entries)))
    }

    pub(super) fn push_settings(&mut self, place: &Place) -> io::Result<()> {
        let path = place.path.as_str();
        let Some(content) = self.read_copy(path, LARGEST_CONFIG)? else { return Ok(()) };
        let own = self.copy_settings(path)?;
        let old = config::by_key(&git_config::parse(self.base_content(path).unwrap_or_default()).entries);
        let (new, version) = (config::by_key(&own), config::key("core", "repositoryformatversion"));
        if old.contains_key(&version) && !new.contains_key(&version) {
            return Err(refused("it replaces all of the repository's settings"));
        }
        let host = self.host_settings(path);
        let shared = self.host_settings(&place.shared("config"));
        let is_plain_file = self.host.status(path).is_none_or(|stat| kind_of(&stat).is_file());
        let is_open = is_plain_file && (place.name == "config" || self.is_boxs(place));
        let (mut carried, mut kept) = (Vec::new(), Vec::new());
        for key in
            old.keys().chain(new.keys()).filter(|key| old.get(*key) != new.get(*key)).collect::<BTreeSet<_>>()
        {
            let values = new.get(key).cloned().unwrap_or_default();
            let may_cross = match *key == config::key("core", "worktree") {
                true => self.may_move_submodule(place, &values),
                false => config::may_cross(key, &values, &own, &shared),
            };
            // The user's change during a deferred run wins.
            let is_unchanged = self.is_live() || {
                let now = config::values(&host, key);
                now.is_empty() || old.get(key) == Some(&now)
            };
            if is_open && may_cross && is_unchanged {
                carried.push((key.clone(), values));
            } else if !config::is_format(key) {
                kept.push((key.clone(), values));
            }
        }
        self.edit_host_settings(path, &carried)?;
        let is_replaced =
            |it: &OwnSetting| it.file == path && carried.iter().chain(&kept).any(|(key, _)| *key == it.key);
        if !kept.is_empty() || self.memory.settings.iter().any(is_replaced) {
            let host = without_credentials(host);
            self.remember(|memory| {
                memory.settings.retain(|it| !is_replaced(it));
                for (key, own) in kept.iter().cloned() {
                    let host = config::values(&host, &key);
                    if own != host {
                        memory.settings.push(OwnSetting { file: path.into(), key, host, own });
                    }
                }
            })?;
        }
        for (key, _) in &kept {
            match self.memory.settings.iter().any(|it| it.file == path && it.key == *key) {
                true => self.told.own.insert(config::show(key)),
                false => self.told.own.remove(&config::show(key)),
            };
        }
        self.settle(path, Some(content)).is_stale = true;
        Ok(())
    }

    /// Git sets a submodule's `core.worktree` when it checks it out, and unsets it at `deinit`.
    fn may_move_submodule(&mut self, place: &Place, values: &Values) -> bool {
        let git_dir = self.on_host(&place.git_dir);
        let is_fit = |value: &Vec<u8>| self.is_fit_work_tree(&tidy(&git_dir.join(named_path(value))));
        let is_plain = |value: &Vec<u8>| {
            let below = named_path(value).iter().skip_while(|name| *name == "..");
            below.clone().all(|name| name != "..") && !value.ends_with(b"\n") && !value.ends_with(b"\r")
        };
        !place.git_dir.is_empty()
            && !place.is_linked_worktree()
            && values.iter().all(|value| is_plain(value) && is_fit(value))
            && self.is_boxs(place)
    }

    pub(super) fn edit_host_settings(&self, path: &str, changes: &[(Key, Values)]) -> io::Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        let lock = Lock::take(&self.host, path)?;
        let before = self.host.read(path, LARGEST_CONFIG)?.unwrap_or_default();
        let mut text = before.clone();
        for (key, values) in changes {
            if config::values(&git_config::parse(&text).entries, key) != *values {
                text = config::edit(&text, key, values)
                    .ok_or_else(|| refused("your file can't be edited safely"))?;
            }
        }
        if text == before { Ok(()) } else { lock.commit(&text) }
    }
}
