//! Reads the `toml` crate's parsed tree into serde types, each from the one kind of value that it asks for.
//!
//! The crate's own deserializer offers every kind to every type. It would fill a struct from a list, and it
//! compiles each of a policy's types three times over.

use std::fmt;

use serde::de::value::{BorrowedStrDeserializer, MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeOwned, Deserializer, Expected, IntoDeserializer, Unexpected, Visitor};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

#[derive(Debug)]
pub struct Error {
    pub message: String,
    /// In bytes, of the innermost key or value that is at fault.
    pub offset: Option<usize>,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl de::Error for Error {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self { message: message.to_string(), offset: None }
    }
}

/// A field of the type `(usize, T)` gets its value's byte offset, and then the value.
pub fn read<T: DeserializeOwned>(text: &str) -> Result<T, Error> {
    let root = DeTable::parse(text).map_err(|error| Error {
        message: error.message().into(),
        offset: error.span().map(|it| it.start),
    })?;
    T::deserialize(Node { offset: 0, content: Content::Value(&DeValue::Table(root.into_inner())) })
}

#[derive(Clone, Copy)]
struct Node<'a> {
    offset: usize,
    content: Content<'a>,
}

#[derive(Clone, Copy)]
enum Content<'a> {
    Key(&'a str),
    Value(&'a DeValue<'a>),
    Offset,
}

impl<'a> Node<'a> {
    fn of(value: &'a Spanned<DeValue<'a>>) -> Self {
        Self { offset: value.span().start, content: Content::Value(value.get_ref()) }
    }

    fn text(self) -> Option<&'a str> {
        match self.content {
            Content::Key(key) => Some(key),
            Content::Value(value) => value.as_str(),
            Content::Offset => None,
        }
    }

    fn integer(self) -> Option<i64> {
        match self.content {
            Content::Value(DeValue::Integer(it)) => i64::from_str_radix(it.as_str(), it.radix()).ok(),
            Content::Offset => self.offset.try_into().ok(),
            _ => None,
        }
    }

    fn mismatch(self, expected: &dyn Expected) -> Error {
        let found = match (self.content, self.text(), self.integer()) {
            (_, Some(text), _) => Unexpected::Str(text),
            (_, _, Some(number)) => Unexpected::Signed(number),
            (Content::Value(DeValue::Boolean(it)), ..) => Unexpected::Bool(*it),
            (Content::Value(DeValue::Array(_)), ..) => Unexpected::Other("list"),
            (Content::Value(DeValue::Integer(_)), ..) => Unexpected::Other("integer beyond 64 bits"),
            (Content::Value(value), ..) => Unexpected::Other(value.type_str()),
            _ => Unexpected::Unit,
        };
        self.locate(de::Error::invalid_type(found, expected))
    }

    fn locate(self, error: Error) -> Error {
        Error { offset: error.offset.or(Some(self.offset)), ..error }
    }

    fn located<T>(self, result: Result<T, Error>) -> Result<T, Error> {
        result.map_err(|error| self.locate(error))
    }
}

impl<'de> IntoDeserializer<'de, Error> for Node<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

/// Methods that do the same as another.
macro_rules! forward {
    ($($target:ident: $($method:ident)*;)*) => {$($(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            self.$target(visitor)
        }
    )*)*};
}

impl<'de> Deserializer<'de> for Node<'de> {
    type Error = Error;

    /// No type that is read here takes more than one kind of value.
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        Err(self.mismatch(&visitor))
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let Content::Value(DeValue::Boolean(value)) = self.content else {
            return Err(self.mismatch(&visitor));
        };
        visitor.visit_bool(*value)
    }

    fn deserialize_i64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let Some(number) = self.integer() else { return Err(self.mismatch(&visitor)) };
        self.located(visitor.visit_i64(number))
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let Some(text) = self.text() else { return Err(self.mismatch(&visitor)) };
        self.located(visitor.visit_borrowed_str(text))
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Error> {
        let Some(word) = self.text() else { return Err(self.mismatch(&"a word in quotes")) };
        self.located(visitor.visit_enum(BorrowedStrDeserializer::new(word)))
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let Content::Value(DeValue::Array(items)) = self.content else {
            return Err(self.mismatch(&"a list"));
        };
        visitor.visit_seq(SeqDeserializer::new(items.iter().map(Node::of)))
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_seq(SeqDeserializer::new([Self { content: Content::Offset, ..self }, self].into_iter()))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let Content::Value(DeValue::Table(table)) = self.content else {
            return Err(self.mismatch(&"a table"));
        };
        self.located(visitor.visit_map(MapDeserializer::new(entries(table))))
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Error> {
        self.deserialize_map(visitor)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    forward! {
        deserialize_i64: deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64;
        deserialize_str: deserialize_string deserialize_identifier;
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 f32 f64 char bytes byte_buf unit unit_struct newtype_struct tuple_struct
    }
}

fn entries<'a>(table: &'a DeTable<'a>) -> impl Iterator<Item = (Node<'a>, Node<'a>)> {
    table.iter().map(|(key, value)| {
        (Node { offset: key.span().start, content: Content::Key(key.get_ref()) }, Node::of(value))
    })
}
