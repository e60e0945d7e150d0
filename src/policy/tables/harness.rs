//! `[harness]`

use std::collections::BTreeMap;
use std::num::NonZeroU16;
use std::path::PathBuf;
use std::str::Split;

use anyhow::{Context as _, Result, ensure};
use serde::de::IntoDeserializer;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::importer::Importer;
use super::keys::{Context, as_is, host, path, port, table};
use super::shapes::{ByName, Many, Name, One, raw};
use super::shown::Shown;
use crate::policy::carry::found::Carried;
use crate::policy::network::{HostPattern, wildcard_matches};
use crate::policy::origin::Sourced;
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
        /// First arguments that need no project, such as --version.
        anywhere: Many<String, String> = |_, text| values::plain_text(text),
        /// Arguments that can't work in a box, each with the reason.
        refuse: ByName<String, String, String> = |_, argument, why| Ok((argument.into(), why.into())),
        /// Variables copied from the host for the harness alone; * matches any run of characters.
        pass: Many<String, String> = |_, name| values::variable_pattern(name),
        /// Variables for the harness alone. A leading ~/ is its home.
        env: ByName<String, String, String> = |_, name, value| values::assignment(name, value),
        /// Paths in your home that are copied into the harness's at each start, never back.
        copy: Many<String, PathBuf> = copied_path,
        /// Where a path of the harness's home is on the host, as $VARIABLE/REST, if that variable is set.
        moved: ByName<String, PathBuf, String> = moved_path,
        /// Copied files that are merged key by key and lose their credentials, or $VARIABLE with JSON in it.
        settings: Many<String, String> = |_, text| values::plain_text(text),
        /// What the keys of the settings mean, as patterns such as mcpServers.*.url.
        keys: ByName<Vec<String>, Meaning, Vec<String>> = |_, name, keys| Ok((Meaning::named(name)?, keys.into())),
        /// The only keys that are copied of a settings file.
        only: ByName<Vec<String>, PathBuf, Vec<String>> = |context, path, keys| Ok((in_home(context, path)?, keys.into())),
        /// Copied directories that tools can read too, such as skills with their scripts.
        assets: Many<String, PathBuf> = in_home,
        /// Directories in `copy` that an installer fills, which are shown read-only instead. A bare name counts at any depth.
        packages: Many<String, String> = |_, text| values::plain_text(text),
        /// Copied files whose @imports come along. A bare name also comes from above the workspace.
        instructions: Many<String, String> = |_, text| values::plain_text(text),
        /// Settings that the harness reads where they are, and Markdown with settings as its front matter. What can't apply of them is named at start.
        checked: Many<String, PathBuf> = pattern,
        /// Project files in which the harness saves your answers. It gets a version of its own, which tools don't see.
        local: Many<String, PathBuf> = path,
        /// Where your conversations are. Those of this project are copied.
        conversations: Many<Conversations, Conversations> = conversations,
        /// Arguments with which the start waits until the conversations are copied.
        resume: Many<String, String> = |_, text| values::plain_text(text),
        /// The file in the harness's home that tells the model about its box: the last that you have, else the first.
        briefing: Many<String, PathBuf> = in_home,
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
        /// Whether trust also covers what the plugins import from the project.
        imports: One<bool, bool> = as_is,
        /// Hosts for the harness alone.
        allow: Many<String, HostPattern> = host,
        /// Hosts that are refused without a question or a mention.
        telemetry: Many<String, HostPattern> = host,
        /// Hosts that the harness tries unasked. Its own refusals there get no mention; those of tools do.
        background: Many<String, HostPattern> = host,
        /// Hosts that it has a tool try as it starts. Refusals there get no mention until the model has called a tool.
        startup: Many<String, HostPattern> = host,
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
        /// What comes along of the user's set-up.
        carried: Carried,
    }
}

/// What a key of a harness's settings is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Meaning {
    /// A command line, or words of one. The scripts that it names come along.
    Commands,
    /// A server that the harness calls. The credentials beside it are for that server.
    Urls,
    /// The name of a variable that holds a credential.
    VariableNames,
    /// A table of variables for the harness itself.
    Variables,
    /// A path from which the harness loads something. In a project's plugin file, trust covers it too.
    Loads,
    /// Text in which `{file:PATH}` stands for that file's content.
    Includes,
    /// Something that restrains the agent: the host's value always holds, and its loss is a warning.
    Guards,
    /// A rule in which `~/` means the user's home. A twin is added with that home spelled as `//PATH`.
    Rules,
    /// A key or text that starts with the path of a copied file, and must name the copy.
    CopiedPaths,
    /// The last characters of an API key that the user has accepted.
    KeyEnds,
    /// Something that stays outside, such as a command that prints a credential.
    Outside,
    /// A switch that starts the harness's own sandbox.
    Sandbox,
}

impl Meaning {
    fn named(name: &str) -> Result<Self> {
        Ok(Self::deserialize(IntoDeserializer::<serde::de::value::Error>::into_deserializer(name))?)
    }
}

impl Name for Meaning {
    fn with_value(&self, keys: &impl Shown) -> Value {
        json!({ json!(self).as_str().unwrap_or_default(): keys.shown() })
    }
}

/// `harness.keys`, for look-ups.
#[derive(Debug, Clone, Copy)]
pub struct Meanings<'a>(pub &'a BTreeMap<Meaning, Sourced<Vec<String>>>);

impl<'a> Meanings<'a> {
    /// Whether the key at this place, or one above it, has that meaning. Lists add no step to a place.
    pub fn covers(self, meaning: Meaning, place: &[String]) -> bool {
        (0..=place.len()).any(|length| self.names(meaning, &place[..length]))
    }

    /// Whether a key below this place can have that meaning.
    pub fn lies_below(self, meaning: Meaning, place: &[String]) -> bool {
        self.rests(meaning, place).any(|mut rest| rest.next().is_some())
    }

    pub fn names(self, meaning: Meaning, place: &[String]) -> bool {
        self.rests(meaning, place).any(|mut rest| rest.next().is_none())
    }

    /// The further steps of each pattern that leads through this place.
    fn rests(self, meaning: Meaning, place: &[String]) -> impl Iterator<Item = Split<'a, char>> {
        let patterns = self.0.get(&meaning).into_iter().flat_map(|patterns| &patterns.value);
        patterns.filter_map(|pattern| {
            let mut steps = pattern.split('.');
            let matches = |key: &String| steps.next().is_some_and(|step| wildcard_matches(step, key));
            place.iter().all(matches).then_some(steps)
        })
    }
}

/// Where a harness keeps conversations, and how those of one project are told from the rest.
#[derive(Debug, Clone, Default, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Conversations {
    /// A directory, a file of lines or a database, relative to the home. {dashed} is the project's path with - for all but letters and digits.
    pub path: String,
    /// Text that stands before the project's path, near the start of each file or of its marker. In a line, a conversation's id may follow it instead.
    pub after: Option<String>,
    /// The name of a file that speaks for its whole directory.
    pub marker: Option<String>,
    /// If the path is an SQLite database: for each table, the query for its rows, with :project and :since.
    #[serde(default)]
    pub rows: BTreeMap<String, String>,
    /// How the harness takes in those rows, or learns of copied files.
    pub importer: Option<Importer>,
}

raw!(Conversations);

impl Shown for Conversations {
    fn shown(&self) -> Value {
        json!(self)
    }
}

fn conversations(context: &Context<'_>, written: &Conversations) -> Result<Conversations> {
    in_home(context, &written.path.replace("{dashed}", "x"))?;
    ensure!(
        written.after.is_some() || !written.rows.is_empty() || written.path.contains("{dashed}"),
        "it would copy every project's conversations: give `after`, or put {{dashed}} in the path"
    );
    if !written.rows.is_empty() {
        ensure!(written.importer.is_some(), "`rows` needs an `importer`, which takes them in");
        ensure!(
            written.rows.values().any(|query| query.contains(":since") && query.contains(":project")),
            "no query in `rows` says what is new in this project: use :since and :project"
        );
    }
    for importer in written.importer.iter() {
        importer.args.iter().try_for_each(|text| values::plain_text(text).map(drop))?;
        importer.env.iter().try_for_each(|(name, value)| values::assignment(name, value).map(drop))?;
    }
    Ok(written.clone())
}

/// Relative to the harness's home.
fn in_home(_: &Context<'_>, text: &str) -> Result<PathBuf> {
    values::in_harness_home(text)
}

fn private_path(context: &Context<'_>, text: &str) -> Result<PathBuf> {
    path(context, &text.replace("{uid}", &rustix::process::getuid().to_string()))
}

/// A path in which `*` stands for any part of a name.
fn pattern(context: &Context<'_>, text: &str) -> Result<PathBuf> {
    let first_open = text.find('*').or_else(|| text.find("{dashed}"));
    let plain = first_open.map_or(text.len(), |open| text[..open].rfind('/').map_or(0, |slash| slash + 1));
    let (start, rest) = text.split_at(plain);
    let start = path(context, if start.is_empty() && !rest.is_empty() { "." } else { start })?;
    Ok(crate::paths::tidy(&start.join(rest)))
}

fn copied_path(context: &Context<'_>, text: &str) -> Result<PathBuf> {
    let (anchors, path) = (context.anchors, pattern(context, text)?);
    ensure!(
        !text.rsplit('/').skip(1).any(|part| part.contains('*')),
        "only the last part of `{text}` may have a *"
    );
    let is_in_home = text.starts_with(['~', '/']) && path.starts_with(anchors.home) && path != anchors.home;
    ensure!(
        is_in_home,
        "`{text}` must be below your home, as ~/NAME: it goes to the same place in the harness's"
    );
    Ok(path)
}

fn moved_path(context: &Context<'_>, path: &str, source: &str) -> Result<(PathBuf, String)> {
    let variable = source.strip_prefix('$').and_then(|rest| rest.split('/').next());
    values::variable(variable.context("write it as $VARIABLE or $VARIABLE/REST")?)?;
    Ok((in_home(context, path)?, source.into()))
}
