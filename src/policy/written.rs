//! The wrappers that values have as they are read from a file.

use indexmap::IndexMap;
use serde::{Deserialize, Deserializer};

use super::Permission;

/// A value and its byte offset in the file.
#[derive(Debug)]
pub struct At<T> {
    pub value: T,
    pub offset: usize,
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for At<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // As `toml_reader` hands them out.
        Deserialize::deserialize(deserializer).map(|(offset, value)| Self { value, offset })
    }
}

/// A table of entries, sorted by name.
#[derive(Debug, Deserialize)]
#[serde(transparent)]
pub struct Named<T>(pub IndexMap<String, At<T>>);

impl<T> Default for Named<T> {
    fn default() -> Self {
        Self(IndexMap::new())
    }
}

macro_rules! same_schema {
    ($($wrapper:ident as $content:ty),*) => {$(
        #[cfg(test)]
        impl<T: schemars::JsonSchema> schemars::JsonSchema for $wrapper<T> {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                <$content>::schema_name()
            }

            fn schema_id() -> std::borrow::Cow<'static, str> {
                <$content>::schema_id()
            }

            fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
                <$content>::json_schema(generator)
            }
        }
    )*};
}

same_schema!(At as T, Named as std::collections::BTreeMap<String, T>);

/// The subsets of [`Permission`] that keys take.
macro_rules! permissions {
    ($($name:ident: $($variant:ident)|*;)*) => {$(
        #[derive(Debug, Clone, Copy, Deserialize)]
        #[cfg_attr(test, derive(schemars::JsonSchema))]
        #[serde(rename_all = "lowercase")]
        pub enum $name { $($variant),* }

        impl From<$name> for Permission {
            fn from(choice: $name) -> Self {
                match choice { $($name::$variant => Self::$variant),* }
            }
        }
    )*};
}

permissions! {
    AllowAskDeny: Allow | Ask | Deny;
    DenyAsk: Deny | Ask;
    AllowAsk: Allow | Ask;
}
