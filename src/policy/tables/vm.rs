//! `[vm]`

use std::num::NonZeroU64;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::keys::{Context, as_is, duration, path, table};
use super::shapes::{Maybe, Scalar};
use crate::policy::values;

table! {
    /// The guest of `run --vm`.
    struct Vm("vm") {
        /// The guest's kernel. Absent: the host's.
        kernel: Maybe<String, PathBuf> = path,
        /// The directory of its modules, which holds modules.builtin. Absent: found from the kernel's name.
        modules: Maybe<String, PathBuf> = path,
        /// Such as "8G".
        memory: Scalar<String, Option<u64>> = memory,
        /// Absent: as many as the host has.
        cpus: Scalar<NonZeroU64, Option<u64>> = as_is,
        /// Run without KVM, which is slow, and no security boundary.
        emulate: Maybe<bool, bool> = as_is,
        /// How long the guest may take to boot, or be silent later, such as "60s".
        timeout: Scalar<String, Option<Duration>> = duration,
    }
}

fn memory(_: &Context<'_>, text: &str) -> Result<u64> {
    let bytes = values::size(text)?;
    ensure!(bytes >= 256 << 20, "a guest doesn't boot with less than 256M");
    Ok(bytes)
}
