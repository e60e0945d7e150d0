//! `[logins.NAME]`. Each struct here is taken apart whole, so that the compiler finds a missed key.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use super::keys::Context;
use super::shown::Shown;
use crate::policy::network::{HostPattern, Scope};
use crate::policy::origin::Sourced;
use crate::policy::values;
use crate::policy::written::{At, Named};

/// A provider. Its URLs are HOST or HOST/PATH, with the wildcards of a rule's paths.
#[derive(Debug, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Written {
    /// The only URLs that get the real access token. Their hosts must also be allowed.
    urls: Vec<At<String>>,
    /// Variables that may hold your own base URL, whose host then gets the token too.
    base_url: Vec<At<String>>,
    /// OAuth token endpoints, whose answers are captured.
    token: Vec<At<String>>,
    /// OAuth revocation endpoints.
    revoke: Vec<At<String>>,
    /// Other URLs that hand out a credential, each with the answer's field that holds it.
    mint: Named<String>,
    /// URLs that the harness may not use, since they hand out a credential that can't be captured.
    refuse: Vec<At<String>>,
    /// Where harnesses keep this provider's credentials.
    files: Vec<At<WrittenFile>>,
}

/// A JSON file in the harness's home. The other keys are JSON Pointers into it, such as /tokens/access.
#[derive(Debug, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct WrittenFile {
    /// Relative to the harness's home.
    path: String,
    /// The access token, or an API key.
    access_token: Option<String>,
    /// The refresh token.
    refresh_token: Option<String>,
    /// The ID token.
    id_token: Option<String>,
}

#[derive(Debug, Clone, Default)]
pub struct Login {
    pub urls: Vec<Scope>,
    pub base_url: Vec<String>,
    pub token: Vec<Scope>,
    pub revoke: Vec<Scope>,
    pub mint: Vec<(Scope, String)>,
    pub refuse: Vec<Scope>,
    pub files: Vec<LoginFile>,
}

#[derive(Debug, Clone)]
pub struct LoginFile {
    /// Relative to the harness's home.
    pub path: PathBuf,
    /// Each token's field in the provider's answers, and its JSON Pointer in the file.
    pub tokens: Vec<(&'static str, String)>,
}

/// Each layer adds to a provider's lists.
pub fn merge(
    logins: &mut BTreeMap<String, Sourced<Login>>,
    layer: &Named<Written>,
    context: &Context<'_>,
) -> Result<()> {
    for (name, written) in &layer.0 {
        let key = format!("logins.{name}");
        let Sourced { value: name, origin } = context.source.check(&key, written, |_| provider_name(name))?;
        let entry = logins.entry(name).or_default();
        entry.origin = origin;
        entry.value.merge(&key, &written.value, context)?;
    }
    Ok(())
}

impl Login {
    /// Every host at which the proxy has something to do for this provider.
    pub fn hosts(&self) -> impl Iterator<Item = &HostPattern> {
        let minting = self.mint.iter().map(|(scope, _)| scope);
        let listed = [&self.urls, &self.token, &self.revoke, &self.refuse].into_iter().flatten();
        listed.chain(minting).map(|scope| &scope.host)
    }

    fn merge(&mut self, key: &str, layer: &Written, context: &Context<'_>) -> Result<()> {
        let Written { urls, base_url, token, revoke, mint, refuse, files } = layer;
        let source = context.source;
        for (name, list, written) in [
            ("urls", &mut self.urls, urls),
            ("token", &mut self.token, token),
            ("revoke", &mut self.revoke, revoke),
            ("refuse", &mut self.refuse, refuse),
        ] {
            for url in written {
                list.push(source.check(&format!("{key}.{name}"), url, |url| url.parse())?.value);
            }
        }
        for variable in base_url {
            let checked =
                source.check(&format!("{key}.base_url"), variable, |name| values::variable(name))?;
            self.base_url.push(checked.value);
        }
        for (url, field) in &mint.0 {
            let checked =
                source.check(&format!("{key}.mint"), field, |field| Ok((url.parse()?, field.clone())))?;
            self.mint.push(checked.value);
        }
        for file in files {
            self.files.push(source.check(&format!("{key}.files"), file, login_file)?.value);
        }
        Ok(())
    }
}

fn provider_name(name: &str) -> Result<String> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
    ensure!(!name.is_empty() && name.chars().all(is_plain), "a name has only letters, digits, - and _");
    Ok(name.to_owned())
}

fn login_file(written: &WrittenFile) -> Result<LoginFile> {
    let WrittenFile { path, access_token, refresh_token, id_token } = written;
    let named = [("access_token", access_token), ("refresh_token", refresh_token), ("id_token", id_token)];
    let tokens: Vec<_> = named.into_iter().filter_map(|(field, at)| Some((field, at.clone()?))).collect();
    ensure!(
        access_token.is_some() && tokens.iter().all(|(_, pointer)| pointer.starts_with('/')),
        "say where each token is with a JSON Pointer, as in access_token = \"/tokens/access\""
    );
    Ok(LoginFile { path: values::in_harness_home(path)?, tokens })
}

impl Shown for Scope {
    fn shown(&self) -> Value {
        self.to_string().into()
    }
}

impl Shown for Login {
    fn shown(&self) -> Value {
        let Self { urls, base_url, token, revoke, mint, refuse, files } = self;
        let list = |scopes: &[Scope]| scopes.iter().map(Shown::shown).collect::<Vec<_>>();
        let mint: Vec<_> = mint.iter().map(|(scope, _)| scope.shown()).collect();
        let mut files: Vec<_> = files.iter().map(|file| file.path.shown()).collect();
        files.dedup();
        json!({
            "urls": list(urls), "base_url": base_url, "token": list(token), "revoke": list(revoke),
            "mint": mint, "refuse": list(refuse), "files": files,
        })
    }
}
