//! Chooses a format's reader.

use anyhow::Result;
use serde::Deserialize;

use super::{Edit, gradle, lines, trees};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Npmrc,
    /// Yarn 1's.
    Yarnrc,
    /// As Python's configparser reads it.
    Ini,
    /// NAME=VALUE lines.
    Env,
    Netrc,
    Properties,
    /// An init script.
    Gradle,
    Toml,
    Yaml,
    Xml,
    /// Never copied. Each line is a key, which `replaces` may match.
    Opaque,
}

impl Format {
    /// No error quotes the text, which may hold a credential.
    pub fn rewrite(self, text: &str, edit: Edit<'_>) -> Result<String> {
        match self {
            Self::Npmrc => Ok(lines::npmrc(text, edit)),
            Self::Yarnrc => lines::yarnrc(text, edit),
            Self::Ini => lines::ini(text, edit),
            Self::Env => Ok(lines::env(text, edit)),
            Self::Netrc => lines::netrc(text, edit),
            Self::Properties => Ok(lines::properties(text, edit)),
            Self::Gradle => gradle::init_script(text, edit),
            Self::Toml => trees::toml(text, edit),
            Self::Yaml => trees::yaml(text, edit),
            Self::Xml => trees::xml(text, edit),
            Self::Opaque => Ok(text.lines().filter_map(|line| edit(line.trim(), "true")).collect()),
        }
    }

    /// What stands between `${` and the name of a variable, if the format expands variables.
    pub fn variable_prefix(self) -> Option<&'static str> {
        match self {
            Self::Npmrc | Self::Yarnrc | Self::Yaml => Some(""),
            Self::Xml | Self::Gradle => Some("env."),
            _ => None,
        }
    }
}
