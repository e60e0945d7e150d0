//! `[host.NAME]`

use anyhow::{Context as _, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use super::keys::Context;
use super::shapes::{ByName, raw};
use super::shown::Shown;

pub type HostCommands = ByName<WrittenCommand, String, HostCommand>;

#[derive(Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct WrittenCommand {
    /// A program and its arguments, where {1} is the caller's first.
    pub command: Vec<String>,
    /// One whole-match regular expression for each of the caller's arguments.
    #[serde(default)]
    pub args: Vec<String>,
    /// Whether each call needs approval.
    #[serde(default)]
    pub ask: bool,
}

raw!(WrittenCommand);

#[derive(Debug, Clone)]
pub struct HostCommand {
    pub command: Vec<String>,
    /// Valid `regex_lite` patterns, as written.
    pub args: Vec<String>,
    pub ask: bool,
}

impl Shown for HostCommand {
    fn shown(&self) -> Value {
        let Self { command, args, ask } = self;
        json!({ "command": command, "args": args, "ask": ask })
    }
}

pub fn check(context: &Context<'_>, name: &str, written: &WrittenCommand) -> Result<(String, HostCommand)> {
    let is_word = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    ensure!(is_word && !name.is_empty() && !name.starts_with('-'), "a name has letters, digits, - and _");
    for (number, pattern) in (1..).zip(&written.args) {
        let is_used = written.command.iter().any(|word| word.contains(&format!("{{{number}}}")));
        ensure!(is_used, "`command` has no {{{number}}} for the pattern `{pattern}`");
        regex_lite::Regex::new(pattern)
            .with_context(|| format!("`{pattern}` is not a regular expression"))?;
    }
    for (position, word) in written.command.iter().enumerate() {
        for number in word.split('{').skip(1).filter_map(|rest| rest.split_once('}')?.0.parse::<usize>().ok())
        {
            ensure!(position > 0, "the program must be fixed, so it can't hold {{{number}}}");
            ensure!((1..=written.args.len()).contains(&number), "{{{number}}} has no pattern in `args`");
        }
    }
    Ok((
        name.to_owned(),
        HostCommand {
            command: context.anchors.command(&written.command)?,
            args: written.args.clone(),
            ask: written.ask,
        },
    ))
}
