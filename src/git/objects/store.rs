//! The objects of a repository on the host, and of those that it borrows from.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::OFlags;

use super::pack::{Kind, Pack};
use super::zlib::Inflater;
use crate::fuse::Dir;
use crate::git::id::{Hash, Id};
use crate::policy::protect::layout::borrowed_objects;

const LARGEST_COMMIT_OR_TREE: u64 = 32 << 20;

pub struct Objects {
    pub hash: Hash,
    /// The repository's own first.
    dirs: Vec<Dir>,
    /// By directory and name.
    packs: RefCell<BTreeMap<(usize, OsString), Pack>>,
    zlib: RefCell<Option<Inflater>>,
}

pub struct Commit {
    pub tree: Id,
    pub parents: Vec<Id>,
    pub time: u64,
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
        Self { hash, dirs, packs: RefCell::default(), zlib: RefCell::default() }
    }

    pub fn dir(&self) -> &Dir {
        &self.dirs[0]
    }

    /// Catches up with the packs that came and went.
    pub fn refresh(&self) {
        let mut before = self.packs.take();
        for (number, dir) in self.dirs.iter().enumerate() {
            for (name, _) in dir.list("pack").unwrap_or_default() {
                let path = Path::new("pack").join(&name);
                if path.extension().is_none_or(|extension| extension != "idx") {
                    continue;
                }
                let open = |path: &Path| dir.file(path, OFlags::RDONLY, 0).ok();
                let new = || Pack::new(open(&path)?, open(&path.with_extension("pack"))?, self.hash);
                let key = (number, name);
                if let Some(pack) = before.remove(&key).or_else(new) {
                    self.packs.borrow_mut().insert(key, pack);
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
        let is_packed = || self.packs.borrow().values().any(|pack| pack.offset_of(id).is_some());
        let is_loose = || self.dirs.iter().any(|dir| dir.has(loose_path(id)));
        self.search(|| if is_packed() || is_loose() { Some(()) } else { None }).is_some()
    }

    /// Whether the object is here as of the last refresh. If so, it counts as new for `git prune`.
    pub fn renew(&self, id: Id) -> bool {
        let packs = self.packs.borrow();
        let touch = |file: &std::fs::File| file.set_modified(SystemTime::now()).is_ok();
        let own = packs.iter().filter(|((dir, _), _)| *dir == 0).map(|(_, pack)| pack);
        own.filter(|pack| pack.offset_of(id).is_some()).any(|pack| touch(&pack.data))
            || self.dir().file(loose_path(id), OFlags::RDONLY, 0).is_ok_and(|file| touch(&file))
    }

    /// An object of at most this size, if it hashes to its name.
    pub fn read(&self, id: Id, limit: u64) -> Option<(Kind, Vec<u8>)> {
        let look = || {
            let mut zlib = self.zlib.borrow_mut();
            let zlib = zlib.get_or_insert_default();
            let loose = self.dirs.iter().find_map(|dir| read_loose(dir, id, limit, zlib).ok().flatten());
            loose.or_else(|| {
                self.packs.borrow().values().find_map(|pack| pack.read(pack.offset_of(id)?, limit, zlib))
            })
        };
        self.search(look).filter(|(kind, content)| self.hash.of_object(kind.word(), content) == id)
    }

    fn read_as(&self, id: Id, wanted: Kind) -> Option<Vec<u8>> {
        self.read(id, LARGEST_COMMIT_OR_TREE).filter(|(kind, _)| *kind == wanted).map(|(_, content)| content)
    }

    pub fn commit(&self, id: Id) -> Option<Commit> {
        let content = self.read_as(id, Kind::Commit)?;
        let mut lines = content.split(|byte| *byte == b'\n').take_while(|line| !line.is_empty()).peekable();
        let tree = self.hash.parse(lines.next()?.strip_prefix(b"tree ")?)?;
        let mut parents = Vec::new();
        // Git believes only the parents that follow the tree at once.
        while let Some(line) = lines.next_if(|line| line.starts_with(b"parent ")) {
            parents.push(self.hash.parse(&line[7..])?);
        }
        let committer = lines.find(|line| line.starts_with(b"committer "));
        let time = committer.and_then(|line| str::from_utf8(line.rsplit(|byte| *byte == b' ').nth(1)?).ok());
        Some(Commit { tree, parents, time: time.and_then(|time| time.parse().ok()).unwrap_or(0) })
    }

    /// A tree's entries: mode, name and object.
    pub fn tree(&self, id: Id) -> Option<Vec<(u32, Vec<u8>, Id)>> {
        let content = self.read_as(id, Kind::Tree)?;
        let (mut cursor, mut entries) = (crate::cursor::Cursor(&content), Vec::new());
        while !cursor.0.is_empty() {
            let text = cursor.until_nul()?;
            let (mode, name) = text.split_at(memchr::memchr(b' ', text)?);
            let mode = u32::from_str_radix(str::from_utf8(mode).ok()?, 8).ok()?;
            entries.push((mode, name[1..].to_vec(), self.hash.id(cursor.take(self.hash.length())?)?));
        }
        Some(entries)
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
