//! The bodies of OAuth requests and answers: a JSON object, or a form.

use std::collections::BTreeMap;

use bytes::Bytes;
use hyper::Response;
use hyper::header::{self, HeaderMap, HeaderValue};
use serde_json::Value;

use crate::egress::http::body::Body;
use crate::logins::{ACCESS_TOKEN, Fields, ID_TOKEN, REFRESH_TOKEN};
use crate::policy::tables::logins::Login;

const FORM: &str = "application/x-www-form-urlencoded";
const OAUTH_TOKENS: [&str; 3] = [ACCESS_TOKEN, REFRESH_TOKEN, ID_TOKEN];

#[derive(Clone)]
pub struct Message {
    pub fields: Fields,
    pub is_json: bool,
}

impl Message {
    /// Only what is read here is sent on, so a server can't read a repeated field differently.
    pub fn parse(headers: &HeaderMap, body: &[u8]) -> Option<Self> {
        let kind = headers.get(header::CONTENT_TYPE).map(|kind| kind.as_bytes().to_ascii_lowercase());
        if body.trim_ascii_start().starts_with(b"{") {
            Some(Self { fields: serde_json::from_slice(body).ok()?, is_json: true })
        } else if kind?.starts_with(FORM.as_bytes()) {
            let pairs = form_urlencoded::parse(body).map(|(name, value)| (name.into(), value.into()));
            Some(Self { fields: pairs.collect(), is_json: false })
        } else {
            None
        }
    }

    pub fn text(&self, field: &str) -> Option<&str> {
        self.fields.get(field)?.as_str()
    }

    /// The body, with its type put in the headers.
    pub fn encode(&self, headers: &mut HeaderMap) -> Bytes {
        let kind = if self.is_json { "application/json" } else { FORM };
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(kind));
        if self.is_json {
            return Value::Object(self.fields.clone()).to_string().into();
        }
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let pairs = self.fields.iter().map(|(name, value)| (name, text(value)));
        form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish().into()
    }

    pub fn into_response(self) -> Response<Body> {
        let mut headers = HeaderMap::new();
        let mut response = Response::new(Body::whole(self.encode(&mut headers)));
        *response.headers_mut() = headers;
        response
    }

    /// Takes out the fields that hold tokens. `None` if no header could carry one of them.
    pub fn take_tokens(&mut self, login: &Login) -> Option<BTreeMap<String, String>> {
        let mut tokens = BTreeMap::new();
        for field in token_fields(login) {
            match self.fields.remove(field) {
                None | Some(Value::Null) => {}
                Some(Value::String(token)) if token.is_empty() => {}
                Some(Value::String(token)) if HeaderValue::try_from(&token).is_ok() => {
                    tokens.insert(field.to_owned(), token);
                }
                Some(_) => return None,
            }
        }
        Some(tokens)
    }
}

fn token_fields(login: &Login) -> impl Iterator<Item = &str> {
    OAUTH_TOKENS.into_iter().chain(login.mint.iter().map(|(_, field)| field.as_str()))
}

/// The name of a field that holds a token, at any depth. Lists are searched only on request,
/// since a model's answer has its tool calls in one.
pub fn token_field<'a>(login: &Login, fields: &'a Fields, in_lists: bool) -> Option<&'a str> {
    fn below<'a>(login: &Login, value: &'a Value, in_lists: bool) -> Option<&'a str> {
        match value {
            Value::Object(fields) => token_field(login, fields, in_lists),
            Value::Array(items) if in_lists => items.iter().find_map(|item| below(login, item, in_lists)),
            _ => None,
        }
    }
    let plain = |name: &str| name.replace('_', "").to_ascii_lowercase();
    fields.iter().find_map(|(name, value)| match value {
        Value::String(text) if !text.is_empty() => {
            token_fields(login).any(|field| plain(field) == plain(name)).then_some(name.as_str())
        }
        _ => below(login, value, in_lists),
    })
}
