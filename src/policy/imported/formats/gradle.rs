//! Gradle's init scripts, in Groovy or Kotlin. They are programs, so only their string literals are
//! read, each by the words before it. A script that may hide a credential elsewhere is refused.
//!
//! The keys are `maven.N.url`, `maven.N.password`, `maven.N.property` for the name of a property that
//! holds the password, and `removes` if the script takes repositories away.

use anyhow::{Result, bail, ensure};

use super::Edit;
use crate::policy::credential::{holds_secret, looks_secret};

enum Piece<'a> {
    Code(String),
    Literal { quote: &'a str, text: &'a str },
}

pub fn init_script(text: &str, edit: Edit<'_>) -> Result<String> {
    let pieces = split(text)?;
    let mut script = Script { copy: String::new(), code: String::new(), repository: 0, edit };
    for piece in pieces {
        match piece {
            Piece::Code(code) => script.add_code(&code)?,
            Piece::Literal { quote, text } => script.add_literal(quote, text)?,
        }
    }
    script.add_code("\n")?;
    if words(&script.code).any(|word| ["remove", "removeIf", "removeAll", "clear"].contains(&word)) {
        (script.edit)("removes", "true");
    }
    Ok(script.copy)
}

struct Script<'a> {
    copy: String,
    /// The copy with each literal emptied.
    code: String,
    /// Counts the URLs so far.
    repository: usize,
    edit: Edit<'a>,
}

impl Script<'_> {
    fn statement(&self) -> &str {
        self.code.rsplit(['\n', ';', '{', '}']).next().unwrap_or_default()
    }

    fn key(&self, name: &str) -> String {
        format!("maven.{}.{name}", self.repository)
    }

    fn add_code(&mut self, code: &str) -> Result<()> {
        for next in code.chars() {
            if "\n;}".contains(next) {
                self.end_statement()?;
            }
            self.code.push(next);
            self.copy.push(next);
        }
        Ok(())
    }

    /// A password that is a bare name comes from a property, unless the script itself sets that name.
    fn end_statement(&mut self) -> Result<()> {
        let statement = self.statement().to_owned();
        let mut words = words(&statement);
        if !words.any(|word| word == "password" || word == "setPassword") || statement.contains('"') {
            return Ok(());
        }
        let Some(name) = words.filter(|word| !["as", "String"].contains(word)).last() else { return Ok(()) };
        let is_set_here = self.code.contains(&format!("{name} =")) || self.code.contains(&format!("{name}="));
        ensure!(!is_set_here, "it keeps a password in a variable: move that to gradle.properties");
        let key = self.key("property");
        (self.edit)(&key, name);
        Ok(())
    }

    fn add_literal(&mut self, quote: &str, text: &str) -> Result<()> {
        let statement = self.statement().to_owned();
        let is_password = words(&statement).any(|word| word == "value" || looks_secret(word));
        let last_word = words(&statement).last().unwrap_or_default().to_ascii_lowercase();
        let is_property = last_word.contains("propert") || text.starts_with('$');
        let is_url = text.starts_with("http://") || text.starts_with("https://");
        let mut edited = Some(text.to_owned());
        if is_password && is_property {
            let key = self.key("property");
            (self.edit)(&key, words(text).last().unwrap_or_default());
        } else if is_password && last_word == "getenv" {
            // The variable's placeholder is set in the box, so the call can stay.
            let key = self.key("password");
            (self.edit)(&key, &format!("${{env.{text}}}"));
        } else if is_password && !text.is_empty() {
            let key = self.key("password");
            edited = (self.edit)(&key, text);
        } else if is_url {
            self.repository += 1;
            let key = self.key("url");
            edited = (self.edit)(&key, text);
        } else if last_word == "getenv" {
            let key = self.key("variable");
            (self.edit)(&key, &format!("${{env.{text}}}"));
        } else {
            let is_random = |run: &str| run.len() >= 20 && run.contains(|c: char| c.is_ascii_digit());
            let is_suspect = holds_secret(text) || text.split(|c: char| !c.is_alphanumeric()).any(is_random);
            ensure!(!is_suspect, "it has a string that may be a credential: move that to gradle.properties");
        }
        self.copy.push_str(&[quote, &edited.unwrap_or_default(), quote].concat());
        self.code.push_str("\"\"");
        Ok(())
    }
}

fn words(code: &str) -> impl Iterator<Item = &str> {
    code.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// Drops the comments.
fn split(mut text: &str) -> Result<Vec<Piece<'_>>> {
    let (mut pieces, mut code) = (Vec::new(), String::new());
    while let Some(next) = text.chars().next() {
        if text.starts_with("//") {
            text = text.find('\n').map_or("", |end| &text[end..]);
        } else if text.starts_with("/*") {
            text = text.split_once("*/").map_or("", |(_, rest)| rest);
        } else if let Some(quote) = ["\"\"\"", "'''", "\"", "'"].into_iter().find(|it| text.starts_with(it)) {
            let rest = &text[quote.len()..];
            let is_escaped = |at: usize| (at - rest[..at].trim_end_matches('\\').len()) % 2 == 1;
            let Some((end, _)) = rest.match_indices(quote).find(|(at, _)| !is_escaped(*at)) else {
                bail!("a quote is never closed");
            };
            pieces.push(Piece::Code(std::mem::take(&mut code)));
            pieces.push(Piece::Literal { quote, text: &rest[..end] });
            text = &rest[end + quote.len()..];
        } else {
            if next != '\r' {
                code.push(next);
            }
            text = &text[next.len_utf8()..];
        }
    }
    pieces.push(Piece::Code(code));
    Ok(pieces)
}
