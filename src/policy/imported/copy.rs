//! Makes the box's copy of a file or a variable, with placeholders for the mirrors' credentials and
//! without any others.

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::*;

use super::formats::format::Format;
use super::mirror::{Mirror, split_url, words};
use super::model::{Imported, Outcome};
use super::pattern::{capture, capture_one, is_same_key, matches, normal};
use super::survey::{Kind, Source, Survey, reference};
use crate::policy::CarriedSecret;
use crate::policy::credential::{holds_secret, looks_secret};
use crate::policy::network::{is_loopback_host, percent_decode};

const CREDENTIAL: &str = "a credential";
const UNNEEDED: &str = "a credential that no open mirror needs: see settings.extra_mirrors";
const NOT_UTF8: &str = "it isn't UTF-8: save the file in that encoding";

pub struct Copier<'a> {
    pub survey: &'a Survey<'a>,
    /// The registries that the box can reach. No other gets a credential.
    pub open: &'a [Mirror],
    /// From `settings.extra_mirrors`.
    pub extra: &'a [Mirror],
    pub imported: &'a mut Imported,
    pub secrets: &'a mut Vec<CarriedSecret>,
}

fn names_a_proxy(key: &str) -> bool {
    let key = normal(key).replace('_', "");
    key.contains("proxy") && !key.contains("noproxy") && !key.contains("nonproxy")
}

impl Copier<'_> {
    pub fn copy(&mut self, source: &Source<'_>) -> Result<()> {
        match &source.kind {
            Kind::Variable => {
                let Some(value) =
                    source.settings.first().and_then(|(key, value)| self.edit(source, key, value))
                else {
                    return Ok(());
                };
                self.imported.variables.insert(source.name.clone(), value);
            }
            Kind::File { file, located, text } => {
                let copy = file.format.rewrite(text, &mut |key, value| self.edit(source, key, value))?;
                if copy.is_empty() && file.format == Format::Netrc {
                    return Ok(());
                }
                self.add_file(file.format, &located.target, copy);
            }
        }
        self.imported.note(self.survey.name, Outcome::Copied, source.name.clone(), None);
        Ok(())
    }

    /// Several tools read one netrc, each for its own mirrors.
    fn add_file(&mut self, format: Format, target: &std::path::Path, copy: String) {
        let content = self.imported.files.entry(target.into()).or_default();
        if format != Format::Netrc {
            *content = copy.into();
            return;
        }
        for line in copy.split_inclusive('\n') {
            if memchr::memmem::find(content, line.as_bytes()).is_none() {
                content.extend(line.as_bytes());
            }
        }
    }

    fn edit(&mut self, source: &Source<'_>, key: &str, value: &str) -> Option<String> {
        let (name, tool) = (self.survey.name, self.survey.tool);
        let subject = match source.kind {
            Kind::Variable => source.name.clone(),
            // A line that is no setting may be a stray token.
            _ if holds_secret(key) => format!("a key of {}", source.name),
            _ => format!("{key} of {}", source.name),
        };
        let edited = if holds_secret(key) {
            Err(anyhow::anyhow!(CREDENTIAL))
        } else if let Some((_, usable)) = tool.providers.iter().find(|(it, _)| capture_one(it, key).is_some())
        {
            if value != usable {
                self.leave_out_login(subject);
            }
            return Some(usable.clone());
        } else if matches(&tool.unusable, key) {
            self.leave_out_login(subject);
            return None;
        } else if matches(&tool.omit, key) || matches(&tool.roots, key) {
            // Maven's proxy is an element, which has no value of its own.
            let is_set = !["", "false", "null"].contains(&value) || source.format() == Some(Format::Xml);
            if is_set && matches(&tool.omit, key) && names_a_proxy(key) {
                self.imported
                    .miss_proxy(|name| self.survey.policy.host_variable(name).is_some(), &source.name);
            }
            Err(anyhow::anyhow!("the box has its own"))
        } else if let Some(mirrors) = self.mirrors_of_credential(key, value) {
            let is_needed = !mirrors.is_empty();
            let edited = self.credential(source, &subject, key, value, &mirrors);
            return edited.map_err(|error| self.leave_out(subject, &format!("{error:#}"), is_needed)).ok();
        } else if matches(&tool.mirrors, key) {
            self.urls(source, &subject, value)
        } else {
            self.ordinary(source, key, value)
        };
        edited.map_err(|error| self.imported.leave_out(name, subject, &format!("{error:#}"))).ok()
    }

    fn leave_out_login(&mut self, subject: String) {
        let is_private = |mirror: &Mirror| !self.survey.tool.public.contains(&mirror.endpoint.host);
        let reason = "that way of logging in doesn't work in a box; give the registry a token";
        self.leave_out(subject, reason, self.open.iter().any(is_private));
    }

    fn leave_out(&mut self, subject: String, reason: &str, aloud: bool) {
        if aloud {
            self.imported.leave_out_aloud(self.survey.name, subject, reason);
        } else {
            self.imported.leave_out(self.survey.name, subject, reason);
        }
    }

    fn ordinary(&mut self, source: &Source<'_>, key: &str, value: &str) -> Result<String> {
        if let Kind::File { file, .. } = &source.kind
            && let Some(only) = &file.only
        {
            ensure!(matches(only, key), "it may be a credential");
        }
        let mut rest = value;
        while let Some((_, (variable, _), after)) = reference(source, rest) {
            ensure!(!looks_secret(variable), CREDENTIAL);
            rest = after;
        }
        let expanded = self.survey.expand(source, value)?;
        ensure!(!expanded.contains(char::REPLACEMENT_CHARACTER), NOT_UTF8);
        ensure!(!holds_secret(&expanded), CREDENTIAL);
        if let Some(("", (variable, None), "")) = reference(source, value)
            && source.format() == Some(Format::Gradle)
        {
            self.imported.variables.insert(variable.into(), expanded.clone());
        }
        Ok(expanded)
    }

    /// `None` if the setting is no credential.
    fn mirrors_of_credential(&self, key: &str, value: &str) -> Option<Vec<Mirror>> {
        let tool = self.survey.tool;
        let settings = self.survey.sources.iter().flat_map(|source| &source.settings);
        let referring = settings.filter(|(_, value)| value == key);
        let mut names: Vec<_> = referring.filter_map(|(key, _)| capture(&tool.references, key)).collect();
        names.extend(capture(&tool.credentials, key));
        let last_part = key.rsplit(['.', ':']).next().unwrap_or(key);
        let says_nothing = ["", "true", "false"].iter().any(|word| value.eq_ignore_ascii_case(word));
        if names.is_empty() && (says_nothing || !looks_secret(last_part)) {
            return None;
        }
        let belongs = |mirror: &&Mirror| {
            names.iter().any(|name| is_same_key(name, &mirror.name) || mirror.is_within(name))
        };
        Some(self.open.iter().filter(belongs).cloned().collect())
    }

    fn credential(
        &mut self,
        source: &Source<'_>,
        subject: &str,
        key: &str,
        value: &str,
        mirrors: &[Mirror],
    ) -> Result<String> {
        let variable =
            reference(source, value).filter(|(before, _, after)| before.is_empty() && after.is_empty());
        let variable = variable.map(|(_, (name, _), _)| name);
        let policy = self.survey.policy;
        // The policy has its own plan for that variable.
        if variable.is_some_and(|name| policy.secrets.contains_key(name) || policy.env.set.contains_key(name))
        {
            return Ok(value.into());
        }
        ensure!(!mirrors.is_empty(), UNNEEDED);
        let value = self.survey.expand(source, value)?;
        let is_encrypted =
            source.format() == Some(Format::Xml) && value.contains('{') && value.ends_with('}');
        ensure!(!is_encrypted, "it is encrypted; write ${{env.NAME}} in its place");
        let tool = self.survey.tool;
        let is_pair = matches(&tool.pairs, key);
        let is_encoded = matches(&tool.base64, key) && !(is_pair && value.contains(':'));
        let plain = if is_encoded {
            let bytes = BASE64_STANDARD_NO_PAD.decode(value.trim_end_matches('=')).ok();
            bytes.and_then(|bytes| String::from_utf8(bytes).ok()).context("it is not valid base64")?
        } else {
            value
        };
        let text = if is_pair {
            self.pair(subject, &plain, mirrors, None)?
        } else {
            self.hold(subject, &plain, mirrors)?
        };
        let text = if is_encoded { BASE64_STANDARD.encode(text) } else { text };
        // A project's own file often refers to the same variable.
        self.imported.variables.extend(variable.map(|name| (name.into(), text.clone())));
        Ok(text)
    }

    /// `USER:PASSWORD`, of which either may be the token.
    fn pair(
        &mut self,
        subject: &str,
        pair: &str,
        mirrors: &[Mirror],
        decode: Option<fn(&str) -> String>,
    ) -> Result<String> {
        let (user, password) = pair.split_once(':').unwrap_or((pair, ""));
        let plain = |text: &str| decode.map_or_else(|| text.into(), |decode| decode(text));
        if ["", "x", "x-oauth-basic"].contains(&password) || holds_secret(user) {
            return Ok(self.hold(subject, &plain(user), mirrors)? + &pair[user.len()..]);
        }
        Ok(format!("{user}:{}", self.hold(subject, &plain(password), mirrors)?))
    }

    /// Keeps a value outside, for these mirrors alone, and returns its placeholder.
    fn hold(&mut self, subject: &str, value: &str, mirrors: &[Mirror]) -> Result<String> {
        ensure!(!value.contains(char::REPLACEMENT_CHARACTER), NOT_UTF8);
        let tool = self.survey.tool;
        let is_safe = |mirror: &&Mirror| mirror.scheme == "https" || is_loopback_host(&mirror.endpoint.host);
        let mut placeholder = None;
        for mirror in mirrors.iter().filter(is_safe) {
            let downloads = mirror.paths(&tool.beside, self.extra).into_iter().map(|path| (path, true));
            let posts =
                mirror.posts(&tool.posts).map(|path| (path.trim_end_matches("/**").to_owned(), false));
            for (path, read_only) in posts.chain(downloads) {
                let mut secret = CarriedSecret::new(subject, value, &mirror.url(&path))?;
                (secret.tools, secret.read_only) = (true, read_only);
                placeholder = Some(secret.placeholder());
                self.secrets.push(secret);
            }
            let reason = Some(format!("for {}/", mirror.url(&mirror.path)));
            self.imported.note(self.survey.name, Outcome::Placeholder, subject.into(), reason);
        }
        placeholder.context("a credential needs https")
    }

    /// A value that lists registries, with a placeholder for each password in it.
    fn urls(&mut self, source: &Source<'_>, subject: &str, value: &str) -> Result<String> {
        let mut copy = String::new();
        for (index, (word, separator)) in words(&self.survey.expand(source, value)?).enumerate() {
            let subject = if index == 0 { subject.into() } else { format!("{subject} (part {})", index + 1) };
            let edited = match split_url(word) {
                Some((before, url)) => format!("{before}{}", self.url(source, subject, url)?),
                None if holds_secret(word) => bail!(CREDENTIAL),
                None => word.into(),
            };
            copy.extend([&edited, separator]);
        }
        Ok(copy)
    }

    fn url(&mut self, source: &Source<'_>, subject: String, url: &str) -> Result<String> {
        let mirror = Mirror::parse("", url, &source.name)?;
        let (scheme, mut rest) = url.split_once("://").unwrap_or_default();
        if let Some((start, query)) = rest.split_once('?')
            && holds_secret(query)
        {
            self.leave_out(
                format!("the query in {subject}"),
                "a credential there can't be a placeholder",
                true,
            );
            rest = start;
        }
        let authority = rest.split('/').next().unwrap_or_default();
        let Some((user, _)) = authority.rsplit_once('@') else { return Ok(format!("{scheme}://{rest}")) };
        let rest = &rest[user.len() + 1..];
        let is_open =
            self.open.iter().any(|open| open.endpoint == mirror.endpoint && open.path == mirror.path);
        let decode =
            |text: &str| percent_decode(text).map_or(text.into(), |it| String::from_utf8_lossy(&it).into());
        let held = match is_open {
            true => self.pair(&subject, user, &[mirror], Some(decode)),
            false => Err(anyhow::anyhow!(UNNEEDED)),
        };
        match held {
            Ok(user) => Ok(format!("{scheme}://{user}@{rest}")),
            Err(error) => {
                self.leave_out(format!("the password in {subject}"), &format!("{error:#}"), is_open);
                Ok(format!("{scheme}://{rest}"))
            }
        }
    }
}
