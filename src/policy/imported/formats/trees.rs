//! Formats that nest. A key is the path to a value, joined by dots.

use anyhow::{Result, anyhow, bail, ensure};
use roxmltree::Node;
use toml::Value;
use yaml_rust2::parser::Parser;
use yaml_rust2::{Event, Yaml, YamlLoader};

use super::Edit;

const MAX_DEPTH: usize = 32;
const MAX_ALIASES: usize = 64;

fn below(parent: &str, name: &str) -> String {
    if parent.is_empty() { name.into() } else { format!("{parent}.{name}") }
}

pub fn toml(text: &str, edit: Edit<'_>) -> Result<String> {
    let table: toml::Table = text.parse().map_err(|error: toml::de::Error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        anyhow!("line {} is not valid TOML", before.matches('\n').count() + 1)
    })?;
    let mut tree = Value::Table(table);
    prune("", &mut tree, edit);
    Ok(toml::to_string(&tree)?)
}

/// The copy is JSON, which is YAML too.
pub fn yaml(text: &str, edit: Edit<'_>) -> Result<String> {
    check_growth(text)?;
    let documents = YamlLoader::load_from_str(text);
    let documents = documents.map_err(|error| anyhow!("line {} is not valid YAML", error.marker().line()))?;
    let mut tree = match documents.into_iter().next() {
        None | Some(Yaml::Null | Yaml::BadValue) => return Ok(String::new()),
        Some(top @ Yaml::Hash(_)) => from_yaml(top).unwrap_or(Value::Boolean(false)),
        Some(_) => bail!("it is not a YAML mapping"),
    };
    prune("", &mut tree, edit);
    Ok(serde_json::to_string_pretty(&tree)? + "\n")
}

/// The loader recurses, and copies what an alias names.
fn check_growth(text: &str) -> Result<()> {
    let (mut parser, mut anchored, mut aliases) = (Parser::new_from_str(text), Vec::new(), 0);
    while let Ok((event, _)) = parser.next_token() {
        match event {
            Event::StreamEnd => break,
            Event::MappingStart(anchor, _) | Event::SequenceStart(anchor, _) => anchored.push(anchor != 0),
            Event::MappingEnd | Event::SequenceEnd => _ = anchored.pop(),
            Event::Alias(_) => {
                aliases += 1;
                ensure!(
                    aliases <= MAX_ALIASES && !anchored.contains(&true),
                    "its aliases multiply: write them out"
                );
            }
            _ => {}
        }
        ensure!(anchored.len() < MAX_DEPTH, "its values nest too deep");
    }
    Ok(())
}

fn from_yaml(node: Yaml) -> Option<Value> {
    Some(match node {
        Yaml::String(text) | Yaml::Real(text) => text.into(),
        Yaml::Integer(number) => number.into(),
        Yaml::Boolean(flag) => flag.into(),
        Yaml::Array(items) => Value::Array(items.into_iter().filter_map(from_yaml).collect()),
        Yaml::Hash(pairs) => {
            let pair = |(name, value): (Yaml, Yaml)| Some((name.into_string()?, from_yaml(value)?));
            Value::Table(pairs.into_iter().filter_map(pair).collect())
        }
        _ => return None,
    })
}

/// Edits all that is below a value, and returns whether the value stays. A table in a list goes by
/// its `name`.
fn prune(key: &str, value: &mut Value, edit: Edit<'_>) -> bool {
    match value {
        Value::Table(table) => {
            let was_empty = table.is_empty();
            table.retain(|name, value| prune(&below(key, name), value, edit));
            was_empty || !table.is_empty()
        }
        Value::Array(items) => {
            let (count, mut position) = (items.len(), 0);
            items.retain_mut(|item| {
                position += 1;
                let name =
                    item.get("name").and_then(Value::as_str).map_or(position.to_string(), String::from);
                prune(&if item.is_table() { below(key, &name) } else { key.into() }, item, edit)
            });
            // Part of a command line would mean something else.
            items.len() == count || items.first().is_some_and(Value::is_table)
        }
        Value::String(text) => edit(key, text).map(|edited| *text = edited).is_some(),
        other => {
            let text = other.to_string();
            let Some(edited) = edit(key, &text) else { return false };
            if edited != text {
                *other = edited.into();
            }
            true
        }
    }
}

/// An element with an `<id>` starts a key afresh, as in `server.corp.password`. An element that has
/// children is offered with an empty value first, so that it can be dropped whole.
pub fn xml(text: &str, edit: Edit<'_>) -> Result<String> {
    let document = roxmltree::Document::parse(text.trim_start());
    let document = document.map_err(|error| anyhow!("line {} is not valid XML", error.pos().row))?;
    let mut copy = String::new();
    element(document.root_element(), "", 0, &mut copy, edit)?;
    Ok(copy)
}

fn element(node: Node<'_, '_>, parent: &str, depth: usize, copy: &mut String, edit: Edit<'_>) -> Result<()> {
    ensure!(depth < MAX_DEPTH, "its elements nest too deep");
    let name = node.tag_name().name();
    let key = match node.children().find(|child| child.tag_name().name() == "id") {
        _ if depth == 0 => String::new(),
        Some(id) => below(name, &text_of(id)),
        None => below(parent, name),
    };
    let indent = "  ".repeat(depth);
    if depth > 0 && node.first_element_child().is_none() {
        if let Some(value) = edit(&key, &text_of(node)) {
            let value = value.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
            copy.push_str(&format!("{indent}<{name}>{value}</{name}>\n"));
        }
    } else if depth == 0 || edit(&key, "").is_some() {
        copy.push_str(&format!("{indent}<{name}>\n"));
        for child in node.children().filter(Node::is_element) {
            element(child, &key, depth + 1, copy, edit)?;
        }
        copy.push_str(&format!("{indent}</{name}>\n"));
    }
    Ok(())
}

fn text_of(node: Node<'_, '_>) -> String {
    let texts = node.children().filter(Node::is_text).filter_map(|child| child.text());
    texts.collect::<String>().trim().into()
}
