//! A settings file as a tree, whatever its format. Keys keep their order, since it can decide which
//! rule wins.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use indexmap::IndexMap;
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

pub type Table = IndexMap<String, Node>;

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Node {
    Null,
    Flag(bool),
    Number(serde_json::Number),
    Text(String),
    Date(toml::value::Datetime),
    List(Vec<Node>),
    Table(Table),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// With comments and trailing commas.
    Json,
    Toml,
    /// The whole file is one [`Node::Text`].
    Lines,
}

impl Format {
    pub fn of(path: &Path) -> Self {
        match path.extension().and_then(|extension| extension.to_str()) {
            Some("json" | "jsonc") => Self::Json,
            Some("toml") => Self::Toml,
            _ => Self::Lines,
        }
    }

    /// An error names the line but quotes none of it, since it may hold a credential.
    pub fn parse(self, bytes: &[u8]) -> Result<Node> {
        let text = str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
        let text = text.context("it isn't UTF-8 text")?.trim_start_matches('\u{feff}');
        let node = match self {
            Self::Lines => return Ok(Node::Text(text.into())),
            // Nearly all files are plain JSON, whose parser is several times as fast.
            Self::Json => serde_json::from_str(text)
                .or_else(|_| jsonc_parser::parse_to_serde_value(text, &Default::default()))
                .map_err(|error| anyhow!("line {} isn't valid JSON", error.line_display()))?,
            Self::Toml => toml::from_str(text).map_err(|error| {
                let before = text.as_bytes().iter().take(error.span().map_or(0, |span| span.start));
                anyhow!("line {} isn't valid TOML", before.filter(|byte| **byte == b'\n').count() + 1)
            })?,
        };
        Ok(if node == Node::Null { Node::Table(Table::new()) } else { node })
    }

    pub fn render(self, node: &Node) -> Result<String> {
        Ok(match (self, node) {
            (Self::Lines, Node::Text(text)) => text.clone(),
            (Self::Toml, _) => toml::to_string(node)?,
            _ => serde_json::to_string_pretty(node)? + "\n",
        })
    }
}

impl Node {
    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    /// Calls `visit` with every text at or below this node, and the keys that lead to it.
    pub fn each_text(&self, place: &mut Vec<String>, visit: &mut impl FnMut(&[String], &str)) {
        match self {
            Self::Text(text) => visit(place, text),
            Self::List(items) => items.iter().for_each(|item| item.each_text(place, visit)),
            Self::Table(table) => {
                for (key, value) in table {
                    place.push(key.clone());
                    value.each_text(place, visit);
                    place.pop();
                }
            }
            _ => {}
        }
    }

    /// Adds an item to the list that these keys lead to, making what is absent on the way.
    pub fn add_item(&mut self, place: &[String], item: Self) {
        match (self, place) {
            (Self::List(items), []) if !items.contains(&item) => items.push(item),
            (Self::Table(table), [key, rest @ ..]) => {
                let empty = if rest.is_empty() { Self::List(Vec::new()) } else { Self::Table(Table::new()) };
                table.entry(key.clone()).or_insert(empty).add_item(rest, item);
            }
            _ => {}
        }
    }
}

/// Serde's untagged form would buffer each subtree once for every level above it.
impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a setting")
    }

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Null)
    }

    fn visit_none<E>(self) -> Result<Node, E> {
        Ok(Node::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Node, E> {
        Ok(Node::Flag(flag))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Node, E> {
        Ok(Node::Number(number.into()))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Node, E> {
        Ok(Node::Number(number.into()))
    }

    fn visit_f64<E: serde::de::Error>(self, number: f64) -> Result<Node, E> {
        serde_json::Number::from_f64(number).map(Node::Number).ok_or_else(|| E::custom("not a finite number"))
    }

    fn visit_str<E>(self, text: &str) -> Result<Node, E> {
        Ok(Node::Text(text.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Node, A::Error> {
        let table: Table =
            std::iter::from_fn(|| entries.next_entry().transpose()).collect::<Result<_, _>>()?;
        // This is how a TOML date passes through serde.
        let date = table.get("$__toml_private_datetime").and_then(|date| date.text()?.parse().ok());
        Ok(date.map_or(Node::Table(table), Node::Date))
    }
}
