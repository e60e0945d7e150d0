//! Chooses the host's caches that lie under the box's own.

use super::model::Outcome;
use super::sources::{self, Located, Standing};
use crate::policy::Policy;
use crate::policy::tables::settings::{Cache, Caches};

pub fn import(policy: &mut Policy) {
    let mut imported = std::mem::take(&mut policy.imported);
    for (name, tool) in &policy.settings.tool {
        let settings = imported.cache_settings.remove(name).unwrap_or_default();
        for cache in &tool.value.caches {
            for located in sources::locate_by(policy, &cache.path, &cache.from, &settings) {
                let is_covered = imported.caches.keys().any(|outer| located.target.starts_with(outer));
                if is_covered || !located.real.is_dir() {
                    continue;
                }
                let subject = sources::shown(policy, &located.named);
                if let Some(reason) = objection(policy, cache, &located) {
                    imported.leave_out(name, subject, reason);
                } else {
                    imported.note(name, Outcome::Cache, subject, None);
                    imported.caches.insert(located.target, located.real);
                }
            }
        }
    }
    policy.imported = imported;
}

fn objection(policy: &Policy, cache: &Cache, located: &Located) -> Option<&'static str> {
    let holds = |path: &std::path::Path| path.starts_with(&located.real);
    match (policy.settings.caches.value, located.standing) {
        (Caches::None, _) => Some("settings.caches is \"none\""),
        (Caches::Public, _) if !cache.public => Some("it may hold private code; --profile caches brings it"),
        (_, Standing::Granted | Standing::Alterable) => Some("a grant shows it as it is"),
        (_, Standing::Denied) => Some("filesystem.deny covers it"),
        _ if holds(&policy.dirs.home) || holds(&policy.workspace) => Some("it holds more than a cache"),
        _ if sources::denials(policy).any(|denied| holds(&denied)) => {
            Some("filesystem.deny has a part of it")
        }
        _ => None,
    }
}
