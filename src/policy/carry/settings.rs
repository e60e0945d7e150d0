//! Goes through a settings file key by key: takes its credentials out, and notes what it needs.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::credentials::{is_credential, is_opaque, is_variable_name, variables_in};
use super::found::{NeedKind, Subject};
use super::host::{ORIGIN, Reader};
use super::{only, programs};
use crate::box_paths::HARNESS_HOME;
use crate::document::{Format, Node, Table};
use crate::paths::tidy;
use crate::policy::carried::CarriedSecret;
use crate::policy::credential::{holds_secret, looks_secret};
use crate::policy::layer::read_regular;
use crate::policy::network::{Endpoint, Url, is_loopback_host};
use crate::policy::origin::Sourced;
use crate::policy::tables::harness::{Meaning, Meanings};
use crate::policy::tables::secrets::{Secret, SecretSource};
use crate::text::printable;

pub const LARGEST_FILE: u64 = 64 << 20;
const AS_SECRET: &str = "a credential; give it through [secrets]";

/// The copy of a file of the user's. `None` if it can't be made, which is then a loss.
pub fn carry_file(reader: &mut Reader<'_>, real: &Path, target: &Path) -> Option<Node> {
    let source = reader.source_of(target);
    let format = Format::of(target);
    let parsed = read_regular(real, LARGEST_FILE).and_then(|bytes| match reader.harness.only.get(target) {
        Some(patterns) => only::parse(format, &bytes, &patterns.value, &reader.policy.workspace),
        None => format.parse(&bytes),
    });
    let mut node = or_lose(reader, &source, parsed)?;
    let owner = if reader.is_writable(real) { Owner::Project } else { Owner::User };
    Walk::new(reader, &source, owner).root(&mut node);
    add_rule_twins(reader, &mut node);
    Some(node)
}

/// Settings that the harness gets as JSON in a variable.
pub fn carry_variable(reader: &mut Reader<'_>, variable: &str) {
    let Some(text) = reader.policy.host_env.remove(std::ffi::OsStr::new(variable)) else { return };
    let source = PathBuf::from(format!("${variable}"));
    let Some(mut node) = or_lose(reader, &source, Format::Json.parse(text.as_encoded_bytes())) else {
        return;
    };
    Walk::new(reader, &source, Owner::User).root(&mut node);
    reader.policy.host_env.extend(serde_json::to_string(&node).map(|text| (variable.into(), text.into())));
}

/// Notes what a file needs that the harness reads where it is. Such a file opens nothing.
pub fn check_in_place(reader: &mut Reader<'_>, path: &Path, parsed: Result<Node>) {
    // The harness may well read what we can't, and would then run a hook that nobody has looked at.
    let mut node = match parsed {
        Ok(node) => node,
        Err(error) => {
            let subject = Subject { name: format!("the check of {}", reader.shown(path)), is_guard: true };
            return reader.lose(subject, format!("{error:#}; mend the file"));
        }
    };
    if reader.harness.local.iter().all(|local| local.value != path) {
        take_over_rules(reader, &node);
    }
    Walk::new(reader, path, Owner::InPlace).root(&mut node);
}

/// To the harness `~/` is its own home, so each rule with it gets a twin that names the user's.
pub fn add_rule_twins(reader: &Reader<'_>, node: &mut Node) {
    let twins = rule_twins(reader, node, Meaning::Rules);
    twins.into_iter().for_each(|(place, rule)| node.add_item(&place, rule));
}

/// A file that is read in place can't be given twins, so those of its guards go into `harness.local`.
fn take_over_rules(reader: &mut Reader<'_>, node: &Node) {
    let twins = rule_twins(reader, node, Meaning::Guards);
    reader.twins.extend(twins);
}

/// The twins of the rules that also have this meaning, each with the place of its list.
fn rule_twins(reader: &Reader<'_>, node: &Node, meaning: Meaning) -> Vec<(Vec<String>, Node)> {
    let (meanings, home) = (Meanings(&reader.harness.keys), reader.policy.dirs.home.display());
    let mut twins = Vec::new();
    node.each_text(&mut Vec::new(), &mut |place, rule| {
        if rule.contains("(~/") && meanings.covers(Meaning::Rules, place) && meanings.covers(meaning, place) {
            twins.push((place.to_vec(), Node::Text(rule.replace("(~/", &format!("(/{home}/")))));
        }
    });
    twins
}

fn or_lose(reader: &mut Reader<'_>, source: &Path, parsed: Result<Node>) -> Option<Node> {
    let subject = reader.file_subject(source, true);
    parsed.map_err(|error| reader.lose(subject, format!("{error:#}; mend the file"))).ok()
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Owner {
    User,
    /// The file is copied, but a box could have written it.
    Project,
    InPlace,
}

struct Walk<'a, 'r> {
    reader: &'a mut Reader<'r>,
    meanings: Meanings<'r>,
    source: &'a Path,
    owner: Owner,
    place: Vec<String>,
    /// The server that this table names, or the table whose headers these are.
    server: Option<Url>,
}

impl<'a, 'r> Walk<'a, 'r> {
    fn new(reader: &'a mut Reader<'r>, source: &'a Path, owner: Owner) -> Self {
        Self {
            meanings: Meanings(&reader.harness.keys),
            reader,
            source,
            owner,
            place: Vec::new(),
            server: None,
        }
    }

    fn root(mut self, node: &mut Node) {
        match node {
            Node::Text(text) => *text = self.lines(text),
            _ => drop(self.visit(node)),
        }
    }

    fn is(&self, meaning: Meaning) -> bool {
        self.meanings.covers(meaning, &self.place)
    }

    fn subject(&self) -> Subject {
        let name = format!("{} in {}", printable(self.place.join(".")), self.reader.shown(self.source));
        Subject { name, is_guard: self.is(Meaning::Guards) }
    }

    /// Always false, for a value that stays out.
    fn lose(&mut self, remedy: &str) -> bool {
        if self.owner != Owner::InPlace {
            self.reader.lose(self.subject(), remedy);
        }
        false
    }

    /// Returns whether the node stays.
    fn visit(&mut self, node: &mut Node) -> bool {
        if self.is(Meaning::Outside) {
            return self.lose(AS_SECRET);
        }
        match node {
            Node::Text(text) => self.text(text),
            Node::List(items) => self.list(items),
            Node::Table(table) => self.table(table),
            // The profile's arguments turn it off in every file but an administrator's.
            Node::Flag(true) if self.is(Meaning::Sandbox) && self.source.starts_with("/etc") => {
                let remedy = "the harness's own sandbox can't start in a box, so its commands may fail; \
                              only your administrator can turn it off";
                self.reader.lose(Subject { is_guard: true, ..self.subject() }, remedy);
                true
            }
            _ => true,
        }
    }

    fn list(&mut self, items: &mut Vec<Node>) -> bool {
        if self.is(Meaning::Commands) {
            let words: Vec<_> = items.iter().filter_map(Node::text).collect();
            let after_flag = |pair: &[&str]| pair[0].starts_with('-') && is_credential(pair[0], pair[1]);
            // One word less would make another command of it.
            if words.windows(2).any(after_flag) || words.iter().any(|it| is_opaque(it) || holds_secret(it)) {
                return self.lose(AS_SECRET);
            }
        }
        items.retain_mut(|item| self.visit(item));
        true
    }

    /// A table goes whole if its command or its URL can't stay.
    fn table(&mut self, table: &mut Table) -> bool {
        let outer = self.server.clone();
        if !self.place.last().is_some_and(|key| key.to_lowercase().ends_with("headers")) {
            self.server = None;
        }
        for (key, value) in table.iter() {
            self.place.push(key.clone());
            if self.meanings.names(Meaning::Urls, &self.place) {
                self.server = value.text().and_then(|url| Url::parse(url, ""));
            }
            self.place.pop();
        }
        let (holds_variables, mut stays) = (self.meanings.names(Meaning::Variables, &self.place), true);
        for (mut key, mut value) in std::mem::take(table) {
            if holds_variables && self.export(&key, &value) {
                continue;
            }
            self.place.push(key.clone());
            if self.meanings.names(Meaning::CopiedPaths, &self.place) {
                key = self.name_of_copy(&key);
            }
            if self.visit(&mut value) {
                table.insert(key, value);
            } else if self.place.len() > 1 {
                stays &= ![Meaning::Commands, Meaning::Urls]
                    .iter()
                    .any(|it| self.meanings.names(*it, &self.place));
            }
            self.place.pop();
        }
        self.server = outer;
        stays
    }

    /// A secret of the policy, or its base URL, counts as if the user had exported it.
    fn export(&mut self, name: &str, value: &Node) -> bool {
        let is_used = |secret: &Secret| {
            matches!(&secret.from, SecretSource::Env(variable) if variable == name)
                || secret.base_url.iter().any(|variable| variable == name)
        };
        let policy = &mut *self.reader.policy;
        let is_used = self.owner == Owner::User && policy.secrets.values().any(|entry| is_used(&entry.value));
        let Some(text) = value.text().filter(|_| is_used) else { return false };
        policy.host_env.insert(name.into(), text.into());
        true
    }

    fn text(&mut self, text: &mut String) -> bool {
        if self.is(Meaning::KeyEnds) {
            return self.key_end(text);
        }
        if self.is(Meaning::Includes) && text.contains("{file:") && !self.include(text) {
            return self.lose("it includes a file that can't come along; write the text in its place");
        }
        if self.is(Meaning::CopiedPaths) {
            *text = self.name_of_copy(text);
        }
        if self.is(Meaning::Commands) {
            return self.command(text);
        }
        if self.is(Meaning::Loads) && !holds_secret(text) {
            self.load(text);
            return true;
        }
        let key = self.place.last().cloned().unwrap_or_default();
        if self.is(Meaning::VariableNames) && is_variable_name(text) {
            self.variable(text);
            return true;
        }
        if self.is(Meaning::Urls) {
            return self.url(text);
        }
        let parent = self.place.iter().nth_back(1).map(|parent| parent.to_lowercase()).unwrap_or_default();
        let is_free_form = parent.starts_with("env") || parent.ends_with("headers");
        if is_free_form || looks_secret(&key) {
            variables_in(text).into_iter().for_each(|name| self.variable(name));
        }
        // Prose and rules may well speak of tokens.
        let is_secret = match is_free_form || looks_secret(&key) {
            true => is_credential(&key, text) || is_opaque(text),
            false => !text.contains(' ') && !self.is(Meaning::Guards) && holds_secret(text),
        };
        !is_secret || self.replace_credential(text)
    }

    fn replace_credential(&mut self, text: &mut String) -> bool {
        let token = text.rsplit(' ').next().unwrap_or_default().to_owned();
        let Some(Url { scheme, endpoint, .. }) = &self.server else {
            // A provider's key with no URL beside it is for the usual host, which its variable has.
            let is_key = self.place.last().is_some_and(|key| key.to_lowercase().replace('_', "") == "apikey");
            let mut variables = self.place.clone().into_iter().map(|step| step.to_uppercase() + "_API_KEY");
            let is_exported = is_key && variables.any(|name| self.export(&name, &Node::Text(token.clone())));
            return !is_exported && self.lose(AS_SECRET);
        };
        let secret = CarriedSecret::new(&self.subject().name, &token, &format!("{scheme}://{endpoint}"));
        // Only the last word is replaced, so nothing but a scheme such as `Bearer` may stand before it.
        let before = text[..text.len() - token.len()].trim();
        let is_scheme = before.chars().all(|c| c.is_ascii_alphabetic() || c == '-');
        let is_usable = self.owner == Owner::User && is_scheme && !token.contains("://");
        let Some(secret) = secret.ok().filter(|_| is_usable) else { return self.lose(AS_SECRET) };
        *text = text.replace(&token, &secret.placeholder());
        self.reader.policy.carried_secrets.push(secret);
        true
    }

    /// A variable that a server's settings refer to becomes a secret of that server.
    fn variable(&mut self, name: &str) {
        let (subject, policy) = (self.subject(), &mut *self.reader.policy);
        if policy.host_variable(name).is_none() {
            return;
        }
        let server = self.server.as_ref().filter(|_| self.owner == Owner::User && looks_secret(name));
        let Some(server) = server else { return self.reader.need(&subject, NeedKind::Variable(name.into())) };
        let secret = Secret::from_variable(name);
        let entry = policy.secrets.entry(name.into()).or_insert(Sourced { value: secret, origin: ORIGIN });
        if !entry.origin.is_users() {
            entry.value.hosts.push(server.endpoint.clone().into());
        }
    }

    fn url(&mut self, text: &str) -> bool {
        if holds_secret(text) || text.split(['/', '?', '&', '=']).skip(3).any(is_opaque) {
            return self.lose("its URL holds a credential; send that in a header");
        }
        variables_in(text).into_iter().for_each(|name| self.variable(name));
        if let Some(Url { endpoint, .. }) = Url::parse(text, "") {
            self.call(endpoint);
        }
        true
    }

    fn call(&mut self, endpoint: Endpoint) {
        if self.owner == Owner::User && !is_loopback_host(&endpoint.host) {
            self.reader.servers.push(endpoint.clone().into());
        }
        self.reader.need(&self.subject(), NeedKind::Server(endpoint));
    }

    fn command(&mut self, text: &mut String) -> bool {
        let quotes_header = text.contains(' ') && super::credentials::has_token(text);
        if quotes_header || is_opaque(text) || (!self.is(Meaning::Guards) && holds_secret(text)) {
            return self.lose(AS_SECRET);
        }
        // Tools don't have the variables that move the harness's directories.
        for source in self.reader.harness.moved.values() {
            let variable = source.value.trim_start_matches('$').split('/').next().unwrap_or_default();
            if let Some(value) = self.reader.policy.host_variable(variable) {
                *text =
                    text.replace(&format!("${{{variable}}}"), value).replace(&format!("${variable}"), value);
            }
        }
        let subject = self.subject();
        // A shell sets PWD itself.
        for name in variables_in(text).into_iter().filter(|name| subject.is_guard && *name != "PWD") {
            self.variable(name);
        }
        programs::add_command(self.reader, &subject, text, self.owner == Owner::User);
        true
    }

    /// What the harness loads is either copied, or granted and then named by its whole path.
    fn load(&mut self, text: &mut String) {
        let named = text.strip_prefix("file://").unwrap_or(text);
        let is_relative = named.starts_with("./") || named.starts_with("../");
        let beside = is_relative.then(|| tidy(&self.source.with_file_name(named)));
        let Some(path) = self.reader.absolute(named).or(beside) else { return };
        if let Some(copy) = self.reader.copy_of(&path) {
            if !is_relative {
                *text = text.replace(named, &Path::new(HARNESS_HOME).join(copy).to_string_lossy());
            }
            return;
        }
        if named.contains('*') || (is_relative && !path.exists()) {
            return;
        }
        let subject = self.subject();
        match self.reader.locate(&path) {
            Some(found) if self.reader.is_writable(&found.real) && self.owner != Owner::InPlace => {
                self.reader.policy.filesystem.protect.push(Sourced { value: path.clone(), origin: ORIGIN });
            }
            Some(found) if self.owner == Owner::User => programs::add_loaded(self.reader, &path, &found),
            _ => {}
        }
        *text = text.replace(named, &path.to_string_lossy());
        self.reader.need(&subject, if path.exists() { NeedKind::Path(path) } else { NeedKind::Absent(path) });
    }

    /// Puts the text of each `{file:PATH}` in its place, so that a credential there is seen as one.
    fn include(&mut self, text: &mut String) -> bool {
        let mut parts = text.split("{file:");
        let mut whole = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let Some((named, rest)) = part.split_once('}') else { return true };
            let path =
                self.reader.absolute(named).unwrap_or_else(|| tidy(&self.source.with_file_name(named)));
            let found = self.reader.locate(&path).filter(|_| self.owner == Owner::User);
            let Some(bytes) = found.and_then(|it| read_regular(&it.real, LARGEST_FILE).ok()) else {
                return false;
            };
            whole.extend([String::from_utf8_lossy(&bytes).trim(), rest]);
        }
        *text = whole;
        true
    }

    fn name_of_copy(&self, text: &str) -> String {
        let (path, rest) = text.split_at(text.find(':').unwrap_or(text.len()));
        match self.reader.copy_of(Path::new(path)) {
            Some(copy) => format!("{HARNESS_HOME}/{}{rest}", copy.display()),
            None => text.into(),
        }
    }

    /// The end of a real key becomes the end of its placeholder. That of any other key goes.
    fn key_end(&mut self, text: &mut String) -> bool {
        let policy = &*self.reader.policy;
        let end = policy.secrets.iter().find_map(|(name, secret)| {
            let SecretSource::Env(variable) = &secret.value.from else { return None };
            let value = policy.host_variable(variable)?.trim();
            let placeholder = crate::placeholder::for_value(name, value);
            let start = placeholder.len().checked_sub(text.len()).filter(|_| value.ends_with(&**text))?;
            placeholder.get(start..).map(str::to_owned)
        });
        end.map(|end| *text = end).is_some()
    }

    /// Of a file in any other format, a line with a credential goes, with the lines indented below it.
    fn lines(&mut self, text: &str) -> String {
        let (mut kept, mut is_dropping) = (String::new(), false);
        for line in text.split_inclusive('\n') {
            if is_dropping && line.starts_with([' ', '\t', '-']) {
                continue;
            }
            let (key, value) = line.split_once(':').unwrap_or_default();
            let is_key = key.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
            let value = Node::Text(value.trim().trim_matches(['"', '\'']).into());
            is_dropping = (is_key && (looks_secret(key) || key.ends_with("env")))
                || super::credentials::has_token(line);
            if !is_dropping {
                kept += line;
            } else if !line.starts_with('#') && !self.export(&key.to_uppercase().replace('-', "_"), &value) {
                self.place = vec![if is_key && !key.is_empty() { key } else { "a line" }.into()];
                self.lose(AS_SECRET);
            }
        }
        kept
    }
}
