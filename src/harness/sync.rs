//! Brings the harness's home up to date with the host's set-up, before CMD starts. A box wrote that
//! home, so every path in it is opened through no link.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use rustix::fs::{
    AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags, StatxAttributes, StatxFlags, Timespec, Timestamps,
};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::losses::GUARD_WARNING;
use super::merge::{Sides, merge, merge_lines};
use super::plan::in_home;
use super::prompts;
use crate::document::{Format, Node};
use crate::fd::{descriptor_path, open_exact};
use crate::jail::points::{self, Shape};
use crate::policy::Harness;
use crate::policy::carry::found::{Content, HostFile, Stamp};
use crate::policy::carry::is_script;
use crate::policy::tables::harness::Meanings;
use crate::run::Run;
use crate::state::create_private_dir;
use crate::stored::{self, StoredPath};
use crate::text::printable_path;

const LARGEST_SETTINGS: u64 = 64 << 20;
/// In the harness's home. What a box changed goes here when the host's version must take its place.
const REPLACED: &str = ".agentbox/replaced";

/// What the host had at the last start.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
enum Before {
    File(Stamp),
    Link,
    Settings(Node),
    Package,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Settings,
    /// Once the box has gone on with one, its copy stays whatever the host does.
    Conversations,
}

pub struct Home<'a> {
    run: &'a Run,
    harness: &'a Harness,
    root: BorrowedFd<'a>,
    kind: Kind,
    /// The directory that was last looked into. Files come sorted, so most looks cost one call.
    last_directory: RefCell<Option<(PathBuf, OwnedFd)>>,
}

fn cannot_write(target: &Path) -> String {
    format!("cannot write {}", printable_path(&in_home(target)))
}

impl<'a> Home<'a> {
    pub fn new(run: &'a Run, harness: &'a Harness, kind: Kind) -> Self {
        Self {
            run,
            harness,
            root: run.jail.root(run.policy.top_tier()),
            kind,
            last_directory: RefCell::default(),
        }
    }

    /// `record` is the file that says what the host had at the last start. Stops early once `is_over`.
    pub fn update(
        &self,
        record: &Path,
        files: &[(&Path, &Content)],
        is_over: &dyn Fn() -> bool,
    ) -> Result<()> {
        // A list that was cut short would look like removals.
        if is_over() || (files.is_empty() && !record.exists()) {
            return Ok(());
        }
        let is_kept = !self.run.policy.mode.ephemeral;
        let _lock = if is_kept { Some(lock(record)?) } else { None };
        let old: Vec<(StoredPath, Before)> = match is_kept && record.exists() {
            true => stored::load(record).map_err(|error| anyhow!("{error:#}; remove it to start afresh"))?,
            false => Vec::new(),
        };
        // By their bytes, which hash several times as fast as paths.
        let mut known: HashMap<OsString, Before> =
            old.into_iter().map(|(path, it)| (path.0.into(), it)).collect();
        let present: HashSet<&OsStr> = files.iter().map(|(target, _)| target.as_os_str()).collect();
        let gone = known.extract_if(|target, _| !present.contains(target.as_os_str()));
        let mut gone: Vec<_> = gone.map(|(target, before)| (PathBuf::from(target), before)).collect();
        gone.sort_by(|a, b| a.0.cmp(&b.0));
        for (target, before) in &gone {
            self.withdraw(target, before).with_context(|| cannot_write(target))?;
        }
        let mut has_changed = !gone.is_empty();
        for &(target, content) in files.iter().take_while(|_| !is_over()) {
            let before = known.get(target.as_os_str());
            let now = self.carry(target, content, before).with_context(|| cannot_write(target))?;
            if let Some(now) = now.filter(|now| before != Some(now)) {
                known.insert(target.into(), now);
                has_changed = true;
            }
        }
        if is_kept && has_changed {
            let entries: Vec<_> = known.into_iter().map(|(path, it)| (StoredPath(path.into()), it)).collect();
            stored::save(record, &entries)?;
        }
        Ok(())
    }

    /// Appends the lines that the box's files lack. `record` says which of the host's versions were read.
    pub fn add_lines(&self, record: &Path, conversations: &[&PathBuf]) -> Result<()> {
        let all = &self.harness.carried.shared_lines;
        if all.is_empty() {
            return Ok(());
        }
        let _lock = lock(record)?;
        let before: Vec<Stamp> = stored::load(record).unwrap_or_default();
        let now: Vec<_> = all.iter().map(|shared| shared.file.stamp).collect();
        for shared in all.iter().filter(|shared| !before.contains(&shared.file.stamp)) {
            let lines =
                prompts::of_project(&shared.file, &shared.after, &self.run.policy.workspace, conversations);
            let append = || {
                let point = points::make(self.root, &in_home(&shared.target), Shape::File)?;
                let mut file = File::options().read(true).append(true).open(descriptor_path(&point))?;
                let missing = prompts::missing_from(&file, &lines)?;
                file.write_all(&missing)
            };
            append().with_context(|| cannot_write(&shared.target))?;
        }
        if now == before { Ok(()) } else { stored::save(record, &now) }
    }

    /// `None` if the host's file couldn't be read, so that the next start tries again.
    fn carry(&self, target: &Path, content: &Content, before: Option<&Before>) -> Result<Option<Before>> {
        match (content, before) {
            (Content::Package(_), _) => Ok(Some(Before::Package)),
            (Content::Link(content), _) => {
                points::make_link(self.root, &in_home(target), content)?;
                Ok(Some(Before::Link))
            }
            (Content::Settings(host), _) => {
                let before = if let Some(Before::Settings(node)) = before { Some(node) } else { None };
                self.merge(target, before, Some(host))?;
                Ok(Some(Before::Settings(host.clone())))
            }
            (Content::File(file), _) => {
                let before = if let Some(Before::File(stamp)) = before { Some(*stamp) } else { None };
                Ok(self.copy(target, file, before)?.then_some(Before::File(file.stamp)))
            }
        }
    }

    /// Takes away what the host no longer has.
    fn withdraw(&self, target: &Path, before: &Before) -> Result<()> {
        let is_mounted = self.run.plan.mount_over(&in_home(target)).is_some_and(|it| !it.kind.is_private());
        // A conversation that `harness.copy` now names has only changed hands.
        if is_mounted || (self.kind == Kind::Conversations && self.harness.carried.files.contains_key(target))
        {
            return Ok(());
        }
        let is_conversation = self.kind == Kind::Conversations;
        match (before, self.stamp(target)) {
            (Before::Settings(node), _) => return self.merge(target, Some(node), None),
            (Before::File(stamp), Some(own)) if !is_copy_of(own, *stamp) && is_conversation => {
                return Ok(());
            }
            (Before::File(stamp), Some(own)) if !is_copy_of(own, *stamp) => self.set_aside(target)?,
            _ => {}
        }
        Ok(self.remove(target)?)
    }

    /// Returns false if the host's file can't be read.
    fn copy(&self, target: &Path, file: &HostFile, before: Option<Stamp>) -> Result<bool> {
        if let Some(own) = self.stamp(target).filter(|own| own.size > 0 || file.stamp.size == 0) {
            let host_changed = before != Some(file.stamp);
            let box_changed = !is_copy_of(own, before.unwrap_or(file.stamp));
            // Code may be a guard, so it is always the host's.
            let is_code = file.is_executable || file.is_guard || is_script(target);
            let box_wins = self.kind == Kind::Conversations || !(host_changed || is_code);
            if (box_changed && box_wins) || !(box_changed || host_changed) {
                return Ok(true);
            }
            // With no record, the first release may have made the copy, and that kept no times.
            if box_changed && (before.is_some() || self.read(target) != std::fs::read(&file.path).ok()) {
                self.set_aside(target)?;
            }
        }
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let source =
            match rustix::fs::openat2(CWD, &file.path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
                Ok(source) => File::from(source),
                // The host's own harness may be tidying up.
                Err(Errno::NOENT) => return Ok(false),
                Err(errno) => {
                    let line = format!(
                        "{GUARD_WARNING}: {}: {}",
                        printable_path(&file.path),
                        io::Error::from(errno)
                    );
                    self.run.notice(line);
                    return Ok(false);
                }
            };
        self.replace(target, |copy| {
            io::copy(&mut (&source).take(file.stamp.size), copy)?;
            copy.set_permissions(PermissionsExt::from_mode(if file.is_executable { 0o700 } else { 0o600 }))?;
            let time = Timespec { tv_sec: file.stamp.modified.0, tv_nsec: file.stamp.modified.1 };
            Ok(rustix::fs::futimens(copy, &Timestamps { last_access: time, last_modification: time })?)
        })?;
        Ok(true)
    }

    fn merge(&self, target: &Path, before: Option<&Node>, host: Option<&Node>) -> Result<()> {
        let format = Format::of(target);
        let bytes = self.read(target).filter(|bytes| !bytes.is_empty());
        let boxed = bytes.as_ref().and_then(|bytes| format.parse(bytes).ok());
        let sides = Sides { before: before.filter(|_| boxed.is_some()), host, boxed: boxed.as_ref() };
        let merged = match format {
            Format::Lines => merge_lines(sides),
            _ => merge(sides, Meanings(&self.harness.keys), &mut Vec::new()),
        };
        let [old, own] = [sides.before, sides.boxed].map(|node| node.and_then(Node::text));
        let was_rewritten = old.zip(own).is_some_and(|(old, own)| !own.starts_with(old));
        if was_rewritten || (bytes.is_some() && boxed.is_none()) {
            self.set_aside(target)?;
        }
        let Some(merged) = merged else { return Ok(self.remove(target)?) };
        let text = format.render(&merged)?;
        // Another run's harness may be using the file, so it is left alone if it is right.
        if boxed.and_then(|node| format.render(&node).ok()).as_ref() != Some(&text) {
            self.replace(target, |file| file.write_all(text.as_bytes()))?;
        }
        Ok(())
    }

    fn set_aside(&self, target: &Path) -> io::Result<()> {
        let (Some(bytes), aside) = (self.read(target), Path::new(REPLACED).join(target)) else {
            return Ok(());
        };
        self.replace(&aside, |file| file.write_all(&bytes))?;
        let (target, aside) = (printable_path(target), printable_path(&in_home(&aside)));
        self.run.notice(format!(
            "your ~/{target} takes the place of the box's changed copy, which is now {aside}"
        ));
        Ok(())
    }

    fn is_directory(&self, target: &Path) -> bool {
        let found = open_exact(self.root, &in_home(target), OFlags::PATH);
        found.is_ok_and(|found| Shape::of(found).is_ok_and(|shape| shape == Shape::Directory))
    }

    fn stamp(&self, target: &Path) -> Option<Stamp> {
        let (parent, name) = target.parent().zip(target.file_name())?;
        let mut last = self.last_directory.borrow_mut();
        if last.as_ref().is_none_or(|(path, _)| path.as_os_str() != parent.as_os_str()) {
            let directory = open_exact(self.root, &in_home(parent), OFlags::PATH | OFlags::DIRECTORY).ok()?;
            *last = Some((parent.to_owned(), directory));
        }
        let status =
            rustix::fs::statx(&last.as_ref()?.1, name, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::BASIC_STATS)
                .ok()?;
        let time = |time: rustix::fs::StatxTimestamp| (time.tv_sec, i64::from(time.tv_nsec));
        let stamp = Stamp {
            size: status.stx_size,
            modified: time(status.stx_mtime),
            changed: time(status.stx_ctime),
        };
        FileType::from_raw_mode(status.stx_mode.into()).is_file().then_some(stamp)
    }

    fn read(&self, target: &Path) -> Option<Vec<u8>> {
        let found = File::from(open_exact(self.root, &in_home(target), OFlags::PATH).ok()?);
        let size = found.metadata().ok().filter(std::fs::Metadata::is_file)?.len().min(LARGEST_SETTINGS);
        let (file, mut bytes) =
            (File::open(descriptor_path(&found)).ok()?, Vec::with_capacity(size as usize + 1));
        file.take(LARGEST_SETTINGS).read_to_end(&mut bytes).ok().map(|_| bytes)
    }

    /// The kernel protects only the mounts of the caller's own namespace. From out here, a rename or a
    /// removal would succeed, and take the box's mount away.
    fn is_mounted(&self, target: &Path) -> bool {
        let Ok(found) = open_exact(self.root, &in_home(target), OFlags::PATH) else { return false };
        let status = rustix::fs::statx(found, "", AtFlags::EMPTY_PATH, StatxFlags::empty());
        status.is_ok_and(|status| status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
    }

    /// In one step, unless this run or another has the file mounted.
    fn replace(&self, target: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
        let path = in_home(target);
        let is_local = self.harness.carried.local.iter().any(|local| local.target == target);
        if is_local || self.is_mounted(target) || self.is_directory(target) {
            return fill(&mut File::create(descriptor_path(&points::make(self.root, &path, Shape::File)?))?);
        }
        let (parent, name) = points::make_parent(self.root, &path)?;
        let draft = format!(".agentbox-{}", self.run.id);
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
        let filled = fill(&mut File::from(open_exact(&parent, Path::new(&draft), flags)?));
        filled.and_then(|()| Ok(rustix::fs::renameat(&parent, &draft, &parent, name)?)).inspect_err(|_| {
            let _ = rustix::fs::unlinkat(&parent, &draft, AtFlags::empty());
        })
    }

    /// Also removes the directories that this leaves empty, since one of those can pass for a plugin.
    fn remove(&self, target: &Path) -> io::Result<()> {
        self.last_directory.take();
        let is_asset = |path: &Path| self.harness.assets.iter().any(|asset| asset.value.starts_with(path));
        for path in target.ancestors().take_while(|path| !is_asset(path)) {
            let Some((parent, name)) = path.parent().zip(path.file_name()) else { break };
            let Ok(parent) = open_exact(self.root, &in_home(parent), OFlags::PATH) else { break };
            let is_file = path == target && !self.is_directory(path);
            if self.is_mounted(path) {
                return if is_file { self.replace(target, |_| Ok(())) } else { Ok(()) };
            }
            let flags = if is_file { AtFlags::empty() } else { AtFlags::REMOVEDIR };
            if rustix::fs::unlinkat(parent, name, flags).is_err() {
                break;
            }
        }
        Ok(())
    }
}

/// A copy is given its source's time.
fn is_copy_of(own: Stamp, source: Stamp) -> bool {
    (own.size, own.modified) == (source.size, source.modified)
}

/// Two runs may start at once.
fn lock(record: &Path) -> Result<File> {
    create_private_dir(record.parent().unwrap_or(record))?;
    let file = File::options().append(true).create(true).open(record.with_extension("lock"))?;
    file.lock().with_context(|| format!("cannot lock {}", printable_path(record)))?;
    Ok(file)
}
