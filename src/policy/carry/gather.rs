//! The pass over a harness's set-up, in order.

use std::path::PathBuf;

use super::found::Content;
use super::host::{ORIGIN, Reader};
use super::{checked, conversations, copies, instructions, local, settings};
use crate::policy::model::Policy;
use crate::policy::origin::{Origin, Sourced};
use crate::policy::plan::trace::expand;

/// Fills `harness.carried`, and adds the paths, hosts and credentials that the settings name. It
/// changes nothing on the host.
pub fn gather(policy: &mut Policy) {
    let Some(mut harness) = policy.harness.take() else { return };
    let mut reader = Reader::new(policy, &harness);
    for target in reader.copied.clone() {
        let pattern = reader.source_of(&target);
        for source in expand(&pattern) {
            let target = match source.file_name() {
                Some(name) if source != pattern => target.with_file_name(name),
                _ => target.clone(),
            };
            copies::add(&mut reader, &source, &target);
        }
    }
    parse_settings(&mut reader);
    instructions::follow(&mut reader);
    checked::check_all(&mut reader);
    for path in &harness.local {
        local::add(&mut reader, &path.value);
    }
    local::name_homeless_rules(&mut reader);
    // A policy that resets `harness.copy` wants nothing of the host's home.
    let is_carried =
        |policy: &Policy, from_profile: bool| from_profile || !policy.profiles.contains(&&*harness.name);
    let is_profiles = |origin: &Origin| matches!(origin, Origin::Profile { .. });
    let copies_by_default = harness.copy.iter().any(|entry| is_profiles(&entry.origin));
    if !reader.policy.mode.ephemeral && is_carried(reader.policy, copies_by_default) {
        conversations::add(&mut reader);
    }

    let Reader { carried, servers, .. } = reader;
    // Nor does one that resets `harness.allow` want hosts that it didn't name.
    if is_carried(policy, harness.allow.iter().any(|entry| is_profiles(&entry.origin))) {
        harness.allow.extend(servers.into_iter().map(|value| Sourced { value, origin: ORIGIN }));
    }
    harness.carried = carried;
    policy.harness = Some(harness);
}

/// Turns the copies that `harness.settings` names into trees without credentials.
fn parse_settings(reader: &mut Reader<'_>) {
    let patterns = || reader.harness.settings.iter().map(|entry| entry.value.as_str());
    let is_settings = |target: &&PathBuf| patterns().any(|pattern| copies::matches(pattern, target));
    let targets: Vec<_> = reader.carried.files.keys().filter(is_settings).cloned().collect();
    let variables: Vec<_> = patterns().filter_map(|entry| entry.strip_prefix('$')).collect();
    for variable in variables {
        settings::carry_variable(reader, variable);
    }
    for target in targets {
        // Anything but a file is a link to other settings, or a package.
        if matches!(reader.carried.files.get(&target), Some(Content::File(_)))
            && let Some(Content::File(file)) = reader.carried.files.remove(&target)
            && let Some(node) = settings::carry_file(reader, &file.path, &target)
        {
            reader.carried.files.insert(target, Content::Settings(node));
        }
    }
}
