//! [`table!`], which makes all that a key needs from its one declaration.

use std::num::NonZeroU16;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

pub use super::context::{Context, Reset};

use super::shown::Settings;
use crate::policy::network::HostPattern;
use crate::policy::values::{self};

/// A merged table.
pub trait Keys {
    /// Full names, such as `exec.promote`.
    fn keys(&self) -> &'static [(&'static str, Reset)];
    fn clear(&mut self, key: &str);
    fn report(&self, settings: &mut Settings);
}

/// Declares a table. Each line, `name: Shape = check`, gives a key:
///
/// - its syntax and its JSON Schema, in a struct `Written`, with the doc comment as description;
/// - its field in the merged struct, and the way that layers add up ([`super::shapes`]);
/// - what `reset` does to it, and its rows in `check`.
///
/// `derived` lists the merged struct's fields that are no keys.
macro_rules! table {
    (
        $(#[$doc:meta])*
        struct $name:ident($table:literal) {
            $($(#[$key_doc:meta])* $field:ident $(as $key:literal)?: $shape:ty = $check:expr,)*
        }
        $(derived { $($(#[$derived_doc:meta])* $derived:ident: $kind:ty,)* })?
    ) => {
        $(#[$doc])*
        #[derive(Debug, Default, serde::Deserialize)]
        #[cfg_attr(test, derive(schemars::JsonSchema))]
        #[serde(default, deny_unknown_fields)]
        pub struct Written {
            $($(#[$key_doc])* $(#[serde(rename = $key)])? pub $field: <$shape as super::shapes::Shape>::Written,)*
        }

        $(#[$doc])*
        #[derive(Debug, Clone, Default)]
        pub struct $name {
            $($(#[$key_doc])* pub $field: <$shape as super::shapes::Shape>::Merged,)*
            $($($(#[$derived_doc])* pub $derived: $kind,)*)?
        }

        const _: () = {
            use super::keys::{Context, Keys, Reset, key_name};
            use super::shapes::Shape;

            impl Written {
                /// The full names of the keys that this layer sets.
                pub fn keys(&self) -> impl Iterator<Item = &'static str> {
                    let all = [$((key_name!($table, $field $(, $key)?), <$shape>::is_written(&self.$field))),*];
                    all.into_iter().filter(|(_, is_written)| *is_written).map(|(key, _)| key)
                }
            }

            impl $name {
                pub(in crate::policy) fn merge(&mut self, layer: &Written, context: &Context<'_>) -> anyhow::Result<()> {
                    $(<$shape>::merge(key_name!($table, $field $(, $key)?), &mut self.$field, &layer.$field, context, $check)?;)*
                    Ok(())
                }
            }

            impl Keys for $name {
                fn keys(&self) -> &'static [(&'static str, Reset)] {
                    &[$((key_name!($table, $field $(, $key)?), <$shape>::RESET)),*]
                }

                fn clear(&mut self, key: &str) {
                    $(if key == key_name!($table, $field $(, $key)?) {
                        self.$field = Default::default();
                    })*
                }

                fn report(&self, settings: &mut super::shown::Settings) {
                    $(settings.insert(key_name!($table, $field $(, $key)?).into(), <$shape>::settings(&self.$field));)*
                }
            }
        };
    };
}

macro_rules! key_name {
    ($table:literal, $field:ident) => {
        concat!($table, ".", stringify!($field))
    };
    ($table:literal, $field:ident, $key:literal) => {
        concat!($table, ".", $key)
    };
}

pub(super) use {key_name, table};

// The checks that several tables use.

pub fn path(context: &Context<'_>, text: &str) -> Result<PathBuf> {
    context.anchors.path(text)
}

pub fn host(_: &Context<'_>, text: &str) -> Result<HostPattern> {
    text.parse()
}

pub fn port(_: &Context<'_>, port: &NonZeroU16) -> Result<u16> {
    Ok(port.get())
}

pub fn duration(_: &Context<'_>, text: &str) -> Result<Duration> {
    values::duration(text)
}

/// For a value that its type has checked already.
pub fn as_is<T: Copy + Into<U>, U>(_: &Context<'_>, value: &T) -> Result<U> {
    Ok((*value).into())
}
