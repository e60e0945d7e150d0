//! Adds the box's objects to the host's, each once its name is shown to be its hash and the host has
//! all that it names.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::copy::{self, Loose, Packed};
use super::links::Gaps;
use super::pack::Kind;
use super::store::{Objects, loose_path};
use super::zlib::Inflater;
use crate::fuse::{Dir, Stamp, is_absent};
use crate::git::errors::is_refusal;
use crate::git::id::{Hash, Id};

/// Below this, a second thread costs more than it saves.
const MANY: usize = 64;
const MAX_THREADS: usize = 4;
const MAX_REMEMBERED: usize = 200_000;

#[derive(Default)]
pub struct Importer {
    /// The loose commits and tags that the host lacked.
    pub made: HashSet<Id>,
    /// Files that were not what their names said.
    pub rejected: Vec<(PathBuf, io::Error)>,
    /// Directories that held nothing to import, as they were then.
    settled: HashMap<OsString, Stamp>,
    /// Objects that the host was seen to have since its packs last changed.
    present: HashSet<Id>,
    packs: Option<Stamp>,
    /// Packs that need an object which the host lacks, with the number of shallow commits at the time.
    waiting: HashMap<PathBuf, (Id, usize)>,
}

impl Importer {
    /// Moves every finished object from the box's `objects` to the host's.
    pub fn import(
        &mut self,
        from: &Dir,
        to: &Objects,
        gaps: impl FnOnce() -> io::Result<Gaps>,
    ) -> io::Result<()> {
        let (ids, paths) = self.find(from, to.hash)?;
        if ids.is_empty() && paths.is_empty() {
            return Ok(());
        }
        let (gaps, stamp) = (gaps()?, to.dir().stamp("pack"));
        if std::mem::replace(&mut self.packs, stamp) != stamp || self.present.len() > MAX_REMEMBERED {
            self.present.clear();
        }
        to.refresh();
        let mut packs = Vec::new();
        for path in paths {
            let waits =
                self.waiting.get(&path).is_some_and(|(id, cut)| *cut == gaps.shallow.len() && !to.has(*id));
            if !waits {
                match self.judge(&path, copy::pack(from, &path, to, &gaps))? {
                    Some(packed) => packs.push((path, packed)),
                    None => remove_pack(from, &path)?,
                }
            }
        }
        let mut loose = in_order(self.copy_loose(from, ids, to, &gaps)?);
        loop {
            let before = packs.len() + loose.len();
            packs = self.install_packs(from, packs, to, &gaps)?;
            loose = self.install_loose(from, loose, to)?;
            if packs.is_empty() || packs.len() + loose.len() == before {
                return Ok(());
            }
        }
    }

    /// The loose objects and the packs in the box's directory.
    fn find(&mut self, from: &Dir, hash: Hash) -> io::Result<(Vec<Id>, Vec<PathBuf>)> {
        let (mut loose, mut packs) = (Vec::new(), Vec::new());
        for (name, _) in from.list("")?.into_iter().filter(|(_, kind)| kind.is_dir()) {
            let Some(stat) = from.status(&name).filter(|_| name.len() == 2 || name == "pack") else {
                continue;
            };
            if self.settled.get(&name) == Some(&Stamp::of(&stat)) {
                continue;
            }
            if stat.st_mode & 0o700 != 0o700 {
                from.open_up(name.as_ref());
            }
            let files = from.list(&name)?;
            // A change within the same tick of the file system's clock would leave no trace.
            let changed = Duration::new(stat.st_ctime.unsigned_abs(), stat.st_ctime_nsec as u32);
            let age = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(changed);
            if files.is_empty()
                && age > Duration::from_millis(if stat.st_ctime_nsec == 0 { 2000 } else { 20 })
            {
                self.settled.insert(name.clone(), Stamp::of(&stat));
            }
            for (file, _) in files.into_iter().filter(|(_, kind)| kind.is_file()) {
                let path = Path::new(&name).join(&file);
                loose.extend(hash.parse(&[name.as_encoded_bytes(), file.as_encoded_bytes()].concat()));
                let is_draft =
                    file.as_encoded_bytes().starts_with(b".") || file.as_encoded_bytes().starts_with(b"tmp");
                if name == "pack" && !is_draft && path.extension().is_some_and(|it| it == "idx") {
                    packs.push(path.with_extension("pack"));
                }
            }
        }
        Ok((loose, packs))
    }

    /// Installs the blobs at once, and returns the other objects.
    fn copy_loose<'a>(
        &mut self,
        from: &Dir,
        ids: Vec<Id>,
        to: &'a Objects,
        gaps: &Gaps,
    ) -> io::Result<HashMap<Id, Loose<'a>>> {
        let work = |ids: &[Id]| {
            let mut zlib = Inflater::default();
            let mut copy = |id: Id| {
                if to.renew(id) {
                    return Ok(None);
                }
                match copy::loose(from, id, to, gaps, &mut zlib)? {
                    Loose { kind: Kind::Blob, draft, .. } => draft.install(loose_path(id)).map(|()| None),
                    other => Ok(Some(other)),
                }
            };
            let mut results = Vec::new();
            for id in ids {
                let copied = copy(*id);
                if copied.as_ref().map_or_else(is_refusal, Option::is_none) {
                    let _ = from.remove(loose_path(*id));
                }
                results.push((*id, copied));
            }
            results
        };
        let results = if ids.len() < MANY {
            work(&ids)
        } else {
            let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
            std::thread::scope(|scope| {
                let spawn = |ids| std::thread::Builder::new().spawn_scoped(scope, move || work(ids));
                let workers =
                    ids.chunks(ids.len().div_ceil(threads)).map(spawn).collect::<io::Result<Vec<_>>>()?;
                let results =
                    workers.into_iter().map(|worker| worker.join().map_err(|_| ErrorKind::Other.into()));
                Ok::<_, io::Error>(results.collect::<io::Result<Vec<_>>>()?.into_iter().flatten().collect())
            })?
        };
        let mut others = HashMap::new();
        for (id, copied) in results {
            match self.judge(&loose_path(id), copied)? {
                Some(Some(loose)) => _ = others.insert(id, loose),
                Some(None) => _ = self.present.insert(id),
                None => {}
            }
        }
        Ok(others)
    }

    /// Whether the host has an object.
    pub fn is_present(&mut self, id: Id, to: &Objects) -> bool {
        self.present.contains(&id) || (to.has(id) && self.present.insert(id))
    }

    /// Returns those that must wait.
    fn install_loose<'a>(
        &mut self,
        from: &Dir,
        objects: Vec<(Id, Loose<'a>)>,
        to: &Objects,
    ) -> io::Result<Vec<(Id, Loose<'a>)>> {
        let mut left = Vec::new();
        for (id, loose) in objects {
            if !loose.needs.iter().all(|needed| self.is_present(*needed, to)) {
                left.push((id, loose));
                continue;
            }
            loose.draft.install(loose_path(id))?;
            self.present.insert(id);
            if loose.kind != Kind::Tree {
                self.made.insert(id);
            }
            from.remove_if_present(loose_path(id))?;
        }
        Ok(left)
    }

    /// Returns those that must wait.
    fn install_packs<'a>(
        &mut self,
        from: &Dir,
        packs: Vec<(PathBuf, Packed<'a>)>,
        to: &Objects,
        gaps: &Gaps,
    ) -> io::Result<Vec<(PathBuf, Packed<'a>)>> {
        let mut left = Vec::new();
        for (path, packed) in packs {
            if let Some(missing) = packed.needs.iter().find(|needed| !to.has(**needed)) {
                self.waiting.insert(path.clone(), (*missing, gaps.shallow.len()));
                left.push((path, packed));
                continue;
            }
            packed.drafts.into_iter().try_for_each(|(draft, name)| draft.install(name))?;
            to.refresh();
            remove_pack(from, &path)?;
        }
        Ok(left)
    }

    /// Moves the objects of Git LFS from one git directory's `lfs/objects` to the other's.
    pub fn import_large_files(&mut self, from: &Dir, to: &Dir) -> io::Result<()> {
        if !from.has_dir("lfs/objects") {
            return Ok(());
        }
        let found = from.walk("lfs/objects", |dir| dir.iter().count() <= 4)?;
        for (path, _) in found.into_iter().filter(|(_, kind)| kind.is_file()) {
            let name = path.file_name().unwrap_or_default().as_encoded_bytes();
            let Some(id) = Hash::Sha256.parse(name) else { continue };
            let name = id.to_string();
            if path == Path::new("lfs/objects").join(&name[..2]).join(&name[2..4]).join(&name) {
                self.judge(&path, copy::large_file(from, &path, id, to))?;
                from.remove_if_present(&path)?;
            }
        }
        Ok(())
    }

    /// Passes on only the errors that a later attempt may not meet.
    fn judge<T>(&mut self, path: &Path, result: io::Result<T>) -> io::Result<Option<T>> {
        match result {
            Err(error) if is_refusal(&error) => self.rejected.push((path.to_owned(), error)),
            // The box's `gc` was first.
            Err(error) if is_absent(&error) => {}
            other => return other.map(Some),
        }
        Ok(None)
    }
}

fn remove_pack(from: &Dir, path: &Path) -> io::Result<()> {
    let extensions = ["idx", "pack", "rev", "bitmap", "mtimes", "promisor"];
    extensions.into_iter().try_for_each(|extension| from.remove_if_present(path.with_extension(extension)))
}

/// Puts each object after those that it needs.
fn in_order(mut objects: HashMap<Id, Loose<'_>>) -> Vec<(Id, Loose<'_>)> {
    let mut ordered = Vec::new();
    let mut unvisited: Vec<Id> = objects.keys().copied().collect();
    // Each with the number of its needs that were looked at.
    let mut stack: Vec<(Id, Loose<'_>, usize)> = Vec::new();
    loop {
        let next = match stack.last_mut() {
            Some((_, loose, done)) => loose.needs.get(std::mem::replace(done, *done + 1)).copied(),
            None => unvisited.pop(),
        };
        if let Some(id) = next {
            stack.extend(objects.remove(&id).map(|loose| (id, loose, 0)));
        } else if let Some((id, loose, _)) = stack.pop() {
            ordered.push((id, loose));
        } else {
            return ordered;
        }
    }
}
