//! Reads one tool's files and variables, and finds the registries that they name.

use std::path::Path;

use anyhow::{Context, Result};

use super::formats::format::Format;
use super::mirror::{Mirror, split_url, words};
use super::model::{Imported, Outcome};
use super::pattern::{capture, capture_one, is_same_key, matches};
use super::sources::{self, Located, Standing};
use crate::policy::Policy;
use crate::policy::network::wildcard_matches;
use crate::policy::tables::settings::{File, Tool};

/// A file or a variable.
pub struct Source<'a> {
    /// For messages.
    pub name: String,
    pub kind: Kind<'a>,
    pub standing: Standing,
    pub settings: Vec<(String, String)>,
}

pub enum Kind<'a> {
    File { file: &'a File, located: Located, text: String },
    Variable,
}

impl Source<'_> {
    pub fn format(&self) -> Option<Format> {
        match &self.kind {
            Kind::File { file, .. } => Some(file.format),
            Kind::Variable => None,
        }
    }

    /// Whether the box gets it, as a copy or as it is.
    pub fn comes_in(&self) -> bool {
        matches!(self.standing, Standing::Private | Standing::Granted)
    }
}

pub struct Survey<'a> {
    pub policy: &'a Policy,
    pub name: &'a str,
    pub tool: &'a Tool,
    pub sources: Vec<Source<'a>>,
    /// Public ones too.
    pub mirrors: Vec<Mirror>,
    /// The first source whose choice of registries can't be carried.
    pub lost: Option<String>,
    /// Whether a registry that is no web server is out of the box's reach.
    pub lacks_a_registry: bool,
}

impl<'a> Survey<'a> {
    pub fn new(policy: &'a Policy, name: &'a str, tool: &'a Tool, imported: &mut Imported) -> Self {
        let mut survey = Self {
            policy,
            name,
            tool,
            sources: Vec::new(),
            mirrors: Vec::new(),
            lost: None,
            lacks_a_registry: false,
        };
        for file in &tool.files {
            for located in sources::locate(policy, &file.path, &file.from) {
                survey.add_file(file, located, imported);
            }
        }
        survey.add_variables();
        survey.find_mirrors(imported);
        survey
    }

    fn add_file(&mut self, file: &'a File, located: Located, imported: &mut Imported) {
        let is_same = |source: &Source<'_>| matches!(&source.kind, Kind::File { located: it, .. } if it.target == located.target);
        if self.sources.iter().any(is_same) {
            return;
        }
        let name = sources::shown(self.policy, &located.named);
        let mut settings = Vec::new();
        let text = sources::read_text(&located.real).and_then(|text| {
            file.format.rewrite(&text, &mut |key, value| {
                settings.push((key.to_owned(), value.to_owned()));
                Some(value.into())
            })?;
            Ok(text)
        });
        match text {
            Ok(_) if file.format == Format::Opaque && located.standing == Standing::Granted => {
                imported.note(
                    self.name,
                    Outcome::Granted,
                    name,
                    Some("as it is, with any credential in it".into()),
                );
            }
            Ok(_)
                if file.format == Format::Opaque
                    && settings
                        .iter()
                        .any(|(line, value)| self.replaces(line, value) && !self.names_public(line)) =>
            {
                self.lose(name, "it names a registry, in a format that can't be carried", imported);
            }
            Ok(_) if file.format == Format::Opaque => {
                imported.leave_out(self.name, name, "its format can't be carried")
            }
            Ok(text) if file.format == Format::Gradle && !text.contains("repositories") => {
                imported.leave_out(self.name, name, "it is a program that sets no repository");
            }
            Ok(text) => {
                let (standing, included) = (located.standing, self.included(&located, &settings));
                self.sources.push(Source {
                    name,
                    kind: Kind::File { file, located, text },
                    standing,
                    settings,
                });
                included.into_iter().for_each(|located| self.add_file(file, located, imported));
            }
            // It holds logins alone, so it can't have chosen a registry.
            Err(error) if file.format == Format::Netrc => {
                imported.leave_out(self.name, name, &format!("{error:#}"))
            }
            Err(error) => self.lose(name, &format!("{error:#}"), imported),
        }
    }

    /// Whoever can write a file mustn't choose which of the host's files are read.
    fn included(&self, file: &Located, settings: &[(String, String)]) -> Vec<Located> {
        let may_include = matches!(file.standing, Standing::Private | Standing::Granted);
        let paths = settings.iter().filter(|(key, _)| may_include && matches(&self.tool.includes, key));
        let found = paths.filter_map(|(_, path)| {
            let beside = |file: &Path| Some(sources::absolute(self.policy, path.as_ref(), file.parent()?));
            sources::judge(self.policy, beside(&file.named)?, beside(&file.target)?)
        });
        found.collect()
    }

    fn add_variables(&mut self) {
        let policy = self.policy;
        // A policy that resets `env.pass` wants no variable that it didn't name.
        let takes_defaults = policy.env.pass.iter().any(|entry| !entry.origin.is_users());
        let patterns: Vec<_> = self.tool.variables.iter().map(|it| it.to_ascii_uppercase()).collect();
        for name in policy.host_env.keys().filter_map(|name| name.to_str()) {
            let upper = name.to_ascii_uppercase();
            let is_own = patterns.iter().any(|pattern| wildcard_matches(pattern, &upper));
            let is_settled = policy.env.set.contains_key(name) || policy.secrets.contains_key(name);
            let Some(value) = policy.host_variable(name).filter(|_| is_own && !is_settled) else { continue };
            let standing = if policy.env.pass.iter().any(|entry| wildcard_matches(&entry.value, name)) {
                Standing::Granted
            } else if takes_defaults {
                Standing::Private
            } else {
                Standing::Denied
            };
            let key =
                if upper.starts_with(&self.tool.prefix) { &name[self.tool.prefix.len()..] } else { name };
            let settings = vec![(key.into(), value.into())];
            self.sources.push(Source { name: name.into(), kind: Kind::Variable, standing, settings });
        }
    }

    fn lose(&mut self, source: String, reason: &str, imported: &mut Imported) {
        let public =
            self.tool.public.first().map(|host| format!("; {host} stays closed")).unwrap_or_default();
        imported.leave_out_aloud(self.name, source.clone(), &format!("{reason}{public}"));
        self.lost.get_or_insert(source);
    }

    /// Each source's settings, but for those that another's override.
    pub fn settings(&self) -> impl Iterator<Item = (&Source<'a>, &str, &str)> {
        let sources = self.sources.iter();
        let all =
            sources.flat_map(|source| source.settings.iter().map(move |(key, value)| (source, key, value)));
        all.filter(|(source, key, _)| !self.is_overridden(source, key))
            .map(|(source, key, value)| (source, key.as_str(), value.as_str()))
    }

    /// A variable overrides a file, and the user's default registry overrides the machine's.
    fn is_overridden(&self, source: &Source<'_>, key: &str) -> bool {
        let is_users = |source: &Source<'_>| matches!(source.kind, Kind::File { file, .. } if file.path.starts_with('~'));
        let outranks = |other: &&Source<'_>| match (&source.kind, &other.kind) {
            (Kind::Variable, _) => false,
            (_, Kind::Variable) => true,
            _ => {
                !is_users(source)
                    && is_users(other)
                    && source.format() == other.format()
                    && matches(&self.tool.replaces, key)
            }
        };
        let mut higher = self.sources.iter().filter(outranks).flat_map(|other| &other.settings);
        higher.any(|(other, _)| is_same_key(other, key))
    }

    fn find_mirrors(&mut self, imported: &mut Imported) {
        let (mut mirrors, mut losses) = (Vec::new(), Vec::new());
        for source in self.sources.iter().filter(|source| !source.comes_in()) {
            let reason = match (source.standing, &source.kind) {
                (Standing::Alterable, _) => "the box can change it, so it counts as the project's",
                (Standing::Above, _) => "it is neither yours nor the project's; grant it with --read",
                (_, Kind::Variable) => "the policy resets env.pass",
                _ => "filesystem.deny covers it",
            };
            let chooses = |(key, value): &(String, String)| self.chooses_registry(key, value);
            if self.is_seen_as_it_is(source) {
                let reason = Some("as it is; the box can change it, so it opens no host".into());
                imported.note(self.name, Outcome::Granted, source.name.clone(), reason);
            } else if source.settings.iter().any(chooses) {
                losses.push((source.name.clone(), reason.to_owned()));
            } else if source.standing != Standing::Denied {
                imported.leave_out_aloud(self.name, source.name.clone(), reason);
            } else {
                imported.leave_out(self.name, source.name.clone(), reason);
            }
        }
        let warned = imported.losses;
        for (source, key, value) in self.settings().filter(|(source, ..)| source.comes_in()) {
            let Some(name) = capture(&self.tool.mirrors, key).filter(|_| !self.is_blocker(source, key))
            else {
                continue;
            };
            let subject = format!("{key} of {}", source.name);
            match self.expand(source, value).and_then(|value| self.mirrors_in(name, &value, source, imported))
            {
                Ok(found) => mirrors.extend(found),
                Err(error) => losses.push((subject, format!("{error:#}"))),
            }
        }
        self.mirrors = mirrors;
        self.lacks_a_registry = imported.losses > warned;
        for (subject, reason) in losses {
            self.lose(subject, &reason, imported);
        }
    }

    /// A write grant that shows the file at its own path, where its tool finds it.
    fn is_seen_as_it_is(&self, source: &Source<'_>) -> bool {
        let Kind::File { located, .. } = &source.kind else { return false };
        let mut writable =
            self.policy.filesystem.write.iter().map(|it| &it.value).chain([&self.policy.workspace]);
        source.standing == Standing::Alterable && writable.any(|area| located.target.starts_with(area))
    }

    fn names_public(&self, text: &str) -> bool {
        let hosts = text.split("//").skip(1).filter_map(|rest| rest.split(['/', ':', '"', '\'', ',']).next());
        let hosts: Vec<_> = hosts.map(|host| host.trim().to_ascii_lowercase()).collect();
        !hosts.is_empty() && hosts.iter().all(|host| self.tool.public.contains(host))
    }

    fn chooses_registry(&self, key: &str, value: &str) -> bool {
        let makes_private = self.tool.private.keys().any(|it| capture_one(it, key).is_some());
        !self.names_public(value)
            && (matches(&self.tool.mirrors, key) || makes_private || self.replaces(key, value))
    }

    pub fn replaces(&self, key: &str, value: &str) -> bool {
        self.tool.replaces.iter().any(|condition| match condition.split_once('=') {
            Some((pattern, wanted)) => {
                let is_excepted = value.contains("!central");
                capture_one(pattern, key).is_some()
                    && !is_excepted
                    && words(value).any(|(word, _)| word == wanted)
            }
            None => capture_one(condition, key).is_some() && !value.is_empty(),
        })
    }

    /// Maven blocks a repository by giving it a mirror that leads nowhere.
    fn is_blocker(&self, source: &Source<'_>, key: &str) -> bool {
        let blocked = format!("{}.blocked", key.rsplit_once('.').unwrap_or_default().0);
        source.settings.iter().any(|(key, value)| *key == blocked && value == "true")
    }

    fn mirrors_in(
        &self,
        name: &str,
        value: &str,
        source: &Source<'_>,
        imported: &mut Imported,
    ) -> Result<Vec<Mirror>> {
        let mut mirrors = Vec::new();
        for (word, _) in words(value) {
            if let Some((before, url)) = split_url(word) {
                mirrors.push(Mirror::parse(before.strip_suffix('=').unwrap_or(name), url, &source.name)?);
            } else if word.starts_with(['/', '~']) || word.starts_with("file:") {
                let path =
                    sources::absolute(self.policy, word.trim_start_matches("file:").as_ref(), "/".as_ref());
                if path.exists() && !sources::is_granted(self.policy, &path) {
                    let subject =
                        format!("{}, which {} names,", sources::shown(self.policy, &path), source.name);
                    imported.leave_out_aloud(self.name, subject, "grant it with --read");
                }
            } else if word.starts_with(['"', '\'']) && word.contains("://") {
                anyhow::bail!("its URL is in quotes, which {} takes as part of it: remove them", self.name);
            } else if let Some((scheme, _)) = word.split_once("://") {
                let subject = format!("the {scheme}:// registry of {}", source.name);
                imported.leave_out_aloud(
                    self.name,
                    subject,
                    "only HTTP and HTTPS mirrors open by themselves",
                );
            }
        }
        Ok(mirrors)
    }

    /// Puts the host's variables in the place of `${NAME}` and `${NAME:-DEFAULT}`.
    pub fn expand(&self, source: &Source<'_>, value: &str) -> Result<String> {
        let (mut expanded, mut rest) = (String::new(), value);
        while let Some((before, (name, default), after)) = reference(source, rest) {
            let found = self.policy.host_variable(name).or(default);
            expanded.extend([before, found.with_context(|| format!("the variable {name} isn't set"))?]);
            rest = after;
        }
        Ok(expanded + rest)
    }
}

/// A variable's name, and its default.
type Variable<'t> = (&'t str, Option<&'t str>);

/// The text before the first reference to a variable, its name and default, and the text after it.
pub fn reference<'t>(source: &Source<'_>, text: &'t str) -> Option<(&'t str, Variable<'t>, &'t str)> {
    let (before, rest) = text.split_once(&format!("${{{}", source.format()?.variable_prefix()?))?;
    let (inside, after) = rest.split_once('}')?;
    let variable = match (inside.split_once('-'), inside.strip_suffix('?')) {
        (Some((name, default)), _) => (name.trim_end_matches(':'), Some(default)),
        (None, Some(name)) => (name, Some("")),
        (None, None) => (inside, None),
    };
    Some((before, variable, after))
}
