//! What the shapes of keys share with their tables.

use crate::policy::source::Source;
use crate::policy::values::Anchors;

/// What the check of a value may consult.
pub struct Context<'a> {
    pub source: &'a Source,
    pub anchors: Anchors<'a>,
}

/// What `reset` does to a key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reset {
    Clears,
    /// Nothing: a deny from any layer wins.
    Denial,
    /// Nothing: a later layer overrides it instead.
    Scalar,
}
