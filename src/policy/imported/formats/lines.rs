//! Formats with a setting to a line.

use std::collections::HashMap;
use std::fmt::Write;

use anyhow::{Context, Result, anyhow, bail};
use configparser::ini::{Ini, IniDefault};

use super::Edit;

fn json(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// npm's dialect of INI, whose keys hold colons and whose lists repeat `key[]`.
pub fn npmrc(text: &str, edit: Edit<'_>) -> String {
    let mut copy = String::new();
    for line in text.split(['\r', '\n']).map(str::trim) {
        if line.starts_with('[') && line.ends_with(']') {
            // npm uses nothing that stands in a section.
            break;
        }
        let (key, value) = line.split_once('=').unwrap_or((line, "true"));
        let key = npm_word(key);
        if key.is_empty() {
            continue;
        }
        let Some(value) = edit(key.trim_end_matches("[]"), &npm_word(value)) else { continue };
        let needs_quotes = value.contains([';', '#', '\n', '\r', '"', '\'', '\\']) || value.trim() != value;
        let _ = writeln!(copy, "{key}={}", if needs_quotes { json(&value) } else { value });
    }
    copy
}

fn npm_word(text: &str) -> String {
    let text = text.trim();
    if let Some(inner) = text.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')) {
        return inner.into();
    }
    if let Ok(inner) = serde_json::from_str(text) {
        return inner;
    }
    let (mut word, mut rest) = (String::new(), text.chars().peekable());
    while let Some(next) = rest.next().filter(|next| !";#".contains(*next)) {
        let escaped = rest.next_if(|after| next == '\\' && "\\;#".contains(*after));
        word.push(escaped.unwrap_or(next));
    }
    word.trim().into()
}

pub fn yarnrc(text: &str, edit: Edit<'_>) -> Result<String> {
    let mut copy = String::new();
    for (index, line) in text.lines().enumerate() {
        let (key, value) = match shlex::split(line).as_deref() {
            Some([]) => continue,
            Some([key, value]) => (key.trim_end_matches(':').to_owned(), value.clone()),
            _ => bail!("line {} is not a key and a value", index + 1),
        };
        let Some(value) = edit(&key, &value) else { continue };
        let is_bare = value.parse::<bool>().is_ok() || value.parse::<u64>().is_ok();
        let _ = writeln!(copy, "{} {}", json(&key), if is_bare { value } else { json(&value) });
    }
    Ok(copy)
}

fn by_name<T>(map: &HashMap<String, T>) -> impl Iterator<Item = (&String, &T)> {
    let mut names: Vec<_> = map.keys().collect();
    names.sort();
    names.into_iter().map(|name| (name, &map[name]))
}

/// A key is given without its section, as the same setting's variable is.
pub fn ini(text: &str, edit: Edit<'_>) -> Result<String> {
    let mut dialect = IniDefault::default();
    (dialect.multiline, dialect.case_sensitive, dialect.enable_inline_comments) = (true, true, false);
    dialect.default_section = "DEFAULT".into();
    let sections = Ini::new_from_defaults(dialect).read(text.into());
    let sections = sections.map_err(|error| anyhow!("{}", error.split(':').next().unwrap_or_default()))?;
    let mut copy = String::new();
    for (section, settings) in by_name(&sections) {
        let _ = writeln!(copy, "[{section}]");
        for (key, value) in by_name(settings) {
            let value = value.as_ref().with_context(|| format!("a line in [{section}] has no ="))?;
            if let Some(value) = edit(key.trim_start_matches("--"), value.trim()) {
                let lines: Vec<_> = value.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
                let _ = writeln!(copy, "{key} = {}", lines.join("\n    "));
            }
        }
    }
    Ok(copy)
}

pub fn env(text: &str, edit: Edit<'_>) -> String {
    let settings = text.lines().filter(|line| line.starts_with(|c: char| c.is_ascii_uppercase()));
    let edited = settings.filter_map(|line| {
        let (key, value) = line.split_once('=')?;
        Some(format!("{key}={}\n", edit(key, value.trim_end())?))
    });
    edited.collect()
}

/// Gives `//MACHINE.password`. A machine whose password is dropped goes whole, as does `default`.
pub fn netrc(text: &str, edit: Edit<'_>) -> Result<String> {
    let (mut words, mut in_macro) = (Vec::new(), false);
    for line in text.lines().map(str::trim) {
        in_macro = line.starts_with("macdef ") || (in_macro && !line.is_empty());
        if in_macro || line.starts_with('#') {
            continue;
        }
        if line.contains(" \"") {
            words.extend(shlex::split(line).context("a quote is never closed")?);
        } else {
            words.extend(line.split_whitespace().take_while(|word| *word != "#").map(String::from));
        }
    }
    let mut machines: Vec<[String; 3]> = Vec::new();
    let mut words = words.into_iter();
    while let Some(word) = words.next() {
        match (word.as_str(), machines.last_mut()) {
            ("machine", _) => machines.push([words.next().unwrap_or_default(), String::new(), String::new()]),
            ("default", _) => machines.push(["default".into(), String::new(), String::new()]),
            ("login" | "user", Some([_, login, _])) => *login = words.next().unwrap_or_default(),
            ("password", Some([.., password])) => *password = words.next().unwrap_or_default(),
            _ => {}
        }
    }
    let mut copy = String::new();
    for [machine, login, password] in machines {
        // Some servers take the token as the login, with a password that says nothing.
        let is_in_login = ["", "x", "x-oauth-basic"].contains(&password.as_str());
        let secret = if is_in_login { &login } else { &password };
        let Some(edited) = edit(&format!("//{machine}.password"), secret) else { continue };
        let (login, password) = if is_in_login { (edited, password) } else { (login, edited) };
        let word = |name: &str, value: &str| match value {
            "" => String::new(),
            _ if value.contains(char::is_whitespace) => format!(" {name} {}", json(value)),
            _ => format!(" {name} {value}"),
        };
        let _ = writeln!(copy, "machine {machine}{}{}", word("login", &login), word("password", &password));
    }
    Ok(copy)
}

/// As `java.util.Properties` reads it.
pub fn properties(text: &str, edit: Edit<'_>) -> String {
    let (mut copy, mut line) = (String::new(), String::new());
    for part in text.lines().flat_map(|line| line.split('\r')).map(str::trim_start).chain([""]) {
        if line.is_empty() && (part.is_empty() || part.starts_with(['#', '!'])) {
            continue;
        }
        line.push_str(part);
        if (part.len() - part.trim_end_matches('\\').len()) % 2 == 1 {
            line.pop();
            continue;
        }
        let line = std::mem::take(&mut line);
        let is_end = |&(at, c): &(usize, char)| "=: \t".contains(c) && !line[..at].ends_with('\\');
        let (key, rest) = line.split_at(line.char_indices().find(is_end).map_or(line.len(), |(at, _)| at));
        let value = rest.trim_start().strip_prefix(['=', ':']).unwrap_or(rest).trim_start();
        let plain = unescape_property(value);
        match edit(&unescape_property(key), &plain) {
            Some(edited) if edited == plain => _ = writeln!(copy, "{key}={value}"),
            Some(edited) => _ = writeln!(copy, "{key}={}", edited.replace('\\', "\\\\")),
            None => {}
        }
    }
    copy
}

fn unescape_property(text: &str) -> String {
    let (mut plain, mut rest) = (String::new(), text.chars());
    while let Some(next) = rest.next() {
        if next != '\\' {
            plain.push(next);
            continue;
        }
        plain.extend(match rest.next() {
            Some('t') => Some('\t'),
            Some('n') => Some('\n'),
            Some('u') => {
                let digits: String = rest.by_ref().take(4).collect();
                u32::from_str_radix(&digits, 16).ok().and_then(char::from_u32)
            }
            other => other,
        });
    }
    plain
}
