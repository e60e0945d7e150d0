//! Turns the TOML parser's errors into a cause and a remedy.

use serde_json::Value;
use toml::de::{DeTable, DeValue};

use super::syntax;
use crate::text::{is_invisible, nearest, printable};

/// Where the fault is, and what to say about it.
pub(super) fn explain(text: &str, error: &crate::toml_reader::Error) -> (usize, String) {
    let offset = text.floor_char_boundary(error.offset.unwrap_or(0));
    let start = text[..offset].rfind('\n').map_or(0, |newline| newline + 1);
    let line = text[start..].split('\n').next().unwrap_or_default();
    let (root, syntax_errors) = DeTable::parse_recoverable(text);
    let keys = keys_at(root.get_ref(), offset);
    let cause = match typing_slip(text, line, &error.message) {
        _ if syntax_errors.is_empty() => misuse(&keys, &error.message),
        Some(slip) => format!("{slip} ({})", error.message),
        None => error.message.clone(),
    };
    let cause = shortened(&cause, 600);
    // A line about a secret may hold its value, pasted where its source belongs.
    if is_about_secret(&keys) {
        return (offset, cause);
    }
    (offset, format!("{cause}\n    {}", shortened(line.trim(), 120)))
}

fn is_about_secret(keys: &[String]) -> bool {
    keys.first().is_some_and(|table| table == "secrets")
}

fn shortened(text: &str, limit: usize) -> String {
    let kept = &text[..text.floor_char_boundary(limit)];
    printable(kept) + if kept.len() < text.len() { "…" } else { "" }
}

/// What editors and web pages do to a file, which the parser can only call unexpected.
fn typing_slip(text: &str, line: &str, message: &str) -> Option<String> {
    let odd_space = |c: &char| is_invisible(*c) || (c.is_whitespace() && !c.is_ascii());
    let has_bom = text.starts_with('\u{feff}') && text.starts_with(line);
    let trimmed = line.trim_start_matches('\u{feff}').trim();
    let slip = if line.contains(['“', '”', '‘', '’', '„']) {
        "curly quotes, as word processors write them: use straight quotes (\")"
    } else if let Some(c) = line.chars().skip(usize::from(has_bom)).find(odd_space) {
        return Some(format!("an invisible or non-breaking character, U+{:04X}: retype the line", c as u32));
    } else if line.trim_end_matches('\r').contains('\r') || (line.ends_with('\r') && text.ends_with('\r')) {
        "lines that end in a bare carriage return: save the file with LF or CRLF line endings"
    } else if ["<<<<<<<", "=======", ">>>>>>>"].iter().any(|marker| trimmed.starts_with(marker)) {
        "a merge conflict marker: finish the merge"
    } else if trimmed.starts_with("```") {
        "a Markdown fence: remove this line"
    } else if message.contains("duplicate") && trimmed.starts_with('[') {
        "this table is already defined above: move these keys there"
    } else if line.contains('\\') && (message.contains("escape") || message.contains("unicode")) {
        "in double quotes a backslash starts an escape: use 'single quotes', and / in paths"
    } else if trimmed.starts_with("//") || trimmed.starts_with(';') {
        "a comment starts with #"
    } else if trimmed.starts_with('{') || trimmed == "---" || (!line.contains('=') && line.contains(':')) {
        "this may be JSON or YAML; a policy is TOML, with `key = value` under `[table]`"
    } else {
        return None;
    };
    Some(slip.to_owned())
}

/// The keys that lead to the innermost key or value at this offset.
fn keys_at(table: &DeTable<'_>, offset: usize) -> Vec<String> {
    fn below(value: &DeValue<'_>, offset: usize) -> (Vec<String>, bool) {
        match value {
            DeValue::Table(table) => (keys_at(table, offset), false),
            DeValue::Array(items) => {
                let mut inner = items.iter().map(|item| below(item.get_ref(), offset).0);
                let keys = inner.find(|keys| !keys.is_empty()).unwrap_or_default();
                (keys, items.iter().any(|item| item.span().contains(&offset)))
            }
            _ => (Vec::new(), false),
        }
    }
    let mut enclosing = Vec::new();
    for (key, value) in table {
        let (mut keys, in_item) = below(value.get_ref(), offset);
        if !keys.is_empty() || key.span().contains(&offset) {
            keys.insert(0, key.get_ref().to_string());
            return keys;
        }
        if in_item || value.span().contains(&offset) {
            enclosing = vec![key.get_ref().to_string()];
        }
    }
    enclosing
}

/// Valid TOML that is not a policy.
fn misuse(keys: &[String], message: &str) -> String {
    if let Some((key, table)) = keys.split_last().filter(|_| message.starts_with("unknown field")) {
        return unknown_key(table, key);
    }
    let key = keys.join(".");
    if is_about_secret(keys) && message.ends_with("expected a table") {
        return format!("{key}: a secret is a table that names its source, with from = {{ env = \"NAME\" }}");
    }
    let hint = match message.rsplit_once("expected ").map(|(_, expected)| expected) {
        Some("a list") if key == "network.rule" => ": start each rule with [[network.rule]]",
        Some("a list") => ": write it in brackets, as [\"a\", \"b\"]",
        Some("a string") if message.contains("type: table") => ": a name with dots needs quotes",
        Some("a string") if key == "limits.memory" => ", such as \"8G\"",
        Some("a string") if key == "limits.time" || key == "gate.timeout" => ", such as \"90s\"",
        Some("a string") => ", in quotes",
        Some("a word in quotes") => ", such as \"ask\"",
        Some("a boolean") => ": true or false, without quotes",
        _ => "",
    };
    let plain = [
        ("a nonzero u16", "a port number from 1 to 65535, without quotes"),
        ("a nonzero u64", "a whole number above 0, without quotes"),
        ("unknown variant", "unknown value"),
        ("missing field", "missing key"),
    ];
    let message = plain.iter().fold(message.to_owned(), |text, (from, to)| text.replace(from, to));
    format!("{key}: {message}{hint}")
}

fn unknown_key(table: &[String], key: &str) -> String {
    let schema = syntax::schema();
    let valid = keys_of(table.iter().fold(&schema, |schema, key| child(schema, key)));
    let place = if table.is_empty() { "at the top".into() } else { format!("in [{}]", table.join(".")) };
    let owners: Vec<_> =
        keys_of(&schema).into_iter().filter(|owner| keys_of(child(&schema, owner)).contains(&key)).collect();
    let guess = match nearest(key, &valid) {
        _ if !table.is_empty() && ["extends", "reset", "detect"].contains(&key) => {
            " it belongs at the top, before the first [table];".to_owned()
        }
        Some(near) if owners.is_empty() || !table.is_empty() => format!(" did you mean `{near}`?"),
        _ if !owners.is_empty() => format!(" it belongs in [{}];", owners.join("] or [")),
        _ => String::new(),
    };
    format!("unknown key `{key}` {place};{guess} valid keys: {}", valid.join(", "))
}

fn child<'a>(schema: &'a Value, key: &str) -> &'a Value {
    let child = schema["properties"].get(key).unwrap_or(&schema["additionalProperties"]);
    child.get("items").unwrap_or(child)
}

fn keys_of(schema: &Value) -> Vec<&str> {
    schema["properties"].as_object().into_iter().flat_map(|keys| keys.keys().map(String::as_str)).collect()
}
