//! `[harness]`

use std::num::NonZeroU16;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::keys::{Context, as_is, host, path, port, table};
use super::shapes::{ByName, Many, One};
use crate::policy::network::HostPattern;
use crate::policy::values;

table! {
    /// The agent's own tier, above the tools that it starts.
    struct Harness("harness") {
        /// Names or paths of what stays in the harness tier besides CMD.
        programs: Many<String, PathBuf> = |context, text| context.anchors.program(text),
        /// Arguments put between CMD and yours.
        args: Many<String, String> = |_, text| values::plain_text(text),
        /// Arguments and NAME=VALUE entries that make a start of the harness's own program a tool.
        as_tool: Many<String, String> = |_, text| values::plain_text(text),
        /// Variables copied from the host for the harness alone; * matches any run of characters.
        pass: Many<String, String> = |_, name| values::variable_pattern(name),
        /// Variables for the harness alone. A leading ~/ is its home.
        env: ByName<String, String, String> = |_, name, value| values::assignment(name, value),
        /// Paths in your home that are copied into the harness's at each start, never back.
        copy: Many<String, PathBuf> = copied_path,
        /// Contents of files written into the harness's home where absent.
        seed: ByName<String, PathBuf, String> = |context, path, text| Ok((in_home(context, path)?, text.into())),
        /// Directories of the harness's home that all projects share.
        login: Many<String, PathBuf> = in_home,
        /// Parts of `login` that each project keeps for itself.
        history: Many<String, PathBuf> = in_home,
        /// Parts of the harness's home that tools may use.
        share: Many<String, PathBuf> = in_home,
        /// Paths elsewhere that tools don't see. {uid} is your user id.
        private: Many<String, PathBuf> = private_path,
        /// Project code that loads into the harness: hidden until `agentbox trust`, then protected.
        plugins: Many<String, PathBuf> = path,
        /// Hosts for the harness alone.
        allow: Many<String, HostPattern> = host,
        /// Hosts that are refused without a question or a mention.
        telemetry: Many<String, HostPattern> = host,
        /// Ports of the harness, such as its login callback, reachable on the host's loopback.
        publish: Many<NonZeroU16, u16> = port,
        /// false: one tier, for machines without the seccomp listener.
        tiers: One<bool, bool> = as_is,
    }
    derived {
        /// The harness profile's name, else CMD's file name; safe as a file name.
        name: String,
        /// Whether `trust` accepted what `plugins` holds now.
        plugins_trusted: bool,
    }
}

/// Relative to the harness's home.
fn in_home(_: &Context<'_>, text: &str) -> Result<PathBuf> {
    values::in_harness_home(text)
}

fn private_path(context: &Context<'_>, text: &str) -> Result<PathBuf> {
    path(context, &text.replace("{uid}", &rustix::process::getuid().to_string()))
}

fn copied_path(Context { anchors, .. }: &Context<'_>, text: &str) -> Result<PathBuf> {
    let path = anchors.path(text)?;
    let is_in_home = text.starts_with(['~', '/']) && path.starts_with(anchors.home) && path != anchors.home;
    ensure!(
        is_in_home,
        "`{text}` must be below your home, as ~/NAME: it goes to the same place in the harness's"
    );
    Ok(path)
}
