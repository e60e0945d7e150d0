//! Reads the keys that `harness.only` names, and skips the rest of the file, which can be megabytes.

use std::path::Path;

use anyhow::Result;
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use crate::document::{Format, Node, Table};
use crate::policy::network::wildcard_matches;
use crate::within::is_within;

/// In a pattern, `{project}` is a directory in the workspace and `{above}` one that holds it.
pub fn parse(format: Format, bytes: &[u8], patterns: &[String], workspace: &Path) -> Result<Node> {
    let steps: Vec<Vec<&str>> = patterns.iter().map(|pattern| pattern.split('.').collect()).collect();
    let pick = |json: &[u8]| -> serde_json::Result<Table> {
        let mut reader = serde_json::Deserializer::from_slice(json);
        let patterns = steps.iter().map(Vec::as_slice).collect();
        let table = Picker { patterns, workspace }.deserialize(&mut reader)?;
        reader.end().map(|()| table)
    };
    // Anything but plain JSON is first made into that.
    let table = match pick(bytes) {
        Ok(table) => table,
        Err(_) => pick(&serde_json::to_vec(&format.parse(bytes)?)?)?,
    };
    Ok(Node::Table(table))
}

/// Gives the wanted part of a table, and an empty table for any other value.
struct Picker<'a> {
    /// The steps that are left of each pattern.
    patterns: Vec<&'a [&'a str]>,
    workspace: &'a Path,
}

impl Picker<'_> {
    fn below(&self, key: &str) -> Self {
        let matches = |step: &str| match step {
            "{project}" => is_within(Path::new(key), self.workspace),
            "{above}" => key.starts_with('/') && is_within(self.workspace, Path::new(key)),
            _ => wildcard_matches(step, key),
        };
        let steps = self.patterns.iter().filter_map(|pattern| pattern.split_first());
        let patterns = steps.filter(|(step, _)| matches(step)).map(|(_, rest)| rest).collect();
        Self { patterns, workspace: self.workspace }
    }
}

impl<'de> DeserializeSeed<'de> for Picker<'_> {
    type Value = Table;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Table, D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! pick_nothing {
    ($($visit:ident($($kind:ty)?)),*) => {
        $(fn $visit<E>(self $(, _: $kind)?) -> Result<Table, E> {
            Ok(Table::new())
        })*
    };
}

impl<'de> Visitor<'de> for Picker<'_> {
    type Value = Table;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a setting")
    }

    pick_nothing!(
        visit_unit(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Table, A::Error> {
        IgnoredAny.visit_seq(items).map(|_| Table::new())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Table, A::Error> {
        let mut table = Table::new();
        while let Some(key) = entries.next_key::<String>()? {
            let below = self.below(&key);
            if below.patterns.is_empty() {
                entries.next_value::<IgnoredAny>()?;
            } else if below.patterns.iter().any(|rest| rest.is_empty()) {
                table.insert(key, entries.next_value()?);
            } else if let part = entries.next_value_seed(below)?
                && !part.is_empty()
            {
                table.insert(key, Node::Table(part));
            }
        }
        Ok(table)
    }
}
