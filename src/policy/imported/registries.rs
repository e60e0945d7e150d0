//! Brings in the package managers' settings, and moves the network's rules to the user's mirrors.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::copy::Copier;
use super::mirror::{Mirror, split_url, words};
use super::model::{Imported, Outcome};
use super::pattern::{capture_one, matches, normal};
use super::sources::{self, Standing};
use super::survey::Survey;
use crate::policy::network::Rule;
use crate::policy::{CarriedSecret, Origin, Policy, Sourced};

/// What the settings ask of the network's rules.
#[derive(Default)]
struct Changes {
    rules: Vec<Rule>,
    /// Hosts, and paths on them that name private packages.
    private: BTreeSet<(String, String)>,
    roots: BTreeSet<PathBuf>,
    secrets: Vec<CarriedSecret>,
}

pub fn import(policy: &mut Policy) -> Result<()> {
    let (mut imported, mut changes) = (std::mem::take(&mut policy.imported), Changes::default());
    let extra = open_extra(policy, &mut imported, &mut changes)?;
    for (name, tool) in policy.settings.tool.iter().filter(|_| policy.settings.registries.value) {
        let survey = Survey::new(policy, name, &tool.value, &mut imported);
        let warned = imported.losses;
        let open = open_mirrors(&survey, &extra, &mut imported, &mut changes)?;
        let secrets = &mut changes.secrets;
        let mut copier =
            Copier { survey: &survey, open: &open, extra: &extra, imported: &mut imported, secrets };
        for source in &survey.sources {
            match source.standing {
                Standing::Private => copier.copy(source)?,
                Standing::Granted => {
                    let reason = Some("as it is, with any credential in it".into());
                    copier.imported.note(name, Outcome::Granted, source.name.clone(), reason);
                }
                Standing::Denied | Standing::Alterable | Standing::Above => {}
            }
        }
        add_own_settings(&survey, &mut imported);
        let is_incomplete = survey.lacks_a_registry || imported.losses > warned;
        close_public(&survey, is_incomplete, &mut imported);
        find_private_names(&survey, &mut imported, &mut changes);
        imported.cache_settings.insert(name.clone(), cache_settings(&survey));
    }
    policy.imported = imported;
    apply(policy, changes);
    Ok(())
}

/// A variable or a granted file of the user's stands.
fn add_own_settings(survey: &Survey<'_>, imported: &mut Imported) {
    let policy = survey.policy;
    for (place, text) in &survey.tool.adds {
        let text = text.replace("{home}", &policy.dirs.home.to_string_lossy());
        if let Some(name) = place.strip_prefix('$') {
            imported.variables.entry(name.into()).or_insert(text);
        } else if let Some(target) = sources::in_private_home(policy, place) {
            imported.files.entry(target).or_default().extend(text.bytes());
        }
    }
}

/// Why a mirror stays closed, if it does.
fn refusal(policy: &Policy, mirror: &Mirror) -> Option<&'static str> {
    if !policy.settings.mirrors.value {
        return Some("settings.mirrors is false");
    }
    let is_denied = policy.network.deny.iter().any(|entry| entry.value.covers(&mirror.endpoint));
    is_denied.then_some("network.deny has its host")
}

fn open_extra(policy: &Policy, imported: &mut Imported, changes: &mut Changes) -> Result<Vec<Mirror>> {
    let mut open = Vec::new();
    for mirror in policy.settings.extra_mirrors.iter().filter_map(|entry| Mirror::from_entry(&entry.value)) {
        let url = format!("{}/", mirror.url(&mirror.path));
        if let Some(reason) = refusal(policy, &mirror) {
            imported.leave_out_aloud("policy", format!("the mirror {url}"), reason);
            continue;
        }
        changes.rules.extend(mirror.rules(std::slice::from_ref(&mirror.path), &[])?);
        imported.mirrors.push(mirror.endpoint.clone());
        imported.note("policy", Outcome::Mirror, url, Some(format!("from {}", mirror.source)));
        open.push(mirror);
    }
    Ok(open)
}

fn cache_settings(survey: &Survey<'_>) -> Vec<(String, String)> {
    let places = survey.tool.caches.iter().flat_map(|cache| &cache.from);
    let keys: Vec<String> = places.filter_map(|place| place.split('/').next()).map(String::from).collect();
    let moving = survey.settings().filter(|(source, key, _)| source.comes_in() && matches(&keys, key));
    let expanded = |source, value: &str| survey.expand(source, &value.replace("${user.home}", "~")).ok();
    moving.filter_map(|(source, key, value)| Some((normal(key), expanded(source, value)?))).collect()
}

fn is_public(survey: &Survey<'_>, mirror: &Mirror) -> bool {
    survey.tool.public.contains(&mirror.endpoint.host)
}

/// Returns the registries that the box can reach, the public one among them.
fn open_mirrors(
    survey: &Survey<'_>,
    extra: &[Mirror],
    imported: &mut Imported,
    changes: &mut Changes,
) -> Result<Vec<Mirror>> {
    let (policy, tool) = (survey.policy, survey.tool);
    // A mirror takes the place of the profile's rule, so a policy that resets that rule gets neither.
    let has_public_rule = policy.network.rules.iter().any(|rule| {
        !rule.origin.is_users() && tool.public.iter().any(|host| rule.value.host.single_host() == Some(host))
    });
    let reset = (!has_public_rule).then_some("the policy resets the profile's rules");
    let mut open = extra.to_vec();
    for mirror in &survey.mirrors {
        let url = format!("{}/", mirror.url(&mirror.path));
        match refusal(policy, mirror).or(reset) {
            Some(_) if is_public(survey, mirror) => {}
            Some(reason) => imported.leave_out_aloud(survey.name, format!("the mirror {url}"), reason),
            None if is_public(survey, mirror) => open.push(mirror.clone()),
            None => {
                changes.rules.extend(mirror.rules(&mirror.paths(&tool.beside, extra), &tool.posts)?);
                changes.roots.extend(roots(survey));
                imported.mirrors.push(mirror.endpoint.clone());
                imported.note(survey.name, Outcome::Mirror, url, Some(format!("from {}", mirror.source)));
                open.push(mirror.clone());
            }
        }
    }
    // Private packages on the public registry need its token, unless a mirror has its place.
    if let Some(host) = tool.public.first()
        && policy.settings.mirrors.value
        && has_public_rule
        && replacement(survey).is_none()
    {
        let has_default = open.iter().any(|mirror| mirror.name.is_empty());
        open.push(Mirror::parse(if has_default { host } else { "" }, &format!("https://{host}/"), "")?);
    }
    Ok(open)
}

/// The files of root certificates that the settings name, but for the system's own.
fn roots(survey: &Survey<'_>) -> Vec<PathBuf> {
    let named =
        survey.settings().filter(|(source, key, _)| source.comes_in() && matches(&survey.tool.roots, key));
    let paths = named.map(|(.., value)| sources::absolute(survey.policy, Path::new(value), Path::new("/")));
    let located = paths
        .filter(|path| !path.starts_with("/etc/ssl/certs"))
        .filter_map(|path| sources::judge(survey.policy, path.clone(), path));
    let has_roots =
        |path: &PathBuf| sources::read_text(path).is_ok_and(|text| text.contains("BEGIN CERTIFICATE"));
    located.filter(|it| it.standing != Standing::Alterable).map(|it| it.real).filter(has_roots).collect()
}

/// Why the public registry isn't the one that the user's tool would ask, if it isn't.
fn replacement(survey: &Survey<'_>) -> Option<String> {
    if let Some(source) = &survey.lost {
        return Some(format!("{source} can't be carried"));
    }
    if survey.mirrors.iter().any(|mirror| is_public(survey, mirror)) {
        return None;
    }
    let (source, ..) =
        survey.settings().find(|(source, key, value)| source.comes_in() && survey.replaces(key, value))?;
    Some(format!("{} names another registry in its place", source.name))
}

/// `is_incomplete` says that a private registry is out of reach, or lacks its credential.
fn close_public(survey: &Survey<'_>, is_incomplete: bool, imported: &mut Imported) {
    let fallback = (is_incomplete && survey.tool.falls_back)
        .then(|| format!("{} would ask it for the packages of a registry that is left out", survey.name));
    if let Some((reason, host)) = fallback.as_ref().zip(survey.tool.public.first())
        && replacement(survey).is_none()
    {
        imported.warnings.push(format!("{host} stays closed, since {reason}"));
    }
    let Some(reason) = replacement(survey).or(fallback) else { return };
    for host in &survey.tool.public {
        imported.closed.insert(host.clone(), reason.clone());
    }
    imported.note(survey.name, Outcome::Closed, survey.tool.public.join(" "), Some(reason));
}

/// A key names one private scope in its braces, or else its value lists private names.
fn find_private_names(survey: &Survey<'_>, imported: &mut Imported, changes: &mut Changes) {
    for (pattern, places) in &survey.tool.private {
        for (source, key, value) in survey.settings() {
            let Some(scope) = capture_one(pattern, key) else { continue };
            let names: Vec<_> = match scope {
                "" => words(value).map(|(word, _)| word.trim_end_matches('/')).collect(),
                _ => vec![scope],
            };
            let url = split_url(value).and_then(|(_, url)| Mirror::parse("", url, "").ok());
            if url.is_some_and(|mirror| is_public(survey, &mirror)) {
                continue;
            }
            for name in names.into_iter().filter(|name| !name.is_empty() && *name != "none") {
                let reason = Some(format!("private, by {}", source.name));
                imported.note(survey.name, Outcome::Closed, format!("{name} on the public registry"), reason);
                for (host, path) in places.iter().filter_map(|place| place.split_once('/')) {
                    let paths = spellings(name).map(|name| format!("/{}", path.replace("{}", &name)));
                    changes.private.extend(paths.map(|path| (host.to_owned(), path)));
                }
            }
        }
    }
}

/// Go asks for `Acme` as `!acme`. Its wildcards that rules lack are widened to `*`.
fn spellings(name: &str) -> [String; 2] {
    let name = match name.find(['?', '[']) {
        Some(at) => format!("{}*", &name[..at]),
        None => name.into(),
    };
    let escape =
        |c: char| if c.is_ascii_uppercase() { format!("!{}", c.to_ascii_lowercase()) } else { c.into() };
    [name.chars().map(escape).collect(), name]
}

/// Only the profiles' rules change. Whatever the user wrote stands.
fn apply(policy: &mut Policy, changes: Changes) {
    let (rules, closed) = (&mut policy.network.rules, &policy.imported.closed);
    let host_of = |rule: &Sourced<Rule>| rule.value.host.single_host().unwrap_or_default().to_owned();
    rules.retain(|rule| rule.origin.is_users() || !closed.contains_key(&host_of(rule)));
    let origin = Origin::BuiltIn("a mirror in your settings");
    rules.extend(changes.rules.into_iter().map(|value| Sourced { value, origin: origin.clone() }));
    // An extra mirror may be the public registry itself.
    for rule in rules.iter_mut().filter(|rule| !rule.origin.is_users()) {
        let host = host_of(rule);
        changes.private.iter().filter(|(its, _)| *its == host).for_each(|(_, path)| rule.value.except(path));
    }
    policy.carried_secrets.extend(changes.secrets);
    policy
        .network
        .ca_files
        .extend(changes.roots.into_iter().map(|value| Sourced { value, origin: origin.clone() }));
}
