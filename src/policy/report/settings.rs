//! Every key of the effective policy, with where each value came from.

use std::fmt;

use serde::Serialize;
use serde_json::{Value, json};

use super::rows::row;
use crate::policy::tables::keys::Keys;
use crate::policy::tables::shown::{self, Setting};
use crate::policy::{Origin, Policy};
use crate::text::printable;

#[derive(Debug, Default, Serialize)]
pub(super) struct Settings(shown::Settings);

impl Settings {
    pub fn of(policy: &Policy) -> Self {
        let mut all = shown::Settings::new();
        policy.tables().iter().for_each(|table| table.report(&mut all));
        policy.harness.iter().for_each(|harness| harness.report(&mut all));
        for (name, secret) in &policy.secrets {
            all.insert(format!("secrets.{name}"), vec![Setting::of(secret)]);
        }
        for (name, login) in &policy.logins {
            all.insert(format!("logins.{name}"), vec![Setting::of(login)]);
        }
        for (name, command) in &policy.host_commands {
            all.insert(format!("host.{name}"), vec![Setting::of(command)]);
        }
        all.retain(|_, values| !values.is_empty());
        Self(all)
    }
}

/// A value for people: of a table, only what is set.
fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Object(fields) => {
            let set = fields.iter().filter(|(_, it)| ![json!(null), json!(false), json!([])].contains(it));
            set.map(|(key, value)| format!("{key} {}", plain(value))).collect::<Vec<_>>().join("; ")
        }
        other => other.to_string(),
    }
}

impl Settings {
    /// A built-in profile's entries share a row, with paths as the profile wrote them.
    pub fn write(&self, f: &mut fmt::Formatter<'_>, workspace: &str, home: &str) -> fmt::Result {
        let shown = |entry: &Setting| {
            let text = plain(&entry.value);
            match entry.origin {
                Some(Origin::Profile { .. }) => {
                    let below = |dir: &str| text.strip_prefix(dir)?.strip_prefix('/');
                    let short =
                        below(workspace).map(str::to_owned).or(below(home).map(|rest| format!("~/{rest}")));
                    short.unwrap_or(text)
                }
                _ => text,
            }
        };
        let source = |entry: &Setting| match &entry.origin {
            Some(Origin::Profile { name, .. }) => Some(format!("({name})")),
            origin => origin.as_ref().map(|origin| format!("({origin})")),
        };
        for (key, entries) in &self.0 {
            let mut label = format!("{:<19}", printable(key));
            for group in entries.chunk_by(|a, b| source(a) == source(b)) {
                let mut values: Vec<_> = group.iter().map(shown).collect();
                if let Some((last, source)) = values.last_mut().zip(source(&group[0])) {
                    *last += &format!("  {source}");
                }
                row(f, &label, &values)?;
                label = " ".repeat(label.len());
            }
        }
        Ok(())
    }
}
