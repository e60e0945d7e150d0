//! Copies one of the box's files of objects to a draft on the host, and checks the copy. The box may still
//! hold the original open.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Seek, Write};
use std::path::Path;

use rustix::fs::{OFlags, SeekFrom};

use super::draft::Draft;
use super::indexer;
use super::links::Gaps;
use super::pack::Kind;
use super::store::{LARGEST_COMMIT_OR_TREE, Objects, loose_path};
use super::zlib::Inflater;
use crate::fuse::Dir;
use crate::git::errors::refused;
use crate::git::id::{Hash, Id};

const LARGEST_LOOSE: u64 = 16 << 30;
const LONGEST_HEADER: usize = 32;
const FORGED: &str = "its content doesn't match its name";

pub struct Loose<'a> {
    pub kind: Kind,
    pub needs: Vec<Id>,
    pub draft: Draft<'a>,
}

pub struct Packed<'a> {
    /// What its objects name, and it doesn't hold.
    pub needs: Vec<Id>,
    /// Each with its final name. Git finds a pack by its index, so that comes last.
    pub drafts: Vec<(Draft<'a>, String)>,
}

fn open(from: &Dir, path: &Path) -> io::Result<File> {
    let mut file = from.file(path, OFlags::RDONLY, 0).map_err(|error| match error.raw_os_error() {
        Some(libc::EACCES | libc::ELOOP | libc::EISDIR | libc::ENXIO) => refused("it is no readable file"),
        _ => error,
    })?;
    // Copying holes would fill the disk at no cost to the box.
    let size = file.metadata()?.len();
    if size > 1 << 30 {
        if rustix::fs::seek(&file, SeekFrom::Hole(0)).is_ok_and(|hole| hole < size)
            && rustix::fs::fstat(&file)?.st_blocks.unsigned_abs() * 512 < size / 16
        {
            return Err(refused("it is mostly holes"));
        }
        file.rewind()?;
    }
    Ok(file)
}

pub fn loose<'a>(
    from: &Dir,
    id: Id,
    to: &'a Objects,
    gaps: &Gaps,
    zlib: &mut Inflater,
) -> io::Result<Loose<'a>> {
    let path = loose_path(id);
    let mut input = BufReader::with_capacity(32 << 10, open(from, &path)?);
    let (draft, mut file) = Draft::new(to.dir(), path.parent().unwrap_or(&path))?;
    let (mut hasher, mut kept, mut length) = (to.hash.hasher(), Vec::new(), 0);
    zlib.run(&mut input, |raw, inflated| {
        hasher.update(inflated);
        length += inflated.len() as u64;
        let is_blob = kept.len() >= LONGEST_HEADER && kept.starts_with(b"blob ");
        if !is_blob {
            kept.extend_from_slice(inflated);
        }
        let limit = if is_blob { LARGEST_LOOSE } else { LARGEST_COMMIT_OR_TREE };
        if length > limit { Err(ErrorKind::FileTooLarge.into()) } else { file.write_all(raw) }
    })?;
    let end = memchr::memchr(0, &kept).unwrap_or(0);
    let header = Kind::parse_header(&kept[..end])
        .filter(|(_, size)| length.checked_sub(end as u64 + 1) == Some(*size));
    let (kind, _) = header.filter(|_| hasher.finish() == id).ok_or_else(|| refused(FORGED))?;
    let needs = gaps.needs(id, kind, &kept[end + 1..], to.hash).ok_or_else(|| refused("it is malformed"))?;
    Ok(Loose { kind, needs, draft })
}

/// No drafts if the host has all of it, as after a repack in the box.
pub fn pack<'a>(from: &Dir, path: &Path, to: &'a Objects, gaps: &Gaps) -> io::Result<Packed<'a>> {
    let (source, dir) = (open(from, path)?, Path::new("pack"));
    let (pack, mut data) = Draft::new(to.dir(), dir)?;
    io::copy(&mut (&source).take(source.metadata()?.len()), &mut data)?;
    let indexed = indexer::index(&data, to.hash, gaps)?;
    if indexed.ids().all(|id| to.renew(id)) {
        return Ok(Packed { needs: Vec::new(), drafts: Vec::new() });
    }
    let (index, mut file) = Draft::new(to.dir(), dir)?;
    file.write_all(&indexed.encode(to.hash))?;
    data.sync_data().and_then(|()| file.sync_data())?;
    let name = |extension: &str| format!("pack/pack-{}.{extension}", indexed.checksum);
    let mut drafts = vec![(pack, name("pack")), (index, name("idx"))];
    if gaps.is_partial && from.has(path.with_extension("promisor")) {
        drafts.insert(0, (Draft::new(to.dir(), dir)?.0, name("promisor")));
    }
    Ok(Packed { needs: indexed.needs, drafts })
}

/// An object of Git LFS, by its path in both git directories.
pub fn large_file(from: &Dir, path: &Path, id: Id, to: &Dir) -> io::Result<()> {
    let (mut input, mut hasher) = (BufReader::new(open(from, path)?), Hash::Sha256.hasher());
    let (draft, mut file) = Draft::new(to, Path::new("lfs/tmp"))?;
    while let part @ [_, ..] = input.fill_buf()? {
        hasher.update(part);
        file.write_all(part)?;
        let length = part.len();
        input.consume(length);
    }
    if hasher.finish() != id {
        return Err(refused(FORGED));
    }
    to.make_parents(path).and_then(|()| draft.install(path))
}
