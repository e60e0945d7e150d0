//! The ways in which layers add up to a key's value. `T` is a value as it is written, and `U` the
//! same once checked.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::num::{NonZeroU16, NonZeroU64};
use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use super::context::{Context, Reset};
use super::shown::{Setting, Shown};
use crate::policy::origin::{List, Sourced};
use crate::policy::written::{AllowAsk, AllowAskDeny, At, DenyAsk, Named};

/// A type that files hold.
pub trait Raw: 'static {
    /// What a check is given.
    type Borrowed: ?Sized;
    fn borrowed(&self) -> &Self::Borrowed;
}

impl Raw for String {
    type Borrowed = str;

    fn borrowed(&self) -> &str {
        self
    }
}

impl<T: 'static> Raw for Vec<T> {
    type Borrowed = [T];

    fn borrowed(&self) -> &[T] {
        self
    }
}

/// Types that a check is given as they are.
macro_rules! raw {
    ($($kind:ty),*) => {$(
        impl $crate::policy::tables::shapes::Raw for $kind {
            type Borrowed = Self;

            fn borrowed(&self) -> &Self {
                self
            }
        }
    )*};
}

pub(super) use raw;

raw!(bool, NonZeroU16, NonZeroU64, AllowAsk, AllowAskDeny, DenyAsk);

pub trait Shape {
    type Written;
    type Merged;
    type Check;
    const RESET: Reset;

    fn merge(
        key: &str,
        into: &mut Self::Merged,
        layer: &Self::Written,
        context: &Context<'_>,
        check: Self::Check,
    ) -> Result<()>;
    fn is_written(layer: &Self::Written) -> bool;
    fn settings(merged: &Self::Merged) -> Vec<Setting>;
}

type Check<T, U> = fn(&Context<'_>, &<T as Raw>::Borrowed) -> Result<U>;
/// Also gets the entry's name, and returns it in its checked form.
type CheckNamed<T, K, U> = fn(&Context<'_>, &str, &<T as Raw>::Borrowed) -> Result<(K, U)>;

fn checked<T: Raw, U>(
    key: &str,
    written: &At<T>,
    context: &Context<'_>,
    check: Check<T, U>,
) -> Result<Sourced<U>> {
    context.source.check(key, written, |value| check(context, value.borrowed()))
}

/// A list, to which each layer adds.
pub struct Many<T, U, const IS_DENIAL: bool = false>(PhantomData<(T, U)>);

/// A list that `reset` can't empty.
pub type Denials<T, U> = Many<T, U, true>;

impl<T: Raw, U: Shown, const IS_DENIAL: bool> Shape for Many<T, U, IS_DENIAL> {
    type Written = Vec<At<T>>;
    type Merged = List<U>;
    type Check = Check<T, U>;
    const RESET: Reset = if IS_DENIAL { Reset::Denial } else { Reset::Clears };

    fn merge(
        key: &str,
        into: &mut List<U>,
        layer: &Vec<At<T>>,
        context: &Context<'_>,
        check: Self::Check,
    ) -> Result<()> {
        for written in layer {
            into.push(checked(key, written, context, check)?);
        }
        Ok(())
    }

    fn is_written(layer: &Self::Written) -> bool {
        !layer.is_empty()
    }

    fn settings(merged: &List<U>) -> Vec<Setting> {
        merged.iter().map(Setting::of).collect()
    }
}

/// A list for which being empty differs from being absent.
pub struct MaybeMany<T, U>(PhantomData<(T, U)>);

impl<T: Raw, U: Shown> Shape for MaybeMany<T, U> {
    type Written = Option<Vec<At<T>>>;
    type Merged = Option<List<U>>;
    type Check = Check<T, U>;
    const RESET: Reset = Reset::Clears;

    fn merge(
        key: &str,
        into: &mut Self::Merged,
        layer: &Self::Written,
        context: &Context<'_>,
        check: Self::Check,
    ) -> Result<()> {
        let Some(layer) = layer else { return Ok(()) };
        Many::<T, U>::merge(key, into.get_or_insert_default(), layer, context, check)
    }

    fn is_written(layer: &Self::Written) -> bool {
        layer.is_some()
    }

    fn settings(merged: &Self::Merged) -> Vec<Setting> {
        merged.iter().flatten().map(Setting::of).collect()
    }
}

/// A table of entries, in which a later one takes the place of an earlier one of its name.
pub struct ByName<T, K, U>(PhantomData<(T, K, U)>);

/// The name of an entry of [`ByName`].
pub trait Name: Ord {
    fn with_value(&self, value: &impl Shown) -> serde_json::Value;
}

impl Name for String {
    fn with_value(&self, value: &impl Shown) -> serde_json::Value {
        match value.shown() {
            serde_json::Value::String(text) => json!(format!("{self}={text}")),
            other => json!({ self: other }),
        }
    }
}

/// A file's content is too long to show.
impl Name for PathBuf {
    fn with_value(&self, _: &impl Shown) -> serde_json::Value {
        self.shown()
    }
}

impl<T: Raw, K: Name, U: Shown> Shape for ByName<T, K, U> {
    type Written = Named<T>;
    type Merged = BTreeMap<K, Sourced<U>>;
    type Check = CheckNamed<T, K, U>;
    const RESET: Reset = Reset::Clears;

    fn merge(
        key: &str,
        into: &mut Self::Merged,
        layer: &Named<T>,
        context: &Context<'_>,
        check: Self::Check,
    ) -> Result<()> {
        for (name, written) in &layer.0 {
            let convert = |value: &T| check(context, name, value.borrowed());
            let Sourced { value: (name, value), origin } =
                context.source.check(&format!("{key}.{name}"), written, convert)?;
            into.insert(name, Sourced { value, origin });
        }
        Ok(())
    }

    fn is_written(layer: &Named<T>) -> bool {
        !layer.0.is_empty()
    }

    fn settings(merged: &Self::Merged) -> Vec<Setting> {
        let setting = |(name, entry): (&K, &Sourced<U>)| Setting {
            value: name.with_value(&entry.value),
            origin: Some(entry.origin.clone()),
        };
        merged.iter().map(setting).collect()
    }
}

/// One value, which the last layer that writes it decides.
pub struct Scalar<T, M, const CAN_RESET: bool = false>(PhantomData<(T, M)>);

/// Always set, with its origin.
pub type One<T, U> = Scalar<T, Sourced<U>>;
/// Perhaps unset, with its origin.
pub type Maybe<T, U> = Scalar<T, Option<Sourced<U>>>;
/// As [`Maybe`], and `reset` unsets it.
pub type Resettable<T, U> = Scalar<T, Option<Sourced<U>>, true>;

/// How a scalar is kept.
pub trait Slot {
    type Value;
    fn holding(value: Sourced<Self::Value>) -> Self;
    fn setting(&self) -> Option<Setting>;
}

impl<U: Shown> Slot for Sourced<U> {
    type Value = U;

    fn holding(value: Self) -> Self {
        value
    }

    fn setting(&self) -> Option<Setting> {
        Some(Setting::of(self))
    }
}

impl<U: Shown> Slot for Option<Sourced<U>> {
    type Value = U;

    fn holding(value: Sourced<U>) -> Self {
        Some(value)
    }

    fn setting(&self) -> Option<Setting> {
        self.as_ref().map(Setting::of)
    }
}

/// Perhaps unset, without its origin.
impl<U: Shown> Slot for Option<U> {
    type Value = U;

    fn holding(entry: Sourced<U>) -> Self {
        Some(entry.value)
    }

    fn setting(&self) -> Option<Setting> {
        self.as_ref().map(|value| Setting { value: value.shown(), origin: None })
    }
}

impl<T: Raw, M: Slot, const CAN_RESET: bool> Shape for Scalar<T, M, CAN_RESET> {
    type Written = Option<At<T>>;
    type Merged = M;
    type Check = Check<T, M::Value>;
    const RESET: Reset = if CAN_RESET { Reset::Clears } else { Reset::Scalar };

    fn merge(
        key: &str,
        into: &mut M,
        layer: &Self::Written,
        context: &Context<'_>,
        check: Self::Check,
    ) -> Result<()> {
        if let Some(written) = layer {
            *into = M::holding(checked(key, written, context, check)?);
        }
        Ok(())
    }

    fn is_written(layer: &Self::Written) -> bool {
        layer.is_some()
    }

    fn settings(merged: &M) -> Vec<Setting> {
        merged.setting().into_iter().collect()
    }
}
