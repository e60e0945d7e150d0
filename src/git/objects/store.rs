//! The objects of a repository on the host, and of those that it borrows from.

use std::ffi::OsString;
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::SystemTime;

use indexmap::IndexMap;
use rustix::fs::OFlags;

use super::links::{Commit, parse_tree};
use super::pack::{Kind, Pack};
use super::zlib::Inflater;
use crate::fuse::Dir;
use crate::git::id::{Hash, Id};
use crate::lock;
use crate::policy::protect::layout::borrowed_objects;

pub const LARGEST_COMMIT_OR_TREE: u64 = 32 << 20;

pub struct Objects {
    pub hash: Hash,
    /// The repository's own first.
    dirs: Vec<Dir>,
    /// By directory and name.
    packs: Mutex<IndexMap<(usize, OsString), Pack>>,
    zlib: Mutex<Option<Inflater>>,
}

pub fn loose_path(id: Id) -> PathBuf {
    let name = id.to_string();
    Path::new(&name[..2]).join(&name[2..])
}

impl Objects {
    /// `path` is where `own` was opened.
    pub fn new(own: Dir, path: &Path, hash: Hash) -> Self {
        let borrowed = borrowed_objects(path).into_iter().filter_map(|path| Dir::open(&path).ok());
        let dirs = [own].into_iter().chain(borrowed).collect();
        Self { hash, dirs, packs: Mutex::default(), zlib: Mutex::default() }
    }

    /// Without those that it borrows from.
    pub fn alone(own: Dir, hash: Hash) -> Self {
        Self { hash, dirs: vec![own], packs: Mutex::default(), zlib: Mutex::default() }
    }

    pub fn dir(&self) -> &Dir {
        &self.dirs[0]
    }

    /// Catches up with the packs that came and went.
    pub fn refresh(&self) {
        let mut packs = lock(&self.packs);
        let mut before = std::mem::take(&mut *packs);
        for (number, dir) in self.dirs.iter().enumerate() {
            for (name, _) in dir.list("pack").unwrap_or_default() {
                let path = Path::new("pack").join(&name);
                if path.extension().is_none_or(|extension| extension != "idx") {
                    continue;
                }
                let open = |path: &Path| dir.file(path, OFlags::RDONLY, 0).ok();
                let new = || Pack::new(open(&path)?, open(&path.with_extension("pack"))?, self.hash);
                let key = (number, name);
                if let Some(pack) = before.swap_remove(&key).or_else(new) {
                    packs.insert(key, pack);
                }
            }
        }
    }

    /// Looks once more before it gives up, since the host's `gc` moves objects.
    fn search<T>(&self, look: impl Fn() -> Option<T>) -> Option<T> {
        look().or_else(|| {
            self.refresh();
            look()
        })
    }

    pub fn has(&self, id: Id) -> bool {
        let is_packed = || lock(&self.packs).values().any(|pack| pack.offset_of(id).is_some());
        let is_loose = || self.dirs.iter().any(|dir| dir.has(loose_path(id)));
        self.search(|| if is_packed() || is_loose() { Some(()) } else { None }).is_some()
    }

    /// Whether the object is here as of the last refresh. If so, it counts as new for `git prune`.
    pub fn renew(&self, id: Id) -> bool {
        let touch = |file: &std::fs::File| file.set_modified(SystemTime::now()).is_ok();
        let is_packed = lock(&self.packs)
            .iter()
            .any(|((dir, _), pack)| *dir == 0 && pack.offset_of(id).is_some() && touch(&pack.data));
        is_packed || self.dir().file(loose_path(id), OFlags::RDONLY, 0).is_ok_and(|file| touch(&file))
    }

    /// An object of at most this size, if it hashes to its name.
    pub fn read(&self, id: Id, limit: u64) -> Option<(Kind, Vec<u8>)> {
        let look = || {
            let mut zlib = lock(&self.zlib);
            let zlib = zlib.get_or_insert_default();
            let loose = self.dirs.iter().find_map(|dir| read_loose(dir, id, limit, zlib).ok().flatten());
            loose.or_else(|| {
                lock(&self.packs).values().find_map(|pack| pack.read(pack.offset_of(id)?, limit, zlib))
            })
        };
        self.search(look).filter(|(kind, content)| self.hash.of_object(kind.word(), content) == id)
    }

    fn read_as(&self, id: Id, wanted: Kind) -> Option<Vec<u8>> {
        self.read(id, LARGEST_COMMIT_OR_TREE).filter(|(kind, _)| *kind == wanted).map(|(_, content)| content)
    }

    pub fn commit(&self, id: Id) -> Option<Commit> {
        Commit::parse(&self.read_as(id, Kind::Commit)?, self.hash)
    }

    /// A tree's entries: mode, name and object.
    pub fn tree(&self, id: Id) -> Option<Vec<(u32, Vec<u8>, Id)>> {
        let content = self.read_as(id, Kind::Tree)?;
        Some(
            parse_tree(&content, self.hash)?
                .into_iter()
                .map(|(mode, name, id)| (mode, name.to_vec(), id))
                .collect(),
        )
    }

    /// The mode and object at a path in a commit.
    pub fn at_path(&self, commit: Id, path: &[u8]) -> Option<(u32, Id)> {
        path.split(|byte| *byte == b'/').try_fold((0, self.commit(commit)?.tree), |(_, tree), name| {
            self.tree(tree)?.into_iter().find(|entry| entry.1 == name).map(|(mode, _, id)| (mode, id))
        })
    }
}

fn read_loose(dir: &Dir, id: Id, limit: u64, zlib: &mut Inflater) -> io::Result<Option<(Kind, Vec<u8>)>> {
    let mut input = BufReader::new(dir.file(loose_path(id), OFlags::RDONLY, 0)?);
    let mut content = zlib.read(&mut input, limit.saturating_add(32))?;
    let Some(end) = memchr::memchr(0, &content) else { return Ok(None) };
    let header = Kind::parse_header(&content[..end]).filter(|(_, size)| *size <= limit);
    content.drain(..=end);
    Ok(header.map(|(kind, _)| (kind, content)))
}
