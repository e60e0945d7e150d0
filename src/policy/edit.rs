//! Changes policy files without disturbing what people wrote in them.

use std::fmt::Write as _;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use toml_edit::{Array, DocumentMut, Item, Value};

use crate::text::{is_invisible, printable, printable_path};

/// A TOML string on one line, in which nothing is hidden from its reader.
pub(super) fn quoted(text: &str) -> String {
    let mut quoted = String::from('"');
    for c in text.chars() {
        let _ = match c {
            '"' | '\\' => write!(quoted, "\\{c}"),
            c if c.is_control() || is_invisible(c) => write!(quoted, "\\U{:08X}", u32::from(c)),
            c => write!(quoted, "{c}"),
        };
    }
    quoted + "\""
}

pub(super) fn quoted_list(texts: &[String]) -> String {
    format!("[{}]", texts.iter().map(|text| quoted(text)).collect::<Vec<_>>().join(", "))
}

/// Adds a value, given as TOML, to the list `table.key` unless it is there.
pub(super) fn add_to_list(document: &mut DocumentMut, table: &str, key: &str, value: &str) -> Result<()> {
    let mut value: Value = value.parse()?;
    let list = table_of(document, table)?.entry(key).or_insert(toml_edit::value(Array::new()));
    let list = list.as_array_mut().with_context(|| format!("{table}.{key} is not a list"))?;
    if list.iter().any(|present| is_same(present, &value)) {
        return Ok(());
    }
    // A comment after the last entry stays on that entry's line.
    let mut tail = String::new();
    if !list.trailing_comma()
        && let Some(last) = list.iter_mut().last()
    {
        tail.push_str(last.decor().suffix().and_then(|suffix| suffix.as_str()).unwrap_or_default());
        last.decor_mut().set_suffix("");
    }
    tail.push_str(list.trailing().as_str().unwrap_or_default());
    value.decor_mut().set_prefix(format!("{}\n    ", tail.trim_end()));
    list.push_formatted(value);
    list.set_trailing_comma(true);
    list.set_trailing("\n");
    Ok(())
}

pub(super) fn table_of<'a>(
    document: &'a mut DocumentMut,
    name: &str,
) -> Result<&'a mut dyn toml_edit::TableLike> {
    if !document.contains_key(name) {
        // Comments that end the file stay above the new table.
        let comments = document.trailing().as_str().unwrap_or_default().trim_end().to_owned();
        let mut table = toml_edit::Table::new();
        table.set_implicit(true);
        if !comments.is_empty() {
            table.set_implicit(false);
            table.decor_mut().set_prefix(comments + "\n\n");
            document.set_trailing("");
        }
        document.insert(name, Item::Table(table));
    }
    document[name].as_table_like_mut().with_context(|| format!("{name} is not a table"))
}

fn is_same(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_same(a, b))
        }
        (Value::Integer(a), Value::Integer(b)) => a.value() == b.value(),
        _ => a.as_str().is_some() && a.as_str() == b.as_str(),
    }
}

/// A unified diff that is safe to print.
pub(super) fn diff(name: &str, old: &str, new: &str) -> String {
    let diff = similar::TextDiff::configure().timeout(std::time::Duration::from_secs(2)).diff_lines(old, new);
    let hunks = diff.unified_diff().missing_newline_hint(false).to_string().replace("\r\n", "\n");
    let lines: String = hunks.lines().map(|line| printable(line.replace('\t', "    ")) + "\n").collect();
    format!("--- {name}\n+++ {name}\n{lines}")
}

/// Replaces a file's content in one step, keeping its mode and any link that leads to it.
pub(super) fn replace(path: &Path, content: &[u8]) -> Result<()> {
    let write = || -> Result<()> {
        let real = crate::paths::resolve(path);
        let mut file = tempfile::NamedTempFile::new_in(real.parent().context("it has no directory")?)?;
        if let Ok(metadata) = real.metadata() {
            file.as_file().set_permissions(metadata.permissions())?;
        }
        file.write_all(content)?;
        file.as_file().sync_all()?;
        file.persist(real)?;
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", printable_path(path)))
}

/// The editor writes LF alone, which would make a diff of every line of a CRLF file.
pub(super) fn with_line_endings_of(original: &str, edited: String) -> String {
    if original.contains("\r\n") { edited.replace("\r\n", "\n").replace('\n', "\r\n") } else { edited }
}
