//! The refs under `refs/agentbox/`, which keep what the box dropped and which it can't write.

use std::io;
use std::path::Path;
use std::time::{Duration, SystemTime};

use super::id::Id;
use super::memory::Memory;
use super::refs::Target;
use super::repository::Repository;
use crate::fuse::names::to_path;
use crate::text::printable_path;

/// These age out.
pub const DROPPED: &str = "refs/agentbox/dropped/";
/// The box's side of a ref that moved on both. Only the user removes these.
pub const KEPT: &str = "refs/agentbox/kept/";

/// The name of the pin for a ref's old tip.
pub fn dropped_name(time: SystemTime, of: &str, id: Id) -> String {
    const LONGEST_LABEL: usize = 150;
    let time = humantime::format_rfc3339_seconds(time).to_string().replace(':', ".");
    let label = of.strip_prefix("refs/").unwrap_or(of).replace('/', "-");
    let label = label[..label.floor_char_boundary(LONGEST_LABEL)].trim_end_matches('\0');
    format!("{DROPPED}{time}/{label}-{}", id.short())
}

pub fn pin(repository: &Repository, name: &str, id: Id) -> io::Result<()> {
    let (refs, target) = (repository.refs(), Target::Object(id));
    match refs.get(name)? {
        Some(present) if present == target => Ok(()),
        present => refs.set(name, present.as_ref(), Some(&target)),
    }
}

pub fn unpin(repository: &Repository, name: &str, target: &Target) -> io::Result<()> {
    let refs = repository.refs();
    refs.replace_log(name, &refs.log(name)?, &[])?;
    refs.set(name, Some(target), None)?;
    for top in [name.to_owned(), format!("logs/{name}")] {
        let mut parents = Path::new(&top).ancestors().skip(1).take(3);
        let _ = parents.try_for_each(|dir| repository.dir.remove_dir(dir));
    }
    Ok(())
}

/// Removes the pins of this age from all the projects' repositories, and names them.
pub fn expire(projects: &Path, age: Duration, dry_run: bool) -> Vec<String> {
    let is_due = |name: &str| {
        let time = name[DROPPED.len()..].split('/').next().unwrap_or_default().replace('.', ":");
        humantime::parse_rfc3339(&time).is_ok_and(|time| time.elapsed().is_ok_and(|elapsed| elapsed >= age))
    };
    let mut expired = Vec::new();
    let projects = std::fs::read_dir(projects).into_iter().flatten().flatten();
    for (_, memory) in projects.flat_map(|project| Memory::all_in(&project.path())) {
        let inner = walkdir::WalkDir::new(memory.dir.join("modules")).into_iter();
        let inner = inner.filter_entry(|it| it.file_type().is_dir() && it.file_name() != "objects").flatten();
        let inner = inner.map(walkdir::DirEntry::into_path).filter(|dir| dir.join("HEAD").is_file());
        for dir in inner.chain([memory.dir.0.clone()]) {
            let Ok(repository) = Repository::open(&dir) else { continue };
            for (name, target) in repository.refs().below(DROPPED).unwrap_or_default() {
                if is_due(&name) && (dry_run || unpin(&repository, &name, &target).is_ok()) {
                    expired.push(format!("{} in {}", printable_path(&to_path(&name)), printable_path(&dir)));
                }
            }
        }
    }
    expired
}
