//! A registry's URL, as the user's settings give it.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

use crate::policy::network::{Endpoint, HostPattern, RequestPath, Rule, Url};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mirror {
    /// The name by which a credential belongs to it.
    pub name: String,
    pub scheme: String,
    pub endpoint: Endpoint,
    /// Without a last slash.
    pub path: String,
    /// The file or variable that names it.
    pub source: String,
}

/// The words of a value that lists URLs, each with the separator that follows it.
pub fn words(value: &str) -> impl Iterator<Item = (&str, &str)> {
    let is_separator = |c: char| c.is_whitespace() || c == ',' || c == '|';
    value
        .split_inclusive(is_separator)
        .map(move |word| word.split_at(word.trim_end_matches(is_separator).len()))
}

/// Splits what tools put before a URL, as in `sparse+https://` and `name=https://`, from the URL.
pub fn split_url(word: &str) -> Option<(&str, &str)> {
    let end = word.find("://")?;
    let start = word[..end].rfind(['+', '=']).map_or(0, |at| at + 1);
    let is_web = ["http", "https"].contains(&word[start..end].to_ascii_lowercase().as_str());
    is_web.then(|| word.split_at(start))
}

impl Mirror {
    pub fn parse(name: &str, url: &str, source: &str) -> Result<Self> {
        let Url { scheme, endpoint, path, .. } =
            Url::parse(url, "").context("it has a URL that isn't valid")?;
        let is_plain = !path.contains(['*', '{', '[', '$']) && RequestPath::parse(&path).is_ok();
        anyhow::ensure!(is_plain, "it has a URL whose path is ambiguous");
        let path = path.trim_end_matches('/').into();
        Ok(Self { name: name.into(), scheme, endpoint, path, source: source.into() })
    }

    /// An entry of `settings.extra_mirrors`. Without a name, only its URL finds it a credential.
    pub fn from_entry(entry: &str) -> Option<Self> {
        let (before, url) = split_url(entry)?;
        let name = before.split_once('=').map_or(url, |(name, _)| name);
        Self::parse(name, url, "settings.extra_mirrors").ok()
    }

    pub fn url(&self, path: &str) -> String {
        format!("{}://{}{path}", self.scheme, self.endpoint)
    }

    /// Whether a credential that is kept under a URL or a bare `//HOST` is for this mirror.
    pub fn is_within(&self, place: &str) -> bool {
        let Some((_, rest)) = place.split_once("//") else { return false };
        let Some(url) = Url::parse(rest, &self.scheme) else { return false };
        let is_any_port = !rest.contains(['/', ':']);
        let (own, path) = (format!("{}/", self.path), format!("{}/", url.path.trim_end_matches('/')));
        url.endpoint.host == self.endpoint.host
            && (is_any_port || url.endpoint.port == self.endpoint.port)
            && own.starts_with(&path)
    }

    /// Its own path, and those where servers of its kind keep the files.
    pub fn paths(&self, beside: &BTreeMap<String, Vec<String>>, extra: &[Self]) -> Vec<String> {
        let (parent, last) = self.path.rsplit_once('/').unwrap_or_default();
        let beside = beside.get(last).into_iter().flatten().map(|name| format!("{parent}/{name}"));
        let extra = extra.iter().filter(|it| it.endpoint == self.endpoint).map(|it| it.path.clone());
        [self.path.clone()].into_iter().chain(beside).chain(extra).collect()
    }

    /// Downloads below `paths`, and POSTs to `posts` below its own path.
    pub fn rules(&self, paths: &[String], posts: &[String]) -> Result<Vec<Rule>> {
        let host = HostPattern::from(self.endpoint.clone());
        let rule = |methods: &[&str], paths: Vec<String>| {
            Rule::new(host.clone(), methods.iter().map(ToString::to_string).collect(), paths, Vec::new())
        };
        let mut downloads: Vec<_> = paths.iter().map(|path| format!("{path}/**")).collect();
        if !self.path.is_empty() {
            downloads.push(self.path.clone());
        }
        let mut rules = vec![rule(&["GET", "HEAD"], downloads)?];
        if !posts.is_empty() {
            rules.push(rule(&["POST"], self.posts(posts).collect())?);
        }
        Ok(rules)
    }

    pub fn posts(&self, posts: &[String]) -> impl Iterator<Item = String> {
        posts.iter().map(|path| format!("{}/{path}", self.path))
    }
}
