//! Adds the box's objects to the host's, each once its name is shown to be its hash. What the host
//! gets is a copy, since the box may still hold the original open.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::OFlags;

use super::indexer;
use super::pack::Kind;
use super::store::{Objects, loose_path};
use super::zlib::Inflater;
use crate::fuse::{Dir, Stamp, is_absent};
use crate::git::errors::{is_refusal, refused};
use crate::git::id::{Hash, Id};
use crate::git::lock::share;

const LARGEST_LOOSE: u64 = 16 << 30;
/// Below this, a second thread costs more than it saves.
const MANY: usize = 64;
const MAX_THREADS: usize = 4;

#[derive(Default)]
pub struct Importer {
    /// The loose commits and tags that the host lacked.
    pub made: HashSet<Id>,
    /// Files that were not what their names said.
    pub rejected: Vec<(PathBuf, io::Error)>,
    /// Directories that held nothing to import, as they were then.
    settled: HashMap<OsString, Stamp>,
}

/// A file on the host that git ignores until it is renamed, and prunes if it never is.
struct Draft<'a> {
    dir: &'a Dir,
    /// `None` once it is in place.
    path: Option<PathBuf>,
    file: File,
}

impl<'a> Draft<'a> {
    fn new(dir: &'a Dir, parent: &Path) -> io::Result<Self> {
        let mut random = [0; 6];
        rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())?;
        let path = parent.join(format!("tmp_obj_{}", hex::encode(random)));
        let file = match dir.create(&path, 0o444) {
            Err(error) if is_absent(&error) => dir.make_dirs(parent).and_then(|()| dir.create(&path, 0o444)),
            file => file,
        }?;
        Ok(Self { dir, path: Some(path), file })
    }

    /// Leaves a file that is there as it is.
    fn install(mut self, target: &Path) -> io::Result<()> {
        if self.dir.status("").is_some_and(|stat| stat.st_mode & 0o2000 != 0) {
            share(self.dir, &self.file, 0o444)?;
        }
        match self.dir.rename_new(self.path.as_deref().unwrap_or(target), target) {
            Ok(()) => self.path = None,
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        if let Some(path) = &self.path {
            let _ = self.dir.remove(path);
        }
    }
}

impl Importer {
    /// Moves every finished object from the box's `objects` to the host's.
    pub fn import(&mut self, from: &Dir, to: &Objects, is_partial_clone: bool) -> io::Result<()> {
        let (mut loose, mut packs) = (Vec::new(), Vec::new());
        for (name, _) in from.list("")?.into_iter().filter(|(_, kind)| kind.is_dir()) {
            let Some(stat) = from.status(&name).filter(|_| name.len() == 2 || name == "pack") else {
                continue;
            };
            if self.settled.get(&name) == Some(&Stamp::of(&stat)) {
                continue;
            }
            from.open_up(name.as_ref());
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
                loose.extend(to.hash.parse(&[name.as_encoded_bytes(), file.as_encoded_bytes()].concat()));
                if file.as_encoded_bytes().starts_with(b"pack-")
                    && path.extension().is_some_and(|it| it == "idx")
                {
                    packs.push(path.with_extension("pack"));
                }
            }
        }
        if loose.is_empty() && packs.is_empty() {
            return Ok(());
        }
        to.refresh();
        for path in packs {
            let imported = import_pack(from, &path, to, is_partial_clone);
            self.judge(&path, imported)?;
            for extension in ["idx", "pack", "rev", "bitmap", "mtimes", "promisor"] {
                from.remove_if_present(path.with_extension(extension))?;
            }
        }
        self.import_loose(from, loose, to)
    }

    fn import_loose(&mut self, from: &Dir, ids: Vec<Id>, to: &Objects) -> io::Result<()> {
        let (known, new): (Vec<_>, Vec<_>) = ids.into_iter().partition(|id| to.renew(*id));
        known.into_iter().try_for_each(|id| from.remove_if_present(loose_path(id)))?;
        let (hash, dir) = (to.hash, to.dir());
        let work = |ids: &[Id]| {
            let mut zlib = Inflater::default();
            let mut copy = |id: Id| {
                let copied = copy_loose(from, id, dir, hash, &mut zlib);
                if copied.as_ref().err().is_none_or(is_refusal) {
                    let _ = from.remove(loose_path(id));
                }
                (id, copied)
            };
            ids.iter().map(|id| copy(*id)).collect::<Vec<_>>()
        };
        let results = if new.len() < MANY {
            work(&new)
        } else {
            let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
            std::thread::scope(|scope| {
                let spawn = |ids| std::thread::Builder::new().spawn_scoped(scope, move || work(ids));
                let workers =
                    new.chunks(new.len().div_ceil(threads)).map(spawn).collect::<io::Result<Vec<_>>>()?;
                let results =
                    workers.into_iter().map(|worker| worker.join().map_err(|_| ErrorKind::Other.into()));
                Ok::<_, io::Error>(results.collect::<io::Result<Vec<_>>>()?.into_iter().flatten().collect())
            })?
        };
        for (id, copied) in results {
            if matches!(copied, Ok(Kind::Commit | Kind::Tag)) {
                self.made.insert(id);
            }
            self.judge(&loose_path(id), copied.map(drop))?;
        }
        Ok(())
    }

    /// Moves the objects of Git LFS from one git directory's `lfs/objects` to the other's.
    pub fn import_large_files(&mut self, from: &Dir, to: &Dir) -> io::Result<()> {
        for (path, _) in from.walk("lfs/objects", |_| true)?.into_iter().filter(|(_, kind)| kind.is_file()) {
            let name = path.file_name().unwrap_or_default().as_encoded_bytes();
            let Some(id) = Hash::Sha256.parse(name) else { continue };
            let name = id.to_string();
            if path != Path::new("lfs/objects").join(&name[..2]).join(&name[2..4]).join(&name) {
                continue;
            }
            let copy = || {
                let draft = Draft::new(to, Path::new("lfs/tmp"))?;
                let (mut input, mut hasher) = (BufReader::new(open(from, &path)?), Hash::Sha256.hasher());
                while let part @ [_, ..] = input.fill_buf()? {
                    hasher.update(part);
                    (&draft.file).write_all(part)?;
                    let length = part.len();
                    input.consume(length);
                }
                if hasher.finish() != id {
                    return Err(refused("its content doesn't match its name"));
                }
                to.make_parents(&path).and_then(|()| draft.install(&path))
            };
            self.judge(&path, copy())?;
            from.remove_if_present(&path)?;
        }
        Ok(())
    }

    /// Passes on only the errors that a later attempt may not meet.
    fn judge(&mut self, path: &Path, result: io::Result<()>) -> io::Result<()> {
        match result {
            Err(error) if is_refusal(&error) => self.rejected.push((path.to_owned(), error)),
            // Another run in this project was first.
            Err(error) if is_absent(&error) => {}
            other => other?,
        }
        Ok(())
    }
}

fn open(from: &Dir, path: &Path) -> io::Result<File> {
    from.file(path, OFlags::RDONLY, 0).map_err(|error| match error.raw_os_error() {
        Some(libc::EACCES | libc::ELOOP | libc::EISDIR | libc::ENXIO) => refused("it is no readable file"),
        _ => error,
    })
}

fn copy_loose(from: &Dir, id: Id, to: &Dir, hash: Hash, zlib: &mut Inflater) -> io::Result<Kind> {
    let path = loose_path(id);
    let mut input = BufReader::with_capacity(64 << 10, open(from, &path)?);
    let draft = Draft::new(to, path.parent().unwrap_or(&path))?;
    let (mut hasher, mut start, mut length) = (hash.hasher(), Vec::new(), 0);
    zlib.run(&mut input, |raw, inflated| {
        hasher.update(inflated);
        start.extend(inflated.iter().take(32 - start.len()));
        length += inflated.len() as u64;
        if length > LARGEST_LOOSE {
            Err(ErrorKind::FileTooLarge.into())
        } else {
            (&draft.file).write_all(raw)
        }
    })?;
    let end = memchr::memchr(0, &start).unwrap_or(0);
    let header = Kind::parse_header(&start[..end])
        .filter(|(_, size)| length.checked_sub(end as u64 + 1) == Some(*size));
    match header {
        Some((kind, _)) if hasher.finish() == id => draft.install(&path).map(|()| kind),
        _ => Err(refused("its content doesn't match its name")),
    }
}

fn import_pack(from: &Dir, path: &Path, to: &Objects, is_partial_clone: bool) -> io::Result<()> {
    let mut source = open(from, path)?;
    // No pack has holes, and copying them would fill the disk.
    let size = source.metadata()?.len();
    if rustix::fs::seek(&source, rustix::fs::SeekFrom::Hole(0)).is_ok_and(|hole| hole < size / 2)
        && size > 1 << 32
    {
        return Err(refused("it has holes"));
    }
    io::Seek::rewind(&mut source)?;
    let pack = Draft::new(to.dir(), Path::new("pack"))?;
    io::copy(&mut io::Read::take(source, size), &mut &pack.file)?;
    let indexed = indexer::index(&pack.file, to.hash)?;
    // A repack in the box makes a second copy of what the host has.
    if indexed.ids().all(|id| to.renew(id)) {
        return Ok(());
    }
    let (index, name) = (Draft::new(to.dir(), Path::new("pack"))?, format!("pack/pack-{}", indexed.checksum));
    (&index.file).write_all(&indexed.encode(to.hash))?;
    pack.file.sync_data().and_then(|()| index.file.sync_data())?;
    if is_partial_clone && from.has(path.with_extension("promisor")) {
        Draft::new(to.dir(), Path::new("pack"))?.install(format!("{name}.promisor").as_ref())?;
    }
    // Git finds a pack by its index, so that comes last.
    pack.install(format!("{name}.pack").as_ref())?;
    index.install(format!("{name}.idx").as_ref())?;
    to.refresh();
    Ok(())
}
