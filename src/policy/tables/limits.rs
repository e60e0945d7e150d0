//! `[limits]`

use std::num::NonZeroU64;
use std::time::Duration;

use super::keys::{as_is, duration, table};
use super::shapes::{One, Scalar};
use crate::policy::values;

table! {
    /// Limits for the whole box.
    struct Limits("limits") {
        /// Such as "2h".
        time: Scalar<String, Option<Duration>> = duration,
        /// Such as "8G". K, M, G and T are powers of 1024.
        memory: Scalar<String, Option<u64>> = |_, text| values::size(text),
        /// How many at once.
        processes: Scalar<NonZeroU64, Option<u64>> = as_is,
        /// The most that one run's audit log holds.
        log: One<String, u64> = |_, text| values::size(text),
        /// The most that a project's private homes hold.
        home: One<String, u64> = |_, text| values::size(text),
        /// The most that /tmp, /var/tmp and /dev/shm hold together. By default, half of the memory.
        temporary: Scalar<String, Option<u64>> = |_, text| values::size(text),
    }
}
