//! `[exec]`

use std::path::PathBuf;

use anyhow::Result;

use super::keys::{Context, as_is, table};
use super::shapes::{Denials, Many, One};
use crate::policy::origin::{Origin, Permission, Sourced};
use crate::policy::source::SourceKind;
use crate::policy::values;
use crate::policy::written::AllowAskDeny;

table! {
    /// Which programs may run.
    struct Exec("exec") {
        /// Names or paths of programs that can't be run or read.
        deny: Denials<String, PathBuf> = |context, text| context.anchors.program(text),
        /// Globs of files that are promoted when first run or loaded.
        promote: Many<String, String> = glob,
        /// Whether what a granted linker or compiler made is promoted wherever it lies.
        built: One<bool, bool> = as_is,
        /// What `agentbox promote` does with other files.
        request: One<AllowAskDeny, Permission> = as_is,
        /// Whether ./x.sh runs through its #! interpreter.
        scripts: One<bool, bool> = as_is,
    }
}

impl Exec {
    /// A policy that has narrowed promotion gets `built` only by asking for it.
    pub(in crate::policy) fn settle_built(&mut self) {
        let is_default = |origin: &Origin| matches!(origin, Origin::Profile { name: "default", .. });
        if !is_default(&self.built.origin) {
            return;
        }
        if !self.promote.iter().any(|entry| is_default(&entry.origin)) {
            self.built = Sourced { value: false, origin: Origin::BuiltIn("since exec.promote is reset") };
        } else if self.request.value != Permission::Allow {
            self.built = Sourced { value: false, origin: Origin::BuiltIn("since exec.request isn't allow") };
        }
    }
}

/// Relative to the workspace, absolute, or starting with `~/` for the box's private home.
fn glob(context: &Context<'_>, text: &str) -> Result<String> {
    let glob = context.anchors.promote_glob(text)?;
    // A test parses the built-in ones, so that no start has to.
    if matches!(context.source.kind, SourceKind::File(_)) {
        values::parse_glob(&glob)?;
    }
    Ok(glob)
}
