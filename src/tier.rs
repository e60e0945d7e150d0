//! The levels of authority in a box.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A level of authority in the box, from the most to the least.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Tier {
    Harness,
    /// Also the only tier of a box that has one.
    Tools,
    /// Exists only where `[promoted]` narrows something.
    Promoted,
}

impl fmt::Display for Tier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Harness => "harness",
            Self::Tools => "tools",
            Self::Promoted => "promoted",
        })
    }
}
