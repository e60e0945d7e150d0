//! One `[[network.rule]]`.

use anyhow::{Result, anyhow, bail};

use super::repository::REPOSITORY;
use super::{HostPattern, RequestPath, wildcard_matches};
use crate::text::printable;

/// An empty `methods` or `paths` matches all.
#[derive(Debug, Clone)]
pub struct Rule {
    pub host: HostPattern,
    pub methods: Vec<String>,
    pub paths: Vec<String>,
    pub push: Vec<String>,
    patterns: Vec<RequestPath>,
    /// Private names, of which a public registry must not hear.
    exceptions: Vec<RequestPath>,
}

impl Rule {
    pub fn new(
        host: HostPattern,
        methods: Vec<String>,
        paths: Vec<String>,
        push: Vec<String>,
    ) -> Result<Self> {
        let methods = methods.iter().map(|method| method_name(method)).collect::<Result<Vec<_>>>()?;
        let patterns = paths.iter().map(|path| path_pattern(path)).collect::<Result<_>>()?;
        if let Some(name) = push.iter().find(|name| !name.starts_with("refs/")) {
            bail!("push takes full ref names: write `refs/heads/{}`", printable(name));
        }
        Ok(Self { host, methods, paths, push, patterns, exceptions: Vec::new() })
    }

    /// Takes these paths out of the rule. No request can have a path that doesn't parse.
    pub fn except(&mut self, pattern: &str) {
        self.exceptions.extend(RequestPath::parse(pattern));
    }

    pub fn excepts(&self, path: &RequestPath) -> bool {
        self.exceptions.iter().any(|pattern| path.may_match(pattern))
    }

    pub fn allows_method(&self, method: &str) -> bool {
        self.methods.is_empty() || self.methods.iter().any(|allowed| allowed == method)
    }

    pub fn allows(&self, method: &str, path: &RequestPath) -> bool {
        self.allows_method(method)
            && (self.patterns.is_empty() || path.matches_any(&self.patterns))
            && !self.excepts(path)
    }

    /// As in git's refspecs, `*` also matches slashes.
    pub fn allows_push_to(&self, reference: &str) -> bool {
        self.push.iter().any(|pattern| wildcard_matches(pattern, reference))
    }
}

impl std::fmt::Display for Rule {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let list = |items: &[String], all: &str| if items.is_empty() { all.into() } else { items.join(", ") };
        let (methods, paths) = (list(&self.methods, "any method"), list(&self.paths, "any path"));
        write!(f, "{methods} on {}", printable(paths))
    }
}

fn method_name(method: &str) -> Result<String> {
    if method.is_empty() || !method.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'-') {
        bail!(
            "`{}` is no HTTP method: list one in each entry, or leave methods out for all",
            printable(method)
        );
    }
    Ok(method.to_ascii_uppercase())
}

pub(super) fn path_pattern(path: &str) -> Result<RequestPath> {
    let shown = printable(path);
    if path.replace(REPOSITORY, "").contains(['?', '{', '[']) {
        bail!("the path `{shown}` has ?, {{ or [: the wildcards are * and **, and queries aren't matched");
    }
    if path.split('/').any(|segment| segment.contains("**") && segment != "**") {
        bail!("in the path `{shown}`, ** must stand alone between slashes");
    }
    RequestPath::parse(path).map_err(|ambiguity| anyhow!("the path `{shown}` {}", ambiguity.0))
}
