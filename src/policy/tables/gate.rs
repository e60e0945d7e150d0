//! `[gate]`

use std::time::Duration;

use anyhow::{Result, ensure};

use super::keys::{Context, as_is, duration, table};
use super::shapes::{Many, One, Resettable};
use super::shown::Shown;
use crate::key::Key;
use crate::policy::network::Url;
use crate::policy::origin::Permission;
use crate::policy::values;
use crate::policy::written::AllowAsk;

table! {
    /// Questions, who answers them, and what else passes through the run's terminal.
    struct Gate("gate") {
        /// Whether each program that the harness starts needs approval.
        commands: One<AllowAsk, Permission> = as_is,
        /// Command lines that need no question, each matched whole.
        approved: Many<Vec<String>, Vec<String>> = |_, argv| values::command_line(argv),
        /// A program that gets each question as JSON on stdin, and prints allow, deny or ask.
        reviewer: Resettable<Vec<String>, Vec<String>> = |context, argv| context.anchors.command(argv),
        /// How long a question waits before it counts as denied, such as "60s".
        timeout: One<String, Duration> = duration,
        /// A program that is told of each question, by a last argument and by JSON on stdin.
        notify: Resettable<Vec<String>, Vec<String>> = |context, argv| context.anchors.command(argv),
        /// The key that opens agentbox's own menu, such as "ctrl-g" or "f12", or "none".
        key: One<String, Option<Key>> = |_, name| Key::reserved(name),
        /// The key that pastes the clipboard's image into a harness. "none" also keeps dropped images out.
        paste_key: One<String, Option<Key>> = |_, name| Key::reserved(name),
        /// Whether the box may set the clipboard through the terminal. It can never read it.
        clipboard: One<bool, bool> = as_is,
        /// The login pages that a harness may open in the host's browser.
        links: Many<String, String> = page,
    }
}

fn page(_: &Context<'_>, text: &str) -> Result<String> {
    let is_page = text.starts_with("https://") && !text.contains(['?', '#', '*', ' ']);
    let is_plain = Url::parse(text, "").is_some_and(|url| url.user.is_none());
    ensure!(
        is_page && is_plain,
        "`{text}` is not one page's address: write https://HOST/PATH, with no query"
    );
    Ok(text.to_owned())
}

impl Shown for Option<Key> {
    fn shown(&self) -> serde_json::Value {
        self.map_or_else(|| "none".to_owned(), |key| key.to_string()).into()
    }
}
