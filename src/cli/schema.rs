//! `agentbox schema`

use anyhow::Result;

use super::output::print;
use crate::policy::syntax;

/// Print the JSON Schema of a policy file, for editors
///
/// Examples:
///   agentbox schema > agentbox.schema.json    Then start the policy with `#:schema agentbox.schema.json`
#[derive(Debug, clap::Args)]
#[command(verbatim_doc_comment)]
pub struct Args {}

pub fn main(_args: Args) -> Result<u8> {
    print(syntax::SCHEMA)?;
    Ok(0)
}
