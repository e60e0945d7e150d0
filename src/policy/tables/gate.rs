//! `[gate]`

use std::time::Duration;

use super::keys::{as_is, duration, table};
use super::shapes::{Many, One, Resettable};
use crate::policy::origin::Permission;
use crate::policy::values;
use crate::policy::written::AllowAsk;

table! {
    /// Questions and who answers them.
    struct Gate("gate") {
        /// Whether each program that the harness starts needs approval.
        commands: One<AllowAsk, Permission> = as_is,
        /// Command lines that need no question, each matched whole.
        approved: Many<Vec<String>, Vec<String>> = |_, argv| values::command_line(argv),
        /// A program that gets each question as JSON on stdin, and prints allow, deny or ask.
        reviewer: Resettable<Vec<String>, Vec<String>> = |context, argv| context.anchors.command(argv),
        /// How long a question waits before it counts as denied, such as "60s".
        timeout: One<String, Duration> = duration,
    }
}
