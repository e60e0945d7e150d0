//! A GraphQL document with one operation. Whatever two parsers might read differently is refused:
//! comments, directives, escapes in strings, and anything given twice.

use std::collections::HashMap;

const MAX_DEPTH: usize = 32;
/// A fragment is read again wherever it is spread, so a few can stand for very many fields.
const MAX_TOKENS_READ: usize = 100_000;

#[derive(Debug)]
pub struct Operation<'a> {
    pub is_mutation: bool,
    pub fields: Vec<Field<'a>>,
}

#[derive(Debug)]
pub struct Field<'a> {
    /// Never its alias.
    pub name: &'a str,
    pub arguments: HashMap<&'a str, Argument<'a>>,
    /// With those of its fragments, whatever their types.
    pub fields: Vec<Field<'a>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Argument<'a> {
    Text(&'a str),
    Variable(&'a str),
    Other,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Token<'a> {
    Name(&'a str),
    Number,
    Text(&'a str),
    Spread,
    Mark(char),
}

use Token::{Mark, Name, Spread};

pub fn operation(document: &str) -> Option<Operation<'_>> {
    let tokens = tokens(document)?;
    let (mut rest, mut fragments, mut operation) = (tokens.as_slice(), HashMap::new(), None);
    while !rest.is_empty() {
        let (fragment, is_mutation, length) = match *rest {
            [Name("fragment"), Name(name), Name("on"), Name(_), ..] => (Some(name), false, 4),
            [Name(kind @ ("query" | "mutation")), Name(_), ..] => (None, kind == "mutation", 2),
            [Name(kind @ ("query" | "mutation")), ..] => (None, kind == "mutation", 1),
            _ => (None, false, 0),
        };
        rest = &rest[length..];
        if rest.first() == Some(&Mark('(')) {
            enclosed(&mut rest, '(', ')')?;
        }
        let body = enclosed(&mut rest, '{', '}')?;
        let is_second = match fragment {
            Some(name) => fragments.insert(name, body).is_some(),
            None => operation.replace((is_mutation, body)).is_some(),
        };
        if is_second {
            return None;
        }
    }
    let (is_mutation, body) = operation?;
    let fields = Reader { fragments, tokens_read: 0 }.fields(body, 0)?;
    Some(Operation { is_mutation, fields })
}

struct Reader<'t, 'a> {
    fragments: HashMap<&'a str, &'t [Token<'a>]>,
    tokens_read: usize,
}

impl<'t, 'a> Reader<'t, 'a> {
    /// There is at least one.
    fn fields(&mut self, mut rest: &'t [Token<'a>], depth: usize) -> Option<Vec<Field<'a>>> {
        let mut fields = Vec::new();
        self.tokens_read += rest.len();
        if depth > MAX_DEPTH || self.tokens_read > MAX_TOKENS_READ {
            return None;
        }
        while !rest.is_empty() {
            let fragment = match rest {
                [Spread, Name("on"), Name(_), after @ ..] => {
                    rest = after;
                    enclosed(&mut rest, '{', '}')?
                }
                [Spread, Name(name), after @ ..] => {
                    rest = after;
                    *self.fragments.get(name)?
                }
                [Name(_), Mark(':'), Name(name), after @ ..] | [Name(name), after @ ..] => {
                    rest = after;
                    fields.push(self.field(name, &mut rest, depth)?);
                    continue;
                }
                _ => return None,
            };
            fields.extend(self.fields(fragment, depth + 1)?);
        }
        (!fields.is_empty()).then_some(fields)
    }

    fn field(&mut self, name: &'a str, rest: &mut &'t [Token<'a>], depth: usize) -> Option<Field<'a>> {
        let mut field = Field { name, arguments: HashMap::new(), fields: Vec::new() };
        if rest.first() == Some(&Mark('(')) {
            field.arguments = arguments(enclosed(rest, '(', ')')?)?;
        }
        if rest.first() == Some(&Mark('{')) {
            field.fields = self.fields(enclosed(rest, '{', '}')?, depth + 1)?;
        }
        Some(field)
    }
}

fn arguments<'a>(mut rest: &[Token<'a>]) -> Option<HashMap<&'a str, Argument<'a>>> {
    let mut arguments = HashMap::new();
    while let [Name(name), Mark(':'), value @ ..] = rest {
        rest = value;
        let (argument, length) = match *value {
            [Mark('$'), Name(variable), ..] => (Argument::Variable(variable), 2),
            [Token::Text(text), ..] => (Argument::Text(text), 1),
            [Name(_) | Token::Number, ..] => (Argument::Other, 1),
            [Mark('['), ..] => enclosed(&mut rest, '[', ']').map(|_| (Argument::Other, 0))?,
            _ => enclosed(&mut rest, '{', '}').map(|_| (Argument::Other, 0))?,
        };
        rest = &rest[length..];
        if arguments.insert(*name, argument).is_some() {
            return None;
        }
    }
    rest.is_empty().then_some(arguments)
}

/// Takes a pair of brackets from the start, and returns what lies between them.
fn enclosed<'t, 'a>(rest: &mut &'t [Token<'a>], open: char, close: char) -> Option<&'t [Token<'a>]> {
    let tokens = rest.strip_prefix(&[Mark(open)])?;
    let mut depth = 1;
    let end = tokens.iter().position(|token| {
        depth += i32::from(*token == Mark(open)) - i32::from(*token == Mark(close));
        depth == 0
    })?;
    *rest = &tokens[end + 1..];
    Some(&tokens[..end])
}

fn tokens(mut text: &str) -> Option<Vec<Token<'_>>> {
    let mut tokens = Vec::new();
    loop {
        text = text.trim_start_matches([' ', '\t', '\r', '\n', ',']);
        let Some(first) = text.chars().next() else { return Some(tokens) };
        let word = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len());
        let (token, length) = match first {
            '{' | '}' | '(' | ')' | '[' | ']' | ':' | '$' | '!' | '=' => (Mark(first), 1),
            '.' if text.starts_with("...") => (Spread, 3),
            '"' if !text.starts_with("\"\"\"") => {
                let (content, _) = text[1..].split_once('"')?;
                if content.contains(|c: char| c == '\\' || c.is_control()) {
                    return None;
                }
                (Token::Text(content), content.len() + 2)
            }
            '0'..='9' if text[..word].bytes().all(|byte| byte.is_ascii_digit()) => (Token::Number, word),
            'a'..='z' | 'A'..='Z' | '_' => (Name(&text[..word]), word),
            _ => return None,
        };
        tokens.push(token);
        text = &text[length..];
    }
}
