//! Recognises the content of the programs in `exec.deny`.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::sync::{Arc, Mutex};

use crate::fd::FileId;
use crate::lock;

/// The hashes of read-only files that had to be compared with a denied program.
#[derive(Default)]
pub struct DeniedContent(Mutex<HashMap<FileId, Arc<str>>>);

impl DeniedContent {
    pub fn hash(&self, file: &File) -> io::Result<Arc<str>> {
        let stat = rustix::fs::fstat(file)?;
        let known = || lock(&self.0);
        if let Some(hash) = known().get(&crate::fd::identity(&stat)) {
            return Ok(Arc::clone(hash));
        }
        let (hash, _) = crate::hash::read_hashed(file, stat.st_size.unsigned_abs(), |_| Ok(()))?;
        known().insert(crate::fd::identity(&stat), Arc::clone(&hash));
        Ok(hash)
    }
}
