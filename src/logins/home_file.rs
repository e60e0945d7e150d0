//! A JSON file in which a harness keeps its credentials. The box can write it, and all around it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{AtFlags, OFlags};
use serde_json::Value;

use super::credential::{Credential, Fields};
use super::token::REFRESH_TOKEN;
use crate::fd::open_exact;
use crate::policy::plan::stored_part_name;
use crate::policy::tables::logins::LoginFile;
use crate::policy::{Harness, Policy};
use crate::text::printable_path;

const MAX_SIZE: u64 = 64 << 20;
/// Names under which harnesses keep credentials, in lower case and without `_`.
const CREDENTIAL_NAMES: [&str; 8] =
    ["access", "accesstoken", "refresh", "refreshtoken", "idtoken", "token", "key", "apikey"];

pub struct HomeFile {
    /// Relative to the harness's home.
    pub path: PathBuf,
    /// Whether all projects share it.
    pub is_shared: bool,
    /// A directory that the box can't replace, and the way from there.
    root: PathBuf,
    below: PathBuf,
    /// The providers that have credentials in it.
    places: Vec<(String, LoginFile)>,
}

pub enum Content {
    Absent,
    /// Empty or no JSON, as while it is being written.
    Damaged,
    Whole(Value),
}

impl HomeFile {
    pub fn all(policy: &Policy, harness: &Harness) -> Vec<Self> {
        let mut places = indexmap::IndexMap::<_, Vec<_>>::new();
        for (provider, login) in &policy.logins {
            for file in &login.value.files {
                places.entry(&file.path).or_default().push((provider.clone(), file.clone()));
            }
        }
        let locate = |(path, places): (&PathBuf, _)| {
            let shared = harness.login.iter().find_map(|part| {
                let rest = path.strip_prefix(&part.value).ok()?;
                Some(Path::new(&stored_part_name(&part.value)).iter().chain(rest).collect())
            });
            let is_shared = shared.is_some();
            let (root, below) = match shared {
                Some(below) => (policy.dirs.login(&harness.name), below),
                None => {
                    let own = policy.dirs.project(&policy.workspace).join("harness").join(&harness.name);
                    (own.join("home"), path.clone())
                }
            };
            Self { path: path.clone(), is_shared, root, below, places }
        };
        places.into_iter().map(locate).collect()
    }

    pub fn host_path(&self) -> PathBuf {
        self.root.join(&self.below)
    }

    fn open(&self, access: OFlags) -> io::Result<File> {
        let flags = access | OFlags::NONBLOCK | OFlags::NOCTTY;
        let file = File::from(open_exact(File::open(&self.root)?, &self.below, flags)?);
        if file.metadata()?.is_file() { Ok(file) } else { Err(io::ErrorKind::InvalidInput.into()) }
    }

    pub fn read(&self) -> Content {
        let mut bytes = Vec::new();
        match self.open(OFlags::RDONLY).and_then(|file| file.take(MAX_SIZE).read_to_end(&mut bytes)) {
            Ok(_) => {}
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Content::Absent,
            Err(_) => return Content::Damaged,
        }
        let text = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes);
        serde_json::from_slice(text).map_or(Content::Damaged, Content::Whole)
    }

    pub fn is_empty(&self) -> bool {
        self.open(OFlags::RDONLY).and_then(|file| file.metadata()).is_ok_and(|status| status.len() == 0)
    }

    /// In place, since live runs may have it mounted. One write covers all of the old text, so
    /// that the file is whole whenever we are killed.
    pub fn write(&self, document: &Value) -> Result<()> {
        let overwrite = || {
            let (file, mut text) = (self.open(OFlags::WRONLY)?, serde_json::to_vec_pretty(document)?);
            let length = text.len() as u64;
            text.resize(length.max(file.metadata()?.len().min(MAX_SIZE)) as usize, b' ');
            file.write_all_at(&text, 0)?;
            file.set_len(length)
        };
        overwrite().with_context(|| format!("cannot write {}", printable_path(&self.host_path())))
    }

    /// Removes it, or empties it if it is a mount point in boxes.
    pub fn clear(&self) -> Result<()> {
        let remove = || match self.below.parent().filter(|parent| !parent.as_os_str().is_empty()) {
            Some(parent) => {
                let parent = open_exact(File::open(&self.root)?, parent, OFlags::DIRECTORY)?;
                let name = self.below.file_name().unwrap_or_default();
                Ok(rustix::fs::unlinkat(parent, name, AtFlags::empty())?)
            }
            None => self.open(OFlags::WRONLY)?.set_len(0),
        };
        remove().with_context(|| format!("cannot remove {}", printable_path(&self.host_path())))
    }

    /// Takes the real credentials out of the document, and leaves their placeholders.
    pub fn extract(&self, document: &mut Value) -> Vec<Credential> {
        let mut found = Vec::new();
        for (provider, LoginFile { tokens: pointers, .. }) in &self.places {
            let text = |pointer: &str| document.pointer(pointer)?.as_str().filter(|text| is_real(text));
            let tokens: BTreeMap<_, _> = pointers
                .iter()
                .filter_map(|(field, pointer)| Some(((*field).to_owned(), text(pointer)?.to_owned())))
                .collect();
            let is_credential =
                tokens.contains_key(REFRESH_TOKEN) || tokens.values().any(|it| looks_like_a_key(it));
            if !is_credential {
                continue;
            }
            let credential = Credential::new(provider, tokens, Fields::new());
            for (field, pointer) in pointers {
                if let Some((place, placeholder)) =
                    document.pointer_mut(pointer).zip(credential.placeholder(field))
                {
                    *place = placeholder.into();
                }
            }
            found.push(credential);
        }
        found
    }
}

/// Blanks the credentials that no provider declares, and returns their JSON Pointers.
pub fn blank_undeclared(document: &mut Value) -> Vec<String> {
    let mut pointers = Vec::new();
    for (index, item) in document.as_array_mut().into_iter().flatten().enumerate() {
        pointers.extend(blank_undeclared(item).iter().map(|below| format!("/{index}{below}")));
    }
    for (name, value) in document.as_object_mut().into_iter().flatten() {
        let is_named = CREDENTIAL_NAMES.contains(&name.to_ascii_lowercase().replace('_', "").as_str());
        if is_named && value.as_str().is_some_and(|text| is_real(text) && looks_like_a_key(text)) {
            *value = "".into();
            pointers.push(format!("/{name}"));
        }
        pointers.extend(blank_undeclared(value).iter().map(|below| format!("/{name}{below}")));
    }
    pointers
}

fn is_real(text: &str) -> bool {
    !text.is_empty() && !text.contains("agentbox")
}

/// In a key's place, harnesses also accept a variable's name, a template or a command.
fn looks_like_a_key(text: &str) -> bool {
    text.len() >= 8
        && !text.starts_with(['!', '$', '{'])
        && text.bytes().all(|byte| byte.is_ascii_graphic())
        && text.contains(|c: char| c.is_ascii_lowercase())
}
