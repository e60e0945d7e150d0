//! `agentbox logout`

use anyhow::{Result, ensure};

use crate::policy::{self, Request, profiles};
use crate::state::Dirs;
use crate::text::printable;

/// Forget a harness's login, in every project
///
/// Removes the tokens that agentbox keeps for it, and the placeholders in its login files. Live runs
/// lose the login at once. The provider isn't told: log out in the harness to have it revoked.
///
/// Examples:
///   agentbox logout claude
#[derive(Debug, clap::Args)]
#[command(verbatim_doc_comment)]
pub struct Args {
    /// The harness: its profile's name, or else its command's
    name: String,
}

pub fn main(Args { name }: Args) -> Result<u8> {
    crate::control::client::refuse_in_box("logout")?;
    let (dirs, shown) = (Dirs::from_env()?, printable(&name));
    ensure!(
        !name.is_empty() && !name.contains('/'),
        "`{shown}` is no harness's name: write one such as claude"
    );
    let harnesses: Vec<_> = profiles::ALL.iter().filter(|it| it.is_harness()).map(|it| it.name).collect();
    let policy = if harnesses.contains(&name.as_str()) {
        // A login belongs to no project, so none may have a say.
        let nowhere = tempfile::tempdir()?;
        let (workspace, profiles) = (Some(nowhere.path().to_owned()), vec![name.clone()]);
        Some(policy::load(&Request { workspace, profiles, ..Request::default() })?)
    } else {
        None
    };
    let found = crate::logins::log_out(&dirs, &name, policy.as_ref())?;
    ensure!(
        found || policy.is_some() || dirs.login(&name).exists(),
        "no login is kept for `{shown}`; the harnesses with a profile are {}",
        harnesses.join(", ")
    );
    if found {
        super::say(format_args!("logged out of {shown}"));
    } else {
        super::say(format_args!("no login is kept for {shown}"));
    }
    Ok(0)
}
