//! The refs of one git directory. Changes take git's own locks.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;

use rustix::fs::OFlags;

use super::packed::{find_packed, lines_near, packed_target, parse_packed};
use super::reftable::Table;
use super::stack::Stack;
use super::values::{LogLine, Target, is_valid_name};
use crate::fuse::names::{path_to_text, to_bytes, to_text};
use crate::fuse::{Dir, is_absent, read_whole};
use crate::git::errors::{conflict, refused};
use crate::git::id::{Hash, Id};
use crate::git::lock::{Lock, share};

/// For `packed-refs` and for a reflog.
pub const LARGEST: u64 = 256 << 20;
const PACKED: &str = "packed-refs";

pub struct RefStore<'a> {
    pub dir: &'a Dir,
    pub hash: Hash,
    pub is_reftable: bool,
}

#[derive(Debug, Default, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Snapshot {
    pub refs: BTreeMap<String, Target>,
    pub logs: BTreeMap<String, Vec<LogLine>>,
}

impl Snapshot {
    pub fn of_table(table: Table) -> Self {
        let mut snapshot = Self::default();
        for (name, (_, target)) in table.refs {
            snapshot.refs.extend(to_text(&name).zip(target));
        }
        for ((name, _), line) in table.logs {
            // A line from nothing to nothing only says that the log exists.
            let line = line.filter(|line| !(line.old.is_zero() && line.new.is_zero()));
            if let Some((name, line)) = to_text(&name).zip(line) {
                snapshot.logs.entry(name).or_default().push(line);
            }
        }
        snapshot
    }
}

fn log_path(name: &str) -> String {
    format!("logs/{name}")
}

/// Whether the name would have to be a directory of another ref's, or the reverse.
fn clashes(table: &Table, name: &str) -> bool {
    let dir = [&*to_bytes(name), b"/"].concat();
    let mut below = table.refs.range(dir.clone()..).take_while(|(other, _)| other.starts_with(&dir));
    below.any(|(_, (_, target))| target.is_some())
        || name.match_indices('/').any(|(end, _)| target_in(table, &name[..end]).is_some())
}

fn target_in<'a>(table: &'a Table, name: &str) -> Option<&'a Target> {
    table.refs.get(&*to_bytes(name))?.1.as_ref()
}

/// A ref's move to an object, with the lines that its log gains.
pub struct Advance<'a> {
    pub name: &'a str,
    pub from: Option<&'a Target>,
    pub to: Id,
    pub log: Vec<LogLine>,
}

impl RefStore<'_> {
    fn packed(&self) -> io::Result<Vec<u8>> {
        Ok(self.dir.read(PACKED, LARGEST)?.unwrap_or_default())
    }

    /// Enough of `packed-refs` to find the first name that starts so.
    fn packed_near(&self, start: &str) -> io::Result<Vec<u8>> {
        match self.dir.file(PACKED, OFlags::RDONLY, 0) {
            Ok(file) => lines_near(&file, start, self.hash)?.map_or_else(|| read_whole(&file, LARGEST), Ok),
            Err(error) if is_absent(&error) || error.kind() == io::ErrorKind::IsADirectory => Ok(Vec::new()),
            Err(error) => Err(error),
        }
    }

    fn packed_target(&self, name: &str) -> io::Result<Option<Target>> {
        Ok(packed_target(&self.packed_near(name)?, name, self.hash))
    }

    fn loose(&self, name: &str) -> io::Result<Option<Target>> {
        let text = self.dir.read(name, 4096)?;
        text.map(|text| Target::parse(&text, self.hash).ok_or_else(|| refused("the ref is damaged")))
            .transpose()
    }

    pub fn get(&self, name: &str) -> io::Result<Option<Target>> {
        if self.is_reftable {
            return Ok(Stack::read(self.dir, self.hash)?
                .merged
                .refs
                .remove(&*to_bytes(name))
                .and_then(|it| it.1));
        }
        // Loose first, since packing writes the packed ref before it removes the loose one.
        match self.loose(name)? {
            None if name.starts_with("refs/") => self.packed_target(name),
            target => Ok(target),
        }
    }

    /// The refs whose names start with a directory's, such as `refs/heads/`.
    pub fn below(&self, prefix: &str) -> io::Result<BTreeMap<String, Target>> {
        let mut refs = BTreeMap::new();
        if self.is_reftable {
            refs = Snapshot::of_table(Stack::read(self.dir, self.hash)?.merged).refs;
        } else {
            for name in self.files_below(prefix.trim_end_matches('/'))? {
                refs.extend(self.loose(&name).ok().flatten().map(|target| (name, target)));
            }
            let packed =
                parse_packed(&self.packed()?, self.hash).ok_or_else(|| refused("packed-refs is damaged"))?;
            for (name, id) in packed {
                refs.entry(name).or_insert(Target::Object(id));
            }
        }
        refs.retain(|name, _| name.starts_with(prefix));
        Ok(refs)
    }

    fn files_below(&self, dir: &str) -> io::Result<Vec<String>> {
        let found = if self.dir.has_dir(dir) { self.dir.walk(dir, |_| true)? } else { Vec::new() };
        let files = found.into_iter().filter(|(_, kind)| kind.is_file());
        let names = files.map(|(path, _)| path_to_text(path));
        Ok(names.filter(|name| is_valid_name(name)).collect())
    }

    /// Everything below `refs/`, these other refs, and all logs.
    pub fn snapshot(&self, others: &[&str]) -> io::Result<Snapshot> {
        if self.is_reftable {
            return Ok(Snapshot::of_table(Stack::read(self.dir, self.hash)?.merged));
        }
        let mut snapshot = Snapshot { refs: self.below("refs/")?, logs: BTreeMap::new() };
        for name in others {
            snapshot.refs.extend(self.loose(name).ok().flatten().map(|target| ((*name).into(), target)));
        }
        for name in self.files_below("logs")?.iter().filter_map(|path| path.strip_prefix("logs/")) {
            snapshot.logs.insert(name.into(), self.log(name)?);
        }
        Ok(snapshot)
    }

    /// Sets or deletes a ref, if it still has the expected target.
    pub fn set(&self, name: &str, expected: Option<&Target>, new: Option<&Target>) -> io::Result<()> {
        if self.is_reftable {
            return Stack::add(self.dir, self.hash, |all, table| {
                if (new.is_some() && clashes(all, name)) || target_in(all, name) != expected {
                    return Err(conflict());
                }
                table.refs.insert(to_bytes(name).into(), (table.last_update, new.cloned()));
                Ok(())
            });
        }
        if expected.is_none() && self.is_blocked(name)? {
            return Err(conflict());
        }
        let lock = Lock::take(self.dir, name)?;
        if self.get(name)?.as_ref() != expected {
            return Err(conflict());
        }
        if let Some(new) = new {
            self.remove_empty_dirs(name)?;
            return lock.commit(&new.encode());
        }
        // The packed ref goes first, or it would show through.
        if name.starts_with("refs/") && self.packed_target(name)?.is_some() {
            let (packed_lock, mut text) = (Lock::take(self.dir, PACKED)?, self.packed()?);
            text.drain(find_packed(&text, name, self.hash).map_or(0..0, |(_, span)| span));
            packed_lock.commit(&text)?;
        }
        self.dir.remove_if_present(name)
    }

    /// For reftables, where each change reads the whole stack: makes many in one, and returns the names of
    /// those that found their ref as expected.
    pub fn advance_all<'a>(&self, advances: &[Advance<'a>]) -> io::Result<Vec<&'a str>> {
        const AT_ONCE: usize = 10_000;
        let mut done = Vec::new();
        for advances in advances.chunks(AT_ONCE) {
            Stack::add(self.dir, self.hash, |all, table| {
                for Advance { name, from, to, log } in advances {
                    if target_in(all, name) == *from && !clashes(all, name) && !clashes(table, name) {
                        table
                            .refs
                            .insert(to_bytes(name).into(), (table.first_update, Some(Target::Object(*to))));
                        add_lines(table, name, log);
                        done.push(*name);
                    }
                }
                Ok(())
            })?;
        }
        Ok(done)
    }

    fn is_blocked(&self, name: &str) -> io::Result<bool> {
        if !name.starts_with("refs/") {
            return Ok(false);
        }
        for above in name.match_indices('/').skip(1).map(|(end, _)| &name[..end]) {
            let is_loose = self.dir.status(above).is_some_and(|stat| !crate::fuse::kind_of(&stat).is_dir());
            if is_loose || self.packed_target(above)?.is_some() {
                return Ok(true);
            }
        }
        let dir = format!("{name}/");
        Ok(memchr::memmem::find(&self.packed_near(&dir)?, &to_bytes(&format!(" {dir}"))).is_some()
            || !self.files_below(name)?.is_empty())
    }

    /// Clears the way for a file.
    fn remove_empty_dirs(&self, path: &str) -> io::Result<()> {
        if !self.dir.has_dir(path) {
            return Ok(());
        }
        let found = self.dir.walk(path, |_| true)?;
        let mut dirs = found.iter().rev().map(|(dir, _)| dir.as_path()).chain([Path::new(path)]);
        dirs.try_for_each(|dir| self.dir.remove_dir(dir)).map_err(|_| conflict())
    }

    pub fn log(&self, name: &str) -> io::Result<Vec<LogLine>> {
        if self.is_reftable {
            return Ok(self.snapshot(&[])?.logs.remove(name).unwrap_or_default());
        }
        Ok(LogLine::parse_all(&self.dir.read(log_path(name), LARGEST)?.unwrap_or_default(), self.hash))
    }

    pub fn append_log(&self, name: &str, lines: &[LogLine]) -> io::Result<()> {
        if self.is_reftable {
            return Stack::add(self.dir, self.hash, |_, table| {
                add_lines(table, name, lines);
                Ok(())
            });
        }
        let path = log_path(name);
        if !self.dir.status(&path).is_some_and(|stat| crate::fuse::kind_of(&stat).is_file()) {
            self.remove_empty_dirs(&path)?;
            self.dir.make_parents(&path).map_err(|error| match error.kind() {
                io::ErrorKind::AlreadyExists | io::ErrorKind::NotADirectory => conflict(),
                _ => error,
            })?;
            let file = self.dir.file(&path, OFlags::WRONLY | OFlags::CREATE, 0o666)?;
            share(self.dir, &file, rustix::fs::fstat(&file)?.st_mode)?;
        }
        let mut file = self.dir.file(&path, OFlags::WRONLY | OFlags::APPEND, 0)?;
        let size = file.metadata()?.len();
        // On a full disk, half a line would spoil the next one too.
        let written = file.write_all(&lines.iter().flat_map(LogLine::encode).collect::<Vec<_>>());
        written.inspect_err(|_| _ = file.set_len(size))
    }

    /// Replaces a log, or deletes it if there are no lines, provided that it still has the expected ones.
    pub fn replace_log(&self, name: &str, expected: &[LogLine], lines: &[LogLine]) -> io::Result<()> {
        if self.is_reftable {
            return Stack::add(self.dir, self.hash, |all, table| {
                if self.log(name)? != expected {
                    return Err(conflict());
                }
                let old = all.logs.iter().filter(|((of, _), line)| *of == *to_bytes(name) && line.is_some());
                table.logs.extend(old.map(|(key, _)| (key.clone(), None)));
                add_lines(table, name, lines);
                Ok(())
            });
        }
        let _ref_lock = Lock::take(self.dir, name)?;
        if self.log(name)? != expected {
            return Err(conflict());
        }
        if lines.is_empty() {
            return self.dir.remove_if_present(log_path(name));
        }
        Lock::take(self.dir, log_path(name))?
            .commit(&lines.iter().flat_map(LogLine::encode).collect::<Vec<_>>())
    }
}

fn add_lines(table: &mut Table, name: &str, lines: &[LogLine]) {
    for (line, update) in lines.iter().zip(table.first_update..) {
        table.logs.insert((to_bytes(name).into(), update), Some(line.clone()));
        table.last_update = table.last_update.max(update);
    }
}
