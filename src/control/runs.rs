//! The directory that each run has under the state directory.

use std::path::PathBuf;

use anyhow::Result;

use crate::policy::Policy;

/// A new run's directory. The run counts as live while this exists.
pub struct Registration {
    pub id: String,
    pub dir: PathBuf,
}

pub fn register(policy: &Policy) -> Result<Registration> {
    let id = std::process::id().to_string();
    let dir = policy.dirs.runs().join(&id);
    crate::state::create_private_dir(&dir)?;
    Ok(Registration { id, dir })
}
