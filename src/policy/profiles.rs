//! The built-in profiles: the files of `policies/`.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Result, bail};

use crate::text::{nearest, printable};

#[derive(Debug)]
pub struct Profile {
    pub name: &'static str,
    /// The file names of CMD that choose it as the harness's profile.
    pub commands: &'static [&'static str],
    /// The files whose presence in a project chooses it.
    pub markers: &'static [&'static str],
    pub text: &'static str,
}

pub static ALL: &[Profile] = include!(concat!(env!("OUT_DIR"), "/profiles.rs"));

impl Profile {
    pub fn is_harness(&self) -> bool {
        !self.commands.is_empty()
    }

    /// Whether CMD is this profile's harness.
    pub fn starts(&self, command: &[OsString]) -> bool {
        let name = command.first().and_then(|program| Path::new(program).file_name()?.to_str());
        name.is_some_and(|name| self.commands.contains(&name))
    }
}

/// Whether CMD is a built-in profile's harness.
pub fn is_a_harness(command: &[OsString]) -> bool {
    ALL.iter().any(|profile| profile.starts(command))
}

pub fn named(name: &str) -> Result<&'static Profile> {
    if let Some(profile) = ALL.iter().find(|profile| profile.name == name) {
        return Ok(profile);
    }
    let names: Vec<_> = ALL.iter().map(|profile| profile.name).collect();
    let guess = nearest(name, &names).map(|name| format!(" did you mean `{name}`?")).unwrap_or_default();
    bail!("no built-in profile is named `{}`;{guess} there are: {}", printable(name), names.join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::layer::Layer;

    #[test]
    fn the_index_says_what_each_profile_says() {
        for profile in ALL {
            let document = Layer::built_in(profile).unwrap().document;
            assert_eq!(document.commands, profile.commands, "{}", profile.name);
            assert_eq!(document.markers, profile.markers, "{}", profile.name);
        }
    }

    #[test]
    fn every_built_in_glob_parses() {
        let layers: Vec<_> = ALL.iter().map(|profile| Layer::built_in(profile).unwrap()).collect();
        let globs: Vec<_> = layers.iter().flat_map(|layer| &layer.document.exec.promote).collect();
        assert!(!globs.is_empty());
        for glob in globs {
            crate::policy::values::parse_glob(&glob.value).unwrap();
        }
    }
}
