//! A stack of reftables. agentbox adds its own tables, and rewrites none of git's.

use std::io;
use std::path::{Path, PathBuf};

use super::reftable::Table;
use crate::fuse::Dir;
use crate::git::errors::refused;
use crate::git::id::Hash;
use crate::git::lock::{self, Lock};

pub const LIST: &str = "reftable/tables.list";
const LARGEST_TABLE: u64 = 256 << 20;
const MAX_TABLES: usize = 1024;
/// Where git's names have a random number.
const OUR_SUFFIX: &str = "-a6e27b0c.ref";
/// Our last table takes in the next change while it has fewer records.
const SMALL: usize = 2000;

#[derive(Default)]
pub struct Stack {
    names: Vec<String>,
    top: Table,
    /// All the tables as one.
    pub merged: Table,
}

fn table_path(name: &str) -> PathBuf {
    Path::new("reftable").join(name)
}

impl Stack {
    /// `read` gives a file by its path in the git directory.
    pub fn parse(
        list: &[u8],
        hash: Hash,
        mut read: impl FnMut(&Path, u64) -> io::Result<Option<Vec<u8>>>,
    ) -> io::Result<Self> {
        let damaged = || refused("the reftable is damaged");
        let (mut stack, mut left) = (Self::default(), LARGEST_TABLE);
        for name in str::from_utf8(list).map_err(|_| damaged())?.lines() {
            if name.contains('/') || stack.names.len() == MAX_TABLES {
                return Err(damaged());
            }
            let data = read(&table_path(name), left)?.ok_or_else(|| refused("a reftable is missing"))?;
            left -= data.len() as u64;
            stack.top = Table::parse(&data, hash).ok_or_else(damaged)?;
            stack.merged.absorb(stack.top.clone());
            stack.names.push(name.into());
        }
        Ok(stack)
    }

    pub fn read(dir: &Dir, hash: Hash) -> io::Result<Self> {
        loop {
            let list = dir.read(LIST, 1 << 20)?.unwrap_or_default();
            match Self::parse(&list, hash, |path, limit| dir.read(path, limit)) {
                // Git compacted the stack meanwhile.
                Err(_) if dir.read(LIST, 1 << 20)?.unwrap_or_default() != list => {}
                stack => return stack,
            }
        }
    }

    /// Adds what `change` puts into a new table, given all that the stack holds under its lock.
    pub fn add(
        dir: &Dir,
        hash: Hash,
        change: impl FnOnce(&Table, &mut Table) -> io::Result<()>,
    ) -> io::Result<()> {
        let lock = Lock::take(dir, LIST)?;
        let Self { mut names, mut top, merged } = Self::read(dir, hash)?;
        let next = merged.last_update + 1;
        let mut table = Table { first_update: next, last_update: next, ..Table::default() };
        change(&merged, &mut table)?;
        if table.refs.is_empty() && table.logs.is_empty() {
            return Ok(());
        }
        // A `git gc` that is compacting a table holds a lock on it.
        let is_ours =
            |name: &mut String| name.ends_with(OUR_SUFFIX) && !lock::is_held(dir, &table_path(name));
        let replaced = names.pop_if(|name| is_ours(name) && top.refs.len() + top.logs.len() < SMALL);
        if replaced.is_some() {
            top.absorb(table);
            table = top;
        }
        let name = format!("0x{:012x}-0x{:012x}{OUR_SUFFIX}", table.first_update, table.last_update);
        let data = table.encode(hash).ok_or_else(|| refused("it changes too many refs at once"))?;
        Lock::take(dir, table_path(&name))?.commit(&data)?;
        names.push(name);
        lock.commit((names.join("\n") + "\n").as_bytes())?;
        replaced.map_or(Ok(()), |name| dir.remove_if_present(table_path(&name)))
    }
}
