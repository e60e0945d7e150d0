//! `[env]`

use super::keys::table;
use super::shapes::{ByName, Many};
use crate::policy::values;

table! {
    /// The box's environment, which starts empty.
    struct Env("env") {
        /// Variables copied from the host; * matches any run of characters.
        pass: Many<String, String> = |_, name| values::variable_pattern(name),
        /// Variables with fixed values.
        set: ByName<String, String, String> = |_, name, value| values::assignment(name, value),
    }
}
